//! Reads a MySQL, MariaDB or TiDB statement and says what it changes and what it reads.
//!
//! ```
//! use ddlgate_sql::{Dialect, Limits, Session, claims};
//!
//! let session = Session { dialect: Dialect::MariaDb, database: "shop", sql_mode: "" };
//! let limits = Limits { nesting: 200, name_bytes: 256 };
//! let claims = claims("CREATE TABLE copy LIKE archive.orders", &session, &limits)?;
//! assert_eq!(claims.changes[0].name, "copy");
//! assert_eq!(claims.reads[0].database, "archive");
//! # Ok::<(), ddlgate_sql::Error>(())
//! ```
//!
//! The text passes through `lexer`, `cursor` and `parser` into an `ast`, from which `resolve` derives the claims.
//! None of them recurses, so no input can exhaust the stack. [`schema`] derives what a statement does to a table,
//! [`rows`] what it does to the table's rows, and [`write`](mod@write) writes the statement that does the same on
//! another server.

mod ast;
mod claims;
mod cursor;
mod error;
pub mod expressions;
mod kind;
mod lexer;
mod mentions;
mod model;
mod name_case;
mod online;
mod parser;
mod readings;
mod redefinition;
mod renames;
mod resolve;
pub mod rows;
pub mod schema;
pub mod script;
mod secrets;
mod session;
pub mod shown;
mod tokens;
pub mod write;

pub use claims::{Claims, Namespace, ObjectName};
pub use error::Error;
pub use kind::{DdlKind, ddl_kind, defines_view};
pub use mentions::{defines_foreign_key, may_default_a_timestamp, partitions_by_own_hash, reads_clock};
pub use name_case::{fold_case, folded_letters};
pub use online::altered_online;
pub use parser::table_use::{QualifiedName, TableUse, drop_in_place_of_failed, table_use};
pub use parser::writes::{Writes, trigger_table, writes};
pub use redefinition::{Redefinition, redefinition, shown_parents};
pub use renames::{Rename, exchanged_partition, renames, split, unqualified_sources};
pub use secrets::mask_passwords;
pub use session::{Dialect, Limits, Session};
pub use tokens::{Token, tokens};

use cursor::Cursor;
use session::Syntax;

/// What one DDL statement changes and reads.
///
/// This is no syntax check. A clause that is not known is passed over, and a statement that is not known claims
/// [`everything`](Claims::everything).
pub fn claims(sql: &str, session: &Session, limits: &Limits) -> Result<Claims, Error> {
    Ok(readings::Readings::of(sql, session, limits)?.claims())
}

/// False exactly when [`claims()`] gives [`Error::NotDdl`] or [`Error::Empty`].
///
/// Only the leading words are read, so a huge INSERT costs no more than a small one.
pub fn is_ddl(sql: &str, session: &Session) -> bool {
    parser::head::read(&mut Cursor::new(sql, Syntax::of(session))).is_ok()
}

/// Whether the statement is the CREATE of a database, table, view, sequence or stored program. Only the leading words
/// are read.
pub fn is_definition(sql: &str, session: &Session) -> bool {
    use parser::head::{Object, Verb};
    parser::head::read(&mut Cursor::new(sql, Syntax::of(session))).ok().flatten().is_some_and(|head| {
        matches!(head.verb, Verb::Create)
            && !head.temporary
            && !matches!(head.object, Object::Index | Object::ServerLevel)
    })
}

/// Whether the statement may throw away rows or columns. True of one that is not understood.
pub fn discards_data(sql: &str, session: &Session) -> bool {
    parser::syntaxes::syntaxes(sql, session)
        .into_iter()
        .any(|syntax| parser::discards::discards_data(Cursor::new(sql, syntax)))
}
