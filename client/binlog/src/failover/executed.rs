//! Which transactions a log has, and who wrote them.
//!
//! A MySQL GTID set says both. A MariaDB position does not: 0-2-12 may or may not include 0-1-10. That takes the last
//! GTID of every server that ever wrote, as in `@@gtid_binlog_state`.

use std::{collections::BTreeMap, fmt};

use uuid::Uuid;

use crate::{
    GtidPosition,
    gtid::{DomainGtid, GtidSet},
};

/// What a server's own transactions go by: the id on MariaDB, and the UUID on MySQL.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    /// MariaDB's server id.
    Id(u32),
    /// MySQL's server UUID.
    Uuid(Uuid),
}

/// The transactions that a server or a reader has, with the last GTID of each server that wrote some.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExecutedGtids {
    /// The position after all of them.
    pub end: GtidPosition,
    /// The last sequence number, by domain and server.
    by_writer: BTreeMap<(u32, u32), u64>,
}

impl ExecutedGtids {
    /// `more` may hold several GTIDs of one domain, and may go beyond `end`.
    pub fn new(mut end: GtidPosition, more: impl IntoIterator<Item = DomainGtid>) -> Self {
        let mut by_writer = BTreeMap::new();
        for gtid in end.gtids().chain(more).collect::<Vec<_>>() {
            let last = by_writer.entry((gtid.domain, gtid.server)).or_default();
            *last = gtid.sequence.max(*last);
            // A GTID that no position can hold stops the reader when it gets there.
            let _ = end.raise_to(gtid);
        }
        Self { end, by_writer }
    }

    /// On MariaDB, the last GTID of each server in each domain.
    pub fn gtids(&self) -> impl Iterator<Item = DomainGtid> {
        self.by_writer.iter().map(|(&(domain, server), &sequence)| DomainGtid { domain, server, sequence })
    }

    fn has(&self, gtid: DomainGtid) -> bool {
        self.by_writer.get(&(gtid.domain, gtid.server)).is_some_and(|last| *last >= gtid.sequence)
    }

    /// Whether every transaction of the other is among these.
    pub fn has_all_of(&self, other: &Self) -> bool {
        self.end.contains_all(&other.end) && other.end.gtids().all(|gtid| self.has(gtid))
    }

    /// The end of what both have. Offsets have nothing in common with anything.
    pub fn common_with(&self, other: &Self) -> GtidPosition {
        if let Some((own, others)) = self.end.as_set().zip(other.end.as_set()) {
            let mut both = GtidSet::default();
            for (tsid, numbers) in own.by_tsid() {
                for (_, theirs) in others.by_tsid().filter(|(one, _)| *one == tsid) {
                    numbers.intersection(theirs).for_each(|range| both.insert(tsid, range));
                }
            }
            return both.try_into().unwrap_or_default();
        }
        let shared = self.gtids().filter_map(|gtid| {
            let theirs = other.by_writer.get(&(gtid.domain, gtid.server))?;
            Some(DomainGtid { sequence: gtid.sequence.min(*theirs), ..gtid })
        });
        Self::new(GtidPosition::default(), shared).end
    }

    /// Whether it has a transaction of this writer that `other` lacks.
    pub fn has_more_by(&self, writer: Writer, other: &Self) -> bool {
        match writer {
            Writer::Id(id) => self.gtids().any(|gtid| gtid.server == id && !other.has(gtid)),
            Writer::Uuid(uuid) => self.end.as_set().is_some_and(|set| {
                let mut own = GtidSet::default();
                set.ranges().filter(|(tsid, _)| tsid.server == uuid).for_each(|(one, range)| own.insert(one, range));
                !other.end.contains_all(&own.try_into().unwrap_or_default())
            }),
        }
    }

    /// Whether this server has the last word in a domain in which `other` gives it to someone else.
    pub(crate) fn shows_takeover_by(&self, id: u32, other: &Self) -> bool {
        let is_anothers = |domain| other.end.gtids().any(|last| last.domain == domain && last.server != id);
        self.end.gtids().any(|last| last.server == id && is_anothers(last.domain) && !other.has(last))
    }

    /// Whether it wrote part of the feed and never got what its successor wrote. Such a server may be an old primary
    /// that came back, or one of another domain.
    pub(crate) fn was_left_behind(&self, writer: Writer, feed: &Self) -> bool {
        let nothing = Self::default();
        let common = self.common_with(feed);
        let parts_at_own =
            common.gtids().any(|last| writer == Writer::Id(last.server) && !feed.end.gtids().any(|end| end == last));
        let by_uuid =
            feed.end.as_set().into_iter().flat_map(GtidSet::by_tsid).map(|(tsid, _)| Writer::Uuid(tsid.server));
        let mut writers = feed.end.gtids().map(|gtid| Writer::Id(gtid.server)).chain(by_uuid);
        let lacks_a_writer = writers.any(|other| !self.has_more_by(other, &nothing));
        !self.has_all_of(feed) && feed.has_more_by(writer, &nothing) && (parts_at_own || lacks_a_writer)
    }
}

/// As MariaDB prints `@@gtid_binlog_state`, and otherwise as the position at their end.
impl fmt::Display for ExecutedGtids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.by_writer.is_empty() {
            true => self.end.fmt(f),
            false => f.write_str(&Vec::from_iter(self.gtids().map(|gtid| gtid.to_string())).join(",")),
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// `A:`, `B:` and `C:` stand for the UUIDs 1, 2 and 3.
    pub fn executed(text: &str) -> ExecutedGtids {
        if text.contains(':') {
            let uuid = |text: String, (n, name)| text.replace(name, &format!("{}:", Uuid::from_u128(n)));
            return ExecutedGtids::new((1..).zip(["A:", "B:", "C:"]).fold(text.into(), uuid).parse().unwrap(), []);
        }
        ExecutedGtids::new(GtidPosition::default(), text.split_terminator(',').map(|gtid| gtid.parse().unwrap()))
    }

    #[test]
    fn two_logs_part_after_the_last_transaction_that_both_have() {
        for (feed, server, common) in [
            ("0-1-10", "0-1-12", "0-1-10"),
            ("0-1-10", "0-1-10,0-2-12", "0-1-10"),
            ("0-1-10", "0-1-8", "0-1-8"),
            ("0-1-10", "0-1-8,0-2-10", "0-1-8"),
            ("0-1-10,1-1-3", "0-1-10,0-2-15,1-1-2", "0-1-10,1-1-2"),
            ("0-1-10,1-1-3", "0-1-10", "0-1-10"),
            ("0-1-5,0-3-7", "0-1-5,0-2-9", "0-1-5"),
            ("0-2-8,0-1-9", "0-1-5,0-2-12", "0-2-8"),
            ("0-1-10", "0-7-99", ""),
            ("A:1-10:t:1", "A:1-6:8,B:1-9", "A:1-6:8"),
            ("A:1-10", "A:1-10,B:1", "A:1-10"),
            ("A:1-10", "B:1-99", ""),
        ] {
            let (feed, server, common) = (executed(feed), executed(server), executed(common).end);
            assert_eq!((server.common_with(&feed), server.has_all_of(&feed)), (common.clone(), common == feed.end));
        }
    }
}
