//! What a reader must remember beside its position to know the same log again, and its successor.

use std::{fmt, str::FromStr};

use super::{
    executed::ExecutedGtids,
    fingerprint::{Fingerprint, Fingerprinter},
    interleaving::Interleaving,
};
use crate::{
    GtidPosition, InvalidGtid,
    event::{RawEvent, TransactionHeader},
    gtid::{DomainGtid, Gtid},
};

/// They are part of every resume token.
const MOST_EARLIER_WRITERS: usize = 200;

/// What a reader stores beside its position, by which it knows its log again and judges a server that takes over.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FailoverState {
    /// The id of the server whose log was read.
    pub source: Option<u32>,
    /// Another server that has since written in that one's place.
    pub promoted: Option<u32>,
    /// The last GTID of each server that no longer has the last word in its domain. Oldest first.
    earlier: Vec<DomainGtid>,
    interleaving: Interleaving,
    /// When the last transaction ran, which replicas log unchanged.
    pub time: Option<u32>,
    /// The last event that was read.
    pub fingerprint: Option<Fingerprint>,
}

impl FailoverState {
    /// All that a reader at this position has.
    pub fn executed(&self, at: &GtidPosition) -> ExecutedGtids {
        ExecutedGtids::new(at.clone(), self.earlier.iter().copied().filter(|gtid| at.contains(*gtid)))
    }

    /// For reading on from `at` in the log of a server that has all that came before.
    pub fn moved_to(&self, id: u32, log: &ExecutedGtids, at: &GtidPosition) -> Self {
        let mut failover = self.clone();
        if failover.source.replace(id) != Some(id) {
            (failover.promoted, failover.fingerprint) = (None, None);
        }
        failover.learn_writers(log, at);
        failover
    }

    /// Where a feed that stands `at` must go back to, if only `kept` is left of it.
    pub fn last_place_within(&self, at: &GtidPosition, kept: &GtidPosition) -> Option<GtidPosition> {
        self.interleaving.last_place_within(at, kept)
    }

    /// The state after a rewind to a position in the log of the server with this id.
    pub fn wound_back_to(&self, id: u32, log: &ExecutedGtids, to: &GtidPosition) -> Self {
        let earlier = self.earlier.iter().copied().filter(|gtid| to.contains(*gtid)).collect();
        Self { earlier, ..Self::default() }.moved_to(id, log, to)
    }

    pub(super) fn learn_writers(&mut self, log: &ExecutedGtids, at: &GtidPosition) {
        let is_earlier = |gtid: &DomainGtid| {
            at.gtids()
                .any(|last| last.domain == gtid.domain && last.server != gtid.server && last.sequence > gtid.sequence)
        };
        let mut gtids: Vec<DomainGtid> = log.gtids().filter(is_earlier).collect();
        gtids.sort_by_key(|gtid| gtid.sequence);
        gtids.into_iter().for_each(|gtid| self.add_earlier(gtid));
    }

    fn add_earlier(&mut self, gtid: DomainGtid) {
        self.earlier.retain(|known| (known.domain, known.server) != (gtid.domain, gtid.server));
        self.earlier.push(gtid);
        self.earlier.drain(..self.earlier.len().saturating_sub(MOST_EARLIER_WRITERS));
    }
}

/// Keeps a failover state up to date.
#[derive(Default)]
pub struct FailoverTracker {
    failover: FailoverState,
    fingerprinter: Fingerprinter,
}

impl FailoverTracker {
    /// For a stream that goes on from this state.
    pub fn new(failover: FailoverState) -> Self {
        Self { fingerprinter: Fingerprinter::new(failover.fingerprint), failover }
    }

    /// The state after the last whole transaction.
    pub fn failover(&self) -> FailoverState {
        FailoverState { fingerprint: self.fingerprinter.last(), ..self.failover.clone() }
    }

    /// That of the last whole transaction, or else of the beginning of its file.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.fingerprinter.last()
    }

    /// Takes every event of the stream.
    pub fn see(&mut self, event: &RawEvent) {
        self.fingerprinter.see(event);
    }

    /// Takes the end of each transaction, and the position before it. Returns the server that it replaces as the writer
    /// of its domain, unless that is the one being read, whose own log tells what became of its ALTERs.
    pub fn pass(&mut self, before: &GtidPosition, group: &TransactionHeader, end: &RawEvent) -> Option<u32> {
        let failover = &mut self.failover;
        self.fingerprinter.mark();
        failover.interleaving.pass(before, group.gtid);
        // A replica logs the end of an ALTER when it gets there.
        failover.time = group.phase.is_none().then(|| end.header().timestamp());
        let promoted = Some(group.origin).filter(|origin| failover.source != Some(*origin));
        let Gtid::MariaDb(gtid) = group.gtid else {
            failover.promoted = promoted;
            return None;
        };
        let replaced = before.gtids().find(|last| last.domain == gtid.domain && last.server != gtid.server)?;
        failover.add_earlier(replaced);
        if [failover.source, failover.promoted].contains(&Some(replaced.server)) {
            failover.promoted = promoted;
        }
        Some(replaced.server).filter(|server| failover.source != Some(*server))
    }
}

impl fmt::Display for FailoverState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let earlier = self.earlier.iter().map(DomainGtid::to_string).collect::<Vec<_>>().join(",");
        let fields = [
            self.source.map(|id| format!("source={id}")),
            self.promoted.map(|id| format!("heir={id}")),
            (!earlier.is_empty()).then(|| format!("earlier={earlier}")),
            (self.interleaving != Interleaving::default()).then(|| format!("order={}", self.interleaving)),
            self.time.map(|time| format!("time={time}")),
            self.fingerprint.map(|fingerprint| format!("landmark={fingerprint}")),
        ];
        f.write_str(&fields.into_iter().flatten().collect::<Vec<_>>().join(";"))
    }
}

impl FromStr for FailoverState {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        // It comes last, since a file's name can hold anything.
        let (fields, fingerprint) =
            text.split_once("landmark=").map_or((text, None), |(fields, rest)| (fields, Some(rest)));
        let mut failover = Self { fingerprint: fingerprint.map(str::parse).transpose()?, ..Self::default() };
        for (name, value) in fields.split(';').filter_map(|field| field.split_once('=')) {
            let number = || value.parse().map(Some).map_err(|_| InvalidGtid::Malformed);
            match name {
                "source" => failover.source = number()?,
                "heir" => failover.promoted = number()?,
                "order" => failover.interleaving = value.parse()?,
                "time" => failover.time = number()?,
                "earlier" => failover.earlier = value.split(',').map(str::parse).collect::<Result<_, _>>()?,
                _ => {}
            }
        }
        Ok(failover)
    }
}
