//! What the statements of a dump mean to someone who wants its definitions.

use super::head::{self, Object, Verb};
use super::names;
use super::table_use::QualifiedName;
use crate::Session;
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::session::Syntax;

/// The first words of what dumps hold besides definitions and settings.
#[rustfmt::skip]
const OTHER_VERBS: &[&str] = &[
    "ALTER", "ANALYZE", "BEGIN", "CALL", "CHANGE", "COMMIT", "CREATE", "DEALLOCATE", "DELETE", "DO", "DROP", "EXECUTE",
    "FLUSH", "GRANT", "INSERT", "INSTALL", "LOAD", "LOCK", "OPTIMIZE", "PREPARE", "REPLACE", "RESET", "REVOKE", "SELECT",
    "SET", "SHOW", "START", "STOP", "TRUNCATE", "UNLOCK", "UPDATE",
];
const KEY_WORDS: &[&str] =
    &["PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "CONSTRAINT", "FOREIGN", "CHECK"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Use(String),
    /// Names are in lower case. That of a user variable begins with `@`, and a system variable's has no scope.
    Set(Vec<(String, Assigned)>),
    CreateDatabase(String),
    /// Of a table or a sequence.
    CreateTable(QualifiedName),
    CreateView(QualifiedName),
    DropDatabase(String),
    Drop(Vec<QualifiedName>),
    /// ALTER TABLE or CREATE INDEX. See [`completed`].
    Completes(QualifiedName),
    /// Rows, accounts, stored programs, and whatever else leaves the tables as they are.
    Other,
    /// A change of tables that no dump makes, or no SQL at all.
    Foreign,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Assigned {
    Literal(String),
    /// The first that an expression names, spelled as in [`Command::Set`].
    Variable(String),
}

/// Only a SET or a DROP is read to its end.
pub fn command(sql: &str, session: &Session) -> Command {
    let mut cursor = Cursor::new(sql, Syntax::of(session));
    if cursor.eat("USE") {
        return names::identifier(&mut cursor)
            .filter(|_| cursor.at_end())
            .map_or(Command::Foreign, |name| Command::Use(name.into()));
    }
    if cursor.eat("SET") {
        return Command::Set(items(&mut cursor).into_iter().filter_map(assignment).collect());
    }
    let is_sql = cursor.at_end() || cursor.is_any(OTHER_VERBS);
    match head::read(&mut cursor) {
        Ok(Some(head)) if !head.temporary => definition(head, &mut cursor, session).unwrap_or(Command::Foreign),
        Ok(None) => Command::Foreign,
        _ if is_sql => Command::Other,
        _ => Command::Foreign,
    }
}

fn definition(head: head::Head, cursor: &mut Cursor, session: &Session) -> Option<Command> {
    let name = |cursor: &mut Cursor| {
        let name = names::name(cursor)?;
        Some((name.database.as_deref().unwrap_or(session.database).to_owned(), name.name.into_owned()))
    };
    let _ = names::if_exists(cursor) || names::if_not_exists(cursor);
    Some(match (head.verb, head.object) {
        (Verb::Create, Object::Database) => Command::CreateDatabase(names::identifier(cursor)?.into()),
        (Verb::Drop, Object::Database) => Command::DropDatabase(names::identifier(cursor)?.into()),
        (Verb::Create, Object::Table | Object::Sequence) => Command::CreateTable(name(cursor)?),
        (Verb::Create, Object::View) => Command::CreateView(name(cursor)?),
        (Verb::Drop, Object::Table | Object::Sequence | Object::View) => {
            Command::Drop(names::list(cursor, |cursor| name(cursor))?)
        }
        (Verb::Alter, Object::Table) => match name(cursor)? {
            _ if cursor.is_any(&["DISABLE", "ENABLE"]) => Command::Other,
            table => Command::Completes(table),
        },
        (Verb::Create, Object::Index) => {
            cursor.take_until(|cursor| cursor.is("ON"));
            cursor.expect("ON")?;
            Command::Completes(name(cursor)?)
        }
        (Verb::Rename | Verb::Restore, _) | (Verb::Drop, Object::Index) => return None,
        // That takes in ALTER DATABASE, with which a dump changes a character set for one routine, and changes it back.
        _ => Command::Other,
    })
}

fn assignment(mut cursor: Cursor) -> Option<(String, Assigned)> {
    cursor.eat_any(&["GLOBAL", "SESSION", "LOCAL"]);
    let target = if cursor.is("NAMES") { "character_set_client".into() } else { variable_name(cursor.text()) };
    cursor.advance();
    let mut literal = None;
    while let Some(kind) = cursor.kind() {
        match kind {
            Kind::Variable => return Some((target, Assigned::Variable(variable_name(cursor.text())))),
            Kind::Word if cursor.is("COLLATE") => break,
            // The last counts, as in `GTID_PURGED = '+' '…'`.
            Kind::Word | Kind::Number | Kind::String | Kind::QuotedName => {
                literal = Some(cursor.text().trim_matches(['\'', '"']))
            }
            _ => {}
        }
        cursor.advance();
    }
    Some((target, Assigned::Literal(literal?.into())))
}

fn variable_name(text: &str) -> String {
    let name = text.strip_prefix("@@").map_or(text, |system| system.rsplit('.').next().unwrap_or(system));
    name.to_ascii_lowercase()
}

/// A CREATE TABLE with the keys and AUTO_INCREMENT columns that phpMyAdmin, Workbench and mysqlpump add after the rows.
/// None if `addition` does anything else.
pub fn completed(create: &str, addition: &str, session: &Session) -> Option<String> {
    let mut cursor = Cursor::new(addition, Syntax::of(session));
    let before_head = cursor.clone();
    if head::read(&mut cursor).ok()??.object == Object::Index {
        let kind = ["UNIQUE", "FULLTEXT", "SPATIAL"].into_iter().find(|kind| before_head.ahead().is(kind));
        let name = source_of(addition, &cursor.take_until(|cursor| cursor.is("ON")), &cursor);
        cursor.expect("ON").and_then(|()| names::name(&mut cursor))?;
        let key = format!("{} KEY {name} {}", kind.unwrap_or_default(), cursor.remaining_text());
        return with_item(create, None, &key, session);
    }
    names::if_exists(&mut cursor);
    names::name(&mut cursor)?;
    let mut create = create.to_owned();
    loop {
        let mut clause = cursor.take_until(|cursor| cursor.is_symbol(b','));
        if clause.attempt(|clause| clause.expect("ADD").filter(|()| clause.is_any(KEY_WORDS))).is_some() {
            create = with_item(&create, None, source_of(addition, &clause, &cursor), session)?;
        } else if clause.eat("MODIFY") {
            clause.eat("COLUMN");
            let text = source_of(addition, &clause, &cursor);
            let column = names::identifier(&mut clause)?;
            clause.take_until(|clause| clause.is_any(&["FIRST", "AFTER"]));
            create = with_item(&create, Some(&column), text, session).filter(|_| clause.at_end())?;
        } else if !clause.is("AUTO_INCREMENT") {
            return None;
        }
        if !cursor.eat_symbol(b',') {
            return Some(create);
        }
    }
}

/// Puts an item in the place of a column, or else last.
fn with_item(create: &str, column: Option<&str>, item: &str, session: &Session) -> Option<String> {
    let mut cursor = Cursor::new(create, Syntax::of(session));
    cursor.take_until(|cursor| cursor.is_symbol(b'('));
    cursor.expect_symbol(b'(')?;
    let offset = |cursor: &Cursor| create.len() - cursor.remaining_text().len();
    loop {
        let mut old = cursor.take_until(|cursor| cursor.is_symbol(b',') || cursor.is_symbol(b')'));
        let (before, after) = (&create[..offset(&old)], cursor.remaining_text());
        let is_column = |column: &str| {
            !old.is_any(KEY_WORDS)
                && names::identifier(&mut old).is_some_and(|name| crate::fold_case(&name) == crate::fold_case(column))
        };
        if column.is_some_and(is_column) {
            return Some(format!("{before}{item}\n{after}"));
        }
        if !cursor.eat_symbol(b',') {
            return (column.is_none() && !cursor.at_end())
                .then(|| format!("{},\n  {item}\n{after}", &create[..offset(&cursor)]));
        }
    }
}

/// From where `start` stands up to where `end` does.
fn source_of<'a>(sql: &'a str, start: &Cursor, end: &Cursor) -> &'a str {
    let offset = |cursor: &Cursor| sql.len() - cursor.remaining_text().len();
    sql.get(offset(start)..offset(end)).unwrap_or_default()
}

fn items<'a>(cursor: &mut Cursor<'a>) -> Vec<Cursor<'a>> {
    names::list(cursor, |cursor| Some(cursor.take_until(|cursor| cursor.is_symbol(b',')))).unwrap_or_default()
}
