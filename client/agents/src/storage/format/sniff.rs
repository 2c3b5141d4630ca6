//! Working a lane's dialect out from the first record of a file.

use ddlgate_client::Table;

use super::{
    Dialect, Settings, canal,
    csv::{Csv, HEADER_START, NAME_FIELDS, Span},
    first_line, integer,
    settings::GIVE_CONFIG,
};
use crate::storage::{
    directory::Format,
    names::{qualified, same},
    trouble::{Result, excerpt, held},
};

/// Commit timestamps passed this in 1978.
const REAL_TIMESTAMPS: u64 = 1 << 56;
/// A year, as a difference of commit timestamps.
const YEAR: u64 = (365 * 86_400_000) << 18;

/// No commit-ts in a folder of this version is lower. A replay may lie below the version itself.
pub(super) fn lowest_commit_ts(version: u64) -> u64 {
    version.min(REAL_TIMESTAMPS)
}

/// What is known about a lane beforehand.
pub(in crate::storage) struct Expected<'a> {
    pub format: Format,
    pub table: &'a Table,
    pub version: u64,
    pub checkpoint: u64,
    /// Those of its schema file, which lists virtual columns too. Rows leave them out. `None` without that file.
    pub columns: Option<usize>,
    pub virtual_columns: Option<usize>,
    /// It is known that no column of the table can hold a number as large as a commit-ts.
    pub has_only_small_numbers: bool,
    /// As in the lane's earlier files. It only settles what the file leaves open, since the option may have changed.
    pub is_stamped: Option<bool>,
}

#[derive(Debug, PartialEq, Eq)]
pub(in crate::storage) enum Sniffed {
    Sure(Dialect),
    /// The text ends before its first record does.
    TooShort,
    /// The file has no record.
    Empty,
    NeedsVirtualColumns,
}

/// `is_all` tells whether the text is the whole file.
pub(in crate::storage) fn sniff(
    text: &[u8],
    is_all: bool,
    expected: &Expected,
    settings: &Settings,
) -> Result<Sniffed> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).trim_ascii_start();
    let sniffed = match expected.format {
        _ if text.is_empty() && is_all => Sniffed::Empty,
        Format::Csv => sniff_csv(text, is_all, expected, settings)?,
        Format::CanalJson => match first_line(text, settings.terminator()).or(is_all.then_some((text.len(), 0))) {
            Some((end, _)) => {
                Sniffed::Sure(Dialect::CanalJson { is_stamped: canal::commit_ts(&text[..end])?.is_some() })
            }
            None => Sniffed::TooShort,
        },
    };
    if let Sniffed::Sure(dialect) = &sniffed {
        settings.is_stamped.set(settings.is_stamped.get().or(Some(dialect.is_stamped())));
    }
    Ok(sniffed)
}

fn sniff_csv(mut text: &[u8], is_all: bool, expected: &Expected, settings: &Settings) -> Result<Sniffed> {
    let mut header = None;
    if text.starts_with(HEADER_START.as_bytes()) {
        let Some((end, next)) = first_line(text, settings.terminator()) else { return Ok(Sniffed::TooShort) };
        header = Some(Csv::from_header(&text[..end]).ok_or_else(|| held!("the header is not one of TiCDC's"))?);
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
            spans.get(index).is_some_and(|span| same(&String::from_utf8_lossy(&csv.text(text, span)), name))
        };
        match (is(1, &expected.table.name) && is(2, &expected.table.database), header.clone()) {
            (false, _) => is_too_short |= spans.len() < NAME_FIELDS && matches!(split, Ok(None)) && !is_all,
            (true, _) if split?.is_none() => return Ok(Sniffed::TooShort),
            (true, Some(header)) => {
                return Ok(Sniffed::Sure(Dialect::Csv(Csv { quote, width: spans.len(), ..header })));
            }
            (true, None) => return leading_fields(csv, text, &spans[NAME_FIELDS..], expected, settings),
        }
    }
    if is_too_short && text.len() < 4096 {
        return Ok(Sniffed::TooShort);
    }
    Err(held!("the line {} does not begin as a CSV row of {} does", excerpt(text), qualified(expected.table)))
}

/// Decides whether the fields after the names begin with a commit-ts, an is-update flag, both, or a column.
fn leading_fields(csv: Csv, text: &[u8], spans: &[Span], expected: &Expected, settings: &Settings) -> Result<Sniffed> {
    let bare = |index: usize| spans.get(index).filter(|span| !span.is_quoted).map(|span| &text[span.bytes.clone()]);
    let is_flag = |index| matches!(bare(index), Some(b"true" | b"false"));
    let config = settings.config.as_ref().map(|config| &config.sink.csv);
    let columns = expected.columns.unwrap_or(spans.len());
    if config.is_some_and(|csv| csv.output_handle_key) && spans.len() > columns + 2 {
        return Err(held!("the option output-handle-key is not supported; turn it off"));
    }
    let hint = expected.is_stamped.or(config.map(|csv| csv.include_commit_ts)).or(settings.is_stamped.get());
    let first = bare(0).and_then(integer);
    let may_be_stamp = first.is_some_and(|ts| ts >= lowest_commit_ts(expected.version));
    let recent = REAL_TIMESTAMPS.max(expected.version)..expected.checkpoint.saturating_add(YEAR);
    let looks_like_stamp = first.is_some_and(|ts| recent.contains(&ts));

    let width = |&(stamp, flag): &(bool, bool)| spans.len().saturating_sub(usize::from(stamp) + usize::from(flag));
    let mut readings = vec![(false, false), (false, true), (true, false), (true, true)];
    readings.retain(|&(stamp, flag)| {
        let fits_flag = flag == is_flag(stamp.into()) || (!flag && csv.quote.is_none());
        (may_be_stamp || !stamp) && fits_flag && (1..=columns).contains(&width(&(stamp, flag)))
    });
    let mut prefer = |is_wanted: &dyn Fn(&(bool, bool)) -> bool| {
        if readings.iter().any(is_wanted) {
            readings.retain(is_wanted);
        }
        readings.len()
    };
    // Such a row may be a column short, if it is older than its table.
    let is_no_value = expected.has_only_small_numbers && csv.quote.is_some();
    prefer(&|(stamp, _)| {
        *stamp && looks_like_stamp && (is_no_value || hint == Some(true) || expected.columns.is_none())
    });
    prefer(&|(stamp, _)| Some(*stamp) == hint && expected.columns.is_none());
    if prefer(&|(_, flag)| Some(*flag) == config.map(|csv| csv.output_old_value)) > 1 {
        let Some(virtual_columns) = expected.virtual_columns else { return Ok(Sniffed::NeedsVirtualColumns) };
        prefer(&|reading| expected.columns.is_some() && width(reading) + virtual_columns == columns);
    }
    prefer(&|(stamp, _)| Some(*stamp) == hint);
    match readings[..] {
        [(is_stamped, flags_updates)] if is_stamped || !looks_like_stamp || hint == Some(false) => {
            Ok(Sniffed::Sure(Dialect::Csv(Csv { is_stamped, flags_updates, width: NAME_FIELDS + spans.len(), ..csv })))
        }
        [] => Err(held!(
            "the row has the wrong width: {} fields after the names, where its schema file gives {} columns",
            spans.len(),
            columns
        )),
        _ => Err(held!(
            "the row has the wrong width, or it is unclear whether it begins with the fields of include-commit-ts and \
             output-old-value; if it is right, {GIVE_CONFIG}"
        )),
    }
}
