//! Each generated statement is applied to a routed copy on every kind of server, which must then look like the source.

use std::{collections::BTreeMap, sync::Arc};

use ddlgate_change::{
    Fit, Naming, OldRows, Routes, SchemaChange, Snapshot, TableChange, first_rows, for_parser, old_rows,
};
use ddlgate_client::{Client, Dialect, Table, proto::TableSchema};
use ddlgate_mysql::{
    Database, create_text, qualified,
    sink::{ProgressSchema, ProgressStore, Schemas, Target},
};
use ddlgate_tests::{FEED, Flavor, Gate, MariaDb, Shapes};
use fastrand::Rng;
use mysql_async::{Conn, Opts, OptsBuilder, prelude::Queryable};

use super::{
    CHEAP_DDL,
    generator::{DATABASES, Generator, Grammar},
    number,
    upstream::Upstream,
};

const COPIES: [&str; 2] = ["copy_a", "copy_b"];
const ROUTES: [&str; 3] = ["differential_a.t2=copy_b.routed", "differential_a=copy_a", "differential_b=copy_b"];
const ATTEMPTS: usize = 40;

/// By uid.
type Tables = BTreeMap<u64, Arc<TableSchema>>;

struct Copy {
    flavor: Flavor,
    schemas: Schemas,
    session: Conn,
    /// False once the episode has gone wrong here, or has come to what this server cannot express.
    is_in_step: bool,
}

#[tokio::test]
async fn a_copy_on_any_server_looks_like_its_source_after_each_generated_statement() {
    let mut servers = Vec::new();
    for flavor in Flavor::ALL {
        let no_sync = if flavor.is_mariadb() { "--debug-no-sync" } else { "--innodb-flush-method=nosync" };
        let flags: Vec<_> = CHEAP_DDL.split(' ').chain([no_sync]).filter(|flag| !flag.contains("file-per")).collect();
        servers.push(MariaDb::new_as(flavor, &flags).await);
    }
    let (first, mut failures, mut compared) = (number("DIFFERENTIAL_SEED", 1), Vec::new(), 0);
    for source in &servers {
        let gate = Gate::start().await;
        let mut run = Run::new(source, &servers, &gate.client).await;
        for seed in first..first + number("DIFFERENTIAL_EPISODES", 3) {
            run.episode(seed).await;
        }
        failures.extend(run.failures);
        compared += run.compared;
    }
    println!("{compared} statements were compared");
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(compared > 100, "only {compared} statements were compared");
}

struct Run<'a> {
    flavor: Flavor,
    client: &'a Client,
    grammar: Grammar,
    upstream: Upstream,
    /// A session on the source with plain settings.
    reader: Conn,
    routes: Routes,
    copies: Vec<Copy>,
    tables: Tables,
    failures: Vec<String>,
    compared: usize,
}

fn name_of(schema: &TableSchema) -> Table {
    Table::from_wire(schema.table.clone().unwrap())
}

impl<'a> Run<'a> {
    async fn new(source: &MariaDb, servers: &[MariaDb], client: &'a Client) -> Self {
        let options =
            Opts::from(OptsBuilder::from_opts(Opts::from_url(&source.url("root")).unwrap()).prefer_socket(false));
        let mut upstream = Upstream::connect(options, client).await;
        if source.flavor == Flavor::MariaDb11 {
            let collations = source.value("SELECT @@character_set_collations").await;
            upstream.variables.push(("character_set_collations".into(), collations));
        }
        let routes = Routes::parse(&ROUTES.map(String::from)).unwrap();
        let (tier, own, mut copies) = (
            format!("{:?}", source.flavor),
            ProgressSchema { tables: &[Schemas::ORIGINS], added_columns: &[] },
            Vec::new(),
        );
        for server in servers {
            let target = Target::open(&Database::new(&server.url("root"), None).unwrap(), "+00:00").await.unwrap();
            let session = &mut target.connect().await.unwrap();
            ProgressStore::find(session, "ddlgate", own, FEED, &tier).await.unwrap();
            ProgressStore::register(session, "ddlgate", FEED, &tier, 0).await.unwrap();
            let progress = ProgressStore::find(session, "ddlgate", own, FEED, &tier).await.unwrap().unwrap();
            let schemas = Schemas::new(Arc::new(target), progress, routes.clone());
            copies.push(Copy { flavor: server.flavor, schemas, session: server.connect().await, is_in_step: true });
        }
        let grammar =
            Grammar::parse(include_str!("grammar.txt"), if source.flavor.is_mariadb() { "mariadb" } else { "mysql" });
        let (reader, tables, failures) = (source.connect().await, Tables::new(), Vec::new());
        Self { flavor: source.flavor, client, grammar, upstream, reader, routes, copies, tables, failures, compared: 0 }
    }

    async fn episode(&mut self, seed: u64) {
        let rng = &mut Rng::with_seed(seed);
        (self.tables, self.upstream.script) = Default::default();
        for copy in &mut self.copies {
            let drops = COPIES.map(|name| format!("DROP DATABASE IF EXISTS {name};")).concat();
            copy.session.query_drop(format!("SET foreign_key_checks = 0; {drops}")).await.unwrap();
            copy.is_in_step = true;
        }
        for database in DATABASES {
            let options = Generator::new(&self.grammar, rng, vec![]).rule("database_options");
            self.upstream.run(&format!("DROP DATABASE IF EXISTS {database}"), &self.grammar, rng).await;
            if !self.upstream.run(&format!("CREATE DATABASE {database} {options}"), &self.grammar, rng).await {
                assert!(self.upstream.run(&format!("CREATE DATABASE {database}"), &self.grammar, rng).await);
            }
        }
        self.upstream.session.query_drop(format!("USE {}", DATABASES[0])).await.unwrap();
        for _ in 0..ATTEMPTS {
            let names: Vec<Table> = self.tables.values().map(|schema| name_of(schema)).collect();
            let mut generator = Generator::new(
                &self.grammar,
                rng,
                names.iter().zip(self.tables.values().map(|schema| &**schema)).collect(),
            );
            let sql = generator.rule(if self.tables.is_empty() { "create" } else { "statement" });
            let named = generator.named;
            let is_accepted = self.upstream.run(&sql, &self.grammar, rng).await;
            // A replacement that fails may have dropped the old table.
            if !is_accepted && sql.starts_with("CREATE OR REPLACE") {
                return;
            }
            if is_accepted && !self.follow(seed, &named, rng.u8(..6) == 0).await {
                return;
            }
        }
    }

    /// Does what a pipeline would. False if the catalog does not know a table.
    async fn follow(&mut self, seed: u64, named: &[Table], takes_snapshots: bool) -> bool {
        let (position, dialect, mut tables) = (self.upstream.position, self.upstream.dialect, Tables::new());
        for version in self.client.tables(FEED, "", position).await.unwrap() {
            let Ok(schema) = self.client.schema(FEED, &Table::from_wire(version.table.unwrap()), position).await else {
                return false;
            };
            tables.insert(schema.table_uid, Arc::new(schema));
        }
        let (old, statement) = (std::mem::replace(&mut self.tables, tables), self.upstream.last.clone());
        let naming = Naming { dialect: for_parser(dialect), ignores_case: false };
        let subjects = if statement.sql.starts_with("RENAME") || statement.sql.contains("CONVERT PARTITION") {
            named
        } else {
            &named[..named.len().min(1)]
        };
        let uids = old.iter().chain(&self.tables).filter(|(_, schema)| subjects.contains(&name_of(schema)));
        let changes = std::collections::BTreeSet::from_iter(uids.map(|(uid, _)| *uid)).into_iter().map(|uid| {
            let (before, after) = (old.get(&uid).cloned(), self.tables.get(&uid).cloned());
            let rows = match (&before, &after) {
                (Some(before), Some(after)) => old_rows(naming, &statement, before, after),
                (None, Some(after)) => first_rows(naming, &statement, after),
                _ => OldRows::Gone,
            };
            TableChange { before, after, rows }
        });
        let whole = SchemaChange {
            position,
            ordinal: 0,
            statement: statement.clone(),
            dialect,
            fit: Fit::Whole,
            tables: changes.collect(),
        };

        let source = Shapes::of(&mut self.reader, &DATABASES).await;
        for copy in self.copies.iter_mut().filter(|copy| copy.is_in_step) {
            let (mut change, is_kin) = (whole.clone(), copy.flavor.is_mariadb() == self.flavor.is_mariadb());
            let is_lost =
                |table: &TableChange| table.rows == OldRows::Changed || table.rows == OldRows::Converted && !is_kin;
            if takes_snapshots || change.tables.iter().any(is_lost) {
                change.fit = Fit::Partial;
                change.tables.iter_mut().for_each(|table| table.rows = OldRows::Changed);
            }
            let mut outcome = copy.schemas.apply(&change).await;
            for table in change.tables.iter().filter(|_| change.fit == Fit::Partial).flat_map(|table| &table.after) {
                let snapshot = snapshot_of(&mut self.reader, &name_of(table), dialect).await;
                outcome = outcome.and(copy.schemas.create(&name_of(table), &snapshot, false).await);
            }
            let failure = match outcome {
                Ok(()) => source.difference(&Shapes::of(&mut copy.session, &COPIES).await, &self.routes),
                Err(error) => Some(error.to_string()),
            };
            self.compared += 1;
            if let Some(failure) = failure {
                copy.is_in_step = false;
                let (pair, fit) = (format!("{:?} to {:?}", self.flavor, copy.flavor), change.fit);
                self.failures
                    .push(format!("seed {seed}, {pair}, {fit:?}: {failure}\n{}", self.upstream.script.concat()));
            }
        }
        true
    }
}

async fn snapshot_of(session: &mut Conn, table: &Table, dialect: Dialect) -> Snapshot {
    let version: String = session.query_first("SELECT VERSION()").await.unwrap().unwrap();
    let mut shown = async |what: String| {
        let (_, sql): (String, Vec<u8>) = session.query_first(format!("SHOW CREATE {what}")).await.unwrap().unwrap();
        create_text::to_import(&table.database, &String::from_utf8_lossy(&sql), &version)
    };
    let database = shown(format!("DATABASE {}", table.database)).await;
    Snapshot { dialect, database, table: shown(format!("TABLE {}", qualified(table))).await, may_defer_indexes: false }
}
