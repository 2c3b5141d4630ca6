//! What a reader of TiCDC's schema files must know of a query before it can register it: its statements, the steps of
//! its renames and exchanges, and the names whose database it leaves out.

use crate::ast::{AlterClause, Name, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::partition::{self, Operation};
use crate::session::Syntax;
use crate::{Limits, QualifiedName, Session, parser};

/// One step of a rename: the old name and the new one.
pub type Rename = (QualifiedName, QualifiedName);

/// The statements of a text that holds no stored program. A lone statement is returned as it is.
pub fn split<'a>(sql: &'a str, session: &Session) -> Vec<&'a str> {
    let (mut cursor, mut statements, mut start) = (Cursor::new(sql, Syntax::of(session)), Vec::new(), 0);
    while !cursor.at_end() {
        let is_empty = cursor.take_until(|cursor| cursor.is_symbol(b';')).at_end();
        let end = sql.len() - cursor.remaining_text().len();
        statements.extend((!is_empty).then(|| sql[start..end].trim()));
        start = end + 1;
        cursor.advance();
    }
    if statements.len() > 1 { statements } else { vec![sql] }
}

fn parse<'a>(sql: &'a str, session: &Session) -> Option<Statement<'a>> {
    parser::parse(Cursor::new(sql, Syntax::of(session)), &Limits::NONE).ok()
}

/// The steps of `RENAME TABLE` or `ALTER TABLE … RENAME`, or of several such statements. `None` if the text does
/// anything else.
pub fn renames(sql: &str, session: &Session) -> Option<Vec<Rename>> {
    let qualify = |name: &Name| (name.database.as_deref().unwrap_or(session.database).into(), name.name.to_string());
    let mut steps = Vec::new();
    for sql in split(sql, session) {
        match parse(sql, session)? {
            Statement::RenameTables { pairs, .. } => {
                steps.extend(pairs.iter().map(|(old, new)| (qualify(old), qualify(new))));
            }
            Statement::AlterTable(alter) => match &alter.clauses[..] {
                [AlterClause::RenameTo(new)] => steps.push((qualify(&alter.name), qualify(new))),
                _ => return None,
            },
            _ => return None,
        }
    }
    Some(steps)
}

/// The existing tables that a statement names without their database, if the name that it creates or alters has one.
///
/// They are in the session's database, and nothing in such a statement tells which that is. The list is empty for
/// every other statement.
pub fn unqualified_sources(sql: &str, session: &Session) -> Vec<String> {
    let (subjects, sources): (Vec<Name>, Vec<Name>) = match parse(sql, session) {
        Some(Statement::RenameTables { pairs, .. }) => pairs.into_iter().map(|(old, new)| (new, old)).unzip(),
        Some(Statement::CreateTable(create)) => match create.definition {
            TableDefinition::Like { source, .. } => (vec![create.name], vec![source]),
            TableDefinition::Listed { .. } => return Vec::new(),
        },
        Some(Statement::AlterTable(alter)) => match &alter.clauses[..] {
            [AlterClause::RenameTo(new)] => (vec![new.clone()], vec![alter.name]),
            [AlterClause::TradePartition { other, .. }, ..] => (vec![alter.name], vec![other.clone()]),
            _ => return Vec::new(),
        },
        Some(Statement::ViewOrSequence { name, body, .. }) => (vec![name], body.mentions.tables),
        _ => return Vec::new(),
    };
    if subjects.iter().any(|name| name.database.is_none()) {
        return Vec::new();
    }
    let mut names: Vec<String> =
        sources.into_iter().filter(|name| name.database.is_none()).map(|name| name.name.into()).collect();
    names.sort();
    names.dedup();
    names
}

/// The partition that an EXCHANGE PARTITION swaps.
pub fn exchanged_partition(sql: &str, session: &Session) -> Option<String> {
    let Statement::AlterTable(alter) = parse(sql, session)? else { return None };
    match partition::operation(alter.body)? {
        Operation::Exchange { name, .. } => Some(name.into()),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Session = Session { dialect: crate::Dialect::TiDb, database: "d", sql_mode: "" };

    #[test]
    fn a_rename_is_read_in_any_spelling() {
        let step = (("d".into(), "a`b".into()), ("e".into(), "to".into()));
        for sql in ["RENAME TABLE `d`.`a``b` TO `e`.`to`;", "alter table `a``b` /* c */ rename as e.to"] {
            assert_eq!(renames(sql, &SESSION).unwrap(), std::slice::from_ref(&step), "{sql}");
        }
        assert_eq!(renames("RENAME TABLE a TO b, c TO a; RENAME TABLE b TO c", &SESSION).unwrap().len(), 3);
        for sql in ["", "ALTER TABLE t RENAME INDEX a TO b", "ALTER TABLE t RENAME u, ADD c INT", "RENAME TABLE a TO"] {
            assert_eq!(renames(sql, &SESSION), None, "{sql}");
        }
    }

    #[test]
    fn only_an_exchange_has_a_partition() {
        let partition = |sql| exchanged_partition(sql, &SESSION);
        assert_eq!(partition("ALTER TABLE t EXCHANGE PARTITION `p 0` WITH TABLE u").unwrap(), "p 0");
        assert_eq!(partition("ALTER TABLE t TRUNCATE PARTITION p0"), None);
    }

    #[test]
    fn only_a_semicolon_outside_quotes_splits() {
        assert_eq!(split("DROP TABLE `a;`; DROP TABLE b;; ", &SESSION), ["DROP TABLE `a;`", "DROP TABLE b"]);
        assert_eq!(split("ALTER TABLE t COMMENT ';';", &SESSION), ["ALTER TABLE t COMMENT ';';"]);
    }

    #[test]
    fn a_source_is_in_doubt_only_beside_a_qualified_name() {
        for (sql, expected) in [
            ("RENAME TABLE a TO e.b", "a"),
            ("ALTER TABLE a RENAME AS e.b", "a"),
            ("CREATE TABLE e.b LIKE a", "a"),
            ("ALTER TABLE e.p EXCHANGE PARTITION p0 WITH TABLE a WITHOUT VALIDATION", "a"),
            ("CREATE VIEW e.v AS SELECT 1 FROM b JOIN a JOIN b x JOIN f.c", "a b"),
            ("RENAME TABLE a TO b", ""),
            ("RENAME TABLE f.a TO e.b", ""),
            ("CREATE VIEW v AS SELECT 1 FROM a", ""),
            ("CREATE TABLE e.b (x INT REFERENCES a (x))", ""),
        ] {
            assert_eq!(unqualified_sources(sql, &SESSION).join(" "), expected, "{sql}");
        }
    }
}
