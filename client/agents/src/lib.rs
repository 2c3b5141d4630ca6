//! The agents and tools that talk to databases: the binlog producer, the replica guard, the storage agent, `tail`,
//! `verify`, `exec` and `doctor`. The `ddlgate` command runs them.

pub mod binlog;
mod charsets;
mod conditions;
mod create_text;
mod database;
mod dictionary;
pub mod doctor;
pub mod dump;
mod error;
pub mod exec;
mod failover;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod gtid;
mod labels;
mod log_filters;
mod numbers;
mod outage;
mod producers;
pub mod replica;
mod rows;
mod setup;
pub mod shell;
pub mod storage;
pub mod tail;
mod tls;
pub mod verify;
mod wire;

pub use conditions::Conditions;
pub use database::Database;
pub use ddlgate_sql::mask_passwords;
pub use error::Error;
pub use failover::spared_replicas;
pub use gtid::{GtidPosition, InvalidGtid, Landmarks, POSITIONS_PER_TRANSACTION};
