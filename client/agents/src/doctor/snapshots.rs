//! Whether a source's user may take snapshots. Only `agent apply` and `tail --snapshot` need that, so a lack is no warning.

use ddlgate_client::Dialect;
use ddlgate_mysql::{Database, code};

use super::{Findings, Level};
use crate::error::Result;

/// A server says that this does not exist only to a user who would be allowed to use it.
const NO_TABLE: &str = "`ddlgate privilege probe`.`ddlgate privilege probe`";

pub(super) async fn judge(database: &Database, findings: &mut Findings) {
    let Some(lacking) = findings.unless_failed("snapshot_privileges", lacking(database).await) else { return };
    let message = match lacking.is_empty() {
        true => "the user can take snapshots".into(),
        false => format!(
            "the user takes no snapshots. For `agent apply` and `tail --snapshot`, run GRANT {} ON *.* for it; all but \
             a privilege for the log may be granted on the copied databases alone",
            lacking.join(", ")
        ),
    };
    findings.add("snapshot_privileges", Level::Fine, message);
}

async fn lacking(database: &Database) -> Result<Vec<&'static str>> {
    let (mut session, dialect, _) = database.connect_to_any().await?;
    let own = match dialect {
        Dialect::Mariadb => ("BINLOG MONITOR", session.log_status_statement().into()),
        _ => ("LOCK TABLES", format!("LOCK TABLES {NO_TABLE} READ")),
    };
    let mut lacking = Vec::new();
    for (privilege, probe) in [("SELECT", format!("SELECT 1 FROM {NO_TABLE}")), own] {
        match session.run(&probe).await {
            Err(error) if matches!(error.code(), Some(code::NO_SUCH_DATABASE | code::NO_SUCH_TABLE)) => {}
            Err(error) if error.code().is_some() => lacking.push(privilege),
            answered => answered?,
        }
    }
    Ok(lacking)
}
