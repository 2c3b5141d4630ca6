//! Raft's state machine: it stores what the leader decided, and keeps a follower's feeds ready to take over.

use std::sync::{Arc, Mutex, MutexGuard};

use ddlgate_core::{ChangeSet, Feed, Name};
use ddlgate_migrations::Records;
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, StorageIOError, storage::RaftStateMachine};
use tokio::task::block_in_place;

use super::{
    disk::{self, Disk, record},
    snapshot::Dump,
    types::{Applied, Entry, IsApplied, LogId, Members, Proposal, SnapshotMeta, Stored, Types},
};
use crate::{
    coordinator::FeedCopies,
    store::{Assembler, Database, Error, OWN_KEYS, PART_BYTES, stop_for},
};

/// openraft's state machine. It stores the change sets of committed entries, and on a follower also applies them to
/// copies of the feeds. A new leader takes those with [`StateMachine::take_feeds`].
#[derive(Clone)]
pub struct StateMachine(Arc<Shared>);

struct Shared {
    disk: Arc<Disk>,
    replica: tokio::sync::Mutex<Replica>,
    /// What the disk has been given. It is never in the middle of a staged change set.
    stored: Mutex<Applied>,
    snapshot: Mutex<Option<SnapshotMeta>>,
}

/// What the applied entries have made of this node's state.
#[derive(Default)]
struct Replica {
    applied: Applied,
    assembler: Assembler,
    /// Since `stored`. They are held back while a change set is staged, since a start or a snapshot could not go on
    /// from its middle.
    unstored: ChangeSet,
    /// As of `stored`. `None` while this node's coordinator has the feeds.
    copies: Option<FeedCopies>,
}

impl StateMachine {
    pub fn load(database: &Database, disk: Arc<Disk>) -> Result<Self, Error> {
        let applied: Applied = disk::get(database, disk::APPLIED)?.unwrap_or_default();
        let copies = Some(FeedCopies::load(database)?);
        let replica = Replica { applied: applied.clone(), copies, ..Replica::default() }.into();
        Ok(Self(Arc::new(Shared { disk, replica, stored: Mutex::new(applied), snapshot: Mutex::default() })))
    }

    pub fn stored(&self) -> MutexGuard<'_, Applied> {
        self.0.stored.lock().expect("a panic ends the process")
    }

    pub async fn has_feeds(&self) -> bool {
        self.0.replica.lock().await.copies.as_ref().is_none_or(|copies| !copies.is_empty())
    }

    /// Writes the changes behind the state, but only if the stored state includes the entry `id`.
    pub fn write_if_stored_through(&self, id: LogId, changes: impl FnOnce() -> ChangeSet) {
        if self.stored().through >= Some(id) {
            self.0.disk.write_lazily(changes());
        }
    }

    pub async fn take_feeds(&self) -> Vec<(Name, Feed)> {
        self.copy_feeds_again().await;
        let copies = self.0.replica.lock().await.copies.take().unwrap_or_default();
        copies.into_feeds().unwrap_or_else(|error| stop_for(&error))
    }

    /// Loads the feeds from the store after this node has led. Its coordinator's feeds cannot be reused, since they may
    /// hold changes that were never committed.
    pub async fn copy_feeds_again(&self) {
        let mut replica = self.0.replica.lock().await;
        if replica.copies.is_none() {
            replica.copies = Some(self.0.disk.read(FeedCopies::load).await);
        }
    }

    /// Stores the changes as the state after a stretch of the log that this node does not have.
    pub async fn replace(&self, applied: Applied, mut changes: ChangeSet) {
        let mut replica = self.0.replica.lock().await;
        applied.through.into_iter().for_each(|through| changes.append(record(disk::PURGED, &through)));
        let copies = replica.copies.take();
        *replica = Replica { applied, unstored: changes, copies, ..Replica::default() };
        self.store(&mut replica);
        self.0.disk.write(ChangeSet::default()).await;
    }

    fn store(&self, replica: &mut Replica) {
        let mut changes = std::mem::take(&mut replica.unstored);
        if let Some(copies) = &mut replica.copies {
            let mut of_feeds = changes.iter().filter(|change| !change.key.starts_with(&[OWN_KEYS]));
            let mut copy = || of_feeds.try_for_each(|change| copies.apply(change));
            let copied = if changes.as_bytes().len() > PART_BYTES { block_in_place(copy) } else { copy() };
            copied.unwrap_or_else(|error| stop_for(&error));
        }
        changes.append(record(disk::APPLIED, &replica.applied));
        self.0.disk.write_lazily(changes);
        *self.stored() = replica.applied.clone();
    }

    fn snapshot(&self) -> MutexGuard<'_, Option<SnapshotMeta>> {
        self.0.snapshot.lock().expect("a panic ends the process")
    }

    fn with_dump(&self, meta: SnapshotMeta) -> Snapshot<Types> {
        Snapshot { meta, snapshot: Box::new(Dump::Of(self.0.disk.clone())) }
    }
}

impl Replica {
    fn follow(&mut self, Entry { log_id, payload }: Entry) -> IsApplied {
        self.applied.through = Some(log_id);
        match payload {
            EntryPayload::Normal(proposal) if proposal.leader != log_id.leader_id => return false,
            EntryPayload::Normal(Proposal { group: Some(group), .. }) => {
                self.unstored.append(self.assembler.add(&group).unwrap_or_else(|error| stop_for(&error.into())));
            }
            // A new leader term knows nothing of a change set that the last one had begun.
            EntryPayload::Normal(_) | EntryPayload::Blank => self.assembler = Assembler::default(),
            EntryPayload::Membership(members) => self.applied.members = Members::new(Some(log_id), members),
        }
        true
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> Stored<(Option<LogId>, Members)> {
        let Applied { through, members } = self.0.replica.lock().await.applied.clone();
        Ok((through, members))
    }

    async fn apply<I: IntoIterator<Item = Entry> + Send>(&mut self, entries: I) -> Stored<Vec<IsApplied>> {
        let mut replica = self.0.replica.lock().await;
        let follow = |entry| {
            let is_applied = replica.follow(entry);
            if !replica.assembler.is_staging() {
                self.store(&mut replica);
            }
            is_applied
        };
        Ok(entries.into_iter().map(follow).collect())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn begin_receiving_snapshot(&mut self) -> Stored<Box<Dump>> {
        Ok(Box::new(Dump::Received(Records::new())))
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMeta, dump: Box<Dump>) -> Stored<()> {
        let records = dump.into_records().await.map_err(|error| StorageIOError::read_snapshot(None, &error))?;
        let changes = self.0.disk.read(move |database| changes_to(records, database)).await;
        self.replace(Applied { through: meta.last_log_id, members: meta.last_membership.clone() }, changes).await;
        *self.snapshot() = Some(meta.clone());
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> Stored<Option<Snapshot<Types>>> {
        Ok(self.snapshot().clone().map(|meta| self.with_dump(meta)))
    }
}

/// It costs nothing: the records are on the disk anyway, and are dumped only if a node needs them.
impl RaftSnapshotBuilder<Types> for StateMachine {
    async fn build_snapshot(&mut self) -> Stored<Snapshot<Types>> {
        let mut snapshot = self.snapshot();
        let meta = snapshot.insert(self.stored().clone().into_meta()).clone();
        Ok(self.with_dump(meta))
    }
}

/// Deletions come first, so that a copy never holds one thing under an old key and a new one.
fn changes_to(mut records: Records, database: &Database) -> Result<ChangeSet, Error> {
    let mut changes = ChangeSet::default();
    database.scan_feeds(|key, value| match records.get(key) {
        Some(same) if same == value => drop(records.remove(key)),
        _ => changes.push(key, None),
    })?;
    records.into_iter().for_each(|(key, value)| changes.push(&key, Some(&value)));
    Ok(changes)
}
