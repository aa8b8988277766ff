//! Finding peers: which addresses to probe, and what each answered.

use super::super::ConnId;
use super::super::context::Context;
use crate::state::{Peer, Text, Time};
use crate::wire::{Message, Standing};
use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

const PROBE_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_millis(500);
/// An address that no source has named for this long, and that does not answer, is dropped.
const MEMORY: Duration = Duration::from_secs(30);
const MAX_ADDRESSES: usize = 4096;
const MAX_SHARED: usize = 32;

#[derive(Default)]
pub struct Peers {
    targets: BTreeMap<SocketAddr, Target>,
}

#[derive(Default)]
pub struct Target {
    conn: Option<ConnId>,
    /// Known once the handshake is over.
    pub peer: Option<Peer>,
    /// Its last word on this connection, and when it came.
    pub standing: Option<(Standing, Time)>,
    /// Why the last attempt failed, until one succeeds.
    pub failure: Option<Text>,
    pub is_self: bool,
    /// When the dial or the probe that is still unanswered began.
    asked: Option<Time>,
    due: Time,
    retry: Duration,
    named: Time,
}

impl Peers {
    pub fn add(&mut self, context: &Context, address: SocketAddr) {
        let has_room = self.targets.len() < MAX_ADDRESSES || self.targets.contains_key(&address);
        if address != context.options.me.address && has_room {
            self.targets.entry(address).or_default().named = context.now;
        }
    }

    /// Adds the servers of the last accepted state that matter to an election.
    pub fn add_known(&mut self, context: &Context) {
        let state = context.ledger.accepted();
        let voters = context.consensus.voters().all().filter_map(|id| state.peer(id));
        let others = state.servers.values().filter_map(|member| member.profile.peer());
        for peer in voters.chain(others.filter(|peer| matters(context, peer))) {
            if peer.id != context.me() {
                self.add(context, peer.address);
            }
        }
        self.targets.retain(|_, target| target.peer.is_some() || context.now < target.named + MEMORY);
    }

    /// Says whether it is another server, on one of these connections.
    pub fn opened(&mut self, context: &mut Context, conn: ConnId, peer: &Peer) -> bool {
        let Some(target) = self.target_of(context, conn) else { return false };
        (target.asked, target.failure, target.due) = (None, None, context.now);
        if peer.id == context.me() {
            (target.conn, target.is_self) = (None, true);
            context.close(conn);
            return false;
        }
        target.peer = Some(peer.clone());
        true
    }

    /// Call this while the context still knows the connection.
    pub fn closed(&mut self, context: &Context, conn: ConnId, why: Text) {
        if let Some(target) = self.target_of(context, conn) {
            target.fail(context.now, why);
        }
    }

    pub fn answered(&mut self, context: &mut Context, conn: ConnId, standing: Standing) {
        self.learn_addresses(context, &standing);
        let Some(target) = self.target_of(context, conn) else { return };
        if let Some(asked) = target.asked.take() {
            context.round_trip.sample(context.now - asked);
        }
        (target.standing, target.retry) = (Some((standing, context.now)), Duration::ZERO);
    }

    /// Another seeker has probed this one. Only answers count, so it is probed back at once if it has news.
    pub fn probed(&mut self, context: &Context, peer: &Peer, standing: &Standing) {
        if matters(context, peer) || standing.accepted > context.consensus.accepted() {
            self.add(context, peer.address);
        }
        self.learn_addresses(context, standing);
        for (address, target) in &mut self.targets {
            let is_it = target.peer.as_ref().map_or(*address == peer.address, |known| known.id == peer.id);
            let gist = |standing: &Standing| (standing.accepted, standing.ready, standing.master.is_some());
            if is_it && target.standing.as_ref().is_none_or(|(known, _)| gist(known) != gist(standing)) {
                target.due = context.now;
            }
        }
    }

    pub fn flush(&mut self, context: &mut Context) {
        let (now, mut to_probe) = (context.now, Vec::new());
        for (&address, target) in self.targets.iter_mut().filter(|(_, target)| !target.is_self) {
            match (target.conn, target.asked) {
                (Some(conn), Some(asked)) if now >= asked + context.answer_limit() => {
                    context.close(conn);
                    target.fail(now, "no answer in time".into());
                }
                (Some(conn), None) if now >= target.due => {
                    (target.asked, target.due) = (Some(now), now + PROBE_INTERVAL);
                    to_probe.push(conn);
                }
                (None, _) if now >= target.due => {
                    (target.conn, target.asked) = (Some(context.dial(address)), Some(now))
                }
                _ => {}
            }
        }
        if !to_probe.is_empty() {
            let standing = super::standing(context, None, Some(self));
            to_probe.into_iter().for_each(|conn| context.send(conn, Message::Probe(standing.clone())));
        }
    }

    pub fn deadline(&self, context: &Context) -> Time {
        let due = |target: &Target| target.asked.map_or(target.due, |asked| asked + context.answer_limit());
        self.targets.values().filter(|target| !target.is_self).map(due).min().unwrap_or(Time::NEVER)
    }

    /// The peers whose answers are recent enough to act on.
    pub fn answers(&self, context: &Context) -> impl Iterator<Item = (&Peer, &Standing)> {
        let (now, life) = (context.now, 2 * PROBE_INTERVAL + 2 * context.round_trip.get());
        self.targets.values().filter_map(move |target| {
            let (standing, _) = target.standing.as_ref().filter(|(_, at)| now < *at + life)?;
            Some((target.peer.as_ref()?, standing))
        })
    }

    /// The connection to a peer that says that it is the master itself.
    pub fn master(&self) -> Option<(ConnId, &Standing)> {
        let masters = self.targets.values().filter_map(|target| {
            let ((standing, _), peer) = (target.standing.as_ref()?, target.peer.as_ref()?);
            (standing.master.as_ref()?.id == peer.id).then_some((target.conn?, standing))
        });
        masters.max_by_key(|(_, standing)| standing.term)
    }

    pub fn connections(&self) -> impl Iterator<Item = ConnId> {
        self.targets.values().filter(|target| target.peer.is_some()).filter_map(|target| target.conn)
    }

    pub fn targets(&self) -> impl Iterator<Item = (&SocketAddr, &Target)> {
        self.targets.iter().filter(|(_, target)| !target.is_self)
    }

    pub fn worth_sharing(&self, context: &Context) -> Vec<SocketAddr> {
        let peers = self.targets.values().filter_map(|target| target.peer.as_ref());
        peers.filter(|peer| matters(context, peer)).map(|peer| peer.address).take(MAX_SHARED).collect()
    }

    pub fn close_all(self, context: &mut Context) {
        self.targets.into_values().filter_map(|target| target.conn).for_each(|conn| context.close(conn));
    }

    fn learn_addresses(&mut self, context: &Context, standing: &Standing) {
        let master = standing.master.as_ref().map(|master| master.address);
        standing.peers.iter().copied().take(MAX_SHARED).chain(master).for_each(|address| self.add(context, address));
    }

    fn target_of(&mut self, context: &Context, conn: ConnId) -> Option<&mut Target> {
        self.targets.get_mut(&context.connections.get(conn)?.address).filter(|target| target.conn == Some(conn))
    }
}

impl Target {
    fn fail(&mut self, now: Time, why: Text) {
        let retry = (self.retry * 2).clamp(FIRST_RETRY, LAST_RETRY);
        *self = Self { failure: Some(why), due: now + retry, retry, named: self.named, ..Self::default() };
    }
}

/// Whether a server can affect an election or a founding. Probing only these keeps a large cluster's election small.
fn matters(context: &Context, peer: &Peer) -> bool {
    let needs_all = context.consensus.accepted().is_none() || context.tuning.minimum_masters > 0;
    context.consensus.voters().contains(peer.id) || (peer.roles.master && needs_all)
}
