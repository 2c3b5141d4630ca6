//! The library that ddlgate's producers and consumers embed.
//!
//! A [`Client`] holds the connection, and retries with backoff while the coordinator is away. From it, a
//! [`Producer`] registers a feed's DDLs and a [`Consumer`] asks what it may apply. Both keep their epoch across a
//! restart of the coordinator, and fail with [`Reason::Fenced`] once another process has joined in their place. An
//! agent that runs for a long time gets them from an [`AgentSession`], which knows when to join again.
//!
//! ```no_run
#![doc = include_str!("../examples/rename.rs")]
//! ```

#![warn(missing_docs)]

mod backoff;
mod backup;
mod client;
mod cluster;
mod condition;
mod connection;
mod consumer;
mod credentials;
mod decision;
mod endpoint;
mod error;
mod gap;
mod group;
mod key;
mod lease;
mod lock;
mod plan_cache;
mod positions;
mod producer;
mod projection;
mod repair;
mod row_counts;
mod schemas;
mod session;
mod snapshots;
mod task;
mod tls;
mod watch;

pub use backoff::Backoff;
pub use backup::Backup;
pub use client::{Client, FeedOptions, TierOptions};
pub use condition::{AgentName, Condition, ConditionReport};
pub use consumer::{Consumer, ConsumerName, Worker};
pub use credentials::{Credentials, Token};
pub use ddlgate_change::{Statement, Table, fold_case};
pub use ddlgate_proto::{
    Reason,
    v1::{
        self as proto, AlterState, BlockerReason, ConditionKind, DdlKind, Dialect, GapKind, SourcePosition, TierMode,
        Verdict,
    },
};
pub use decision::{Blocker, Decision};
pub use error::{Error, Result};
pub use gap::Gap;
pub use group::{GroupMember, GroupRepair, ShardsChange};
pub use key::{File, Key, Rows};
pub use lock::{DdlLock, LockRequest};
pub use plan_cache::PlanCache;
pub use positions::PositionCache;
pub use producer::{Producer, SourceDefinition};
pub use projection::{Field, Projection};
pub use repair::{PendingWork, Repair, RewindPoint};
pub use row_counts::RowCountReporter;
pub use session::{AgentSession, RejoinCause, TierStart};
pub use snapshots::SnapshotState;
pub use task::{Action, Task};
pub use watch::{TierState, Watch};

/// How the nodes of a cluster reach each other. It is no part of the library's API.
#[doc(hidden)]
pub mod transport {
    pub use crate::{credentials::Bearer, endpoint::channel};
}

/// Where a coordinator listens unless it is told otherwise.
pub const DEFAULT_ENDPOINT: &str = "127.0.0.1:7450";
