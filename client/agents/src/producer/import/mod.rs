//! Imports the schemas that a feed's log does not give, each at a position where it holds.

mod snapshot;
mod touches;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use ddlgate_binlog::{GtidPosition, POSITIONS_PER_TRANSACTION};
use ddlgate_change::printable;
use ddlgate_client::{Client, Reason, SourceDefinition, proto::TableState};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{
    Refusal, create_text,
    dictionary::{Dictionary, GRANT},
};
use tokio::time::Instant;

use self::{
    snapshot::{Definitions, Snapshot},
    touches::Name,
};
use super::{
    Options,
    reporter::{Reporter, is_about_the_statement},
    resume_point::ResumePoint,
};
use crate::{Error, error::Result};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const NAMES_PER_LOG_LINE: usize = 20;
const STATEMENTS_PER_BATCH: usize = 1_000;

pub(super) struct Importer<'a> {
    client: &'a Client,
    /// Its source is the server that is being read.
    pub options: Options,
    /// When to look for tables that are still unknown.
    next_round: Option<Instant>,
    pause: Duration,
    /// No privilege hides a table.
    sees_all: bool,
    warned: BTreeSet<String>,
}

/// The definitions at the beginning of a feed.
pub(super) struct FirstImport {
    pub start: GtidPosition,
    snapshot: Option<Snapshot>,
}

impl FirstImport {
    pub fn has_definitions(&self) -> bool {
        self.snapshot
            .as_ref()
            .is_some_and(|snapshot| !snapshot.definitions_at(self.start.position()).statements.is_empty())
    }
}

impl<'a> Importer<'a> {
    pub fn new(client: &'a Client, options: &Options) -> Self {
        let options = options.clone();
        Self { client, options, next_round: None, pause: Duration::ZERO, sees_all: false, warned: BTreeSet::new() }
    }

    /// For a feed that begins after `start`. With `may_begin_later`, it picks a position at which all is settled.
    pub async fn prepare(&mut self, start: GtidPosition, may_begin_later: bool) -> Result<FirstImport> {
        Ok(match self.snapshot(start.clone(), BTreeSet::new(), may_begin_later).await? {
            Some((snapshot, at)) => FirstImport { start: at, snapshot: Some(snapshot) },
            None => FirstImport { start, snapshot: None },
        })
    }

    /// The watermark passes the import only once it is whole. Until then a join takes it back.
    pub async fn begin(&mut self, reporter: &mut Reporter, first: FirstImport) -> Result<()> {
        let position = first.start.position().max(reporter.watermark());
        reporter.import_is_incomplete = self.options.import_schemas;
        if let Some(snapshot) = first.snapshot {
            // Zero is no position, so the tables that predate an empty log go just above it.
            self.send(reporter, position.max(1), snapshot.definitions_at(position)).await?;
        }
        reporter.begin(first.start).await
    }

    /// For a feed that an earlier process began.
    pub fn resume(&mut self, reporter: &Reporter) {
        self.next_round = (reporter.import_is_incomplete && self.options.import_schemas).then(Instant::now);
    }

    pub fn is_due(&self, reporter: &Reporter) -> bool {
        self.next_round.is_some_and(|due| due <= Instant::now()) && reporter.has_passed_its_imports()
    }

    /// Imports at the source's present position what the catalog does not know. The reader stands at `read`.
    pub async fn import_the_rest(&mut self, reporter: &mut Reporter, read: &ResumePoint) -> Result<()> {
        // Held just short of the reader, the watermark leaves room for an import where an idle source stands.
        reporter.advance_to_just_before(read).await?;
        let tables = self.client.tables(&self.options.feed, "", 0).await?.into_iter();
        let known = tables.filter(|version| version.state() == TableState::Known).filter_map(|version| version.table);
        let known: BTreeSet<Name> = known.map(|table| (table.database, table.name)).collect();
        // The last transaction is in neither the catalog nor the log after it.
        let after = read.replay_after.clone().filter(|_| reporter.watermark() < read.at.position());
        let Some((snapshot, at)) = self.snapshot(after.unwrap_or_else(|| read.at.clone()), known, true).await? else {
            return Ok(());
        };
        self.fill_in(reporter, &snapshot).await?;
        let at = at.position();
        let mut definitions = snapshot.definitions_at(at);
        // The log says more of a table than the server shows.
        definitions.statements.retain(|(name, _)| !snapshot.touches.was_just_created(name));
        definitions.unsettled.retain(|name| !snapshot.touches.was_just_created(name));

        let position = at.max(reporter.watermark() + 1);
        if position > at && definitions.statements.iter().all(|((_, table), _)| table.is_empty()) {
            (definitions.statements, definitions.views) = Default::default();
        } else if position - at >= POSITIONS_PER_TRANSACTION - 1 {
            // There is no room before the next transaction.
            self.next_round = Some(Instant::now() + LONGEST_PAUSE);
            return Ok(());
        }
        self.send(reporter, position, definitions).await
    }

    /// What holds at the watermark has held since its last DDL, and so serves the rows in between too.
    async fn fill_in(&self, reporter: &mut Reporter, snapshot: &Snapshot) -> Result<()> {
        let watermark = reporter.watermark();
        let Definitions { server_version, statements, .. } = snapshot.definitions_at(watermark);
        let definition = |((database, _), sql): &(Name, Arc<str>)| {
            SourceDefinition::new(create_text::to_import(database, sql, &server_version))
        };
        for batch in statements.chunks(STATEMENTS_PER_BATCH) {
            match reporter.refresh(watermark..=watermark, &Vec::from_iter(batch.iter().map(definition))).await {
                // The import at the present position follows, and says what is wrong with a statement.
                Err(Error::Coordinator(refusal)) if refusal.reason().is_some_and(|why| why != Reason::Fenced) => {}
                sent => drop(sent?),
            }
        }
        Ok(())
    }

    /// With the position that it settles at, or else `after`. None if there is nothing to be had.
    async fn snapshot(
        &mut self,
        after: GtidPosition,
        leave_out: BTreeSet<Name>,
        settle: bool,
    ) -> Result<Option<(Snapshot, GtidPosition)>> {
        if !self.options.import_schemas {
            return Ok(None);
        }
        let mut dictionary = Dictionary::open(&self.options.source).await?;
        self.sees_all = dictionary.sees_all_of(None).await?;
        if !self.sees_all {
            let sees_some = !dictionary.databases().await?.is_empty();
            let lost = if sees_some { "the tables that its user cannot see" } else { "any table" };
            self.warn_once(format!(
                "cannot import the schemas of {lost}. Healing needs none, but tail and verify do: {GRANT} to the user \
                 and start the producer again, or pass --no-import"
            ));
            if !sees_some {
                self.next_round = None;
                return Ok(None);
            }
        }
        let taken = async {
            let mut snapshot = Snapshot::take(&self.options, dictionary, after.clone(), leave_out).await?;
            let at = if settle { snapshot.settle(&self.options).await? } else { after };
            Ok((snapshot, at))
        };
        match taken.await {
            // Healing must not stop for an import. If the feed itself needs the event or the file, the producer stops there.
            Err(Error::Log(ddlgate_binlog::Error::Unreadable(event))) => self.put_off(&event.problem.to_string()),
            Err(Error::Server(ServerError::Refused(Refusal { message, .. }))) => self.put_off(&message),
            snapshot => return snapshot.map(Some),
        }
        Ok(None)
    }

    fn put_off(&mut self, cause: &str) {
        self.warn_once(format!("cannot import schemas for now: {}", printable(cause)));
        self.next_round = Some(Instant::now() + self.next_pause().max(FIRST_PAUSE));
    }

    async fn send(&mut self, reporter: &mut Reporter, position: u64, all: Definitions) -> Result<()> {
        let Definitions { server_version, mut statements, views, mut unreadable, unsettled } = all;
        let tables = statements.iter().filter(|((_, table), _)| !table.is_empty()).count();
        statements.extend(views.into_iter().map(|name| (name.clone(), create_text::view(&name.1).into())));
        let mut batches: Vec<_> = statements.chunks(STATEMENTS_PER_BATCH).rev().collect();
        while let Some(batch) = batches.pop() {
            let to_import =
                |((database, _), sql): &(Name, Arc<str>)| create_text::to_import(database, sql, &server_version);
            match (reporter.import(position, &batch.iter().map(to_import).collect::<Vec<_>>()).await, batch) {
                (Ok(()), _) => tracing::debug!(statements = batch.len(), "sent a batch"),
                (Err(error), _) if !is_about_a_statement(&error) => return Err(error.into()),
                (Err(error), [(name, _)]) => unreadable.push((name.clone(), error.to_string())),
                (Err(_), _) => batches.extend(batch.chunks(batch.len().div_ceil(2)).rev()),
            }
        }
        // This tells the client that the refusals are dealt with.
        reporter.import(position, &[]).await?;
        if !statements.is_empty() {
            tracing::info!(tables, position, "imported schemas");
        }
        if unreadable.len() > NAMES_PER_LOG_LINE {
            self.warn_once(format!("skipped the schemas of {} tables; `ddlgate verify` lists them", unreadable.len()));
        }
        for (name, why) in unreadable.iter().take(NAMES_PER_LOG_LINE) {
            self.warn_once(format!("skipped the schema of {}: {}", show(name), printable(why)));
        }
        if !unsettled.is_empty() {
            let first: Vec<String> = unsettled.iter().take(NAMES_PER_LOG_LINE).map(show).collect();
            let (count, first) = (unsettled.len(), first.join(", "));
            tracing::info!(
                count,
                first,
                "DDLs have changed or are holding these; what the log does not give is imported later"
            );
        }
        reporter.import_is_incomplete = !(unsettled.is_empty() && unreadable.is_empty() && self.sees_all);
        self.next_round = (!unsettled.is_empty()).then(|| Instant::now() + self.next_pause());
        Ok(())
    }

    /// The first is none, so that a feed that began in the past is whole as soon as it has caught up.
    fn next_pause(&mut self) -> Duration {
        let pause = self.pause;
        self.pause = (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        pause
    }

    fn warn_once(&mut self, message: String) {
        if !self.warned.contains(&message) {
            tracing::warn!("{message}");
            self.warned.insert(message);
        }
    }
}

fn is_about_a_statement(error: &ddlgate_client::Error) -> bool {
    is_about_the_statement(error) || error.reason() == Some(Reason::ConflictingDdl)
}

fn show((database, table): &Name) -> String {
    printable(&if table.is_empty() { format!("database {database}") } else { format!("{database}.{table}") })
}
