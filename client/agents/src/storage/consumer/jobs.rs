//! Running a job for each task that the coordinator releases, and marking what is done.

use std::{
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use ddlgate_change::{Table, fold_case};
use ddlgate_client::{Action, Consumer, File, Key, Task, Worker};
use ddlgate_ticdc::action;
use tokio::{sync::Semaphore, task::JoinSet};

use super::{
    file_keys::{lane_name, lane_name_in},
    holds::{Holds, Subject},
};
use crate::{
    Error,
    storage::{
        apply::Job,
        context::Context,
        error::{Result, WorkError},
    },
};

/// These are counted apart from the tables that are being loaded, so that long ALTERs do not hold up rows.
const DDLS_AT_ONCE: usize = 16;
/// For each table that may load at once, so many are taken on. One pass over the pending work and one mark then serve many.
const TAKEN_ON_PER_LOAD: usize = 16;

/// The jobs that are running, of which a table or a DDL has one at most, and those that have failed.
pub(super) struct Jobs {
    context: Rc<Context>,
    pub holds: Holds,
    /// Also those that wait for their turn, and those that have ended and are not settled.
    running: HashSet<Subject>,
    /// How many of them are DDLs.
    ddls: usize,
    /// One permit for each table that may load at once.
    turns: Rc<Semaphore>,
    set: JoinSet<Ended>,
    ended: Vec<Ended>,
}

/// A job that has ended.
struct Ended {
    subject: Subject,
    /// To be marked if all went well.
    keys: Vec<Key>,
    outcome: Result<()>,
    took: Duration,
}

/// One pass over the pending work. It wants only the oldest work of each table, since all other would have to wait.
struct Pass<'a> {
    jobs: &'a mut Jobs,
    seen_through: u64,
    /// The tables, folded, that older work names. A database is a table with an empty name.
    taken: HashSet<Table>,
    /// The tables with unread rows for which no key stands, each with the position of a DDL that must wait for them.
    undeclared: Vec<(Table, u64)>,
}

/// TiDB has no two-phase ALTER, so other keys do not occur.
fn subject_of(key: &Key) -> Option<Subject> {
    match key {
        &Key::Ddl { position, ordinal } => Some(Subject::Ddl { position, ordinal }),
        Key::Rows(rows) => Some(Subject::Table(rows.table.folded())),
        Key::File(file) => Some(Subject::Table(file.table.folded())),
        _ => None,
    }
}

impl Worker for Pass<'_> {
    fn wants(&mut self, key: &Key) -> bool {
        let Some(subject) = subject_of(key) else { return false };
        let is_oldest = match &subject {
            Subject::Ddl { position, .. } => self.is_oldest_ddl(&subject, *position),
            // A late file sorts before the DDL that it has missed, which may be running.
            Subject::Table(table) => {
                self.taken.insert(table.clone()) && !(matches!(key, Key::File(_)) && self.jobs.runs_ddl_of(table))
            }
            Subject::Directory => false,
        };
        is_oldest && self.jobs.holds.allows(&subject)
    }

    fn has_room_for(&self, key: &Key) -> bool {
        subject_of(key).is_some_and(|subject| self.jobs.has_room_for(&subject))
    }

    fn start(&mut self, tasks: Vec<Task>) {
        let keys: Vec<Key> = tasks.iter().map(|task| task.key.clone()).collect();
        let (Some(subject), Some(first)) = (subject_of(&keys[0]), tasks.into_iter().next()) else { return };
        let (action, is_in_doubt) = match first.action {
            Action::InDoubt(action) => (*action, true),
            action => (action, false),
        };
        let context = &self.jobs.context;
        let job = match (action, &subject) {
            (Action::Pass, &Subject::Ddl { position, ordinal }) => Job::SkippedDdl((position, ordinal)),
            // Its job only takes it off the list, so that what waited for it is asked about at once.
            (Action::Pass, _) => Job::Nothing,
            (Action::RunDdl(statement), &Subject::Ddl { position, ordinal }) => {
                Job::Ddl { id: (position, ordinal), statement, is_in_doubt }
            }
            (Action::ApplyRows { rows, .. }, _) => Job::rows(context, &rows.table, rows.last_position),
            // Whether a file is late goes by the target's own progress.
            (Action::ApplyFile(file) | Action::ReviewStaleFile(file), _) => {
                match self.jobs.vanished(&file.table, &keys) {
                    Some(cause) => Job::Held(WorkError::held(cause)),
                    None => Job::files(context, &file.table, file.schema_version, self.seen_through),
                }
            }
            _ => Job::Held(WorkError::held("the coordinator has released work of a kind that no changefeed has")),
        };
        self.jobs.spawn(subject, keys, job);
    }
}

impl Pass<'_> {
    fn is_oldest_ddl(&mut self, subject: &Subject, position: u64) -> bool {
        let tables = self.jobs.context.changefeed.directory.history.borrow().tables_at(position);
        let is_free = |table: &Table| {
            let waits_for_database = self.taken.contains(&Table::new(&table.database, ""));
            !self.taken.contains(table) && !waits_for_database && !self.jobs.holds.bars(table)
        };
        let mut is_oldest = tables.iter().all(is_free);
        if is_oldest && position <= self.seen_through && !self.jobs.running.contains(subject) {
            let unread = self.jobs.tables_with_unread_rows(position);
            is_oldest = unread.is_empty();
            self.undeclared.extend(unread.into_iter().filter(is_free).map(|table| (table, position)));
        }
        self.taken.extend(tables);
        is_oldest
    }
}

impl Jobs {
    pub fn new(context: Rc<Context>) -> Self {
        let (turns, (holds, running, set, ended)) =
            (Semaphore::new(context.options.parallel).into(), Default::default());
        Self { context, holds, running, ddls: 0, turns, set, ended }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    fn has_room_for(&self, subject: &Subject) -> bool {
        let has_room = match subject {
            Subject::Ddl { .. } => self.ddls < DDLS_AT_ONCE,
            _ => self.running.len() - self.ddls < self.context.options.parallel * TAKEN_ON_PER_LOAD,
        };
        has_room && !self.running.contains(subject)
    }

    /// Starts the released tasks, and then jobs for the rows at positions whose keys have all been declared. Those are
    /// replays, or their files came late, or they follow files without commit-ts.
    pub async fn start_released(&mut self, consumer: &mut Consumer) -> std::result::Result<(), Error> {
        let seen_through = consumer.seen_through();
        let undeclared = if consumer.has_pending() == Some(false) {
            // A file that turns up while the checkpoint stands still has no key of its own.
            let lanes = self.context.changefeed.directory.lanes(|lane| lane.may_hold_rows(seen_through));
            let tables: HashSet<Table> = lanes.iter().map(|lane| lane.table.folded()).collect();
            self.holds.keep_only(|table| tables.contains(table));
            tables.into_iter().map(|table| (table, seen_through)).collect()
        } else {
            let mut pass = Pass { jobs: self, seen_through, taken: HashSet::new(), undeclared: Vec::new() };
            consumer.start_tasks(&mut pass).await?;
            pass.undeclared
        };
        for (table, position) in undeclared {
            let subject = Subject::Table(table.clone());
            if self.holds.allows(&subject) && self.has_room_for(&subject) && consumer.is_clear(&table, position).await?
            {
                self.spawn(subject, Vec::new(), Job::rows(&self.context, &table, position));
            }
        }
        Ok(())
    }

    /// The tables, folded, that the DDLs at a position name or drop, and that have unread rows before them.
    fn tables_with_unread_rows(&self, position: u64) -> HashSet<Table> {
        let directory = &self.context.changefeed.directory;
        let mut lanes = Vec::new();
        for entry in directory.history.borrow().at(position) {
            lanes.extend(entry.names().flat_map(|table| directory.lanes_of(&table)));
            if entry.action == action::DROP_DATABASE {
                let database = fold_case(&entry.table.database);
                lanes.extend(directory.lanes(|lane| lane.has_unread() && fold_case(&lane.table.database) == database));
            }
        }
        lanes.iter().filter(|lane| lane.may_hold_rows(position)).map(|lane| lane.table.folded()).collect()
    }

    fn runs_ddl_of(&self, table: &Table) -> bool {
        let history = self.context.changefeed.directory.history.borrow();
        let is_named = |name: Table| name == *table || name == Table::new(&table.database, "");
        self.running.iter().any(|subject| match subject {
            Subject::Ddl { position, .. } => history.at(*position).iter().any(|entry| entry.names().any(is_named)),
            _ => false,
        })
    }

    /// What to say if the directory no longer has the lane of one of these keys.
    fn vanished(&self, table: &Table, keys: &[Key]) -> Option<String> {
        let listed: HashSet<String> =
            self.context.changefeed.directory.lanes_of(&table.folded()).iter().map(|lane| lane_name(lane)).collect();
        keys.iter().filter(|_| !self.context.options.dismisses_stale).find_map(|key| match key {
            Key::File(file @ File { sequence, schema_version, .. }) if !listed.contains(lane_name_in(file)) => {
                Some(format!(
                    "file {sequence} of version {schema_version}, lane {}, has expired or vanished from the directory; \
                 restore it, or drop it with --dismiss-stale",
                    lane_name_in(file)
                ))
            }
            _ => None,
        })
    }

    fn spawn(&mut self, subject: Subject, keys: Vec<Key>, job: Job) {
        let (context, turns, is_ddl) = (self.context.clone(), self.turns.clone(), subject.is_ddl());
        self.running.insert(subject.clone());
        self.ddls += usize::from(is_ddl);
        self.set.spawn_local(async move {
            let _turn = if is_ddl { None } else { turns.acquire().await.ok() };
            let began = Instant::now();
            let outcome = match job.run(&context).await {
                // With the option known, the next attempt gets further.
                Err(error) if error.is_ambiguous() && context.changefeed.detect_options().await => {
                    Err(WorkError::held(error.to_string()))
                }
                outcome => outcome,
            };
            Ended { subject, keys, outcome, took: began.elapsed() }
        });
    }

    /// Waits until jobs have ended that are worth settling. Tables that went well can wait while many more are taken on.
    /// It is safe to cancel.
    pub async fn until_ended(&mut self) {
        loop {
            let can_wait = self.ended.iter().all(|ended| ended.outcome.is_ok() && !ended.subject.is_ddl());
            let has_many_more = self.set.len().saturating_sub(self.ddls) > 2 * self.context.options.parallel;
            if !(self.ended.is_empty() || can_wait && has_many_more) {
                return;
            }
            let Some(ended) = self.set.join_next().await else { return std::future::pending().await };
            self.ended.push(ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())));
        }
    }

    /// Marks the keys of the jobs that have ended, or notes their holds, and returns whether any succeeded.
    pub async fn settle(&mut self, consumer: &mut Consumer) -> std::result::Result<bool, Error> {
        let ended = std::mem::take(&mut self.ended);
        let done = || ended.iter().filter(|ended| ended.outcome.is_ok());
        let is_any_done = done().next().is_some();
        if is_any_done {
            consumer.mark(&Vec::from_iter(done().flat_map(|ended| &ended.keys).cloned())).await?;
        }
        for Ended { subject, keys, outcome, took } in ended {
            self.running.remove(&subject);
            self.ddls -= usize::from(subject.is_ddl());
            match (&outcome, &subject) {
                (Err(WorkError::Fatal(_)), _) => return Ok(outcome.map(|()| false)?),
                (Err(error), _) if error.is_outage() => self.context.target.drop_idle(),
                (Err(_), Subject::Table(table)) => {
                    self.context.changefeed.directory.lanes_of(table).iter().for_each(|lane| lane.forget_contents());
                }
                _ => {}
            }
            // The target's progress knows whether a DDL that failed has had any effect.
            consumer.put_back(&keys);
            self.holds.note(subject, outcome, took);
        }
        Ok(is_any_done)
    }
}
