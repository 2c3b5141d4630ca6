//! The guard's rounds.
//!
//! It keeps nothing on disk. It takes an abort in hand at the coordinator just before it stops the applier, and marks
//! it just after the start. So an abort that is in doubt tells the next guard that a stopped applier is its to start.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use ddlgate_binlog::GtidPosition;
use ddlgate_client::{Condition, ConditionKind, Key, Verdict};
use ddlgate_mysql::Session;
use tokio::{sync::Mutex, time::Instant};

use super::{
    Options, ROUND, chain,
    diagnosis::Finding,
    logged::{self, Logged},
    retries::Retries,
    server::{Applier, Replica, Snapshot},
    tier_session::TierSession,
};
use crate::{conditions::PATIENCE, error::Result};

/// Listing threads is the one query that costs a busy server something.
const LOOK_FOR_STALL_EVERY: Duration = Duration::from_secs(1);
/// Their statements fit in one reply, however long they are.
const ABORTS_PER_ROUND: usize = 15;
/// The subject of the condition that says why an abort waits.
const ABORT: &str = "abort";

pub(super) struct Guard<'a> {
    tier_session: &'a mut TierSession,
    options: &'a Options,
    /// What was last reported.
    place: GtidPosition,
    /// Held from the stop of the applier to its start.
    releasing: &'a Mutex<()>,
    /// The abort for which this guard has sent a stop and not yet a start.
    unfinished: Option<u64>,
    /// What was last said about each abort, so that a long wait does not flood the log.
    said: HashMap<u64, &'static str>,
    /// Why an abort waits in this round.
    held: Option<Condition>,
    next_look_for_stall: Instant,
    has_warned_of_stall: bool,
}

impl<'a> Guard<'a> {
    pub fn new(tier_session: &'a mut TierSession, options: &'a Options, releasing: &'a Mutex<()>) -> Self {
        let (place, said, next_look_for_stall) = (GtidPosition::default(), HashMap::new(), Instant::now());
        Self {
            tier_session,
            options,
            place,
            releasing,
            unfinished: None,
            said,
            held: None,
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
            replica.start_interrupted_connections().await?;
            let feed = self.tier_session.feed().await?;
            self.place = replica.place_in(&feed).await?;
            chain::ensure_member(&mut replica, self.options, &feed, &self.place).await?;
            if self.tier_session.check_in(&feed, self.place.position(), &self.place.to_string()).await? {
                self.go_round(&mut replica).await?;
            }
            self.tier_session.rest(ROUND).await;
        }
    }

    async fn go_round(&mut self, replica: &mut Replica) -> Result<()> {
        let owed = match self.tier_session.may_owe_aborts() {
            true => self.tier_session.client.pending_keys(&self.tier_session.name, usize::MAX).await?,
            false => Vec::new(),
        };
        for (orphan, in_doubt) in self.due(&owed, &self.place).await? {
            self.settle(replica, &orphan, in_doubt).await?;
        }
        match self.held.take() {
            Some(held) => self.options.conditions.set(held),
            None => self.options.conditions.clear(ConditionKind::GuardHoldsBack, ABORT),
        }
        if Instant::now() >= self.next_look_for_stall {
            self.look_for_stall(replica).await?;
            self.tier_session.report_source(&mut replica.session, self.options.connection.as_deref()).await?;
            self.next_look_for_stall = Instant::now() + LOOK_FOR_STALL_EVERY;
        }
        Ok(())
    }

    /// The owed aborts whose start the replica has applied, each with whether an earlier guard had it in hand.
    async fn due(&self, owed: &[Key], applied: &GtidPosition) -> Result<Vec<(Logged, bool)>> {
        let mut due = Vec::new();
        for keys in owed.chunks(ABORTS_PER_ROUND) {
            for decision in self.tier_session.client.preview(&self.tier_session.name, keys, applied.position()).await? {
                if let (Key::AlterAbort(position), Verdict::Safe | Verdict::InDoubt, Some(statement)) =
                    (decision.key, decision.verdict, decision.statement)
                {
                    due.push((Logged::new(position, statement), decision.verdict == Verdict::InDoubt));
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
            && (snapshot.stop_is_pending() || !applier.is_running)
        {
            if let Some(why) = snapshot.objection_to_start().filter(|_| !applier.is_running) {
                self.hold(orphan, why);
            } else if self.intend(orphan, "finish a release that was cut off, by starting the applier") {
                self.release(replica, self.options.replica.connect().await?, applier, orphan).await?;
            }
            return Ok(());
        }

        match (self.diagnose(&snapshot, orphan).await?, snapshot.objection_to_release()) {
            (Finding::Gone, ..) => {
                if self.intend(orphan, "mark the abort and leave the applier alone, since the ALTER is not running") {
                    self.mark(orphan).await?;
                }
            }
            (Finding::Unclear(why), ..) | (Finding::Running, Some(why)) => self.hold(orphan, why),
            _ if snapshot.stop_is_pending() => {
                if self.intend(orphan, "help someone else's STOP SLAVE through, and leave the start to them") {
                    replica.interrupt_blocked_workers(Some(&orphan.statement)).await?;
                }
            }
            _ => {
                if self.intend(orphan, "stop and start the applier, since the orphaned ALTER is running") {
                    self.take_and_release(replica, orphan, &snapshot).await?;
                }
            }
        }
        Ok(())
    }

    async fn diagnose(&self, snapshot: &Snapshot, orphan: &Logged) -> Result<Finding> {
        if snapshot.matching_workers(&orphan.statement).is_empty() {
            return Ok(Finding::Gone);
        }
        let retries =
            Retries::look_up(&self.tier_session.client, &self.tier_session.name.feed, orphan, snapshot).await?;
        Ok(snapshot.diagnose(&orphan.statement, &retries))
    }

    async fn take_and_release(&mut self, replica: &mut Replica, orphan: &Logged, diagnosed: &Snapshot) -> Result<()> {
        // A release needs a second session. It comes first, so that little can fail once the abort is in hand.
        let stopper = self.options.replica.connect().await?;
        let decisions = self.tier_session.consumer.check(&[Key::AlterAbort(orphan.position)], 0).await?;
        let is_ours = decisions.iter().all(|decision| matches!(decision.verdict, Verdict::Safe | Verdict::InDoubt));
        // The coordinator may have kept us waiting for any length of time.
        let is_unchanged = |now: &Snapshot| {
            let queries = |snapshot: &Snapshot| -> Vec<u64> {
                snapshot.matching_workers(&orphan.statement).iter().map(|worker| worker.query_id).collect()
            };
            let still_run = queries(diagnosed).iter().all(|query| queries(now).contains(query));
            still_run && now.objection_to_release().is_none() && !now.stop_is_pending()
        };
        match replica.snapshot().await {
            Ok(ref now @ Snapshot { applier: Some(ref applier), .. }) if is_ours && is_unchanged(now) => {
                self.release(replica, stopper, applier, orphan).await
            }
            // Left in hand, the abort would make the next guard take someone else's stop for ours.
            looked => self.owe_anew(orphan).await.and(looked.map(drop)),
        }
    }

    async fn release(
        &mut self,
        replica: &mut Replica,
        stopper: Session,
        applier: &Applier,
        orphan: &Logged,
    ) -> Result<()> {
        let _releasing = self.releasing.lock().await;
        self.unfinished = Some(orphan.position);
        if let Some(why) = replica.restart_applier(stopper, applier, &orphan.statement).await? {
            self.hold(orphan, why);
            return Ok(());
        }
        self.mark(orphan).await
    }

    async fn mark(&mut self, orphan: &Logged) -> Result<()> {
        self.unfinished.take_if(|start| *start == orphan.position);
        self.tier_session.consumer.mark(&[Key::AlterAbort(orphan.position)]).await?;
        self.said.remove(&orphan.position);
        tracing::info!(gtid = orphan.statement.source_position, "abort done");
        Ok(())
    }

    /// A position below the start makes the tier owe the abort afresh.
    async fn owe_anew(&mut self, orphan: &Logged) -> Result<()> {
        self.tier_session.consumer.report_position(orphan.position - 1, "").await?;
        self.tier_session.report(self.place.position(), &self.place.to_string()).await
    }

    /// A marked abort can turn out to be needed after all: the replica was restored and passed the start again while
    /// no guard was looking, or the worker was taken for a retry's.
    async fn look_for_stall(&mut self, replica: &mut Replica) -> Result<()> {
        if !replica.threads().await?.has_stuck_worker() {
            self.has_warned_of_stall = false;
            return Ok(());
        }
        let orphans = logged::orphans(&self.tier_session.client, &self.options.feed, &self.options.tier).await?;
        let snapshot = replica.snapshot().await?;
        for (orphan, is_owed) in orphans.into_iter().rev() {
            if orphan.is_within(&snapshot.applied) && self.diagnose(&snapshot, &orphan).await? == Finding::Running {
                if !is_owed && self.intend(&orphan, "take the abort up again, since the replica is stuck behind it") {
                    self.owe_anew(&orphan).await?;
                }
                return Ok(());
            }
        }
        if !std::mem::replace(&mut self.has_warned_of_stall, true) {
            tracing::warn!(
                "a worker waits for a metadata lock, and no orphan that the feed knows explains it. If an ALTER holds \
                 the lock: for one that died before the feed began, stop and start the applier by hand; for one whose \
                 server is gone, use `ddlgate report-crash`"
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
        let cause = format!("The abort of the ALTER {} waits: {why}.", orphan.statement.source_position);
        let held = Condition::new(ConditionKind::GuardHoldsBack, cause, "").about(ABORT);
        self.held.get_or_insert(held.needing_person_after(PATIENCE));
    }
}
