//! The stored records.
//!
//! These types, and all that they hold, are the disk format: fields and variants are encoded by their order. A
//! change to any of them needs a new format version in `ddlgate-migrations`.

mod catalog;
mod groups;
mod locks;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::catalog::*;
pub(crate) use self::groups::*;
pub use self::groups::{Conversion, Ruling};
pub(crate) use self::locks::{GrantedRequest, Progress};
pub use self::locks::{LockClaim, LockView};
use super::PackedStatement;
pub(crate) use crate::header::{Header, LastRewind};
use crate::{
    DdlId, Epoch, Name, Position, Statement, TableName, Timestamp,
    claims::{Claims, Object},
    schema::compatibility::Compatibility,
};

/// A declared producer, stored under its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Producer {
    pub epoch: Epoch,
    pub watermark: Position,
    pub resume_token: Name,
    pub source_position: Name,
}

/// The text of an anchor, stored under its position: all that the source's log has at or below that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Logged(pub Name);

/// A tier, stored under its name.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Tier {
    pub mode: TierMode,
    /// As the tier was created. It only serves to recognise a repeat.
    pub initial_checkpoint: Position,
    /// The tier held everything at or below this when it was created or last reset.
    pub base: Position,
    pub hold: Option<Hold>,
    /// The request id of its last reset.
    pub last_reset: Name,
    pub servers: Servers,
    /// Statements that discard data wait for an operator.
    pub needs_approval: bool,
    pub restore_window: Option<RestoreWindow>,
}

/// The level of compatibility that a tier's policy demands, stored under its name. A tier without it demands none.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Demand(pub Compatibility);

/// The statements that a tier may have run between a backup and its restore.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) struct RestoreWindow {
    /// Those that the backup has.
    pub through: Position,
    /// And those that are registered again, if they say when they ran upstream.
    pub executed_until: Timestamp,
}

/// What an operator has decided about one DDL in one tier. Each variant counts as an approval too.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Override {
    Approved,
    Skipped,
    Replaced(Arc<Statement>),
}

/// What is known of one table's snapshot in a gated tier, stored under the tier and the table's uid.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum SnapshotState {
    /// The tier's copy of the table has equalled the source since this position.
    Complete(Position),
    /// An operator has asked for a snapshot, and no consumer has begun it.
    Requested,
}

/// A tier's request for row counts, stored under its name, with the offsets that it wants to have placed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CountRequest(pub Vec<PlacedOffset>);

/// A file and offset of the source's log, and what the producer has made of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlacedOffset {
    /// As the tier gave it.
    pub offset: Name,
    /// Its position, or why it has none. `None` until the producer has answered.
    pub answer: Option<Result<Position, Name>>,
}

/// The API's message `Mark` in protobuf's encoding, stored under its tier and its position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Mark(pub Arc<[u8]>);

/// A tier may have applied work that a rewind voided, and gets nothing until an operator resets it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    /// The position to which the feed was rewound.
    pub rewound_to: Position,
    /// How far the tier may have got before that.
    pub reached: Position,
}

/// A declared consumer, stored under its tier and its name.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Consumer {
    pub epoch: Epoch,
    pub seen_through: Position,
    pub source_position: Name,
}

/// The producers that registered something. It is forgotten when the last of them takes it back.
pub(crate) type Registrants = Arc<Vec<Name>>;

/// A DDL or a gap, stored under its id. The claims are stored beside the text, so that a newer parser cannot change
/// history.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ddl {
    pub statement: PackedStatement,
    pub claims: Arc<Claims>,
    pub kind: DdlKind,
    pub registrants: Registrants,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum DdlKind {
    Plain,
    /// Of the two-phase ALTER that started at this position.
    Commit(Position),
    /// Its statement has no SQL.
    Gap(Arc<GapCause>),
}

impl Ddl {
    /// The start of the two-phase ALTER that this DDL commits.
    pub fn commits(&self) -> Option<Position> {
        match self.kind {
            DdlKind::Commit(start) => Some(start),
            DdlKind::Plain | DdlKind::Gap(_) => None,
        }
    }
}

/// A two-phase ALTER, stored under the position of its start.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Alter {
    pub statement: Arc<Statement>,
    pub claims: Arc<Claims>,
    pub origin_server: Name,
    pub state: AlterState,
    /// Stays set if a commit or rollback shows the report to be wrong, because the aborts stay owed.
    pub orphaned_at: Option<Position>,
    pub registrants: Registrants,
}

/// Stored under its own position and that of the ALTER's start, which need not be registered.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Rollback {
    pub registrants: Registrants,
}

/// A crash report above the stable watermark. Its key holds the position and the server.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct DeferredCrash;

/// The run of a consumer to which a key was released.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Holder {
    pub consumer: Name,
    pub epoch: Epoch,
}

impl Holder {
    /// No run of the consumer has this epoch, so each must look at the target first.
    pub fn in_doubt(consumer: &Name) -> Self {
        Self { consumer: consumer.clone(), epoch: Epoch(u64::MAX) }
    }
}

/// What a tier has done with a DDL above its floor. A stable DDL without this record is pending.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum DdlProgress {
    Released(Holder),
    Applied,
}

/// A tier has applied every DDL of one queue up to this one.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cursor(pub DdlId);

/// What a tier has to do with a two-phase ALTER, apart from its commit.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TierAlter {
    pub stage: Stage,
    /// The ALTER's claims, for the indexes. Empty until its start is stable.
    pub claims: Arc<Claims>,
    /// While it is pending, a gated tier's checkpoint stays at or below this.
    pub checkpoint_cap: Position,
}

/// How far a tier has got with the start of an ALTER, or with its abort.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Stage {
    Asked,
    StartReleased(Holder),
    Started { owner: Name },
    AbortOwed { owner: Option<Name> },
    AbortReleased(Holder),
    Aborted,
}

impl Stage {
    pub fn owner(&self) -> Option<&Name> {
        match self {
            Self::StartReleased(holder) | Self::AbortReleased(holder) => Some(&holder.consumer),
            Self::Started { owner } => Some(owner),
            Self::AbortOwed { owner } => owner.as_ref(),
            Self::Asked | Self::Aborted => None,
        }
    }
}

/// A run of pending positions, stored under its lane and its first position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingRows {
    pub last: Position,
    pub spelling: Spelling,
}

/// A table's name as it was declared, if folding changed it. A consumer must recognise what is listed for it.
pub(crate) type Spelling = Option<Arc<TableName>>;

/// The highest position marked in a lane.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct HighestMark(pub Position);

/// The files of one table and version that are numbered together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct FileLane {
    pub tier: Name,
    pub table: TableName,
    pub version: Position,
    pub lane: Name,
}

/// Stored under its lane and its sequence number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct PendingFile {
    pub owner: Name,
    /// Its rows lie above this: the higher of its version and what its owner had seen through before.
    pub checkpoint_cap: Position,
    pub stale: bool,
    pub spelling: Spelling,
}

/// A run of applied sequence numbers, stored under its lane and its first number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct AppliedFiles {
    pub last: u64,
}

/// Who decides when a tier applies something.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum TierMode {
    /// Its consumers apply only what the coordinator releases.
    Gated,
    /// A database replica that follows its source by itself.
    Replica,
}

/// Where a replica stands in its chain. A name is empty while it is not known.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Servers {
    /// The id of the replica's server.
    pub own: Name,
    /// The id of the server that it follows.
    pub source: Name,
}

/// Where a two-phase ALTER stands at the stable watermark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum AlterState {
    /// It has started and not ended.
    Open,
    /// Its commit is stable.
    Committed,
    /// Its rollback is stable.
    RolledBack,
    /// It will never end, because its server crashed or a later statement took its table's lock.
    Orphaned,
}

/// The ways in which a feed gets a gap.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum GapKind {
    /// An operator let the producer pass an event that it could not read.
    PassedEvent,
    /// A DDL ran whose text is too long, or is no valid text.
    StatementNotKept,
    /// A table's columns turned out to be other than the catalog had them.
    SchemaContradicted,
}

/// Why a feed has a gap.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct GapCause {
    /// How it came about.
    pub kind: GapKind,
    /// A phrase for a person.
    pub text: Name,
}

/// One repair in a feed's audit log, stored under its number.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// When it ran.
    pub time: Timestamp,
    /// Who asked for it.
    pub operator: Name,
    /// The method's name.
    pub action: Name,
    /// What it did, in sentences for a person.
    pub summary: String,
    /// Why, as the operator gave it.
    pub reason: String,
}

/// The tier and the DDL that a repair concerned, stored under the number of its audit entry and forgotten with that.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditSubject {
    /// The tier's name.
    pub tier: Name,
    /// The DDL.
    pub ddl: DdlId,
}

/// Stored under the number of the audit entry that the call made, and forgotten with that.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallId(pub Name);

/// A time at which the position under which this is stored was seen to be stable. Compaction goes by these.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct WatermarkSample(pub Timestamp);

/// What later rules need of the last compacted DDL of a table or trigger that still exists.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastChange {
    pub position: Position,
    /// Of a trigger, whose DROP does not name them.
    pub tables: Vec<Object>,
}
