//! Handing tasks to a consumer that runs several at once.

use crate::{Consumer, Decision, Key, Reason, Result, Task, Verdict};

/// So many files of one table go into one run of tasks at most.
const FILES_AT_ONCE: usize = 256;
/// The answer about a DDL has its statement, of up to a megabyte.
const KEYS_PER_PREVIEW: usize = 12;

/// The side of a consumer that runs tasks side by side. [`Consumer::start_tasks`] calls it.
pub trait Worker {
    /// Whether it wants this work now, if the coordinator releases it. It is asked about all pending work, oldest
    /// first, and about the files of one table and schema version only once.
    ///
    /// It must refuse work that is running. It saves calls if it also refuses what it knows to wait for older work.
    fn wants(&mut self, key: &Key) -> bool;

    /// Whether it can begin this work at once, beside all that it has begun.
    fn has_room_for(&self, key: &Key) -> bool;

    /// Begins one task, or those for a run of one table's files. When they are done, [`mark`](Consumer::mark) their
    /// keys. If they fail, [`put_back`](Consumer::put_back) those that had no effect.
    fn start(&mut self, tasks: Vec<Task>);
}

impl Consumer {
    /// Lists the pending keys, and keeps a copy for [`start_tasks`](Self::start_tasks). Call it after joining, and after
    /// declaring keys or seeing through a new position. Marking a key takes it out of the copy.
    pub async fn refresh_pending(&mut self) -> Result<()> {
        let keys = self.client.pending_keys(&self.name, usize::MAX).await?;
        self.pending.get_or_insert_default().replace(keys);
        Ok(())
    }

    /// Whether the copy of the pending keys has any. It is `None` before they are first listed.
    pub fn has_pending(&self) -> Option<bool> {
        Some(self.pending.as_ref()?.pieces().next().is_some())
    }

    /// The form of [`next_tasks`](Self::next_tasks) for a consumer that runs tasks side by side. It starts all pending
    /// work that is released, and that the worker wants and has room for. It does not wait: call it again when a task
    /// has ended, or [`until_work`](Self::until_work) has returned.
    ///
    /// A DDL is taken from the coordinator only when it can begin at once, so an operator can repair it until then.
    /// Work that someone else has settled comes as [`Action::Pass`](crate::Action::Pass).
    pub async fn start_tasks(&mut self, worker: &mut impl Worker) -> Result<()> {
        let pieces = self.pending.iter().flat_map(|copy| copy.pieces());
        let wanted = pieces.filter(|piece| worker.wants(&piece[0]) && worker.has_room_for(&piece[0]));
        let wanted: Vec<Vec<Key>> = wanted.map(|piece| piece.iter().take(FILES_AT_ONCE).cloned().collect()).collect();
        let mut wanted = wanted.into_iter();
        loop {
            let fitting = wanted.by_ref().filter(|keys| worker.has_room_for(&keys[0]));
            let some: Vec<_> = fitting.take(KEYS_PER_PREVIEW).collect();
            if some.is_empty() {
                return Ok(());
            }
            let firsts: Vec<Key> = some.iter().map(|keys| keys[0].clone()).collect();
            let previews = unless_compacted(self.client.preview(&self.name, &firsts, 0).await)?;
            for (index, keys) in some.into_iter().enumerate() {
                let waits = previews.as_ref().is_some_and(|previews| previews[index].verdict == Verdict::Wait);
                if !waits && worker.has_room_for(&keys[0]) {
                    let tasks = self.take_tasks(keys).await?;
                    if !tasks.is_empty() {
                        worker.start(tasks);
                    }
                }
            }
        }
    }

    /// Says that the tasks with these keys have had no effect, or that the worker keeps its own record of that. They
    /// then come again as they came at first, and not as [`Action::InDoubt`](crate::Action::InDoubt).
    pub fn put_back(&mut self, keys: &[Key]) {
        keys.iter().for_each(|key| _ = self.handed_out.remove(key));
    }

    /// Whether no DDL that the tier has yet to apply comes before a table's rows at a position. Ask it for rows that
    /// turn up at or below [`seen_through`](Self::seen_through), for which no key can be declared.
    pub async fn is_clear(&mut self, table: &crate::Table, position: u64) -> Result<bool> {
        let key = crate::Rows::new(table.clone(), position, position).into();
        let decisions = unless_compacted(self.check(&[key], 0).await)?;
        Ok(decisions.iter().flatten().all(|decision| decision.clear_through >= position))
    }

    /// Asks in earnest about one piece of work, which releases it.
    async fn take_tasks(&mut self, mut keys: Vec<Key>) -> Result<Vec<Task>> {
        let is_settled = |decision: &Decision| match decision.verdict {
            Verdict::AlreadyApplied | Verdict::Skip => true,
            verdict => verdict == Verdict::Stale && matches!(decision.key, Key::Rows(_)),
        };
        match unless_compacted(self.check(&keys, 0).await)? {
            Some(decisions) if !decisions.first().is_some_and(is_settled) => {
                let is_due = |decision: &Decision| decision.verdict != Verdict::Wait;
                self.hand_out(decisions.into_iter().take_while(is_due).collect())
            }
            None if !matches!(keys[0], Key::Ddl { .. }) => self.refresh_pending().await.map(|()| Vec::new()),
            // Compaction passes a DDL only once it is settled.
            _ => Ok(vec![Task::pass(keys.swap_remove(0))]),
        }
    }
}

/// Returns `None` if a key lies in history that is gone, which every tier is past.
fn unless_compacted<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(error) if error.reason() == Some(Reason::Compacted) => Ok(None),
        answer => answer.map(Some),
    }
}
