//! Holds the catalog against rows: the one that each table keeps from its first days, and those of the binlog.

use std::collections::HashMap;

use ddlgate_client::{
    Client, Field, Table,
    proto::{Column, Generation, TableSchema, value::Kind},
};
use ddlgate_tests::FEED;
use futures_util::TryStreamExt;
use mysql_async::{
    BinlogStreamRequest, Conn, Opts, Row,
    binlog::events::EventData,
    consts::ColumnType::{MYSQL_TYPE_LONGLONG, MYSQL_TYPE_TIMESTAMP2},
    prelude::Queryable,
};

use super::{episode::Tally, generator::quoted};

type Bytes = Option<Vec<u8>>;

pub struct OldRow {
    written_version: u64,
    /// As they last read.
    fields: Vec<(Column, Bytes)>,
}

pub struct Rows {
    options: Opts,
    session: Conn,
}

pub fn sql_name(table: &Table) -> String {
    format!("{}.{}", table.database, quoted(&table.name))
}

fn shown(bytes: &Bytes) -> String {
    bytes.as_ref().map_or("NULL".into(), |bytes| format!("'{}'", bytes.escape_ascii()))
}

impl Rows {
    pub async fn connect(options: Opts) -> Self {
        let mut session = Conn::new(options.clone()).await.unwrap();
        let settings =
            "SET NAMES utf8mb4, sql_mode = '', time_zone = '+00:00', foreign_key_checks = 0, sql_log_bin = 0";
        session.query_drop(settings).await.unwrap();
        Self { options, session }
    }

    async fn read(&mut self, table: &Table, schema: &TableSchema) -> Option<Vec<(Column, Bytes)>> {
        let names: Vec<_> = schema.columns.iter().map(|column| quoted(&column.name)).collect();
        let sql = format!("SELECT {} FROM {}", names.join(", "), sql_name(table));
        let row: Row = self.session.query_first(sql).await.ok()??;
        Some(schema.columns.iter().cloned().zip(row.unwrap().into_iter().map(mysql_async::from_value)).collect())
    }

    /// Gives the table a row if it has none, or none that is known. None if its constraints allow no such row.
    pub async fn check(
        &mut self,
        client: &Client,
        table: &Table,
        schema: &TableSchema,
        old: Option<OldRow>,
        tally: &mut Tally,
    ) -> Result<Option<OldRow>, String> {
        let (old, fields) = match (old, self.read(table, schema).await) {
            (Some(old), Some(fields)) => (old, fields),
            (_, fields) => {
                if fields.is_none() {
                    let insert = format!("INSERT IGNORE INTO {} () VALUES ()", sql_name(table));
                    self.session.query_drop(insert).await.ok();
                }
                let fields = self.read(table, schema).await;
                return Ok(fields.map(|fields| OldRow { written_version: schema.schema_version, fields }));
            }
        };
        let projection = client.projection(FEED, table, old.written_version, 0).await.map_err(|e| e.to_string())?;
        let projected = projection.apply(0..projection.written_columns()).unwrap();
        for (source, (column, read)) in projected.iter().zip(&fields) {
            let before = old.fields.iter().find(|(before, _)| before.id == column.id);
            let expected = match source {
                Field::Filled(Kind::Null(_)) => None,
                Field::Filled(Kind::Text(text)) => Some(text.clone().into_bytes()),
                Field::Filled(Kind::Binary(bytes)) => Some(bytes.clone()),
                _ => match before {
                    // An id has to follow its values through renames and swaps.
                    Some((before, bytes)) if keeps_values(before, column) => bytes.clone(),
                    Some(_) => continue,
                    None if matches!(source, Field::Own(_)) => {
                        return Err(format!("{} is new, and not filled", column.name));
                    }
                    None => {
                        tally.filled_expressions += 1;
                        continue;
                    }
                },
            };
            tally.filled_values += u64::from(before.is_none());
            if expected != *read {
                let was =
                    before.map_or("nothing".into(), |(before, bytes)| format!("{} {}", before.r#type, shown(bytes)));
                let (name, kind, expected, read) = (&column.name, &column.r#type, shown(&expected), shown(read));
                return Err(format!(
                    "the old row should read {expected} in {name} {kind}, but reads {read}; it was {was}"
                ));
            }
        }
        Ok(Some(OldRow { fields, ..old }))
    }

    /// SHOW CREATE TABLE on one line. Empty if there is no such table.
    pub async fn definition(&mut self, table: &Table) -> String {
        let row = self.session.query_first::<Row, _>(format!("SHOW CREATE TABLE {}", sql_name(table)));
        let text: Vec<u8> = row.await.ok().flatten().and_then(|row| row.get(1)).unwrap_or_default();
        String::from_utf8_lossy(&text).replace('\n', "")
    }

    /// Deletes every row with the binlog on, and checks the trailing fields of each table map. Returns how many it saw.
    pub async fn check_table_maps(&mut self, tables: &HashMap<Table, TableSchema>) -> Result<u64, String> {
        let status = match self.session.query_first::<Row, _>("SHOW MASTER STATUS").await {
            Err(_) => self.session.query_first("SHOW BINARY LOG STATUS").await.unwrap(),
            Ok(status) => status,
        };
        let (file, offset): (String, u64) =
            status.map(|row| (row.get(0).unwrap(), row.get(1).unwrap())).expect("a binlog");
        for table in tables.keys() {
            let delete = format!("SET sql_log_bin = 1; DELETE FROM {} LIMIT 9", sql_name(table));
            self.session.query_drop(delete).await.ok();
        }
        self.session.query_drop("SET sql_log_bin = 0").await.unwrap();
        let request = BinlogStreamRequest::new(99).with_filename(file.as_bytes()).with_pos(offset).with_non_blocking();
        let mut events = Conn::new(self.options.clone()).await.unwrap().get_binlog_stream(request).await.unwrap();
        let mut count = 0;
        while let Some(event) = events.try_next().await.unwrap() {
            let Ok(Some(EventData::TableMapEvent(map))) = event.read_data() else { continue };
            let table = Table::new(map.database_name(), map.table_name());
            let Some(schema) = tables.get(&table) else { continue };
            let (ours, logged) = (schema.columns.len() + schema.hidden_columns.len(), map.columns_count());
            if ours as u64 != logged {
                return Err(format!("{}: the catalog has {ours} fields, and the binlog {logged}", table.name));
            }
            for (at, column) in (schema.columns.len()..).zip(&schema.hidden_columns) {
                let kind = if column.data_type == "bigint" { MYSQL_TYPE_LONGLONG } else { MYSQL_TYPE_TIMESTAMP2 };
                let logged = (map.get_column_type(at).unwrap(), map.null_bitmask()[at]);
                if logged != (Some(kind), column.nullable) {
                    return Err(format!("{}: the binlog has {logged:?} for {}", table.name, column.name));
                }
            }
            count += 1;
        }
        Ok(count)
    }
}

fn keeps_values(before: &Column, after: &Column) -> bool {
    let traits = |column: &Column| (column.r#type.clone(), column.charset.clone(), column.nullable, column.generation);
    traits(before) == traits(after) && after.generation() == Generation::Unspecified && !after.auto_increment
}
