//! What the reader must remember until the search is over. Its text is the first word of the resume token.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use ddlgate_binlog::{GtidPosition, gtid::DomainGtid};

const PREFIX: &str = "look_back=";

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(in crate::producer) struct LookBack {
    beginning: GtidPosition,
    /// The starts before the beginning whose commit or rollback has come since, by domain and sequence number.
    ended: BTreeSet<(u32, u64)>,
    /// The servers that have since restarted or been replaced, each with the last position before it first happened.
    deaths: BTreeMap<u32, u64>,
}

impl From<GtidPosition> for LookBack {
    fn from(beginning: GtidPosition) -> Self {
        Self { beginning, ..Self::default() }
    }
}

impl LookBack {
    /// Also gives the rest of the token.
    pub fn split_off(token: &str) -> (Option<Self>, &str) {
        let parse = || {
            let (word, rest) = token.strip_prefix(PREFIX)?.split_once(' ')?;
            let [beginning, ended, deaths] = word.split(';').collect::<Vec<_>>().try_into().ok()?;
            Some((
                Some(Self { beginning: beginning.parse().ok()?, ended: pairs(ended)?, deaths: pairs(deaths)? }),
                rest,
            ))
        };
        parse().unwrap_or((None, token))
    }

    pub fn beginning(&self) -> &GtidPosition {
        &self.beginning
    }

    /// The servers that had the last word in a domain at the beginning.
    pub fn writers(&self) -> impl Iterator<Item = u32> {
        self.beginning.gtids().map(|last| last.server)
    }

    /// The ends that were noted may be lost. A needless abort does no harm, while a missing one hangs a replica.
    pub fn after_rewind(&self) -> Self {
        Self { ended: BTreeSet::new(), ..self.clone() }
    }

    pub fn note_end(&mut self, domain: u32, sequence: u64) {
        if self.beginning.gtids().any(|last| last.domain == domain && last.sequence >= sequence) {
            self.ended.insert((domain, sequence));
        }
    }

    pub fn note_death(&mut self, server: u32, last_position: u64) {
        if last_position >= self.beginning.position() {
            let first = self.deaths.entry(server).or_insert(last_position);
            *first = last_position.min(*first);
        }
    }

    pub fn has_ended(&self, start: DomainGtid) -> bool {
        self.ended.contains(&(start.domain, start.sequence))
    }

    pub fn death_of(&self, server: u32) -> Option<u64> {
        self.deaths.get(&server).copied()
    }
}

fn pairs<T: FromIterator<(u32, u64)>>(list: &str) -> Option<T> {
    let pair = |text: &str| text.split_once(':').and_then(|(key, value)| key.parse().ok().zip(value.parse().ok()));
    list.split_terminator(',').map(pair).collect()
}

fn list(pairs: impl Iterator<Item = (u32, u64)>) -> String {
    pairs.map(|(key, value)| format!("{key}:{value}")).collect::<Vec<_>>().join(",")
}

impl fmt::Display for LookBack {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (ended, deaths) = (self.ended.iter().copied(), self.deaths.iter().map(|(server, at)| (*server, *at)));
        write!(f, "{PREFIX}{};{};{}", self.beginning, list(ended), list(deaths))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_token_keeps_only_what_bears_on_starts_before_the_beginning() {
        let mut look = LookBack::from("0-1-5,1-1-2".parse::<GtidPosition>().unwrap());
        assert_eq!(LookBack::split_off(&format!("{look} at=0-1-5")), (Some(look.clone()), "at=0-1-5"));
        for (domain, sequence) in [(0, 4), (0, 6), (1, 2), (2, 1)] {
            look.note_end(domain, sequence);
        }
        for last_position in [30, 90, 120] {
            look.note_death(1, last_position);
        }
        assert_eq!(look.to_string(), "look_back=0-1-5,1-1-2;0:4,1:2;1:90");
        assert_eq!(LookBack::split_off(&format!("{look} importing at=")), (Some(look), "importing at="));
        assert_eq!(LookBack::split_off("at=0-1-5"), (None, "at=0-1-5"));
    }
}
