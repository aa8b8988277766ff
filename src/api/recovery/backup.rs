//! Backup files.

use super::super::cluster::Cluster;
use super::super::error::{Error, ErrorKind, Result};
use super::Summary;
use crate::protocol::Wish;
use crate::state::{Change, ClusterState, Stamp, Topic};
use crate::storage::{ReadError, SnapshotReader, SnapshotWriter};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek};
use std::path::Path;

/// Writes one consistent state of a live cluster to a file, in bounded memory. It needs the `admin` role.
///
/// `progress` is given the bytes received so far. The file appears, or replaces an older one, only once it is whole and
/// synced. Only its owner can read it. A file that holds anything but a backup is never replaced.
pub fn backup(cluster: &Cluster, file: impl AsRef<Path>, mut progress: impl FnMut(u64)) -> Result<Summary> {
    let file =
        std::path::absolute(&file).map_err(|error| Error::setup(format_args!("{:?}: {error}", file.as_ref())))?;
    // The rename would put the backup in the place of a device or a pipe, such as /dev/null.
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::setup(format_args!(
            "can't write the backup {file:?}: it is not a file; give a file's name"
        )));
    }
    if holds_something_else(&file) {
        return Err(Error::setup(format_args!(
            "can't write the backup {file:?}: that file exists and is not a backup; give another name, or remove it"
        )));
    }
    let folder = file.parent().unwrap_or(&file);
    let cant_write = |error: io::Error| Error::setup(format_args!("can't write the backup {file:?}: {error}"));
    // The stamp comes last from the cluster and first in the file, so the changes wait in a spool.
    let new_spool = || SnapshotWriter::new(tempfile::tempfile_in(folder)?, Stamp::default());
    let mut spool = new_spool().map_err(cant_write)?;
    let (mut all_but_keys, mut keys, mut bytes) = (ClusterState::default(), 0, 0);
    let everything = Wish { once: true, ..cluster.wish(vec![Topic::Everything]) };
    for update in cluster.subscribe(everything, |update, out| {
        out.push_back(update);
        Ok(())
    }) {
        let update = update.map_err(|error| match error.kind() {
            ErrorKind::Forbidden => Error::new(error.kind(), "a backup needs a certificate with the role `admin`"),
            _ => error,
        })?;
        if update.reset && bytes > 0 {
            (spool, all_but_keys, keys, bytes) = (new_spool().map_err(cant_write)?, ClusterState::default(), 0, 0);
        }
        for change in &update.changes {
            bytes += change.size() as u64;
            if let Change::Put { .. } = change { keys += 1 } else { all_but_keys.apply(change) }
        }
        spool.write(update.changes).map_err(cant_write)?;
        progress(bytes);
        if let Some(stamp) = update.reached {
            all_but_keys.stamp = stamp;
            spool.finish().and_then(|spool| publish(spool, stamp, folder, &file)).map_err(cant_write)?;
            return Ok(Summary { keys, ..Summary::of(&all_but_keys) });
        }
    }
    Err(Error::closed())
}

fn holds_something_else(file: &Path) -> bool {
    file.metadata().is_ok_and(|found| found.len() > 0)
        && File::open(file).is_ok_and(|input| matches!(SnapshotReader::new(input), Err(ReadError::Damaged { .. })))
}

fn publish(mut spool: File, stamp: Stamp, folder: &Path, file: &Path) -> io::Result<()> {
    spool.rewind()?;
    let mut reader = SnapshotReader::new(BufReader::new(spool)).map_err(io::Error::other)?;
    let unfinished = tempfile::NamedTempFile::new_in(folder)?;
    let mut writer = SnapshotWriter::new(BufWriter::new(unfinished.as_file()), stamp)?;
    while let Some(changes) = reader.next_changes().map_err(io::Error::other)? {
        writer.write(changes)?;
    }
    drop(writer.finish()?);
    unfinished.as_file().sync_all()?;
    unfinished.persist(file)?;
    File::open(folder)?.sync_all()
}

/// Reads a whole backup, and checks its checksums and its state's hash.
pub fn verify(file: impl AsRef<Path>) -> Result<Summary> {
    read(file.as_ref()).map(|state| Summary::of(&state))
}

pub(super) fn read(file: &Path) -> Result<ClusterState> {
    let input =
        File::open(file).map_err(|error| Error::setup(format_args!("can't read the backup {file:?}: {error}")))?;
    let state = SnapshotReader::new(BufReader::new(input)).and_then(SnapshotReader::into_state);
    state.map_err(|error| Error::new(ErrorKind::Damaged, format_args!("{file:?} is not a usable backup: {error}")))
}
