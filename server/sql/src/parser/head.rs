//! The leading words of a statement, which alone decide whether it is DDL.

pub(crate) use crate::ast::{Head, Object, Verb};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::model::IndexKind;
use crate::{Error, Namespace};

const VERBS: &[(&str, Verb)] = &[
    ("CREATE", Verb::Create),
    ("ALTER", Verb::Alter),
    ("DROP", Verb::Drop),
    ("RENAME", Verb::Rename),
    ("TRUNCATE", Verb::Truncate),
    ("ANALYZE", Verb::Analyze),
    ("OPTIMIZE", Verb::Optimize),
    ("REPAIR", Verb::Repair),
    ("FLASHBACK", Verb::Restore),
    ("RECOVER", Verb::Restore),
];

const OBJECTS: &[(&str, Object)] = &[
    ("TABLE", Object::Table),
    ("TABLES", Object::Table),
    ("INDEX", Object::Index),
    ("VIEW", Object::View),
    ("SEQUENCE", Object::Sequence),
    ("DATABASE", Object::Database),
    ("SCHEMA", Object::Database),
    ("TRIGGER", Object::Program(Namespace::Trigger)),
    ("PROCEDURE", Object::Program(Namespace::Procedure)),
    ("FUNCTION", Object::Program(Namespace::Function)),
    ("EVENT", Object::Program(Namespace::Event)),
    ("PACKAGE BODY", Object::Program(Namespace::Package)),
    ("PACKAGE", Object::Program(Namespace::Package)),
    // Only MySQL has libraries, and it has no packages.
    ("LIBRARY", Object::Program(Namespace::Package)),
    ("TABLESPACE", Object::ServerLevel),
    ("MASKING POLICY", Object::ServerLevel),
    ("COMPRESSION_DICTIONARY", Object::ServerLevel),
    ("LOGFILE GROUP", Object::ServerLevel),
    ("RESOURCE GROUP", Object::ServerLevel),
    ("PLACEMENT POLICY", Object::ServerLevel),
    ("RANGE", Object::ServerLevel),
    // The word SPATIAL before it has been taken for the kind of an index.
    ("REFERENCE SYSTEM", Object::ServerLevel),
];

pub(super) const INDEX_KINDS: &[(&str, IndexKind)] = &[
    ("UNIQUE", IndexKind::Unique),
    ("FULLTEXT", IndexKind::Fulltext),
    ("SPATIAL", IndexKind::Spatial),
    ("VECTOR", IndexKind::Vector),
    ("COLUMNAR", IndexKind::Plain),
];

/// The first words of statements that are known not to be DDL. Any other might be.
#[rustfmt::skip]
const OTHER_VERBS: &[&str] = &[
    // Rows and queries.
    "INSERT", "UPDATE", "DELETE", "REPLACE", "SELECT", "WITH", "VALUES", "TABLE", "LOAD", "CALL", "DO", "HANDLER",
    "BATCH", "IMPORT", "BINLOG", "PREPARE", "EXECUTE", "DEALLOCATE",
    // Transactions and sessions.
    "BEGIN", "START", "COMMIT", "ROLLBACK", "SAVEPOINT", "RELEASE", "XA", "LOCK", "UNLOCK", "SET", "USE",
    // Anonymous blocks, whose statements are logged one by one.
    "IF", "CASE", "LOOP", "WHILE", "REPEAT", "FOR", "DECLARE", "SIGNAL", "RESIGNAL", "GET",
    // Inspection.
    "SHOW", "EXPLAIN", "DESCRIBE", "DESC", "HELP", "CHECK", "CHECKSUM", "TRACE", "PLAN", "RECOMMEND",
    // Accounts and administration.
    "GRANT", "REVOKE", "DENY", "CHANGE", "STOP", "RESET", "PURGE", "FLUSH", "KILL", "SHUTDOWN", "RESTART", "INSTALL",
    "UNINSTALL", "CLONE", "CACHE", "BACKUP", "RESTORE", "ADMIN", "SPLIT", "DISTRIBUTE", "CALIBRATE", "CANCEL", "PAUSE",
    "RESUME", "QUERY", "TRAFFIC", "REFRESH",
];

/// These share their verbs with DDL, but are no part of a schema, and most can hold a secret.
const OTHER_OBJECTS: &[&str] = &["USER", "ROLE", "SERVER", "INSTANCE", "PREPARE", "BINDING", "STATS"];

/// Words between the verb and the object that bear on no claim.
#[rustfmt::skip]
const IDLE_MODIFIERS: &[&str] = &[
    "ONLINE", "OFFLINE", "IGNORE", "AGGREGATE", "UNDO", "GLOBAL", "SESSION", "LOCAL", "NO_WRITE_TO_BINLOG",
    "INCREMENTAL", "JSON", "RELATIONAL", "DUALITY", "EXTERNAL",
];

/// Reads up to the object's name. None stands for a statement that is not recognised, and so has to count as DDL.
pub(crate) fn read(cursor: &mut Cursor) -> Result<Option<Head>, Error> {
    while cursor.eat_symbol(b';') {}
    if cursor.at_end() {
        return Err(Error::Empty);
    }
    while cursor.eat_phrase(&["SET", "STATEMENT"]) {
        cursor.take_until(|cursor| cursor.is("FOR") || cursor.is_symbol(b';'));
        cursor.expect("FOR").ok_or(Error::NotDdl)?;
    }
    // These two define tables, unlike the other statements that start with their first words.
    if cursor.eat_phrase(&["IMPORT", "TABLE"]) || cursor.eat_phrase(&["ADMIN", "REPAIR"]) {
        return Ok(None);
    }
    if cursor.is_any(OTHER_VERBS) || cursor.is_symbol(b'(') {
        return Err(Error::NotDdl);
    }
    match cursor.one_of(VERBS) {
        Some(verb) => after_verb(cursor, verb),
        None => Ok(None),
    }
}

/// Whether the first word is one with which some DDL begins.
pub(crate) fn begins_like_ddl(mut cursor: Cursor) -> bool {
    cursor.is_any(&["SET", "IMPORT", "ADMIN"]) || cursor.one_of(VERBS).is_some()
}

fn after_verb(cursor: &mut Cursor, verb: Verb) -> Result<Option<Head>, Error> {
    let mut head =
        Head { verb, object: Object::Table, or_replace: false, temporary: false, index_kind: IndexKind::Plain };
    if verb == Verb::Truncate {
        cursor.eat("TABLE");
        return Ok(Some(head));
    }
    loop {
        if cursor.eat_phrase(&["OR", "REPLACE"]) {
            head.or_replace = true;
        } else if cursor.eat("TEMPORARY") {
            head.temporary = true;
        } else if let Some(kind) = cursor.one_of(INDEX_KINDS) {
            head.index_kind = kind;
        } else if !skip_modifier(cursor) {
            break;
        }
    }
    match cursor.one_of(OBJECTS) {
        Some(object) => Ok(Some(Head { object, ..head })),
        // ANALYZE before anything but TABLE profiles a query or a row statement.
        None if verb == Verb::Analyze || cursor.is_any(OTHER_OBJECTS) => Err(Error::NotDdl),
        None => Ok(None),
    }
}

fn skip_modifier(cursor: &mut Cursor) -> bool {
    if cursor.eat("DEFINER") {
        cursor.eat_symbol(b'=');
        cursor.advance();
        // Either the host, or the parentheses of CURRENT_USER().
        if cursor.kind() == Some(Kind::Variable) || cursor.is_symbol(b'(') {
            cursor.skip_balanced();
        }
        true
    } else if cursor.eat("ALGORITHM") || cursor.eat_phrase(&["SQL", "SECURITY"]) {
        cursor.eat_symbol(b'=');
        cursor.eat_kind(Kind::Word)
    } else {
        cursor.eat_phrase(&["GLOBAL", "TEMPORARY"]) || cursor.eat_any(IDLE_MODIFIERS)
    }
}
