//! Persistent tasks.

use super::super::cluster::Cluster;
use super::super::pending::Pending;
use crate::state::Revision;
use crate::wire::PlacementRequest;

impl Cluster {
    /// Creates a task, with up to 64 KiB of parameters. It waits for a member that runs its kind.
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
}
