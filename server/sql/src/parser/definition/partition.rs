//! Partitioning, and the clauses of ALTER TABLE that work on partitions.
//!
//! No column depends on these, so they are read apart from the rest, and what is not understood here spoils nothing else.

use smol_str::SmolStr;

use super::{Why, expression, options, part_name, whole};
use crate::ast::Name;
use crate::cursor::Cursor;
use crate::parser::names;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Method {
    Range,
    RangeColumns,
    List,
    ListColumns,
    Hash,
    Key,
}

#[derive(Debug, Clone)]
pub(crate) struct Partitioning {
    pub method: Method,
    pub linear: bool,
    /// The expression or the list of columns, as it is written. Empty for a KEY that means the primary key.
    pub by: SmolStr,
    /// Zero if the partitions are listed, or if their number is left out.
    pub count: u32,
    /// What follows SUBPARTITION BY, as it is written.
    pub subpartitioning: Option<SmolStr>,
    /// It has TiDB's INTERVAL in the place of a list of partitions.
    pub by_interval: bool,
    pub partitions: Vec<Partition>,
}

#[derive(Debug, Clone)]
pub(crate) struct Partition {
    pub name: SmolStr,
    pub bound: Bound,
    /// As it is written.
    pub comment: Option<SmolStr>,
    pub subpartitions: Vec<SmolStr>,
}

/// Values are kept as they are written, without their parentheses.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Bound {
    None,
    LessThan(SmolStr),
    In(SmolStr),
    /// It takes the rows that no other partition of a list takes.
    Default,
}

#[derive(Debug)]
pub(crate) enum Operation<'a> {
    Add { partitions: Vec<Partition>, if_not_exists: bool },
    AddCount(u32),
    Coalesce(u32),
    Reorganize { names: Vec<SmolStr>, into: Vec<Partition> },
    Drop { names: Vec<SmolStr>, if_exists: bool },
    Truncate(Vec<SmolStr>),
    TruncateAll,
    Exchange { name: SmolStr, other: Name<'a> },
}

/// A longer phrase comes before its start.
const METHODS: &[(&str, Method)] = &[
    ("RANGE COLUMNS", Method::RangeColumns),
    ("RANGE FIELDS", Method::RangeColumns),
    ("RANGE", Method::Range),
    ("LIST COLUMNS", Method::ListColumns),
    ("LIST FIELDS", Method::ListColumns),
    ("LIST", Method::List),
    ("HASH", Method::Hash),
    ("KEY", Method::Key),
];

impl Method {
    /// As `information_schema.PARTITIONS` prints it.
    pub fn name(self) -> &'static str {
        METHODS.iter().find(|(_, method)| *method == self).map_or("", |(name, _)| name)
    }
}

/// What follows PARTITION BY.
pub(crate) fn partitioning(tokens: &Cursor) -> Result<Partitioning, Why> {
    whole(tokens, |cursor| {
        let (linear, method) = (cursor.eat("LINEAR"), cursor.one_of(METHODS)?);
        cursor.attempt(options::method);
        let by = cursor.group()?.spelling().into();
        let by_interval = cursor.is("INTERVAL");
        if by_interval {
            cursor.take_until(|_| false);
        }
        let count = if cursor.eat("PARTITIONS") { expression::unsigned(cursor)? } else { 0 };
        let subpartitioning = if cursor.eat_words("SUBPARTITION BY") { Some(subpartitioning(cursor)?) } else { None };
        let partitions = if cursor.is_symbol(b'(') { partitions(cursor)? } else { Vec::new() };
        if cursor.eat_words("UPDATE INDEXES") {
            cursor.group()?;
        }
        Some(Partitioning { method, linear, by, count, subpartitioning, by_interval, partitions })
    })
}

fn subpartitioning(cursor: &mut Cursor) -> Option<SmolStr> {
    let start = cursor.clone();
    cursor.take_until(|cursor| cursor.is_symbol(b'('));
    cursor.group()?;
    if cursor.eat("SUBPARTITIONS") {
        expression::unsigned(cursor)?;
    }
    Some(start.up_to(cursor).spelling().into())
}

fn partitions(cursor: &mut Cursor) -> Option<Vec<Partition>> {
    let mut inside = cursor.group()?;
    names::list(&mut inside, partition).filter(|_| inside.at_end())
}

fn partition(cursor: &mut Cursor) -> Option<Partition> {
    // MariaDB lets the keyword be left out.
    cursor.eat("PARTITION");
    let (name, bound) = (part_name(cursor)?, bound(cursor)?);
    let mut partition = Partition { name, bound, comment: None, subpartitions: Vec::new() };
    // The other options say where and how a server stores the partition.
    while !cursor.at_end() && !cursor.is_symbol(b',') {
        if cursor.eat("COMMENT") {
            partition.comment = Some(options::value(cursor)?);
        } else if cursor.is_symbol(b'(') {
            partition.subpartitions = names::list(&mut cursor.group()?, |cursor| {
                let name = cursor.expect("SUBPARTITION").and_then(|()| part_name(cursor));
                cursor.take_until(|cursor| cursor.is_symbol(b','));
                name
            })?;
        } else {
            cursor.advance();
        }
    }
    Some(partition)
}

fn bound(cursor: &mut Cursor) -> Option<Bound> {
    Some(if cursor.eat_words("VALUES LESS THAN MAXVALUE") {
        Bound::LessThan("MAXVALUE".into())
    } else if cursor.eat_words("VALUES LESS THAN") {
        Bound::LessThan(cursor.group()?.spelling().into())
    } else if cursor.eat_words("VALUES IN") {
        let values = cursor.group()?;
        let mut rest = values.clone();
        rest.take_until(|cursor| cursor.is("DEFAULT"));
        if rest.at_end() { Bound::In(values.spelling().into()) } else { Bound::Default }
    } else if cursor.eat("DEFAULT") {
        Bound::Default
    } else {
        Bound::None
    })
}

/// The operation on partitions that the clauses of an ALTER TABLE consist of, if they do. No server lets it stand
/// beside another change.
pub(crate) fn operation<'a>(mut cursor: Cursor<'a>) -> Option<Operation<'a>> {
    skip_hints(&mut cursor);
    let verb = cursor.take_one_of(&["ADD", "COALESCE", "REORGANIZE", "DROP", "TRUNCATE", "EXCHANGE"])?;
    cursor.expect("PARTITION")?;
    let optional = names::if_exists(&mut cursor) || names::if_not_exists(&mut cursor);
    cursor.eat_any(&["NO_WRITE_TO_BINLOG", "LOCAL"]);
    let cursor = &mut cursor;
    let operation = match verb {
        "ADD" if cursor.eat("PARTITIONS") => Operation::AddCount(expression::unsigned(cursor)?),
        "ADD" => Operation::Add { partitions: partitions(cursor)?, if_not_exists: optional },
        "COALESCE" => Operation::Coalesce(expression::unsigned(cursor)?),
        "REORGANIZE" => {
            let names = partition_names(cursor)?;
            cursor.expect("INTO")?;
            Operation::Reorganize { names, into: partitions(cursor)? }
        }
        "DROP" => Operation::Drop { names: partition_names(cursor)?, if_exists: optional },
        "TRUNCATE" if cursor.eat("ALL") => Operation::TruncateAll,
        "TRUNCATE" => Operation::Truncate(partition_names(cursor)?),
        _ => {
            let name = part_name(cursor)?;
            cursor.eat_words("WITH TABLE").then_some(())?;
            Operation::Exchange { name, other: names::name(cursor)? }
        }
    };
    skip_hints(cursor);
    cursor.at_end().then_some(operation)
}

/// MariaDB's CONVERT PARTITION or CONVERT TABLE, as what it does to the list of partitions.
pub(crate) fn conversion<'a>(mut cursor: Cursor<'a>) -> Option<Operation<'a>> {
    skip_hints(&mut cursor);
    if cursor.eat_words("CONVERT PARTITION") {
        return Some(Operation::Drop { names: vec![part_name(&mut cursor)?], if_exists: false });
    }
    cursor.eat_words("CONVERT TABLE").then(|| names::name(&mut cursor))??;
    cursor.expect("TO")?;
    Some(Operation::Add { partitions: vec![partition(&mut cursor)?], if_not_exists: false })
}

fn partition_names(cursor: &mut Cursor) -> Option<Vec<SmolStr>> {
    let next = |cursor: &mut Cursor| {
        cursor.expect_symbol(b',')?;
        part_name(cursor).filter(|_| !cursor.is_symbol(b'='))
    };
    let first = part_name(cursor)?;
    Some([first].into_iter().chain(std::iter::from_fn(|| cursor.attempt(next))).collect())
}

/// These say how the server is to do its work, and leave the result alone.
fn skip_hints(cursor: &mut Cursor) {
    while cursor.eat_symbol(b',')
        || cursor.attempt(options::method).is_some()
        || cursor.eat_one_of(&["WITH VALIDATION", "WITHOUT VALIDATION"])
    {}
}
