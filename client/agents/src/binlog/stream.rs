//! The stream of a source's binary log.

use std::{collections::VecDeque, time::Duration};

use ddlgate_sql::Dialect;
use futures_util::StreamExt;
use mysql_async::{BinlogStream, BinlogStreamRequest, GnoInterval, Sid};
use mysql_common::packets::Tag;

use super::{
    Unreadable,
    event::kind,
    framing::{Framing, RawEvent},
};
use crate::{
    Error, GtidPosition,
    database::{Session, within},
    error::{Result, code},
    gtid::GtidSet,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// The server sends nothing while it looks for the start position in a large file.
const SILENCE: Duration = Duration::from_secs(30);
/// With less, MariaDB replaces its GTID events by comments, and says nothing.
const UNDERSTANDS_GTIDS: u8 = 4;

pub(crate) struct Stream {
    events: BinlogStream,
    framing: Framing,
    read_ahead: VecDeque<RawEvent>,
}

impl Stream {
    /// Without a position, the server begins with its oldest file.
    pub(super) async fn of_mariadb(mut session: Session, id: u32, after: Option<&GtidPosition>) -> Result<Self> {
        if let Some(position) = after {
            session.set("@slave_connect_state", position.to_string()).await?;
        }
        session.set("@mariadb_slave_capability", UNDERSTANDS_GTIDS).await?;
        let framing = Framing::new(Dialect::MariaDb, None, GtidSet::default());
        Self::open(session, BinlogStreamRequest::new(id), framing).await
    }

    pub(super) async fn of_mysql(mut session: Session, id: u32, after: &GtidPosition) -> Result<Self> {
        // These are the names from 8.0.26 on. Any checksum setting says that the reader can take them all.
        session.set("@source_heartbeat_period", HEARTBEAT.as_nanos() as u64).await?;
        session.set("@source_binlog_checksum", "NONE").await?;
        let purged = session.gtid_position("gtid_purged").await?.as_set().cloned().unwrap_or_default();
        let framing = Framing::new(Dialect::MySql, after.as_offset(), purged);
        let request = BinlogStreamRequest::new(id);
        let Some(place) = after.as_offset() else {
            return Self::open(
                session,
                request.with_gtid().with_gtid_set(after.as_set().map_or(Vec::new(), sids)),
                framing,
            )
            .await;
        };
        let name = place.file_name();
        Self::open(session, request.with_filename(name.as_bytes()).with_pos(place.offset.into()), framing).await
    }

    async fn open(mut session: Session, request: BinlogStreamRequest<'_>, framing: Framing) -> Result<Self> {
        session.set("@master_heartbeat_period", HEARTBEAT.as_nanos() as u64).await?;
        let events = within(SILENCE, session.0.get_binlog_stream(request.with_hostname(b"ddlgate"))).await?;
        let mut stream = Self { events, framing, read_ahead: VecDeque::new() };
        // A position that the server cannot serve shows only in place of the first event.
        let first = stream.receive().await?;
        stream.read_ahead.push_back(first);
        Ok(stream)
    }

    /// The server takes any offset, and reads whatever bytes are there as an event.
    pub(super) async fn begins_between_transactions(&mut self) -> Result<bool> {
        loop {
            let event = match self.receive().await {
                Err(Error::Database { code: code::BINLOG_UNAVAILABLE, .. }) => return Ok(false),
                event => event?,
            };
            let kind = event.header().event_type_raw();
            self.read_ahead.push_back(event);
            if kind != kind::FORMAT_DESCRIPTION {
                return Ok(kind::BETWEEN_TRANSACTIONS.contains(&kind));
            }
        }
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<RawEvent> {
        match self.read_ahead.pop_front() {
            Some(event) => Ok(event),
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Result<RawEvent> {
        loop {
            if let Some(event) = self.framing.pop() {
                return Ok(event);
            }
            let event = within(SILENCE, async { self.events.next().await.transpose() }).await.map_err(explained)?;
            self.framing.push(event.ok_or_else(|| Error::Disconnected("the source ended the stream".into()))?);
        }
    }
}

/// MySQL gives one code to whatever ends a stream. The names of its settings are the same in every language.
fn explained(error: Error) -> Error {
    match error {
        Error::Database { code: code::BINLOG_UNAVAILABLE, message, .. }
            if message.contains("GTID_MODE") || message.contains("AUTO_POSITION") =>
        {
            Error::Unsuitable(format!("{}; start a new feed with --from now ({message})", Unreadable::GtidMode))
        }
        other => other,
    }
}

fn sids(set: &GtidSet) -> Vec<Sid<'static>> {
    let sids = set.by_series().map(|(series, numbers)| {
        let ranges = numbers.iter().map(|range| GnoInterval::new(range.start, range.end));
        let sid = Sid::new(series.server.into_bytes()).with_intervals(ranges.collect());
        // The only tag of a series that the driver refuses is the empty one.
        Tag::new(series.tag).into_iter().fold(sid, Sid::with_tag)
    });
    sids.collect()
}
