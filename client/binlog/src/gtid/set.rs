//! MySQL's GTID sets.

use std::{collections::BTreeMap, fmt, ops::Range, str::FromStr, sync::Arc};

use ddlgate_change::{
    SourcePosition,
    source_position::{Kind, MysqlGtids},
};
use rangemap::RangeSet;
use uuid::Uuid;

use super::{InvalidGtid, intern};

const TAG_BYTES: usize = 32;

/// The transactions that one server numbers under one tag.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tsid {
    /// The UUID of the server on which the transactions ran first.
    pub server: Uuid,
    /// Empty: none.
    pub tag: &'static str,
}

/// No TSID in it is empty. Readers copy it for each transaction, and it may have hundreds of servers, so copies share
/// what they can.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GtidSet(Arc<BTreeMap<Tsid, Arc<RangeSet<u64>>>>);

impl Tsid {
    /// The numbers that a transaction can have.
    pub const NUMBERS: Range<u64> = 1..i64::MAX as u64;

    /// Fails if the tag is not one that MySQL takes.
    pub fn new(server: Uuid, tag: &str) -> Result<Self, InvalidGtid> {
        let is_word = tag.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !is_word || tag.len() > TAG_BYTES || tag.starts_with(|first: char| first.is_ascii_digit()) {
            return Err(InvalidGtid::Malformed);
        }
        Ok(Self { server, tag: if tag.is_empty() { "" } else { intern(&tag.to_ascii_lowercase()) } })
    }
}

impl GtidSet {
    pub(crate) fn first_of(tsid: Tsid, count: u64) -> Self {
        let mut set = Self::default();
        set.insert(tsid, 1..count + 1);
        set
    }

    /// Adds these transactions.
    pub fn insert(&mut self, tsid: Tsid, numbers: Range<u64>) {
        if !numbers.is_empty() {
            Arc::make_mut(Arc::make_mut(&mut self.0).entry(tsid).or_default()).insert(numbers);
        }
    }

    /// Adds all of another set.
    pub fn add(&mut self, other: &Self) {
        other.ranges().for_each(|(tsid, numbers)| self.insert(tsid, numbers));
    }

    /// Each run of numbers without a gap, in order.
    pub fn ranges(&self) -> impl Iterator<Item = (Tsid, Range<u64>)> {
        self.0.iter().flat_map(|(tsid, numbers)| numbers.iter().map(|range| (*tsid, range.clone())))
    }

    /// The numbers of each TSID.
    pub fn by_tsid(&self) -> impl Iterator<Item = (Tsid, &RangeSet<u64>)> {
        self.0.iter().map(|(tsid, numbers)| (*tsid, &**numbers))
    }

    /// If it is all that the set has, from 1 on and without a gap.
    pub(crate) fn only_tsid(&self) -> Option<Tsid> {
        let mut ranges = self.ranges();
        let (tsid, first) = ranges.next()?;
        (first.start == 1 && ranges.next().is_none()).then_some(tsid)
    }

    pub(crate) fn has_tsid(&self, tsid: Tsid) -> bool {
        self.0.contains_key(&tsid)
    }

    /// Whether it has this transaction.
    pub fn contains(&self, tsid: Tsid, number: u64) -> bool {
        self.0.get(&tsid).is_some_and(|numbers| numbers.contains(&number))
    }

    /// Whether it has every transaction of the other.
    pub fn contains_all(&self, other: &Self) -> bool {
        other.ranges().all(|(tsid, range)| {
            self.0.get(&tsid).and_then(|own| own.get(&range.start)).is_some_and(|own| own.end >= range.end)
        })
    }
}

impl TryFrom<&MysqlGtids> for GtidSet {
    type Error = InvalidGtid;

    fn try_from(gtids: &MysqlGtids) -> Result<Self, InvalidGtid> {
        let mut set = Self::default();
        for source in &gtids.sources {
            let tsid = Tsid::new(source.server_uuid.parse().map_err(|_| InvalidGtid::Malformed)?, &source.tag)?;
            for interval in &source.intervals {
                if ![interval.first, interval.last].iter().all(|number| Tsid::NUMBERS.contains(number)) {
                    return Err(InvalidGtid::Malformed);
                }
                set.insert(tsid, interval.first..interval.last + 1);
            }
        }
        Ok(set)
    }
}

impl FromStr for GtidSet {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        match SourcePosition::parse(text).and_then(|position| position.kind) {
            None => Ok(Self::default()),
            Some(Kind::MysqlGtids(gtids)) => Self::try_from(&gtids),
            Some(_) => Err(InvalidGtid::Malformed),
        }
    }
}

impl fmt::Display for Tsid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}{}", self.server, if self.tag.is_empty() { "" } else { ":" }, self.tag)
    }
}

impl fmt::Display for GtidSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut last_server = None;
        for (tsid, numbers) in self.by_tsid() {
            match last_server.replace(tsid.server) {
                None => write!(f, "{tsid}")?,
                Some(last) if last == tsid.server => write!(f, ":{}", tsid.tag)?,
                Some(_) => write!(f, ",{tsid}")?,
            }
            for Range { start, end } in numbers.iter() {
                if *end == start + 1 { write!(f, ":{start}") } else { write!(f, ":{start}-{}", end - 1) }?;
            }
        }
        Ok(())
    }
}
