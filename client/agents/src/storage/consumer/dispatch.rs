//! Asking the coordinator about the pending keys, starting a job for each that it releases, and marking what is done.

use std::{
    collections::HashSet,
    rc::Rc,
    time::{Duration, Instant},
};

use ddlgate_client::{Consumer, Decision, File, Key, Reason, Rows, Table, Verdict};
use tokio::task::JoinSet;

use super::{
    holds::{Holds, Subject},
    pending::{Pending, Work, lane_name, lane_name_in},
};
use crate::{
    Error,
    storage::{
        apply::Job,
        context::Context,
        directory::action,
        names::{fold, folded},
        trouble::{Result, Trouble},
    },
};

/// Apart from the tables that are being loaded, so that long ALTERs do not hold up rows.
const DDLS_AT_ONCE: usize = 16;
const FILES_PER_JOB: usize = 256;
/// The answer about a DDL has its statement, of up to a megabyte.
const KEYS_PER_PREVIEW: usize = 12;

type Candidate = (Subject, Vec<Key>);

pub(super) struct Jobs {
    context: Rc<Context>,
    pub pending: Pending,
    pub holds: Holds,
    running: HashSet<Subject>,
    set: JoinSet<Ended>,
}

pub(super) struct Ended {
    subject: Subject,
    /// To be marked if all went well.
    keys: Vec<Key>,
    outcome: Result<()>,
    took: Duration,
}

impl Jobs {
    pub fn new(context: Rc<Context>) -> Self {
        Self {
            context,
            pending: Pending::default(),
            holds: Holds::default(),
            running: HashSet::new(),
            set: JoinSet::new(),
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.running.is_empty()
    }

    fn has_room_for(&self, subject: &Subject) -> bool {
        let is_ddl = |subject: &Subject| matches!(subject, Subject::Ddl { .. });
        let alike = self.running.iter().filter(|other| is_ddl(other) == is_ddl(subject)).count();
        alike < if is_ddl(subject) { DDLS_AT_ONCE } else { self.context.options.parallel }
    }

    pub async fn start_released(&mut self, consumer: &mut Consumer) -> std::result::Result<(), Error> {
        let seen = consumer.seen_through();
        if self.pending.is_empty() {
            // A file that turns up while the checkpoint stands still has no key of its own.
            let lanes = self.context.directory.lanes(|lane| lane.may_hold_rows(seen));
            let tables: HashSet<Table> = lanes.iter().map(|lane| folded(&lane.table)).collect();
            self.holds.keep_only(|table| tables.contains(table));
            return self.start_undeclared(consumer, tables.into_iter().map(|table| (table, seen)).collect()).await;
        }
        let (candidates, undeclared) = self.candidates(seen);
        self.start_undeclared(consumer, undeclared).await?;
        let mut candidates = candidates.into_iter();
        loop {
            let fitting = candidates.by_ref().filter(|(subject, _)| self.has_room_for(subject));
            let some: Vec<_> = fitting.take(KEYS_PER_PREVIEW).collect();
            if some.is_empty() {
                return Ok(());
            }
            // Asking in earnest releases a DDL, which should then begin at once.
            let firsts: Vec<Key> = some.iter().map(|(_, keys)| keys[0].clone()).collect();
            let previews =
                unless_compacted(self.context.client.preview(&self.context.consumer_name(), &firsts, 0).await)?;
            for (n, (subject, keys)) in some.into_iter().enumerate() {
                let waits = previews.as_ref().is_some_and(|previews| previews[n].verdict == Verdict::Wait);
                if waits || !self.has_room_for(&subject) {
                    continue;
                }
                match (unless_compacted(consumer.check(&keys, 0).await)?, &subject) {
                    (Some(decisions), _) => self.start(subject, decisions, seen),
                    // An operator has skipped or dismissed it, and so let compaction pass it.
                    (None, &Subject::Ddl { position, ordinal }) => {
                        self.spawn(subject, keys, Job::SkippedDdl((position, ordinal)));
                    }
                    (None, _) => self
                        .pending
                        .replace(self.context.client.pending_keys(&self.context.consumer_name(), usize::MAX).await?),
                }
            }
        }
    }

    /// The work that is the oldest of its tables. The coordinator would let all other work wait.
    ///
    /// Also gives the tables whose unread rows must come before a DDL, though no key stands for them, with its position.
    fn candidates(&self, seen: u64) -> (Vec<Candidate>, Vec<(Table, u64)>) {
        let history = self.context.directory.history.borrow();
        let (mut taken, mut candidates, mut undeclared) = (HashSet::new(), Vec::new(), Vec::new());
        for work in self.pending.iter() {
            let (subject, is_oldest) = match work {
                &Work::Ddl { position, ordinal } => {
                    let tables = history.tables_at(position);
                    let is_free = |table: &Table| {
                        let waits_for_database = taken.contains(&Table::new(&table.database, ""));
                        !taken.contains(table) && !waits_for_database && !self.holds.bars(table)
                    };
                    let subject = Subject::Ddl { position, ordinal };
                    let mut is_oldest = tables.iter().all(is_free);
                    if is_oldest && position <= seen && !self.running.contains(&subject) {
                        let unread = self.tables_with_unread_rows(position);
                        is_oldest = unread.is_empty();
                        undeclared.extend(unread.into_iter().filter(is_free).map(|table| (table, position)));
                    }
                    taken.extend(tables);
                    (subject, is_oldest)
                }
                Work::Rows(Rows { table, .. }) => (Subject::Table(folded(table)), taken.insert(folded(table))),
                Work::Files(files) => {
                    let table = folded(&files[0].table);
                    // A late file sorts before the DDL that it has missed, which may be running.
                    let is_oldest = taken.insert(table.clone()) && !self.runs_ddl_of(&table);
                    (Subject::Table(table), is_oldest)
                }
            };
            if is_oldest
                && !self.running.contains(&subject)
                && self.holds.allows(&subject)
                && self.has_room_for(&subject)
            {
                candidates.push((subject, work.first_keys(FILES_PER_JOB)));
            }
        }
        (candidates, undeclared)
    }

    /// Those that the DDLs at a position name or drop, folded.
    fn tables_with_unread_rows(&self, position: u64) -> HashSet<Table> {
        let directory = &self.context.directory;
        let mut lanes = Vec::new();
        for entry in directory.history.borrow().at(position) {
            lanes.extend(entry.names().flat_map(|table| directory.lanes_of(&table)));
            if entry.action == action::DROP_DATABASE {
                let database = fold(&entry.table.database);
                lanes.extend(directory.lanes(|lane| lane.has_unread() && fold(&lane.table.database) == database));
            }
        }
        lanes.iter().filter(|lane| lane.may_hold_rows(position)).map(|lane| folded(&lane.table)).collect()
    }

    fn runs_ddl_of(&self, table: &Table) -> bool {
        let history = self.context.directory.history.borrow();
        let is_named = |name: Table| name == *table || name == Table::new(&table.database, "");
        self.running.iter().any(|subject| match subject {
            Subject::Ddl { position, .. } => history.at(*position).iter().any(|entry| entry.names().any(is_named)),
            _ => false,
        })
    }

    fn start(&mut self, subject: Subject, decisions: Vec<Decision>, seen_through: u64) {
        let Some(first) = decisions.first().cloned() else { return };
        match (first.key.clone(), first.verdict) {
            (Key::Ddl { position, ordinal }, Verdict::AlreadyApplied | Verdict::Skip) => {
                self.spawn(subject, vec![first.key], Job::SkippedDdl((position, ordinal)));
            }
            (key, Verdict::AlreadyApplied | Verdict::Skip) | (key @ Key::Rows(_), Verdict::Stale) => {
                // Its job only takes it off the list, so that what waited for it is asked about at once.
                self.spawn(subject, vec![key], Job::Nothing);
            }
            (Key::Ddl { position, ordinal }, Verdict::Safe | Verdict::InDoubt) => {
                let (statement, is_in_doubt) = (first.statement.unwrap_or_default(), first.verdict == Verdict::InDoubt);
                self.spawn(subject, vec![first.key], Job::Ddl { id: (position, ordinal), statement, is_in_doubt });
            }
            (Key::Rows(_), Verdict::Safe | Verdict::PartlySafe) => {
                let Some(rows) = first.apply else { return };
                let job = Job::rows(&self.context, &rows.table, rows.last_position);
                self.spawn(subject, vec![rows.into()], job);
            }
            // Whether a file is late goes by the target's own progress.
            (Key::File(File { table, schema_version: version, .. }), Verdict::Safe | Verdict::Stale) => {
                let due = decisions.into_iter().take_while(|one| matches!(one.verdict, Verdict::Safe | Verdict::Stale));
                let keys: Vec<Key> = due.map(|decision| decision.key).collect();
                let job = match self.vanished(&table, &keys) {
                    Some(cause) => Job::Held(cause),
                    None => Job::files(&self.context, &table, version, seen_through),
                };
                self.spawn(subject, keys, job);
            }
            _ => {}
        }
    }

    /// What to say if the directory no longer has the lane of one of these keys.
    fn vanished(&self, table: &Table, keys: &[Key]) -> Option<String> {
        let listed: HashSet<String> =
            self.context.directory.lanes_of(&folded(table)).iter().map(|lane| lane_name(lane)).collect();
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

    /// Applies the rows of each table through a position at which the tier has declared all keys already. They are
    /// replays, or their files came late, or they follow files without commit-ts.
    async fn start_undeclared(
        &mut self,
        consumer: &mut Consumer,
        due: Vec<(Table, u64)>,
    ) -> std::result::Result<(), Error> {
        for (table, position) in due {
            let subject = Subject::Table(table.clone());
            if self.running.contains(&subject) || !self.holds.allows(&subject) || !self.has_room_for(&subject) {
                continue;
            }
            let key = Rows::new(table.clone(), position, position).into();
            let decisions = unless_compacted(consumer.check(&[key], 0).await)?;
            if decisions.iter().flatten().all(|decision| decision.clear_through >= position) {
                self.spawn(subject, Vec::new(), Job::rows(&self.context, &table, position));
            }
        }
        Ok(())
    }

    fn spawn(&mut self, subject: Subject, keys: Vec<Key>, job: Job) {
        let (context, began) = (self.context.clone(), Instant::now());
        self.running.insert(subject.clone());
        self.set.spawn_local(async move {
            let outcome = match job.run(&context).await {
                Err(Trouble::Doubt(cause)) if context.search_for_clues().await => Err(Trouble::Held(cause)),
                outcome => outcome,
            };
            Ended { subject, keys, outcome, took: began.elapsed() }
        });
    }

    pub async fn next_ended(&mut self) -> Option<Ended> {
        Some(self.set.join_next().await?.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
    }

    /// Says whether the job succeeded.
    pub async fn settle(&mut self, ended: Ended, consumer: &mut Consumer) -> std::result::Result<bool, Error> {
        let Ended { subject, keys, outcome, took } = ended;
        self.running.remove(&subject);
        match (&outcome, &subject) {
            (Ok(()), _) => {
                consumer.mark(&keys).await?;
                keys.iter().for_each(|key| self.pending.remove(key));
            }
            (Err(Trouble::Fatal(_)), _) => return Ok(outcome.map(|()| false)?),
            (Err(Trouble::Disconnected(_)), _) => self.context.target.drop_idle(),
            (Err(_), Subject::Table(table)) => {
                self.context.directory.lanes_of(table).iter().for_each(|lane| lane.forget_contents());
            }
            (Err(_), _) => {}
        }
        let is_done = outcome.is_ok();
        self.holds.note(subject, outcome, took);
        Ok(is_done)
    }
}

/// `None` if a key lies in history that is gone, which every tier is past.
fn unless_compacted<T>(answer: ddlgate_client::Result<T>) -> ddlgate_client::Result<Option<T>> {
    match answer {
        Err(error) if error.reason() == Some(Reason::Compacted) => Ok(None),
        answer => answer.map(Some),
    }
}
