//! ALTER TABLE.

use super::{mentions, names};
use crate::ast::{AlterClause, AlterTable};
use crate::cursor::Cursor;

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>) -> Option<AlterTable<'a>> {
    let if_exists = names::if_exists(cursor);
    let name = names::name(cursor)?;
    names::skip_lock_timeout(cursor);
    let (body, mut clauses) = (cursor.clone(), Vec::new());
    while !cursor.at_end() {
        if !cursor.eat_symbol(b',') {
            clauses.push(clause(cursor)?);
        }
    }
    Some(AlterTable { name, if_exists, clauses, body })
}

fn clause<'a>(cursor: &mut Cursor<'a>) -> Option<AlterClause<'a>> {
    let start = cursor.clone();
    if cursor.eat("RENAME") && !cursor.is_any(&["COLUMN", "INDEX", "KEY", "CONSTRAINT"]) {
        if !cursor.eat_any(&["TO", "AS"]) {
            cursor.eat_symbol(b'=');
        }
        return names::name(cursor).map(AlterClause::RenameTo);
    }
    if cursor.is_any(&["ANALYZE", "CHECK", "OPTIMIZE", "REPAIR"]) && cursor.ahead().is("PARTITION") {
        take_clause(cursor);
        return Some(AlterClause::MaintainPartitions);
    }
    take_clause(cursor);
    let passed = start.up_to(cursor);
    // TABLE is reserved, and only the clauses that move a partition's rows to or from another table hold it.
    if cursor.eat("TABLE") {
        return names::name(cursor).map(|other| AlterClause::TradePartition { lead: passed, other });
    }
    Some(AlterClause::Other(mentions::in_definition(passed)))
}

/// Stops at the words that lead to another changed table even without a comma, so an unknown clause hides none.
fn take_clause(cursor: &mut Cursor) {
    cursor.take_until(|cursor| cursor.is_symbol(b',') || cursor.is_any(&["RENAME", "TABLE"]));
}
