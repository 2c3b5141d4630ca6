//! The statements that insert, delete, update and find rows.

use ddlgate_change::Value;

use super::{
    Row,
    sql::{Sql, is_document, is_plain},
};
use crate::sink::{Cause, Result, TargetColumn, TargetSession, TargetTable, table::Class};

/// A larger row goes alone.
pub(super) const STATEMENT_BYTES: usize = 1 << 20;
/// With many more, an optimizer gives up on the index.
pub(super) const KEYS_PER_STATEMENT: usize = 256;
/// What a packet needs besides the statement.
pub(super) const PACKET_OVERHEAD: usize = 32;

/// A statement for a run of rows, which [`TargetSession::execute`] runs.
#[derive(Debug)]
pub struct RowStatement {
    /// For how many of the given rows it stands, counted from the first.
    pub rows: usize,
    pub(super) sql: Sql,
}

/// How the documents in a row are compared.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Documents {
    ByText,
    ByMeaning,
}

impl TargetSession {
    /// The INSERT of the first row, and of as many of the next as have the same columns and fit in one statement.
    pub fn insertion<'v>(&self, table: &TargetTable, rows: &[impl AsRef<Row<'v>>]) -> Result<RowStatement> {
        self.insertion_with((&format!("INSERT INTO {}", table.name), ""), table, rows)
    }

    pub(super) fn insertion_with<'v>(
        &self,
        (verb, tail): (&str, &str),
        table: &TargetTable,
        rows: &[impl AsRef<Row<'v>>],
    ) -> Result<RowStatement> {
        let first = rows.first().map_or(&[][..], AsRef::as_ref);
        self.statement(&insertion_head(verb, table, first), ",", tail, rows, |sql, row| {
            if !has_same_slots(row, first) {
                return Ok(false);
            }
            sql.push("(");
            for (index, (column, value)) in stored(table, row).enumerate() {
                if let Value::Edits(_) = value {
                    let what = "only an edit of a document";
                    return Err(Cause::UnwritableValue { column: column.name.clone(), what }.into());
                }
                sql.push(if index > 0 { "," } else { "" }).stored(column, value)?;
            }
            sql.push(")");
            Ok(true)
        })
    }

    /// The DELETE of the first row, and of as many of the next as fit in one statement. It takes away each row of the
    /// target that has exactly such a row's values in the slots of `key`, which must not be empty.
    pub fn deletion<'v>(
        &self,
        table: &TargetTable,
        key: &[usize],
        rows: &[impl AsRef<Row<'v>>],
    ) -> Result<RowStatement> {
        let (head, rows) = (format!("DELETE FROM {} WHERE ", table.name), &rows[..rows.len().min(KEYS_PER_STATEMENT)]);
        if let ([slot], [first, ..]) = (key, rows) {
            let (column, value) = cell(table, first.as_ref(), *slot)?;
            if is_plain(column, value) {
                return self.statement(&format!("{head}{} IN (", column.quoted_name), ",", ")", rows, |sql, row| {
                    let (_, own) = cell(table, row, *slot)?;
                    // A list of mixed types is compared as doubles.
                    let is_alike =
                        is_plain(column, own) && std::mem::discriminant(own) == std::mem::discriminant(value);
                    if is_alike { sql.operand(column, own).map(|()| true) } else { Ok(false) }
                });
            }
        }
        self.statement(&head, " OR ", "", rows, |sql, row| {
            condition(sql, table, key, row, Documents::ByText).map(|()| true)
        })
    }

    /// A statement about the one row that `row` finds. `head` writes what comes before WHERE.
    pub(super) fn for_one_row(
        &self,
        (table, key, row): (&TargetTable, &[usize], &Row),
        documents: Documents,
        head: impl Fn(&mut Sql) -> Result<()>,
    ) -> Result<RowStatement> {
        self.statement("", "", " LIMIT 1", &[row], |sql, row| {
            head(sql)?;
            condition(sql.push(" WHERE "), table, key, row, documents).map(|()| true)
        })
    }

    /// Joins the pieces of rows for as long as they fit. `piece` writes one, or returns false if its row needs a
    /// statement of another shape. A row at fault fails only the statement that it would begin.
    fn statement<'v>(
        &self,
        head: &str,
        separator: &str,
        tail: &str,
        rows: &[impl AsRef<Row<'v>>],
        piece: impl Fn(&mut Sql, &Row<'v>) -> Result<bool>,
    ) -> Result<RowStatement> {
        let room = self.packet_bytes.saturating_sub(PACKET_OVERHEAD + tail.len());
        let (mut sql, mut taken) = (Sql::default(), 0);
        if let Some((first, rest)) = rows.split_first() {
            piece(sql.push(head), first.as_ref())?;
            taken = 1;
            if sql.text.len() > room {
                sql = Sql { variables: Some(Vec::new()), ..Sql::default() };
                piece(sql.push(head), first.as_ref())?;
            } else {
                for row in rest {
                    let (length, enum_errors) = (sql.text.len(), sql.enum_errors);
                    let is_written = piece(sql.push(separator), row.as_ref()).unwrap_or(false);
                    if !is_written || sql.text.len() > room.min(STATEMENT_BYTES) {
                        sql.text.truncate(length);
                        sql.enum_errors = enum_errors;
                        break;
                    }
                    taken += 1;
                }
            }
            sql.push(tail);
        }
        let longest = sql.variables.iter().flatten().map(Vec::len).max().unwrap_or(0);
        let (needed, allowed) = (longest.max(sql.text.len() + PACKET_OVERHEAD), self.packet_bytes);
        if needed > allowed {
            return Err(Cause::PacketTooLarge { needed, allowed }.into());
        }
        Ok(RowStatement { rows: taken, sql })
    }
}

/// What an INSERT of rows like this one has before their values.
pub(super) fn insertion_head(verb: &str, table: &TargetTable, row: &Row) -> String {
    let names: Vec<&str> = stored(table, row).map(|(column, _)| &*column.quoted_name).collect();
    format!("{verb} ({}) VALUES ", names.join(", "))
}

pub(super) fn has_same_slots(one: &Row, other: &Row) -> bool {
    one.iter().map(Option::is_some).eq(other.iter().map(Option::is_some))
}

/// The values of a row that the target does not compute by itself, with their columns.
pub(super) fn stored<'a, 'v>(
    table: &'a TargetTable,
    row: &'a Row<'v>,
) -> impl Iterator<Item = (&'a TargetColumn, &'a Value<'v>)> {
    let cells = table.columns.iter().zip(row).filter(|(column, _)| !column.is_generated);
    cells.filter_map(|(column, value)| Some((column, value.as_ref()?)))
}

fn cell<'a, 'v>(table: &'a TargetTable, row: &'a Row<'v>, slot: usize) -> Result<(&'a TargetColumn, &'a Value<'v>)> {
    let column = &table.columns[slot];
    let value = row.get(slot).and_then(Option::as_ref);
    Ok((column, value.ok_or_else(|| Cause::MissingKey { column: column.name.clone() })?))
}

/// Writes the condition that finds a row by a key, or with an empty key by all its stored values.
fn condition(sql: &mut Sql, table: &TargetTable, key: &[usize], row: &Row, documents: Documents) -> Result<()> {
    let cells: Vec<_> = match key {
        [] => stored(table, row).collect(),
        key => key.iter().map(|slot| cell(table, row, *slot)).collect::<Result<_>>()?,
    };
    if cells.is_empty() {
        // Rows are all alike only in a table that stores nothing.
        if let Some(column) = table.columns.iter().find(|column| !column.is_generated) {
            return Err(Cause::MissingKey { column: column.name.clone() }.into());
        }
        sql.push("TRUE");
    }
    for (index, (column, value)) in cells.into_iter().enumerate() {
        sql.push(if index > 0 { " AND " } else { "" });
        match documents == Documents::ByMeaning && is_document(column, value) {
            true => sql.document_match(column, value)?,
            // MySQL refuses to compare text with a byte that its character set leaves unassigned, although it stores one.
            false if key.is_empty() && column.class == Class::Text && matches!(value, Value::Binary(_)) => {
                sql.push("CAST(").push(&column.quoted_name).push(" AS BINARY) = ").operand(column, value)?
            }
            false => sql.exact_match(column, value)?,
        }
    }
    Ok(())
}
