//! The options of tables and databases, and partitioning.

use smol_str::SmolStr;

use super::{Edits, Encoding, data_type, expression, lower_name, part_name};
use crate::Dialect;
use crate::cursor::Cursor;
use crate::lexer::Kind;

/// Each takes one value, and bears on no schema.
#[rustfmt::skip]
const IDLE_TABLE_OPTIONS: &[&str] = &[
    "AUTO_INCREMENT", "AUTOEXTEND_SIZE", "AVG_ROW_LENGTH", "CHECKSUM", "TABLE_CHECKSUM", "COMMENT", "COMPRESSION",
    "CONNECTION", "DATA DIRECTORY", "INDEX DIRECTORY", "DELAY_KEY_WRITE", "ENCRYPTION", "ENCRYPTION_KEY_ID",
    "ENGINE_ATTRIBUTE", "INSERT_METHOD", "KEY_BLOCK_SIZE", "MAX_ROWS", "MIN_ROWS", "PACK_KEYS", "PASSWORD",
    "SECONDARY_ENGINE", "SECONDARY_ENGINE_ATTRIBUTE", "STATS_AUTO_RECALC", "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES", "TABLESPACE", "STORAGE", "UNION",
    // MariaDB.
    "PAGE_CHECKSUM", "TRANSACTIONAL",
    // TiDB.
    "AUTO_ID_CACHE", "AUTO_RANDOM_BASE", "FORCE AUTO_INCREMENT", "FORCE AUTO_RANDOM_BASE", "SHARD_ROW_ID_BITS",
    "PRE_SPLIT_REGIONS", "PLACEMENT POLICY SET", "PLACEMENT POLICY", "TTL_ENABLE", "TTL_JOB_INTERVAL", "STATS_BUCKETS",
    "STATS_TOPN", "STATS_COL_CHOICE", "STATS_COL_LIST", "STATS_SAMPLE_RATE", "STATS_OPTIONS", "ATTRIBUTES", "AFFINITY",
];

const IDLE_DATABASE_OPTIONS: &[&str] =
    &["COMMENT", "ENCRYPTION", "READ ONLY", "PLACEMENT POLICY SET", "PLACEMENT POLICY"];

/// Outside parentheses, a partitioning clause consists of these and of numbers.
#[rustfmt::skip]
const PARTITIONING_WORDS: &[&str] = &[
    "LINEAR", "HASH", "KEY", "ALGORITHM", "RANGE", "LIST", "COLUMNS", "FIELDS", "PARTITIONS", "SUBPARTITION BY",
    "SUBPARTITIONS", "LIMIT", "AUTO", "FIRST PARTITION LESS THAN", "LAST PARTITION LESS THAN", "NULL PARTITION",
    "MAXVALUE PARTITION", "INTERVAL", "UPDATE INDEXES",
];

/// False if none stands here.
pub(super) fn table_option(cursor: &mut Cursor, edits: &mut Edits) -> Option<bool> {
    let default = cursor.eat("DEFAULT");
    if encoding_option(cursor, &mut edits.encoding)? {
    } else if cursor.eat_one_of(&["ENGINE", "STORAGE ENGINE"]) {
        cursor.eat_symbol(b'=');
        edits.engine = Some(lower_name(cursor)?);
    } else if cursor.eat("ROW_FORMAT") {
        cursor.eat_symbol(b'=');
        edits.short_keys = Some(cursor.is_any(&["COMPACT", "REDUNDANT"]));
        edits.details.options.push(("ROW_FORMAT", value(cursor)?));
    } else if cursor.eat_words("WITH SYSTEM VERSIONING") {
        edits.system_versioned = Some(true);
    } else if cursor.eat("SEQUENCE") {
        cursor.eat_symbol(b'=');
        edits.sequence = Some(!cursor.eat("DEFAULT") && expression::unsigned(cursor)? != 0);
    } else if cursor.eat("TTL") {
        cursor.eat_symbol(b'=');
        part_name(cursor)?;
        cursor.expect_symbol(b'+')?;
        cursor.expect("INTERVAL")?;
        skip_value(cursor)?;
        cursor.eat_kind(Kind::Word).then_some(())?;
    } else if let Some(name) = cursor.take_one_of(IDLE_TABLE_OPTIONS) {
        edits.details.options.push((name, value(cursor)?));
    } else if !engine_defined(cursor) {
        return (!default).then_some(false);
    }
    Some(true)
}

pub(super) fn database_options(cursor: &mut Cursor) -> Option<Encoding> {
    let mut encoding = Encoding::default();
    while !cursor.at_end() {
        cursor.eat("DEFAULT");
        if cursor.eat_one_of(IDLE_DATABASE_OPTIONS) {
            skip_value(cursor)?;
        } else if cursor.eat_one_of(&["SET TIFLASH REPLICA", "UPGRADE DATA DIRECTORY NAME"]) {
            cursor.take_until(|_| false);
        } else {
            encoding_option(cursor, &mut encoding)?.then_some(())?;
        }
    }
    Some(encoding)
}

/// False if none stands here. In MySQL 5.7, COLLATE DEFAULT takes back the character set too.
fn encoding_option(cursor: &mut Cursor, encoding: &mut Encoding) -> Option<bool> {
    let found = data_type::charset_or_collation(cursor, encoding)?;
    if cursor.syntax().dialect == Dialect::MySql && encoding.collation.as_deref() == Some("default") {
        (encoding.charset, encoding.collation) = (Some("default".into()), None);
    }
    Some(found)
}

/// `[=] value`.
pub(super) fn skip_value(cursor: &mut Cursor) -> Option<()> {
    cursor.eat_symbol(b'=');
    cursor.eat_symbol(b'+');
    if cursor.attempt(expression::literal).is_none() {
        matches!(cursor.kind()?, Kind::Word | Kind::QuotedName | Kind::Symbol(b'(')).then(|| cursor.skip_balanced())?;
    }
    Some(())
}

/// As `skip_value`, and returns the value as it is written.
pub(super) fn value(cursor: &mut Cursor) -> Option<SmolStr> {
    cursor.eat_symbol(b'=');
    let start = cursor.clone();
    skip_value(cursor)?;
    Some(start.up_to(cursor).spelling().into())
}

/// MariaDB hands any `name = value` to the storage engine, which has no say in the columns.
pub(super) fn engine_defined(cursor: &mut Cursor) -> bool {
    let option = |cursor: &mut Cursor| {
        part_name(cursor)?;
        cursor.is_symbol(b'=').then(|| skip_value(cursor))?
    };
    cursor.syntax().dialect == Dialect::MariaDb && cursor.attempt(option).is_some()
}

/// ALGORITHM or LOCK.
pub(super) fn method(cursor: &mut Cursor) -> Option<()> {
    cursor.eat_any(&["ALGORITHM", "LOCK"]).then(|| skip_value(cursor))?
}

/// Passes PARTITION BY and what belongs to it, if it stands here.
pub(super) fn partitioning(cursor: &mut Cursor, edits: &mut Edits) -> Option<()> {
    if !cursor.eat_words("PARTITION BY") {
        return Some(());
    }
    edits.partitioned = Some(true);
    let start = cursor.clone();
    if cursor.eat("SYSTEM_TIME") {
        // Its interval and its start are free expressions.
        cursor.take_until(|_| false);
    }
    loop {
        if cursor.is_symbol(b'(') {
            cursor.group()?;
        } else if !(cursor.eat_one_of(PARTITIONING_WORDS) || cursor.eat_kind(Kind::Number) || cursor.eat_symbol(b'=')) {
            edits.details.partitioning = Some(start.up_to(cursor).spelling().into());
            return Some(());
        }
    }
}
