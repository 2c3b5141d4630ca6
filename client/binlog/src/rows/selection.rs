//! Reads the rows of a SELECT into the values that the log has for them, so that a snapshot and the changes after it
//! agree.

use std::{str::FromStr, sync::Arc};

use btoi::{btoi, btou};
use ddlgate_change::{Image, Value, schema::Column};
use ddlgate_mysql::quoted;

use super::{
    Result, geometry,
    plan::is_geometry,
    value::{Meaning, chosen_members, member},
};
use crate::Unreadable::{InvalidText, Malformed};

/// The columns of a SELECT, and how to read its answer. The session must have `character_set_results = binary`, an
/// empty `sql_mode`, and UTC as its time zone.
pub struct Selection(pub(super) Vec<Selected>);

pub(super) struct Selected {
    name: Arc<str>,
    kind: Kind,
    meaning: Meaning,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Hidden,
    Signed,
    Unsigned,
    Bit,
    Enum,
    Set,
    Float,
    Double,
    Decimal,
    /// A time or an address, which the log's decoder prints as the server does.
    Printed,
    Json,
    Geometry,
    String,
}

impl Selected {
    pub fn new(column: &Column, is_hidden: bool, meaning: Meaning) -> Self {
        let kind = match column.data_type.as_str() {
            _ if is_hidden => Kind::Hidden,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" if !column.unsigned => Kind::Signed,
            "tinyint" | "smallint" | "mediumint" | "int" | "bigint" | "year" => Kind::Unsigned,
            "bit" => Kind::Bit,
            "enum" => Kind::Enum,
            "set" => Kind::Set,
            "float" => Kind::Float,
            "double" => Kind::Double,
            "decimal" => Kind::Decimal,
            "date" | "time" | "datetime" | "timestamp" | "uuid" | "inet4" | "inet6" => Kind::Printed,
            "json" => Kind::Json,
            name if is_geometry(name) => Kind::Geometry,
            _ => Kind::String,
        };
        Self { name: column.name.as_str().into(), kind, meaning }
    }

    fn expression(&self) -> String {
        let name = quoted(&self.name);
        match self.kind {
            Kind::Hidden => "NULL".into(),
            Kind::Bit | Kind::Enum | Kind::Set => format!("CAST({name} AS UNSIGNED)"),
            // A server prints six digits of a FLOAT, and only the declared ones of a DOUBLE(M,D).
            Kind::Float | Kind::Double => format!("{name} * 1e0"),
            _ => name,
        }
    }

    fn read<'a>(&'a self, bytes: &'a [u8]) -> Result<Value<'a>> {
        let text = || str::from_utf8(bytes).map_err(|_| InvalidText);
        Ok(match (self.kind, &self.meaning) {
            (Kind::Enum, Meaning::Members(members)) => member(members, parsed(bytes)?)?,
            (Kind::Set, Meaning::Members(members)) => chosen_members(members, parsed(bytes)?)?,
            (Kind::Unsigned | Kind::Bit | Kind::Enum | Kind::Set, _) => {
                Value::Unsigned(btou(bytes).or(Err(Malformed))?)
            }
            (Kind::Signed, _) => Value::Signed(btoi(bytes).or(Err(Malformed))?),
            (Kind::Float, _) => Value::Float(parsed::<f64>(bytes)? as f32),
            (Kind::Double, _) => Value::Double(parsed(bytes)?),
            (Kind::Decimal, _) => Value::Decimal(without_zerofill(text()?).into()),
            (Kind::Printed, _) => Value::Text(text()?.into()),
            (Kind::Json, _) => Value::Json(text()?.into()),
            (Kind::Geometry, Meaning::Plain) => Value::Text(geometry::to_text(bytes)?.into()),
            (Kind::Geometry | Kind::String | Kind::Hidden, meaning) => meaning.interpret(bytes.into())?,
        })
    }
}

impl Selection {
    /// The names of an image's entries.
    pub fn names(&self) -> Vec<Arc<str>> {
        self.0.iter().map(|selected| selected.name.clone()).collect()
    }

    /// What to select for the entries with these indexes, as SQL.
    pub fn list(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        Vec::from_iter(indexes.into_iter().map(|index| self.0[index].expression())).join(", ")
    }

    /// The value of one entry, from the server's answer. `None` if the log has no value for that entry.
    pub fn value<'a>(&'a self, index: usize, cell: Option<&'a [u8]>) -> Result<Option<Value<'a>>> {
        let selected = &self.0[index];
        (selected.kind != Kind::Hidden).then(|| cell.map_or(Ok(Value::Null), |bytes| selected.read(bytes))).transpose()
    }

    /// The image of a row in which every entry was selected.
    pub fn image<'a>(&'a self, cells: impl Iterator<Item = Option<&'a [u8]>>) -> Result<Image<'a>> {
        let mut image = Vec::with_capacity(self.0.len());
        for (index, cell) in cells.enumerate() {
            image.push(self.value(index, cell)?);
        }
        Ok(image)
    }
}

fn parsed<T: FromStr>(bytes: &[u8]) -> Result<T> {
    str::from_utf8(bytes).ok().and_then(|text| text.parse().ok()).ok_or(Malformed)
}

fn without_zerofill(mut digits: &str) -> &str {
    while let Some(rest) = digits.strip_prefix('0').filter(|rest| rest.starts_with(|next: char| next.is_ascii_digit()))
    {
        digits = rest;
    }
    digits
}
