//! MariaDB's GTIDs, which count up in each domain.

use std::{collections::BTreeMap, fmt, str::FromStr};

use ddlgate_change::source_position::MariadbGtid;

use super::{Gtid, InvalidGtid};

/// MariaDB's name for a transaction, as in `0-1-7`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct DomainGtid {
    /// The stream of transactions that it belongs to.
    pub domain: u32,
    /// The id of the server on which it ran first.
    pub server: u32,
    /// Its number within the domain.
    pub sequence: u64,
}

/// The last GTID of each domain, as `@@gtid_binlog_pos` prints it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Domains(BTreeMap<u32, DomainGtid>);

impl Domains {
    pub fn gtids(&self) -> impl Iterator<Item = DomainGtid> {
        self.0.values().copied()
    }

    pub fn reached(&self, domain: u32) -> u64 {
        self.0.get(&domain).map_or(0, |last| last.sequence)
    }

    pub fn contains(&self, gtid: DomainGtid) -> bool {
        self.0.get(&gtid.domain).is_some_and(|last| last.sequence >= gtid.sequence)
    }

    pub fn insert(&mut self, gtid: DomainGtid) {
        self.0.insert(gtid.domain, gtid);
    }
}

impl From<DomainGtid> for Domains {
    fn from(gtid: DomainGtid) -> Self {
        Self([(gtid.domain, gtid)].into())
    }
}

impl From<MariadbGtid> for DomainGtid {
    fn from(MariadbGtid { domain, server, sequence }: MariadbGtid) -> Self {
        Self { domain, server, sequence }
    }
}

impl FromStr for DomainGtid {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        text.parse::<Gtid>()?.in_domain().ok_or(InvalidGtid::Malformed)
    }
}

impl fmt::Display for DomainGtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.domain, self.server, self.sequence)
    }
}

impl fmt::Display for Domains {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.gtids().map(|gtid| gtid.to_string()).collect::<Vec<_>>().join(","))
    }
}
