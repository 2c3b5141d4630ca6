//! Reading one batch while the target writes the one before.

use std::rc::Rc;

use ddlgate_client::Table;
use ddlgate_mysql::Session;
use tokio::sync::mpsc;

use crate::storage::{
    context::Context,
    directory::{Cursor, Lane},
    sink::{
        SavedLane, TargetTable,
        batch::{Batch, Origin, Rules},
        writer::Writer,
    },
    trouble::{Result, held},
};

/// All jobs share a thread, and the target idles while its next statement waits for that.
const CHANGES_PER_TURN: u32 = 32;

/// How far a lane has been read.
pub(super) struct Passed {
    pub lane: Rc<Lane>,
    pub cursor: Cursor,
    /// Whether all that was read had a commit-ts.
    pub is_stamped: bool,
}

/// What is stored in the same transaction as the rows before it.
pub(super) struct Milestone {
    /// Of the last rows, if they have one.
    pub commit_ts: Option<u64>,
    pub passed: Vec<Passed>,
}

/// The reading end.
pub(super) struct Outlet {
    sender: mpsc::Sender<(Option<Batch>, Option<Milestone>)>,
    /// `None` until a row has shown which key tells rows apart.
    batch: Option<Batch>,
    changes: u32,
}

impl Outlet {
    pub fn add(&mut self, rules: &Rc<Rules>, change: crate::storage::format::Change, origin: Origin) -> Result<()> {
        self.batch.get_or_insert_with(|| Batch::new(rules.clone())).add(change, origin)
    }

    pub fn is_full(&self) -> bool {
        self.batch.as_ref().is_some_and(Batch::is_full)
    }

    /// Call it for each record.
    pub async fn share_thread(&mut self) {
        self.changes = (self.changes + 1) % CHANGES_PER_TURN;
        if self.changes == 0 {
            tokio::task::yield_now().await;
        }
    }

    /// Without a milestone, the target's transaction stays open.
    pub async fn send(&mut self, milestone: Option<Milestone>) -> Result<()> {
        let room = self.sender.reserve().await.map_err(|_| held!("the writer has stopped"))?;
        room.send((self.batch.as_mut().map(Batch::take), milestone));
        Ok(())
    }
}

impl Milestone {
    /// Ends the session's transaction.
    pub async fn commit(self, context: &Context, session: &mut Session, table: &Table) -> Result<()> {
        if let Some(commit_ts) = self.commit_ts {
            context.progress.save_table(session, table, commit_ts).await?;
        }
        let saved = |passed: &Passed| (passed.lane.id(), SavedLane::new(passed.cursor, passed.is_stamped));
        context.progress.save_lanes(session, &self.passed.iter().map(saved).collect::<Vec<_>>()).await?;
        session.run("COMMIT").await?;
        for Passed { lane, cursor, is_stamped } in self.passed {
            lane.cursor.set(cursor);
            lane.is_stamped.set(Some(is_stamped && lane.is_stamped.get() != Some(false)));
        }
        Ok(())
    }
}

/// After a failure the session must be dropped, which undoes all since the last milestone.
pub(super) async fn run(
    context: &Context,
    session: &mut Session,
    (name, table): (&Table, &TargetTable),
    read: impl AsyncFnOnce(Outlet) -> Result<()>,
) -> Result<()> {
    let (sender, mut receiver) = mpsc::channel::<(Option<Batch>, Option<Milestone>)>(1);
    let write = async move {
        let mut writer = Writer::new(session, table).await?;
        // Those of the open transaction, if there is one.
        let (mut changes, mut passed) = (None, Vec::new());
        while let Some((batch, milestone)) = receiver.recv().await {
            if changes.is_none() {
                writer.session.run("BEGIN").await?;
            }
            *changes.get_or_insert(0) += batch.as_ref().map_or(0, |batch| batch.changes);
            if let Some(batch) = batch {
                writer.write(&batch).await?;
            }
            let Some(milestone) = milestone else { continue };
            passed.extend(milestone.passed);
            if writer.is_complete().await? {
                let milestone = Milestone { commit_ts: milestone.commit_ts, passed: std::mem::take(&mut passed) };
                milestone.commit(context, writer.session, name).await?;
                context.rows_applied.set(context.rows_applied.get() + changes.take().unwrap_or(0));
            }
        }
        writer.insert_postponed().await?;
        Ok(changes.is_none())
    };
    let (written, read) = tokio::join!(biased; write, read(Outlet { sender, batch: None, changes: 0 }));
    match written.and_then(|is_committed| read.map(|()| is_committed))? {
        true => Ok(()),
        false => Err(held!("a row collided with one that another client has just removed; it is tried again")),
    }
}
