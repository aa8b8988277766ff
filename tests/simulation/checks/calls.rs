//! Every call's result, against the committed history.
//!
//! Each write carries its ticket in its value, so the history shows where it took effect. A call that takes effect
//! after all that was shown anywhere when it began, and before its result, is linearizable.

use std::collections::BTreeMap;

use quorate::protocol::{Failure, Ticket};
use quorate::state::{Change, Reason, Revision, Text, Value, Verdict};
use quorate::wire::{Condition, Operation, Outcome, Transaction, Write};

use super::History;
use crate::world::HostId;

#[derive(Default)]
pub struct Calls {
    calls: BTreeMap<Ticket, Call>,
    open: BTreeMap<Ticket, HostId>,
}

struct Call {
    operation: Operation,
    /// The newest revision that had been shown when it began.
    floor: Revision,
    applied: Option<Revision>,
    result: Option<Result<Outcome, Failure>>,
}

/// A value of at least this size that names the call that writes it.
pub fn tagged(ticket: Ticket, size: usize) -> Value {
    let mut bytes = format!("#{}", ticket.0).into_bytes();
    bytes.resize(size.max(bytes.len()), b' ');
    bytes[..].into()
}

fn tag(value: &Value) -> Option<Ticket> {
    let digits = value.strip_prefix(b"#")?.split(|&byte| byte == b' ').next()?;
    str::from_utf8(digits).ok()?.parse().ok().map(Ticket)
}

fn holds(history: &History, condition: &Condition, at: Revision) -> bool {
    match condition {
        Condition::Revision { key, revision } => {
            history.entry(key, at).map_or(Revision(0), |it| it.revision()) == *revision
        }
        Condition::Value { key, value } => history.entry(key, at).is_some_and(|entry| entry.value() == value),
        Condition::Fence { lock, fence } => history.fence(lock, at) == Some(*fence),
    }
}

/// The workloads never touch a key twice in one transaction.
fn took_effect(history: &History, write: &Write, at: Revision) -> bool {
    match write {
        Write::Put { key, value, lease } => history
            .entry(key, at)
            .is_some_and(|entry| (entry.value(), entry.revision(), entry.lease()) == (value, at, *lease)),
        Write::Delete(key) | Write::DeletePrefix(key) => history.entry(key, at).is_none(),
    }
}

impl Call {
    fn is_tagged(&self) -> bool {
        match &self.operation {
            Operation::Transact(it) => {
                it.writes.iter().any(|write| matches!(write, Write::Put { value, .. } if tag(value).is_some()))
            }
            Operation::Send { payload, .. } => tag(payload).is_some(),
            _ => false,
        }
    }

    fn was_refused(&self) -> bool {
        matches!(self.result, Some(Err(Failure::Refused(_) | Failure::Unavailable(_))))
    }
}

impl Calls {
    pub fn begin(&mut self, history: &History, host: HostId, ticket: Ticket, operation: Operation) {
        self.calls.insert(ticket, Call { operation, floor: history.head().revision(), applied: None, result: None });
        self.open.insert(ticket, host);
    }

    pub fn result(&self, ticket: Ticket) -> Option<&Result<Outcome, Failure>> {
        self.calls[&ticket].result.as_ref()
    }

    pub fn applied(&self, ticket: Ticket) -> Option<Revision> {
        self.calls[&ticket].applied
    }

    /// A key that the call put, if it was applied.
    pub fn key_put(&self, ticket: Ticket) -> Option<&Text> {
        let call = self.calls.get(&ticket).filter(|call| call.applied.is_some())?;
        let Operation::Transact(transaction) = &call.operation else { return None };
        transaction.writes.iter().find_map(|write| if let Write::Put { key, .. } = write { Some(key) } else { None })
    }

    pub fn committed(&mut self, history: &History, revision: Revision) {
        let ticket = history.transaction(revision).iter().find_map(|change| match change {
            Change::Put { entry, .. } => tag(entry.value()),
            Change::Event(event) => tag(&event.payload),
            _ => None,
        });
        let Some((ticket, call)) = ticket.map(|ticket| (ticket, self.calls.get_mut(&ticket).unwrap())) else { return };
        assert_eq!(call.applied.replace(revision), None, "{ticket:?} was applied again, at revision {revision}");
        assert!(!call.was_refused(), "{ticket:?} was applied after it had ended as {:?}", call.result);
        if let Operation::Transact(Transaction { conditions, writes }) = &call.operation {
            let before = Revision(revision.0 - 1);
            assert!(
                conditions.iter().all(|it| holds(history, it, before)),
                "{ticket:?} was applied against a condition"
            );
            assert!(writes.iter().all(|it| took_effect(history, it, revision)), "{ticket:?} was applied in part");
        }
    }

    pub fn done(&mut self, history: &History, ticket: Ticket, result: &Result<Outcome, Failure>) {
        let Some(call) = self.calls.get_mut(&ticket) else { return };
        self.open.remove(&ticket);
        assert!(call.result.replace(result.clone()).is_none(), "{ticket:?} ended twice");
        assert!(!call.was_refused() || call.applied.is_none(), "{ticket:?} was applied, but ended as {result:?}");
        let head = history.head().revision();
        match (&call.operation, result) {
            (_, Ok(Outcome::Verdict(Verdict::Committed { revision, .. }))) if call.is_tagged() => {
                assert_eq!(
                    call.applied,
                    Some(*revision),
                    "{ticket:?} was acknowledged, but is not in the history there"
                );
            }
            (Operation::Get { key, local }, Ok(Outcome::Entry { revision, entry })) => {
                assert!(
                    *local || *revision >= call.floor,
                    "{ticket:?} read revision {revision}, after {} was shown",
                    call.floor
                );
                assert!(*revision <= head, "{ticket:?} read a revision that is not committed");
                assert_eq!(entry.as_ref(), history.entry(key, *revision), "{ticket:?} read what was never there");
            }
            (Operation::Transact(transaction), Err(Failure::Refused(refusal)))
                if refusal.reason == Reason::ConditionFailed =>
            {
                let condition = &transaction.conditions[refusal.condition.unwrap() as usize];
                let failed = (call.floor.0..=head.0).any(|at| !holds(history, condition, Revision(at)));
                assert!(failed, "{ticket:?} was refused for a condition that held all along");
            }
            _ => {}
        }
    }

    pub fn ended(&mut self, host: HostId) {
        self.open.retain(|_, caller| *caller != host);
    }

    pub fn unsettled(&self) -> Option<String> {
        self.open.first_key_value().map(|(ticket, host)| format!("{ticket:?} of host {host} has not ended"))
    }
}
