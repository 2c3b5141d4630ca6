//! Turns what a server shows of one name into a statement to import.

use ddlgate_client::{Statement, Table};
use ddlgate_sql::script::text_with_hex_literals;

use super::touches::Name;
use crate::{
    Error,
    database::{literal, quoted},
    dictionary::{Dictionary, GRANT, Shown},
    error::{Result, code},
    verify::literals::{leading_string, text_may_show_as},
};

/// These hold characters that SHOW CREATE TABLE prints as question marks.
const WIDE_CHARSETS: [&str; 4] = ["utf8mb4", "utf16", "utf32", "binary"];

#[derive(Debug, Clone)]
pub(super) enum Found {
    /// Of a database, a table or a sequence.
    Definition(Box<Statement>),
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
    let bytes = match shown {
        Shown::Definition(bytes) => bytes,
        Shown::Locked => return Ok(None),
        Shown::View => return Ok(Some(Found::View)),
        Shown::Absent => return Ok(Some(Found::Nothing)),
        Shown::Denied => return Ok(Some(Found::Unreadable(format!("the user may not see it; {GRANT} cures that")))),
        Shown::Broken(message) => return Ok(Some(Found::Unreadable(message))),
    };
    let Some(sql) = text_with_hex_literals(&bytes) else {
        return Ok(Some(Found::Unreadable("its definition is not valid text".into())));
    };
    let sql = match with_wide_characters(dictionary, &table, sql).await {
        Ok(Some(sql)) => sql,
        Ok(None) | Err(Error::Database { code: code::LOCK_WAIT_TIMEOUT, .. }) => return Ok(None),
        Err(Error::Database { message, .. }) => {
            let doubt = "a label of an ENUM or SET shows a \"?\", which may stand for a 4-byte character";
            return Ok(Some(Found::Unreadable(format!("{doubt}; grant SELECT on the table ({message})"))));
        }
        Err(other) => return Err(other),
    };
    let mut statement = Statement::new(without_next_id(&sql)).in_database(database);
    // The text spells out every default, so none may be added.
    let variables =
        [("explicit_defaults_for_timestamp", "ON"), ("foreign_key_checks", "OFF"), ("version", &dictionary.version)];
    statement.variables = variables.into_iter().map(|(name, value)| (name.into(), value.into())).collect();
    Ok(Some(Found::Definition(statement.into())))
}

/// The catalog keeps only that the name is a view, and its real text would take more privileges.
pub(super) fn view((database, name): &Name) -> Statement {
    Statement::new(format!("CREATE VIEW {} AS SELECT 1", quoted(name))).in_database(database)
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

/// Puts back what the server prints as question marks in labels. None if the table changed meanwhile.
async fn with_wide_characters(dictionary: &mut Dictionary, table: &Table, sql: String) -> Result<Option<String>> {
    if !sql.contains('?') {
        return Ok(Some(sql));
    }
    let table_charset = word_after(sql.rsplit("\n) ").next().unwrap_or_default(), " DEFAULT CHARSET=");
    let mut lines = Vec::new();
    // Each column has a line, since line breaks in literals are escaped.
    for line in sql.split('\n') {
        let charset = word_after(line, " CHARACTER SET ").or(table_charset).unwrap_or_default();
        let column = ["` enum(", "` set("].iter().find_map(|marker| Some((line.split_once(marker)?, *marker)));
        match column.filter(|((name, _), _)| name.starts_with("  `") && is_one_name(&name[3..])) {
            Some(((name, rest), marker)) if WIDE_CHARSETS.iter().any(|wide| charset.starts_with(wide)) => {
                let column = format!("{}.{}.{}`", quoted(&table.database), quoted(&table.name), name.trim_start());
                let Some(rest) = with_real_labels(dictionary, &column, marker == "` set(", rest).await? else {
                    return Ok(None);
                };
                lines.push([name, marker, &rest].concat());
            }
            _ => lines.push(line.into()),
        }
    }
    Ok(Some(lines.join("\n")))
}

/// `rest` begins with the first label. A variable of the column's type shows a label as it is.
async fn with_real_labels(
    dictionary: &mut Dictionary,
    column: &str,
    is_set: bool,
    mut rest: &str,
) -> Result<Option<String>> {
    // As it is shown, and as it is.
    let mut labels: Vec<(String, Vec<u8>)> = Vec::new();
    while let Some((shown, after)) = leading_string(rest) {
        let mut real = shown.clone().into_bytes();
        if shown.contains('?') {
            let number = if is_set { 1_u64 << labels.len().min(63) } else { labels.len() as u64 + 1 };
            let block = format!("BEGIN NOT ATOMIC DECLARE v TYPE OF {column}; SET v = {number}; SELECT v; END");
            real = dictionary.session.one(&block).await?;
            if str::from_utf8(&real).is_ok_and(|real| !text_may_show_as(real, &shown)) {
                return Ok(None);
            }
        }
        labels.push((shown, real));
        rest = after.strip_prefix(',').unwrap_or(after);
    }
    let as_sql = |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| format!("x'{}'", hex::encode(bytes)), literal);
    let list = labels.iter().map(|(_, real)| as_sql(real)).collect::<Vec<_>>().join(",");
    let default = rest.split_once(" DEFAULT ").and_then(|(before, value)| Some((before, leading_string(value)?)));
    let Some((before, (shown, after))) = default else { return Ok(Some(list + rest)) };
    let real =
        |member: &str| labels.iter().find(|(shown, _)| shown == member).map_or(member.into(), |(_, real)| real.clone());
    let members: Vec<Vec<u8>> = if is_set { shown.split(',').map(real).collect() } else { vec![real(&shown)] };
    Ok(Some(format!("{list}{before} DEFAULT {}{after}", as_sql(&members.join(&b',')))))
}

fn word_after<'a>(text: &'a str, marker: &str) -> Option<&'a str> {
    text.split_once(marker)?.1.split([' ', ',']).next()
}

/// Within a quoted name, a backtick is doubled.
fn is_one_name(text: &str) -> bool {
    !text.replace("``", "").contains('`')
}
