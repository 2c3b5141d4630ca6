//! The stored records of groups, which merge shards into one table.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    DdlId, Dialect, Epoch, Name, TableName,
    schema::{Collation, Column, IndexKind, Value},
};

/// A group's name, and the name of one of its tables on the target.
pub(crate) type MergedKey = (Name, TableName);
/// A shard's feed, and its name there.
pub(crate) type ShardName = (Name, TableName);

/// Stored under its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Group {
    /// Empty if its tables have none. The first agent that joins decides.
    pub shard_column: Option<Name>,
}

/// A feed of a group, stored under both names.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Member {
    /// The tier that writes the feed's shards. Empty until its agent joins.
    pub tier: Name,
    pub epoch: Epoch,
    /// The highest number of a call in that epoch.
    pub last_call: u64,
}

/// One table of a feed, stored under its merged table and its own name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shard {
    /// What its rows have in the shard column. It outlasts renames.
    pub label: Name,
    pub uid: u64,
    /// The id of its shape. `None` while it awaits a snapshot, and the target has none of its rows.
    pub shape: Option<u32>,
    /// Changes whenever the target is rid of its rows.
    pub generation: u64,
    /// The last change that the group has taken.
    pub taken: ChangeId,
    pub hold: Option<ShardHold>,
}

/// Tells the repeat of a change from a new one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ChangeId {
    pub ddl: Option<DdlId>,
    pub attempt: (Epoch, u64),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardHold {
    pub ddl: Option<DdlId>,
    pub cause: Name,
    /// The target has refused a step, and the rules have no objection.
    pub is_refused: bool,
    pub is_settled: bool,
}

/// A table's columns and keys. Its ids are a shard's own, or the group's in the layout of a merged table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub columns: Vec<Column>,
    pub keys: Vec<LayoutKey>,
    pub collation: Collation,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LayoutKey {
    pub name: Name,
    pub kind: IndexKind,
    pub parts: Vec<KeyPart>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct KeyPart {
    pub column: u32,
    pub prefix_length: Option<u32>,
    pub descends: bool,
}

/// What some shards have in common: their own layout, and where its columns are in the merged table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ShardShape {
    pub layout: Layout,
    /// One for each column.
    pub links: Vec<Link>,
    /// The merged table's columns that they have had and dropped.
    pub dropped: BTreeSet<u32>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Link {
    /// The id of the merged table's column.
    pub to: u32,
    /// The last few names of the shard's column, the present one last.
    pub names: Vec<Name>,
}

/// All that a change of shards makes anew.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mapping {
    /// Each with the number of its shards.
    pub shapes: BTreeMap<u32, (ShardShape, u32)>,
    pub last_shape: u32,
    pub last_column: u32,
    /// What a column holds in the rows of shards that never had it. It has no entry if that is not known.
    pub fills: BTreeMap<u32, Value>,
    /// The columns that stay without a shard, since an operator has skipped their drop.
    pub kept: BTreeSet<u32>,
    /// The labels of shards that have left, and whose rows have stayed.
    pub orphans: BTreeSet<Name>,
    /// The labels that are not those of their shards' present names.
    pub stray_labels: BTreeSet<Name>,
}

/// One table of the target.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Merged {
    pub mapping: Mapping,
    /// What the target has. It has no columns before the table is created.
    pub layout: Layout,
    /// The id of the step that gave the table this layout.
    pub layout_step: u64,
    /// The id of the last step that has ended.
    pub last_step: u64,
    /// What the target has yet to do, in order. No change is taken meanwhile.
    pub steps: Vec<StoredStep>,
    /// The change that counts once the target has taken the first of those steps.
    pub pending: Option<Box<Transition>>,
    /// The changes that cannot be taken alone. Their shards stand still.
    pub waiting: Vec<Move>,
    /// Why the layout is looser than the shards need.
    pub problem: Name,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Transition {
    pub mapping: Mapping,
    pub moves: Vec<(Move, Landing)>,
}

/// Where a move leaves its shards.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Landing {
    pub shape: Option<u32>,
    /// The target has none of their rows then.
    pub is_emptied: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoredStep {
    pub id: u64,
    pub work: StepWork,
    /// The shards that are held if the target refuses it.
    pub shards: Vec<ShardName>,
}

/// Columns are given by their ids, and shards by their labels. No labels stand for all rows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum StepWork {
    Reshape {
        layout: Layout,
        /// What is enough for the shards' rows, in case the target refuses the layout.
        fallback: Option<Layout>,
        dialect: Dialect,
        conversion: Option<Conversion>,
    },
    Delete {
        labels: Vec<Name>,
    },
    Set {
        labels: Vec<Name>,
        values: Vec<(u32, Value)>,
    },
    Copy {
        labels: Vec<Name>,
        from: u32,
        to: u32,
        /// The rows that have this value are left out.
        unless: Option<Value>,
    },
}

/// The session in which a source has converted values.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Conversion {
    /// As `@@sql_mode` prints it.
    pub sql_mode: Name,
    /// Empty means UTC.
    pub time_zone: Name,
}

/// One and the same change of one or more shards.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Move {
    pub shards: Vec<Mover>,
    pub change: Shift,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mover {
    pub before: ShardName,
    pub name_after: TableName,
    pub uid: u64,
    pub label: Name,
    pub id: ChangeId,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shift {
    pub from: Option<u32>,
    pub to: Destination,
    /// Whether the target may have rows of the shards.
    pub has_rows: bool,
    /// Whether the shards' feed has a later DDL of theirs.
    pub has_later_ddl: bool,
    pub ruling: Ruling,
    pub dialect: Dialect,
    /// Whether the target converts values as the shards' server does.
    pub converts_alike: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Destination {
    Altered(Alteration),
    /// The table is new, or its snapshot begins. With each column's last names.
    Joined(Layout, Vec<Vec<Name>>),
    /// It awaits a snapshot, for this reason.
    Void(Name),
    Left {
        keeps_rows: bool,
    },
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alteration {
    pub layout: Layout,
    /// For each column, the id that it had before.
    pub sources: Vec<Option<u32>>,
    pub empties: bool,
    pub session: Conversion,
    /// The table's columns at the feed's stable watermark. None are left if it is dropped or replaced by then.
    pub latest: Vec<Column>,
}

/// What an operator has said of a change.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ruling {
    /// Nothing.
    #[default]
    None,
    /// The shard is to go on, and what the rules cannot do to its rows has been seen to.
    Settled,
    /// The same, and the change is to remove nothing from the target.
    Skipped,
}
