//! What a DDL does to the definitions that a server shows, for a reader that copies those while DDLs go on.

use crate::ast::{Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser;
use crate::parser::definition::{Change, Edits};
use crate::readings::{self, Readings};
use crate::session::Syntax;
use crate::{DdlKind, Limits, QualifiedName, Session, ddl_kind};

/// How a statement bears on the definitions of the tables that it changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Redefinition {
    /// They stay as they are, as after TRUNCATE or OPTIMIZE.
    None,
    /// It creates a table that was not there, and spells out all of it.
    Whole,
    /// It may rename a table or a column, which also shows in the foreign keys of other tables.
    Renaming,
    /// They change in any other way.
    Other,
}

/// A statement that cannot be read counts as [`Redefinition::Renaming`].
pub fn redefinition(sql: &str, session: &Session) -> Redefinition {
    if matches!(ddl_kind(sql, session), Some(DdlKind::TruncateTable | DdlKind::MaintainTable)) {
        return Redefinition::None;
    }
    let readings = Readings::of(sql, session, &Limits::NONE);
    let Some(statement) = readings.as_ref().ok().and_then(Readings::agreed) else { return Redefinition::Renaming };
    match (statement, readings::edits(statement)) {
        (Statement::CreateTable(create), Ok(_))
            if matches!(create.definition, TableDefinition::Listed { .. })
                && !create.if_not_exists
                && !create.or_replace =>
        {
            Redefinition::Whole
        }
        (Statement::AlterTable(alter), Ok(edits)) if alter.new_name().is_none() && !renames_a_column(&edits) => {
            Redefinition::Other
        }
        (Statement::AlterTable(_) | Statement::RenameTables { .. } | Statement::Unrecognised, _) => {
            Redefinition::Renaming
        }
        _ => Redefinition::Other,
    }
}

fn renames_a_column(edits: &Edits) -> bool {
    edits.tweaks.iter().any(|tweak| matches!(tweak.change, Change::Name(_)))
        || edits.columns.iter().any(|edit| edit.replaces.as_ref().is_some_and(|old| *old != edit.column.name))
}

/// The parents of the foreign keys in a CREATE TABLE that a server has printed.
pub fn shown_parents(sql: &str, session: &Session) -> Vec<QualifiedName> {
    // Most tables have none, and an import may ask about 100,000 tables.
    let parsed =
        sql.contains("REFERENCES").then(|| parser::parse(Cursor::new(sql, Syntax::of(session)), &Limits::NONE));
    let Some(Ok(Statement::CreateTable(create))) = parsed else { return Vec::new() };
    let TableDefinition::Listed { elements, .. } = create.definition else { return Vec::new() };
    let parents = elements.iter().flat_map(|element| &element.mentions.parents);
    parents.map(|name| (name.database.as_deref().unwrap_or(session.database).into(), name.name.to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Session = Session { dialect: crate::Dialect::MariaDb, database: "d", sql_mode: "" };

    #[test]
    fn the_grammar_decides_and_no_word_in_a_name_or_a_comment() {
        for (sql, expected) in [
            ("/* nightly */ TRUNCATE t", Redefinition::None),
            ("create  table likes (changed INT COMMENT 'SELECT')", Redefinition::Whole),
            ("CREATE TABLE IF NOT EXISTS t (a INT)", Redefinition::Other),
            ("CREATE TABLE t LIKE u", Redefinition::Other),
            ("CREATE TABLE t (a INT) SELECT 1 AS b", Redefinition::Other),
            ("ALTER TABLE exchange CHANGE a a BIGINT", Redefinition::Other),
            ("ALTER TABLE t CHANGE a A INT", Redefinition::Renaming),
            ("ALTER TABLE t RENAME COLUMN a TO b", Redefinition::Renaming),
            ("ALTER TABLE t ADD c INT, RENAME u", Redefinition::Renaming),
            ("ALTER TABLE t FROBNICATE", Redefinition::Renaming),
            ("RENAME TABLE t TO u", Redefinition::Renaming),
        ] {
            assert_eq!(redefinition(sql, &SESSION), expected, "{sql}");
        }
    }

    #[test]
    fn a_parent_without_a_database_is_in_the_childs() {
        let keys = "FOREIGN KEY (`a`) REFERENCES `p` (`id`), FOREIGN KEY (`a`) REFERENCES `e`.`q` (`id`)";
        let parents = shown_parents(&format!("CREATE TABLE `t` (`a` int, {keys})"), &SESSION);
        assert_eq!(parents, [("d".into(), "p".into()), ("e".into(), "q".into())]);
    }
}
