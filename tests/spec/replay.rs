//! Sends the diallers' captured bytes, unchanged, to a new server, which must answer as the captured one did.

use crate::socket::Socket;
use crate::trace::{self, Line};
use quorate::state::{Change, Verdict};
use quorate::testing::LocalCluster;
use quorate::wire::{Greeting, Message, Outcome, Request};
use std::collections::BTreeMap;

/// What a message says, apart from the server's own name, ids and wording, and from all that depends on timing.
fn facts(message: Message) -> Vec<String> {
    let fact = match message {
        Message::Pong | Message::Progress(_) | Message::MasterNotice { .. } => return Vec::new(),
        Message::Update(update) => {
            let is_common = |change: &&Change| match change {
                Change::Member(member) => !member.profile.is_server(),
                Change::Begin(_) | Change::Identity(_) | Change::Voters(_) | Change::Master(_) => false,
                _ => true,
            };
            let changes = update.changes.iter().filter(is_common).map(|change| format!("{change:?}"));
            let facts = update.reset.then(|| "reset".into()).into_iter().chain(changes);
            return facts.map(|fact| format!("subscription {}: {fact}", update.id)).collect();
        }
        Message::HandshakeResponse(welcome) => format!("welcome to {} {}", welcome.cluster_name, welcome.protocol),
        Message::Refused(refusal) => format!("refused: {:?}", refusal.reason),
        Message::SubscriptionRefused { id, refusal } => format!("subscription {id}: {:?}", refusal.reason),
        Message::Response { id, outcome: Outcome::Verdict(Verdict::Refused(refusal)) } => {
            format!("request {id}: {:?} {:?} {:?}", refusal.reason, refusal.condition, refusal.found)
        }
        other => format!("{other:?}"),
    };
    vec![fact]
}

struct Peer {
    socket: Socket,
    /// What the new server has said, and the trace has yet to.
    unclaimed: Vec<String>,
}

impl Peer {
    fn receive(&mut self, awaited: &str) -> Result<Message, String> {
        let missed = |error| format!("{error}, awaiting {awaited} but given {:#?}", self.unclaimed);
        let message = self.socket.receive().map_err(missed)?;
        self.unclaimed.extend(facts(message.clone()));
        Ok(message)
    }

    fn expect(&mut self, fact: &str) -> Result<(), String> {
        while self.unclaimed.extract_if(.., |said| said == fact).next().is_none() {
            self.receive(fact)?;
        }
        Ok(())
    }
}

/// Where the answer to a request is in the trace.
fn answered_at(lines: &[Line], request: &Line) -> Option<usize> {
    let Message::Request(Request { id: asked, .. }) = request.message()? else { return None };
    let answers = |line: &Line| matches!(line.message(), Some(Message::Response { id, .. }) if id == asked);
    lines.iter().position(|line| line.connection == request.connection && answers(line))
}

/// A new cluster of one starts at the same revision as the captured one, so revisions and lease ids match too.
fn replay(lines: &[Line]) -> Result<(), String> {
    let local = LocalCluster::start(1).unwrap();
    // Requests that were open together could be applied in any order. They go one by one, as they were answered.
    let mut ordered = lines.to_vec();
    for run in ordered.chunk_by_mut(|one, next| one.from_dialler && next.from_dialler) {
        run.sort_by_key(|line| answered_at(lines, line));
    }
    let mut peers = BTreeMap::new();
    for line in &ordered {
        let dial = || Peer { socket: Socket::dial(local.addresses()[0]), unclaimed: Vec::new() };
        let peer = peers.entry(&line.connection).or_insert_with(dial);
        if !line.from_dialler {
            line.message().into_iter().flat_map(facts).try_for_each(|fact| peer.expect(&fact))?;
            continue;
        }
        peer.socket.send(&line.bytes);
        if matches!(line.message(), Some(Message::Request(_))) {
            while !matches!(peer.receive("a response")?, Message::Response { .. }) {}
        }
    }
    Ok(())
}

#[test]
fn a_live_server_answers_captured_clients_as_before() {
    for name in ["client-join", "client-leave", "keys", "watch", "lock", "refusals"] {
        replay(&trace::read(&format!("{name}.trace"))).unwrap_or_else(|missed| panic!("{name}: {missed}"));
    }
}

#[test]
fn a_replay_notices_another_answer() {
    let mut lines = trace::read("keys.trace");
    let Some(Message::HandshakeRequest(greeting)) = lines.iter().find_map(Line::message) else { panic!() };
    let stranger = Message::HandshakeRequest(Box::new(Greeting { cluster_name: Some("other".into()), ..*greeting }));
    lines.iter_mut().find(|line| line.message().is_some()).unwrap().bytes = crate::frame(&stranger);
    assert!(replay(&lines).unwrap_err().contains("refused: WrongCluster"));
}
