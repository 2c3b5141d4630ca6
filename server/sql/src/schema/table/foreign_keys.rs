//! The foreign keys in which a table is the child.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::column::Draft;
use super::{Setting, Storage, fold, follow, has_already, lacks, shared};
use crate::Dialect;
use crate::parser::definition::{Edits, Part, Why};
use crate::schema::context::Context;
use crate::schema::{ForeignKey, IndexPart, Options, Table, TableName};

/// The server's own names consist of this and a number.
pub(super) fn stem(table: &str, context: &Context) -> SmolStr {
    match context.dialect {
        Dialect::TiDb => "fk_".into(),
        _ if context.since(Dialect::MariaDb, 120_100) => "".into(),
        _ => format_smolstr!("{table}_ibfk_"),
    }
}

/// The keys, and how many of them are old.
pub(super) fn next(
    old: &Table,
    edits: &Edits,
    options: &Options,
    renamed: &HashMap<SmolStr, SmolStr>,
    drafts: &[Draft],
    setting: &Setting,
) -> Result<(Vec<Arc<ForeignKey>>, usize), Why> {
    if !Storage::of(options).keeps_foreign_keys() {
        return Ok((Vec::new(), 0));
    }
    let mut taken: HashSet<_> = old.foreign_keys.iter().map(|key| fold(&key.name)).collect();
    let existing = taken.clone();
    for drop in edits.drops.iter().filter(|drop| drop.part == Part::ForeignKey) {
        if !taken.remove(&fold(&drop.name)) && !existing.contains(&fold(&drop.name)) {
            return Err(lacks("foreign key", &drop.name));
        }
    }
    let folded = |name: &str| if setting.ignores_name_case { fold(name) } else { name.into() };
    let own_name = TableName { database: folded(&setting.name.database), name: folded(&setting.name.name) };
    let mut keys = Vec::new();
    for old_key in old.foreign_keys.iter().filter(|key| taken.contains(&fold(&key.name))) {
        let mut key = ForeignKey { columns: follow(&old_key.columns, renamed), ..ForeignKey::clone(old_key) };
        if key.parent == own_name {
            key.parent_columns = follow(&key.parent_columns, renamed);
        }
        keys.push(shared(key, Some(old_key)));
    }

    let (context, kept) = (setting.context, keys.len());
    // Without the checks MariaDB adds a key in place, and then goes by the other of its two names.
    let prefers_index_name = context.is_mariadb() && !old.columns.is_empty() && context.is_off("foreign_key_checks");
    let stem = stem(&own_name.name, context);
    let numbers = old.foreign_keys.iter().filter_map(|key| key.name.strip_prefix(&*stem)?.parse::<u32>().ok());
    let mut number = u64::from(numbers.max().unwrap_or(0));
    // TiDB also counts the keys that have a name of their own.
    if context.is_tidb() {
        number = number.max(old.foreign_keys.len() as u64);
    }
    let names: HashMap<_, _> = drafts.iter().map(|draft| (fold(&draft.column.name), &draft.column.name)).collect();
    for (key, reference) in edits.keys.iter().filter_map(|key| Some((key, key.reference.as_ref()?))) {
        let named_by_index = key.name.as_ref().filter(|_| !context.since(Dialect::MySql, 80_016));
        let (first, second) = (key.constraint.as_ref(), named_by_index);
        let written = if prefers_index_name { second.or(first) } else { first.or(second) };
        number += u64::from(written.is_none() || context.is_tidb());
        let name = written.cloned().unwrap_or_else(|| format_smolstr!("{stem}{number}"));
        if !taken.insert(fold(&name)) {
            return Err(has_already("foreign key", &name));
        }
        let columns = key.parts.iter().filter_map(IndexPart::column);
        let columns: Vec<_> = columns.map(|name| names.get(&fold(name)).copied().unwrap_or(name).clone()).collect();
        let database = reference.parent.database.as_deref().unwrap_or(setting.parents_database);
        // MariaDB takes the child's names for those that are left out. MySQL takes the parent's primary key.
        let same_names = reference.columns.is_empty() && context.is_mariadb();
        keys.push(Arc::new(ForeignKey {
            name,
            parent: TableName { database: folded(database), name: folded(&reference.parent.name) },
            parent_columns: if same_names { columns.clone() } else { reference.columns.clone() },
            columns,
            on_delete: reference.on_delete.into(),
            on_update: reference.on_update.into(),
        }));
    }
    Ok((keys, kept))
}

/// The names that the server made up follow the table's. False if there are none.
pub(super) fn follow_rename(table: &mut Table, old: &str, new: &str, context: &Context) -> bool {
    let (old_stem, new_stem) = (stem(old, context), stem(new, context));
    let mut changed = false;
    for key in table.foreign_keys.iter_mut().filter(|_| old_stem != new_stem) {
        if let Some(name) = key.name.strip_prefix(&*old_stem).map(|rest| format_smolstr!("{new_stem}{rest}")) {
            Arc::make_mut(key).name = name;
            changed = true;
        }
    }
    changed
}
