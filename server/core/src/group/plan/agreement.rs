//! Shards that have the same names and kinds of columns must have them in the same columns of the merged table.
//!
//! Links can go astray, since a shard joins by name, and may be in the middle of migrations that use a name twice. That
//! shows once it has the same names as another shard. It then joins again, with a snapshot.

use std::collections::BTreeSet;

use ddlgate_sql::fold_case;

use super::{Party, Planned, Planner, SNAPSHOT_BY_HAND, common_type};
use crate::{
    group::layout::same_name,
    schema::{Column, merging::are_computed_alike},
    state::{Destination, Link, ShardShape},
};

impl Planner<'_> {
    pub(super) fn ensure_agreement(&self, moved: usize) -> Planned {
        let (Some(draft), Some(_)) = (&self.drafts[moved], self.alteration(moved)) else { return Ok(()) };
        // The shard's next change is judged in its turn.
        if self.moves[moved].change.has_later_ddl {
            return Ok(());
        }
        for (party, other) in self.lookalikes(moved, draft) {
            let astray =
                draft.columns().find(|(column, link)| other.named(&column.name).is_some_and(|it| it.1.to != link.to));
            if let Some((column, _)) =
                astray.filter(|_| !has_renamed_further(draft, other) && !has_renamed_further(other, draft))
            {
                let what = format!(
                    "{} the same columns as it now, but the target has their {:?} in another column than its own",
                    self.who_has(party, moved),
                    column.name
                );
                return Err(self.needs_labels(moved, what, SNAPSHOT_BY_HAND));
            }
        }
        Ok(())
    }

    /// The shape whose links a joining one takes: one with the same columns, and best with the same renames behind it.
    pub(super) fn model_for(&self, moved: usize, draft: &ShardShape) -> Option<&ShardShape> {
        let differences = |other: &ShardShape| {
            draft.layout.columns.iter().filter(|it| draft.past_of(&it.name) != other.past_of(&it.name)).count()
        };
        self.lookalikes(moved, draft).into_iter().map(|(_, other)| other).min_by_key(|other| differences(other))
    }

    fn lookalikes(&self, moved: usize, own: &ShardShape) -> Vec<(Party, &ShardShape)> {
        let has_all = |other: &ShardShape| {
            let has = |column: &Column| {
                other.named(&column.name).is_some_and(|(it, link)| link.to != super::UNLINKED && can_share(column, it))
            };
            other.links.len() == own.links.len() && own.layout.columns.iter().all(has)
        };
        self.parties().filter(|(party, other)| *party != Party::Moving(moved) && has_all(other)).collect()
    }

    /// Whether a snapshot of the shards as they are at the source would find no conflict, once the others have gone on.
    pub(super) fn could_join_again(&self, moved: usize) -> bool {
        let Some(altered) = self.alteration(moved) else { return self.moves[moved].change.has_later_ddl };
        let mut others = Vec::new();
        for (party, shape) in self.parties().filter(|(party, _)| *party != Party::Moving(moved)) {
            let (waiting, has_further_shards) = self.waiting_in(party);
            others.extend(shape.layout.columns.iter().filter(|_| has_further_shards));
            for waiting in waiting {
                others.extend(if let Destination::Altered(altered) = &waiting.change.to {
                    &altered.latest[..]
                } else {
                    &[]
                });
            }
        }
        let fits =
            |own: &Column| others.iter().all(|other| !same_name(&own.name, &other.name) || can_share(own, other));
        altered.latest.iter().all(|own| fits(own) && !same_name(&own.name, self.shard_column))
    }
}

fn can_share(one: &Column, other: &Column) -> bool {
    are_computed_alike(one, other) && common_type([one, other]).is_some()
}

/// Whether one shape has made a rename that the other has yet to make, as in a swap of names.
fn has_renamed_further(one: &ShardShape, other: &ShardShape) -> bool {
    one.columns().any(|(column, link)| {
        let old = other.holding(link.to).map(|(old, _)| &old.name).filter(|old| !same_name(old, &column.name));
        old.is_some_and(|old| link.names.iter().any(|name| same_name(name, old)))
            && one.past_of(&column.name) != other.past_of(&column.name)
    })
}

impl ShardShape {
    fn named(&self, name: &str) -> Option<(&Column, &Link)> {
        self.columns().find(|(column, _)| same_name(&column.name, name))
    }

    /// The names that a column has had, without those that no column has now, which shards may choose as they like.
    fn past_of(&self, name: &str) -> Vec<String> {
        let present = BTreeSet::from_iter(self.layout.columns.iter().map(|column| fold_case(&column.name)));
        let names = self.named(name).into_iter().flat_map(|(_, link)| &link.names).map(|name| fold_case(name));
        let mut names = Vec::from_iter(names.filter(|name| present.contains(name)));
        names.dedup();
        names
    }
}
