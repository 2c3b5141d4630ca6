//! Plays one script after another on a server, and judges the catalog after each DDL and the rows between them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    time::{Duration, Instant},
};

use ddlgate_agents::{
    Database,
    verify::{LiveServer, LiveTable, compare},
};
use ddlgate_client::{Reason, Table, proto::TableSchema};
use ddlgate_tests::*;
use mysql_async::{Conn, OptsBuilder, prelude::Queryable};
use tokio::time::{sleep, timeout};

use super::{
    Finding, Outcome,
    pipeline::Pipeline,
    rows::{self, Rows, Span},
    script::{Kind, Statement},
};
use crate::scripts::judge::quoted;

/// The scripts are written for MyISAM and latin1. The rest saves time, or bounds it.
const FLAGS: &str = "--default-storage-engine=MyISAM --log-bin-trust-function-creators --secure-file-priv=/dev/null \
    --local-infile=0 --lock-wait-timeout=1 --innodb-lock-wait-timeout=1 --sync-binlog=0 --debug-no-sync \
    --innodb-flush-log-at-trx-commit=0 --innodb-doublewrite=0 --innodb-stats-persistent=0 --innodb-log-file-size=64M \
    --binlog-alter-two-phase=OFF --max-allowed-packet=4M";
/// The player has every privilege in these, and none beyond.
const DATABASES: [&str; 4] = ["test%", "mysqltest%", "db%", "d_"];
const OF_SCRIPTS: &str = "NOT IN ('information_schema', 'marks', 'mysql', 'performance_schema')";
const STATEMENT_SECONDS: u64 = 2;
/// The rest of a script is left out once its statements have taken this long, or have written this many rows.
const SCRIPT_TIME: Duration = Duration::from_secs(10);
const SCRIPT_ROWS: u64 = 20_000;
/// After a statement that writes more rows, none is played that could multiply them, until a table is dropped.
const MANY_ROWS: u64 = 200;
/// For the producer to heal a table.
const HEALING_TIME: Duration = Duration::from_secs(5);
const SCRIPTS_PER_FEED: usize = 100;

pub struct Player {
    pipeline: Option<Pipeline>,
    scripts_in_feed: usize,
    observer: Conn,
    live: LiveServer,
    pub source: MariaDb,
    /// Of the tables and the views.
    names: BTreeSet<Name>,
    tables: BTreeMap<Name, LiveTable>,
    /// Those that have stayed unknown, and are not waited for again.
    given_up: BTreeSet<Name>,
    spans: Vec<Span>,
    outcome: Outcome,
}

type Name = (String, String);

impl Player {
    pub async fn start() -> Self {
        let source = MariaDb::new(&FLAGS.split_whitespace().collect::<Vec<_>>()).await;
        let grants: String = DATABASES.iter().map(|name| format!("GRANT ALL ON `{name}`.* TO player;")).collect();
        let user = format!("CREATE USER player WITH MAX_STATEMENT_TIME {STATEMENT_SECONDS}; {grants}");
        let marks = "CREATE DATABASE marks; CREATE TABLE marks.mark (n INT)";
        source.run(&format!("DROP DATABASE sys; CREATE DATABASE test; {marks}; {user}")).await;
        let mut observer = source.connect().await;
        let settings = "SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = '', foreign_key_checks = OFF";
        observer.query_drop(format!("{settings}, lock_wait_timeout = 20")).await.unwrap();
        let live = LiveServer::connect(&Database::new(&source.url("root"), None).unwrap()).await.unwrap();
        let (names, tables, given_up, spans, outcome) = Default::default();
        Self { pipeline: None, scripts_in_feed: 0, observer, live, source, names, tables, given_up, spans, outcome }
    }

    /// None if the server has crashed, after which this player is of no more use.
    pub async fn play(&mut self, script: &[Statement]) -> Option<Outcome> {
        if self.pipeline.is_none() || self.scripts_in_feed == SCRIPTS_PER_FEED {
            (self.pipeline, self.scripts_in_feed) = (Some(Pipeline::start(&self.source).await), 0);
        }
        self.scripts_in_feed += 1;
        let user = OptsBuilder::default().ip_or_hostname("127.0.0.1").tcp_port(self.source.port).user(Some("player"));
        let mut session = Conn::new(user.db_name(Some("test")).prefer_socket(false)).await.unwrap();
        session.query_drop("SET NAMES latin1").await.unwrap();
        let played = self.statements(&mut session, script).await;
        // This ends its transaction, and drops its temporary tables.
        let _ = self.observer.query_drop(format!("KILL {}", session.id())).await;
        let judged = match played {
            Ok(()) => self.finish().await,
            stop => stop,
        };
        match judged {
            Ok(()) => {}
            Err(Stop::ServerIsGone) => return None,
            Err(Stop::Found(finding, what)) => {
                self.outcome.findings.push((finding, what));
                self.pipeline = None;
            }
        }
        self.clear().await.ok()?;
        Some(mem::take(&mut self.outcome))
    }

    async fn statements(&mut self, session: &mut Conn, script: &[Statement]) -> Result<(), Stop> {
        let mut budget = Budget::default();
        // What is written through a MERGE table is logged under its name, and not its members'.
        let mut has_merge_table = false;
        for group in script.chunk_by(|one, next| one.kind != Kind::Ddl && next.kind != Kind::Ddl) {
            if budget.time > SCRIPT_TIME || budget.rows > SCRIPT_ROWS {
                self.outcome.count("scripts that were cut short", 1);
                break;
            }
            let (first, is_ddl) = (&group[0].text, group[0].kind == Kind::Ddl);
            let fills_table = is_ddl && first.starts_with("create table") && first.contains("select");
            let writes = !has_merge_table && (fills_table || group.iter().any(|one| one.kind == Kind::Write));
            let start = if writes { self.position().await? } else { 0 };
            let mut before = if writes && !is_ddl { self.rows_named_in(group).await } else { Vec::new() };

            let mut has_run = false;
            for statement in group {
                has_run |= self.run(session, statement, &mut budget).await?;
            }
            if is_ddl {
                has_merge_table |=
                    has_run && first.contains("engine") && (first.contains("merge") || first.contains("mrg_"));
                // A statement that fails may have dropped or renamed some of its tables.
                let may_have_effect =
                    has_run || ["drop", "rename", "or replace"].iter().any(|word| first.contains(word));
                if may_have_effect && !group[0].is_about_a_program() {
                    let new = self.judge_catalog(&group[0]).await?;
                    let filled = new.iter().filter_map(|name| self.tables.get(name)).filter(|_| writes);
                    before.extend(filled.map(|table| (table.schema.clone(), Rows::new())));
                }
            } else if writes {
                // The next DDL would commit too.
                session.query_drop("COMMIT AND NO CHAIN NO RELEASE").await?;
            }
            if !before.is_empty() {
                self.close_spans(before, start, group).await?;
            }
        }
        Ok(())
    }

    /// Whether the server took it.
    async fn run(&mut self, session: &mut Conn, statement: &Statement, budget: &mut Budget) -> Result<bool, Stop> {
        budget.has_many_rows &= !statement.text.starts_with("drop table");
        if budget.has_many_rows && statement.kind == Kind::Write && statement.text.contains("select") {
            return Ok(false);
        }
        let began = Instant::now();
        let result = timeout(Duration::from_secs(15 * STATEMENT_SECONDS), session.query_drop(&statement.sql[..])).await;
        budget.time += began.elapsed();
        match result {
            Ok(Ok(())) => {}
            Ok(Err(mysql_async::Error::Server(_))) => return Ok(false),
            _ => {
                self.position().await?;
                return Err(Stop::Found(Finding::SessionLost, format!("{:.200}", statement.text)));
            }
        }
        if statement.kind != Kind::Other {
            self.outcome.count(if statement.kind == Kind::Ddl { "DDLs" } else { "writes" }, 1);
            budget.rows += session.affected_rows();
            budget.has_many_rows |= session.affected_rows() > MANY_ROWS;
        }
        Ok(true)
    }

    /// Where the log ends.
    async fn position(&mut self) -> Result<u64, Stop> {
        self.position_in("gtid_binlog_pos").await
    }

    async fn position_in(&mut self, variable: &str) -> Result<u64, Stop> {
        let gtid: String = self.observer.query_first(format!("SELECT @@{variable}")).await?.unwrap();
        Ok(gtid.parse::<ddlgate_binlog::GtidPosition>().unwrap().position())
    }

    async fn rows_named_in(&mut self, group: &[Statement]) -> Vec<(TableSchema, Rows)> {
        let mut all = Vec::new();
        for ((_, name), LiveTable { schema, .. }) in &self.tables {
            // Among a few tables, those are read too that a trigger or a view may reach.
            let is_named = self.tables.len() <= 3 || group.iter().any(|one| one.names(name));
            if is_named && rows::is_in_the_log(schema) {
                all.extend(rows::select(&mut self.observer, schema).await.map(|rows| (schema.clone(), rows)));
            }
        }
        all
    }

    async fn close_spans(
        &mut self,
        tables: Vec<(TableSchema, Rows)>,
        start: u64,
        group: &[Statement],
    ) -> Result<(), Stop> {
        let positions = start + 1..=self.position().await?;
        let statements: Vec<_> = group.iter().take(20).map(|one| format!("{:.200}", one_line(&one.text))).collect();
        for (schema, before) in tables {
            if let Some(after) = rows::select(&mut self.observer, &schema).await {
                let (positions, statements) = (positions.clone(), statements.join("; "));
                self.spans.push(Span { schema, before, after, positions, statements });
            }
        }
        Ok(())
    }

    /// Reads again the tables that a DDL can have changed, and compares those that it did by the code of `verify`.
    /// Returns the names that are new.
    async fn judge_catalog(&mut self, ddl: &Statement) -> Result<Vec<Name>, Stop> {
        let list =
            format!("SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema {OF_SCRIPTS}");
        let names: BTreeSet<Name> = self.observer.query(list).await?.into_iter().collect();
        let earlier = mem::replace(&mut self.names, names);
        let new: Vec<Name> = self.names.difference(&earlier).cloned().collect();
        let gone: Vec<Name> = earlier.difference(&self.names).cloned().collect();
        self.tables.retain(|name, _| self.names.contains(name));
        self.given_up.retain(|name| self.names.contains(name));

        // The rename of a temporary table changes nothing on the server, but it stands in the log.
        let renames = ddl.text.contains("rename");
        let mut suspects = if renames { gone } else { Vec::new() };
        let is_plain_create = ddl.text.starts_with("create table");
        let may_have_changed = |name: &&Name| {
            let is_child = self.tables.get(*name).is_some_and(|table| !table.schema.foreign_keys.is_empty());
            new.contains(name)
                || (!is_plain_create && (ddl.names(&name.1) || (is_child && ddl.text.starts_with("alter"))))
        };
        for name in self.names.iter().filter(may_have_changed).cloned().collect::<Vec<_>>() {
            let live = self.live.tables_named(&name.0, &[&name.1]).await.map_err(|_| Stop::ServerIsGone)?.pop();
            let before = self.tables.remove(&name);
            if before != live || renames || ddl.text.starts_with("drop") {
                suspects.push(name.clone());
            }
            self.tables.extend(live.map(|live| (name, live)));
        }
        suspects.retain(|name| !self.given_up.contains(name));
        if !suspects.is_empty() {
            self.until_read().await?;
        }
        for name in suspects {
            self.judge_table(&name, ddl).await?;
        }
        Ok(new)
    }

    async fn judge_table(&mut self, name: &Name, ddl: &Statement) -> Result<(), Stop> {
        let Some((first_finding, first)) = self.problem_of(name).await else {
            self.outcome.count("tables that matched at once", 1);
            return Ok(());
        };
        let told = |what| format!("{}.{}: {what:.300}\n    after: {:.600}", name.0, name.1, one_line(&ddl.text));
        let began = Instant::now();
        loop {
            sleep(Duration::from_millis(10)).await;
            match self.problem_of(name).await {
                None if first_finding == Finding::StayedUnknown => {
                    self.outcome.findings.push((Finding::FilledIn, told(first)))
                }
                None => self.outcome.findings.push((Finding::Corrected, told(first))),
                Some(_) if began.elapsed() < HEALING_TIME => continue,
                Some((Finding::StayedUnknown, why)) => {
                    self.outcome.findings.push((Finding::StayedUnknown, told(why)));
                    self.given_up.insert(name.clone());
                }
                Some((finding, what)) => return Err(Stop::Found(finding, told(what))),
            }
            return Ok(());
        }
    }

    async fn problem_of(&self, name: &Name) -> Option<(Finding, String)> {
        let client = &self.pipeline.as_ref().unwrap().gate.client;
        let differs = |what: &str| Some((Finding::CatalogDiffers, what.into()));
        match (client.schema(FEED, &Table::new(&name.0, &name.1), 0).await, self.tables.get(name)) {
            // The server cannot read its own definition.
            (_, Some(live)) if live.schema.columns.is_empty() => None,
            (Ok(schema), Some(live)) => match compare(&schema, live).first() {
                Some(difference) => differs(&difference.to_string()),
                None => schema.charset.is_empty().then(|| (Finding::StayedUnknown, "its character set".into())),
            },
            (Ok(_), None) => differs("only the catalog has it"),
            (Err(error), live) if error.reason() == Some(Reason::TableNotFound) => {
                live.and(differs("only the server has it"))
            }
            (Err(error), _) => Some((Finding::StayedUnknown, error.to_string())),
        }
    }

    async fn until_read(&mut self) -> Result<u64, Stop> {
        let position = self.position().await?;
        let read = self.pipeline.as_mut().unwrap().until_read(position).await;
        read.map(|()| position).map_err(|words| Stop::Found(Finding::ProducerStopped, words))
    }

    /// Judges tail's lines, and lets `verify` itself look at whatever the script has left.
    async fn finish(&mut self) -> Result<(), Stop> {
        self.observer.query_drop("INSERT INTO marks.mark VALUES (1)").await?;
        // The log may end beyond the mark, since the server drops the killed session's temporary tables when it likes.
        let mark = self.position_in("last_gtid").await?;
        self.until_read().await?;
        let pipeline = self.pipeline.as_mut().unwrap();
        let (lines, last_words) = pipeline.lines_through(mark).await;
        let printed_through = lines.last().map_or(0, rows::position_of);
        for span in self.spans.drain(..).filter(|span| *span.positions.end() <= printed_through) {
            match span.judge(&lines) {
                Ok(count) => self.outcome.count("lines that matched SELECT", count),
                Err(difference) => self.outcome.findings.push((Finding::RowsDiffer, difference)),
            }
        }
        let is_all_readable = self.tables.values().all(|table| !table.schema.columns.is_empty());
        if self.given_up.is_empty() && is_all_readable && !self.tables.is_empty() {
            let mut verify = Process::spawn(&mut pipeline.gate.verify(FEED, &self.source, ""));
            if !verify.exit_status().await.success() {
                return Err(Stop::Found(Finding::CatalogDiffers, format!("verify: {:.600}", verify.log().trim())));
            }
        }
        match last_words {
            Some(words) if words.contains("panicked") => Err(Stop::Found(Finding::TailPanicked, words)),
            Some(words) => Err(Stop::Found(Finding::TailStopped, format!("{words:.400}"))),
            None => Ok(()),
        }
    }

    async fn clear(&mut self) -> Result<(), Stop> {
        (self.names, self.tables, self.given_up, self.spans) = Default::default();
        let list = format!("SELECT schema_name FROM information_schema.schemata WHERE schema_name {OF_SCRIPTS}");
        for database in self.observer.query::<String, _>(list).await? {
            self.observer.query_drop(format!("DROP DATABASE {}", quoted(&database))).await?;
        }
        Ok(self.observer.query_drop("CREATE DATABASE test").await?)
    }
}

/// What a script has used.
#[derive(Default)]
struct Budget {
    time: Duration,
    rows: u64,
    has_many_rows: bool,
}

/// What ends a script, and its feed.
enum Stop {
    Found(Finding, String),
    ServerIsGone,
}

impl From<mysql_async::Error> for Stop {
    fn from(_: mysql_async::Error) -> Self {
        Self::ServerIsGone
    }
}

fn one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
