//! Updates and deletes of rows whose primary keys are consecutive numbers. The server walks along such a span in about
//! half the time in which it looks up each of its rows.

use ddlgate_change::Value;

use super::{
    Row, is_identical,
    kind::Kind,
    sql::Sql,
    statement::{KEYS_PER_STATEMENT, PACKET_OVERHEAD, RowStatement, STATEMENT_BYTES},
    weight,
};
use crate::sink::{Result, TargetSession, TargetTable};

/// One DELETE takes many spans, and an UPDATE only one.
const FEWEST_DELETED: usize = 4;
const FEWEST_UPDATED: usize = 64;

/// For both of these, each row comes once. They leave in `rows` those that they have not written, and return whether the
/// target had all the others.
impl TargetSession {
    pub(super) async fn delete_spans(
        &mut self,
        table: &TargetTable,
        key: &[usize],
        rows: &mut Vec<&Row<'_>>,
    ) -> Result<bool> {
        let Some(sorted) = Sorted::take(table, key, rows) else { return Ok(true) };
        let (long, short): (Vec<_>, Vec<_>) = sorted.spans().partition(|span| span.len() >= FEWEST_DELETED);
        rows.extend(short.into_iter().flatten().map(|(_, row)| row));
        for spans in long.chunks(KEYS_PER_STATEMENT) {
            let (conditions, mut sql) = (spans.iter().map(|span| sorted.condition(span)), Sql::default());
            sql.push(&format!("DELETE FROM {} WHERE {}", table.name, Vec::from_iter(conditions).join(" OR ")));
            if !self.takes(&sql) {
                rows.extend(spans.iter().copied().flatten().map(|(_, row)| row));
            } else if !self.finds_all(RowStatement { rows: spans.iter().map(|span| span.len()).sum(), sql }).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Sets the slots that are `changed`.
    pub(super) async fn update_spans(
        &mut self,
        table: &TargetTable,
        (key, changed): (&[usize], &[bool]),
        rows: &mut Vec<&Row<'_>>,
    ) -> Result<bool> {
        // In each partition it would lock the row after the span, which another connection may need.
        let Some(sorted) = (!table.is_partitioned).then(|| Sorted::take(table, key, rows)).flatten() else {
            return Ok(true);
        };
        let heaviest = sorted.rows.iter().map(|(_, row)| weight(row)).max().unwrap_or(1);
        for span in sorted.spans().flat_map(|span| span.chunks(STATEMENT_BYTES.div_ceil(heaviest))) {
            let update = (span.len() >= FEWEST_UPDATED).then(|| sorted.update(table, changed, span)).flatten();
            match update.filter(|sql| self.takes(sql)) {
                Some(sql) => {
                    if !self.finds_all(RowStatement { rows: span.len(), sql }).await? {
                        return Ok(false);
                    }
                }
                None => rows.extend(span.iter().map(|(_, row)| row)),
            }
        }
        Ok(true)
    }

    fn takes(&self, sql: &Sql) -> bool {
        sql.text.len() + PACKET_OVERHEAD <= self.packet_bytes
    }

    async fn finds_all(&mut self, statement: RowStatement) -> Result<bool> {
        Ok(self.execute(&statement).await? == statement.rows as u64)
    }
}

/// A row with its key.
type Numbered<'r, 'v> = (i128, &'r Row<'v>);

/// Rows in the order of their keys.
struct Sorted<'r, 'v> {
    /// The key's column, as SQL.
    key: String,
    rows: Vec<Numbered<'r, 'v>>,
}

impl<'r, 'v> Sorted<'r, 'v> {
    /// Takes all rows, if the key is the primary one and an integer.
    fn take(table: &TargetTable, key: &[usize], rows: &mut Vec<&'r Row<'v>>) -> Option<Self> {
        let &[slot] = key else { return None };
        let column = Some(&table.columns[slot]).filter(|column| column.is_primary_key && column.is_integer())?;
        let numbered = |row: &&'r Row<'v>| match row[slot] {
            Some(Value::Signed(number)) => Some((number.into(), *row)),
            Some(Value::Unsigned(number)) => Some((number.into(), *row)),
            _ => None,
        };
        let mut sorted: Vec<Numbered> = rows.iter().map(numbered).collect::<Option<_>>()?;
        sorted.sort_by_key(|(number, _)| *number);
        rows.clear();
        Some(Self { key: column.quoted_name.clone(), rows: sorted })
    }

    fn spans(&self) -> impl Iterator<Item = &[Numbered<'r, 'v>]> {
        self.rows.chunk_by(|(one, _), (next, _)| one + 1 == *next)
    }

    fn condition(&self, span: &[Numbered]) -> String {
        format!("{} BETWEEN {} AND {}", self.key, span[0].0, span[span.len() - 1].0)
    }

    /// `None` if the values of some column cannot be picked from a list.
    fn update(&self, table: &TargetTable, changed: &[bool], span: &[Numbered]) -> Option<Sql> {
        let (mut sql, (first_key, first_row)) = (Sql::default(), span[0]);
        sql.push("UPDATE ").push(&table.name).push(" FORCE INDEX (PRIMARY)");
        let columns = table.columns.iter().enumerate().filter(|(slot, column)| changed[*slot] && !column.is_generated);
        for (index, (slot, column)) in columns.enumerate() {
            let (values, first) = (|| span.iter().map(|(_, row)| row[slot].as_ref()), first_row[slot].as_ref()?);
            let kind = values().try_fold(Kind::Null, |kind, value| kind.with(column, value?))?;
            sql.push(if index > 0 { ", " } else { " SET " }).push(&column.quoted_name).push(" = ");
            if values().flatten().all(|value| is_identical(value, first)) {
                sql.stored(column, first).ok()?;
                continue;
            }
            // ELT gives a string, which an ENUM, a BIT or a YEAR takes in another way than a number.
            let (before, after) = match kind {
                Kind::Signed => ("CAST(", " AS SIGNED)"),
                Kind::Unsigned => ("CAST(", " AS UNSIGNED)"),
                Kind::Double => return None,
                Kind::Null | Kind::Ascii | Kind::Text | Kind::Bytes => ("", ""),
            };
            sql.push(&format!("{before}ELT({} - {first_key} + 1", self.key));
            values().flatten().try_for_each(|value| sql.push(",").stored(column, value)).ok()?;
            sql.push(")").push(after);
        }
        sql.keep_times(table.columns.iter().zip(changed).filter(|(_, changed)| !**changed).map(|(column, _)| column));
        // With the index and the limit, it locks no row but these.
        sql.push(&format!(" WHERE {} LIMIT {}", self.condition(span), span.len()));
        Some(sql)
    }
}
