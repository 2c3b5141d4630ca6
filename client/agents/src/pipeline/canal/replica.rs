//! The target, with what it has: its progress, the tables that are held, and those that a filter has left out.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_change::{Progress, Table, same_name};
use ddlgate_mysql::sink::{self, Epoch, ProgressStore, Target, TargetSession, definition};

use super::Job;
use crate::{
    Error,
    pipeline::{
        entries,
        holds::{Cause, Holds, Lane},
        place::{Point, all_of},
    },
    storage::error::Result,
};

/// The kind of the entries that say through which point the target has a table that is left out.
const LEFT_OUT: &str = "left-out";
/// That of the entry with the commit-ts at which the target was seeded.
const START: &str = "start-ts";

/// All its names are the upstream's, folded. After a failure of the connection, open it again.
pub(super) struct Replica<'a> {
    pub job: &'a Job<'a>,
    pub target: Target,
    pub store: ProgressStore,
    /// The connection for rows and for the progress.
    pub session: TargetSession,
    pub holds: Holds,
    epoch: Epoch,
    /// With the entries that have changed since the last commit.
    progress: Progress,
    left_out: BTreeMap<Table, Point>,
}

impl Job<'_> {
    /// Whether the filter takes a table, or with an empty name a database.
    pub fn admits(&self, name: &Table) -> bool {
        let filter = &self.options.filter;
        if name.name.is_empty() { filter.admits_some_of(&name.database) } else { filter.admits(name) }
    }

    /// The target's name for a table, or with an empty name for a database. What no route changes keeps its letter case.
    pub fn route(&self, table: &Table) -> Table {
        let routed = self.routes.table(table);
        let spelled = |own: &str, routed: String| if same_name(own, &routed) { own.into() } else { routed };
        Table::new(spelled(&table.database, routed.database), spelled(&table.name, routed.name))
    }
}

impl<'a> Replica<'a> {
    /// Fences every other process on the target, and reads the progress.
    pub async fn open(job: &'a Job<'a>) -> Result<Self> {
        let zone = &job.topics.changefeed.time_zone;
        // While the zone is not given, nothing that depends on it is applied.
        let target = Target::open(job.target, if zone.is_empty() { "+00:00" } else { zone }).await?;
        if target.dialect == ddlgate_sql::Dialect::TiDb {
            return Err(Error::Config("the target is TiDB; give a MySQL or MariaDB".into()).into());
        }
        job.options.conditions.set_target(&target.version, &job.options.filter);
        let mut session = target.connect().await?;
        let store =
            Epoch::store(&mut session, job.progress_database, (&job.options.feed, job.tier)).await?.ignoring_case(true);
        session.close().await;
        let mut session = Epoch::connection(&target, &store, 1).await?;
        let (epoch, mut progress) = Epoch::take(&mut session, &store).await?;
        let (stored, mut holds) = (std::mem::take(&mut progress.tables), Holds::default());
        holds.load(&stored)?;
        let left_out = entries::read::<(String, String), Point>(&stored, LEFT_OUT)?.into_iter();
        let left_out = left_out.map(|((database, name), point)| (Table::new(database, name), point)).collect();
        let mut replica = Self { job, target, store, session, holds, epoch, progress, left_out };
        replica.take_start(entries::read::<(), u64>(&stored, START)?.pop().map(|(_, start)| start))?;
        replica.take_in_new_tables();
        Ok(replica)
    }

    fn take_start(&mut self, stored: Option<u64>) -> Result<()> {
        let Some(wanted) = self.job.topics.changefeed.start_ts.filter(|wanted| Some(*wanted) != stored) else {
            return Ok(());
        };
        if self.progress.position > 0 {
            return Err(Error::UnfitProgress(format!(
                "--start-ts is {wanted}, but the tier began on this target at {}. If the target was seeded anew, give a \
                 new --tier",
                stored.unwrap_or(0)
            ))
            .into());
        }
        (self.progress.position, self.progress.ddls) = all_of(wanted);
        entries::write(&mut self.progress.tables, START, &(), Some(&wanted));
        Ok(())
    }

    /// The tables that an earlier run's filter left out become one hold, whose reader takes the topics from their beginning.
    fn take_in_new_tables(&mut self) {
        let mut new = Vec::from_iter(self.left_out.clone().into_iter().filter(|(name, _)| self.job.admits(name)));
        new.sort_by_key(|(_, since)| *since);
        let Some((first, since)) = new.first() else { return };
        let offsets = self.holds.offsets(Lane::Main).to_owned();
        self.holds.set_offsets(Lane::Main, String::new());
        self.holds.begin(&[first.clone()].into(), *since, None, Cause::Behind);
        self.holds.set_offsets(Lane::Main, offsets);
        for (name, since) in &new {
            self.holds.assign(Lane::Main, &[first.clone(), name.clone()].into(), *since, all_of(u64::MAX));
            self.note_left_out(name, None);
        }
    }

    /// Notes that a table gets nothing after a point, unless it has been left out since an earlier one.
    pub fn leave_out(&mut self, name: &Table, since: Point) {
        if self.left_out.get(name).is_none_or(|earlier| since < *earlier) {
            self.note_left_out(name, Some(since));
        }
    }

    /// Nothing that was left out of a dropped database is of use any more.
    pub fn forget_database(&mut self, dropped: &Table, point: Point) {
        let within = self.left_out.iter().filter(|(name, since)| name.database == dropped.database && **since < point);
        BTreeSet::from_iter(within.map(|(name, _)| name.clone()))
            .iter()
            .for_each(|name| self.note_left_out(name, None));
    }

    fn note_left_out(&mut self, name: &Table, since: Option<Point>) {
        entries::write(&mut self.progress.tables, LEFT_OUT, &(&name.database, &name.name), since.as_ref());
        match since {
            Some(since) => self.left_out.insert(name.clone(), since),
            None => self.left_out.remove(name),
        };
    }

    /// How far a reader's tables have got.
    pub fn point(&self, lane: Lane) -> Point {
        let main = (self.progress.position, self.progress.ddls);
        match lane {
            Lane::Main => main,
            Lane::CatchUp(id) => self.holds.get(id).map_or(main, |hold| hold.at),
        }
    }

    /// Commits what the session has written, with which a reader's tables have everything through a point.
    pub async fn commit(&mut self, lane: Lane, point: Point) -> sink::Result<()> {
        match lane {
            Lane::Main => (self.progress.position, self.progress.ddls) = self.point(lane).max(point),
            Lane::CatchUp(id) => self.holds.advance(id, point, None),
        }
        self.holds.take_changes(&mut self.progress.tables);
        self.epoch.commit(&mut self.session, &self.progress).await?;
        self.progress.tables.clear();
        Ok(())
    }

    /// Whether the target has a table or a view in the place of this one of the upstream.
    pub async fn has(&mut self, table: &Table) -> sink::Result<bool> {
        Ok(definition(&mut self.session, &self.job.route(table)).await?.is_some())
    }
}
