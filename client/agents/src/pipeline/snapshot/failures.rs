//! Why the snapshots of some tables do not go on, and when each is tried again.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_client::{Backoff, Table};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A read fails once or twice whenever a DDL overtakes it, which is no news.
const COUNTS_FROM: u32 = 3;

#[derive(Default)]
pub(in crate::pipeline) struct Failures(BTreeMap<Table, Failure>);

pub(in crate::pipeline) struct Failure {
    pub cause: String,
    /// Whether it is expected to pass by itself.
    pub passes: bool,
    count: u32,
    backoff: Backoff,
    retry_at: Instant,
}

impl Failure {
    fn counts(&self) -> bool {
        self.count >= COUNTS_FROM
    }
}

impl Failures {
    pub fn note(&mut self, table: &Table, cause: String, passes: bool) {
        let (count, mut backoff) = match self.0.remove(table) {
            Some(earlier) => (earlier.count.saturating_add(1), earlier.backoff),
            None => (1, Backoff::between(FIRST_PAUSE, LONGEST_PAUSE)),
        };
        let retry_at = Instant::now() + backoff.take_pause();
        self.0.insert(table.clone(), Failure { cause, passes, count, backoff, retry_at });
    }

    /// Whether the table's last try failed for a cause that may still be there.
    pub fn may_repeat(&self, table: &Table) -> bool {
        self.0.get(table).is_some_and(|failure| !failure.passes)
    }

    pub fn end(&mut self, table: &Table) {
        self.0.remove(table);
    }

    /// Forgets those of tables that no longer exist.
    pub fn tidy(&mut self, exists: impl Fn(&Table) -> bool) {
        self.0.retain(|table, _| exists(table));
    }

    pub fn may_try(&self, table: &Table) -> bool {
        self.0.get(table).is_none_or(|failure| Instant::now() >= failure.retry_at)
    }

    /// The table's failure, if it has come often enough to be told of.
    pub fn of(&self, table: &Table) -> Option<&Failure> {
        self.0.get(table).filter(|failure| failure.counts())
    }

    /// All such failures.
    pub fn all(&self) -> impl Iterator<Item = (&Table, &Failure)> {
        self.0.iter().filter(|(_, failure)| failure.counts())
    }
}
