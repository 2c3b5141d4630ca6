//! What a DDL is going to change, noted before it runs. After a crash, another fingerprint shows that it has run.
//! The same one shows that it has not, or that running it again does no harm, as for a TRUNCATE with no rows after it.
//!
//! Fingerprints are stored on the target, so the way in which they are computed must not change.

use std::time::Duration;

use ddlgate_change::Table;
use ddlgate_sql::Dialect;
use mysql_async::Row;

use super::{ApplyError, Result, TargetTable, definition, text};
use crate::{Session, quoted};

/// The exchange itself reads all of the table too.
const SCAN_TIME: Duration = Duration::from_secs(7 * 86_400);

/// What a DDL changes, under the target's names. It must be the same whether or not the DDL has run already.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    /// The databases that it creates, alters or drops.
    pub databases: Vec<String>,
    /// The tables and views that it changes. A rename has both its names here.
    pub tables: Vec<Table>,
    /// How the target shows that it has run.
    pub effect: Effect,
}

/// How the target shows that a DDL has run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Effect {
    /// A definition changes, or else running the DDL twice does no harm.
    #[default]
    Definitions,
    /// It drops the subject's databases.
    DropsDatabases,
    /// It renames in several steps. Tables of one shape look the same after a swap, so a marker is renamed with them.
    Renames,
    /// It exchanges a partition. That changes no definition, only what the plain table holds.
    Exchange,
    /// Running it twice does no harm, as with a TRUNCATE. So it is run again whenever its fate is not known.
    Repeatable,
}

pub(super) async fn fingerprint(session: &mut Session, dialect: Dialect, subject: &Subject) -> Result<String> {
    let mut parts = Vec::new();
    for database in &subject.databases {
        let row = session.one::<Row>(&format!("SHOW CREATE DATABASE {}", quoted(database))).await;
        parts.push(match row.map_err(ApplyError::from) {
            Err(error) if error.is_missing() => String::new(),
            row => text(&row?, 1),
        });
    }
    for table in &subject.tables {
        let definition = definition(session, table).await?.unwrap_or_default();
        let is_partitioned =
            definition.lines().skip(1).any(|line| !line.starts_with("  ") && line.contains("PARTITION BY "));
        if subject.effect == Effect::Exchange && !is_partitioned && !definition.is_empty() {
            parts.push(contents(session, dialect, table).await?);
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

async fn contents(session: &mut Session, dialect: Dialect, table: &Table) -> Result<String> {
    let table = TargetTable::describe(session, dialect, table).await?;
    let stored = table.columns.iter().filter(|column| !column.is_virtual);
    let fields = stored.map(|column| format!("IFNULL(SHA2({}, 256), '-')", quoted(&column.name)));
    let row = format!("SHA2(CONCAT({}), 256)", fields.collect::<Vec<_>>().join(", "));
    let sum = format!("SUM(CAST(CONV(LEFT({row}, 15), 16, 10) AS UNSIGNED))");
    let sql = format!("SELECT CONCAT(COUNT(*), ' ', IFNULL({sum}, 0)) FROM {}", table.name);
    Ok(session.rows_within::<String>(SCAN_TIME, &sql).await?.concat())
}
