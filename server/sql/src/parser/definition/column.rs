//! A column's definition.

use super::{Check, ColumnSpec, Edits, Expression, Key, data_type, expression, key, options, part_name};
use crate::cursor::Cursor;
use crate::model::{Generation, IndexKind, IndexPart};

/// Attributes that bear on no schema, without a value and with one.
#[rustfmt::skip]
const IDLE_ATTRIBUTES: &[&str] = &[
    "NOT SECONDARY", "WITHOUT SYSTEM VERSIONING", "ENFORCED", "NOT ENFORCED", "CLUSTERED", "NONCLUSTERED", "GLOBAL",
    "LOCAL",
];
const IDLE_SETTINGS: &[&str] =
    &["COMMENT", "COLUMN_FORMAT", "STORAGE", "SRID", "REF_SYSTEM_ID", "ENGINE_ATTRIBUTE", "SECONDARY_ENGINE_ATTRIBUTE"];

/// The keys among the attributes go to `edits`. They inherit the clause's IF [NOT] EXISTS.
pub(super) fn parse<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>, optional: bool) -> Option<ColumnSpec> {
    let mut column = ColumnSpec { name: part_name(cursor)?, spec: data_type::parse(cursor)?, ..ColumnSpec::default() };
    let (mut primary, mut unique, mut references) = (false, false, Vec::new());
    let mut serial = column.spec.serial;
    loop {
        if serial {
            (column.nullable, column.auto_increment, unique) = (Some(false), true, true);
        }
        serial = cursor.eat_words("SERIAL DEFAULT VALUE");
        let constraint = key::constraint_name(cursor)?;
        if cursor.eat_one_of(&["PRIMARY KEY", "KEY"]) {
            primary = true;
        } else if cursor.eat_one_of(&["UNIQUE KEY", "UNIQUE"]) {
            unique = true;
        } else if cursor.is("REFERENCES") {
            references.push((constraint, key::reference(cursor, true)?));
        } else if cursor.eat("CHECK") {
            let mut condition = cursor.clone().group()?;
            edits.details.checks.push(Check { column: Some(column.name.clone()), ..key::check(cursor, constraint)? });
            let validates = condition.eat("JSON_VALID") && condition.group().is_some();
            column.checks_json = Some(validates && (condition.at_end() || condition.is("AND")));
        } else if !serial && !attribute(cursor, &mut column)? {
            break;
        }
    }
    let key = |kind| Key {
        kind,
        parts: vec![IndexPart::Column { name: column.name.clone(), prefix_length: None }],
        if_not_exists: optional,
        ..Key::default()
    };
    let mariadb = cursor.syntax().dialect == crate::Dialect::MariaDb;
    edits.keys.extend(primary.then(|| key(IndexKind::Primary)));
    edits.keys.extend((unique && !(primary && mariadb)).then(|| key(IndexKind::Unique)));
    for (constraint, reference) in references {
        edits.keys.push(Key { constraint, reference: Some(reference), ..key(IndexKind::Plain) });
    }
    if primary {
        column.nullable = Some(false);
    }
    Some(column)
}

/// False if none stands here.
fn attribute(cursor: &mut Cursor, column: &mut ColumnSpec) -> Option<bool> {
    if cursor.eat_one_of(&["NOT NULL ENABLE", "NOT NULL"]) {
        column.nullable = Some(false);
    } else if cursor.eat("NULL") {
        column.nullable = Some(true);
    } else if cursor.eat("DEFAULT") {
        let default = expression::default_value(cursor)?;
        // Of two defaults MySQL keeps an expression, whichever comes last.
        let is_expression = |default: &Expression| default.text.starts_with('(');
        let yields = column.default.as_ref().is_some_and(is_expression) && !is_expression(&default);
        if !(yields && cursor.syntax().dialect == crate::Dialect::MySql) {
            column.default = Some(default);
        }
    } else if cursor.eat_words("ON UPDATE") {
        expression::now(cursor)?;
        column.updates_to_now = true;
    } else if cursor.eat("AUTO_INCREMENT") {
        (column.nullable, column.auto_increment) = (Some(false), true);
    } else if cursor.eat("AUTO_RANDOM") {
        cursor.attempt(Cursor::group);
    } else if let Some(invisible) = cursor.one_of(&[("INVISIBLE", true), ("VISIBLE", false)]) {
        column.invisible = invisible;
    } else if cursor.eat_one_of(&["GENERATED ALWAYS AS", "AS"]) {
        column.generation = Some(generation(cursor)?);
    } else if cursor.eat_words("WITH SYSTEM VERSIONING") {
        column.versioned = true;
    } else if cursor.eat("COMPRESSED") {
        column.spec.data_type.compressed = true;
        if cursor.eat_symbol(b'=') {
            part_name(cursor)?;
        }
    } else if cursor.eat_words("COLUMN_FORMAT COMPRESSED") {
        // Percona Server's, which leaves the binlog's rows as they are.
        if cursor.eat_words("WITH COMPRESSION_DICTIONARY") {
            part_name(cursor)?;
        }
    } else if let Some(name) = cursor.take_one_of(IDLE_SETTINGS) {
        column.settings.push((name, options::value(cursor)?));
    } else {
        return Some(
            cursor.eat_one_of(IDLE_ATTRIBUTES)
                || data_type::encoding_attribute(cursor, &mut column.spec.encoding)?
                || options::engine_defined(cursor),
        );
    }
    Some(true)
}

fn generation(cursor: &mut Cursor) -> Option<Generation> {
    if cursor.eat_words("ROW START") {
        return Some(Generation::RowStart);
    }
    if cursor.eat_words("ROW END") {
        return Some(Generation::RowEnd);
    }
    let text = expression::parenthesised(cursor)?;
    if cursor.eat_any(&["STORED", "PERSISTENT"]) {
        return Some(Generation::Stored(text));
    }
    cursor.eat("VIRTUAL");
    Some(Generation::Virtual(text))
}
