//! What can be wrong with a data directory, with the next step for each case.

use std::{ffi::OsString, io, path::Path};

use ddlgate_migrations::UnreadableFormat;

use super::group::Malformed;

/// Each message continues "the data directory X".
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("is in use by another process; stop that one, or give --data-dir another directory")]
    InUse,
    #[error(transparent)]
    Format(#[from] UnreadableFormat),
    #[error(
        "has lost its contents: {0}; starting on it could release work twice, so restore a backup, \
         or remove the whole directory to begin anew"
    )]
    Lost(String),
    #[error("is damaged: {0}; restore a backup, or remove the whole directory to begin anew")]
    Damaged(String),
    #[error(
        "is more than sled can read; if its disk has failed or stalled, mend that and start again; \
         otherwise it is damaged, so restore a backup"
    )]
    Unreadable,
    #[error("already holds {0:?}, and a restore never overwrites anything; give --data-dir a new or empty directory")]
    NotEmpty(OsString),
    #[error(
        "belongs to node {node} of cluster {cluster}; start it with --node-id {node} and --peers, or if that cluster \
         is gone for good, make a backup of it with `ddlgate-server dump` and restore that"
    )]
    OfNode { node: u64, cluster: String },
    #[error("holds a restore that did not finish; run the restore again")]
    Unfilled,
    #[error("cannot be read or written: {0}; check the path, its permissions, the free space and the disk")]
    Io(#[from] io::Error),
}

impl Error {
    /// The whole message.
    pub fn of(&self, directory: &Path) -> String {
        format!("the data directory {directory:?} {self}")
    }

    /// A sync that follows a failed one can succeed without writing what that one lost.
    pub(super) fn after_failure() -> Self {
        io::Error::other("an earlier write failed").into()
    }
}

impl From<sled::Error> for Error {
    fn from(error: sled::Error) -> Self {
        match error {
            // sled has no other way to say so.
            sled::Error::Io(error) if error.to_string().contains("could not acquire lock") => Self::InUse,
            sled::Error::Io(error) => Self::Io(error),
            sled::Error::Corruption { .. } => Self::Lost("sled cannot find data that it had written".into()),
            other => Self::Damaged(other.to_string()),
        }
    }
}

impl From<Malformed> for Error {
    fn from(error: Malformed) -> Self {
        Self::Damaged(error.to_string())
    }
}

/// Ends the process after a failed write. Memory is then ahead of the disk for good, so no answer could be trusted.
pub fn stop_for(error: &Error) -> ! {
    tracing::error!("stopping, because the data directory {error}");
    std::process::exit(1)
}
