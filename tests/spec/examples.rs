//! The worked examples. The codec gives their bytes, and the published layouts explain them.

use crate::annotate::annotate;
use crate::{assert_current, frame};
use quorate::state::*;
use quorate::wire::*;
use std::time::Duration;

const INTRODUCTION: &str = "# Worked examples

<!-- Generated from tests/spec/examples.rs. Rewrite it with: UPDATE_DOCS=1 cargo test --test spec -->

Each block is one whole frame. The codec wrote the bytes, and a second decoder that knows only the
[layouts](layouts.md) wrote what follows each `#`.
";

pub const CREDENTIAL: Credential = Credential { lease: LeaseId(7), secret: Token(0x5ec2_e75e_c2e7_5ec2) };

fn stamp(version: u64, revision: u64) -> Stamp {
    let position = Position { term: Term(1), version: Version(version) };
    Stamp { position, revision: Revision(revision), hash: Token(0x0123_4567_89ab_cdef) }
}

pub fn request(id: u64, operation: Operation, sender: Option<Sender>) -> Message {
    let sender = sender.map(Box::new);
    Message::Request(Request { id, timeout: Duration::from_secs(5), operation, sender })
}

pub fn greeting() -> Message {
    let greeting = Greeting { protocol: PROTOCOL, cluster_name: None, cluster_uuid: None, server: None, uptime: None };
    Message::HandshakeRequest(greeting.into())
}

fn opening() -> Vec<(&'static str, Message)> {
    let server = Peer {
        id: NodeId(Token(0xa1a1_a1a1_a1a1_a1a1)),
        incarnation: Token(1),
        name: "a".into(),
        roles: Roles { master: true, voting_only: false, data: true },
        address: "127.0.0.1:4747".parse().unwrap(),
    };
    let cluster_uuid = Some(Uuid { high: Token(0x11), low: Token(0x22) });
    let cluster_name = "quorate".into();
    let welcome = Welcome { protocol: 1, cluster_name, server, term: Term(1), cluster_uuid, master: None };
    let profile = Profile {
        id: NodeId(Token(0xc1c1_c1c1_c1c1_c1c1)),
        name: "worker".into(),
        attributes: [("zone".into(), "a".into())].into(),
        ready: true,
        protocol: PROTOCOL,
        ..Profile::default()
    };
    let join = Join { profile, lease: Duration::from_secs(5), secret: CREDENTIAL.secret };
    let report = Some(Report { gauges: [("queue".into(), 1.5)].into() });
    vec![
        ("A message without fields", Message::Ping),
        ("A caller greets", greeting()),
        ("A server without a master welcomes it", Message::HandshakeResponse(welcome.into())),
        ("A client asks to join", Message::JoinRequest(join.into())),
        ("The join is under way", Message::JoinReceipt { refusal: None }),
        ("The client is added", Message::NodeAdded { order: Revision(7), lease: LeaseId(7) }),
        ("A renewal with a report", request(1, Operation::Renew { credential: CREDENTIAL, report }, None)),
        ("The lease is renewed", Message::Response { id: 1, outcome: Outcome::Renewed(Duration::from_secs(5)) }),
    ]
}

fn keys() -> Vec<(&'static str, Message)> {
    let transaction = Transaction {
        conditions: vec![Condition::Revision { key: "k".into(), revision: Revision(0) }],
        writes: vec![Write::Put { key: "k".into(), value: b"v"[..].into(), lease: None }],
    };
    let sender = Sender { credential: CREDENTIAL, number: 0, lowest_open: 0, retry: false };
    let committed = Outcome::Verdict(Verdict::committed(Revision(300)));
    let refusal =
        Refusal { condition: Some(0), found: Some(Revision(300)), ..Reason::ConditionFailed.because("it exists") };
    let entry = Entry::new(b"v"[..].into(), Revision(300), None);
    let found = Outcome::Entry { revision: Revision(301), entry: Some(entry.clone()) };
    let topics = vec![Topic::Keys("k".into())];
    let subscription = Subscription { id: 1, topics, window: 1 << 20, fresh: true, once: false, after: None };
    let update = |reset, changes, state| {
        Message::Update(Update { id: 1, reset, changes, cost: 100, live: true, reached: Some(state) })
    };
    let deletion = vec![Change::Begin(Revision(302)), Change::Delete { key: "k".into() }];
    let claim =
        Operation::Claim { credential: CREDENTIAL, lock: "job".into(), token: 1, value: Value::default(), wait: true };
    vec![
        ("A member puts a key if it is absent", request(2, Operation::Transact(transaction), Some(sender))),
        ("The write is committed", Message::Response { id: 2, outcome: committed }),
        ("Or its condition fails", Message::Response { id: 2, outcome: refusal.into() }),
        ("A linearizable read", request(3, Operation::Get { key: "k".into(), local: false }, None)),
        ("The key is found", Message::Response { id: 3, outcome: found }),
        ("A watch begins", Message::Subscribe(subscription)),
        ("Its contents, all in one update", update(true, vec![Change::Put { key: "k".into(), entry }], stamp(9, 301))),
        ("A later transaction", update(false, deletion, stamp(10, 302))),
        ("Credit for both updates", Message::Credit { id: 1, cost: 200 }),
        ("A claim on a lock", request(4, claim, None)),
    ]
}

fn consensus() -> Vec<(&'static str, Message)> {
    let base = stamp(10, 302);
    let mut changes = [Change::Begin(Revision(303)), Change::Delete { key: "j".into() }].into_iter();
    let body = encode_chunk(&mut changes, usize::MAX).into();
    let diff = Diff { base: base.position, base_revision: base.revision, result: stamp(11, 303), body };
    vec![
        ("A publication of one diff", Message::Publish { diffs: vec![diff], committed: base.position }),
        ("A vote", Message::Vote { term: Term(2), accepted: base.position }),
    ]
}

pub fn examples() -> Vec<(&'static str, Message)> {
    [opening(), keys(), consensus()].concat()
}

#[test]
fn the_page_of_examples_is_current() {
    let section = |(title, message)| format!("\n## {title}\n\n```text\n{}```\n", annotate(&frame(&message)));
    assert_current(
        "examples.md",
        &examples().into_iter().map(section).fold(INTRODUCTION.to_owned(), |page, it| page + &it),
    );
}
