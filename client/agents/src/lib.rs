//! The agents and tools that talk to databases: the binlog producer, the replica guard, the storage agent, `apply`,
//! `publish`, `tail`, `verify`, `check`, `exec` and `doctor`. The `ddlgate` command runs them.

pub mod apply;
pub mod check;
mod conditions;
mod definition;
pub mod doctor;
pub mod dump;
mod error;
pub mod exec;
mod feed_status;
pub mod fleet;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
mod grants;
pub mod guard;
mod lines;
mod merge;
mod pace;
pub mod pipeline;
mod process_list;
pub mod producer;
pub mod publish;
mod retry;
mod setup;
pub mod shell;
mod source_defaults;
pub mod storage;
pub mod tail;
pub mod verify;

pub use conditions::Conditions;
pub use ddlgate_mysql::{Database, ErrorKind, Recovery};
pub use error::Error;
pub use feed_status::known_positions;
