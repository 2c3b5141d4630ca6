//! Making sure that a row which steps back in time is a replay. It is one only if a file that was applied has it too.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    ops::Range,
    rc::Rc,
};

use ddlgate_change::Table;

use super::{Changefeed, LaneReader, PIECE_BYTES};
use crate::{
    commit_ts::COUNTER_BITS,
    directory::Lane,
    error::{Error, ErrorKind, Result},
    format::{Fingerprint, Reader},
};

/// So many records are looked for in one pass over the applied files.
const MOST_UNMATCHED: usize = 100_000;
/// The bits of a commit-ts that count within its millisecond.
const COUNTER: u64 = (1 << COUNTER_BITS) - 1;

#[derive(Default)]
pub(super) struct Replays {
    /// [`Downstream::passed`](super::Downstream::passed) by the ids of lanes, each read when it is first needed.
    passed: HashMap<String, (u64, u64)>,
    /// The last answer of [`Replays::passed_in`], with the file for which it was needed.
    last_passed: Option<(Rc<str>, (u64, u64))>,
    /// The records that no applied file has been seen to have, by content and commit-ts, with their paths and lines.
    unmatched: BTreeMap<(Fingerprint, u64), (Rc<str>, u64)>,
    /// The offsets of the unmatched records in each file, so that none is taken for its own first copy.
    offsets: HashMap<Rc<str>, Range<u64>>,
    /// The unmatched records' table, folded, and their partitions.
    table: Option<Table>,
    partitions: HashSet<String>,
}

impl Replays {
    /// Whether the target's progress says that the reader's record has been dealt with. After a restart, a file is
    /// read again from its beginning.
    pub async fn was_passed(&mut self, changefeed: &Changefeed, lane: &Lane, reader: &Reader) -> Result<bool> {
        let passed = match &self.last_passed {
            Some((path, passed)) if Rc::ptr_eq(path, &reader.path) => *passed,
            _ => Box::pin(self.passed_in(changefeed, lane)).await?,
        };
        self.last_passed = Some((reader.path.clone(), passed));
        Ok(reader.cursor().file_and_offset() < passed)
    }

    async fn passed_in(&mut self, changefeed: &Changefeed, lane: &Lane) -> Result<(u64, u64)> {
        let id = lane.id();
        if let Some(passed) = self.passed.get(&id) {
            return Ok(*passed);
        }
        let passed = changefeed.downstream.passed(lane).await?;
        Ok(*self.passed.entry(id).or_insert(passed))
    }

    /// Notes the reader's record, which the caller passes over.
    pub fn note_unmatched(&mut self, changefeed: &Changefeed, lane: &Lane, reader: &Reader) -> Result<()> {
        let cursor = reader.cursor();
        let id = (reader.fingerprint(&changefeed.settings)?, cursor.at_least);
        self.unmatched.entry(id).or_insert_with(|| (reader.path.clone(), reader.line()));
        // Commit-ts do not step back inside a file, so its unmatched records come in one run.
        let run = self.offsets.entry(reader.path.clone()).or_insert(cursor.offset..cursor.offset);
        *run = run.start.min(cursor.offset)..run.end.max(cursor.offset + 1);
        self.table.get_or_insert_with(|| lane.table.folded());
        if !self.partitions.contains(&lane.partition) {
            self.partitions.insert(lane.partition.clone());
        }
        Ok(())
    }

    pub fn is_full(&self) -> bool {
        self.unmatched.len() >= MOST_UNMATCHED
    }

    /// Fails unless each unmatched record has an earlier copy. All before the lane readers' cursors counts as applied.
    pub async fn verify(&mut self, changefeed: &Changefeed, lane_readers: &[LaneReader]) -> Result<()> {
        let Some(table) = self.table.take() else { return Ok(()) };
        let mut lanes = changefeed.directory.lanes_of(&table);
        lanes.retain(|lane| self.partitions.contains(&lane.partition));
        // A replay repeats the last files, so those are read first. All others are read only before a hold.
        for is_thorough in [false, true] {
            for lane in lanes.iter().rev() {
                if self.unmatched.is_empty() {
                    break;
                }
                let lane_reader = lane_readers.iter().find(|lane_reader| Rc::ptr_eq(&lane_reader.lane, lane));
                let cursor = lane_reader.map_or(lane.cursor.get(), LaneReader::cursor).file_and_offset();
                let applied = cursor.max(self.passed_in(changefeed, lane).await?);
                self.search_lane(changefeed, lane, applied, is_thorough).await?;
            }
        }
        self.offsets.clear();
        let unmatched = std::mem::take(&mut self.unmatched);
        let Some(((_, commit_ts), (path, line))) = unmatched.iter().min_by_key(|(_, origin)| *origin) else {
            return Ok(());
        };
        if changefeed.options.dismisses_stale {
            tracing::warn!(file = &**path, line, rows = unmatched.len(), "dismissing STALE rows, as told");
            return Ok(());
        }
        let cause = format!(
            "the table has got past its commit-ts, {commit_ts}, and no applied file in the directory has it, so it is no \
             replay. Bring the target in line by hand, and give --dismiss-stale"
        );
        Err(Error::from(ErrorKind::Stale(cause)).at(format_args!("{path}, line {line}")))
    }

    async fn search_lane(
        &mut self,
        changefeed: &Changefeed,
        lane: &Lane,
        applied: (u64, u64),
        is_thorough: bool,
    ) -> Result<()> {
        let times = || self.unmatched.keys().map(|(_, commit_ts)| *commit_ts);
        let Some((lowest, highest)) = times().min().zip(times().max()) else { return Ok(()) };
        let (lowest, highest, input) = (lowest & !COUNTER, highest | COUNTER, changefeed.input(PIECE_BYTES));
        for file in changefeed.files_before(lane, applied).await? {
            let Some(mut reader) = changefeed.reopen(lane, file).await? else { continue };
            let own = self.offsets.get(&reader.path).cloned().unwrap_or_default();
            let mut first = None;
            while reader.cursor().file_and_offset() < applied
                && let Some(commit_ts) = reader.peek(&input, highest).await?.filter(|commit_ts| *commit_ts <= highest)
            {
                first.get_or_insert(commit_ts);
                let cursor = reader.cursor();
                let may_match = commit_ts >= lowest || reader.dialect.goes_by_files();
                if may_match && cursor.file_and_offset() < applied && !own.contains(&cursor.offset) {
                    self.match_copies(reader.fingerprint(&changefeed.settings)?, commit_ts, &reader);
                }
                reader.skip();
            }
            if self.unmatched.is_empty() || (!is_thorough && first.is_some_and(|first| first < lowest)) {
                break;
            }
        }
        Ok(())
    }

    /// Either copy may have been written without its exact commit-ts.
    fn match_copies(&mut self, content: Fingerprint, commit_ts: u64, reader: &Reader) {
        self.unmatched.remove(&(content, commit_ts & !COUNTER));
        let last = match &*reader.dialect {
            dialect if dialect.is_stamped() => commit_ts,
            dialect if dialect.goes_by_files() => u64::MAX,
            _ => commit_ts | COUNTER,
        };
        while let Some((&copy, _)) = self.unmatched.range((content, commit_ts)..=(content, last)).next() {
            self.unmatched.remove(&copy);
        }
    }
}
