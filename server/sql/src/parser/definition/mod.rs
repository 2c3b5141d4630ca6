//! The grammar of what a table holds: columns, keys, options, and the clauses that change them.
//!
//! Unlike the rules for claims, these pass over nothing that could bear on a schema. A rule that returns None leaves
//! the cursor where it gave up.

mod clause;
mod column;
mod data_type;
mod edits;
mod expression;
mod key;
mod options;
pub(crate) mod partition;
mod why;

pub(crate) use edits::*;
pub(crate) use expression::{Clock, Constant, Expression, string};
pub(crate) use key::ACTIONS;
use smol_str::{SmolStr, format_smolstr};
pub(crate) use why::Why;

use super::head::Verb;
use super::names;
use crate::ast::{AlterClause, IndexStatement, Passage};
use crate::cursor::Cursor;
use crate::lexer::Kind;

/// The servers allow 64 characters.
const MAX_NAME_BYTES: usize = 256;

pub(crate) fn create_table<'a>(elements: &[Passage<'a>], tail: &Passage<'a>) -> Result<Edits<'a>, Why> {
    let mut edits = Edits { redefines: true, ..Edits::default() };
    for passage in elements {
        whole(&passage.tokens, |cursor| element(cursor, &mut edits, false))?;
    }
    let mut query = tail.tokens.clone();
    while !query.at_end() && !query.is("SELECT") && !query.is("TABLE") {
        query.advance();
    }
    let mut values = tail.tokens.clone();
    values.take_until(|cursor| cursor.is("VALUES"));
    if !query.at_end() || !values.at_end() {
        return Err("it was created from a query, and the log does not list its columns".into());
    }
    whole(&tail.tokens, |cursor| {
        // MySQL marks the CREATE that it writes for a CREATE TABLE … SELECT with these words, among the options.
        while cursor.eat_words("START TRANSACTION") || options::table_option(cursor, &mut edits)? {
            cursor.eat_symbol(b',');
        }
        options::partitioning(cursor, &mut edits)?;
        while cursor.eat_one_of(&["START TRANSACTION", "ON COMMIT DELETE ROWS", "ON COMMIT PRESERVE ROWS"]) {}
        Some(())
    })?;
    Ok(edits)
}

/// What follows the source of LIKE.
pub(crate) fn after_like(tail: &Cursor) -> Result<(), Why> {
    whole(tail, |cursor| {
        cursor.eat_symbol(b')');
        cursor.eat_one_of(&["ON COMMIT DELETE ROWS", "ON COMMIT PRESERVE ROWS"]);
        Some(())
    })
}

pub(crate) fn alter_table<'a>(clauses: &[AlterClause<'a>]) -> Result<Edits<'a>, Why> {
    let mut edits = Edits::default();
    // The commas of a list of partitions, say, cut it into what look like clauses.
    let mut in_list = false;
    for clause in clauses {
        match clause {
            AlterClause::RenameTo(_) => {}
            AlterClause::MaintainPartitions => in_list = true,
            AlterClause::TradePartition { lead, .. } => {
                whole(lead, clause::trade)?;
                in_list = true;
            }
            AlterClause::Other(passage) if in_list && clause::continues_list(passage.tokens.clone()) => {}
            AlterClause::Other(passage) => {
                in_list = whole(&passage.tokens, |cursor| clause::parse(cursor, &mut edits))? == clause::Ending::InList;
            }
        }
    }
    Ok(edits)
}

pub(crate) fn index_statement<'a>(statement: &IndexStatement<'a>) -> Result<Edits<'a>, Why> {
    let mut edits = Edits::default();
    let after_table = |cursor: &mut Cursor| {
        names::skip_lock_timeout(cursor);
        while cursor.attempt(options::method).is_some() {}
        Some(())
    };
    if statement.head.verb == Verb::Drop {
        edits.drops.push(whole(&statement.before_table, |cursor| clause::dropped(cursor, Part::Index))?);
        whole(&statement.after_table, after_table)?;
    } else {
        let mut key = Key { kind: statement.head.index_kind, or_replace: statement.head.or_replace, ..Key::default() };
        whole(&statement.before_table, |cursor| key::heading(cursor, &mut key))?;
        whole(&statement.after_table, |cursor| key::body(cursor, &mut key).and_then(|()| after_table(cursor)))?;
        edits.keys.push(key);
    }
    Ok(edits)
}

pub(crate) fn database_options(tokens: &Cursor) -> Result<Encoding, Why> {
    whole(tokens, options::database_options)
}

/// A column's type alone, without the labels of an ENUM or SET.
pub(crate) fn column_type(cursor: &mut Cursor) -> Option<crate::model::DataType> {
    data_type::parse(cursor).map(|spec| spec.data_type)
}

/// The type of a sequence's values, if the statement names one.
pub(crate) fn sequence_type(tokens: &Cursor) -> Result<Option<TypeSpec>, Why> {
    let mut cursor = tokens.clone();
    cursor.take_until(|cursor| cursor.is("AS"));
    if cursor.eat("AS") { data_type::parse(&mut cursor).map(Some).ok_or_else(|| stuck(&cursor)) } else { Ok(None) }
}

/// A column, key, constraint or period.
fn element<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>, if_not_exists: bool) -> Option<()> {
    if key::starts_here(cursor) {
        return key::parse(cursor, edits);
    }
    if cursor.is("PERIOD") && cursor.ahead().is_any(&["FOR", "IF"]) {
        return key::period(cursor, edits);
    }
    let column = column::parse(cursor, edits, if_not_exists)?;
    edits.columns.push(ColumnEdit { column, replaces: None, place: None, optional: if_not_exists });
    Some(())
}

/// The name of a column, key or constraint. Old servers let it be qualified.
fn part_name(cursor: &mut Cursor) -> Option<SmolStr> {
    let mut name = names::name(cursor)?.name;
    if cursor.eat_symbol(b'.') {
        name = names::identifier_or_keyword(cursor)?;
    }
    (name.len() <= MAX_NAME_BYTES).then(|| name.into())
}

/// A name that may also be written as a string, in lower case.
fn lower_name(cursor: &mut Cursor) -> Option<SmolStr> {
    let name =
        if cursor.kind() == Some(Kind::String) { expression::string(cursor)? } else { part_name(cursor)?.into() };
    (name.len() <= MAX_NAME_BYTES).then(|| name.to_ascii_lowercase().into())
}

fn whole<'a, T>(tokens: &Cursor<'a>, rule: impl FnOnce(&mut Cursor<'a>) -> Option<T>) -> Result<T, Why> {
    let mut cursor = tokens.clone();
    rule(&mut cursor).filter(|_| cursor.at_end()).ok_or_else(|| stuck(&cursor))
}

fn stuck(cursor: &Cursor) -> Why {
    let place = match cursor.kind() {
        None => "the end of a clause".into(),
        Some(Kind::Word | Kind::NamePart | Kind::Symbol(_)) => {
            format!("\"{:.64}\"", cursor.text().escape_debug().to_string())
        }
        Some(Kind::QuotedName) => "a quoted name".into(),
        Some(_) => "a literal".into(),
    };
    Why::Unclear(format_smolstr!("its definition is not understood at {place}"))
}
