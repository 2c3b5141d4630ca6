//! CREATE and ALTER of triggers, routines, events and packages.

use super::head::Verb;
use super::{body, mentions, names};
use crate::Namespace;
use crate::ast::{Mentions, Program, Statement};
use crate::cursor::Cursor;

/// Leaves the cursor at the end of the statement.
pub(super) fn define<'a>(cursor: &mut Cursor<'a>, verb: Verb, namespace: Namespace) -> Option<Statement<'a>> {
    names::if_not_exists(cursor);
    let name = names::name(cursor)?;
    let mut program = Program { namespace, name, new_name: None, neighbour: None, mentions: Mentions::default() };
    let mut trigger_table = None;
    match namespace {
        Namespace::Event => event_header(cursor, &mut program)?,
        _ if verb == Verb::Alter => {
            body::skip_to_semicolon(cursor);
            return Some(Statement::Program(program));
        }
        // Only a loadable function has no list of parameters.
        Namespace::Function if cursor.is("RETURNS") => {
            body::skip_to_semicolon(cursor);
            return Some(Statement::ServerObject);
        }
        Namespace::Trigger => {
            skip_past(cursor, "ON")?;
            trigger_table = Some(names::name(cursor)?);
            trigger_order(cursor, &mut program)?;
        }
        Namespace::Procedure | Namespace::Function => routine_header(cursor),
        Namespace::Package | Namespace::Table => {}
    }

    let start = cursor.clone();
    if namespace == Namespace::Package || cursor.syntax().pl_sql {
        body::skip_pl_sql(cursor);
    } else {
        body::skip(cursor)?;
    }
    program.mentions = mentions::in_body(start.up_to(cursor));
    program.mentions.tables.extend(trigger_table);
    Some(Statement::Program(program))
}

fn event_header<'a>(cursor: &mut Cursor<'a>, event: &mut Program<'a>) -> Option<()> {
    loop {
        cursor.take_until(|cursor| cursor.is_any(&["RENAME", "DO"]) || cursor.is_symbol(b';'));
        if !cursor.eat("RENAME") {
            cursor.eat("DO");
            return Some(());
        }
        cursor.expect("TO")?;
        event.new_name = Some(names::name(cursor)?);
    }
}

fn trigger_order<'a>(cursor: &mut Cursor<'a>, trigger: &mut Program<'a>) -> Option<()> {
    skip_past(cursor, "EACH")?;
    cursor.advance();
    // Either word may also be the label of the body.
    if !cursor.ahead().is_symbol(b':') && cursor.eat_any(&["FOLLOWS", "PRECEDES"]) {
        trigger.neighbour = Some(names::name_or_string(cursor)?);
    }
    Some(())
}

fn routine_header(cursor: &mut Cursor) {
    if cursor.is_symbol(b'(') {
        cursor.skip_balanced();
    }
    if cursor.eat("RETURNS") {
        // A function's body has to return, so it is that or a block.
        cursor.take_until(|cursor| cursor.is("RETURN") || cursor.is_any(body::BLOCK_OPENERS) || cursor.is_symbol(b';'));
    }
    while !cursor.ahead().is_symbol(b':') && skip_characteristic(cursor) {}
}

fn skip_characteristic(cursor: &mut Cursor) -> bool {
    if cursor.eat_any(&["COMMENT", "LANGUAGE", "SECURITY"]) {
        cursor.advance();
        return true;
    }
    cursor.eat_any(&["NOT", "DETERMINISTIC", "CONTAINS", "NO", "READS", "MODIFIES", "SQL", "DATA"])
}

fn skip_past(cursor: &mut Cursor, keyword: &str) -> Option<()> {
    cursor.take_until(|cursor| cursor.is(keyword) || cursor.is_symbol(b';'));
    cursor.expect(keyword)
}
