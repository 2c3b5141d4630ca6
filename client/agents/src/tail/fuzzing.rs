//! From events to lines, with schemas that are made to fit in the place of a feed's.

use std::collections::HashMap;

use ddlgate_binlog::{
    event::{RawEvent, kind},
    rows,
    rows::{RowsEvent, TableMap},
    transaction::{Outcome, Record, Transactions},
};
use ddlgate_change::{Filter, Naming, Origin};

use crate::lines;

pub(crate) struct Lines(Transactions);

impl Lines {
    pub fn new() -> Self {
        Self(Transactions::new(
            Default::default(),
            0,
            Filter::new(&[], &[]),
            Naming { dialect: ddlgate_sql::Dialect::MariaDb, ignores_case: false },
        ))
    }

    /// The number of lines that the event completes. `None` where `tail` would stop.
    pub fn read(&mut self, event: &RawEvent) -> Option<usize> {
        let Some(ended) = self.0.read(event).ok()? else { return Some(0) };
        let Outcome::Commits(mut work) = ended.outcome else { return Some(0) };
        let (gtid, xid, position) = (ended.gtid.to_string(), ended.xid, ended.after.position());
        let (mut tables, mut count) = (HashMap::new(), 0);
        for record in work.events.records().expect("a spool can be read") {
            let Record { kind, seconds, body } = record.expect("a spool gives back what it took");
            if kind == kind::TABLE_MAP {
                let mut map = TableMap::decode(&body, event.dialect).ok()?;
                tables.insert(map.id, (rows::fuzzing::fields_to_fit(&mut map)?, map.table));
                continue;
            }
            let event = RowsEvent::decode(kind, &body).ok()?;
            let (fields, table) = tables.get(&rows::table_id(&body).ok()?)?;
            let columns = &Vec::from_iter(fields.iter().map(|field| field.name.clone()));
            let (schema, mut writer) = (&Default::default(), lines::Lines::default());
            for change in event.changes(fields) {
                let (origin, mut text) =
                    (Origin { table, schema, columns, seconds, position, gtid: Some(&gtid), xid }, Vec::new());
                writer.row(&mut text, &origin, &change.ok()?).ok()?;
                let is_json = serde_json::from_slice::<serde::de::IgnoredAny>(&text).is_ok();
                let is_one_line = memchr::memchr(b'\n', &text) == Some(text.len() - 1);
                assert!(is_json && is_one_line, "no line of JSON: {}", String::from_utf8_lossy(&text));
                count += 1;
            }
        }
        Some(count)
    }
}
