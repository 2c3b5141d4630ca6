//! What a statement does to rows, beyond what a comparison of the table's columns before and after it shows.

use crate::ast::{AlterClause, AlterTable, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::definition::partition::{self, Bound, Operation};
use crate::parser::definition::{self, ColumnEdit, Constant, Edits};
use crate::parser::head::{self, Object, Verb};
use crate::readings::{self, Readings};
use crate::schema::types::Family;
use crate::session::Syntax;
use crate::{Limits, Session, parser};

/// The engines that store the rows which they are given, and no others.
const STORING_ENGINES: &[&str] =
    &["innodb", "innobase", "myisam", "aria", "maria", "memory", "heap", "archive", "csv", "rocksdb", "tokudb", "s3"];

/// A FLOAT is printed with so many digits, although it holds more.
const FLOAT_DIGITS: usize = 6;

/// Functions whose result follows from their arguments, the time zone and the `sql_mode`, and the keywords and types
/// that can stand before a parenthesis.
#[rustfmt::skip]
const PURE_WORDS: &[&str] = &[
    "AND", "OR", "XOR", "NOT", "IN", "BETWEEN", "LIKE", "CASE", "WHEN", "THEN", "ELSE", "DIV", "MOD", "INTERVAL", "FROM",
    "CAST", "CONVERT", "CHAR", "BINARY", "DECIMAL", "DATE", "DATETIME", "TIME", "TIMESTAMP",
    "IF", "IFNULL", "NULLIF", "COALESCE", "ISNULL", "GREATEST", "LEAST", "ELT", "FIELD", "FIND_IN_SET",
    "ABS", "CEIL", "CEILING", "FLOOR", "ROUND", "TRUNCATE", "SIGN", "SQRT", "POW", "POWER", "CONV", "BIT_COUNT",
    "CONCAT", "CONCAT_WS", "LOWER", "LCASE", "UPPER", "UCASE", "LEFT", "RIGHT", "MID", "SUBSTR", "SUBSTRING",
    "SUBSTRING_INDEX", "TRIM", "LTRIM", "RTRIM", "LPAD", "RPAD", "REPEAT", "REPLACE", "REVERSE", "SPACE", "INSTR",
    "LOCATE", "LENGTH", "OCTET_LENGTH", "CHAR_LENGTH", "CHARACTER_LENGTH", "ASCII", "HEX", "UNHEX", "TO_BASE64",
    "FROM_BASE64", "MD5", "SHA", "SHA1", "SHA2", "CRC32", "INET_ATON", "INET_NTOA", "INET6_ATON", "INET6_NTOA",
    "UUID_TO_BIN", "BIN_TO_UUID", "REGEXP_REPLACE", "REGEXP_SUBSTR",
    "YEAR", "QUARTER", "MONTH", "DAY", "DAYOFMONTH", "DAYOFWEEK", "DAYOFYEAR", "WEEKDAY", "HOUR", "MINUTE", "SECOND",
    "DATE_ADD", "DATE_SUB", "ADDDATE", "SUBDATE", "DATEDIFF", "TIMESTAMPADD", "TIMESTAMPDIFF", "TO_DAYS", "LAST_DAY",
    "JSON_ARRAY", "JSON_OBJECT", "JSON_EXTRACT", "JSON_UNQUOTE", "JSON_QUOTE", "JSON_VALUE", "JSON_LENGTH", "JSON_TYPE",
    "JSON_VALID", "JSON_CONTAINS", "POINT", "ST_X", "ST_Y", "ST_GEOMFROMTEXT", "ST_SRID",
];

/// These read the session's clock, which can be set.
#[rustfmt::skip]
pub(crate) const CLOCK_WORDS: &[&str] = &[
    "NOW", "CURRENT_TIMESTAMP", "LOCALTIME", "LOCALTIMESTAMP", "CURDATE", "CURRENT_DATE", "CURTIME", "CURRENT_TIME",
    "UTC_TIMESTAMP", "UTC_DATE", "UTC_TIME", "UNIX_TIMESTAMP",
];

/// These need no parentheses, and give each server or session another result.
const IMPURE_WORDS: &[&str] =
    &["CURRENT_USER", "CURRENT_ROLE", "SESSION_USER", "SYSDATE", "NEXT VALUE FOR", "PREVIOUS VALUE FOR"];

/// What becomes of the rows of the tables that a statement changes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// No row comes or goes.
    Kept,
    /// The table is empty afterwards.
    Emptied,
    /// Rows come, go or change, as they would on any server of the same kind that runs the statement.
    Repeatable,
    /// Another server would not get the same rows, or the statement is not understood.
    Unrepeatable,
}

/// What the statement does to rows, apart from the conversion of columns and the filling of new ones.
pub fn effect(sql: &str, session: &Session) -> Effect {
    let readings = Readings::of(sql, session, &Limits::NONE).ok();
    let whole = Cursor::new(sql, Syntax::of(session));
    let mut after_head = whole.clone();
    let (Some(statement), Ok(Some(head))) = (readings.as_ref().and_then(Readings::agreed), head::read(&mut after_head))
    else {
        return Effect::Unrepeatable;
    };
    // After `SET STATEMENT sql_mode` the text may make sense only in a mode that the log lacks, and so no copy can run it.
    let as_logged = parser::parse(whole.clone(), &Limits::NONE);
    if !as_logged.is_ok_and(|own| !matches!(own, Statement::Unrecognised) && readings::edits(&own).is_ok()) {
        return Effect::Unrepeatable;
    }
    let mut leading_words = whole.up_to(&after_head);
    leading_words.take_until(|cursor| cursor.is("IGNORE"));
    match statement {
        // IGNORE drops each row that a key, a check or the partitioning refuses, in the order in which it meets them.
        Statement::AlterTable(_) if !leading_words.at_end() => Effect::Unrepeatable,
        Statement::AlterTable(alter) => of_alter(alter),
        Statement::CreateTable(create) => match &create.definition {
            TableDefinition::Listed { elements, tail }
                if !definition::create_table(elements, tail).is_ok_and(|edits| stores_its_own_rows(&edits)) =>
            {
                Effect::Unrepeatable
            }
            _ if create.if_not_exists => Effect::Kept,
            _ => Effect::Emptied,
        },
        Statement::TruncateTable(_) => Effect::Emptied,
        Statement::MaintainTables(_) if head.verb == Verb::Repair => Effect::Unrepeatable,
        // A sequence has one row, which these statements write.
        Statement::ViewOrSequence { .. } if head.object == Object::Sequence => Effect::Unrepeatable,
        Statement::RewindTables(_)
        | Statement::RewindDatabase(_)
        | Statement::RestoreTable { .. }
        | Statement::RestoreDatabase { .. }
        | Statement::Unrecognised => Effect::Unrepeatable,
        _ => Effect::Kept,
    }
}

fn of_alter(alter: &AlterTable) -> Effect {
    let Ok(edits) = definition::alter_table(&alter.clauses) else { return Effect::Unrepeatable };
    let has = |starts: &[&str]| {
        edits.details.passed_over.iter().any(|clause| starts.iter().any(|start| clause.starts_with(start)))
    };
    let mut repair = alter.body.clone();
    repair.take_until(|cursor| cursor.is("REPAIR") && cursor.ahead().is("PARTITION"));
    if !repair.at_end() || has(&["DISCARD", "IMPORT"]) || !stores_its_own_rows(&edits) {
        return Effect::Unrepeatable;
    }
    let trades = alter.clauses.iter().any(|clause| matches!(clause, AlterClause::TradePartition { .. }));
    let moves_rows = match partition::operation(alter.body.clone()) {
        Some(Operation::TruncateAll) => return Effect::Emptied,
        // The server drops, in silence, each row whose value the new lists leave out.
        Some(Operation::Reorganize { into, .. }) => into.iter().any(|new| matches!(new.bound, Bound::In(_))),
        _ => trades || has(&["DROP PARTITION", "TRUNCATE PARTITION", "FIRST PARTITION", "REORGANIZE PARTITION"]),
    };
    if moves_rows || edits.columns.iter().any(adds_a_long_float) { Effect::Repeatable } else { Effect::Kept }
}

fn stores_its_own_rows(edits: &Edits) -> bool {
    edits.engine.as_deref().is_none_or(|engine| STORING_ENGINES.contains(&engine))
        && !edits.details.options.iter().any(|(name, _)| ["UNION", "CONNECTION"].contains(name))
}

/// Whether old rows get a FLOAT of which the text of the column's origin default has too few digits.
fn adds_a_long_float(edit: &ColumnEdit) -> bool {
    let is_short = |text: &str| {
        let mantissa = text.split(['e', 'E']).next().unwrap_or_default().replace(['.', '-'], "");
        mantissa.trim_matches('0').len() <= FLOAT_DIGITS
    };
    let is_exact = match edit.column.default.as_ref().map(|default| &default.constant) {
        None | Some(Some(Constant::Null)) => true,
        Some(Some(Constant::Number(text) | Constant::String { text, .. })) => is_short(text),
        Some(_) => false,
    };
    edit.replaces.is_none() && edit.column.spec.data_type.family() == Family::Float && !is_exact
}

/// Whether a default or a generated column gives the same value wherever it is computed from the same row. With
/// `has_clock`, the session's clock is set to the same time. A function that is not known counts as one that does not.
pub fn is_repeatable(expression: &str, session: &Session, has_clock: bool) -> bool {
    let mut cursor = Cursor::new(expression, Syntax::of(session));
    while let Some(kind) = cursor.kind() {
        let is_call = matches!(kind, Kind::Word | Kind::NamePart | Kind::QuotedName) && cursor.ahead().is_symbol(b'(');
        let is_pure = match kind {
            // A dotted name can be a sequence's NEXTVAL.
            Kind::Variable | Kind::NamePart | Kind::Symbol(b'.') | Kind::Unterminated => false,
            _ if cursor.is_any(CLOCK_WORDS) => has_clock,
            _ if is_call => cursor.is_any(PURE_WORDS),
            _ => !cursor.clone().eat_one_of(IMPURE_WORDS),
        };
        if !is_pure {
            return false;
        }
        cursor.advance();
    }
    true
}
