//! The guard's rounds.
//!
//! It keeps nothing on disk. It takes an abort in hand at the coordinator just before it stops the applier, and marks
//! it just after the start. So an abort that is in doubt tells the next guard that a stopped applier is its to start.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use ddlgate_client::{AlterState, Client, Consumer, ConsumerName, Key, Reason, Verdict, proto};
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::{
    Options,
    diagnosis::{Finding, Logged},
    server::{Applier, Replica, Snapshot},
};
use crate::{GtidPosition, error::Result};

const ROUND: Duration = Duration::from_millis(200);
/// Listing threads is the one query that costs a busy server something.
const LOOK_FOR_STALL_EVERY: Duration = Duration::from_secs(1);
const PRODUCER_CATCHES_UP_WITHIN: Duration = Duration::from_secs(1);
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
        Self { client, name, consumer, options, releasing, unfinished: None, said, next_look_for_stall }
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
            if !observe && Instant::now() >= self.next_look_for_stall {
                self.reopen_if_stalled(&mut replica, &owed).await?;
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
            if self.intend(orphan, "finish a release that was cut off, by starting the applier") {
                self.release(replica, orphan, applier).await?;
            }
            return Ok(());
        }

        match (self.diagnose(&snapshot, orphan).await?, &snapshot.applier) {
            (Finding::Unclear(why), _) => self.hold(orphan, why),
            (Finding::Gone, _) | (_, None) => {
                if self.intend(orphan, "mark the abort and leave the applier alone, since the ALTER is not running") {
                    self.mark(orphan).await?;
                }
            }
            (Finding::Running, Some(applier)) => match applier.objection() {
                Some(why) => self.hold(orphan, why),
                None if snapshot.threads.stop_is_pending => {
                    if self.intend(orphan, "help someone else's STOP SLAVE through, and leave the start to them") {
                        replica.interrupt_blocked_workers().await?;
                    }
                }
                None => {
                    if self.intend(orphan, "stop and start the applier, since the orphaned ALTER is running") {
                        self.take_and_release(replica, orphan).await?;
                    }
                }
            },
        }
        Ok(())
    }

    async fn diagnose(&self, snapshot: &Snapshot, orphan: &Logged) -> Result<Finding> {
        if snapshot.lookalikes(&orphan.statement).is_empty() || snapshot.is_stuck_behind(&orphan.statement) {
            return Ok(snapshot.diagnose(orphan, None, 0));
        }
        // On a busy chain a replica is often a moment ahead of the watermark.
        let (feed, deadline) = (&self.name.feed, Instant::now() + PRODUCER_CATCHES_UP_WITHIN);
        let mut known_through = self.client.status(feed).await?.stable_watermark;
        while known_through < snapshot.horizon() && Instant::now() < deadline {
            sleep(ROUND / 4).await;
            known_through = self.client.status(feed).await?.stable_watermark;
        }
        let starts = self.client.alters(feed, orphan.position, None).await?.into_iter().map(start_of);
        let ddls = self.client.ddls(feed, orphan.position).await?.into_iter();
        let ddls =
            ddls.map(|ddl| Logged { position: ddl.position, statement: ddl.statement.unwrap_or_default().into() });
        let twin = starts.chain(ddls).filter(|later| later.is_twin_of(orphan)).min_by_key(|twin| twin.position);
        Ok(snapshot.diagnose(orphan, twin.as_ref(), known_through))
    }

    async fn take_and_release(&mut self, replica: &mut Replica, orphan: &Logged) -> Result<()> {
        let asked = Instant::now();
        let decisions = self.consumer.check(&[Key::AlterAbort(orphan.position)], 0).await?;
        let is_ours = decisions.iter().all(|decision| matches!(decision.verdict, Verdict::Safe | Verdict::InDoubt));
        // If the coordinator kept us waiting, what we saw of the workers is too old to act on.
        if !is_ours || asked.elapsed() > PRODUCER_CATCHES_UP_WITHIN {
            return Ok(());
        }
        match replica.applier().await? {
            Some(applier) if applier.objection().is_none() => self.release(replica, orphan, &applier).await,
            _ => Ok(()),
        }
    }

    async fn release(&mut self, replica: &mut Replica, orphan: &Logged, applier: &Applier) -> Result<()> {
        let _releasing = self.releasing.lock().await;
        self.unfinished = Some(orphan.position);
        replica.restart_applier(&self.options.replica, applier).await?;
        self.unfinished = None;
        self.mark(orphan).await
    }

    async fn mark(&mut self, orphan: &Logged) -> Result<()> {
        self.consumer.mark(&[Key::AlterAbort(orphan.position)]).await?;
        self.said.remove(&orphan.position);
        tracing::info!(gtid = orphan.statement.source_position, "abort done");
        Ok(())
    }

    /// A marked abort can turn out to be needed after all: the replica was restored and passed the start again while
    /// no guard was looking, or the worker was taken for a twin's. Reporting a position below the start makes the tier
    /// owe it again, and the next round reports the true one.
    async fn reopen_if_stalled(&mut self, replica: &mut Replica, owed: &[Key]) -> Result<()> {
        if !replica.threads().await?.has_stuck_worker() {
            return Ok(());
        }
        let orphans = self.client.alters(&self.name.feed, 0, Some(AlterState::Orphaned)).await?;
        let snapshot = replica.snapshot().await?;
        let culprit = (orphans.into_iter().map(start_of))
            .rfind(|orphan| orphan.is_within(&snapshot.applied) && snapshot.is_stuck_behind(&orphan.statement));
        if let Some(orphan) = culprit.filter(|orphan| !owed.contains(&Key::AlterAbort(orphan.position))) {
            tracing::warn!(gtid = orphan.statement.source_position, "the replica is stuck behind an orphan again");
            self.consumer.report_position(orphan.position - 1, "").await?;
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

impl Applier {
    /// Why the guard may not stop and start it.
    fn objection(&self) -> Option<&'static str> {
        if self.error_code != 0 {
            Some("the applier has an error that the guard did not cause; see SHOW SLAVE STATUS")
        } else if !self.is_running {
            Some("someone else has stopped the applier")
        } else if self.has_until {
            Some("the applier was started with UNTIL, which a restart would forget; stop and start it by hand")
        } else {
            None
        }
    }
}

fn start_of(alter: proto::Alter) -> Logged {
    Logged { position: alter.start_position, statement: alter.statement.unwrap_or_default().into() }
}
