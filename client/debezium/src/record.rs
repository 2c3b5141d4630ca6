//! A record's envelope.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use ddlgate_change::JsonText;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;

use crate::Fields;

const SCHEMA: &str = r#"{"schema":"#;
const PAYLOAD: &str = r#","payload":"#;
const SCHEMAS_KEPT: usize = 4_096;
const FLATTENED: &str = "it has no \"source\" and \"op\", so it tells neither its table nor its place in the log. If the \
                         connector has the transformation ExtractNewRecordState, take that out";

/// A change of a row, or a row of a snapshot.
#[derive(Debug)]
pub struct Row<'a> {
    /// The table's database, as the source spells it.
    pub database: Cow<'a, str>,
    /// The table's name.
    pub table: Cow<'a, str>,
    /// What happened to the row.
    pub operation: Operation,
    /// The transaction's GTID, if the source has them. A snapshot has none.
    pub gtid: Option<Cow<'a, str>>,
    /// The file of the source's log in which its event lies, or at which its snapshot was read.
    pub file: Cow<'a, str>,
    /// The offset there.
    pub offset: u32,
    /// Its number within that event.
    pub number: u32,
    /// When the source logged or read it, in milliseconds since 1970.
    pub millis: i64,
    /// The JSON object of the row as it was.
    pub before: Option<&'a str>,
    /// That of the row as it is now.
    pub after: Option<&'a str>,
    /// Whether the converter has left its NULLs alone. By default it sends a column's default in their place. A
    /// snapshot's row does not tell.
    pub keeps_nulls: Option<bool>,
    /// What the record's own schema says of the columns, if it has one.
    pub fields: Option<Arc<Fields>>,
}

/// What a record does to its row. A change of a primary key comes as a delete and an insert at one place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// It inserts it.
    Insert,
    /// It updates it.
    Update,
    /// It deletes it.
    Delete,
    /// A snapshot has read it.
    Read(SnapshotMarker),
}

/// Where a row lies within its snapshot. The only row of a table may have any marker but `Within`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SnapshotMarker {
    /// It is its table's first.
    FirstOfTable,
    /// It is neither the first nor the last.
    Within,
    /// It is its table's last.
    LastOfTable,
    /// It is the last of all.
    Last,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    before: Option<&'a RawValue>,
    #[serde(borrow)]
    after: Option<&'a RawValue>,
    #[serde(borrow)]
    source: Option<Source<'a>>,
    #[serde(borrow)]
    op: Option<JsonText<'a>>,
    #[serde(borrow)]
    schema: Option<&'a RawValue>,
    #[serde(borrow)]
    payload: Option<&'a RawValue>,
    ddl: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Source<'a> {
    #[serde(borrow)]
    db: Option<JsonText<'a>>,
    #[serde(borrow)]
    table: Option<JsonText<'a>>,
    #[serde(borrow)]
    gtid: Option<JsonText<'a>>,
    #[serde(borrow)]
    file: JsonText<'a>,
    pos: u32,
    row: u32,
    ts_ms: i64,
    #[serde(borrow)]
    snapshot: Option<JsonText<'a>>,
}

/// Takes records apart, and reads each distinct schema once.
#[derive(Default)]
pub struct Parser {
    schemas: HashMap<Arc<str>, Arc<Fields>>,
    last: Option<(Arc<str>, Arc<Fields>)>,
}

impl Parser {
    /// `None` for a record that a copy does not need: a DDL, a TRUNCATE, a heartbeat, a transaction's boundary, or a row
    /// of an incremental snapshot. It fails with a phrase that quotes nothing of the record.
    pub fn parse<'a>(&mut self, record: &'a [u8]) -> Result<Option<Row<'a>>, String> {
        let text =
            str::from_utf8(record).map_err(|_| "it is not JSON; only the JsonConverter's records can be read")?;
        let (mut fields, mut text) = self.past_last_schema(text).map_or((None, text), |(it, rest)| (Some(it), rest));
        let mut envelope = parse_envelope(text)?;
        if let Envelope { schema: Some(schema), payload, source: None, .. } = envelope {
            let Some(payload) = payload else { return Ok(None) };
            (fields, text) = (Some(self.fields_of(schema.get())?), payload.get());
            envelope = parse_envelope(text)?;
        }
        let (source, op) = match envelope {
            Envelope { source: Some(source), op: Some(op), .. } => (source, op),
            Envelope { source: Some(_), ddl: Some(_), .. } => return Ok(None),
            _ if is_heartbeat_or_boundary(text) => return Ok(None),
            _ => return Err(FLATTENED.into()),
        };
        let (before, after) = (envelope.before.map(RawValue::get), envelope.after.map(RawValue::get));
        let marker = source.snapshot.as_ref().map(|JsonText(marker)| &**marker);
        let operation = match (&*op.0, marker, before, after) {
            ("t" | "m", ..) | ("r", Some("incremental"), ..) => return Ok(None),
            // The transformation ReadToInsertEvent makes inserts of a snapshot's rows.
            ("r" | "c", Some("first" | "first_in_data_collection"), _, Some(_)) => {
                Operation::Read(SnapshotMarker::FirstOfTable)
            }
            ("r" | "c", Some("true"), _, Some(_)) => Operation::Read(SnapshotMarker::Within),
            ("r" | "c", Some("last_in_data_collection"), _, Some(_)) => Operation::Read(SnapshotMarker::LastOfTable),
            ("r" | "c", Some("last"), _, Some(_)) => Operation::Read(SnapshotMarker::Last),
            ("c", _, None, Some(_)) => Operation::Insert,
            ("u", _, Some(_), Some(_)) => Operation::Update,
            ("d", _, Some(_), None) => Operation::Delete,
            _ => return Err("its \"op\" does not fit its \"before\" and \"after\"".into()),
        };
        // A change has null there, unless the converter has put in that field's default.
        let keeps_nulls = (!matches!(operation, Operation::Read(_))).then_some(marker.is_none());
        let (Some(JsonText(database)), Some(JsonText(table))) = (source.db, source.table) else {
            return Err("its \"source\" names no table".into());
        };
        let (gtid, file, offset, number) = (source.gtid.map(|it| it.0), source.file.0, source.pos, source.row);
        let millis = source.ts_ms;
        Ok(Some(Row {
            database,
            table,
            operation,
            gtid,
            file,
            offset,
            number,
            millis,
            before,
            after,
            keeps_nulls,
            fields,
        }))
    }

    /// Most of a record is its schema, which is mostly that of the record before.
    fn past_last_schema<'a>(&self, text: &'a str) -> Option<(Arc<Fields>, &'a str)> {
        let (schema, fields) = self.last.as_ref()?;
        let payload = text.strip_prefix(SCHEMA)?.strip_prefix(&**schema)?.strip_prefix(PAYLOAD)?.strip_suffix('}')?;
        payload.starts_with('{').then(|| (fields.clone(), payload))
    }

    fn fields_of(&mut self, schema: &str) -> Result<Arc<Fields>, String> {
        let (text, fields) = match self.schemas.get_key_value(schema) {
            Some((text, fields)) => (text.clone(), fields.clone()),
            None => (schema.into(), Arc::new(Fields::parse(schema).ok_or("its \"schema\" is not Kafka Connect's")?)),
        };
        if self.schemas.len() >= SCHEMAS_KEPT {
            self.schemas.clear();
        }
        self.schemas.insert(text.clone(), fields.clone());
        self.last = Some((text, fields.clone()));
        Ok(fields)
    }
}

fn parse_envelope(text: &str) -> Result<Envelope<'_>, String> {
    match serde_json::from_str(text) {
        Ok(envelope) if text.trim_start().starts_with('{') => Ok(envelope),
        Err(error) if !error.is_data() => Err(format!("it is no JSON from byte {} on", error.column())),
        _ => Err(FLATTENED.into()),
    }
}

fn is_heartbeat_or_boundary(text: &str) -> bool {
    let Ok(members) = serde_json::from_str::<HashMap<String, IgnoredAny>>(text) else { return false };
    let has = |name| members.contains_key(name);
    members.len() == 1 && has("ts_ms") || has("status") && has("event_count") && has("data_collections")
}
