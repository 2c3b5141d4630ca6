//! Fits a table's schema to its table map.

use std::sync::Arc;

use ddlgate_change::{
    fold_case,
    schema::{Column, Generation, TableSchema},
};
use ddlgate_mysql::charsets::{CharsetDecoder, CharsetDecoders, Charsets};
use ddlgate_sql::{Dialect, Session, schema::binary_label, tokens};

use super::{
    selection::{Selected, Selection},
    table_map::{Logged, Stored, TableMap},
    value::{Format, Meaning},
};
use crate::Result;

/// By the numbers that a table map gives them. MySQL has a name of its own for the last.
const GEOMETRIES: [&str; 8] = [
    "geometry",
    "point",
    "linestring",
    "polygon",
    "multipoint",
    "multilinestring",
    "multipolygon",
    "geometrycollection",
];

/// What one version of a schema adds to a table map.
pub struct Plan {
    columns: Vec<Declared>,
    charsets: Charsets,
}

struct Declared {
    column: Column,
    name: Arc<str>,
    is_hidden: bool,
    members: Arc<[String]>,
    /// Its length and its scale, as far as its type has them.
    sizes: Vec<usize>,
    /// `None` for binary strings, for what is no string, and for a character set that cannot be read.
    decoder: Option<Arc<CharsetDecoder>>,
    keeps_stored_values: bool,
}

/// One column of a row in the log.
pub struct Field {
    /// The column's name.
    pub name: Arc<str>,
    /// It is one of the server's own columns, or its logged value may be wrong.
    pub(super) is_hidden: bool,
    /// It says when a system-versioned row ended.
    pub(super) is_row_end: bool,
    /// It is NOT NULL and has no default, so a lenient INSERT that leaves it out stores its type's zero.
    pub(super) defaults_to_zero: bool,
    pub(super) format: Format,
}

impl Plan {
    /// It may ask the source about a character set that no earlier plan had.
    pub async fn new(schema: &TableSchema, decoders: &mut CharsetDecoders) -> Result<Self> {
        let (mut columns, stale) = (Vec::new(), computed_too_early(schema));
        for (index, column) in schema.columns.iter().chain(&schema.hidden_columns).enumerate() {
            let mut column = column.clone();
            let has_text = is_text(&column.data_type) || !column.labels.is_empty() && column.charset != "binary";
            columns.push(Declared {
                name: column.name.as_str().into(),
                is_hidden: index >= schema.columns.len() || stale.contains(&fold_case(&column.name)),
                members: std::mem::take(&mut column.labels).into(),
                sizes: [column.length, column.scale].into_iter().map_while(|size| Some(size? as usize)).collect(),
                decoder: if has_text { decoders.get(&column.charset).await? } else { None },
                keeps_stored_values: false,
                column,
            });
        }
        Ok(Self { columns, charsets: decoders.charsets.clone() })
    }

    /// The same plan for a sink that [takes stored values](ddlgate_change::Sink::TAKES_STORED_VALUES).
    pub fn keeping_stored_values(mut self) -> Self {
        self.columns.iter_mut().for_each(|declared| declared.keeps_stored_values = true);
        self
    }

    /// How to read the table's rows with a SELECT, so that they have the values that they would have in the log.
    pub fn selection(&self) -> Selection {
        Selection(self.columns.iter().map(Declared::selected).collect())
    }

    /// A phrase that names a column whose text cannot be read. The [`Self::fields`] of such a plan are not for printing.
    pub fn unreadable_text(&self) -> Option<String> {
        let lacks_decoder = |declared: &&Declared| is_text(&declared.column.data_type) && declared.decoder.is_none();
        let Column { name, charset, .. } = &self.columns.iter().find(lacks_decoder)?.column;
        Some(match charset.is_empty() {
            true => format!("the character set of its column {name:?} is unknown"),
            false => format!("its column {name:?} has the character set {charset:?}, which cannot be read"),
        })
    }

    /// Fails with a phrase that says why rows of this map cannot be read with the schema.
    pub fn fields(&self, map: &TableMap) -> std::result::Result<Vec<Field>, String> {
        let (logged, known) = (map.columns.len(), self.columns.len());
        if logged != known {
            let hidden = self.columns.iter().filter(|declared| declared.is_hidden).count();
            let note = if hidden > 0 { format!(", of which {hidden} are hidden") } else { String::new() };
            return Err(format!("its rows have {logged} columns, but its schema has {known}{note}"));
        }
        let fields =
            self.columns.iter().zip(&map.columns).map(|(declared, logged)| declared.field(logged, &self.charsets));
        let fields = fields.collect::<std::result::Result<_, _>>()?;
        match map.signs.first_other(&map.columns, |index| self.columns[index].column.unsigned) {
            Some(index) => Err(self.columns[index].but("differ in signedness")),
            None => Ok(fields),
        }
    }
}

/// The virtual columns that depend on an AUTO_INCREMENT column, by their folded names. MariaDB logs an insert with what
/// they gave before the row had its number.
fn computed_too_early(schema: &TableSchema) -> Vec<String> {
    let Some(counter) = schema.columns.iter().find(|column| column.auto_increment) else { return Vec::new() };
    let session = Session { dialect: Dialect::MariaDb, database: "", sql_mode: "" };
    let mut names = vec![fold_case(&counter.name)];
    for column in schema.columns.iter().filter(|column| column.generation() == Generation::Virtual) {
        let words = tokens(&column.generation_expression, &session);
        let is_call = |at: usize| words.get(at + 1).is_some_and(|next| next.is("("));
        let mut read =
            words.iter().enumerate().filter(|(at, _)| !is_call(*at)).filter_map(|(_, word)| word.name.as_ref());
        if read.any(|name| names.contains(&fold_case(name))) {
            names.push(fold_case(&column.name));
        }
    }
    names.split_off(1)
}

impl Declared {
    fn field(&self, logged: &Logged, charsets: &Charsets) -> std::result::Result<Field, String> {
        let (name, stored) = (&self.column.name, logged.stored);
        let is_another = |other: &&String| !self.is_hidden && *other != name && fold_case(other) != fold_case(name);
        if let Some(other) = logged.name.as_ref().filter(is_another) {
            return Err(format!("its schema has the column {name:?} where its rows have {other:?}"));
        }
        let meaning = self.meaning(stored).ok_or_else(|| self.but(&format!("have {stored:?} there")))?;
        let charset = logged.collation.and_then(|id| charsets.collation(id)).map(|collation| &*collation.charset);
        if let Some(other) = charset.filter(|charset| !self.may_have_charset(charset)) {
            return Err(self.but(&format!("have the character set {other}")));
        }
        if let Some(difference) = logged.labels.as_ref().and_then(|labels| self.other_label(labels)) {
            return Err(self.but(&difference));
        }
        if let Some(difference) = logged.shape.and_then(|shape| self.other_shape(stored, shape)) {
            return Err(self.but(&difference));
        }
        let is_row_end = self.column.generation() == Generation::RowEnd;
        let Column { nullable, auto_increment, default_value, .. } = &self.column;
        let is_filled = *nullable || *auto_increment || self.column.generation() != Generation::Unspecified;
        let (defaults_to_zero, format) = (!is_filled && default_value.is_none(), Format { stored, meaning });
        Ok(Field { name: self.name.clone(), is_hidden: self.is_hidden, is_row_end, defaults_to_zero, format })
    }

    fn selected(&self) -> Selected {
        let meaning = match self.column.data_type.as_str() {
            "enum" | "set" => self.members(),
            "vector" => self.unless_stored(Meaning::Vector),
            name if is_text(name) => self.text(),
            name if is_geometry(name) => self.unless_stored(Meaning::Plain),
            _ => Meaning::Plain,
        };
        Selected::new(&self.column, self.is_hidden, meaning)
    }

    fn unless_stored(&self, meaning: Meaning) -> Meaning {
        if self.keeps_stored_values { Meaning::AsStored } else { meaning }
    }

    fn members(&self) -> Meaning {
        self.unless_stored(Meaning::Members(self.members.clone()))
    }

    fn text(&self) -> Meaning {
        match (self.decoder.clone(), self.column.json) {
            (None, _) => Meaning::Plain,
            (Some(decoder), false) if self.keeps_stored_values => Meaning::StoredText(decoder),
            (Some(decoder), is_json) => Meaning::Text { decoder, is_json },
        }
    }

    fn but(&self, its_rows: &str) -> String {
        let Column { name, r#type, charset, .. } = &self.column;
        let charset = if self.decoder.is_some() { format!(" in {charset}") } else { String::new() };
        format!("its schema has the column {name:?} as {type:.80}{charset}, but its rows {its_rows}")
    }

    /// Older servers call utf8mb3 utf8.
    fn may_have_charset(&self, logged: &str) -> bool {
        match (self.column.charset.as_str(), logged) {
            _ if !is_text(&self.column.data_type) && self.members.is_empty() => logged == "binary",
            ("", _) | ("utf8" | "utf8mb3", "utf8" | "utf8mb3") => true,
            (own, _) => own == logged,
        }
    }

    /// A label that is no text in its character set has no one spelling, and so agrees with any.
    fn other_label(&self, logged: &[Vec<u8>]) -> Option<String> {
        if logged.len() != self.members.len() {
            return Some(format!("have {} labels", logged.len()));
        }
        logged.iter().zip(&*self.members).find_map(|(bytes, own)| {
            let label = match &self.decoder {
                Some(decoder) => decoder.decode_valid(bytes.into())?,
                None if self.column.charset == "binary" => binary_label(bytes).into(),
                None => return None,
            };
            (label != **own).then(|| format!("have the label {label:?} in the place of {own:?}"))
        })
    }

    fn other_shape(&self, stored: Stored, shape: usize) -> Option<String> {
        if matches!(stored, Stored::Vector { .. }) {
            return self.sizes.first().filter(|own| **own != shape).map(|_| format!("have {shape} dimensions"));
        }
        let own = self.column.data_type.replace("geomcollection", "geometrycollection");
        GEOMETRIES.get(shape).filter(|logged| **logged != own).map(|logged| format!("have a {logged}"))
    }

    /// `None` if a column of this type is not stored so.
    fn meaning(&self, stored: Stored) -> Option<Meaning> {
        let size = |index: usize, default: usize| self.sizes.get(index).copied().unwrap_or(default);
        let plain = |fits: bool| fits.then_some(Meaning::Plain);
        let integer = |fits: bool| fits.then_some(if self.column.unsigned { Meaning::Plain } else { Meaning::Signed });
        let members = |fits: bool| fits.then(|| self.members());
        let (text, vector) = (|| self.text(), || self.unless_stored(Meaning::Vector));
        match (self.column.data_type.as_str(), stored) {
            ("tinyint", Stored::Integer { bytes }) => integer(bytes == 1),
            ("smallint", Stored::Integer { bytes }) => integer(bytes == 2),
            ("mediumint", Stored::Integer { bytes }) => integer(bytes == 3),
            ("int", Stored::Integer { bytes }) => integer(bytes == 4),
            ("bigint", Stored::Integer { bytes }) => integer(bytes == 8),
            ("float", Stored::Float) | ("double", Stored::Double) | ("date", Stored::Date) => plain(true),
            ("year", Stored::Year) => Some(if size(0, 4) == 2 { Meaning::YearOfCentury } else { Meaning::Plain }),
            ("decimal", Stored::Decimal { precision, scale }) => plain((precision, scale) == (size(0, 10), size(1, 0))),
            ("bit", Stored::Bit { bits }) => plain(bits == size(0, 1) && bits <= 64),
            ("time", Stored::Time { digits })
            | ("datetime", Stored::DateTime { digits })
            | ("timestamp", Stored::Timestamp { digits }) => {
                let declared = u32::try_from(size(0, 0)).ok().filter(|declared| *declared <= 6)?;
                digits.is_none_or(|digits| digits == declared).then_some(Meaning::Digits(declared))
            }
            ("enum", Stored::Enum { bytes }) => members(bytes == if self.members.len() < 256 { 1 } else { 2 }),
            ("set", Stored::Set { bytes }) => {
                let needed = self.members.len().div_ceil(8);
                members(bytes == if needed > 4 { 8 } else { needed })
            }
            ("char", Stored::Char { bytes }) | ("varchar", Stored::VarChar { bytes, .. }) => {
                let fits = |decoder: &Arc<CharsetDecoder>| size(0, 1).checked_mul(decoder.most_bytes()) == Some(bytes);
                self.decoder.as_ref().is_none_or(fits).then(text)
            }
            ("xmltype", Stored::Blob { .. }) => Some(text()),
            (name, Stored::Blob { length_bytes, .. }) => {
                let size = ["tiny", "", "medium", "long"].get(length_bytes.checked_sub(1)?)?;
                matches!(name.strip_prefix(size)?, "text" | "blob").then(text)
            }
            ("binary", Stored::Char { bytes }) | ("varbinary", Stored::VarChar { bytes, .. }) => {
                plain(bytes == size(0, 1))
            }
            ("json", Stored::Json { .. }) => plain(true),
            ("vector", Stored::VarChar { bytes, .. }) => (size(0, bytes / 4) == bytes / 4).then(vector),
            ("vector", Stored::Vector { .. }) => Some(vector()),
            ("uuid", Stored::Char { bytes: 16 }) => Some(Meaning::Uuid),
            ("inet4", Stored::Char { bytes: 4 }) => Some(Meaning::Inet4),
            ("inet6", Stored::Char { bytes: 16 }) => Some(Meaning::Inet6),
            (name, Stored::Geometry { .. }) => is_geometry(name).then(|| self.unless_stored(Meaning::Plain)),
            _ => None,
        }
    }
}

fn is_text(data_type: &str) -> bool {
    data_type.ends_with("char") || data_type.ends_with("text") || data_type == "xmltype"
}

pub(super) fn is_geometry(data_type: &str) -> bool {
    ["geom", "point", "linestring", "polygon"].iter().any(|part| data_type.contains(part))
}
