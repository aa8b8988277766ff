//! Subscriptions. Each is a cursor: nothing is queued for a slow reader, which later reads the history or starts again.

use super::super::ConnId;
use super::super::context::{Applied, Context};
use super::index::{FeedId, Index};
use crate::state::{Change, ClusterState, Contents, Reason, Refusal, Revision, Stamp, Time, Topic, Version, limits};
use crate::wire::{Message, Subscription, Update, at_most};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

const MAX_TOPICS: usize = 16;
const MAX_WINDOW: u64 = 4 << 20;
const MAX_PER_CONNECTION: usize = 65_536;
/// How many batches' worth of contents or history one turn may read, so that the loop is never held up for long.
const BATCHES_PER_TURN: usize = 4;
/// A reader that takes nothing for this long loses the old state that it was loading, and the history after it.
const STALL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Feeds {
    feeds: BTreeMap<FeedId, Feed>,
    counts: BTreeMap<ConnId, usize>,
    opened: u64,
    /// Holds the live ones.
    index: Index,
    /// Those that may be able to move.
    runnable: VecDeque<FeedId>,
    /// Those whose cursor is ahead of this server's state.
    ahead: BTreeSet<FeedId>,
    /// Those that began with contents and are not yet live: the version loaded, and when they last moved.
    loading: BTreeMap<FeedId, (Version, Time)>,
    /// How much has been committed since progress was last reported to all, and when that may next be.
    unreported_bytes: usize,
    next_report: Time,
}

struct Feed {
    serial: u64,
    topics: Vec<Topic>,
    once: bool,
    window: u64,
    /// The cost of the updates that have not been credited.
    owed: u64,
    is_runnable: bool,
    phase: Phase,
}

enum Phase {
    /// Waits for the master's confirmation.
    Held(Option<Revision>),
    /// Continues after this revision; or, without one, starts with the contents.
    Behind(Option<Revision>),
    Loading {
        contents: Contents,
        stamp: Stamp,
    },
    Live,
}

fn cost(change: &Change) -> u64 {
    (change.size() + size_of::<Change>()) as u64
}

impl Feeds {
    pub fn len(&self) -> usize {
        self.feeds.len()
    }

    pub fn is_open(&self, conn: ConnId, id: u64) -> bool {
        self.feeds.contains_key(&(conn, id))
    }

    /// Returns a number that tells it from a later subscription with the same id.
    pub fn open(&mut self, conn: ConnId, subscription: Subscription) -> Result<u64, Refusal> {
        let Subscription { id, topics, window, fresh, once, after } = subscription;
        for topic in &topics {
            if let Topic::Keys(name) | Topic::Lock(name) = topic {
                at_most("a prefix or name", name.len(), limits::KEY_BYTES)?;
            }
        }
        let count = self.counts.entry(conn).or_default();
        if topics.len() > MAX_TOPICS || *count >= MAX_PER_CONNECTION {
            let limits = format_args!("{MAX_TOPICS} topics each, and {MAX_PER_CONNECTION} on one connection");
            return Err(Reason::TooLarge.because(format_args!("the limits for subscriptions are {limits}")));
        }
        if self.feeds.contains_key(&(conn, id)) || (once && after.is_some()) {
            return Err(
                Reason::Invalid.because("a subscription needs an unused id, and can't have both `once` and `after`")
            );
        }
        (*count, self.opened) = (*count + 1, self.opened + 1);
        let phase = if fresh { Phase::Held(after) } else { Phase::Behind(after) };
        let (serial, window) = (self.opened, window.clamp(1, MAX_WINDOW));
        self.feeds.insert((conn, id), Feed { serial, topics, once, window, owed: 0, is_runnable: false, phase });
        self.wake((conn, id));
        Ok(serial)
    }

    /// The state is now at least as new as the master's was when the subscription came.
    pub fn release(&mut self, context: &mut Context, id: FeedId, serial: u64, state: &ClusterState) {
        let Some(feed) = self.feeds.get_mut(&id).filter(|feed| feed.serial == serial) else { return };
        let Phase::Held(after) = feed.phase else { return };
        if let Some(future) = after.filter(|&after| after > state.revision()) {
            let why = format_args!("revision {future} is in the future; the cluster is at {}", state.revision());
            context.send(id.0, Message::SubscriptionRefused { id: id.1, refusal: Reason::FutureRevision.because(why) });
            return self.close(context, id.0, id.1);
        }
        feed.phase = Phase::Behind(after);
        self.wake(id);
    }

    pub fn credit(&mut self, context: &Context, conn: ConnId, id: u64, cost: u64) {
        if let Some(feed) = self.feeds.get_mut(&(conn, id)) {
            feed.owed = feed.owed.saturating_sub(cost);
            self.loading.entry((conn, id)).and_modify(|(_, moved)| *moved = context.now);
            self.wake((conn, id));
        }
    }

    pub fn close(&mut self, context: &mut Context, conn: ConnId, id: u64) {
        let Some(feed) = self.feeds.remove(&(conn, id)) else { return };
        self.counts.entry(conn).and_modify(|count| *count -= 1);
        self.ahead.remove(&(conn, id));
        self.loading.remove(&(conn, id));
        match feed.phase {
            Phase::Live => self.index.remove((conn, id), &feed.topics),
            Phase::Loading { contents, .. } => context.discard(contents),
            Phase::Held(_) | Phase::Behind(_) => {}
        }
    }

    pub fn close_all(&mut self, context: &mut Context, conn: ConnId) {
        let ids: Vec<_> = self.feeds.range((conn, 0)..=(conn, u64::MAX)).map(|((_, id), _)| *id).collect();
        ids.into_iter().for_each(|id| self.close(context, conn, id));
        self.counts.remove(&conn);
    }

    fn wake(&mut self, id: FeedId) {
        let can_move =
            |feed: &&mut Feed| matches!(feed.phase, Phase::Behind(_) | Phase::Loading { .. }) && !feed.is_runnable;
        if let Some(feed) = self.feeds.get_mut(&id).filter(can_move) {
            feed.is_runnable = true;
            self.runnable.push_back(id);
        }
    }

    /// Pushes a commit to the live subscriptions that it concerns, and says whether any of those follows keys.
    pub fn applied(&mut self, context: &mut Context, applied: &Applied, previous: Option<&ClusterState>) -> bool {
        std::mem::take(&mut self.ahead).into_iter().for_each(|id| self.wake(id));
        let Some(changes) = &applied.changes else {
            let live = self.feeds.iter().filter(|(_, feed)| matches!(feed.phase, Phase::Live));
            for id in live.map(|(&id, _)| id).collect::<Vec<_>>() {
                self.push(context, id, Vec::new(), previous.map(|state| state.stamp).unwrap_or_default(), false);
            }
            return false;
        };
        // For each: its changes, and the places of the last `Begin` and the last change among them.
        let mut outgoing: BTreeMap<FeedId, (Vec<Change>, usize, usize)> = BTreeMap::new();
        let (mut begin, mut has_watched_key) = (0, false);
        for (place, change) in changes.iter().enumerate() {
            if matches!(change, Change::Begin(_)) {
                begin = place;
                continue;
            }
            self.index.visit(change, |id| {
                has_watched_key |= change.key().is_some();
                let (picked, last_begin, last) = outgoing.entry(id).or_insert((Vec::new(), usize::MAX, usize::MAX));
                if std::mem::replace(last_begin, begin) != begin {
                    picked.push(changes[begin].clone());
                }
                if std::mem::replace(last, place) != place {
                    picked.push(change.clone());
                }
            });
            self.unreported_bytes += if change.key().is_some() { change.size() } else { 64 };
        }
        for (id, (picked, ..)) in outgoing {
            self.push(context, id, picked, applied.state.stamp, true);
        }
        has_watched_key
    }

    /// Sends to a live subscription, which falls behind if that fills its window.
    fn push(&mut self, context: &mut Context, id: FeedId, changes: Vec<Change>, reached: Stamp, may_stay: bool) {
        let Some(feed) = self.feeds.get_mut(&id) else { return };
        let cost = changes.iter().map(cost).sum();
        feed.owed += cost;
        let live = may_stay && feed.owed < feed.window;
        context.send(
            id.0,
            Message::Update(Update { id: id.1, reset: false, changes, cost, live, reached: Some(reached) }),
        );
        if !live {
            feed.phase = Phase::Behind(Some(reached.revision));
            self.index.remove(id, &feed.topics);
            self.wake(id);
            context.count("subscriptions_fell_behind");
        }
    }

    pub fn report_progress(&self, context: &mut Context, conn: ConnId, state: &ClusterState) {
        if self.counts.get(&conn).is_some_and(|&count| count > 0) {
            context.send(conn, Message::Progress(state.stamp));
        }
    }

    pub fn flush(&mut self, context: &mut Context, state: &ClusterState) {
        // Keeps quiet cursors within every server's history, at a pace that many connections can't turn into a load.
        if self.unreported_bytes > context.tuning.history_bytes / 8 && context.now >= self.next_report {
            self.counts.keys().for_each(|&conn| self.report_progress(context, conn, state));
            self.unreported_bytes = 0;
            self.next_report = context.now + Duration::from_micros(200 * self.counts.len() as u64);
        }
        let now = context.now;
        for (id, _) in self.loading.extract_if(.., |_, (_, moved)| now > *moved + STALL) {
            if let Some(feed) = self.feeds.get_mut(&id).filter(|feed| matches!(feed.phase, Phase::Loading { .. })) {
                context.discard(std::mem::replace(&mut feed.phase, Phase::Behind(None)));
            }
        }
        let mut budget = BATCHES_PER_TURN * context.options.batch_bytes;
        while budget > 0
            && let Some(id) = self.runnable.pop_front()
        {
            budget = budget.saturating_sub(self.run(context, id, state).max(256));
        }
    }

    pub fn has_work(&self) -> bool {
        !self.runnable.is_empty()
    }

    pub fn history_needed(&self) -> Option<Version> {
        self.loading.values().map(|(version, _)| *version).min()
    }

    /// Moves one subscription a step on, and returns about how many bytes that read.
    fn run(&mut self, context: &mut Context, id: FeedId, state: &ClusterState) -> usize {
        let Some(feed) = self.feeds.get_mut(&id) else { return 0 };
        feed.is_runnable = false;
        let mut update = Update { id: id.1, reset: false, changes: Vec::new(), cost: 0, live: false, reached: None };
        let read = match feed.phase {
            Phase::Held(_) | Phase::Live => return 0,
            _ if feed.owed >= feed.window => return 0,
            Phase::Behind(Some(after)) if after > state.revision() => {
                self.ahead.insert(id);
                return 0;
            }
            Phase::Behind(after) => {
                after.and_then(|after| feed.read_history(context, after, state, &mut update)).unwrap_or_else(|| {
                    context.count(if after.is_some() { "subscriptions_resynced" } else { "subscriptions_loaded" });
                    let parts: Vec<_> = feed.topics.iter().map(|topic| state.contents(topic)).collect();
                    feed.phase = Phase::Loading { contents: Box::new(parts.into_iter().flatten()), stamp: state.stamp };
                    self.loading.insert(id, (state.position().version, context.now));
                    update.reset = true;
                    feed.read_contents(context, state, &mut update)
                })
            }
            Phase::Loading { .. } => feed.read_contents(context, state, &mut update),
        };
        feed.owed += update.cost;
        let is_over = feed.once && update.reached.is_some();
        update.live = !is_over && update.reached.is_some_and(|reached| reached.revision == state.revision());
        if update.live {
            feed.phase = Phase::Live;
            self.index.insert(id, &feed.topics);
            self.loading.remove(&id);
        }
        context.send(id.0, Message::Update(update));
        if is_over {
            self.close(context, id.0, id.1);
        }
        self.wake(id);
        read
    }
}

impl Feed {
    fn read_contents(&mut self, context: &mut Context, state: &ClusterState, update: &mut Update) -> usize {
        let Phase::Loading { contents, stamp } = &mut self.phase else { return 0 };
        let stamp = *stamp;
        while update.cost < context.options.batch_bytes as u64 {
            let Some(change) = contents.next() else {
                update.reached = Some(stamp);
                let finished = std::mem::replace(&mut self.phase, Phase::Behind(Some(stamp.revision)));
                // It may be the last to hold an old state.
                if stamp != state.stamp {
                    context.discard(finished);
                }
                break;
            };
            update.cost += cost(&change);
            update.changes.push(change);
        }
        update.cost as usize
    }

    /// Gives nothing if the history does not reach back that far.
    fn read_history(
        &mut self,
        context: &Context,
        after: Revision,
        state: &ClusterState,
        update: &mut Update,
    ) -> Option<usize> {
        let (mut read, mut reached) = (0, state.stamp);
        for diff in context.ledger.committed_after(after)? {
            // A large diff goes by itself, or together they could pass the limit on a list's length.
            if read > 0 && read + diff.size() > context.options.batch_bytes {
                break;
            }
            let (mut revision, mut begun) = (Revision(0), Revision(0));
            for change in diff.changes().ok()? {
                match change {
                    Change::Begin(next) => revision = next,
                    _ if revision > after && self.topics.iter().any(|topic| topic.has(&change)) => {
                        if std::mem::replace(&mut begun, revision) != revision {
                            update.changes.push(Change::Begin(revision));
                        }
                        update.changes.push(change);
                    }
                    _ => {}
                }
            }
            (read, reached) = (read + diff.size(), diff.result);
        }
        (update.cost, update.reached) = (update.changes.iter().map(cost).sum(), Some(reached));
        self.phase = Phase::Behind(Some(reached.revision));
        Some(read)
    }
}
