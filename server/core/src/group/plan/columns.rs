//! Links the columns of moving shards to the merged table's: by id where a column stays, and by name where it is new.

use std::cmp::Reverse;

use super::{Holder, Obstacle, Party, Planned, Planner, SNAPSHOT_BY_HAND, UNLINKED, common_type, is_constant};
use crate::{
    Name,
    group::{
        history::NAMES_KEPT,
        layout::{described, literal, same_name},
    },
    schema::{
        Column, Value,
        merging::{ColumnType, are_computed_alike},
    },
    state::{Alteration, Destination, Link, Ruling, ShardShape},
};

impl<'a> Planner<'a> {
    pub(super) fn alteration(&self, moved: usize) -> Option<&'a Alteration> {
        if let Destination::Altered(altered) = &self.moves[moved].change.to { Some(altered) } else { None }
    }

    /// What the column at this place of a move's draft was before, with its link then.
    pub(super) fn source(&self, moved: usize, place: usize) -> Option<(&'a Column, &'a Link)> {
        let (altered, past) = (self.alteration(moved)?, self.past(moved)?);
        let found = past.columns().find(|(old, _)| Some(old.id) == altered.sources[place]);
        // A server cannot change how a column is computed in place, so such a column is a new one.
        found.filter(|(old, _)| are_computed_alike(old, &altered.layout.columns[place]))
    }

    pub(super) fn draft(&mut self, moved: usize) -> &mut ShardShape {
        self.drafts[moved].get_or_insert_default()
    }

    /// Begins a move's draft with the columns that it keeps.
    pub(super) fn keep_columns(&mut self, moved: usize) -> Planned {
        if let Destination::Joined(layout, names) = &self.moves[moved].change.to {
            let links = names.iter().map(|names| Link { to: UNLINKED, names: names.clone() }).collect();
            self.drafts[moved] = Some(ShardShape { layout: layout.clone(), links, ..ShardShape::default() });
        }
        let (Some(altered), Some(past)) = (self.alteration(moved), self.past(moved)) else { return Ok(()) };
        let mut draft = ShardShape { layout: altered.layout.clone(), links: Vec::new(), dropped: past.dropped.clone() };
        for (place, new) in altered.layout.columns.iter().enumerate() {
            let source = self.source(moved, place);
            let mut link = source.map_or(Link { to: UNLINKED, names: Vec::new() }, |(_, link)| link.clone());
            link.names.extend(Some(new.name.clone()).filter(|name| link.names.last() != Some(name)));
            link.names.drain(..link.names.len().saturating_sub(NAMES_KEPT));
            draft.links.push(link);
            let is_made_up = match source {
                // The server replaces each NULL, and numbers each 0.
                Some((old, _)) => {
                    old.nullable && !new.nullable && !(is_strict(altered) && new.data_type.name != "timestamp")
                        || new.auto_increment && !old.auto_increment
                }
                None => {
                    let was_computed = past.layout.columns.iter().any(|old| Some(old.id) == altered.sources[place]);
                    new.auto_increment || was_computed || !new.origin_default.as_ref().is_some_and(is_constant)
                }
            };
            if is_made_up && self.has_rows[moved] && new.generation.is_none() {
                let what = format!("the log does not tell what its rows have in {:?} now", new.name);
                return Err(self.needs_labels(moved, what, SNAPSHOT_BY_HAND));
            }
        }
        let dropped = past.columns().filter(|(_, link)| draft.holding(link.to).is_none());
        for (old, Link { to, .. }) in Vec::from_iter(dropped) {
            draft.dropped.insert(*to);
            if old.generation.is_none() && self.ruling(moved) == Ruling::Skipped {
                self.mapping.kept.insert(*to);
            } else if old.generation.is_none() && self.has_labels() && self.has_rows[moved] {
                self.values[moved].insert(*to, Value::Null);
            }
        }
        self.drafts[moved] = Some(draft);
        Ok(())
    }

    /// Sees to the columns whose types a move changes.
    pub(super) fn retype_columns(&mut self, moved: usize) -> Planned {
        let Some(altered) = self.alteration(moved) else { return Ok(()) };
        for (place, new) in altered.layout.columns.iter().enumerate() {
            let Some((old, &Link { to: id, .. })) = self.source(moved, place) else { continue };
            let (old_type, new_type) = (ColumnType::of(old), ColumnType::of(new));
            if old_type.is_like(&new_type) {
                continue;
            }
            let keeps_values = !self.has_rows[moved]
                || new.generation.is_some()
                || old_type.keeps_values(&new_type, is_strict(altered));
            let stored = self.merged.layout.column(id).map_or(old_type.clone(), ColumnType::of);
            let shared = common_type(self.holders(id).map(|holder| holder.column));
            let is_shared = shared.is_some();
            if is_shared && keeps_values && stored.common(&new_type).is_some() {
                continue;
            }
            // Every strict server makes the same number of a text, whichever integer it is for.
            let is_parsed =
                |it: &ColumnType| is_strict(altered) && it.data_type.name.ends_with("int") && it.prints_into(&old_type);
            // Converting the whole column changes nothing in the rows of shards whose values fit already.
            let converted = match self.holders(id).all(|holder| new_type.holds(&ColumnType::of(holder.column))) {
                true => Some(new_type.clone()),
                false => shared.filter(|shared| is_parsed(shared) && is_parsed(&new_type)),
            };
            if let Some(new_type) = converted {
                let (change, zone) = (&self.moves[moved].change, &altered.session.time_zone);
                let uses_zone = [old, new].iter().any(|column| column.data_type.name == "timestamp");
                let is_exact = (change.converts_alike || old_type.prints_into(&new_type) || is_parsed(&new_type))
                    && old_type.converts_from(&stored, &new_type)
                    && !(uses_zone
                        && (zone == "SYSTEM" || self.session.as_ref().is_some_and(|it| it.time_zone != *zone)));
                if !(keeps_values || is_exact || change.ruling != Ruling::None && !self.has_labels()) {
                    let what = format!("the target may convert {:?} in another way than its server did", new.name);
                    return Err(self.needs_labels(
                        moved,
                        what,
                        "note that the target then converts the column by its own rules",
                    ));
                }
                self.convert(id, new_type, altered, uses_zone);
            } else if is_shared {
                // It has rounded or cut its values, and the others have not.
                if !keeps_values && (self.has_labels() || self.ruling(moved) == Ruling::None) {
                    let what = format!("{}, so its values change and theirs do not", self.difference(moved, new, id));
                    return Err(self.needs_labels(
                        moved,
                        what,
                        "convert its values on the target, or wait for the other shards",
                    ));
                }
            } else {
                let is_mended = self.looks_ahead && self.is_mended_later(moved, new, id, Mend::Type);
                // Text that has become a number is converted when the last shard follows, unless a snapshot can do it now.
                let stays_as_text = (keeps_values
                    || old_type.prints_into(&new_type)
                    || new_type.prints_into(&old_type) && !self.has_labels())
                    && self.holders(id).all(|holder| share_as_text(holder.column, new));
                if !(is_mended && stays_as_text) {
                    let why = format!(
                        "{}. It goes on by itself once the shards agree. Settling has it snapshotted then{}",
                        self.difference(moved, new, id),
                        if self.has_labels() { "" } else { ", so first delete its rows on the target" }
                    );
                    return Err(Obstacle {
                        moved,
                        why,
                        yields_to_snapshot: is_mended || self.ruling(moved) != Ruling::None,
                    });
                }
            }
        }
        Ok(())
    }

    fn convert(&mut self, id: u32, to: ColumnType, altered: &Alteration, uses_zone: bool) {
        let stays = |fill: &Value| matches!(fill, Value::Text(text) if to.keeps_literal(text)) || *fill == Value::Null;
        if !self.mapping.fills.get(&id).is_some_and(stays) {
            self.mapping.fills.remove(&id);
        }
        self.conversions.insert(id, to);
        let session = self.session.get_or_insert_default();
        session.sql_mode = altered.session.sql_mode.clone();
        if uses_zone {
            session.time_zone = altered.session.time_zone.clone();
        }
    }

    /// Names both definitions of a column on which a move and another party disagree.
    pub(super) fn difference(&self, moved: usize, own: &Column, id: u32) -> String {
        let fits =
            |it: &Holder| ColumnType::of(own).holds(&ColumnType::of(it.column)) && are_computed_alike(own, it.column);
        let other = self.other_holders(moved, id).min_by_key(|it| (common_type([own, it.column]).is_some(), fits(it)));
        let others = other.map(|Holder { party, column, .. }| {
            let name =
                if column.name == own.name { "it".into() } else { format!("it under the name {:?}", column.name) };
            format!(", and {} {name} as {}", self.who_has(party, moved), described(column))
        });
        format!("it has the column {:?} as {}{}", own.name, described(own), others.unwrap_or_default())
    }

    /// Links the columns that are new to a move's shards. The closest matches come first.
    pub(super) fn add_columns(&mut self, moved: usize) -> Planned {
        let Some(draft) = self.drafts[moved].clone() else { return Ok(()) };
        let is_like_shard_column = |column: &&Column| same_name(&column.name, self.shard_column);
        let known = self.past(moved).is_some_and(|past| past.layout.columns.iter().any(|it| is_like_shard_column(&it)));
        if let Some(column) = draft.layout.columns.iter().find(is_like_shard_column)
            && !known
            && self.ruling(moved) == Ruling::None
        {
            let why = format!(
                "its column {:?} has the name of the shard column. Settling gives it another name there",
                column.name
            );
            return Err(Obstacle { moved, why, yields_to_snapshot: false });
        }
        let unlinked = Vec::from_iter((0..draft.links.len()).filter(|place| draft.links[*place].to == UNLINKED));
        let mut matches = Vec::from_iter(unlinked.iter().flat_map(|place| self.matches(moved, &draft, *place)));
        matches.sort();
        for (_, id, place) in matches {
            if self.draft(moved).links[place].to == UNLINKED && self.draft(moved).holding(id).is_none() {
                let column = &draft.layout.columns[place];
                let to = if self.may_share(moved, column, id)? { id } else { self.new_column(moved, column) };
                self.link(moved, place, to);
            }
        }
        for place in unlinked {
            if self.draft(moved).links[place].to == UNLINKED {
                let to = self.new_column(moved, &draft.layout.columns[place]);
                self.link(moved, place, to);
            }
        }
        Ok(())
    }

    /// The merged table's columns that a new one may be, each after its rank and before the new one's place.
    fn matches(&self, moved: usize, draft: &ShardShape, place: usize) -> Vec<(Reverse<u8>, u32, usize)> {
        let (column, names, joins) =
            (&draft.layout.columns[place], &draft.links[place].names, self.alteration(moved).is_none());
        let has = |names: &[Name], name: &str| names.iter().any(|own| same_name(own, name));
        let previous = |names: &[Name]| names.iter().nth_back(1).cloned();
        let mut found = Vec::new();
        let model = self.model_for(moved, draft).filter(|_| joins).into_iter().flat_map(ShardShape::columns);
        found.extend(
            model.filter(|(other, _)| same_name(&other.name, &column.name)).map(|(_, it)| (Reverse(4), it.to, place)),
        );
        for (_, shape) in self.parties().filter(|(party, _)| *party != Party::Moving(moved)) {
            for (other, link) in shape.columns().filter(|(_, link)| link.to != UNLINKED) {
                let is_namesake = same_name(&other.name, &column.name);
                let was_namesake = || has(&link.names, &column.name) && common_type([column, other]).is_some();
                // Shards that run the same migrations add their columns in the same order, whatever became of them since.
                let began_so = link.names.first().is_some_and(|first| same_name(first, &column.name))
                    && (is_namesake || was_namesake() || !self.has_labels() && share_as_text(column, other));
                let rank = match joins {
                    false if !draft.dropped.contains(&link.to) && began_so => 4,
                    false if !draft.dropped.contains(&link.to) && (is_namesake || was_namesake()) => 3,
                    true if is_namesake && previous(names) == previous(&link.names) => 3,
                    _ if is_namesake => 2,
                    true if was_namesake() || has(names, &other.name) && common_type([column, other]).is_some() => 1,
                    _ => continue,
                };
                found.push((Reverse(rank), link.to, place));
            }
        }
        // A column that no shard has any more stays for one that takes a snapshot, and if an operator has kept it.
        let is_left = |old: &&Column| {
            (joins || self.mapping.kept.contains(&old.id))
                && same_name(&old.name, &column.name)
                && self.holders(old.id).next().is_none()
                && old.id != super::SHARD_COLUMN
                && are_computed_alike(old, column)
                && common_type([column, old]).is_some()
        };
        found.extend(self.merged.layout.columns.iter().filter(is_left).map(|old| (Reverse(0), old.id, place)));
        found
    }

    /// Whether a new column goes into this one of the merged table. If not, it gets one of its own for now.
    fn may_share(&self, moved: usize, new: &Column, id: u32) -> Planned<bool> {
        // Without a shard column its values could not move there later.
        let gets_the_type = || {
            let stays = self.alteration(moved).is_some_and(|it| it.latest.iter().any(|last| last.id == new.id));
            (self.looks_ahead && !self.has_labels() && stays)
                && self.other_holders(moved, id).all(|holder| share_as_text(new, holder.column))
                && self.is_mended_later(moved, new, id, Mend::Type)
        };
        if !self.fits(moved, new, id) && !gets_the_type() {
            let is_mended = self.looks_ahead && self.is_mended_later(moved, new, id, Mend::NameOrType);
            return if is_mended || self.ruling(moved) != Ruling::None {
                Ok(false)
            } else {
                Err(self.conflict(moved, new, id))
            };
        }
        let had_it = self.drafts[moved].as_ref().is_some_and(|draft| draft.dropped.contains(&id));
        let fill = self.mapping.fills.get(&id).filter(|_| !had_it);
        // Even an empty shard waits with a column that it adds again, or the others could never do the same.
        let has_no_values = !self.has_rows[moved] && !had_it || new.generation.is_some();
        if self.has_labels() || has_no_values || fill.is_some() && fill == new.origin_default.as_ref() {
            return Ok(true);
        }
        if self.looks_ahead && self.is_mended_later(moved, new, id, Mend::Name) {
            return Ok(false);
        }
        if self.ruling(moved) != Ruling::None {
            return Ok(true);
        }
        let wanted = literal(new.origin_default.as_ref().unwrap_or(&Value::Null));
        let found = fill.map_or("other values".into(), literal);
        let what =
            format!("{}. Its rows need {wanted} there, where they have {found}", self.difference(moved, new, id));
        Err(self.needs_labels(moved, what, &format!("give them {wanted} on the target")))
    }

    /// Whether one type holds a column and those that the other parties have in the merged table's.
    pub(super) fn fits(&self, moved: usize, own: &Column, id: u32) -> bool {
        let others = || self.other_holders(moved, id).map(|holder| holder.column);
        others().all(|other| are_computed_alike(own, other)) && common_type([own].into_iter().chain(others())).is_some()
    }

    pub(super) fn conflict(&self, moved: usize, own: &Column, id: u32) -> Obstacle {
        let cure = "It goes on by itself once the shards agree. Settling gives it a column of its own until then";
        Obstacle { moved, why: format!("{}. {cure}", self.difference(moved, own, id)), yields_to_snapshot: false }
    }

    fn new_column(&mut self, moved: usize, new: &Column) -> u32 {
        self.mapping.last_column += 1;
        let id = self.mapping.last_column;
        if new.generation.is_some() {
            self.born.insert(id, None);
            return id;
        }
        let own = new.origin_default.iter().chain(&new.default).find(|value| is_constant(value)).cloned();
        // One statement fills the column, unless that would reach rows that are to read NULL.
        let is_alone = self.parties().count() == 1;
        let fill = own.filter(|_| is_alone || !self.has_labels()).unwrap_or(Value::Null);
        self.born.insert(id, Some(fill.clone()).filter(|_| !is_alone || self.has_rows[moved]));
        self.mapping.fills.insert(id, fill);
        id
    }

    fn link(&mut self, moved: usize, place: usize, to: u32) {
        let draft = self.draft(moved);
        draft.links[place].to = to;
        let (had_it, new) = (draft.dropped.remove(&to), draft.layout.columns[place].clone());
        let has = self.born.get(&to).cloned().flatten().unwrap_or(Value::Null);
        // An operator may have kept the values that it had there.
        if let Some(origin) = new.origin_default.filter(|origin| *origin != has || had_it)
            && self.has_labels()
            && self.has_rows[moved]
            && new.generation.is_none()
        {
            self.values[moved].insert(to, origin);
        }
    }

    /// Whether the DDLs that the feeds already have for the shards that stand still end a conflict over a column.
    pub(super) fn is_mended_later(&self, moved: usize, own: &Column, id: u32, by: Mend) -> bool {
        let latest = |altered: &'a Alteration, column: &Column| {
            let last = altered.latest.iter().find(|last| last.id == column.id);
            last.filter(|last| {
                by == Mend::Type || same_name(&last.name, &own.name) || !same_name(&column.name, &own.name)
            })
        };
        let Some(altered) = self.alteration(moved) else { return false };
        let Some(own_last) = latest(altered, own) else { return true };
        let mut others = Vec::new();
        for Holder { party, column, .. } in self.other_holders(moved, id) {
            let (waiting, has_further_shards) = self.waiting_in(party);
            others.extend(has_further_shards.then_some(column));
            for waiting in waiting {
                let Destination::Altered(altered) = &waiting.change.to else { continue };
                let next =
                    altered.layout.columns.iter().zip(&altered.sources).find(|(_, old)| **old == Some(column.id));
                others.extend(next.and_then(|(next, _)| latest(altered, next)));
            }
        }
        let agree = || {
            others.iter().all(|other| are_computed_alike(own_last, other))
                && common_type(others.iter().copied().chain([own_last])).is_some()
        };
        others.is_empty() || by != Mend::Name && agree()
    }
}

/// What ends a conflict, besides the drop of the column.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mend {
    Name,
    Type,
    NameOrType,
}

fn share_as_text(one: &Column, other: &Column) -> bool {
    are_computed_alike(one, other) && ColumnType::of(one).common_or_text(&ColumnType::of(other)).is_some()
}

fn is_strict(altered: &Alteration) -> bool {
    altered.session.sql_mode.split(',').any(|mode| mode.starts_with("STRICT_"))
}
