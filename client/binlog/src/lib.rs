//! A reader of MySQL's and MariaDB's binary log. It calls no coordinator.
//!
//! A change takes this way through the crate:
//!
//! 1. [`failover`] chooses which of several servers to read, and notices when that changes.
//! 2. [`source`] connects to it, and opens a stream of its log after a [`GtidPosition`].
//! 3. [`event`] says what each event of the stream is.
//! 4. [`transaction`] gathers the events into whole transactions, less what was rolled back.
//! 5. [`rows`] decodes their rows, with a table's schema for what the log leaves out.

#![warn(missing_docs)]

mod error;
pub mod event;
pub mod failover;
pub mod gtid;
pub mod rows;
pub mod source;
pub mod transaction;

pub use error::{Error, Result, Unreadable, UnreadableAfter};
pub use gtid::{GtidPosition, InvalidGtid, POSITIONS_PER_TRANSACTION};
