//! What all clones of a handle share: the way to the loop, and what the loop has last reported.

use super::error::{Error, ErrorKind, Result};
use super::host::Machine;
use super::lease::Tenure;
use super::pending::{Pending, Reply, Signal, Slot, lock};
use super::placement::Duties;
use super::state::State;
use super::subscription::Inbox;
use crate::protocol::{Command, Membership, Notice, Ticket};
use crate::runtime::{Address, Observer, Recipient, Wakeups, clock};
use crate::state::{ClusterState, LeaseId, NodeId, Refusal, Text, Token};
use crate::wire::Report;
use arc_swap::ArcSwap;
use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// Dropping the last one stops the session.
pub(crate) struct Handle {
    pub address: Address,
    pub shared: Arc<Shared>,
    pub machine: Arc<Machine>,
    /// Absent for a caller.
    pub id: Option<NodeId>,
    pub is_server: bool,
    /// Quorate's own figures, and the application's.
    pub gauges: Mutex<(BTreeMap<Text, f64>, BTreeMap<Text, f64>)>,
    pub duties: Duties,
    tickets: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Shared {
    state: ArcSwap<ClusterState>,
    /// The master's id, or zero.
    master: AtomicU64,
    /// The id of the member's lease, or zero.
    own_lease: AtomicU64,
    tenures: Mutex<HashMap<LeaseId, Arc<Tenure>>>,
    /// Those who hear of this member's own fate, and of every new state.
    pub membership_listeners: Mutex<Vec<Weak<Inbox>>>,
    pub state_listeners: Mutex<Vec<Weak<Inbox>>>,
    /// Connected; or for a member, joined.
    pub ready: Signal,
    pub stopped: Signal,
}

impl Handle {
    pub fn new(
        address: Address,
        shared: Arc<Shared>,
        machine: Arc<Machine>,
        id: Option<NodeId>,
        is_server: bool,
    ) -> Arc<Self> {
        let (gauges, duties, tickets) = Default::default();
        Arc::new(Self { address, shared, machine, id, is_server, gauges, duties, tickets })
    }

    pub fn ticket(&self) -> Ticket {
        Ticket(self.tickets.fetch_add(1, Ordering::Relaxed))
    }

    /// Gives a command, and makes a result of its one notice.
    pub fn ask<T>(
        &self,
        ticket: Ticket,
        command: Command,
        finish: impl FnOnce(Reply) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let slot = Arc::new(Slot::default());
        self.address.command(command, Some((ticket, slot.clone())));
        Pending::new(slot, finish)
    }

    /// Ends after this long, on any executor.
    pub fn alarm(&self, after: Duration) -> Pending<()> {
        let slot = Arc::new(Slot::default());
        self.address.ring_at(clock::now() + after, Arc::downgrade(&slot) as Weak<dyn Recipient>);
        Pending::new(slot, |_| Ok(()))
    }

    pub fn tell(&self, command: Command) {
        self.address.command(command, None);
    }

    pub fn report(&self) -> Report {
        let (own, application) = &*lock(&self.gauges);
        Report { gauges: application.iter().chain(own).map(|(name, value)| (name.clone(), *value)).collect() }
    }

    pub fn stop(&self) -> Pending<()> {
        self.tell(Command::Stop);
        self.shared.stopped.pending()
    }

    /// For `Drop`: a process that exits next must have said goodbye first.
    pub fn stop_and_wait(&self) {
        let stopped = self.stop();
        if !self.address.event_loop().is_this_thread() {
            stopped.wait().ok();
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.stop_and_wait();
    }
}

impl Shared {
    pub fn state(&self) -> State {
        self.view(self.state.load_full())
    }

    /// A state, with the master as this handle knows it now.
    pub fn view(&self, state: Arc<ClusterState>) -> State {
        let master = Some(self.master.load(Ordering::Acquire)).filter(|&id| id != 0);
        State::new(state, master.map(|id| NodeId(Token(id))))
    }

    /// The member's lease, from its join until it expires.
    pub fn own_lease(&self) -> Option<LeaseId> {
        Some(self.own_lease.load(Ordering::Acquire)).filter(|&id| id != 0).map(LeaseId)
    }

    /// The lease's present unbroken stretch of validity; or one that is already lost.
    pub fn tenure(&self, lease: LeaseId) -> Arc<Tenure> {
        lock(&self.tenures).get(&lease).cloned().unwrap_or_else(Tenure::lost_already)
    }

    /// Adds a listener, which ends at once if the session has.
    pub fn listen(&self, listeners: &Mutex<Vec<Weak<Inbox>>>, inbox: &Arc<Inbox>) {
        let mut listeners = lock(listeners);
        listeners.retain(|listener| listener.strong_count() > 0);
        listeners.push(Arc::downgrade(inbox));
        if self.stopped.is_raised() {
            inbox.abandon(false);
        }
    }
}

fn each(listeners: &Mutex<Vec<Weak<Inbox>>>, tell: impl Fn(&Inbox)) {
    // Telling runs wakers, which may be anyone's code, so the list is not kept locked.
    let listeners: Vec<_> = lock(listeners).iter().filter_map(Weak::upgrade).collect();
    listeners.iter().for_each(|inbox| tell(inbox));
}

impl Observer for Arc<Shared> {
    fn observe(&mut self, notice: Notice, wakeups: &Arc<Wakeups>, replaced: &mut Vec<Arc<ClusterState>>) {
        match notice {
            Notice::State(state) => {
                replaced.push(self.state.swap(state.clone()));
                each(&self.state_listeners, |inbox| inbox.hear(Notice::State(state.clone()), Some(wakeups)));
            }
            Notice::Master(master) => self.master.store(master.map_or(0, |master| master.id.0.0), Ordering::Release),
            Notice::LeaseValid { lease, until } => {
                let is_new = !lock(&self.tenures).contains_key(&lease);
                lock(&self.tenures).entry(lease).or_default().extend(until);
                // Shards and tasks wait for this, and a join can finish before its first renewal.
                if is_new && self.own_lease() == Some(lease) {
                    each(&self.membership_listeners, |inbox| {
                        inbox.hear(Notice::LeaseValid { lease, until }, Some(wakeups))
                    });
                }
            }
            Notice::LeaseLapsed { lease, .. } => {
                let tenure = lock(&self.tenures).remove(&lease);
                tenure.iter().for_each(|tenure| tenure.lose());
            }
            Notice::Connected => self.ready.raise(Ok(()), Some(wakeups)),
            Notice::Membership(change) => {
                match change {
                    Membership::Joined(lease) => self.own_lease.store(lease.0, Ordering::Release),
                    Membership::Expired => self.own_lease.store(0, Ordering::Release),
                    Membership::Suspended | Membership::Resumed => {}
                }
                self.ready.raise(Ok(()), Some(wakeups));
                each(&self.membership_listeners, |inbox| inbox.hear(Notice::Membership(change), Some(wakeups)));
            }
            _ => {}
        }
    }

    fn ended(&mut self, how: Result<Option<Refusal>, String>) {
        let result = match how {
            Ok(refusal) => refusal.map_or(Ok(()), |refusal| Err(Error::refused(refusal))),
            Err(fault) => Err(Error::new(ErrorKind::Closed, format_args!("the node has failed: {fault}"))),
        };
        self.master.store(0, Ordering::Release);
        let tenures = std::mem::take(&mut *lock(&self.tenures));
        tenures.values().for_each(|tenure| tenure.lose());
        self.ready.raise(result.clone().and(Err(Error::closed())), None);
        self.stopped.raise(result, None);
        each(&self.state_listeners, |inbox| inbox.abandon(true));
        each(&self.membership_listeners, |inbox| inbox.abandon(true));
    }
}
