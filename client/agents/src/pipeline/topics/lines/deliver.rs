//! Takes one transaction of lines to the sink.

use std::{sync::Arc, time::Duration};

use ddlgate_binlog::gtid::before_next;
use ddlgate_change::{Action, Sink, Table, same_name};
use ddlgate_sql::Namespace;
use tokio::time::{Instant, timeout};

use super::{Next, Numbered, Queued};
use crate::{
    Error,
    error::Result,
    lines::read::{Kind, Line, Name},
    pipeline::{
        copies::Copy,
        delivery::{Delivery, again, failed, refused},
        dispatch::{Cascades, Dispatcher, Flow},
        holds::{Cause, Lane},
        key::KeyColumns,
        place::{Point, all_of},
        source::Step,
        topics::{reader::TopicReader, tables::Version},
    },
};

/// A transaction's lines are committed together, so each comes at once unless a partition is blocked or away.
const LINE_COMES_WITHIN: Duration = Duration::from_secs(15);
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// The table of the last line, which is mostly that of the next.
struct Current {
    table: Table,
    /// `None` if its lines are left out.
    version: Option<Arc<Version>>,
    key: Option<KeyColumns>,
}

impl TopicReader<'_, Numbered> {
    /// Delivers the transaction that begins with this line.
    pub(super) async fn deliver<S: Sink>(
        &mut self,
        first: Queued,
        follows_a_loss: bool,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Step> {
        if self.lane != Lane::Main && first.follows() >= self.job.shared.main_line.get() {
            return Ok(Step::Beyond);
        }
        let line = self.parse(&first)?;
        let position = line.position;
        while self.feed.stable < position {
            self.feed.wait(LOOK_EVERY).await?;
        }
        dispatcher.begin(self).await?;
        let is_row = matches!(line.r#type, Kind::Insert | Kind::Update | Kind::Delete | Kind::Cascade);
        let before = match line.r#type {
            Kind::Ddl => (position, line.ordinal),
            _ if is_row => (position, 0),
            _ => all_of(position),
        };
        // A seeded sink has what lies before its tier, but not what the topic lacks after that.
        let is_first = self.bookmark.line == 0;
        if follows_a_loss && !(is_first && self.is_seeded() && !self.has_lost_since_seeding(position)) {
            self.note_loss(&mut dispatcher.delivery);
        }
        if self.take_unsaid_ddls(before, dispatcher).await? == Flow::Stop {
            return Ok(Step::Stopped);
        }
        let flow = match line.r#type {
            Kind::Watermark => {
                self.bookmark.publisher = first.publisher.clone().unwrap_or_default();
                self.commit(first.number, before, dispatcher).await.map(|()| Flow::Go)?
            }
            Kind::Ddl => self.take_ddl(&line, first.number, dispatcher).await?,
            _ => self.take_changes((&first, &line), is_row, dispatcher).await?,
        };
        Ok(if flow == Flow::Go { Step::Took(position) } else { Step::Stopped })
    }

    fn has_lost_since_seeding(&self, first_position: u64) -> bool {
        self.partitions.lost_until() > 0 && first_position > before_next(self.position) + 1
    }

    fn parse<'q>(&self, queued: &'q Queued) -> Result<Line<'q>> {
        Line::parse(&queued.text).map_err(|why| {
            self.job.shared.unreadable.borrow_mut().push((self.name_of(queued), why.clone()));
            again(why)
        })
    }

    /// Any table may have had lines that are lost, and the topic may have had tables that no line names now.
    fn note_loss<S: Sink>(&mut self, delivery: &mut Delivery<'_, S>) {
        let is_first = self.bookmark.line == 0;
        if is_first && self.partitions.lost_until() == 0 {
            return;
        }
        let wanted = self.job.shared.wanted.clone().ignoring_case(self.feed.naming.ignores_case);
        for table in Vec::from_iter(self.feed.catalog.tables().map(|(table, _)| table.clone())) {
            if wanted.admits(&table) && (is_first || self.feed.filter.admits(&table)) {
                self.announce(&table, delivery);
                self.void(&table, "lines of the topic were deleted before they were read", delivery);
            }
        }
        self.order.is_past_a_loss = true;
    }

    /// The entry keeps the name known after a restart.
    fn announce<S: Sink>(&self, table: &Table, delivery: &mut Delivery<'_, S>) {
        self.job.shared.add([table]);
        if self.feed.filter.admits(table) && !delivery.copies.has_entry(table) {
            delivery.copies.set(table, Some(delivery.copies.of(table).clone()));
            delivery.copies.revision += 1;
        }
    }

    fn void<S: Sink>(&self, table: &Table, why: &str, delivery: &mut Delivery<'_, S>) {
        if self.feed.filter.admits(table) && self.lane.has(&delivery.holds, table, (self.position + 1, 0)) {
            delivery.copies.void(table, why);
        }
    }

    /// Takes the DDLs before a point, which have had no line. The publisher did not have their tables then.
    async fn take_unsaid_ddls<S: Sink>(&mut self, before: Point, dispatcher: &mut Dispatcher<'_, S>) -> Result<Flow> {
        let is_past_a_loss = std::mem::take(&mut self.order.is_past_a_loss);
        while self.feed.order.next().is_some_and(|ddl| ddl.point() <= before) {
            let names = self.tables_of_next_ddl();
            if is_past_a_loss {
                names.iter().for_each(|table| self.announce(table, &mut dispatcher.delivery));
            }
            let void_all = |reader: &Self, delivery: &mut Delivery<'_, S>| {
                names.iter().for_each(|table| reader.void(table, "the topic lacks a DDL of it", delivery));
            };
            let is_new = self.feed.order.next().is_some_and(|ddl| ddl.point() > dispatcher.delivery.point(self.lane));
            is_new.then(|| void_all(self, &mut dispatcher.delivery));
            if dispatcher.take_next_ddl(self, self.lane).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
            is_new.then(|| void_all(self, &mut dispatcher.delivery));
        }
        Ok(Flow::Go)
    }

    fn tables_of_next_ddl(&self) -> Vec<Table> {
        let (naming, ddl) = (self.feed.naming, self.feed.order.next().filter(|ddl| ddl.gap.is_none()));
        let claims = ddl.and_then(|ddl| naming.claims(&ddl.statement.to_wire())).unwrap_or_default();
        let tables = claims.changes.iter().filter(|object| object.namespace == Namespace::Table);
        tables.map(|object| naming.table(&object.database, &object.name)).collect()
    }

    async fn take_ddl<S: Sink>(
        &mut self,
        line: &Line<'_>,
        number: u64,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Flow> {
        let point = (line.position, line.ordinal.saturating_add(1));
        if self.feed.order.next().is_some_and(|ddl| ddl.point() == point) {
            let (naming, is_new) = (self.feed.naming, point > dispatcher.delivery.point(self.lane));
            let table = |name: &Name| naming.table(&name.database, &name.table);
            let named = line.tables.iter().flat_map(|entry| entry.before.iter().chain(&entry.after));
            named.for_each(|name| self.announce(&table(name), &mut dispatcher.delivery));
            // The publisher sends these again, so the statement need not run on what the sink has of them.
            let changed = line.tables.iter().filter(|entry| is_new && entry.rows == "changed");
            for name in changed.filter_map(|entry| entry.before.as_ref()) {
                self.void(&table(name), "the publisher sends it again after a DDL", &mut dispatcher.delivery);
            }
            if dispatcher.take_next_ddl(self, self.lane).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        } else if line.position > self.position {
            return Err(Error::OtherHistory(format!(
                "the topic has a DDL at position {} and the feed does not, so it was published from another feed; check \
                 --feed and --source",
                line.position
            )));
        }
        self.commit(number, point, dispatcher).await.map(|()| Flow::Go)
    }

    /// Takes the rows of a transaction, or a part of a snapshot.
    async fn take_changes<S: Sink>(
        &mut self,
        (first, line): (&Queued, &Line<'_>),
        is_row: bool,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<Flow> {
        let (position, lane) = (line.position, self.lane);
        // A snapshot lies after the transaction at its position, and after the gaps and imports that follow that.
        let (own, is_due) = match is_row {
            true => ((position, 0), (position, 0) > dispatcher.delivery.point(lane)),
            false => ((position + 1, 0), position >= self.position),
        };
        if is_row {
            self.feed.advance_catalog(position.saturating_sub(1)).await?;
        } else if dispatcher.take_gaps(self, lane, before_next(position), None).await? == Flow::Go {
            self.feed.settle_catalog(position).await?;
        } else {
            return Ok(Flow::Stop);
        }
        let before = self.point(&dispatcher.delivery);
        if dispatcher.hold_refused(&self.feed, (lane, own.0), (before, None)).await? == Flow::Stop
            || self.join_cascades(own.0, before, dispatcher) == Flow::Stop
            || line.r#type == Kind::BootstrapStart && is_due && self.replace(line, dispatcher).await? == Flow::Stop
        {
            return Ok(Flow::Stop);
        }

        let writing = dispatcher.delivery.begin_transaction().await;
        let (mut current, mut is_last) = (None, line.commit);
        self.bookmark.line = first.number;
        if is_due {
            self.write(line, own, &mut current, dispatcher).await?;
        }
        while !is_last {
            let queued = self.line_within_transaction().await?;
            let line = self.parse(&queued)?;
            if is_due {
                self.write(&line, own, &mut current, dispatcher).await?;
            }
            (self.bookmark.line, is_last) = (queued.number, line.commit);
        }
        self.note_place(|_, _| None, &mut dispatcher.delivery);
        dispatcher.delivery.commit(lane, (position, 0), None).await?;
        drop(writing);
        self.pass_line(position, dispatcher);
        Ok(Flow::Go)
    }

    /// Any failure here makes the pipeline go back to the sink's progress.
    async fn line_within_transaction(&mut self) -> Result<Queued> {
        let began = Instant::now();
        loop {
            match self.next_line().await.map_err(|error| again(error.to_string()))? {
                Next::Line(line) => return Ok(line),
                Next::AfterLoss(line) => {
                    self.job.shared.torn_before.set(line.number);
                    return Err(again("lines of a transaction were deleted before they were read".into()));
                }
                Next::Nothing if began.elapsed() >= LINE_COMES_WITHIN || self.partitions.blocks().next().is_some() => {
                    return Err(again("a line of a transaction does not come".into()));
                }
                Next::Nothing => drop(timeout(LOOK_EVERY, self.partitions.until_record()).await),
            }
        }
    }

    /// A cascade shows only within its transaction, so the tables that foreign keys join go to one reader beforehand.
    fn join_cascades<S: Sink>(&mut self, position: u64, before: Point, dispatcher: &mut Dispatcher<'_, S>) -> Flow {
        let catalog = &self.feed.catalog;
        if dispatcher.delivery.holds.is_empty()
            || self.order.joined_at.replace(catalog.revision) == Some(catalog.revision)
        {
            return Flow::Go;
        }
        let parents = catalog.tables().map(|(table, _)| table).filter(|table| !catalog.references_to(table).is_empty());
        let joined = dispatcher.join_cascades(&self.feed, (self.lane, position), &parents.cloned().collect(), before);
        joined.map_or(Flow::Stop, |_| Flow::Go)
    }

    /// Begins the snapshot of a table.
    async fn replace<S: Sink>(&mut self, line: &Line<'_>, dispatcher: &mut Dispatcher<'_, S>) -> Result<Flow> {
        let (table, delivery) = (self.feed.naming.table(&line.database, &line.table), &mut dispatcher.delivery);
        self.announce(&table, delivery);
        if !self.feed.filter.admits(&table) || !self.lane.has(&delivery.holds, &table, (line.position + 1, 0)) {
            return Ok(Flow::Go);
        }
        let replaced = match self.tables.version(&table, &mut self.feed).await? {
            Ok(version) => version.replace(&self.feed, delivery).await?,
            Err(why) => Err(why),
        };
        let before = self.point(delivery);
        Ok(match replaced {
            // The lines have only changes of rows that they have brought, so the key need not be known.
            Ok(()) => {
                delivery.copies.set(&table, Some(Copy::Through(Vec::new())));
                Flow::Go
            }
            Err(why) => {
                let cause = Cause::Refused(Some(table.clone()), why);
                dispatcher.hold(&self.feed, self.lane, [table].into(), (before, None), cause)
            }
        })
    }

    async fn write<S: Sink>(
        &mut self,
        line: &Line<'_>,
        own: Point,
        current: &mut Option<Current>,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<()> {
        current.take_if(|it| it.table.name != line.table || it.table.database != line.database);
        let Current { table, version, key } = match current {
            Some(current) => current,
            None => current.insert(self.current(line, own, &mut dispatcher.delivery).await?),
        };
        let delivery = &mut dispatcher.delivery;
        let Some(version) = version.as_ref().filter(|_| delivery.copies.has(table)) else {
            return self.lose_cascade(line, table, &mut dispatcher.delivery);
        };
        let (origin, schema) = (version.origin(line.position, line.ts.unwrap_or(0)), &*version.schema);
        let unfit = |why| refused(table, own.0, why);
        match line.r#type {
            Kind::Insert | Kind::Update | Kind::Delete => {
                let change = line.change(schema, |name| key.as_ref().is_none_or(|key| key.has_column(name)));
                delivery.sink.write(&origin, change.map_err(unfit)?).await.map_err(failed::<S>)
            }
            Kind::BootstrapInsert if *delivery.copies.of(table) != Copy::Complete => {
                delivery.sink.write_snapshot(&origin, line.row(schema).map_err(unfit)?).await.map_err(failed::<S>)
            }
            Kind::BootstrapComplete => {
                delivery.copies.revision += 1;
                version.complete(line.position, delivery).await
            }
            Kind::Cascade => {
                let parent = line.parent.as_ref().map(|name| self.feed.naming.table(&name.database, &name.table));
                let references = parent.iter().flat_map(|parent| self.feed.catalog.references_to(parent));
                let reference =
                    { references }.find(|it| it.table == *table && same_name(&it.key.name, &line.foreign_key));
                let (Some(parent), Some(reference)) = (&parent, reference) else {
                    return Err(unfit("the topic has a cascade by a foreign key that the feed lacks".into()));
                };
                let [old, new] = line.cascade_values(schema, &reference.key.columns).map_err(unfit)?;
                let action = match &*line.action {
                    "delete" => Action::Delete,
                    "set-null" => Action::SetNull,
                    _ => Action::Update(new),
                };
                let (mut cascades, caused) = Cascades::told(reference, action, old);
                let origin = ddlgate_change::Origin { table: parent, ..origin };
                dispatcher.cascade(&mut cascades, caused, self.lane, (&origin, None), &self.feed).await
            }
            Kind::BootstrapInsert | Kind::BootstrapStart | Kind::Ddl | Kind::Watermark => Ok(()),
        }
    }

    /// The tables beyond a cascade's child miss it, if the sink lacks that child.
    fn lose_cascade<S: Sink>(&self, line: &Line<'_>, child: &Table, delivery: &mut Delivery<'_, S>) -> Result<()> {
        if line.r#type == Kind::Cascade && !delivery.holds.has(child) {
            for table in self.feed.catalog.descendants(child) {
                self.void(&table, &format!("a cascade has gone through {child}, which the sink lacks"), delivery);
            }
        }
        Ok(())
    }

    async fn current<S: Sink>(
        &mut self,
        line: &Line<'_>,
        own: Point,
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Current> {
        let table = self.feed.naming.table(&line.database, &line.table);
        if !self.feed.filter.admits(&table) {
            self.announce(&table, delivery);
        }
        let is_taken = self.feed.filter.admits(&table)
            && self.lane.has(&delivery.holds, &table, own)
            && delivery.copies.has(&table);
        let version = match is_taken {
            true => {
                Some(self.tables.version(&table, &mut self.feed).await?.map_err(|why| refused(&table, own.0, why))?)
            }
            false => None,
        };
        let key = version.as_ref().and_then(|version| KeyColumns::of(&version.schema));
        Ok(Current { table, version, key })
    }

    /// Stores that a line without changes is taken.
    async fn commit<S: Sink>(&mut self, number: u64, point: Point, dispatcher: &mut Dispatcher<'_, S>) -> Result<()> {
        self.bookmark.line = number;
        self.note_place(|_, _| None, &mut dispatcher.delivery);
        dispatcher.delivery.advance(self.lane, point, None).await?;
        self.pass_line(point.0, dispatcher);
        Ok(())
    }

    fn pass_line<S: Sink>(&mut self, position: u64, dispatcher: &mut Dispatcher<'_, S>) {
        if self.lane == Lane::Main {
            self.job.shared.main_line.set(self.bookmark.line);
        }
        let obstacle = self.obstacle.take();
        self.pass(position, dispatcher);
        self.obstacle = obstacle;
    }
}
