//! Which tables a statement about rows may write, for a reader of a binary log that finds it there in place of its rows.

mod built_in;

use std::collections::BTreeSet;

use super::head::{self, Object, Verb};
use super::table_use::QualifiedName;
use super::{mentions, names};
use crate::ast::Name;
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::session::Syntax;
use crate::{Namespace, Session};

const MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"];
const AFTER_TABLES: &[&str] = &["WHERE", "ORDER", "LIMIT", "RETURNING"];

/// All that the text tells. A name may be a view's, and a table may have triggers.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Writes {
    /// In doubt, a table is listed here.
    pub tables: BTreeSet<QualifiedName>,
    /// The other names that it has.
    pub reads: BTreeSet<QualifiedName>,
    /// It may update or delete rows, which is what makes a foreign key act.
    pub changes_old_rows: bool,
    /// It is the CREATE of the table that it fills.
    pub creates: bool,
    /// The first function that it calls which may be a stored one, and so may write anything.
    pub stored_function: Option<String>,
}

/// Reads INSERT, REPLACE, UPDATE, DELETE, LOAD, and a CREATE TABLE with a query. `None` for every other statement, and
/// for one that is not understood.
pub fn writes(sql: &str, session: &Session) -> Option<Writes> {
    let mut cursor = Cursor::new(sql, Syntax::of(session));
    while cursor.eat_phrase(&["SET", "STATEMENT"]) {
        // The log then has the mode that it sets, and not the one by which it was read.
        if cursor.take_until(|cursor| cursor.is("FOR")).spelling().to_ascii_lowercase().contains("sql_mode") {
            return None;
        }
        cursor.expect("FOR")?;
    }
    let mut writes = Writes { creates: cursor.is("CREATE"), ..Writes::default() };
    let mentioned = || mentions::in_body(cursor.clone()).tables;
    let (written, mut rest, mentioned) = if writes.creates {
        let (table, query) = filled_table(cursor.clone())?;
        (vec![table], query, mentioned())
    } else if cursor.is_any(&["INSERT", "REPLACE", "LOAD"]) {
        let (table, rest) = inserted_table(cursor.clone())?;
        let before_table = cursor.clone().up_to(&rest);
        writes.changes_old_rows = has_word(before_table, "REPLACE") || has_word(rest.clone(), "DUPLICATE");
        (vec![table], rest, mentioned())
    } else if cursor.is_any(&["UPDATE", "DELETE", "WITH"]) {
        let mentioned = mentioned();
        writes.changes_old_rows = true;
        (changed_tables(cursor.clone(), &mentioned)?, cursor, mentioned)
    } else {
        return None;
    };
    while !rest.at_end() {
        if rest.kind() == Some(Kind::Unterminated) || rest.is_symbol(b';') && !rest.ahead().at_end() {
            return None;
        }
        let function = next_stored_function(&mut rest);
        writes.stored_function = writes.stored_function.or(function);
    }
    writes.tables = written.iter().map(|name| qualified(name, session)).collect();
    writes.reads =
        mentioned.iter().map(|name| qualified(name, session)).filter(|name| !writes.tables.contains(name)).collect();
    Some(writes)
}

/// The table of a CREATE TRIGGER.
pub fn trigger_table(sql: &str, session: &Session) -> Option<QualifiedName> {
    let cursor = &mut Cursor::new(sql, Syntax::of(session));
    let head = head::read(cursor).ok()??;
    (head.verb == Verb::Create && head.object == Object::Program(Namespace::Trigger)).then_some(())?;
    names::if_not_exists(cursor);
    let (database, _) = qualified(&names::name(cursor)?, session);
    cursor.take_until(|cursor| cursor.is("ON"));
    cursor.expect("ON")?;
    Some(qualified(&names::name(cursor)?, &Session { database: &database, ..*session }))
}

fn qualified(name: &Name, session: &Session) -> QualifiedName {
    (name.database.as_deref().unwrap_or(session.database).to_owned(), name.name.to_string())
}

fn has_word(mut cursor: Cursor, word: &str) -> bool {
    cursor.take_until(|cursor| cursor.is(word));
    !cursor.at_end()
}

/// With the cursor at the query.
fn filled_table(mut cursor: Cursor) -> Option<(Name, Cursor)> {
    (head::read(&mut cursor).ok()??.object == Object::Table).then_some(())?;
    names::if_not_exists(&mut cursor);
    let table = names::name(&mut cursor)?;
    // A partition's VALUES is followed by IN or LESS THAN.
    let is_rows = |cursor: &Cursor| cursor.is("VALUES") && (cursor.ahead().is_symbol(b'(') || cursor.ahead().is("ROW"));
    while !(cursor.is_any(&["SELECT", "TABLE"]) || is_rows(&cursor)) {
        cursor.kind()?;
        cursor.advance();
    }
    Some((table, cursor))
}

/// With the cursor after it.
fn inserted_table(mut cursor: Cursor) -> Option<(Name, Cursor)> {
    if cursor.is("LOAD") {
        cursor.take_until(|cursor| cursor.is("TABLE"));
    }
    cursor.advance();
    while cursor.eat_any(MODIFIERS) {}
    Some((names::name(&mut cursor)?, cursor))
}

/// Those of an UPDATE or a DELETE, which may join tables that it only reads.
fn changed_tables<'a>(mut cursor: Cursor<'a>, mentioned: &[Name<'a>]) -> Option<Vec<Name<'a>>> {
    cursor.take_until(|cursor| cursor.is_any(&["UPDATE", "DELETE"]));
    let is_update = cursor.is("UPDATE");
    cursor.advance();
    while cursor.eat_any(MODIFIERS) {}
    let (joined, targets) = if is_update {
        let joined = cursor.take_until(|cursor| cursor.is("SET"));
        cursor.expect("SET")?;
        (joined, names::list(&mut cursor, assigned_table))
    } else {
        let _ = cursor.eat_phrase(&["HISTORY", "FROM"]) || cursor.eat("FROM");
        let targets = names::list(&mut cursor, deleted_table)?;
        if !cursor.eat_any(&["FROM", "USING"]) {
            return Some(targets);
        }
        // An index hint may say FOR ORDER BY.
        (cursor.take_until(|cursor| cursor.is("WHERE")), Some(targets))
    };
    let tables = with_aliases(joined, mentioned);
    let is_called = |(table, alias): &(Name, Option<Name>), target: &Name| {
        let lower = |name: &Name| crate::fold_case(&name.name);
        lower(table) == lower(target) || alias.as_ref().is_none_or(|alias| lower(alias) == lower(target))
    };
    let targets =
        targets.filter(|targets| targets.iter().all(|target| tables.iter().any(|table| is_called(table, target))));
    let may_change =
        |table: &&_| targets.as_ref().is_none_or(|targets| targets.iter().any(|target| is_called(table, target)));
    let changed: Vec<_> = tables.iter().filter(may_change).map(|(table, _)| table.clone()).collect();
    (!changed.is_empty()).then_some(changed)
}

/// Of `table.column = …`. `None` if the column stands alone, and so may be any table's.
fn assigned_table<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    let Name { database, name } = names::name(cursor)?;
    let table = if cursor.is_symbol(b'.') { name } else { database? };
    cursor.take_until(|cursor| cursor.is_symbol(b',') || cursor.is_any(AFTER_TABLES));
    Some(Name { database: None, name: table })
}

/// `table`, `table.*`, `database.table` or `database.table.*`.
fn deleted_table<'a>(cursor: &mut Cursor<'a>) -> Option<Name<'a>> {
    let table =
        cursor.attempt(names::name).or_else(|| Some(Name { database: None, name: names::identifier(cursor)? }))?;
    if cursor.eat_symbol(b'.') {
        cursor.expect_symbol(b'*')?;
    }
    Some(table)
}

/// Each mentioned table with the word after it, which is its alias if it has one. `None` where that may come later.
fn with_aliases<'a>(mut cursor: Cursor<'a>, mentioned: &[Name<'a>]) -> Vec<(Name<'a>, Option<Name<'a>>)> {
    let mentioned: BTreeSet<_> = mentioned.iter().map(|table| (&table.database, &table.name)).collect();
    let mut tables = Vec::new();
    while !cursor.at_end() {
        match cursor.attempt(names::name) {
            Some(table) if mentioned.contains(&(&table.database, &table.name)) => {
                let mut after = cursor.clone();
                let is_next = !after.is_any(&["PARTITION", "FOR"]) && !after.is_symbol(b'=');
                after.eat("AS");
                let alias = is_next.then(|| names::name_or_string(&mut after).unwrap_or_else(|| table.clone()));
                tables.push((table, alias));
            }
            Some(_) => {}
            None => cursor.advance(),
        }
    }
    tables
}

/// Passes at least one token.
fn next_stored_function(cursor: &mut Cursor) -> Option<String> {
    let (kind, text) = (cursor.kind()?, cursor.text());
    // What follows AS is an alias or a type.
    if cursor.eat("AS") {
        names::identifier_or_keyword(cursor);
        return None;
    }
    cursor.advance();
    let is_call = matches!(kind, Kind::Word | Kind::NamePart | Kind::QuotedName) && cursor.is_symbol(b'(');
    (is_call && !(kind == Kind::Word && built_in::has(text))).then(|| text.into())
}
