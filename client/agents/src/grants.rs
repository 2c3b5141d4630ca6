//! The global privileges of the user that a session has logged in as.

use ddlgate_client::Dialect;
use ddlgate_mysql::Session;

use crate::error::Result;

/// What SUPER includes on MariaDB before 11.0, of all that the agents ask for.
const WITHIN_SUPER: [&str; 4] =
    ["REPLICATION SLAVE ADMIN", "CONNECTION ADMIN", "REPLICATION MASTER ADMIN", "SLAVE MONITOR"];

/// Those of the privileges that the user does not have on `*.*`.
pub(crate) async fn missing(session: &mut Session, needed: &[&'static str]) -> Result<Vec<&'static str>> {
    let grants: Vec<String> = session.rows("SHOW GRANTS").await?;
    let global = grants.iter().filter_map(|grant| grant.strip_prefix("GRANT ")?.split_once(" ON *.* TO "));
    let held: Vec<&str> = global.flat_map(|(privileges, _)| privileges.split(", ")).collect();
    let has_super = held.contains(&"SUPER")
        && session.dialect() == Dialect::Mariadb
        && session.connection.server_version() < (11, 0, 0);
    let is_held = |privilege: &str| {
        held.contains(&privilege)
            || held.contains(&"ALL PRIVILEGES")
            || (has_super && WITHIN_SUPER.contains(&privilege))
    };
    Ok(needed.iter().copied().filter(|privilege| !is_held(privilege)).collect())
}
