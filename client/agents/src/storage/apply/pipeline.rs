//! Reading one batch while the target writes the one before.

use std::rc::Rc;

use ddlgate_change::{RowChange, Table};
use ddlgate_mysql::{
    Session,
    sink::{TargetSession, TargetTable},
};
use ddlgate_ticdc::LaneProgress;
use tokio::sync::mpsc;

use crate::storage::{
    context::Context,
    error::{Result, WorkError},
    sink::{Batch, Origin, Part, Rules, SavedLane, Writer},
};

/// All jobs share a thread, and the target idles while its next statement waits for that.
const CHANGES_PER_YIELD: u32 = 32;

/// A place at which the target may commit, with the progress that is stored in that transaction.
pub(super) struct CommitPoint {
    /// Of the last rows, if they have one.
    pub commit_ts: Option<u64>,
    pub passed: Vec<LaneProgress>,
}

/// Collects the changes that a job reads into batches, and passes those to its writer.
pub(super) struct BatchSender {
    sender: mpsc::Sender<(Option<Batch>, Option<CommitPoint>)>,
    /// `None` until a row has shown which key tells rows apart.
    batch: Option<Batch>,
    changes: u32,
}

impl BatchSender {
    pub fn add(&mut self, rules: &Rc<Rules>, change: RowChange<'static>, part: Part, origin: &Origin) -> Result<()> {
        Ok(self.batch.get_or_insert_with(|| Batch::new(rules.clone())).add(change, part, origin)?)
    }

    pub fn is_full(&self) -> bool {
        self.batch.as_ref().is_some_and(Batch::is_full)
    }

    /// Call it for each record.
    pub async fn share_thread(&mut self) {
        self.changes = (self.changes + 1) % CHANGES_PER_YIELD;
        if self.changes == 0 {
            tokio::task::yield_now().await;
        }
    }

    /// Without a commit point, the target's transaction stays open.
    pub async fn send(&mut self, commit_point: Option<CommitPoint>) -> Result<()> {
        let room = self.sender.reserve().await.map_err(|_| WorkError::held("the writer has stopped"))?;
        room.send((self.batch.as_mut().map(Batch::take), commit_point));
        Ok(())
    }
}

impl CommitPoint {
    /// Ends the session's transaction.
    pub async fn commit(self, context: &Context, session: &mut Session, table: &Table) -> Result<()> {
        if let Some(commit_ts) = self.commit_ts {
            context.progress.save_tables(session, std::slice::from_ref(table), commit_ts).await?;
        }
        let saved = |passed: &LaneProgress| (passed.lane.id(), SavedLane::new(passed.cursor, passed.is_stamped));
        SavedLane::save(&context.progress, session, &self.passed.iter().map(saved).collect::<Vec<_>>()).await?;
        session.run("COMMIT").await?;
        self.passed.into_iter().for_each(LaneProgress::commit);
        Ok(())
    }
}

/// After a failure the session must be dropped, which undoes all since the last commit point.
pub(super) async fn run(
    context: &Context,
    session: &mut TargetSession,
    (name, table): (&Table, &TargetTable),
    read: impl AsyncFnOnce(BatchSender) -> Result<()>,
) -> Result<()> {
    let (sender, mut receiver) = mpsc::channel::<(Option<Batch>, Option<CommitPoint>)>(1);
    let write = async move {
        let mut writer = Writer::new(session, table);
        // Those of the open transaction, if there is one.
        let (mut changes, mut passed) = (None, Vec::new());
        while let Some((batch, commit_point)) = receiver.recv().await {
            if changes.is_none() {
                writer.session.run("BEGIN").await?;
            }
            *changes.get_or_insert(0) += batch.as_ref().map_or(0, |batch| batch.changes);
            if let Some(batch) = batch {
                writer.write(&batch).await?;
            }
            let Some(commit_point) = commit_point else { continue };
            passed.extend(commit_point.passed);
            if writer.is_complete().await? {
                let commit_point =
                    CommitPoint { commit_ts: commit_point.commit_ts, passed: std::mem::take(&mut passed) };
                commit_point.commit(context, writer.session, name).await?;
                context.rows_applied.set(context.rows_applied.get() + changes.take().unwrap_or(0));
            }
        }
        writer.insert_postponed().await?;
        Ok::<_, WorkError>(changes.is_none())
    };
    let (written, read) = tokio::join!(biased; write, read(BatchSender { sender, batch: None, changes: 0 }));
    match written.and_then(|is_committed| read.map(|()| is_committed))? {
        true => Ok(()),
        false => {
            Err(WorkError::held("a row collided with one that another client has just removed; it is tried again"))
        }
    }
}
