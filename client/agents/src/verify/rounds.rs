//! Compares a server that goes on working, without a lock.
//!
//! Tables are read between two readings of the server's position, and may match any version that the catalog has from
//! the one to the other. Those that match none are read again.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use ddlgate_binlog::GtidPosition;
use ddlgate_change::SYSTEM_DATABASES;
use ddlgate_client::{
    Client, Reason, Table,
    proto::{GetStatusResponse, TableSchema, TableState},
};
use ddlgate_mysql::{
    dictionary::{GRANT, Shown},
    replica_filters::ReplicaFilters,
};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep};

use super::{
    Aspect, Difference, LiveServer, LiveTable, Omission, Options, Problem, Report,
    compare::{self, Differences},
    outline::Outline,
    position::{self, has_passed, last_position_of},
    triggers,
};
use crate::{Error, error::Result};

/// A database is read in parts, to save memory.
const TABLES_PER_READING: usize = 5_000;
/// Each query lists the database's whole directory, so the parts of a very large one are larger and not more.
const READINGS_PER_DATABASE: usize = 8;
const CALLS_AT_ONCE: usize = 32;
/// A replica shows a DDL a moment before its position does, so a problem counts only once it has lasted.
const SIGHTINGS: usize = 3;
const PAUSE: Duration = Duration::from_millis(100);

/// By database and name, with the last problem seen and how many times in a row.
type Suspects = BTreeMap<String, BTreeMap<String, (Problem, usize)>>;

enum Outcome {
    /// With what could not be compared.
    Matches(Vec<String>),
    /// Both sides have a view.
    View,
    /// Neither side has it.
    Nothing,
    Problem(Problem),
}

pub async fn run(client: &Client, options: &Options) -> std::result::Result<Report, Error> {
    let (feed, server) = (client.status(&options.feed).await?, LiveServer::connect(&options.server).await?);
    server.ensure_dialect_of(&feed)?;
    let mut run = Run { client, options, server, feed, filters: Vec::new(), report: Report::default() };
    let mut suspects = if options.tables.is_empty() { run.every_table().await? } else { run.given_tables().await? };
    if options.heeds_filters {
        run.leave_out_filtered(&mut suspects).await?;
    }
    let databases =
        Vec::from_iter(suspects.iter().filter(|(_, tables)| !tables.is_empty()).map(|(name, _)| name.clone()));
    run.read_again(&mut suspects).await?;
    let (began, mut rounds) = (Instant::now(), 1);
    while !suspects.is_empty() && (rounds < SIGHTINGS || began.elapsed() < options.patience) {
        sleep(PAUSE).await;
        run.read_again(&mut suspects).await?;
        rounds += 1;
    }
    for (database, tables) in suspects {
        run.report.findings.extend(tables.into_keys().map(|name| (Table::new(&database, name), Problem::Busy)));
    }
    if options.tables.is_empty() && !databases.is_empty() {
        run.compare_triggers(&databases).await?;
    }
    let mut report = run.report;
    report.omissions.sort();
    report.findings.sort_by(|(a, _), (b, _)| (&a.database, &a.name).cmp(&(&b.database, &b.name)));
    Ok(report)
}

struct Run<'a> {
    client: &'a Client,
    options: &'a Options,
    server: LiveServer,
    /// As of the last wait.
    feed: GetStatusResponse,
    /// Those of the server, and of the relays above it.
    filters: Vec<ReplicaFilters>,
    report: Report,
}

impl Run<'_> {
    async fn leave_out_filtered(&mut self, suspects: &mut Suspects) -> Result<()> {
        let own = ReplicaFilters::of(&mut self.server.dictionary.session).await?;
        if own.is_none() {
            let what = "the server's replication filters, if it has any; grant the user REPLICATION CLIENT".into();
            self.report.omissions.push(Omission { table: None, what });
        }
        self.filters = [own.unwrap_or_default(), self.options.filters_above.clone()].concat();
        for (database, tables) in suspects {
            tables.retain(|name, _| {
                let table = Table::new(database, name);
                let passes = self.passes_filters(&table);
                self.report.filtered.extend((!passes).then_some(table));
                passes
            });
        }
        Ok(())
    }

    fn passes_filters(&self, table: &Table) -> bool {
        self.filters.iter().all(|filters| filters.pass(table))
    }

    /// As with a table, a difference counts once it has lasted.
    async fn compare_triggers(&mut self, databases: &[String]) -> Result<()> {
        let mut found = self.read_triggers(databases).await?;
        for _ in 1..SIGHTINGS {
            if !found.differences.is_empty() {
                sleep(PAUSE).await;
                let again = self.read_triggers(databases).await?;
                found.differences.retain(|one| again.differences.contains(one));
            }
        }
        found.differences.retain(|(table, _)| self.passes_filters(table));
        found.omissions.retain(|one| one.table.as_ref().is_none_or(|table| self.passes_filters(table)));
        self.report.omissions.extend(found.omissions);
        for (table, difference) in found.differences {
            match self.report.findings.iter_mut().find(|(name, _)| *name == table) {
                Some((_, Problem::Differs(differences))) => differences.push(difference),
                Some(_) => {}
                None => {
                    self.report.matching_tables = self.report.matching_tables.saturating_sub(1);
                    self.report.findings.push((table, Problem::Differs(vec![difference])));
                }
            }
        }
        Ok(())
    }

    async fn read_triggers(&mut self, databases: &[String]) -> Result<triggers::Findings> {
        let (before, naming) = (self.position().await?, triggers::naming_of(&self.feed));
        let live = triggers::Listing::read(&mut self.server.dictionary.session, databases, naming).await?;
        let after = self.stable_position().await?;
        let Self { client, options, feed, .. } = self;
        triggers::Comparison { client, options, feed, databases, positions: [&before, &after] }.run(&live).await
    }

    async fn given_tables(&mut self) -> Result<Suspects> {
        self.report.grant_needed = (!self.server.dictionary.sees_all_of(None).await?).then_some(GRANT);
        let mut suspects = Suspects::new();
        for Table { database, name } in self.options.tables.iter().cloned() {
            suspects.entry(database).or_default().insert(name, (Problem::Busy, 0));
        }
        Ok(suspects)
    }

    /// The names that either side has.
    async fn every_table(&mut self) -> Result<Suspects> {
        let at = self.stable_position().await?;
        // Read again, since a busy server may have moved on and taken the horizon with it.
        let now = self.position().await?;
        let beginning = self.feed.initial_watermark.max(self.feed.compacted_through);
        if last_position_of(&now) < beginning {
            let both = format!("the server stands at {} ({now}), and the feed begins at {beginning}", now.position());
            return Err(Error::Unfinished(format!("{both}; let the server catch up")));
        }
        let wanted: BTreeSet<String> = self.options.databases.iter().map(|name| self.folded(name)).collect();
        let is_wanted =
            |name: &str| if wanted.is_empty() { !SYSTEM_DATABASES.contains(&name) } else { wanted.contains(name) };
        let mut suspects = Suspects::new();
        let unseen = |name| (name, (Problem::Busy, 0));
        let tables = match self.client.tables_and_views(&self.options.feed, self.in_catalog(&at)).await {
            Err(error) if error.reason() == Some(Reason::Compacted) => {
                self.client.tables_and_views(&self.options.feed, 0).await
            }
            tables => tables,
        };
        for version in tables? {
            if let Some(table) = version.table.filter(|table| is_wanted(&table.database)) {
                suspects.entry(table.database).or_default().extend([unseen(table.name)]);
            }
        }
        for database in self.server.dictionary.databases().await? {
            if is_wanted(&self.folded(&database)) {
                let names = self.server.dictionary.names_in(&database).await?;
                suspects
                    .entry(self.folded(&database))
                    .or_default()
                    .extend(names.iter().map(|name| unseen(self.folded(name))));
            }
        }
        if let Some(name) = wanted.iter().find(|name| !suspects.contains_key(*name)) {
            let cure = "check its name and the user's privileges";
            return Err(Error::Config(format!("neither the catalog nor the server shows database {name:?}; {cure}")));
        }
        for scope in wanted.iter().map(|name| Some(name.as_str())).chain(wanted.is_empty().then_some(None)) {
            if !self.server.dictionary.sees_all_of(scope).await? {
                self.report.grant_needed = Some(GRANT);
            }
        }
        Ok(suspects)
    }

    /// Moves to the report what is settled.
    async fn read_again(&mut self, suspects: &mut Suspects) -> Result<()> {
        for (database, tables) in suspects.iter_mut() {
            let names: Vec<String> = tables.keys().cloned().collect();
            for names in names.chunks(TABLES_PER_READING.max(names.len().div_ceil(READINGS_PER_DATABASE))) {
                for (name, outcome) in names.iter().zip(self.read(database, names).await?) {
                    match (outcome, tables.remove(name)) {
                        (Outcome::Matches(omitted), _) => {
                            self.report.matching_tables += 1;
                            let omission = |what| Omission { table: Some(Table::new(database, name)), what };
                            self.report.omissions.extend(omitted.into_iter().map(omission));
                        }
                        (Outcome::View, _) => self.report.matching_views += 1,
                        (Outcome::Nothing, _) => {}
                        (Outcome::Problem(problem), earlier) => {
                            let repeated = earlier.filter(|(last, _)| *last == problem && problem != Problem::Busy);
                            match repeated.map_or(1, |(_, sightings)| sightings + 1) {
                                SIGHTINGS => self.report.findings.push((Table::new(database, name), problem)),
                                sightings => drop(tables.insert(name.clone(), (problem, sightings))),
                            }
                        }
                    }
                }
            }
        }
        suspects.retain(|_, tables| !tables.is_empty());
        Ok(())
    }

    async fn read(&mut self, database: &str, names: &[String]) -> Result<Vec<Outcome>> {
        let before = self.position().await?;
        let tables = self.server.tables_named(database, &names.iter().map(String::as_str).collect::<Vec<_>>()).await?;
        let name_of = |table: &LiveTable| self.folded(&table.schema.table.clone().unwrap_or_default().name);
        let mut tables: HashMap<_, _> = tables.into_iter().map(|table| (name_of(&table), table)).collect();
        let mut readings = Vec::new();
        for name in names {
            let (table, live) = (Table::new(database, name), tables.remove(name));
            // With grants on some columns only, information_schema shows just those.
            let is_whole = |live: &LiveTable| !live.schema.columns.is_empty();
            let mut is_view = false;
            let reading = match live.filter(is_whole) {
                Some(live) if self.report.grant_needed.is_none() => Ok(Some(live)),
                live => match self.server.dictionary.show_table(&table).await? {
                    Shown::Denied => Err(Problem::Hidden),
                    Shown::Definition(_) | Shown::Broken(_) if live.is_some() => Ok(live),
                    shown @ (Shown::Absent | Shown::View) => {
                        is_view = shown == Shown::View;
                        Ok(None)
                    }
                    Shown::Broken(message) => Err(Problem::Unreadable(message)),
                    Shown::Definition(_) if self.server.dictionary.hides_columns_of(&table).await? => {
                        Err(Problem::Hidden)
                    }
                    Shown::Definition(_) | Shown::Locked => Err(Problem::Busy),
                },
            };
            let reading = match reading {
                Err(Problem::Hidden) if self.options.is_for_guard => {
                    match Outline::read(&mut self.server.dictionary.session, &table).await? {
                        Some(outline) if outline.is_torn() => Err(Problem::Busy),
                        outline => outline.map(|outline| Some(Seen::Outline(outline))).ok_or(Problem::Hidden),
                    }
                }
                reading => reading.map(|live| live.map(|live| Seen::Whole(Box::new(live)))),
            };
            readings.push((table, reading, is_view));
        }
        let after = self.stable_position().await?;
        let judged = stream::iter(readings)
            .map(|(table, reading, is_view)| self.judge(table, reading, is_view, [&before, &after]));
        judged.buffered(CALLS_AT_ONCE).try_collect().await
    }

    /// `is_view` says that the server has a view, where the reading has no table.
    async fn judge(
        &self,
        table: Table,
        reading: Reading,
        is_view: bool,
        [before, after]: [&GtidPosition; 2],
    ) -> Result<Outcome> {
        let feed = &self.options.feed;
        if let Ok(Some(live)) = &reading
            // With several domains, only the end of the feed is sure to mean the same on both sides.
            && (before.is_one_sequence() || last_position_of(before) >= self.feed.stable_watermark)
            && let Ok(schema) = self.client.schema(feed, &table, self.in_catalog(before)).await
            && let Differences(differences, omitted) = live.compare(&schema)
            && differences.is_empty()
        {
            return Ok(Outcome::Matches(omitted));
        }
        let history = self.client.table_history(feed, &table).await?;
        let first = history.iter().rposition(|version| has_passed(before, version));
        let later = history[first.map_or(0, |first| first + 1)..].iter().filter(|version| has_passed(after, version));
        let mut problems = Vec::new();
        for version in [first.map(|first| &history[first])].into_iter().chain(later.map(Some)) {
            let views = [version.is_some_and(|version| version.is_view), is_view];
            problems.push(match (version.filter(|version| version.state() != TableState::Gone), &reading) {
                (None, Ok(None)) if views == [true, true] => return Ok(Outcome::View),
                (None, Ok(None)) if views[0] != views[1] && self.options.tables.is_empty() => {
                    let [catalog, server] = views.map(|is_view| is_view.then(|| "one".into()));
                    Problem::Differs(vec![Difference { aspect: Aspect::View, subject: String::new(), catalog, server }])
                }
                // A CREATE TABLE … SELECT holds its table from long before it is in the log.
                (None, Ok(None) | Err(Problem::Busy)) => return Ok(Outcome::Nothing),
                // InnoDB has none either, and the catalog knows what became of it.
                (None, Err(Problem::Hidden)) if self.options.is_for_guard && version.is_some() => {
                    return Ok(Outcome::Nothing);
                }
                (None, Ok(Some(_))) => Problem::Extra,
                (_, Err(problem)) => problem.clone(),
                (Some(_), Ok(None)) => Problem::Missing,
                (Some(version), Ok(Some(live))) => match self.client.schema(feed, &table, version.schema_version).await
                {
                    Ok(schema) => match live.compare(&schema) {
                        Differences(differences, omitted) if differences.is_empty() => {
                            return Ok(Outcome::Matches(omitted));
                        }
                        Differences(differences, _) => Problem::Differs(differences),
                    },
                    Err(error) if error.reason() == Some(Reason::SchemaUnknown) => {
                        Problem::Unknown(version.why_unknown.clone())
                    }
                    Err(error) if error.reason() == Some(Reason::Compacted) => Problem::Busy,
                    Err(error) => return Err(error.into()),
                },
            });
        }
        problems.dedup();
        Ok(Outcome::Problem(if problems.len() == 1 { problems.remove(0) } else { Problem::Busy }))
    }

    async fn position(&mut self) -> Result<GtidPosition> {
        let at = position::of_server(&mut self.server.dictionary.session, &self.feed).await?;
        Ok(if self.options.is_for_guard { position::in_domains_of(&self.feed, &at) } else { at })
    }

    async fn stable_position(&mut self) -> Result<GtidPosition> {
        let at = self.position().await?;
        self.feed = position::until_stable(self.client, self.options, &at).await?;
        self.report.at = at.clone();
        Ok(at)
    }

    fn in_catalog(&self, at: &GtidPosition) -> u64 {
        last_position_of(at).min(self.feed.stable_watermark)
    }

    fn folded(&self, name: &str) -> String {
        if self.feed.ignore_name_case { ddlgate_client::fold_case(name) } else { name.into() }
    }
}

/// None: the server has no such table.
type Reading = std::result::Result<Option<Seen>, Problem>;

enum Seen {
    Whole(Box<LiveTable>),
    Outline(Outline),
}

impl Seen {
    fn compare(&self, catalog: &TableSchema) -> Differences {
        match self {
            Self::Whole(live) => compare::with_omissions(catalog, live),
            Self::Outline(outline) => outline.compare(catalog),
        }
    }
}
