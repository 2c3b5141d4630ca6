//! MariaDB's bulk execution, in which one prepared INSERT takes many rows. It costs the server half of what their text
//! does, since nothing is parsed for a row.

use ddlgate_change::Value;
use ddlgate_sql::Dialect;
use mysql_async::{Params, Value as Parameter, prelude::Queryable};

use super::{
    Row,
    kind::Kind,
    patiently,
    sql::bytes_of,
    statement::{PACKET_OVERHEAD, STATEMENT_BYTES, has_same_slots, insertion_head, stored},
};
use crate::sink::{Result, TargetSession, TargetTable};

/// Fewer do not pay for preparing a statement.
const FEWEST_ROWS: usize = 16;
/// The most that a packet has for a parameter, besides the bytes of a string.
const PARAMETER_BYTES: usize = 12;

/// A statement with the parameters for a run of rows.
pub(super) struct Bulk {
    sql: String,
    pub rows: Vec<Params>,
}

impl TargetSession {
    /// The INSERT of the first row, and of as many of the next as are like it and fit in a packet. `None` if that is not
    /// possible, or not worth it.
    pub(super) fn bulk(&self, tail: &str, table: &TargetTable, rows: &[&Row]) -> Option<Bulk> {
        let first = rows.first().filter(|_| rows.len() >= FEWEST_ROWS)?;
        stored(table, first).next().filter(|(column, _)| column.dialect == Dialect::MariaDb)?;
        let mut kinds = vec![Kind::Null; stored(table, first).count()];
        let (mut taken, mut widened) = (Vec::new(), kinds.clone());
        let mut room = self.packet_bytes.saturating_sub(PACKET_OVERHEAD).min(STATEMENT_BYTES);
        let mut take = |row: &Row| {
            let mut parameters = Vec::with_capacity(widened.len());
            for ((column, value), kind) in stored(table, row).zip(&mut widened) {
                *kind = kind.with(column, value)?;
                let parameter = parameter(value)?;
                let string_bytes = if let Parameter::Bytes(bytes) = &parameter { bytes.len() } else { 0 };
                room = room.checked_sub(PARAMETER_BYTES + string_bytes)?;
                parameters.push(parameter);
            }
            kinds.copy_from_slice(&widened);
            Some(Params::Positional(parameters))
        };
        taken.extend(rows.iter().take_while(|row| has_same_slots(row, first)).map_while(|row| take(row)));

        // The driver sends every string as text in the session's character set.
        let marks = kinds.iter().map(|kind| if *kind == Kind::Bytes { "CAST(? AS BINARY)" } else { "?" });
        let head = insertion_head(&format!("INSERT INTO {}", table.name), table, first);
        let sql = format!("{head}({}){tail}", Vec::from_iter(marks).join(","));
        // The driver may take a colon in a name for a named parameter.
        let is_sendable = !sql.contains(':') && sql.len() + PACKET_OVERHEAD <= self.packet_bytes;
        (taken.len() >= FEWEST_ROWS && is_sendable).then_some(Bulk { sql, rows: taken })
    }

    /// Returns how many rows it affected. Through a proxy that knows no bulk execution, only the last row counts.
    ///
    /// The statement is not kept, since the server has only so many for all its sessions.
    pub(super) async fn execute_bulk(&mut self, Bulk { sql, rows }: Bulk) -> Result<u64> {
        let connection = &mut self.connection;
        patiently(async {
            let statement = connection.prep(sql).await?;
            connection.exec_batch(&statement, rows).await?;
            let affected = connection.affected_rows();
            connection.close(statement).await.map(|()| affected)
        })
        .await
    }
}

fn parameter(value: &Value) -> Option<Parameter> {
    Some(match value {
        Value::Null => Parameter::NULL,
        Value::Signed(number) => Parameter::Int(*number),
        Value::Unsigned(number) => Parameter::UInt(*number),
        Value::Float(number) => Parameter::Double((*number).into()),
        Value::Double(number) => Parameter::Double(*number),
        Value::Decimal(digits) => Parameter::Bytes(digits.as_bytes().into()),
        other => Parameter::Bytes(bytes_of(other)?.into_owned()),
    })
}
