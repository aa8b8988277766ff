//! `/_kv` and `/_txn`.

use super::call::{Call, typed};
use super::problem::{Answer, Problem};
use crate::{Committed, Page, Transaction};
use axum::body::{Body, Bytes};
use futures_util::{StreamExt, stream};
use serde_json::json;

pub async fn get(call: Call) -> Answer {
    if let Some(prefix) = call.prefix()? {
        call.takes_only(&["prefix"])?;
        return list(&call, prefix).await;
    }
    call.takes_only(&["prefix", "local"])?;
    let found = if call.flag("local")? { call.cluster.get_local(&call.name) } else { call.cluster.get(&call.name) };
    let advice = if call.name.ends_with('/') { "; add ?prefix to list the keys that start with it" } else { "" };
    let entry =
        found.await?.ok_or_else(|| Problem::not_found(format_args!("there is no key {:?}{advice}", call.name)))?;
    let mut response = typed("application/octet-stream", Bytes::from_owner(entry.value));
    response.headers_mut().insert("quorate-revision", entry.revision.0.into());
    if let Some(lease) = entry.lease {
        response.headers_mut().insert("quorate-lease", lease.0.into());
    }
    Ok(response)
}

/// Streams it a page at a time. A failure midway cuts the answer short, which every HTTP client reports.
async fn list(call: &Call, prefix: &str) -> Answer {
    let (permit, mut pages) = (call.app.bounds.stream()?, call.cluster.list_pages(prefix));
    let first = pages.recv().await.ok_or_else(Problem::stopping)??;
    let mut separator = "\n";
    let mut render = move |page: Page| {
        let _held = &permit;
        let mut line = |entry| format!("{}{entry}", std::mem::replace(&mut separator, ",\n"));
        let entries = page.entries.iter().map(|entry| line(entry.to_json()));
        entries.chain(page.revision.map(|revision| format!("\n],\"revision\":{}}}\n", revision.0))).collect::<String>()
    };
    let is_whole = first.revision.is_some();
    let start = format!("{{\"entries\":[{}", render(first));
    if is_whole {
        return Ok(typed("application/json", start));
    }
    let rest = stream::unfold(Some(pages), async |pages| {
        let mut pages = pages?;
        let page = pages.recv().await.map_or(Err("the server has stopped".into()), |page| page.map_err(Into::into));
        let has_more = page.as_ref().is_ok_and(|page: &Page| page.revision.is_none());
        Some((page, has_more.then_some(pages)))
    });
    let rest = rest.map(move |page: Result<_, axum::BoxError>| page.map(&mut render));
    Ok(typed("application/json", Body::from_stream(stream::iter([Ok(start)]).chain(rest))))
}

pub async fn put(call: Call) -> Answer {
    call.takes(&["if_revision", "lease"])?;
    let transaction = match call.text("lease") {
        Some(lease) => conditional(&call)?.put_leased(&call.name, &call.body, call.lease_id(lease)?),
        None => conditional(&call)?.put(&call.name, &call.body),
    };
    let committed = call.cluster.transact(transaction).await?;
    call.json(json!({ "revision": committed.revision.0 }))
}

pub async fn delete(call: Call) -> Answer {
    let deletion = match call.prefix()? {
        // It may be a shell's variable that was never set.
        Some("") if !call.flag("all")? => {
            return Err(Problem::invalid("the empty prefix would delete all keys; add &all if you mean that"));
        }
        Some(prefix) => call.takes_only(&["prefix", "all"]).map(|()| call.cluster.delete_prefix(prefix))?,
        None => {
            call.takes_only(&["prefix", "if_revision"])?;
            call.cluster.transact(conditional(&call)?.delete(&call.name))
        }
    };
    report(&call, deletion.await?)
}

pub async fn transact(call: Call) -> Answer {
    call.takes(&[])?;
    report(&call, call.cluster.transact(Transaction::from_json(&call.body)?).await?)
}

fn conditional(call: &Call) -> Result<Transaction, Problem> {
    let revision = call.revision("if_revision")?;
    Ok(revision.map_or_else(Transaction::new, |revision| Transaction::new().if_revision(&call.name, revision)))
}

fn report(call: &Call, committed: Committed) -> Answer {
    call.json(json!({ "revision": committed.revision.0, "deleted": committed.deleted }))
}
