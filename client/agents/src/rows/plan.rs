//! Fits a table's schema to its table map.

use std::sync::Arc;

use ddlgate_client::proto::{Column, Generation, TableSchema};

use super::{
    table_map::{Logged, Stored, TableMap},
    text::{Alphabet, Alphabets},
    value::{Format, Meaning},
};
use crate::error::Result;

/// What one version of a schema adds to a table map.
pub(crate) struct Plan {
    columns: Vec<Declared>,
}

struct Declared {
    column: Column,
    label: Option<Arc<str>>,
    members: Arc<[String]>,
    /// The numbers in the parentheses of its type.
    sizes: Vec<usize>,
    /// `None` for binary strings, for what is no string, and for a character set that cannot be read.
    alphabet: Option<Arc<Alphabet>>,
}

/// One column of a row in the log.
pub(crate) struct Field {
    /// The name as a JSON string. `None` for the server's hidden columns.
    pub label: Option<Arc<str>>,
    /// It says when a system-versioned row ended.
    pub is_row_end: bool,
    pub(super) format: Format,
}

impl Plan {
    pub async fn new(schema: &TableSchema, alphabets: &mut Alphabets) -> Result<Self> {
        let mut columns = Vec::new();
        for (index, column) in schema.columns.iter().chain(&schema.hidden_columns).enumerate() {
            let mut column = column.clone();
            let is_text = is_text(&column.data_type);
            let parenthesis = column.r#type.split(['(', ')']).nth(1).unwrap_or_default();
            columns.push(Declared {
                label: (index < schema.columns.len()).then(|| serde_json::json!(column.name).to_string().into()),
                members: std::mem::take(&mut column.labels).into(),
                sizes: parenthesis.split(',').map_while(|size| size.parse().ok()).collect(),
                alphabet: if is_text { alphabets.get(&column.charset).await? } else { None },
                column,
            });
        }
        Ok(Self { columns })
    }

    /// A column that inherits its character set from a database that the feed does not know.
    pub fn column_without_charset(&self) -> Option<&str> {
        let mut columns = self.columns.iter().map(|declared| &declared.column);
        columns.find(|column| is_text(&column.data_type) && column.charset.is_empty()).map(|column| &*column.name)
    }

    /// Fails with a phrase that says why rows of this map cannot be read with the schema.
    pub fn fields(&self, map: &TableMap) -> std::result::Result<Vec<Field>, String> {
        let (logged, known) = (map.columns.len(), self.columns.len());
        if logged != known {
            let hidden = self.columns.iter().filter(|declared| declared.label.is_none()).count();
            let note = if hidden > 0 { format!(", of which {hidden} are hidden") } else { String::new() };
            return Err(format!("its rows have {logged} columns, but its schema has {known}{note}"));
        }
        self.columns.iter().zip(&map.columns).map(|(declared, logged)| declared.field(logged)).collect()
    }
}

impl Declared {
    fn field(&self, logged: &Logged) -> std::result::Result<Field, String> {
        let (Column { name, r#type, charset, data_type, .. }, stored) = (&self.column, logged.stored);
        let is_another = |other: &&String| self.label.is_some() && other.to_lowercase() != name.to_lowercase();
        if let Some(other) = logged.name.as_ref().filter(is_another) {
            return Err(format!("its schema has the column {name:?} where its rows have {other:?}"));
        }
        if matches!(stored, Stored::Integer { .. }) && logged.is_unsigned == Some(!self.column.unsigned) {
            return Err(format!("its schema has the column {name:?} as {type:.80}, but its rows differ in signedness"));
        }
        if self.alphabet.is_none() && is_text(data_type) {
            return Err(format!("its column {name:?} has the character set {charset:?}, which cannot be read"));
        }
        let meaning = self.meaning(stored).ok_or_else(|| {
            let charset = if self.alphabet.is_some() { format!(" in {charset}") } else { String::new() };
            format!("its schema has the column {name:?} as {type:.80}{charset}, but its rows have {stored:?} there")
        })?;
        let is_row_end = self.column.generation() == Generation::RowEnd;
        Ok(Field { label: self.label.clone(), is_row_end, format: Format { stored, meaning } })
    }

    /// `None` if a column of this type is not stored so.
    fn meaning(&self, stored: Stored) -> Option<Meaning> {
        let size = |index: usize, default: usize| self.sizes.get(index).copied().unwrap_or(default);
        let plain = |fits: bool| fits.then_some(Meaning::Plain);
        let integer = |fits: bool| fits.then_some(if self.column.unsigned { Meaning::Plain } else { Meaning::Signed });
        let members = |fits: bool| fits.then(|| Meaning::Members(self.members.clone()));
        let text = |alphabet| Meaning::Text { alphabet, is_json: self.column.json };
        match (self.column.data_type.as_str(), stored) {
            ("tinyint", Stored::Integer { bytes }) => integer(bytes == 1),
            ("smallint", Stored::Integer { bytes }) => integer(bytes == 2),
            ("mediumint", Stored::Integer { bytes }) => integer(bytes == 3),
            ("int", Stored::Integer { bytes }) => integer(bytes == 4),
            ("bigint", Stored::Integer { bytes }) => integer(bytes == 8),
            ("float", Stored::Float) | ("double", Stored::Double) | ("year", Stored::Year) | ("date", Stored::Date) => {
                plain(true)
            }
            ("decimal", Stored::Decimal { precision, scale }) => plain((precision, scale) == (size(0, 10), size(1, 0))),
            ("bit", Stored::Bit { bits }) => plain(bits == size(0, 1) && bits <= 64),
            ("time", Stored::Time { digits })
            | ("datetime", Stored::DateTime { digits })
            | ("timestamp", Stored::Timestamp { digits }) => {
                let declared = u32::try_from(size(0, 0)).ok().filter(|declared| *declared <= 6)?;
                digits.is_none_or(|digits| digits == declared).then_some(Meaning::Digits(declared))
            }
            ("enum", Stored::Enum { bytes }) => members(bytes == if self.members.len() < 256 { 1 } else { 2 }),
            ("set", Stored::Set { bytes }) => members(self.members.len() <= 8 * bytes),
            ("char", Stored::Char { bytes }) | ("varchar", Stored::VarChar { bytes, .. }) => {
                let alphabet = self.alphabet.clone()?;
                (size(0, 1).checked_mul(alphabet.most_bytes()) == Some(bytes)).then(|| text(alphabet))
            }
            ("tinytext" | "text" | "mediumtext" | "longtext" | "xmltype", Stored::Blob { .. }) => {
                self.alphabet.clone().map(text)
            }
            ("binary", Stored::Char { bytes }) | ("varbinary", Stored::VarChar { bytes, .. }) => {
                plain(bytes == size(0, 1))
            }
            ("tinyblob" | "blob" | "mediumblob" | "longblob", Stored::Blob { .. }) | ("json", Stored::Json { .. }) => {
                plain(true)
            }
            ("vector", Stored::VarChar { .. } | Stored::Vector { .. }) => Some(Meaning::Vector),
            ("uuid", Stored::Char { bytes: 16 }) => Some(Meaning::Uuid),
            ("inet4", Stored::Char { bytes: 4 }) => Some(Meaning::Inet4),
            ("inet6", Stored::Char { bytes: 16 }) => Some(Meaning::Inet6),
            (name, Stored::Geometry { .. }) => {
                plain(["geom", "point", "linestring", "polygon"].iter().any(|part| name.contains(part)))
            }
            _ => None,
        }
    }
}

fn is_text(data_type: &str) -> bool {
    data_type.ends_with("char") || data_type.ends_with("text") || data_type == "xmltype"
}
