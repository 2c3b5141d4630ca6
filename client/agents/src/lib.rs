//! The agents and tools that talk to databases: the binlog producer, the replica guard, the storage agent, `tail`,
//! `verify`, `exec` and `doctor`. The `ddlgate` command runs them.

mod conditions;
mod database {
    pub(crate) use ddlgate_mysql::{Session, literal, quoted};

    pub(crate) use crate::retry::until_connected;
}
pub mod doctor;
pub mod dump;
mod error;
pub mod exec;
mod feed_status;
#[cfg(feature = "fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
pub mod guard;
pub mod pipeline;
pub mod producer;
mod retry;
mod setup;
pub mod shell;
pub mod storage;
pub mod tail;
pub mod verify;

pub use conditions::Conditions;
pub use ddlgate_mysql::Database;
pub use ddlgate_sql::mask_passwords;
pub use error::Error;
pub use feed_status::known_positions;
