//! The grammar, with a file for each family of statements.
//!
//! A rule returns None if it cannot tell what the statement changes, and the statement is then unrecognised.

mod alter_table;
mod body;
mod create_table;
mod database;
pub(crate) mod definition;
pub(crate) mod discards;
mod guard;
pub(crate) mod head;
mod mentions;
pub(crate) mod names;
mod program;
pub(crate) mod script;
pub(crate) mod syntaxes;
mod table;
pub(crate) mod table_use;
pub(crate) mod writes;

use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::{Error, Limits};
use head::{Head, Object, Verb};

pub(crate) fn parse<'a>(mut cursor: Cursor<'a>, limits: &Limits) -> Result<Statement<'a>, Error> {
    let whole_text = cursor.clone();
    let head = head::read(&mut cursor)?;
    let outline = guard::outline(whole_text, limits)?;
    if outline.unterminated && head.is_some_and(|head| guard::may_hide_names(head, cursor.remaining_text())) {
        return Ok(Statement::Unrecognised);
    }

    let (statement, mut rest) = match head {
        // Only the grammar can tell which semicolon ends a stored program.
        Some(Head { verb: verb @ (Verb::Create | Verb::Alter), object: Object::Program(namespace), .. }) => {
            match program::define(&mut cursor, verb, namespace) {
                Some(statement) => (Some(statement), cursor),
                None => return Ok(Statement::Unrecognised),
            }
        }
        _ => {
            let start = cursor.clone();
            body::skip_to_semicolon(&mut cursor);
            (head.and_then(|head| plain_statement(&mut start.up_to(&cursor), head)), cursor)
        }
    };
    while rest.eat_symbol(b';') {}
    if !rest.at_end() {
        return Err(Error::SeveralStatements);
    }
    // A parenthesis that is never closed hides all later clauses from the grammar.
    let understood = outline.balanced || outline.unterminated;
    Ok(statement.filter(|_| understood).unwrap_or(Statement::Unrecognised))
}

fn plain_statement<'a>(cursor: &mut Cursor<'a>, head: Head) -> Option<Statement<'a>> {
    match (head.verb, head.object) {
        (Verb::Create | Verb::Drop, Object::Table | Object::Sequence) if head.temporary => Some(Statement::Temporary),
        (Verb::Create, Object::Table) => create_table::parse(cursor, head.or_replace).map(Statement::CreateTable),
        (Verb::Alter, Object::Table) => alter_table::parse(cursor).map(Statement::AlterTable),
        (Verb::Rename, Object::Table) => table::rename(cursor),
        (Verb::Truncate, Object::Table) => names::name(cursor).map(Statement::TruncateTable),
        (Verb::Analyze, Object::Table) => table::analyze(cursor),
        (Verb::Optimize, Object::Table) => names::final_list(cursor).map(Statement::OptimizeTables),
        (Verb::Repair, Object::Table | Object::View) => names::final_list(cursor).map(Statement::MaintainTables),
        (Verb::Restore, Object::Table) => table::restore(cursor),
        (Verb::Create | Verb::Drop, Object::Index) => table::index(cursor, head),
        (Verb::Create | Verb::Alter, Object::View | Object::Sequence) => table::view_or_sequence(cursor, head),
        (Verb::Drop, Object::Table | Object::View | Object::Sequence | Object::Program(_)) => {
            drop_objects(cursor, head.object)
        }
        (Verb::Create, Object::Database) => database::create(cursor, head.or_replace),
        (Verb::Alter, Object::Database) => database::alter(cursor),
        (Verb::Drop, Object::Database) => database::drop(cursor),
        (Verb::Restore, Object::Database) => database::restore(cursor),
        (Verb::Create | Verb::Alter | Verb::Drop, Object::ServerLevel) => Some(Statement::ServerObject),
        _ => None,
    }
}

fn drop_objects<'a>(cursor: &mut Cursor<'a>, object: Object) -> Option<Statement<'a>> {
    let if_exists = names::if_exists(cursor);
    Some(Statement::Drop { object, names: names::final_list(cursor)?, if_exists })
}
