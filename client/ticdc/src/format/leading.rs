//! Deciding whether a CSV row has a commit-ts and an is-update flag before its columns.
//!
//! No file without a header says so. The width of a row does not settle it either, since a row lacks the virtual
//! columns, and one that is older than its table lacks the added ones. So each reading is tried against the table's
//! columns. A row that fits several is never read by a guess, and what other tables have does not count.

use super::{
    Dialect, Expected, Kind, Settings, Sniffed,
    csv::{Csv, NAME_FIELDS, Span},
    field::is_decimal,
    integer,
};
use crate::{
    commit_ts::HOUR,
    error::{Error, ErrorKind, Result},
    schema::Column,
};

/// Commit timestamps passed this in 1978.
const REAL_TIMESTAMPS: u64 = 1 << 56;
const YEAR: u64 = 365 * 24 * HOUR;
/// The rows that begin within so many bytes may decide for a first row that fits several readings.
const SEARCHED_BYTES: usize = 1 << 20;

/// No commit-ts in a folder of this version is lower. A replay may lie below the version itself.
pub(super) fn lowest_commit_ts(version: u64) -> u64 {
    version.min(REAL_TIMESTAMPS)
}

/// Which fields come before the columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Reading {
    stamp: bool,
    flag: bool,
}

/// A row's fields after the names.
struct Line<'a> {
    csv: &'a Csv,
    text: &'a [u8],
    spans: &'a [Span],
}

/// Completes the dialect of a file whose rows begin `text`, and whose first row is whole there.
///
/// All rows of a file were written with the same options, so each one narrows the readings down. If several are left,
/// the lane's other files decide, and then the configuration.
pub(super) fn leading_fields(
    csv: Csv,
    text: &[u8],
    is_all: bool,
    expected: &Expected,
    settings: &Settings,
) -> Result<Sniffed> {
    let (mut spans, mut start, mut left) = (Vec::new(), 0, Vec::new());
    while left.len() != 1 && start < SEARCHED_BYTES {
        let text = &text[start..];
        let bytes = match csv.split(text, settings.terminator(), &mut spans) {
            Ok(Some(bytes)) => bytes,
            Ok(None) if !is_all => return Ok(Sniffed::TooShort),
            // The reader reports any damage when its turn comes.
            _ => break,
        };
        let line = Line { csv: &csv, text, spans: spans.get(NAME_FIELDS..).unwrap_or_default() };
        let Some(readings) = line.readings(expected, settings) else { return Ok(Sniffed::NeedsSchemas) };
        if start == 0 {
            line.check_width(&readings, expected, settings)?;
            left = readings;
        } else if left.iter().any(|reading| readings.contains(reading)) {
            left.retain(|reading| readings.contains(reading));
        }
        start += bytes;
    }
    let configured = settings.config.as_ref().map(|config| config.sink.csv.include_commit_ts);
    prefer(&mut left, |reading| Some(reading.stamp) == expected.is_stamped.or(configured));
    match left[..] {
        [Reading { stamp, flag }] => {
            Ok(Sniffed::Sure(Dialect::Csv(Csv { is_stamped: stamp, flags_updates: flag, ..csv })))
        }
        _ => Err(ErrorKind::AmbiguousRow.into()),
    }
}

/// Keeps the wanted readings, unless there is none.
fn prefer(readings: &mut Vec<Reading>, is_wanted: impl Fn(&Reading) -> bool) {
    if readings.iter().any(&is_wanted) {
        readings.retain(is_wanted);
    }
}

impl Line<'_> {
    fn bare(&self, index: usize) -> Option<&[u8]> {
        self.spans.get(index).filter(|span| !span.is_quoted).map(|span| &self.text[span.bytes.clone()])
    }

    fn values(&self, reading: Reading) -> &[Span] {
        self.spans.get(usize::from(reading.stamp) + usize::from(reading.flag)..).unwrap_or_default()
    }

    fn check_width(&self, readings: &[Reading], expected: &Expected, settings: &Settings) -> Result<()> {
        let (fields, columns) = (self.spans.len(), expected.columns.map_or(self.spans.len(), <[_]>::len));
        if settings.config.as_ref().is_some_and(|config| config.sink.csv.output_handle_key) && fields > columns + 2 {
            return Err(Error::invalid("the option output-handle-key is not supported; turn it off"));
        }
        if readings.is_empty() {
            return Err(Error::invalid(format!(
                "the row has the wrong width: {fields} fields after the names, where its schema file gives {columns} columns"
            )));
        }
        Ok(())
    }

    /// The readings that this row allows. It is `None` if that depends on [`Expected::schemas`], which are not given.
    fn readings(&self, expected: &Expected, settings: &Settings) -> Option<Vec<Reading>> {
        let first = self.bare(0).and_then(integer);
        let may_be_stamp = first.is_some_and(|number| number >= lowest_commit_ts(expected.version));
        let recent =
            REAL_TIMESTAMPS.max(expected.version.saturating_sub(YEAR))..expected.checkpoint.saturating_add(YEAR);
        let looks_like_stamp = first.is_some_and(|number| recent.contains(&number));
        let most = expected.columns.map_or(self.spans.len(), <[_]>::len);

        let all = [false, true].map(|stamp| [false, true].map(|flag| Reading { stamp, flag }));
        let mut readings = all.concat();
        readings.retain(|&reading @ Reading { stamp, flag }| {
            let is_flag = matches!(self.bare(stamp.into()), Some(b"true" | b"false"));
            let fits_flag = flag == is_flag || (!flag && self.csv.quote.is_none());
            (may_be_stamp || !stamp) && fits_flag && (1..=most).contains(&self.values(reading).len())
        });
        let configured = settings.config.as_ref().map(|config| config.sink.csv.output_old_value);
        prefer(&mut readings, |reading| Some(reading.flag) == configured);
        let Some(columns) = expected.columns else {
            // Such a row is only looked at, to learn whether it lies above the checkpoint.
            prefer(&mut readings, |reading| reading.stamp && looks_like_stamp);
            return Some(readings);
        };
        if readings.len() > 1 {
            let schemas = expected.schemas.as_ref()?;
            let shapes = || schemas.older.iter().map(Vec::as_slice).chain([columns]);
            prefer(&mut readings, |reading| shapes().any(|shape| self.fits(*reading, shape)));
            // A row with all columns is the rule. But a short row whose commit-ts fills the gap looks just like one.
            let is_whole = |reading: &Reading| self.values(*reading).len() + schemas.virtual_columns == columns.len();
            if readings.iter().any(is_whole) {
                let may_hide_stamp = looks_like_stamp && !readings.iter().any(|one| one.stamp && is_whole(one));
                readings.retain(|reading| is_whole(reading) || (reading.stamp && may_hide_stamp));
            }
        }
        Some(readings)
    }

    /// Whether the values can be those of some of these columns, in their order.
    fn fits(&self, reading: Reading, columns: &[Column]) -> bool {
        let mut columns = columns.iter();
        self.values(reading).iter().all(|span| columns.any(|column| self.may_be_of(column, span)))
    }

    fn may_be_of(&self, column: &Column, span: &Span) -> bool {
        let (bare_type, text) = (column.bare_type(), String::from_utf8_lossy(&self.text[span.bytes.clone()]));
        match Kind::of(&bare_type, None) {
            kind if span.is_quoted => !kind.is_bare(),
            // It may stand for NULL.
            _ if !is_decimal(&text) => true,
            Kind::Integer if matches!(&*bare_type, "BIGINT" | "BIT") => Kind::Integer.number(&text).is_some(),
            Kind::Integer => text.parse::<i32>().is_ok() || text.parse::<u32>().is_ok(),
            Kind::Float | Kind::Double | Kind::Decimal => true,
            Kind::Date | Kind::Time => false,
            Kind::Enum | Kind::Set | Kind::Binary(_) | Kind::Text => self.csv.quote.is_none(),
        }
    }
}
