//! Compares a feed's catalog with the tables of a live server, and in [`rows`] a tier's rows with its source's.

mod compare;
mod defaults;
mod difference;
pub(crate) mod live;
mod outline;
pub(crate) mod position;
mod rounds;
pub mod rows;

use std::time::Duration;

pub use compare::compare;
use ddlgate_binlog::GtidPosition;
use ddlgate_client::Table;
use ddlgate_mysql::Database;
pub use difference::{Aspect, Difference};
pub use live::{LiveServer, LiveTable};
pub use rounds::run;

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub server: Database,
    /// Empty: all but the server's own.
    pub databases: Vec<String>,
    /// If there are any, only these are compared. They are spelled as the catalog has them.
    pub(crate) tables: Vec<Table>,
    /// A guard's MariaDB user may see a table only in InnoDB's dictionary, and its replica may have domains that are no
    /// part of the feed.
    pub(crate) is_for_guard: bool,
    /// The longest wait for the stable watermark, and for a table that DDLs keep busy.
    pub patience: Duration,
}

impl Options {
    pub fn new(feed: impl Into<String>, server: Database) -> Self {
        Self {
            feed: feed.into(),
            server,
            databases: Vec::new(),
            tables: Vec::new(),
            is_for_guard: false,
            patience: Duration::from_secs(30),
        }
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Report {
    /// Where the server stood at the last reading.
    pub at: GtidPosition,
    pub matching_tables: usize,
    /// By name.
    pub findings: Vec<(Table, Problem)>,
    /// Set if the user's privileges could hide a table that only the server has. It is the grant that ends that.
    pub grant_needed: Option<&'static str>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Problem {
    Differs(Vec<Difference>),
    /// Only the catalog has the table.
    Missing,
    /// Only the server has it.
    Extra,
    /// The catalog does not know its columns, for this reason.
    Unknown(String),
    /// The user may not see it.
    Hidden,
    /// The server cannot open it, and says this.
    Unreadable(String),
    /// It was locked or changing at every reading.
    Busy,
}
