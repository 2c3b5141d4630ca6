//! Holds the tables whose rows the topics do not give, and spares a second reader the tries that must fail again.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_change::{Sink, Table};
use ddlgate_client::{Condition, ConditionKind};
use tokio::time::Instant;

use super::{Reader, snapshots::Snapshot};
use crate::{
    conditions::PATIENCE,
    error::Result,
    pipeline::{
        delivery::Delivery,
        dispatch::Dispatcher,
        holds::{Cause, Lane},
        source::Step,
    },
};

/// How a cure ends.
pub(super) const NEW_SNAPSHOT: &str = "have the connector take a new snapshot";
/// It says why it waits once nothing has come for this long.
pub(super) const SAYS_WHY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct Problem {
    pub table: Table,
    pub why: String,
    /// Whether only a record that has not come yet can end it.
    pub needs_news: bool,
}

/// What the tries of one hold have found, since the last record that may change it.
pub(super) struct Try {
    /// Where the hold stood.
    position: u64,
    /// Whether it has looked through the topics for a snapshot.
    has_looked: bool,
    /// Why the hold cannot go on.
    cause: Option<Cause>,
}

impl Reader<'_> {
    /// Stops a second reader that would read the topics to their ends only to find what it has found before.
    pub(super) fn is_try_in_vain<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) -> bool {
        let Lane::CatchUp(id) = self.lane else { return false };
        if std::mem::replace(&mut self.order.has_begun, true) {
            return false;
        }
        let is_refused = delivery.holds.get(id).is_some_and(|hold| matches!(hold.cause, Cause::Refused(..)));
        let mut tries = self.job.shared.tries.borrow_mut();
        match tries.get(&id).filter(|earlier| earlier.position == self.position) {
            Some(Try { cause: Some(cause), .. }) => {
                delivery.holds.stop(id, cause.clone());
                return true;
            }
            Some(Try { has_looked: true, .. }) => {}
            _ => {
                tries.insert(id, Try { position: self.position, has_looked: false, cause: None });
                self.order.looking_since = is_refused.then(Instant::now);
            }
        }
        false
    }

    /// A snapshot ahead ends a hold whose rows the sink refuses, so a second reader looks for one before it tries them.
    pub(super) async fn has_looked_for_a_way_out(&mut self) -> Result<bool> {
        let (Lane::CatchUp(id), Some(since)) = (self.lane, self.order.looking_since) else { return Ok(true) };
        let is_open = |snapshot: &Snapshot| !snapshot.is_settled && snapshot.grown_at.elapsed() < SAYS_WHY_AFTER;
        if !self.partitions.has_looked(since, |_, _| false).await? || self.order.snapshots.all().iter().any(is_open) {
            return Ok(false);
        }
        self.order.looking_since = None;
        self.partitions.end_search();
        let has_found_none = self.order.snapshots.all().iter().all(|snapshot| snapshot.is_settled);
        self.job.shared.tries.borrow_mut().entry(id).and_modify(|own| own.has_looked = has_found_none);
        Ok(true)
    }

    /// Takes these tables away from this reader, which stands before their trouble.
    pub(super) async fn hold<S: Sink>(
        &mut self,
        problems: Vec<Problem>,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Step> {
        self.partitions.end_search();
        self.order.gone_on_at = None;
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for Problem { table, why, needs_news } in problems {
            by_cause.entry((why, needs_news)).or_default().push(table);
        }
        let before = self.point(&dispatcher.delivery);
        for ((why, needs_news), mut tables) in by_cause {
            tables.retain(|table| self.lane.has(&dispatcher.delivery.holds, table, (before.0 + 1, 0)));
            let Some(first) = tables.first() else { continue };
            let (cause, tables) = (Cause::Refused(Some(first.clone()), why), tables.into_iter().collect());
            let Lane::CatchUp(id) = self.lane else {
                let _ = dispatcher.hold(&self.feed, Lane::Main, tables, (before, self.at.as_ref()), cause);
                continue;
            };
            let joined = self.feed.catalog.joined_to(&tables).into_iter().chain(tables).collect();
            if !dispatcher.delivery.holds.split(id, &joined, cause.clone()) {
                let mut tries = self.job.shared.tries.borrow_mut();
                if let Some(own) = tries.get_mut(&id).filter(|_| needs_news) {
                    (own.position, own.cause) = (self.position, Some(cause.clone()));
                }
                dispatcher.delivery.holds.stop(id, cause);
                return Ok(Step::Stopped);
            }
        }
        dispatcher.delivery.sync().await?;
        self.obstacle = None;
        Ok(Step::Busy)
    }

    /// Waits for a snapshot that is under way, of which the last record came then.
    pub(super) fn wait_for_snapshot<S: Sink>(&mut self, grown_at: Instant, delivery: &mut Delivery<'_, S>) -> Step {
        self.obstacle = None;
        if grown_at.elapsed() < SAYS_WHY_AFTER {
            return Step::Idle;
        }
        let why = "the connector's snapshot is not finished, or an XA transaction that was prepared then has not ended";
        if let Lane::CatchUp(id) = self.lane {
            delivery.holds.stop(id, Cause::Refused(None, why.into()));
            return Step::Stopped;
        }
        let waiting = Condition::new(ConditionKind::Retrying, format!("It waits, since {why}."), CHECK);
        self.obstacle = Some(waiting.about("snapshot").needing_person_after(PATIENCE));
        Step::Idle
    }

    /// For a wait of every table. A second reader gives up instead.
    pub(super) fn wait_for<S: Sink>(&mut self, table: &Table, what: &str, delivery: &mut Delivery<'_, S>) -> Step {
        if let Lane::CatchUp(id) = self.lane {
            delivery.holds.stop(id, Cause::Refused(Some(table.clone()), format!("it waits for {what}")));
            return Step::Stopped;
        }
        let cause =
            format!("{table} is held after position {}, and all tables with it: it waits for {what}.", self.position);
        let waiting = Condition::new(ConditionKind::TableHeld, cause, CHECK).about(table.to_string());
        self.obstacle = Some(waiting.needing_person_after(PATIENCE));
        Step::Idle
    }
}

const CHECK: &str =
    "Check that the connector runs, and that --source names all of its topics. The agent goes on by itself.";
