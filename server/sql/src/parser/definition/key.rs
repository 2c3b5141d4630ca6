//! Keys, constraints and periods.

use smol_str::SmolStr;

use super::{Check, Edits, Key, Reference, data_type, expression, options, part_name};
use crate::cursor::Cursor;
use crate::model::{IndexKind, IndexPart, Period};
use crate::parser::head::INDEX_KINDS;
use crate::parser::names;

const CONSTRAINTS: &[&str] = &["PRIMARY", "UNIQUE", "FOREIGN", "CHECK", "REFERENCES"];

pub(crate) const ACTIONS: &[&str] = &["RESTRICT", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION"];

/// With whether the optimizer may use the index.
pub(super) const VISIBILITY: &[(&str, bool)] =
    &[("VISIBLE", true), ("INVISIBLE", false), ("NOT IGNORED", true), ("IGNORED", false)];
pub(super) const ENFORCEMENT: &[(&str, bool)] = &[("ENFORCED", true), ("NOT ENFORCED", false)];

const IDLE_OPTIONS: &[&str] = &["CLUSTERED", "NONCLUSTERED", "GLOBAL", "LOCAL", "ADD_COLUMNAR_REPLICA_ON_DEMAND"];
const IDLE_SETTINGS: &[&str] = &[
    "COMMENT",
    "KEY_BLOCK_SIZE",
    "WITH PARSER",
    "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "PRE_SPLIT_REGIONS",
];

pub(super) fn starts_here(cursor: &Cursor) -> bool {
    // Most servers let a column have one of these names.
    if cursor.is_any(&["VECTOR", "COLUMNAR"]) {
        return data_type::parse(&mut cursor.ahead()).is_none();
    }
    cursor.is_any(CONSTRAINTS) || cursor.is_any(&["CONSTRAINT", "KEY", "INDEX", "FULLTEXT", "SPATIAL"])
}

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>) -> Option<()> {
    let mut key = Key { constraint: constraint_name(cursor)?, ..Key::default() };
    if cursor.eat("CHECK") {
        edits.redefines = true;
        edits.details.checks.push(check(cursor, key.constraint)?);
        return Some(());
    }
    let foreign = cursor.eat("FOREIGN");
    key.kind = if cursor.eat("PRIMARY") { IndexKind::Primary } else { cursor.one_of(INDEX_KINDS).unwrap_or_default() };
    cursor.eat_any(&["KEY", "INDEX"]);
    heading(cursor, &mut key)?;
    body(cursor, &mut key)?;
    if foreign {
        key.reference = Some(reference(cursor, false)?);
    }
    edits.keys.push(key);
    Some(())
}

/// What follows CHECK.
pub(super) fn check(cursor: &mut Cursor, name: Option<SmolStr>) -> Option<Check> {
    let condition = cursor.group()?.spelling().into();
    Some(Check { name, condition, enforced: cursor.one_of(ENFORCEMENT).unwrap_or(true), column: None })
}

/// `[CONSTRAINT [name]]`.
pub(super) fn constraint_name(cursor: &mut Cursor) -> Option<Option<SmolStr>> {
    if !cursor.eat("CONSTRAINT") {
        return Some(None);
    }
    names::if_not_exists(cursor);
    if cursor.is_any(CONSTRAINTS) || eat_empty_name(cursor) { Some(None) } else { part_name(cursor).map(Some) }
}

/// TiDB prints a missing name so.
fn eat_empty_name(cursor: &mut Cursor) -> bool {
    cursor.text() == "``" && cursor.eat_kind(crate::lexer::Kind::QuotedName)
}

/// What comes before the list of parts.
pub(super) fn heading(cursor: &mut Cursor, key: &mut Key) -> Option<()> {
    key.if_not_exists = names::if_not_exists(cursor);
    if !cursor.is_symbol(b'(') && !cursor.is("USING") && !eat_empty_name(cursor) {
        key.name = Some(part_name(cursor)?);
    }
    algorithm(cursor, key);
    Some(())
}

/// The parts and the options.
pub(super) fn body(cursor: &mut Cursor, key: &mut Key) -> Option<()> {
    cursor.expect_symbol(b'(')?;
    let descending: Vec<bool>;
    (key.parts, descending) = names::list(cursor, part)?.into_iter().unzip();
    key.descending = (0..).zip(descending).filter_map(|(place, descends)| descends.then_some(place)).collect();
    if cursor.eat_words("WITHOUT OVERLAPS") {
        key.without_overlaps = true;
        key.parts.pop();
    }
    cursor.expect_symbol(b')')?;
    names::skip_lock_timeout(cursor);
    loop {
        if let Some(name) = cursor.take_one_of(IDLE_SETTINGS) {
            key.settings.push((name, options::value(cursor)?));
        } else if let Some(is_visible) = cursor.one_of(VISIBILITY) {
            key.invisible = !is_visible;
        } else if cursor.eat("WHERE") {
            // The condition of TiDB's partial index.
            key.partial = true;
            cursor.take_until(|cursor| cursor.is_symbol(b',') || cursor.is_symbol(b')'));
        } else if !(algorithm(cursor, key) || cursor.eat_one_of(IDLE_OPTIONS) || options::engine_defined(cursor)) {
            return Some(());
        }
    }
}

fn algorithm(cursor: &mut Cursor, key: &mut Key) -> bool {
    let named = cursor.is_any(&["USING", "TYPE"])
        && cursor.ahead().is_any(&["BTREE", "HASH", "RTREE", "HNSW", "INVERTED", "HYPO"]);
    if named {
        cursor.advance();
        key.using_hash = cursor.is("HASH");
        cursor.advance();
    }
    named
}

/// With whether it descends.
fn part(cursor: &mut Cursor) -> Option<(IndexPart, bool)> {
    let part = if cursor.is_symbol(b'(') {
        IndexPart::Expression(expression::parenthesised(cursor)?)
    } else {
        let name = part_name(cursor)?;
        let prefix_length =
            if cursor.is_symbol(b'(') { Some(expression::unsigned(&mut cursor.group()?)?) } else { None };
        IndexPart::Column { name, prefix_length }
    };
    Some((part, !cursor.eat("ASC") && cursor.eat("DESC")))
}

pub(super) fn reference<'a>(cursor: &mut Cursor<'a>, inline: bool) -> Option<Reference<'a>> {
    cursor.expect("REFERENCES")?;
    let mut reference =
        Reference { parent: names::name(cursor)?, columns: Vec::new(), on_delete: "", on_update: "", inline };
    if cursor.eat_symbol(b'(') {
        reference.columns = names::list(cursor, part_name)?;
        cursor.expect_symbol(b')')?;
    }
    loop {
        if cursor.eat_words("ON DELETE") {
            reference.on_delete = action(cursor)?;
        } else if let Some(action) = cursor.attempt(|cursor| cursor.eat_words("ON UPDATE").then(|| action(cursor))?) {
            reference.on_update = action;
        } else if !cursor.eat_one_of(&["MATCH FULL", "MATCH PARTIAL", "MATCH SIMPLE"]) {
            return Some(reference);
        }
    }
}

fn action(cursor: &mut Cursor) -> Option<&'static str> {
    cursor.take_one_of(ACTIONS)
}

/// The period of system time needs no record, since its columns say the same.
pub(super) fn period(cursor: &mut Cursor, edits: &mut Edits) -> Option<()> {
    cursor.expect("PERIOD")?;
    names::if_not_exists(cursor);
    cursor.expect("FOR")?;
    let system_time = cursor.is("SYSTEM_TIME");
    let name = part_name(cursor)?;
    let [start, end] = names::list(&mut cursor.group()?, part_name)?.try_into().ok()?;
    if !system_time {
        edits.period = Some(Period { name, start, end });
    }
    Some(())
}
