//! Finds the end of a stored program's body, which may hold semicolons of its own.

use super::head::{self, Head, Object, Verb};
use crate::cursor::Cursor;

pub(super) const BLOCK_OPENERS: &[&str] = &["BEGIN", "LOOP", "REPEAT", "IF", "CASE", "WHILE", "FOR"];

pub(super) fn skip_to_semicolon(cursor: &mut Cursor) {
    while !cursor.at_end() && !cursor.is_symbol(b';') {
        cursor.advance();
    }
}

/// Passes one statement, simple or compound. None if a block is never closed.
///
/// Keywords count only at the start of a statement: elsewhere BEGIN and END may be columns, and IF a function.
pub(super) fn skip(cursor: &mut Cursor) -> Option<()> {
    let mut open_blocks = 0_usize;
    loop {
        if cursor.ahead().is_symbol(b':') && !cursor.ahead().ahead().is_symbol(b'=') {
            cursor.advance();
            cursor.advance();
        }
        open_blocks += usize::from(cursor.is_any(BLOCK_OPENERS));
        if skip_to_inner_statement(cursor) {
            continue;
        }
        if cursor.is_any(&["END", "UNTIL"]) {
            open_blocks = open_blocks.checked_sub(1)?;
        }
        skip_to_semicolon(cursor);
        if open_blocks == 0 {
            return Some(());
        }
        cursor.expect_symbol(b';')?;
    }
}

/// Passes the words after which another statement starts without a semicolon.
fn skip_to_inner_statement(cursor: &mut Cursor) -> bool {
    if cursor.eat("BEGIN") {
        cursor.eat_phrase(&["NOT", "ATOMIC"]);
    } else if cursor.eat_any(&["IF", "ELSEIF", "CASE", "WHEN"]) {
        skip_condition(cursor, "THEN");
    } else if cursor.eat_any(&["WHILE", "FOR"]) {
        skip_condition(cursor, "DO");
    } else {
        return cursor.eat_any(&["LOOP", "REPEAT", "ELSE"]) || cursor.attempt(handler_declaration).is_some();
    }
    true
}

fn skip_condition(cursor: &mut Cursor, closing_word: &str) {
    let mut open_cases = 0_usize;
    while !cursor.at_end() && !cursor.is_symbol(b';') {
        if open_cases == 0 && cursor.eat(closing_word) {
            return;
        } else if cursor.is("CASE") {
            open_cases += 1;
        } else if cursor.is("END") {
            open_cases = open_cases.saturating_sub(1);
        }
        cursor.skip_balanced();
    }
}

fn handler_declaration(cursor: &mut Cursor) -> Option<()> {
    cursor.expect("DECLARE")?;
    cursor.eat_any(&["CONTINUE", "EXIT", "UNDO"]).then_some(())?;
    cursor.eat_phrase(&["HANDLER", "FOR"]).then_some(())?;
    loop {
        if cursor.eat_any(&["SQLSTATE", "NOT"]) {
            cursor.eat("VALUE");
        }
        cursor.advance();
        if !cursor.eat_symbol(b',') {
            return Some(());
        }
    }
}

/// Passes a package, or a body in Oracle mode.
///
/// There a semicolon may come before the first BEGIN, and routines nest. So the body is taken to reach to its last END,
/// short of the next stored program.
pub(super) fn skip_pl_sql(cursor: &mut Cursor) {
    skip_to_semicolon(cursor);
    let mut scout = cursor.clone();
    while scout.is_symbol(b';') {
        while scout.eat_symbol(b';') {}
        let start = scout.clone();
        skip_to_semicolon(&mut scout);
        let mut piece = start.up_to(&scout);
        if let Ok(Some(Head { verb: Verb::Create, object: Object::Program(_), .. })) = head::read(&mut piece.clone()) {
            return;
        }
        piece.take_until(|cursor| cursor.is("END"));
        if !piece.at_end() {
            *cursor = scout.clone();
        }
    }
}
