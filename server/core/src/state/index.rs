//! The indexes that answer the rules' questions. They are never stored.

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{
    current_tables::{CurrentTables, Versions},
    footprint::{self, ByteCount},
    grouped::{Edit, Grouped},
    interned::Interned,
    packed_statement::PackedStatement,
    records::*,
    row_index::RowIndex,
    row_lane::{LaneNames, RowLane},
    tables::{Keyed, Tables},
};
use crate::{
    DdlId, Name, Position, TableName,
    claims::{Claims, Queue, Scope},
};

/// Where a pending key stands in the order of its feed.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct SortKey {
    pub position: Position,
    pub work: Work,
}

/// The kind of a pending key. The variants are in the order that holds at one position. A file comes last, since its
/// rows lie after its version.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Work {
    Rows(RowLane),
    Ddl { ordinal: u32 },
    Start,
    Abort,
    File(Arc<FileLane>, u64),
}

impl From<DdlId> for SortKey {
    fn from(id: DdlId) -> Self {
        Self { position: id.position, work: Work::Ddl { ordinal: id.ordinal } }
    }
}

/// Every index of a feed. Where a group's key begins with a `Name`, that is a tier's.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Indexes {
    pub watermarks: Grouped<(), (Position, Name)>,
    pub seen_through: Grouped<Name, (Position, Name)>,

    pub ddl_queues: Grouped<Queue, DdlId>,
    pub discarding_ddls: Grouped<(), DdlId>,
    /// By the start that they commit.
    pub commits: Grouped<Position, DdlId>,
    /// By the start that they roll back.
    pub rollbacks: Grouped<Position, Position>,

    pub alters_by_state: Grouped<AlterState, Position>,
    pub open_alters: Grouped<Scope, Position>,
    pub ever_orphaned: Grouped<(), Position>,

    pub pending_starts: Grouped<(Name, Queue), Position>,
    pub owed_aborts: Grouped<(Name, Queue), Position>,
    /// Each ALTER's start with a tier that owes its abort.
    pub aborts_in_order: Grouped<(), (Position, Name)>,
    pub aborted: Grouped<Name, Position>,
    /// The checkpoint cap of each pending start and abort, and its ALTER.
    pub alter_caps: Grouped<Name, (Position, Position)>,

    pub rows: RowIndex,
    pub files_by_version: Grouped<(Name, Scope), SortKey>,
    pub files_by_cap: Grouped<(Name, Scope), (Position, SortKey)>,
    pub stale_files: Grouped<Name, SortKey>,
    /// Every pending key but DDLs and rows, by its owner if it has one.
    pub pending_by_owner: Grouped<(Name, Option<Name>), SortKey>,

    /// By the table's uid.
    pub table_versions: Grouped<u64, (Position, Arc<TableName>)>,
    pub versions_in_order: Grouped<(), (Position, Arc<TableName>)>,
    pub current_tables: CurrentTables,
    /// Only those in which the name stands for something.
    pub versions_by_database: Grouped<Name, (Position, Arc<TableName>)>,
    pub part_ids: BTreeMap<Part, u64>,
    /// How many versions hold each run of parts.
    pub part_runs: BTreeMap<(u64, u32), u32>,

    pub granted_requests: Grouped<(), (u64, Name)>,
    /// The uids of the tables whose snapshot an operator has asked for.
    pub requested_snapshots: Grouped<Name, u64>,
    /// The positions of each tier's marks.
    pub marks: Grouped<Name, Position>,

    // What many DDLs and versions have in common.
    claims: Interned<Claims>,
    registrants: Interned<Vec<Name>>,
    table_names: Interned<TableName>,

    /// The memory of what the records point to, apart from text.
    pointed_to: ByteCount,
}

impl Indexes {
    /// Takes all indexes in which DDLs stand from the other.
    pub(super) fn with_ddls_of(self, other: Self) -> Self {
        let Self { ddl_queues, discarding_ddls, commits, claims, registrants, pointed_to, .. } = other;
        let pointed_to = ByteCount(pointed_to.0 + self.pointed_to.0);
        Self { ddl_queues, discarding_ddls, commits, claims, registrants, pointed_to, ..self }
    }

    /// With what the records point to.
    pub(super) fn memory_bytes(&self, tables: &Tables) -> usize {
        let lanes = footprint::shared::<LaneNames>() * (tables.pending_rows.len() + tables.highest_marks.len());
        let parts = [
            self.watermarks.memory_bytes(),
            self.seen_through.memory_bytes(),
            self.ddl_queues.memory_bytes(),
            self.discarding_ddls.memory_bytes(),
            self.commits.memory_bytes(),
            self.rollbacks.memory_bytes(),
            self.alters_by_state.memory_bytes(),
            self.open_alters.memory_bytes(),
            self.ever_orphaned.memory_bytes(),
            self.pending_starts.memory_bytes(),
            self.owed_aborts.memory_bytes(),
            self.aborts_in_order.memory_bytes(),
            self.aborted.memory_bytes(),
            self.alter_caps.memory_bytes(),
            lanes + self.rows.memory_bytes(),
            footprint::shared::<FileLane>() * (tables.pending_files.len() + tables.applied_files.len()),
            self.files_by_version.memory_bytes(),
            self.files_by_cap.memory_bytes(),
            self.stale_files.memory_bytes(),
            self.pending_by_owner.memory_bytes(),
            self.table_versions.memory_bytes(),
            self.versions_in_order.memory_bytes(),
            self.current_tables.memory_bytes(),
            self.versions_by_database.memory_bytes(),
            footprint::of_tree::<(Part, u64)>(self.part_ids.len()),
            footprint::of_tree::<((u64, u32), u32)>(self.part_runs.len()),
            self.granted_requests.memory_bytes(),
            self.requested_snapshots.memory_bytes(),
            self.marks.memory_bytes(),
            self.claims.memory_bytes(),
            self.registrants.memory_bytes(),
            self.table_names.memory_bytes(),
            self.pointed_to.0,
        ];
        parts.iter().sum()
    }

    /// Ends the loading of the versions.
    pub(super) fn find_current_tables(&mut self, versions: &Versions) {
        self.current_tables = CurrentTables::of(versions, |name| self.shared_name(name));
    }

    fn shared_name(&self, name: &TableName) -> Arc<TableName> {
        self.table_names.get(name).unwrap_or_else(|| Arc::new(name.clone()))
    }

    pub fn tiers_owing_abort(&self, start: Position) -> impl Iterator<Item = &Name> {
        let from_first = self.aborts_in_order.range(&(), (start, Name::default())..);
        from_first.take_while(move |(of, _)| *of == start).map(|(_, tier)| tier)
    }
}

pub(crate) trait Indexed: Keyed + Sized {
    /// Adds or removes all of the record's index entries.
    fn index(&self, _key: &Self::Key, _edit: Edit, _indexes: &mut Indexes) {}

    /// Adds or removes the index entries that depend on the key's neighbours too. They are removed before a write, and
    /// added after it.
    fn index_neighbourhood(_key: &Self::Key, _tables: &Tables, _edit: Edit, _indexes: &mut Indexes) {}

    /// An equal record, which takes no memory for what others hold already.
    fn shared(self, _indexes: &Indexes) -> Self {
        self
    }
}

impl Indexed for Header {}
impl Indexed for Logged {}
impl Indexed for Tier {}
impl Indexed for CountRequest {}
impl Indexed for Demand {}
impl Indexed for DeferredCrash {}
impl Indexed for DdlProgress {}
impl Indexed for Cursor {}
impl Indexed for HighestMark {}
impl Indexed for AppliedFiles {}
impl Indexed for Database {}
impl Indexed for Reference {}
impl Indexed for Override {}
impl Indexed for AuditEntry {}
impl Indexed for AuditSubject {}
impl Indexed for CallId {}
impl Indexed for WatermarkSample {}
impl Indexed for LastChange {}
impl Indexed for LockClaim {}
impl Indexed for Group {}
impl Indexed for Member {}
impl Indexed for Merged {}
impl Indexed for Shard {}

impl Indexed for Producer {
    fn index(&self, name: &Name, edit: Edit, indexes: &mut Indexes) {
        indexes.watermarks.edit(edit, (), (self.watermark, name.clone()));
    }
}

impl Indexed for Consumer {
    fn index(&self, (tier, name): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        indexes.seen_through.edit(edit, tier.clone(), (self.seen_through, name.clone()));
    }
}

impl Indexed for Ddl {
    fn index(&self, &id: &DdlId, edit: Edit, indexes: &mut Indexes) {
        for queue in self.claims.queues() {
            indexes.ddl_queues.edit(edit, queue, id);
        }
        if self.claims.discards_data {
            indexes.discarding_ddls.edit(edit, (), id);
        }
        if let Some(start) = self.commits() {
            indexes.commits.edit(edit, start, id);
        }
        if indexes.claims.count(edit, &self.claims) {
            indexes.pointed_to.edit(edit, self.claims.memory_bytes());
        }
        if let PackedStatement::Whole(statement) = &self.statement {
            indexes.pointed_to.edit(edit, footprint::of_statement(statement));
        }
        indexes.registrants.count(edit, &self.registrants);
    }

    fn shared(self, indexes: &Indexes) -> Self {
        let claims = indexes.claims.get(&self.claims).unwrap_or(self.claims);
        let registrants = indexes.registrants.get(&self.registrants).unwrap_or(self.registrants);
        Self { claims, registrants, ..self }
    }
}

impl Indexed for Alter {
    fn index(&self, &start: &Position, edit: Edit, indexes: &mut Indexes) {
        let claims = footprint::shared::<Claims>() + self.claims.memory_bytes();
        indexes.pointed_to.edit(edit, footprint::of_statement(&self.statement) + claims);
        indexes.alters_by_state.edit(edit, self.state, start);
        if self.state == AlterState::Open {
            for scope in self.claims.changed_tables().flat_map(Scope::containing) {
                indexes.open_alters.edit(edit, scope, start);
            }
        }
        if self.orphaned_at.is_some() {
            indexes.ever_orphaned.edit(edit, (), start);
        }
    }
}

impl Indexed for Rollback {
    fn index(&self, &(position, start): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        indexes.rollbacks.edit(edit, start, position);
    }
}

impl Indexed for TierAlter {
    fn index(&self, &(start, ref tier): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        indexes.pointed_to.edit(edit, footprint::shared::<Claims>() + self.claims.memory_bytes());
        let (by_queue, work) = match self.stage {
            Stage::Started { .. } => return,
            Stage::Aborted => return indexes.aborted.edit(edit, tier.clone(), start),
            Stage::Asked | Stage::StartReleased(_) => (&mut indexes.pending_starts, Work::Start),
            Stage::AbortOwed { .. } | Stage::AbortReleased(_) => {
                indexes.aborts_in_order.edit(edit, (), (start, tier.clone()));
                (&mut indexes.owed_aborts, Work::Abort)
            }
        };
        for queue in self.claims.queues().chain([Queue::All]) {
            by_queue.edit(edit, (tier.clone(), queue), start);
        }
        indexes.alter_caps.edit(edit, tier.clone(), (self.checkpoint_cap, start));
        indexes.pending_by_owner.edit(
            edit,
            (tier.clone(), self.stage.owner().cloned()),
            SortKey { position: start, work },
        );
    }
}

impl Indexed for PendingRows {
    fn index(&self, (lane, first): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        indexes.rows.edit(edit, lane, Position(*first));
    }
}

impl Indexed for PendingFile {
    fn index(&self, (lane, sequence): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        let sort_key = SortKey { position: lane.version, work: Work::File(lane.clone(), *sequence) };
        for scope in Scope::containing(&lane.table) {
            if scope != Scope::Everything {
                indexes.files_by_version.edit(edit, (lane.tier.clone(), scope.clone()), sort_key.clone());
            }
            indexes.files_by_cap.edit(edit, (lane.tier.clone(), scope), (self.checkpoint_cap, sort_key.clone()));
        }
        if self.stale {
            indexes.stale_files.edit(edit, lane.tier.clone(), sort_key.clone());
        }
        indexes.pending_by_owner.edit(edit, (lane.tier.clone(), Some(self.owner.clone())), sort_key);
    }
}

impl Indexed for Version {
    fn index_neighbourhood((name, _): &Self::Key, tables: &Tables, edit: Edit, indexes: &mut Indexes) {
        let last = tables.versions.range(..=(name.clone(), Position(u64::MAX))).next_back();
        if let Some((_, version)) = last.filter(|((of, _), _)| of == name) {
            indexes.current_tables.edit(edit, indexes.shared_name(name), version);
        }
    }

    fn index(&self, (name, since): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        let name = indexes.shared_name(name);
        indexes.table_names.count(edit, &name);
        if let Some(table) = self.table() {
            indexes.table_versions.edit(edit, table.uid, (*since, name.clone()));
        }
        if self.exists() {
            indexes.versions_by_database.edit_by_reference(edit, &name.database, &(*since, name.clone()));
        }
        indexes.versions_in_order.edit(edit, (), (*since, name));
        for run in self.definition().into_iter().flat_map(|definition| definition.parts.iter()) {
            indexes.pointed_to.edit(edit, size_of_val(run));
            let holders = indexes.part_runs.entry(*run).or_default();
            match edit {
                Edit::Add => *holders += 1,
                Edit::Remove if *holders > 1 => *holders -= 1,
                Edit::Remove => drop(indexes.part_runs.remove(run)),
            }
        }
    }
}

impl Indexed for Import {
    fn index(&self, _: &Self::Key, edit: Edit, indexes: &mut Indexes) {
        let registrants = footprint::shared::<Vec<Name>>() + footprint::of_list(&self.registrants);
        indexes.pointed_to.edit(edit, footprint::of_statement(&self.statement) + registrants);
    }
}

impl Indexed for Part {
    fn index(&self, &id: &u64, edit: Edit, indexes: &mut Indexes) {
        indexes.pointed_to.edit(edit, footprint::of_part(self));
        match edit {
            Edit::Add => indexes.part_ids.insert(self.clone(), id),
            Edit::Remove => indexes.part_ids.remove(self),
        };
    }
}

impl Indexed for GrantedRequest {
    fn index(&self, id: &Name, edit: Edit, indexes: &mut Indexes) {
        indexes.granted_requests.edit(edit, (), (self.number, id.clone()));
    }
}

impl Indexed for SnapshotState {
    fn index(&self, (tier, uid): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        if *self == Self::Requested {
            indexes.requested_snapshots.edit(edit, tier.clone(), *uid);
        }
    }
}

impl Indexed for Mark {
    fn index(&self, (tier, position): &Self::Key, edit: Edit, indexes: &mut Indexes) {
        indexes.marks.edit(edit, tier.clone(), *position);
    }
}
