//! Reads a source's definitions as they are at one position, without a lock.
//!
//! Each is read between two readings of the log's end. It holds at a position if the log has no DDL on it anywhere
//! between that position and those two. What does not hold is read again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use ddlgate_binlog::{
    GtidPosition,
    source::{Source, Stream, end_of_log},
};
use ddlgate_change::for_parser;
use ddlgate_client::Table;
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::dictionary::{Dictionary, Shown};
use tokio::time::Instant;

use super::touches::{Name, Touches};
use crate::definition::{self, Found};
use crate::{
    Error,
    error::Result,
    producer::{
        Options,
        reader::{Change, Entry, Reader},
        resume_point::ResumePoint,
    },
};

/// How long DDLs may keep some table changing before the others go ahead without it.
const PATIENCE: Duration = Duration::from_secs(10);
/// A table under constant DDL keeps a definition for about a millisecond. A burst of readings catches several of each
/// such table, so that there is a position at which one of each holds.
const READINGS_PER_BURST: usize = 64;

pub(super) struct Snapshot {
    dictionary: Dictionary,
    pub touches: Touches,
    /// Each name that exists or that a DDL named. It has no reading while it is locked.
    readings: BTreeMap<Name, Vec<Reading>>,
    /// `touches` has every DDL from where the snapshot began up to here.
    pub end: GtidPosition,
    log: Option<(Stream, Reader)>,
    left_out: BTreeSet<Name>,
}

struct Reading {
    after: u64,
    through: u64,
    found: Found,
    parents: Vec<Name>,
}

/// What holds at one position.
#[derive(Default)]
pub(super) struct Definitions {
    pub server_version: String,
    /// Databases come before their tables.
    pub statements: Vec<(Name, Arc<str>)>,
    pub views: Vec<Name>,
    pub unreadable: Vec<(Name, String)>,
    /// Those that were locked, or that a DDL changed since.
    pub unsettled: Vec<Name>,
}

impl Snapshot {
    /// Reads every name but those to leave out. `after` is at or before the end of the log.
    pub async fn take(
        options: &Options,
        dictionary: Dictionary,
        after: GtidPosition,
        left_out: BTreeSet<Name>,
    ) -> Result<Self> {
        let touches = Touches::new(for_parser(dictionary.dialect), dictionary.ignores_name_case);
        let mut snapshot = Self { dictionary, touches, readings: BTreeMap::new(), end: after, log: None, left_out };
        // A listing can miss a table that an ALTER or RENAME is moving just then, and the log may not have that yet.
        for _ in 0..2 {
            let mut names = snapshot.list().await?;
            names.retain(|name| !snapshot.left_out.contains(name) && !snapshot.readings.contains_key(name));
            snapshot.read(&names).await?;
        }
        snapshot.follow_log(options).await?;
        Ok(snapshot)
    }

    /// Reads again until there is a position at which all holds, or all that can be had. Returns that position.
    pub async fn settle(&mut self, options: &Options) -> Result<GtidPosition> {
        let began = Instant::now();
        let mut names = self.unsettled_at(&self.end, self.readings.keys());
        let mut best = (names.len(), self.end.clone());
        while best.0 > 0 && began.elapsed() < PATIENCE {
            let mut candidates = Vec::new();
            if names.len() > READINGS_PER_BURST {
                self.read(&names).await?;
            } else {
                let mut locked = BTreeSet::new();
                for name in names.iter().cycle().take(READINGS_PER_BURST) {
                    if !locked.contains(name) {
                        match self.read(std::slice::from_ref(name)).await? {
                            (at, 0) => candidates.push(at),
                            _ => drop(locked.insert(name)),
                        }
                    }
                }
                // What holds a table for seconds, as a CREATE TABLE … SELECT does, may hold it for hours.
                if locked.len() == names.len() && best.0 == names.len() {
                    break;
                }
            }
            let earlier_end = self.end.position();
            self.follow_log(options).await?;
            // Nothing else differs from one of these positions to the next.
            let is_volatile = |name: &&Name| {
                [earlier_end, self.end.position()].iter().any(|at| self.holding(name, *at).is_none())
                    || self.touches.any_between(name, self.parents_of(name), earlier_end, self.end.position())
            };
            let volatile: Vec<&Name> = self.readings.keys().filter(is_volatile).collect();
            candidates.push(self.end.clone());
            candidates.dedup();
            for at in candidates {
                let count = self.unsettled_at(&at, volatile.iter().copied()).len();
                if count <= best.0 {
                    best = (count, at);
                }
            }
            names = self.unsettled_at(&self.end, volatile.into_iter());
        }
        Ok(best.1)
    }

    pub fn definitions_at(&self, position: u64) -> Definitions {
        let mut all = Definitions { server_version: self.dictionary.version.clone(), ..Definitions::default() };
        for name in self.readings.keys() {
            match self.holding(name, position).filter(|_| position <= self.end.position()) {
                Some(Found::Definition(sql)) => all.statements.push((name.clone(), sql.clone())),
                Some(Found::View) => all.views.push(name.clone()),
                Some(Found::Unreadable(why)) => all.unreadable.push((name.clone(), why.clone())),
                Some(Found::Nothing) => {}
                None => all.unsettled.push(name.clone()),
            }
        }
        all
    }

    fn holding(&self, name: &Name, at: u64) -> Option<&Found> {
        let holds = |reading: &&Reading| {
            !self.touches.any_between(name, &reading.parents, reading.after.min(at), reading.through.max(at))
        };
        self.readings[name].iter().rev().find(holds).map(|reading| &reading.found)
    }

    fn parents_of(&self, name: &Name) -> &[Name] {
        self.readings[name].last().map_or(&[], |reading| &reading.parents)
    }

    fn unsettled_at<'a>(&self, at: &GtidPosition, names: impl Iterator<Item = &'a Name>) -> Vec<Name> {
        names.filter(|name| self.holding(name, at.position()).is_none()).cloned().collect()
    }

    async fn list(&mut self) -> Result<Vec<Name>> {
        let mut names = Vec::new();
        for database in self.dictionary.databases().await? {
            names.push(self.touches.name(&database, ""));
            let tables = self.dictionary.names_in(&database).await?;
            names.extend(tables.iter().map(|table| self.touches.name(&database, table)));
        }
        Ok(names)
    }

    /// Returns the end of the log afterwards, and how many were locked.
    async fn read(&mut self, names: &[Name]) -> Result<(GtidPosition, usize)> {
        let after = self.end_of_log().await?.position();
        let mut all_found = Vec::new();
        for name in names {
            let found = definition::read(&mut self.dictionary, name).await?;
            let parents = match &found {
                Some(Found::Definition(sql)) => self.touches.parents_in(&name.0, sql),
                _ => Vec::new(),
            };
            all_found.push(found.map(|found| (found, parents)));
        }
        let held =
            self.held_among(all_found.iter().flatten().flat_map(|(_, parents)| parents).cloned().collect()).await?;
        for found in &mut all_found {
            found.take_if(|(_, parents)| parents.iter().any(|parent| held.contains(parent)));
        }
        let end = self.end_of_log().await?;
        let locked = all_found.iter().filter(|found| found.is_none()).count();
        for (name, found) in names.iter().zip(all_found) {
            let reading = found.map(|(found, parents)| Reading { after, through: end.position(), found, parents });
            // Most names have one reading, and a vector that is left to itself makes room for four.
            self.readings.entry(name.clone()).or_insert_with(|| Vec::with_capacity(1)).extend(reading);
        }
        Ok((end, locked))
    }

    /// A child shows a rename of or in its parent before the log has it, and only the parent is locked until then.
    async fn held_among(&mut self, parents: BTreeSet<Name>) -> Result<BTreeSet<Name>> {
        let mut held = BTreeSet::new();
        for parent in parents {
            if self.dictionary.show_table(&Table::new(&parent.0, &parent.1)).await? == Shown::Locked {
                held.insert(parent);
            }
        }
        Ok(held)
    }

    async fn end_of_log(&mut self) -> Result<GtidPosition> {
        let mut end = end_of_log(&mut self.dictionary.session).await?;
        // A domain that the source has deleted still counts in the feed's positions.
        for gtid in self.end.gtids() {
            if !end.gtids().any(|last| last.domain == gtid.domain) {
                end.raise_to(gtid).map_err(|invalid| Error::Server(ServerError::NotUnderstood(invalid.to_string())))?;
            }
        }
        Ok(end)
    }

    /// Takes in the DDLs up to the present end. The start of a two-phase ALTER changes nothing yet.
    async fn follow_log(&mut self, options: &Options) -> Result<()> {
        let end = self.end_of_log().await?;
        while !self.end.contains_all(&end) {
            let (stream, reader) = match &mut self.log {
                Some(log) => log,
                None => self.log.insert(open_log(options, &self.end).await?),
            };
            let entries = reader.read(&stream.next().await?);
            for entry in entries.map_err(|problem| problem.after(reader.at()))? {
                if let Entry::Logged { position, change, .. } = entry
                    && let Change::Ddl { ddl, .. } | Change::Commit { ddl, .. } = change
                {
                    self.touches.note(position, &ddl);
                }
            }
            if reader.at().position() > self.end.position() {
                self.end = reader.at().clone();
            }
        }
        for name in self.touches.names() {
            // A rename can put any table in the place of one that was left out.
            if !self.readings.contains_key(name) && (!self.left_out.contains(name) || self.touches.may_be_renamed(name))
            {
                self.readings.insert(name.clone(), Vec::new());
            }
        }
        Ok(())
    }
}

async fn open_log(options: &Options, after: &GtidPosition) -> Result<(Stream, Reader)> {
    let mut source = Source::connect(&options.source).await?;
    let reader =
        Reader::resume(&mut source, after, &ResumePoint { at: after.clone(), ..ResumePoint::default() }).await?;
    Ok((source.stream_after(after).await?, reader))
}
