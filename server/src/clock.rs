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
