//! Making sure that a row which steps back in time is a replay. It is one only if a file that was applied has it too.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    rc::Rc,
};

use ddlgate_client::Table;

use super::feeder::{Feeder, PIECE_BYTES, files_before, reopen};
use crate::storage::{
    context::Context,
    directory::Lane,
    format::{Fingerprint, Reader},
    names::folded,
    producer::COUNTER_BITS,
    sink::SavedLane,
    trouble::{Result, Trouble},
};

/// So many records are looked for in one pass over the applied files.
const MOST_SUSPECTS: usize = 100_000;
/// The bits of a commit-ts that count within its millisecond.
const COUNTER: u64 = (1 << COUNTER_BITS) - 1;

#[derive(Default)]
pub(super) struct Replays {
    /// [`SavedLane::passed`] by the ids of lanes, each read when it is first needed.
    passed: HashMap<String, (u64, u64)>,
    /// The last answer of [`Replays::passed_in`], with the file for which it was needed.
    last_passed: Option<(Rc<str>, (u64, u64))>,
    /// The records that no applied file has been seen to have, by content and commit-ts, with their paths and lines.
    suspects: BTreeMap<(Fingerprint, u64), (Rc<str>, u64)>,
    /// The offsets of the suspects in each file, so that none is taken for its own first copy.
    offsets: HashMap<Rc<str>, Range<u64>>,
    /// The suspects' table, folded, and their partitions.
    table: Option<Table>,
    partitions: HashSet<String>,
}

impl Replays {
    /// Whether the target's progress says that the reader's record has been dealt with. After a restart, a file is
    /// read again from its beginning.
    pub async fn was_passed(&mut self, context: &Context, lane: &Lane, reader: &Reader) -> Result<bool> {
        let passed = match &self.last_passed {
            Some((path, passed)) if Rc::ptr_eq(path, &reader.path) => *passed,
            _ => Box::pin(self.passed_in(context, lane)).await?,
        };
        self.last_passed = Some((reader.path.clone(), passed));
        Ok(reader.cursor().file_and_offset() < passed)
    }

    async fn passed_in(&mut self, context: &Context, lane: &Lane) -> Result<(u64, u64)> {
        let id = lane.id();
        if let Some(passed) = self.passed.get(&id) {
            return Ok(*passed);
        }
        let mut session = context.target.session().await?;
        let saved = context.progress.lanes(&mut session, Some(&id)).await?.remove(&id);
        context.target.give_back(session);
        Ok(*self.passed.entry(id).or_insert(saved.map_or((0, 0), SavedLane::passed)))
    }

    /// Notes the reader's record, which the caller passes over.
    pub fn suspect(&mut self, context: &Context, lane: &Lane, reader: &Reader) -> Result<()> {
        let cursor = reader.cursor();
        let id = (reader.fingerprint(&context.settings)?, cursor.at_least);
        self.suspects.entry(id).or_insert_with(|| (reader.path.clone(), reader.line()));
        // Commit-ts do not step back inside a file, so its suspects come in one run.
        let run = self.offsets.entry(reader.path.clone()).or_insert(cursor.offset..cursor.offset);
        *run = run.start.min(cursor.offset)..run.end.max(cursor.offset + 1);
        self.table.get_or_insert_with(|| folded(&lane.table));
        if !self.partitions.contains(&lane.partition) {
            self.partitions.insert(lane.partition.clone());
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.suspects.len() >= MOST_SUSPECTS
    }

    /// Fails unless each suspect has an earlier copy. All before the feeders' cursors counts as applied.
    pub async fn verify(&mut self, context: &Context, feeders: &[Feeder]) -> Result<()> {
        let Some(table) = self.table.take() else { return Ok(()) };
        let mut lanes = context.directory.lanes_of(&table);
        lanes.retain(|lane| self.partitions.contains(&lane.partition));
        // A replay repeats the last files, so those are read first. All others are read only before a hold.
        for is_thorough in [false, true] {
            for lane in lanes.iter().rev() {
                if self.suspects.is_empty() {
                    break;
                }
                let feeder = feeders.iter().find(|feeder| Rc::ptr_eq(&feeder.lane, lane));
                let cursor = feeder.map_or(lane.cursor.get(), Feeder::cursor).file_and_offset();
                let applied = cursor.max(self.passed_in(context, lane).await?);
                self.search_lane(context, lane, applied, is_thorough).await?;
            }
        }
        self.offsets.clear();
        let suspects = std::mem::take(&mut self.suspects);
        let Some(((_, commit_ts), (path, line))) = suspects.iter().min_by_key(|(_, origin)| *origin) else {
            return Ok(());
        };
        if context.options.dismisses_stale {
            tracing::warn!(file = &**path, line, rows = suspects.len(), "dismissing STALE rows, as told");
            return Ok(());
        }
        Err(Trouble::Stale(format!(
            "{path}, line {line}: the row is STALE: the table has got past its commit-ts, {commit_ts}, and no applied \
             file in the directory has it, so it is no replay. Bring the target in line by hand, and give --dismiss-stale"
        )))
    }

    async fn search_lane(
        &mut self,
        context: &Context,
        lane: &Lane,
        applied: (u64, u64),
        is_thorough: bool,
    ) -> Result<()> {
        let times = || self.suspects.keys().map(|(_, commit_ts)| *commit_ts);
        let Some((lowest, highest)) = times().min().zip(times().max()) else { return Ok(()) };
        let (lowest, highest, input) = (lowest & !COUNTER, highest | COUNTER, context.input(PIECE_BYTES));
        for file in files_before(context, lane, applied).await? {
            let Some(mut reader) = reopen(context, lane, file).await? else { continue };
            let own = self.offsets.get(&reader.path).cloned().unwrap_or_default();
            let mut first = None;
            while reader.cursor().file_and_offset() < applied
                && let Some(commit_ts) = reader.peek(&input, highest).await?.filter(|commit_ts| *commit_ts <= highest)
            {
                first.get_or_insert(commit_ts);
                let cursor = reader.cursor();
                let may_match = commit_ts >= lowest || reader.dialect.goes_by_files();
                if may_match && cursor.file_and_offset() < applied && !own.contains(&cursor.offset) {
                    self.acquit(reader.fingerprint(&context.settings)?, commit_ts, &reader);
                }
                reader.skip();
            }
            if self.suspects.is_empty() || (!is_thorough && first.is_some_and(|first| first < lowest)) {
                break;
            }
        }
        Ok(())
    }

    /// Either copy may have been written without its exact commit-ts.
    fn acquit(&mut self, content: Fingerprint, commit_ts: u64, reader: &Reader) {
        self.suspects.remove(&(content, commit_ts & !COUNTER));
        let last = match &*reader.dialect {
            dialect if dialect.is_stamped() => commit_ts,
            dialect if dialect.goes_by_files() => u64::MAX,
            _ => commit_ts | COUNTER,
        };
        while let Some((&copy, _)) = self.suspects.range((content, commit_ts)..=(content, last)).next() {
            self.suspects.remove(&copy);
        }
    }
}
