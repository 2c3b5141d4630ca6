//! What a DDL is going to change, noted before it runs. After a crash, another fingerprint shows that it has run.
//! The same one shows that it has not, or that running it again does no harm, as for a TRUNCATE with no rows after it.

use std::time::Duration;

use ddlgate_client::Table;
use ddlgate_mysql::{Session, quoted};
use mysql_async::Row;

use super::{Server, TargetTable, definition, table::is_missing, text};
use crate::storage::trouble::{Result, Trouble};

/// The exchange itself reads all of the table too.
const SCAN_TIME: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct Subject {
    pub databases: Vec<String>,
    pub tables: Vec<Table>,
    /// An exchange changes no definition, only what the plain table holds.
    pub is_exchange: bool,
}

pub(super) async fn fingerprint(session: &mut Session, server: Server, subject: &Subject) -> Result<String> {
    let mut parts = Vec::new();
    for database in &subject.databases {
        parts.push(match session.one::<Row>(&format!("SHOW CREATE DATABASE {}", quoted(database))).await {
            Ok(row) => text(&row, 1),
            Err(error) => {
                Some(Trouble::from(error)).filter(|trouble| !is_missing(trouble)).map_or(Ok(String::new()), Err)?
            }
        });
    }
    for table in &subject.tables {
        let definition = definition(session, table).await?.unwrap_or_default();
        let is_partitioned =
            definition.lines().skip(1).any(|line| !line.starts_with("  ") && line.contains("PARTITION BY "));
        if subject.is_exchange && !is_partitioned && !definition.is_empty() {
            parts.push(contents(session, server, table).await?);
        }
        parts.push(without_counter(&definition));
    }
    // Its length makes up for what a 32-bit checksum may miss.
    let all = parts.join("\0");
    Ok(format!("{:08x}-{}", crc32fast::hash(all.as_bytes()), all.len()))
}

/// A restart of the target, or a rolled-back insert, moves the next AUTO_INCREMENT value.
fn without_counter(definition: &str) -> String {
    let Some((columns, options)) = definition.rsplit_once("\n) ENGINE=") else { return definition.into() };
    let is_counter = |word: &&str| word.starts_with("AUTO_INCREMENT=") || word.starts_with("AUTO_RANDOM_BASE=");
    [columns]
        .into_iter()
        .chain(options.split([' ', '\n']).filter(|word| !is_counter(word)))
        .collect::<Vec<_>>()
        .join(" ")
}

async fn contents(session: &mut Session, server: Server, table: &Table) -> Result<String> {
    let table = TargetTable::describe(session, server, table).await?;
    let stored = table.columns.iter().filter(|column| !column.is_virtual);
    let fields = stored.map(|column| format!("IFNULL(SHA2({}, 256), '-')", quoted(&column.name)));
    let row = format!("SHA2(CONCAT({}), 256)", fields.collect::<Vec<_>>().join(", "));
    let sum = format!("SUM(CAST(CONV(LEFT({row}, 15), 16, 10) AS UNSIGNED))");
    let sql = format!("SELECT CONCAT(COUNT(*), ' ', IFNULL({sum}, 0)) FROM {}", table.name);
    Ok(session.rows_within::<String>(SCAN_TIME, &sql).await?.concat())
}
