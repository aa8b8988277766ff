//! Work on the data directory of a stopped node.

use super::super::error::{Error, ErrorKind, Result};
use super::super::random::random_token;
use super::{Summary, backup, history};
use crate::protocol::disk::{Recovered, Store};
use crate::state::{ClusterState, NodeId, Uuid};
use crate::storage::{self, Options, RealDisk, Storage};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

/// Makes a data directory from a backup. The directory must be missing or empty: this never overwrites data.
///
/// The old cluster must be down. No lock, task or shard is given for as long as the longest lease in the backup, or
/// `longest_lease` if that is longer, which should cover the leases taken since.
pub fn restore(file: impl AsRef<Path>, data_dir: impl AsRef<Path>, longest_lease: Duration) -> Result<Summary> {
    let data_dir = data_dir.as_ref();
    // A new file system has this folder.
    if std::fs::read_dir(data_dir).into_iter().flatten().flatten().any(|entry| entry.file_name() != "lost+found") {
        let why = format_args!("{data_dir:?} is not empty, and a restore never overwrites data; give a new directory");
        return Err(Error::new(ErrorKind::Exists, why));
    }
    let old = backup::read(file.as_ref())?;
    let (storage, recovered) = open(data_dir)?;
    begin_history(storage, &recovered, &old, longest_lease)
}

/// Says what a stopped node last accepted, and changes nothing.
pub fn inspect(data_dir: impl AsRef<Path>) -> Result<Summary> {
    let (disk, mut state) = (lock_existing(data_dir.as_ref())?, None);
    let opened = Storage::open_if(disk, NodeId::default(), Options::default(), |recovered| {
        state = Some(accepted(recovered, data_dir.as_ref()));
        Err(String::new())
    });
    match (state, opened) {
        (Some(state), _) => Ok(Summary::of(&state?)),
        (None, opened) => Err(opened.map_or_else(Error::setup, |_| Error::unexpected())),
    }
}

/// Makes a stopped node the only voter of a new cluster, with the state that it last accepted.
///
/// Use it only when a majority of the voters is gone for good, on the freshest survivor, with the others stopped.
/// Writes that this node had not received are lost, and one that was never acknowledged may appear.
pub fn force_new_cluster(data_dir: impl AsRef<Path>, longest_lease: Duration) -> Result<Summary> {
    let data_dir = data_dir.as_ref();
    inspect(data_dir)?;
    let (storage, recovered) = open(data_dir)?;
    begin_history(storage, &recovered, &accepted(&recovered, data_dir)?, longest_lease)
}

/// Has a stopped node forget its cluster, so that it can join another under a new id. Its files, damaged or not, are
/// moved to a new folder inside the directory, whose path this returns.
pub fn detach(data_dir: impl AsRef<Path>) -> Result<PathBuf> {
    let data_dir = data_dir.as_ref();
    let _locked = lock_existing(data_dir)?;
    let move_aside = || {
        let aside = tempfile::Builder::new().prefix("detached-").tempdir_in(data_dir)?.keep();
        storage::files_in(data_dir)
            .iter()
            .try_for_each(|name| std::fs::rename(data_dir.join(name), aside.join(name)))?;
        [&aside, data_dir].iter().try_for_each(|folder| std::fs::File::open(folder)?.sync_all())?;
        std::io::Result::Ok(aside)
    };
    move_aside().map_err(|error| Error::setup(format_args!("can't move the files in {data_dir:?}: {error}")))
}

fn lock_existing(data_dir: &Path) -> Result<RealDisk> {
    if storage::files_in(data_dir).is_empty() {
        return Err(Error::setup(format_args!("{data_dir:?} is not a node's data directory; give its path.data")));
    }
    RealDisk::open(data_dir).map_err(Error::setup)
}

fn open(data_dir: &Path) -> Result<(Storage<RealDisk>, Recovered)> {
    let (disk, new_id) = (RealDisk::open(data_dir).map_err(Error::setup)?, NodeId(random_token()?));
    Storage::open(disk, new_id, Options::default()).map_err(Error::setup)
}

fn accepted(recovered: &Recovered, data_dir: &Path) -> Result<ClusterState> {
    let mut state = recovered.base.clone();
    for diff in &recovered.pending {
        state.apply_diff(diff).map_err(|error| Error::setup(format_args!("{data_dir:?} is damaged: {error}")))?;
    }
    if state.position().is_none() {
        return Err(Error::new(ErrorKind::NotFound, format_args!("{data_dir:?} has never held a cluster's state")));
    }
    Ok(state)
}

fn begin_history(
    mut storage: Storage<RealDisk>,
    node: &Recovered,
    old: &ClusterState,
    longest_lease: Duration,
) -> Result<Summary> {
    let uuid = Uuid { high: random_token()?, low: random_token()? };
    let state = Arc::new(history::begin(old, node.id, uuid, UNIX_EPOCH.elapsed().unwrap_or_default(), longest_lease));
    let term = Store::Term(node.term.max(state.position().term));
    storage.store(&[term, Store::Install(state.clone()), Store::Cluster(uuid)]).map_err(Error::setup)?;
    Ok(Summary::of(&state))
}
