//! Finds the tables that a query, a definition or a program's body names.
//!
//! It follows only the keywords that lead to a table, so syntax that it does not know cannot derail it. In doubt it
//! reports a name: a needless read costs a little waiting, and a missed one breaks the order.

mod common_tables;
mod sequence;

use std::mem;

use super::names;
use crate::Dialect;
use crate::ast::{Identifier, Mentions, Passage};
use crate::cursor::Cursor;
use common_tables::CommonTables;

/// For columns, table options and queries.
pub(super) fn in_definition(tokens: Cursor) -> Passage {
    Passage { mentions: Scanner::new(tokens.clone(), false).run(), tokens }
}

/// Also follows the statements that write.
pub(super) fn in_body(cursor: Cursor) -> Mentions {
    Scanner::new(cursor, true).run()
}

/// After these a comma no longer separates tables.
const AFTER_TABLE_LIST: &[&str] = &["WHERE", "GROUP", "HAVING", "ORDER", "LIMIT", "INTO", "SET", "VALUES", "PROCEDURE"];

const WRITE_MODIFIERS: &[&str] = &["LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "IGNORE", "INTO"];

/// What is known about the inside of one pair of parentheses, or about the statement itself.
#[derive(Default)]
struct Scope<'a> {
    /// FROM leads to tables here, unlike in `EXTRACT(x FROM y)`.
    is_query: bool,
    in_table_list: bool,
    /// USING leads to the columns of a join here, and not to the tables of a DELETE.
    saw_join: bool,
    /// The last WITH in this scope was RECURSIVE.
    recursive: bool,
    /// The common table expression whose query this is.
    defines: Option<Identifier<'a>>,
    outer_common_tables: usize,
}

struct Scanner<'a> {
    cursor: Cursor<'a>,
    follows_writes: bool,
    expects_table: bool,
    scope: Scope<'a>,
    outer_scopes: Vec<Scope<'a>>,
    common_tables: CommonTables<'a>,
    found: Mentions<'a>,
}

impl<'a> Scanner<'a> {
    fn new(cursor: Cursor<'a>, follows_writes: bool) -> Self {
        Self {
            cursor,
            follows_writes,
            expects_table: false,
            scope: Scope::default(),
            outer_scopes: Vec::new(),
            common_tables: CommonTables::default(),
            found: Mentions::default(),
        }
    }

    /// Each rule returns whether it took any tokens.
    fn run(mut self) -> Mentions<'a> {
        while !self.cursor.at_end() {
            let took_tokens = (mem::take(&mut self.expects_table) && self.table())
                || self.punctuation()
                || self.query_keyword()
                || self.definition_keyword()
                || (self.follows_writes && (self.row_statement() || self.table_statement()));
            if !took_tokens {
                self.cursor.advance();
            }
        }
        self.found
    }

    fn table(&mut self) -> bool {
        if self.cursor.eat_symbol(b'(') {
            self.open(None);
            self.start_table_list();
        } else if self.cursor.eat_symbol(b'{') {
            self.cursor.eat("OJ");
            self.expects_table = true;
        } else if self.cursor.is_any(&["JSON_TABLE", "LATERAL"]) && self.cursor.ahead().is_symbol(b'(') {
            self.cursor.advance();
        } else if let Some(table) = self.cursor.attempt(names::name) {
            if !self.common_tables.hides(&table) {
                self.found.tables.push(table);
            }
            // CREATE TABLE a LIKE b, and RENAME TABLE a TO b.
            self.expects_table = self.cursor.eat_any(&["LIKE", "TO"]);
        } else {
            return false;
        }
        true
    }

    fn punctuation(&mut self) -> bool {
        if self.cursor.eat_symbol(b'(') {
            self.open(None);
        } else if self.cursor.eat_symbol(b')') {
            self.close();
        } else if self.cursor.eat_symbol(b',') {
            self.expects_table = self.scope.in_table_list;
        } else if self.cursor.eat_symbol(b';') {
            self.scope = Scope::default();
            self.outer_scopes.clear();
            self.common_tables.keep_first(0);
        } else {
            return false;
        }
        true
    }

    fn query_keyword(&mut self) -> bool {
        if self.cursor.eat("SELECT") {
            self.scope.is_query = true;
            self.scope.in_table_list = false;
        } else if self.scope.is_query && self.cursor.eat("FROM") {
            self.start_table_list();
        } else if self.cursor.eat("JOIN") || (self.scope.in_table_list && self.cursor.eat("STRAIGHT_JOIN")) {
            self.scope.saw_join = true;
            self.start_table_list();
        } else if self.cursor.eat("TABLE") {
            self.scope.in_table_list = false;
            self.expects_table = true;
            names::if_exists(&mut self.cursor);
            names::if_not_exists(&mut self.cursor);
        } else if self.cursor.eat("WITH") {
            self.scope.recursive = self.cursor.eat("RECURSIVE");
            self.common_table();
        } else if self.cursor.eat("FOR") {
            self.after_for();
        } else if self.eat_end_of_table_list() {
            self.scope.in_table_list = false;
        } else {
            return false;
        }
        true
    }

    /// Passes the keywords that mean something else after FOR: in index hints, periods and locking clauses.
    fn after_for(&mut self) {
        if self.cursor.eat("SYSTEM_TIME") {
            self.cursor.eat("FROM");
        } else if self.cursor.eat_phrase(&["PORTION", "OF"]) {
            names::identifier(&mut self.cursor);
            self.cursor.eat("FROM");
        } else if self.cursor.eat_any(&["UPDATE", "SHARE"]) {
            self.scope.in_table_list = false;
        } else {
            self.cursor.eat_any(&["JOIN", "ORDER", "GROUP"]);
        }
    }

    /// WINDOW and RETURNING may be aliases in the dialects that do not reserve them.
    fn eat_end_of_table_list(&mut self) -> bool {
        let cursor = &mut self.cursor;
        cursor.eat_any(AFTER_TABLE_LIST)
            || cursor.eat_phrase(&["DUPLICATE", "KEY", "UPDATE"])
            || cursor.attempt(window_header).is_some()
            || (cursor.syntax().dialect == Dialect::MariaDb && cursor.eat("RETURNING"))
    }

    fn definition_keyword(&mut self) -> bool {
        if self.cursor.eat("REFERENCES") {
            self.found.parents.extend(self.cursor.attempt(names::name));
        } else if self.cursor.eat("UNION") {
            // The members of a MERGE table. If a query follows instead, its first keyword ends the list.
            self.cursor.eat_symbol(b'=');
            self.expects_table = self.cursor.is_symbol(b'(');
        } else if let Some(sequence) = self.cursor.attempt(sequence::parse) {
            self.found.tables.push(sequence);
        } else {
            return false;
        }
        true
    }

    fn row_statement(&mut self) -> bool {
        let not_statements = [["ON", "UPDATE"], ["ON", "DELETE"], ["OR", "REPLACE"]];
        if not_statements.iter().any(|phrase| self.cursor.eat_phrase(phrase)) {
            return true;
        }
        if self.cursor.eat_any(&["INSERT", "REPLACE"]) {
            while self.cursor.eat_any(WRITE_MODIFIERS) {}
            // Both are also functions on strings.
            self.expects_table = !self.cursor.is_symbol(b'(');
        } else if self.cursor.eat("UPDATE") {
            while self.cursor.eat_any(WRITE_MODIFIERS) {}
            self.start_table_list();
        } else if self.cursor.eat("DELETE") {
            self.scope.is_query = true;
        } else if self.scope.in_table_list && !self.scope.saw_join && self.cursor.eat("USING") {
            self.expects_table = true;
        } else {
            return false;
        }
        true
    }

    /// DDL inside a body. What it names is only read, since defining a program does not run it.
    fn table_statement(&mut self) -> bool {
        if self.cursor.eat("TRUNCATE") {
            self.expects_table = !self.cursor.is_symbol(b'(');
        } else if self.cursor.eat_any(&["DROP", "RENAME", "ANALYZE", "OPTIMIZE", "REPAIR"]) {
            self.cursor.eat_any(&["TEMPORARY", "LOCAL", "NO_WRITE_TO_BINLOG"]);
            if self.cursor.eat_any(&["TABLE", "TABLES", "VIEW"]) {
                names::if_exists(&mut self.cursor);
                self.start_table_list();
            } else {
                self.expects_table = self.cursor.eat_any(&["TO", "AS"]);
            }
        } else if !self.scope.in_table_list && self.cursor.eat("INDEX") {
            names::if_exists(&mut self.cursor);
            names::if_not_exists(&mut self.cursor);
            names::identifier(&mut self.cursor);
            self.expects_table = self.cursor.eat("ON");
        } else {
            return false;
        }
        true
    }

    fn start_table_list(&mut self) {
        self.scope.in_table_list = true;
        self.expects_table = true;
    }

    /// Unless it is RECURSIVE, the name still means a real table inside the expression's own query.
    fn common_table(&mut self) {
        let Some(name) = self.cursor.attempt(common_tables::header) else { return };
        if self.scope.recursive {
            self.common_tables.define(name.clone());
        }
        self.scope.in_table_list = false;
        self.open(Some(name));
    }

    fn open(&mut self, defines: Option<Identifier<'a>>) {
        let inner = Scope { defines, outer_common_tables: self.common_tables.count(), ..Scope::default() };
        self.outer_scopes.push(mem::replace(&mut self.scope, inner));
    }

    fn close(&mut self) {
        let Some(outer) = self.outer_scopes.pop() else { return };
        let inner = mem::replace(&mut self.scope, outer);
        self.common_tables.keep_first(inner.outer_common_tables);
        if let Some(name) = inner.defines {
            self.common_tables.define(name);
            if self.cursor.eat_symbol(b',') {
                self.common_table();
            }
        }
    }
}

fn window_header(cursor: &mut Cursor) -> Option<()> {
    cursor.expect("WINDOW")?;
    names::identifier(cursor)?;
    cursor.expect("AS")
}
