//! The order in which a feed took in its domains, or on MySQL its TSIDs.
//!
//! Replicas apply these in an order of their own, so a promoted one may lack an earlier transaction and have a later
//! one. A rewind must then go back to before the earlier. The order is kept exactly for the recent past, and more
//! coarsely the further back it lies.

use std::{fmt, str::FromStr};

use crate::{
    GtidPosition, InvalidGtid,
    gtid::{DomainGtid, Gtid, GtidSet},
};

/// They are part of every resume token.
const MOST_SEGMENTS: usize = 24;
const MOST_STRANDS: usize = 16;

/// Oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Interleaving(Vec<Segment>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Segment {
    after: u64,
    /// For each domain that it has, the GTID before it; for each TSID, its own first.
    cuts: Vec<Gtid>,
}

fn is_same_domain(one: Gtid, other: Gtid) -> bool {
    match (one, other) {
        (Gtid::MariaDb(one), Gtid::MariaDb(other)) => one.domain == other.domain,
        (Gtid::MySql(one, _), Gtid::MySql(other, _)) => one == other,
        _ => true,
    }
}

impl Interleaving {
    pub fn pass(&mut self, before: &GtidPosition, gtid: Gtid) {
        let after = before.position();
        let goes_on = |last: &Segment| last.after >= after || is_same_domain(last.cuts[0], gtid);
        let cut = match gtid {
            _ if self.0.last().is_some_and(goes_on) => return,
            Gtid::Anonymous(_) => return,
            Gtid::MariaDb(gtid) => last_in(before, gtid).into(),
            Gtid::MySql(..) => gtid,
        };
        self.0.push(Segment { after, cuts: vec![cut] });
        if self.0.len() > MOST_SEGMENTS {
            self.coarsen(after);
        }
    }

    /// Joins the two segments that are the shortest for their age.
    fn coarsen(&mut self, now: u64) {
        let coarseness = |n: usize| {
            let (first, end) = (self.0[n].after, self.0[n + 2].after);
            (u128::from(end - first) << 32) / u128::from(now - end + 1)
        };
        let n = (0..self.0.len() - 2).min_by_key(|n| coarseness(*n)).unwrap_or_default();
        for cut in self.0.remove(n + 1).cuts {
            if !self.0[n].cuts.iter().any(|known| is_same_domain(*known, cut)) {
                self.0[n].cuts.push(cut);
            }
        }
        if self.0[n].cuts.len() > MOST_STRANDS {
            self.0.drain(..=n);
        }
    }

    /// The last place in the feed up to which all is within `kept`, as nearly as it is known.
    pub fn last_place_within(&self, at: &GtidPosition, kept: &GtidPosition) -> Option<GtidPosition> {
        if at.as_set().is_none() && at.is_one_sequence() {
            return Some(kept.clone());
        }
        let mut place = at.clone();
        for segment in self.0.iter().rev().filter(|segment| segment.after < at.position()) {
            if let [only] = segment.cuts[..] {
                let part = cut_at(&place, first_loss(only, kept));
                if kept.contains_all(&part) && part.position() >= segment.after && place.contains_all(&part) {
                    return Some(part);
                }
            }
            place = segment.cuts.iter().fold(place, |place, cut| cut_at(&place, *cut));
            if kept.contains_all(&place) {
                return Some(place);
            }
        }
        // With one TSID, the numbers are the order.
        let only = place.as_set().and_then(GtidSet::only_tsid)?;
        Some(cut_at(&place, first_loss(Gtid::MySql(only, 1), kept)))
    }
}

/// In the domain of `gtid`. Sequence number 0 stands for none.
fn last_in(position: &GtidPosition, gtid: DomainGtid) -> DomainGtid {
    position.gtids().find(|last| last.domain == gtid.domain).unwrap_or(DomainGtid { sequence: 0, ..gtid })
}

/// The cut that leaves what `kept` has of this domain or TSID without a gap.
fn first_loss(from: Gtid, kept: &GtidPosition) -> Gtid {
    match from {
        Gtid::MariaDb(gtid) => last_in(kept, gtid).into(),
        Gtid::MySql(tsid, first) => {
            let mut ranges = kept.as_set().into_iter().flat_map(GtidSet::ranges);
            let range = ranges.find(|(one, range)| *one == tsid && range.contains(&first));
            Gtid::MySql(tsid, range.map_or(first, |(_, range)| range.end))
        }
        Gtid::Anonymous(_) => from,
    }
}

fn cut_at(place: &GtidPosition, cut: Gtid) -> GtidPosition {
    if let Gtid::MySql(tsid, first) = cut {
        let mut set = GtidSet::default();
        for (one, range) in place.as_set().into_iter().flat_map(GtidSet::ranges) {
            set.insert(one, if one == tsid { range.start..range.end.min(first) } else { range });
        }
        return set.try_into().unwrap_or_default();
    }
    let others = place.gtids().filter(|gtid| !is_same_domain((*gtid).into(), cut));
    super::ExecutedGtids::new(GtidPosition::default(), others.chain(cut.in_domain().filter(|last| last.sequence > 0)))
        .end
}

impl fmt::Display for Interleaving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for segment in &self.0 {
            write!(f, "{}", segment.after)?;
            segment.cuts.iter().try_for_each(|cut| write!(f, "/{cut}"))?;
            f.write_str(",")?;
        }
        Ok(())
    }
}

impl FromStr for Interleaving {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        let segment = |text: &str| {
            let (after, cuts) = text.split_once('/')?;
            Some(Segment {
                after: after.parse().ok()?,
                cuts: cuts.split('/').map(|cut| cut.parse().ok()).collect::<Option<_>>()?,
            })
        };
        let segments: Option<Vec<Segment>> = text.split_terminator(',').map(segment).collect();
        segments.filter(|all| all.is_sorted_by_key(|one| one.after)).map(Self).ok_or(InvalidGtid::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::gtid::Tsid;

    #[test]
    fn the_place_is_one_that_the_feed_passed_and_lies_shortly_before_the_first_loss() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (domains, length) = (random.usize(1..4), random.usize(1..400));
            let (mut interleaving, mut places, mut counts) =
                (Interleaving::default(), vec![GtidPosition::default()], [0; 3]);
            let (first_loss, mut is_cut, mut kept) = (random.usize(..length), [false; 3], GtidPosition::default());
            for n in 0..length {
                let domain = random.usize(..domains);
                counts[domain] += 1;
                let gtid = match seed % 2 {
                    0 => DomainGtid { domain: domain as u32, server: 1, sequence: counts[domain] }.into(),
                    _ => Gtid::MySql(Tsid { server: Uuid::from_u128(domain as u128), tag: "" }, counts[domain]),
                };
                interleaving.pass(&places[n], gtid);
                places.push(places[n].clone());
                places[n + 1].raise_to(gtid).unwrap();
                is_cut[domain] |= n == first_loss || (n > first_loss && random.u8(..8) == 0);
                if !is_cut[domain] {
                    kept.raise_to(gtid).unwrap();
                }
            }
            let interleaving: Interleaving = interleaving.to_string().parse().unwrap();
            let place = interleaving.last_place_within(&places[length], &kept).unwrap();
            let found = places.iter().position(|one| *one == place).unwrap_or_else(|| panic!("seed {seed}"));
            let slack = if length - first_loss <= 3 { 0 } else { length - first_loss };
            assert!(found <= first_loss && first_loss - found <= slack, "seed {seed}: {found} {first_loss} {length}");
        }
    }
}
