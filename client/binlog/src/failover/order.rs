//! The order in which a feed took in its domains, or on MySQL its servers' series.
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
const MOST_STRETCHES: usize = 24;
const MOST_STRANDS: usize = 16;

/// Oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Order(Vec<Stretch>);

#[derive(Debug, Clone, PartialEq, Eq)]
struct Stretch {
    after: u64,
    /// For each domain that it has, the GTID before it; for each series, its own first.
    cuts: Vec<Gtid>,
}

fn is_same_strand(one: Gtid, other: Gtid) -> bool {
    match (one, other) {
        (Gtid::MariaDb(one), Gtid::MariaDb(other)) => one.domain == other.domain,
        (Gtid::MySql(one, _), Gtid::MySql(other, _)) => one == other,
        _ => true,
    }
}

impl Order {
    pub fn pass(&mut self, before: &GtidPosition, gtid: Gtid) {
        let after = before.position();
        let goes_on = |last: &Stretch| last.after >= after || is_same_strand(last.cuts[0], gtid);
        let cut = match gtid {
            _ if self.0.last().is_some_and(goes_on) => return,
            Gtid::Anonymous(_) => return,
            Gtid::MariaDb(gtid) => last_in(before, gtid).into(),
            Gtid::MySql(..) => gtid,
        };
        self.0.push(Stretch { after, cuts: vec![cut] });
        if self.0.len() > MOST_STRETCHES {
            self.coarsen(after);
        }
    }

    /// Joins the two stretches that are the shortest for their age.
    fn coarsen(&mut self, now: u64) {
        let coarseness = |n: usize| {
            let (first, end) = (self.0[n].after, self.0[n + 2].after);
            (u128::from(end - first) << 32) / u128::from(now - end + 1)
        };
        let n = (0..self.0.len() - 2).min_by_key(|n| coarseness(*n)).unwrap_or_default();
        for cut in self.0.remove(n + 1).cuts {
            if !self.0[n].cuts.iter().any(|known| is_same_strand(*known, cut)) {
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
        for stretch in self.0.iter().rev().filter(|stretch| stretch.after < at.position()) {
            if let [only] = stretch.cuts[..] {
                let part = cut_at(&place, first_loss(only, kept));
                if kept.contains_all(&part) && part.position() >= stretch.after && place.contains_all(&part) {
                    return Some(part);
                }
            }
            place = stretch.cuts.iter().fold(place, |place, cut| cut_at(&place, *cut));
            if kept.contains_all(&place) {
                return Some(place);
            }
        }
        // With one series, the numbers are the order.
        let only = place.as_set().and_then(GtidSet::only_series)?;
        Some(cut_at(&place, first_loss(Gtid::MySql(only, 1), kept)))
    }
}

/// In the domain of `gtid`. Sequence number 0 stands for none.
fn last_in(position: &GtidPosition, gtid: DomainGtid) -> DomainGtid {
    position.gtids().find(|last| last.domain == gtid.domain).unwrap_or(DomainGtid { sequence: 0, ..gtid })
}

/// The cut that leaves what `kept` has of this strand without a gap.
fn first_loss(from: Gtid, kept: &GtidPosition) -> Gtid {
    match from {
        Gtid::MariaDb(gtid) => last_in(kept, gtid).into(),
        Gtid::MySql(series, first) => {
            let mut ranges = kept.as_set().into_iter().flat_map(GtidSet::ranges);
            let range = ranges.find(|(one, range)| *one == series && range.contains(&first));
            Gtid::MySql(series, range.map_or(first, |(_, range)| range.end))
        }
        Gtid::Anonymous(_) => from,
    }
}

fn cut_at(place: &GtidPosition, cut: Gtid) -> GtidPosition {
    if let Gtid::MySql(series, first) = cut {
        let mut set = GtidSet::default();
        for (one, range) in place.as_set().into_iter().flat_map(GtidSet::ranges) {
            set.insert(one, if one == series { range.start..range.end.min(first) } else { range });
        }
        return set.try_into().unwrap_or_default();
    }
    let others = place.gtids().filter(|gtid| !is_same_strand((*gtid).into(), cut));
    super::Lineage::new(GtidPosition::default(), others.chain(cut.in_domain().filter(|last| last.sequence > 0))).end
}

impl fmt::Display for Order {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for stretch in &self.0 {
            write!(f, "{}", stretch.after)?;
            stretch.cuts.iter().try_for_each(|cut| write!(f, "/{cut}"))?;
            f.write_str(",")?;
        }
        Ok(())
    }
}

impl FromStr for Order {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> Result<Self, InvalidGtid> {
        let stretch = |text: &str| {
            let (after, cuts) = text.split_once('/')?;
            Some(Stretch {
                after: after.parse().ok()?,
                cuts: cuts.split('/').map(|cut| cut.parse().ok()).collect::<Option<_>>()?,
            })
        };
        let stretches: Option<Vec<Stretch>> = text.split_terminator(',').map(stretch).collect();
        stretches.filter(|all| all.is_sorted_by_key(|one| one.after)).map(Self).ok_or(InvalidGtid::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use uuid::Uuid;

    use super::*;
    use crate::gtid::Series;

    #[test]
    fn the_place_is_one_that_the_feed_passed_and_lies_shortly_before_the_first_loss() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (strands, length) = (random.usize(1..4), random.usize(1..400));
            let (mut order, mut places, mut counts) = (Order::default(), vec![GtidPosition::default()], [0; 3]);
            let (first_loss, mut is_cut, mut kept) = (random.usize(..length), [false; 3], GtidPosition::default());
            for n in 0..length {
                let strand = random.usize(..strands);
                counts[strand] += 1;
                let gtid = match seed % 2 {
                    0 => DomainGtid { domain: strand as u32, server: 1, sequence: counts[strand] }.into(),
                    _ => Gtid::MySql(Series { server: Uuid::from_u128(strand as u128), tag: "" }, counts[strand]),
                };
                order.pass(&places[n], gtid);
                places.push(places[n].clone());
                places[n + 1].raise_to(gtid).unwrap();
                is_cut[strand] |= n == first_loss || (n > first_loss && random.u8(..8) == 0);
                if !is_cut[strand] {
                    kept.raise_to(gtid).unwrap();
                }
            }
            let order: Order = order.to_string().parse().unwrap();
            let place = order.last_place_within(&places[length], &kept).unwrap();
            let found = places.iter().position(|one| *one == place).unwrap_or_else(|| panic!("seed {seed}"));
            let slack = if length - first_loss <= 3 { 0 } else { length - first_loss };
            assert!(found <= first_loss && first_loss - found <= slack, "seed {seed}: {found} {first_loss} {length}");
        }
    }
}
