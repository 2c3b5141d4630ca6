//! Decides, before each stretch, what the connector's snapshots mean for the reader's tables, and what becomes of a table
//! that the sink lacks: it is loaded, created empty, left to a snapshot ahead, or held.

use std::time::Duration;

use ddlgate_change::{Sink, Table};
use tokio::time::Instant;

use super::{
    Reader, Turn,
    hold::{NEW_SNAPSHOT, Problem, SAYS_WHY_AFTER},
    marks::Fate,
    snapshots::Snapshot,
};
use crate::{
    error::Result,
    pipeline::{copies::Copies, delivery::Delivery, dispatch::Dispatcher, source::Step},
};

/// A connector's records reach their partitions in any order, but within this of each other.
pub(super) const ALL_ARRIVE_WITHIN: Duration = Duration::from_secs(2);

impl Reader<'_> {
    pub(super) async fn see_to_snapshots<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Turn> {
        if !self.order.snapshots.unplaced().is_empty() {
            return Ok(Turn::Ends(Step::Idle));
        }
        self.settle_snapshots(dispatcher.tier.name()).await?;
        if !self.has_looked_for_a_way_out().await? {
            return Ok(Turn::Ends(Step::Idle));
        }
        let here = self.order.marks.first().map_or(0, |first| first.position);
        let is_open = |it: &&Snapshot| !it.is_finished() || it.position == Some(here) && !it.is_checked;
        let open = self.order.snapshots.all().iter().filter(is_open).map(|it| (it.position, it.grown_at)).min();
        if let Some((_, grown_at)) = open.filter(|(position, _)| *position == Some(here)) {
            return Ok(Turn::Ends(self.wait_for_snapshot(grown_at, &mut dispatcher.delivery)));
        }
        self.void_what_is_replaced(here, &mut dispatcher.delivery).await?;

        let mut awaited = self.tables.awaited(&self.feed, self.lane, &dispatcher.delivery);
        awaited.retain(|table| !self.is_left_to_a_snapshot(table, here + 1));
        let local = self.order.snapshots.finished_from(here).find(|snapshot| snapshot.position == Some(here));
        let is_in = |table: &mut Table| local.is_some_and(|snapshot| snapshot.tables.contains_key(table));
        let (loaded, offset) = (Vec::from_iter(awaited.extract_if(.., is_in)), local.map(|snapshot| snapshot.offset));
        if !loaded.is_empty() {
            return self.begin_load(offset, loaded, dispatcher).await;
        }
        if awaited.is_empty() {
            self.order.awaiting_since = None;
            return Ok(Turn::Clear);
        }
        let mut empty = Vec::new();
        for table in &awaited {
            if self.is_empty_here(table, here, &dispatcher.delivery).await? {
                empty.push(table.clone());
            }
        }
        if !empty.is_empty() {
            return self.begin_load(None, empty, dispatcher).await;
        }
        if let Some((_, grown_at)) = open {
            return Ok(Turn::Ends(self.wait_for_snapshot(grown_at, &mut dispatcher.delivery)));
        }
        // A connector that has sent nothing yet will begin with its snapshot.
        let since = *self.order.awaiting_since.get_or_insert_with(Instant::now);
        if self.order.snapshots.has_seen_none() && self.job.shared.learned.get().first_change.is_none() {
            let why = "its snapshot, and the connector has sent no row yet";
            let is_late = since.elapsed() >= SAYS_WHY_AFTER;
            return Ok(Turn::Ends(if is_late {
                self.wait_for(&awaited[0], why, &mut dispatcher.delivery)
            } else {
                Step::Idle
            }));
        }
        // The tests above come again once all that they may have missed is read.
        let since = self.order.first_change_at.map_or(since, |at| at.max(since));
        if !self.partitions.has_looked(since + 2 * ALL_ARRIVE_WITHIN, |_, _| false).await? {
            return Ok(Turn::Ends(Step::Idle));
        }
        let problems =
            Vec::from_iter(awaited.into_iter().map(|table| self.why_awaited(table, here, &dispatcher.delivery.copies)));
        self.order.awaiting_since = None;
        Ok(Turn::Ends(self.hold(problems, dispatcher).await?))
    }

    /// Finds out which snapshots are finished, and gives up those that never will be or cannot be trusted.
    async fn settle_snapshots(&mut self, tier: &str) -> Result<()> {
        let all = self.order.snapshots.all().iter().filter(|snapshot| !snapshot.is_checked);
        let all = Vec::from_iter(all.map(|it| (it.offset, it.position, it.sent.clone(), it.grown_at, it.is_settled)));
        for (offset, position, sent, grown_at, was_settled) in all {
            let is_past_it = |_: Option<&_>, last| last > Some(*sent.end());
            let is_settled = was_settled
                || self.partitions.has_looked(grown_at + ALL_ARRIVE_WITHIN, is_past_it).await?
                    && !self.partitions.is_blocked_before(*sent.end());
            let (snapshots, learned) = (&mut self.order.snapshots, self.job.shared.learned.get());
            let has_gone_on =
                learned.kept_nulls.max(learned.hid_nulls).max(Some(snapshots.newest_millis())) > Some(*sent.end());
            let Some(snapshot) = snapshots.get_mut(offset).filter(|_| is_settled) else { continue };
            snapshot.is_settled = true;
            if !snapshot.is_finished() {
                has_gone_on.then(|| snapshots.give_up(offset, "was not finished".into()));
            } else if self.partitions.lost_until() >= *sent.start() {
                snapshots.give_up(offset, "may have lost records, since the topics were cut short".into());
            } else if let Some(mark) = self.order.marks.first().filter(|first| Some(first.position) == position) {
                let mut fates = Vec::new();
                for prepared in mark.counts.prepared.clone() {
                    fates.push(self.fate_of(&prepared, tier).await?);
                }
                let snapshots = &mut self.order.snapshots;
                if fates.contains(&Fate::Committed) {
                    snapshots.give_up(offset, "lacks the rows of an XA transaction that was prepared then".into());
                }
                snapshots.get_mut(offset).into_iter().for_each(|it| it.is_checked = !fates.contains(&Fate::Open));
            }
            if !was_settled {
                self.partitions.end_search();
            }
        }
        Ok(())
    }

    /// A finished snapshot replaces each table that it has rows of, so what comes before it need not be applied.
    async fn void_what_is_replaced<S: Sink>(&mut self, here: u64, delivery: &mut Delivery<'_, S>) -> Result<()> {
        let (next, mut replaced_by) = ((self.position + 1, 0), None);
        for snapshot in self.order.snapshots.finished_from(here) {
            let (is_here, id) = (snapshot.position == Some(here), *snapshot.sent.end());
            if is_here && self.bookmark.replaced_by == id {
                continue;
            }
            for (table, _) in self.feed.catalog.tables().filter(|(_, uid)| snapshot.has(*uid)) {
                if self.feed.filter.admits(table) && self.lane.has(&delivery.holds, table, next) {
                    delivery.copies.void(table, "the connector has sent a snapshot of it");
                }
            }
            replaced_by = replaced_by.or(is_here.then_some(id));
        }
        if let Some(id) = replaced_by {
            self.bookmark.replaced_by = id;
            self.note_bookmark(delivery);
            delivery.sync().await?;
        }
        Ok(())
    }

    /// Whether a finished snapshot at or beyond a position has the table, or shows that it is empty or gone there.
    pub(super) fn is_left_to_a_snapshot(&self, table: &Table, from: u64) -> bool {
        let uid = self.feed.catalog.uid(table);
        let mut ahead = self.order.snapshots.finished_from(from);
        ahead.any(|snapshot| self.is_of_all_tables(snapshot) || uid.is_some_and(|uid| snapshot.has(uid)))
    }

    /// A signal can ask a running connector for a snapshot of only some tables, whose records look the same.
    fn is_of_all_tables(&self, snapshot: &Snapshot) -> bool {
        let first_change = self.job.shared.learned.get().first_change;
        let is_its_first =
            first_change.is_none_or(|sent| sent >= *snapshot.sent.end()) && self.partitions.lost_until() == 0;
        match &self.job.shared.connector {
            Some(connector) => connector.takes_a_snapshot && (is_its_first || !connector.takes_signals),
            None => is_its_first,
        }
    }

    /// A snapshot has no record of an empty table, and none of a table that the connector leaves out.
    async fn is_empty_here<S: Sink>(&mut self, table: &Table, here: u64, delivery: &Delivery<'_, S>) -> Result<bool> {
        let is_at_start = self.bookmark.mark == 0 && !delivery.copies.has_entry(table);
        let (uid, first) = (self.feed.catalog.uid(table), self.order.marks.first());
        if is_at_start && uid.zip(first).is_some_and(|(uid, first)| first.counts.empty_tables.contains(&uid)) {
            return Ok(true);
        }
        let (shared, snapshots) = (&self.job.shared, &self.order.snapshots);
        if shared.connector.is_none() && !shared.seen.borrow().contains(table) {
            return Ok(false);
        }
        if snapshots.finished_from(here).any(|it| it.position == Some(here) && self.is_of_all_tables(it)) {
            return Ok(true);
        }
        // If the topics begin with changes that are newer than the tier, the connector has found every table empty.
        let may_be_so = is_at_start
            && shared.connector.as_ref().is_none_or(|connector| connector.takes_a_snapshot)
            && snapshots.has_seen_none()
            && !self.order.has_seen_older_changes;
        let Some(since) = self.order.first_change_at.filter(|_| may_be_so) else { return Ok(false) };
        Ok(self.partitions.has_looked(since + ALL_ARRIVE_WITHIN, |first, _| first.is_some()).await?
            && self.partitions.lost_until() == 0
            && self.partitions.blocks().next().is_none())
    }

    fn why_awaited(&self, table: Table, here: u64, copies: &Copies) -> Problem {
        let (shared, snapshots) = (&self.job.shared, &self.order.snapshots);
        let why = if let Some(blocked) = self.partitions.blocks().next() {
            format!("it awaits a snapshot. {} {}", blocked.cause, blocked.cure)
        } else if copies.has_entry(&table) && snapshots.finished_from(here).next().is_none() {
            format!("it has changed there in a way that the log lacks, or its snapshot was given up; {NEW_SNAPSHOT}")
        } else if shared.connector.is_none() && !shared.seen.borrow().contains(&table) {
            format!(
                "the topics have no row of it from there on. If it is empty or the connector leaves it out, give --connect or \
                 --exclude. Otherwise {NEW_SNAPSHOT}"
            )
        } else if snapshots.finished_from(here).next().is_some() {
            "the connector's snapshot has no row of it, and may not be of all tables; have it take one of this table \
             while that has a row"
                .into()
        } else {
            let spent = snapshots.why_spent.as_ref().map_or(String::new(), |why| format!(" {why}."));
            format!(
                "the topics have no snapshot of it from there on.{spent} Seed the target and give --no-snapshot with a \
                 new tier, or {NEW_SNAPSHOT}"
            )
        };
        Problem { table, why, needs_news: true }
    }
}
