//! What a replica shows of its connections to its sources.

use ddlgate_change::Dialect;
use mysql_async::Row;

use crate::{Result, Session, text_in};

/// A replica's connection to one source.
#[derive(Debug, Clone)]
pub struct Link {
    /// Empty for the default connection.
    pub name: String,
    /// Zero until it has connected once.
    pub source_id: u32,
    /// How its receiving thread is doing.
    pub state: LinkState,
}

/// Of the thread that receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum LinkState {
    /// It does not run.
    Stopped,
    /// It runs, and has no connection.
    Retrying,
    /// It runs, and is connected.
    Connected,
}

/// It gives a row for each replication connection.
pub fn status_statement(session: &Session) -> &'static str {
    match session.dialect() {
        Dialect::Mariadb => "SHOW ALL SLAVES STATUS",
        _ if session.connection.server_version() >= (8, 0, 22) => "SHOW REPLICA STATUS",
        _ => "SHOW SLAVE STATUS",
    }
}

/// A field of such a row, by MariaDB's name for it on any server. Empty if it is NULL or missing.
pub fn status_field(row: &Row, name: &str) -> String {
    let on_mysql =
        || name.replace("Slave", "Replica").replace("Master", "Source").replace("Connection_name", "Channel_Name");
    text_in(row, name).or_else(|| text_in(row, &on_mysql())).unwrap_or_default()
}

/// All of a server's replication connections. A primary has none.
pub async fn links(session: &mut Session) -> Result<Vec<Link>> {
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
