//! What one look at a source shows.

use ddlgate_change::Dialect;
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{
    Session,
    replication::{Link, LinkState, links},
    unexpected_answer,
};

use super::executed::{ExecutedGtids, Writer};
use crate::{
    Error, GtidPosition, Result,
    source::{end_of_log, parsed_position},
};

/// One server, at one moment.
#[derive(Debug, Clone)]
pub struct Server {
    /// Its `server_id`.
    pub id: u32,
    /// The name under which it writes GTIDs.
    pub writer: Writer,
    /// Whether `read_only` is on.
    pub is_read_only: bool,
    /// Whether its log has the transactions that it replicates.
    pub logs_what_it_applies: bool,
    /// All that it has. A replica that began from a backup has more than its log does.
    pub executed: ExecutedGtids,
    /// Where its log ends.
    pub logged: GtidPosition,
    /// Its replication connections, if it was asked for them.
    pub links: Option<Vec<Link>>,
}

impl Server {
    /// The links take a privilege that a lone source need not grant.
    pub async fn look(session: &mut Session, with_links: bool) -> Result<Self> {
        let has_new_names = session.dialect() == Dialect::Mysql && session.connection.server_version() >= (8, 0, 26);
        let relays = if has_new_names { "log_replica_updates" } else { "log_slave_updates" };
        // The links come first, so that a server which is seen to have none has all that they brought.
        let links = if with_links { Some(links(session).await?) } else { None };
        // A pipeline looks before it gives out new transactions, so a MariaDB is asked only once.
        let is_mariadb = session.dialect() == Dialect::Mariadb;
        let of_kind = match is_mariadb {
            true => "@@gtid_binlog_pos, CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)",
            false => "@@server_uuid, ''",
        };
        // It can be a number or a word.
        let is_read_only = "CONCAT(@@read_only) NOT IN ('0', 'OFF')";
        let sql = format!("SELECT @@server_id, {is_read_only}, @@log_bin, @@{relays}, {of_kind}");
        let (id, is_read_only, keeps_log, logs_what_it_applies, first, all): (u32, bool, bool, bool, String, String) =
            session.one(&sql).await?;
        if !keeps_log {
            return Err(Error::Server(ServerError::Setting("it keeps no binary log; start it with --log-bin".into())));
        }
        let (writer, logged) = match is_mariadb {
            true => (Writer::Id(id), parsed_position("gtid_binlog_pos", &first)?),
            false => (Writer::Uuid(first.parse().map_err(|_| unexpected_answer(&sql))?), end_of_log(session).await?),
        };
        let more = all.split(',').filter(|gtid| !gtid.trim().is_empty()).map(str::parse);
        let more: Vec<_> = more.collect::<std::result::Result<_, _>>().map_err(|_| unexpected_answer(&sql))?;
        let executed = ExecutedGtids::new(logged.clone(), more);
        Ok(Self { id, writer, is_read_only, logs_what_it_applies, executed, logged, links })
    }

    /// Whether it is known to have no source.
    pub fn replicates_from_nothing(&self) -> bool {
        self.links.as_ref().is_some_and(Vec::is_empty)
    }

    pub(crate) fn receives_from(&self, other: &Self) -> bool {
        self.links.iter().flatten().any(|link| link.source_id == other.id && link.state == LinkState::Connected)
    }

    /// Whether it has transactions of its own that the feed lacks.
    pub fn has_written_beyond(&self, feed: &ExecutedGtids) -> bool {
        self.executed.has_more_by(self.writer, feed)
    }
}
