//! What the guard reads from a replica.

use mysql_async::{Row, prelude::FromValue};

use super::Options;
use crate::{
    Error, GtidPosition,
    database::{Session, unexpected_answer},
    error::Result,
};

pub(super) struct Replica {
    pub session: Session,
    pub ignores_name_case: bool,
}

/// The SQL thread of the replica's replication connection.
#[derive(Debug, Clone, Default)]
pub(super) struct Applier {
    /// Empty for the default connection.
    pub connection_name: String,
    pub is_running: bool,
    /// Zero if there is none. Its message is left out, since it quotes statements.
    pub error_code: u16,
    /// It was started with UNTIL, which a restart would forget.
    pub has_until: bool,
    pub rewrites_databases: bool,
    pub receiver_is_stopped: bool,
    /// It has read a transaction that changes a non-transactional table.
    pub has_seen_non_transactional: bool,
    /// How far the relay log goes, if the replica connects by GTID.
    pub received: Option<GtidPosition>,
    pub has_run_its_relay_log: bool,
}

/// A worker thread of the parallel applier.
#[derive(Debug, Clone, Default)]
pub(super) struct Worker {
    pub id: u64,
    /// Changes with each statement that it begins.
    pub query_id: u64,
    pub database: String,
    /// Its statement, in the character set of the client that sent it, and perhaps cut short.
    pub text: Vec<u8>,
    /// It is in an ALTER that works on a copy of the table.
    pub is_copying: bool,
    /// For how many milliseconds its statement has run, if it now waits for a metadata lock.
    pub lock_wait_ms: Option<f64>,
}

#[derive(Debug, Clone, Default)]
pub(super) struct Threads {
    pub workers: Vec<Worker>,
    /// Some session's STOP SLAVE has not returned.
    pub stop_is_pending: bool,
    /// The thread that feeds the workers is waiting for them. A stop then hangs behind a worker that is blocked.
    pub is_backed_up: bool,
}

/// The applier and the position are read after the threads, so no thread can be further than they say.
#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub threads: Threads,
    /// `None` if the server replicates from nothing.
    pub applier: Option<Applier>,
    pub applied: GtidPosition,
    /// The applier's temporary tables, which include the copy of each copying ALTER.
    pub temporary_tables: usize,
    pub logs_statements: bool,
}

impl Replica {
    pub async fn connect(options: &Options) -> Result<Self> {
        let mut session = options.replica.connect().await?;
        let ignores_name_case = session.ignores_name_case().await?;
        let mut replica = Self { session, ignores_name_case };
        replica.ensure_privileges(options.observe).await?;
        replica.applier().await?;
        Ok(replica)
    }

    /// Without PROCESS the server hides the workers and says nothing, and without CONNECTION ADMIN a stop would hang.
    /// So neither can be left to fail when it is needed.
    async fn ensure_privileges(&mut self, observe: bool) -> Result<()> {
        let grants: Vec<String> = self.session.rows("SHOW GRANTS").await?;
        let global = grants.iter().filter_map(|grant| grant.strip_prefix("GRANT ")?.split_once(" ON *.* TO "));
        let held: Vec<&str> = global.flat_map(|(privileges, _)| privileges.split(", ")).collect();
        let needed: &[&str] =
            if observe { &["PROCESS"] } else { &["PROCESS", "REPLICATION SLAVE ADMIN", "CONNECTION ADMIN"] };
        let has_super = held.contains(&"SUPER") && self.session.0.server_version() < (11, 0, 0);
        let is_held = |privilege: &str| {
            held.contains(&privilege) || held.contains(&"ALL PRIVILEGES") || (has_super && privilege != "PROCESS")
        };
        let missing = needed.iter().copied().filter(|privilege| !is_held(privilege)).collect::<Vec<_>>().join(", ");
        if missing.is_empty() {
            return Ok(());
        }
        Err(Error::Unsuitable(format!("the guard's user lacks a privilege; run GRANT {missing} ON *.* for it")))
    }

    pub async fn applied(&mut self) -> Result<GtidPosition> {
        self.session.gtid_position("gtid_slave_pos").await
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        let (threads, applier, applied) = (self.threads().await?, self.applier().await?, self.applied().await?);
        let (_, temporary_tables): (String, _) =
            self.session.one("SHOW GLOBAL STATUS LIKE 'Slave_open_temp_tables'").await?;
        let logs_statements = self.session.one("SELECT @@global.binlog_format = 'STATEMENT'").await?;
        Ok(Snapshot { threads, applier, applied, temporary_tables, logs_statements })
    }

    pub async fn threads(&mut self) -> Result<Threads> {
        const THREADS: &str = "SELECT id, query_id, command, COALESCE(state, ''), COALESCE(db, ''), \
            COALESCE(info_binary, ''), time_ms + 0e0 FROM information_schema.processlist \
            WHERE command IN ('Slave_SQL', 'Slave_worker') OR info RLIKE '^[[:space:]]*STOP[[:space:]]+(ALL|SLAVE|REPLICA)'";
        let mut threads = Threads::default();
        for row in self.session.rows(THREADS).await? {
            let (id, query_id, command, state, database, text, milliseconds): (_, _, String, String, _, _, _) = row;
            match command.as_str() {
                "Slave_SQL" => threads.is_backed_up = state.contains("worker thread"),
                "Slave_worker" => {
                    // A table's, or a database's or a routine's.
                    let lock_wait_ms = state.ends_with("metadata lock").then_some(milliseconds);
                    let is_copying = matches!(state.as_str(), "copy to tmp table" | "Enabling keys");
                    threads.workers.push(Worker { id, query_id, database, text, is_copying, lock_wait_ms });
                }
                _ => threads.stop_is_pending = true,
            }
        }
        Ok(threads)
    }

    pub async fn applier(&mut self) -> Result<Option<Applier>> {
        const STATUS: &str = "SHOW ALL SLAVES STATUS";
        match self.session.rows::<Row>(STATUS).await?.as_slice() {
            [] => Ok(None),
            [row] => applier(row).map(Some).ok_or_else(|| unexpected_answer(STATUS)),
            several => Err(Error::Unsuitable(format!(
                "the replica has {} replication connections, and the guard cannot tell which one is the feed's; \
                 it needs a replica with one",
                several.len()
            ))),
        }
    }
}

fn applier(status: &Row) -> Option<Applier> {
    fn column<T: FromValue>(status: &Row, name: &str) -> Option<T> {
        status.get_opt(name)?.ok()
    }
    let text = |name| column::<String>(status, name);
    Some(Applier {
        connection_name: text("Connection_name")?,
        is_running: text("Slave_SQL_Running")? == "Yes",
        error_code: column(status, "Last_SQL_Errno")?,
        has_until: text("Until_Condition")? != "None",
        // Older servers do not have this column.
        rewrites_databases: text("Replicate_Rewrite_DB").is_none_or(|rules| !rules.is_empty()),
        receiver_is_stopped: text("Slave_IO_Running")? == "No",
        has_seen_non_transactional: column::<u64>(status, "Slave_Non_Transactional_Groups")? > 0,
        received: if text("Using_Gtid")? == "No" { None } else { text("Gtid_IO_Pos")?.parse().ok() },
        has_run_its_relay_log: text("Master_Log_File")? == text("Relay_Master_Log_File")?
            && column::<u64>(status, "Read_Master_Log_Pos")? == column::<u64>(status, "Exec_Master_Log_Pos")?,
    })
}
