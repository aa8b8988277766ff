//! The checks. Each gives the first violation that it finds, in words.

mod rejections;

use crate::history::{Call, Ending, History, Hold, Put, Request, Sight, Value};
use porcupine_rs::{CheckResult, Model, Operation};
use std::collections::{BTreeMap, BTreeSet};

type Verdict = Result<(), String>;

fn require(holds: bool, violation: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(violation()) }
}

#[derive(Clone, Debug)]
struct Register;

impl Model for Register {
    type State = Value;
    type Op = (Request, Ending);
    type Metadata = ();

    fn init() -> Value {
        0
    }

    fn step(&value: &Value, operation: &Self::Op) -> (bool, Value) {
        match *operation {
            (Request::Get, ending) => (matches!(ending, Ending::Read(read) if read.value == value), value),
            (Request::Put(new), ending) => (ending != Ending::ConditionFailed, new),
            (Request::Swap { old, new }, ending) if old == value => (ending != Ending::ConditionFailed, new),
            (Request::Swap { .. }, ending) => (!matches!(ending, Ending::Committed(_)), value),
        }
    }
}

pub fn linearizable(history: &History) -> Verdict {
    // Each open write can double the search. If the rest are in order without those that no one saw, so is the whole.
    let seen: BTreeSet<_> = applied(history).iter().map(|put| put.value).collect();
    let matters =
        |call: &&Call| call.ending != Ending::Unknown || call.request.value().is_some_and(|it| seen.contains(&it));
    find_order(history.calls.iter().filter(matters)).or_else(|_| find_order(history.calls.iter()))
}

fn find_order<'a>(calls: impl Iterator<Item = &'a Call>) -> Verdict {
    let mut by_key = BTreeMap::<_, Vec<Operation<Register>>>::new();
    for call in calls {
        let return_time = match (call.request, call.ending) {
            (_, Ending::Refused) | (Request::Get, Ending::Unknown) => continue,
            // It may take effect at any later time; and after everything else is as good as never.
            (_, Ending::Unknown) => i64::MAX,
            _ => call.end as i64,
        };
        let (op, call_time) = ((call.request, call.ending), call.start as i64);
        by_key.entry(call.key).or_default().push(Operation {
            client_id: None,
            call_time,
            return_time,
            op,
            metadata: None,
        });
    }
    by_key.iter().try_for_each(|(key, operations)| {
        let result = porcupine_rs::check_operations_timeout(operations, crate::harness::PATIENCE);
        require(result == CheckResult::Ok, || format!("key {key} was not found linearizable: {result:?}"))
    })
}

/// Every put that anyone knows to have been applied.
fn applied(history: &History) -> BTreeSet<Put> {
    let answered = history.calls.iter().filter_map(|call| match call.ending {
        Ending::Committed(revision) => Some(Put { revision, key: call.key, value: call.request.value()? }),
        Ending::Read(put) => Some(put).filter(|put| put.value != 0),
        _ => None,
    });
    let watched = history.watches.iter().flatten().flat_map(|sight| match sight {
        Sight::Contents(_, puts) => puts.as_slice(),
        Sight::Change(put) => std::slice::from_ref(put),
    });
    answered.chain(watched.copied()).chain([history.last]).collect()
}

pub fn writes_and_watches(history: &History) -> Verdict {
    let applied = applied(history);
    let may_apply = history.calls.iter().filter(|call| matches!(call.ending, Ending::Committed(_) | Ending::Unknown));
    let may_apply: BTreeSet<_> = may_apply.filter_map(|call| Some((call.key, call.request.value()?))).collect();
    let (mut values, mut revisions) = (BTreeSet::new(), BTreeSet::new());
    for put in &applied {
        let is_allowed = *put == history.last || may_apply.contains(&(put.key, put.value));
        require(is_allowed, || format!("{put:?} was applied, though it was refused or never made"))?;
        require(values.insert(put.value), || format!("{put:?} was applied twice"))?;
        require(revisions.insert(put.revision), || format!("{put:?} shares its revision with another write"))?;
    }
    history.watches.iter().try_for_each(|sights| watch(sights, &applied, history.last))
}

fn watch(sights: &[Sight], applied: &BTreeSet<Put>, last: Put) -> Verdict {
    let mut reached = 0;
    let next_after = |revision: u64| applied.range(Put { revision: revision + 1, ..Put::default() }..).next();
    for sight in sights {
        reached = match sight {
            Sight::Change(put) => {
                let due = next_after(reached);
                require(due == Some(put), || format!("a watch gave {put:?} where {due:?} was due"))?;
                put.revision
            }
            Sight::Contents(revision, puts) => {
                let due = applied.iter().filter(|put| put.revision <= *revision).map(|put| (put.key, *put));
                let due: Vec<_> = due.collect::<BTreeMap<_, _>>().into_values().collect();
                require(*revision >= reached, || format!("a watch went back from {reached} to {revision}"))?;
                require(*puts == due, || format!("a watch's contents at {revision} were {puts:?}, not {due:?}"))?;
                *revision
            }
        };
    }
    require(reached >= last.revision, || format!("a watch never gave {last:?}"))
}

pub fn locks(holds: &[Hold]) -> Verdict {
    let mut holds = holds.to_vec();
    holds.sort_by_key(|hold| hold.start);
    holds.iter().zip(holds.iter().skip(1)).try_for_each(|(one, next)| {
        require(one.end <= next.start, || format!("two holders overlap: {one:?} and {next:?}"))?;
        require(one.fence < next.fence, || format!("the fence did not grow from {one:?} to {next:?}"))
    })
}

/// The term and the log line of each election that was won.
pub fn elections(logs: &str) -> impl Iterator<Item = (u64, &str)> {
    logs.lines().filter_map(|line| Some((line.split_once("elected master in term ")?.1.parse().ok()?, line)))
}

pub fn logs(logs: &str) -> Verdict {
    let mut terms = BTreeSet::new();
    elections(logs).try_for_each(|(term, _)| require(terms.insert(term), || format!("term {term} had two masters")))?;
    // A server heals itself when its state's hash differs from the master's, but that must never be needed.
    let is_alarming = |line: &&str| ["panicked", "asking for the whole state again"].iter().any(|it| line.contains(it));
    logs.lines().find(is_alarming).map_or(Ok(()), |line| Err(format!("a server said: {line}")))
}
