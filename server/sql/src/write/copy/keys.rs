//! The clauses that give a copy the indexes and foreign keys which its source has after a statement. Each is named, since
//! the servers make up names, and indexes for foreign keys, by rules of their own.

use smol_str::SmolStr;

use super::{Mirror, Outcome};
use crate::ast::Name;
use crate::parser::definition::{ACTIONS, Dropped, Edits, Key, Part, Reference, RenamedKey};
use crate::schema::table::key_length;
use crate::schema::types::Family;
use crate::schema::{Column, ForeignKey, Index, IndexKind, IndexPart, Table, charset};
use crate::write::expression::comment;
use crate::write::foreign_keys::follow_rename;
use crate::write::table::{Draft, index_name};
use crate::write::{Writer, same};

/// InnoDB's limit.
const LONGEST_KEY_BYTES: u64 = 3072;

fn column_of<'t>(table: &'t Table, part: &IndexPart) -> Option<&'t Column> {
    let name = part.column()?;
    table.columns.iter().find(|column| same(&column.name, name)).map(|column| &**column)
}

/// What an index is, whatever it and its columns are called.
pub(super) fn shape(index: &Index, table: &Table) -> impl PartialEq + use<> {
    let parts = index.parts.iter().map(|part| match part {
        IndexPart::Column { prefix_length, .. } => (column_of(table, part).map(|column| column.id), *prefix_length),
        IndexPart::Expression(_) => (None, None),
    });
    (index.kind, Vec::from_iter(parts), index.descending.clone())
}

fn drops(edits: &Edits, part: Part, name: &str) -> bool {
    edits.drops.iter().any(|dropped| [part, Part::Constraint].contains(&dropped.part) && same(&dropped.name, name))
}

impl Writer<'_> {
    pub(super) fn indexes_of_copy(&mut self, draft: &mut Draft, written: &Edits, outcome: &Outcome) {
        let (before, after) = (&outcome.before.1, &outcome.after.1);
        let mut gone: Vec<&Index> = before.indexes.iter().map(|index| &**index).collect();
        let mut clauses: Vec<&Key> = written.keys.iter().filter(|key| key.reference.is_none()).collect();
        for new in &after.indexes {
            let is_its_past = |old: &&Index| {
                let renamed = written.renamed_keys.iter().find(|renamed| same(&renamed.old, &old.name));
                let is_replaced = written.keys.iter().any(|key| key.or_replace && same(index_name(key), &old.name));
                let is_gone = is_replaced || drops(written, Part::Index, &old.name);
                !is_gone && same(renamed.map_or(&old.name, |renamed| &renamed.new), &new.name)
            };
            let past = gone.iter().position(is_its_past);
            if let Some(at) = past.filter(|&at| shape(gone[at], before) == shape(new, after)) {
                let old = gone.remove(at).name.clone();
                if old != new.name && draft.old.has_index(&old) {
                    draft.edits.renamed_keys.push(RenamedKey { old, new: new.name.clone(), optional: false });
                }
                continue;
            }
            let has_its_parts = |key: &Key| {
                let is_same = |(own, other): (&IndexPart, &IndexPart)| {
                    own.column().zip(other.column()).map_or(own == other, |(own, other)| same(own, other))
                };
                index_name(key).is_empty() && key.kind == new.kind && key.parts.iter().zip(&new.parts).all(is_same)
            };
            let named = clauses.iter().position(|key| same(index_name(key), &new.name));
            let clause =
                named.or_else(|| clauses.iter().position(|key| has_its_parts(key))).map(|at| clauses.remove(at));
            let old_name = past.map(|at| &gone[at].name);
            let is_old =
                |key: &&Key| key.reference.is_none() && old_name.is_some_and(|name| same(index_name(key), name));
            let key = self.index_of_copy(new, clause, draft.old.edits.keys.iter().find(is_old), after);
            draft.edits.keys.extend(key);
        }
        let dropped = gone.into_iter().filter(|old| draft.old.has_index(&old.name));
        let dropped: Vec<_> =
            dropped.map(|old| Dropped { part: Part::Index, name: old.name.clone(), optional: false }).collect();
        draft.edits.drops.extend(dropped);
        let stays: Vec<SmolStr> = draft.kept_indexes().map(|key| index_name(key).into()).collect();
        draft.edits.details.visibility.retain(|(name, _)| stays.iter().any(|kept| same(kept, name)));
    }

    /// `clause` is the statement's definition of it, and `old` the target's.
    pub(super) fn index_of_copy(
        &mut self,
        new: &Index,
        clause: Option<&Key>,
        old: Option<&Key>,
        after: &Table,
    ) -> Option<Key<'static>> {
        let (name, parts, descending) = (Some(new.name.clone()), new.parts.clone(), new.descending.clone());
        let mut key = Key { kind: new.kind, name, parts, descending, ..Key::default() };
        // The end of a versioned row is hidden, and the copy lacks it.
        key.parts.retain(|part| part.column().is_none() || column_of(after, part).is_some());
        if let Some(lacking) = self.lacking_for(&key) {
            self.note(format!("the index {:?} is left out, since {lacking}", new.name));
            return None;
        }
        for part in &mut key.parts {
            if let IndexPart::Expression(text) = part {
                *text = self.expression(text);
            }
        }
        if let Some(clause) = clause {
            key.invisible = clause.invisible;
            let kept = clause
                .settings
                .iter()
                .filter(|(name, _)| *name == "COMMENT" || *name == "WITH PARSER" && self.is_kin());
            key.settings = kept.map(|(name, value)| (*name, comment(&self.bare_strings(value)))).collect();
        } else if let Some(old) = old {
            (key.invisible, key.settings) = (old.invisible, old.settings.clone());
        }
        if key.kind == IndexKind::Unique && !self.to_mariadb() && shorten(&mut key.parts, after) {
            self.note(format!("the index {:?} is not unique, since MySQL has no unique key of its length", new.name));
            key.kind = IndexKind::Plain;
        }
        Some(key)
    }

    pub(super) fn foreign_keys_of_copy(
        &mut self,
        draft: &mut Draft,
        written: &Edits,
        outcome: &Outcome,
        mirror: &Mirror,
    ) {
        let ((old_name, before), (new_name, after)) = (outcome.before, outcome.after);
        // These are the names before any rename in the statement, which the target then carries through.
        let named = |key: &ForeignKey, table| follow_rename(&key.name, table, &(mirror.route)(table.clone()));
        let stem = (mirror.route)(new_name.clone());
        let new_names = after.foreign_keys.iter().map(|key| follow_rename(&named(key, new_name), &stem, &draft.name));
        let new_names: Vec<SmolStr> = new_names.collect();
        let mut kept = Vec::new();
        for old in &before.foreign_keys {
            let name = named(old, old_name);
            if !drops(written, Part::ForeignKey, &old.name) && new_names.iter().any(|new| same(new, &name)) {
                kept.push(name);
            } else if draft.old.edits.keys.iter().any(|key| key.reference.is_some() && same(index_name(key), &name)) {
                draft.edits.drops.push(Dropped { part: Part::ForeignKey, name, optional: false });
            }
        }
        for (new, name) in after.foreign_keys.iter().zip(new_names) {
            if kept.iter().any(|old| same(old, &name)) {
                continue;
            }
            let parent = if new.parent == *new_name { draft.name.clone() } else { (mirror.route)(new.parent.clone()) };
            let action = |action: &str| ACTIONS.iter().copied().find(|known| *known == action).unwrap_or_default();
            let reference = Reference {
                parent: Name {
                    database: Some(parent.database.to_string().into()),
                    name: parent.name.to_string().into(),
                },
                columns: new.parent_columns.clone(),
                on_delete: action(&new.on_delete),
                on_update: action(&new.on_update),
                inline: false,
            };
            let parts = new.columns.iter().map(|name| IndexPart::Column { name: name.clone(), prefix_length: None });
            let (constraint, reference) = (Some(name), Some(reference));
            draft.edits.keys.push(Key { constraint, parts: parts.collect(), reference, ..Key::default() });
        }
    }

    /// The two dialects name checks by other rules and allow them in other places, so a later statement could not find
    /// one to drop it. The source has enforced them, and a copy is right without them.
    pub(super) fn checks_of_copy(&mut self, draft: &mut Draft, written: &Edits) {
        let constraints = written.drops.iter().filter(|dropped| dropped.part == Part::Constraint);
        draft.edits.drops.extend(constraints.cloned());
        let checks = &mut draft.edits.details.checks;
        // MariaDB's type JSON brings its own.
        checks.retain(|check| check.name.is_some() || !check.condition.to_ascii_lowercase().starts_with("json_valid("));
        if !self.is_kin() && !std::mem::take(checks).is_empty() {
            self.note("its CHECK constraints are left out, since the target is another kind of server".into());
        }
        self.adapt_checks(draft);
    }
}

/// Cuts the parts of a key that MariaDB enforces by a hash to prefixes. False if the key fits as it is.
fn shorten(parts: &mut [IndexPart], table: &Table) -> bool {
    let width = |column: &Column| match column.data_type.family() {
        Family::Text => u64::from(charset::width(&column.collation.charset).unwrap_or(4)),
        _ => 1,
    };
    let bytes = |part: &IndexPart| match (part, column_of(table, part)) {
        (IndexPart::Column { prefix_length, .. }, Some(column)) => {
            prefix_length.map_or_else(|| key_length::units(&column.data_type), u64::from) * width(column)
        }
        _ => 0,
    };
    if parts.iter().map(bytes).sum::<u64>() <= LONGEST_KEY_BYTES {
        return false;
    }
    let share = LONGEST_KEY_BYTES / parts.len() as u64;
    for part in parts.iter_mut().filter(|part| bytes(part) > share) {
        let characters = column_of(table, part).and_then(|column| u32::try_from(share / width(column)).ok());
        if let IndexPart::Column { prefix_length, .. } = part {
            *prefix_length = characters;
        }
    }
    true
}
