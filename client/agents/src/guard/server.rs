//! What the guard reads from a replica.

use std::collections::BTreeSet;

use ddlgate_binlog::{
    GtidPosition,
    gtid::{DomainGtid, Gtid},
    source::gtid_position,
};
use ddlgate_client::proto::GetStatusResponse;
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Session, text_in, unexpected_answer};
use mysql_async::Row;

use super::{Options, connections};
use crate::{Error, error::Result, grants};

/// The last two are those of MariaDB 11's online copy.
const COPYING_STATES: [&str; 4] = ["copy to tmp table", "Enabling keys", "Apply log event", "After apply log event"];

pub(super) struct Replica {
    pub session: Session,
    pub connection: Option<String>,
    /// The other connections that were running when the guard interrupted a worker which may have been theirs.
    pub maybe_interrupted: BTreeSet<String>,
}

/// The SQL thread of a replication connection.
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
    /// The receiver runs, and has no connection to its source.
    pub is_connecting: bool,
    pub has_receiver_error: bool,
    /// The server id of its source, or 0 while it is not connected.
    pub source_id: u32,
    pub parallel_mode: String,
    /// The first GTID that the message of its error names.
    pub gtid_in_error: Option<Gtid>,
    /// It has read a transaction that changes a non-transactional table.
    pub has_seen_non_transactional: bool,
    /// How far the relay log goes, if the replica connects by GTID.
    pub received: Option<GtidPosition>,
    pub has_run_its_relay_log: bool,
    /// It is waiting for its workers. A stop then hangs behind a worker that is blocked.
    pub is_backed_up: bool,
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
    /// Each STOP SLAVE that has not returned.
    pub pending_stops: Vec<String>,
}

/// The applier and the position are read after the threads, so no thread can be further than they say.
#[derive(Debug, Clone, Default)]
pub(super) struct Snapshot {
    pub threads: Threads,
    /// Of the feed's connection. `None` once the replica is promoted.
    pub applier: Option<Applier>,
    pub others: Vec<Applier>,
    pub applied: GtidPosition,
    /// The applier's temporary tables, which include the copy of each copying ALTER.
    pub temporary_tables: usize,
    pub logs_statements: bool,
}

impl Replica {
    pub async fn connect(options: &Options) -> Result<Self> {
        let session = options.replica.connect().await?;
        let connection = options.connection.clone();
        let mut replica = Self { session, connection, maybe_interrupted: BTreeSet::new() };
        replica.ensure_privileges(options.observe).await?;
        replica.appliers().await?;
        Ok(replica)
    }

    /// A server that replicates from nothing may have been promoted, or may not be set up yet.
    pub async fn ensure_connection_is_known(&mut self) -> Result<()> {
        match (self.appliers().await?, &self.connection) {
            ((None, others), Some(name)) if !others.is_empty() => Err(connections::name_one(
                &format!("the replica has no connection {name:?}"),
                others.iter().map(|one| &one.connection_name),
            )),
            _ => Ok(()),
        }
    }

    /// Without PROCESS the server hides the workers and says nothing, and without CONNECTION ADMIN a stop would hang.
    /// So neither can be left to fail when it is needed.
    async fn ensure_privileges(&mut self, observe: bool) -> Result<()> {
        let needed: &[&str] =
            if observe { &["PROCESS"] } else { &["PROCESS", "REPLICATION SLAVE ADMIN", "CONNECTION ADMIN"] };
        let missing = grants::missing(&mut self.session, needed).await?;
        if missing.is_empty() {
            return Ok(());
        }
        // Amazon RDS grants the other two to nobody.
        let otherwise =
            if missing.contains(&"PROCESS") { "" } else { ", or where that is not allowed, give the guard --observe" };
        let missing = missing.join(", ");
        Err(Error::Server(ServerError::MissingPrivilege(format!(
            "the guard's user lacks a privilege; run GRANT {missing} ON *.* for it{otherwise}"
        ))))
    }

    pub async fn applied(&mut self) -> Result<GtidPosition> {
        Ok(gtid_position(&mut self.session, "gtid_slave_pos").await?)
    }

    /// What it has of the feed. That takes in its own writes once the feed has followed it, and leaves out what its
    /// other connections bring.
    pub async fn place_in(&mut self, feed: &GetStatusResponse) -> Result<GtidPosition> {
        let read: Vec<GtidPosition> = crate::feed_status::positions(feed).collect();
        let read = || read.iter().flat_map(GtidPosition::gtids);
        let (own_id, logged): (u32, String) = self.session.one("SELECT @@server_id, @@gtid_binlog_pos").await?;
        let mut gtids: Vec<_> = self.applied().await?.gtids().collect();
        if read().any(|gtid| gtid.server == own_id) {
            gtids.extend(
                logged
                    .split(',')
                    .filter_map(|gtid| gtid.parse::<DomainGtid>().ok())
                    .filter(|gtid| gtid.server == own_id),
            );
        }
        gtids.retain(|gtid| self.connection.is_none() || read().any(|known| known.domain == gtid.domain));
        let mut place = GtidPosition::default();
        for gtid in gtids {
            place.raise_to(gtid).map_err(|invalid| Error::Server(ServerError::NotUnderstood(invalid.to_string())))?;
        }
        Ok(place)
    }

    pub async fn snapshot(&mut self) -> Result<Snapshot> {
        let (threads, (applier, others)) = (self.threads().await?, self.appliers().await?);
        let applied = self.applied().await?;
        let (_, temporary_tables): (String, _) =
            self.session.one("SHOW GLOBAL STATUS LIKE 'Slave_open_temp_tables'").await?;
        let logs_statements = self.session.one("SELECT @@global.binlog_format = 'STATEMENT'").await?;
        Ok(Snapshot { threads, applier, others, applied, temporary_tables, logs_statements })
    }

    pub async fn threads(&mut self) -> Result<Threads> {
        const THREADS: &str = "SELECT id, COALESCE(query_id, 0), COALESCE(command, ''), COALESCE(state, ''), \
            COALESCE(db, ''), COALESCE(info_binary, ''), COALESCE(time_ms, 0) + 0e0 \
            FROM information_schema.processlist \
            WHERE command = 'Slave_worker' OR (command = 'Killed' AND user = 'system user') \
            OR info RLIKE '^[[:space:]]*STOP[[:space:]]+(ALL|SLAVE|REPLICA)'";
        let mut threads = Threads::default();
        for row in self.session.rows(THREADS).await? {
            let (id, query_id, command, state, database, text, milliseconds): (_, _, String, String, _, Vec<u8>, _) =
                row;
            match command.as_str() {
                // A worker that someone has interrupted in vain stays, under this command.
                "Slave_worker" | "Killed" if !text.trim_ascii_start().to_ascii_uppercase().starts_with(b"STOP") => {
                    // A table's, or a database's or a routine's.
                    let lock_wait_ms = state.ends_with("metadata lock").then_some(milliseconds);
                    let is_copying = COPYING_STATES.contains(&state.as_str());
                    threads.workers.push(Worker { id, query_id, database, text, is_copying, lock_wait_ms });
                }
                _ => threads.pending_stops.push(String::from_utf8_lossy(&text).into()),
            }
        }
        Ok(threads)
    }

    /// The feed's, and the others.
    pub async fn appliers(&mut self) -> Result<(Option<Applier>, Vec<Applier>)> {
        const STATUS: &str = "SHOW ALL SLAVES STATUS";
        let all: Option<Vec<Applier>> = self.session.rows::<Row>(STATUS).await?.iter().map(applier).collect();
        let mut all = all.ok_or_else(|| unexpected_answer(STATUS))?;
        Ok((connections::take_own(&mut all, |one| &one.connection_name, self.connection.as_deref())?, all))
    }
}

/// MariaDB gives NULL for the applier's state at moments, and a server need not have every column. A field that could
/// rule out a stop of the applier is taken to do so if it is not known. `None`: this is no status of a replica.
fn applier(status: &Row) -> Option<Applier> {
    let text = |name: &str| text_in(status, name);
    let number = |name: &str| text(name)?.parse::<u64>().ok();
    let is = |name: &str, value: &str| text(name).is_some_and(|text| text == value);
    let are_equal = |one: &str, other: &str| text(one).is_some_and(|one| is(other, &one));
    status.columns_ref().iter().find(|column| column.name_ref() == b"Slave_SQL_Running")?;
    Some(Applier {
        connection_name: text("Connection_name").unwrap_or_default(),
        is_running: is("Slave_SQL_Running", "Yes"),
        error_code: number("Last_SQL_Errno").and_then(|code| code.try_into().ok()).unwrap_or_default(),
        is_backed_up: text("Slave_SQL_Running_State").is_some_and(|state| state.contains("worker thread")),
        has_until: !is("Until_Condition", "None"),
        rewrites_databases: !is("Replicate_Rewrite_DB", ""),
        receiver_is_stopped: text("Slave_IO_Running").is_none_or(|state| state == "No"),
        is_connecting: is("Slave_IO_Running", "Connecting") || is("Slave_IO_Running", "Preparing"),
        has_receiver_error: number("Last_IO_Errno").is_some_and(|code| code != 0),
        source_id: number("Master_Server_Id").and_then(|id| id.try_into().ok()).unwrap_or_default(),
        parallel_mode: text("Parallel_Mode").unwrap_or_else(|| "none".into()),
        gtid_in_error: text("Last_SQL_Error")
            .and_then(|error| error.split_once("GTID ")?.1.split(' ').next()?.parse().ok()),
        has_seen_non_transactional: number("Slave_Non_Transactional_Groups") != Some(0),
        received: text("Gtid_IO_Pos").filter(|_| !is("Using_Gtid", "No")).and_then(|gtids| gtids.parse().ok()),
        has_run_its_relay_log: are_equal("Master_Log_File", "Relay_Master_Log_File")
            && are_equal("Read_Master_Log_Pos", "Exec_Master_Log_Pos"),
    })
}

#[cfg(test)]
mod tests {
    use mysql_async::{Column, Value, consts::ColumnType};

    use super::*;

    const STATUS: [(&str, &str); 14] = [
        ("Connection_name", ""),
        ("Slave_SQL_Running", "Yes"),
        ("Slave_SQL_Running_State", "Slave has read all relay log; waiting for more updates"),
        ("Slave_IO_Running", "Yes"),
        ("Last_SQL_Errno", "0"),
        ("Until_Condition", "None"),
        ("Replicate_Rewrite_DB", ""),
        ("Slave_Non_Transactional_Groups", "0"),
        ("Using_Gtid", "Slave_Pos"),
        ("Gtid_IO_Pos", "0-1-5"),
        ("Master_Log_File", "bin.000001"),
        ("Relay_Master_Log_File", "bin.000001"),
        ("Read_Master_Log_Pos", "4"),
        ("Exec_Master_Log_Pos", "4"),
    ];

    fn with_null_in(null: &str) -> Applier {
        let columns = STATUS.map(|(name, _)| Column::new(ColumnType::MYSQL_TYPE_VAR_STRING).with_name(name.as_bytes()));
        let values = STATUS.map(|(name, value)| if name == null { Value::NULL } else { value.into() });
        applier(&mysql_common::row::new_row(values.into(), columns.into())).unwrap()
    }

    #[test]
    fn any_field_of_the_status_may_be_null() {
        for (name, _) in STATUS {
            let applier = with_null_in(name);
            assert_eq!(applier.has_run_its_relay_log, !name.contains("Master_Log"), "{name}");
            let objection = Snapshot { applier: Some(applier), ..Snapshot::default() }.objection_to_release();
            assert_eq!(objection.is_some(), ["Slave_SQL_Running", "Until_Condition"].contains(&name), "{name}");
        }
    }
}
