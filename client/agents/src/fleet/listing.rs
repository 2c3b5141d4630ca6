//! The replicas that one server says are connected to it.

use std::collections::BTreeSet;

use ddlgate_client::Dialect;
use ddlgate_mysql::{Error as ServerError, Session, code, text_in, unexpected_answer};
use mysql_async::Row;

use super::hosts::{host_in, is_loopback};
use crate::{Error, error::Result};

/// The host under which ddlgate's own readers of the log register, without a port.
const OWN_READERS: &str = "ddlgate";

/// A replica as it has described itself to its source. Nothing in it can be trusted.
#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub server_id: u32,
    /// Where it may be. There are several if the source does not say which connection is this replica's.
    pub hosts: Vec<String>,
    pub port: u16,
}

/// The privilege that lets a user list them.
pub(super) fn privilege(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Mariadb { "REPLICATION MASTER ADMIN" } else { "REPLICATION SLAVE" }
}

/// `own_host` is the host at which the session's server was reached.
pub(super) async fn replicas_of(session: &mut Session, own_host: &str) -> Result<Vec<Listed>> {
    let has_new_name = session.dialect() == Dialect::Mysql && session.connection.server_version() >= (8, 0, 22);
    let sql = if has_new_name { "SHOW REPLICAS" } else { "SHOW SLAVE HOSTS" };
    let rows: Vec<Row> = match session.rows(sql).await {
        Err(error) if matches!(error.code(), Some(code::ACCESS_DENIED | code::PRIVILEGE_NEEDED)) => {
            let cure = format!("the user lacks a privilege; run GRANT {} ON *.* for it", privilege(session.dialect()));
            return Err(Error::Server(ServerError::MissingPrivilege(cure)));
        }
        rows => rows?,
    };
    let (mut all, mut peers) = (Vec::new(), None);
    for row in rows {
        let server_id = text_in(&row, "Server_id").or_else(|| text_in(&row, "Server_Id"));
        let server_id = server_id.and_then(|id| id.parse().ok()).ok_or_else(|| unexpected_answer(sql))?;
        let port = text_in(&row, "Port").and_then(|port| port.parse().ok()).unwrap_or_default();
        let hosts = match (text_in(&row, "Host").filter(|host| !host.is_empty()), &peers) {
            (Some(host), _) if host == OWN_READERS && port == 0 => continue,
            (Some(host), _) => vec![host],
            (None, Some(known)) => Vec::clone(known),
            (None, None) => peers.insert(hosts_that_read_the_log(session).await?).clone(),
        };
        let as_seen_from_here = |host: String| match host_in(&host) {
            Some(host) if is_loopback(&host) && !is_loopback(own_host) => own_host.to_owned(),
            spelled => spelled.unwrap_or(host),
        };
        all.push(Listed { server_id, hosts: hosts.into_iter().map(as_seen_from_here).collect(), port });
    }
    Ok(all)
}

/// MySQL gives no host for a replica without `report_host`, though it does give its port.
async fn hosts_that_read_the_log(session: &mut Session) -> Result<Vec<String>> {
    let sql = "SELECT host FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'";
    let peers: Vec<String> = session.rows(sql).await?;
    let hosts = peers.iter().map(|peer| peer.rsplit_once(':').map_or(peer.as_str(), |(host, _)| host).to_owned());
    Ok(hosts.collect::<BTreeSet<_>>().into_iter().collect())
}
