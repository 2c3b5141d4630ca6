//! The key by which a snapshot cuts a table into ranges, and tells its rows apart.

use std::cmp::Ordering;

use ddlgate_change::{
    Image, Value, fold_case,
    schema::{Column, Generation, Index, IndexKind, TableSchema},
};
use ddlgate_mysql::{literal, quoted};
use serde::{Deserialize, Serialize};

/// The values of a row in the key's columns. Two rows of a table are the same row exactly if these are equal.
pub(super) type Key = Vec<Part>;

/// It is stored with the sink's progress, so its names are part of the format.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Part {
    Signed(i64),
    Unsigned(u64),
    Bytes(Vec<u8>),
    Text(String),
}

/// A unique key without NULLs, which is also the one by which a minimal row image names a row.
#[derive(Debug, PartialEq)]
pub(super) struct KeyColumns {
    columns: Vec<KeyColumn>,
    /// Whether the table can be read in ranges of it. If not, the table is one range.
    pub has_order: bool,
}

#[derive(Debug, PartialEq)]
struct KeyColumn {
    index: usize,
    name: String,
    order: Option<Order>,
}

/// How the source sorts a column.
#[derive(Debug, PartialEq)]
enum Order {
    /// As its parts sort here: a number, bytes or a date.
    Own,
    Decimal,
    /// By the rules of a type such as UUID.
    Type(String),
    Collation {
        charset: String,
        collation: String,
    },
}

impl KeyColumns {
    /// `None` if the table has no such key.
    pub fn of(schema: &TableSchema) -> Option<Self> {
        let of_index = |index: &Index| {
            let columns = index.parts.iter().map(|part| {
                let at = schema.columns.iter().position(|column| fold_case(&column.name) == fold_case(&part.column))?;
                let column = &schema.columns[at];
                // An index on a prefix, or on a hash of a long value, is of no use for sorting.
                let order = order_of(column).filter(|_| part.prefix_length == 0);
                (!column.nullable && column.generation() != Generation::Virtual).then(|| KeyColumn {
                    index: at,
                    name: column.name.clone(),
                    order,
                })
            });
            let columns: Vec<KeyColumn> = columns.collect::<Option<_>>()?;
            Some(Self { has_order: columns.iter().all(|column| column.order.is_some()), columns })
        };
        let of_kind = |kind| schema.indexes.iter().filter(move |index| index.kind() == kind);
        of_kind(IndexKind::Primary).chain(of_kind(IndexKind::Unique)).find_map(of_index)
    }

    /// The places of its columns in an image.
    pub fn indexes(&self) -> impl Iterator<Item = usize> {
        self.columns.iter().map(|column| column.index)
    }

    pub fn has_column(&self, name: &str) -> bool {
        self.columns.iter().any(|column| fold_case(&column.name) == fold_case(name))
    }

    /// Whether a key of one version of a table means the same row, and sorts the same, in another.
    pub fn is_kept(before: &TableSchema, after: &TableSchema) -> bool {
        let shape = |schema: &TableSchema| {
            let column = |at: usize| &schema.columns[at];
            let of_column =
                |it: &Column| (it.id, it.data_type.clone(), it.unsigned, it.charset.clone(), it.collation.clone());
            Self::of(schema).map(|key| (key.has_order, Vec::from_iter(key.indexes().map(column).map(of_column))))
        };
        shape(before) == shape(after)
    }

    /// `None` if the image lacks one of its columns.
    pub fn key(&self, image: &Image) -> Option<Key> {
        self.indexes().map(|index| image[index].as_ref().map(part)).collect()
    }

    /// How the source sorts two keys, or `None` if only the source can tell.
    pub fn compare(&self, one: &Key, other: &Key) -> Option<Ordering> {
        let mut parts = self.columns.iter().zip(one.iter().zip(other));
        match parts.find(|(_, (one, other))| one != other) {
            Some((column, (one, other))) => (column.order == Some(Order::Own)).then(|| one.cmp(other)),
            None => Some(Ordering::Equal),
        }
    }

    /// An expression that says whether one key sorts at or before another.
    pub fn sql_at_most(&self, one: &Key, other: &Key) -> String {
        let row = |key: &Key| Vec::from_iter(self.literals(key)).join(", ");
        format!("({}) <= ({})", row(one), row(other))
    }

    /// The list of an ORDER BY.
    pub fn sql_order(&self) -> String {
        Vec::from_iter(self.columns.iter().map(|column| quoted(&column.name))).join(", ")
    }

    /// The condition for the rows above one key, up to and with another.
    pub fn sql_range(&self, above: Option<&Key>, through: Option<&Key>) -> String {
        // The servers use no index for a comparison of rows.
        let beyond = |key: &Key, strictly: &str, at_last: &str| {
            let mut parts =
                Vec::from_iter(self.columns.iter().map(|column| quoted(&column.name)).zip(self.literals(key)));
            let last = parts.pop().map(|(name, value)| format!("{name} {at_last} {value}")).unwrap_or_default();
            let wrap = |rest, (name, value)| format!("{name} {strictly} {value} OR {name} = {value} AND ({rest})");
            format!("({})", parts.into_iter().rev().fold(last, wrap))
        };
        let bounds = [above.map(|key| beyond(key, ">", ">")), through.map(|key| beyond(key, "<", "<="))];
        Vec::from_iter(bounds.into_iter().flatten().chain(["TRUE".into()])).join(" AND ")
    }

    fn literals(&self, key: &Key) -> impl Iterator<Item = String> {
        self.columns.iter().zip(key).map(|(column, part)| {
            let value = match (part, &column.order) {
                (Part::Signed(number), _) => number.to_string(),
                (Part::Unsigned(number), _) => number.to_string(),
                (Part::Bytes(bytes), _) => format!("X'{}'", hex::encode(bytes)),
                (Part::Text(digits), Some(Order::Decimal)) => digits.replace(|c: char| !"-.0123456789".contains(c), ""),
                (Part::Text(text), _) => literal(text),
            };
            match &column.order {
                Some(Order::Type(name)) => format!("CAST({value} AS {name})"),
                Some(Order::Collation { charset, collation }) => {
                    let collate =
                        if collation.is_empty() { String::new() } else { format!(" COLLATE {}", quoted(collation)) };
                    format!("CONVERT({value} USING {}){collate}", quoted(charset))
                }
                _ => value,
            }
        })
    }
}

fn order_of(column: &Column) -> Option<Order> {
    Some(match column.data_type.as_str() {
        "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "binary" | "varbinary" => Order::Own,
        "date" | "datetime" | "timestamp" => Order::Own,
        "decimal" => Order::Decimal,
        name @ ("uuid" | "inet4" | "inet6") => Order::Type(name.into()),
        // Under a NO PAD collation a CHAR sorts with its padding in an index, and without it in a comparison.
        "char" if column.collation.contains("nopad") => return None,
        "char" | "varchar" => Order::Collation { charset: column.charset.clone(), collation: column.collation.clone() },
        _ => return None,
    })
}

pub(super) fn part(value: &Value) -> Part {
    match value {
        Value::Signed(number) => Part::Signed(*number),
        Value::Unsigned(number) => Part::Unsigned(*number),
        Value::Binary(bytes) => Part::Bytes(bytes.to_vec()),
        Value::Text(text) => Part::Text(text.to_string()),
        Value::Decimal(digits) => Part::Text(digits.to_string()),
        other => Part::Text(format!("{other:?}")),
    }
}
