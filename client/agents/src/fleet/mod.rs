//! What `ddlgate run` adds to the agents of a feed: it finds the replicas below the source, and verifies them on a schedule.
//!
//! [`Chain`] holds what is known of one feed's servers. [`discover`] keeps it up to date, and the caller runs a guard for
//! each replica that it lists. [`verify_regularly`] compares the same servers with the catalog. Both tell people through
//! the conditions of the feed's producer and guards.

mod chain;
mod discovery;
mod hosts;
mod listing;
mod privileges;
mod schedule;
mod survey;

pub use self::{
    chain::{Chain, Replica},
    discovery::{Discovery, discover, until_unguarded},
    hosts::{Address, HostPattern, Ignored},
    privileges::{MissingGrant, missing_grants},
    schedule::{Schedule, verify_regularly},
    survey::{Obstacle, Reach, Survey, Unreached, survey},
};
