//! Each limit on a request, at its edge, with the figures of `spec/encoding.md`.

use crate::examples::{CREDENTIAL, request};
use crate::frame;
use quorate::state::encoding::Encode;
use quorate::state::{Profile, Reason, Text, Token, Value};
use quorate::wire::{FrameLimit, Join, Operation, Report, Transaction, Write};
use std::time::Duration;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

fn text(bytes: usize) -> Text {
    "x".repeat(bytes).into()
}

fn value(bytes: usize) -> Value {
    vec![0; bytes][..].into()
}

fn puts(sizes: impl IntoIterator<Item = (usize, usize)>) -> Operation {
    let put = |(key, bytes)| Write::Put { key: text(key), value: value(bytes), lease: None };
    Operation::Transact(Transaction { conditions: Vec::new(), writes: sizes.into_iter().map(put).collect() })
}

fn claim(name: usize, bytes: usize) -> Operation {
    Operation::Claim { credential: CREDENTIAL, lock: text(name), token: 1, value: value(bytes), wait: true }
}

fn profile(name: usize, attribute: usize, bytes: usize) -> Profile {
    Profile { name: text(name), attributes: [(text(attribute), text(bytes))].into(), ..Profile::default() }
}

fn join(profile: Profile) -> Operation {
    Operation::Join(Box::new(Join { profile, lease: Duration::from_secs(5), secret: Token(1) }))
}

fn report(names: impl IntoIterator<Item = usize>) -> Operation {
    let gauges = names.into_iter().map(|bytes| (text(bytes), 0.0)).collect();
    Operation::Renew { credential: CREDENTIAL, report: Some(Report { gauges }) }
}

fn refusal(operation: Operation) -> Option<Reason> {
    operation.check().err().map(|refusal| refusal.reason)
}

#[track_caller]
fn assert_edge(limit: usize, build: impl Fn(usize) -> Operation) {
    assert_eq!(refusal(build(limit)), None);
    assert!(frame(&request(1, build(limit), None)).len() <= FrameLimit::FromCaller as usize);
    let refusal = build(limit + 1).check().unwrap_err();
    assert_eq!(refusal.reason, Reason::TooLarge);
    assert!(refusal.detail.contains("the limit is"), "{refusal}");
}

#[test]
fn keys_values_and_transactions() {
    assert_edge(4 * KIB, |bytes| Operation::Get { key: text(bytes), local: false });
    assert_edge(4 * KIB, |bytes| Operation::DeletePrefix(text(bytes)));
    assert_edge(4 * KIB, |bytes| puts([(bytes, 0)]));
    assert_edge(MIB, |bytes| puts([(1, bytes)]));
    assert_edge(10_000, |count| puts(vec![(1, 0); count]));
    assert_edge(8 * MIB, |bytes| puts([(1, MIB - 1); 7].into_iter().chain([(1, bytes - 7 * MIB - 1)])));
}

#[test]
fn events_and_claims() {
    assert_edge(256, |bytes| Operation::Send { topic: text(bytes), payload: value(0) });
    assert_edge(MIB, |bytes| Operation::Send { topic: text(1), payload: value(bytes) });
    assert_edge(256, |bytes| claim(bytes, 0));
    assert_edge(4 * KIB, |bytes| claim(1, bytes));
}

#[test]
fn profiles_and_reports() {
    assert_edge(256, |bytes| join(profile(bytes, 1, 0)));
    assert_edge(256, |bytes| join(profile(1, bytes, 0)));
    assert_edge(4 * KIB, |bytes| join(profile(1, 1, bytes)));
    assert_edge(32 * KIB, |bytes| {
        let mut padded = profile(1, 1, 0);
        padded.host.name = text(20_000);
        padded.host.name = text(20_000 + bytes - padded.to_bytes().len());
        join(padded)
    });
    assert_edge(256, |bytes| report([bytes]));
    // Besides its name a gauge takes 10 bytes here, and the report itself 3.
    assert_edge(8 * KIB, |bytes| report((216..249).chain([bytes - (216..249).sum::<usize>() - 34 * 10 - 3])));
}

#[test]
fn empty_names_and_odd_leases_are_invalid() {
    let lease = |millis| Operation::TakeLease { length: Duration::from_millis(millis), secret: Token(1) };
    for operation in [puts([(0, 1)]), claim(0, 0), join(profile(0, 1, 0)), lease(999), lease(3_600_001)] {
        assert_eq!(refusal(operation), Some(Reason::Invalid));
    }
    for operation in [Operation::DeletePrefix(text(0)), lease(1000), lease(3_600_000)] {
        assert_eq!(refusal(operation), None);
    }
}
