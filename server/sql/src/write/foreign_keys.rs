//! Foreign keys. In TiDB the name of one is unique within its table, and on the target within its database.
//!
//! So TiDB's own name `fk_2` becomes the target's `orders_ibfk_2`, and a name that another table has taken becomes
//! `orders_ibfk_name`. The target changes the part before `_ibfk_` when the table is renamed.

use smol_str::{SmolStr, format_smolstr};

use super::names::qualified;
use super::table::{Draft, index_name};
use super::{Obstacle, Writer, print, quoted, same};
use crate::Dialect;
use crate::ast::Name;
use crate::parser::definition::{Key, Part};
use crate::schema::{IndexPart, TableName};

const MARK: &str = "_ibfk_";
const LONGEST_NAME: usize = 64;

/// What follows the mark in the target's name for a key of TiDB.
fn suffix(name: &str) -> &str {
    let number = name.split_at_checked(3).filter(|(stem, number)| same(stem, "fk_") && number.parse::<u32>().is_ok());
    number.map_or(name, |(_, number)| number)
}

/// The number in a name that the target or the writer made up.
fn number(name: &str) -> Option<u32> {
    name.rsplit_once(MARK)?.1.parse().ok()
}

/// A name that the server made up begins with its table's, and follows that through renames.
pub(super) fn follow_rename(name: &str, table: &TableName, renamed: &TableName) -> SmolStr {
    match name.split_at_checked(table.name.len()) {
        Some((start, rest)) if same(start, &table.name) && rest.starts_with(MARK) && table.name != renamed.name => {
            format_smolstr!("{}{rest}", renamed.name)
        }
        _ => name.into(),
    }
}

fn foreign_keys<'d>(draft: &'d Draft) -> impl Iterator<Item = &'d str> {
    draft.old.edits.keys.iter().filter(|key| key.reference.is_some()).map(index_name)
}

/// The name of the target's key that stands for the source's key of this name.
fn find<'d>(draft: &'d Draft, name: &str) -> Option<&'d str> {
    let stands_for_it = |own: &&str| own.rsplit_once(MARK).is_some_and(|(_, rest)| same(rest, suffix(name)));
    foreign_keys(draft).find(|own| same(own, name)).or_else(|| foreign_keys(draft).find(stands_for_it))
}

impl Writer<'_> {
    pub(super) fn adapt_foreign_keys(&mut self, draft: &mut Draft) {
        self.settle_dropped_foreign_keys(draft);
        let keys: Vec<Key> = draft.edits.keys.extract_if(.., |key| key.reference.is_some()).collect();
        // TiDB numbers all keys of a table, also those that have a name.
        let mut last =
            foreign_keys(draft).filter_map(number).chain([foreign_keys(draft).count() as u32]).max().unwrap_or(0);
        for mut key in keys {
            let is_there = key.if_not_exists && find(draft, index_name(&key)).is_some();
            let heeds_inline = self.context.is_mariadb() || self.context.since(Dialect::MySql, 90_000);
            let Some(reference) = key.reference.as_mut().filter(|reference| heeds_inline || !reference.inline) else {
                continue;
            };
            if is_there {
                continue;
            }
            let database = reference.parent.database.clone().unwrap_or_else(|| draft.name.database.to_string().into());
            let parent = self.existing_name(&Name { database: Some(database), ..reference.parent.clone() });
            let parent = if self.same_table(&parent, &draft.name) { draft.name.clone() } else { parent };
            reference.parent =
                Name { database: Some(parent.database.to_string().into()), name: parent.name.to_string().into() };
            if reference.columns.is_empty() && self.context.is_mariadb() {
                reference.columns = key.parts.iter().filter_map(IndexPart::column).cloned().collect();
            }
            if self.context.is_tidb() {
                last = last.saturating_add(1);
                let name = key.index_name().cloned().unwrap_or_else(|| format_smolstr!("fk_{last}"));
                add_index_for(&key, &name, draft);
                (key.constraint, key.name) = (Some(self.foreign_key_name(&name, &draft.name.name)), None);
            }
            draft.edits.keys.push(key);
        }
    }

    /// MariaDB changes no column at either end of a foreign key, not even to make a VARCHAR longer. `renamed` is
    /// the table's name afterwards.
    pub(super) fn find_obstacles(&mut self, draft: &Draft, renamed: &TableName) {
        let is_converted = |name: &str| {
            draft.edits.convert_to.is_some()
                && draft.old.column(name).is_some_and(|old| old.spec.data_type.has_charset())
        };
        let new_name = |name: &SmolStr| {
            let edit =
                draft.edits.columns.iter().find(|edit| edit.replaces.as_ref().is_some_and(|old| same(old, name)));
            edit.map(|edit| edit.column.name.clone()).or_else(|| is_converted(name).then(|| name.clone()))
        };
        for (table, _) in self.target.tables.iter().filter(|_| self.target.dialect == Dialect::MariaDb) {
            for mut key in self.existing_table(table).map(|table| table.edits.keys).unwrap_or_default() {
                let is_own = *table == draft.name;
                let is_dropped = is_own && draft.drops(Part::ForeignKey, index_name(&key));
                let Some(mut reference) = key.reference.take().filter(|_| !is_dropped) else { continue };
                let parent = &mut reference.parent;
                let database = parent.database.get_or_insert_with(|| table.database.to_string().into());
                let leads_here = *database == *draft.name.database && parent.name == *draft.name.name;
                let own_columns = key.parts.iter_mut().filter_map(|part| match part {
                    IndexPart::Column { name, .. } if is_own => Some(name),
                    _ => None,
                });
                let columns = own_columns.chain(reference.columns.iter_mut().filter(|_| leads_here));
                if columns.filter_map(|name| new_name(name).map(|new| *name = new)).count() > 0 {
                    let (name, child) = (index_name(&key), if is_own { renamed } else { table });
                    let removal = format!("ALTER TABLE {} DROP FOREIGN KEY {}", qualified(table), quoted(name));
                    key.constraint = Some(follow_rename(name, table, child));
                    if leads_here {
                        let (database, name) = (renamed.database.to_string().into(), renamed.name.to_string().into());
                        reference.parent = Name { database: Some(database), name };
                    }
                    let key = print::foreign_key(&key, &reference);
                    let restoration = format!("ALTER TABLE {} ADD {key}", qualified(child));
                    self.plan.obstacles.push(Obstacle { removal, restoration });
                }
            }
        }
    }

    fn foreign_key_name(&self, name: &str, table: &str) -> SmolStr {
        if suffix(name) == name && !self.target.foreign_keys.iter().any(|taken| same(taken, name)) {
            return name.into();
        }
        let ending = format!("{MARK}{}", suffix(name));
        let room = LONGEST_NAME.saturating_sub(ending.chars().count());
        table.chars().take(room).chain(ending.chars()).collect()
    }

    fn settle_dropped_foreign_keys(&mut self, draft: &mut Draft) {
        let drops: Vec<_> = draft.edits.drops.extract_if(.., |dropped| dropped.part == Part::ForeignKey).collect();
        for mut dropped in drops {
            // TiDB never uses a number twice. The target has no record of dropped keys, so its number may be lower.
            let wanted =
                suffix(&dropped.name).parse::<u32>().ok().filter(|_| self.context.is_tidb() && !dropped.optional);
            let newest = foreign_keys(draft).max_by_key(|name| number(name));
            let renumbered = newest.filter(|name| number(name).is_some_and(|own| Some(own) < wanted));
            match find(draft, &dropped.name).or(renumbered) {
                Some(name) => dropped.name = name.into(),
                None if dropped.optional => continue,
                None => {
                    self.note(format!("the target has no foreign key {:?}, so there is none to drop", dropped.name));
                    continue;
                }
            }
            draft.edits.drops.push(dropped);
        }
    }
}

/// TiDB makes an index for a foreign key that has none, calls it after the key, and keeps it for good.
fn add_index_for(key: &Key, name: &SmolStr, draft: &mut Draft) {
    let is_whole = |(own, wanted): (&IndexPart, &IndexPart)| match (own, wanted.column()) {
        (IndexPart::Column { name, prefix_length: None }, Some(wanted)) => same(name, wanted),
        _ => false,
    };
    let serves = |index: &Key| index.parts.len() >= key.parts.len() && index.parts.iter().zip(&key.parts).all(is_whole);
    if !draft.indexes().any(serves) {
        let is_free = !draft.indexes().any(|index| same(index_name(index), name));
        draft.edits.keys.push(Key { name: is_free.then(|| name.clone()), parts: key.parts.clone(), ..Key::default() });
    }
}
