//! `ddlgate agent storage` on directories that each test writes itself.

mod batches;
mod buckets;
mod ddl;
mod holds;
mod options;
mod recovery;
mod releases;
mod rows;
mod s3;
mod without_commit_ts;

use ddlgate_tests::{changefeed::*, *};

/// As a difference of commit-ts.
const SECOND: u64 = 1000 << 18;

/// The commit-ts of so many seconds after 06:00 UTC on 10 March 2026.
fn at(seconds: u64) -> u64 {
    (1_773_122_400 + seconds) * SECOND
}

pub struct Rig {
    pub gate: Gate,
    pub target: MariaDb,
    pub directory: Directory,
}

impl Rig {
    /// The changefeed begins with `CREATE DATABASE d` at 1.
    pub async fn new(options: Options) -> Self {
        let (gate, target) = tokio::join!(Gate::start(), fast_server());
        let directory = Directory::new(options);
        directory.ddl(&Shape::of_database("d"), 1, Action::CreateDatabase, "CREATE DATABASE `d`");
        Self { gate, target, directory }
    }

    /// A table with the columns `id` and `v`, created at 10 if its name begins with `a`, at 11 for `b`, and so on.
    pub fn create(&self, name: &str, has_key: bool) -> Shape {
        let id = if has_key { Column::key("id", "INT") } else { Column::new("id", "INT") };
        let (shape, key) =
            (Shape::new("d", name, [id, Column::new("v", "VARCHAR")]), if has_key { "PRIMARY KEY" } else { "" });
        let version = 10 + u64::from(name.as_bytes()[0] - b'a');
        self.directory.ddl(
            &shape,
            version,
            Action::CreateTable,
            &format!("CREATE TABLE `{name}` (id INT {key}, v VARCHAR(200))"),
        );
        shape
    }

    /// Rows in a folder below that of their table, such as `10/117/2031-04-09`.
    pub fn rows_in(&self, shape: &Shape, folder: &str, changes: &[(u64, Change)]) -> std::path::PathBuf {
        self.directory.data(
            &format!("{}/{folder}", shape.folder()),
            None,
            self.directory.options.encode(shape, changes, 0),
        )
    }

    /// Rows in the folder of the version at which [`Rig::create`] made the table.
    pub fn rows(&self, shape: &Shape, changes: &[(u64, Change)]) -> std::path::PathBuf {
        self.directory.rows(shape, 10 + u64::from(shape.table.as_bytes()[0] - b'a'), changes)
    }

    pub fn spawn(&self, flags: &str) -> Process {
        Process::spawn(self.directory.agent(&self.gate, "lake", &self.target).args(flags.split_whitespace()))
    }

    /// Runs the agent up to this checkpoint, and returns its log.
    pub async fn catch_up(&self, checkpoint: u64, flags: &str) -> String {
        self.directory.checkpoint(checkpoint);
        let mut agent = self.spawn(&format!("--until-caught-up {flags}"));
        assert!(agent.exit_status().await.success());
        agent.log()
    }

    /// The same for a run that must fail.
    pub async fn refusal(&self, checkpoint: u64, flags: &str) -> String {
        self.directory.checkpoint(checkpoint);
        self.spawn(&format!("--until-caught-up --give-up-after 0 {flags}")).failure().await
    }

    /// Such as `1a 2b`, or `None` if there is no such table.
    pub async fn contents(&self, table: &str) -> Option<String> {
        use mysql_async::prelude::Queryable;
        let sql =
            format!("SELECT IFNULL(GROUP_CONCAT(id, IFNULL(v, '-') ORDER BY id, v SEPARATOR ' '), '') FROM d.{table}");
        let mut session = self.target.connect().await;
        let contents = session.query_first(sql).await.ok().flatten();
        session.disconnect().await.unwrap();
        contents
    }

    pub async fn until_holds(&self, table: &str, rows: &str) {
        until(&format!("{table} to hold {rows}"), async || self.contents(table).await.as_deref() == Some(rows)).await;
    }

    #[track_caller]
    pub fn assert_holds(&self, table: &str, rows: &str) -> impl Future<Output = ()> {
        let caller = std::panic::Location::caller();
        async move { assert_eq!(self.contents(table).await.as_deref(), Some(rows), "{caller}") }
    }
}

pub fn row(id: i32, v: &str) -> Row {
    vec![id.into(), v.into()]
}

pub fn insert(commit_ts: u64, id: i32, v: &str) -> (u64, Change) {
    (commit_ts, Change::Insert(row(id, v)))
}

pub fn update(commit_ts: u64, id: i32, old: &str, new: &str) -> (u64, Change) {
    (commit_ts, Change::Update(row(id, old), row(id, new)))
}

fn with_old_values() -> Options {
    Options { format: Format::Csv(Csv { old_values: true, ..Csv::default() }), ..Options::default() }
}
