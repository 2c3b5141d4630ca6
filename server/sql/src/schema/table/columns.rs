//! Which columns a table has after a statement, and in which order.
//!
//! DROP, CHANGE, MODIFY, RENAME and ALTER name the old columns, so two may swap names. Then the added and the moved
//! columns take their places one by one, and AFTER goes by the new names.

use std::collections::{HashMap, HashSet};

use smol_str::SmolStr;

use super::column::Draft;
use super::order::{FRONT, Order};
use super::{fold, has_already, lacks};
use crate::parser::definition::{ColumnEdit, Edits, Part, Place, Tweak, Why};
use crate::schema::context::Context;
use crate::schema::{Collation, Generation, Options, Table};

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
    Some(list.order.into_vec()).filter(|drafts| !drafts.is_empty()).ok_or("the log does not list its columns".into())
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
