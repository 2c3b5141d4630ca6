//! MariaDB's GTIDs, and the feed positions that they map to.

use std::{collections::BTreeMap, fmt, str::FromStr};

/// A transaction's position is this many times its number. The gap leaves room for the DDL of a
/// `CREATE TABLE … SELECT`, which goes one below its rows.
pub const POSITIONS_PER_TRANSACTION: u64 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Gtid {
    pub domain: u32,
    pub server: u32,
    pub sequence: u64,
}

/// The last GTID of each domain, as `@@gtid_binlog_pos` prints it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GtidPosition {
    by_domain: BTreeMap<u32, Gtid>,
    position: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidGtid {
    #[error("a GTID position is DOMAIN-SERVER-SEQUENCE, one for each domain, such as 0-1-12 or 0-1-12,1-1-3")]
    Malformed,
    #[error("the sequence numbers add up to more than a position can hold")]
    TooLarge,
}

impl GtidPosition {
    /// The position in the feed.
    pub fn position(&self) -> u64 {
        self.position
    }

    pub(crate) fn gtids(&self) -> impl Iterator<Item = Gtid> {
        self.by_domain.values().copied()
    }

    pub(crate) fn in_domain(&self, domain: u32) -> Option<Gtid> {
        self.by_domain.get(&domain).copied()
    }

    pub(crate) fn contains(&self, gtid: Gtid) -> bool {
        self.in_domain(gtid.domain).is_some_and(|last| last.sequence >= gtid.sequence)
    }

    pub(crate) fn contains_all(&self, other: &Self) -> bool {
        other.by_domain.values().all(|gtid| self.contains(*gtid))
    }

    /// The position without the domains that `other` does not have.
    pub(crate) fn position_in_domains_of(&self, other: &Self) -> u64 {
        let shared = self.by_domain.values().filter(|gtid| other.by_domain.contains_key(&gtid.domain));
        shared.map(|gtid| gtid.sequence * POSITIONS_PER_TRANSACTION).sum()
    }

    /// What this was at an earlier position, if it has one domain, and the same server wrote both.
    pub(crate) fn wound_back_to(&self, position: u64) -> Option<Self> {
        let only = self.by_domain.values().next().filter(|_| self.by_domain.len() == 1)?;
        let mut earlier = Self::default();
        earlier.raise_to(Gtid { sequence: position / POSITIONS_PER_TRANSACTION, ..*only }).ok()?;
        (earlier.position > 0).then_some(earlier)
    }

    /// Takes in a GTID, unless its domain is already further.
    pub(crate) fn raise_to(&mut self, gtid: Gtid) -> Result<(), InvalidGtid> {
        let reached = self.in_domain(gtid.domain).map_or(0, |last| last.sequence);
        if let Some(ahead) = gtid.sequence.checked_sub(reached) {
            let step = ahead.checked_mul(POSITIONS_PER_TRANSACTION);
            self.position = step.and_then(|step| self.position.checked_add(step)).ok_or(InvalidGtid::TooLarge)?;
            self.by_domain.insert(gtid.domain, gtid);
        }
        Ok(())
    }
}

impl FromStr for Gtid {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        let mut parts = text.trim().splitn(3, '-');
        let mut parse = || {
            let (domain, server) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
            Some(Self { domain, server, sequence: parts.next()?.parse().ok()? })
        };
        parse().ok_or(InvalidGtid::Malformed)
    }
}

impl FromStr for GtidPosition {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        let mut all = Self::default();
        for part in text.trim().split_terminator(',') {
            let gtid: Gtid = part.parse()?;
            if all.by_domain.contains_key(&gtid.domain) {
                return Err(InvalidGtid::Malformed);
            }
            all.raise_to(gtid)?;
        }
        Ok(all)
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.domain, self.server, self.sequence)
    }
}

impl fmt::Display for GtidPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.by_domain.values().map(Gtid::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_position_is_ten_times_the_sum_over_all_domains() {
        for (text, position, printed) in
            [("", 0, ""), ("0-1-12", 120, "0-1-12"), ("2-7-3,\n0-1-12", 150, "0-1-12,2-7-3")]
        {
            let parsed: GtidPosition = text.parse().unwrap();
            assert_eq!((parsed.position(), parsed.to_string().as_str()), (position, printed));
        }
    }

    #[test]
    fn passing_an_event_is_decided_in_its_own_domain() {
        let replica: GtidPosition = "0-1-500,1-1-2".parse().unwrap();
        assert!(replica.contains("1-9-2".parse().unwrap()));
        assert!(!replica.contains("1-1-3".parse().unwrap()));
        assert!(!replica.contains("2-1-1".parse().unwrap()));
    }

    #[test]
    fn what_is_no_position_is_refused() {
        for text in ["12", "0-1", "0-1-2-3", "0-1-x", "0-1-2,0-2-3", ",", "0-1--2", "0-1-2'"] {
            assert_eq!(text.parse::<GtidPosition>(), Err(InvalidGtid::Malformed), "{text}");
        }
        assert_eq!(format!("0-1-{}", u64::MAX / 9).parse::<GtidPosition>(), Err(InvalidGtid::TooLarge));
    }
}
