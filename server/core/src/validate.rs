//! Checks of single fields. Errors name the field as the API spells it.

use crate::{Error, Key, Name, Position, TableName, limits};

/// The problem of a field that is missing.
pub const REQUIRED: &str = "is required; set it";

/// Refuses a name that is empty or too long.
pub fn name(field: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() {
        return Err(Error::invalid(field, REQUIRED));
    }
    optional_name(field, name)
}

/// Words for a person, which the feed stores.
pub(crate) fn phrase(field: &str, phrase: &str) -> Result<(), Error> {
    if phrase.is_empty() {
        return Err(Error::invalid(field, REQUIRED));
    }
    text(field, phrase, limits::REASON_BYTES)
}

pub(crate) fn optional_name(field: &str, name: &str) -> Result<(), Error> {
    text(field, name, limits::NAME_BYTES)
}

/// Refuses text of more bytes than the limit.
pub fn text(field: &str, text: &str, limit: usize) -> Result<(), Error> {
    at_most(field, text.len(), limit, "bytes", "shorten it")
}

pub(crate) fn at_most(
    field: &str,
    amount: usize,
    limit: usize,
    unit: &'static str,
    advice: &'static str,
) -> Result<(), Error> {
    if amount > limit { Err(Error::LimitExceeded { field: field.into(), limit, unit, advice }) } else { Ok(()) }
}

pub(crate) fn position(field: &str, position: Position) -> Result<(), Error> {
    if position == Position::ZERO { Err(Error::invalid(field, "is required; set it above 0")) } else { Ok(()) }
}

pub(crate) fn table(table: &TableName) -> Result<(), Error> {
    name("database", &table.database)?;
    name("name", &table.name)
}

pub(crate) fn tables(field: &str, tables: &[TableName]) -> Result<(), Error> {
    at_most(field, tables.len(), limits::KEYS_PER_CALL, "tables", "name fewer")?;
    let check = |(n, one)| table(one).map_err(|error| error.within(format_args!("{field}[{n}]")));
    tables.iter().enumerate().try_for_each(check)
}

/// Refuses more keys than one call may have.
pub fn key_count(count: usize) -> Result<(), Error> {
    at_most("keys", count, limits::KEYS_PER_CALL, "keys", "split the call, and send seen_through with the last part")
}

pub(crate) fn keys(keys: &[Key]) -> Result<(), Error> {
    key_count(keys.len())?;
    keys.iter().enumerate().try_for_each(|(n, one)| key(one).map_err(|error| error.within(format_args!("keys[{n}]"))))
}

pub(crate) fn key(key: &Key) -> Result<(), Error> {
    match key {
        Key::Ddl(id) => position("ddl.position", id.position),
        Key::Rows(rows) => {
            table(&rows.table).map_err(|error| error.within("rows.table"))?;
            position("rows.first_position", rows.first)?;
            if rows.last < rows.first {
                return Err(Error::invalid("rows.last_position", "is below first_position; give a range that ascends"));
            }
            optional_name("rows.lane", &rows.lane)
        }
        Key::File(file) => {
            table(&file.table).map_err(|error| error.within("file.table"))?;
            optional_name("file.lane", &file.lane)
        }
        Key::AlterStart(start) => position("alter_start.start_position", *start),
        Key::AlterAbort(start) => position("alter_abort.start_position", *start),
    }
}

/// The declared agents of a feed or tier, sorted. None means one, named "default".
pub(crate) fn agents(field: &str, names: &[Name]) -> Result<Vec<Name>, Error> {
    at_most(field, names.len(), limits::AGENTS, "names", "declare fewer")?;
    for (n, agent) in names.iter().enumerate() {
        name(&format!("{field}[{n}]"), agent)?;
    }
    let mut sorted = if names.is_empty() { vec!["default".into()] } else { names.to_vec() };
    sorted.sort();
    if sorted.windows(2).any(|pair| pair[0] == pair[1]) {
        return Err(Error::invalid(field, "holds a name twice; give each once"));
    }
    Ok(sorted)
}

/// The agent that a call means: the one that it names, or else the only one of those declared.
pub(crate) fn agent_name<'a>(
    role: &'static str,
    given: &'a Name,
    mut declared: impl Iterator<Item = &'a Name>,
) -> Result<Name, Error> {
    optional_name(role, given)?;
    if !given.is_empty() {
        return Ok(given.clone());
    }
    match (declared.next(), declared.next()) {
        (Some(only), None) => Ok(only.clone()),
        _ => Err(Error::invalid(role, "is required, since several are declared; name one")),
    }
}
