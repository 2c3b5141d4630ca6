//! A source's `binlog_do_db` and `binlog_ignore_db`.

use std::fmt;

use ddlgate_change::SYSTEM_DATABASES;
use mysql_async::Row;

use crate::{Error, Result, Session, text_in};

/// Each is a list of databases, with commas between.
#[derive(Debug, Clone)]
pub struct LogFilters {
    only: String,
    ignored: String,
}

impl LogFilters {
    /// `None` if the user may not see them.
    pub async fn of(session: &mut Session) -> Result<Option<Self>> {
        // Newer versions of MariaDB also have them as variables, which anyone may read.
        let as_variables = "SELECT @@binlog_do_db AS Binlog_Do_DB, @@binlog_ignore_db AS Binlog_Ignore_DB";
        for sql in [session.log_status_statement(), as_variables] {
            let row = match session.rows::<Row>(sql).await {
                Err(Error::Refused(_)) => continue,
                rows => rows?.pop(),
            };
            let list = |column| row.as_ref().and_then(|row| text_in(row, column)).unwrap_or_default();
            return Ok(Some(Self { only: list("Binlog_Do_DB"), ignored: list("Binlog_Ignore_DB") }));
        }
        Ok(None)
    }

    /// Whether the server logs every database.
    pub fn is_empty(&self) -> bool {
        self.only.is_empty() && self.ignored.is_empty()
    }

    /// A filter goes by a statement's default database, but by a row's own. So it can hide an ALTER and log the table's
    /// rows. Few alter their tables from within a system database.
    pub fn can_hide_a_ddl(&self) -> bool {
        !self.only.is_empty() || self.ignored.split_terminator(',').any(|name| !SYSTEM_DATABASES.contains(&name))
    }
}

impl fmt::Display for LogFilters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [("binlog_do_db", &self.only), ("binlog_ignore_db", &self.ignored)];
        let set = lists.iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| format!("{name}={list}"));
        f.write_str(&set.collect::<Vec<_>>().join(" and "))
    }
}
