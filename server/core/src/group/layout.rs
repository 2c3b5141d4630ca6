//! The layouts of shards and of merged tables, and how they relate to the catalog's tables.

use std::sync::Arc;

use ddlgate_sql::fold_case;

use crate::{
    schema::{Column, Generation, Index, IndexKind, IndexPart, Options, Table, Value, merging::ColumnType},
    state::{Destination, KeyPart, Layout, LayoutKey, Link, Mapping, Merged, ShardShape},
};

/// The id of the shard column in a merged table. The shards' columns get higher ones.
pub(super) const SHARD_COLUMN: u32 = 1;
/// No id of a shape or a column nears this, so counting on cannot overflow.
const MOST_IDS: u32 = 1 << 31;

pub(super) fn same_name(one: &str, other: &str) -> bool {
    one == other || fold_case(one) == fold_case(other)
}

/// A column's definition for people, such as `int NOT NULL DEFAULT '0'`.
pub(super) fn described(column: &Column) -> String {
    let mut text = ColumnType::of(column).to_string();
    if let Some(Generation::Virtual(expression) | Generation::Stored(expression)) = &column.generation {
        text += &format!(" AS ({expression})");
    }
    text += if column.nullable { "" } else { " NOT NULL" };
    text + &column.default.as_ref().map_or(String::new(), |default| format!(" DEFAULT {}", literal(default)))
}

pub(super) fn literal(value: &Value) -> String {
    match value {
        Value::Null => "NULL".into(),
        Value::Text(text) => format!("'{}'", text.escape_debug()),
        Value::Binary(bytes) => bytes.iter().fold("0x".into(), |text, byte| format!("{text}{byte:02x}")),
        Value::Expression(text) => text.to_string(),
    }
}

impl Layout {
    /// What a merged table takes over: it has no history, and no index on an expression or a vector.
    pub(super) fn of(table: &Table) -> Self {
        let column = |column: &Arc<Column>| Column {
            default: column.default.clone().filter(|default| *default != Value::Null),
            generation: column.generation.clone().filter(|it| !matches!(it, Generation::RowStart | Generation::RowEnd)),
            // The text of a FLOAT has too few digits.
            origin_default: match (column.origin_float.map(f32::from_bits), &column.origin_default) {
                (Some(number), Some(Value::Text(text))) if text.parse() != Ok(number) => {
                    Some(Value::Text(format!("{:e}", f64::from(number)).into()))
                }
                (_, origin) => origin.clone(),
            },
            origin_float: None,
            ..Column::clone(column)
        };
        let id_of = |name: &str| table.columns.iter().find(|column| same_name(&column.name, name)).map(|it| it.id);
        let key = |index: &Arc<Index>| {
            let mut parts = Vec::new();
            for (place, part) in (0..).zip(&index.parts) {
                let IndexPart::Column { name, prefix_length } = part else { return None };
                let (prefix_length, descends) = (*prefix_length, index.descending.contains(&place));
                // The end of a versioned row is a hidden column.
                parts.extend(id_of(name).map(|column| KeyPart { column, prefix_length, descends }));
            }
            // The rows of one key may have periods that do not overlap, which a plain key does not know of.
            let is_taken = index.kind != IndexKind::Vector && !index.without_overlaps && !parts.is_empty();
            is_taken.then(|| LayoutKey { name: index.name.clone(), kind: index.kind, parts })
        };
        let (columns, keys) =
            (table.columns.iter().map(column).collect(), table.indexes.iter().filter_map(key).collect());
        Self { columns, keys, collation: table.options.collation.clone() }
    }

    pub(super) fn to_table(&self) -> Table {
        let index = |LayoutKey { name, kind, parts }: &LayoutKey| {
            let part = |part: &KeyPart| {
                let name = self.column(part.column)?.name.clone();
                Some(IndexPart::Column { name, prefix_length: part.prefix_length })
            };
            let descending = (0..).zip(parts).filter_map(|(place, part)| part.descends.then_some(place)).collect();
            let parts = parts.iter().filter_map(part).collect();
            Arc::new(Index { name: name.clone(), kind: *kind, parts, descending, ..Index::default() })
        };
        Table {
            columns: self.columns.iter().cloned().map(Arc::new).collect(),
            indexes: self.keys.iter().map(index).collect(),
            options: Arc::new(Options { collation: self.collation.clone(), ..Options::default() }),
            ..Table::default()
        }
    }

    /// Phrases such as `lacks "note"`, for a layout whose columns have the other's ids.
    pub(super) fn differences_from(&self, other: &Self) -> Vec<String> {
        let mut phrases = Vec::new();
        for own in &self.columns {
            let Some(others) = other.column(own.id) else {
                phrases.push(format!("has {:?} as {}", own.name, described(own)));
                continue;
            };
            phrases.extend((own.name != others.name).then(|| format!("calls {:?} {:?}", others.name, own.name)));
            phrases.extend(
                (described(own) != described(others)).then(|| format!("has {:?} as {}", own.name, described(own))),
            );
        }
        let lacking = other.columns.iter().filter(|it| it.id != SHARD_COLUMN && self.column(it.id).is_none());
        phrases.extend(lacking.map(|column| format!("lacks {:?}", column.name)));
        let own_parts =
            |key: &LayoutKey| Vec::from_iter(key.parts.iter().filter(|part| part.column != SHARD_COLUMN).copied());
        for (verb, one, other) in [("has", self, other), ("lacks", other, self)] {
            let is_shared =
                |key: &LayoutKey| other.keys.iter().any(|it| it.kind == key.kind && own_parts(it) == own_parts(key));
            let only = one.keys.iter().filter(|key| !own_parts(key).is_empty() && !is_shared(key));
            phrases.extend(only.map(|key| {
                format!("{verb} the {} {:?}", if key.is_unique() { "unique key" } else { "index" }, key.name)
            }));
        }
        phrases
    }

    pub(super) fn column(&self, id: u32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }
}

impl LayoutKey {
    pub(super) fn is_unique(&self) -> bool {
        matches!(self.kind, IndexKind::Primary | IndexKind::Unique)
    }

    /// Whether rows that this key keeps apart also differ in those parts.
    pub(super) fn implies(&self, parts: &[KeyPart]) -> bool {
        let covers = |own: &KeyPart, other: &KeyPart| {
            own.column == other.column && other.prefix_length.is_none_or(|length| own.prefix_length == Some(length))
        };
        self.is_unique() && self.parts.iter().all(|own| parts.iter().any(|other| covers(own, other)))
    }
}

impl ShardShape {
    pub(super) fn columns(&self) -> impl Iterator<Item = (&Column, &Link)> {
        self.layout.columns.iter().zip(&self.links)
    }

    /// Its column that is this one of the merged table.
    pub(super) fn holding(&self, id: u32) -> Option<(&Column, &Link)> {
        self.columns().find(|(_, link)| link.to == id)
    }

    /// Its keys, with the ids of the merged table's columns.
    pub(super) fn linked_keys(&self) -> Vec<LayoutKey> {
        let linked = |part: &KeyPart| {
            let place = self.layout.columns.iter().position(|column| column.id == part.column)?;
            Some(KeyPart { column: self.links.get(place)?.to, ..*part })
        };
        let key = |key: &LayoutKey| LayoutKey { parts: key.parts.iter().filter_map(linked).collect(), ..key.clone() };
        self.layout.keys.iter().map(key).filter(|key| !key.parts.is_empty()).collect()
    }
}

impl Merged {
    /// Whether the lists that belong together are equally long, and the counters have room.
    pub(super) fn is_whole(&self) -> bool {
        let is_sound = |mapping: &Mapping| {
            mapping.last_shape.max(mapping.last_column) < MOST_IDS
                && mapping
                    .shapes
                    .values()
                    .all(|(it, count)| *count < MOST_IDS && it.links.len() == it.layout.columns.len())
        };
        let pending = self.pending.iter().flat_map(|pending| &pending.moves).map(|(moved, _)| moved);
        let are_moves_whole = pending.chain(&self.waiting).all(|moved| match &moved.change.to {
            _ if moved.shards.is_empty() => false,
            Destination::Altered(altered) => altered.sources.len() == altered.layout.columns.len(),
            Destination::Joined(layout, names) => names.len() == layout.columns.len(),
            Destination::Void(_) | Destination::Left { .. } => true,
        });
        are_moves_whole && is_sound(&self.mapping) && self.pending.iter().all(|pending| is_sound(&pending.mapping))
    }
}
