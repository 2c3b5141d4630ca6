//! Raft's log and vote. The log is short, so all of it is in memory too.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    ops::RangeBounds,
    sync::{Arc, Mutex, MutexGuard},
};

use ddlgate_core::ChangeSet;
use openraft::{
    EntryPayload, LogState, RaftLogReader,
    storage::{LogFlushed, RaftLogStorage},
};

use super::{
    disk::{self, Disk, record},
    state_machine::StateMachine,
    types::{Entry, LogId, Stored, Types, Vote, decode, encode},
};
use crate::store::{Database, Error};

/// A node that is further behind than this gets a snapshot.
const KEPT_BYTES: usize = 16 << 20;
const PURGE_STEP_BYTES: usize = 2 << 20;
const BYTES_PER_CALL: usize = 1 << 20;

/// openraft's log storage. An append or a vote returns once it is durable.
#[derive(Clone)]
pub struct Log {
    kept: Arc<Mutex<Kept>>,
    disk: Arc<Disk>,
    machine: StateMachine,
}

#[derive(Default)]
struct Kept {
    vote: Option<Vote>,
    purged: Option<LogId>,
    entries: BTreeMap<u64, Entry>,
    bytes: usize,
    /// The indexes of entries that are purged, and still on the disk.
    leftovers: Vec<u64>,
}

impl Kept {
    fn insert(&mut self, entry: Entry) {
        self.bytes += bytes_of(&entry);
        self.bytes -= self.entries.insert(entry.log_id.index, entry).as_ref().map_or(0, bytes_of);
    }

    fn remove(&mut self, indexes: impl RangeBounds<u64>) -> Vec<u64> {
        let removed: Vec<u64> = self.entries.range(indexes).map(|(index, _)| *index).collect();
        for index in &removed {
            self.bytes -= self.entries.remove(index).as_ref().map_or(0, bytes_of);
        }
        removed
    }

    fn purge(&mut self, through: LogId) {
        let removed = self.remove(..=through.index);
        self.leftovers.extend(removed);
        self.purged = Some(through);
    }

    fn last(&self) -> Option<LogId> {
        self.entries.last_key_value().map(|(_, entry)| entry.log_id).or(self.purged)
    }
}

impl Log {
    pub fn load(database: &Database, disk: Arc<Disk>, machine: StateMachine) -> Result<Self, Error> {
        let mut kept = Kept { vote: disk::get(database, disk::VOTE)?, ..Kept::default() };
        database.scan(disk::ENTRIES, |record| {
            kept.insert(record.value.and_then(decode).ok_or_else(disk::undecodable)?);
            Ok(())
        })?;
        disk::get(database, disk::PURGED)?.into_iter().for_each(|purged| kept.purge(purged));
        Ok(Self { kept: Arc::new(Mutex::new(kept)), disk, machine })
    }

    pub fn last(&self) -> Option<LogId> {
        self.kept().last()
    }

    /// For a cluster's first state, which no entry made. [`StateMachine::replace`] stores the same.
    pub fn begin_after(&self, id: LogId) {
        self.kept().purge(id);
    }

    /// The index through which the log should be purged now.
    pub fn excess(&self) -> Option<u64> {
        let kept = self.kept();
        let mut excess = kept.bytes.checked_sub(KEPT_BYTES).filter(|excess| *excess >= PURGE_STEP_BYTES)?;
        let ends_it = |entry: &&Entry| {
            excess = excess.saturating_sub(bytes_of(entry));
            excess == 0
        };
        kept.entries.values().find(ends_it).map(|entry| entry.log_id.index)
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.kept.lock().expect("a panic ends the process")
    }
}

impl RaftLogReader<Types> for Log {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> Stored<Vec<Entry>> {
        let kept = self.kept();
        let from_start = kept.entries.range((range.start_bound(), std::ops::Bound::Unbounded));
        Ok(from_start.take_while(|(index, _)| range.contains(*index)).map(|(_, entry)| entry.clone()).collect())
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> Stored<Vec<Entry>> {
        let (mut entries, mut bytes) = (self.try_get_log_entries(start..end).await?, 0);
        entries.retain(|entry| {
            bytes += bytes_of(entry);
            bytes - bytes_of(entry) < BYTES_PER_CALL
        });
        Ok(entries)
    }
}

impl RaftLogStorage<Types> for Log {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> Stored<LogState<Types>> {
        let kept = self.kept();
        Ok(LogState { last_purged_log_id: kept.purged, last_log_id: kept.last() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> Stored<()> {
        self.disk.write(record(disk::VOTE, vote)).await;
        self.kept().vote = Some(*vote);
        Ok(())
    }

    async fn read_vote(&mut self) -> Stored<Option<Vote>> {
        Ok(self.kept().vote)
    }

    async fn append<I: IntoIterator<Item = Entry> + Send>(
        &mut self,
        entries: I,
        done: LogFlushed<Types>,
    ) -> Stored<()> {
        let mut changes = ChangeSet::default();
        for entry in entries {
            changes.push(&key_of(entry.log_id.index), Some(&encode(&entry)));
            self.kept().insert(entry);
        }
        // openraft 0.9 does nothing else until it is told, so a task for the wait would gain nothing.
        self.disk.write(changes).await;
        done.log_io_completed(Ok(()));
        Ok(())
    }

    async fn truncate(&mut self, first: LogId) -> Stored<()> {
        let removed = self.kept().remove(first.index..);
        self.disk.write(deletions(removed)).await;
        Ok(())
    }

    /// openraft also asks for this while a snapshot is still being installed. The entries must then stay on the disk,
    /// or a crash would leave neither them nor the snapshot.
    async fn purge(&mut self, through: LogId) -> Stored<()> {
        let mut kept = self.kept();
        kept.purge(through);
        self.machine.write_if_stored_through(through, || {
            let mut changes = record(disk::PURGED, &through);
            changes.append(deletions(std::mem::take(&mut kept.leftovers)));
            changes
        });
        Ok(())
    }
}

fn key_of(index: u64) -> Vec<u8> {
    [disk::ENTRIES, &index.to_be_bytes()].concat()
}

fn deletions(indexes: Vec<u64>) -> ChangeSet {
    let mut changes = ChangeSet::default();
    indexes.into_iter().for_each(|index| changes.push(&key_of(index), None));
    changes
}

/// In memory.
fn bytes_of(entry: &Entry) -> usize {
    let group = match &entry.payload {
        EntryPayload::Normal(proposal) => proposal.group.as_ref(),
        _ => None,
    };
    2 * size_of::<Entry>() + group.map_or(0, |group| group.as_bytes().len())
}
