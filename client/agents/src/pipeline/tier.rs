//! The tier's dealings with the coordinator: how far it has got, which DDLs it may apply, and what it still owes.
//!
//! A run without a tier has none of these, and may apply every DDL.

use std::{
    collections::{BTreeSet, HashSet},
    time::Duration,
};

use ddlgate_binlog::GtidPosition;
use ddlgate_client::{
    Blocker, BlockerReason, Client, Consumer, ConsumerName, Decision, Key, Reason, Rows, SnapshotState, Statement,
    Verdict,
};

use super::{Options, holds::Holds, order::Ddl};
use crate::{Error, error::Result, shell};

/// Of DDLs on one table only the first is released, so a long list would be asked about in vain.
const DDLS_PER_CALL: usize = 16;
const PENDING_KEYS_PER_LOOK: usize = 1000;
/// One table's rows keep the checkpoint behind a hold. The others are declared for people to see.
const DECLARED_PER_HOLD: usize = 32;

pub(super) struct Tier<'a> {
    options: &'a Options,
    client: Client,
    consumer: Option<Consumer>,
    /// Whether the sink holds single tables, whose rows are then pending.
    holds_tables: bool,
    /// Where the tier stood when this run began.
    began_after: u64,
    /// The last promise of this run.
    promised: Option<(u64, Option<GtidPosition>)>,
    /// The DDLs that the sink has or does not need, and that are not marked yet.
    unmarked: BTreeSet<(u64, u32)>,
    may_have_pending_rows: bool,
    /// The uids of the tables whose snapshots the coordinator knows to be complete.
    complete: HashSet<u64>,
}

/// What the coordinator says of a DDL.
pub(super) enum Release {
    /// Apply it, or the statement that an operator has put in its place.
    Apply(Option<Statement>),
    /// An operator has skipped it, or an earlier run has applied it.
    Skip,
    /// It is a gap, on which no operator has ruled.
    Gap,
    /// With a sentence that says what it waits for.
    Wait(String),
}

impl<'a> Tier<'a> {
    pub fn new(
        options: &'a Options,
        client: Client,
        consumer: Option<Consumer>,
        holds_tables: bool,
        began_after: u64,
    ) -> Self {
        let (promised, unmarked, complete) = Default::default();
        let may_have_pending_rows = holds_tables;
        Self {
            options,
            client,
            consumer,
            holds_tables,
            began_after,
            promised,
            unmarked,
            may_have_pending_rows,
            complete,
        }
    }

    /// Empty for a run without a tier.
    pub fn name(&self) -> &str {
        self.options.tier.as_deref().unwrap_or_default()
    }

    pub fn promised(&self) -> Option<&(u64, Option<GtidPosition>)> {
        self.promised.as_ref()
    }

    /// Fails if another run or a rewind has taken the tier.
    pub async fn heartbeat(&mut self) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        Ok(consumer.heartbeat().await?)
    }

    /// Promises that the sink durably has every row through a position, but for those of held tables, which it declares.
    /// `gtids` is that place or an earlier one.
    pub async fn promise(&mut self, position: u64, gtids: Option<&GtidPosition>, holds: &Holds) -> Result<()> {
        if self.promised.as_ref().is_some_and(|(promised, _)| *promised >= position) {
            return Ok(());
        }
        if let Some(consumer) = self.consumer.as_mut().filter(|consumer| position >= consumer.seen_through()) {
            let tables = holds.all().flat_map(|(id, _)| holds.tables_of(id).into_iter().take(DECLARED_PER_HOLD));
            let pending = tables.filter(|table| !table.name.is_empty()).filter_map(|table| {
                let (reached, _) = holds.point_of(&table).filter(|(reached, _)| *reached < position)?;
                Some(Key::from(Rows::new(table, reached + 1, position)))
            });
            let pending = Vec::from_iter(pending);
            if !pending.is_empty() {
                self.may_have_pending_rows = true;
                consumer.check(&pending, 0).await?;
            }
            match gtids {
                Some(gtids) => consumer.report_position(position, &gtids.to_string()).await?,
                None if position > consumer.seen_through() => drop(consumer.check(&[], position).await?),
                None => {}
            }
        }
        self.promised = Some((position, gtids.cloned()));
        Ok(())
    }

    /// Moves the tier to where the feed begins.
    pub async fn skip_to(&mut self, beginning: u64) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        Ok(consumer.check(&[], beginning).await.map(drop)?)
    }

    /// Has the producer count the log's rows, and place these offsets.
    pub async fn request_row_counts(&mut self, offsets: Vec<String>) -> Result<()> {
        let Some(consumer) = &mut self.consumer else { return Ok(()) };
        Ok(consumer.request_row_counts(offsets).await?)
    }

    /// Notes a DDL to be marked once the sink is synced.
    pub fn defer(&mut self, ddl: &Ddl) {
        self.unmarked.extend(self.consumer.as_ref().map(|_| ddl.before()));
    }

    /// Whether [`Self::mark`] may have something to do.
    pub fn owes_marks(&self) -> bool {
        self.consumer.is_some() && (self.may_have_pending_rows || !self.unmarked.is_empty())
    }

    /// Marks what the sink durably has, as far as the coordinator takes it. It may be cancelled.
    pub async fn mark(&mut self, holds: &Holds, position: u64) -> Result<()> {
        while self.mark_ddls().await? || self.mark_rows(holds, position).await? {}
        Ok(())
    }

    /// Says whether it marked any.
    async fn mark_ddls(&mut self) -> Result<bool> {
        let Some(consumer) = &mut self.consumer else { return Ok(false) };
        let seen = self.unmarked.range(..=(consumer.seen_through(), u32::MAX)).take(DDLS_PER_CALL);
        let keys = Vec::from_iter(seen.map(|&(position, ordinal)| Key::Ddl { position, ordinal }));
        let Some(&Key::Ddl { position, ordinal }) = keys.first() else { return Ok(false) };
        let decisions = match consumer.wait_for(&keys, Duration::ZERO).await {
            // An operator has skipped it, and so let compaction pass it.
            Err(error) if error.reason() == Some(Reason::Compacted) => return Ok(self.unmarked.pop_first().is_some()),
            decisions => decisions?,
        };
        let is_released =
            |verdict| matches!(verdict, Verdict::Safe | Verdict::InDoubt | Verdict::AlreadyApplied | Verdict::Skip);
        let marked =
            match (decisions.iter().take_while(|it| is_released(it.verdict)).count(), &decisions[0].blockers[..]) {
                (0, [Blocker { reason: BlockerReason::Gap, .. }]) => {
                    consumer.pass_gap(position, ordinal).await.map(|()| 1)?
                }
                // The feed was made anew after it.
                (0, _) if decisions[0].verdict == Verdict::UnknownKey => 1,
                (0, _) => return self.ensure_own_wait(&decisions[0]).map(|()| false),
                (released, _) => consumer.mark(&keys[..released]).await.map(|_| released)?,
            };
        (0..marked).for_each(|_| _ = self.unmarked.pop_first());
        Ok(true)
    }

    /// Says whether it marked any.
    async fn mark_rows(&mut self, holds: &Holds, position: u64) -> Result<bool> {
        let name = ConsumerName::new(&self.options.feed, self.name());
        let Some(consumer) = self.consumer.as_mut().filter(|_| self.may_have_pending_rows) else { return Ok(false) };
        let pending = self.client.pending_keys(&name, PENDING_KEYS_PER_LOOK).await?;
        let (mut has_marked, mut is_left) = (false, pending.len() >= PENDING_KEYS_PER_LOOK);
        for key in pending {
            let Key::Rows(mut rows) = key else { continue };
            let reached = holds.point_of(&rows.table).map_or(position, |(reached, _)| reached);
            is_left |= reached < rows.last_position;
            rows.last_position = rows.last_position.min(reached);
            if rows.first_position <= rows.last_position {
                match consumer.mark(&[rows.into()]).await {
                    // An earlier DDL is not marked yet.
                    Err(error) if error.reason() == Some(Reason::NotReleased) => is_left = true,
                    marked => has_marked |= marked.map(|_| true)?,
                }
            }
        }
        self.may_have_pending_rows = is_left;
        Ok(has_marked)
    }

    /// Asks about a DDL, and waits up to so long for its release.
    pub async fn ask(&mut self, ddl: &Ddl, wait: Duration) -> Result<Release> {
        let (position, ordinal) = ddl.before();
        let Some(decision) = self.decide(position, ordinal, wait).await? else {
            return Ok(match &ddl.gap {
                // Only an operator's skip lets compaction pass a DDL that the tier has not marked.
                _ if self.consumer.is_some() && self.options.after.is_none() => Release::Skip,
                Some(_) => Release::Gap,
                None => Release::Apply(None),
            });
        };
        let replacement = decision.statement.clone().filter(|statement| statement.sql != ddl.statement.sql);
        Ok(match decision.verdict {
            Verdict::Skip => Release::Skip,
            Verdict::AlreadyApplied if position <= self.began_after => Release::Skip,
            Verdict::AlreadyApplied if ddl.gap.is_some() && replacement.is_none() => Release::Gap,
            Verdict::Safe | Verdict::InDoubt | Verdict::AlreadyApplied => Release::Apply(replacement),
            _ if decision.blockers.iter().any(|blocker| blocker.reason == BlockerReason::Gap) => Release::Gap,
            _ => self.wait_of(&decision).map_or(Release::Apply(replacement), Release::Wait),
        })
    }

    /// What a DDL still waits for, if anything.
    pub async fn wait_at(&mut self, position: u64, ordinal: u32) -> Result<Option<String>> {
        let decision = self.decide(position, ordinal, Duration::ZERO).await?;
        Ok(decision.and_then(|decision| self.wait_of(&decision)))
    }

    /// `None` without a tier, and for a DDL that the coordinator has forgotten.
    async fn decide(&mut self, position: u64, ordinal: u32, wait: Duration) -> Result<Option<Decision>> {
        let Some(consumer) = &mut self.consumer else { return Ok(None) };
        match consumer.wait_for(&[Key::Ddl { position, ordinal }], wait).await {
            Err(error) if error.reason() == Some(Reason::Compacted) => Ok(None),
            decisions => Ok(decisions?.pop()),
        }
    }

    /// Work that this run has done or left out, and has not reported or marked yet, is not in the way.
    fn wait_of(&self, decision: &Decision) -> Option<String> {
        let is_done = |blocker: &&Blocker| match (blocker.reason, &blocker.key) {
            (BlockerReason::EarlierDdl, Some(Key::Ddl { position, ordinal })) => {
                self.unmarked.contains(&(*position, *ordinal))
            }
            (reason, _) => {
                reason == BlockerReason::ConsumerBehind || reason == BlockerReason::EarlierRows && self.holds_tables
            }
        };
        let blocker = decision.blockers.iter().find(|blocker| !is_done(blocker))?;
        Some(match (&decision.key, blocker.reason) {
            (&Key::Ddl { position, ordinal }, BlockerReason::ApprovalNeeded) => format!(
                "the tier's policy holds the DDL at {position}; to go on, run `{}`",
                shell::ddl_approve(&self.options.feed, self.name(), position, ordinal)
            ),
            _ => blocker.message.clone(),
        })
    }

    /// A run that holds no tables waits for nothing but an approval.
    fn ensure_own_wait(&self, decision: &Decision) -> Result<()> {
        if self.holds_tables || decision.blockers.iter().any(|blocker| blocker.reason == BlockerReason::ApprovalNeeded)
        {
            return Ok(());
        }
        let cause = decision.blockers.first().map_or("", |blocker| &blocker.message);
        let cure = "Another program has left work in this tier; give this one a tier of its own";
        Err(Error::Config(format!("a DDL that was passed is not released. {cause} {cure}")))
    }

    /// The uids of the tables whose snapshots were complete, for a sink that does not store that. A reader with progress
    /// of its own may lack the lines that have that very position.
    pub async fn complete_snapshots(&mut self) -> Result<&HashSet<u64>> {
        if self.consumer.is_some() {
            let is_had = |state: &SnapshotState| matches!(state, SnapshotState::Complete(at) if self.options.after.is_none_or(|after| *at < after));
            let states = self.client.snapshots(&self.options.feed, self.name()).await?;
            self.complete = states.into_iter().filter(|(_, state)| is_had(state)).map(|(uid, _)| uid).collect();
        }
        Ok(&self.complete)
    }

    /// Tells the coordinator which of the complete snapshots no longer count. That comes before a promise.
    pub async fn keep_complete(&mut self, complete: &HashSet<u64>) -> Result<()> {
        self.void_snapshots(&Vec::from_iter(self.complete.difference(complete).copied())).await
    }

    /// Tells it of the snapshots that are complete at a position. That comes after the promise of that position.
    pub async fn add_complete(&mut self, complete: HashSet<u64>, position: u64) -> Result<()> {
        let new = Vec::from_iter(complete.difference(&self.complete).map(|uid| (*uid, position)));
        if let Some(consumer) = self.consumer.as_mut().filter(|_| !new.is_empty()) {
            consumer.report_snapshots(&new, &[]).await?;
        }
        self.complete = complete;
        Ok(())
    }

    /// The uids of the tables that an operator wants to have snapshotted.
    pub async fn requested_snapshots(&self) -> Result<Vec<u64>> {
        let Some(tier) = &self.options.tier else { return Ok(Vec::new()) };
        Ok(self.client.requested_snapshots(&self.options.feed, tier).await?)
    }

    /// Makes the coordinator forget what it has noted of these tables, requests too.
    pub async fn void_snapshots(&mut self, uids: &[u64]) -> Result<()> {
        if let Some(consumer) = self.consumer.as_mut().filter(|_| !uids.is_empty()) {
            consumer.report_snapshots(&[], uids).await?;
        }
        uids.iter().for_each(|uid| _ = self.complete.remove(uid));
        Ok(())
    }
}
