//! What a group shows: where a shard's rows go, and which shards have which shape.

use super::{MemberId, layout::SHARD_COLUMN, shown};
use crate::{
    Error, Feed, Name, TableName, limits,
    schema::{Column, Table},
    state::{Merged, MergedKey, State},
};

/// Where the rows of one shard go, while the merged table has one layout.
#[derive(Debug, Clone, PartialEq)]
pub struct Placement {
    /// What its rows have in the shard column.
    pub label: Name,
    /// Changes whenever the target is rid of its rows.
    pub generation: u64,
    /// Its own columns, each with the id of the merged table's. Empty while it awaits a snapshot.
    pub columns: Vec<(Column, u32)>,
    /// The merged table. `None` if the group does not know the layout that was asked for.
    pub layout: Option<Table>,
    /// The merged table's other columns in which all rows of the shard have the default, and the shard column.
    pub constant_columns: Vec<u32>,
    /// The id of the shard column, if there is one.
    pub shard_column: Option<u32>,
}

/// One group, for people.
#[derive(Debug, Clone, PartialEq)]
pub struct GroupView {
    /// Its name.
    pub name: Name,
    /// Its feeds, each with the tier that has joined for it, or an empty name.
    pub members: Vec<(Name, Name)>,
    /// Empty if it has none.
    pub shard_column: Name,
    /// By name.
    pub tables: Vec<MergedView>,
}

/// One merged table, for people.
#[derive(Debug, Clone, PartialEq)]
pub struct MergedView {
    /// Its name on the target.
    pub name: TableName,
    /// What the target has. It has no columns before it is created.
    pub layout: Table,
    /// Whether the target has steps to run.
    pub is_changing: bool,
    /// Why the target is looser than the shards are. Empty if it is not.
    pub problem: Name,
    /// The one with the most shards first.
    pub shapes: Vec<ShapeView>,
    /// The first few.
    pub held: Vec<HeldShard>,
    /// The first few of the shards that await a snapshot.
    pub void: Vec<String>,
    /// The first few labels of shards that have left their rows behind.
    pub orphans: Vec<Name>,
}

/// The shards that have the same columns and keys.
#[derive(Debug, Clone, PartialEq)]
pub struct ShapeView {
    /// Their columns and keys. A column has the id of the merged table's.
    pub table: Table,
    /// The first few, as `FEED/DATABASE.TABLE`.
    pub shards: Vec<String>,
    /// How many there are.
    pub count: usize,
    /// How it differs from the merged table, as phrases.
    pub differences: Vec<String>,
}

/// A shard that stands still.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct HeldShard {
    /// Its feed.
    pub feed: Name,
    /// Its name there.
    pub table: TableName,
    /// A clause that says why.
    pub cause: Name,
}

impl Feed {
    /// For the layout that a step has given the merged table.
    pub fn placement(
        &self,
        member: &MemberId,
        merged: &TableName,
        shard: &TableName,
        step: u64,
    ) -> Result<Placement, Error> {
        let (state, key) = (&self.state, (member.group.clone(), merged.clone()));
        state.joined_member(member)?;
        let not_found = || Error::ShardNotFound { feed: member.feed.clone(), table: shard.clone() };
        let own = state.shard(&key, &(member.feed.clone(), shard.clone())).ok_or_else(not_found)?;
        let merged = state.merged_tables.get(&key).ok_or_else(not_found)?;
        let shape = own.shape.and_then(|id| merged.mapping.shapes.get(&id)).map(|it| it.0.clone()).unwrap_or_default();
        let has_labels = !state.shard_column(&member.group)?.is_empty();
        let is_filled = |id: &u32| shape.holding(*id).is_none() && !shape.dropped.contains(id);
        let constant_columns = match has_labels {
            true => vec![SHARD_COLUMN],
            // A step that is under way may have changed the defaults.
            false => {
                merged.mapping.fills.keys().copied().filter(is_filled).filter(|_| merged.steps.is_empty()).collect()
            }
        };
        Ok(Placement {
            label: own.label.clone(),
            generation: own.generation,
            columns: shape.layout.columns.into_iter().zip(shape.links.iter().map(|link| link.to)).collect(),
            layout: merged.layout_of(step).map(|layout| layout.to_table()),
            constant_columns,
            shard_column: has_labels.then_some(SHARD_COLUMN),
        })
    }

    /// The groups for which `is_wanted` is true of the name and of some feed.
    pub fn groups(&self, is_wanted: impl Fn(&str, &str) -> bool) -> Vec<GroupView> {
        let state = &self.state;
        let view = |(name, group): (&Name, &crate::state::Group)| {
            let members =
                Vec::from_iter(state.members_of(name).map(|(feed, member)| (feed.clone(), member.tier.clone())));
            let is_shown = members.iter().map(|(feed, _)| feed.as_str()).chain([""]).any(|feed| is_wanted(name, feed));
            is_shown.then(|| GroupView {
                name: name.clone(),
                members,
                shard_column: group.shard_column.clone().unwrap_or_default(),
                tables: state.tables_of(name).map(|(key, merged)| state.merged_view(key, merged)).collect(),
            })
        };
        state.groups.iter().filter_map(view).collect()
    }
}

impl State {
    fn merged_view(&self, key: &MergedKey, merged: &Merged) -> MergedView {
        let (mut shapes, mut places) = (Vec::<ShapeView>::new(), std::collections::BTreeMap::new());
        for (id, (shape, _)) in &merged.mapping.shapes {
            let mut layout = shape.layout.clone();
            layout.keys = shape.linked_keys();
            layout.columns.iter_mut().zip(&shape.links).for_each(|(column, link)| column.id = link.to);
            let (table, differences) = (layout.to_table(), layout.differences_from(&merged.layout));
            let place = shapes.iter().position(|other| other.table == table).unwrap_or_else(|| {
                shapes.push(ShapeView { table, shards: Vec::new(), count: 0, differences });
                shapes.len() - 1
            });
            places.insert(*id, place);
        }
        let (mut held, mut void) = (Vec::new(), Vec::new());
        for (name @ (feed, table), shard) in self.shards_of(key, &Name::default()) {
            let listed = match shard.shape.and_then(|id| places.get(&id)) {
                Some(place) => {
                    shapes[*place].count += 1;
                    &mut shapes[*place].shards
                }
                None => &mut void,
            };
            listed.extend((listed.len() < limits::LISTED_SHARDS).then(|| shown(name)));
            let hold = shard.hold.as_ref().filter(|_| held.len() < limits::LISTED_SHARDS);
            held.extend(hold.map(|hold| HeldShard {
                feed: feed.clone(),
                table: table.clone(),
                cause: hold.cause.clone(),
            }));
        }
        shapes.sort_by_key(|shape| std::cmp::Reverse(shape.count));
        MergedView {
            name: key.1.clone(),
            layout: merged.layout.to_table(),
            is_changing: !merged.steps.is_empty(),
            problem: merged.problem.clone(),
            shapes,
            held,
            void,
            orphans: merged.mapping.orphans.iter().take(limits::LISTED_SHARDS).cloned().collect(),
        }
    }
}
