//! Keys as people type them and read them.

use ddlgate_client::{Client, File, Key, Rows, Table};

use crate::{Result, output::statement_of, positions::Given};

pub const FORMS: &str = "`ddl POSITION [ORDINAL]`, `rows DB.TABLE FIRST LAST [LANE]`, \
    `file DB.TABLE VERSION SEQUENCE [LANE]`, `start POSITION` or `abort POSITION`";

/// Its positions are numbers.
fn parse(words: &[&str]) -> Result<Key> {
    let number = |text: &str| format!("{text:?} is no number");
    let position = |text: &str| text.parse().map_err(|_| number(text));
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
    let positions = match words.first() {
        Some(&("ddl" | "start" | "abort")) => 1..2,
        Some(&"rows") => 2..4,
        Some(&"file") => 2..3,
        _ => 0..0,
    };
    let (status, mut numbered) =
        (client.status(feed).await?, Vec::from_iter(words.iter().map(|word| word.to_string())));
    for word in numbered.iter_mut().take(positions.end).skip(positions.start) {
        *word = match registered_as(client, feed, words[0], word).await? {
            Some(position) => position,
            None => Given::in_feed(client, feed, &status, word).await?.position,
        }
        .to_string();
    }
    parse(&numbered.iter().map(String::as_str).collect::<Vec<_>>())
}

/// One GTID does not give a statement's position if the feed has several domains, or if rows share its transaction.
/// So a statement that was registered under exactly the `typed` form wins over the arithmetic.
async fn registered_as(client: &Client, feed: &str, kind: &str, typed: &str) -> Result<Option<u64>> {
    let is_typed = |statement: &_| statement_of(statement).source_position == typed;
    Ok(match kind {
        _ if typed.is_empty() || typed.parse::<u64>().is_ok() => None,
        "ddl" => client.kept_ddls(feed, 0).await?.iter().find(|ddl| is_typed(&ddl.statement)).map(|ddl| ddl.position),
        "start" | "abort" => {
            let alters = client.alters(feed, 0, None).await?;
            alters.iter().find(|alter| is_typed(&alter.statement)).map(|alter| alter.start_position)
        }
        _ => None,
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
        parse(&text.split(' ').collect::<Vec<_>>())
    }

    #[test]
    fn a_key_is_shown_as_it_is_typed() {
        for text in
            ["ddl 20", "ddl 20 3", "rows d.t 1 9", "rows `a.b`.t.u 1 9 p0", "file d.t 0 2 day", "start 5", "abort 5"]
        {
            assert_eq!(show(&read(text).unwrap()), text);
        }
    }

    #[test]
    fn what_is_no_key_is_named() {
        for (text, message) in [("ddl", "is no key"), ("rows t 1 2", "is no table"), ("ddl 5 x", "is no number")] {
            assert!(read(text).unwrap_err().to_string().contains(message), "{text}");
        }
    }
}
