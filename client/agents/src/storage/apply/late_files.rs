//! Judging CSV files without commit-ts that turn up after a later DDL of their table has run on the target.
//!
//! Such a file is a replay, or it holds rows that were committed after the DDL: those of a transaction that began
//! before it, or of a partition that an exchange did not touch. Only the files that were applied can tell which.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use ddlgate_change::RowChange;
use ddlgate_mysql::sink::{TargetSession, TargetTable, definition};
use ddlgate_ticdc::{
    Effect, Entry, ErrorKind, Fingerprint, Lane, LaneReader, PIECE_BYTES, Reader, names::tidb_session,
};

use super::layout::Layouts;
use crate::storage::{
    context::Context,
    error::{Result, WorkError},
};

/// Bounds the memory for late records that differ from each other.
const MOST_RECORDS: usize = 1_000_000;

pub(super) enum Verdict {
    /// They repeat the applied files up to their end, and so change nothing.
    Replay,
    /// They repeat rows of a table that can have no new ones, but not up to the end.
    PartOfReplay,
    Apply,
}

pub(super) struct Review<'a> {
    pub context: &'a Context,
    /// The DDLs after the files' version that the target has had, oldest first.
    pub missed: &'a [(u64, Effect)],
}

/// The records of the late files.
#[derive(Default)]
struct Late {
    /// With the path and line of each one's first copy.
    records: HashMap<Fingerprint, (Rc<str>, u64)>,
    first: Fingerprint,
    last: Fingerprint,
}

/// What the applied files show about the late records.
#[derive(Default)]
struct Comparison {
    repeated: HashSet<Fingerprint>,
    /// The records that come right before a repeated one.
    predecessors: HashSet<Fingerprint>,
    /// Since the last copy of the first late record, there have been only repeated ones.
    is_in_repeated_run: bool,
    last: Option<Fingerprint>,
}

impl Comparison {
    fn add(&mut self, record: Fingerprint, late: &Late, is_from_start: bool) {
        // A match counts only if it is known what came before it.
        let is_repeated = late.records.contains_key(&record) && (is_from_start || self.last.is_some());
        if is_repeated {
            self.repeated.insert(record);
            self.predecessors.extend(self.last);
        }
        self.is_in_repeated_run = is_repeated && (self.is_in_repeated_run || record == late.first);
        self.last = Some(record);
    }
}

fn stale(cause: &str) -> WorkError {
    let cause = format!(
        "it turned up after a later DDL of its table had run, and {cause}. Compare it with the target, and give \
         --dismiss-stale. With include-commit-ts, the rows would say where they belong"
    );
    WorkError::Read(ErrorKind::Stale(cause).into())
}

impl Review<'_> {
    /// The lane readers are those of one stream, the oldest first. Unless the verdict is to apply, they are read to
    /// the end.
    pub async fn judge(&self, session: &mut TargetSession, lane_readers: &mut [LaneReader]) -> Result<Verdict> {
        let lane = lane_readers[0].lane.clone();
        let mut are_rows_kept = !self.missed.iter().any(|(_, effect)| matches!(effect, Effect::Removes));
        let exchanges = self.missed.iter().filter_map(|(_, effect)| match effect {
            Effect::Exchanges(entry) => Some(&**entry),
            _ => None,
        });
        let exchanges: Vec<&Entry> = exchanges.collect();
        if are_rows_kept && !exchanges.is_empty() {
            are_rows_kept = !self.was_exchanged(session, lane_readers, &exchanges).await?;
            // Four digits alone are taken for a date, though here they are a partition.
            let partition =
                |lane: &Lane| if lane.partition.is_empty() { lane.date.clone() } else { lane.partition.clone() };
            let has_moved_on = self.later_lanes(&lane).iter().any(|later| partition(later) == partition(&lane));
            // The writer of such a partition has never heard of the exchanges, and goes on as before.
            if are_rows_kept && exchanges.len() == self.missed.len() && !has_moved_on {
                return Ok(Verdict::Apply);
            }
        }

        let late = self.read(lane_readers).await?;
        let Some((path, line)) = late.records.get(&late.first) else { return Ok(Verdict::Replay) };
        let mut origin = format!("{path}, line {line}");
        let applied = self.compare(&lane, &late).await?;
        let new = late.records.iter().filter(|(record, _)| !applied.repeated.contains(record));
        let cause = match new.map(|(_, origin)| origin).min() {
            Some((path, line)) => {
                origin = format!("{path}, line {line}");
                "no applied file has it"
            }
            None if applied.is_in_repeated_run && applied.last == Some(late.last) => return Ok(Verdict::Replay),
            None if applied.last.is_some_and(|last| applied.predecessors.contains(&last)) => {
                "it may go on with a replay whose beginning was applied"
            }
            None if !are_rows_kept => return Ok(Verdict::PartOfReplay),
            None => {
                let cause = "an earlier file has it, so it is new or begins a replay, whose end would settle that";
                return Err(stale(cause).at(origin));
            }
        };
        if !are_rows_kept {
            return Err(stale(cause).at(origin));
        }
        self.ensure_not_overtaken(session, lane_readers).await.map(|()| Verdict::Apply)
    }

    /// Where the target's table stands.
    fn position(&self) -> u64 {
        self.missed.last().map_or(0, |(position, _)| *position)
    }

    /// The lanes of later versions from which rows were applied.
    fn later_lanes(&self, lane: &Lane) -> Vec<Rc<Lane>> {
        let mut lanes = self.context.changefeed.directory.lanes_of(&lane.table.folded());
        lanes.retain(|other| other.version > lane.version && other.is_stamped.get().is_some());
        lanes
    }

    /// No file says which folder is an exchanged partition's, but the target knows where the first row belongs.
    async fn was_exchanged(
        &self,
        session: &mut TargetSession,
        lane_readers: &mut [LaneReader],
        exchanges: &[&Entry],
    ) -> Result<bool> {
        let context = self.context;
        for lane_reader in lane_readers {
            if lane_reader.peek(&context.changefeed, 0, u64::MAX).await?.is_none() {
                continue;
            }
            let (cursor, mut row) = (lane_reader.cursor(), Vec::new());
            let (lane, reader) = lane_reader.lane_and_reader();
            let table = TargetTable::describe(session, context.target.dialect, &lane.table).await?;
            let take = |change: RowChange<'static>| row = change.after.or(change.before).unwrap_or_default();
            Layouts::new(context, &table, self.position()).take(0, lane, reader, take).await?;
            let path = reader.path.clone();
            let target_table = definition(session, &lane.table).await?.unwrap_or_default();
            lane_reader.go_to(cursor);
            let syntax = ddlgate_sql::Session { dialect: context.target.dialect, database: "", sql_mode: "" };
            if ddlgate_sql::partitions_by_own_hash(&target_table, &syntax) {
                return Err(WorkError::held(format!(
                    "{path}: it may be a replay of a partition that {} has exchanged, and the target places the rows of \
                     its partitions otherwise than TiDB. Turn on include-commit-ts",
                    table.name
                )));
            }

            for entry in exchanges {
                let query = context.changefeed.directory.store.schema_head(&entry.path).await?.query;
                let partition = ddlgate_sql::exchanged_partition(&query, &tidb_session(&entry.database));
                let partition =
                    partition.ok_or_else(|| WorkError::held(format!("{} names no partition; mend it", entry.path)))?;
                if session.belongs_in(&table, &partition, &row).await.map_err(|error| error.at(&path))? {
                    return Ok(true);
                }
            }
            break;
        }
        Ok(false)
    }

    async fn read(&self, lane_readers: &mut [LaneReader]) -> Result<Late> {
        let mut late = Late::default();
        for lane_reader in lane_readers {
            while lane_reader.peek(&self.context.changefeed, PIECE_BYTES, u64::MAX).await?.is_some() {
                let reader = lane_reader.reader();
                late.last = reader.fingerprint(&self.context.changefeed.settings)?;
                match late.records.len() {
                    0 => late.first = late.last,
                    MOST_RECORDS => {
                        return Err(stale("it is one of too many to compare with earlier files").at(reader.place()));
                    }
                    _ => {}
                }
                late.records.entry(late.last).or_insert_with(|| (reader.path.clone(), reader.line()));
                reader.skip();
            }
        }
        Ok(late)
    }

    /// A replay repeats the last files, so it reads ever more of those until it has found each record, or read all.
    async fn compare(&self, lane: &Lane, late: &Late) -> Result<Comparison> {
        let (context, mut files) = (self.context, Vec::new());
        for other in context.changefeed.directory.lanes_of(&lane.table.folded()) {
            if other.stream() == lane.stream() {
                let numbers = context.changefeed.files_before(&other, other.cursor.get().file_and_offset()).await?;
                files.extend(numbers.rev().map(|file| (other.clone(), file)));
            }
        }
        let mut count = 2;
        loop {
            let (first, mut applied) = (files.len().saturating_sub(count), Comparison::default());
            for (lane, file) in &files[first..] {
                let Some(mut reader) = context.changefeed.reopen(lane, *file).await? else { continue };
                while self.is_at_applied_record(lane, &mut reader).await? {
                    applied.add(reader.fingerprint(&context.changefeed.settings)?, late, first == 0);
                    reader.skip();
                }
            }
            if first == 0 || applied.repeated.len() == late.records.len() {
                return Ok(applied);
            }
            count *= 4;
        }
    }

    async fn is_at_applied_record(&self, lane: &Lane, reader: &mut Reader) -> Result<bool> {
        Ok(reader.cursor().file_and_offset() < lane.cursor.get().file_and_offset()
            && reader.peek(&self.context.changefeed.input(PIECE_BYTES), u64::MAX).await?.is_some())
    }

    /// Fails if a later version has changed one of the late rows, since nothing says which change came first.
    async fn ensure_not_overtaken(&self, session: &mut TargetSession, lane_readers: &[LaneReader]) -> Result<()> {
        let (context, later_lanes) = (self.context, self.later_lanes(&lane_readers[0].lane));
        if later_lanes.is_empty() {
            return Ok(());
        }
        let table = TargetTable::describe(session, context.target.dialect, &lane_readers[0].lane.table).await?;
        let (mut layouts, mut keys) = (Layouts::new(context, &table, self.position()), HashMap::new());
        for (index, late) in lane_readers.iter().enumerate() {
            let mut lane_reader = late.restarted();
            while lane_reader.peek(&context.changefeed, PIECE_BYTES, u64::MAX).await?.is_some() {
                let (lane, reader) = lane_reader.lane_and_reader();
                let origin = (reader.path.clone(), reader.line());
                keys.extend(
                    keys_in(&mut layouts, index, lane, reader).await?.into_iter().map(|key| (key, origin.clone())),
                );
            }
        }
        for (index, lane) in (lane_readers.len()..).zip(&later_lanes) {
            // A restart forgets how much of the cursor's file was applied.
            for file in context.changefeed.files_before(lane, (lane.cursor.get().file, u64::MAX)).await? {
                let Some(mut reader) = context.changefeed.reopen(lane, file).await? else { continue };
                while reader.peek(&context.changefeed.input(PIECE_BYTES), u64::MAX).await?.is_some() {
                    let changed = keys_in(&mut layouts, index, lane, &mut reader).await?;
                    if let Some((path, line)) = changed.iter().find_map(|key| keys.get(key)) {
                        let cause = format!("{} changes the same row, earlier or later", reader.path);
                        return Err(stale(&cause).at(format_args!("{path}, line {line}")));
                    }
                }
            }
        }
        Ok(())
    }
}

/// The keys of the rows that the reader's record changes.
async fn keys_in(layouts: &mut Layouts<'_>, index: usize, lane: &Lane, reader: &mut Reader) -> Result<Vec<Vec<u8>>> {
    let mut rows = Vec::new();
    layouts.take(index, lane, reader, |change| rows.extend(change.before.into_iter().chain(change.after))).await?;
    rows.retain(|row| row.iter().any(Option::is_some));
    Ok(layouts.rules.iter().flat_map(|rules| rows.iter().map(|row| rules.identity(row))).collect())
}
