//! Asking a server where its log stands.

use ddlgate_change::Dialect;
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Session, unexpected_answer};

use crate::{Error, GtidPosition, Result};

/// The position in one of the server's global variables, such as `gtid_slave_pos`.
pub async fn gtid_position(session: &mut Session, variable: &str) -> Result<GtidPosition> {
    let text: String = session.one(&format!("SELECT @@global.{variable}")).await?;
    parsed_position(variable, &text)
}

/// The position that a variable's value spells.
pub(crate) fn parsed_position(variable: &str, text: &str) -> Result<GtidPosition> {
    text.parse().map_err(|invalid| {
        Error::Server(ServerError::NotUnderstood(format!("@@{variable} is {text:?}, but {invalid}")))
    })
}

/// GTIDs, or a file and offset on a MySQL that has none or whose `Database` counts by offsets.
pub async fn end_of_log(session: &mut Session) -> Result<GtidPosition> {
    end_of_log_by(session, session.counts_by_offsets()).await
}

/// The same, by offsets if that is asked for.
pub async fn end_of_log_by(session: &mut Session, offsets: bool) -> Result<GtidPosition> {
    if session.dialect() == Dialect::Mariadb {
        return gtid_position(session, "gtid_binlog_pos").await;
    }
    if !offsets && session.one("SELECT @@global.gtid_mode = 'ON'").await? {
        return gtid_position(session, "gtid_executed").await;
    }
    let sql = session.log_status_statement();
    let Some(row) = session.rows::<mysql_async::Row>(sql).await?.pop() else {
        return Err(Error::Server(ServerError::Setting(
            "the server has neither GTIDs nor a binary log, and so no position".into(),
        )));
    };
    let end = || Some(format!("{}:{}", row.get_opt::<String, _>(0)?.ok()?, row.get_opt::<u64, _>(1)?.ok()?));
    end().and_then(|end| end.parse().ok()).ok_or_else(|| unexpected_answer(sql).into())
}
