//! What a [`Sink`](ddlgate_change::Sink) is given, as lines of JSON. Rows have the shape that Maxwell gives them.
//!
//! This module only appends to a buffer, and `read` takes a line apart again. Where the lines go is its caller's business.

pub mod header;
pub mod read;
mod schema;
mod stored;
mod values;

use std::{
    collections::HashMap,
    io::{self, Write},
    sync::Arc,
    time::{SystemTime, UNIX_EPOCH},
};

use ddlgate_binlog::gtid::Gtid;
use ddlgate_change::{
    Action, Cascade, Image, Origin, RowChange, SchemaChange, Table, Value, same_name, schema::TableSchema,
};
use ddlgate_sql::mask_passwords;
use serde_json::{json, to_writer};

use self::values::{Key, Objects, is_same};

const END: &[u8] = b"}\n";
const TYPE: &str = r#","type":""#;
const SHAPES_KEPT: usize = 4_096;

/// Writes the lines of one transaction after another.
#[derive(Default)]
pub(crate) struct Lines {
    /// By the address of the schema.
    shapes: HashMap<usize, Arc<Shape>>,
    last_shape: Option<Arc<Shape>>,
    /// How many lines the transaction at hand has so far.
    count: u64,
}

/// What is the same in all lines of one version of a table, as JSON.
struct Shape {
    /// It is kept so that no other schema gets its address.
    schema: Arc<TableSchema>,
    table: Table,
    /// A line's beginning, up to the value of `type`.
    head: Vec<u8>,
    primary_key: Vec<u8>,
    primary_key_places: Vec<usize>,
    keys: Vec<Key>,
}

impl Shape {
    fn new(Origin { table, schema, columns, .. }: &Origin) -> Self {
        Self {
            schema: Arc::clone(schema),
            table: (*table).clone(),
            head: format!(r#"{{"database":{},"table":{}{TYPE}"#, json!(table.database), json!(table.name)).into(),
            primary_key_places: Vec::from_iter(
                schema.primary_key.iter().filter_map(|name| columns.iter().position(|own| same_name(own, name))),
            ),
            primary_key: format!(r#","primary_key_columns":{}"#, json!(schema.primary_key)).into(),
            keys: columns.iter().map(|name| Key::new(name)).collect(),
        }
    }

    fn fits(&self, origin: &Origin) -> bool {
        Arc::ptr_eq(&self.schema, origin.schema)
            && self.table == *origin.table
            && self.keys.len() == origin.columns.len()
    }
}

impl Lines {
    pub fn row(&mut self, out: &mut Vec<u8>, origin: &Origin, change: &RowChange) -> io::Result<()> {
        let (kind, data, old) = match (&change.before, &change.after) {
            (None, new) => ("insert", new.as_deref().unwrap_or_default(), None),
            (Some(old), Some(new)) => ("update", &new[..], Some(old)),
            (Some(old), None) => ("delete", &old[..], None),
        };
        self.images(out, origin, kind, data, old)
    }

    pub fn snapshot_start(&mut self, out: &mut Vec<u8>, origin: &Origin) -> io::Result<()> {
        self.begin(out, origin, "bootstrap-start")?;
        out.extend_from_slice(br#","schema":"#);
        schema::write(out, origin.schema)?;
        self.end(out, origin.xid)
    }

    pub fn snapshot_row(&mut self, out: &mut Vec<u8>, origin: &Origin, row: &Image) -> io::Result<()> {
        self.images(out, origin, "bootstrap-insert", row, None)
    }

    pub fn snapshot_end(&mut self, out: &mut Vec<u8>, origin: &Origin) -> io::Result<()> {
        self.begin(out, origin, "bootstrap-complete")?;
        self.end(out, origin.xid)
    }

    pub fn cascade(&mut self, out: &mut Vec<u8>, origin: &Origin, cascade: &Cascade) -> io::Result<()> {
        let key = &cascade.reference.key;
        let nulls = vec![Value::Null; key.columns.len()];
        let (action, set) = match &cascade.action {
            Action::Delete => ("delete", &[][..]),
            Action::SetNull => ("set-null", &nulls[..]),
            Action::Update(values) => ("update", &values[..]),
        };
        self.begin(out, origin, "cascade")?;
        write!(out, r#","foreign_key":{},"parent":{}"#, json!(key.name), schema::name(key.parent.as_ref()))?;
        write!(out, r#","action":"{action}""#)?;
        let (keys, mut objects) = (Vec::from_iter(key.columns.iter().map(|name| Key::new(name))), Objects::new(out));
        objects.write("where", keys.iter().zip(&cascade.parent_key))?;
        objects.write_unless_empty("set", keys.iter().zip(set))?;
        objects.finish()?;
        self.end(out, origin.xid)
    }

    pub fn ddl(&mut self, out: &mut Vec<u8>, change: &SchemaChange) -> io::Result<()> {
        let SchemaChange { position, ordinal, statement, tables, .. } = change;
        let first = tables.iter().find_map(|table| table.before.as_ref().or(table.after.as_ref())?.table.as_ref());
        match first {
            Some(table) => write!(out, r#"{{"database":{},"table":{}"#, json!(table.database), json!(table.name))?,
            None => write!(out, r#"{{"database":{}"#, json!(statement.database))?,
        }
        write!(out, r#","type":"ddl","ts":{},"position":"{position}""#, json!(statement.execute_time.map(seconds)))?;
        if let Some(gtid @ (Gtid::MariaDb(_) | Gtid::MySql(..))) = Gtid::of(&statement.parsed_source_position()) {
            write!(out, r#","gtid":"{gtid}""#)?;
        }
        write!(out, r#","ordinal":{ordinal},"default_database":{},"sql":"#, json!(statement.database))?;
        to_writer(&mut *out, &mask_passwords(&statement.sql))?;
        out.extend_from_slice(br#","tables":["#);
        for (index, table) in tables.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            schema::write_change(out, table)?;
        }
        out.push(b']');
        self.end(out, None)
    }

    /// Ends the transaction, and says so in its last line, with which `out` must end.
    pub fn commit(&mut self, out: &mut Vec<u8>) {
        if std::mem::take(&mut self.count) > 0 {
            out.truncate(out.len() - END.len());
            out.extend_from_slice(br#","commit":true"#);
            out.extend_from_slice(END);
        }
    }

    /// Forgets the transaction at hand.
    pub fn roll_back(&mut self) {
        self.count = 0;
    }

    /// A line's key in a topic: its table, with the primary key of its row if it has one.
    pub fn key(&mut self, out: &mut Vec<u8>, origin: &Origin, row: Option<&Image>) -> io::Result<()> {
        let shape = self.shape(origin);
        out.extend_from_slice(&shape.head[..shape.head.len() - TYPE.len()]);
        let values = shape.primary_key_places.iter().filter_map(|at| Some((&shape.keys[*at], row?[*at].as_ref()?)));
        Objects::new(out).write_unless_empty("key", values)?;
        out.write_all(b"}")
    }

    /// It stands between transactions.
    pub fn watermark(out: &mut Vec<u8>, position: u64) -> io::Result<()> {
        writeln!(out, r#"{{"type":"watermark","ts":{},"position":"{position}"}}"#, seconds(SystemTime::now()))
    }

    fn images(
        &mut self,
        out: &mut Vec<u8>,
        origin: &Origin,
        kind: &str,
        data: &[Option<Value>],
        old: Option<&Image>,
    ) -> io::Result<()> {
        let shape = self.begin(out, origin, kind)?;
        let new = || shape.keys.iter().zip(data).filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let is_edits = |(_, value): &(&Key, &Value)| matches!(value, Value::Edits(_));
        let mut objects = Objects::new(out);
        objects.write("data", new().filter(|member| !is_edits(member)))?;
        if let Some(old) = old {
            let changed = shape.keys.iter().zip(old).zip(data).filter_map(|((key, old), new)| {
                Some((key, old.as_ref().filter(|old| !new.as_ref().is_some_and(|new| is_same(old, new)))?))
            });
            objects.write_unless_empty("old", changed)?;
            objects.write_unless_empty("json_edits", new().filter(is_edits))?;
        }
        objects.finish()?;
        self.end(out, origin.xid)
    }

    fn begin(&mut self, out: &mut Vec<u8>, origin: &Origin, kind: &str) -> io::Result<&Shape> {
        let shape = self.shape(origin);
        out.extend_from_slice(&shape.head);
        out.extend_from_slice(kind.as_bytes());
        out.extend_from_slice(br#"","ts":"#);
        to_writer(&mut *out, &origin.seconds)?;
        out.extend_from_slice(br#","position":""#);
        to_writer(&mut *out, &origin.position)?;
        if let Some(gtid) = origin.gtid {
            out.extend_from_slice(br#"","gtid":""#);
            out.extend_from_slice(gtid.as_bytes());
        }
        out.push(b'"');
        out.extend_from_slice(&shape.primary_key);
        Ok(shape)
    }

    fn end(&mut self, out: &mut Vec<u8>, xid: Option<u64>) -> io::Result<()> {
        if let Some(xid) = xid {
            out.extend_from_slice(br#","xid":"#);
            to_writer(&mut *out, &xid)?;
        }
        out.extend_from_slice(br#","xoffset":"#);
        to_writer(&mut *out, &self.count)?;
        out.extend_from_slice(END);
        self.count += 1;
        Ok(())
    }

    fn shape(&mut self, origin: &Origin) -> &Shape {
        self.last_shape.take_if(|last| !last.fits(origin));
        self.last_shape.get_or_insert_with(|| {
            let address = Arc::as_ptr(origin.schema).addr();
            if let Some(shape) = self.shapes.get(&address).filter(|shape| shape.fits(origin)) {
                return shape.clone();
            }
            if self.shapes.len() >= SHAPES_KEPT {
                self.shapes.clear();
            }
            let shape = Arc::new(Shape::new(origin));
            self.shapes.insert(address, shape.clone());
            shape
        })
    }
}

fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}
