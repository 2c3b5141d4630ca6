//! Why the snapshots of some tables do not go on, and when each is tried again.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_client::{Backoff, Table};
use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A read fails once or twice whenever a DDL overtakes it, which is no news.
const COUNTS_FROM: u32 = 3;
/// The sink refuses a range's rows only after it has taken them, so a delivery ends a failure no sooner than this.
const ENDS_AFTER: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(in crate::pipeline) struct Failures(BTreeMap<Table, Failure>);

pub(in crate::pipeline) struct Failure {
    pub cause: String,
    /// Whether it is expected to pass by itself.
    pub passes: bool,
    count: u32,
    backoff: Backoff,
    retry_at: Instant,
    /// When a range was first delivered after it.
    delivered_at: Option<Instant>,
}

impl Failure {
    fn has_ended(&self) -> bool {
        self.delivered_at.is_some_and(|at| at.elapsed() >= ENDS_AFTER)
    }

    fn counts(&self) -> bool {
        self.count >= COUNTS_FROM && !self.has_ended()
    }
}

impl Failures {
    pub fn note(&mut self, table: &Table, cause: String, passes: bool) {
        let (count, mut backoff) = match self.0.remove(table).filter(|earlier| !earlier.has_ended()) {
            Some(earlier) => (earlier.count.saturating_add(1), earlier.backoff),
            None => (1, Backoff::between(FIRST_PAUSE, LONGEST_PAUSE)),
        };
        let retry_at = Instant::now() + backoff.take_pause();
        self.0.insert(table.clone(), Failure { cause, passes, count, backoff, retry_at, delivered_at: None });
    }

    pub fn note_delivery(&mut self, table: &Table) {
        self.0.get_mut(table).into_iter().for_each(|failure| _ = failure.delivered_at.get_or_insert_with(Instant::now));
    }

    /// Forgets those that have ended, and those of tables that no longer exist.
    pub fn tidy(&mut self, exists: impl Fn(&Table) -> bool) {
        self.0.retain(|table, failure| exists(table) && !failure.has_ended());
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
