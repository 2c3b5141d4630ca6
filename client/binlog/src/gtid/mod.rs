//! Places in a source's log, in the three ways that sources spell them, and the feed positions that they map to.

mod domains;
mod known;
mod offset;
mod set;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt, str::FromStr, sync::Mutex};

use ddlgate_change::{SourcePosition, source_position::Kind};

use self::domains::Domains;
pub use self::{
    domains::DomainGtid,
    known::KnownPositions,
    offset::FileOffset,
    set::{GtidSet, Tsid},
};

/// With GTIDs, a transaction's position is this many times its number. The gap leaves room for the DDL of a
/// `CREATE TABLE … SELECT`, which goes one below its rows. Offsets in a file lie further apart than this.
pub const POSITIONS_PER_TRANSACTION: u64 = 10;

/// The name of one transaction.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Gtid {
    /// MariaDB's GTID.
    MariaDb(DomainGtid),
    /// MySQL's GTID: a server with any tag, and a number.
    MySql(Tsid, u64),
    /// MySQL's word for a transaction without a GTID. It goes by the offset of its end.
    Anonymous(FileOffset),
}

/// All that a log holds up to some point: MariaDB's last GTID of each domain, MySQL's GTID set, or MySQL's file and
/// offset. It parses and prints as the server spells it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct GtidPosition {
    spelling: Spelling,
    position: u64,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
enum Spelling {
    /// Both servers spell it as the empty text. Its first GTID decides what it becomes.
    #[default]
    Nothing,
    Domains(Domains),
    Set(GtidSet),
    Offset(FileOffset),
}

/// Why text is no position, or why a transaction cannot follow one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum InvalidGtid {
    /// It is not spelled as a server spells one.
    #[error(
        "a position is MariaDB's DOMAIN-SERVER-SEQUENCE for each domain, such as 0-1-12,1-1-3, MySQL's GTID set, such \
         as UUID:1-5:7, or MySQL's FILE:OFFSET, such as bin.000007:1234"
    )]
    Malformed,
    /// Its number does not fit in 64 bits.
    #[error("the sequence numbers add up to more than a position can hold")]
    TooLarge,
    /// It is spelled in another way than the position that it is to follow.
    #[error("a transaction is not named in the way of those before it, so this is another server's log")]
    OtherKind,
}

impl Gtid {
    /// The one transaction that a position in the coordinator's API names, if it names one.
    pub fn of(position: &Option<SourcePosition>) -> Option<Self> {
        GtidPosition::of(position).ok()?.only_gtid()
    }

    /// Its number within its domain or among those of its server, or the position of its end if it has no GTID.
    pub fn number(self) -> u64 {
        match self {
            Self::MariaDb(gtid) => gtid.sequence,
            Self::MySql(_, number) => number,
            Self::Anonymous(end) => end.position(),
        }
    }

    /// The transaction of another [number](Self::number) in the same sequence. A MariaDB server's id is this one's.
    pub fn with_number(self, number: u64) -> Self {
        match self {
            Self::MariaDb(gtid) => Self::MariaDb(DomainGtid { sequence: number, ..gtid }),
            Self::MySql(tsid, _) => Self::MySql(tsid, number),
            Self::Anonymous(end) => Self::Anonymous(end.beginning_of_file_at(number).at(number as u32)),
        }
    }

    /// Whether the two are numbered together.
    pub fn is_in_sequence_with(self, other: Self) -> bool {
        match (self, other) {
            (Self::MariaDb(one), Self::MariaDb(other)) => one.domain == other.domain,
            (Self::MySql(one, _), Self::MySql(other, _)) => one == other,
            (one, other) => matches!((one, other), (Self::Anonymous(_), Self::Anonymous(_))),
        }
    }

    /// `None` on MySQL.
    pub fn in_domain(self) -> Option<DomainGtid> {
        if let Self::MariaDb(gtid) = self { Some(gtid) } else { None }
    }
}

impl GtidPosition {
    /// Takes a position as the coordinator's API gives it. `None` is that of an empty log.
    pub fn of(position: &Option<SourcePosition>) -> Result<Self, InvalidGtid> {
        match position.as_ref().map(|position| position.kind.as_ref()) {
            None => Ok(Self::default()),
            Some(Some(Kind::BinlogOffset(offset))) => Ok(FileOffset::try_from(offset)?.into()),
            Some(Some(Kind::MysqlGtids(gtids))) => GtidSet::try_from(gtids)?.try_into(),
            Some(Some(Kind::MariadbGtids(listed))) => {
                let mut all = Self::default();
                for &gtid in &listed.gtids {
                    if all.has_domain(gtid.domain) {
                        return Err(InvalidGtid::Malformed);
                    }
                    all.raise_to(DomainGtid::from(gtid))?;
                }
                Ok(all)
            }
            Some(_) => Err(InvalidGtid::Malformed),
        }
    }

    fn only_gtid(&self) -> Option<Gtid> {
        match &self.spelling {
            Spelling::Offset(end) => Some(Gtid::Anonymous(*end)),
            Spelling::Set(set) if self.position == POSITIONS_PER_TRANSACTION => {
                set.ranges().next().map(|(tsid, range)| Gtid::MySql(tsid, range.start))
            }
            _ => self.gtids().next().filter(|_| self.is_one_sequence()).map(Gtid::MariaDb),
        }
    }

    /// The position in the feed.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Whether it is spelled as only MySQL spells it.
    pub fn is_of_mysql(&self) -> bool {
        matches!(self.spelling, Spelling::Set(_) | Spelling::Offset(_))
    }

    /// MariaDB's last GTID of each domain. MySQL has none.
    pub fn gtids(&self) -> impl Iterator<Item = DomainGtid> {
        let domains = if let Spelling::Domains(domains) = &self.spelling { Some(domains) } else { None };
        domains.into_iter().flat_map(Domains::gtids)
    }

    /// Whether it has a GTID of this MariaDB domain.
    pub fn has_domain(&self, domain: u32) -> bool {
        self.gtids().any(|last| last.domain == domain)
    }

    /// Leaves out a GTID that no position can hold.
    pub fn with(mut self, gtids: &[DomainGtid]) -> Self {
        for gtid in gtids {
            let _ = self.raise_to(*gtid);
        }
        self
    }

    /// The same with MySQL's transactions that are being committed, which `@@global.gtid_owned` lists with their threads.
    pub fn with_owned(mut self, owned: &str) -> Result<Self, InvalidGtid> {
        let without_thread = |part| str::split(part, '#').next().unwrap_or_default();
        for of_server in owned.split(',').filter(|of_server| !of_server.trim().is_empty()) {
            let more: GtidSet = Vec::from_iter(of_server.trim().split(':').map(without_thread)).join(":").parse()?;
            for (tsid, numbers) in more.ranges() {
                numbers.into_iter().try_for_each(|number| self.raise_to(Gtid::MySql(tsid, number)))?;
            }
        }
        Ok(self)
    }

    /// MySQL's GTID set, if it is one.
    pub fn as_set(&self) -> Option<&GtidSet> {
        if let Spelling::Set(set) = &self.spelling { Some(set) } else { None }
    }

    /// MySQL's file and offset, if it is one.
    pub fn as_offset(&self) -> Option<FileOffset> {
        if let Spelling::Offset(offset) = self.spelling { Some(offset) } else { None }
    }

    /// Whether every server logs all this in the same order, so that the number alone says what is within it.
    pub fn is_one_sequence(&self) -> bool {
        self.as_set().map_or(self.gtids().count() < 2, |set| set.only_tsid().is_some())
    }

    /// Whether this transaction lies at or before it.
    pub fn contains(&self, gtid: impl Into<Gtid>) -> bool {
        match (&self.spelling, gtid.into()) {
            (Spelling::Domains(domains), Gtid::MariaDb(gtid)) => domains.contains(gtid),
            (Spelling::Set(set), Gtid::MySql(tsid, number)) => set.contains(tsid, number),
            (Spelling::Offset(_), Gtid::Anonymous(end)) => self.position >= end.position(),
            _ => false,
        }
    }

    /// Whether every transaction up to the other lies at or before it.
    pub fn contains_all(&self, other: &Self) -> bool {
        match &other.spelling {
            Spelling::Nothing => true,
            _ if self.position < other.position => false,
            Spelling::Domains(domains) => domains.gtids().all(|gtid| self.contains(gtid)),
            Spelling::Set(set) => self.as_set().is_some_and(|own| own.contains_all(set)),
            Spelling::Offset(end) => self.contains(Gtid::Anonymous(*end)),
        }
    }

    /// The position without the domains that `other` does not have.
    pub fn position_in_domains_of(&self, other: &Self) -> u64 {
        let shared = self.gtids().filter(|own| other.gtids().any(|gtid| gtid.domain == own.domain));
        shared.map(|gtid| gtid.sequence * POSITIONS_PER_TRANSACTION).sum()
    }

    /// A place at or before an earlier position, if the number tells. For GTIDs it is a guess that one server wrote all.
    pub fn wound_back_to(&self, position: u64) -> Option<Self> {
        let count = position / POSITIONS_PER_TRANSACTION;
        let earlier = match &self.spelling {
            Spelling::Set(set) => GtidSet::first_of(set.only_tsid()?, count).try_into().ok()?,
            Spelling::Offset(end) => end.beginning_of_file_at(position).into(),
            _ => {
                let only = self.gtids().next().filter(|_| self.is_one_sequence())?;
                let mut earlier = Self::default();
                earlier.raise_to(DomainGtid { sequence: count, ..only }).ok()?;
                earlier
            }
        };
        (1..=position).contains(&earlier.position).then_some(earlier)
    }

    /// The place before the last transaction of a MariaDB domain. It is a guess that one server wrote the last two.
    pub fn before_last_of(&self, domain: u32) -> Option<Self> {
        let last = self.gtids().find(|last| last.domain == domain && last.sequence > 1)?;
        let others = self.gtids().filter(|gtid| gtid.domain != domain);
        let gtids = Vec::from_iter(others.chain([DomainGtid { sequence: last.sequence - 1, ..last }]));
        Some(Self::default().with(&gtids))
    }

    /// Takes in a transaction, unless it is within already.
    pub fn raise_to(&mut self, gtid: impl Into<Gtid>) -> Result<(), InvalidGtid> {
        let gtid = gtid.into();
        if self.contains(gtid) {
            return Ok(());
        }
        let position = self.position_with(gtid)?;
        match (&mut self.spelling, gtid) {
            (Spelling::Nothing, Gtid::MariaDb(gtid)) => self.spelling = Spelling::Domains(gtid.into()),
            (Spelling::Domains(domains), Gtid::MariaDb(gtid)) => domains.insert(gtid),
            (Spelling::Nothing, Gtid::MySql(tsid, number)) => {
                let mut set = GtidSet::default();
                set.insert(tsid, number..number + 1);
                *self = set.try_into()?;
            }
            (Spelling::Set(set), Gtid::MySql(tsid, number)) => set.insert(tsid, number..number + 1),
            (Spelling::Nothing | Spelling::Offset(_), Gtid::Anonymous(end)) => *self = end.into(),
            _ => return Err(InvalidGtid::OtherKind),
        }
        self.position = position;
        Ok(())
    }

    /// The position in the feed after a transaction that is not within this one.
    pub(crate) fn position_with(&self, gtid: Gtid) -> Result<u64, InvalidGtid> {
        match (&self.spelling, gtid) {
            (Spelling::Domains(domains), Gtid::MariaDb(gtid)) => {
                further(self.position, gtid.sequence.saturating_sub(domains.reached(gtid.domain)))
            }
            (_, Gtid::MariaDb(gtid)) => further(self.position, gtid.sequence),
            (_, Gtid::MySql(..)) => further(self.position, 1),
            (_, Gtid::Anonymous(end)) => Ok(end.position()),
        }
    }
}

/// The last position that is sure to lie before the next transaction.
pub fn before_next(position: u64) -> u64 {
    position.saturating_add(POSITIONS_PER_TRANSACTION - 1)
}

fn further(position: u64, transactions: u64) -> Result<u64, InvalidGtid> {
    let step = transactions.checked_mul(POSITIONS_PER_TRANSACTION);
    step.and_then(|step| position.checked_add(step)).ok_or(InvalidGtid::TooLarge)
}

/// Keeps one copy of a tag or a file's name for good, so that a [`Gtid`] is cheap to copy. A source has few.
fn intern(name: &str) -> &'static str {
    static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
    let mut names = NAMES.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(known) = names.get(name) {
        return known;
    }
    let kept = &*String::from(name).leak();
    names.insert(kept);
    kept
}

impl From<DomainGtid> for Gtid {
    fn from(gtid: DomainGtid) -> Self {
        Self::MariaDb(gtid)
    }
}

impl From<FileOffset> for GtidPosition {
    fn from(offset: FileOffset) -> Self {
        Self { spelling: Spelling::Offset(offset), position: offset.position() }
    }
}

impl TryFrom<GtidSet> for GtidPosition {
    type Error = InvalidGtid;

    fn try_from(set: GtidSet) -> Result<Self, InvalidGtid> {
        let position = set.ranges().try_fold(0, |position, (_, range)| further(position, range.end - range.start))?;
        Ok(Self { spelling: if position == 0 { Spelling::Nothing } else { Spelling::Set(set) }, position })
    }
}

impl FromStr for GtidPosition {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        Self::of(&SourcePosition::parse(text))
    }
}

impl FromStr for Gtid {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        text.parse::<GtidPosition>()?.only_gtid().ok_or(InvalidGtid::Malformed)
    }
}

impl fmt::Display for Gtid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MariaDb(gtid) => gtid.fmt(f),
            Self::MySql(tsid, number) => write!(f, "{tsid}:{number}"),
            Self::Anonymous(end) => end.fmt(f),
        }
    }
}

impl fmt::Display for GtidPosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.spelling {
            Spelling::Nothing => Ok(()),
            Spelling::Domains(domains) => domains.fmt(f),
            Spelling::Set(set) => set.fmt(f),
            Spelling::Offset(offset) => offset.fmt(f),
        }
    }
}
