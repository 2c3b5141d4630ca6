//! A table's indexes: what becomes of the old ones, and what the new ones are called.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::column::Draft;
use super::{Setting, fold, foreign_keys, has_already, key_length, lacks, optional, shared};
use crate::Dialect;
use crate::parser::definition::{Edits, Key, Part, Why};
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{Column, ForeignKey, Generation, Index, IndexKind, IndexPart, Options, Table, charset};

/// Twice what any server allows. It bounds the time that comparing them takes.
const MAX_INDEXES: usize = 1024;

/// By folded name.
pub(super) type Columns<'a> = HashMap<SmolStr, &'a Draft<'a>>;

pub(super) fn next(
    old: &Table,
    edits: &Edits,
    options: &Options,
    drafts: &[Draft],
    new_foreign_keys: &[Arc<ForeignKey>],
    context: &Context,
) -> Result<Vec<Index>, Why> {
    let columns: Columns = drafts.iter().map(|draft| (fold(&draft.column.name), draft)).collect();
    let row_end = drafts.iter().find(|draft| draft.column.generation == Some(Generation::RowEnd));
    // TiDB calls an index after its foreign key even if that name is made up.
    let mut foreign_names = new_foreign_keys.iter().map(|key| &key.name).filter(|_| context.is_tidb());
    let new = edits.keys.iter().filter(|key| !optional::skips_index(key, old, context)).map(|key| {
        let index = added(key, options, &columns, context)?;
        let name = key.reference.as_ref().and_then(|_| foreign_names.next()).unwrap_or(&index.name).clone();
        Ok::<_, Why>(Index { name, ..index })
    });
    let mut indexes = Vec::new();
    for index in kept(old, edits, drafts)?.into_iter().map(Ok).chain(new) {
        let mut index = index?;
        let unique = matches!(index.kind, IndexKind::Primary | IndexKind::Unique);
        if let Some(name) = row_end.map(|draft| &draft.column.name).filter(|_| unique)
            && !index.parts.iter().any(|part| part.column() == Some(name))
        {
            let at = index.parts.len().saturating_sub(2 * usize::from(index.without_overlaps));
            index.parts.insert(at, IndexPart::Column { name: name.clone(), prefix_length: None });
        }
        key_length::fit(&mut index, &columns, options, context)?;
        // A hash has no order.
        if index.hashed {
            index.descending.clear();
        }
        admit(&mut indexes, index, context)?;
    }
    name(&mut indexes, context)?;
    Ok(indexes)
}

fn kept(old: &Table, edits: &Edits, drafts: &[Draft]) -> Result<Vec<Index>, Why> {
    let existing: HashSet<_> = old.indexes.iter().map(|index| fold(&index.name)).collect();
    let drops = || edits.drops.iter().filter(|drop| drop.part == Part::Index).map(|drop| &drop.name);
    let mut named = drops().chain(edits.renamed_keys.iter().map(|renamed| &renamed.old));
    if let Some(name) = named.find(|name| !existing.contains(&fold(name))) {
        return Err(lacks("index", name));
    }
    let dropped: HashSet<_> = drops().map(|name| fold(name)).collect();
    let renamed: HashMap<_, _> = edits.renamed_keys.iter().map(|renamed| (fold(&renamed.old), &renamed.new)).collect();
    // A column that is dropped and added again under its name stays in its keys.
    let by_old_name: Columns =
        drafts.iter().rev().map(|draft| (fold(draft.old.map_or(&draft.column.name, |old| &old.name)), draft)).collect();

    let old_columns: HashMap<_, _> = old.columns.iter().map(|column| (&column.name, column)).collect();
    let mut indexes = Vec::new();
    for old_index in old.indexes.iter().filter(|index| !dropped.contains(&fold(&index.name))) {
        let mut index = Index::clone(old_index);
        // The server decides anew each time.
        index.hashed &= !edits.redefines;
        if let Some(&name) = renamed.get(&fold(&index.name)) {
            (index.name, index.generated) = (name.clone(), false);
        }
        let has_prefixes = !matches!(index.kind, IndexKind::Fulltext | IndexKind::Spatial);
        let stays = |part: &&IndexPart| part.column().is_none_or(|name| by_old_name.contains_key(&fold(name)));
        let old_places = (0..).zip(&old_index.parts).filter(|(_, part)| stays(part)).map(|(place, _)| place);
        let descending = (0..).zip(old_places).filter(|(_, old)| old_index.descending.binary_search(old).is_ok());
        index.descending = descending.map(|(place, _)| place).collect();
        index.parts.retain_mut(|part| {
            let IndexPart::Column { name, prefix_length } = part else { return true };
            let Some(draft) = by_old_name.get(&fold(name)) else { return false };
            // Such a column even inherits the length that the old one had in the key, and so does a former POINT.
            let was_point = |old: &Column| old.data_type.name == "point" && draft.column.data_type.name != "point";
            let namesake = old_columns.get(&*name).filter(|old| draft.old.is_none() || was_point(old));
            let inherited = namesake.and_then(|column| length_as_prefix(column));
            let fits = |length: &u32| draft.column.data_type.capacity().is_none_or(|bytes| u64::from(*length) <= bytes);
            *name = draft.column.name.clone();
            *prefix_length = prefix_length.or(inherited).filter(|length| has_prefixes && fits(length));
            *prefix_length = prefix_length.and_then(|length| prefix(length, &draft.column));
            true
        });
        indexes.extend((index.parts.len() > 2 * usize::from(index.without_overlaps)).then_some(index));
    }
    Ok(indexes)
}

/// The server counts a key's bytes in characters, even those of an ENUM or a SET, which hold a number.
fn length_as_prefix(column: &Column) -> Option<u32> {
    let units = u32::try_from(key_length::units(&column.data_type)).ok()?;
    match column.data_type.family() {
        Family::Enum | Family::Set => Some(units / charset::width(&column.collation.charset).unwrap_or(1)),
        _ => Some(units),
    }
}

/// None if it covers the whole column.
fn prefix(length: u32, column: &Column) -> Option<u32> {
    let data_type = &column.data_type;
    let is_large = data_type.capacity().is_some() || data_type.family() == Family::Geometry;
    let shorter = is_large || (data_type.is_string() && Some(length) < data_type.length);
    Some(length).filter(|&length| shorter && length > 0)
}

fn added(key: &Key, options: &Options, columns: &Columns, context: &Context) -> Result<Index, Why> {
    let period = options.period.iter().filter(|_| key.without_overlaps).flat_map(|period| [&period.end, &period.start]);
    let period = period.map(|name| IndexPart::Column { name: name.clone(), prefix_length: None });
    let mut parts: Vec<_> = key.parts.iter().cloned().chain(period).collect();
    for part in &mut parts {
        if let IndexPart::Column { name, prefix_length } = part {
            let column = &columns.get(&fold(name)).ok_or_else(|| lacks("column", name))?.column;
            *name = column.name.clone();
            let whole = matches!(key.kind, IndexKind::Fulltext | IndexKind::Spatial);
            *prefix_length = prefix_length.filter(|_| !whole).and_then(|length| prefix(length, column));
        }
    }
    let name = if key.kind == IndexKind::Primary { "PRIMARY" } else { key.index_name().map_or("", |name| name) };
    // Older servers read DESC and ignore it. So does MariaDB for any key that asks for a hash.
    let heeds_direction =
        context.since(Dialect::MySql, 80_000) || context.since(Dialect::MariaDb, 100_800) && !key.using_hash;
    Ok(Index {
        descending: if heeds_direction { key.descending.clone() } else { Vec::new() },
        name: name.into(),
        kind: key.kind,
        parts,
        generated: key.reference.is_some(),
        hashed: key.using_hash && key.kind == IndexKind::Unique && context.is_mariadb(),
        without_overlaps: key.without_overlaps,
        ascending_parts: match context.dialect {
            Dialect::MariaDb => (key.using_hash && key.kind != IndexKind::Unique).then_some(0),
            Dialect::MySql if context.since(Dialect::MySql, 80_000) => key.descending.first().copied(),
            _ => None,
        },
    })
}

/// Adds an index. Of two that start with the same parts, one that was made for a foreign key gives way.
fn admit(indexes: &mut Vec<Index>, index: Index, context: &Context) -> Result<(), Why> {
    let ordered =
        |index: &Index| !matches!(index.kind, IndexKind::Fulltext | IndexKind::Spatial) || context.is_mariadb();
    let serves = |long: &Index, short: &Index| {
        let ascends = long.ascending_parts.is_none_or(|count| count as usize >= short.parts.len());
        short.generated && ordered(long) && ascends && !long.hashed && long.parts.starts_with(&short.parts)
    };
    match indexes.iter().position(|earlier| serves(earlier, &index) || serves(&index, earlier)) {
        Some(at) if serves(&index, &indexes[at]) && !context.is_tidb() => drop(indexes.remove(at)),
        Some(_) if index.generated => return Ok(()),
        _ => {}
    }
    indexes.push(index);
    if indexes.len() > MAX_INDEXES {
        Err(Why::Impossible("it has more indexes than any server allows"))
    } else {
        Ok(())
    }
}

/// An index without a name is called after its first column.
fn name(indexes: &mut [Index], context: &Context) -> Result<(), Why> {
    let mut taken = HashSet::new();
    let functional = if context.dialect == Dialect::TiDb { "expression_index" } else { "functional_index" };
    for index in indexes {
        if index.name.is_empty() {
            let stem = index.parts.first().and_then(IndexPart::column).map_or(functional, |name| name);
            let numbered = (2..).map(|number| format_smolstr!("{stem}_{number}"));
            let free = |name: &SmolStr| !taken.contains(&fold(name)) && fold(name) != "primary";
            index.name = [stem.into()].into_iter().chain(numbered).find(free).unwrap_or_default();
        }
        if !taken.insert(fold(&index.name)) {
            return Err(has_already("index", &index.name));
        }
    }
    Ok(())
}

/// Puts the indexes in the server's order, with those first that can identify a row.
pub(super) fn finish(mut indexes: Vec<Index>, old: &Table, columns: &[Arc<Column>]) -> Vec<Arc<Index>> {
    let nullable: HashSet<_> = columns.iter().filter(|column| column.nullable).map(|column| &column.name).collect();
    indexes.sort_by_cached_key(|index| {
        let has_nulls = index.parts.iter().any(|part| part.column().is_none_or(|name| nullable.contains(name)));
        let has_prefix =
            index.parts.iter().any(|part| matches!(part, IndexPart::Column { prefix_length: Some(_), .. }));
        match index.kind {
            IndexKind::Primary => (0, false, false),
            IndexKind::Unique if index.hashed => (2, false, false),
            IndexKind::Unique => (1, has_nulls, has_prefix),
            IndexKind::Plain | IndexKind::Spatial => (3, false, false),
            IndexKind::Fulltext => (4, false, false),
            IndexKind::Vector => (5, false, false),
        }
    });
    let old: HashMap<_, _> = old.indexes.iter().map(|index| (&index.name, index)).collect();
    indexes.into_iter().map(|index| (old.get(&index.name).copied(), index)).map(|(old, new)| shared(new, old)).collect()
}

/// SHOW CREATE TABLE does not tell which indexes the server made for a foreign key. Such an index has the key's
/// columns, and the key's name or, if the server made that up, the name of its first column.
pub(super) fn mark_generated(table: &mut Table, setting: &Setting) {
    let stem = fold(&foreign_keys::stem(&setting.name.name, setting.context));
    let mut generated = BTreeSet::new();
    for key in table.foreign_keys.iter().filter(|_| !setting.context.is_tidb()) {
        let name = fold(&key.name);
        let is_made_up = name.strip_prefix(&*stem).is_some_and(|number| number.parse::<u32>().is_ok());
        let name = key.columns.first().filter(|_| is_made_up).map_or(name, |column| fold(column));
        let whole = |name: &SmolStr| IndexPart::Column { name: name.clone(), prefix_length: None };
        generated.insert((name, key.columns.iter().map(whole).collect::<Vec<_>>()));
    }
    for index in table.indexes.iter_mut().filter(|index| index.kind == IndexKind::Plain && !generated.is_empty()) {
        if generated.contains(&(fold(&index.name), index.parts.clone())) {
            Arc::make_mut(index).generated = true;
        }
    }
}
