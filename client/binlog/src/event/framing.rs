//! Gives each event what only its neighbours can tell, so that MySQL's log reads like MariaDB's. It does no I/O.
//!
//! MariaDB's GTID event says whether a commit will follow, and names an XA transaction. MySQL leaves both to the
//! transaction's first statement, so its GTID event is held back until that has come.

use std::{collections::VecDeque, ops::Deref};

use ddlgate_sql::Dialect;
use uuid::Uuid;

use super::{Bytes, Query, TransactionHeader, kind, unpack::Unpacked};
use crate::{
    GtidPosition, Unreadable,
    gtid::{FileOffset, Gtid, GtidSet, Tsid},
};

/// An event's bytes, with what its neighbours have told about it.
pub struct RawEvent {
    event: Unpacked,
    /// The kind of server that wrote it.
    pub dialect: Dialect,
    /// Where it ends, in a log that is read by offsets. All of a compressed transaction's events end together.
    pub end: Option<FileOffset>,
    pub(super) opens: Result<Option<Box<Opening>>, Unreadable>,
}

pub(super) enum Opening {
    File(GtidPosition),
    Group(TransactionHeader),
}

impl RawEvent {
    /// The name of the transaction that this event ends. One without a GTID has only now got it.
    pub fn name_of_ended(&self, header: &TransactionHeader) -> Gtid {
        self.end.map_or(header.gtid, Gtid::Anonymous)
    }
}

impl Deref for RawEvent {
    type Target = Unpacked;

    fn deref(&self) -> &Unpacked {
        &self.event
    }
}

/// Takes a stream's events through [`push`](Self::push), and gives them back in order through [`pop`](Self::pop).
pub struct Framing {
    dialect: Dialect,
    /// `None` in a log that is read by GTIDs.
    offset: Option<FileOffset>,
    /// What MySQL has executed and no file holds. A file's own list lacks those that came with a backup.
    purged: GtidSet,
    has_seen_a_format: bool,
    has_seen_a_group: bool,
    events: VecDeque<RawEvent>,
    /// The index of the event that is held back, with all that follows it.
    held_from: Option<usize>,
}

impl Framing {
    /// For a stream that is read by offsets from `offset` on, or else by GTIDs. `purged` is MySQL's `gtid_purged`.
    pub fn new(dialect: Dialect, offset: Option<FileOffset>, purged: GtidSet) -> Self {
        Self {
            dialect,
            offset,
            purged,
            has_seen_a_format: false,
            has_seen_a_group: false,
            events: VecDeque::new(),
            held_from: None,
        }
    }

    pub(crate) fn counts_by_offsets(&self) -> bool {
        self.offset.is_some()
    }

    /// The next event, unless it must wait for a later one.
    pub fn pop(&mut self) -> Option<RawEvent> {
        if let Some(index) = &mut self.held_from {
            *index = index.checked_sub(1)?;
        }
        self.events.pop_front()
    }

    /// What is wrong with an event comes out when it is decoded, after all that came before it.
    pub fn push(&mut self, event: Result<Unpacked, Unreadable>) {
        let opens = match &event {
            Ok(event) if self.dialect == Dialect::MariaDb => {
                self.sift_incidents(event);
                Ok(None)
            }
            Ok(event) => self.take_in(event),
            Err(problem) => Err(problem.clone()),
        };
        let event = event.unwrap_or_default();
        if opens.is_err() {
            self.held_from = None;
        }
        let opens = opens.map(|opening| opening.map(Box::new));
        self.events.push_back(RawEvent { event, dialect: self.dialect, end: self.offset, opens });
    }

    /// MariaDB leaves out the transactions before the position that was asked for, and marks their end with a GTID list
    /// that it makes up. An incident is part of no transaction, so it sends that all the same. One that comes before the
    /// first transaction is therefore held back until the next event shows on which side of the position it lies.
    fn sift_incidents(&mut self, event: &Unpacked) {
        match event.header().event_type_raw() {
            kind::INCIDENT if !self.has_seen_a_group => self.held_from = self.held_from.or(Some(self.events.len())),
            kind::GTID_LIST if event.is_made_up() => self.events.truncate(self.held_from.take().unwrap_or(usize::MAX)),
            kind::BINLOG_CHECKPOINT => {}
            kind => (self.held_from, self.has_seen_a_group) = (None, self.has_seen_a_group || kind == kind::GTID),
        }
    }

    fn take_in(&mut self, event: &Unpacked) -> Result<Option<Opening>, Unreadable> {
        self.follow_offset(event)?;
        let kind = event.header().event_type_raw();
        let precedes_a_statement = kind::STATEMENT_VALUES.contains(&kind)
            || event.is_ignorable() && !kind::BETWEEN_TRANSACTIONS.contains(&kind)
            || matches!(kind, kind::TRANSACTION_PAYLOAD | kind::HEARTBEAT | kind::HEARTBEAT_V2);
        if let Some(index) = self.held_from.take_if(|_| !precedes_a_statement)
            && kind == kind::QUERY
            && let Ok(Some(opening)) = &mut self.events[index].opens
            && let Opening::Group(header) = &mut **opening
        {
            let text = Query::decode(Bytes(event.data()), &event.header(), self.dialect, false)?.text;
            header.standalone = *text != *b"BEGIN" && !text.starts_with(b"XA START ");
            header.xa = xa_name(&text).map(<[u8]>::to_vec);
        }
        let gtid = match (kind, self.offset) {
            (kind::PREVIOUS_GTIDS, Some(offset)) => return Ok(Some(Opening::File(offset.into()))),
            (kind::PREVIOUS_GTIDS, None) => {
                let mut before = gtid_set(Bytes(event.data()))?;
                before.add(&self.purged);
                return Ok(Some(Opening::File(before.try_into()?)));
            }
            // It goes by its end even if it has a GTID. That is not known yet, and lies at or before the file's.
            (kind::ANONYMOUS_GTID | kind::MYSQL_GTID | kind::TAGGED_GTID, Some(offset)) => {
                Gtid::Anonymous(offset.at(u32::MAX))
            }
            (kind::MYSQL_GTID, None) => untagged_gtid(Bytes(event.data()))?,
            (kind::TAGGED_GTID, None) => tagged_gtid(Bytes(event.data()))?,
            (kind::ANONYMOUS_GTID, None) => return Err(Unreadable::GtidMode),
            _ => return Ok(None),
        };
        self.held_from = Some(self.events.len());
        let origin = event.header().server_id();
        Ok(Some(Opening::Group(TransactionHeader { gtid, origin, standalone: false, phase: None, xa: None })))
    }

    fn follow_offset(&mut self, event: &Unpacked) -> Result<(), Unreadable> {
        let (Some(reached), header) = (&mut self.offset, event.header()) else { return Ok(()) };
        match header.event_type_raw() {
            // The server makes one up before each file. The first is for the file that was asked for.
            kind::ROTATE if event.is_made_up() => {
                if self.has_seen_a_format {
                    let name = event.data().get(8..).and_then(|name| str::from_utf8(name).ok());
                    *reached = FileOffset::beginning_of(name.ok_or(Unreadable::Malformed)?)?;
                }
            }
            kind::FORMAT_DESCRIPTION => self.has_seen_a_format = true,
            _ if event.is_made_up() || event.was_compressed => {}
            _ if header.log_pos() <= reached.offset => return Err(Unreadable::FileTooLarge),
            _ => reached.offset = header.log_pos(),
        }
        Ok(())
    }
}

/// From `XA START X'78',X'',1` and the like. The server tells XA transactions apart without the format at the end.
fn xa_name(statement: &[u8]) -> Option<&[u8]> {
    let name =
        ["XA START ", "XA COMMIT ", "XA ROLLBACK "].iter().find_map(|verb| statement.strip_prefix(verb.as_bytes()))?;
    Some(&name[..memchr::memrchr(b',', name)?])
}

fn numbered(tsid: Tsid, number: u64) -> Result<Gtid, Unreadable> {
    if Tsid::NUMBERS.contains(&number) { Ok(Gtid::MySql(tsid, number)) } else { Err(Unreadable::Malformed) }
}

fn uuid(body: &mut Bytes) -> Result<Uuid, Unreadable> {
    Uuid::from_slice(body.take(16)?).map_err(|_| Unreadable::Malformed)
}

fn untagged_gtid(mut body: Bytes) -> Result<Gtid, Unreadable> {
    let (_flags, server) = (body.u8()?, uuid(&mut body)?);
    numbered(Tsid { server, tag: "" }, body.u64()?)
}

/// Each field follows its own number, and all numbers have a variable length. Those that matter here come first.
fn tagged_gtid(mut body: Bytes) -> Result<Gtid, Unreadable> {
    let (_version, _length, _last_required_field) = (varying(&mut body)?, varying(&mut body)?, varying(&mut body)?);
    let field = |body: &mut Bytes, id| if varying(body)? == id { Ok(()) } else { Err(Unreadable::Malformed) };
    field(&mut body, 0)?;
    let _flags = varying(&mut body)?;
    field(&mut body, 1)?;
    let mut server = [0; 16];
    for byte in &mut server {
        *byte = varying(&mut body)?.try_into().map_err(|_| Unreadable::Malformed)?;
    }
    field(&mut body, 2)?;
    // The lowest bit is a sign.
    let number = varying(&mut body)?.rotate_right(1);
    field(&mut body, 3)?;
    numbered(Tsid::new(Uuid::from_bytes(server), tag(&mut body)?)?, number)
}

fn gtid_set(mut body: Bytes) -> Result<GtidSet, Unreadable> {
    let head = body.u64()?;
    let (has_tags, count) = match head >> 56 {
        0 => (false, head),
        1 => (true, head << 8 >> 16),
        _ => return Err(Unreadable::Malformed),
    };
    let mut set = GtidSet::default();
    for _ in 0..count {
        let tsid = Tsid::new(uuid(&mut body)?, if has_tags { tag(&mut body)? } else { "" })?;
        for _ in 0..body.u64()? {
            set.insert(tsid, body.u64()?..body.u64()?);
        }
    }
    Ok(set)
}

fn tag<'a>(body: &mut Bytes<'a>) -> Result<&'a str, Unreadable> {
    let length = varying(body)?.try_into().map_err(|_| Unreadable::Malformed)?;
    str::from_utf8(body.take(length)?).map_err(|_| Unreadable::Malformed)
}

/// The first byte's run of low ones says how many bytes follow it.
fn varying(body: &mut Bytes) -> Result<u64, Unreadable> {
    match body.0.first().ok_or(Unreadable::Malformed)?.trailing_ones() as usize {
        8 => body.u8().and_then(|_| body.u64()),
        more => Ok(body.number(more + 1)? >> (more + 1)),
    }
}
