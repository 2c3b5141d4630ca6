//! What a server holds, in a form that is the same on MariaDB and MySQL, and the first difference between two such.

use std::collections::BTreeMap;

use ddlgate_tests::{Flavor, MariaDb};
use mysql_async::{Conn, Row, prelude::Queryable};
use serde_json::Value;

use crate::{
    scripts::judge::{printed_as, quoted},
    tail::type_cases::Printed,
};

const IS_COPIED: &str = "table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema', 'ddlgate')";

/// A database and a table.
pub type Name = (String, String);
pub type Tables = BTreeMap<Name, Table>;
pub type Cells = Vec<Option<String>>;

#[derive(Debug, Clone, Default)]
pub struct Table {
    pub columns: Vec<Column>,
    /// By name, whether it is unique, and its parts.
    pub keys: BTreeMap<String, (bool, Vec<String>)>,
    /// Without their names, which the servers make up in different ways. Sorted.
    pub foreign_keys: Vec<String>,
    pub rows: Vec<Cells>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Column {
    pub name: String,
    /// It is `json` for MariaDB's text with that check too.
    pub kind: String,
    pub is_nullable: bool,
    /// What follows is compared only between servers.
    pub collation: Option<String>,
    pub default: Option<String>,
    pub traits: Vec<&'static str>,
}

/// How values are read.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    /// As they are stored.
    Bytes,
    /// As [`plain`] gives what `tail` printed.
    Printed,
}

pub async fn read(server: &MariaDb, form: Form) -> Tables {
    let (mut session, mut tables) = (server.connect().await, Tables::new());
    session.query_drop("SET NAMES utf8mb4, time_zone = '+00:00', sql_mode = ''").await.unwrap();
    for (name, _) in listed(&mut session, "table_type", "tables", "AND table_type <> 'VIEW'").await {
        tables.insert(name, Table::default());
    }
    let fields = "column_name, column_type, is_nullable, collation_name, column_default, extra";
    for (name, cells) in listed(&mut session, fields, "columns", "ORDER BY ordinal_position").await {
        tables.entry(name).and_modify(|table| table.columns.push(column(&cells, server.flavor)));
    }
    let fields = "index_name, non_unique, column_name, IF(index_type = 'SPATIAL', NULL, sub_part), collation";
    for (name, cells) in listed(&mut session, fields, "statistics", "ORDER BY seq_in_index").await {
        let [key, is_plain, column, prefix, order] = texts(&cells);
        let descending = if order == "D" && form == Form::Bytes { " DESC" } else { "" };
        let key = tables.get_mut(&name).unwrap().keys.entry(key.into()).or_insert((is_plain == "0", Vec::new()));
        key.1.push(format!("{column}({prefix}){descending}"));
    }
    let fields = "MAX(referenced_table_schema), MAX(r.referenced_table_name), MAX(update_rule), MAX(delete_rule), \
                  GROUP_CONCAT(column_name, '>', referenced_column_name ORDER BY ordinal_position)";
    let view = "key_column_usage JOIN information_schema.referential_constraints r \
                USING (constraint_schema, table_name, constraint_name)";
    let rest = "AND referenced_column_name IS NOT NULL GROUP BY table_schema, table_name, constraint_name";
    for (name, cells) in listed(&mut session, fields, view, rest).await {
        let key = texts::<5>(&cells).join(" ").replace("NO ACTION", "RESTRICT");
        tables.get_mut(&name).unwrap().foreign_keys.push(key);
    }
    for ((database, name), table) in &mut tables {
        table.foreign_keys.sort();
        table.read_rows(&mut session, &format!("{}.{}", quoted(database), quoted(name)), server.flavor, form).await;
    }
    session.disconnect().await.unwrap();
    tables
}

async fn select(session: &mut Conn, sql: &str) -> Vec<Cells> {
    let text = |value| Some(String::from_utf8_lossy(&mysql_async::from_value::<Option<Vec<u8>>>(value)?).into_owned());
    session.query_map(sql, |row: Row| row.unwrap().into_iter().map(text).collect()).await.expect(sql)
}

async fn listed(session: &mut Conn, fields: &str, view: &str, rest: &str) -> Vec<(Name, Cells)> {
    let sql =
        format!("SELECT table_schema, table_name, {fields} FROM information_schema.{view} WHERE {IS_COPIED} {rest}");
    let named = |mut cells: Cells| ((cells.remove(0).unwrap(), cells.remove(0).unwrap()), cells);
    select(session, &sql).await.into_iter().map(named).collect()
}

fn texts<const N: usize>(cells: &Cells) -> [&str; N] {
    std::array::from_fn(|index| cells[index].as_deref().unwrap_or_default())
}

fn column(cells: &Cells, flavor: Flavor) -> Column {
    let [name, kind, nullable, _, _, extra] = texts(cells);
    let default = cells[4].as_deref().filter(|default| *default != "NULL" || !flavor.is_mariadb()).map(|default| {
        let unquoted =
            default.strip_prefix('\'').and_then(|rest| rest.strip_suffix('\'')).filter(|_| flavor.is_mariadb());
        unquoted.map_or(default.into(), |text| text.replace("''", "'"))
    });
    let traits = ["auto_increment", "on update", "virtual", "stored", "invisible"];
    Column {
        name: name.into(),
        kind: plain_type(kind),
        is_nullable: nullable == "YES",
        collation: cells[3].clone(),
        default,
        traits: traits.into_iter().filter(|one| extra.to_lowercase().contains(one)).collect(),
    }
}

/// Without what the servers print in different ways: display widths, and labels, of which it keeps the number.
pub fn plain_type(kind: &str) -> String {
    match kind.split_once('(').and_then(|(name, rest)| Some((name, rest.rsplit_once(')')?))) {
        Some((name, (_, rest))) if name.ends_with("int") || name == "year" => format!("{name}{rest}"),
        Some((name @ ("enum" | "set"), (labels, _))) => format!("{name}({})", labels.split("','").count()),
        _ => kind.replace("geomcollection", "geometrycollection"),
    }
}

impl Table {
    async fn read_rows(&mut self, session: &mut Conn, name: &str, flavor: Flavor, form: Form) {
        let definition = select(session, &format!("SHOW CREATE TABLE {name}")).await[0][1].clone().unwrap();
        for column in &mut self.columns {
            if definition.contains(&format!("CHECK (json_valid({}))", quoted(&column.name))) {
                (column.kind, column.collation) = ("json".into(), None);
            }
        }
        let field = |column: &Column| match (printed_as(&column.kind), quoted(&column.name)) {
            (Printed::Json, name) => format!("CONVERT({name} USING utf8mb4)"),
            (printed @ (Printed::Float | Printed::Double | Printed::Exact), name) => printed.select(&name, flavor),
            (printed, name) if form == Form::Printed => printed.select(&name, flavor),
            (_, name) if column.kind.starts_with("enum") => format!("CONCAT({name} + 0, HEX({name}))"),
            (_, name) => format!("HEX(CAST({name} AS BINARY))"),
        };
        let fields = Vec::from_iter(self.columns.iter().map(field)).join(", ");
        self.rows = select(session, &format!("SELECT {fields} FROM {name}")).await;
        for (index, column) in self.columns.iter().enumerate() {
            let printed = printed_as(&column.kind);
            let cells = self.rows.iter_mut().filter_map(|row| row[index].as_mut());
            match printed {
                Printed::Json => cells.for_each(|text| *text = by_value(text)),
                Printed::Geometry if form == Form::Bytes => {}
                _ => cells.for_each(|text| *text = plain(printed, text)),
            }
        }
    }
}

fn by_value(json: &str) -> String {
    exact_json(json).map_or(json.into(), plain_json)
}

/// One form for a value's text, as it was selected or printed.
pub fn plain(printed: Printed, text: &str) -> String {
    match printed {
        Printed::Float => format!("{:e}", text.parse::<f64>().unwrap() as f32 + 0.0),
        Printed::Double => format!("{:e}", text.parse::<f64>().unwrap() + 0.0),
        Printed::Geometry => {
            let words = text.split([' ', '(', ')', ',']).filter(|word| !word.is_empty());
            let word = |word: &str| word.parse().map_or(word.into(), |number: f64| format!("{number:e}"));
            Vec::from_iter(words.map(word)).join(" ")
        }
        _ => text.into(),
    }
}

/// The library would round numbers, so each becomes an object whose member `#` has its digits.
pub fn exact_json(text: &str) -> Option<Value> {
    let (mut marked, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(|letter: char| letter == '"' || letter == '-' || letter.is_ascii_digit()) {
        marked += &rest[..start];
        rest = &rest[start..];
        let length = if rest.starts_with('"') {
            let mut strings = serde_json::Deserializer::from_str(rest).into_iter::<serde::de::IgnoredAny>();
            strings.next()?.ok()?;
            marked += &rest[..strings.byte_offset()];
            strings.byte_offset()
        } else {
            let length = rest.find(|letter| !"0123456789+-.eE".contains(letter)).unwrap_or(rest.len());
            marked.extend([r##"{"#":""##, &rest[..length], r#""}"#]);
            length
        };
        rest = &rest[length..];
    }
    serde_json::from_str(&(marked + rest)).ok()
}

/// One form for what [`exact_json`] gave of documents that have the same value.
pub fn plain_json(mut document: Value) -> String {
    fn visit(value: &mut Value) {
        match value.get("#").and_then(Value::as_str) {
            Some(digits) if digits.parse::<i128>().is_err() => value["#"] = plain(Printed::Double, digits).into(),
            _ => {}
        }
        value.as_array_mut().into_iter().flatten().for_each(visit);
        value.as_object_mut().into_iter().flat_map(|members| members.values_mut()).for_each(visit);
    }
    visit(&mut document);
    document.sort_all_objects();
    document.to_string()
}

/// Holds a target against its source.
pub async fn compare_servers(source: &MariaDb, mut wanted: Tables, target: &MariaDb) -> Result<(), String> {
    let mut found = read(target, Form::Bytes).await;
    let known: Vec<String> = match source.flavor == target.flavor {
        true => return compare(wanted, found),
        false => {
            target.connect().await.query("SELECT collation_name FROM information_schema.collations").await.unwrap()
        }
    };
    for (name, table) in &mut wanted {
        let Some(copy) = found.get_mut(name) else { continue };
        for (index, (one, other)) in table.columns.iter_mut().zip(&mut copy.columns).enumerate() {
            // MariaDB's JSON is text, and may stay that.
            if one.kind == "json" && other.kind == "longtext" {
                (other.kind, other.collation) = ("json".into(), None);
                for cell in copy.rows.iter_mut().filter_map(|row| row[index].as_mut()) {
                    *cell = by_value(&String::from_utf8_lossy(&hex::decode(&cell).unwrap()));
                }
            }
            let lacks_collation = one.collation.as_ref().is_some_and(|collation| !known.contains(collation));
            let prints_alike = ["int", "decimal", "date"].iter().any(|kind| one.kind.contains(kind))
                && one
                    .default
                    .as_ref()
                    .is_some_and(|text| text.chars().all(|letter| "0123456789-.: ".contains(letter)));
            for column in [one, other] {
                // It may become any collation of its character set.
                if let Some(collation) = column.collation.as_mut().filter(|_| lacks_collation) {
                    collation.truncate(collation.find('_').unwrap_or(collation.len()));
                }
                column.default.iter_mut().filter(|_| !prints_alike).for_each(String::clear);
            }
        }
    }
    compare(wanted, found)
}

/// The first difference in tables, columns, keys or rows.
pub fn compare(wanted: Tables, found: Tables) -> Result<(), String> {
    fn same<T: PartialEq + std::fmt::Debug>(what: &str, wanted: T, found: T) -> Result<(), String> {
        if wanted == found { Ok(()) } else { Err(format!("{what}: the copy has {found:?}, and the source {wanted:?}")) }
    }
    same("tables", Vec::from_iter(wanted.keys()), Vec::from_iter(found.keys()))?;
    for (((database, name), wanted), found) in wanted.into_iter().zip(found.into_values()) {
        let (name, names) = (format!("{database}.{name}"), |table: &Table| {
            Vec::from_iter(table.columns.iter().map(|column| column.name.clone()))
        });
        same(&name, names(&wanted), names(&found))?;
        wanted.columns.iter().zip(&found.columns).try_for_each(|(wanted, found)| same(&name, wanted, found))?;
        same(&name, &wanted.keys, &found.keys)?;
        same(&name, &wanted.foreign_keys, &found.foreign_keys)?;

        let mut surplus = BTreeMap::<_, i64>::new();
        for (rows, sign) in [(&wanted.rows, -1), (&found.rows, 1)] {
            rows.iter().for_each(|row| *surplus.entry(row).or_default() += sign);
        }
        let [lacking, excess] =
            [-1, 1].map(|sign| Vec::from_iter(surplus.iter().filter(|row| row.1.signum() == sign).map(|row| *row.0)));
        if !lacking.is_empty() || !excess.is_empty() {
            let (one, other) = (lacking.first(), excess.first());
            let cell = |row: Option<&&Cells>, index: usize| row.map(|row| row[index].clone().unwrap_or("NULL".into()));
            let cells = wanted.columns.iter().enumerate().map(|(index, Column { name, kind, .. })| {
                match [one, other].map(|row| cell(row, index).unwrap_or("-".into())) {
                    [one, other] if one == other => format!("\n    {name} {kind}: {one:.40}"),
                    [one, other] => format!("\n    {name} {kind}: {one:.100} | {other:.100}"),
                }
            });
            let (lacking, excess, cells) = (lacking.len(), excess.len(), String::from_iter(cells));
            return Err(format!("{name} lacks {lacking} rows and has {excess} in excess. The first of each:{cells}"));
        }
    }
    Ok(())
}
