//! Keeps foreign keys in step with their parents.

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::context::Context;
use super::table::{self, Storage, fold};
use super::{Catalog, ForeignKey, IndexKind, IndexPart, Relation, Table, TableName};

pub(super) fn as_stored(name: &TableName, catalog: &impl Catalog) -> TableName {
    if catalog.ignores_name_case() {
        TableName { database: fold(&name.database), name: fold(&name.name) }
    } else {
        name.clone()
    }
}

/// Lets `change` work on every foreign key that has this parent.
fn update_children(parent: &TableName, catalog: &mut impl Catalog, change: impl Fn(&mut ForeignKey)) {
    let stored = as_stored(parent, catalog);
    for child in catalog.children_of(parent) {
        let Some(Relation::Table(mut table)) = catalog.relation(&child) else { continue };
        let mut changed = false;
        for key in table.foreign_keys.iter_mut().filter(|key| key.parent == stored) {
            let mut new = ForeignKey::clone(key);
            change(&mut new);
            if new != **key {
                (*key, changed) = (Arc::new(new), true);
            }
        }
        if changed {
            catalog.alter(&child, Relation::Table(table));
        }
    }
}

pub(super) fn rename_table(old: &TableName, new: &TableName, context: &Context, catalog: &mut impl Catalog) {
    catalog.rename(old, new);
    let (old, new) = (as_stored(old, catalog), as_stored(new, catalog));
    if let Some(Relation::Table(mut table)) = catalog.relation(&new)
        && table::follow_rename(&mut table, &old.name, &new.name, context)
    {
        catalog.alter(&new, Relation::Table(table));
    }
    if leads_children(&new, catalog) {
        update_children(&old, catalog, |key| key.parent = new.clone());
    }
}

/// The engine renames a parent in its children's keys, so a table of an engine without foreign keys leaves them behind.
fn leads_children(parent: &TableName, catalog: &impl Catalog) -> bool {
    !matches!(catalog.relation(parent), Some(Relation::Table(table)) if !Storage::of(&table.options).keeps_foreign_keys())
}

/// `renamed` has new names by folded old ones.
pub(super) fn rename_columns(parent: &TableName, renamed: &HashMap<SmolStr, SmolStr>, catalog: &mut impl Catalog) {
    if !renamed.is_empty() && leads_children(parent, catalog) {
        update_children(parent, catalog, |key| key.parent_columns = table::follow(&key.parent_columns, renamed));
    }
}

/// Spells the parent columns of a table's new foreign keys as their parents do, and fills in those left out.
pub(super) fn complete(table: &mut Table, first_new: usize, name: &TableName, catalog: &impl Catalog) {
    let own_name = as_stored(name, catalog);
    let mut parents: HashMap<TableName, Option<Parent>> = HashMap::new();
    for at in first_new..table.foreign_keys.len() {
        let parent = table.foreign_keys[at].parent.clone();
        let parent = parents.entry(parent).or_insert_with_key(|parent| match catalog.relation(parent) {
            _ if *parent == own_name => Some(Parent::of(table)),
            Some(Relation::Table(parent)) => Some(Parent::of(&parent)),
            _ => None,
        });
        let (Some(parent), key) = (parent, Arc::make_mut(&mut table.foreign_keys[at])) else { continue };
        if key.parent_columns.is_empty() {
            key.parent_columns = parent.primary_key.iter().take(key.columns.len()).cloned().collect();
        }
        for name in &mut key.parent_columns {
            *name = parent.names.get(&fold(name)).unwrap_or(name).clone();
        }
    }
}

struct Parent {
    /// By folded name.
    names: HashMap<SmolStr, SmolStr>,
    primary_key: Vec<SmolStr>,
}

impl Parent {
    fn of(table: &Table) -> Self {
        let primary = table.indexes.iter().filter(|index| index.kind == IndexKind::Primary);
        Self {
            names: table.columns.iter().map(|column| (fold(&column.name), column.name.clone())).collect(),
            primary_key: primary.flat_map(|index| &index.parts).filter_map(IndexPart::column).cloned().collect(),
        }
    }
}
