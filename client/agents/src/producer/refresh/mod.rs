//! Asks the source about what the log does not settle, while the producer reads on.
//!
//! After DDLs, the refresher reads the definitions of the tables that are unknown, and the coordinator fills them in.
//! It also compares every table that a DDL changed with the source's, as `verify` does, and replaces what differs. That
//! mends whatever depends on a setting of the session, or on a choice of the server, that the log lacks.
//!
//! It runs beside the reader and never stops it. A definition counts only once the reader has got as far as the log
//! had when the definition was read, so it hands its results to the reader, which sends them at that moment.

mod reading;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    time::Duration,
};

use ddlgate_binlog::{GtidPosition, source::end_of_log};
use ddlgate_change::{SYSTEM_DATABASES, beginning, printable};
use ddlgate_client::{
    Client, SourceDefinition, Table,
    proto::{TableState, TableVersion},
};
use ddlgate_mysql::dictionary::Dictionary;
use tokio::{
    sync::{mpsc, oneshot},
    time::{Instant, sleep_until, timeout, timeout_at},
};

use self::reading::{Reading, Wanted};
use super::Options;
use crate::{error::Result, verify, verify::Problem};

/// One round takes a bounded time, so that a table which has just become unknown does not wait for long.
const TABLES_PER_ROUND: usize = 200;
/// A migration's DDLs come in a burst, and most of its tables need to be compared only once.
const COMPARE_AFTER: Duration = Duration::from_secs(1);
const BETWEEN_ROUNDS: Duration = Duration::from_millis(20);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A reader that lags by more than this is left to catch up first.
const READ_ON_WITHIN: Duration = Duration::from_secs(60);
/// The coordinator keeps at most 1 KiB.
const PHRASE_BYTES: usize = 900;

/// What the reader tells the refresher.
pub(super) enum News {
    /// DDLs have become stable, or the reader has caught up. Those above the position have not been looked at.
    Changes { unchecked_after: Option<u64> },
    /// The table has rows, and a text column whose character set the catalog lacks.
    LacksCharset(Table),
}

/// What the refresher asks of the reader.
pub(super) enum Request {
    Send(Batch),
    /// All tables that changed up to here have been compared.
    CheckedThrough(u64),
}

pub(super) struct Batch {
    /// The stable watermark before the definitions were read.
    pub read_after: u64,
    /// The end of the source's log afterwards.
    pub read_through: GtidPosition,
    pub definitions: Vec<SourceDefinition>,
    /// Takes the tables that have to be read again, or `None` if all do.
    pub reply: oneshot::Sender<Result<Option<Vec<Table>>>>,
}

pub(super) struct Refresher<'a> {
    client: &'a Client,
    options: &'a Options,
    requests: mpsc::UnboundedSender<Request>,
    /// The versions up to here have been listed.
    listed_through: Option<u64>,
    /// Read at the next round, even though the catalog does not call them unknown. A database has no table name.
    incomplete: BTreeSet<Table>,
    /// The tables that DDLs changed, and that have yet to be compared with the source's.
    unchecked: BTreeSet<Table>,
    compare_at: Option<Instant>,
    /// The unknown tables that have been read since their last DDL. They wait for the next retry.
    tried: BTreeSet<Table>,
    retry_at: Option<Instant>,
    pause: Duration,
    warned: BTreeSet<String>,
}

impl<'a> Refresher<'a> {
    pub fn new(client: &'a Client, options: &'a Options, requests: mpsc::UnboundedSender<Request>) -> Self {
        let (listed_through, incomplete, unchecked, compare_at, tried, retry_at, warned) = Default::default();
        Self {
            client,
            options,
            requests,
            listed_through,
            incomplete,
            unchecked,
            compare_at,
            tried,
            retry_at,
            pause: FIRST_PAUSE,
            warned,
        }
    }

    /// Does nothing before the first news. It can be dropped at any point.
    pub async fn run(mut self, mut news: mpsc::UnboundedReceiver<News>) -> Infallible {
        let mut has_more = false;
        loop {
            let due = [has_more.then(Instant::now), self.compare_at, self.retry_at].into_iter().flatten().min();
            let first = timeout_at(due.unwrap_or_else(|| Instant::now() + LONGEST_PAUSE), news.recv()).await;
            if first.is_err() && due.is_none() {
                continue;
            }
            for one in first.ok().flatten().into_iter().chain(std::iter::from_fn(|| news.try_recv().ok())) {
                match one {
                    News::Changes { unchecked_after } => self.listed_through = self.listed_through.or(unchecked_after),
                    News::LacksCharset(table) => drop(self.incomplete.insert(table)),
                }
            }
            has_more = self.round().await.unwrap_or_else(|error| {
                // The reader has its own connection, and says if the source is gone.
                if !error.is_disconnected() {
                    self.warn_once(format!("cannot ask the source about schemas for now: {error}"));
                }
                self.compare_at = None;
                self.retry_later();
                false
            });
            sleep_until(Instant::now() + BETWEEN_ROUNDS).await;
        }
    }

    /// Returns whether there is more to do at once.
    async fn round(&mut self) -> Result<bool> {
        let (feed, now) = (&self.options.feed, Instant::now());
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.tried.clear();
            self.compare_at = self.compare_at.or(Some(now));
        }
        let stable = self.client.status(feed).await?.stable_watermark;
        let changes = self.client.table_versions_after(feed, self.listed_through.unwrap_or(stable)).await?;
        changes.into_iter().for_each(|version| self.note(version));
        self.listed_through = Some(stable);

        let unknown = self.client.unknown_tables(feed).await?.into_iter().filter_map(|unknown| unknown.table);
        let unknown: Vec<Table> = unknown.map(|table| Table::new(table.database, table.name)).collect();
        let untried = unknown.iter().filter(|table| !self.tried.contains(table));
        let names: Vec<Table> = self.incomplete.iter().chain(untried).take(TABLES_PER_ROUND).cloned().collect();
        if !names.is_empty() {
            self.refresh(stable, names.iter().map(|name| (name.clone(), Wanted::IfUnknown)).collect()).await?;
            for name in names {
                if !self.incomplete.remove(&name) {
                    self.tried.insert(name);
                }
            }
            return Ok(true);
        }
        if self.compare_at.is_some_and(|at| at <= now) && !self.unchecked.is_empty() {
            self.compare(stable).await?;
        }
        if self.unchecked.is_empty() {
            self.compare_at = None;
            let _ = self.requests.send(Request::CheckedThrough(stable));
        }
        if unknown.is_empty() && self.unchecked.is_empty() {
            (self.retry_at, self.pause) = (None, FIRST_PAUSE);
            self.tried.clear();
        } else if self.compare_at.is_none() || !unknown.is_empty() {
            self.retry_later();
        }
        Ok(false)
    }

    fn note(&mut self, version: TableVersion) {
        let is_gone = version.state() == TableState::Gone;
        let Some(table) = version.table.map(|table| Table::new(table.database, table.name)) else { return };
        if version.imported {
            self.unchecked.remove(&table);
            return;
        }
        self.tried.remove(&table);
        let sql = version.statement.map(|statement| statement.sql.to_ascii_uppercase()).unwrap_or_default();
        // What a RENAME seems to have moved away may be there still, behind a temporary table of its name.
        let may_differ = if is_gone { sql.contains("RENAME") } else { !sql.trim_start().starts_with("TRUNCATE") };
        if may_differ && !SYSTEM_DATABASES.contains(&table.database.as_str()) {
            self.incomplete.insert(Table::new(&table.database, ""));
            self.unchecked.insert(table);
            self.compare_at.get_or_insert_with(|| Instant::now() + COMPARE_AFTER);
        } else if is_gone {
            self.unchecked.remove(&table);
        }
    }

    /// Compares some of the unchecked tables with the source's, and replaces those that differ.
    async fn compare(&mut self, stable: u64) -> Result<()> {
        let mut options = verify::Options::new(&self.options.feed, self.options.source.clone());
        options.tables = self.unchecked.iter().take(TABLES_PER_ROUND).cloned().collect();
        (options.patience, options.heeds_filters) = (COMPARE_AFTER * 5, false);
        let (mut wanted, mut again) = (BTreeMap::new(), Vec::new());
        for (table, problem) in verify::run(self.client, &options).await?.findings {
            match problem {
                Problem::Differs(differences) => {
                    let in_rows = differences.iter().filter(|one| one.aspect.bears_on_rows());
                    let in_rows = Vec::from_iter(in_rows.map(ToString::to_string)).join("; ");
                    let cause =
                        (!in_rows.is_empty()).then(|| phrase(format!("{table} differs on the source: {in_rows}")));
                    wanted.insert(table, Wanted::Replacement { gap_cause: cause.unwrap_or_default() });
                }
                Problem::Missing | Problem::Extra => {
                    wanted.insert(table, Wanted::Replacement { gap_cause: String::new() });
                }
                Problem::Busy => again.push(table),
                _ => {}
            }
        }
        if !wanted.is_empty() {
            again.extend(self.refresh(stable, wanted).await?);
        }
        let is_stuck = options.tables.iter().all(|table| again.contains(table));
        for table in options.tables.iter().filter(|table| !again.contains(table)) {
            self.unchecked.remove(table);
        }
        self.compare_at = (!is_stuck).then(Instant::now);
        Ok(())
    }

    /// Reads the names from the source, and has the reader send them. Returns those to read again.
    async fn refresh(&mut self, stable: u64, wanted: BTreeMap<Table, Wanted>) -> Result<Vec<Table>> {
        let mut dictionary = Dictionary::open(&self.options.source).await?;
        let Reading { batches, mut locked, unreadable } = reading::read(&mut dictionary, &wanted).await?;
        let read_through = end_of_log(&mut dictionary.session).await?;
        if let Some((table, why)) = unreadable.first() {
            self.warn_once(format!("cannot read the schema of {table} from the source: {why}"));
        }
        for (tables, definitions) in batches {
            for (table, _) in tables.iter().zip(&definitions).filter(|(_, definition)| definition.replaces) {
                tracing::info!(table = ?table.to_string(), "the source's table differs from the catalog's; importing it again");
            }
            let (reply, replied) = oneshot::channel();
            let batch = Batch { read_after: stable, read_through: read_through.clone(), definitions, reply };
            let _ = self.requests.send(Request::Send(batch));
            let replied = timeout(READ_ON_WITHIN, replied).await.ok().and_then(|replied| replied.ok());
            locked.extend(replied.transpose()?.flatten().unwrap_or(tables));
        }
        Ok(locked)
    }

    fn retry_later(&mut self) {
        if self.retry_at.is_none() {
            self.retry_at = Some(Instant::now() + self.pause);
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
    }

    fn warn_once(&mut self, message: String) {
        if self.warned.len() < 1_000 && self.warned.insert(message.clone()) {
            tracing::warn!("{}", printable(&message));
        }
    }
}

/// Cuts words for a person to a length that the coordinator keeps.
pub(super) fn phrase(mut text: String) -> String {
    if text.len() > PHRASE_BYTES {
        text.replace_range(beginning(&text, PHRASE_BYTES).len().., "…");
    }
    text
}
