//! Compares a tier's rows with its source's, while both take writes and without a lock on a row.
//!
//! `scan` compares ranges of keys by checksum, and lists the rows that differ at that moment. Lag explains most of those,
//! so `watch` looks at them again until each has matched, has moved, or has stayed wrong for long enough.

mod reading;
mod scan;
mod watch;

use std::time::Duration;

use ddlgate_change::{Filter, Routes};
use ddlgate_client::{Client, Table, proto::GetStatusResponse};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Database, Session};
use tokio::time::{Instant, sleep};

use super::{LiveServer, position};
use crate::{Error, error::Result};
use reading::Pair;

/// The comparison of a table ends once so many of its rows are known to differ.
pub const MOST_DIFFERENCES: usize = 100;
/// A DDL that one server has run and the other has not gets in the way of a comparison, which then begins again.
const ATTEMPTS: usize = 4;
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    pub tier: String,
    pub source: Database,
    /// The server that has the tier's rows.
    pub target: Database,
    pub filter: Filter,
    pub routes: Routes,
    /// The longest wait for the tier to pass a position, and for a table that a DDL holds.
    pub patience: Duration,
}

impl Options {
    pub fn new(feed: impl Into<String>, tier: impl Into<String>, source: Database, target: Database) -> Self {
        let (feed, tier, patience) = (feed.into(), tier.into(), Duration::from_secs(30));
        Self { feed, tier, source, target, filter: Filter::default(), routes: Routes::default(), patience }
    }
}

/// What became of one table.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Compared {
    /// Its name on the source.
    pub table: Table,
    /// The source's rows that were read.
    pub rows: u64,
    /// Those that changed on both servers at every look, and so could not be compared in full.
    pub changing_rows: u64,
    pub differences: Vec<RowDifference>,
    /// Why not all of it was compared, other than that it has [`MOST_DIFFERENCES`].
    pub obstacle: Option<Obstacle>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RowDifference {
    /// Each column of its key, with the value as SQL. In a table without a key, the beginning of each of its values.
    pub key: Vec<(String, String)>,
    pub fault: RowFault,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RowFault {
    /// The tier lacks it, or has fewer rows like it.
    Missing,
    /// The source lacks it, or has fewer rows like it.
    Extra,
    /// These columns have other values.
    Differs(Vec<String>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Obstacle {
    /// The tier's server has no table of this name, or hides it from the user.
    MissingTable(Table),
    MissingColumn(String),
    /// The tier stayed at this checkpoint, below the position at which the source was read.
    Lagging {
        checkpoint: u64,
        needed: u64,
    },
    /// A server refused a query, with this message.
    Refused(String),
}

impl Compared {
    pub fn matches(&self) -> bool {
        self.differences.is_empty() && self.obstacle.is_none()
    }

    fn is_settled(&self) -> bool {
        self.differences.len() >= MOST_DIFFERENCES || self.obstacle.is_some()
    }
}

/// Compares each table of the source that the filter admits, in the order of their names.
pub async fn run(client: &Client, options: &Options) -> std::result::Result<Vec<Compared>, Error> {
    let feed = client.status(&options.feed).await?;
    let (source, target) = (LiveServer::connect(&options.source).await?, LiveServer::connect(&options.target).await?);
    source.ensure_dialect_of(&feed)?;
    let filter = options.filter.clone().ignoring_case(feed.ignore_name_case);
    let routes = options.routes.clone().ignoring_case(feed.ignore_name_case);
    let mut run = Run { client, options, feed, servers: [source, target], stalled_at: None };
    run.checkpoint().await?;
    for server in &mut run.servers {
        // Too short a sort would put the keys of one page in another order than that in which they are compared.
        let wait = options.patience.as_secs().max(1);
        server.dictionary.session.run(&format!("SET lock_wait_timeout = {wait}, max_sort_length = 8192")).await?;
    }
    let mut tables = Vec::new();
    for database in run.servers[SOURCE].dictionary.databases().await? {
        let names = run.servers[SOURCE].dictionary.names_in(&database).await?;
        tables.extend(names.into_iter().map(|name| Table::new(&database, name)).filter(|table| filter.admits(table)));
    }
    tables.sort();
    let mut all = Vec::new();
    for table in tables {
        all.extend(run.compare(&table, &routes.table(&table)).await?);
    }
    Ok(all)
}

/// The places of the two servers in an array of both.
const SOURCE: usize = 0;
const TARGET: usize = 1;

struct Run<'a> {
    client: &'a Client,
    options: &'a Options,
    feed: GetStatusResponse,
    servers: [LiveServer; 2],
    /// The checkpoint at which the last wait for the tier gave up. No other table waits as long for the same.
    stalled_at: Option<u64>,
}

impl Run<'_> {
    /// `None` for a view, and for a table that the source has dropped meanwhile.
    async fn compare(&mut self, table: &Table, copy: &Table) -> Result<Option<Compared>> {
        let mut attempts = 0;
        loop {
            let mut compared =
                Compared { table: table.clone(), rows: 0, changing_rows: 0, differences: Vec::new(), obstacle: None };
            match self.attempt(&mut compared, copy).await {
                Ok(true) => {}
                Ok(false) => return Ok(None),
                Err(Error::Server(ServerError::Refused(refusal))) => {
                    compared.obstacle = Some(Obstacle::Refused(refusal.to_string()))
                }
                Err(error) => return Err(error),
            }
            attempts += 1;
            if attempts == ATTEMPTS || matches!(compared.obstacle, None | Some(Obstacle::Lagging { .. })) {
                compared.differences.truncate(MOST_DIFFERENCES);
                return Ok(Some(compared));
            }
            let position = self.position().await?;
            if let Some(lagging) = self.until_passed(position).await? {
                return Ok(Some(Compared { obstacle: Some(lagging), ..compared }));
            }
            sleep(POLL).await;
        }
    }

    /// False if the source has no such table.
    async fn attempt(&mut self, compared: &mut Compared, copy: &Table) -> Result<bool> {
        let Table { database, name } = &compared.table;
        let Some(original) = self.servers[SOURCE].tables_named(database, &[name]).await?.pop() else {
            return Ok(false);
        };
        let pair = match self.servers[TARGET].tables_named(&copy.database, &[&copy.name]).await?.pop() {
            Some(found) => Pair::new([&compared.table, copy], &original.schema, &found.schema),
            None => Err(Obstacle::MissingTable(copy.clone())),
        };
        match pair {
            Ok(pair) => self.scan(&pair, compared).await?,
            Err(obstacle) => compared.obstacle = Some(obstacle),
        }
        Ok(true)
    }

    fn session(&mut self, side: usize) -> &mut Session {
        &mut self.servers[side].dictionary.session
    }

    /// Where the source stands.
    async fn position(&mut self) -> Result<u64> {
        Ok(position::of_server(&mut self.servers[SOURCE].dictionary.session, &self.feed).await?.position())
    }

    async fn checkpoint(&self) -> Result<u64> {
        let Options { feed, tier, .. } = self.options;
        let found = self.client.status(feed).await?.tiers.into_iter().find(|status| status.tier == *tier);
        let unknown =
            || Error::Config(format!("the feed {feed:?} has no tier {tier:?}; `ddlgate status` lists its tiers"));
        Ok(found.ok_or_else(unknown)?.checkpoint)
    }

    /// Waits until the tier has applied all through a position, and gives the obstacle if it does not.
    async fn until_passed(&mut self, needed: u64) -> Result<Option<Obstacle>> {
        let began = Instant::now();
        loop {
            let checkpoint = self.checkpoint().await?;
            if checkpoint >= needed {
                return Ok(None);
            }
            if began.elapsed() >= self.options.patience || self.stalled_at == Some(checkpoint) {
                self.stalled_at = Some(checkpoint);
                return Ok(Some(Obstacle::Lagging { checkpoint, needed }));
            }
            sleep(POLL).await;
        }
    }
}
