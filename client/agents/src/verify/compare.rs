//! Compares one table of the catalog with a live one. It does no I/O.

use std::collections::HashMap;

use ddlgate_change::fold_case;
use ddlgate_client::proto::{Column, ForeignKey, Generation, Index, IndexKind, TableSchema, value::Kind};
use ddlgate_mysql::literals::{bytes_may_show_as, text_may_show_as};

use super::{Aspect, Difference, LiveTable, defaults, details};

/// Every difference that the server's dictionary can prove. What the catalog does not know is no difference, and neither
/// is an expression that the server may have rewritten.
pub fn compare(catalog: &TableSchema, live: &LiveTable) -> Vec<Difference> {
    with_omissions(catalog, live).0
}

pub(super) fn with_omissions(catalog: &TableSchema, live: &LiveTable) -> Differences {
    let mut found = Differences::default();
    let server = &live.schema;
    found.columns(catalog, live);
    if !live.can_be_opened {
        found.omit("all but its columns, since the server cannot open it".into());
        return found;
    }
    found.indexes(catalog, server);
    if let Some(theirs) = live.hidden_hashes {
        let ours = catalog.hidden_columns.iter().filter(|column| column.generation() == Generation::Virtual).count();
        found.unless_equal(Aspect::HiddenHashes, "", [ours, theirs].map(|count| Some(count.to_string())));
    }
    found.foreign_keys(catalog, live);
    found.flag(Aspect::SystemVersioning, "", [catalog.system_versioned, server.system_versioned], ["on", "off"]);
    found.flag(Aspect::Sequence, "", [catalog.sequence, server.sequence], ["a sequence", "a table"]);
    // A sequence's definition does not show its character set, and it has no text.
    if !server.sequence {
        found.encoding("", [&catalog.charset, &server.charset], [&catalog.collation, &server.collation]);
    }
    details::compare(catalog, live, &mut found);
    found
}

/// What differs, and a phrase for each thing that could not be compared. Its methods take the catalog's side first, and
/// the server's second.
#[derive(Default)]
pub(super) struct Differences(pub Vec<Difference>, pub Vec<String>);

impl Differences {
    pub fn omit(&mut self, what: String) {
        self.1.push(what);
    }

    pub fn add(&mut self, aspect: Aspect, subject: &str, [catalog, server]: [Option<String>; 2]) {
        self.0.push(Difference { aspect, subject: subject.into(), catalog, server });
    }

    pub fn unless_equal(&mut self, aspect: Aspect, subject: &str, sides: [Option<String>; 2]) {
        if sides[0] != sides[1] {
            self.add(aspect, subject, sides);
        }
    }

    /// For text that is made of the names of columns.
    fn unless_equal_but_for_case(&mut self, aspect: Aspect, subject: &str, sides: [Option<String>; 2]) {
        if sides[0].as_deref().map(fold_case) != sides[1].as_deref().map(fold_case) {
            self.add(aspect, subject, sides);
        }
    }

    pub fn flag(&mut self, aspect: Aspect, subject: &str, sides: [bool; 2], [yes, no]: [&str; 2]) {
        self.unless_equal(aspect, subject, sides.map(|is_set| Some(if is_set { yes } else { no }.into())));
    }

    fn columns(&mut self, catalog: &TableSchema, live: &LiveTable) {
        let sides = [&catalog.columns, &live.schema.columns];
        let mut shared = Vec::new();
        for (name, pair) in paired(sides.map(|columns| columns.iter()), |column| &column.name) {
            match pair {
                [Some(ours), Some(theirs)] => {
                    shared.push(fold_case(name));
                    self.column(live, ours, theirs);
                }
                _ => self.add(Aspect::Column, name, pair.map(|column| Some(column?.r#type.clone()))),
            }
        }
        shared.sort();
        let order = |columns: &Vec<Column>| {
            let names = columns.iter().map(|column| column.name.as_str());
            list(names.filter(|name| shared.binary_search(&fold_case(name)).is_ok()))
        };
        self.unless_equal_but_for_case(Aspect::ColumnOrder, "", sides.map(|columns| Some(order(columns))));
    }

    fn column(&mut self, live: &LiveTable, ours: &Column, theirs: &Column) {
        let (name, both) = (&ours.name, [ours, theirs]);
        self.unless_equal(Aspect::Spelling, name, both.map(|column| Some(column.name.clone())));
        if types_agree(ours, theirs, live.has_real_labels) {
            self.encoding(name, both.map(|column| &column.charset), both.map(|column| &column.collation));
        } else {
            self.add(Aspect::Type, name, both.map(|column| Some(column.r#type.clone())));
        }
        self.flag(Aspect::Nullability, name, both.map(|column| column.nullable), ["NULL", "NOT NULL"]);
        // The servers show some default for a generated column, which nothing reads.
        if ours.generation() == Generation::Unspecified && !defaults::agree(live.dialect, ours, theirs) {
            self.add(Aspect::Default, name, both.map(|column| defaults::of(column).map(value_text)));
        }
        if ours.on_update.is_empty() != theirs.on_update.is_empty() {
            self.add(
                Aspect::OnUpdate,
                name,
                both.map(|column| Some(column.on_update.clone()).filter(|sql| !sql.is_empty())),
            );
        }
        self.unless_equal(Aspect::Generation, name, both.map(|column| generation_text(column.generation())));
        self.flag(Aspect::Visibility, name, both.map(|column| column.invisible), ["INVISIBLE", "VISIBLE"]);
        self.flag(Aspect::AutoIncrement, name, both.map(|column| column.auto_increment), ["on", "off"]);
    }

    pub(super) fn encoding(&mut self, subject: &str, charsets: [&String; 2], collations: [&String; 2]) {
        for (aspect, sides) in [(Aspect::Charset, charsets), (Aspect::Collation, collations)] {
            let [ours, theirs] = sides.map(|name| encoding_name(name));
            // MariaDB's newer collations may be named without their character set.
            if !ours.is_empty() && ours != theirs && format!("{}_{ours}", charsets[1]) != theirs {
                return self.add(aspect, subject, [Some(ours), Some(theirs)]);
            }
        }
    }

    fn indexes(&mut self, catalog: &TableSchema, server: &TableSchema) {
        let primary_key = |table: &TableSchema| {
            let columns = table.primary_key.iter().map(String::as_str);
            (!table.primary_key.is_empty()).then(|| list(columns.filter(|name| !is_row_end(table, name))))
        };
        self.unless_equal_but_for_case(Aspect::PrimaryKey, "", [catalog, server].map(primary_key));
        let is_primary_key_told = self.0.last().is_some_and(|last| last.aspect == Aspect::PrimaryKey);
        for (name, [ours, theirs]) in paired([catalog.indexes.iter(), server.indexes.iter()], |index| &index.name) {
            if !(is_primary_key_told && name == "PRIMARY") {
                let sides =
                    [ours.map(|index| index_text(catalog, index)), theirs.map(|index| index_text(server, index))];
                self.unless_equal_but_for_case(Aspect::Index, name, sides);
            }
        }
    }

    fn foreign_keys(&mut self, catalog: &TableSchema, live: &LiveTable) {
        let sides = [catalog.foreign_keys.iter(), live.schema.foreign_keys.iter()];
        for (name, pair) in paired(sides, |key| &key.name) {
            let texts = pair.map(|key| key.map(|key| foreign_key_text(key, live)));
            let [our_parent, their_parent] = pair.map(|key| key.map(|key| &key.parent));
            match live.ignores_name_case || our_parent == their_parent {
                true => self.unless_equal_but_for_case(Aspect::ForeignKey, name, texts),
                false => self.add(Aspect::ForeignKey, name, texts),
            }
        }
    }
}

/// Pairs what has the same name but for its case: first the catalog's in their order, then the server's others.
pub(super) fn paired<'a, T>(
    [catalog, server]: [std::slice::Iter<'a, T>; 2],
    name_of: impl Fn(&'a T) -> &'a String,
) -> Vec<(&'a str, [Option<&'a T>; 2])> {
    let key = |item| fold_case(name_of(item));
    let mut unpaired: HashMap<_, _> = server.clone().map(|item| (key(item), item)).collect();
    let mut pairs: Vec<_> =
        catalog.map(|item| (name_of(item).as_str(), [Some(item), unpaired.remove(&key(item))])).collect();
    let others = server.filter(|item| unpaired.contains_key(&key(item)));
    pairs.extend(others.map(|item| (name_of(item).as_str(), [None, Some(item)])));
    pairs
}

fn types_agree(ours: &Column, theirs: &Column, has_real_labels: bool) -> bool {
    if !matches!(theirs.data_type.as_str(), "enum" | "set") {
        return bare_type(ours) == bare_type(theirs);
    }
    let label_agrees = |(label, shown): (&String, &String)| match encoding_name(&theirs.charset).as_str() {
        _ if has_real_labels => label == shown,
        "" => bytes_may_show_as(label.as_bytes(), shown),
        _ => text_may_show_as(label, shown),
    };
    ours.data_type == theirs.data_type
        && ours.labels.len() == theirs.labels.len()
        && ours.labels.iter().zip(&theirs.labels).all(label_agrees)
}

/// The type's name, length, scale and attributes, without a display width.
fn bare_type(column: &Column) -> (&str, Option<u32>, Option<u32>, bool, bool) {
    let (name, length) = match (column.data_type.as_str(), column.length) {
        (name @ ("tinyint" | "smallint" | "mediumint" | "int" | "bigint"), _) | (name @ "year", Some(4)) => {
            (name, None)
        }
        ("geomcollection", length) => ("geometrycollection", length),
        other => other,
    };
    (name, length, column.scale, column.unsigned, column.zerofill)
}

/// Older servers say utf8 for utf8mb3, and MySQL shows no character set where MariaDB shows binary.
fn encoding_name(name: &str) -> String {
    match name.strip_prefix("utf8") {
        Some(rest) if rest.is_empty() || rest.starts_with('_') => format!("utf8mb3{rest}"),
        _ if name == "binary" => String::new(),
        _ => name.into(),
    }
}

/// The server adds it to each unique key of a system-versioned table, and shows that in some cases only.
fn is_row_end(table: &TableSchema, name: &str) -> bool {
    let declared = table.columns.iter().find(|column| column.generation() == Generation::RowEnd);
    table.system_versioned && declared.map_or("row_end", |column| &column.name).eq_ignore_ascii_case(name)
}

fn index_text(table: &TableSchema, index: &Index) -> String {
    let kind = index.kind();
    let is_unique = matches!(kind, IndexKind::Primary | IndexKind::Unique);
    // MariaDB shows a length of its own choosing for these.
    let is_geometry = |name: &str| {
        let kinds = ["geom", "point", "linestring", "polygon"];
        let column = table.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name));
        column.is_some_and(|column| kinds.iter().any(|kind| column.data_type.contains(kind)))
    };
    let parts = index.parts.iter().filter(|part| !(is_unique && is_row_end(table, &part.column)));
    let parts: Vec<String> = parts
        .map(|part| match part.prefix_length {
            _ if part.column.is_empty() => "an expression".into(),
            length @ 1.. if (is_unique || kind == IndexKind::Plain) && !is_geometry(&part.column) => {
                format!("{}({length})", part.column)
            }
            _ => part.column.clone(),
        })
        .collect();
    let kind = if kind == IndexKind::Plain { "KEY" } else { kind.as_str_name().trim_start_matches("INDEX_KIND_") };
    format!("{kind} {}", list(parts.iter().map(String::as_str)))
}

fn foreign_key_text(key: &ForeignKey, live: &LiveTable) -> String {
    let [columns, parent_columns] =
        [&key.columns, &key.parent_columns].map(|names| list(names.iter().map(String::as_str)));
    let parent = key.parent.clone().unwrap_or_default();
    let mut text = format!("{columns} REFERENCES {}.{} {parent_columns}", parent.database, parent.name);
    for (event, action) in [("DELETE", &key.on_delete), ("UPDATE", &key.on_update)] {
        // These all act alike, and a server may show one for another.
        let is_default = matches!(action.as_str(), "" | "RESTRICT" | "NO ACTION" | "SET DEFAULT");
        if live.shows_key_actions && !is_default {
            text += &format!(" ON {event} {action}");
        }
    }
    text
}

fn generation_text(generation: Generation) -> Option<String> {
    let name = generation.as_str_name().trim_start_matches("GENERATION_");
    (generation != Generation::Unspecified).then(|| name.replace('_', " "))
}

fn value_text(value: &Kind) -> String {
    match value {
        Kind::Null(_) => "NULL".into(),
        Kind::Text(text) => format!("'{}'", text.replace('\'', "''")),
        Kind::Binary(bytes) => format!("x'{}'", hex::encode(bytes)),
        Kind::Expression(sql) => sql.clone(),
        _ => "a kind of value that this version does not know".into(),
    }
}

pub(super) fn list<'a>(names: impl Iterator<Item = &'a str>) -> String {
    format!("({})", names.collect::<Vec<_>>().join(", "))
}
