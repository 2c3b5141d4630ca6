//! One seed's run of statements, from empty databases.

use std::{collections::HashMap, mem};

use ddlgate_agents::{
    Database,
    verify::{LiveServer, compare},
};
use ddlgate_client::{
    Client, Dialect, Reason, Table,
    proto::{CheckedStatement, Fit, TableSchema},
};
use ddlgate_tests::FEED;
use fastrand::Rng;
use mysql_async::{Conn, Opts, OptsBuilder, prelude::Queryable};

use super::{
    details, faults,
    generator::{DATABASES, Generator, Grammar},
    rows::{OldRow, Rows, sql_name},
    upstream::Upstream,
};

const ATTEMPTS: usize = 150;

#[derive(Debug, Default)]
pub struct Tally {
    pub accepted: u64,
    pub refused: u64,
    /// Fields of old rows that were compared with a projection's fill.
    pub filled_values: u64,
    /// Those for which it gave an expression.
    pub filled_expressions: u64,
    pub table_maps: u64,
    pub episodes: u64,
    /// Episodes that ended at a known fault of the server.
    pub cut_short: u64,
    /// The accepted statements that the check said fit, with the schemas that the server then had.
    pub foretold: u64,
    /// The refused statements that it said do not fit.
    pub foreseen_refusals: u64,
}

pub struct Bench<'a> {
    pub tally: Tally,
    pub grammar: Grammar,
    pub upstream: Upstream,
    client: &'a Client,
    live: LiveServer,
    /// With it, checks and partitions are compared too. It keeps the default settings.
    plain_session: Option<Conn>,
    rows: Rows,
    tables: HashMap<Table, TableSchema>,
    /// SHOW CREATE TABLE after the last statement that named the table.
    definitions: HashMap<Table, String>,
    /// By the table's uid.
    old_rows: HashMap<u64, OldRow>,
}

impl<'a> Bench<'a> {
    pub async fn new(url: &str, client: &'a Client) -> Self {
        let options = Opts::from(OptsBuilder::from_opts(Opts::from_url(url).unwrap()).prefer_socket(false));
        let mut upstream = Upstream::connect(options.clone(), client).await;
        upstream.checker = Some(client.clone());
        let dialect = if upstream.dialect == Dialect::Mariadb { "mariadb" } else { "mysql" };
        Self {
            tally: Tally::default(),
            grammar: Grammar::parse(include_str!("grammar.txt"), dialect),
            upstream,
            client,
            live: LiveServer::connect(&Database::new(url, None).unwrap()).await.unwrap(),
            plain_session: None,
            rows: Rows::connect(options).await,
            tables: HashMap::new(),
            definitions: HashMap::new(),
            old_rows: HashMap::new(),
        }
    }

    /// Fails with the first difference, and the statements that led to it.
    pub async fn episode(&mut self, seed: u64) -> Result<(), String> {
        let rng = &mut Rng::with_seed(seed);
        self.start_afresh(rng).await;
        let Err(difference) = self.attempts(rng).await else { return Ok(()) };
        let (script, summary) = (&self.upstream.script, difference.lines().next().unwrap());
        if faults::explain(self.upstream.dialect, script.last().unwrap(), summary) {
            self.tally.cut_short += 1;
            return Ok(());
        }
        Err(format!("{difference}\n{}", script.concat()))
    }

    /// Compares checks and partitions from now on, and plays the statements that are about those. They are not tallied.
    pub async fn compare_details(&mut self) {
        self.plain_session = Some(Conn::new(self.upstream.session.opts().clone()).await.unwrap());
        let rng = &mut Rng::with_seed(1);
        self.start_afresh(rng).await;
        for sql in details::SCRIPT.lines() {
            let tables = ["t", "u", "v", "p", "q"].map(|name| Table::new(DATABASES[0], name));
            self.step(sql, tables.into(), rng).await.unwrap_or_else(|difference| panic!("{sql}: {difference}"));
        }
        let tally = mem::take(&mut self.tally);
        assert!(tally.accepted > tally.refused, "{tally:?}");
    }

    pub async fn start_afresh(&mut self, rng: &mut Rng) {
        (self.tables, self.definitions, self.old_rows, self.upstream.script) = Default::default();
        self.tally.episodes += 1;
        for database in DATABASES {
            let options = Generator::new(&self.grammar, rng, vec![]).rule("database_options");
            self.upstream.run(&format!("DROP DATABASE IF EXISTS {database}"), &self.grammar, rng).await;
            if !self.upstream.run(&format!("CREATE DATABASE {database} {options}"), &self.grammar, rng).await {
                assert!(self.upstream.run(&format!("CREATE DATABASE {database}"), &self.grammar, rng).await);
            }
        }
        self.upstream.session.query_drop(format!("USE {}", DATABASES[0])).await.unwrap();
    }

    async fn attempts(&mut self, rng: &mut Rng) -> Result<(), String> {
        for _ in 0..ATTEMPTS {
            let mut tables: Vec<_> = self.tables.iter().collect();
            tables.sort_by_key(|(table, _)| sql_name(table));
            let mut generator = Generator::new(&self.grammar, rng, tables);
            let sql = generator.rule(if self.tables.is_empty() { "create" } else { "statement" });
            let named = generator.named;
            self.step(&sql, named, rng).await?;
        }
        self.tally.table_maps += self.rows.check_table_maps(&self.tables).await?;
        Ok(())
    }

    /// Runs a statement, and checks the tables that it names, and their children.
    pub async fn step(&mut self, sql: &str, named: Vec<Table>, rng: &mut Rng) -> Result<(), String> {
        let is_accepted = self.upstream.run(sql, &self.grammar, rng).await;
        let checked = self.upstream.checked.take().unwrap();
        let is_foretold = is_accepted && self.has_come_true(sql, &checked).await?;
        if is_accepted {
            self.tally.accepted += 1;
        } else {
            self.tally.refused += 1;
            self.tally.foreseen_refusals += u64::from(checked.fit() == Fit::DoesNotFit);
            // MariaDB makes the change, and then reports that the default is no geometry.
            if sql.contains("SET DEFAULT")
                && let Some((table, before)) = named.first().and_then(|table| self.definitions.get_key_value(table))
                && !before.is_empty()
                && before.split("ENGINE=").next() != self.rows.definition(table).await.split("ENGINE=").next()
            {
                return Err(faults::REFUSED_AND_DONE.into());
            }
            // A replacement that fails may have dropped the old table, and the server then logs that.
            if !sql.starts_with("CREATE OR REPLACE TABLE") || !self.rows.definition(&named[0]).await.is_empty() {
                return Ok(());
            }
            self.upstream.run(&format!("DROP TABLE IF EXISTS {}", sql_name(&named[0])), &self.grammar, rng).await;
        }
        let is_child = |schema: &TableSchema| {
            let mut parents = schema.foreign_keys.iter().flat_map(|key| &key.parent);
            parents.any(|parent| named.contains(&Table::new(&parent.database, &parent.name)))
        };
        let children = self.tables.iter().filter(|(_, schema)| is_child(schema)).map(|(table, _)| table);
        let mut tables: Vec<_> = children.chain(&named).cloned().collect();
        tables.sort_by_key(sql_name);
        tables.dedup();
        for table in tables {
            let after = self.rows.definition(&table).await;
            let before = mem::replace(self.definitions.entry(table.clone()).or_default(), after.clone());
            let role = if named.first() == Some(&table) { "" } else { " as a child" };
            let told = |difference| format!("{}{role}: {difference}\nbefore: {before}\nafter: {after}", table.name);
            self.check(&table, &after).await.map_err(told)?;
        }
        self.tally.foretold += u64::from(is_foretold);
        Ok(())
    }

    /// Whether the check said that a statement which has run fits. If so, the catalog must now have just the schemas
    /// that it gave, which the caller goes on to compare with the server's.
    async fn has_come_true(&self, sql: &str, checked: &CheckedStatement) -> Result<bool, String> {
        if checked.fit() != Fit::Fits {
            println!("accepted, though the check said {:?} ({}): {sql}", checked.fit(), checked.why);
            return Ok(false);
        }
        for table in &checked.tables {
            let name = Table::from_wire(table.table.clone().unwrap());
            let now = match self.client.schema(FEED, &name, self.upstream.position).await {
                Err(error) if error.reason() == Some(Reason::TableNotFound) => None,
                // This is worded so that no fault of a server explains it.
                Err(_) => return Err(format!("the check said that it fits, and the catalog has lost {name}")),
                Ok(schema) => Some(schema),
            };
            if now != table.after {
                return Err(format!("the check gave {name} another schema\nchecked: {:?}\nnow: {now:?}", table.after));
            }
        }
        Ok(true)
    }

    async fn check(&mut self, table: &Table, definition: &str) -> Result<(), String> {
        let (live, schema) = tokio::join!(
            async { self.live.tables_named(&table.database, &[&table.name]).await.unwrap().pop() },
            self.client.schema(FEED, table, self.upstream.position),
        );
        let (live, schema) = match (live, schema) {
            (Some(_), _) if definition.is_empty() => return Err(faults::UNREADABLE.into()),
            (Some(live), Ok(schema)) => (live, schema),
            (None, Err(error)) if error.reason() == Some(Reason::TableNotFound) => {
                self.tables.remove(table);
                return Ok(());
            }
            (_, Err(error)) => return Err(error.to_string()),
            (None, Ok(_)) => return Err("only the catalog has it".into()),
        };
        if let Some(difference) = compare(&schema, &live).first() {
            return Err(difference.to_string());
        }
        if let Some(session) = &mut self.plain_session {
            details::compare(session, table, &schema).await?;
        }
        let old_row = self.old_rows.remove(&schema.table_uid);
        let old_row = self.rows.check(self.client, table, &schema, old_row, &mut self.tally).await?;
        self.old_rows.extend(old_row.map(|row| (schema.table_uid, row)));
        self.tables.insert(table.clone(), schema);
        Ok(())
    }
}
