//! The tier's dealings with the coordinator: how far the order of DDLs is final, and how far the tier has got.

use std::{ops::RangeInclusive, time::Duration};

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION, transaction::Ended};
use ddlgate_change::{Filter, Naming, Sink, for_parser};
use ddlgate_client::{BlockerReason, Client, Consumer, Gap, Key, Reason, Statement, Table, Verdict};
use ddlgate_sql::Namespace;
use tokio::time::{Instant, timeout};

use super::{Options, changes::Changes, delivery::Delivery, gaps::Gaps, order::Order, tier};
use crate::{Error, error::Result, shell};

const WARN_AFTER: Duration = Duration::from_secs(5);
const WARN_EVERY: Duration = Duration::from_secs(30);
/// Of DDLs on one table only the first is released, so a long list would be asked about in vain.
const DDLS_PER_CALL: usize = 16;

pub(super) struct Feed {
    pub client: Client,
    pub name: String,
    pub tier: String,
    needs_approval: bool,
    pub consumer: Consumer,
    pub naming: Naming,
    /// The feed has no history below this.
    pub beginning: u64,
    /// Where the tier stood when this run began.
    pub began_after: u64,
    pub began_after_gtids: Option<GtidPosition>,
    /// Whether a run has put the tier where it stands, and not an operator.
    pub has_run: bool,
    /// Where the feed's last rewind went to.
    pub rewound_to: Option<u64>,
    pub stable: u64,
    /// The stable watermark as the source spells it, if the producer gives that.
    pub read: Option<GtidPosition>,
    order: Order,
    pub changes: Changes,
    pub gaps: Gaps,
    /// In the feed's letter case.
    pub filter: Filter,
    /// The last position that was reported with its GTIDs.
    reported: u64,
    warn_at: Option<Instant>,
}

impl Feed {
    pub async fn join(client: Client, options: &Options, passed: Option<u64>) -> Result<Self> {
        let (consumer, status) = tier::join(&client, options, passed).await?;
        let naming = Naming { dialect: for_parser(status.dialect()), ignores_case: status.ignore_name_case };
        let own = status.tiers.into_iter().find(|one| one.tier == options.tier).unwrap_or_default();
        let began_after = consumer.seen_through();
        let gtids = own.consumers.first().and_then(|one| one.source_position.parse::<GtidPosition>().ok());
        let mut feed = Self {
            client,
            name: options.feed.clone(),
            tier: options.tier.clone(),
            needs_approval: false,
            consumer,
            naming,
            beginning: 0,
            began_after,
            has_run: gtids.as_ref().is_some_and(|gtids| gtids.position() > 0),
            rewound_to: status.rewound_to,
            began_after_gtids: gtids.filter(|gtids| gtids.position() == began_after && began_after > 0),
            stable: own.checkpoint,
            read: None,
            order: Order::default(),
            changes: Changes::new(naming, own.checkpoint),
            gaps: Gaps::new(options),
            filter: options.filter.clone().ignoring_case(naming.ignores_case),
            reported: began_after,
            warn_at: None,
        };
        feed.refresh().await?;
        feed.order.pass_through(began_after);
        Ok(feed)
    }

    pub async fn refresh(&mut self) -> Result<()> {
        let status = self.client.status(&self.name).await?;
        if status.incarnation != self.consumer.incarnation() {
            return Err(Error::Config(format!("feed {:?} was rewound or made anew; start tail again", self.name)));
        }
        self.beginning = tier::beginning(&status);
        self.needs_approval = status.tiers.iter().any(|one| one.tier == self.tier && one.needs_approval);
        if status.stable_watermark > self.stable {
            let ddls = self.client.ddls(&self.name, self.stable + 1).await?;
            let versions = self.client.table_versions_after(&self.name, self.stable).await?;
            versions.into_iter().for_each(|version| self.changes.note_version(version));
            for ddl in ddls.into_iter().filter(|ddl| ddl.position <= status.stable_watermark) {
                let statement = ddl.statement.unwrap_or_default();
                match ddl.gap.map(Gap::from) {
                    Some(gap) => {
                        self.changes.note_gap(ddl.position, &gap);
                        self.gaps.add(ddl.position, ddl.ordinal, gap, &self.filter);
                    }
                    None => self.changes.note(ddl.position, &statement),
                }
                self.order.expect(ddl.position, ddl.ordinal, statement.source_position.parse().ok());
            }
            self.stable = status.stable_watermark;
        }
        let slowest = status.producers.iter().filter(|producer| producer.watermark == self.stable);
        let read = slowest.filter_map(|producer| producer.source_position.parse::<GtidPosition>().ok());
        self.read = { read }.find(|read| read.position() > 0);
        Ok(())
    }

    /// The producer has read as far as this transaction, and all that may come before it.
    pub fn covers(&self, ended: &Ended) -> bool {
        // That it has read what was passed is known, and a large GTID set is slow to compare.
        let has_all = |read: &GtidPosition| match self.order.has_passed_a_transaction {
            true => read.contains(ended.gtid),
            false => read.contains_all(&ended.after),
        };
        ended.after.position() <= self.stable && self.read.as_ref().is_none_or(has_all)
    }

    pub fn has_reached(&self, end: &GtidPosition) -> bool {
        end.position() <= self.stable && self.read.as_ref().is_none_or(|read| read.contains_all(end))
    }

    /// The table has one and the same schema from the first of these positions to the last.
    pub fn unchanged(&self, table: &Table) -> RangeInclusive<u64> {
        self.changes.last_schema_of(&self.naming.table(&table.database, &table.name))..=self.stable
    }

    pub fn ddls_passed(&self) -> u64 {
        self.order.ddls_passed
    }

    /// Waits a while for the stable watermark to move. Fails if another run or a rewind has taken the tier.
    pub async fn listen(&mut self, longest: Duration) -> Result<()> {
        let (watermark, watch) = (self.stable, self.consumer.watch());
        let has_moved = timeout(longest, watch.until_perhaps(|tier| tier.stable_watermark > watermark)).await.is_ok();
        if has_moved || !watch.is_connected() {
            self.refresh().await?;
        }
        Ok(self.consumer.heartbeat().await?)
    }

    /// As [`Self::listen`], for when there is a transaction to deliver.
    pub async fn wait(&mut self, longest: Duration) -> Result<()> {
        let watermark = self.stable;
        self.listen(longest).await?;
        if self.stable > watermark {
            self.warn_at = None;
        } else if Instant::now() >= *self.warn_at.get_or_insert_with(|| Instant::now() + WARN_AFTER) {
            let advice = "check that `ddlgate agent binlog` runs, and reads this log";
            tracing::warn!(watermark, "waiting for the feed's producer; {advice}");
            self.warn_at = Some(Instant::now() + WARN_EVERY);
        }
        Ok(())
    }

    /// A producer may choose where the feed begins only after it has created it. Nothing is delivered until then.
    ///
    /// It is called once, before anything is delivered. Later, compaction follows the tier past the place where it began.
    pub async fn until_begun(&mut self) -> Result<()> {
        while self.stable == 0 {
            self.wait(WARN_AFTER).await?;
        }
        // A tier that has not run stands where somebody put it.
        let (placed_at, beginning) = (self.began_after, self.beginning);
        if placed_at > 0
            && self.began_after_gtids.is_none()
            && beginning.saturating_sub(placed_at) >= POSITIONS_PER_TRANSACTION
        {
            return Err(Error::Config(format!(
                "tier {:?} stands at {placed_at}, but the feed begins at {beginning}. For the rows in between, use a feed \
                 that `ddlgate agent binlog --from` begins early enough; to go on without them, run `{}`",
                self.tier,
                shell::tier_reset(&self.name, &self.tier, Some(beginning))
            )));
        }
        if self.began_after < self.beginning {
            (self.began_after, self.began_after_gtids) = (self.beginning, None);
            self.consumer.check(&[], self.began_after).await?;
        }
        Ok(())
    }

    pub fn ensure_same_order(&self, ended: &Ended) -> Result<()> {
        let is_whole = !self.gaps.has_passed_event_after(ended.before.position());
        self.order.ensure_same(ended, self.read.is_some() && is_whole, self.beginning > 0)
    }

    pub async fn clear_gaps_through(&mut self, position: u64) -> Result<()> {
        self.gaps.clear_through(position, &mut self.consumer).await
    }

    pub fn pass(&mut self, ended: &Ended) {
        self.order.pass(ended);
        self.changes.forget_through(ended.before.position());
    }

    /// Nothing that follows a DDL is delivered before the tier's policy has had its say.
    pub fn must_report_now(&self) -> bool {
        self.needs_approval && !self.order.passed.is_empty()
    }

    /// The position of the last DDL that comes before a transaction's rows, or is that transaction, if one is not passed.
    pub fn last_ddl_within(&self, ended: &Ended) -> Option<u64> {
        self.order.last_through(ended.after.position())
    }

    /// Promises that the sink has every row through the position of a DDL, so that the DDL can be released.
    pub async fn reach_ddl(&mut self, position: u64) -> Result<()> {
        self.consumer.check(&[], position).await?;
        self.order.pass_through(position);
        Ok(())
    }

    /// Promises that the sink has every row up to `done`, and marks the DDLs on the way, up to one that awaits approval.
    /// It may be cancelled.
    pub async fn report(&mut self, done: Option<&GtidPosition>, delivery: &mut Delivery<'_, impl Sink>) -> Result<()> {
        if let Some(done) =
            done.filter(|done| done.position() > self.reported.max(self.consumer.seen_through().saturating_sub(1)))
        {
            self.consumer.report_position(done.position(), &done.to_string()).await?;
            self.reported = done.position();
        }
        while self.mark_released(Duration::ZERO, delivery).await? {}
        Ok(())
    }

    /// After a report: waits until the DDLs that it left are approved or skipped.
    pub async fn until_approved(&mut self, delivery: &mut Delivery<'_, impl Sink>) -> Result<()> {
        while let Some(&Key::Ddl { position, ordinal }) = self.order.passed.front() {
            let approve = shell::ddl_approve(&self.name, &self.tier, position, ordinal);
            tracing::warn!("the tier's policy holds the DDL at {position}; to go on, run `{approve}`");
            self.mark_released(WARN_EVERY, delivery).await?;
            self.report(None, delivery).await?;
        }
        Ok(())
    }

    /// A DDL that changes only tables which the filter leaves out is none of the sink's business.
    fn concerns_the_sink(&self, statement: &Statement) -> bool {
        let Some(claims) = self.naming.claims(&statement.to_wire()) else { return true };
        let is_left_out = |object: &ddlgate_sql::ObjectName| {
            object.namespace == Namespace::Table && !self.filter.admits(&Table::new(&*object.database, &*object.name))
        };
        claims.changes.is_empty() || !claims.changes.iter().all(is_left_out)
    }

    /// Gives the sink the passed DDLs that are released, and marks them. Says whether there may be more.
    async fn mark_released<S: Sink>(&mut self, wait: Duration, delivery: &mut Delivery<'_, S>) -> Result<bool> {
        let most = if wait.is_zero() { DDLS_PER_CALL } else { 1 };
        let keys: Vec<_> = self.order.passed.iter().take(most).cloned().collect();
        if keys.is_empty() {
            return Ok(false);
        }
        let decisions = match self.consumer.wait_for(&keys, wait).await {
            // An operator has skipped it, and so let compaction pass it.
            Err(error) if error.reason() == Some(Reason::Compacted) => {
                return Ok(self.order.passed.pop_front().is_some());
            }
            decisions => decisions?,
        };
        let is_released =
            |verdict| matches!(verdict, Verdict::Safe | Verdict::InDoubt | Verdict::AlreadyApplied | Verdict::Skip);
        let released = decisions.iter().take_while(|decision| is_released(decision.verdict)).count();
        for decision in decisions[..released].iter().filter(|_| S::TAKES_DDLS) {
            if let (Key::Ddl { position, ordinal }, Verdict::Safe | Verdict::InDoubt, Some(statement)) =
                (&decision.key, decision.verdict, &decision.statement)
                && self.concerns_the_sink(statement)
            {
                delivery.apply_ddl(*position, *ordinal, statement).await?;
            }
        }
        if released > 0 {
            self.consumer.mark(&keys[..released]).await?;
            self.order.passed.drain(..released).for_each(|key| self.gaps.forget(&key));
        } else if let Key::Ddl { position, ordinal } = keys[0]
            && let [only] = &decisions[0].blockers[..]
            && only.reason == BlockerReason::Gap
        {
            self.gaps.ensure_not_printed(position, ordinal)?;
            self.consumer.pass_gap(position, ordinal).await?;
            self.order.passed.pop_front().inspect(|key| self.gaps.forget(key));
            return Ok(true);
        } else if decisions[0].blockers.iter().all(|blocker| blocker.reason != BlockerReason::ApprovalNeeded) {
            let cause = decisions[0].blockers.first().map_or("", |blocker| &blocker.message);
            let cure = "Another program has left work in this tier; give tail a tier of its own";
            return Err(Error::Config(format!("a DDL that tail has passed is not released. {cause} {cure}")));
        }
        Ok(released > 0)
    }
}
