//! The work that has failed, and when it is tried again.

use std::{
    collections::HashMap,
    fmt,
    time::{Duration, Instant},
};

use ddlgate_change::{Table, printable};
use ddlgate_client::{Backoff, Condition, ConditionKind};
use ddlgate_mysql::{qualified, sink::without_values};

use crate::{conditions::PATIENCE, storage::error::Result};

/// An ALTER can fail after an hour, and should not then take all of the target's time. The same goes for a search
/// of old files for a late row.
const LONGEST_PAUSE_OF_SLOW_WORK: Duration = Duration::from_secs(600);
/// Rows go on from their last commit.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A file that is being written holds its table for less than this.
const NEEDS_PERSON_AFTER: Duration = Duration::from_secs(10);
const HOLDS_REPORTED: usize = 20;

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum Subject {
    Directory,
    /// Folded.
    Table(Table),
    Ddl {
        position: u64,
        ordinal: u32,
    },
}

impl Subject {
    pub fn is_ddl(&self) -> bool {
        matches!(self, Self::Ddl { .. })
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Directory => write!(f, "the feed"),
            Self::Table(table) => write!(f, "the table {}", qualified(table)),
            Self::Ddl { position, .. } => write!(f, "the DDL at {position}"),
        }
    }
}

struct Hold {
    message: String,
    /// Only other options can end it.
    is_final: bool,
    is_outage: bool,
    since: Instant,
    /// It says when the hold is worth another warning.
    backoff: Backoff,
    /// A round may find that the cause is gone.
    awaits_round: bool,
    not_before: Instant,
}

#[derive(Default)]
pub(super) struct Holds {
    failed: HashMap<Subject, Hold>,
    /// The tables with a DDL that the tier cannot run, and why.
    barred: HashMap<Table, String>,
}

impl Holds {
    pub fn len(&self) -> usize {
        self.failed.len() + self.barred.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The pause before the next attempt is as long as this one took.
    pub fn note(&mut self, subject: Subject, outcome: Result<()>, took: Duration) {
        let (before, now) = (self.failed.remove(&subject), Instant::now());
        let Err(error) = outcome else {
            before.inspect(|_| tracing::info!("{} goes on", printable(&subject.to_string())));
            return;
        };
        let message = printable(&format!("{subject} is held: {error}"));
        let (since, mut backoff) = before.map_or_else(|| (now, Backoff::new()), |hold| (hold.since, hold.backoff));
        if backoff.is_news(&message) {
            tracing::warn!("{message}");
        }
        let is_slow = subject.is_ddl() || error.is_stale();
        let longest = if is_slow { LONGEST_PAUSE_OF_SLOW_WORK } else { LONGEST_PAUSE };
        let is_final = error.is_ambiguous();
        let is_outage = error.is_outage();
        let not_before = now + took.min(longest);
        self.failed
            .insert(subject, Hold { message, is_final, is_outage, since, backoff, awaits_round: true, not_before });
    }

    pub fn after_round(&mut self, obstacles: impl Iterator<Item = (Table, String)>) {
        self.failed.values_mut().for_each(|hold| hold.awaits_round = false);
        let before = std::mem::take(&mut self.barred);
        for (table, cause) in obstacles {
            let message = printable(&format!("{} is held: {cause}", Subject::Table(table.clone())));
            if !before.contains_key(&table) && !self.barred.contains_key(&table) {
                tracing::warn!("{message}");
            }
            self.barred.entry(table).or_insert(message);
        }
    }

    /// Forgets all but the feed's own hold and those of these tables.
    pub fn keep_only(&mut self, is_kept: impl Fn(&Table) -> bool) {
        self.failed.retain(|subject, _| match subject {
            Subject::Directory => true,
            Subject::Table(table) => is_kept(table),
            Subject::Ddl { .. } => false,
        });
    }

    pub fn bars(&self, table: &Table) -> bool {
        self.barred.contains_key(table)
    }

    pub fn allows(&self, subject: &Subject) -> bool {
        let is_due = |hold: &Hold| !hold.is_final && !hold.awaits_round && Instant::now() >= hold.not_before;
        self.failed.get(subject).is_none_or(is_due) && !matches!(subject, Subject::Table(table) if self.bars(table))
    }

    /// The first by name, and how many more there are.
    pub fn conditions(&self) -> Vec<Condition> {
        let failed = self.failed.iter().map(|(subject, hold)| (subject.to_string(), &hold.message, hold.is_outage));
        let barred =
            self.barred.iter().map(|(table, message)| (Subject::Table(table.clone()).to_string(), message, false));
        let mut all: Vec<_> = failed.chain(barred).collect();
        all.sort_unstable();
        let held = |subject: &str, cause: String, is_outage: bool| {
            let cure = "The agent's log has the whole message. It tries again by itself.";
            let patience = if is_outage { PATIENCE } else { NEEDS_PERSON_AFTER };
            Condition::new(ConditionKind::TableHeld, cause, cure).about(subject).needing_person_after(patience)
        };
        let (first, rest) = all.split_at(all.len().min(HOLDS_REPORTED));
        let first = first.iter().map(|(subject, message, is_outage)| {
            held(subject, format!("The work on {}.", without_values(message)), *is_outage)
        });
        let are_outages = rest.iter().all(|(.., is_outage)| *is_outage);
        let more = (!rest.is_empty()).then(|| held("the rest", format!("{} more are held.", rest.len()), are_outages));
        first.chain(more).collect()
    }

    pub fn final_cause(&self) -> Option<String> {
        self.failed.values().find(|hold| hold.is_final).map(|hold| hold.message.clone())
    }

    pub fn first_cause(&self) -> Option<String> {
        let oldest = self.failed.values().min_by_key(|hold| hold.since).map(|hold| &hold.message);
        oldest.or(self.barred.values().min()).cloned()
    }
}
