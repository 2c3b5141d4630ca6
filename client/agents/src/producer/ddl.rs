//! What the feed is to hear of a DDL in the log: the statement as it ran, or a gap where that cannot be had.

use ddlgate_binlog::event::{Ddl, Flaw, STRAY};
use ddlgate_change::claims_of;
use ddlgate_client::{Gap, GapKind, Statement, Table};
use ddlgate_sql::{DdlKind, Dialect, Namespace, Session, ddl_kind, defines_view};

/// The coordinator refuses a longer statement, and more tables in one call.
pub(super) const MOST_SQL_BYTES: usize = 1 << 20;
const MOST_TABLES: usize = 10_000;

/// The names that a DDL changes.
#[derive(Default)]
pub(super) struct Changed {
    /// `None` if they cannot be listed.
    pub tables: Option<Vec<Table>>,
    /// The view that it creates or alters.
    pub view: Option<Table>,
}

/// Marks a DDL that is too long for a feed as not kept.
pub(super) fn within_limit(Ddl { statement, flaw }: Ddl) -> Ddl {
    let bytes = statement.sql.len();
    let too_long = || Flaw::NotKept(format!("a DDL of {bytes} bytes ran, and a feed keeps at most {MOST_SQL_BYTES}"));
    Ddl { statement, flaw: (bytes > MOST_SQL_BYTES).then(too_long).or(flaw) }
}

impl Changed {
    pub fn by(statement: &Statement, dialect: Dialect) -> Changed {
        let Statement { sql, database, sql_mode, .. } = statement;
        let session = Session { dialect, database, sql_mode };
        let claims =
            claims_of(sql, &session).filter(|claims| !claims.everything && claims.dropped_databases.is_empty());
        let Some(claims) = claims else { return Changed::default() };
        let names = claims.changes.into_iter().filter(|object| object.namespace == Namespace::Table);
        let mut tables: Vec<Table> = names.map(|name| Table::new(name.database, name.name)).collect();
        let is_garbled = |table: &Table| (table.database.chars().chain(table.name.chars())).any(|c| c == STRAY);
        if tables.len() > MOST_TABLES || tables.iter().any(is_garbled) {
            return Changed::default();
        }
        match ddl_kind(sql, &session) {
            Some(DdlKind::View) => {
                Changed { view: tables.pop().filter(|_| defines_view(sql, &session)), tables: Some(Vec::new()) }
            }
            _ => Changed { tables: Some(tables), view: None },
        }
    }

    pub fn gap(&self, cause: String) -> Gap {
        Gap::new(GapKind::StatementNotKept, cause, self.tables.clone())
    }
}

/// The tables that a statement changes, as far as they can be listed.
pub(crate) fn changed_tables(statement: Statement, dialect: Dialect) -> Vec<Table> {
    Changed::by(&statement, dialect).tables.unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gap_is_on_the_tables_that_the_statement_changes_and_on_no_view() {
        let changed = |sql: &str| {
            let changed = Changed::by(&Statement::new(sql).in_database("d"), Dialect::MySql);
            let tables =
                changed.tables.map(|tables| Vec::from_iter(tables.into_iter().map(|table| table.name)).join(","));
            (tables, changed.view.map(|view| view.name))
        };
        assert_eq!(changed("RENAME TABLE a TO view"), (Some("a,view".into()), None));
        assert_eq!(changed("CREATE DEFINER=`x`@`%` VIEW v AS TABLE t"), (Some("".into()), Some("v".into())));
        assert_eq!(changed("DROP VIEW v, w"), (Some("".into()), None));
        assert_eq!(changed("CREATE PROCEDURE p() DROP TABLE t"), (Some("".into()), None));
        assert_eq!(changed("DROP DATABASE d"), (None, None));
        assert_eq!(changed("DROP TABLE `a\u{FFFD}`"), (None, None));
    }
}
