//! Reads of a feed.

mod history;
mod page;
mod pending;
mod schemas;
mod status;
mod tier_state;
mod unknown;
mod vitals;

pub use history::{AlterView, DdlView, ListAlters, ListDdls};
pub use page::{Page, Paging};
pub use pending::ListPendingKeys;
pub use schemas::{ListTables, Projection, SchemaView, Source, Subject, VersionView};
pub use status::{AgentStatus, CrashReport, Status, TierStatus};
pub use tier_state::{Clearance, TierState};
pub use unknown::UnknownTable;
pub use vitals::{Standing, TierVitals, Vitals};
