//! The grants that `ddlgate run` needs, and a user lacks.

use ddlgate_client::Dialect;
use ddlgate_mysql::{Database, literal};

use super::listing;
use crate::{error::Result, grants};

/// A statement that gives a user what it lacks on one server.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MissingGrant {
    pub server: String,
    pub statement: String,
}

/// What the login lacks to read the server's log if it `produces`, to guard it if it `guards`, and in any case to list its
/// replicas and verify it.
pub async fn missing_grants(server: &Database, produces: bool, guards: bool) -> Result<Option<MissingGrant>> {
    let (mut session, dialect, _) = server.connect_to_any().await?;
    let (for_all, for_guard): (&[_], &[_]) = match dialect {
        Dialect::Mariadb => (&["SLAVE MONITOR"], &["PROCESS", "REPLICATION SLAVE ADMIN", "CONNECTION ADMIN"]),
        _ => (&["REPLICATION CLIENT", "PROCESS"], &[]),
    };
    let mut needed = [&[listing::privilege(dialect), "REFERENCES"], for_all].concat();
    needed.extend(for_guard.iter().filter(|_| guards));
    if produces && !needed.contains(&"REPLICATION SLAVE") {
        needed.insert(0, "REPLICATION SLAVE");
    }
    let missing = grants::missing(&mut session, &needed).await?.join(", ");
    let account: String = session.one("SELECT CURRENT_USER()").await?;
    let (user, host) = account.rsplit_once('@').unwrap_or((&account, "%"));
    let statement = format!("GRANT {missing} ON *.* TO {}@{};", literal(user), literal(host));
    Ok((!missing.is_empty()).then(|| MissingGrant { server: server.to_string(), statement }))
}
