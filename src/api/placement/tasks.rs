//! Persistent tasks, as their creators and their owners see them.

use super::super::cluster::Cluster;
use super::super::pending::Pending;
use super::super::subscription::Subscription;
use super::worker::{offer, release};
use super::{Mandate, Task};
use crate::state::{Revision, Value};
use crate::wire::PlacementRequest;
use std::sync::Arc;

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
        offer(self, kind.as_ref().into())
    }
}

/// A task that this member owns. Dropping it hands the task back, to be assigned again.
///
/// The guard is lost for good if the lease lapses, or the task is removed or is to move. Stop the work then, and drop
/// it. No one else gets the task until it is dropped or the lease has ended.
#[must_use = "dropping the guard hands the task back"]
pub struct TaskGuard {
    pub(super) cluster: Cluster,
    pub(super) task: Arc<Task>,
    pub(super) fence: Revision,
    pub(super) mandate: Mandate,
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
