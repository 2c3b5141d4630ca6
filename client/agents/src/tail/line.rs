//! A row change as a line of JSON, in the shape that Maxwell gives it.

use std::{
    io::{self, Write},
    sync::Arc,
};

use base64::{display::Base64Display, prelude::BASE64_STANDARD};
use ddlgate_change::{Origin, RowChange, Value};
use serde_json::to_writer;

const END: &[u8] = b"}\n";

/// `offset` is how many lines of its transaction come before.
pub(super) fn write(out: &mut Vec<u8>, origin: &Origin, offset: u64, change: &RowChange) -> io::Result<()> {
    let (kind, data, old) = match (&change.before, &change.after) {
        (None, new) => ("insert", new.as_deref().unwrap_or_default(), None),
        (Some(old), Some(new)) => ("update", &new[..], Some(old)),
        (Some(old), None) => ("delete", &old[..], None),
    };

    let Origin { table, columns, seconds, position, gtid, xid, .. } = origin;
    out.extend(br#"{"database":"#);
    to_writer(&mut *out, &table.database)?;
    out.extend(br#","table":"#);
    to_writer(&mut *out, &table.name)?;
    write!(out, r#","type":"{kind}","ts":{seconds},"position":"{position}""#)?;
    if let Some(gtid) = gtid {
        write!(out, r#","gtid":"{gtid}""#)?;
    }
    out.extend(br#","data":"#);
    let is_edits = |value: &&Value| matches!(value, Value::Edits(_));
    write_object(out, columns, data.iter().map(|value| value.as_ref().filter(|value| !is_edits(value))))?;
    if let Some(old) = old {
        let changed = old.iter().zip(data).map(|(old, new)| old.as_ref().filter(|_| old != new));
        write_unless_empty(out, "old", columns, changed)?;
        write_unless_empty(out, "json_edits", columns, data.iter().map(|value| value.as_ref().filter(is_edits)))?;
    }
    if let Some(xid) = xid {
        write!(out, r#","xid":{xid}"#)?;
    }
    write!(out, r#","xoffset":{offset}"#)?;
    out.extend(END);
    Ok(())
}

/// Says of the last line that it ends its transaction.
pub(super) fn mark_as_commit(out: &mut Vec<u8>) {
    out.truncate(out.len() - END.len());
    out.extend(br#","commit":true"#.iter().chain(END));
}

fn write_unless_empty<'a>(
    out: &mut Vec<u8>,
    name: &str,
    columns: &[Arc<str>],
    values: impl Iterator<Item = Option<&'a Value<'a>>>,
) -> io::Result<()> {
    let start = out.len();
    write!(out, r#","{name}":"#)?;
    let object_start = out.len();
    write_object(out, columns, values)?;
    if out[object_start..] == *b"{}" {
        out.truncate(start);
    }
    Ok(())
}

fn write_object<'a>(
    out: &mut Vec<u8>,
    columns: &[Arc<str>],
    values: impl Iterator<Item = Option<&'a Value<'a>>>,
) -> io::Result<()> {
    out.push(b'{');
    let members = columns.iter().zip(values).filter_map(|(name, value)| Some((name, value?)));
    for (index, (name, value)) in members.enumerate() {
        out.extend((index > 0).then_some(b','));
        to_writer(&mut *out, &**name)?;
        out.push(b':');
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
