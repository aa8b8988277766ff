//! Subscriptions and followed states, against the committed history.
//!
//! Every stream must be the history itself, cut down to its topics. So all see members and events in one order.

use std::collections::BTreeMap;

use quorate::protocol::{Ticket, Wish};
use quorate::state::{Change, ClusterState, Revision, Text, Topic};
use quorate::wire::Update;

use super::History;
use crate::world::{HostId, Program, World};

#[derive(Default)]
pub struct Watches {
    watches: BTreeMap<Ticket, Watch>,
    /// The revision of the state that each process last showed its application.
    views: BTreeMap<HostId, Revision>,
}

struct Watch {
    host: HostId,
    wish: Wish,
    /// What it has been told of; or, before its first contents, how new they must be.
    cursor: Revision,
    /// The contents so far, while they are arriving.
    loading: Option<Vec<Change>>,
    needs_contents: bool,
}

fn contents(state: &ClusterState, topics: &[Topic]) -> Vec<Change> {
    topics.iter().flat_map(|topic| state.contents(topic)).collect()
}

fn changes(history: &History, topics: &[Topic], after: Revision, through: Revision) -> Vec<Change> {
    let mut all = Vec::new();
    for revision in (after.0 + 1..=through.0).map(Revision) {
        let is_wanted = |change: &&Change| topics.iter().any(|topic| topic.has(change));
        let mut wanted = history.transaction(revision).iter().filter(is_wanted).peekable();
        all.extend(wanted.peek().map(|_| Change::Begin(revision)));
        all.extend(wanted.cloned());
    }
    all
}

fn covers(topics: &[Topic], key: &Text) -> bool {
    topics.iter().any(|topic| topic.has(&Change::Delete { key: key.clone() }))
}

impl Watches {
    pub fn begin(&mut self, history: &History, host: HostId, ticket: Ticket, wish: Wish) {
        let (cursor, needs_contents) = (wish.after.unwrap_or(history.head().revision()), wish.after.is_none());
        self.watches.insert(ticket, Watch { host, wish, cursor, loading: None, needs_contents });
    }

    pub fn end(&mut self, ticket: Ticket) {
        self.watches.remove(&ticket);
    }

    pub fn update(&mut self, history: &History, ticket: Ticket, update: &Update) {
        let Some(watch) = self.watches.get_mut(&ticket) else { return };
        if update.reset {
            (watch.loading, watch.needs_contents) = (Some(Vec::new()), false);
        }
        assert!(!watch.needs_contents, "{ticket:?} did not start with the contents");
        watch.loading.iter_mut().for_each(|loaded| loaded.extend_from_slice(&update.changes));
        let Some(reached) = update.reached else {
            return assert!(watch.loading.is_some(), "{ticket:?} got contents without a reset");
        };
        let (state, topics) = (history.state(reached), &watch.wish.topics);
        assert!(
            reached.revision >= watch.cursor,
            "{ticket:?} went back from revision {} to {}",
            watch.cursor,
            reached.revision
        );
        match watch.loading.take() {
            Some(loaded) => assert_eq!(loaded, contents(state, topics), "{ticket:?} got the wrong contents"),
            None => {
                let expected = changes(history, topics, watch.cursor, reached.revision);
                assert_eq!(
                    update.changes, expected,
                    "{ticket:?} has a gap or a repeat after revision {}",
                    watch.cursor
                );
            }
        }
        watch.cursor = reached.revision;
    }

    /// A process shows its application a state.
    pub fn view(&mut self, world: &World, history: &History, host: HostId, view: &ClusterState) {
        let name = &world.hosts[host].name;
        let before = self.views.insert(host, view.revision()).unwrap_or_default();
        assert!(view.revision() >= before, "{name}'s state went back from revision {before} to {}", view.revision());
        let state = history.state(view.stamp);
        let is_same = |topic| view.contents(topic).eq(state.contents(topic));
        let follows = if let Program::Client(follows) = &world.hosts[host].program { &follows[..] } else { &[] };
        let has_servers = view.servers.weight() == state.servers.weight() && view.master == state.master;
        assert!(has_servers && follows.iter().all(is_same), "{name}'s state differs from the committed one");
    }

    /// A process has been told that its put is committed.
    pub fn acknowledged(&self, world: &World, host: HostId, key: &Text, revision: Revision) {
        let name = &world.hosts[host].name;
        let is_followed = match &world.hosts[host].program {
            Program::Server(_) => true,
            Program::Client(follows) => covers(follows, key),
            Program::Caller => false,
        };
        assert!(
            !is_followed || self.views.get(&host) >= Some(&revision),
            "{name}'s state lacks its own write at {revision}"
        );
        // A mirror that has yet to show anything can't show too little.
        let mirrors = self.watches.values().filter(|it| it.host == host && it.wish.mirrored && !it.needs_contents);
        for mirror in mirrors.filter(|mirror| covers(&mirror.wish.topics, key)) {
            assert!(mirror.cursor >= revision, "{name}'s mirror lacks its own write at {revision}");
        }
    }

    pub fn ended(&mut self, host: HostId) {
        self.watches.retain(|_, watch| watch.host != host);
        self.views.remove(&host);
    }

    pub fn unsettled(&self, history: &History) -> Option<String> {
        let is_behind = |watch: &Watch| {
            let is_loading = watch.needs_contents || watch.loading.is_some();
            is_loading || !changes(history, &watch.wish.topics, watch.cursor, history.head().revision()).is_empty()
        };
        let (ticket, watch) = self.watches.iter().find(|(_, watch)| is_behind(watch))?;
        Some(format!("the watch {ticket:?} of host {} is behind, at revision {}", watch.host, watch.cursor))
    }
}
