//! Which lock an applier waits for, and who may hold it, as far as the PROCESS privilege shows.
//! No statement's text leaves here.

use std::collections::HashSet;

use ddlgate_client::{Condition, ConditionKind};
use ddlgate_mysql::Session;
use tokio::time::Instant;

use crate::{
    conditions::PATIENCE,
    error::Result,
    process_list::{Thread, Transaction, listed, older_than_wait, threads, transactions},
};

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
        let holders = older_than_wait(&threads, &open, &wait.older, wait.first_seen.elapsed(), is_row_lock);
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
    let named = listed(holders, "or");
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
