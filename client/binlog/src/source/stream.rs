//! The stream of a source's binary log.

use std::{collections::VecDeque, time::Duration};

use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{Refusal, code, wire::Wire};
use ddlgate_sql::Dialect;
use mysql_common::packets::{ComRegisterSlave, GnoInterval, Sid, Tag, binlog_request::BinlogRequest};
use tokio::task::coop::consume_budget;

use super::Prefetch;
use crate::{
    Error, GtidPosition, Result, Unreadable,
    event::{Framing, RawEvent, Unpacker, kind},
    gtid::{FileOffset, GtidSet},
};

const HEARTBEAT: Duration = Duration::from_secs(1);
/// With less, MariaDB replaces its GTID events by comments, and says nothing.
const UNDERSTANDS_GTIDS: u8 = 4;

/// The events of a binary log, as a server sends them to a replica.
pub struct Stream {
    wire: Wire,
    unpacker: Unpacker,
    pub(super) prefetch: Prefetch,
    framing: Framing,
    read_ahead: VecDeque<RawEvent>,
}

impl Stream {
    /// Without a position, the server begins with its oldest file.
    pub(super) async fn of_mariadb(mut wire: Wire, id: u32, after: Option<&GtidPosition>) -> Result<Self> {
        if let Some(position) = after {
            wire.set("@slave_connect_state", position.to_string()).await?;
        }
        Self::open(wire, BinlogRequest::new(id), Framing::new(Dialect::MariaDb, None, GtidSet::default())).await
    }

    pub(super) async fn of_mysql(wire: Wire, id: u32, after: &GtidPosition, purged: GtidSet) -> Result<Self> {
        let request = BinlogRequest::new(id);
        let request = match after.as_offset() {
            Some(place) => request.with_filename(place.file_name().into_bytes()).with_pos(place.offset),
            None => request.with_use_gtid(true).with_sids(after.as_set().map_or(Vec::new(), sids)),
        };
        Self::open(wire, request, Framing::new(Dialect::MySql, after.as_offset(), purged)).await
    }

    pub(super) async fn at(
        wire: Wire,
        id: u32,
        dialect: Dialect,
        place: FileOffset,
        by_offsets: bool,
        purged: GtidSet,
    ) -> Result<Self> {
        let request = BinlogRequest::new(id).with_filename(place.file_name().into_bytes()).with_pos(place.offset);
        Self::open(wire, request, Framing::new(dialect, by_offsets.then_some(place), purged)).await
    }

    /// After this long without an event or a heartbeat, the connection counts as lost.
    pub fn set_max_silence(&mut self, limit: Duration) {
        self.wire.max_silence = limit;
    }

    async fn open(mut wire: Wire, request: BinlogRequest<'_>, framing: Framing) -> Result<Self> {
        wire.set("@mariadb_slave_capability", UNDERSTANDS_GTIDS).await?;
        // MySQL has the second names from 8.0.26 on.
        for name in ["@master_heartbeat_period", "@source_heartbeat_period"] {
            wire.set(name, HEARTBEAT.as_nanos() as u64).await?;
        }
        // Any value says that the reader can take checksums. This one holds until the first file gives its own.
        for name in ["@master_binlog_checksum", "@source_binlog_checksum"] {
            wire.set(name, "NONE").await?;
        }
        wire.command(&ComRegisterSlave::new(request.server_id()).with_hostname(&b"ddlgate"[..])).await?;
        wire.expect_ok().await.map_err(|error| match error.into() {
            // The login has passed, although the server words this as if it had not.
            Error::Server(ServerError::Refused(Refusal {
                code: code::ACCESS_DENIED | code::PRIVILEGE_NEEDED, ..
            })) => Error::Server(ServerError::MissingPrivilege(
                "the user may not read the binary log; run GRANT REPLICATION SLAVE ON *.* for it".into(),
            )),
            other => other,
        })?;
        wire.command(&request.as_cmd()).await?;
        let mut stream = Self {
            wire,
            unpacker: Unpacker::default(),
            prefetch: Prefetch::default(),
            framing,
            read_ahead: VecDeque::new(),
        };
        // A position that the server cannot serve shows only in place of the first event.
        let first = stream.receive().await?;
        stream.read_ahead.push_back(first);
        Ok(stream)
    }

    /// The server takes any offset, and reads whatever bytes are there as an event.
    pub(super) async fn begins_between_transactions(&mut self) -> Result<bool> {
        loop {
            let event = match self.receive().await {
                Err(error) if error.is_unavailable() => return Ok(false),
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
        loop {
            if let Some(event) = self.prefetch.release().await? {
                return Ok(event);
            }
            let event = match self.read_ahead.pop_front() {
                Some(event) => event,
                None => self.receive().await?,
            };
            if let Some(event) = self.prefetch.pass(event) {
                return Ok(event);
            }
        }
    }

    async fn receive(&mut self) -> Result<RawEvent> {
        loop {
            if let Some(event) = self.framing.pop() {
                return Ok(event);
            }
            let event = if self.unpacker.is_inflating() {
                // A large transaction must not keep a signal waiting.
                consume_budget().await;
                self.unpacker.inflate()
            } else {
                self.unpacker.unpack(self.wire.event().await.map_err(|error| self.explained(error.into()))?)
            };
            self.framing.push(event);
        }
    }

    /// MySQL gives one code to whatever ends a stream. The names of its settings are the same in every language.
    fn explained(&self, error: Error) -> Error {
        match error {
            Error::Server(ServerError::Refused(Refusal { code: code::BINLOG_UNAVAILABLE, message, .. }))
                if message.contains("GTID_MODE") || message.contains("AUTO_POSITION") =>
            {
                match self.framing.counts_by_offsets() {
                    true => Error::GtidModeWithholds(message),
                    false => Error::OtherLog(format!(
                        "{}; start a new feed with --from now ({message})",
                        Unreadable::GtidMode
                    )),
                }
            }
            other => other,
        }
    }
}

fn sids(set: &GtidSet) -> Vec<Sid<'static>> {
    let sids = set.by_tsid().map(|(tsid, numbers)| {
        let ranges = numbers.iter().map(|range| GnoInterval::new(range.start, range.end));
        let sid = Sid::new(tsid.server.into_bytes()).with_intervals(ranges.collect());
        // The only tag of a TSID that the driver refuses is the empty one.
        Tag::new(tsid.tag).into_iter().fold(sid, Sid::with_tag)
    });
    sids.collect()
}
