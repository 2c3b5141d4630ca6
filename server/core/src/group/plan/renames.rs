//! A rename keeps its column. But where it shows that two columns of the merged table are one, a shard's values move.
//!
//! That happens when shards came to a name by different ways, and when a column was kept apart during a conflict.

use super::{Holder, Party, Planned, Planner, SNAPSHOT_BY_HAND, columns::Mend};
use crate::{
    Name,
    group::layout::same_name,
    schema::{Column, Value, merging::ColumnType},
    state::{Link, Ruling, StepWork},
};

impl Planner<'_> {
    pub(super) fn follow_renames(&mut self, moved: usize) -> Planned {
        let Some(altered) = self.alteration(moved) else { return Ok(()) };
        for (place, new) in altered.layout.columns.iter().enumerate() {
            let Some((old, _)) = self.source(moved, place) else { continue };
            let link = self.draft(moved).links[place].clone();
            let renamed = (!same_name(&old.name, &new.name)).then_some([&old.name, &new.name]);
            // Another shard has made the same rename on the same column.
            if renamed.is_some_and(|names| self.other_holders(moved, link.to).any(|it| has_renamed(it.link, names))) {
                continue;
            }
            let Some(other) = self.twin(moved, new, link.to, renamed.is_some()) else { continue };
            let had_it = self.draft(moved).dropped.contains(&other);
            let is_news = renamed.is_some() || !had_it && ColumnType::of(old) != ColumnType::of(new);
            let fits = self.fits(moved, new, other);
            if fits && self.move_values(moved, new, [link.to, other]) {
                let draft = self.draft(moved);
                draft.links[place].to = other;
                draft.dropped.remove(&other);
                continue;
            }
            let mend = if fits { Mend::Name } else { Mend::NameOrType };
            if is_news
                && (fits || self.ruling(moved) == Ruling::None)
                && !(self.looks_ahead && self.is_mended_later(moved, new, other, mend))
            {
                let what = format!(
                    "{}, but in another column of the target, into which its values have to move",
                    self.difference(moved, new, other)
                );
                return Err(match fits {
                    true => self.needs_labels(moved, what, SNAPSHOT_BY_HAND),
                    false => self.conflict(moved, new, other),
                });
            }
        }
        Ok(())
    }

    /// Another column of the merged table that other shards have under this column's name, while no shard has both.
    fn twin(&self, moved: usize, own: &Column, id: u32, is_renamed: bool) -> Option<u32> {
        let is_namesake = |holder: Holder| same_name(&holder.column.name, &own.name);
        let draft = self.drafts[moved].as_ref()?;
        let others = self.parties().flat_map(|(_, shape)| shape.columns());
        let mut others =
            others.filter(|(other, link)| link.to != id && same_name(&other.name, &own.name)).map(|(_, link)| link.to);
        others.find(|&other| {
            let is_agreed = self.holders(id).all(is_namesake) && self.holders(other).all(is_namesake);
            // Of two columns that both stay in use, the older takes the shards of the younger.
            let goes_there = other < id || self.holders(id).all(|holder| matches!(holder.party, Party::Moving(_)));
            // One has replaced the column, and the other may yet. It could not, once their values were mixed.
            let is_successor =
                draft.dropped.contains(&other) || self.holders(other).any(|it| it.shape.dropped.contains(&id));
            !self.born.contains_key(&other)
                && (self.has_labels() || !is_successor)
                && self.holders(other).all(|holder| holder.shape.holding(id).is_none())
                && (is_renamed && !draft.dropped.contains(&other) || is_agreed && (is_renamed || goes_there))
        })
    }

    /// Plans to move a shard's values from one column to another, and says whether that can be done.
    fn move_values(&mut self, moved: usize, own: &Column, [from, to]: [u32; 2]) -> bool {
        if own.generation.is_some() || !self.has_rows[moved] {
            return true;
        }
        if self.has_labels() {
            self.copies.push(StepWork::Copy { labels: self.labels(moved), from, to, unless: None });
            self.values[moved].insert(from, Value::Null);
            self.values[moved].remove(&to);
            return true;
        }
        // All other rows have the same fill in the one column as the moving shards' rows have in the other. So the rows
        // that differ from it are the ones to copy.
        let moves_too = |it: Holder| {
            matches!(it.party, Party::Moving(_))
                && same_name(&it.column.name, &own.name)
                && ColumnType::of(it.column).is_like(&ColumnType::of(own))
                && !it.shape.dropped.contains(&to)
        };
        let fill = self.mapping.fills.get(&from).filter(|fill| self.mapping.fills.get(&to) == Some(fill)).cloned();
        let is_known = self.holders(from).all(moves_too)
            && self.mapping.orphans.is_empty()
            && self.parties().all(|(_, shape)| !shape.dropped.contains(&from));
        if fill.is_none() || !is_known {
            return false;
        }
        let copy = StepWork::Copy { labels: Vec::new(), from, to, unless: fill };
        self.copies.extend((!self.copies.contains(&copy)).then_some(copy));
        true
    }
}

fn has_renamed(link: &Link, [old, new]: [&Name; 2]) -> bool {
    link.names.windows(2).any(|pair| same_name(&pair[0], old) && same_name(&pair[1], new))
}
