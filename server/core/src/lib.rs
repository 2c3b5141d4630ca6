//! The rules of ddlgate, as a deterministic state machine.
//!
//! A [`Feed`] takes a [`Command`] and hands back the reply, the records to store, and the [`Signal`]s that
//! may end a wait. It does no I/O and reads no clock, so the same commands always give the same state.
//! `docs/protocol.md` states the rules; `tests/transcripts` shows each of them at work.

mod admin;
mod catalog;
mod changes;
mod claims;
mod compaction;
mod consumer;
mod decision;
mod error;
mod feed;
mod gap;
mod key;
pub mod limits;
mod lock;
mod position;
mod producer;
mod query;
mod quota;
mod repair;
mod state;
mod statement;
pub mod validate;
mod wake;

pub use admin::{CreateFeed, CreateTier, Dialect, FeedSettings, TierMode};
pub use catalog::{ImportSchema, RefreshSchema, ReportUnknownTables, SetSchema, SourceDefinition};
pub use changes::{Change, ChangeSet};
pub use compaction::{CompactionStep, GiveUpHistory, Pin};
pub use consumer::{
    CheckKeys, Checked, ConsumerId, JoinConsumer, JoinedConsumer, MarkApplied, Obstacle, ReportSource, Servers,
};
pub use ddlgate_sql::{
    mask_passwords,
    schema::{self, TableName},
};
pub use decision::{Blocker, Decision, Verdict};
pub use error::Error;
pub use feed::{Agent, Command, Feed, FeedCopy, FeedRecords, Outcome};
pub use gap::{Gap, GapCause, GapKind, PassGap};
pub use key::{FileKey, Key, Name, RowsKey};
pub use lock::{FinishDdl, Grant, LockClaim, LockQueue, LockRequest, LockTicket, LockView, ReleaseLock};
pub use position::{DdlId, Epoch, Position, Timestamp};
pub use producer::{
    AdvanceWatermark, CommitAlter, CrashReported, JoinProducer, JoinedProducer, ProducerId, RegisterDdl, RegisterGap,
    ReportCrash, RollbackAlter, StartAlter, StartOlderAlter,
};
pub use query::{
    AgentStatus, AlterState, AlterView, Clearance, CrashReport, DdlView, ListAlters, ListDdls, ListPendingKeys,
    ListTables, Page, Paging, Projection, SchemaView, Source, Standing, Status, Subject, TierState, TierStatus,
    TierVitals, UnknownTable, VersionView, Vitals,
};
pub use quota::{Fullness, MEMORY_PER_COUNTED_BYTE, Share};
pub use repair::{
    Action, AuditEntry, Fix, Leaving, Once, Repair, Repaired, ReportLostTail, ResetTier, Restore, Rewind, RewindPoint,
    Rewound,
};
pub use state::{DamagedRecord, Hold, Reach, TierTable};
pub use statement::Statement;
pub use wake::{Signal, Topic};
