//! Watches a running statement from a second connection: whom it waits for, and who waits for it.

use std::{collections::HashSet, time::Duration};

use ddlgate_change::{for_parser, same_name};
use ddlgate_mysql::{Database, Session};
use tokio::time::{Instant, sleep};

use crate::{
    error::Result,
    process_list::{self, Thread, Transaction},
};

/// InnoDB refreshes its list of transactions only if nobody has read it for 0.1 s.
const LOOK_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Watcher<'a> {
    pub server: &'a Database,
    /// The connection that runs the statement.
    pub thread: u64,
    /// The names of the statement's tables, without their databases.
    pub tables: Vec<String>,
    /// How long another connection may wait behind the statement.
    pub patience: Option<Duration>,
    /// Who held the lock for which the statement last waited, as the end of a sentence.
    pub holder: Option<String>,
}

/// The statement's wait for a lock, from the first look that found it.
struct Wait {
    since: Instant,
    older: HashSet<Transaction>,
}

impl Watcher<'_> {
    /// Tells of each new holder. It returns the name of a connection once that has waited past the patience.
    pub async fn until_too_long(&mut self, mut tell: impl FnMut(&str)) -> String {
        let (began, mut session, mut wait) = (Instant::now(), None, None);
        loop {
            sleep(LOOK_EVERY).await;
            if session.is_none() {
                session = self.server.connect_to_any().await.ok().map(|(session, ..)| session);
            }
            let Some(open) = &mut session else { continue };
            match self.look(open, began, &mut wait, &mut tell).await {
                Ok(Some(waiter)) => return waiter,
                Err(error) if error.is_disconnected() => session = None,
                // The statement goes on without a watcher, and the server's own limit still ends its waits.
                Ok(None) | Err(_) => {}
            }
        }
    }

    async fn look(
        &mut self,
        session: &mut Session,
        began: Instant,
        wait: &mut Option<Wait>,
        tell: &mut impl FnMut(&str),
    ) -> Result<Option<String>> {
        let threads = process_list::threads(session).await?;
        match threads.iter().find(|one| one.id == self.thread).and_then(Thread::awaited_lock) {
            Some(lock) => {
                let holder = format!("a {lock}, {}", self.holder(session, &threads, wait).await?);
                if self.holder.as_ref() != Some(&holder) {
                    tell(self.holder.insert(holder));
                }
            }
            None => *wait = None,
        }
        let syntax = ddlgate_sql::Session { dialect: for_parser(session.dialect()), database: "", sql_mode: "" };
        let names_a_table = |one: &&Thread| {
            let names = ddlgate_sql::tokens(&one.statement, &syntax).into_iter().filter_map(|token| token.name);
            names.into_iter().any(|name| self.tables.iter().any(|table| same_name(table, &name)))
        };
        let is_too_long = |time: Duration| self.patience.is_some_and(|patience| time >= patience);
        let waiters = threads.iter().filter(|one| one.id != self.thread && one.awaited_lock().is_some());
        let mut waiters = waiters.filter(|one| is_too_long(one.in_state_for.min(began.elapsed())));
        Ok(waiters.find(names_a_table).map(Thread::named))
    }

    async fn holder(&self, session: &mut Session, threads: &[Thread], wait: &mut Option<Wait>) -> Result<String> {
        let named =
            |id: &u64| threads.iter().find(|one| one.id == *id).map_or(format!("connection {id}"), Thread::named);
        let known = Vec::from_iter(self.recorded_holders(session).await?.iter().map(|id| (*id, named(id))));
        if !known.is_empty() {
            return Ok(format!("which is held by {}", process_list::listed(&known, "and")));
        }
        let open = process_list::transactions(session).await?;
        let older = || open.iter().map(|(one, ..)| one.clone()).collect();
        let wait = wait.get_or_insert_with(|| Wait { since: Instant::now(), older: older() });
        Ok(match &process_list::older_than_wait(threads, &open, &wait.older, wait.since.elapsed(), false)[..] {
            [] => "whose holder is idle, as after LOCK TABLES, or is hidden from a user without PROCESS".into(),
            holders => format!("which is most likely held by {}", process_list::listed(holders, "or")),
        })
    }

    /// Empty unless `performance_schema` records metadata locks, as on MySQL 8, and the user may read it.
    async fn recorded_holders(&self, session: &mut Session) -> Result<Vec<u64>> {
        let sql = format!(
            "SELECT DISTINCT holder.processlist_id FROM performance_schema.threads own \
             JOIN performance_schema.metadata_locks wanted ON wanted.owner_thread_id = own.thread_id \
             JOIN performance_schema.metadata_locks held ON held.object_type = wanted.object_type \
               AND held.object_schema <=> wanted.object_schema AND held.object_name <=> wanted.object_name \
             JOIN performance_schema.threads holder ON holder.thread_id = held.owner_thread_id \
             WHERE own.processlist_id = {} AND wanted.lock_status = 'PENDING' AND held.lock_status = 'GRANTED' \
               AND holder.processlist_id <> own.processlist_id ORDER BY 1",
            self.thread
        );
        match session.rows(&sql).await {
            Err(ddlgate_mysql::Error::Refused(_)) => Ok(Vec::new()),
            holders => Ok(holders?),
        }
    }
}
