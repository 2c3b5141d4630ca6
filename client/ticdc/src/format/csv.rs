//! TiCDC's CSV. A library would not say whether a field had quotes, nor take a delimiter of several characters.

use std::{borrow::Cow, ops::Range};

use ddlgate_change::{Image, RowChange, Value, excerpt};

use super::{Field, Fingerprint, Found, Kind, Layout, Settings, fingerprint, first_line, integer, terminator_at};
use crate::error::{Error, GIVE_CONFIG, Result};

pub(super) const HEADER_START: &str = "ticdc-meta$operation";
/// The operation, the table and the database.
pub(super) const NAME_FIELDS: usize = 3;
/// Far above any table's columns, so that a line of delimiters takes no more memory than its text.
const MOST_FIELDS: usize = 1 << 16;

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Csv {
    pub delimiter: String,
    /// Without one, text has backslash escapes.
    pub quote: Option<u8>,
    pub is_stamped: bool,
    pub flags_updates: bool,
    /// The names of the columns in the header, with delimiters between them.
    pub header: Option<String>,
    /// How many fields the record had from which all this was worked out.
    pub width: usize,
}

/// A field within its record.
#[derive(Debug, Clone, Default)]
pub(super) struct Span {
    /// Without its quotes.
    pub bytes: Range<usize>,
    pub is_quoted: bool,
    has_escapes: bool,
    /// The delimiter after it could also begin a character later, as in `a|||b`.
    may_be_longer: bool,
}

/// The fields of a record.
#[derive(Debug, Default)]
pub(super) struct Fields {
    pub spans: Vec<Span>,
    /// With `output-old-value` an update is two lines, a delete and an insert, which count as one record. These are the
    /// fields of the second line. They are empty for any other record.
    pub new_row: Vec<Span>,
}

impl Csv {
    pub(super) fn find(&self, text: &[u8], terminator: Option<&str>, fields: &mut Fields) -> Result<Found> {
        let Fields { spans, new_row } = fields;
        new_row.clear();
        let found = self.find_line(text, terminator, spans)?;
        let Found::Record { bytes, commit_ts } = found else { return Ok(found) };
        if !self.is_half(b"D", text, spans) {
            return Ok(found);
        }
        match self.find_line(&text[bytes..], terminator, new_row) {
            Ok(Found::Unfinished { .. }) => Ok(Found::Unfinished { commit_ts: Some(commit_ts) }),
            Ok(Found::Record { bytes: more, commit_ts: own })
                if own == commit_ts && self.is_half(b"I", &text[bytes..], new_row) =>
            {
                new_row.iter_mut().for_each(|span| span.bytes = span.bytes.start + bytes..span.bytes.end + bytes);
                Ok(Found::Record { bytes: bytes + more, commit_ts })
            }
            // The next line is a record of its own, and any damage in it is reported when its turn comes.
            _ => {
                new_row.clear();
                Ok(found)
            }
        }
    }

    /// Whether a line has this operation, and is flagged as a half of an update.
    fn is_half(&self, operation: &[u8], line: &[u8], spans: &[Span]) -> bool {
        let has = |index: usize, text: &[u8]| spans.get(index).is_some_and(|span| line[span.bytes.clone()] == *text);
        self.flags_updates && has(0, operation) && has(self.leading() - 1, b"true")
    }

    fn find_line(&self, text: &[u8], terminator: Option<&str>, spans: &mut Vec<Span>) -> Result<Found> {
        if let Some(bytes) = terminator_at(text, terminator) {
            return Ok(Found::Filler { bytes });
        }
        if text.starts_with(HEADER_START.as_bytes()) {
            let Some((end, bytes)) = first_line(text, terminator) else {
                return Ok(Found::Unfinished { commit_ts: None });
            };
            return match Self::from_header(&text[..end]).map(|other| Self {
                quote: self.quote,
                width: self.width,
                ..other
            }) {
                Some(other) if other == *self => Ok(Found::Filler { bytes }),
                _ => Err(Error::invalid("the header differs from that of the file before")),
            };
        }
        let bytes = self.split(text, terminator, spans)?;
        let stamp = spans.get(NAME_FIELDS).filter(|span| !span.is_quoted).map(|span| &text[span.bytes.clone()]);
        let commit_ts = if self.is_stamped { stamp.and_then(integer).filter(|ts| *ts > 0) } else { Some(0) };
        match (bytes, commit_ts) {
            (None, commit_ts) => Ok(Found::Unfinished { commit_ts }),
            (Some(bytes), Some(commit_ts)) => Ok(Found::Record { bytes, commit_ts }),
            (Some(_), None) => {
                Err(Error::invalid(format!("the line {} has no commit-ts in its fourth field", excerpt(text))))
            }
        }
    }

    /// All but the quote and the width.
    pub(super) fn from_header(line: &[u8]) -> Option<Self> {
        let rest = str::from_utf8(line).ok()?.strip_prefix(HEADER_START)?;
        let delimiter = rest.split_once("ticdc-meta$table").filter(|(delimiter, _)| !delimiter.is_empty())?.0;
        let mut rest = rest.strip_prefix(delimiter)?;
        let mut has = |name: &str| {
            let after = rest.strip_prefix("ticdc-meta$").and_then(|rest| rest.strip_prefix(name));
            after.and_then(|rest| rest.strip_prefix(delimiter)).map(|after| rest = after).is_some()
        };
        (has("table") && has("schema")).then_some(())?;
        let (is_stamped, flags_updates) = (has("commit-ts"), has("is-update"));
        Some(Self {
            delimiter: delimiter.into(),
            is_stamped,
            flags_updates,
            header: Some(rest.into()),
            ..Self::default()
        })
    }

    /// Gives the record's length, or `None` if the text ends first. `spans` gets the fields that are whole.
    pub(super) fn split(&self, text: &[u8], terminator: Option<&str>, spans: &mut Vec<Span>) -> Result<Option<usize>> {
        let delimiter = self.delimiter.as_bytes();
        spans.clear();
        let mut at = 0;
        while spans.len() < MOST_FIELDS {
            let field = match self.quote.filter(|quote| text.get(at) == Some(quote)) {
                Some(quote) => quoted_field(text, at + 1, quote),
                None => self.bare_field(text, at, terminator),
            };
            let Some(mut span) = field else { return Ok(None) };
            at = span.bytes.end + usize::from(span.is_quoted);
            let rest = &text[at..];
            if let Some(bytes) = terminator_at(rest, terminator) {
                spans.push(span);
                return Ok(Some(at + bytes));
            }
            if !rest.starts_with(delimiter) {
                if delimiter.starts_with(rest) || terminator.is_some_and(|text| text.as_bytes().starts_with(rest)) {
                    return Ok(None);
                }
                let (field, rest) = (spans.len() + 1, excerpt(rest));
                return Err(Error::invalid(format!(
                    "field {field} is followed by {rest}, and not by the delimiter or the terminator"
                )));
            }
            span.may_be_longer = self.quote.is_none()
                && (1..delimiter.len()).any(|shift| rest[shift..].starts_with(delimiter))
                && !rest[delimiter.len()..].starts_with(delimiter);
            spans.push(span);
            at += delimiter.len();
        }
        Err(Error::invalid(format!("the line has over {MOST_FIELDS} fields")))
    }

    fn bare_field(&self, text: &[u8], start: usize, terminator: Option<&str>) -> Option<Span> {
        let (delimiter, mut at, mut has_escapes) = (self.delimiter.as_bytes(), start, false);
        loop {
            let byte = *text.get(at)?;
            let is_delimiter = byte == delimiter[0] && text[at..].starts_with(delimiter);
            if is_delimiter || terminator_at(&text[at..], terminator).is_some() {
                return Some(Span { bytes: start..at, has_escapes, ..Span::default() });
            }
            let is_escape = byte == b'\\' && self.quote.is_none();
            has_escapes |= is_escape;
            at += 1 + usize::from(is_escape);
        }
    }

    pub(super) fn text<'a>(&self, record: &'a [u8], span: &Span) -> Cow<'a, [u8]> {
        let mut rest = &record[span.bytes.clone()];
        if !span.has_escapes {
            return rest.into();
        }
        // TiCDC escapes the delimiter byte by byte, and writes each byte as a character.
        let escaped: String = self.delimiter.bytes().flat_map(|byte| ['\\', char::from(byte)]).collect();
        let mut text = Vec::with_capacity(rest.len());
        while let Some(at) = memchr::memchr(self.quote.unwrap_or(b'\\'), rest) {
            text.extend(&rest[..at]);
            let (meant, length): (&[u8], _) = match (self.quote, &rest[at + 1..]) {
                (None, [b'n', ..]) => (b"\n", 2),
                (None, [b'r', ..]) => (b"\r", 2),
                (None, _) if rest[at..].starts_with(escaped.as_bytes()) => (self.delimiter.as_bytes(), escaped.len()),
                (_, after) => (&after[..1], 2),
            };
            text.extend(meant);
            rest = &rest[at + length..];
        }
        text.extend(rest);
        text.into()
    }

    /// How many fields come before the columns.
    pub(super) fn leading(&self) -> usize {
        NAME_FIELDS + usize::from(self.is_stamped) + usize::from(self.flags_updates)
    }

    pub(super) fn fingerprint(&self, record: &[u8], fields: &Fields) -> Fingerprint {
        let lines = [&fields.spans, &fields.new_row].into_iter();
        let spans = lines.flat_map(|spans| spans.iter().take(1).chain(spans.iter().skip(self.leading())));
        fingerprint(spans.map(|span| (span.is_quoted, &record[span.bytes.clone()])).collect::<Vec<_>>())
    }

    pub(super) fn decode(
        &self,
        record: &[u8],
        fields: &Fields,
        layout: &Layout,
        settings: &Settings,
    ) -> Result<RowChange<'static>> {
        let row = self.row(record, &fields.spans, layout, settings)?;
        let (before, after) = match &*self.text(record, &fields.spans[0]) {
            b"I" => (None, Some(row)),
            b"U" => (Some(vec![None; row.len()]), Some(row)),
            b"D" if fields.new_row.is_empty() => (Some(row), None),
            b"D" => {
                let new_row = self.row(record, &fields.new_row, layout, settings);
                (Some(row), Some(new_row.map_err(|error| error.at("the update's second line"))?))
            }
            other => return Err(Error::invalid(format!("the operation {} is none of I, U and D", excerpt(other)))),
        };
        Ok(RowChange { before, after })
    }

    fn row(&self, record: &[u8], spans: &[Span], layout: &Layout, settings: &Settings) -> Result<Image<'static>> {
        let leading = self.leading();
        if spans.len() != leading + layout.fields.len() {
            let (found, expected) = (spans.len().saturating_sub(leading), layout.fields.len());
            return Err(Error::invalid(format!(
                "the row has the wrong width: {found} columns, where its schema file gives {expected}"
            )));
        }
        let text = |index: usize| self.text(record, &spans[index]);

        layout.check_names(&text(2), &text(1))?;
        match self.flags_updates.then(|| text(leading - 1)).as_deref() {
            Some(b"true" | b"false") | None => {}
            Some(other) => {
                return Err(Error::invalid(format!(
                    "its is-update field, {}, is neither true nor false",
                    excerpt(other)
                )));
            }
        }
        let mut row = layout.template.clone();
        for (field, span) in layout.fields.iter().zip(&spans[leading..]) {
            if let Some(slot) = field.slot {
                row[slot] = Some(self.value(field, record, span, settings)?);
            }
        }
        Ok(row)
    }

    fn value(&self, field: &Field, record: &[u8], span: &Span, settings: &Settings) -> Result<Value<'static>> {
        let raw = &record[span.bytes.clone()];
        if !span.is_quoted && settings.is_null(field, raw, self.quote.is_some())? {
            return Ok(Value::Null);
        }
        if span.may_be_longer && field.kind == Kind::Text {
            let name = &field.name;
            return Err(Error::invalid(format!(
                "the end of column {name:?} is unclear, since a value has a part of the delimiter"
            )));
        }
        if span.is_quoted && field.kind.is_bare() {
            return Err(field.unfit(raw, "a number without quotes"));
        }
        let needs_quotes = self.quote.is_some() && !field.kind.is_bare() && field.kind != Kind::Decimal;
        if !span.is_quoted && (needs_quotes || raw == b"\\N") {
            return Err(field.unfit(raw, &format!("valid; if it is the option null, {GIVE_CONFIG}")));
        }
        let text = self.text(record, span);
        match field.kind {
            Kind::Binary(_) => settings.decode_binary(field, &text).map(|bytes| Value::Binary(bytes.into())),
            _ if span.is_quoted || settings.config.is_some() => field.value(&text),
            _ => field
                .value(&text)
                .map_err(|unfit| Error::invalid(format!("{unfit}; if it is the option null, {GIVE_CONFIG}"))),
        }
    }
}

fn quoted_field(text: &[u8], start: usize, quote: u8) -> Option<Span> {
    let (mut at, mut has_escapes) = (start, false);
    loop {
        at += memchr::memchr(quote, &text[at..])?;
        if *text.get(at + 1)? != quote {
            return Some(Span { bytes: start..at, is_quoted: true, has_escapes, may_be_longer: false });
        }
        (at, has_escapes) = (at + 2, true);
    }
}
