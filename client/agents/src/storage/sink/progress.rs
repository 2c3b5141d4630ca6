//! A tier's progress, in a database of its own on the target. It is written in the transaction that it describes.

use std::collections::HashMap;

use ddlgate_client::Table;
use ddlgate_mysql::{Session, literal, quoted};

use super::{Target, Turn, code};
use crate::storage::{
    directory::Cursor,
    names::{folded, qualified},
    trouble::Result,
};

const TABLES: [(&str, &str); 4] = [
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
        "lanes",
        "tier INT NOT NULL, lane VARBINARY(2048) NOT NULL, file BIGINT UNSIGNED NOT NULL, \
         bytes_done BIGINT UNSIGNED NOT NULL, has_commit_ts BOOL NOT NULL, PRIMARY KEY (tier, lane)",
    ),
    (
        "ddls",
        "tier INT NOT NULL, position BIGINT UNSIGNED NOT NULL, ordinal INT UNSIGNED NOT NULL, \
         state VARCHAR(8) NOT NULL, fingerprint VARCHAR(64) NOT NULL, PRIMARY KEY (tier, position, ordinal)",
    ),
];

/// The columns that are added to [`TABLES`], also where an earlier release made those.
const ADDED_COLUMNS: [(&str, &str, &str); 2] = [
    ("tiers", "checkpoint_ts", "BIGINT UNSIGNED NOT NULL DEFAULT 0"),
    ("lanes", "bytes_passed", "BIGINT UNSIGNED NULL"),
];

pub(in crate::storage) struct Progress {
    pub database: String,
    tier: u32,
    /// The target was seeded with all at or below it.
    pub start: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::storage) struct SavedLane {
    file: u64,
    /// The file's size if all of it is applied, and otherwise 0.
    bytes_done: u64,
    /// The records before this offset in the file have been dealt with. `None` if an earlier release saved the lane.
    bytes_passed: Option<u64>,
    /// Whether all rows that were applied from the lane had a commit-ts.
    pub is_stamped: bool,
}

/// How far the tables of one name have got. A rename or a drop does not undo it.
#[derive(Debug, Clone, Copy)]
pub(in crate::storage) struct Reached {
    /// Of the last row that was applied, or the tier's start.
    pub commit_ts: u64,
    /// The last DDL that was begun on the table, or dropped its database.
    pub last_ddl: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum DdlState {
    /// It may have run. With the target's fingerprint from before.
    Started(String),
    Failed,
    Done,
}

impl SavedLane {
    pub fn new(cursor: Cursor, is_stamped: bool) -> Self {
        let bytes_done = if cursor.offset == cursor.size { cursor.size } else { 0 };
        Self { file: cursor.file, bytes_done, bytes_passed: Some(cursor.offset), is_stamped }
    }

    /// The file and offset before which a record that is not above the table's last commit-ts has been dealt with.
    pub fn passed(self) -> (u64, u64) {
        let unknown = if self.bytes_done > 0 { self.bytes_done } else { u64::MAX };
        (self.file, self.bytes_passed.unwrap_or(unknown))
    }

    pub fn cursor(self) -> Cursor {
        Cursor { offset: self.bytes_done, size: self.bytes_done, ..Cursor::start_of(self.file) }
    }
}

impl Progress {
    /// Creates the tables and columns that are missing. `None` if the tier has never run on this target.
    pub async fn find(session: &mut Session, database: &str, feed: &str, tier: &str) -> Result<Option<Self>> {
        let listing = "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema =";
        let present: Vec<(String, String)> = session.rows(&format!("{listing} {}", literal(database))).await?;
        let name = quoted(database);
        for (table, columns) in TABLES.iter().filter(|(table, _)| !present.iter().any(|(name, _)| name == table)) {
            session.run(&format!("CREATE DATABASE IF NOT EXISTS {name}")).await?;
            session.run(&format!("CREATE TABLE IF NOT EXISTS {name}.`{table}` ({columns}) ENGINE = InnoDB")).await?;
        }
        for (table, column, definition) in ADDED_COLUMNS {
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
        Ok(session.rows(&sql).await?.pop().map(|(tier, start)| Self { database: database.into(), tier, start }))
    }

    /// Does nothing if another process was first.
    pub async fn begin(session: &mut Session, database: &str, feed: &str, tier: &str, start: u64) -> Result<()> {
        let (database, feed, tier) = (quoted(database), literal(feed), literal(tier));
        let insert = format!("INSERT INTO {database}.tiers (feed, tier, start_ts) VALUES ({feed}, {tier}, {start})");
        Ok(session.run(&format!("{insert} ON DUPLICATE KEY UPDATE id = id")).await?)
    }

    /// The highest position of which it has a record.
    pub async fn reached(&self, session: &mut Session) -> Result<u64> {
        let (tables, tier) = (self.table("tables"), self.tier);
        let sql = format!("SELECT MAX(GREATEST(last_commit_ts, last_ddl)) FROM {tables} WHERE tier = {tier}");
        Ok(session.one::<Option<u64>>(&sql).await?.unwrap_or(0).max(self.start))
    }

    pub async fn move_start(&mut self, session: &mut Session, start: u64) -> Result<()> {
        self.start = start;
        Ok(session
            .run(&format!("UPDATE {} SET start_ts = {start} WHERE id = {}", self.table("tiers"), self.tier))
            .await?)
    }

    /// Records that every table has all rows at or below a position, and gives the highest such position.
    pub async fn raise_checkpoint(&self, session: &mut Session, position: u64) -> Result<u64> {
        let (tiers, tier) = (self.table("tiers"), self.tier);
        let raised = format!("checkpoint_ts = GREATEST(checkpoint_ts, {position})");
        session.run(&format!("UPDATE {tiers} SET {raised} WHERE id = {tier}")).await?;
        Ok(session.one(&format!("SELECT checkpoint_ts FROM {tiers} WHERE id = {tier}")).await?)
    }

    /// No id is used twice while the other tables have rows of it, since those go first.
    pub fn sql_to_forget(&self) -> String {
        let delete = |(table, _): &(&str, &str)| {
            let column = if *table == "tiers" { "id" } else { "tier" };
            format!("DELETE FROM {} WHERE {column} = {};", self.table(table), self.tier)
        };
        TABLES.iter().rev().map(delete).collect::<Vec<_>>().join(" ")
    }

    fn table(&self, name: &str) -> String {
        qualified(&Table::new(&self.database, name))
    }

    fn turn(&self, what: String) -> Turn {
        Turn::new(&format!("{} {}", self.database, self.tier), what)
    }

    pub fn turn_of_table(&self, table: &Table) -> Turn {
        self.turn(format!("the table {}", qualified(&folded(table))))
    }

    pub(super) fn turn_of_ddl(&self, (position, ordinal): (u64, u32)) -> Turn {
        self.turn(format!("the DDL at {position}, ordinal {ordinal}"))
    }

    /// Two names for an empty table, whose change shows that a rename has run.
    pub(super) fn marker(&self, (position, ordinal): (u64, u32)) -> [Table; 2] {
        let name = |when| Table::new(&self.database, format!("{when}_{}_{position}_{ordinal}", self.tier));
        ["before", "after"].map(name)
    }

    pub async fn of_table(&self, session: &mut Session, table: &Table) -> Result<Reached> {
        let names = [table.clone(), Table::new(&table.database, "")].map(|name| literal(&qualified(&folded(&name))));
        let rows = format!("{} WHERE tier = {} AND name IN ({})", self.table("tables"), self.tier, names.join(", "));
        let sql = format!("SELECT MAX(last_commit_ts), MAX(last_ddl) FROM {rows}");
        let (commit_ts, last_ddl): (Option<u64>, Option<u64>) = session.one(&sql).await?;
        Ok(Reached { commit_ts: commit_ts.unwrap_or(0).max(self.start), last_ddl: last_ddl.unwrap_or(0) })
    }

    pub async fn save_table(&self, session: &mut Session, table: &Table, commit_ts: u64) -> Result<()> {
        self.raise(session, "last_commit_ts", std::slice::from_ref(table), commit_ts).await
    }

    /// A database that is dropped has an empty table name.
    pub(super) async fn save_last_ddl(&self, session: &mut Session, tables: &[Table], position: u64) -> Result<()> {
        self.raise(session, "last_ddl", tables, position).await
    }

    async fn raise(&self, session: &mut Session, column: &str, tables: &[Table], to: u64) -> Result<()> {
        for tables in tables.chunks(200) {
            let row = |table| format!("({}, {}, {to})", self.tier, literal(&qualified(&folded(table))));
            let rows = tables.iter().map(row).collect::<Vec<_>>().join(", ");
            let insert = format!("INSERT INTO {} (tier, name, {column}) VALUES {rows}", self.table("tables"));
            session.run(&format!("{insert} ON DUPLICATE KEY UPDATE {column} = GREATEST({column}, {to})")).await?;
        }
        Ok(())
    }

    /// One lane, or all.
    pub async fn lanes(&self, session: &mut Session, id: Option<&str>) -> Result<HashMap<String, SavedLane>> {
        let (lanes, tier) = (self.table("lanes"), self.tier);
        let only = id.map(|id| format!("AND lane = {}", literal(id))).unwrap_or_default();
        let sql = format!(
            "SELECT lane, file, bytes_done, bytes_passed, has_commit_ts FROM {lanes} WHERE tier = {tier} {only}"
        );
        let saved = |(id, file, bytes_done, bytes_passed, is_stamped)| {
            (id, SavedLane { file, bytes_done, bytes_passed, is_stamped })
        };
        Ok(session.rows(&sql).await?.into_iter().map(saved).collect())
    }

    pub async fn save_lanes(&self, session: &mut Session, lanes: &[(String, SavedLane)]) -> Result<()> {
        for lanes in lanes.chunks(200) {
            let row = |(id, lane @ SavedLane { file, bytes_done, is_stamped, .. }): &(String, SavedLane)| {
                format!("({}, {}, {file}, {bytes_done}, {is_stamped}, {})", self.tier, literal(id), lane.passed().1)
            };
            let (table, rows) = (self.table("lanes"), lanes.iter().map(row).collect::<Vec<_>>().join(", "));
            let update = "file = VALUES(file), bytes_done = VALUES(bytes_done), bytes_passed = VALUES(bytes_passed), \
                          has_commit_ts = has_commit_ts AND VALUES(has_commit_ts)";
            session.run(&format!("INSERT INTO {table} VALUES {rows} ON DUPLICATE KEY UPDATE {update}")).await?;
        }
        Ok(())
    }

    pub(super) async fn ddl(&self, session: &mut Session, (position, ordinal): (u64, u32)) -> Result<Option<DdlState>> {
        let key = format!("tier = {} AND position = {position} AND ordinal = {ordinal}", self.tier);
        let sql = format!("SELECT state, fingerprint FROM {} WHERE {key}", self.table("ddls"));
        Ok(session.rows::<(String, String)>(&sql).await?.pop().map(|(state, fingerprint)| match state.as_str() {
            "done" => DdlState::Done,
            "failed" => DdlState::Failed,
            _ => DdlState::Started(fingerprint),
        }))
    }

    /// Whether a DDL has run on the target or may have, or was skipped. Without an ordinal, any DDL at the position.
    pub async fn has_begun(&self, session: &mut Session, position: u64, ordinal: Option<u32>) -> Result<bool> {
        let only = ordinal.map(|ordinal| format!("AND ordinal = {ordinal}")).unwrap_or_default();
        let rows = format!("{} WHERE tier = {} AND position = {position} {only}", self.table("ddls"), self.tier);
        Ok(position <= self.start
            || session.one::<u64>(&format!("SELECT COUNT(*) FROM {rows} AND state <> 'failed'")).await? > 0)
    }

    /// Whether a DDL is recorded as done.
    pub async fn has_ddl(&self, target: &Target, id: (u64, u32)) -> Result<bool> {
        let mut session = target.session().await?;
        let state = self.ddl(&mut session, id).await?;
        target.give_back(session);
        Ok(state == Some(DdlState::Done))
    }

    /// Records a DDL as done that is not run.
    pub async fn pass_ddl(&self, target: &Target, id: (u64, u32)) -> Result<()> {
        let mut session = target.session().await?;
        self.save_ddl(&mut session, id, &DdlState::Done).await?;
        target.give_back(session);
        Ok(())
    }

    pub(super) async fn save_ddl(&self, session: &mut Session, id: (u64, u32), state: &DdlState) -> Result<()> {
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
