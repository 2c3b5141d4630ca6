//! Is the orphan's worker really there? It does no I/O.
//!
//! The server does not say which GTID a worker runs, only its text. That is not enough: after a crash, people run the
//! same ALTER again, and crash recovery may log it again. Such a later statement is called a retry here.

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_change::fold_case;
use ddlgate_client::Statement;
use ddlgate_mysql::charsets;

use super::{
    retries::Retries,
    server::{Applier, Snapshot, Threads, Worker},
};

/// A healthy online ALTER locks its table for a moment too.
const STUCK_AFTER_MS: f64 = 1_000.0;
/// The server cuts a statement at 65,535 bytes.
const MAYBE_CUT_FROM_BYTES: usize = 65_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Gone,
    Running,
    /// Look again later.
    Unclear(&'static str),
}

impl Worker {
    pub fn is_stuck(&self) -> bool {
        self.lock_wait_ms.is_some_and(|ms| ms >= STUCK_AFTER_MS)
    }
}

impl Applier {
    pub fn is_drained(&self, applied: &GtidPosition) -> bool {
        self.has_run_its_relay_log || self.received.as_ref().is_some_and(|all| applied.contains_all(all))
    }
}

impl Threads {
    pub fn has_stuck_worker(&self) -> bool {
        self.workers.iter().any(Worker::is_stuck)
    }
}

impl Snapshot {
    /// The workers that may be running the statement.
    pub fn matching_workers(&self, statement: &Statement) -> Vec<&Worker> {
        let any_database = self.applier.as_ref().is_some_and(|applier| applier.rewrites_databases);
        let (wanted, database) = (skeleton(&statement.sql), fold_case(&statement.database));
        let has_text = |worker: &Worker| {
            let may_be_cut = worker.text.len() >= MAYBE_CUT_FROM_BYTES;
            let mut readings = charsets::readings(&worker.text, &statement.sql).map(|text| skeleton(&text));
            readings.any(|shown| if may_be_cut { wanted.starts_with(&shown) } else { wanted == shown })
        };
        let workers = self.threads.workers.iter();
        workers.filter(|worker| (any_database || fold_case(&worker.database) == database) && has_text(worker)).collect()
    }

    /// No DDL above this position can have begun: it waits for all before it, and must have arrived.
    /// `feed` tells which domains count, since a relay may have written in one of its own.
    pub fn horizon(&self, feed: Option<&GtidPosition>) -> u64 {
        let applied = feed.map_or(self.applied.position(), |feed| self.applied.position_in_domains_of(feed));
        applied.saturating_add(if self.is_drained() { 0 } else { POSITIONS_PER_TRANSACTION })
    }

    /// It has applied all that it has received.
    pub fn is_drained(&self) -> bool {
        self.applier.as_ref().is_none_or(|applier| applier.is_drained(&self.applied))
    }

    /// The replica must have applied the orphan's start before the snapshot was taken.
    pub fn diagnose(&self, orphan: &Statement, retries: &Retries) -> Finding {
        let matching_workers = self.matching_workers(orphan);
        let one_holds_its_lock = matching_workers.iter().any(|worker| worker.lock_wait_ms.is_none());
        // What needs a live ALTER's lock had to wait on the primary too, and so comes after its commit. While a retry
        // is live, though, a worker that is stuck may be waiting for somebody's lock on another table.
        let is_stuck_behind_it = matching_workers.iter().any(|worker| worker.is_stuck())
            || (self.threads.has_stuck_worker() && !retries.one_is_live);

        if matching_workers.is_empty() {
            Finding::Gone
        } else if one_holds_its_lock && is_stuck_behind_it {
            Finding::Running
        } else if retries.one_is_live {
            // The retry got the table's lock. Or the replica had no worker to spare and only noted the retry's start;
            // then it gets stuck at the commit, and the guard takes the abort up again.
            Finding::Gone
        } else if !one_holds_its_lock {
            Finding::Unclear("the worker with its text is waiting for a lock")
        } else if retries.next.as_ref().is_some_and(|retry| retry.position <= retries.horizon) {
            Finding::Unclear("the worker with its text may be running a later statement with the same text")
        } else if retries.next.is_none() && retries.known_through < retries.horizon {
            Finding::Unclear("the producer is behind the replica, so the worker with its text may be a live ALTER")
        } else {
            Finding::Running
        }
    }
}

/// Whether a worker that runs the one would be taken for a worker that runs the other, however differently they are
/// quoted or spaced.
pub(super) fn look_alike(one: &Statement, other: &Statement, rewrites_databases: bool) -> bool {
    let shown = |sql: &str| skeleton(ddlgate_change::beginning(sql, MAYBE_CUT_FROM_BYTES));
    (rewrites_databases || fold_case(&one.database) == fold_case(&other.database))
        && shown(&one.sql) == shown(&other.sql)
}

/// The server blanks the marker of a versioned comment that it skips, and may cut a statement within a letter.
fn skeleton(sql: &str) -> String {
    sql.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::logged::Logged, *};

    const ALTER: &str = "ALTER TABLE t ADD c INT";

    fn statement(sql: &str) -> Statement {
        Statement::new(sql).in_database("d")
    }

    fn running(sql: impl Into<Vec<u8>>) -> Worker {
        Worker { database: "d".into(), text: sql.into(), ..Worker::default() }
    }

    fn waiting(sql: &str, ms: f64) -> Worker {
        Worker { lock_wait_ms: Some(ms), ..running(sql) }
    }

    fn snapshot(workers: Vec<Worker>, applied: &str, received: &str) -> Snapshot {
        let applier = Some(Applier { received: received.parse().ok(), ..Applier::default() });
        let threads = Threads { workers, ..Threads::default() };
        Snapshot { threads, applier, applied: applied.parse().unwrap(), ..Snapshot::default() }
    }

    /// The orphan is transaction 5, and its retry is an ALTER that is still open.
    fn diagnose(workers: Vec<Worker>, [applied, received, known]: [u64; 3], retry: Option<u64>) -> Finding {
        let snapshot = snapshot(workers, &format!("0-1-{applied}"), &format!("0-1-{received}"));
        let retries = Retries {
            next: retry.filter(|at| *at > applied).map(|at| Logged::new(at * 10, statement(ALTER))),
            one_is_live: retry.is_some_and(|at| at <= applied),
            known_through: known * 10,
            horizon: snapshot.horizon(None),
        };
        snapshot.diagnose(&statement(ALTER), &retries)
    }

    #[test]
    fn without_a_worker_of_its_text_and_database_it_is_gone() {
        let elsewhere = Worker { database: "e".into(), ..running(ALTER) };
        let workers = vec![running(""), running("ALTER TABLE t ADD c INT, ADD d INT"), elsewhere, waiting("", 5e3)];
        assert_eq!(diagnose(workers, [5, 5, 5], None), Finding::Gone);
    }

    #[test]
    fn it_is_running_if_no_retry_can_have_begun() {
        assert_eq!(diagnose(vec![running(ALTER)], [5, 5, 5], None), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER)], [5, 5, 9], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER)], [6, 9, 9], Some(8)), Finding::Running);
    }

    #[test]
    fn a_retry_is_left_alone() {
        assert_eq!(diagnose(vec![running(ALTER)], [6, 6, 6], Some(6)), Finding::Gone);
        assert_eq!(diagnose(vec![running(ALTER), waiting("", 5e3)], [6, 7, 7], Some(6)), Finding::Gone);
        assert!(matches!(diagnose(vec![running(ALTER)], [5, 6, 6], Some(6)), Finding::Unclear(_)));
        assert!(matches!(diagnose(vec![waiting(ALTER, 5e3)], [5, 6, 6], Some(6)), Finding::Unclear(_)));
        assert!(matches!(diagnose(vec![running(ALTER), waiting("", 20.0)], [6, 7, 5], None), Finding::Unclear(_)));
    }

    #[test]
    fn a_stuck_replica_settles_the_doubt() {
        assert_eq!(diagnose(vec![running(ALTER), waiting(ALTER, 5e3)], [5, 6, 6], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER), waiting(ALTER, 5e3)], [6, 7, 7], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER), waiting("", 5e3)], [8, 20, 5], None), Finding::Running);
    }

    #[test]
    fn a_relays_own_domain_does_not_put_the_replica_ahead_of_the_feed() {
        let snapshot = snapshot(vec![], "0-1-5,2-2-30", "0-1-5,2-2-30");
        assert_eq!(snapshot.horizon(Some(&"0-1-5".parse().unwrap())), 50);
    }

    #[test]
    fn a_statement_matches_in_any_character_set_and_when_it_is_cut_short() {
        let long = format!("{ALTER} COMMENT '{}'", "x".repeat(70_000));
        let cases: [(&[u8], &str, usize); 5] = [
            (&long.as_bytes()[..65_535], &long, 1),
            (b"ALTER TABLE caf\xE9 FORCE", "ALTER TABLE café FORCE", 1),
            ("ALTER TABLE café FORCE".as_bytes(), "ALTER TABLE cafÃ© FORCE", 1),
            (b"ALTER TABLE \x95\x5C FORCE", "ALTER TABLE 表 FORCE", 1),
            ("ALTER TABLE 名 FORCE".as_bytes(), "ALTER TABLE 表 FORCE", 0),
        ];
        for (shown, logged, count) in cases {
            assert_eq!(snapshot(vec![running(shown)], "", "").matching_workers(&statement(logged)).len(), count);
        }
    }
}
