//! Persistent tasks, as their creators and their owners see them.

use super::super::cluster::Cluster;
use super::super::handle::Handle;
use super::super::pending::{Pending, Signal, lock};
use super::super::subscription::{Inbox, Subscription};
use super::{Mandate, Task, TaskOwner, answer, refused};
use crate::protocol::{Command, Failure, Mirror, Notice, Ticket, Wish};
use crate::runtime::Recipient;
use crate::state::routing::RoutingChange;
use crate::state::{Change, LeaseId, Reason, Revision, Text, Topic, Value};
use crate::wire::{PlacementRequest, Update};
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::{Arc, Weak};
use std::time::Duration;

impl Cluster {
    /// Creates a task, with up to 64 KiB of parameters. It waits for a member that [runs](Self::tasks) its kind.
    pub fn create_task(
        &self,
        name: impl AsRef<str>,
        kind: impl AsRef<str>,
        parameters: impl AsRef<[u8]>,
    ) -> Pending<Revision> {
        let (name, kind) = (name.as_ref().into(), kind.as_ref().into());
        self.place(PlacementRequest::CreateTask { name, kind, parameters: parameters.as_ref().into() })
    }

    /// Removes a task. Its owner's guard is lost.
    pub fn remove_task(&self, name: impl AsRef<str>) -> Pending<Revision> {
        self.place(PlacementRequest::RemoveTask(name.as_ref().into()))
    }

    /// Offers this member for tasks of a kind, and gives each that it is assigned. It needs a client, or a server with
    /// the `data` role. Dropping the stream ends the offer, and the guards that came from it are lost.
    pub fn tasks(&self, kind: impl AsRef<str>) -> Subscription<TaskGuard> {
        let (handle, kind) = (&self.handle, Text::from(kind.as_ref()));
        let mut worker = lock(&handle.duties.tasks);
        if self.id().is_none() {
            return refused(handle, Reason::Invalid.because("only a member can run tasks; use `Client::join`"));
        } else if worker.offers.contains_key(&kind) {
            return refused(
                handle,
                Reason::Exists.because(format_args!("this member runs tasks of the kind {kind:?} already")),
            );
        }
        let reader = Reader { cluster: self.clone(), kind: kind.clone() };
        let guards = Subscription::new(handle, None, move |_, out| {
            reader.take(out);
            Ok(())
        });
        worker.offers.insert(kind, Offer { inbox: guards.inbox().clone(), is_refused: false, waiting: Vec::new() });
        worker.follow_lease(handle);
        drop(worker);
        handle.shared.listen(&handle.shared.membership_listeners, guards.inbox());
        // The member may have joined just before that.
        guards.inbox().hear(Notice::Connected);
        guards
    }
}

/// A task that this member owns. Dropping it hands the task back, to be assigned again.
///
/// The guard is lost for good if the lease lapses, or the task is removed or is to move. Stop the work then, and drop
/// it. No one else gets the task until it is dropped or the lease has ended.
#[must_use = "dropping the guard hands the task back"]
pub struct TaskGuard {
    cluster: Cluster,
    task: Arc<Task>,
    fence: Revision,
    mandate: Mandate,
}

impl TaskGuard {
    /// The task's name.
    pub fn name(&self) -> &str {
        &self.task.name
    }

    /// What its creator gave it.
    pub fn parameters(&self) -> &Value {
        &self.task.parameters
    }

    /// What earlier owners had saved when this one got it. Empty at first.
    pub fn progress(&self) -> &Value {
        &self.task.progress
    }

    /// The revision at which it was assigned. Every later owner has a higher one.
    pub fn fence(&self) -> Revision {
        self.fence
    }

    /// Whether this member is to go on with the task. It reads a clock, and makes no round trip.
    pub fn is_held(&self) -> bool {
        !self.mandate.remaining().is_zero()
    }

    /// Ends when it is no longer held.
    pub fn lost(&self) -> Pending<()> {
        self.mandate.lost()
    }

    /// Saves up to 64 KiB for the next owner. It fails with [`ConditionFailed`](crate::ErrorKind::ConditionFailed) once
    /// the task has been removed or taken from this owner. One that is only asked to move can still save.
    pub fn save(&self, progress: impl AsRef<[u8]>) -> Pending<Revision> {
        let (name, fence, progress) = (self.task.name.clone(), self.fence, progress.as_ref().into());
        self.cluster.place(PlacementRequest::SaveTask { name, fence, progress })
    }

    /// Removes the task, as done. It fails as [`save`](Self::save) does.
    pub fn finish(self) -> Pending<Revision> {
        let finished =
            self.cluster.place(PlacementRequest::FinishTask { name: self.task.name.clone(), fence: self.fence });
        Pending::from_steps(async move {
            // Handing it back any sooner could overtake the request.
            let _guard = self;
            finished.await
        })
    }
}

impl Drop for TaskGuard {
    fn drop(&mut self) {
        release(&self.cluster.handle, &self.task.name, self.fence);
    }
}

impl std::fmt::Debug for TaskGuard {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TaskGuard {{ name: {:?}, fence: {}, is_held: {} }}", self.name(), self.fence, self.is_held())
    }
}

fn release(handle: &Handle, name: &Text, fence: Revision) {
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
    fn hear(&self, notice: Notice) {
        let Some(handle) = self.handle.upgrade() else { return };
        let mut worker = lock(&handle.duties.tasks);
        match (&notice, &self.kind) {
            (Notice::Update(ticket, update), _) => {
                let Some((lease, _)) = worker.following.filter(|(_, current)| current == ticket) else { return };
                let alerts = worker.update(&handle, lease, update);
                worker.register(&handle);
                drop(worker);
                alerts.recalls.iter().for_each(|recalled| recalled.raise(Ok(())));
                alerts.readers.iter().for_each(|inbox| inbox.hear(Notice::Connected));
            }
            (Notice::Done(_, Err(Failure::Refused(_))), Some(kind)) => {
                worker.asking.remove(kind);
                let Some(offer) = worker.offers.get_mut(kind) else { return };
                offer.is_refused = true;
                let inbox = offer.inbox.clone();
                drop(worker);
                inbox.hear(notice);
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
