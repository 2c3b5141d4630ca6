//! Reads of a feed.

mod history;
mod page;
mod pending;
mod status;

pub use history::{AlterState, AlterView, DdlView, ListAlters, ListDdls};
pub use page::{Page, Paging};
pub use pending::ListPendingKeys;
pub use status::{AgentStatus, CrashReport, Status, TierStatus};
