//! Writing rows, with statements that each take many rows.
//!
//! They are text, but for MariaDB's `bulk` execution. This layer keeps no state and puts nothing in order: that is up to
//! the writer that calls it.

mod bulk;
mod cascade;
mod decimals;
mod kind;
mod net;
mod shards;
mod spans;
mod sql;
mod statement;

use std::{ops::Range, time::Duration};

pub(super) use cascade::{Link, Verb};
use ddlgate_change::Value;
use mysql_async::prelude::Queryable;
pub use net::{Manner, NetEffect};
pub(super) use shards::{Rewrite, constant};
pub use statement::RowStatement;

use self::{
    sql::{Sql, is_document, variable},
    statement::{Documents, PACKET_OVERHEAD, stored},
};
use super::{ApplyError, Result, TargetSession, TargetTable, table::Class, target::SQL_MODE};
use crate::{code, quoted};

/// This is only there to notice a target that has vanished without a word.
const STATEMENT_TIME: Duration = Duration::from_secs(3600);

/// A row for a [`TargetTable`], with an entry for each of its columns.
///
/// An entry is `None` where the source says nothing of the column: an INSERT then leaves it to its default, and an
/// UPDATE leaves it as it is. Besides a column's own kind of [`Value`], these are stored and matched exactly:
///
/// | Value | Column |
/// |---|---|
/// | `Binary` | text, a geometry or a vector, as the bytes that the column stores |
/// | `Unsigned` | an ENUM or a SET, as its number |
/// | `Json`, `Document` | JSON or text, on any server |
/// | `Edits` | the same, but only in the new values of an [`update`](TargetSession::update) |
pub type Row<'a> = [Option<Value<'a>>];

/// The failure of one of the statements that write a run of rows. The rows before its own have been written.
#[derive(Debug, thiserror::Error)]
#[error("{error}")]
pub struct RowsError {
    /// The indexes of the statement's rows.
    pub rows: Range<usize>,
    /// Why it failed.
    pub error: ApplyError,
}

impl From<RowsError> for ApplyError {
    fn from(failure: RowsError) -> Self {
        failure.error
    }
}

/// About how many bytes a row takes in memory, if it owns its values.
#[inline]
pub fn weight(row: &Row) -> usize {
    fn of_document(document: &ddlgate_change::Document) -> usize {
        use ddlgate_change::Document::*;
        32 + match document {
            Scalar(text) => text.len(),
            Array(items) => items.iter().map(of_document).sum(),
            Object(members) => members.iter().map(|(key, value)| key.len() + 24 + of_document(value)).sum(),
        }
    }
    let heap = |value: &Value| match value {
        Value::Text(text) | Value::Json(text) | Value::Decimal(text) => text.len() + 16,
        Value::Binary(bytes) => bytes.len() + 16,
        Value::Document(document) => of_document(document),
        Value::Edits(edits) => edits.iter().map(|edit| edit.to_string().len() + 64).sum(),
        Value::Vector(numbers) => size_of_val(&numbers[..]),
        Value::Set(members) => size_of_val(&members[..]),
        _ => 0,
    };
    row.iter().flatten().map(heap).sum::<usize>() + size_of_val(row) + 128
}

/// Whether a column stores the same for both. Unlike `==`, it tells 0 from -0.
pub(super) fn is_identical(one: &Value, other: &Value) -> bool {
    match (one, other) {
        (Value::Float(one), Value::Float(other)) => one.to_bits() == other.to_bits(),
        (Value::Double(one), Value::Double(other)) => one.to_bits() == other.to_bits(),
        (Value::Vector(one), Value::Vector(other)) => {
            one.iter().map(|number| number.to_bits()).eq(other.iter().map(|number| number.to_bits()))
        }
        _ => one == other,
    }
}

/// For all of these the caller has begun a transaction. A statement that the target refuses has changed nothing in a
/// transactional table, and leaves the transaction open unless it [met a lock](ApplyError::is_lock_conflict).
impl TargetSession {
    /// Inserts rows in their order. It never replaces a row: a collision is a [refusal](ApplyError::is_duplicate).
    pub async fn insert<'v>(
        &mut self,
        table: &TargetTable,
        rows: &[impl AsRef<Row<'v>>],
    ) -> std::result::Result<(), RowsError> {
        let mut done = 0;
        while done < rows.len() {
            let statement = self.insertion(table, &rows[done..]);
            self.execute_from(&mut done, statement).await?;
        }
        Ok(())
    }

    /// Deletes the rows that have exactly these rows' values in the slots of `key`, and returns how many there were.
    pub async fn delete<'v>(
        &mut self,
        table: &TargetTable,
        key: &[usize],
        rows: &[impl AsRef<Row<'v>>],
    ) -> std::result::Result<u64, RowsError> {
        let (mut done, mut deleted) = (0, 0);
        while done < rows.len() {
            let statement = self.deletion(table, key, &rows[done..]);
            deleted += self.execute_from(&mut done, statement).await?;
        }
        Ok(deleted)
    }

    /// Deletes one row, and returns whether there was one. It is found by `key`, or with an empty key by all its values.
    pub async fn delete_one(&mut self, table: &TargetTable, key: &[usize], row: &Row<'_>) -> Result<bool> {
        self.change_one((table, key, row), |sql| {
            sql.push("DELETE FROM ").push(&table.name);
            Ok(())
        })
        .await
    }

    /// Gives one row the values that `after` has, and returns whether there was one. It is found as for
    /// [`delete_one`](Self::delete_one).
    pub async fn update(
        &mut self,
        table: &TargetTable,
        key: &[usize],
        before: &Row<'_>,
        after: &Row<'_>,
    ) -> Result<bool> {
        if stored(table, after).next().is_none() {
            return self.contains(table, key, before).await;
        }
        let is_found = self
            .change_one((table, key, before), |sql| {
                sql.push("UPDATE ").push(&table.name);
                for (index, (column, value)) in stored(table, after).enumerate() {
                    sql.push(if index > 0 { ", " } else { " SET " }).push(&column.quoted_name).push(" = ");
                    sql.stored(column, value)?;
                }
                let unset = table.columns.iter().zip(after).filter(|(_, value)| value.is_none());
                sql.keep_times(unset.map(|(column, _)| column));
                Ok(())
            })
            .await?;
        if is_found && self.connection.affected_rows() == 0 && respells_a_document(table, before, after) {
            self.delete_one(table, key, before).await?;
            self.insert(table, &[after]).await?;
        }
        Ok(is_found)
    }

    /// Whether the target has a row. It is found as for [`delete_one`](Self::delete_one).
    pub async fn contains(&mut self, table: &TargetTable, key: &[usize], row: &Row<'_>) -> Result<bool> {
        self.change_one((table, key, row), |sql| {
            sql.push("SELECT 1 FROM ").push(&table.name);
            Ok(())
        })
        .await
    }

    /// Whether the target would put a row in a partition. It tries, and takes that back. Unlike for the other methods,
    /// no transaction may be open, and the session must be dropped after a failure.
    pub async fn belongs_in(&mut self, table: &TargetTable, partition: &str, row: &Row<'_>) -> Result<bool> {
        let verb = format!("REPLACE INTO {} PARTITION ({})", table.name, quoted(partition));
        let statement = self.insertion_with((&verb, ""), table, &[row])?;
        // The row may have only its key.
        self.set_strict(false).await?;
        self.run("BEGIN").await?;
        let belongs = match self.send(&statement.sql).await {
            Err(error) if error.code() == Some(code::ROW_IN_OTHER_PARTITION) => false,
            written => written.map(|_| true)?,
        };
        self.run("ROLLBACK").await?;
        self.set_strict(true).await?;
        Ok(belongs)
    }

    /// Runs a statement, and returns how many rows it inserted or found.
    ///
    /// A lax session on the source can leave an ENUM with none of its members, which strict mode refuses. Such rows are
    /// written outside strict mode, and stay only if each warning is about one of those values.
    pub async fn execute(&mut self, statement: &RowStatement) -> Result<u64> {
        let sql = &statement.sql;
        let refusal = match self.send(sql).await {
            Err(refusal) if refusal.code() == Some(code::DATA_TRUNCATED) && sql.enum_errors > 0 => refusal,
            sent => return sent.map(|answer| answer.rows),
        };
        self.run("SAVEPOINT lax").await?;
        self.set_strict(false).await?;
        let sent = self.send(sql).await;
        self.set_strict(true).await?;
        let answer = sent?;
        if answer.warnings != sql.enum_errors {
            self.run("ROLLBACK TO lax").await?;
            return Err(refusal);
        }
        Ok(answer.rows)
    }

    /// Runs the statement for the rows from index `done` on, and moves that past them.
    async fn execute_from(
        &mut self,
        done: &mut usize,
        statement: Result<RowStatement>,
    ) -> std::result::Result<u64, RowsError> {
        let rows = *done..*done + statement.as_ref().map_or(1, |statement| statement.rows);
        *done = rows.end;
        let ran = async { self.execute(&statement?).await };
        ran.await.map_err(|error| RowsError { rows, error })
    }

    /// A row whose documents have the very same text is sought first. A target that was seeded in another way may spell
    /// them differently, so a row with equal documents is sought next.
    async fn change_one(
        &mut self,
        sought @ (table, key, row): (&TargetTable, &[usize], &Row<'_>),
        head: impl Fn(&mut Sql) -> Result<()>,
    ) -> Result<bool> {
        let exact = self.for_one_row(sought, Documents::ByText, &head)?;
        if self.execute(&exact).await? > 0 {
            return Ok(true);
        }
        if !key.is_empty() || !stored(table, row).any(|(column, value)| is_document(column, value)) {
            return Ok(false);
        }
        let loose = self.for_one_row(sought, Documents::ByMeaning, &head)?;
        Ok(self.execute(&loose).await? > 0)
    }

    async fn set_strict(&mut self, is_strict: bool) -> Result<()> {
        let mode = if is_strict { SQL_MODE } else { SQL_MODE.trim_start_matches("STRICT_ALL_TABLES,") };
        Ok(self.set("sql_mode", mode).await?)
    }

    /// Sends a statement's long strings in pieces, and then the statement.
    async fn send(&mut self, sql: &Sql) -> Result<Answer> {
        let variables = sql.variables.as_deref().unwrap_or_default();
        // Escapes can double a piece.
        let piece_bytes = (self.packet_bytes / 2).saturating_sub(4 * PACKET_OVERHEAD).max(1);
        for (index, bytes) in variables.iter().enumerate() {
            let name = variable(index);
            for (number, piece) in bytes.chunks(piece_bytes).enumerate() {
                let mut set = Sql::default();
                let so_far = if number == 0 { "_binary''" } else { &name };
                set.push(&format!("SET {name} = CONCAT({so_far}, ")).binary(piece).push(")");
                self.query(&set.text).await?;
            }
        }
        let answer = self.query(&sql.text).await;
        if !matches!(answer, Err(ApplyError::Disconnected(_))) {
            for index in 0..variables.len() {
                self.run(&format!("SET {} = NULL", variable(index))).await?;
            }
        }
        answer
    }

    async fn query(&mut self, sql: &[u8]) -> Result<Answer> {
        let found = patiently(self.connection.query::<mysql_async::Row, _>(sql)).await?.len() as u64;
        let connection = &self.connection;
        // An UPDATE affects only a row that it changes. In every language, its summary begins with the rows matched.
        let matched = || connection.info().split(|c: char| !c.is_ascii_digit()).find_map(|word| word.parse().ok());
        let matched = if sql.starts_with(b"UPDATE") { matched().unwrap_or(0) } else { 0 };
        let rows = found.max(connection.affected_rows()).max(matched);
        Ok(Answer { rows, warnings: connection.get_warnings().into() })
    }
}

async fn patiently<T>(request: impl Future<Output = mysql_async::Result<T>>) -> Result<T> {
    let silent = |_| ApplyError::Disconnected("no answer within an hour".into());
    Ok(tokio::time::timeout(STATEMENT_TIME, request).await.map_err(silent)??)
}

/// MySQL leaves a row as it is if an update only gives a JSON column an equal document, such as 1 for 1.0. Returns
/// whether an update that changed nothing may be such a one, and has all that it takes to write the row anew.
fn respells_a_document(table: &TargetTable, before: &Row, after: &Row) -> bool {
    let cells = || table.columns.iter().zip(before.iter().zip(after)).filter(|(column, _)| !column.is_generated);
    cells().all(|(_, (_, new))| !matches!(new, None | Some(Value::Edits(_))))
        && cells().any(|(column, (old, new))| column.class == Class::Json && old.is_some() && old != new)
}

/// What the server says of a statement that has run.
struct Answer {
    rows: u64,
    warnings: usize,
}
