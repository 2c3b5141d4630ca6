//! A row change as a line of JSON, in the shape that Maxwell gives it.

use std::io::{self, Write};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use ddlgate_binlog::{
    gtid::Gtid,
    rows::{Change, Field, Value},
};
use ddlgate_client::Table;
use serde_json::to_writer;

/// The `row_end` of a current row, before and from MariaDB 11.5.
const ENDS_OF_TIME: [&str; 2] = ["2038-01-19 03:14:07.999999", "2106-02-07 06:28:15.999999"];
const END: &[u8] = b"}\n";

pub(super) struct Origin<'a> {
    pub table: &'a Table,
    pub seconds: u32,
    pub xid: Option<u64>,
    /// How many lines of its transaction come before.
    pub offset: u64,
    pub position: u64,
    pub gtid: Gtid,
}

/// False if the change is only to the history of a system-versioned table, and so has no line.
pub(super) fn write(out: &mut Vec<u8>, origin: &Origin, fields: &[Field], change: Change) -> io::Result<bool> {
    let Change { before, mut after } = change;
    // A minimal image after an update has only the columns that were set.
    for (old, new) in before.iter().flatten().zip(after.iter_mut().flatten()).filter(|(_, new)| new.is_none()) {
        new.clone_from(old);
    }
    let row_end = fields.iter().position(|field| field.is_row_end);
    let is_current = |image: &Vec<Option<Value>>| match row_end.and_then(|index| image[index].as_ref()) {
        Some(Value::Text(end)) => ENDS_OF_TIME.contains(&&**end),
        Some(Value::Unsigned(transaction)) => *transaction == u64::MAX,
        _ => true,
    };
    let (kind, data, old) = match (before.filter(is_current), after.filter(is_current)) {
        (None, Some(new)) => ("insert", new, None),
        (Some(old), Some(new)) => ("update", new, Some(old)),
        (Some(old), None) => ("delete", old, None),
        (None, None) => return Ok(false),
    };

    let Origin { table, seconds, xid, offset, position, gtid } = origin;
    out.extend(br#"{"database":"#);
    to_writer(&mut *out, &table.database)?;
    out.extend(br#","table":"#);
    to_writer(&mut *out, &table.name)?;
    write!(out, r#","type":"{kind}","ts":{seconds},"position":"{position}""#)?;
    if !matches!(gtid, Gtid::Anonymous(_)) {
        write!(out, r#","gtid":"{gtid}""#)?;
    }
    out.extend(br#","data":"#);
    let is_edits = |value: &&Value| matches!(value, Value::Edits(_));
    write_object(out, fields, data.iter().map(|value| value.as_ref().filter(|value| !is_edits(value))))?;
    if let Some(old) = old {
        let changed = old.iter().zip(&data).map(|(old, new)| old.as_ref().filter(|_| old != new));
        write_unless_empty(out, "old", fields, changed)?;
        write_unless_empty(out, "json_edits", fields, data.iter().map(|value| value.as_ref().filter(is_edits)))?;
    }
    if let Some(xid) = xid {
        write!(out, r#","xid":{xid}"#)?;
    }
    write!(out, r#","xoffset":{offset}"#)?;
    out.extend(END);
    Ok(true)
}

/// Says of the last line that it ends its transaction.
pub(super) fn mark_as_commit(out: &mut Vec<u8>) {
    out.truncate(out.len() - END.len());
    out.extend(br#","commit":true"#.iter().chain(END));
}

fn write_unless_empty<'a>(
    out: &mut Vec<u8>,
    name: &str,
    fields: &[Field],
    values: impl Iterator<Item = Option<&'a Value<'a>>>,
) -> io::Result<()> {
    let start = out.len();
    write!(out, r#","{name}":"#)?;
    let object_start = out.len();
    write_object(out, fields, values)?;
    if out[object_start..] == *b"{}" {
        out.truncate(start);
    }
    Ok(())
}

fn write_object<'a>(
    out: &mut Vec<u8>,
    fields: &[Field],
    values: impl Iterator<Item = Option<&'a Value<'a>>>,
) -> io::Result<()> {
    out.push(b'{');
    let members = fields.iter().zip(values).filter_map(|(field, value)| field.label.as_ref().zip(value));
    for (index, (label, value)) in members.enumerate() {
        write!(out, "{}{label}:", if index > 0 { "," } else { "" })?;
        write_value(out, value)?;
    }
    out.write_all(b"}")
}

fn write_value(out: &mut Vec<u8>, value: &Value) -> io::Result<()> {
    match value {
        Value::Null => out.extend(b"null"),
        Value::Signed(number) => to_writer(out, number)?,
        Value::Unsigned(number) => to_writer(out, number)?,
        Value::Float(number) => to_writer(out, number)?,
        Value::Double(number) => to_writer(out, number)?,
        Value::Decimal(digits) => out.extend(digits.bytes()),
        // As it was written, so that no number loses a digit. In valid JSON a line break can only be white space.
        Value::Json(text) if serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok() => {
            out.extend(text.bytes().map(|byte| if matches!(byte, b'\n' | b'\r') { b' ' } else { byte }));
        }
        Value::Text(text) | Value::Json(text) => to_writer(out, text)?,
        Value::Document(document) => write!(out, "{document}")?,
        Value::Edits(edits) => {
            write!(out, "[{}]", edits.iter().map(ToString::to_string).collect::<Vec<_>>().join(","))?
        }
        Value::Vector(numbers) => to_writer(out, numbers)?,
        Value::Binary(bytes) => write!(out, "\"{}\"", Base64Display::new(bytes, &BASE64_STANDARD))?,
        Value::Set(members) => to_writer(out, members)?,
    }
    Ok(())
}
