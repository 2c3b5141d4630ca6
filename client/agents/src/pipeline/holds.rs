//! The tables that stand still while the others go on.
//!
//! The main reader leaves out a held table's changes. A hold has one or more tables and a place in the log. At its
//! release a second reader takes the log from there for those tables alone, until it stands where the main reader does.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use ddlgate_binlog::GtidPosition;
use ddlgate_client::{Backoff, Table};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::{entries, place::Point};
use crate::error::Result;

const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Each try opens the source's log anew, for which the source scans a file of it.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// Which reader is at work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Main,
    /// The second reader, for the hold with this id.
    CatchUp(u32),
}

/// Why tables are held.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Cause {
    /// Nothing is known to be in the way, as after a restart.
    #[default]
    Behind,
    /// The sink still runs the DDL with this position and ordinal.
    Running(u64, u32),
    /// The sink builds the indexes that a snapshot has deferred.
    Indexing,
    /// The coordinator does not release the DDL with this position and ordinal, and says why.
    Unreleased(u64, u32, String),
    /// The sink cannot apply a change of this table, or a DDL, and says why.
    Refused(Option<Table>, String),
}

/// Which reader delivers a change that concerns several tables.
#[derive(PartialEq)]
pub(super) enum Assignment {
    Mine,
    Others,
    /// Two holds have become one, which begins at the earlier place.
    Merged,
}

/// The fields that are not skipped are stored with the sink's progress, and are part of the format.
#[derive(Serialize, Deserialize)]
pub(super) struct Hold {
    /// Its tables have everything through here.
    pub at: Point,
    /// That place or an earlier one, as the source spells it.
    gtids: String,
    /// What else its reader needs in order to begin there.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    offsets: String,
    #[serde(skip)]
    pub cause: Cause,
    /// The pauses between tries, while the sink refuses them.
    #[serde(skip)]
    backoff: Option<Backoff>,
    #[serde(skip)]
    pub retry_at: Option<Instant>,
}

/// A table may join a hold later than its first one.
#[derive(Serialize, Deserialize, Clone, Copy)]
struct Member {
    hold: u32,
    since: Point,
}

/// A table without a name stands for its database, whose DDLs wait.
#[derive(Default)]
pub(super) struct Holds {
    holds: BTreeMap<u32, Hold>,
    members: HashMap<Table, Member>,
    /// What the main reader needs, beside a position, in order to begin where it stands. A new hold takes it over.
    offsets: String,
    have_offsets_changed: bool,
    changed_holds: BTreeSet<u32>,
    changed_members: BTreeSet<Table>,
}

impl Lane {
    /// Whether it is this reader's job to deliver a table's change at a point that the reader has not passed.
    pub fn has(self, holds: &Holds, table: &Table, point: Point) -> bool {
        match self {
            Self::Main => !holds.has(table),
            Self::CatchUp(id) => {
                holds.members.get(table).is_some_and(|member| member.hold == id && member.since < point)
            }
        }
    }
}

impl Hold {
    pub fn gtids(&self) -> Option<GtidPosition> {
        self.gtids.parse().ok()
    }

    /// Whether it is not expected to go on by itself.
    pub fn is_stuck(&self) -> bool {
        matches!(self.cause, Cause::Unreleased(..) | Cause::Refused(..))
    }

    pub fn is_due(&self) -> bool {
        self.retry_at.is_none_or(|at| Instant::now() >= at)
    }
}

impl Holds {
    /// Goes back to what is stored, and keeps what it knows of the causes.
    pub fn load(&mut self, stored: &BTreeMap<String, String>) -> Result<()> {
        let mut former = std::mem::take(self).holds;
        for (id, hold) in entries::read::<u32, Hold>(stored, "hold")? {
            let (cause, backoff, retry_at) =
                former.remove(&id).map(|it| (it.cause, it.backoff, it.retry_at)).unwrap_or_default();
            self.holds.insert(id, Hold { cause, backoff, retry_at, ..hold });
        }
        self.offsets = entries::read::<(), String>(stored, "offsets")?.pop().unwrap_or_default().1;
        let members = entries::read::<(String, String), Member>(stored, "held")?.into_iter();
        self.members = members.map(|((database, name), member)| (Table::new(database, name), member)).collect();
        Ok(())
    }

    /// What a reader of topics has noted of its place. It is empty at first.
    pub fn offsets(&self, lane: Lane) -> &str {
        match lane {
            Lane::Main => &self.offsets,
            Lane::CatchUp(id) => self.get(id).map_or("", |hold| &hold.offsets),
        }
    }

    /// They are stored with the next commit.
    pub fn set_offsets(&mut self, lane: Lane, offsets: String) {
        match lane {
            _ if offsets == self.offsets(lane) => {}
            Lane::Main => (self.offsets, self.have_offsets_changed) = (offsets, true),
            Lane::CatchUp(id) => {
                self.holds.entry(id).and_modify(|hold| hold.offsets = offsets);
                self.changed_holds.insert(id);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.holds.is_empty()
    }

    pub fn has(&self, table: &Table) -> bool {
        !self.members.is_empty() && self.members.contains_key(table)
    }

    pub fn get(&self, id: u32) -> Option<&Hold> {
        self.holds.get(&id)
    }

    /// The hold of a table, with its id.
    pub fn of(&self, table: &Table) -> Option<(u32, &Hold)> {
        let id = self.members.get(table)?.hold;
        Some((id, self.get(id)?))
    }

    pub fn all(&self) -> impl Iterator<Item = (u32, &Hold)> {
        self.holds.iter().map(|(id, hold)| (*id, hold))
    }

    pub fn tables_of(&self, id: u32) -> BTreeSet<Table> {
        self.members.iter().filter(|(_, member)| member.hold == id).map(|(table, _)| table.clone()).collect()
    }

    /// How far a table has got, if it is held.
    pub fn point_of(&self, table: &Table) -> Option<Point> {
        let member = self.members.get(table)?;
        Some(self.holds.get(&member.hold).map_or(member.since, |hold| hold.at.max(member.since)))
    }

    /// For a change that must reach all these tables at once. If one of them is held, all are from `before` on.
    pub fn assign(&mut self, lane: Lane, tables: &BTreeSet<Table>, before: Point, point: Point) -> Assignment {
        let lacks_it = |table: &&Table| self.point_of(table).is_some_and(|own| own < point);
        let holds: BTreeSet<u32> = tables.iter().filter(lacks_it).map(|table| self.members[table].hold).collect();
        match (lane, holds.first()) {
            (Lane::Main, None) => Assignment::Mine,
            (Lane::Main, Some(id)) => {
                self.join(*id, tables, before);
                Assignment::Others
            }
            (Lane::CatchUp(id), _) if !holds.contains(&id) => Assignment::Others,
            (Lane::CatchUp(_), _) if holds.len() == 1 => Assignment::Mine,
            (Lane::CatchUp(id), _) => {
                holds.into_iter().filter(|other| *other != id).for_each(|other| self.merge(other, id));
                Assignment::Merged
            }
        }
    }

    /// Holds those of the tables that are not held yet, which have everything through `at`.
    pub fn begin(&mut self, tables: &BTreeSet<Table>, at: Point, gtids: Option<&GtidPosition>, cause: Cause) {
        let id = self.insert(at, gtids.map(ToString::to_string).unwrap_or_default(), self.offsets.clone());
        self.join(id, tables, at);
        self.stop(id, cause);
    }

    /// Gives those of a hold's tables that are among these a hold of their own at the same place, so that the others can go
    /// on. Says whether any of those stands there.
    pub fn split(&mut self, id: u32, tables: &BTreeSet<Table>, cause: Cause) -> bool {
        let Some(Hold { at, gtids, offsets, .. }) = self.get(id) else { return false };
        let (at, gtids, offsets) = (*at, gtids.clone(), offsets.clone());
        let (leaving, staying): (Vec<_>, Vec<_>) = self.tables_of(id).into_iter().partition(|it| tables.contains(it));
        if !staying.iter().any(|table| !table.name.is_empty() && self.members[table].since <= at) {
            return false;
        }
        let new = self.insert(at, gtids, offsets);
        for table in leaving {
            self.members.entry(table.clone()).and_modify(|member| member.hold = new);
            self.changed_members.insert(table);
        }
        self.stop(new, cause);
        true
    }

    /// Returns the id of a new hold without tables.
    fn insert(&mut self, at: Point, gtids: String, offsets: String) -> u32 {
        let id = self.holds.last_key_value().map_or(1, |(last, _)| last + 1);
        self.holds.insert(id, Hold { at, gtids, offsets, cause: Cause::Behind, backoff: None, retry_at: None });
        self.changed_holds.insert(id);
        id
    }

    /// Notes why a hold's tables cannot go on, and when to try again.
    pub fn stop(&mut self, id: u32, cause: Cause) {
        let Some(hold) = self.holds.get_mut(&id) else { return };
        // Whether another cause has ended can be asked at little cost.
        let pause = match cause {
            Cause::Refused(..) => {
                hold.backoff.get_or_insert_with(|| Backoff::between(FIRST_PAUSE, LONGEST_PAUSE)).take_pause()
            }
            Cause::Unreleased(..) | Cause::Behind => FIRST_PAUSE,
            Cause::Running(..) | Cause::Indexing => Duration::ZERO,
        };
        hold.backoff.take_if(|_| !matches!(cause, Cause::Refused(..)));
        (hold.cause, hold.retry_at) = (cause, Some(Instant::now() + pause));
    }

    /// Notes that a hold's tables have worked for a while without a fault.
    pub fn note_progress(&mut self, id: u32) {
        self.holds.entry(id).and_modify(|hold| hold.cause = Cause::Behind);
    }

    pub fn advance(&mut self, id: u32, to: Point, gtids: Option<&GtidPosition>) {
        if let Some(hold) = self.holds.get_mut(&id).filter(|hold| hold.at < to) {
            hold.at = to;
            gtids.inspect(|gtids| hold.gtids = gtids.to_string());
            self.changed_holds.insert(id);
        }
    }

    /// Gives its tables back to the main reader.
    pub fn end(&mut self, id: u32) {
        for table in self.tables_of(id) {
            self.members.remove(&table);
            self.changed_members.insert(table);
        }
        self.holds.remove(&id);
        self.changed_holds.insert(id);
    }

    fn join(&mut self, hold: u32, tables: &BTreeSet<Table>, since: Point) {
        for table in tables {
            if !self.members.contains_key(table) {
                self.members.insert(table.clone(), Member { hold, since });
                self.changed_members.insert(table.clone());
            }
        }
    }

    fn merge(&mut self, from: u32, into: u32) {
        for table in self.tables_of(from).into_iter().chain(self.tables_of(into)) {
            let since = self.point_of(&table).unwrap_or_default();
            self.members.insert(table.clone(), Member { hold: into, since });
            self.changed_members.insert(table);
        }
        if let (Some(other), Some(hold)) = (self.holds.remove(&from), self.holds.get_mut(&into))
            && other.at < hold.at
        {
            *hold = other;
        }
        self.changed_holds.extend([from, into]);
    }

    pub fn has_changed(&self) -> bool {
        self.have_offsets_changed || !self.changed_holds.is_empty() || !self.changed_members.is_empty()
    }

    /// Adds the entries that have changed since the last call.
    pub fn take_changes(&mut self, changes: &mut BTreeMap<String, String>) {
        if std::mem::take(&mut self.have_offsets_changed) {
            entries::write(changes, "offsets", &(), Some(&self.offsets));
        }
        for id in std::mem::take(&mut self.changed_holds) {
            entries::write(changes, "hold", &id, self.holds.get(&id));
        }
        for table in std::mem::take(&mut self.changed_members) {
            entries::write(changes, "held", &(&table.database, &table.name), self.members.get(&table));
        }
    }
}
