//! The formats of data files, and their options.

mod canal;
mod config;
mod csv;
mod field;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod leading;
mod message;
mod reader;
mod settings;
mod sniff;
#[cfg(test)]
mod tests;

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use ddlgate_change::{Image, Table, excerpt, same_name};

use crate::error::{Error, Result};

pub use config::ChangefeedConfig;
pub use field::{Field, Kind};
pub use message::{Message, RowMessage};
pub(crate) use reader::RECORD_BYTES;
pub use reader::{Input, Reader};
pub use settings::Settings;
pub(crate) use sniff::{Expected, Schemas, Sniffed, sniff};

/// Equal for two copies of a change, whatever their commit-ts. It means nothing outside this process.
pub type Fingerprint = u128;

/// How a data file is written. That changes within a lane if the changefeed's options do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Dialect {
    /// CSV, with its delimiter, its quote and the fields that come before the columns.
    Csv(csv::Csv),
    /// canal-json.
    CanalJson {
        /// Whether `enable-tidb-extension` was on.
        is_stamped: bool,
    },
}

/// Which field of a record goes to which column of the target.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The table that every record must name.
    pub table: Table,
    /// The fields that a record has, in order.
    pub fields: Vec<Field>,
    /// A row before its fields are put in.
    pub template: Image<'static>,
}

/// What the text at a place in a file begins with.
#[derive(Debug, PartialEq, Eq)]
enum Found {
    /// Of this many bytes, with its terminator. Without a commit-ts, canal-json gives the first one of the millisecond
    /// in which the row was
    /// committed, and CSV gives 0.
    Record { bytes: usize, commit_ts: u64 },
    /// A blank line or a header.
    Filler { bytes: usize },
    /// A record that goes on past the text.
    Unfinished { commit_ts: Option<u64> },
}

impl Dialect {
    /// Whether its rows have their exact commit-ts.
    pub fn is_stamped(&self) -> bool {
        match self {
            Self::Csv(csv) => csv.is_stamped,
            Self::CanalJson { is_stamped } => *is_stamped,
        }
    }

    /// Whether its rows do not say when they were committed, so that only whole files can be applied.
    pub fn goes_by_files(&self) -> bool {
        matches!(self, Self::Csv(csv) if !csv.is_stamped)
    }

    /// A header names the columns that the changefeed selects.
    pub fn narrow(&self, layout: &Layout) -> Result<Option<Layout>> {
        let Self::Csv(csv::Csv { header: Some(header), delimiter, .. }) = self else { return Ok(None) };
        let names: Vec<&str> = layout.fields.iter().map(|field| field.name.as_str()).collect();
        if *header == names.join(delimiter) {
            return Ok(None);
        }
        let field = |name: &str| {
            let found = layout.fields.iter().find(|field| same_name(&field.name, name)).cloned();
            found.ok_or_else(|| {
                Error::invalid(format!("the header names the column {}, which the table lacks", excerpt(name.as_ref())))
            })
        };
        Ok(Some(Layout {
            fields: header.split(delimiter.as_str()).map(field).collect::<Result<_>>()?,
            ..layout.clone()
        }))
    }
}

impl Layout {
    fn check_names(&self, database: &[u8], name: &[u8]) -> Result<()> {
        let is =
            |found: &[u8], name: &str| found == name.as_bytes() || same_name(&String::from_utf8_lossy(found), name);
        if is(database, &self.table.database) && is(name, &self.table.name) {
            return Ok(());
        }
        Err(Error::invalid(format!(
            "the row is of table {} in {}, not of {}",
            excerpt(name),
            excerpt(database),
            self.table
        )))
    }
}

/// The length of the terminator with which the text begins. Every kind of line break is one, unless TiCDC has another.
fn terminator_at(text: &[u8], custom: Option<&str>) -> Option<usize> {
    match (custom, text) {
        (Some(custom), _) => text.starts_with(custom.as_bytes()).then_some(custom.len()),
        (None, [b'\r', b'\n', ..]) => Some(2),
        (None, [b'\r' | b'\n', ..]) => Some(1),
        _ => None,
    }
}

/// The length of the first line, without and with its terminator.
fn first_line(text: &[u8], custom: Option<&str>) -> Option<(usize, usize)> {
    let end = match custom {
        Some(custom) => memchr::memmem::find(text, custom.as_bytes()),
        None => memchr::memchr2(b'\r', b'\n', text),
    }?;
    Some((end, end + terminator_at(&text[end..], custom)?))
}

fn fingerprint(value: impl Hash) -> Fingerprint {
    let half = |salt: u8| u128::from(BuildHasherDefault::<DefaultHasher>::new().hash_one((salt, &value)));
    half(0) << 64 | half(1)
}

fn integer(text: &[u8]) -> Option<u64> {
    str::from_utf8(text).ok().filter(|text| !text.starts_with('+'))?.parse().ok()
}
