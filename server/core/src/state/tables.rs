//! One ordered map for each kind of record, and the encoding of their keys and values.

use std::{
    collections::{BTreeMap, btree_map},
    ops::Bound::{Excluded, Unbounded},
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    grouped::Edit,
    index::{Indexed, Indexes},
    records::*,
    row_lane::RowLane,
};
use crate::{
    AuditEntry, DdlId, Name, Position, TableName,
    catalog::{Database, Import, Imported, Part, Reference, Version},
    claims::{Object, Queue},
    compaction::{LastChange, Milestone},
    lock::{GrantedRequest, LockClaim},
};

/// The stored records do not make up a feed.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum DamagedRecord {
    #[error("a record is of no known kind")]
    UnknownKind,
    #[error("a record of kind {0} cannot be decoded")]
    Undecodable(&'static str),
    #[error("the record of its settings or its producers is missing")]
    Missing,
    #[error("its records do not fit together: {0}")]
    Inconsistent(&'static str),
}

pub(crate) trait Record: Sized + PartialEq {
    type Key: Ord + Clone;

    fn table(tables: &Tables) -> &BTreeMap<Self::Key, Self>;
    fn entry(key: Self::Key, record: Option<Self>) -> Entry;
}

/// What has become of a record.
pub(super) enum Now {
    Unchanged,
    Stored,
    Deleted,
}

macro_rules! tables {
    ($($tag:literal $table:ident: $key:ty => $record:ident,)*) => {
        #[derive(Debug, Clone, Default, PartialEq)]
        pub struct Tables {
            $(pub(crate) $table: BTreeMap<$key, $record>,)*
        }

        /// A key of any table, with its record or without one.
        #[derive(Debug, Clone, PartialEq)]
        #[expect(clippy::enum_variant_names, reason = "a variant has the name of its record")]
        pub(crate) enum Entry {
            $($record($key, Option<$record>),)*
        }

        $(impl Record for $record {
            type Key = $key;

            fn table(tables: &Tables) -> &BTreeMap<$key, Self> {
                &tables.$table
            }

            fn entry(key: $key, record: Option<Self>) -> Entry {
                Entry::$record(key, record)
            }
        })*

        impl Tables {
            /// Stores an entry, and returns the one that it replaced, unless they are equal.
            pub(super) fn swap(&mut self, entry: Entry, indexes: &mut Indexes) -> Option<Entry> {
                match entry {
                    $(Entry::$record(key, record) => swap(&mut self.$table, key, record, indexes),)*
                }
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
                std::iter::empty()$(.chain(self.$table.keys().map(|key| Entry::$record(key.clone(), None))))*
            }

            /// By kind, and then by key. `after` is empty, or a key that this gave.
            pub(crate) fn encode_after(&self, after: &[u8]) -> impl Iterator<Item = (Vec<u8>, Vec<u8>)> + use<'_> {
                let (&kind, key) = after.split_first().unwrap_or((&0, &[]));
                let mut kinds: Vec<Box<dyn Iterator<Item = _>>> = Vec::new();
                $(if $tag >= kind {
                    let start = if $tag == kind { decode::<$key>(key).map_or(Unbounded, Excluded) } else { Unbounded };
                    let records = self.$table.range((start, Unbounded));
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
    1u8 headers: () => Header,
    2u8 producers: Name => Producer,
    3u8 tiers: Name => Tier,
    4u8 consumers: (Name, Name) => Consumer,
    5u8 ddls: DdlId => Ddl,
    6u8 alters: Position => Alter,
    7u8 rollbacks: (Position, Position) => Rollback,
    8u8 deferred_crashes: (Position, Name) => DeferredCrash,
    9u8 ddl_progress: (Name, DdlId) => DdlProgress,
    10u8 cursors: (Name, Queue) => Cursor,
    11u8 tier_alters: (Position, Name) => TierAlter,
    12u8 pending_rows: (RowLane, u64) => PendingRows,
    13u8 highest_marks: RowLane => HighestMark,
    14u8 pending_files: (Arc<FileLane>, u64) => PendingFile,
    15u8 applied_files: (Arc<FileLane>, u64) => AppliedFiles,
    16u8 versions: (TableName, Position) => Version,
    17u8 parts: u64 => Part,
    18u8 databases: (Name, Position) => Database,
    19u8 references: (TableName, TableName) => Reference,
    20u8 imports: (Position, Imported) => Import,
    21u8 granted_requests: Name => GrantedRequest,
    22u8 rulings: (Name, DdlId) => Ruling,
    23u8 audit_log: u64 => AuditEntry,
    24u8 milestones: Position => Milestone,
    25u8 last_changes: Object => LastChange,
    26u8 held_locks: u64 => LockClaim,
}

fn swap<R: Indexed>(
    table: &mut BTreeMap<R::Key, R>,
    key: R::Key,
    record: Option<R>,
    indexes: &mut Indexes,
) -> Option<Entry> {
    let old = match (table.entry(key.clone()), record) {
        (btree_map::Entry::Vacant(_), None) => return None,
        (btree_map::Entry::Occupied(old), Some(new)) if *old.get() == new => return None,
        (btree_map::Entry::Vacant(place), Some(new)) => {
            place.insert(new).index(&key, Edit::Add, indexes);
            None
        }
        (btree_map::Entry::Occupied(mut old), Some(new)) => {
            old.get().index(&key, Edit::Remove, indexes);
            new.index(&key, Edit::Add, indexes);
            Some(old.insert(new))
        }
        (btree_map::Entry::Occupied(old), None) => {
            old.get().index(&key, Edit::Remove, indexes);
            Some(old.remove())
        }
    };
    Some(R::entry(key, old))
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_onto(value, &mut bytes);
    bytes
}

fn encode_onto(value: &impl Serialize, bytes: &mut Vec<u8>) {
    postcard::to_io(value, bytes).expect("records hold only types that postcard can encode");
}

fn encoded_bytes(value: &impl Serialize) -> usize {
    postcard::serialize_with_flavor(value, postcard::ser_flavors::Size::default()).expect("it was encoded before")
}

fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    postcard::take_from_bytes(bytes).ok().and_then(|(value, rest)| rest.is_empty().then_some(value))
}
