//! Keys as people type them and read them.

use ddlgate_client::{Client, Dialect, File, Key, Rows, Table};

use crate::{Result, output::statement_of, positions};

pub const FORMS: &str = "`ddl POSITION [ORDINAL]`, `rows DB.TABLE FIRST LAST [LANE]`, \
    `file DB.TABLE VERSION SEQUENCE [LANE]`, `start POSITION` or `abort POSITION`";

fn parse(dialect: Dialect, words: &[&str]) -> Result<Key> {
    let position = |text| positions::parse(dialect, text);
    let number = |text: &str| format!("{text:?} is no number");
    let lane = |rest: &[&str]| rest.concat();
    Ok(match *words {
        ["ddl", at] => Key::ddl(position(at)?),
        ["ddl", at, ordinal] => {
            Key::Ddl { position: position(at)?, ordinal: ordinal.parse().map_err(|_| number(ordinal))? }
        }
        ["rows", name, first, last, ref rest @ ..] if rest.len() <= 1 => {
            Rows::new(table(name)?, position(first)?, position(last)?).in_lane(lane(rest)).into()
        }
        ["file", name, version, sequence, ref rest @ ..] if rest.len() <= 1 => {
            let sequence = sequence.parse().map_err(|_| number(sequence))?;
            File::new(table(name)?, position(version)?, sequence).in_lane(lane(rest)).into()
        }
        ["start", at] => Key::AlterStart(position(at)?),
        ["abort", at] => Key::AlterAbort(position(at)?),
        _ => return Err(format!("{:?} is no key; give {FORMS}", words.join(" ")).into()),
    })
}

/// A key may come as one argument, in quotes.
pub fn words(arguments: &[String]) -> Vec<&str> {
    match arguments {
        [quoted] => quoted.split_whitespace().collect(),
        words => words.iter().map(String::as_str).collect(),
    }
}

pub async fn find(client: &Client, feed: &str, words: &[&str]) -> Result<Key> {
    let key = parse(client.status(feed).await?.dialect(), words)?;
    find_by_own_form(client, feed, key, words[1]).await
}

/// One GTID does not give a statement's position if the feed has several domains, or if rows share its transaction.
/// So a statement that was registered under exactly the `typed` form wins over the arithmetic.
async fn find_by_own_form(client: &Client, feed: &str, key: Key, typed: &str) -> Result<Key> {
    let is_typed = |statement| statement_of(statement).source_position == typed;
    let start_at = async |lowest| -> Result<u64> {
        let alters = client.alters(feed, lowest, None).await?;
        let found = alters.iter().find(|alter| statement_of(&alter.statement).source_position == typed);
        Ok(found.map_or(lowest, |alter| alter.start_position))
    };
    Ok(match key {
        _ if typed.parse::<u64>().is_ok() => key,
        Key::Ddl { position, ordinal } => {
            let ddls = client.kept_ddls(feed, position.saturating_sub(1)).await?;
            let position = ddls.iter().find(|ddl| is_typed(&ddl.statement)).map_or(position, |ddl| ddl.position);
            Key::Ddl { position, ordinal }
        }
        Key::AlterStart(lowest) => Key::AlterStart(start_at(lowest).await?),
        Key::AlterAbort(lowest) => Key::AlterAbort(start_at(lowest).await?),
        _ => key,
    })
}

/// A name that holds a dot goes in backticks.
pub fn table(text: &str) -> Result<Table> {
    let parts = match text.strip_prefix('`') {
        Some(quoted) => quoted.split_once("`."),
        None => text.split_once('.'),
    };
    let (database, name) = parts.ok_or_else(|| format!("{text:?} is no table; give DB.TABLE"))?;
    Ok(Table::new(database, name.strip_prefix('`').and_then(|name| name.strip_suffix('`')).unwrap_or(name)))
}

pub fn show_table(table: &Table) -> String {
    match table.database.contains('.') {
        true => format!("`{}`.{}", table.database, table.name),
        false => format!("{}.{}", table.database, table.name),
    }
}

pub fn show(key: &Key) -> String {
    let text = match key {
        Key::Ddl { position, ordinal: 0 } => format!("ddl {position}"),
        Key::Ddl { position, ordinal } => format!("ddl {position} {ordinal}"),
        Key::Rows(rows) => {
            format!("rows {} {} {} {}", show_table(&rows.table), rows.first_position, rows.last_position, rows.lane)
        }
        Key::File(file) => {
            format!("file {} {} {} {}", show_table(&file.table), file.schema_version, file.sequence, file.lane)
        }
        Key::AlterStart(start) => format!("start {start}"),
        Key::AlterAbort(start) => format!("abort {start}"),
        other => format!("{other:?}"),
    };
    text.trim_end().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Key> {
        parse(Dialect::Mariadb, &text.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_key_is_shown_as_it_is_typed() {
        for text in
            ["ddl 20", "ddl 20 3", "rows d.t 1 9", "rows `a.b`.t.u 1 9 p0", "file d.t 0 2 day", "start 5", "abort 5"]
        {
            assert_eq!(show(&read(text).unwrap()), text);
        }
        assert_eq!(read("abort 0-1-7").unwrap(), Key::AlterAbort(70));
    }

    #[test]
    fn what_is_no_key_is_named() {
        for (text, message) in [("ddl", "is no key"), ("rows t 1 2", "is no table"), ("ddl 5 x", "is no number")] {
            assert!(read(text).unwrap_err().to_string().contains(message), "{text}");
        }
    }
}
