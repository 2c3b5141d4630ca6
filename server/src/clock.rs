//! The time, and random ids. The core is deterministic, so the server puts these into its commands.

use std::time::SystemTime;

use ddlgate_core::{Name, Timestamp};

pub fn now() -> Timestamp {
    let prost_types::Timestamp { seconds, nanos } = SystemTime::now().into();
    Timestamp { seconds, nanos }
}

/// Returns a name that was never used before.
pub fn new_incarnation() -> Name {
    uuid::Uuid::new_v4().to_string().into()
}

pub fn random_number() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // Each half has a few bits that are fixed.
    high ^ low
}
