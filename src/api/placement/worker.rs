//! Keeps a member's offers to run tasks in line with the state, and makes a guard for each task that it is given.

use super::super::cluster::Cluster;
use super::super::handle::Handle;
use super::super::pending::{Signal, lock};
use super::super::subscription::{Inbox, Subscription};
use super::{Mandate, Task, TaskGuard, TaskOwner, answer, refused};
use crate::protocol::{Command, Failure, Mirror, Notice, Ticket, Wish};
use crate::runtime::{Recipient, Wakeups};
use crate::state::routing::RoutingChange;
use crate::state::{Change, LeaseId, Reason, Revision, Text, Topic};
use crate::wire::{PlacementRequest, Update};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

pub(super) fn offer(cluster: &Cluster, kind: Text) -> Subscription<TaskGuard> {
    let handle = &cluster.handle;
    let mut worker = lock(&handle.duties.tasks);
    if cluster.id().is_none() {
        return refused(handle, Reason::Invalid.because("only a member can run tasks; use `Client::join`"));
    } else if worker.offers.contains_key(&kind) {
        return refused(
            handle,
            Reason::Exists.because(format_args!("this member runs tasks of the kind {kind:?} already")),
        );
    }
    let reader = Reader { cluster: cluster.clone(), kind: kind.clone() };
    let guards = Subscription::new(handle, None, move |_, out| {
        reader.take(out);
        Ok(())
    });
    worker.offers.insert(kind, Offer { inbox: guards.inbox().clone(), is_refused: false, waiting: Vec::new() });
    worker.follow_lease(handle);
    drop(worker);
    handle.shared.listen(&handle.shared.membership_listeners, guards.inbox());
    // The member may have joined just before that.
    guards.inbox().hear(Notice::Connected, None);
    guards
}

pub(super) fn release(handle: &Handle, name: &Text, fence: Revision) {
    answer(handle, PlacementRequest::ReleaseTask { name: name.clone(), fence }, None);
}

/// A member's tasks. It is kept up to date on the loop, so that a guard is lost even while its owner reads no stream.
#[derive(Default)]
pub(super) struct Worker {
    offers: BTreeMap<Text, Offer>,
    /// The lease that it follows, and the subscription for that.
    following: Option<(LeaseId, Ticket)>,
    mirror: Mirror,
    is_loading: bool,
    /// The kinds that the state has for the lease, once that is known.
    registered: Option<BTreeSet<Text>>,
    /// The kinds for which a request is open. There is one at a time, as requests have no order among themselves.
    asking: BTreeSet<Text>,
    owned: BTreeMap<Text, (Revision, Arc<Signal>)>,
}

struct Offer {
    inbox: Arc<Inbox>,
    is_refused: bool,
    waiting: Vec<(Arc<Task>, TaskOwner, Arc<Signal>)>,
}

/// What is to be done once the worker is unlocked, since it runs wakers, which may be anyone's code.
#[derive(Default)]
struct Alerts {
    recalls: Vec<Arc<Signal>>,
    readers: Vec<Arc<Inbox>>,
}

impl Worker {
    fn follow_lease(&mut self, handle: &Arc<Handle>) {
        let followed = self.following.map(|(lease, _)| lease);
        if let Some(lease) = handle.shared.own_lease().filter(|lease| Some(*lease) != followed) {
            let ticket = handle.ticket();
            self.following
                .replace((lease, ticket))
                .into_iter()
                .for_each(|(_, old)| handle.tell(Command::Unsubscribe(old)));
            self.registered = None;
            self.offers.values_mut().for_each(|offer| offer.waiting.clear());
            let wish = Wish {
                topics: vec![Topic::Lease(lease)],
                after: None,
                once: false,
                mirrored: true,
                timeout: Duration::MAX,
            };
            let listener = Arc::new(Listener { handle: Arc::downgrade(handle), kind: None });
            handle.address.command(Command::Subscribe { ticket, wish }, Some((ticket, listener)));
        }
        self.register(handle);
    }

    /// Brings the state's list of this member's kinds in line with its offers.
    fn register(&mut self, handle: &Arc<Handle>) {
        let is_current = self.following.map(|(lease, _)| lease) == handle.shared.own_lease();
        let Some(registered) = self.registered.as_ref().filter(|_| is_current) else { return };
        let offered = self.offers.iter().filter(|(_, offer)| !offer.is_refused).map(|(kind, _)| kind.clone()).collect();
        for kind in registered.symmetric_difference(&offered) {
            if self.asking.insert(kind.clone()) {
                let request = PlacementRequest::Work { kind: kind.clone(), present: !registered.contains(kind) };
                answer(
                    handle,
                    request,
                    Some(Arc::new(Listener { handle: Arc::downgrade(handle), kind: Some(kind.clone()) })),
                );
            }
        }
    }

    fn update(&mut self, handle: &Handle, lease: LeaseId, update: &Update) -> Alerts {
        let mut alerts = Alerts::default();
        self.is_loading |= update.reset;
        let Some(routing) = self.mirror.apply(update).map(|state| &state.routing) else { return alerts };
        self.registered = Some(routing.kinds_of(lease).cloned().collect());
        let names: BTreeSet<Text> = match std::mem::take(&mut self.is_loading) {
            true => routing.tasks_of(lease).map(|task| &task.name).chain(self.owned.keys()).cloned().collect(),
            false => update.changes.iter().filter_map(task_name).cloned().collect(),
        };
        for name in names {
            let owned =
                routing.any_task(&name).and_then(|task| Some((task, task.owner.filter(|owner| owner.lease == lease)?)));
            let (fence, known) = (owned.map(|(_, owner)| owner.fence), self.owned.get(&name).map(|(fence, _)| *fence));
            if known != fence {
                alerts.recalls.extend(self.owned.remove(&name).map(|(_, recalled)| recalled));
            }
            let Some((task, owner)) = owned else { continue };
            let (_, recalled) = self.owned.entry(name).or_insert_with(|| (owner.fence, Arc::default()));
            alerts.recalls.extend(owner.releasing.then(|| recalled.clone()));
            match self.offers.get_mut(&task.kind).filter(|_| !owner.releasing) {
                _ if known == fence => {}
                Some(offer) => {
                    offer.waiting.push((task.clone(), owner, recalled.clone()));
                    alerts.readers.push(offer.inbox.clone());
                }
                None => release(handle, &task.name, owner.fence),
            }
        }
        alerts
    }
}

fn task_name(change: &Change) -> Option<&Text> {
    match change {
        Change::Routing(RoutingChange::Task { task, .. }) => Some(&task.name),
        Change::Routing(RoutingChange::TaskRemoved { name, .. }) => Some(name),
        _ => None,
    }
}

/// Hears the lease's subscription, or with a kind, the answer to the request about that.
struct Listener {
    handle: Weak<Handle>,
    kind: Option<Text>,
}

impl Recipient for Listener {
    fn hear(&self, notice: Notice, wakeups: Option<&Arc<Wakeups>>) {
        let Some(handle) = self.handle.upgrade() else { return };
        let mut worker = lock(&handle.duties.tasks);
        match (&notice, &self.kind) {
            (Notice::Update(ticket, update), _) => {
                let Some((lease, _)) = worker.following.filter(|(_, current)| current == ticket) else { return };
                let alerts = worker.update(&handle, lease, update);
                worker.register(&handle);
                drop(worker);
                alerts.recalls.iter().for_each(|recalled| recalled.raise(Ok(()), wakeups));
                alerts.readers.iter().for_each(|inbox| inbox.hear(Notice::Connected, wakeups));
            }
            (Notice::Done(_, Err(Failure::Refused(_))), Some(kind)) => {
                worker.asking.remove(kind);
                let Some(offer) = worker.offers.get_mut(kind) else { return };
                offer.is_refused = true;
                let inbox = offer.inbox.clone();
                drop(worker);
                inbox.hear(notice, wakeups);
            }
            (_, Some(kind)) => {
                worker.asking.remove(kind);
                worker.register(&handle);
            }
            _ => {}
        }
    }

    /// The streams end by themselves when the session does.
    fn abandon(&self, _: bool) {}
}

/// One stream's end of the worker.
struct Reader {
    cluster: Cluster,
    kind: Text,
}

impl Reader {
    fn take(&self, out: &mut VecDeque<TaskGuard>) {
        let handle = &self.cluster.handle;
        let mut worker = lock(&handle.duties.tasks);
        worker.follow_lease(handle);
        // While the lease is not valid, a guard would be lost from the start.
        let tenure =
            worker.following.map(|(lease, _)| handle.shared.tenure(lease)).filter(|it| !it.remaining().is_zero());
        let Some((tenure, offer)) = tenure.zip(worker.offers.get_mut(&self.kind)) else { return };
        let guards = offer.waiting.drain(..).map(|(task, TaskOwner { fence, .. }, recalled)| TaskGuard {
            cluster: self.cluster.clone(),
            task,
            fence,
            mandate: Mandate { tenure: tenure.clone(), recalled },
        });
        out.extend(guards.filter(TaskGuard::is_held));
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let handle = &self.cluster.handle;
        let mut worker = lock(&handle.duties.tasks);
        let waiting = worker.offers.remove(&self.kind).into_iter().flat_map(|offer| offer.waiting);
        waiting.for_each(|(task, owner, _)| release(handle, &task.name, owner.fence));
        worker.register(handle);
    }
}
