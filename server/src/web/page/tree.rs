//! Arranges a feed's tiers as the trees that their guards report.

use std::collections::{BTreeMap, HashMap};

use ddlgate_core::{Name, TierMode, TierStatus};

/// What the tiers of one tree get their changes from.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Root {
    /// A server that is no tier, as the primary is. Or one of a ring of tiers.
    Server(Name),
    /// Replicas whose guards have not said.
    Unknown,
    Coordinator,
}

/// One tier's line in the drawing of a tree.
#[derive(Debug, PartialEq)]
pub struct Row {
    /// Its index among the feed's tiers.
    pub tier: usize,
    /// For each level from the root down to its own: whether another tier follows on that level.
    pub rails: Vec<bool>,
    pub has_children: bool,
}

/// Deeper tiers are drawn on this level, so that a long chain fits the page.
const DEEPEST: usize = 6;

/// Every tier appears once, whatever the guards report: a ring is cut, and a server id may be used twice.
pub fn arrange(tiers: &[&TierStatus]) -> BTreeMap<Root, Vec<Row>> {
    let by_server: HashMap<&Name, usize> =
        tiers.iter().enumerate().rev().map(|(n, tier)| (&tier.servers.own, n)).collect();
    let source_of =
        |tier: &&TierStatus| by_server.get(&tier.servers.source).copied().filter(|_| !tier.servers.source.is_empty());
    let mut parents: Vec<Option<usize>> = tiers.iter().map(source_of).collect();
    cut_rings(&mut parents);

    let (mut tops, mut children) = (BTreeMap::<Root, Vec<usize>>::new(), vec![Vec::new(); tiers.len()]);
    for (n, tier) in tiers.iter().enumerate() {
        match (parents[n], tier.mode) {
            (Some(parent), _) => children[parent].push(n),
            _ if !tier.servers.source.is_empty() => {
                tops.entry(Root::Server(tier.servers.source.clone())).or_default().push(n)
            }
            (_, TierMode::Replica) => tops.entry(Root::Unknown).or_default().push(n),
            (_, TierMode::Gated) => tops.entry(Root::Coordinator).or_default().push(n),
        }
    }
    tops.into_iter().map(|(root, tops)| (root, rows(&tops, &children))).collect()
}

fn cut_rings(parents: &mut [Option<usize>]) {
    let mut reached_from = vec![None; parents.len()];
    for start in 0..parents.len() {
        let mut at = Some(start);
        while let Some(tier) = at.filter(|tier| reached_from[*tier].is_none()) {
            reached_from[tier] = Some(start);
            at = parents[tier];
        }
        if let Some(again) = at.filter(|tier| reached_from[*tier] == Some(start)) {
            parents[again] = None;
        }
    }
}

/// Depth first, and without recursion, since a chain may be thousands long.
fn rows(tops: &[usize], children: &[Vec<usize>]) -> Vec<Row> {
    let (mut order, mut open) = (Vec::new(), tops.iter().rev().map(|tier| (*tier, 1)).collect::<Vec<_>>());
    while let Some((tier, depth)) = open.pop() {
        order.push((tier, depth));
        open.extend(children[tier].iter().rev().map(|child| (*child, DEEPEST.min(depth + 1))));
    }
    // From the bottom up, a level's rail runs from each tier on it to the tier above it.
    let (mut rows, mut rails) = (Vec::new(), Vec::new());
    for (tier, depth) in order.into_iter().rev() {
        let has_children = rails.len() > depth;
        rails.resize(depth, false);
        rows.push(Row { tier, rails: rails.clone(), has_children });
        rails[depth - 1] = true;
    }
    rows.reverse();
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(parents: &mut [Option<usize>]) -> Vec<String> {
        cut_rings(parents);
        let of = |parent| (0..parents.len()).filter(|n| parents[*n] == parent).collect::<Vec<_>>();
        let children: Vec<_> = (0..parents.len()).map(|n| of(Some(n))).collect();
        let draw = |row: Row| {
            row.rails.iter().map(|rail| if *rail { "|" } else { "." }).collect::<String>() + &row.tier.to_string()
        };
        rows(&of(None), &children).into_iter().map(draw).collect()
    }

    #[test]
    fn a_rail_runs_down_to_the_last_sibling() {
        assert_eq!(drawn(&mut [None, Some(0), Some(0), Some(1), None]), ["|0", "||1", "||.3", "|.2", ".4"]);
    }

    #[test]
    fn a_ring_is_cut_and_a_long_chain_is_not_indented_for_ever() {
        assert_eq!(drawn(&mut [Some(1), Some(2), Some(1), Some(3)]), ["|1", "||0", "|.2", ".3"]);
        let chain = drawn(&mut (0..2_000usize).map(|n| n.checked_sub(1)).collect::<Vec<_>>());
        assert_eq!((chain.len(), chain[1_998].as_str(), chain[1_999].as_str()), (2_000, ".....|1998", "......1999"));
    }
}
