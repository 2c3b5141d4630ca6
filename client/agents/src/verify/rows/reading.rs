//! The queries for one table and its copy. Equal values give equal hashes on every kind of server.

use std::hash::{DefaultHasher, Hash, Hasher};

use ddlgate_change::{beginning, fold_case};
use ddlgate_client::{
    Table,
    proto::{Column, Generation, Index, IndexKind, TableSchema},
};
use ddlgate_mysql::{Session, literal, qualified, quoted};
use mysql_async::{Value, prelude::Queryable};

use super::Obstacle;
use crate::error::Result;

/// Of a value that names a row without a key.
const SHOWN_BYTES: usize = 24;

/// The values of a key's columns, each as SQL.
pub(super) type Key = Vec<String>;

/// A table and its copy.
pub(super) struct Pair {
    /// As SQL.
    names: [String; 2],
    /// All but the virtual ones.
    pub columns: Vec<Field>,
    /// Empty if it has no key that tells its rows apart.
    pub key: Vec<Field>,
}

#[derive(Clone)]
pub(super) struct Field {
    pub name: String,
    form: Form,
}

/// How a column's values are read, so that both servers give the same bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Form {
    /// Also an ENUM, a SET or a BIT.
    Exact,
    /// A FLOAT is widened, since a server prints only six of its digits.
    Approximate,
    /// Text that both servers store in one character set.
    Text,
    /// Any other value that has a text, such as a time or a UUID.
    Printed,
    Bytes,
    /// Only one server stores a document as it was spelled, so it is read whole and compared by value.
    Document,
}

/// One row, as far as it is compared.
pub(super) struct Row {
    /// For a table without a key, the beginnings of its values if they were asked for.
    pub key: Key,
    /// A hash of each column.
    pub cells: Vec<u64>,
}

pub(super) fn hash_of(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

impl Pair {
    pub fn new(names: [&Table; 2], source: &TableSchema, target: &TableSchema) -> std::result::Result<Self, Obstacle> {
        let field = |own: &Column| {
            let other = target.columns.iter().find(|other| fold_case(&other.name) == fold_case(&own.name));
            let other = other.ok_or_else(|| Obstacle::MissingColumn(own.name.clone()))?;
            Ok(Field { name: own.name.clone(), form: Form::of(own, other) })
        };
        let stored = source.columns.iter().filter(|column| column.generation() != Generation::Virtual);
        let columns = stored.map(field).collect::<std::result::Result<Vec<_>, _>>()?;
        if columns.is_empty() {
            return Err(Obstacle::Refused("the source shows none of its columns; grant SELECT on it".into()));
        }
        let as_key = |index: &Index| -> Option<Vec<Field>> {
            let parts = index.parts.iter().map(|part| {
                source.columns.iter().find(|column| column.name == part.column && !column.nullable)?;
                columns.iter().find(|field| field.name == part.column && field.form != Form::Document).cloned()
            });
            parts.collect()
        };
        let of_kind = |kind| source.indexes.iter().filter(move |index| index.kind() == kind);
        let key = of_kind(IndexKind::Primary).chain(of_kind(IndexKind::Unique)).find_map(as_key).unwrap_or_default();
        Ok(Self { names: names.map(qualified), columns, key })
    }

    /// The number of the rows that meet a condition, and a sum of their hashes. `None` if the server cannot hash them.
    pub fn checksum(&self, side: usize, condition: &str) -> Option<String> {
        let cells = self.columns.iter().map(|field| Some(format!("IFNULL({}, '-')", field.hash()?)));
        let row = format!("MD5(CONCAT({}))", cells.collect::<Option<Vec<_>>>()?.join(", "));
        let sum = format!("IFNULL(SUM(CAST(CONV(LEFT({row}, 15), 16, 10) AS UNSIGNED)), 0)");
        Some(format!("SELECT COUNT(*), CAST({sum} AS CHAR) FROM {} WHERE {condition}", self.names[side]))
    }

    /// The condition for the keys above `after` and through `through`.
    pub fn range(&self, after: Option<&Key>, through: Option<&Key>) -> String {
        // MariaDB uses no index for a comparison of rows.
        let compare = |key: &Key, strictly: &str, at_last: &str| {
            let parts = self.key.iter().zip(key).rev().map(|(field, value)| (quoted(&field.name), value));
            parts.fold(String::new(), |rest, (name, value)| match rest.is_empty() {
                true => format!("{name} {at_last} {value}"),
                false => format!("({name} {strictly} {value} OR {name} = {value} AND {rest})"),
            })
        };
        let bounds = [after.map(|key| compare(key, ">", ">")), through.map(|key| compare(key, "<", "<="))];
        bounds.map(|bound| bound.unwrap_or_else(|| "TRUE".into())).join(" AND ")
    }

    /// The condition for these keys.
    pub fn among<'k>(&self, keys: impl Iterator<Item = &'k Key>) -> String {
        let one = |key: &Key| {
            let parts = self.key.iter().zip(key).map(|(field, value)| format!("{} = {value}", quoted(&field.name)));
            format!("({})", Vec::from_iter(parts).join(" AND "))
        };
        Vec::from_iter(keys.map(one)).join(" OR ")
    }

    /// The first rows that meet a condition in the order of the key, after so many.
    pub fn page(&self, condition: &str, skipped: usize, count: usize) -> String {
        let order = Vec::from_iter(self.key.iter().map(|field| quoted(&field.name))).join(", ");
        format!("{condition} ORDER BY {order} LIMIT {skipped}, {count}")
    }

    /// Passes on each row that the text after WHERE selects. Only one row is in memory at a time.
    pub async fn read(
        &self,
        session: &mut Session,
        side: usize,
        selection: &str,
        wanted: Wanted,
        mut take: impl FnMut(Row),
    ) -> Result<()> {
        let named = if wanted == Wanted::ShownValues { &self.columns } else { &self.key };
        let cells = if wanted == Wanted::Keys { &[] } else { &self.columns[..] };
        let of_name = |field: &Field| match wanted {
            Wanted::ShownValues => format!("LEFT({}, {})", field.value(), SHOWN_BYTES + 1),
            _ => field.value(),
        };
        let of_cell = |field: &Field| field.hash().unwrap_or_else(|| field.value());
        let fields = Vec::from_iter(named.iter().map(of_name).chain(cells.iter().map(of_cell))).join(", ");
        let sql = format!("SELECT {fields} FROM {} WHERE {selection}", self.names[side]);
        let reading = async {
            let mut rows = session.connection.query_iter(sql).await?;
            while let Some(row) = rows.next().await? {
                let values = row.unwrap();
                let mut values =
                    values.iter().map(|value| if let Value::Bytes(bytes) = value { Some(&bytes[..]) } else { None });
                let key = named.iter().zip(&mut values).map(|(field, bytes)| field.spell(bytes, wanted)).collect();
                take(Row { key, cells: cells.iter().zip(values).map(|(field, bytes)| field.cell(bytes)).collect() });
            }
            Ok::<(), mysql_async::Error>(())
        };
        Ok(reading.await.map_err(ddlgate_mysql::Error::from)?)
    }
}

/// What is read of each row.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wanted {
    Keys,
    Cells,
    /// The cells, and in the place of a key the beginning of each value.
    ShownValues,
}

impl Form {
    fn of(source: &Column, target: &Column) -> Self {
        let has_json = [source, target].map(|column| column.data_type == "json");
        match source.data_type.as_str() {
            _ if has_json[0] != has_json[1] => Self::Document,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "decimal" | "year" | "bit" | "enum" | "set" => {
                Self::Exact
            }
            "float" | "double" => Self::Approximate,
            "date" | "time" | "datetime" | "timestamp" | "json" | "uuid" | "inet4" | "inet6" => Self::Printed,
            _ if source.charset.is_empty() => Self::Bytes,
            _ if source.charset == target.charset => Self::Text,
            _ => Self::Printed,
        }
    }
}

impl Field {
    fn value(&self) -> String {
        let name = quoted(&self.name);
        match self.form {
            Form::Exact => format!("{name} + 0"),
            Form::Approximate => format!("{name} + 0E0"),
            Form::Text | Form::Printed | Form::Document => format!("CONVERT({name} USING utf8mb4)"),
            Form::Bytes => format!("CAST({name} AS BINARY)"),
        }
    }

    fn hash(&self) -> Option<String> {
        match self.form {
            Form::Document => None,
            // A conversion would hide bytes that stand for no character.
            Form::Text => Some(format!("MD5({})", quoted(&self.name))),
            _ => Some(format!("MD5({})", self.value())),
        }
    }

    fn cell(&self, bytes: Option<&[u8]>) -> u64 {
        let document = bytes.filter(|_| self.form == Form::Document).and_then(|text| serde_json::from_slice(text).ok());
        document.map_or_else(|| hash_of(bytes), |document| hash_of_document(&document))
    }

    fn spell(&self, bytes: Option<&[u8]>, wanted: Wanted) -> String {
        let Some(bytes) = bytes else { return "NULL".into() };
        let text = String::from_utf8_lossy(bytes);
        let is_cut = wanted == Wanted::ShownValues && bytes.len() > SHOWN_BYTES;
        let is_number = text.bytes().all(|byte| byte.is_ascii_digit() || b"-+.e".contains(&byte));
        let spelled = match self.form {
            Form::Exact | Form::Approximate if is_number => text.into_owned(),
            Form::Bytes => format!("x'{}'", hex::encode(bytes)),
            _ => literal(if is_cut { beginning(&text, SHOWN_BYTES) } else { &text }),
        };
        if is_cut { spelled + "…" } else { spelled }
    }
}

/// The order of an object's members does not count, nor whether a whole number has a point. The parser bounds the depth.
fn hash_of_document(document: &serde_json::Value) -> u64 {
    use serde_json::Value::{Array, Number, Object};
    match document {
        Object(members) => {
            let each = members.iter().map(|(name, value)| hash_of((name, hash_of_document(value))));
            hash_of(("object", each.fold(0, u64::wrapping_add)))
        }
        Array(items) => hash_of(Vec::from_iter(items.iter().map(hash_of_document))),
        Number(number) => match number.as_f64().filter(|_| number.is_f64()) {
            Some(float) => hash_of(float.to_string()),
            None => hash_of(number.to_string()),
        },
        other => hash_of(other.to_string()),
    }
}
