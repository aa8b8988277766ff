//! Commands on keys.

use crate::common::{BAD_USAGE, Exit, REFUSED};
use crate::context::Context;
use crate::output::{self, safe};
use quorate::state::limits;
use quorate::{Committed, KeyChange, KeyValue, LeaseId, Transaction, WatchEvent};
use serde_json::json;
use std::ffi::OsString;
use std::io::{BufWriter, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;

const TXN_HELP: &str = r#"Example:
  echo '{"if": [{"key": "a", "revision": 7}, {"key": "b", "absent": true}],
         "then": [{"put": "b", "value": "1"}, {"delete": "a"}]}' | quorate txn

A condition has "key" with "revision", "value" or "absent": true; or "lock" with "fence".
A write has "put" with "value" and perhaps "lease"; or "delete"; or "delete_prefix".
Any "value" may be "value_base64" instead."#;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Sets a key
    #[command(alias = "set")]
    Put {
        key: String,
        /// Read from standard input if left out
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Only if the key was last put at this revision; 0 means absent
        #[arg(long, value_name = "N")]
        if_revision: Option<u64>,
        /// Only if this lock is still held under the fence in QUORATE_FENCE, as `quorate lock` sets it
        #[arg(long, value_name = "NAME")]
        if_lock: Option<String>,
        #[arg(long, env = "QUORATE_FENCE", hide = true)]
        fence: Option<u64>,
        /// Deletes the key when this lease ends, such as the QUORATE_LEASE that `quorate join` sets
        #[arg(long, value_name = "ID")]
        lease: Option<u64>,
    },
    /// Prints a key's value
    Get {
        key: String,
        /// Reads the server's own copy, which needs no master and may be stale
        #[arg(long)]
        local: bool,
    },
    /// Deletes a key
    Delete {
        key: String,
        /// Deletes every key that starts with KEY
        #[arg(long)]
        prefix: bool,
        /// Lets the prefix be empty, which deletes all keys
        #[arg(long, requires = "prefix")]
        all: bool,
        /// Only if the key was last put at this revision
        #[arg(long, value_name = "N", conflicts_with = "prefix")]
        if_revision: Option<u64>,
    },
    /// Lists the keys that start with a prefix, at one revision
    List {
        #[arg(default_value = "")]
        prefix: String,
    },
    /// Runs a transaction, given as JSON on standard input
    #[command(after_help = TXN_HELP)]
    Txn,
    /// Prints the keys that start with a prefix, then `synced`, then every change
    Watch {
        #[arg(default_value = "")]
        prefix: String,
        /// Prints the changes from this revision on, in place of the contents
        #[arg(long, value_name = "REVISION")]
        from: Option<u64>,
    },
}

impl Command {
    pub fn run(self, context: &Context) -> anyhow::Result<()> {
        match self {
            Self::Put { if_lock: Some(_), fence: None, .. } => {
                let why = "--if-lock needs the fence in QUORATE_FENCE; run this under `quorate lock NAME -- COMMAND`";
                Err(Exit(BAD_USAGE, why.into()).into())
            }
            Self::Put { key, value, if_revision, if_lock, fence, lease } => {
                let value = value
                    .map_or_else(|| standard_input("a value", limits::VALUE_BYTES), |value| Ok(value.into_vec()))?;
                let mut transaction = guarded(&key, if_revision);
                if let Some((lock, fence)) = if_lock.zip(fence) {
                    transaction = transaction.if_fence(lock, fence);
                }
                let transaction = match lease {
                    Some(lease) => transaction.put_leased(&key, value, LeaseId(lease)),
                    None => transaction.put(&key, value),
                };
                let revision = context.connect()?.transact(transaction).wait()?.revision.get();
                context.print(&json!({ "revision": revision }), || format!("revision {revision}"))
            }
            Self::Get { key, local } => {
                let cluster = context.connect()?;
                let entry = if local { cluster.get_local(&key) } else { cluster.get(&key) }.wait()?;
                let entry = entry.ok_or_else(|| not_found(&key, "`quorate list` shows"))?;
                if context.json {
                    output::line(entry.to_json().to_string())
                } else if std::io::stdout().is_terminal() {
                    output::bytes(&[&entry.value[..], b"\n"].concat())
                } else {
                    output::bytes(&entry.value)
                }
            }
            // It may be a shell's variable that was never set.
            Self::Delete { key, prefix: true, all: false, .. } if key.is_empty() => {
                Err(Exit(BAD_USAGE, "the empty prefix would delete all keys; add --all if you mean that".into()).into())
            }
            Self::Delete { key, prefix: true, .. } => report(context, context.connect()?.delete_prefix(key).wait()?),
            Self::Delete { key, if_revision, .. } => {
                let committed = context.connect()?.transact(guarded(&key, if_revision).delete(&key)).wait()?;
                if committed.deleted == 0 {
                    Err(not_found(&key, "--prefix deletes").into())
                } else {
                    report(context, committed)
                }
            }
            Self::List { prefix } => list(context, &prefix),
            Self::Txn => {
                // JSON may spell one byte with six.
                let transaction =
                    Transaction::from_json(&standard_input("a transaction", 8 * limits::TRANSACTION_BYTES)?)?;
                report(context, context.connect()?.transact(transaction).wait()?)
            }
            Self::Watch { prefix, from } => watch(context, &prefix, from),
        }
    }
}

fn guarded(key: &str, revision: Option<u64>) -> Transaction {
    revision.into_iter().fold(Transaction::new(), |transaction, revision| transaction.if_revision(key, revision))
}

fn not_found(key: &str, for_a_prefix: &str) -> Exit {
    let advice =
        if key.ends_with('/') { format!("; {for_a_prefix} the keys that start with it") } else { String::new() };
    Exit(REFUSED, format!("the key {key:?} was not found{advice}"))
}

/// Stops reading at the limit, so that endless input gets a quick refusal.
pub fn standard_input(what: &str, limit: usize) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::io::stdin().take(limit as u64 + 1).read_to_end(&mut bytes)?;
    if bytes.len() > limit {
        return Err(
            Exit(REFUSED, format!("{what} is too large; the limit is {limit} bytes ({} MiB)", limit >> 20)).into()
        );
    }
    Ok(bytes)
}

fn report(context: &Context, Committed { revision, deleted, .. }: Committed) -> anyhow::Result<()> {
    context.print(&json!({ "revision": revision.get(), "deleted": deleted }), || {
        format!("revision {revision}, {deleted} deleted")
    })
}

/// Prints as the pages come, so a listing of any size takes little memory.
fn list(context: &Context, prefix: &str) -> anyhow::Result<()> {
    const SHOWN: usize = 120;
    let (mut out, mut count, mut width) = (BufWriter::with_capacity(64 << 10, std::io::stdout().lock()), 0, 3);
    for page in context.connect()?.list_pages(prefix) {
        let entries = page?.entries;
        width = entries.iter().map(|entry| entry.key.chars().count().min(60)).fold(width, usize::max);
        for entry in entries {
            if context.json {
                write!(out, "{}{}", if count == 0 { '[' } else { ',' }, entry.to_json())?;
            } else {
                if count == 0 {
                    writeln!(out, "{:width$}  {:>10}  VALUE", "KEY", "REVISION")?;
                }
                let (shown, cut) = entry.value.split_at(entry.value.len().min(SHOWN));
                let more = if cut.is_empty() { String::new() } else { format!("... ({} bytes)", entry.value.len()) };
                writeln!(out, "{:width$}  {:>10}  {}{more}", safe(&entry.key), entry.revision.get(), safe(shown))?;
            }
            count += 1;
        }
    }
    if context.json {
        writeln!(out, "{}]", if count == 0 { "[" } else { "" })?;
    }
    Ok(out.flush()?)
}

fn watch(context: &Context, prefix: &str, from: Option<u64>) -> anyhow::Result<()> {
    let cluster = context.connect()?;
    let mut events =
        from.map_or_else(|| cluster.watch(prefix), |from| cluster.watch_after(prefix, from.saturating_sub(1)));
    let put =
        |KeyValue { key, value, revision, .. }: &KeyValue| format!("{revision} put {} {}", safe(key), safe(value));
    let mut out = BufWriter::with_capacity(64 << 10, std::io::stdout().lock());
    loop {
        // It flushes whenever it has caught up, rather than for every line.
        let event = match events.next_timeout(std::time::Duration::ZERO)? {
            Some(event) => event,
            None => {
                out.flush()?;
                let Some(event) = events.next() else { return Ok(()) };
                event?
            }
        };
        let lines = match &event {
            _ if context.json => event.to_json().iter().map(ToString::to_string).collect(),
            WatchEvent::Present(entry) => vec![put(entry)],
            WatchEvent::Synced(revision) => vec![format!("{revision} synced")],
            WatchEvent::Resync => vec!["resync".into()],
            WatchEvent::Transaction { revision, changes } => (changes.iter())
                .map(|change| match change {
                    KeyChange::Put(entry) => put(entry),
                    KeyChange::Delete(key) => format!("{revision} delete {}", safe(key)),
                })
                .collect(),
        };
        lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
    }
}
