//! The guard's rounds.
//!
//! It keeps nothing on disk. It takes an abort in hand at the coordinator just before it stops the applier, and marks
//! it just after the start. So an abort that is in doubt tells the next guard that a stopped applier is its to start.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use ddlgate_client::{AlterState, Client, Consumer, ConsumerName, Key, Reason, Verdict};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Options,
    diagnosis::Finding,
    server::{Replica, Snapshot},
    twins::{Logged, Twins},
};
use crate::{GtidPosition, database::Session, error::Result};

const ROUND: Duration = Duration::from_millis(200);
/// Listing threads is the one query that costs a busy server something.
const LOOK_FOR_STALL_EVERY: Duration = Duration::from_secs(1);
/// Their statements fit in one reply, however long they are.
const ABORTS_PER_ROUND: usize = 15;

pub(super) struct Guard<'a> {
    client: Client,
    name: ConsumerName,
    consumer: Consumer,
    options: &'a Options,
    /// Held from the stop of the applier to its start.
    releasing: &'a Mutex<()>,
    /// The abort for which this guard has sent a stop and not yet a start.
    unfinished: Option<u64>,
    /// What was last said about each abort, so that a long wait does not flood the log.
    said: HashMap<u64, &'static str>,
    next_look_for_stall: Instant,
    has_warned_of_stall: bool,
}

impl<'a> Guard<'a> {
    pub fn new(
        client: Client,
        name: ConsumerName,
        consumer: Consumer,
        options: &'a Options,
        releasing: &'a Mutex<()>,
    ) -> Self {
        let (said, next_look_for_stall) = (HashMap::new(), Instant::now());
        Self {
            client,
            name,
            consumer,
            options,
            releasing,
            unfinished: None,
            said,
            next_look_for_stall,
            has_warned_of_stall: false,
        }
    }

    /// Goes round until the connection to the replica is lost.
    pub async fn watch(&mut self) -> Result<Infallible> {
        let mut replica = Replica::connect(self.options).await?;
        let Options { replica: address, tier, observe, .. } = self.options;
        tracing::info!(replica = %address, tier, observe, "guarding the replica");
        loop {
            let applied = replica.applied().await?;
            self.report(&applied).await?;
            let owed = self.client.pending_keys(&self.name, usize::MAX).await?;
            for (orphan, in_doubt) in self.due(&owed, &applied).await? {
                self.settle(&mut replica, &orphan, in_doubt).await?;
            }
            if Instant::now() >= self.next_look_for_stall {
                self.look_for_stall(&mut replica).await?;
                self.next_look_for_stall = Instant::now() + LOOK_FOR_STALL_EVERY;
            }
            sleep(ROUND).await;
        }
    }

    async fn report(&mut self, applied: &GtidPosition) -> Result<()> {
        match self.consumer.report_position(applied.position(), &applied.to_string()).await {
            // An observer reports only for as long as the tier has had no real guard.
            Err(error) if self.options.observe && error.reason() == Some(Reason::Fenced) => Ok(()),
            result => Ok(result?),
        }
    }

    /// The owed aborts whose start the replica has applied, each with whether an earlier guard had it in hand.
    async fn due(&self, owed: &[Key], applied: &GtidPosition) -> Result<Vec<(Logged, bool)>> {
        let mut due = Vec::new();
        for keys in owed.chunks(ABORTS_PER_ROUND) {
            for decision in self.client.preview(&self.name, keys, applied.position()).await? {
                if let (Key::AlterAbort(position), Verdict::Safe | Verdict::InDoubt, Some(statement)) =
                    (decision.key, decision.verdict, decision.statement)
                {
                    due.push((Logged { position, statement }, decision.verdict == Verdict::InDoubt));
                }
            }
        }
        due.retain(|(orphan, _)| orphan.is_within(applied));
        // Until the job in doubt is finished, the applier's state says nothing about the others.
        due.sort_by_key(|(_, in_doubt)| !in_doubt);
        Ok(due)
    }

    async fn settle(&mut self, replica: &mut Replica, orphan: &Logged, in_doubt: bool) -> Result<()> {
        let snapshot = replica.snapshot().await?;
        let stop_is_ours = in_doubt || self.unfinished == Some(orphan.position);
        if let Some(applier) = &snapshot.applier
            && stop_is_ours
            && (snapshot.threads.stop_is_pending || !applier.is_running)
        {
            if let Some(why) = snapshot.objection_to_start().filter(|_| !applier.is_running) {
                self.hold(orphan, why);
            } else if self.intend(orphan, "finish a release that was cut off, by starting the applier") {
                let stopper = replica.prepare_release(&self.options.replica, applier).await?;
                self.release(replica, stopper, orphan).await?;
            }
            return Ok(());
        }

        match (self.diagnose(&snapshot, orphan).await?, snapshot.objection_to_release(), &snapshot.applier) {
            (Finding::Gone, ..) | (.., None) => {
                if self.intend(orphan, "mark the abort and leave the applier alone, since the ALTER is not running") {
                    self.mark(orphan).await?;
                }
            }
            (Finding::Unclear(why), ..) | (Finding::Running, Some(why), _) => self.hold(orphan, why),
            _ if snapshot.threads.stop_is_pending => {
                if self.intend(orphan, "help someone else's STOP SLAVE through, and leave the start to them") {
                    replica.interrupt_blocked_workers().await?;
                }
            }
            (.., Some(applier)) => {
                if self.intend(orphan, "stop and start the applier, since the orphaned ALTER is running") {
                    let stopper = replica.prepare_release(&self.options.replica, applier).await?;
                    self.take_and_release(replica, stopper, orphan, &snapshot).await?;
                }
            }
        }
        Ok(())
    }

    async fn diagnose(&self, snapshot: &Snapshot, orphan: &Logged) -> Result<Finding> {
        if snapshot.lookalikes(&orphan.statement).is_empty() {
            return Ok(Finding::Gone);
        }
        let twins = Twins::look_up(&self.client, &self.name.feed, orphan, snapshot).await?;
        Ok(snapshot.diagnose(&orphan.statement, &twins))
    }

    async fn take_and_release(
        &mut self,
        replica: &mut Replica,
        stopper: Session,
        orphan: &Logged,
        diagnosed: &Snapshot,
    ) -> Result<()> {
        let decisions = self.consumer.check(&[Key::AlterAbort(orphan.position)], 0).await?;
        let is_ours = decisions.iter().all(|decision| matches!(decision.verdict, Verdict::Safe | Verdict::InDoubt));
        // The coordinator may have kept us waiting for any length of time.
        let is_unchanged = |now: &Snapshot| {
            let queries = |snapshot: &Snapshot| -> Vec<u64> {
                snapshot.lookalikes(&orphan.statement).iter().map(|worker| worker.query_id).collect()
            };
            let still_run = queries(diagnosed).iter().all(|query| queries(now).contains(query));
            still_run && now.objection_to_release().is_none() && !now.threads.stop_is_pending
        };
        match replica.snapshot().await {
            Ok(now) if is_ours && is_unchanged(&now) => self.release(replica, stopper, orphan).await,
            // Left in hand, the abort would make the next guard take someone else's stop for ours.
            looked => self.owe_anew(orphan, &diagnosed.applied).await.and(looked.map(drop)),
        }
    }

    async fn release(&mut self, replica: &mut Replica, stopper: Session, orphan: &Logged) -> Result<()> {
        let _releasing = self.releasing.lock().await;
        self.unfinished = Some(orphan.position);
        if let Some(why) = replica.restart_applier(stopper).await? {
            self.hold(orphan, why);
            return Ok(());
        }
        self.mark(orphan).await
    }

    async fn mark(&mut self, orphan: &Logged) -> Result<()> {
        self.unfinished.take_if(|start| *start == orphan.position);
        self.consumer.mark(&[Key::AlterAbort(orphan.position)]).await?;
        self.said.remove(&orphan.position);
        tracing::info!(gtid = orphan.statement.source_position, "abort done");
        Ok(())
    }

    /// A position below the start makes the tier owe the abort afresh.
    async fn owe_anew(&mut self, orphan: &Logged, applied: &GtidPosition) -> Result<()> {
        self.consumer.report_position(orphan.position - 1, "").await?;
        self.report(applied).await
    }

    /// A marked abort can turn out to be needed after all: the replica was restored and passed the start again while
    /// no guard was looking, or the worker was taken for a twin's.
    async fn look_for_stall(&mut self, replica: &mut Replica) -> Result<()> {
        if !replica.threads().await?.has_stuck_worker() {
            self.has_warned_of_stall = false;
            return Ok(());
        }
        let orphans = self.client.alters(&self.name.feed, 0, Some(AlterState::Orphaned)).await?;
        let snapshot = replica.snapshot().await?;
        for alter in orphans.into_iter().rev() {
            let is_owed = alter.tiers_owing_abort.contains(&self.name.tier);
            let orphan = Logged::new(alter.start_position, alter.statement);
            if orphan.is_within(&snapshot.applied) && self.diagnose(&snapshot, &orphan).await? == Finding::Running {
                if !is_owed && self.intend(&orphan, "take the abort up again, since the replica is stuck behind it") {
                    self.owe_anew(&orphan, &snapshot.applied).await?;
                }
                return Ok(());
            }
        }
        if !std::mem::replace(&mut self.has_warned_of_stall, true) {
            tracing::warn!(
                "a worker waits for a metadata lock, and no orphan that the feed knows explains it. If an ALTER holds \
                 the lock: for one older than the feed, start a new feed with --from earliest; for one whose server is \
                 gone, use `ddlgate report-crash`"
            );
        }
        Ok(())
    }

    /// Says what is to be done, and returns whether to do it.
    fn intend(&mut self, orphan: &Logged, action: &'static str) -> bool {
        if self.said.insert(orphan.position, action) != Some(action) {
            let mood = if self.options.observe { "observing only; would" } else { "going to" };
            tracing::info!(gtid = orphan.statement.source_position, start = orphan.position, "{mood} {action}");
        }
        !self.options.observe
    }

    fn hold(&mut self, orphan: &Logged, why: &'static str) {
        if self.said.insert(orphan.position, why) != Some(why) {
            tracing::warn!(gtid = orphan.statement.source_position, start = orphan.position, "the abort waits: {why}");
        }
    }
}
