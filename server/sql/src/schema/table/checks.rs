//! A table's CHECK constraints: which of the old ones stay, and what the new ones are called.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::{Setting, expression, fold, shared};
use crate::Dialect;
use crate::parser::definition::{Check, Edits, Part};
use crate::schema::context::Context;
use crate::schema::{CheckConstraint, Table};

/// MySQL's own names consist of this and a number.
fn stem(table: &str) -> SmolStr {
    format_smolstr!("{table}_chk_")
}

fn own_stem(setting: &Setting) -> SmolStr {
    if setting.ignores_name_case { stem(&fold(&setting.name.name)) } else { stem(&setting.name.name) }
}

/// `None` if they are not known. `renamed` has new names by folded old ones.
pub(super) fn next(
    old: &Table,
    edits: &Edits,
    renamed: &HashMap<SmolStr, SmolStr>,
    setting: &Setting,
) -> Option<Vec<Arc<CheckConstraint>>> {
    let context = setting.context;
    // TiDB keeps a check only under a global setting, which its log does not show.
    if !old.known.checks || (context.is_tidb() && (setting.describes || !edits.details.checks.is_empty())) {
        return None;
    }
    let mut checks = kept(old, edits, renamed, context);
    // Older servers read a check and ignore it.
    if context.since(Dialect::MariaDb, 100_201) || context.since(Dialect::MySql, 80_016) {
        add(&mut checks, edits, setting);
    }
    let enforcement: HashMap<_, _> =
        edits.details.enforcement.iter().map(|(name, is_on)| (fold(name), *is_on)).collect();
    for check in &mut checks {
        if let Some(&enforced) = enforcement.get(&fold(&check.name)) {
            Arc::make_mut(check).enforced = enforced;
        }
    }
    Some(checks)
}

fn kept(
    old: &Table,
    edits: &Edits,
    renamed: &HashMap<SmolStr, SmolStr>,
    context: &Context,
) -> Vec<Arc<CheckConstraint>> {
    let dropped: HashSet<_> = edits.details.dropped_checks.iter().map(|name| fold(name)).collect();
    let gone: HashSet<_> =
        edits.drops.iter().filter(|drop| drop.part == Part::Column).map(|drop| fold(&drop.name)).collect();
    let redefined: HashSet<_> = edits.columns.iter().filter_map(|edit| edit.replaces.as_deref().map(fold)).collect();
    let columns: HashSet<_> = old.columns.iter().map(|column| fold(&column.name)).collect();
    // A check goes with its columns if all of them are dropped. Otherwise the server refuses to drop one. One
    // that reads no column goes with any.
    let loses_its_columns = |check: &CheckConstraint| {
        let mut read = expression::names_in(&check.condition, context);
        read.retain(|name| columns.contains(name));
        read.iter().all(|name| gone.contains(name))
    };
    let stays = |check: &&Arc<CheckConstraint>| match (fold(&check.name), check.of_column) {
        (name, true) => !gone.contains(&name) && !redefined.contains(&name),
        (name, false) => !dropped.contains(&name) && (gone.is_empty() || !loses_its_columns(check)),
    };
    let follow = |check: &Arc<CheckConstraint>| {
        let name = renamed.get(&fold(&check.name)).filter(|_| check.of_column).unwrap_or(&check.name).clone();
        let condition = expression::follow(&check.condition, renamed, context);
        shared(CheckConstraint { name, condition, ..**check }, Some(check))
    };
    old.checks.iter().filter(stays).map(follow).collect()
}

fn add(checks: &mut Vec<Arc<CheckConstraint>>, edits: &Edits, setting: &Setting) {
    let context = setting.context;
    let new = |name: SmolStr, check: &Check, of_column| {
        let condition = expression::to_keep(&check.condition, context);
        Arc::new(CheckConstraint { name, condition, enforced: check.enforced, of_column })
    };
    let of_columns: HashMap<_, _> =
        edits.details.checks.iter().filter_map(|check| Some((check.column.as_ref()?, check))).collect();
    // A statement can redefine a column that it has just added, and then only the last definition counts.
    let last: HashMap<_, _> =
        edits.columns.iter().enumerate().map(|(at, edit)| (fold(&edit.column.name), at)).collect();
    let columns = edits.columns.iter().enumerate().filter(|(at, edit)| last[&fold(&edit.column.name)] == *at);
    for column in columns.map(|(_, edit)| &edit.column).filter(|_| context.is_mariadb()) {
        let name = column.name.clone();
        match of_columns.get(&name) {
            Some(check) => checks.push(new(name, check, true)),
            None if column.spec.data_type.name == "json" && context.since(Dialect::MariaDb, 100_403) => {
                let condition = format_smolstr!("json_valid({})", expression::backticked(&name));
                checks.push(Arc::new(CheckConstraint { name, condition, enforced: true, of_column: true }));
            }
            None => {}
        }
    }

    let written = Vec::from_iter(edits.details.checks.iter().filter(|one| one.column.is_none() || context.is_mysql()));
    let mut taken: HashSet<_> = checks.iter().filter(|check| !check.of_column).map(|check| fold(&check.name)).collect();
    let reserved: HashSet<_> = written.iter().filter_map(|check| check.name.as_deref().map(fold)).collect();
    // MariaDB takes the lowest number that is free, and MySQL counts on from the highest.
    let stem = if context.is_mariadb() { "CONSTRAINT_".into() } else { own_stem(setting) };
    let numbers = checks.iter().filter_map(|check| check.name.strip_prefix(&*stem)?.parse::<u32>().ok());
    let highest = numbers.max().filter(|_| context.is_mysql()).map_or(0, u64::from);
    let mut made_up = (highest + 1..).map(|number| format_smolstr!("{stem}{number}"));
    for check in written {
        let is_free = |name: &SmolStr| !taken.contains(&fold(name)) && !reserved.contains(&fold(name));
        let name = check.name.clone().or_else(|| made_up.find(is_free)).unwrap_or_default();
        // The server took the statement, so a name that is taken came with IF NOT EXISTS.
        if taken.insert(fold(&name)) {
            checks.push(new(name, check, false));
        }
    }
}

/// The names of MySQL's checks are unique in their database, so LIKE makes up new ones for all, in the order of the old.
pub(super) fn name_anew(table: &mut Table, setting: &Setting) {
    if setting.context.is_mysql() {
        table.checks.sort_by_cached_key(|check| fold(&check.name));
        for (number, check) in (1..).zip(&mut table.checks) {
            Arc::make_mut(check).name = format_smolstr!("{}{number}", own_stem(setting));
        }
    }
}

/// The names that MySQL made up follow the table's. False if there are none.
pub(super) fn follow_rename(table: &mut Table, old: &str, new: &str, context: &Context) -> bool {
    let (old_stem, mut changed) = (stem(old), false);
    for check in table.checks.iter_mut().filter(|_| context.is_mysql() && old != new) {
        if let Some(name) = check.name.strip_prefix(&*old_stem).map(|rest| format_smolstr!("{}{rest}", stem(new))) {
            Arc::make_mut(check).name = name;
            changed = true;
        }
    }
    changed
}
