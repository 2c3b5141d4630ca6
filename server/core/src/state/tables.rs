//! One ordered map for each kind of record.

use std::{
    collections::{BTreeMap, btree_map},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use super::{
    encoding::{decode, encode, encode_onto, encoded_bytes},
    footprint::of_tree,
    grouped::Edit,
    index::{Indexed, Indexes},
    lane_map::LaneMap,
    load::load_table,
    records::*,
    row_lane::RowLane,
    table::Table,
};
use crate::{
    ChangeSet, DdlId, Name, Position, TableName,
    claims::{Object, Queue},
};

/// Why stored records do not make up a feed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DamagedRecord {
    /// A key begins with a byte that names no table.
    #[error("a record is of no known kind")]
    UnknownKind,
    /// A key or value of this kind of record cannot be decoded.
    #[error("a record of kind {0} cannot be decoded")]
    Undecodable(&'static str),
    /// A record that every feed has is not there.
    #[error("the record of its settings or its producers is missing")]
    Missing,
    /// The records break this rule.
    #[error("its records do not fit together: {0}")]
    Inconsistent(&'static str),
}

pub(crate) trait Keyed {
    /// The first byte of its stored keys.
    const KIND: u8;
    type Key: Ord + Clone;
}

/// A kind of record, with the table that holds it. The `tables!` macro implements it.
pub(crate) trait Record: Indexed + PartialEq + 'static {
    type Table: Table<Self::Key, Self> + FromIterator<(Self::Key, Self)>;

    fn table(tables: &Tables) -> &Self::Table;
    fn table_mut(tables: &mut Tables) -> &mut Self::Table;
    fn entry(key: Self::Key, record: Option<Self>) -> Entry;
}

/// What has become of a record.
pub(super) enum Now {
    Unchanged,
    Stored,
    Deleted,
}

macro_rules! tables {
    ($($tag:literal $table:ident: $map:ident<$key:ty, $record:ident>,)*) => {
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct Tables {
            $(pub(crate) $table: $map<$key, $record>,)*
        }

        /// A key of any table, with its record or without one.
        #[derive(Debug, Clone, PartialEq)]
        #[expect(clippy::enum_variant_names, reason = "a variant has the name of its record")]
        pub(crate) enum Entry {
            $($record($key, Option<$record>),)*
        }

        $(impl Keyed for $record {
            const KIND: u8 = $tag;
            type Key = $key;
        }

        impl Record for $record {
            type Table = $map<$key, Self>;

            fn table(tables: &Tables) -> &$map<$key, Self> {
                &tables.$table
            }

            fn table_mut(tables: &mut Tables) -> &mut $map<$key, Self> {
                &mut tables.$table
            }

            fn entry(key: $key, record: Option<Self>) -> Entry {
                Entry::$record(key, record)
            }
        })*

        impl Tables {
            /// Takes the records of each kind under the first byte of their keys, and adds their size to `bytes`.
            pub(super) fn load(
                mut kinds: BTreeMap<u8, ChangeSet>,
                indexes: &mut Indexes,
                bytes: &mut u64,
            ) -> Result<Self, DamagedRecord> {
                let tables = Self {
                    $($table: load_table::<$record>(&kinds.remove(&$tag).unwrap_or_default(), indexes, bytes)
                        .ok_or(DamagedRecord::Undecodable(stringify!($record)))?,)*
                };
                if kinds.is_empty() { Ok(tables) } else { Err(DamagedRecord::UnknownKind) }
            }

            /// Stores an entry, and returns the one that it replaced, unless they are equal.
            pub(super) fn swap(&mut self, entry: Entry, indexes: &mut Indexes) -> Option<Entry> {
                match entry {
                    $(Entry::$record(key, record) => {
                        swap::<$record>(self, key, record, indexes).map(|(key, old)| Entry::$record(key, old))
                    })*
                }
            }

            /// Without what the records point to.
            pub(super) fn memory_bytes(&self) -> usize {
                [$(of_tree::<($key, $record)>(self.$table.len()),)*].iter().sum()
            }

            pub(super) fn holds(&self, entry: &Entry) -> bool {
                match entry {
                    $(Entry::$record(key, record) => self.$table.get(key) == record.as_ref(),)*
                }
            }

            /// Appends the record that is stored now under the entry's key, and says how it relates to the entry's.
            pub(super) fn encode_if_changed(&self, entry: &Entry, bytes: &mut Vec<u8>) -> Now {
                match entry {
                    $(Entry::$record(key, before) => match self.$table.get(key) {
                        now if now == before.as_ref() => Now::Unchanged,
                        Some(record) => {
                            encode_onto(record, bytes);
                            Now::Stored
                        }
                        None => Now::Deleted,
                    },)*
                }
            }

            /// Every key, as an entry that deletes it.
            pub(super) fn deletions(&self) -> impl Iterator<Item = Entry> {
                std::iter::empty()$(.chain(self.$table.records().map(|(key, _)| Entry::$record(key.clone(), None))))*
            }

            /// By kind, and then by key. `after` is empty, or a key that this gave.
            pub(crate) fn encode_after(&self, after: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<'_> {
                let (&kind, key) = after.split_first().unwrap_or((&0, &[]));
                let mut kinds: Vec<Box<dyn Iterator<Item = _>>> = Vec::new();
                $(if $tag >= kind {
                    let start = if $tag == kind { decode::<$key>(key).map_or(Unbounded, Excluded) } else { Unbounded };
                    let records = self.$table.beginning_at(start);
                    kinds.push(Box::new(records.map(|(key, record)| (encode(&($tag, key)), encode(record)))));
                })*
                kinds.into_iter().flatten()
            }
        }

        impl Entry {
            /// No key is the beginning of another, so a store may append to them.
            pub(super) fn encode_key_onto(&self, bytes: &mut Vec<u8>) {
                match self {
                    $(Self::$record(key, _) => encode_onto(&($tag, key), bytes),)*
                }
            }

            pub(super) fn value_bytes(&self) -> Option<usize> {
                match self {
                    $(Self::$record(_, record) => record.as_ref().map(encoded_bytes),)*
                }
            }

            pub(super) fn decode(key: &[u8], value: Option<&[u8]>) -> Result<Self, DamagedRecord> {
                match key.split_first() {
                    $(Some((&$tag, key)) => match (decode(key), value.map(decode)) {
                        (Some(key), Some(Some(record))) => Ok(Self::$record(key, Some(record))),
                        (Some(key), None) => Ok(Self::$record(key, None)),
                        _ => Err(DamagedRecord::Undecodable(stringify!($record))),
                    },)*
                    _ => Err(DamagedRecord::UnknownKind),
                }
            }
        }
    };
}

tables! {
    1u8 headers: BTreeMap<(), Header>,
    2u8 producers: BTreeMap<Name, Producer>,
    3u8 tiers: BTreeMap<Name, Tier>,
    4u8 consumers: BTreeMap<(Name, Name), Consumer>,
    5u8 ddls: BTreeMap<DdlId, Ddl>,
    6u8 alters: BTreeMap<Position, Alter>,
    7u8 rollbacks: BTreeMap<(Position, Position), Rollback>,
    8u8 deferred_crashes: BTreeMap<(Position, Name), DeferredCrash>,
    9u8 ddl_progress: BTreeMap<(Name, DdlId), DdlProgress>,
    10u8 cursors: BTreeMap<(Name, Queue), Cursor>,
    11u8 tier_alters: BTreeMap<(Position, Name), TierAlter>,
    12u8 pending_rows: LaneMap<(RowLane, u64), PendingRows>,
    13u8 highest_marks: LaneMap<RowLane, HighestMark>,
    14u8 pending_files: BTreeMap<(Arc<FileLane>, u64), PendingFile>,
    15u8 applied_files: BTreeMap<(Arc<FileLane>, u64), AppliedFiles>,
    16u8 versions: BTreeMap<(TableName, Position), Version>,
    17u8 parts: BTreeMap<u64, Part>,
    18u8 databases: BTreeMap<(Name, Position), Database>,
    19u8 references: BTreeMap<(TableName, TableName), Reference>,
    20u8 imports: BTreeMap<(Position, Imported), Import>,
    21u8 granted_requests: BTreeMap<Name, GrantedRequest>,
    22u8 overrides: BTreeMap<(Name, DdlId), Override>,
    23u8 audit_log: BTreeMap<u64, AuditEntry>,
    24u8 watermark_samples: BTreeMap<Position, WatermarkSample>,
    25u8 last_changes: BTreeMap<Object, LastChange>,
    26u8 held_locks: BTreeMap<u64, LockClaim>,
    27u8 call_ids: BTreeMap<u64, CallId>,
    28u8 audit_subjects: BTreeMap<u64, AuditSubject>,
    29u8 snapshots: BTreeMap<(Name, u64), SnapshotState>,
    30u8 anchors: BTreeMap<Position, Logged>,
    31u8 count_requests: BTreeMap<Name, CountRequest>,
    32u8 marks: BTreeMap<(Name, Position), Mark>,
    33u8 demands: BTreeMap<Name, Demand>,
    34u8 groups: BTreeMap<Name, Group>,
    35u8 members: BTreeMap<(Name, Name), Member>,
    36u8 merged_tables: BTreeMap<MergedKey, Merged>,
    37u8 shards: BTreeMap<(MergedKey, ShardName), Shard>,
}

/// Returns the key with the record that it had, unless that is equal.
pub(super) fn swap<R: Record>(
    tables: &mut Tables,
    key: R::Key,
    record: Option<R>,
    indexes: &mut Indexes,
) -> Option<(R::Key, Option<R>)> {
    R::index_neighbourhood(&key, tables, Edit::Remove, indexes);
    // The stored key shares its names with the indexes, and so is the quickest to compare with theirs.
    let (key, replaced) = R::table_mut(tables).edit(key, |place| match (place, record) {
        (btree_map::Entry::Vacant(place), None) => (place.into_key(), None),
        (btree_map::Entry::Occupied(old), Some(new)) if *old.get() == new => (old.key().clone(), None),
        (btree_map::Entry::Vacant(place), Some(new)) => {
            let key = place.key().clone();
            place.insert(new.shared(indexes)).index(&key, Edit::Add, indexes);
            (key, Some(None))
        }
        (btree_map::Entry::Occupied(mut old), Some(new)) => {
            let new = new.shared(indexes);
            old.get().index(old.key(), Edit::Remove, indexes);
            new.index(old.key(), Edit::Add, indexes);
            (old.key().clone(), Some(Some(old.insert(new))))
        }
        (btree_map::Entry::Occupied(old), None) => {
            let (key, old) = old.remove_entry();
            old.index(&key, Edit::Remove, indexes);
            (key, Some(Some(old)))
        }
    });
    R::index_neighbourhood(&key, tables, Edit::Add, indexes);
    Some((key, replaced?))
}
