//! Working a lane's dialect out from the beginning of a file.

use ddlgate_change::{Table, excerpt, same_name};

use super::{
    Dialect, Settings, canal,
    csv::{Csv, HEADER_START, NAME_FIELDS},
    first_line,
    leading::leading_fields,
};
use crate::{
    error::{Error, Result},
    layout::Format,
    schema::Column,
};

/// What is known about a lane beforehand.
pub struct Expected<'a> {
    pub format: Format,
    pub table: &'a Table,
    pub version: u64,
    pub checkpoint: u64,
    /// Those of its schema file, which lists virtual columns too. Rows leave them out. `None` without that file.
    pub columns: Option<&'a [Column]>,
    /// `None` until [`Sniffed::NeedsSchemas`] has asked for it.
    pub schemas: Option<Schemas>,
    /// As in the lane's other files. It only settles what the file leaves open, since the option may have changed.
    pub is_stamped: Option<bool>,
}

/// What is looked up only for a row that needs it.
#[derive(Default)]
pub(crate) struct Schemas {
    /// How many of the lane's columns are virtual.
    pub virtual_columns: usize,
    /// The columns of the table's older shapes, in which a row may have been written.
    pub older: Vec<Vec<Column>>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Sniffed {
    Sure(Dialect),
    /// More of the file is needed.
    TooShort,
    /// The file has no record.
    Empty,
    NeedsSchemas,
}

/// `is_all` tells whether the text is the whole file.
pub fn sniff(text: &[u8], is_all: bool, expected: &Expected, settings: &Settings) -> Result<Sniffed> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
    Ok(match expected.format {
        _ if text.is_empty() && is_all => Sniffed::Empty,
        Format::Csv => sniff_csv(text, is_all, expected, settings)?,
        Format::CanalJson => match first_line(text, settings.terminator()).or(is_all.then_some((text.len(), 0))) {
            Some((end, _)) => {
                Sniffed::Sure(Dialect::CanalJson { is_stamped: canal::commit_ts(&text[..end])?.is_some() })
            }
            None => Sniffed::TooShort,
        },
    })
}

fn sniff_csv(mut text: &[u8], is_all: bool, expected: &Expected, settings: &Settings) -> Result<Sniffed> {
    let mut header = None;
    if text.starts_with(HEADER_START.as_bytes()) {
        let Some((end, next)) = first_line(text, settings.terminator()) else { return Ok(Sniffed::TooShort) };
        header =
            Some(Csv::from_header(&text[..end]).ok_or_else(|| Error::invalid("the header is not one of TiCDC's"))?);
        text = text[next..].trim_ascii_start();
        if text.is_empty() && is_all {
            return Ok(Sniffed::Empty);
        }
    }
    if first_line(text, settings.terminator()).is_none() {
        return Ok(Sniffed::TooShort);
    }
    let quote = text.first().copied().filter(|first| !b"IUD".contains(first));
    let after_operation = text.get(if quote.is_some() { 3 } else { 1 }..).unwrap_or_default();
    let (mut spans, mut is_too_short) = (Vec::new(), false);
    // Only the right delimiter puts the table's name in the second field, and its database's in the third.
    for delimiter in (1..=3).filter_map(|length| str::from_utf8(after_operation.get(..length)?).ok()) {
        let csv = Csv { delimiter: delimiter.into(), quote, ..Csv::default() };
        let split = csv.split(text, settings.terminator(), &mut spans);
        let is = |index: usize, name: &str| {
            spans.get(index).is_some_and(|span| same_name(&String::from_utf8_lossy(&csv.text(text, span)), name))
        };
        match (is(1, &expected.table.name) && is(2, &expected.table.database), header.clone()) {
            (false, _) => is_too_short |= spans.len() < NAME_FIELDS && matches!(split, Ok(None)) && !is_all,
            (true, _) if split?.is_none() => return Ok(Sniffed::TooShort),
            (true, Some(header)) => {
                return Ok(Sniffed::Sure(Dialect::Csv(Csv { quote, width: spans.len(), ..header })));
            }
            (true, None) => return leading_fields(Csv { width: spans.len(), ..csv }, text, is_all, expected, settings),
        }
    }
    if is_too_short && text.len() < 4096 {
        return Ok(Sniffed::TooShort);
    }
    Err(Error::invalid(format!("the line {} does not begin as a CSV row of {} does", excerpt(text), expected.table)))
}
