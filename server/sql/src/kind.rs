//! What sort of statement a DDL is, by its leading words.

use crate::Session;
use crate::cursor::Cursor;
use crate::parser::head::{self, Object, Verb};
use crate::session::Syntax;

/// The sorts of DDL that a consumer may want to treat apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DdlKind {
    CreateTable,
    /// Also CREATE INDEX and DROP INDEX.
    AlterTable,
    RenameTable,
    TruncateTable,
    DropTable,
    /// ANALYZE, OPTIMIZE or REPAIR.
    MaintainTable,
    CreateDatabase,
    AlterDatabase,
    DropDatabase,
    /// FLASHBACK or RECOVER.
    Restore,
    View,
    Sequence,
    StoredProgram,
    /// On a table or sequence that only one session sees.
    Temporary,
    /// On something outside all databases, such as a tablespace.
    ServerObject,
}

/// `None` for a statement that is no DDL, or is not recognised. Only the leading words are read.
pub fn ddl_kind(sql: &str, session: &Session) -> Option<DdlKind> {
    let head = head::read(&mut Cursor::new(sql, Syntax::of(session))).ok()??;
    Some(match (head.verb, head.object) {
        _ if head.temporary => DdlKind::Temporary,
        (Verb::Restore, _) => DdlKind::Restore,
        (_, Object::View) => DdlKind::View,
        (_, Object::Sequence) => DdlKind::Sequence,
        (_, Object::Program(_)) => DdlKind::StoredProgram,
        (_, Object::ServerLevel) => DdlKind::ServerObject,
        (Verb::Create, Object::Database) => DdlKind::CreateDatabase,
        (Verb::Alter, Object::Database) => DdlKind::AlterDatabase,
        (Verb::Drop, Object::Database) => DdlKind::DropDatabase,
        (_, Object::Database) => return None,
        (Verb::Alter, Object::Table) | (_, Object::Index) => DdlKind::AlterTable,
        (Verb::Create, Object::Table) => DdlKind::CreateTable,
        (Verb::Rename, Object::Table) => DdlKind::RenameTable,
        (Verb::Truncate, Object::Table) => DdlKind::TruncateTable,
        (Verb::Drop, Object::Table) => DdlKind::DropTable,
        (Verb::Analyze | Verb::Optimize | Verb::Repair, Object::Table) => DdlKind::MaintainTable,
    })
}

/// Whether the statement is a CREATE or ALTER of a view. Only the leading words are read.
pub fn defines_view(sql: &str, session: &Session) -> bool {
    let head = head::read(&mut Cursor::new(sql, Syntax::of(session))).ok().flatten();
    head.is_some_and(|head| head.object == Object::View && matches!(head.verb, Verb::Create | Verb::Alter))
}
