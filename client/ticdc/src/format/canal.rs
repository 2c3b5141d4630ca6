//! canal-json: an object for each row.

use std::sync::LazyLock;

use ddlgate_change::{Image, JsonText, Members, RowChange, Value, excerpt, same_name};
use memchr::memmem::{Finder, FinderRev};
use serde::{Deserialize, de};

use super::{Field, Fingerprint, Found, Kind, Layout, first_line, integer};
use crate::{
    commit_ts::COUNTER_BITS,
    error::{Error, GIVE_CONFIG, Result},
};

/// No string can hold this, since its quotes would be escaped, and no column's value is an object.
const STAMP: &[u8] = br#""_tidb":{"commitTs":"#;
static STAMP_FINDER: LazyLock<FinderRev> = LazyLock::new(|| FinderRev::new(STAMP));
/// TiCDC writes the commit time right after the type, and before any name of a column.
static TIME_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#"","es":"#));
/// No row can hold this, since its values are strings.
static INSERT_FINDER: LazyLock<Finder> = LazyLock::new(|| Finder::new(br#""isDdl":false,"type":"INSERT""#));

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(borrow)]
    database: JsonText<'a>,
    #[serde(borrow)]
    table: JsonText<'a>,
    #[serde(borrow, rename = "type")]
    operation: JsonText<'a>,
    #[serde(borrow)]
    data: Option<Vec<Row<'a>>>,
    #[serde(borrow)]
    old: Option<Vec<Row<'a>>>,
    /// When the row was committed, in milliseconds.
    es: Option<u64>,
    #[serde(rename = "_tidb", default)]
    extension: Option<Extension>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Extension {
    commit_ts: Option<u64>,
    only_handle_key: bool,
    claim_check_location: Option<de::IgnoredAny>,
}

/// Names and values, in the order of the file.
type Row<'a> = Members<'a, Option<JsonText<'a>>>;

fn parse(line: &[u8]) -> Result<Message<'_>> {
    parse_as(line)
}

pub(super) fn parse_as<'a, T: Deserialize<'a>>(line: &'a [u8]) -> Result<T> {
    let text = str::from_utf8(line).map_err(|_| Error::invalid("the line is not UTF-8"))?;
    serde_json::from_str(text).map_err(|error| {
        let (cause, column) = (error.to_string(), error.column());
        let cause: String = cause.split(" at line ").next().unwrap_or_default().chars().take(200).collect();
        Error::invalid(format!("the line is damaged or half written, and no canal-json: {cause}, at byte {column}"))
    })
}

pub(super) fn commit_ts(line: &[u8]) -> Result<Option<u64>> {
    let after = STAMP_FINDER.rfind(line).map(|at| &line[at + STAMP.len()..]);
    let digits = after.and_then(|after| Some(&after[..memchr::memchr2(b'}', b',', after)?]));
    match digits.and_then(integer) {
        Some(commit_ts) => Ok(Some(commit_ts)),
        None => Ok(parse(line)?.extension.and_then(|extension| extension.commit_ts)),
    }
}

/// The first commit-ts of the millisecond in which the row was committed.
fn commit_time(line: &[u8]) -> Result<u64> {
    let after = TIME_FINDER.find(line).map(|at| &line[at + TIME_FINDER.needle().len()..]);
    let digits = after.and_then(|after| after.split_at_checked(memchr::memchr(b',', after)?));
    let milliseconds = match digits.filter(|(_, rest)| rest.starts_with(br#","ts":"#)) {
        Some((digits, _)) => integer(digits),
        None => parse(line)?.es,
    };
    let commit_time = milliseconds.and_then(|milliseconds| milliseconds.checked_mul(1 << COUNTER_BITS));
    commit_time.ok_or_else(|| Error::invalid("the row has neither _tidb.commitTs nor a commit time in es"))
}

/// A replayed row has another time of encoding, and may list its columns in another order.
pub(super) fn fingerprint(line: &[u8]) -> Result<Fingerprint> {
    let Message { operation, mut data, mut old, .. } = parse(line)?;
    data.iter_mut().chain(&mut old).flatten().for_each(|row| row.0.sort_unstable());
    Ok(super::fingerprint((operation, data, old)))
}

/// Whether the row has the layout's columns and no others.
pub(super) fn fits(line: &[u8], layout: &Layout) -> bool {
    let Ok(Message { operation, data: Some(rows), .. }) = parse(line) else { return false };
    let is_known = |name: &str| layout.fields.iter().any(|field| same_name(&field.name, name));
    rows.iter().all(|Members(values)| {
        values.iter().all(|(JsonText(name), _)| is_known(name))
            && (values.len() == layout.fields.len() || operation.0 == "DELETE")
    })
}

pub(super) fn is_plainly_an_insert(line: &[u8]) -> bool {
    INSERT_FINDER.find(line).is_some()
}

/// An object shows its own end, so the file's last needs no terminator.
pub(super) fn find(text: &[u8], terminator: Option<&str>, is_all: bool, is_stamped: bool) -> Result<Found> {
    let Some((end, bytes)) = first_line(text, terminator).or(is_all.then_some((text.len(), text.len()))) else {
        return Ok(Found::Unfinished { commit_ts: None });
    };
    if text[..end].trim_ascii().is_empty() {
        return Ok(Found::Filler { bytes });
    }
    let commit_ts =
        if is_stamped { commit_ts(&text[..end])?.filter(|ts| *ts > 0) } else { Some(commit_time(&text[..end])?) };
    let unstamped = || Error::invalid("the row has no _tidb.commitTs, though those before it have one");
    Ok(Found::Record { bytes, commit_ts: commit_ts.ok_or_else(unstamped)? })
}

pub(super) fn decode(line: &[u8], layout: &Layout, mut take: impl FnMut(RowChange<'static>)) -> Result<()> {
    let message = parse(line)?;
    layout.check_names(message.database.0.as_bytes(), message.table.0.as_bytes())?;
    let extension = message.extension.unwrap_or_default();
    if extension.only_handle_key || extension.claim_check_location.is_some() {
        return Err(Error::invalid("the row has only its key; turn off the changefeed's large-message-handle"));
    }
    let rows = message
        .data
        .filter(|rows| !rows.is_empty())
        .ok_or_else(|| Error::invalid("the line has no row in \"data\""))?;
    for (index, values) in rows.iter().enumerate() {
        let mut row = layout.template.clone();
        // A delete may have only its key.
        put(values, layout, &mut row, message.operation.0 != "DELETE")?;
        let old_values = message.old.as_ref().and_then(|old| old.get(index));
        let (before, after) = match (&*message.operation.0, old_values) {
            ("INSERT", _) => (None, Some(row)),
            ("DELETE", _) => (Some(row), None),
            ("UPDATE", None) => (Some(vec![None; row.len()]), Some(row)),
            ("UPDATE", Some(old_values)) => {
                // The old row may have only the columns that changed.
                let mut old_row = row.clone();
                put(old_values, layout, &mut old_row, false)?;
                (Some(old_row), Some(row))
            }
            (other, _) => {
                return Err(Error::invalid(format!(
                    "the type {} is none of INSERT, UPDATE and DELETE",
                    excerpt(other.as_ref())
                )));
            }
        };
        take(RowChange { before, after });
    }
    Ok(())
}

fn put(values: &Row, layout: &Layout, row: &mut Image<'static>, must_be_whole: bool) -> Result<()> {
    let fields = &layout.fields;
    let mut is_given = vec![false; fields.len()];
    for (place, (JsonText(name), text)) in values.0.iter().enumerate() {
        let in_place = fields.get(place).is_some_and(|field| field.name == *name).then_some(place);
        let exact = || fields.iter().position(|field| field.name == *name);
        let Some(index) =
            in_place.or_else(exact).or_else(|| fields.iter().position(|field| same_name(&field.name, name)))
        else {
            return Err(Error::invalid(format!(
                "the row has the wrong width: its schema file has no column {}",
                excerpt(name.as_bytes())
            )));
        };
        if std::mem::replace(&mut is_given[index], true) {
            return Err(Error::invalid(format!("the row has the column {name:?} twice")));
        }
        if let Some(slot) = fields[index].slot {
            row[slot] = Some(text.as_ref().map_or(Ok(Value::Null), |JsonText(text)| value(&fields[index], text))?);
        }
    }
    match is_given.iter().position(|is_given| !is_given).filter(|_| must_be_whole) {
        None => Ok(()),
        Some(index) => Err(Error::invalid(format!(
            "the row has the wrong width: it lacks the column {:?}; if column-selectors leave that out, {}",
            fields[index].name, GIVE_CONFIG
        ))),
    }
}

fn value(field: &Field, text: &str) -> Result<Value<'static>> {
    let number = || integer(text.as_bytes()).ok_or_else(|| field.unfit(text.as_bytes(), "the number of its members"));
    match field.kind {
        Kind::Enum | Kind::Set if field.members.is_empty() => number().map(Value::Unsigned),
        Kind::Enum => {
            let member = usize::try_from(number()?).ok().and_then(|number| field.members.get(number.checked_sub(1)?));
            let label = member.map(|member| Value::Text(member.clone().into()));
            label.ok_or_else(|| field.unfit(text.as_bytes(), "the number of a member"))
        }
        Kind::Set => {
            let mask = number()?;
            let members = field.members.iter().zip(0..u64::BITS).filter(|(_, bit)| mask >> bit & 1 == 1);
            Ok(Value::Text(members.map(|(member, _)| member.as_str()).collect::<Vec<_>>().join(",").into()))
        }
        Kind::Binary(_) => {
            let bytes = text.chars().map(|letter| u8::try_from(letter).ok()).collect::<Option<_>>();
            bytes.map(Value::Binary).ok_or_else(|| field.unfit(text.as_bytes(), "made of U+0000 to U+00FF"))
        }
        _ => field.value(text.as_bytes()),
    }
}
