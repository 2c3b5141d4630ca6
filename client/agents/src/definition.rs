//! Turns what a server shows of one name into a statement to import.

use std::sync::Arc;

use ddlgate_client::Table;
use ddlgate_mysql::{
    Refusal, code,
    dictionary::{Dictionary, GRANT, Shown, labels, labels::ShownLabels},
    literal,
    literals::{leading_string, text_may_show_as},
};
use ddlgate_sql::{
    script::text_with_hex_literals,
    shown::{DoubtfulColumn, doubtful_columns, without_next_id},
};

use crate::error::Result;

const DOUBT: &str = "a label of an ENUM or SET shows a \"?\", which may stand for a 4-byte character";

#[derive(Debug, Clone)]
pub(crate) enum Found {
    /// The CREATE statement of a database, a table or a sequence.
    Definition(Arc<str>),
    View,
    Nothing,
    /// Why it cannot be imported.
    Unreadable(String),
}

/// None while a DDL holds the name.
pub(crate) async fn read(dictionary: &mut Dictionary, (database, name): &(String, String)) -> Result<Option<Found>> {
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
    // An import that is repeated after a kill must have the same text.
    let mut sql = without_next_id(&shown);
    for column in doubtful_columns(&shown) {
        let (quoted_column, is_set, labels) = (column.name, column.is_set, &column.labels);
        match dictionary.real_labels(&ShownLabels { table: &table, quoted_column, is_set, labels }).await {
            Ok(Some(labels)) => match with_real_labels(&column, &labels) {
                Some(line) => sql = sql.replacen(column.line, &line, 1),
                None => return Ok(None),
            },
            Ok(None) => return unreadable(format!("{DOUBT}; give its CREATE TABLE to `ddlgate schema import`")),
            Err(error) if error.code() == Some(code::LOCK_WAIT_TIMEOUT) => return Ok(None),
            Err(ddlgate_mysql::Error::Refused(Refusal { message, .. })) => {
                let cure = format!("grant {} on its database", labels::privileges(dictionary.dialect));
                return unreadable(format!(
                    "{DOUBT}; {cure}, or give its CREATE TABLE to `ddlgate schema import` ({message})"
                ));
            }
            Err(other) => return Err(other.into()),
        }
    }
    for line in shown.split('\n').filter(|line| line.contains('?')) {
        match with_real_default(dictionary, &table, line).await {
            Ok(Some(real)) => sql = sql.replacen(line, &real, 1),
            Err(error) if error.code() == Some(code::LOCK_WAIT_TIMEOUT) => return Ok(None),
            // A question mark in a default is most often just that.
            Ok(None) | Err(ddlgate_mysql::Error::Refused(_)) => {}
            Err(other) => return Err(other.into()),
        }
    }
    Ok(Some(Found::Definition(sql.into())))
}

/// The column's line. None if the labels are not those that it shows, since the table has changed meanwhile.
fn with_real_labels(column: &DoubtfulColumn<'_>, labels: &[Vec<u8>]) -> Option<String> {
    let differs =
        |(real, shown): (&Vec<u8>, &String)| str::from_utf8(real).is_ok_and(|real| !text_may_show_as(real, shown));
    if labels.iter().zip(&column.labels).any(differs) {
        return None;
    }
    let as_sql = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("x'{}'", hex::encode(bytes)), literal);
    let (start, rest) = column.around_labels;
    let start = start.to_owned() + &labels.iter().map(|real| as_sql(real)).collect::<Vec<_>>().join(",");
    let default = rest.split_once(" DEFAULT ").and_then(|(before, value)| Some((before, leading_string(value)?)));
    let Some((before, (shown, after))) = default else { return Some(start + rest) };
    let real = |member: &str| {
        column.labels.iter().position(|shown| shown == member).map_or(member.into(), |n| labels[n].clone())
    };
    let members: Vec<Vec<u8>> = if column.is_set { shown.split(',').map(real).collect() } else { vec![real(&shown)] };
    Some(format!("{start}{before} DEFAULT {}{after}", as_sql(&members.join(&b','))))
}

/// The line of a CHAR or a VARCHAR whose default shows a "?" for a 4-byte character, with that character.
async fn with_real_default(
    dictionary: &mut Dictionary,
    table: &Table,
    line: &str,
) -> ddlgate_mysql::Result<Option<String>> {
    let parts = || {
        let (column, _) = line.split_once("` varchar(").or_else(|| line.split_once("` char("))?;
        let (before, value) = line[column.len()..].split_once(" DEFAULT ")?;
        let (shown, after) = leading_string(value).filter(|(shown, _)| shown.contains('?'))?;
        let name = column.strip_prefix("  `")?.replace("``", "`");
        Some((name, &line[..column.len() + before.len()], shown, after))
    };
    let Some((column, before, shown, after)) = parts() else { return Ok(None) };
    let real = dictionary.real_default(table, &column).await?;
    let real = real.filter(|real| *real != shown && text_may_show_as(real, &shown));
    Ok(real.map(|real| format!("{before} DEFAULT {}{after}", literal(&real))))
}
