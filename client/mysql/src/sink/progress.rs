//! A tier's progress, in a database of its own on the target.

use ddlgate_change::Table;

use super::{AdvisoryLock, Result, Target};
use crate::{Session, code, literal, qualified, quoted};

/// What every kind of agent stores. Targets have these tables already, so change them only through `added_columns`.
const COMMON: ProgressSchema = ProgressSchema {
    tables: &[
        (
            "tiers",
            "id INT NOT NULL AUTO_INCREMENT PRIMARY KEY, feed VARBINARY(256) NOT NULL, tier VARBINARY(256) NOT NULL, \
             start_ts BIGINT UNSIGNED NOT NULL, UNIQUE (feed, tier)",
        ),
        (
            "tables",
            "tier INT NOT NULL, name VARBINARY(1040) NOT NULL, last_commit_ts BIGINT UNSIGNED NOT NULL DEFAULT 0, \
             last_ddl BIGINT UNSIGNED NOT NULL DEFAULT 0, PRIMARY KEY (tier, name)",
        ),
        (
            "ddls",
            "tier INT NOT NULL, position BIGINT UNSIGNED NOT NULL, ordinal INT UNSIGNED NOT NULL, \
             state VARCHAR(8) NOT NULL, fingerprint VARCHAR(64) NOT NULL, PRIMARY KEY (tier, position, ordinal)",
        ),
        (
            "restorations",
            "tier INT NOT NULL, position BIGINT UNSIGNED NOT NULL, ordinal INT UNSIGNED NOT NULL, \
             digest VARBINARY(64) NOT NULL, statement BLOB NOT NULL, PRIMARY KEY (tier, position, ordinal, digest)",
        ),
    ],
    added_columns: &[("tiers", "checkpoint_ts", "BIGINT UNSIGNED NOT NULL DEFAULT 0")],
};

/// A DDL's position in its feed, and its rank among the DDLs of that position.
pub type DdlId = (u64, u32);

/// What one kind of agent stores in the progress database beyond the tables that all have.
#[derive(Debug, Clone, Copy, Default)]
pub struct ProgressSchema {
    /// Each table's name, and what its CREATE TABLE has in parentheses. Its column `tier` is a
    /// [tier's id](ProgressStore::tier_id).
    pub tables: &'static [(&'static str, &'static str)],
    /// The table, name and definition of each column that is added to a table that lacks it. This is how a database
    /// that an earlier release made is upgraded, so the column needs a default.
    pub added_columns: &'static [(&'static str, &'static str, &'static str)],
}

/// One tier's records in the progress database of a target.
///
/// It holds no connection. Each method runs in the session that it is given, so progress that is saved within a
/// transaction commits together with the rows that it describes.
#[derive(Debug, Clone)]
pub struct ProgressStore {
    /// The name of the progress database.
    pub database: String,
    /// The target was seeded with everything at or below this position.
    pub start: u64,
    tier: u32,
    own: ProgressSchema,
    ignores_case: bool,
}

/// How far the tables of one name have got. A rename or a drop does not undo it.
#[derive(Debug, Clone, Copy)]
pub struct Reached {
    /// The position of the last row that was applied, or the tier's start.
    pub last_row: u64,
    /// The position of the last DDL that was begun on the table, or that dropped its database.
    pub last_ddl: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum DdlState {
    /// It may have run. This is the target's fingerprint from before.
    Started(String),
    Failed,
    Done,
}

impl ProgressStore {
    /// Creates the tables and columns that are missing, and finds a tier's record. Returns `None` if the tier has never
    /// run on this target; call [`register`](Self::register) then, and ask again.
    pub async fn find(
        session: &mut Session,
        database: &str,
        own: ProgressSchema,
        feed: &str,
        tier: &str,
    ) -> Result<Option<Self>> {
        let listing = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema =";
        let present: Vec<(String, String)> = session.rows(&format!("{listing} {}", literal(database))).await?;
        let name = quoted(database);
        for (table, columns) in [COMMON.tables, own.tables].concat() {
            if !present.iter().any(|(name, _)| name == table) {
                session.run(&format!("CREATE DATABASE IF NOT EXISTS {name}")).await?;
                session
                    .run(&format!("CREATE TABLE IF NOT EXISTS {name}.`{table}` ({columns}) ENGINE = InnoDB"))
                    .await?;
            }
        }
        for (table, column, definition) in [COMMON.added_columns, own.added_columns].concat() {
            if !present.contains(&(table.into(), column.into())) {
                match session.run(&format!("ALTER TABLE {name}.`{table}` ADD {column} {definition}")).await {
                    // Another tier's process was first.
                    Err(error) if error.code() == Some(code::DUPLICATE_COLUMN) => {}
                    added => added?,
                }
            }
        }
        let (feed, tier) = (literal(feed), literal(tier));
        let sql = format!("SELECT id, start_ts FROM {name}.tiers WHERE feed = {feed} AND tier = {tier}");
        let found = session.rows(&sql).await?.pop();
        Ok(found.map(|(tier, start)| Self { database: database.into(), start, tier, own, ignores_case: false }))
    }

    /// Records that a tier begins on this target after `start`. It does nothing if another process was first.
    pub async fn register(session: &mut Session, database: &str, feed: &str, tier: &str, start: u64) -> Result<()> {
        let (database, feed, tier) = (quoted(database), literal(feed), literal(tier));
        let insert = format!("INSERT INTO {database}.tiers (feed, tier, start_ts) VALUES ({feed}, {tier}, {start})");
        Ok(session.run(&format!("{insert} ON DUPLICATE KEY UPDATE id = id")).await?)
    }

    /// The same store for a source that does or does not ignore the letter case of table names. The default is not to.
    pub fn ignoring_case(self, ignores_case: bool) -> Self {
        Self { ignores_case, ..self }
    }

    /// The number under which the tier's records are kept: `id` in the table `tiers`, and `tier` in the others.
    pub fn tier_id(&self) -> u32 {
        self.tier
    }

    /// The name of a table of the progress database, as SQL.
    pub fn table(&self, name: &str) -> String {
        qualified(&Table::new(&self.database, name))
    }

    /// The name under which a table's progress is kept.
    pub fn key_of(&self, table: &Table) -> String {
        if self.ignores_case { qualified(&table.folded()) } else { qualified(table) }
    }

    /// The highest position of any table's rows or DDLs, or else the start.
    pub async fn reached(&self, session: &mut Session) -> Result<u64> {
        let (tables, tier) = (self.table("tables"), self.tier);
        let sql = format!("SELECT MAX(GREATEST(last_commit_ts, last_ddl)) FROM {tables} WHERE tier = {tier}");
        Ok(session.one::<Option<u64>>(&sql).await?.unwrap_or(0).max(self.start))
    }

    /// Records that the target was seeded with everything at or below another position.
    pub async fn move_start(&mut self, session: &mut Session, start: u64) -> Result<()> {
        self.start = start;
        let sql = format!("UPDATE {} SET start_ts = {start} WHERE id = {}", self.table("tiers"), self.tier);
        Ok(session.run(&sql).await?)
    }

    /// Records that every table has all rows at or below a position, and returns the highest such position.
    pub async fn raise_checkpoint(&self, session: &mut Session, position: u64) -> Result<u64> {
        let (tiers, tier) = (self.table("tiers"), self.tier);
        let raised = format!("checkpoint_ts = GREATEST(checkpoint_ts, {position})");
        session.run(&format!("UPDATE {tiers} SET {raised} WHERE id = {tier}")).await?;
        Ok(session.one(&format!("SELECT checkpoint_ts FROM {tiers} WHERE id = {tier}")).await?)
    }

    /// The statements with which an operator removes the tier's records. Its row in `tiers` goes last, so that its id
    /// is not used again while other tables have rows of it.
    pub fn sql_to_forget(&self) -> String {
        let delete = |(table, _): &(&str, &str)| {
            let column = if *table == "tiers" { "id" } else { "tier" };
            format!("DELETE FROM {} WHERE {column} = {};", self.table(table), self.tier)
        };
        COMMON.tables.iter().chain(self.own.tables).rev().map(delete).collect::<Vec<_>>().join(" ")
    }

    /// The lock for a piece of this tier's work. `what` names the work for people, and tells the locks apart.
    pub fn lock(&self, what: String) -> AdvisoryLock {
        AdvisoryLock::new(&format!("{} {}", self.database, self.tier), what)
    }

    /// The lock for writing one table's rows.
    pub fn lock_of_table(&self, table: &Table) -> AdvisoryLock {
        self.lock(format!("the table {}", self.key_of(table)))
    }

    /// Two names for an empty table, whose change of name shows that a rename has run.
    pub(super) fn marker(&self, (position, ordinal): DdlId) -> [Table; 2] {
        let name = |when| Table::new(&self.database, format!("{when}_{}_{position}_{ordinal}", self.tier));
        ["before", "after"].map(name)
    }

    /// How far one table has got.
    pub async fn of_table(&self, session: &mut Session, table: &Table) -> Result<Reached> {
        let names = [table.clone(), Table::new(&table.database, "")].map(|name| literal(&self.key_of(&name)));
        let rows = format!("{} WHERE tier = {} AND name IN ({})", self.table("tables"), self.tier, names.join(", "));
        let sql = format!("SELECT MAX(last_commit_ts), MAX(last_ddl) FROM {rows}");
        let (last_row, last_ddl): (Option<u64>, Option<u64>) = session.one(&sql).await?;
        Ok(Reached { last_row: last_row.unwrap_or(0).max(self.start), last_ddl: last_ddl.unwrap_or(0) })
    }

    /// Records that tables have their rows through a position. It never lowers a record.
    pub async fn save_tables(&self, session: &mut Session, tables: &[Table], position: u64) -> Result<()> {
        self.raise(session, "last_commit_ts", tables, position).await
    }

    /// A database that is dropped is given as a table with an empty name.
    pub(super) async fn save_last_ddl(&self, session: &mut Session, tables: &[Table], position: u64) -> Result<()> {
        self.raise(session, "last_ddl", tables, position).await
    }

    async fn raise(&self, session: &mut Session, column: &str, tables: &[Table], to: u64) -> Result<()> {
        for tables in tables.chunks(200) {
            let row = |table: &Table| format!("({}, {}, {to})", self.tier, literal(&self.key_of(table)));
            let rows = tables.iter().map(row).collect::<Vec<_>>().join(", ");
            let insert = format!("INSERT INTO {} (tier, name, {column}) VALUES {rows}", self.table("tables"));
            session.run(&format!("{insert} ON DUPLICATE KEY UPDATE {column} = GREATEST({column}, {to})")).await?;
        }
        Ok(())
    }

    pub(super) async fn ddl(&self, session: &mut Session, (position, ordinal): DdlId) -> Result<Option<DdlState>> {
        let key = format!("tier = {} AND position = {position} AND ordinal = {ordinal}", self.tier);
        let sql = format!("SELECT state, fingerprint FROM {} WHERE {key}", self.table("ddls"));
        Ok(session.rows::<(String, String)>(&sql).await?.pop().map(|(state, fingerprint)| match state.as_str() {
            "done" => DdlState::Done,
            "failed" => DdlState::Failed,
            _ => DdlState::Started(fingerprint),
        }))
    }

    /// Records a statement that puts back what is taken out of a DDL's way.
    pub(super) async fn save_restoration(&self, session: &mut Session, id: DdlId, sql: &str) -> Result<()> {
        let (tier, (position, ordinal), sql) = (self.tier, id, literal(sql));
        let row = format!("{tier}, {position}, {ordinal}, SHA2({sql}, 256), {sql}");
        Ok(session.run(&format!("REPLACE INTO {} VALUES ({row})", self.table("restorations"))).await?)
    }

    pub(super) async fn restorations(&self, session: &mut Session, id: DdlId) -> Result<Vec<String>> {
        Ok(session.rows(&format!("SELECT statement FROM {}", self.restorations_of(id))).await?)
    }

    pub(super) async fn forget_restoration(&self, session: &mut Session, id: DdlId, sql: &str) -> Result<()> {
        Ok(session.run(&format!("DELETE FROM {} AND statement = {}", self.restorations_of(id), literal(sql))).await?)
    }

    fn restorations_of(&self, (position, ordinal): DdlId) -> String {
        let (table, tier) = (self.table("restorations"), self.tier);
        format!("{table} WHERE tier = {tier} AND position = {position} AND ordinal = {ordinal}")
    }

    /// Whether a DDL has run on the target or may have, or was skipped. Without an ordinal, any DDL at the position.
    pub async fn has_begun(&self, session: &mut Session, position: u64, ordinal: Option<u32>) -> Result<bool> {
        let only = ordinal.map(|ordinal| format!("AND ordinal = {ordinal}")).unwrap_or_default();
        let rows = format!("{} WHERE tier = {} AND position = {position} {only}", self.table("ddls"), self.tier);
        Ok(position <= self.start
            || session.one::<u64>(&format!("SELECT COUNT(*) FROM {rows} AND state <> 'failed'")).await? > 0)
    }

    /// Whether a DDL is recorded as done.
    pub async fn has_ddl(&self, target: &Target, id: DdlId) -> Result<bool> {
        let mut session = target.session().await?;
        let state = self.ddl(&mut session, id).await?;
        target.give_back(session);
        Ok(state == Some(DdlState::Done))
    }

    /// Records a DDL as done that is not run.
    pub async fn pass_ddl(&self, target: &Target, id: DdlId) -> Result<()> {
        let mut session = target.session().await?;
        self.save_ddl(&mut session, id, &DdlState::Done).await?;
        target.give_back(session);
        Ok(())
    }

    pub(super) async fn save_ddl(&self, session: &mut Session, id: DdlId, state: &DdlState) -> Result<()> {
        let (state, fingerprint) = match state {
            DdlState::Started(fingerprint) => ("started", literal(fingerprint)),
            DdlState::Failed => ("failed", literal("")),
            DdlState::Done => ("done", literal("")),
        };
        let (ddls, tier, (position, ordinal)) = (self.table("ddls"), self.tier, id);
        let insert = format!("INSERT INTO {ddls} VALUES ({tier}, {position}, {ordinal}, '{state}', {fingerprint})");
        let update = format!("state = '{state}', fingerprint = {fingerprint}");
        Ok(session.run(&format!("{insert} ON DUPLICATE KEY UPDATE {update}")).await?)
    }
}
