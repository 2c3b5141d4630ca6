//! Which lock an applier waits for, and who may hold it, as far as the PROCESS privilege shows.
//!
//! Neither server names the holder of a metadata lock without a plugin or a further grant. But the holder was there
//! before the wait, so it is among the transactions and statements that are older. No statement's text leaves here.

use std::{collections::HashSet, time::Duration};

use ddlgate_change::for_parser;
use ddlgate_client::{Condition, ConditionKind, Dialect};
use ddlgate_mysql::{Session, code, quoted};
use ddlgate_sql::{TableUse, table_use};
use tokio::time::Instant;

use crate::{conditions::PATIENCE, error::Result};

const HOLDERS_NAMED: usize = 3;

/// One applier's stall, from look to look.
#[derive(Default)]
pub(super) struct LockWaits {
    /// Without PROCESS, the server hides other users' threads and says nothing.
    pub sees_the_applier: bool,
    wait: Option<Wait>,
}

struct Wait {
    thread: u64,
    first_seen: Instant,
    /// Those that were open at the first look.
    older: HashSet<Transaction>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Transaction {
    /// Zero for a prepared XA transaction whose session is gone.
    thread: u64,
    began: String,
}

struct Thread {
    id: u64,
    user: String,
    host: String,
    state: String,
    database: String,
    /// Only its beginning, and empty if the thread is idle.
    statement: String,
    in_state_for: Duration,
}

impl Thread {
    fn is_the_appliers(&self) -> bool {
        self.user == "system user"
    }

    /// Such as `table metadata lock`.
    fn awaited_lock(&self) -> Option<&str> {
        self.state.strip_prefix("Waiting for ").filter(|what| what.ends_with(" lock") || *what == "table flush")
    }

    fn alters(&self, dialect: Dialect) -> Option<String> {
        let session = ddlgate_sql::Session { dialect: for_parser(dialect), database: &self.database, sql_mode: "" };
        let TableUse::Changes { table: (database, name), .. } = table_use(&self.statement, &session)? else {
            return None;
        };
        Some(format!("{}.{}", quoted(&database), quoted(&name)))
    }

    fn named(&self) -> String {
        format!("connection {} ({}@{})", self.id, self.user, self.host)
    }
}

impl LockWaits {
    /// A wait counts from the second look that finds it.
    pub async fn look(&mut self, session: &mut Session) -> Result<Option<Condition>> {
        let threads = threads(session).await?;
        self.sees_the_applier = threads.iter().any(Thread::is_the_appliers);
        let open = if self.sees_the_applier { transactions(session).await? } else { Vec::new() };
        let waits_for_row = |thread: &Thread| open.iter().any(|(one, waits, _)| *waits && one.thread == thread.id);
        let waiters = threads.iter().filter(|one| one.is_the_appliers());
        let waiters = waiters.filter(|one| one.awaited_lock().is_some() || waits_for_row(one));
        // Workers queue behind an ALTER that waits, so that is the one to tell of.
        let dialect = session.dialect();
        let Some(waiter) = waiters.min_by_key(|one| (one.alters(dialect).is_none(), one.id)) else {
            self.wait = None;
            return Ok(None);
        };
        let Some(wait) = self.wait.as_ref().filter(|wait| wait.thread == waiter.id) else {
            let older = open.into_iter().map(|(one, ..)| one).collect();
            self.wait = Some(Wait { thread: waiter.id, first_seen: Instant::now(), older });
            return Ok(None);
        };

        let (lock, is_row_lock) = waiter.awaited_lock().map_or(("row lock", true), |lock| (lock, false));
        let may_hold = |one: &&Thread| !one.is_the_appliers() && one.awaited_lock().is_none() && !waits_for_row(one);
        let older =
            open.iter().filter(|(one, _, locks_rows)| wait.older.contains(one) && (*locks_rows || !is_row_lock));
        let mut holders: Vec<(u64, String)> = Vec::new();
        for (Transaction { thread, began }, ..) in older {
            match threads.iter().filter(may_hold).find(|one| one.id == *thread) {
                Some(one) => holders.push((one.id, format!("{}, in a transaction since {began}", one.named()))),
                None if *thread == 0 && is_row_lock => holders.push((0, "a prepared XA transaction".into())),
                None => {}
            }
        }
        let is_long = |one: &&Thread| !one.statement.is_empty() && one.in_state_for > wait.first_seen.elapsed();
        for one in threads.iter().filter(may_hold).filter(is_long).filter(|_| !is_row_lock) {
            if holders.iter().all(|(id, _)| *id != one.id) {
                holders.push((one.id, format!("{}, in a long statement", one.named())));
            }
        }
        let early_alter = threads.iter().filter(|one| one.is_the_appliers() && one.awaited_lock().is_none());
        let early_alter = early_alter.filter(|_| !is_row_lock).find_map(|one| Some((one.id, one.alters(dialect)?)));

        let purpose = waiter.alters(dialect).map_or(String::new(), |table| format!(", to alter {table}"));
        let (holder, cure) = blame(&holders, early_alter);
        let cause = format!("The replica's applier waits for a {lock} in thread {}{purpose}. {holder}", waiter.id);
        Ok(Some(Condition::new(ConditionKind::LockWait, cause, cure).needing_person_after(PATIENCE)))
    }
}

/// Who holds it, and what to do.
fn blame(holders: &[(u64, String)], early_alter: Option<(u64, String)>) -> (String, String) {
    let named: Vec<&str> = holders.iter().take(HOLDERS_NAMED).map(|(_, name)| name.as_str()).collect();
    let more = holders.len().checked_sub(HOLDERS_NAMED + 1).map_or(String::new(), |n| format!("; or {} more", n + 1));
    let named = named.join("; ") + &more;
    match (holders, early_alter) {
        (_, Some((thread, table))) => {
            let others = if holders.is_empty() { String::new() } else { format!(" Otherwise by {named}.") };
            (
                format!("It may be held by the applier's own ALTER of {table}, in thread {thread}.{others}"),
                "Do not kill that thread. If the ALTER died with its source, the guard aborts it once the feed knows; \
                 if that server is gone for good, tell the feed with `ddlgate report-crash`."
                    .into(),
            )
        }
        ([], None) => (
            "No transaction or statement is older than the wait, so it is held by an idle connection.".into(),
            "Look on the replica for one that has run LOCK TABLES, FLUSH TABLES WITH READ LOCK or a backup.".into(),
        ),
        ([(0, _)], None) => {
            (format!("It is most likely held by {named}."), "XA RECOVER lists it. Commit it, or roll it back.".into())
        }
        ([(id, _)], None) => {
            (format!("It is most likely held by {named}."), format!("Let that end, or run KILL {id} on the replica."))
        }
        (_, None) => (
            format!("It is most likely held by one of these, which are older than the wait: {named}."),
            "Let the holder end, or KILL it on the replica.".into(),
        ),
    }
}

async fn threads(session: &mut Session) -> Result<Vec<Thread>> {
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
async fn transactions(session: &mut Session) -> Result<Vec<(Transaction, bool, bool)>> {
    const OPEN: &str = "SELECT trx_mysql_thread_id, CAST(trx_started AS CHAR), trx_state = 'LOCK WAIT', \
        trx_rows_locked + trx_rows_modified > 0 FROM information_schema.innodb_trx ORDER BY trx_started, 1";
    let rows: Vec<(u64, String, bool, bool)> = match session.rows(OPEN).await {
        Err(error) if error.code() == Some(code::PRIVILEGE_NEEDED) => Vec::new(),
        rows => rows?,
    };
    Ok(rows.into_iter().map(|(thread, began, waits, locks)| (Transaction { thread, began }, waits, locks)).collect())
}
