//! A server's connections and transactions, and which of them may hold a lock, as far as the PROCESS privilege shows.
//!
//! Neither server names the holder of a metadata lock without a plugin or a further grant. But the holder was there
//! before the wait, so it is among the transactions and statements that are older.

use std::{collections::HashSet, time::Duration};

use ddlgate_change::for_parser;
use ddlgate_client::Dialect;
use ddlgate_mysql::{Session, code, quoted};
use ddlgate_sql::{TableUse, table_use};

use crate::error::Result;

const HOLDERS_NAMED: usize = 3;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Transaction {
    /// Zero for a prepared XA transaction whose session is gone.
    pub thread: u64,
    began: String,
}

pub(crate) struct Thread {
    pub id: u64,
    user: String,
    host: String,
    state: String,
    database: String,
    /// Only its beginning, and empty if the thread is idle.
    pub statement: String,
    pub in_state_for: Duration,
}

impl Thread {
    pub fn is_the_appliers(&self) -> bool {
        self.user == "system user"
    }

    /// Such as `table metadata lock`.
    pub fn awaited_lock(&self) -> Option<&str> {
        self.state.strip_prefix("Waiting for ").filter(|what| what.ends_with(" lock") || *what == "table flush")
    }

    pub fn alters(&self, dialect: Dialect) -> Option<String> {
        let session = ddlgate_sql::Session { dialect: for_parser(dialect), database: &self.database, sql_mode: "" };
        let TableUse::Changes { table: (database, name), .. } = table_use(&self.statement, &session)? else {
            return None;
        };
        Some(format!("{}.{}", quoted(&database), quoted(&name)))
    }

    pub fn named(&self) -> String {
        format!("connection {} ({}@{})", self.id, self.user, self.host)
    }
}

/// Those that may hold a lock for which a thread has waited so long, each with its id and a phrase. `older` are the
/// transactions that were open when the wait was first seen.
pub(crate) fn older_than_wait(
    threads: &[Thread],
    open: &[(Transaction, bool, bool)],
    older: &HashSet<Transaction>,
    waited: Duration,
    is_row_lock: bool,
) -> Vec<(u64, String)> {
    let waits_for_row = |thread: &Thread| open.iter().any(|(one, waits, _)| *waits && one.thread == thread.id);
    let may_hold = |one: &&Thread| !one.is_the_appliers() && one.awaited_lock().is_none() && !waits_for_row(one);
    let older = open.iter().filter(|(one, _, locks_rows)| older.contains(one) && (*locks_rows || !is_row_lock));
    let mut holders: Vec<(u64, String)> = Vec::new();
    for (Transaction { thread, began }, ..) in older {
        match threads.iter().filter(may_hold).find(|one| one.id == *thread) {
            Some(one) => holders.push((one.id, format!("{}, in a transaction since {began}", one.named()))),
            None if *thread == 0 && is_row_lock => holders.push((0, "a prepared XA transaction".into())),
            None => {}
        }
    }
    let is_long = |one: &&Thread| !one.statement.is_empty() && one.in_state_for > waited;
    for one in threads.iter().filter(may_hold).filter(is_long).filter(|_| !is_row_lock) {
        if holders.iter().all(|(id, _)| *id != one.id) {
            holders.push((one.id, format!("{}, in a long statement", one.named())));
        }
    }
    holders
}

/// The first few holders, with `conjunction` before the count of the others.
pub(crate) fn listed(holders: &[(u64, String)], conjunction: &str) -> String {
    let named: Vec<&str> = holders.iter().take(HOLDERS_NAMED).map(|(_, name)| name.as_str()).collect();
    let more = holders.len().checked_sub(HOLDERS_NAMED + 1).map(|n| format!("; {conjunction} {} more", n + 1));
    named.join("; ") + &more.unwrap_or_default()
}

pub(crate) async fn threads(session: &mut Session) -> Result<Vec<Thread>> {
    const THREADS: &str = "SELECT id, COALESCE(user, ''), COALESCE(host, ''), COALESCE(state, ''), COALESCE(db, ''), \
        COALESCE(LEFT(info, 4096), ''), CAST(GREATEST(COALESCE(time, 0), 0) AS UNSIGNED) \
        FROM information_schema.processlist WHERE id <> CONNECTION_ID()";
    type Text = Vec<u8>;
    let rows: Vec<(u64, Text, Text, Text, Text, Text, u64)> = session.rows(THREADS).await?;
    let threads = rows.into_iter().map(|(id, user, host, state, database, statement, seconds)| {
        let [user, host, state, database, statement] =
            [user, host, state, database, statement].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Thread { id, user, host, state, database, statement, in_state_for: Duration::from_secs(seconds) }
    });
    Ok(threads.collect())
}

/// Oldest first, each with whether it waits for a row, and whether it has locked any.
pub(crate) async fn transactions(session: &mut Session) -> Result<Vec<(Transaction, bool, bool)>> {
    const OPEN: &str = "SELECT trx_mysql_thread_id, CAST(trx_started AS CHAR), trx_state = 'LOCK WAIT', \
        trx_rows_locked + trx_rows_modified > 0 FROM information_schema.innodb_trx ORDER BY trx_started, 1";
    let rows: Vec<(u64, String, bool, bool)> = match session.rows(OPEN).await {
        Err(error) if error.code() == Some(code::PRIVILEGE_NEEDED) => Vec::new(),
        rows => rows?,
    };
    Ok(rows.into_iter().map(|(thread, began, waits, locks)| (Transaction { thread, began }, waits, locks)).collect())
}
