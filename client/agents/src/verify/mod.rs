//! Compares a feed's catalog with the tables of a live server, and in [`rows`] a tier's rows with its source's.

mod compare;
mod defaults;
mod details;
mod difference;
pub(crate) mod live;
mod outline;
pub(crate) mod position;
mod rounds;
pub mod rows;
mod tiers;
mod triggers;

use std::time::Duration;

pub use compare::compare;
use ddlgate_binlog::GtidPosition;
use ddlgate_client::Table;
use ddlgate_mysql::{Database, replica_filters::ReplicaFilters};
pub use difference::{Aspect, Difference};
pub use live::{LiveServer, LiveTable};
pub use rounds::run;
pub use tiers::{AllowedHosts, TierReport, run_on_tiers};

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub server: Database,
    /// Empty: all but the server's own.
    pub databases: Vec<String>,
    /// The feed's source, which is asked for the triggers that are older than the feed's history.
    pub source: Option<Database>,
    /// Whether the tables that the server's replication filters leave out are passed over.
    pub(crate) heeds_filters: bool,
    /// The filters of the relays between the source and the server.
    pub(crate) filters_above: Vec<ReplicaFilters>,
    /// If there are any, only these are compared, and no views or triggers. They are spelled as the catalog has them.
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
            source: None,
            heeds_filters: true,
            filters_above: Vec::new(),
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
    /// Those in which no difference was found. [`Self::omissions`] has what could not be compared of them.
    pub matching_tables: usize,
    pub matching_views: usize,
    /// What could not be compared. It is no finding.
    pub omissions: Vec<Omission>,
    /// The tables that a replication filter leaves out or moves, by name. They were not compared.
    pub filtered: Vec<Table>,
    /// By name.
    pub findings: Vec<(Table, Problem)>,
    /// Set if the user's privileges could hide a table that only the server has. It is the grant that ends that.
    pub grant_needed: Option<&'static str>,
}

/// Something that could not be compared.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Omission {
    /// `None` if it concerns the whole server.
    pub table: Option<Table>,
    /// A phrase that says what, and why.
    pub what: String,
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
