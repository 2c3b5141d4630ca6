//! Finds where each transaction of a stream begins and ends, and keeps the position. It does no I/O.

use crate::{
    GtidPosition, Unreadable,
    event::{Content, Event, Query, RawEvent, TransactionHeader, kind},
    gtid::Gtid,
};

/// Gathers a stream's events into transactions. Every reader of a log goes through it, so that all agree on what a
/// transaction is and on its position.
///
/// Give [`read`](Self::read) each event in turn. It hands each [`Part`] to a closure, which keeps what it needs in the
/// transaction's body, a `B`. When the transaction is whole, the position moves and the body comes back. The position
/// never moves past an event that was refused, unless [`pass_over`](Self::pass_over) is then called with it.
pub struct Assembler<B> {
    /// The end of the last whole transaction.
    at: GtidPosition,
    /// It trails `at` by `last`, since a copy of a large GTID set for each transaction would be slow.
    before_last: GtidPosition,
    last: Option<Gtid>,
    open: Option<(TransactionHeader, B)>,
    /// The server whose start opened the file at hand, until that file has said what came before it.
    restarted: Option<u32>,
    /// After an event that could not be read, all is passed over up to the next transaction that can.
    is_passing: bool,
}

/// What an event means to a reader.
pub enum Part<'a, B> {
    /// The first event of a file, with the version of the server that wrote it.
    Format(&'a [u8]),
    /// What the log held before this file, and the server whose start opened the file, if one did.
    FileBegins(GtidPosition, Option<u32>),
    /// Something within a transaction, with that transaction's header and body.
    Within(&'a TransactionHeader, &'a mut B, Piece<'a>),
}

/// A piece of a transaction.
pub enum Piece<'a> {
    /// Its beginning. The body is new.
    Begin,
    /// A statement, other than those with which the server opens and closes a transaction.
    Statement(&'a Query<'a>),
    /// A table map, rows, or what a statement needs.
    Content(Content),
    /// Its end. An error keeps the position from moving.
    End,
}

/// How a transaction ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// It committed, with the storage engine's id for it if there is one.
    Commit(Option<u64>),
    /// It rolled back, and was logged for what could not be undone.
    Rollback,
    /// It is the first half of an XA transaction.
    Prepare,
    /// It commits an XA transaction that was prepared earlier.
    XaCommit,
    /// It could not be read, and was passed over. Its GTID still counts.
    Passed,
    /// It is no transaction. The end of a log that goes by offsets moves with each new file, written to or not.
    NewFile,
}

/// A whole transaction.
pub struct Assembled<B> {
    /// Its name. Without GTIDs that is the offset of its end.
    pub gtid: Gtid,
    /// What its first event said.
    pub header: TransactionHeader,
    /// How it ended.
    pub ending: Ending,
    /// What the reader kept of it.
    pub body: B,
}

impl<B: Default> Assembler<B> {
    /// For a stream that begins after this position.
    pub fn new(after: GtidPosition) -> Self {
        Self { at: after.clone(), before_last: after, last: None, open: None, restarted: None, is_passing: false }
    }

    /// The end of the last whole transaction.
    pub fn at(&self) -> &GtidPosition {
        &self.at
    }

    /// The position before the last whole transaction, if there was one.
    pub fn before_last(&self) -> Option<&GtidPosition> {
        self.last.map(|_| &self.before_last)
    }

    /// Drops the transaction at hand. A new connection sends it again, if it survived.
    pub fn forget_unfinished(&mut self) {
        (self.open, self.restarted) = (None, None);
    }

    /// Goes back to before the last whole transaction, since the next server may have another in its place.
    pub fn take_back(&mut self) {
        (self.at, self.last) = (self.before_last.clone(), None);
    }

    /// Takes the next event, and returns the transaction that it completes. `take` also gets the position so far.
    pub fn read<E: From<Unreadable>>(
        &mut self,
        raw: &RawEvent,
        mut take: impl FnMut(Part<B>, &GtidPosition) -> Result<(), E>,
    ) -> Result<Option<Assembled<B>>, E> {
        let event = match Event::decode(raw).and_then(|event| self.ensure_in_place(&event).map(|()| event)) {
            Err(_) if self.is_passing => return Ok(None),
            event => event?,
        };
        let at = &self.at;
        let ending = match (event, &mut self.open) {
            (Event::FormatDescription { restarted, version }, open) => {
                // The server died while it wrote the transaction at hand, and rolled it back.
                open.take_if(|_| restarted.is_some());
                self.restarted = restarted;
                return take(Part::Format(version), at).map(|()| None);
            }
            (Event::FileBegins(before), open) => {
                take(Part::FileBegins(before, self.restarted.take()), at)?;
                let end = raw.end.map(Gtid::Anonymous).filter(|end| open.is_none() && !at.contains(*end));
                let Some(gtid) = end else { return Ok(None) };
                let header = TransactionHeader { gtid, origin: 0, standalone: true, phase: None, xa: None };
                *open = Some((header, B::default()));
                return Ok(self.finish(raw, Ending::NewFile)?);
            }
            (Event::TransactionBegins(header), open) => {
                let (header, body) = open.insert((header, B::default()));
                self.is_passing = false;
                return take(Part::Within(header, body, Piece::Begin), at).map(|()| None);
            }
            (Event::Housekeeping, _) | (_, None) => return Ok(None),
            (Event::Content(content), Some((header, body))) => {
                return take(Part::Within(header, body, Piece::Content(content)), at).map(|()| None);
            }
            (Event::Prepares, _) => Ending::Prepare,
            (Event::Commits { xid }, _) => Ending::Commit(xid),
            (Event::Query(query), Some((header, body))) => {
                // The server writes the statements that steer a transaction itself, always in the same way.
                let xa_verb = query.text.strip_prefix(b"XA ").filter(|_| header.xa.is_some());
                match (&*query.text, xa_verb) {
                    (b"COMMIT", _) => Ending::Commit(None),
                    (b"ROLLBACK", _) => Ending::Rollback,
                    (_, Some(verb)) if verb.starts_with(b"ROLLBACK") => Ending::Rollback,
                    (_, Some(verb)) if verb.starts_with(b"COMMIT") => Ending::XaCommit,
                    (text, _) => {
                        if xa_verb.is_none() && text != b"BEGIN" {
                            take(Part::Within(header, body, Piece::Statement(&query)), at)?;
                        }
                        if !header.standalone {
                            return Ok(None);
                        }
                        Ending::Commit(None)
                    }
                }
            }
        };
        if let Some((header, body)) = &mut self.open {
            take(Part::Within(header, body, Piece::End), at)?;
        }
        Ok(self.finish(raw, ending)?)
    }

    /// Gives up the transaction at hand, after an event that could not be read, and returns it if it has a position.
    /// That event may itself be sound, and only have come too early, so give it to [`read`](Self::read) once more.
    pub fn pass_over(&mut self, raw: &RawEvent) -> Result<Option<Assembled<B>>, Unreadable> {
        self.is_passing = true;
        // Without GTIDs a transaction goes by its end, which only an incident is sure to be.
        self.open.take_if(|_| raw.end.is_some() && raw.header().event_type_raw() != kind::INCIDENT);
        self.finish(raw, Ending::Passed)
    }

    fn ensure_in_place(&self, event: &Event) -> Result<(), Unreadable> {
        let misplaced = |what| Err(Unreadable::Misplaced(what));
        match (event, &self.open) {
            (Event::FormatDescription { .. } | Event::FileBegins(_) | Event::Housekeeping, _) => Ok(()),
            (Event::TransactionBegins(_), Some(_)) => misplaced("a transaction begins before the last one has ended"),
            (Event::TransactionBegins(_), None) if self.restarted.is_some() => misplaced("a file has no GTID list"),
            (Event::TransactionBegins(header), None) if self.at.contains(header.gtid) => {
                Err(Unreadable::GtidOutOfOrder(header.gtid.to_string()))
            }
            (Event::TransactionBegins(_), None) | (_, Some(_)) => Ok(()),
            (_, None) => misplaced("a change has no GTID"),
        }
    }

    fn finish(&mut self, raw: &RawEvent, ending: Ending) -> Result<Option<Assembled<B>>, Unreadable> {
        let Some((header, body)) = self.open.take() else { return Ok(None) };
        let gtid = raw.name_of_ended(&header);
        self.at.raise_to(gtid)?;
        if let Some(previous) = self.last.replace(gtid) {
            self.before_last.raise_to(previous)?;
        }
        Ok(Some(Assembled { gtid, header, ending, body }))
    }
}
