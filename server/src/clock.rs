//! What the core cannot have by itself: the time, and names that were never used.

use std::time::SystemTime;

use ddlgate_core::{Name, Timestamp};

pub fn now() -> Timestamp {
    let prost_types::Timestamp { seconds, nanos } = SystemTime::now().into();
    Timestamp { seconds, nanos }
}

pub fn new_incarnation() -> Name {
    uuid::Uuid::new_v4().to_string().into()
}

pub fn random_number() -> u64 {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    // Each half has a few bits that are fixed.
    high ^ low
}
