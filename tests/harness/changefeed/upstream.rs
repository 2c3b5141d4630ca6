use std::{collections::BTreeSet, sync::Arc};

use fastrand::Rng;
use mysql_async::{Conn, prelude::Queryable};

use super::{
    Action, Change, Contents, Draw, Options, SchemaFile, Shape,
    contents::{read_shape, read_table},
    qualified,
    spelling::{for_mariadb, for_tidb},
    workload_tables::DATABASES,
};
use crate::MariaDb;

/// 2026-12-30, as a TSO.
const FIRST_TS: u64 = 1_798_600_000_000 << 18;
const EVENTS: usize = 45;
const SYNTAX_ERROR: u16 = 1064;

/// What a workload did.
pub struct History {
    pub seed: u64,
    pub options: Options,
    /// When the changefeed was created.
    pub(super) start: u64,
    /// The statements from before then.
    pub(super) seeding: Vec<String>,
    pub(super) batches: Vec<Batch>,
    pub(super) ddls: Vec<Ddl>,
    /// The upstream after each commit-ts.
    states: Vec<(u64, Contents)>,
}

/// One transaction's changes in one span of a physical table.
pub(super) struct Batch {
    pub ts: u64,
    pub shape: Arc<Shape>,
    pub physical: Physical,
    pub is_partition: bool,
    pub span: u64,
    pub changes: Vec<Change>,
}

pub(super) struct Ddl {
    pub ts: u64,
    pub files: Vec<SchemaFile>,
    /// The ids of the physical tables whose writers stop for it.
    pub blocks: BTreeSet<u64>,
}

/// A table without partitions, or one partition.
#[derive(Clone, Copy)]
pub(super) struct Physical {
    pub id: u64,
    /// The last DDL that its writer saw.
    pub version: u64,
}

pub(super) struct Table {
    pub shape: Arc<Shape>,
    pub parts: Vec<Physical>,
    pub clustered: bool,
}

impl Table {
    pub fn key(&self) -> (String, String) {
        (self.shape.database.clone(), self.shape.table.clone())
    }

    pub fn name(&self) -> String {
        qualified(&self.shape.database, &self.shape.table)
    }
}

/// A workload under way.
pub(super) struct Upstream {
    session: Conn,
    pub rng: Rng,
    /// Draws the words of a statement that do not change what happens to the rows.
    pub spelling_rng: Rng,
    pub history: History,
    pub now: u64,
    pub contents: Contents,
    pub tables: Vec<Table>,
    pub views: Vec<Shape>,
    pub last_table_id: u64,
}

impl History {
    /// Runs a workload on a server, which it first wipes.
    pub async fn run(server: &MariaDb, seed: u64, options: Options) -> Self {
        let mut upstream = Upstream {
            session: session(server, &options).await,
            rng: Rng::with_seed(seed),
            spelling_rng: Rng::with_seed(!seed),
            now: FIRST_TS,
            contents: Contents::default(),
            tables: Vec::new(),
            views: Vec::new(),
            last_table_id: options.first_table_id,
            history: Self { seed, options, start: 0, seeding: vec![], batches: vec![], ddls: vec![], states: vec![] },
        };
        Contents::wipe(&mut upstream.session).await;
        for _ in 0..upstream.rng.one_of(&[0, 2, 3]) {
            upstream.create_table().await;
            upstream.transaction(upstream.tables.len() - 1).await;
        }
        if upstream.history.options.by_table_id {
            // No file would say which collation a new database has.
            for database in DATABASES {
                upstream.ensure_database(database).await;
            }
        }
        upstream.start_changefeed().await;
        for _ in 0..EVENTS {
            upstream.event().await;
        }
        let differences = upstream.contents.differences(&Contents::read(&mut upstream.session).await);
        assert!(differences.is_empty(), "seed {seed}: the workload lost track of the upstream: {differences:#?}");
        upstream.history
    }

    /// Wipes a server, and gives it what the upstream had when the changefeed was created.
    pub async fn seed_target(&self, server: &MariaDb) {
        let mut session = session(server, &self.options).await;
        Contents::wipe(&mut session).await;
        for statement in &self.seeding {
            session.query_drop(statement).await.unwrap();
        }
    }

    /// How a server differs from the upstream as it was just before `checkpoint`.
    pub async fn differences(&self, checkpoint: u64, server: &MariaDb) -> Vec<String> {
        self.before(checkpoint).differences(&Contents::read(&mut session(server, &self.options).await).await)
    }

    pub(super) fn before(&self, checkpoint: u64) -> &Contents {
        &self.states.iter().rfind(|(ts, _)| *ts < checkpoint).unwrap_or(&self.states[0]).1
    }

    /// The first checkpoint that lies above everything.
    pub fn end(&self) -> u64 {
        self.batches.iter().map(|batch| batch.ts).chain(self.ddls.iter().map(|ddl| ddl.ts)).max().unwrap() + 1
    }

    /// The changefeed's DDLs, in order.
    pub fn schema_files(&self) -> impl Iterator<Item = &SchemaFile> {
        self.ddls.iter().flat_map(|ddl| &ddl.files)
    }
}

async fn session(server: &MariaDb, options: &Options) -> Conn {
    let mut session = server.connect().await;
    let mode = "sql_mode = 'STRICT_ALL_TABLES,NO_AUTO_VALUE_ON_ZERO'";
    session.query_drop(format!("SET NAMES utf8mb4, {mode}, time_zone = '{}'", options.time_zone)).await.unwrap();
    session
}

impl Upstream {
    async fn start_changefeed(&mut self) {
        self.tick().await;
        self.history.start = self.now;
        self.history.batches.clear();
        self.history.ddls.clear();
        self.history.states = vec![(self.now, self.contents.clone())];
        self.tables.iter_mut().flat_map(|table| &mut table.parts).for_each(|part| part.version = self.now);
    }

    /// The first table is left alone for a while. If it predates the changefeed, its shape is then written late.
    pub fn some_table(&mut self) -> usize {
        let rests = self.tables.len() > 1 && self.history.states.len() < EVENTS / 2;
        self.rng.usize(usize::from(rests)..self.tables.len())
    }

    /// Moves on to the next commit-ts, which is often the very next number.
    pub async fn tick(&mut self) {
        let History { options, ddls, .. } = &self.history;
        // Without a commit-ts, nothing would say on which side of an exchange a row of the same millisecond lies.
        let follows_exchange = ddls.last().is_some_and(|ddl| ddl.files[0].action == Action::ExchangePartition);
        let leaps = options.needs_distinct_milliseconds() || (follows_exchange && !options.commit_ts);
        self.now += if self.rng.percent(40) { 1 } else { self.rng.u64(1..2000 << 18) } + (u64::from(leaps) << 18);
        let milliseconds = self.now >> 18;
        self.must(&format!("SET timestamp = {}.{:03}", milliseconds / 1000, milliseconds % 1000)).await;
    }

    /// Says whether the statement succeeded. Random ones often meet a duplicate key, or the like.
    pub async fn attempt(&mut self, sql: &str) -> bool {
        let sql = &for_mariadb(sql);
        match self.session.query_drop(sql).await {
            Ok(()) => self.history.seeding.extend((self.history.start == 0).then(|| sql.into())),
            Err(mysql_async::Error::Server(error)) if error.code != SYNTAX_ERROR => return false,
            Err(error) => panic!("{sql}: {error}"),
        }
        true
    }

    pub async fn must(&mut self, sql: &str) {
        if !self.attempt(sql).await {
            panic!("{sql}: {:?}", self.session.query_drop(for_mariadb(sql)).await);
        }
    }

    pub fn session(&mut self) -> &mut Conn {
        &mut self.session
    }

    pub async fn shape(&mut self, database: &str, table: &str) -> Shape {
        let mut shape = read_shape(&mut self.session, database, table).await;
        for (at, column) in shape.columns.iter_mut().enumerate() {
            column.id = self.history.options.column_ids.then_some(at + 1);
            if !self.history.options.column_members {
                column.members.clear();
            }
        }
        shape
    }

    /// Reads a table again after a DDL, which the writers of all its parts have seen.
    pub async fn reload(&mut self, at: usize) {
        let (database, table) = self.tables[at].key();
        let shape = self.shape(&database, &table).await;
        self.contents.0.insert((database, table), read_table(&mut self.session, &shape).await.into());
        self.tables[at].shape = shape.into();
        self.tables[at].parts.iter_mut().for_each(|part| part.version = self.now);
    }

    pub fn new_parts(&mut self, count: usize) -> Vec<Physical> {
        let next = || {
            self.last_table_id += 1;
            Physical { id: self.last_table_id, version: self.now }
        };
        std::iter::repeat_with(next).take(count).collect()
    }

    pub fn file(&self, shape: &Shape, action: Action, query: &str) -> SchemaFile {
        SchemaFile::new(shape, self.now, action, &for_tidb(query))
    }

    pub fn record_ddl(&mut self, files: Vec<SchemaFile>, blocks: impl IntoIterator<Item = Physical>) {
        self.history.ddls.push(Ddl { ts: self.now, files, blocks: blocks.into_iter().map(|part| part.id).collect() });
        self.record_state();
    }

    pub fn record_state(&mut self) {
        self.history.states.push((self.now, self.contents.clone()));
    }
}
