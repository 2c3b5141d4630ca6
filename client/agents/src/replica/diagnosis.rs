//! Is the orphan's worker really there? It does no I/O.
//!
//! The server does not say which GTID a worker runs, only its text. That is not enough: after a crash, people run the
//! same ALTER again, and crash recovery may log it again. Such a later statement is called a twin here.

use ddlgate_client::Statement;

use super::server::{Snapshot, Threads, Worker};
use crate::{GtidPosition, POSITIONS_PER_TRANSACTION, gtid::Gtid};

/// A healthy online ALTER locks its table for a moment too.
const STUCK_AFTER_MS: f64 = 1_000.0;
/// The server cuts a statement at 65,535 bytes.
const MAYBE_CUT_FROM_BYTES: usize = 65_000;

/// A start or a DDL of the feed.
#[derive(Debug, Clone)]
pub(super) struct Logged {
    pub position: u64,
    pub statement: Statement,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Finding {
    Gone,
    Running,
    /// Look again later.
    Unclear(&'static str),
}

impl Logged {
    /// Servers order domains differently, so the event's own GTID decides where there is one.
    pub fn is_within(&self, reached: &GtidPosition) -> bool {
        match self.statement.source_position.parse::<Gtid>() {
            Ok(gtid) => reached.contains(gtid),
            Err(_) => reached.position() >= self.position,
        }
    }

    pub fn is_twin_of(&self, orphan: &Self) -> bool {
        let (this, that) = (&self.statement, &orphan.statement);
        self.position > orphan.position && this.sql == that.sql && this.database == that.database
    }
}

impl Threads {
    pub fn has_stuck_worker(&self) -> bool {
        self.workers.iter().any(|worker| worker.lock_wait_ms.is_some_and(|ms| ms >= STUCK_AFTER_MS))
    }
}

impl Snapshot {
    /// The workers that may be running the statement.
    pub fn lookalikes(&self, statement: &Statement) -> Vec<&Worker> {
        let any_database = self.applier.as_ref().is_some_and(|applier| applier.rewrites_databases);
        let wanted = skeleton(&statement.sql);
        let has_text = |text: &String| match skeleton(text) {
            shown if text.len() >= MAYBE_CUT_FROM_BYTES => wanted.starts_with(&shown),
            shown => wanted == shown,
        };
        let in_database =
            |worker: &Worker| any_database || worker.database.to_lowercase() == statement.database.to_lowercase();
        self.threads.workers.iter().filter(|worker| in_database(worker) && worker.texts.iter().any(has_text)).collect()
    }

    /// Whether a worker with this statement holds its lock while another has long been waiting for one. A live ALTER
    /// cannot cause that: whatever needs its lock had to wait on the primary too, and so comes after its commit.
    pub fn is_stuck_behind(&self, statement: &Statement) -> bool {
        self.threads.has_stuck_worker() && self.lookalikes(statement).iter().any(|worker| worker.lock_wait_ms.is_none())
    }

    /// No DDL above this position can have begun: it waits for all before it, and must have arrived.
    pub fn horizon(&self) -> u64 {
        let is_drained = self.applier.as_ref().is_none_or(|applier| {
            applier.has_run_its_relay_log || applier.received.as_ref().is_some_and(|all| self.applied.contains_all(all))
        });
        self.applied.position().saturating_add(if is_drained { 0 } else { POSITIONS_PER_TRANSACTION })
    }

    /// The replica must have applied the orphan's start before the snapshot was taken. `twin` is the first one at or
    /// below `known_through`.
    pub fn diagnose(&self, orphan: &Logged, twin: Option<&Logged>, known_through: u64) -> Finding {
        let lookalikes = self.lookalikes(&orphan.statement);
        if lookalikes.is_empty() {
            Finding::Gone
        } else if self.is_stuck_behind(&orphan.statement) {
            Finding::Running
        } else if twin.is_some_and(|twin| twin.is_within(&self.applied)) {
            // The twin got the table's lock. Or the replica had no worker to spare and only noted the twin's start;
            // then it gets stuck at the commit, and the guard takes the abort up again.
            Finding::Gone
        } else if lookalikes.iter().all(|worker| worker.lock_wait_ms.is_some()) {
            Finding::Unclear("the worker with its text is waiting for a lock")
        } else if twin.is_some_and(|twin| twin.position <= self.horizon()) {
            Finding::Unclear("the worker with its text may be running a later statement with the same text")
        } else if twin.is_none() && known_through < self.horizon() {
            Finding::Unclear("the producer is behind the replica, so the worker with its text may be a live ALTER")
        } else {
            Finding::Running
        }
    }
}

/// The server may blank the version of a comment, and shows what it cannot convert as question marks.
fn skeleton(sql: &str) -> String {
    sql.chars().filter(|letter| letter.is_alphanumeric()).collect()
}

#[cfg(test)]
mod tests {
    use super::{super::server::Applier, *};

    const ALTER: &str = "ALTER TABLE t ADD c INT";

    fn logged(sequence: u64) -> Logged {
        let mut statement = Statement::new(ALTER).in_database("d");
        statement.source_position = format!("0-1-{sequence}");
        Logged { position: sequence * 10, statement }
    }

    fn running(sql: &str) -> Worker {
        Worker { database: "d".into(), texts: [sql.into(), String::new()], ..Worker::default() }
    }

    fn waiting(sql: &str, ms: f64) -> Worker {
        Worker { lock_wait_ms: Some(ms), ..running(sql) }
    }

    /// The orphan is 0-1-5.
    fn diagnose(workers: Vec<Worker>, [applied, received, known]: [u64; 3], twin: Option<u64>) -> Finding {
        let at = |sequence| format!("0-1-{sequence}").parse().unwrap();
        let applier = Some(Applier { received: Some(at(received)), ..Applier::default() });
        let snapshot = Snapshot { threads: Threads { workers, stop_is_pending: false }, applier, applied: at(applied) };
        snapshot.diagnose(&logged(5), twin.map(logged).as_ref(), known * 10)
    }

    #[test]
    fn without_a_worker_of_its_text_and_database_it_is_gone() {
        let elsewhere = Worker { database: "e".into(), ..running(ALTER) };
        let workers = vec![running(""), running("ALTER TABLE t ADD c INT, ADD d INT"), elsewhere, waiting("", 5e3)];
        assert_eq!(diagnose(workers, [5, 5, 5], None), Finding::Gone);
    }

    #[test]
    fn it_is_running_if_no_twin_can_have_begun() {
        assert_eq!(diagnose(vec![running(ALTER)], [5, 5, 5], None), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER)], [5, 5, 9], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER)], [6, 9, 9], Some(8)), Finding::Running);
    }

    #[test]
    fn a_twin_is_left_alone() {
        assert_eq!(diagnose(vec![running(ALTER)], [6, 6, 6], Some(6)), Finding::Gone);
        assert!(matches!(diagnose(vec![running(ALTER)], [5, 6, 6], Some(6)), Finding::Unclear(_)));
        assert!(matches!(diagnose(vec![waiting(ALTER, 5e3)], [5, 6, 6], Some(6)), Finding::Unclear(_)));
        assert!(matches!(diagnose(vec![running(ALTER)], [6, 6, 5], None), Finding::Unclear(_)));
        assert_eq!(diagnose(vec![running(ALTER), waiting("", 20.0)], [6, 7, 7], Some(6)), Finding::Gone);
    }

    #[test]
    fn a_stuck_replica_settles_every_doubt() {
        assert_eq!(diagnose(vec![running(ALTER), waiting(ALTER, 5e3)], [5, 6, 6], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER), waiting(ALTER, 5e3)], [6, 7, 7], Some(6)), Finding::Running);
        assert_eq!(diagnose(vec![running(ALTER), waiting("", 5e3)], [8, 20, 5], None), Finding::Running);
    }

    #[test]
    fn a_statement_that_the_server_cut_short_still_matches() {
        let long = format!("{ALTER} COMMENT '{}'", "x".repeat(70_000));
        let threads = Threads { workers: vec![running(&long[..65_535])], stop_is_pending: false };
        let snapshot = Snapshot { threads, ..Snapshot::default() };
        assert_eq!(snapshot.lookalikes(&Statement::new(long).in_database("d")).len(), 1);
    }
}
