//! The labels of an ENUM or a SET, and the default of a text, as they really are. Wherever a server shows a definition, it
//! has a question mark for a character of four bytes. So a label with one is stored into something of the column's type,
//! and read back.

use ddlgate_change::{Dialect, Table};

use super::Dictionary;
use crate::{Result, qualified, quoted};

/// The privileges that it takes, on the table and on its database.
pub fn privileges(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Mariadb { "SELECT" } else { "SELECT and CREATE TEMPORARY TABLES" }
}

/// A column, and its labels as the server shows them.
pub struct ShownLabels<'a> {
    /// The column's table.
    pub table: &'a Table,
    /// The column's name, as SQL.
    pub quoted_column: &'a str,
    /// It is a SET, and not an ENUM.
    pub is_set: bool,
    /// Its labels, in order.
    pub labels: &'a [String],
}

impl Dictionary {
    /// It takes SELECT. `None` if the column has no default, or is NOT NULL in a table without rows, where a server does
    /// not tell.
    pub async fn real_default(&mut self, table: &Table, column: &str) -> Result<Option<String>> {
        let (table, default) = (qualified(table), format!("CONVERT(DEFAULT(own.{}) USING utf8mb4)", quoted(column)));
        let of_no_row = format!("SELECT {default} FROM (SELECT 1) one LEFT JOIN {table} own ON FALSE");
        self.session.one(&format!("SELECT COALESCE(({of_no_row}), (SELECT {default} FROM {table} own LIMIT 1))")).await
    }

    /// In UTF-8, or as they are if the column is binary. None if this server cannot tell without writing to its log.
    pub async fn real_labels(&mut self, shown: &ShownLabels<'_>) -> Result<Option<Vec<Vec<u8>>>> {
        let (database, column) = (quoted(&shown.table.database), shown.quoted_column);
        let table = format!("{database}.{}", quoted(&shown.table.name));
        let doubtful: Vec<usize> = (0..shown.labels.len()).filter(|at| shown.labels[*at].contains('?')).collect();
        let value = |at: usize| if shown.is_set { 1_u64 << at.min(63) } else { at as u64 + 1 };
        let mut real: Vec<Vec<u8>> = Vec::new();
        if self.dialect == Dialect::Mariadb {
            for &at in &doubtful {
                let declare = format!("DECLARE v TYPE OF {table}.{column}");
                let block = format!("BEGIN NOT ATOMIC {declare}; SET v = {}; SELECT v; END", value(at));
                real.push(self.session.one(&block).await?);
            }
        } else {
            if self.version.starts_with("5.") || self.session.one("SELECT @@binlog_format = 'STATEMENT'").await? {
                return Ok(None);
            }
            let scratch = format!("{database}.`ddlgate labels`");
            let create = format!("CREATE TEMPORARY TABLE {scratch} (n INT PRIMARY KEY) ENGINE=InnoDB");
            self.session.run(&format!("{create} SELECT 0 AS n, {column} AS v FROM {table} LIMIT 0")).await?;
            let rows: Vec<_> = doubtful.iter().map(|&at| format!("({at}, {})", value(at))).collect();
            let filled = self.session.run(&format!("INSERT INTO {scratch} (n, v) VALUES {}", rows.join(","))).await;
            let read = self.session.rows(&format!("SELECT v FROM {scratch} ORDER BY n")).await;
            self.session.run(&format!("DROP TEMPORARY TABLE {scratch}")).await?;
            real = filled.and(read)?;
        }
        let mut labels: Vec<Vec<u8>> = shown.labels.iter().map(|label| label.clone().into_bytes()).collect();
        for (at, label) in doubtful.into_iter().zip(real) {
            labels[at] = label;
        }
        Ok(Some(labels))
    }
}
