//! The sink, with what it has: its progress, the state of each table's copy, and the tables that are held.

use ddlgate_binlog::GtidPosition;
use ddlgate_change::{Fault, Progress, Sink, Table};
use tokio::sync::{Mutex, MutexGuard};

use super::{
    Options,
    copies::Copies,
    holds::{Holds, Lane},
    place::Point,
};
use crate::{Error, error::Result};

pub(super) struct Delivery<'a, S> {
    options: &'a Options,
    pub sink: &'a mut S,
    /// The last that the sink has committed.
    progress: Progress,
    /// The sink counts as having everything through here, whatever it has stored.
    floor: Point,
    pub copies: Copies,
    pub holds: Holds,
    /// Held while a stop would tear a transaction or a write.
    writing: &'a Mutex<()>,
}

/// A sink's error on its way up, with what is to be done about it.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
struct Faulted {
    fault: Fault,
    error: Box<dyn std::error::Error + Send + Sync>,
}

/// The pipeline's error for one of the sink's.
pub(super) fn failed<S: Sink>(error: S::Error) -> Error {
    match S::fault(&error) {
        Fault::Fatal => Error::of_sink(error),
        fault => Error::of_sink(Faulted { fault, error: Box::new(error) }),
    }
}

/// The error by which a source has a table held at a position, after it has given the sink a part of a transaction.
pub(super) fn refused(table: &Table, position: u64, cause: String) -> Error {
    let error = cause.clone().into();
    Error::of_sink(Faulted {
        fault: Fault::Hold { table: Some(table.clone()), position: Some(position), cause },
        error,
    })
}

/// The error by which a source goes back to the sink's progress.
pub(super) fn again(cause: String) -> Error {
    Error::of_sink(Faulted { fault: Fault::Again, error: cause.into() })
}

/// What the pipeline does about an error, if it is the sink's and does not end the pipeline. With the error's own text.
pub(super) fn fault_of(error: &Error) -> Option<(Fault, String)> {
    let Error::Sink(error) = error else { return None };
    error.downcast_ref().map(|Faulted { fault, error }| (fault.clone(), error.to_string()))
}

impl<'a, S: Sink> Delivery<'a, S> {
    /// It knows nothing of the sink until [`Self::load`].
    pub fn new(options: &'a Options, sink: &'a mut S, writing: &'a Mutex<()>) -> Result<Self> {
        let copies = Copies::load(options.snapshots, S::STORES_TABLES, &Default::default(), Clone::clone)?;
        Ok(Self {
            options,
            sink,
            progress: Progress::default(),
            floor: (0, 0),
            copies,
            holds: Holds::default(),
            writing,
        })
    }

    /// Goes back to what the sink has made durable, and returns that if the sink stores it.
    pub async fn load(&mut self) -> Result<Option<Progress>> {
        let mut stored = self.sink.progress().await.map_err(failed::<S>)?;
        self.options.conditions.set_target(self.sink.server_version().unwrap_or_default(), &self.options.filter);
        if let Some(Progress { position, ddls, tables, .. }) = &mut stored {
            let (tables, revision) = (std::mem::take(tables), self.copies.revision + 1);
            self.copies =
                Copies::load(self.options.snapshots, S::STORES_TABLES, &tables, |table| self.sink.route(table))?;
            self.copies.revision = revision;
            self.holds.load(&tables)?;
            (self.progress.position, self.progress.ddls) = self.floor.max((*position, *ddls));
        }
        Ok(stored)
    }

    /// Says in which incarnation it delivers, and what the sink is not to be given.
    pub fn begin(&mut self, incarnation: &str, floor: Point) {
        (self.progress.incarnation, self.floor) = (incarnation.into(), floor);
        (self.progress.position, self.progress.ddls) = self.point(Lane::Main).max(floor);
    }

    /// Has every table snapshotted again, which leaves nothing to hold.
    pub fn void_all(&mut self, why: &str) {
        let tables = Vec::from_iter(self.copies.entries().map(|(table, _)| table.clone()));
        tables.iter().for_each(|table| self.copies.void(table, why));
        Vec::from_iter(self.holds.all().map(|(id, _)| id)).into_iter().for_each(|id| self.holds.end(id));
    }

    /// How far a reader's tables have got.
    pub fn point(&self, lane: Lane) -> Point {
        let main = (self.progress.position, self.progress.ddls);
        match lane {
            Lane::Main => main,
            Lane::CatchUp(id) => self.holds.get(id).map_or(main, |hold| hold.at),
        }
    }

    /// Keeps a stop away until the result is dropped.
    pub async fn begin_transaction(&self) -> MutexGuard<'a, ()> {
        self.writing.lock().await
    }

    /// Ends the sink's transaction, with which a reader's tables have everything through a point. The caller keeps a
    /// stop away.
    pub async fn commit(&mut self, lane: Lane, point: Point, gtids: Option<&GtidPosition>) -> Result<()> {
        match lane {
            Lane::Main => (self.progress.position, self.progress.ddls) = self.point(lane).max(point),
            Lane::CatchUp(id) => self.holds.advance(id, point, gtids),
        }
        self.progress.tables.clear();
        self.copies.take_changes(&mut self.progress.tables, |table| self.sink.route(table));
        self.holds.take_changes(&mut self.progress.tables);
        self.sink.commit(&self.progress).await.map_err(failed::<S>)
    }

    /// Commits a transaction without changes, unless that would tell the sink nothing.
    pub async fn advance(&mut self, lane: Lane, point: Point, gtids: Option<&GtidPosition>) -> Result<()> {
        if point > self.point(lane) || self.copies.has_changed() || self.holds.has_changed() {
            let _writing = self.begin_transaction().await;
            self.commit(lane, point, gtids).await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let _writing = self.begin_transaction().await;
        self.sink.flush().await.map_err(failed::<S>)
    }

    /// After this, all that is committed is durable, and so is the state of each table.
    pub async fn sync(&mut self) -> Result<()> {
        self.advance(Lane::Main, (0, 0), None).await?;
        self.flush().await?;
        self.sink.sync().await.map_err(failed::<S>)
    }
}
