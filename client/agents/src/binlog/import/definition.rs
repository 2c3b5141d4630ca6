//! Turns what a server shows of one name into a statement to import.

use std::sync::Arc;

use ddlgate_client::{Dialect, Table};
use ddlgate_sql::script::text_with_hex_literals;

use super::touches::Name;
use crate::{
    Error,
    create_text::{DoubtfulColumn, doubtful_columns},
    database::{literal, quoted},
    dictionary::{Dictionary, GRANT, Shown},
    error::{Result, code},
    verify::literals::{leading_string, text_may_show_as},
};

const DOUBT: &str = "a label of an ENUM or SET shows a \"?\", which may stand for a 4-byte character";

#[derive(Debug, Clone)]
pub(super) enum Found {
    /// The CREATE statement of a database, a table or a sequence.
    Definition(Arc<str>),
    View,
    Nothing,
    /// Why it cannot be imported.
    Unreadable(String),
}

/// None while a DDL holds the name.
pub(super) async fn read(dictionary: &mut Dictionary, (database, name): &Name) -> Result<Option<Found>> {
    let table = Table::new(database, name);
    let shown = match name.is_empty() {
        true => dictionary.show_database(database).await?,
        false => dictionary.show_table(&table).await?,
    };
    let unreadable = |why| Ok(Some(Found::Unreadable(why)));
    let bytes = match shown {
        Shown::Definition(bytes) => bytes,
        Shown::Locked => return Ok(None),
        Shown::View => return Ok(Some(Found::View)),
        Shown::Absent => return Ok(Some(Found::Nothing)),
        Shown::Denied => return unreadable(format!("the user may not see it; {GRANT} cures that")),
        Shown::Broken(message) => return unreadable(message),
    };
    let Some(shown) = text_with_hex_literals(&bytes) else {
        return unreadable("its definition is not valid text".into());
    };
    let mut sql = without_next_id(&shown);
    for column in doubtful_columns(&shown) {
        if dictionary.dialect != Dialect::Mariadb {
            return unreadable(format!("{DOUBT}; give its CREATE TABLE to `ddlgate schema import`"));
        }
        match with_real_labels(dictionary, &table, &column).await {
            Ok(Some(line)) => sql = sql.replacen(column.line, &line, 1),
            Ok(None) | Err(Error::Database { code: code::LOCK_WAIT_TIMEOUT, .. }) => return Ok(None),
            Err(Error::Database { message, .. }) => {
                return unreadable(format!("{DOUBT}; grant SELECT on the table ({message})"));
            }
            Err(other) => return Err(other),
        }
    }
    Ok(Some(Found::Definition(sql.into())))
}

/// An import that is repeated after a kill must have the same text.
fn without_next_id(sql: &str) -> String {
    let options_begin = sql.rfind("\n) ").unwrap_or(sql.len());
    let (columns, options) = sql.split_at(options_begin);
    match options.split_once(" AUTO_INCREMENT=") {
        Some((before, after)) => [columns, before, after.trim_start_matches(|c: char| c.is_ascii_digit())].concat(),
        None => sql.into(),
    }
}

/// The column's line. A variable of the column's type shows a label as it is. None if the table changed meanwhile.
async fn with_real_labels(
    dictionary: &mut Dictionary,
    table: &Table,
    column: &DoubtfulColumn<'_>,
) -> Result<Option<String>> {
    let name = format!("{}.{}.{}", quoted(&table.database), quoted(&table.name), column.name);
    let mut labels: Vec<Vec<u8>> = Vec::new();
    for shown in &column.labels {
        let mut real = shown.clone().into_bytes();
        if shown.contains('?') {
            let number = if column.is_set { 1_u64 << labels.len().min(63) } else { labels.len() as u64 + 1 };
            let block = format!("BEGIN NOT ATOMIC DECLARE v TYPE OF {name}; SET v = {number}; SELECT v; END");
            real = dictionary.session.one(&block).await?;
            if str::from_utf8(&real).is_ok_and(|real| !text_may_show_as(real, shown)) {
                return Ok(None);
            }
        }
        labels.push(real);
    }
    let as_sql = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("x'{}'", hex::encode(bytes)), literal);
    let (start, rest) = column.around_labels;
    let start = start.to_owned() + &labels.iter().map(|real| as_sql(real)).collect::<Vec<_>>().join(",");
    let default = rest.split_once(" DEFAULT ").and_then(|(before, value)| Some((before, leading_string(value)?)));
    let Some((before, (shown, after))) = default else { return Ok(Some(start + rest)) };
    let real = |member: &str| {
        column.labels.iter().position(|shown| shown == member).map_or(member.into(), |n| labels[n].clone())
    };
    let members: Vec<Vec<u8>> = if column.is_set { shown.split(',').map(real).collect() } else { vec![real(&shown)] };
    Ok(Some(format!("{start}{before} DEFAULT {}{after}", as_sql(&members.join(&b',')))))
}
