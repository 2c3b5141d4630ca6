//! The statements that change all rows of some shards in a merged table, and that make sure of a row being a shard's own.

use ddlgate_change::{Value, schema::ValueKind};
use mysql_async::prelude::Queryable;

use super::{Row, cascade::column, sql::Sql, statement::Documents};
use crate::{
    literal, quoted,
    sink::{Result, TargetColumn, TargetSession, TargetTable},
};

const LABELS_PER_STATEMENT: usize = 200;

/// What becomes of the rows. Columns have the target's names.
pub(in crate::sink) enum Rewrite<'a> {
    Delete,
    Set(Vec<(&'a str, Value<'a>)>),
    /// The rows that have exactly the value of `unless` in the first column are left out.
    Copy {
        from: &'a str,
        to: &'a str,
        unless: Option<Value<'a>>,
    },
}

/// A default of the catalog as a row's value. `None` for an expression.
pub(in crate::sink) fn constant(kind: Option<&ValueKind>) -> Option<Value<'static>> {
    match kind {
        None | Some(ValueKind::Null(_)) => Some(Value::Null),
        Some(ValueKind::Text(text)) => Some(Value::Text(text.clone().into())),
        Some(ValueKind::Binary(bytes)) => Some(Value::Binary(bytes.clone().into())),
        Some(_) => None,
    }
}

impl TargetSession {
    /// Changes the rows that have one of these labels, or without labels all rows, for as long as that takes.
    pub(in crate::sink) async fn rewrite(
        &mut self,
        table: &TargetTable,
        (shard_column, labels): (&str, &[String]),
        rewrite: &Rewrite<'_>,
    ) -> Result<()> {
        let scopes = labels.chunks(LABELS_PER_STATEMENT).map(|labels| {
            format!("{} IN ({})", quoted(shard_column), Vec::from_iter(labels.iter().map(|it| literal(it))).join(", "))
        });
        for scope in Vec::from_iter(scopes.chain(labels.is_empty().then(|| "TRUE".into()))) {
            let (mut sql, mut written) = (Sql::default(), Vec::<&TargetColumn>::new());
            sql.push(if let Rewrite::Delete = rewrite { "DELETE FROM " } else { "UPDATE " }).push(&table.name);
            match rewrite {
                Rewrite::Delete => {}
                Rewrite::Set(values) => {
                    for (name, value) in values {
                        let column = column(table, name)?;
                        sql.push(if written.is_empty() { " SET " } else { ", " }).push(&column.quoted_name).push(" = ");
                        sql.stored(column, value)?;
                        written.push(column);
                    }
                }
                Rewrite::Copy { from, to, .. } => {
                    written.push(column(table, to)?);
                    sql.push(&format!(" SET {} = {}", quoted(to), quoted(from)));
                }
            }
            let is_left =
                |column: &&TargetColumn| !written.is_empty() && written.iter().all(|it| it.name != column.name);
            sql.keep_times(table.columns.iter().filter(is_left));
            sql.push(" WHERE ").push(&scope);
            if let Rewrite::Copy { from, unless: Some(value), .. } = rewrite {
                sql.push(" AND (").exact_match(column(table, from)?, value)?;
                sql.push(") IS NOT TRUE");
            }
            self.connection.query_drop(&sql.text[..]).await?;
        }
        Ok(())
    }

    /// Whether more than one row has all the values that this one has.
    pub(in crate::sink) async fn is_ambiguous(&mut self, table: &TargetTable, row: &Row<'_>) -> Result<bool> {
        let mut statement = self.for_one_row((table, &[], row), Documents::ByText, |sql| {
            sql.push("SELECT 1 FROM ").push(&table.name);
            Ok(())
        })?;
        statement.sql.push(" OFFSET 1");
        Ok(self.execute(&statement).await? > 0)
    }
}
