//! The clauses of ALTER TABLE.

use super::{
    Change, ColumnEdit, Dropped, Edits, Encoding, Part, Place, RenamedKey, Tweak, column, data_type, element,
    expression, key, options, part_name,
};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::names;

/// What follows these concerns partitions, replicas or the order of rows, and may be a list.
#[rustfmt::skip]
const LIST_CLAUSES: &[&str] = &[
    "ADD PARTITION", "DROP PARTITION", "TRUNCATE PARTITION", "COALESCE PARTITION", "REORGANIZE PARTITION",
    "REBUILD PARTITION", "DISCARD PARTITION", "IMPORT PARTITION", "SECONDARY_LOAD", "SECONDARY_UNLOAD", "ORDER BY",
    // TiDB.
    "FIRST PARTITION", "LAST PARTITION", "MERGE FIRST PARTITION", "SPLIT MAXVALUE PARTITION", "SET TIFLASH REPLICA",
    "SET HYPO TIFLASH REPLICA", "COMPACT", "ADD STATS_EXTENDED", "DROP STATS_EXTENDED",
];

#[rustfmt::skip]
const AFTER_LIST_ITEM: &[&str] = &[
    "ASC", "DESC", "INTO", "TABLESPACE", "TIFLASH", "QUICK", "EXTENDED", "PARTITION BY", "REMOVE PARTITIONING",
];

/// These leave the table's definition untouched.
#[rustfmt::skip]
const IDLE_CLAUSES: &[&str] = &[
    "ENABLE KEYS", "DISABLE KEYS", "DISCARD TABLESPACE", "IMPORT TABLESPACE", "WITH VALIDATION", "WITHOUT VALIDATION",
    // TiDB.
    "CACHE", "NOCACHE", "REMOVE TTL", "READ ONLY", "READ WRITE",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    Complete,
    InList,
}

pub(super) fn parse<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>) -> Option<Ending> {
    let idle = cursor.take_one_of(IDLE_CLAUSES);
    if idle.is_some() || cursor.attempt(options::method).is_some() {
        edits.details.passed_over.extend(idle);
        return partitioning(cursor, edits);
    }
    // The others count only if they turn out to have something to do.
    edits.redefines |= !cursor.is_any(&["ADD", "DROP", "MODIFY", "ALTER"]) && !cursor.ahead().is("PARTITION");
    // TiDB also sets the placement or the attributes of one partition.
    let list = cursor.take_one_of(LIST_CLAUSES);
    if list.is_some() || (cursor.is("PARTITION") && !cursor.ahead().is("BY")) {
        edits.details.passed_over.extend(list);
        cursor.take_until(|_| false);
        return Some(Ending::InList);
    }
    if cursor.eat("ADD") {
        add(cursor, edits)?;
    } else if cursor.eat("DROP") {
        drop(cursor, edits)?;
    } else if cursor.is_any(&["CHANGE", "MODIFY"]) {
        change(cursor, edits)?;
    } else if cursor.eat("ALTER") {
        alter(cursor, edits)?;
    } else if cursor.eat("RENAME") {
        rename(cursor, edits)?;
    } else if cursor.eat_words("CONVERT TO") {
        let mut encoding = Encoding::default();
        while data_type::charset_or_collation(cursor, &mut encoding)? {}
        encoding.charset.as_ref()?;
        edits.convert_to = Some(encoding);
    } else {
        while options::table_option(cursor, edits)? || cursor.eat("FORCE") {}
    }
    partitioning(cursor, edits)
}

/// It follows the last clause without a comma.
fn partitioning(cursor: &mut Cursor, edits: &mut Edits) -> Option<Ending> {
    edits.redefines |= !cursor.at_end();
    if cursor.eat_words("REMOVE PARTITIONING") {
        edits.partitioned = Some(false);
    } else if !cursor.eat_words("UPGRADE PARTITIONING") {
        options::partitioning(cursor, edits)?;
    }
    Some(Ending::Complete)
}

/// Whether this is a further item of a list, or the rest of CONVERT TABLE.
pub(super) fn continues_list(mut cursor: Cursor) -> bool {
    if cursor.eat_words("TO PARTITION") {
        return true;
    }
    let item = cursor.eat_kind(Kind::String) || part_name(&mut cursor).is_some();
    // ORDER BY takes qualified names.
    while item && cursor.eat_symbol(b'.') && part_name(&mut cursor).is_some() {}
    item && (cursor.at_end() || cursor.eat_one_of(AFTER_LIST_ITEM))
}

/// The words before the other table of EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE.
pub(super) fn trade(cursor: &mut Cursor) -> Option<()> {
    cursor.eat_any(&["EXCHANGE", "CONVERT"]).then_some(())?;
    if cursor.eat("PARTITION") {
        part_name(cursor)?;
        cursor.eat_any(&["WITH", "TO"]).then_some(())?;
    }
    Some(())
}

fn add<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>) -> Option<()> {
    if cursor.eat_words("SYSTEM VERSIONING") {
        edits.system_versioned = Some(true);
        return Some(());
    }
    cursor.eat("COLUMN");
    let if_not_exists = names::if_not_exists(cursor);
    if cursor.eat_symbol(b'(') {
        loop {
            element(cursor, edits, if_not_exists)?;
            if !cursor.eat_symbol(b',') {
                return cursor.expect_symbol(b')');
            }
        }
    }
    let is_key = key::starts_here(cursor);
    element(cursor, edits, if_not_exists)?;
    if !is_key && let Some(place) = place(cursor)? {
        edits.columns.last_mut()?.place = Some(place);
    }
    Some(())
}

fn change<'a>(cursor: &mut Cursor<'a>, edits: &mut Edits<'a>) -> Option<()> {
    let renames = cursor.is("CHANGE");
    cursor.advance();
    cursor.eat("COLUMN");
    let optional = names::if_exists(cursor);
    let old_name = if renames { Some(part_name(cursor)?) } else { None };
    let column = column::parse(cursor, edits, optional)?;
    let replaces = Some(old_name.unwrap_or_else(|| column.name.clone()));
    edits.columns.push(ColumnEdit { column, replaces, place: place(cursor)?, optional });
    Some(())
}

fn place(cursor: &mut Cursor) -> Option<Option<Place>> {
    Some(if cursor.eat("AFTER") {
        Some(Place::After(part_name(cursor)?))
    } else {
        cursor.eat("FIRST").then_some(Place::First)
    })
}

fn drop(cursor: &mut Cursor, edits: &mut Edits) -> Option<()> {
    const PARTS: &[(&str, Part)] = &[
        ("COLUMN", Part::Column),
        ("INDEX", Part::Index),
        ("KEY", Part::Index),
        ("FOREIGN KEY", Part::ForeignKey),
        ("CONSTRAINT", Part::Constraint),
    ];
    if cursor.eat_words("SYSTEM VERSIONING") {
        edits.system_versioned = Some(false);
    } else if cursor.eat_one_of(&["PRIMARY KEY", "CONSTRAINT PRIMARY KEY"]) {
        edits.drops.push(Dropped { part: Part::Index, name: "PRIMARY".into(), optional: false });
    } else if cursor.eat("CHECK") {
        edits.redefines = true;
        edits.details.dropped_checks.push(part_name(cursor)?);
    } else if cursor.eat_one_of(&["PERIOD FOR", "PERIOD IF EXISTS FOR"]) {
        edits.drops.push(dropped(cursor, Part::Period)?);
    } else {
        let part = cursor.one_of(PARTS).unwrap_or(Part::Column);
        edits.drops.push(dropped(cursor, part)?);
        cursor.eat_any(&["RESTRICT", "CASCADE"]);
    }
    Some(())
}

/// `[IF EXISTS] name`.
pub(super) fn dropped(cursor: &mut Cursor, part: Part) -> Option<Dropped> {
    Some(Dropped { part, optional: names::if_exists(cursor), name: part_name(cursor)? })
}

fn alter(cursor: &mut Cursor, edits: &mut Edits) -> Option<()> {
    if cursor.eat_any(&["INDEX", "KEY", "CHECK", "CONSTRAINT"]) {
        edits.redefines = true;
        names::if_exists(cursor);
        let name = part_name(cursor)?;
        match cursor.one_of(key::VISIBILITY) {
            Some(is_visible) => edits.details.visibility.push((name, is_visible)),
            None => edits.details.enforcement.push((name, cursor.one_of(key::ENFORCEMENT)?)),
        }
        return Some(());
    }
    cursor.eat("COLUMN");
    let (optional, column) = (names::if_exists(cursor), part_name(cursor)?);
    let change = if cursor.eat_words("SET DEFAULT") {
        Change::Default(Some(expression::default_value(cursor)?))
    } else if cursor.eat_words("DROP DEFAULT") {
        Change::Default(None)
    } else {
        Change::Invisible(cursor.one_of(&[("SET INVISIBLE", true), ("SET VISIBLE", false)])?)
    };
    edits.tweaks.push(Tweak { column, optional, change });
    Some(())
}

fn rename(cursor: &mut Cursor, edits: &mut Edits) -> Option<()> {
    let is_column = cursor.one_of(&[("COLUMN", true), ("INDEX", false), ("KEY", false)])?;
    let (optional, old) = (names::if_exists(cursor), part_name(cursor)?);
    cursor.expect("TO")?;
    let new = part_name(cursor)?;
    if is_column {
        edits.tweaks.push(Tweak { column: old, optional, change: Change::Name(new) });
    } else {
        edits.renamed_keys.push(RenamedKey { old, new, optional });
    }
    Some(())
}
