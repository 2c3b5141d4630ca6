//! What one look at a source shows.

use ddlgate_client::Dialect;
use mysql_async::Row;

use super::lineage::{Lineage, Writer};
use crate::{
    Error, GtidPosition,
    database::{Session, text_in, unexpected_answer},
    error::Result,
};

#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub id: u32,
    pub writer: Writer,
    pub is_read_only: bool,
    pub logs_what_it_applies: bool,
    /// All that it has. A replica that began from a backup has more than its log does.
    pub lineage: Lineage,
    pub logged: GtidPosition,
    /// Its replication connections, if it was asked for them.
    pub links: Option<Vec<Link>>,
}

#[derive(Debug, Clone)]
pub(crate) struct Link {
    /// Empty for the default connection.
    pub name: String,
    /// Zero until it has connected once.
    pub source_id: u32,
    pub state: LinkState,
}

/// Of the thread that receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum LinkState {
    Stopped,
    Retrying,
    Connected,
}

impl Server {
    /// The links take a privilege that a lone source need not grant.
    pub async fn look(session: &mut Session, with_links: bool) -> Result<Self> {
        let has_new_names = session.dialect() == Dialect::Mysql && session.connection.server_version() >= (8, 0, 26);
        let relays = if has_new_names { "log_replica_updates" } else { "log_slave_updates" };
        // It can be a number or a word.
        let settings = format!("SELECT @@server_id, CONCAT(@@read_only) NOT IN ('0', 'OFF'), @@log_bin, @@{relays}");
        let (id, is_read_only, keeps_log, logs_what_it_applies): (u32, bool, bool, bool) =
            session.one(&settings).await?;
        if !keeps_log {
            return Err(Error::Unsuitable("it keeps no binary log; start it with --log-bin".into()));
        }
        // The links come first, so that a server which is seen to have none has all that they brought.
        let links = if with_links { Some(links(session).await?) } else { None };
        let logged = session.end_of_log().await?;
        let (writer, more) = if session.dialect() == Dialect::Mariadb {
            let sql = "SELECT CONCAT(@@gtid_binlog_state, ',', @@gtid_slave_pos)";
            let all: String = session.one(sql).await?;
            let gtids = all.split(',').filter(|gtid| !gtid.trim().is_empty()).map(str::parse);
            (Writer::Id(id), gtids.collect::<std::result::Result<_, _>>().map_err(|_| unexpected_answer(sql))?)
        } else {
            let sql = "SELECT @@server_uuid";
            (Writer::Uuid(session.one::<String>(sql).await?.parse().map_err(|_| unexpected_answer(sql))?), Vec::new())
        };
        let lineage = Lineage::new(logged.clone(), more);
        Ok(Self { id, writer, is_read_only, logs_what_it_applies, lineage, logged, links })
    }

    pub fn replicates_from_nothing(&self) -> bool {
        self.links.as_ref().is_some_and(Vec::is_empty)
    }

    pub fn receives_from(&self, other: &Self) -> bool {
        self.links.iter().flatten().any(|link| link.source_id == other.id && link.state == LinkState::Connected)
    }

    /// Whether it has transactions of its own that the feed lacks.
    pub fn has_written_beyond(&self, feed: &Lineage) -> bool {
        self.lineage.has_more_by(self.writer, feed)
    }
}

/// It gives a row for each replication connection.
pub(crate) fn status_statement(session: &Session) -> &'static str {
    match session.dialect() {
        Dialect::Mariadb => "SHOW ALL SLAVES STATUS",
        _ if session.connection.server_version() >= (8, 0, 22) => "SHOW REPLICA STATUS",
        _ => "SHOW SLAVE STATUS",
    }
}

/// A field of such a row, by MariaDB's name for it on any server. Empty if it is NULL or missing.
pub(crate) fn status_field(row: &Row, name: &str) -> String {
    let on_mysql =
        || name.replace("Slave", "Replica").replace("Master", "Source").replace("Connection_name", "Channel_Name");
    text_in(row, name).or_else(|| text_in(row, &on_mysql())).unwrap_or_default()
}

pub(crate) async fn links(session: &mut Session) -> Result<Vec<Link>> {
    let link = |row: &Row| {
        let text = |column| status_field(row, column);
        let state = match text("Slave_IO_Running").as_str() {
            "Yes" => LinkState::Connected,
            "No" => LinkState::Stopped,
            _ => LinkState::Retrying,
        };
        Link { name: text("Connection_name"), source_id: text("Master_Server_Id").parse().unwrap_or_default(), state }
    };
    Ok(session.rows::<Row>(status_statement(session)).await?.iter().map(link).collect())
}
