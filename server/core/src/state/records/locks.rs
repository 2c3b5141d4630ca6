//! The stored records of DDL locks.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Name, claims::Claims};

/// What came of a request for a lock, stored under its request id.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct GrantedRequest {
    /// Counts up, so that the oldest can be forgotten.
    pub number: u64,
    /// Of the statement, which catches an id that is used again by mistake.
    pub checksum: u32,
    pub progress: Progress,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Progress {
    Granted { attempt: u64, in_doubt: bool },
    Ran,
}

/// A request that may enter the queue. As a command it grants the lock, which only its turn there allows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockClaim {
    /// Under which it is stored while it is held.
    pub(crate) id: u64,
    pub(crate) claims: Arc<Claims>,
    pub(crate) view: LockView,
    pub(crate) checksum: u32,
    pub(crate) attempt: u64,
}

/// A request for a lock, as those who wait for it and `ListLocks` see it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockView {
    /// The caller's id for the statement.
    pub request_id: Name,
    /// Who asked.
    pub holder: Name,
    /// The beginning of the statement, without passwords.
    pub sql: Name,
    /// Whether it has had its turn.
    #[serde(skip)]
    pub held: bool,
}
