//! The records of a Kafka topic, each of which is one object of canal-json.

use std::{borrow::Cow, collections::BTreeMap};

use ddlgate_change::{RowChange, Table};
use serde::Deserialize;

use super::{Field, Fingerprint, Kind, Layout, canal};
use crate::error::{Error, Result};

const WATERMARK: &str = "TIDB_WATERMARK";

/// What a record of a changefeed's topic says.
#[derive(Debug)]
pub enum Message {
    /// TiCDC sends this to every partition of its topics, once all that is below this commit-ts is in any of them.
    Watermark(u64),
    /// A statement, or one step of a statement on several tables. It goes to partition 0 of its table's topic.
    Ddl {
        /// When it took effect.
        commit_ts: u64,
        /// The table afterwards. Its name is empty for a database's DDL.
        table: Table,
        /// As TiCDC prints it.
        sql: String,
    },
    /// A change of a row.
    Row {
        /// That of its transaction.
        commit_ts: u64,
        /// Its table.
        table: Table,
        /// The rest of it, which has yet to be read.
        row: RowMessage,
    },
    /// A row or a DDL of a changefeed that lacks `enable-tidb-extension`.
    Unstamped,
}

/// The text of a [`Message::Row`].
#[derive(Debug)]
pub struct RowMessage(Vec<u8>);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Envelope<'a> {
    database: Option<String>,
    table: Option<String>,
    is_ddl: bool,
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    sql: Option<String>,
    #[serde(rename = "_tidb")]
    extension: Option<Extension>,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Extension {
    commit_ts: u64,
    watermark_ts: u64,
    rowkey: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Columns {
    pk_names: Option<Vec<String>>,
    mysql_type: Option<BTreeMap<String, String>>,
}

impl Message {
    /// Reads a record's value. A row's columns are read only when they are asked for.
    pub fn read(value: Vec<u8>) -> Result<Self> {
        if !value.trim_ascii_start().starts_with(b"{") {
            let settings = "protocol=canal-json, and no large-message-handle-compression";
            return Err(Error::invalid(format!("it is no JSON object; the changefeed needs {settings}")));
        }
        let Envelope { database, table, is_ddl, kind, sql, extension } = canal::parse_as(&value)?;
        let Some(Extension { commit_ts, watermark_ts, .. }) = extension else { return Ok(Self::Unstamped) };
        let table = Table::new(database.unwrap_or_default(), table.unwrap_or_default());
        // No TSO is 0, or comes near the end of the range.
        let checked = |ts: u64| match (1..i64::MAX as u64).contains(&ts) {
            true => Ok(ts),
            false => Err(Error::invalid("its _tidb has no commit-ts or watermark that TiDB could have given")),
        };
        match (is_ddl, sql.filter(|sql| !sql.is_empty())) {
            _ if kind == WATERMARK => checked(watermark_ts).map(Self::Watermark),
            (true, Some(sql)) => Ok(Self::Ddl { commit_ts: checked(commit_ts)?, table, sql }),
            (true, None) => Err(Error::invalid("it is a DDL without a statement")),
            (false, _) if table.database.is_empty() || table.name.is_empty() => {
                Err(Error::invalid("it is a row without a table"))
            }
            (false, _) => Ok(Self::Row { commit_ts: checked(commit_ts)?, table, row: RowMessage(value) }),
        }
    }
}

impl RowMessage {
    /// The names in its table's primary key, and a field without a slot for each column that it has. A delete may have
    /// only those of a key.
    pub fn columns(&self) -> Result<(Vec<String>, Vec<Field>)> {
        let Columns { pk_names, mysql_type } = canal::parse_as(&self.0)?;
        let field = |(name, type_name): (String, String)| {
            let kind = Kind::of(type_name.split([' ', '(']).next().unwrap_or_default(), None);
            Field { name, kind, is_nullable: true, members: Vec::new(), slot: None }
        };
        Ok((pk_names.unwrap_or_default(), mysql_type.unwrap_or_default().into_iter().map(field).collect()))
    }

    /// TiCDC puts one change in a record.
    pub fn changes(&self, layout: &Layout) -> Result<Vec<RowChange<'static>>> {
        let mut changes = Vec::with_capacity(1);
        canal::decode(&self.0, layout, |change| changes.push(change)).map(|()| changes)
    }

    /// What two copies of a change have in common. With `output-row-key`, the second part tells equal rows apart.
    pub fn identity(&self) -> Result<(Fingerprint, Option<String>)> {
        let extension = canal::parse_as::<Envelope>(&self.0)?.extension;
        Ok((canal::fingerprint(&self.0)?, extension.and_then(|it| it.rowkey).filter(|key| !key.is_empty())))
    }
}
