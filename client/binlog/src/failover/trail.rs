//! What a reader must remember beside its position to know the same log again, and its successor.

use std::{fmt, str::FromStr};

use super::{
    landmark::{Landmark, Landmarks},
    lineage::Lineage,
    order::Order,
};
use crate::{
    GtidPosition, InvalidGtid,
    event::{RawEvent, TransactionHeader},
    gtid::{DomainGtid, Gtid},
};

/// They are part of every resume token.
const MOST_EARLIER_WRITERS: usize = 200;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Trail {
    /// The id of the server whose log was read.
    pub source: Option<u32>,
    /// Another server that has since written in that one's place.
    pub heir: Option<u32>,
    /// The last GTID of each server that no longer has the last word in its domain. Oldest first.
    earlier: Vec<DomainGtid>,
    order: Order,
    /// When the last transaction ran, which replicas log unchanged.
    pub time: Option<u32>,
    pub landmark: Option<Landmark>,
}

impl Trail {
    pub fn lineage(&self, at: &GtidPosition) -> Lineage {
        Lineage::new(at.clone(), self.earlier.iter().copied().filter(|gtid| at.contains(*gtid)))
    }

    /// For reading on from `at` in the log of a server that has all that came before.
    pub fn moved_to(&self, id: u32, log: &Lineage, at: &GtidPosition) -> Self {
        let mut trail = self.clone();
        if trail.source.replace(id) != Some(id) {
            (trail.heir, trail.landmark) = (None, None);
        }
        trail.learn_writers(log, at);
        trail
    }

    /// Where a feed that stands `at` must go back to, if only `kept` is left of it.
    pub fn last_place_within(&self, at: &GtidPosition, kept: &GtidPosition) -> Option<GtidPosition> {
        self.order.last_place_within(at, kept)
    }

    pub fn wound_back_to(&self, id: u32, log: &Lineage, to: &GtidPosition) -> Self {
        let earlier = self.earlier.iter().copied().filter(|gtid| to.contains(*gtid)).collect();
        Self { earlier, ..Self::default() }.moved_to(id, log, to)
    }

    pub(super) fn learn_writers(&mut self, log: &Lineage, at: &GtidPosition) {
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

/// Keeps a trail up to date.
#[derive(Default)]
pub struct Tracker {
    trail: Trail,
    landmarks: Landmarks,
}

impl Tracker {
    pub fn new(trail: Trail) -> Self {
        Self { landmarks: Landmarks::new(trail.landmark), trail }
    }

    pub fn trail(&self) -> Trail {
        Trail { landmark: self.landmarks.last(), ..self.trail.clone() }
    }

    pub fn landmark(&self) -> Option<Landmark> {
        self.landmarks.last()
    }

    /// Takes every event of the stream.
    pub fn see(&mut self, event: &RawEvent) {
        self.landmarks.see(event);
    }

    /// Takes the end of each transaction, and the position before it. Returns the server that it replaces as the writer
    /// of its domain, unless that is the one being read, whose own log tells what became of its ALTERs.
    pub fn pass(&mut self, before: &GtidPosition, group: &TransactionHeader, end: &RawEvent) -> Option<u32> {
        let trail = &mut self.trail;
        self.landmarks.mark();
        trail.order.pass(before, group.gtid);
        // A replica logs the end of an ALTER when it gets there.
        trail.time = group.phase.is_none().then(|| end.header().timestamp());
        let heir = Some(group.origin).filter(|origin| trail.source != Some(*origin));
        let Gtid::MariaDb(gtid) = group.gtid else {
            trail.heir = heir;
            return None;
        };
        let replaced = before.gtids().find(|last| last.domain == gtid.domain && last.server != gtid.server)?;
        trail.add_earlier(replaced);
        if [trail.source, trail.heir].contains(&Some(replaced.server)) {
            trail.heir = heir;
        }
        Some(replaced.server).filter(|server| trail.source != Some(*server))
    }
}

impl fmt::Display for Trail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let earlier = self.earlier.iter().map(DomainGtid::to_string).collect::<Vec<_>>().join(",");
        let fields = [
            self.source.map(|id| format!("source={id}")),
            self.heir.map(|id| format!("heir={id}")),
            (!earlier.is_empty()).then(|| format!("earlier={earlier}")),
            (self.order != Order::default()).then(|| format!("order={}", self.order)),
            self.time.map(|time| format!("time={time}")),
            self.landmark.map(|landmark| format!("landmark={landmark}")),
        ];
        f.write_str(&fields.into_iter().flatten().collect::<Vec<_>>().join(";"))
    }
}

impl FromStr for Trail {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        // It comes last, since a file's name can hold anything.
        let (fields, landmark) =
            text.split_once("landmark=").map_or((text, None), |(fields, rest)| (fields, Some(rest)));
        let mut trail = Self { landmark: landmark.map(str::parse).transpose()?, ..Self::default() };
        for (name, value) in fields.split(';').filter_map(|field| field.split_once('=')) {
            let number = || value.parse().map(Some).map_err(|_| InvalidGtid::Malformed);
            match name {
                "source" => trail.source = number()?,
                "heir" => trail.heir = number()?,
                "order" => trail.order = value.parse()?,
                "time" => trail.time = number()?,
                "earlier" => trail.earlier = value.split(',').map(str::parse).collect::<Result<_, _>>()?,
                _ => {}
            }
        }
        Ok(trail)
    }
}
