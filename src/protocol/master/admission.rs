//! The master's side of a server's join: connect back, validate, add, wait for the state to be installed, finish.

use super::super::ConnId;
use super::super::connections::duplicate_id;
use super::super::context::Context;
use super::Master;
use super::links::Links;
use super::queue::{Queue, Reply, Work};
use super::rounds::Rounds;
use crate::state::{Credential, NodeId, Peer, Position, Reason, Refusal, Verdict};
use crate::wire::{Join, Message, Outcome, Priority};
use std::collections::BTreeMap;
use std::time::Duration;

#[derive(Default)]
pub struct Admission {
    applicants: BTreeMap<NodeId, Applicant>,
}

struct Applicant {
    join: Join,
    peer: Peer,
    /// Where its request came from.
    conn: ConnId,
    step: Step,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    /// Another process with its id is connected. If that one answers this round, the applicant is a copy.
    Rival(u64),
    ConnectingBack,
    /// On this data connection.
    Validating(ConnId),
    Validated,
    Adding,
    /// It must store this state.
    Installing(Position),
    Finishing,
}

impl Admission {
    pub fn is_busy(&self) -> bool {
        !self.applicants.is_empty()
    }

    pub fn has(&self, id: NodeId) -> bool {
        self.applicants.contains_key(&id)
    }

    pub fn apply(&mut self, context: &mut Context, links: &mut Links, rounds: &Rounds, conn: ConnId, join: Join) {
        let sender = if conn == ConnId::SELF { Some(&context.options.me) } else { context.connections.peer(conn) };
        let peer = join.profile.peer().filter(|peer| Some(peer) == sender);
        let checked = join.check().and(peer.ok_or_else(|| Reason::Invalid.because("a server can join only itself")));
        let peer = match checked {
            Ok(peer) => peer,
            Err(refusal) => return context.send(conn, Message::JoinReceipt { refusal: Some(refusal) }),
        };
        let rival =
            links.get(peer.id).filter(|link| link.data().is_some() && link.peer.incarnation != peer.incarnation);
        let step = if rival.is_some() { Step::Rival(rounds.next()) } else { Step::ConnectingBack };
        match self.applicants.get_mut(&peer.id) {
            Some(known) if known.peer == peer => known.conn = conn,
            // The one that is connected goes first. This one will ask again.
            Some(known) if rival.is_some_and(|link| link.peer.incarnation == known.peer.incarnation) => return,
            _ => drop(self.applicants.insert(peer.id, Applicant { join, peer: peer.clone(), conn, step })),
        }
        context.send(conn, Message::JoinReceipt { refusal: None });
        links.add(context, &peer);
        links.knock(context, &peer);
    }

    pub fn validated(&mut self, context: &mut Context, links: &Links, id: NodeId, refusal: Option<Refusal>) {
        let Some(applicant) = self.applicants.get_mut(&id) else { return };
        match (applicant.step, refusal) {
            (Step::Validating(_), None) => applicant.step = Step::Validated,
            (Step::Validating(_), Some(refusal)) => self.refuse(context, links, id, refusal),
            _ => {}
        }
    }

    /// One of its tasks has committed.
    pub fn decided(&mut self, context: &mut Context, links: &Links, id: NodeId, outcome: Outcome) {
        match (outcome, self.applicants.get_mut(&id)) {
            (_, Some(applicant)) if !matches!(applicant.step, Step::Adding | Step::Finishing) => {}
            (Outcome::Verdict(Verdict::Refused(refusal)), _) => self.refuse(context, links, id, refusal),
            // The next step is read from the committed state.
            (_, Some(applicant)) => applicant.step = Step::Validated,
            (_, None) => {}
        }
    }

    pub fn advance(&mut self, context: &mut Context, links: &mut Links, queue: &mut Queue) {
        if !Master::is_established(context) {
            return;
        }
        for id in self.applicants.keys().copied().collect::<Vec<_>>() {
            match self.applicants.get_mut(&id).map(|applicant| applicant.advance(context, links, queue)) {
                Some(Ok(true)) => drop(self.applicants.remove(&id)),
                Some(Err(refusal)) => self.refuse(context, links, id, refusal),
                Some(Ok(false)) | None => {}
            }
        }
    }

    fn refuse(&mut self, context: &mut Context, links: &Links, id: NodeId, refusal: Refusal) {
        if let Some(applicant) = self.applicants.remove(&id) {
            if context.is_news(&refusal.detail) {
                say!(warn, context, "refused the join of {}: {refusal}", applicant.peer);
            }
            context.count("joins_refused");
            let conn = applicant.data(context, links).unwrap_or(applicant.conn);
            context.send(conn, Message::JoinReceipt { refusal: Some(refusal) });
        }
    }
}

impl Applicant {
    /// The master's own connection to this very process.
    fn data(&self, context: &Context, links: &Links) -> Option<ConnId> {
        if self.peer.id == context.me() {
            return Some(ConnId::SELF);
        }
        links.get(self.peer.id).filter(|link| link.peer.incarnation == self.peer.incarnation)?.data()
    }

    /// Says whether the join is over.
    fn advance(&mut self, context: &mut Context, links: &mut Links, queue: &mut Queue) -> Result<bool, Refusal> {
        let id = self.peer.id;
        let Some(data) = self.data(context, links) else { return self.connect_back(context, links).map(|()| false) };
        let state = context.ledger.base().clone();
        let holds = |lease| state.lease_of(Credential { lease, secret: self.join.secret }).is_ok_and(|it| !it.revoked);
        let member = state.servers.get(&id).filter(|member| holds(member.lease));
        let mut submit = |context: &mut Context, work| {
            queue.push(context, work, Reply::Applicant(id), Priority::Urgent, Duration::MAX, 0);
        };
        let stored = links.get(id).and_then(|link| link.replica()).map(|replica| replica.stored());
        match (self.step, member) {
            (Step::Adding | Step::Finishing, _) => {}
            (_, Some(member)) if member.active => {
                context.send(data, Message::NodeAdded { order: member.order, lease: member.lease });
                context.send(data, Message::NodeAddFinished { revision: state.revision() });
                return Ok(true);
            }
            (Step::Installing(position), Some(_)) if stored >= Some(position) || data == ConnId::SELF => {
                submit(context, Work::FinishJoin(id));
                self.step = Step::Finishing;
            }
            (Step::Installing(_), Some(_)) => {}
            (_, Some(member)) => {
                context.send(data, Message::NodeAdded { order: member.order, lease: member.lease });
                self.step = Step::Installing(state.position());
            }
            (Step::Validated, None) => {
                submit(context, Work::AddServer(Box::new(self.join.clone())));
                self.step = Step::Adding;
            }
            (Step::Validating(conn), None) if conn == data => {}
            (_, None) => {
                let (cluster_uuid, protocol) = (state.identity.uuid, state.protocol);
                let servers = state.servers.values().cloned().collect();
                context.send(data, Message::ValidateJoin { cluster_uuid, protocol, servers });
                self.step = Step::Validating(data);
            }
        }
        Ok(false)
    }

    fn connect_back(&mut self, context: &mut Context, links: &mut Links) -> Result<(), Refusal> {
        let link = links.get(self.peer.id);
        match (self.step, link) {
            (Step::Rival(round), Some(link)) if link.data().is_some() && link.echo >= round => {
                context.count("copies_refused");
                Err(duplicate_id(&link.peer))
            }
            (Step::Rival(_), Some(link)) if link.data().is_some() && link.is_alive(context) => Ok(()),
            (Step::Rival(_), _) => {
                self.step = Step::ConnectingBack;
                links.knock(context, &self.peer);
                Ok(())
            }
            (_, Some(link)) if link.failure.is_none() && link.data().is_none() => Ok(()),
            _ => Err(Reason::Busy.because(format_args!(
                "the master can't connect back to {}: {}. Check network.publish_host and any firewall",
                self.peer.address,
                link.and_then(|link| link.failure.as_deref()).unwrap_or("another process answers there")
            ))),
        }
    }
}
