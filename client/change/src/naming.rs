//! How the statements of one source are read.

use ddlgate_proto::v1::Statement;
use ddlgate_sql::{Claims, Dialect, Limits, Session};

use crate::{Table, fold_case};

/// The coordinator enforces its own.
const NO_LIMITS: Limits = Limits { nesting: usize::MAX, name_bytes: usize::MAX };

/// How a feed's statements are read, and its names compared.
#[derive(Clone, Copy)]
pub struct Naming {
    /// The grammar of its statements.
    pub dialect: Dialect,
    /// Whether the names of its databases and tables ignore case.
    pub ignores_case: bool,
}

impl Naming {
    /// A table's name as the feed's catalog has it.
    pub fn table(self, database: &str, name: &str) -> Table {
        if self.ignores_case { Table::new(fold_case(database), fold_case(name)) } else { Table::new(database, name) }
    }

    /// What the parser needs to know of the session in which a statement ran.
    pub fn session(self, statement: &Statement) -> Session<'_> {
        Session { dialect: self.dialect, database: &statement.database, sql_mode: &statement.sql_mode }
    }

    /// `None` if it may have changed anything.
    pub fn claims(self, statement: &Statement) -> Option<Claims> {
        let claims = claims_of(&statement.sql, &self.session(statement));
        claims.filter(|claims| !claims.everything)
    }
}

/// The objects that a DDL changes and reads. It is `None` if the coordinator would refuse the statement.
pub fn claims_of(sql: &str, session: &Session) -> Option<Claims> {
    ddlgate_sql::claims(sql, session, &NO_LIMITS).ok()
}

/// The parser's name for a feed's dialect.
pub fn for_parser(dialect: crate::Dialect) -> Dialect {
    match dialect {
        crate::Dialect::Mariadb => Dialect::MariaDb,
        crate::Dialect::Tidb => Dialect::TiDb,
        _ => Dialect::MySql,
    }
}
