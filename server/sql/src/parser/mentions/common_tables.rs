//! The names that WITH defines, which look like tables and are none.

use std::collections::BTreeMap;

use crate::ast::{Identifier, Name};
use crate::cursor::Cursor;
use crate::parser::names;

/// The common table expressions in scope.
///
/// Names are compared exactly. Where a server ignores case, that costs a needless read and never a missed one.
#[derive(Default)]
pub(super) struct CommonTables<'a> {
    in_order: Vec<Identifier<'a>>,
    /// For each name, the place in `in_order` of its outermost definition.
    outermost: BTreeMap<Identifier<'a>, usize>,
}

impl<'a> CommonTables<'a> {
    pub fn count(&self) -> usize {
        self.in_order.len()
    }

    pub fn define(&mut self, name: Identifier<'a>) {
        self.outermost.entry(name.clone()).or_insert(self.in_order.len());
        self.in_order.push(name);
    }

    pub fn keep_first(&mut self, count: usize) {
        for name in self.in_order.drain(count..) {
            if self.outermost.get(&name).is_some_and(|&place| place >= count) {
                self.outermost.remove(&name);
            }
        }
    }

    pub fn hides(&self, table: &Name) -> bool {
        table.database.is_none() && self.outermost.contains_key(table.name.as_ref())
    }
}

/// `name [(columns)] AS (`
pub(super) fn header<'a>(cursor: &mut Cursor<'a>) -> Option<Identifier<'a>> {
    let name = names::identifier(cursor)?;
    if cursor.eat_symbol(b'(') {
        names::list(cursor, names::identifier)?;
        cursor.expect_symbol(b')')?;
    }
    cursor.expect("AS")?;
    cursor.expect_symbol(b'(')?;
    Some(name)
}
