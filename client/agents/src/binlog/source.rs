//! The connection to the primary, and the stream of its binary log.

use std::time::Duration;

use futures_util::StreamExt;
use mysql_async::{BinlogStream, BinlogStreamRequest, binlog::events::Event as RawEvent};

use super::{Options, event::Event, system_zone::SystemZone};
use crate::{
    Error, GtidPosition,
    charsets::Charsets,
    database::{Session, within},
    error::{Result, code},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The server sends nothing while it looks for the start position in a large file.
const SILENCE: Duration = Duration::from_secs(30);
/// With less, the server replaces its GTID events by comments, and says nothing.
const UNDERSTANDS_GTIDS: u8 = 4;

pub(crate) struct Source {
    session: Session,
    server_id: u32,
    /// Where the log ended when we connected.
    pub end: GtidPosition,
    pub ignores_name_case: bool,
    pub charsets: Charsets,
}

impl Source {
    pub async fn connect(options: &Options) -> Result<Self> {
        let mut session = options.source.connect().await?;
        let ignores_name_case = session.ignores_name_case().await?;
        if !session.one::<bool>("SELECT @@log_bin").await? {
            return Err(Error::Unsuitable(format!("{} keeps no binary log; start it with --log-bin", options.source)));
        }
        let end = session.gtid_position("gtid_binlog_pos").await?;
        let charsets = Charsets::new(collations(&mut session).await?);
        Ok(Self { session, server_id: options.server_id, end, ignores_name_case, charsets })
    }

    pub(super) async fn system_zone(&mut self) -> Result<SystemZone> {
        SystemZone::of(&mut self.session).await
    }

    pub fn ensure_reaches(&self, position: &GtidPosition) -> Result<()> {
        if self.end.contains_all(position) {
            return Ok(());
        }
        Err(Error::Unsuitable(format!(
            "the source's log ends at {:?}, before {position}. It lost transactions, was reset, or is another server; \
             check --source and --from, or start a new feed",
            self.end.to_string()
        )))
    }

    /// The position before the oldest event that the server still has.
    pub async fn beginning(self) -> Result<GtidPosition> {
        let mut stream = self.stream().await?;
        loop {
            match Event::decode(&stream.next().await?) {
                Ok(Event::FileBegins(position)) => return Ok(position),
                Ok(_) => {}
                Err(problem) => return Err(Error::Unreadable { after: String::new(), problem }),
            }
        }
    }

    pub async fn stream_after(mut self, position: &GtidPosition) -> Result<Stream> {
        self.session.set("@slave_connect_state", position.to_string()).await?;
        self.stream().await
    }

    /// Without a GTID position or a file name, the server begins with its oldest file.
    async fn stream(mut self) -> Result<Stream> {
        self.session.set("@mariadb_slave_capability", UNDERSTANDS_GTIDS).await?;
        self.session.set("@master_heartbeat_period", HEARTBEAT.as_nanos() as u64).await?;
        let request = BinlogStreamRequest::new(self.server_id).with_hostname(b"ddlgate");
        let mut stream =
            Stream { events: within(SILENCE, self.session.0.get_binlog_stream(request)).await?, first: None };
        // A position that the server cannot serve shows only in place of the first event.
        stream.first = Some(stream.next().await?);
        Ok(stream)
    }
}

/// From 10.10 on, a collation that serves several character sets has its ids and full names in a table of their own.
async fn collations(session: &mut Session) -> Result<Vec<(u16, String, String)>> {
    let full = "SELECT id, full_collation_name, character_set_name \
                FROM information_schema.collation_character_set_applicability";
    match session.rows(full).await {
        Err(Error::Database { code: code::NO_SUCH_COLUMN, .. }) => {
            session.rows("SELECT id, collation_name, character_set_name FROM information_schema.collations").await
        }
        rows => rows,
    }
}

pub(crate) struct Stream {
    events: BinlogStream,
    first: Option<RawEvent>,
}

impl Stream {
    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<RawEvent> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        let event = within(SILENCE, async { self.events.next().await.transpose() }).await?;
        event.ok_or_else(|| Error::Disconnected("the source ended the stream".into()))
    }
}
