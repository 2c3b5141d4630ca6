//! Writes the statement that does on one kind of server what a statement did on another.
//!
//! ```
//! use ddlgate_sql::write::{Source, Target, write};
//! use ddlgate_sql::{Dialect, Session};
//!
//! let source = Source::new(Session { dialect: Dialect::TiDb, database: "shop", sql_mode: "" });
//! let sql = "CREATE TABLE t (id BIGINT AUTO_RANDOM PRIMARY KEY CLUSTERED) CHARSET = utf8mb4";
//! let plan = write(sql, &source, &Target::new(Dialect::MariaDb, "10.11.6"))?;
//! let expected = "CREATE TABLE `shop`.`t` (`id` bigint NOT NULL, PRIMARY KEY (`id`)) ENGINE = InnoDB \
//!                 CHARACTER SET utf8mb4 COLLATE utf8mb4_bin";
//! assert_eq!(plan.statements, [expected]);
//! # Ok::<(), ddlgate_sql::write::Error>(())
//! ```
//!
//! The writer does no I/O. The caller asks the target about the names in the statement's [claims](crate::claims()),
//! passes the answers in a [`Target`], and runs the [`Plan`].
//!
//! A table's statement is parsed into edits. `table` passes them through `columns`, `keys`, `foreign_keys`,
//! `partitioning` and `row_size`, each of which replaces what the target would refuse or misread, and `print` turns
//! the result into SQL. Nothing of the source's text is copied but the tokens of its expressions.
//!
//! [`for_copy`] serves a copy of a MySQL or MariaDB source, whose tables may have other names on the target.
//! [`reshape`] serves a table into which shards are merged.

mod collation;
mod columns;
mod copy;
mod expression;
mod foreign_keys;
mod keys;
mod names;
mod objects;
mod partition_rows;
mod partitioning;
mod print;
mod row_size;
mod table;
mod time_zone;

use std::collections::BTreeMap;

pub use copy::{Mirror, Reshape, Versions, for_copy, foresee, reshape};
pub use names::rename_tables;
use smol_str::SmolStr;
pub use time_zone::session_time_zone;

use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::parser::definition::Why;
use crate::parser::head::Object;
use crate::schema::context::{Context, version_number};
use crate::schema::table::fold;
use crate::schema::{Execution, TableName};
use crate::session::Syntax;
use crate::{Dialect, Limits, Session, parser};

/// The server that ran the statement. A statement of TiDB is taken to be as TiCDC prints it.
#[derive(Debug, Clone, Copy)]
pub struct Source<'a> {
    pub session: Session<'a>,
    /// As in [`Execution::variables`].
    pub variables: &'a BTreeMap<SmolStr, SmolStr>,
    /// The columns of the statement's table or view after it, if the source lists them.
    pub columns: &'a [SourceColumn],
}

impl<'a> Source<'a> {
    /// A source of which only the session is known.
    pub fn new(session: Session<'a>) -> Self {
        static NO_VARIABLES: BTreeMap<SmolStr, SmolStr> = BTreeMap::new();
        Self { session, variables: &NO_VARIABLES, columns: &[] }
    }

    fn column(&self, name: &str) -> Option<&'a SourceColumn> {
        self.columns.iter().find(|column| same(&column.name, name))
    }
}

/// A column as TiCDC's schema file describes it.
#[derive(Debug, Clone, Default)]
pub struct SourceColumn {
    pub name: String,
    /// In upper case and without a length, such as `VARCHAR`.
    pub type_name: String,
    pub length: Option<u32>,
    /// That of a TIMESTAMP is in UTC.
    pub default: Option<String>,
    /// Those of an ENUM or a SET. Empty if they are not known.
    pub labels: Vec<String>,
}

/// The server that is to run the statement, and what it has under the names that the statement uses.
#[derive(Debug, Clone)]
pub struct Target {
    pub dialect: Dialect,
    /// As `@@version` prints it.
    pub version: String,
    /// Each name as the target spells it, with the text of SHOW CREATE DATABASE.
    pub databases: Vec<(String, String)>,
    /// Each name as the target spells it, with the text of SHOW CREATE TABLE. For a statement that changes columns on
    /// MariaDB, the tables whose foreign keys lead to its table belong here too.
    pub tables: Vec<(TableName, String)>,
    /// The names of all foreign keys in the database of the statement's table. Only a statement that adds a foreign key
    /// needs them.
    pub foreign_keys: Vec<String>,
}

impl Target {
    /// A target that has none of the statement's names.
    pub fn new(dialect: Dialect, version: &str) -> Self {
        Self { dialect, version: version.into(), databases: Vec::new(), tables: Vec::new(), foreign_keys: Vec::new() }
    }
}

/// What to run on the target, in one session whose `sql_mode` has neither ANSI_QUOTES nor NO_BACKSLASH_ESCAPES, and
/// whose database is that of the source's session.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Plan {
    /// Together they take effect wholly or not at all. Empty if the statement means nothing to the target.
    pub statements: Vec<String>,
    /// To be run in the place of `statements` if the target refuses to exchange a partition with a table that it stores
    /// in another way.
    pub exchange_by_rows: Vec<String>,
    /// To be run after `statements`. Running it again does no harm.
    pub cleanup: Option<String>,
    /// The foreign keys under which the target would refuse `statements`.
    pub obstacles: Vec<Obstacle>,
    /// The session's time zone, if the statement needs a certain one.
    pub time_zone: Option<String>,
    /// The session's `sql_mode`, if the statement needs a certain one.
    pub sql_mode: Option<String>,
    /// Session variables, each with its value as SQL. One that the target lacks or refuses is to be passed over.
    pub settings: Vec<(&'static str, String)>,
    /// A sentence for each way in which the target's definition will differ from the source's.
    pub notes: Vec<String>,
}

/// A foreign key that has to go while a statement runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Obstacle {
    /// To be run before the statement.
    pub removal: String,
    /// To be run after it.
    pub restoration: String,
}

/// Why no statement can be written. The text quotes no literal of the statement.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("the statement cannot be read: {0}")]
    Unreadable(String),
    #[error("the target has no table {0}")]
    MissingTable(TableName),
    #[error("the target cannot express it: {0}")]
    Inexpressible(String),
}

impl From<Why> for Error {
    fn from(why: Why) -> Self {
        Self::Unreadable(why.to_string())
    }
}

type Result<T> = std::result::Result<T, Error>;

/// The plan for one statement. Between two servers of one dialect, that is the statement as it is.
pub fn write(sql: &str, source: &Source, target: &Target) -> Result<Plan> {
    if source.session.dialect == target.dialect {
        return Ok(Plan { statements: vec![sql.into()], ..Plan::default() });
    }
    write_routed(sql, source, target, &|name| name)
}

/// The target's name for a table of the source. With an empty table name, that for a database.
pub type Route<'a> = &'a dyn Fn(TableName) -> TableName;

/// As [`write()`], for a target of another dialect whose tables have other names. The query of a view keeps its names.
pub fn write_routed(sql: &str, source: &Source, target: &Target, route: Route) -> Result<Plan> {
    let execution = Execution { time: None, time_zone: "", variables: source.variables };
    let mut writer = Writer { route, ..Writer::new(source, &execution, target) };
    let statement = parser::parse(Cursor::new(sql, writer.syntax), &Limits::NONE);
    writer.statement(&statement.map_err(|error| Error::Unreadable(error.to_string()))?)?;
    Ok(writer.plan)
}

struct Writer<'a> {
    source: &'a Source<'a>,
    /// That of the source.
    context: Context<'a>,
    /// That of the source.
    syntax: Syntax,
    target: &'a Target,
    /// The target's, as in a versioned comment.
    version: u32,
    /// Set if the statement is for a copy.
    mirror: Option<&'a Mirror<'a>>,
    /// It counts if there is no mirror.
    route: Route<'a>,
    plan: Plan,
}

impl<'a> Writer<'a> {
    fn new(source: &'a Source<'a>, execution: &'a Execution<'a>, target: &'a Target) -> Self {
        Self {
            source,
            context: Context::new(&source.session, execution),
            syntax: Syntax::of(&source.session),
            target,
            version: version_number(&target.version).unwrap_or(u32::MAX),
            mirror: None,
            route: &|name| name,
            plan: Plan::default(),
        }
    }

    fn statement(&mut self, statement: &Statement) -> Result<()> {
        match statement {
            Statement::CreateTable(create) => self.create_table(create)?,
            Statement::AlterTable(alter) => self.alter_table(alter)?,
            Statement::Index(index) => self.index_statement(index)?,
            Statement::RenameTables { pairs, if_exists } => self.rename(pairs, *if_exists),
            Statement::TruncateTable(name) => self.run(format!("TRUNCATE TABLE {}", self.existing(name))),
            Statement::Drop { object: object @ (Object::Table | Object::View), names, if_exists } => {
                self.drop(*object, names, *if_exists);
            }
            Statement::ViewOrSequence { head, name, if_not_exists, body, .. } if head.object == Object::View => {
                self.view(*head, name, *if_not_exists, &body.tokens);
            }
            Statement::CreateDatabase { name, or_replace: false, if_not_exists, options } => {
                self.create_database(&self.routed_database(name), *if_not_exists, options)?;
            }
            Statement::AlterDatabase { name, options } => {
                let name = self.routed_database(name.as_deref().unwrap_or(self.source.session.database));
                self.alter_database(&name, options)?;
            }
            Statement::DropDatabase { name, if_exists } => self.drop_database(&self.routed_database(name), *if_exists),
            // The rows of a changefeed hold the values that they drew from a sequence.
            Statement::ViewOrSequence { .. } | Statement::Drop { object: Object::Sequence, .. }
                if self.context.is_tidb() => {}
            Statement::MaintainTables(_)
            | Statement::OptimizeTables(_)
            | Statement::Temporary
            | Statement::ServerObject => {}
            Statement::RestoreTable { .. } | Statement::RestoreDatabase { .. } => {
                return Err(inexpressible("only TiDB can recover what was dropped or truncated"));
            }
            Statement::RewindTables(_) | Statement::RewindDatabase(_) => {
                return Err(inexpressible("only TiDB can flashback to an earlier time"));
            }
            Statement::ViewOrSequence { .. } | Statement::Drop { object: Object::Sequence, .. } => {
                return Err(inexpressible("it has no sequences like MariaDB's"));
            }
            Statement::CreateDatabase { .. } => return Err(inexpressible("it has no CREATE OR REPLACE DATABASE")),
            Statement::Program(_) | Statement::Drop { .. } => {
                return Err(inexpressible("stored programs are not translated between kinds of server"));
            }
            Statement::Unrecognised => return Err(Error::Unreadable("it is of no known kind".into())),
        }
        Ok(())
    }

    fn run(&mut self, statement: String) {
        self.plan.statements.push(statement);
    }

    fn note(&mut self, note: String) {
        self.plan.notes.push(note);
    }

    fn to_mariadb(&self) -> bool {
        self.target.dialect == Dialect::MariaDb
    }

    /// Whether the target is of this dialect, and at least this version.
    fn target_since(&self, dialect: Dialect, version: u32) -> bool {
        self.target.dialect == dialect && self.version >= version
    }

    /// That of the target's own definitions.
    fn target_syntax(&self) -> Syntax {
        Syntax::of(&Session { dialect: self.target.dialect, database: "", sql_mode: "" })
    }
}

fn inexpressible(why: impl Into<String>) -> Error {
    Error::Inexpressible(why.into())
}

/// The names of columns, keys and partitions ignore letter case on every server.
fn same(one: &str, other: &str) -> bool {
    one == other || fold(one) == fold(other)
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn commas(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}

/// The words if the condition holds, and otherwise nothing.
fn when(condition: bool, words: &str) -> &str {
    if condition { words } else { "" }
}
