//! What can go wrong with stored data.

use super::FORMAT;
use crate::state::Position;
use std::io;
use std::path::PathBuf;

const REBUILD: &str = "If a majority of the voters is healthy, move this data directory aside and start the node \
    again: it rejoins and catches up. Otherwise run `quorate recover` on the freshest survivor, or restore a backup";

/// Why a data directory can't be used.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// Another node has the directory open.
    #[error("the data directory {path:?} is in use by another node; stop that one, or give this one its own path.data")]
    Locked { path: PathBuf },
    /// Bytes that were once synced are no longer what they were.
    #[error("{file:?} is damaged at offset {offset}: {problem}. {REBUILD}")]
    Damaged { file: PathBuf, offset: u64, problem: String },
    /// A file that holds stored data is gone.
    #[error("{file:?} is missing. Put it back if you can. {REBUILD}")]
    Missing { file: PathBuf },
    /// A later release wrote the file.
    #[error("{file:?} has format {format}, and this release reads only up to {FORMAT}; run the release that wrote it")]
    Newer { file: PathBuf, format: u32 },
    /// It holds another cluster than the settings describe.
    #[error("{0}")]
    Unsuitable(String),
    /// The operating system refused or failed.
    #[error("can't {action} {file:?}: {cause}; {}", remedy(cause))]
    Io { action: &'static str, file: PathBuf, cause: io::Error },
    /// The caller asked to accept diffs that could not be replayed.
    #[error("refused to store a diff on {base}, which is not a stored state; this is a bug, so please report it")]
    Unconnected { base: Position },
    /// A call after a failure.
    #[error("the storage has stopped after a failure: {0}")]
    Stopped(String),
}

fn remedy(cause: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match cause.kind() {
        StorageFull | QuotaExceeded | FileTooLarge => "free some space, then start the node again",
        ReadOnlyFilesystem | PermissionDenied => "let this user write there, or choose another path.data",
        NotADirectory | AlreadyExists => "path.data must name a directory",
        _ => "check the disk, then start the node again",
    }
}

/// Why a stream of stored bytes can't be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// It is cut short, changed, or something else altogether.
    #[error("damaged at offset {offset}: {problem}")]
    Damaged { offset: u64, problem: String },
    /// A later release wrote it.
    #[error("it has format {0}, and this release reads only up to {FORMAT}; use the release that wrote it")]
    Newer(u32),
    /// The source failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl ReadError {
    pub(super) fn damaged(offset: u64, problem: impl ToString) -> Self {
        Self::Damaged { offset, problem: problem.to_string() }
    }

    pub(super) fn in_file(self, file: PathBuf) -> StorageError {
        match self {
            Self::Damaged { offset, problem } => StorageError::Damaged { file, offset, problem },
            Self::Newer(format) => StorageError::Newer { file, format },
            Self::Io(cause) => StorageError::Io { action: "read", file, cause },
        }
    }
}

pub(super) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Adds what was tried, and on what, to an I/O error.
pub(super) fn attempt<T>(action: &'static str, file: &std::path::Path, result: io::Result<T>) -> Result<T> {
    result.map_err(|cause| StorageError::Io { action, file: file.into(), cause })
}
