//! Decides what becomes of each DDL and each row that a reader brings: it is delivered, left to another reader, or left
//! to a snapshot.

mod cascades;
mod ddls;
mod effects;
mod rows;

use std::collections::{BTreeSet, HashSet};

use ddlgate_binlog::{GtidPosition, transaction::Ended};
use ddlgate_change::Sink;
use ddlgate_client::Table;

pub(super) use self::cascades::Cascades;
use super::{
    Options, Snapshots,
    catalog::Catalog,
    copies::Copy,
    delivery::Delivery,
    feed::Feed,
    hindrances,
    holds::{Assignment, Cause, Lane},
    place::{Point, all_of},
    reader::Reader,
    snapshot::Snapshotter,
    source::Source,
    statements::StatementScope,
    tier::Tier,
};
use crate::error::Result;

pub(super) struct Dispatcher<'a, S> {
    options: &'a Options,
    pub delivery: Delivery<'a, S>,
    pub tier: Tier<'a>,
    pub snapshots: Snapshotter,
    reach: StatementScope,
    /// The transactions at which the sink has refused a table's rows. The reader that gets there again holds the table.
    refusals: Vec<Refusal>,
    /// Whether the states of the tables have been fitted to this run's options.
    pub has_begun: bool,
    /// The position through which the main reader has given the sink every row, with that place or an earlier one.
    pub done: Option<(u64, Option<GtidPosition>)>,
    /// The count of the copies' changes that the coordinator was last told of.
    copies_reported: u64,
    /// The tables that a cascade may have changed unseen, and of which a warning has told.
    warned: HashSet<Table>,
    /// Whether such a cascade ends the run instead.
    misses_no_cascade: bool,
}

pub(super) struct Refusal {
    pub table: Table,
    pub position: u64,
    pub cause: String,
}

/// Whether a reader may go on. The main reader always may.
#[derive(PartialEq)]
#[must_use]
pub(super) enum Flow {
    Go,
    /// Its hold has stopped again, or has become part of another.
    Stop,
}

impl<'a, S: Sink> Dispatcher<'a, S> {
    pub fn new(options: &'a Options, delivery: Delivery<'a, S>, tier: Tier<'a>) -> Self {
        let (snapshots, reach, refusals, has_begun, done, copies_reported, warned, misses_no_cascade) =
            Default::default();
        Self {
            options,
            delivery,
            tier,
            snapshots,
            reach,
            refusals,
            has_begun,
            done,
            copies_reported,
            warned,
            misses_no_cascade,
        }
    }

    /// Takes a transaction with its DDLs, which lie at its own position if it has no rows, and just below if it has.
    pub async fn take(&mut self, reader: &mut Reader<'_>, lane: Lane, ended: &mut Ended) -> Result<Flow> {
        let position = ended.after.position();
        if self.take_gaps(reader, lane, position, Some(ended)).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        reader.feed.ensure_same_order(ended)?;
        self.misses_no_cascade = !reader.binlog.skip_statements;
        if lane == Lane::Main {
            reader.feed.settle_catalog(ended.before.position()).await?;
            let (source, skips) = (&reader.decoder.decoders.source, reader.binlog.skip_statements);
            hindrances::ensure_no_statement_is_missed(&mut self.reach, ended, &mut reader.feed, source, skips).await?;
        }
        if self.take_ddls(reader, lane, position, Some(ended)).await? == Flow::Stop {
            return Ok(Flow::Stop);
        }
        reader.feed.advance_catalog(position - 1).await?;
        if (position, 0) > self.delivery.point(lane) {
            self.begin(reader).await?;
            if self.take_rows(reader, lane, ended).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        self.delivery.advance(lane, all_of(position), Some(&ended.after)).await?;
        reader.pass(ended);
        if lane == Lane::Main {
            self.done = Some((position, Some(ended.after.clone())));
        }
        Ok(Flow::Go)
    }

    pub fn note_refusal(&mut self, refusal: Refusal) {
        self.refusals.retain(|other| other.table != refusal.table);
        self.refusals.push(refusal);
    }

    /// Holds the tables whose rows the sink has refused at or before a position. They have all through the point.
    pub async fn hold_refused(
        &mut self,
        feed: &Feed,
        (lane, position): (Lane, u64),
        before: (Point, Option<&GtidPosition>),
    ) -> Result<Flow> {
        let is_due = |it: &Refusal, holds: &_| it.position <= position && lane.has(holds, &it.table, (position, 0));
        while let Some(index) = self.refusals.iter().position(|refusal| is_due(refusal, &self.delivery.holds)) {
            let Refusal { table, cause, .. } = &self.refusals[index];
            let (tables, cause) = ([table.clone()].into(), Cause::Refused(Some(table.clone()), cause.clone()));
            let flow = self.hold(feed, lane, tables, before, cause);
            // Until the hold is durable, the fault of another table would undo it.
            self.delivery.sync().await?;
            self.refusals.swap_remove(index);
            if flow == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Go)
    }

    /// Leaves all the tables that one cascade from these parents may reach to one reader, and returns them. `None` if the
    /// second reader has to stop.
    pub fn join_cascades(
        &mut self,
        Feed { catalog, filter, .. }: &Feed,
        (lane, position): (Lane, u64),
        parents: &BTreeSet<Table>,
        before: Point,
    ) -> Option<BTreeSet<Table>> {
        let mut reached = BTreeSet::new();
        for child in parents.iter().flat_map(|parent| catalog.references_to(parent)).map(|reference| &reference.table) {
            let reach = catalog.descendants(child).into_iter().chain([child.clone()]);
            let reach = BTreeSet::from_iter(reach.filter(|table| filter.admits(table)));
            if self.delivery.holds.assign(lane, &reach, before, (position, 0)) == Assignment::Merged {
                return None;
            }
            reached.extend(reach);
        }
        Some(reached)
    }

    /// Fits the states of the tables to this run, when the main reader first stands where the sink does.
    pub async fn begin<'r>(&mut self, reader: &mut impl Source<'r>) -> Result<()> {
        if self.has_begun || self.options.snapshots == Snapshots::Off {
            return Ok(());
        }
        let (feed, copies) = (reader.feed(), &mut self.delivery.copies);
        // What this run leaves out goes stale.
        let left_out = copies.entries().map(|(table, _)| table).filter(|table| !feed.filter.admits(table));
        for table in Vec::from_iter(left_out.filter(|table| copies.has(table)).cloned()) {
            copies.set(&table, Some(Copy::Void));
        }
        if !S::STORES_TABLES {
            let complete = self.tier.complete_snapshots().await?;
            for (table, _) in
                feed.catalog.tables().filter(|(table, uid)| complete.contains(uid) && feed.filter.admits(table))
            {
                copies.set(table, Some(Copy::Complete));
            }
        } else if self.options.snapshots == Snapshots::Seeded {
            reader.adopt(&mut self.delivery).await?;
        }
        self.has_begun = true;
        Ok(())
    }

    /// Makes the sink durable, and tells the coordinator how far it has got. The catalog is the main reader's.
    pub async fn report(&mut self, catalog: &Catalog) -> Result<()> {
        self.delivery.sync().await?;
        self.report_synced(catalog).await
    }

    /// The second half of [`Self::report`]. It may be cancelled.
    pub async fn report_synced(&mut self, catalog: &Catalog) -> Result<()> {
        let Delivery { copies, holds, .. } = &self.delivery;
        let (position, changes) = (self.delivery.point(Lane::Main).0, copies.changes);
        let complete =
            (!S::STORES_TABLES && changes != self.copies_reported).then(|| copies.complete_among(catalog.tables()));
        if let Some(complete) = &complete {
            self.tier.keep_complete(complete).await?;
        }
        if let Some((position, gtids)) = &self.done {
            self.tier.promise(*position, gtids.as_ref(), holds).await?;
        }
        if let Some(complete) = complete {
            self.tier.add_complete(complete, position).await?;
        }
        self.copies_reported = changes;
        self.tier.mark(holds, position).await
    }

    /// Voids the tables that an operator wants to have snapshotted. The feed is the main reader's.
    pub async fn take_requests(&mut self, feed: &Feed) -> Result<()> {
        let mut requested = BTreeSet::from_iter(self.tier.requested_snapshots().await?);
        if requested.is_empty() {
            return Ok(());
        }
        let mut taken = Vec::new();
        for (table, uid) in feed.catalog.tables().filter(|(_, uid)| requested.remove(uid)) {
            // A held table may have any name of its hold in the sink, and a DDL that is running may change that.
            let Delivery { copies, holds, .. } = &mut self.delivery;
            let names = match holds.of(table) {
                Some((_, hold)) if matches!(hold.cause, Cause::Running(..)) => continue,
                Some((id, _)) => holds.tables_of(id),
                None => [table.clone()].into(),
            };
            names.iter().for_each(|name| copies.void(name, "an operator has asked for that"));
            taken.push(uid);
        }
        // The rest have been dropped, unless the reader has yet to see them created.
        taken.extend(requested.into_iter().filter(|_| feed.catalog.position >= feed.stable));
        self.delivery.sync().await?;
        self.tier.void_snapshots(&taken).await
    }

    /// Holds tables that have everything through a point, with those that cascading foreign keys join to them.
    pub fn hold(
        &mut self,
        feed: &Feed,
        lane: Lane,
        mut tables: BTreeSet<Table>,
        (at, gtids): (Point, Option<&GtidPosition>),
        cause: Cause,
    ) -> Flow {
        if let Lane::CatchUp(id) = lane {
            self.delivery.holds.stop(id, cause);
            return Flow::Stop;
        }
        let joined = feed.catalog.joined_to(&tables);
        tables.extend(joined.into_iter().filter(|table| feed.filter.admits(table)));
        self.delivery.holds.begin(&tables, at, gtids, cause);
        Flow::Go
    }
}
