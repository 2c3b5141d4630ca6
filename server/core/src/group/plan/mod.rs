//! Works out what a set of moves makes of a merged table: the new mapping, and the target's work.
//!
//! The shards that move are taken out of their shapes, and each move gets a draft of its next one. Then `columns` links the
//! drafts' columns to the merged table's, and `target` derives the layout that fits all shapes, and the way there. Nothing
//! here looks at single shards, so the cost follows the number of shapes.

mod agreement;
mod columns;
mod keys;
mod renames;
mod target;

use std::collections::{BTreeMap, BTreeSet};

use super::{layout::SHARD_COLUMN, shown};
use crate::{
    Name,
    schema::{Column, Value, merging::ColumnType},
    state::{Conversion, Destination, Landing, Link, Mapping, Merged, Move, Ruling, ShardShape, StepWork, Transition},
};

/// The link of a column that has none yet.
const UNLINKED: u32 = 0;
const SNAPSHOT_BY_HAND: &str = "delete its rows on the target, and it is snapshotted again";

/// What follows from a set of moves.
pub(super) struct Plan {
    pub transition: Transition,
    pub work: Vec<StepWork>,
}

/// Why a move cannot be taken.
pub(super) struct Obstacle {
    /// Its index.
    pub moved: usize,
    pub why: String,
    /// Whether deleting the shard's rows and taking a snapshot gets round it.
    yields_to_snapshot: bool,
}

type Planned<T = ()> = Result<T, Obstacle>;

/// Some shards with one shape.
#[derive(Clone, Copy, PartialEq)]
enum Party {
    /// Those that stay in the shape with this id.
    Staying(u32),
    /// Those of the move with this index.
    Moving(usize),
}

/// A party's column that is one of the merged table's.
#[derive(Clone, Copy)]
struct Holder<'a> {
    party: Party,
    shape: &'a ShardShape,
    column: &'a Column,
    link: &'a Link,
}

pub(super) struct Planner<'a> {
    merged: &'a Merged,
    shard_column: &'a str,
    moves: &'a [Move],
    /// Whether a conflict may pass if the shards' later DDLs end it.
    looks_ahead: bool,
    /// The first few shards that have a shape.
    shards_with: &'a dyn Fn(u32) -> Vec<String>,
    /// Its shapes have only the shards that stay.
    mapping: Mapping,
    /// One for each move. `None` for shards that leave or await a snapshot.
    drafts: Vec<Option<ShardShape>>,
    /// For each move, whether the target still has its shards' rows when their columns change.
    has_rows: Vec<bool>,
    deletions: Vec<StepWork>,
    /// For each move, the values that its shards' rows get.
    values: Vec<BTreeMap<u32, Value>>,
    copies: Vec<StepWork>,
    /// The new columns, with what the target's rows get in them if that matters.
    born: BTreeMap<u32, Option<Value>>,
    /// The columns whose values the target converts, with their new types.
    conversions: BTreeMap<u32, ColumnType>,
    session: Option<Conversion>,
}

impl<'a> Planner<'a> {
    pub fn plan(
        merged: &Merged,
        shard_column: &str,
        mut moves: Vec<Move>,
        looks_ahead: bool,
        shards_with: &dyn Fn(u32) -> Vec<String>,
    ) -> Planned<Plan> {
        loop {
            let mut planner = Planner::new(merged, shard_column, &moves, looks_ahead, shards_with);
            let obstacle = match planner.follow_moves() {
                Ok(()) => return Ok(planner.finish()),
                Err(obstacle) => obstacle,
            };
            let change = &moves[obstacle.moved].change;
            let is_alone = planner.mapping.shapes.is_empty() && planner.mapping.orphans.is_empty() && moves.len() == 1;
            let could_join_again = || looks_ahead && planner.could_join_again(obstacle.moved);
            let takes_snapshot = match change.to {
                Destination::Altered(_) if shard_column.is_empty() => {
                    obstacle.yields_to_snapshot && (is_alone || change.ruling != Ruling::None)
                }
                Destination::Altered(_) => obstacle.yields_to_snapshot || could_join_again(),
                Destination::Joined(..) => !change.has_rows && could_join_again(),
                Destination::Void(_) | Destination::Left { .. } => false,
            };
            if !takes_snapshot {
                return Err(obstacle);
            }
            moves[obstacle.moved].change.to = Destination::Void(obstacle.why.into());
        }
    }

    fn new(
        merged: &'a Merged,
        shard_column: &'a str,
        moves: &'a [Move],
        looks_ahead: bool,
        shards_with: &'a dyn Fn(u32) -> Vec<String>,
    ) -> Self {
        let mut mapping = merged.mapping.clone();
        mapping.last_column = mapping.last_column.max(SHARD_COLUMN);
        // Where every shard has a column, the first that lacks it gets the default.
        for column in merged.layout.columns.iter().filter(|it| it.id != SHARD_COLUMN && it.generation.is_none()) {
            if mapping.shapes.values().all(|(shape, _)| shape.holding(column.id).is_some()) {
                let default = column.default.clone().filter(|it| shard_column.is_empty() && is_constant(it));
                mapping.fills.insert(column.id, default.unwrap_or(Value::Null));
            }
        }
        for Move { shards, change } in moves {
            if let Some((_, count)) = change.from.and_then(|id| mapping.shapes.get_mut(&id)) {
                *count = count.saturating_sub(shards.len() as u32);
            }
        }
        mapping.shapes.retain(|_, (_, count)| *count > 0);
        let (drafts, values) = (vec![None; moves.len()], vec![BTreeMap::new(); moves.len()]);
        let has_rows = moves.iter().map(|moved| moved.change.has_rows).collect();
        let (deletions, copies, born, conversions, session) = Default::default();
        Self {
            merged,
            shard_column,
            moves,
            looks_ahead,
            shards_with,
            mapping,
            drafts,
            has_rows,
            deletions,
            values,
            copies,
            born,
            conversions,
            session,
        }
    }

    fn follow_moves(&mut self) -> Planned {
        self.delete_rows()?;
        let all = 0..self.moves.len();
        all.clone().try_for_each(|moved| self.keep_columns(moved))?;
        all.clone().try_for_each(|moved| self.retype_columns(moved))?;
        all.clone().try_for_each(|moved| self.add_columns(moved))?;
        all.clone().try_for_each(|moved| self.follow_renames(moved))?;
        all.into_iter().try_for_each(|moved| self.ensure_agreement(moved))
    }

    /// Sees to the shards whose rows are gone at the source.
    fn delete_rows(&mut self) -> Planned {
        let why_gone = |Move { change, .. }: &Move| match &change.to {
            Destination::Altered(altered) => altered.empties.then(|| "it is emptied".into()),
            Destination::Joined(..) => Some("it begins anew".into()),
            Destination::Void(why) => Some(why.to_string()),
            Destination::Left { keeps_rows } => (!keeps_rows).then(|| "it is dropped, or no shard any more".to_owned()),
        };
        // A skipped DDL removes nothing, but a snapshot needs room.
        let is_spared = |Move { change, .. }: &Move| {
            change.ruling == Ruling::Skipped && matches!(change.to, Destination::Altered(_) | Destination::Left { .. })
        };
        let goes = |moved: &Move| why_gone(moved).is_some() && !is_spared(moved);
        let is_own =
            |label: &Name| self.moves.iter().flat_map(|moved| &moved.shards).any(|shard| shard.label == *label);
        let all_rows_go = self.mapping.shapes.is_empty()
            && self.mapping.orphans.iter().all(is_own)
            && self.moves.iter().all(|moved| !moved.change.has_rows || goes(moved));
        let mut labels = Vec::new();
        for (index, moved @ Move { shards, change }) in
            self.moves.iter().enumerate().filter(|(_, it)| it.change.has_rows)
        {
            let own = shards.iter().map(|shard| shard.label.clone());
            let is_deleted = goes(moved) && (self.has_labels() || all_rows_go);
            if goes(moved) && !is_deleted && change.ruling == Ruling::None {
                let why = why_gone(moved).unwrap_or_default();
                return Err(self.needs_labels(
                    index,
                    format!("{why}, so its rows have to go"),
                    "delete them on the target",
                ));
            }
            match change.to {
                Destination::Left { .. } if !is_deleted => self.mapping.orphans.extend(own.clone()),
                _ => own.clone().for_each(|label| _ = self.mapping.orphans.remove(&label)),
            }
            labels.extend(own.filter(|_| is_deleted));
            self.has_rows[index] = !is_deleted && !matches!(change.to, Destination::Joined(..) | Destination::Void(_));
        }
        if !labels.is_empty() {
            self.deletions.push(StepWork::Delete { labels: if self.has_labels() { labels } else { Vec::new() } });
        }
        Ok(())
    }

    fn finish(mut self) -> Plan {
        let work = self.work();
        let mut moves = Vec::new();
        for ((moved, draft), has_rows) in self.moves.iter().zip(self.drafts).zip(self.has_rows) {
            let shape = draft.map(|mut draft| {
                draft
                    .dropped
                    .retain(|id| self.mapping.fills.contains_key(id) || self.merged.layout.column(*id).is_some());
                let draft = ShardShape { layout: draft.layout.without_origins(), ..draft };
                let known = self.mapping.shapes.iter().find(|(_, (shape, _))| *shape == draft).map(|(id, _)| *id);
                self.mapping.last_shape += u32::from(known.is_none());
                let id = known.unwrap_or(self.mapping.last_shape);
                self.mapping.shapes.entry(id).or_insert((draft, 0)).1 += moved.shards.len() as u32;
                id
            });
            moves.push((moved.clone(), Landing { shape, is_emptied: !has_rows }));
        }
        let held =
            BTreeSet::from_iter(self.mapping.shapes.values().flat_map(|(shape, _)| &shape.links).map(|link| link.to));
        let Mapping { shapes, fills, kept, .. } = &mut self.mapping;
        kept.retain(|id| !held.contains(id));
        fills.retain(|id, _| held.contains(id) || kept.contains(id));
        shapes.values_mut().for_each(|(shape, _)| shape.dropped.retain(|id| held.contains(id) || kept.contains(id)));
        Plan { transition: Transition { mapping: self.mapping, moves }, work }
    }

    fn has_labels(&self) -> bool {
        !self.shard_column.is_empty()
    }

    fn labels(&self, moved: usize) -> Vec<Name> {
        self.moves[moved].shards.iter().map(|shard| shard.label.clone()).collect()
    }

    fn ruling(&self, moved: usize) -> Ruling {
        self.moves[moved].change.ruling
    }

    /// The shape that a move's shards had.
    fn past(&self, moved: usize) -> Option<&'a ShardShape> {
        self.merged.mapping.shapes.get(&self.moves[moved].change.from?).map(|(shape, _)| shape)
    }

    /// Every shape after the moves.
    fn parties(&self) -> impl Iterator<Item = (Party, &ShardShape)> {
        let staying = self.mapping.shapes.iter().map(|(id, (shape, _))| (Party::Staying(*id), shape));
        staying
            .chain(self.drafts.iter().enumerate().filter_map(|(moved, it)| Some((Party::Moving(moved), it.as_ref()?))))
    }

    fn holders(&self, id: u32) -> impl Iterator<Item = Holder<'_>> {
        self.parties().filter_map(move |(party, shape)| {
            let (column, link) = shape.holding(id)?;
            Some(Holder { party, shape, column, link })
        })
    }

    fn other_holders(&self, moved: usize, id: u32) -> impl Iterator<Item = Holder<'_>> {
        self.holders(id).filter(move |holder| holder.party != Party::Moving(moved))
    }

    /// The moves for which shards of a party stand still, and whether it has others.
    fn waiting_in(&self, party: Party) -> (Vec<&'a Move>, bool) {
        let Party::Staying(shape) = party else { return (Vec::new(), true) };
        let waiting = Vec::from_iter(self.merged.waiting.iter().filter(|it| it.change.from == Some(shape)));
        let count = waiting.iter().map(|it| it.shards.len()).sum::<usize>();
        (waiting, count < self.mapping.shapes[&shape].1 as usize)
    }

    /// The party's shards as the subject of "have", such as `a/d.t has`.
    fn who_has(&self, party: Party, moved: usize) -> String {
        let own = shown(&self.moves[moved].shards[0].before);
        let (mut names, count) = match party {
            Party::Staying(id) => ((self.shards_with)(id), self.mapping.shapes[&id].1 as usize),
            Party::Moving(other) => (vec![shown(&self.moves[other].shards[0].before)], self.moves[other].shards.len()),
        };
        names.retain(|name| *name != own);
        names.truncate(count);
        let more = if count > names.len() { format!(" and {} more", count - names.len()) } else { String::new() };
        format!("{}{more} {}", names.join(", "), if count == 1 { "has" } else { "have" })
    }

    /// The obstacle of a change that concerns only some rows of the merged table.
    fn needs_labels(&self, moved: usize, what: String, by_hand: &str) -> Obstacle {
        let why = match self.has_labels() {
            true => what,
            false => format!(
                "{what}, and without a shard column its rows cannot be told from the other shards'. Before settling, {by_hand}"
            ),
        };
        Obstacle { moved, why, yields_to_snapshot: true }
    }
}

fn is_constant(value: &Value) -> bool {
    !matches!(value, Value::Expression(_))
}

/// The narrowest type that holds all of these.
fn common_type<'c>(columns: impl IntoIterator<Item = &'c Column>) -> Option<ColumnType> {
    let mut types = columns.into_iter().map(ColumnType::of);
    let first = types.next()?;
    types.try_fold(first, |common, next| common.common(&next))
}
