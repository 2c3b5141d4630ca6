//! Binlog events, short of their rows.
//!
//! An [`Unpacker`] checks and inflates what the server sends, and [`Framing`] adds to each event what only its
//! neighbours can tell. [`Event::decode`] then says what such a [`RawEvent`] is.

mod bytes;
mod ddl;
mod framing;
mod query;
mod server_written;
mod unpack;

use self::framing::Opening;
pub use self::{
    bytes::Bytes,
    ddl::{Ddl, Flaw, STRAY},
    framing::{Framing, RawEvent},
    query::Query,
    unpack::Unpacker,
};
use crate::{
    GtidPosition, Unreadable,
    gtid::{DomainGtid, Gtid},
};

/// What an event is, as far as the order of a log goes.
pub enum Event<'a> {
    /// The first event of a file. `restarted` names the server if its start is what opened the file.
    FormatDescription {
        /// The server's id, if its start opened the file.
        restarted: Option<u32>,
        /// Of the server that wrote the file, as `SELECT VERSION()` prints it.
        version: &'a [u8],
    },
    /// What the log held before this file.
    FileBegins(GtidPosition),
    /// The first event of a transaction.
    TransactionBegins(TransactionHeader),
    /// A statement.
    Query(Query<'a>),
    /// The end of a transaction that commits.
    Commits {
        /// The storage engine's id for it.
        xid: Option<u64>,
    },
    /// The end of the first half of an XA transaction.
    Prepares,
    /// Something that a transaction holds.
    Content(Content),
    /// A heartbeat, a rotation or the like, which changes nothing.
    Housekeeping,
}

/// The kinds of event within a transaction that are no statements.
#[derive(Debug, Clone, Copy)]
pub enum Content {
    /// The table and the column types of the rows that follow.
    TableMap,
    /// Written, updated or deleted rows.
    Rows,
    /// A piece of a rows event that was too large to send, from MariaDB 12.3 on.
    Fragment,
    /// A LOAD DATA that is logged as a statement.
    LoadData,
    /// The values and data that a statement needs, or its text as a comment.
    Context,
}

/// What the first event of a transaction says of it.
#[derive(Debug, Clone)]
pub struct TransactionHeader {
    /// Without GTIDs it stands in for the real one, which [`RawEvent::name_of_ended`] gives, and lies beyond it.
    pub gtid: Gtid,
    /// The id of the server on which it ran first.
    pub origin: u32,
    /// The transaction ends with its one statement, and has no commit.
    pub standalone: bool,
    /// Which phase of a two-phase ALTER it is, if any.
    pub phase: Option<Phase>,
    /// Names the XA transaction that this one prepares or, if it is standalone, ends.
    pub xa: Option<Vec<u8>>,
}

/// The phases of a two-phase ALTER. An end names its start by the sequence number within its own domain.
#[derive(Debug, Clone, Copy)]
pub enum Phase {
    /// The ALTER begins.
    Start,
    /// It takes effect.
    Commit {
        /// The sequence number of its start.
        start_sequence: u64,
    },
    /// It is given up.
    Rollback {
        /// The sequence number of its start.
        start_sequence: u64,
    },
}

/// The numbers of the kinds of event, under the servers' own names.
#[allow(missing_docs, reason = "each is named as in the servers' source")]
pub mod kind {
    pub const QUERY: u8 = 2;
    pub const STOP: u8 = 3;
    pub const ROTATE: u8 = 4;
    pub const FORMAT_DESCRIPTION: u8 = 15;
    pub const XID: u8 = 16;
    pub const EXECUTE_LOAD_QUERY: u8 = 18;
    pub const TABLE_MAP: u8 = 19;
    pub const INCIDENT: u8 = 26;
    pub const HEARTBEAT: u8 = 27;
    pub const ROWS_QUERY: u8 = 29;
    pub const MYSQL_GTID: u8 = 33;
    pub const ANONYMOUS_GTID: u8 = 34;
    pub const PREVIOUS_GTIDS: u8 = 35;
    pub const VIEW_CHANGE: u8 = 37;
    pub const XA_PREPARE: u8 = 38;
    pub const TRANSACTION_PAYLOAD: u8 = 40;
    pub const HEARTBEAT_V2: u8 = 41;
    pub const TAGGED_GTID: u8 = 42;
    pub const ANNOTATE_ROWS: u8 = 160;
    pub const BINLOG_CHECKPOINT: u8 = 161;
    pub const GTID: u8 = 162;
    pub const GTID_LIST: u8 = 163;
    pub const START_ENCRYPTION: u8 = 164;
    pub const COMPRESSED_QUERY: u8 = 165;
    pub const PARTIAL_ROW_DATA: u8 = 172;

    /// INTVAR, RAND and USER_VAR.
    pub const STATEMENT_VALUES: [u8; 3] = [5, 13, 14];
    /// APPEND_BLOCK, DELETE_FILE and BEGIN_LOAD_QUERY.
    pub const LOAD_DATA: [u8; 3] = [9, 11, 17];
    /// Write, update and delete in two versions, plain and compressed, and MySQL's update of parts of JSON values.
    pub const ROWS: [u8; 13] = [23, 24, 25, 30, 31, 32, 39, 166, 167, 168, 169, 170, 171];
    /// What can follow the end of a transaction in MySQL's stream.
    pub const BETWEEN_TRANSACTIONS: [u8; 9] =
        [STOP, ROTATE, INCIDENT, HEARTBEAT, HEARTBEAT_V2, MYSQL_GTID, ANONYMOUS_GTID, TAGGED_GTID, PREVIOUS_GTIDS];
}

impl<'a> Event<'a> {
    /// Says what an event is. It fails for one that is damaged or of an unknown kind, and for an incident.
    pub fn decode(raw: &'a RawEvent) -> Result<Self, Unreadable> {
        let (header, mut body) = (raw.header(), Bytes(raw.data()));
        let kind = header.event_type_raw();
        match raw.opens.as_ref().map_err(Clone::clone)?.as_deref() {
            Some(Opening::File(before)) => return Ok(Self::FileBegins(before.clone())),
            Some(Opening::Group(header)) => return Ok(Self::TransactionBegins(header.clone())),
            None => {}
        }
        Ok(match kind {
            _ if raw.is_made_up() => Self::Housekeeping,
            kind::FORMAT_DESCRIPTION => {
                let (_binlog_version, padded) = (body.u16()?, body.take(50)?);
                let version = padded.split(|byte| *byte == 0).next().unwrap_or_default();
                Self::FormatDescription { restarted: (body.u32()? != 0).then_some(header.server_id()), version }
            }
            kind::GTID_LIST => Self::FileBegins(gtid_list(body)?),
            kind::GTID => Self::TransactionBegins(group_header(body, header.server_id())?),
            kind::QUERY => Self::Query(Query::decode(body, &header, raw.dialect, false)?),
            kind::COMPRESSED_QUERY => Self::Query(Query::decode(body, &header, raw.dialect, true)?),
            kind::XID => Self::Commits { xid: Some(body.u64()?) },
            // MySQL logs XA COMMIT … ONE PHASE in this way too.
            kind::XA_PREPARE if body.u8()? != 0 => Self::Commits { xid: None },
            kind::XA_PREPARE => Self::Prepares,
            kind::STOP | kind::ROTATE | kind::BINLOG_CHECKPOINT => Self::Housekeeping,
            kind::INCIDENT => return Err(Unreadable::Incident),
            kind::EXECUTE_LOAD_QUERY => Self::Content(Content::LoadData),
            kind::TABLE_MAP => Self::Content(Content::TableMap),
            kind::PARTIAL_ROW_DATA => Self::Content(Content::Fragment),
            // The events of a compressed transaction follow it one by one.
            kind::ANNOTATE_ROWS | kind::ROWS_QUERY | kind::VIEW_CHANGE | kind::TRANSACTION_PAYLOAD => {
                Self::Content(Content::Context)
            }
            _ if kind::ROWS.contains(&kind) => Self::Content(Content::Rows),
            _ if kind::STATEMENT_VALUES.contains(&kind) || kind::LOAD_DATA.contains(&kind) => {
                Self::Content(Content::Context)
            }
            _ if raw.is_ignorable() => Self::Housekeeping,
            _ => return Err(Unreadable::UnknownType(kind)),
        })
    }
}

/// The list has the last GTID of each server in each domain.
fn gtid_list(mut body: Bytes) -> Result<GtidPosition, Unreadable> {
    const COUNT_BITS: u32 = (1 << 28) - 1;
    let mut position = GtidPosition::default();
    for _ in 0..body.u32()? & COUNT_BITS {
        position.raise_to(DomainGtid { domain: body.u32()?, server: body.u32()?, sequence: body.u64()? })?;
    }
    Ok(position)
}

fn group_header(mut body: Bytes, server: u32) -> Result<TransactionHeader, Unreadable> {
    const STANDALONE: u8 = 0x01;
    const HAS_COMMIT_ID: u8 = 0x02;
    const HAS_XID: u8 = 0xC0;
    const EXTRA_HAS_ENGINES: u8 = 0x01;
    const EXTRA_START: u8 = 0x02;
    const EXTRA_COMMIT: u8 = 0x04;
    const EXTRA_ROLLBACK: u8 = 0x08;

    let gtid = DomainGtid { sequence: body.u64()?, domain: body.u32()?, server };
    if gtid.sequence == 0 {
        return Err(Unreadable::GtidOutOfOrder(gtid.to_string()));
    }
    let flags = body.u8()?;
    if flags & HAS_COMMIT_ID != 0 {
        body.u64()?;
    }
    let mut xa = None;
    if flags & HAS_XID != 0 {
        let format_and_lengths = body.take(6)?;
        let length = usize::from(format_and_lengths[4]) + usize::from(format_and_lengths[5]);
        // The server tells XA transactions apart without their format.
        xa = Some([&format_and_lengths[4..], body.take(length)?].concat());
    }
    // The extra flags are left out where none is set.
    let extra = body.u8().unwrap_or(0);
    if extra & EXTRA_HAS_ENGINES != 0 {
        body.u8()?;
    }
    let phase = match extra & (EXTRA_START | EXTRA_COMMIT | EXTRA_ROLLBACK) {
        0 => None,
        EXTRA_START => Some(Phase::Start),
        EXTRA_COMMIT => Some(Phase::Commit { start_sequence: body.u64()? }),
        EXTRA_ROLLBACK => Some(Phase::Rollback { start_sequence: body.u64()? }),
        _ => return Err(Unreadable::Malformed),
    };
    Ok(TransactionHeader { gtid: gtid.into(), origin: server, standalone: flags & STANDALONE != 0, phase, xa })
}
