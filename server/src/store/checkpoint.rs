//! Moves what the journal holds into sled, in the background. A record that changed many times is written once.

use std::{
    io,
    sync::{Arc, Condvar, Mutex, MutexGuard},
    thread::{self, JoinHandle},
};

use ddlgate_core::ChangeSet;

use super::{Assembler, Database, Error, Group, directory::Directory, stop_for};

/// The store's records: those in sled, and the groups that only the journal holds yet. Any thread may read them while
/// the store is being written.
pub struct Records {
    stored: Mutex<Stored>,
    backlog: Mutex<Backlog>,
    backlog_changed: Condvar,
    // Last, so that the lock outlives the database.
    pub(super) directory: Directory,
}

struct Stored {
    database: Database,
    assembler: Assembler,
    /// Groups were taken from the backlog and not stored, so a later checkpoint would pass over them.
    has_failed: bool,
}

#[derive(Default)]
struct Backlog {
    groups: Vec<Group>,
    frames: u64,
    /// The last frame after which no change set was unfinished. A start must read all later ones again.
    finished_frames: u64,
    stored_frames: u64,
    is_due: bool,
    is_closed: bool,
}

impl Records {
    /// Takes the groups that the journal held at the start, of which `frames` is the last.
    pub(super) fn recover(directory: Directory, database: Database, groups: Vec<Group>, frames: u64) -> Arc<Self> {
        Arc::new(Self {
            stored: Mutex::new(Stored { database, assembler: Assembler::default(), has_failed: false }),
            backlog: Mutex::new(Backlog { groups, frames, finished_frames: frames, ..Backlog::default() }),
            backlog_changed: Condvar::new(),
            directory,
        })
    }

    /// Shows every change set that was written before, and no part of any other. While `read` runs, no checkpoint does.
    pub fn read<T>(&self, read: impl FnOnce(&Database) -> Result<T, Error>) -> Result<T, Error> {
        let mut stored = self.stored.lock().expect("a panic ends the process");
        let Stored { database, assembler, has_failed } = &mut *stored;
        if std::mem::replace(has_failed, true) {
            return Err(Error::after_failure());
        }
        let (groups, finished_frames, frames) = {
            let mut backlog = self.backlog();
            (std::mem::take(&mut backlog.groups), backlog.finished_frames, backlog.frames)
        };
        if !groups.is_empty() {
            tracing::debug!("a checkpoint begins");
            let sets = groups.into_iter().map(|group| assembler.add(&group)).collect::<Result<Vec<_>, _>>()?;
            database.store(sets.iter().flat_map(ChangeSet::iter), finished_frames..=frames)?;
            tracing::debug!("the checkpoint is done");
        }
        *has_failed = false;
        self.backlog().stored_frames = finished_frames;
        self.backlog_changed.notify_all();
        read(database)
    }

    /// Whether a checkpoint runs, or would have to wait for a reader.
    pub fn is_busy(&self) -> bool {
        self.stored.try_lock().is_err()
    }

    pub(super) fn add(&self, group: Group, leaves_unfinished: bool) {
        let mut backlog = self.backlog();
        backlog.groups.push(group);
        backlog.frames += 1;
        if !leaves_unfinished {
            backlog.finished_frames = backlog.frames;
        }
    }

    pub(super) fn holds(&self, frames: u64) -> bool {
        self.backlog().stored_frames >= frames
    }

    pub(super) fn wait_until_it_holds(&self, frames: u64) {
        drop(self.backlog_changed.wait_while(self.backlog(), |backlog| backlog.stored_frames < frames));
    }

    pub(super) fn begin_checkpoint(&self) {
        self.backlog().is_due = true;
        self.backlog_changed.notify_all();
    }

    fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock().expect("a panic ends the process")
    }

    fn checkpoint_until_closed(&self) {
        loop {
            let is_idle = |backlog: &mut Backlog| !backlog.is_due && !backlog.is_closed;
            let backlog = self.backlog_changed.wait_while(self.backlog(), is_idle);
            if !std::mem::take(&mut backlog.expect("a panic ends the process").is_due) {
                return;
            }
            self.read(|_| Ok(())).unwrap_or_else(|error| stop_for(&error));
        }
    }
}

/// The thread that runs checkpoints. It ends when this is dropped.
pub(super) struct Checkpointer {
    records: Arc<Records>,
    thread: Option<JoinHandle<()>>,
}

impl Checkpointer {
    pub fn start(records: Arc<Records>) -> io::Result<Self> {
        let shared = records.clone();
        let thread =
            thread::Builder::new().name("checkpoint".into()).spawn(move || shared.checkpoint_until_closed())?;
        Ok(Self { records, thread: Some(thread) })
    }
}

impl Drop for Checkpointer {
    fn drop(&mut self) {
        self.records.backlog().is_closed = true;
        self.records.backlog_changed.notify_all();
        self.thread.take().map(JoinHandle::join);
    }
}
