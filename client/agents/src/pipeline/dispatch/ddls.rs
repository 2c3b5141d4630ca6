//! Takes each DDL and gap to the sink once the coordinator has released it, or holds its tables.

use std::{collections::BTreeSet, time::Duration};

use ddlgate_binlog::transaction::Ended;
use ddlgate_change::{Fault, Fit, Sink, Statement};
use ddlgate_client::Table;
use ddlgate_sql::{Claims, Namespace};

use super::{Dispatcher, Flow, effects::Effects};
use crate::{
    Error,
    error::Result,
    pipeline::{
        catalog::Move,
        delivery::{failed, fault_of},
        feed::Feed,
        holds::{Assignment, Cause, Lane},
        order::Ddl,
        snapshot::drop_if_left_over,
        source::Source,
        tier::Release,
    },
    shell,
};

const WARN_EVERY: Duration = Duration::from_secs(30);

/// A DDL that a reader has reached.
pub(super) struct Reached<'a> {
    pub ddl: Ddl,
    /// Empty for a gap, and for a statement that is not understood.
    pub claims: Claims,
    /// What it has changed in the catalog.
    pub moves: Vec<Move>,
    /// The transaction that has it or follows it, if the reader has that in hand.
    ended: Option<&'a Ended>,
}

impl<S: Sink> Dispatcher<'_, S> {
    /// Takes the DDLs and gaps up to a position.
    pub async fn take_ddls<'r>(
        &mut self,
        reader: &mut impl Source<'r>,
        lane: Lane,
        through: u64,
        ended: Option<&Ended>,
    ) -> Result<Flow> {
        self.take_while(reader, lane, ended, |ddl| ddl.position <= through).await
    }

    /// Takes only the next one.
    pub async fn take_next_ddl<'r>(&mut self, reader: &mut impl Source<'r>, lane: Lane) -> Result<Flow> {
        let next = reader.feed().order.next().map(Ddl::point);
        self.take_while(reader, lane, None, |ddl| Some(ddl.point()) == next).await
    }

    /// As [`Self::take_ddls`], but only up to the first that is no gap.
    pub async fn take_gaps<'r>(
        &mut self,
        reader: &mut impl Source<'r>,
        lane: Lane,
        through: u64,
        ended: Option<&Ended>,
    ) -> Result<Flow> {
        let passed = reader.position();
        self.take_while(reader, lane, ended, |ddl| ddl.position <= if ddl.gap.is_some() { through } else { passed })
            .await
    }

    async fn take_while<'r>(
        &mut self,
        reader: &mut impl Source<'r>,
        lane: Lane,
        ended: Option<&Ended>,
        is_due: impl Fn(&Ddl) -> bool,
    ) -> Result<Flow> {
        while let Some(point @ (position, _)) = reader.feed().order.next().filter(|ddl| is_due(ddl)).map(Ddl::point) {
            reader.feed_mut().0.advance_catalog(position - 1).await?;
            if point > self.delivery.point(lane) {
                self.begin(reader).await?;
            }
            let feed = reader.feed_mut().0;
            let Some(ddl) = feed.order.take_next() else { break };
            let moves = feed.advance_catalog(position).await?;
            if !ddl.is_understood {
                feed.catalog.move_to(feed.catalog.position).await?;
            }
            let claims = ddl.gap.is_none().then(|| feed.naming.claims(&ddl.statement.to_wire())).flatten();
            let reached = Reached { ddl, claims: claims.unwrap_or_default(), moves, ended };
            if self.take_ddl(reader, lane, reached).await? == Flow::Stop {
                return Ok(Flow::Stop);
            }
        }
        Ok(Flow::Go)
    }

    async fn take_ddl<'r>(&mut self, reader: &mut impl Source<'r>, lane: Lane, reached: Reached<'_>) -> Result<Flow> {
        let (ddl, names) = (&reached.ddl, reached.names(reader.feed()));
        let lacks_it = |table: &Table| self.delivery.holds.point_of(table).is_some_and(|own| own < ddl.point());
        let is_had = ddl.point() <= self.delivery.point(lane);
        if is_had || names.is_empty() && !reached.concerns_another_object(reader.feed()) {
            if lane == Lane::Main && !names.iter().any(lacks_it) {
                self.tier.defer(ddl);
            }
            return Ok(Flow::Go);
        }
        if ddl.gap.is_some() {
            match self.tier.ask(ddl, Duration::ZERO).await? {
                Release::Gap => self.take_gap(ddl, &names)?,
                Release::Skip => {}
                Release::Apply(_) | Release::Wait(_) => return self.take_in_turn(reader, lane, &reached, names).await,
            }
            self.tier.defer(ddl);
            return Ok(Flow::Go);
        }
        self.take_in_turn(reader, lane, &reached, names).await
    }

    /// A snapshot mends whatever a gap has done.
    fn take_gap(&mut self, ddl: &Ddl, tables: &BTreeSet<Table>) -> Result<()> {
        let (Some(gap), Ddl { position, ordinal, .. }) = (&ddl.gap, ddl) else { return Ok(()) };
        let cause = gap.cause.trim_end_matches('.').replace(char::is_control, " ");
        if self.delivery.copies.takes_snapshots() {
            let why = format!("the feed has a gap at position {position}: {cause}");
            tables.iter().for_each(|table| self.delivery.copies.void(table, &why));
            return Ok(());
        }
        let table = gap.tables.as_ref().and(tables.first()).map_or("any table".into(), ToString::to_string);
        let cure = match self.tier.name() {
            "" => "begin anew, or with --after and that position".into(),
            tier => format!("run `{}` and start again", shell::ddl_skip(&self.options.feed, tier, *position, *ordinal)),
        };
        Err(Error::StuckAtEvent(format!(
            "stopped at the gap at position {position}, which may have changed {table}: {cause}. Check or reload what has \
             taken these rows, then {cure}"
        )))
    }

    async fn take_in_turn<'r>(
        &mut self,
        reader: &mut impl Source<'r>,
        lane: Lane,
        reached: &Reached<'_>,
        names: BTreeSet<Table>,
    ) -> Result<Flow> {
        let ddl = &reached.ddl;
        let before =
            reached.ended.map(|ended| &ended.before).or(reader.at()).or(reader.place().gtids.as_ref()).cloned();
        match self.delivery.holds.assign(lane, &names, ddl.before(), ddl.point()) {
            Assignment::Mine => {}
            Assignment::Others => {
                return self.delivery.advance(lane, ddl.point(), before.as_ref()).await.map(|()| Flow::Go);
            }
            Assignment::Merged => return Ok(Flow::Stop),
        }
        self.delivery.advance(lane, ddl.before(), before.as_ref()).await?;
        // The main reader has given the sink every row up to here.
        if lane == Lane::Main {
            let own = reached.ended.map(|ended| &ended.after).filter(|after| after.position() == ddl.position);
            self.done = Some((ddl.position, own.or(before.as_ref()).cloned()));
        }
        for Move { table, .. } in reached.moves.iter().filter(|it| it.before.is_none() && names.contains(&it.table)) {
            drop_if_left_over(table, reader.feed(), ddl.position - 1, &mut self.delivery).await?;
        }
        // A statement commits by itself, so all before it must be durable. Any other sink is synced only for a wait.
        let mut has_promised = S::HOLDS_TABLES || self.delivery.sink.runs_statements();
        if has_promised {
            self.promise_before(reader, lane, reached).await?;
        }
        let mut wait = Duration::ZERO;
        let cause = loop {
            match self.tier.ask(ddl, wait).await? {
                // The sink is given nothing of a view, a trigger or the like that could hold up a table.
                Release::Wait(_) if S::HOLDS_TABLES && names.is_empty() => break None,
                Release::Wait(why) if S::HOLDS_TABLES => break Some(Cause::Unreleased(ddl.position, ddl.ordinal, why)),
                Release::Wait(_) if !std::mem::replace(&mut has_promised, true) => {
                    self.promise_before(reader, lane, reached).await?;
                    continue;
                }
                Release::Wait(why) => tracing::warn!("{why}"),
                Release::Apply(replacement) => break self.apply(reader, reached, &names, Some(replacement)).await?,
                Release::Skip | Release::Gap => break self.apply(reader, reached, &names, None).await?,
            }
            wait = WARN_EVERY;
        };
        match cause {
            Some(cause) if names.is_empty() => {
                tracing::warn!(ddl.position, "leaving out a DDL that changes no table: {cause:?}")
            }
            Some(cause) => {
                if self.hold(reader.feed(), lane, names, (ddl.before(), before.as_ref()), cause) == Flow::Stop {
                    return Ok(Flow::Stop);
                }
                return self.delivery.advance(lane, ddl.point(), None).await.map(|()| Flow::Go);
            }
            None => {}
        }
        self.tier.defer(ddl);
        self.delivery.advance(lane, ddl.point(), before.as_ref()).await.map(|()| Flow::Go)
    }

    /// Syncs the sink, and tells the coordinator that it has all that comes before a DDL.
    async fn promise_before<'r>(&mut self, reader: &impl Source<'r>, lane: Lane, reached: &Reached<'_>) -> Result<()> {
        self.delivery.sync().await?;
        // The catalog is past the DDL, and the states of the tables are not.
        if !S::STORES_TABLES && self.delivery.copies.changes != self.copies_reported {
            let catalog = &reader.feed().catalog;
            let moved = reached.moves.iter().filter_map(|moved| Some((&moved.table, moved.before?)));
            let others = catalog.tables().filter(|(table, _)| reached.moves.iter().all(|moved| moved.table != **table));
            self.tier.keep_complete(&self.delivery.copies.complete_among(moved.chain(others))).await?;
        }
        if lane == Lane::Main {
            let gtids = self.done.as_ref().and_then(|(_, gtids)| gtids.as_ref());
            self.tier.promise(reached.ddl.position, gtids, &self.delivery.holds).await?;
        }
        self.tier.mark(&self.delivery.holds, self.delivery.point(Lane::Main).0).await
    }

    /// MariaDB gives a table no name to which a foreign key refers that it does not fit. The DDL would have these tables
    /// snapshotted in any case, so they make way for its next try.
    async fn drop_orphans(&mut self, orphans: &[Table]) -> Result<()> {
        let takes_snapshots = self.delivery.copies.takes_snapshots();
        for table in orphans.iter().filter(|_| takes_snapshots) {
            self.delivery.copies.void(table, "its parent is renamed, and the sink lacks that");
            self.delivery.sync().await?;
            self.delivery.sink.drop_table(table).await.map_err(failed::<S>)?;
        }
        Ok(())
    }

    /// With `run`, which may hold an operator's statement, the sink is given the DDL. Says why it cannot take it now.
    async fn apply<'r>(
        &mut self,
        reader: &mut impl Source<'r>,
        reached: &Reached<'_>,
        names: &BTreeSet<Table>,
        run: Option<Option<Statement>>,
    ) -> Result<Option<Cause>> {
        let ddl = &reached.ddl;
        let Effects { mut change, states, orphans } = Effects::of(reached, reader, &self.delivery).await?;
        let is_unknown = !ddl.is_understood && matches!(run, Some(None));
        let has_shard = !change.tables.is_empty() && names.iter().any(|table| self.delivery.sink.merges(table));
        let is_given = run.is_some() || has_shard;
        if is_given {
            match run {
                Some(Some(statement)) => (change.statement, change.fit) = (statement, Fit::Replaced),
                Some(None) => {}
                None => change.fit = Fit::Skipped,
            }
            let writing = self.delivery.begin_transaction().await;
            if let Err(error) = self.delivery.sink.apply_ddl(&change).await.map_err(failed::<S>) {
                drop(writing);
                return match fault_of(&error) {
                    Some((Fault::Running, _)) => Ok(Some(Cause::Running(ddl.position, ddl.ordinal))),
                    Some((Fault::Hold { table: None, cause, .. }, text)) => {
                        tracing::warn!(ddl.position, "the DDL cannot be applied: {text}");
                        self.drop_orphans(&orphans).await?;
                        Ok(Some(Cause::Refused(None, format!("the DDL at position {} fails: {cause}", ddl.position))))
                    }
                    _ => Err(error),
                };
            }
        }
        for (table, copy) in states {
            self.delivery.copies.set(&table, copy);
            if is_given && self.delivery.sink.has_given_up(&table) {
                self.delivery
                    .copies
                    .void(&table, &format!("its group cannot follow the DDL at position {} otherwise", ddl.position));
            }
        }
        for table in names.iter().filter(|_| is_unknown) {
            self.delivery.copies.void(table, &format!("the DDL at position {} is not understood", ddl.position));
        }
        Ok(None)
    }
}

impl Reached<'_> {
    /// The sink's tables that it changes, and with an empty name the databases.
    fn names(&self, feed: &Feed) -> BTreeSet<Table> {
        let mut names = BTreeSet::new();
        match self.ddl.gap.as_ref().map(|gap| &gap.tables) {
            Some(Some(tables)) => {
                names.extend(tables.iter().map(|table| feed.naming.table(&table.database, &table.name)))
            }
            None if self.ddl.is_understood => {
                names.extend(self.claimed_tables(feed));
                names.extend(
                    self.moves.iter().filter(|moved| moved.before != moved.after).map(|moved| moved.table.clone()),
                );
            }
            // A gap on all tables concerns the sink even while it has none.
            _ => names.extend(feed.catalog.tables().map(|(table, _)| table.clone())),
        }
        names.retain(|table| feed.filter.admits(table));
        let databases = self.claims.changed_databases.iter().chain(&self.claims.dropped_databases);
        names.extend(databases.filter(|name| feed.filter.admits_some_of(name)).map(|name| feed.naming.table(name, "")));
        names
    }

    /// The tables, views and sequences that the statement says it changes.
    pub fn claimed_tables(&self, feed: &Feed) -> impl Iterator<Item = Table> {
        let tables = self.claims.changes.iter().filter(|object| object.namespace == Namespace::Table);
        tables.map(|object| feed.naming.table(&object.database, &object.name))
    }

    /// Whether it may change something of the sink's that is no table, such as a trigger.
    fn concerns_another_object(&self, feed: &Feed) -> bool {
        let may_be_anything = self.ddl.gap.as_ref().map_or(!self.ddl.is_understood, |gap| gap.tables.is_none());
        let mut others = self.claims.changes.iter().filter(|object| object.namespace != Namespace::Table);
        may_be_anything || others.any(|object| feed.filter.admits(&Table::new(&object.database, &object.name)))
    }
}
