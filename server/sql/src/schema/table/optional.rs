//! IF EXISTS and IF NOT EXISTS. They are judged by the table as it was, before any clause acts.

use std::collections::HashSet;

use smol_str::SmolStr;

use super::fold;
use crate::parser::definition::{Dropped, Edits, Key, Part};
use crate::schema::context::Context;
use crate::schema::{IndexKind, Table};

/// Takes out the clauses that have nothing to do, and decides what each DROP CONSTRAINT means.
pub(super) fn settle(old: &Table, edits: &mut Edits, context: &Context) {
    let mut existing: HashSet<(Part, SmolStr)> = HashSet::new();
    existing.extend(old.columns.iter().map(|column| (Part::Column, fold(&column.name))));
    existing.extend(old.indexes.iter().map(|index| (Part::Index, fold(&index.name))));
    existing.extend(old.foreign_keys.iter().map(|key| (Part::ForeignKey, fold(&key.name))));
    existing.extend(old.options.period.iter().map(|period| (Part::Period, fold(&period.name))));
    let unique = old.indexes.iter().filter(|index| matches!(index.kind, IndexKind::Primary | IndexKind::Unique));
    // MariaDB does not count a hashed key as a constraint.
    existing.extend(unique.filter(|index| !index.hashed).map(|index| (Part::Constraint, fold(&index.name))));
    let exists = |part, name: &str| existing.contains(&(part, fold(name)));

    edits.redefines |= edits.columns.iter().any(|edit| edit.place.is_some())
        || edits.drops.iter().any(|drop| matches!(drop.part, Part::Constraint | Part::Period));

    let is_hidden = |name: &str| old.hidden_columns.iter().any(|column| fold(&column.name) == fold(name));
    let mut defined = HashSet::new();
    edits.columns.retain(|edit| {
        let name = &edit.column.name;
        let idle = edit.optional
            && match &edit.replaces {
                Some(old_name) => !exists(Part::Column, old_name),
                None => exists(Part::Column, name) || is_hidden(name) || defined.contains(&fold(name)),
            };
        // A MODIFY that has nothing to do still counts as a mention, as the server weeds those out later.
        defined.insert(fold(name));
        !idle
    });
    edits.tweaks.retain(|tweak| !tweak.optional || exists(Part::Column, &tweak.column));
    edits.renamed_keys.retain(|renamed| !renamed.optional || exists(Part::Index, &renamed.old));

    let mut dropped = HashSet::new();
    edits.drops.retain_mut(|drop| {
        if drop.part == Part::Constraint {
            drop.part = match (exists(Part::ForeignKey, &drop.name), exists(Part::Constraint, &drop.name)) {
                (true, _) => Part::ForeignKey,
                (false, true) => Part::Index,
                (false, false) => {
                    edits.details.dropped_checks.push(drop.name.clone());
                    return false;
                }
            };
        }
        let first = dropped.insert((drop.part, fold(&drop.name)));
        !drop.optional || (first && exists(drop.part, &drop.name))
    });

    let mut earlier = HashSet::new();
    edits.keys.retain(|key| {
        let part = if key.reference.is_some() { Part::ForeignKey } else { Part::Index };
        let name = name_to_look_for(key);
        let repeated = !earlier.insert((part, key.kind as u8, fold(&name)));
        let is_there = exists(part, &name) || (key.kind == IndexKind::Primary && exists(part, "PRIMARY"));
        if key.or_replace && exists(part, &name) {
            edits.drops.push(Dropped { part, name: name.clone(), optional: false });
        }
        let ignored =
            key.reference.as_ref().is_some_and(|reference| reference.inline) && !heeds_inline_references(context);
        !ignored && !(key.if_not_exists && (repeated || is_there))
    });

    let Edits { columns, tweaks, drops, keys, period, system_versioned, .. } = &*edits;
    let counts = [columns.len(), tweaks.len(), drops.len(), keys.len()];
    edits.redefines |= counts != [0; 4] || period.is_some() || system_versioned.is_some();
}

/// MariaDB applies a foreign key's IF NOT EXISTS to its index too, which goes by a name of its own.
pub(super) fn skips_index(key: &Key, old: &Table, context: &Context) -> bool {
    let name = key.index_name().or_else(|| key.parts.first()?.column());
    let is_taken = |name: &SmolStr| old.indexes.iter().any(|index| fold(&index.name) == fold(name));
    context.is_mariadb() && key.if_not_exists && key.reference.is_some() && name.is_some_and(is_taken)
}

fn heeds_inline_references(context: &Context) -> bool {
    context.since(crate::Dialect::MariaDb, 100_500) || context.since(crate::Dialect::MySql, 90_000)
}

fn name_to_look_for(key: &Key) -> SmolStr {
    if key.kind == IndexKind::Primary && key.index_name().is_none() {
        return "PRIMARY".into();
    }
    key.name.as_ref().or(key.constraint.as_ref()).or_else(|| key.parts.first()?.column()).cloned().unwrap_or_default()
}
