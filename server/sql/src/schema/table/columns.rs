//! Which columns a table has after a statement, and in which order.
//!
//! DROP, CHANGE, MODIFY, RENAME and ALTER name the old columns, so two may swap names. Then the added and the moved
//! columns take their places one by one, and AFTER goes by the new names.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smol_str::SmolStr;

use super::column::Draft;
use super::order::{FRONT, Order};
use super::{Storage, fold, has_already, lacks};
use crate::Dialect;
use crate::parser::definition::{ColumnEdit, Edits, Part, Place, Tweak, Why};
use crate::schema::context::Context;
use crate::schema::{Collation, Column, Generation, IndexKind, IndexPart, Options, Table};

pub(super) fn arrange<'a>(
    old: &'a Table,
    edits: &'a Edits,
    options: &Options,
    converted: Option<&Collation>,
    context: &Context,
) -> Result<Vec<Draft<'a>>, Why> {
    let define = |edit: &'a ColumnEdit, old| Draft::define(&edit.column, old, &options.collation, converted, context);
    let drops = || edits.drops.iter().filter(|drop| drop.part == Part::Column);
    let mut dropped: HashSet<_> = drops().map(|drop| fold(&drop.name)).collect();
    let mut changes = HashMap::new();
    for (number, edit) in edits.columns.iter().enumerate().rev() {
        changes.extend(edit.replaces.as_ref().map(|name| (fold(name), number)));
    }
    let mut tweaks: HashMap<SmolStr, Vec<&Tweak>> = HashMap::new();
    for tweak in &edits.tweaks {
        tweaks.entry(fold(&tweak.column)).or_default().push(tweak);
    }

    let mut list = List { order: Order::new(), slots: HashMap::new() };
    let mut changed_in_place = HashSet::new();
    for column in &old.columns {
        let name = fold(&column.name);
        let ends_with_versioning = matches!(column.generation, Some(Generation::RowStart | Generation::RowEnd));
        if dropped.remove(&name) {
            continue;
        } else if ends_with_versioning && !options.system_versioned {
            return Err("a statement ends its versioning and keeps the columns of the period".into());
        }
        let draft = match changes.get(&name) {
            Some(&number) => {
                changed_in_place.insert(number);
                define(&edits.columns[number], Some(column))?
            }
            None => {
                let mut draft = Draft::keep(column, &options.collation, converted, context)?;
                tweaks.remove(&name).into_iter().flatten().for_each(|tweak| draft.tweak(&tweak.change, context));
                draft
            }
        };
        list.put(list.order.last(), draft)?;
    }
    if let Some(drop) = drops().find(|drop| dropped.contains(&fold(&drop.name))) {
        return Err(lacks("column", &drop.name));
    }

    for (number, edit) in edits.columns.iter().enumerate() {
        let name = &edit.column.name;
        let draft = match &edit.replaces {
            _ if changed_in_place.contains(&number) && edit.place.is_none() => continue,
            _ if changed_in_place.contains(&number) => list.take(name).ok_or_else(|| lacks("column", name))?,
            // MariaDB lets a statement redefine a column that it has just added.
            Some(old_name) => match list.take(name) {
                Some(added) if added.old.is_none() && context.is_mariadb() => define(edit, None)?,
                _ => return Err(lacks("column", old_name)),
            },
            None => define(edit, None)?,
        };
        let previous = match &edit.place {
            None => list.order.last(),
            Some(Place::First) => FRONT,
            Some(Place::After(other)) => *list.slots.get(&fold(other)).ok_or_else(|| lacks("column", other))?,
        };
        let slot = list.put(previous, draft)?;
        if let (Some(tweaks), Some(draft)) = (tweaks.remove(&fold(name)), list.order.get_mut(slot)) {
            tweaks.iter().for_each(|tweak| draft.tweak_added(&tweak.change, context));
        }
    }
    if let Some(tweak) = edits.tweaks.iter().find(|tweak| tweaks.contains_key(&fold(&tweak.column))) {
        return Err(lacks("column", &tweak.column));
    }
    let mut drafts = list.order.into_vec();
    if let Some(key) = generated_key(old, options, context)
        && changes.get(&fold(&key.name)).is_none_or(|&number| edits.columns[number].place.is_none())
        && let Some(at) = drafts.iter().position(|draft| draft.old == Some(key) && draft.renaming().is_none())
    {
        drafts[..=at].rotate_right(1);
    }
    match drafts.is_empty() {
        true if old.columns.is_empty() => Err("the log does not list its columns".into()),
        true => Err(Why::Impossible("a statement drops all of its columns")),
        false => Ok(drafts),
    }
}

/// MySQL takes any primary key of this shape for one that it generated, and keeps its column in front of all others.
fn generated_key<'a>(old: &'a Table, new: &Options, context: &Context) -> Option<&'a Arc<Column>> {
    let column = old.columns.first().filter(|column| fold(&column.name) == "my_row_id")?;
    let primary = old.indexes.iter().find(|index| index.kind == IndexKind::Primary)?;
    let can_have_one = |options| {
        let storage = Storage::of(options);
        storage.is_innodb() && !storage.partitioned
    };
    let has_shape = column.data_type.name == "bigint"
        && column.data_type.unsigned
        && column.auto_increment
        && primary.parts.iter().map(IndexPart::column).eq([Some(&column.name)]);
    (has_shape && context.since(Dialect::MySql, 80_030) && can_have_one(&old.options) && can_have_one(new))
        .then_some(column)
}

struct List<'a> {
    order: Order<Draft<'a>>,
    /// By folded new name.
    slots: HashMap<SmolStr, usize>,
}

impl<'a> List<'a> {
    fn put(&mut self, previous: usize, draft: Draft<'a>) -> Result<usize, Why> {
        let name = draft.column.name.clone();
        let slot = self.order.insert_after(previous, draft);
        self.slots.insert(fold(&name), slot).map_or(Ok(slot), |_| Err(has_already("column", &name)))
    }

    fn take(&mut self, name: &str) -> Option<Draft<'a>> {
        self.order.remove(self.slots.remove(&fold(name))?)
    }
}
