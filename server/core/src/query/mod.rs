//! Reads of a feed.

mod history;
mod metrics;
mod page;
mod pending;
mod schemas;
mod snapshots;
mod status;
mod tier_state;
mod unknown;

pub use history::{AlterView, DdlView, ListAlters, ListDdls};
pub use metrics::{FeedMetrics, ProgressSample, TierMetrics};
pub use page::{Page, Paging};
pub use pending::ListPendingKeys;
pub use schemas::{ListTables, Projection, SchemaView, Source, Subject, VersionView};
pub use snapshots::ListSnapshots;
pub use status::{AgentStatus, CrashReport, Status, TierStatus};
pub use tier_state::{Clearance, TierState};
pub use unknown::UnknownTable;
