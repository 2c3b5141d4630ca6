//! The rules of ddlgate, as a deterministic state machine.
//!
//! A [`Feed`] takes a [`Command`] and hands back the reply, the records to store, and the [`Signal`]s that
//! may end a wait. It does no I/O and reads no clock, so the same commands always give the same state.
//! `docs/protocol.md` states the rules; `tests/transcripts` shows each of them at work.
//!
//! `state` holds the records and their indexes, and knows no rule. The rules are in the modules that are named after
//! who sends the commands: `admin`, `producer`, `consumer`, `lock` and `repair`. `query` only reads, and
//! `check` undoes all that it writes. [`group`] merges the tables of several feeds.

#![warn(missing_docs)]

mod admin;
mod anchors;
mod catalog;
mod changes;
mod check;
mod claims;
mod command;
mod compaction;
mod consumer;
mod decision;
mod error;
mod feed;
mod gap;
pub mod group;
mod header;
mod key;
pub mod limits;
mod lock;
mod policy;
mod position;
mod producer;
mod query;
mod quota;
mod repair;
mod row_counts;
mod snapshot;
mod state;
mod statement;
mod summary;
pub mod validate;

pub use admin::{CreateFeed, CreateTier, FeedSettings};
pub use anchors::{Anchor, Interval};
pub use catalog::{ImportSchema, RefreshSchema, ReportUnknownTables, SetSchema, SourceDefinition};
pub use changes::{Change, ChangeSet};
pub use check::{CheckDdl, CheckedStatement, CheckedTable, Checks, TableShape};
pub use command::{Agent, Command};
pub use compaction::{CompactionStep, GiveUpHistory, Pin};
pub use consumer::{
    BlockingKey, CheckKeys, Checked, ConsumerId, JoinConsumer, JoinedConsumer, MarkApplied, ReportSource,
};
pub use ddlgate_sql::{
    DdlKind, mask_passwords,
    schema::{self, TableName},
};
pub use decision::{Blocker, Decision, Objection, Verdict};
pub use error::{Error, Unresolved};
pub use feed::{Feed, FeedCopy, FeedRecords, Outcome};
pub use gap::{Gap, PassGap};
pub use key::{FileKey, Key, Name, RowsKey};
pub use lock::{FinishDdl, Grant, LockQueue, LockRequest, LockTicket, ReleaseLock};
pub use policy::Policy;
pub use position::{DdlId, Epoch, Position, Timestamp};
pub use producer::{
    AdvanceWatermark, CommitAlter, CrashReported, JoinProducer, JoinedProducer, ProducerId, RegisterDdl, RegisterGap,
    ReportCrash, RollbackAlter, StartAlter, StartOlderAlter,
};
pub use query::{
    AgentStatus, AlterView, Clearance, CrashReport, DdlView, FeedMetrics, ListAlters, ListDdls, ListPendingKeys,
    ListSnapshots, ListTables, Page, Paging, ProgressSample, Projection, SchemaView, Source, Status, Subject,
    TierMetrics, TierState, TierStatus, UnknownTable, VersionView,
};
pub use quota::{Fullness, MEMORY_PER_COUNTED_BYTE, Share};
pub use repair::{
    Action, AuditView, Fix, Once, Repair, Repaired, ReportLostTail, ResetTier, Restore, Retirement, Rewind,
    RewindPoint, Rewound,
};
pub use row_counts::{ReportRowCounts, RequestRowCounts, RowCounts};
pub use snapshot::ReportSnapshots;
pub use state::{
    AlterState, AuditEntry, AuditSubject, DamagedRecord, GapCause, GapKind, Hold, LockClaim, LockView, NotifyScope,
    PlacedOffset, Servers, Signal, SnapshotState, TierMode, TierTable, Topic,
};
pub use statement::{Dialect, Statement};
pub use summary::DdlSummary;
