//! Takes the stretch at hand to the sink once it has every row that is needed, with the DDLs at its two ends.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ddlgate_change::{RowChange, Sink, Table};
use ddlgate_client::proto::PreparedTransaction;
use ddlgate_debezium::Decoder;
use tokio::time::Instant;

use super::{
    Learned, Reader,
    hold::{NEW_SNAPSHOT, Problem, SAYS_WHY_AFTER},
    marks::{Fate, is_of},
    stretch::{Stretch, Tally},
};
use crate::{
    Error,
    error::Result,
    pipeline::{
        delivery::{Delivery, failed, refused},
        dispatch::{Cascades, Dispatcher, Flow},
        holds::Lane,
        place::all_of,
        source::Step,
        topics::tables::Version,
    },
};

/// A topic that is new is looked for this often while rows are missing.
const DISCOVER_EVERY: Duration = Duration::from_millis(300);
/// A row is taken for lost if it has not come this long after a later one. It is the same for an XA transaction's end.
const LATE_AFTER: Duration = Duration::from_secs(3);
/// The same if no later one has come, but it keeps other tables waiting or the connector may not send its table.
const LATE_IN_SILENCE_AFTER: Duration = Duration::from_secs(8);
const ALIKE: &str = "the records' positions do not tell its rows apart. On the source, set binlog_legacy_event_pos=ON \
                     (MariaDB 11.4 and later) or binlog_transaction_compression=OFF (MySQL)";

/// What is to be done with the rows of one table of the stretch.
struct Need {
    /// Its index there.
    index: usize,
    is_taken: bool,
    /// The tables that its rows change in the sink: itself, and those that it cascades to.
    changed: Vec<Table>,
    may_cascade: bool,
}

struct Plan {
    version: Arc<Version>,
    decoder: Decoder,
    is_taken: bool,
    cascades: Option<Cascades>,
    /// The table that is held if a row cannot be read.
    held: Table,
}

pub(super) fn why_nulls_are_hidden(column: &str) -> String {
    format!(
        "the connector may send the default of the column {column:?} in place of NULL. Give it \
         value.converter=org.apache.kafka.connect.json.JsonConverter and \
         value.converter.replace.null.with.default=false, and {NEW_SNAPSHOT}"
    )
}

impl Need {
    fn problems(&self, tally: &Tally, why: &str, needs_news: bool) -> impl Iterator<Item = Problem> {
        self.changed.iter().map(move |table| {
            let why = match *table == *tally.table {
                true => why.into(),
                false => format!("it depends on {}, and of that {why}", tally.table),
            };
            Problem { table: table.clone(), why, needs_news }
        })
    }
}

impl Reader<'_> {
    pub(super) async fn take_stretch<S: Sink>(&mut self, dispatcher: &mut Dispatcher<'_, S>) -> Result<Step> {
        let (lane, Some(end)) = (self.lane, self.order.stretch.as_ref().map(|stretch| stretch.end)) else {
            return Ok(Step::Busy);
        };
        // The DDL of a `CREATE TABLE … SELECT`, or a gap, lies before the rows.
        if self.feed.order.next().is_some_and(|ddl| ddl.position < end) {
            let flow = dispatcher.take_ddls(self, lane, end - 1, None).await?;
            self.position = self.position.max(dispatcher.delivery.point(lane).0.min(end - 1));
            return Ok(if flow == Flow::Go { Step::Busy } else { Step::Stopped });
        }
        if !self.feed.advance_catalog(end - 1).await?.is_empty() {
            return Ok(Step::Busy);
        }
        let before = self.point(&dispatcher.delivery);
        if dispatcher.hold_refused(&self.feed, (lane, end), (before, self.at.as_ref())).await? == Flow::Stop {
            return Ok(Step::Stopped);
        }
        let Some(mut stretch) = self.order.stretch.take() else { return Ok(Step::Busy) };
        let plans = match self.plan(&mut stretch, dispatcher).await? {
            Ok(plans) => plans,
            Err(Obstacle::Ends(step)) => {
                self.order.stretch = Some(stretch);
                return Ok(step);
            }
            Err(Obstacle::Holds(problems)) => {
                self.order.stretch = Some(stretch);
                return self.hold(problems, dispatcher).await;
            }
        };

        let writing = dispatcher.delivery.begin_transaction().await;
        self.write(stretch, plans, dispatcher).await?;
        self.order.marks.pass();
        self.order.snapshots.pass(end);
        self.partitions.end_search();
        self.order.gone_on_at = None;
        (self.bookmark.mark, self.at) = (end, self.order.marks.first().map(|mark| mark.at.clone()));
        self.note_bookmark(&mut dispatcher.delivery);
        dispatcher.delivery.commit(lane, (end, 0), self.at.as_ref()).await?;
        drop(writing);
        self.pass(end, dispatcher);
        if dispatcher.take_ddls(self, lane, end, None).await? == Flow::Stop {
            return Ok(Step::Stopped);
        }
        dispatcher.delivery.advance(lane, all_of(end), None).await.map(|()| Step::Took(end))
    }

    /// Whether it is this reader's job to deliver the table's rows of the stretch that ends here.
    fn takes<S: Sink>(&self, table: &Table, end: u64, Delivery { holds, copies, .. }: &Delivery<'_, S>) -> bool {
        self.feed.filter.admits(table) && copies.has(table) && self.lane.has(holds, table, (end, 0))
    }

    fn needs<S: Sink>(&self, stretch: &Stretch, delivery: &Delivery<'_, S>) -> Vec<Need> {
        let needs = stretch.tables.iter().enumerate().map(|(index, Tally { table, counted, .. })| {
            let reached = if counted.may_cascade > 0 { self.feed.catalog.descendants(table) } else { BTreeSet::new() };
            let mut changed = Vec::from_iter(reached.into_iter().filter(|it| self.takes(it, stretch.end, delivery)));
            let (is_taken, may_cascade) = (self.takes(table, stretch.end, delivery), !changed.is_empty());
            changed.extend(is_taken.then(|| Table::clone(table)));
            Need { index, is_taken, changed, may_cascade }
        });
        needs.filter(|need| !need.changed.is_empty()).collect()
    }

    /// Says how the rows of each table of the stretch are delivered, or why they cannot be yet.
    async fn plan<S: Sink>(
        &mut self,
        stretch: &mut Stretch,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<std::result::Result<Vec<Option<Plan>>, Obstacle>> {
        if !dispatcher.delivery.holds.is_empty() {
            let parents = stretch.tables.iter().filter(|tally| tally.counted.may_cascade > 0);
            let (parents, before) =
                (parents.map(|it| Table::clone(&it.table)).collect(), self.point(&dispatcher.delivery));
            if dispatcher.join_cascades(&self.feed, (self.lane, stretch.end), &parents, before).is_none() {
                return Ok(Err(Obstacle::Ends(Step::Stopped)));
            }
        }
        let needs = self.needs(stretch, &dispatcher.delivery);
        if let Some(obstacle) = self.check_counts(stretch, &needs, &mut dispatcher.delivery).await? {
            return Ok(Err(obstacle));
        }
        let (mut plans, mut problems) = (Vec::from_iter(stretch.tables.iter().map(|_| None)), Vec::new());
        let may_be_out_of_order = needs.iter().any(|need| need.may_cascade);
        let out_of_order =
            BTreeSet::from_iter(may_be_out_of_order.then(|| stretch.tables_out_of_order()).into_iter().flatten());
        for need in &needs {
            let tally = &stretch.tables[need.index];
            let version = match self.tables.version(&tally.table, &mut self.feed).await? {
                Ok(version) => version,
                Err(why) => {
                    problems.extend(need.problems(tally, &why, false));
                    continue;
                }
            };
            let decoder = Decoder::new(version.schema.clone());
            if let Some(column) = decoder.column_that_hides_nulls().filter(|_| tally.may_hide_nulls) {
                problems.extend(need.problems(tally, &why_nulls_are_hidden(column), true));
            } else if need.may_cascade && out_of_order.contains(&(need.index as u32)) {
                problems.extend(need.problems(tally, &format!("{ALIKE}, and {NEW_SNAPSHOT}"), true));
            }
            let cascades = need.may_cascade.then(|| Cascades::new(&tally.table, &version.schema, &self.feed.catalog));
            let held = need.changed.last().cloned().expect("a table that changes none is not needed");
            plans[need.index] = Some(Plan { version, decoder, is_taken: need.is_taken, cascades, held });
        }
        if !problems.is_empty() {
            return Ok(Err(self.unless_replaced(problems, stretch.end, &mut dispatcher.delivery)));
        }
        Ok(self.settle_xa(stretch, &needs, dispatcher.tier.name()).await?.map_or(Ok(plans), Err))
    }

    /// `None` if every table that is needed has exactly the rows that were counted.
    async fn check_counts<S: Sink>(
        &mut self,
        stretch: &Stretch,
        needs: &[Need],
        delivery: &mut Delivery<'_, S>,
    ) -> Result<Option<Obstacle>> {
        let (mut wrong, mut missing) = (Vec::new(), Vec::new());
        if let Some(doubt) = &stretch.doubt {
            let tables = self.feed.catalog.tables().filter(|(table, _)| self.takes(table, stretch.end, delivery));
            let why = format!("{doubt}; {NEW_SNAPSHOT}");
            wrong.extend(tables.map(|(table, _)| Problem { table: table.clone(), why: why.clone(), needs_news: true }));
        }
        for need in needs {
            let tally = &stretch.tables[need.index];
            let [come, expected] = [tally.come, tally.expected()].map(|counts| counts.iter().sum::<u64>());
            let why = match &tally.counted.doubt[..] {
                "" if tally.has_collision => ALIKE,
                "" if come > expected => {
                    "the topics have rows of it that the log lacks, as those of another source are"
                }
                "" if tally.is_whole() => continue,
                "" => {
                    let why = self.why_missing(tally, stretch.end);
                    missing.extend(need.problems(tally, &why, true));
                    continue;
                }
                doubt => doubt,
            };
            wrong.extend(need.problems(tally, &format!("{why}; then {NEW_SNAPSHOT}"), true));
        }
        if !wrong.is_empty() {
            return Ok(Some(self.unless_replaced(wrong, stretch.end, delivery)));
        }
        let Some(first) = missing.first().map(|problem| problem.table.clone()) else { return Ok(None) };
        if missing.iter().any(|problem| self.is_left_to_a_snapshot(&problem.table, stretch.end)) {
            missing.retain(|problem| self.is_left_to_a_snapshot(&problem.table, stretch.end));
            return Ok(Some(self.unless_replaced(missing, stretch.end, delivery)));
        }

        let (waited, snapshots) = (stretch.grown_at.elapsed(), self.order.snapshots.all());
        if waited >= DISCOVER_EVERY / 3 {
            self.partitions.discover(DISCOVER_EVERY).await?;
        }
        if let Some(under_way) = snapshots.iter().filter(|it| !it.is_finished()).map(|it| it.grown_at).max() {
            return Ok(Some(Obstacle::Ends(self.wait_for_snapshot(under_way, delivery))));
        }
        let has_gone_on =
            self.lane != Lane::Main || self.partitions.has_queued() || self.partitions.blocks().next().is_some();
        let may_be_left_out = || {
            let (shared, mut needed) = (&self.job.shared, needs.iter().map(|need| &stretch.tables[need.index]));
            shared.learned.get().first_change.is_some()
                && needed.any(|it| it.is_whole() || !shared.seen.borrow().contains(&it.table))
        };
        if has_gone_on || waited >= LATE_IN_SILENCE_AFTER && may_be_left_out() {
            let since = stretch.grown_at.max(*self.order.gone_on_at.get_or_insert_with(Instant::now));
            let has_looked = self.partitions.has_looked(since + LATE_AFTER, |_, _| false).await?;
            return Ok(Some(if has_looked { Obstacle::Holds(missing) } else { Obstacle::Ends(Step::Idle) }));
        }
        Ok(Some(Obstacle::Ends(match waited >= SAYS_WHY_AFTER {
            true => self.wait_for(&first, &format!("rows that the log has up to position {}", stretch.end), delivery),
            false => Step::Idle,
        })))
    }

    fn why_missing(&self, tally: &Tally, end: u64) -> String {
        let [come, expected] = [tally.come, tally.expected()].map(|counts| counts.iter().sum::<u64>());
        let cure = match self.partitions.blocks().next() {
            Some(blocked) => format!("{} {}", blocked.cause, blocked.cure),
            None if self.job.shared.seen.borrow().contains(&tally.table) => format!(
                "They are late, or the connector has lost them, or {ALIKE}. If they do not come, {NEW_SNAPSHOT}"
            ),
            None => {
                "If the connector leaves the table out, give --connect or --exclude. Otherwise check that --source \
                     names its topic"
                    .into()
            }
        };
        format!(
            "the log has {expected} of its rows up to position {end}, and the topics {}. {cure}",
            come.min(expected - 1)
        )
    }

    /// Voids the tables that a snapshot ahead replaces anyway. The others are to be held.
    fn unless_replaced<S: Sink>(
        &self,
        mut problems: Vec<Problem>,
        end: u64,
        delivery: &mut Delivery<'_, S>,
    ) -> Obstacle {
        let replaced = problems.extract_if(.., |problem| self.is_left_to_a_snapshot(&problem.table, end));
        replaced.for_each(|problem| delivery.copies.void(&problem.table, "the connector has begun after rows of it"));
        if problems.is_empty() { Obstacle::Ends(Step::Busy) } else { Obstacle::Holds(problems) }
    }

    /// The connector sends an XA transaction's rows where it is prepared. They keep their locks from there on, so they can
    /// be applied there too, once it is known to commit.
    async fn settle_xa(&mut self, stretch: &mut Stretch, needs: &[Need], tier: &str) -> Result<Option<Obstacle>> {
        let Some((first, next)) = self.order.marks.first().zip(self.order.marks.next()) else { return Ok(None) };
        let is_own = |prepared: &&PreparedTransaction| prepared.position > first.position;
        let mut rolled_back = Vec::from_iter(next.counts.rolled_back.iter().filter(is_own).cloned());
        for prepared in Vec::from_iter(next.counts.prepared.iter().filter(is_own).cloned()) {
            let own = stretch.keys().filter(|key| is_of(&prepared, stretch.transaction(key)));
            let own = BTreeSet::from_iter(own.map(|key| key.table as usize));
            let waiting = Vec::from_iter(needs.iter().filter(|need| own.contains(&need.index)));
            match if waiting.is_empty() { Fate::Committed } else { self.fate_of(&prepared, tier).await? } {
                Fate::Committed => {}
                Fate::RolledBack => rolled_back.push(prepared),
                Fate::Open if stretch.grown_at.elapsed() < LATE_AFTER => return Ok(Some(Obstacle::Ends(Step::Idle))),
                Fate::Open => {
                    let why =
                        format!("the XA transaction {} is prepared on the source, and has not ended", prepared.gtid);
                    let problems =
                        waiting.iter().flat_map(|need| need.problems(&stretch.tables[need.index], &why, false));
                    return Ok(Some(Obstacle::Holds(problems.collect())));
                }
            }
        }
        if !rolled_back.is_empty() {
            stretch.retain(|gtid| !rolled_back.iter().any(|prepared| is_of(prepared, gtid)));
        }
        Ok(None)
    }

    async fn write<S: Sink>(
        &mut self,
        stretch: Stretch,
        mut plans: Vec<Option<Plan>>,
        dispatcher: &mut Dispatcher<'_, S>,
    ) -> Result<()> {
        let (end, mut modes) = (stretch.end, self.job.shared.learned.get().modes);
        let ((rows, mut text), mut buffers) = (stretch.into_rows(), [Vec::new(), Vec::new()]);
        for (key, row) in rows {
            let Some(Plan { version, decoder, is_taken, cascades, held }) = &mut plans[key.table as usize] else {
                continue;
            };
            let [one, other] = &mut buffers;
            let (before, after) = (text.read(row.before, one), text.read(row.after, other));
            let mut image = |json: std::io::Result<Option<_>>| {
                let image =
                    json.map_err(Error::Spool)?.map(|json| decoder.image(json, row.fields.as_deref(), &mut modes));
                image.transpose().map_err(|why| refused(held, end, format!("{}: {why}", self.name_of(row.record))))
            };
            let (change, origin) = (RowChange { before: image(before)?, after: image(after)? }, version.origin(end, 0));
            let caused = cascades.as_ref().map(|cascades| cascades.of(&change)).unwrap_or_default();
            // A cascade may have voided it.
            if *is_taken && (cascades.is_none() || dispatcher.delivery.copies.has(&version.table)) {
                dispatcher.delivery.sink.write(&origin, change).await.map_err(failed::<S>)?;
            }
            if let Some(cascades) = cascades.as_mut().filter(|_| !caused.is_empty()) {
                dispatcher.cascade(cascades, caused, self.lane, (&origin, None), &self.feed).await?;
            }
        }
        self.job.shared.learn(Learned { modes, ..Learned::default() });
        Ok(())
    }

    fn name_of(&self, (partition, offset): (usize, i64)) -> String {
        format!("the record at {}, offset {offset} cannot be read", self.partitions.names()[partition])
    }
}

/// Why a stretch is not delivered now.
enum Obstacle {
    Ends(Step),
    Holds(Vec<Problem>),
}
