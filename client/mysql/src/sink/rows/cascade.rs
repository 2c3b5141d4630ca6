//! The statements that repeat what foreign keys did on a source.
//!
//! The target checks no foreign keys, so it cascades nothing by itself. The rows that a cascade reaches are found by
//! joining the tables on its way, which takes no memory here however many they are.

use ddlgate_change::{Value, schema::ForeignKey};

use super::{RowStatement, sql::Sql};
use crate::sink::{Cause, Result, TargetColumn, TargetSession, TargetTable};

/// One foreign key on a cascade's way, with its child. The next one's parent is this child.
pub(in crate::sink) struct Link<'a> {
    pub child: &'a TargetTable,
    pub key: &'a ForeignKey,
    /// The new values that the cascade gives the parent's columns in this key. Empty if it deletes the parent.
    pub parent_values: Vec<(&'a str, &'a Value<'a>)>,
}

/// What is done with the rows at the end of the way.
#[derive(Clone, Copy)]
pub(in crate::sink) enum Verb<'a> {
    Find,
    Delete,
    /// Gives the columns of these names new values.
    Set(&'a [(&'a str, &'a Value<'a>)]),
}

impl TargetSession {
    /// Acts on the rows of the last link's child that lead back to a parent with one of these keys, and returns how
    /// many there were. Values are compared as a foreign key does, by their collation. The session needs a default
    /// database.
    pub(in crate::sink) async fn along(
        &mut self,
        way: &[Link<'_>],
        parent_keys: &[Vec<Value<'_>>],
        verb: Verb<'_>,
    ) -> Result<u64> {
        let (Some(Link { child: first, key: first_key, .. }), Some(Link { child: last, .. })) =
            (way.first(), way.last())
        else {
            return Ok(0);
        };
        let (mut sql, end) = (Sql::default(), format!("t{}", way.len() - 1));
        match verb {
            Verb::Find => sql.push("SELECT 1 FROM "),
            Verb::Delete => sql.push(&format!("DELETE {end} FROM ")),
            Verb::Set(_) => sql.push("UPDATE "),
        };
        sql.push(&first.name).push(" t0");
        for (index, Link { child, key, parent_values }) in way.iter().enumerate().skip(1) {
            let equal = |(own, parent): (&String, &String)| {
                let (own, parent) = (column(child, own)?, column(way[index - 1].child, parent)?);
                Ok(format!("t{index}.{} = t{}.{}", own.quoted_name, index - 1, parent.quoted_name))
            };
            let mut on = key.columns.iter().zip(&key.parent_columns).map(equal).collect::<Result<Vec<_>>>()?;
            on.extend(child.scope.iter().map(|scope| format!("t{index}.{scope}")));
            sql.push(&format!(" JOIN {} t{index} ON {}", child.name, on.join(" AND ")));
            // A row that was spelled in another way than its parent may have the new value already, and passes nothing on.
            if !parent_values.is_empty() && parent_values.iter().all(|(_, value)| matches!(value, Value::Text(_))) {
                for (number, (name, value)) in parent_values.iter().enumerate() {
                    let column = column(way[index - 1].child, name)?;
                    let own = format!("CAST(CONVERT(t{}.{} USING utf8mb4) AS BINARY)", index - 1, column.quoted_name);
                    sql.push(if number > 0 { " OR " } else { " AND (" })
                        .push(&own)
                        .push(" <> ")
                        .operand(column, value)?;
                }
                sql.push(")");
            }
        }
        if let Verb::Set(values) = verb {
            for (index, (name, value)) in values.iter().enumerate() {
                let column = column(last, name)?;
                sql.push(if index > 0 { ", " } else { " SET " }).push(&format!("{end}.{} = ", column.quoted_name));
                sql.stored(column, value)?;
            }
            // A cascade leaves a column with ON UPDATE CURRENT_TIMESTAMP alone.
            let is_set = |column: &TargetColumn| values.iter().any(|(name, _)| crate::sink::same(name, &column.name));
            for column in last.columns.iter().filter(|column| !column.is_generated && !is_set(column)) {
                if matches!(column.bare_type(), "timestamp" | "datetime") {
                    sql.push(&format!(", {end}.{0} = {end}.{0}", column.quoted_name));
                }
            }
        }
        for (number, parent_key) in parent_keys.iter().enumerate() {
            sql.push(if number > 0 { " OR " } else { " WHERE " });
            first.scope.iter().for_each(|scope| _ = sql.push(&format!("t0.{scope} AND ")));
            for (index, (name, value)) in first_key.columns.iter().zip(parent_key).enumerate() {
                let column = column(first, name)?;
                sql.push(if index > 0 { " AND t0." } else { "t0." })
                    .push(&column.quoted_name)
                    .push(" = ")
                    .operand(column, value)?;
            }
        }
        sql.push(if matches!(verb, Verb::Find) { " LIMIT 1" } else { "" });
        self.execute(&RowStatement { rows: parent_keys.len(), sql }).await
    }
}

pub(super) fn column<'a>(table: &'a TargetTable, name: &str) -> Result<&'a TargetColumn> {
    let missing = || Cause::MissingColumn { table: table.name.clone(), column: name.into() }.into();
    table.slot(name).map(|slot| &table.columns[slot]).ok_or_else(missing)
}
