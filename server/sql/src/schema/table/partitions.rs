//! A table's partitions. Whatever cannot be followed here leaves them unknown, and the columns as they are.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use smol_str::{SmolStr, format_smolstr};

use super::{Setting, expression, fold, shared};
use crate::cursor::Cursor;
use crate::parser::definition::Edits;
use crate::parser::definition::partition::{self, Bound, Operation, Partition};
use crate::schema::context::Context;
use crate::schema::{PartitionScheme, Table, TablePartition};
use crate::session::Syntax;

/// What every server allows.
const MAX_PARTITIONS: usize = 8192;

/// The clauses of ALTER TABLE that change the list of partitions.
#[rustfmt::skip]
const CHANGING_CLAUSES: &[&str] = &[
    "ADD PARTITION", "DROP PARTITION", "COALESCE PARTITION", "REORGANIZE PARTITION", "FIRST PARTITION",
    "LAST PARTITION", "MERGE FIRST PARTITION", "SPLIT MAXVALUE PARTITION",
];

type Partitions = Vec<Arc<TablePartition>>;

/// Gives the table the partitioning that the statement declares, or else its old one.
pub(super) fn declare(
    table: &mut Table,
    old: &Table,
    edits: &Edits,
    renamed: &HashMap<SmolStr, SmolStr>,
    setting: &Setting,
) {
    let context = setting.context;
    match (edits.partitioned, &edits.details.partitioning) {
        (Some(true), Some(text)) => {
            if let Some((mut scheme, partitions)) = declared(text, context) {
                // MariaDB takes a name there for the old one of a column that the same statement renames.
                if context.is_mariadb() {
                    scheme.expression = expression::follow(&scheme.expression, renamed, context);
                }
                (table.partition_scheme, table.partitions) = (Some(Arc::new(scheme)), partitions);
                table.known.partitioning = true;
            }
        }
        (Some(is_partitioned), _) => table.known.partitioning = !is_partitioned,
        // An import from TiCDC's schema files has only the columns.
        (None, _) if setting.describes && context.is_tidb() => {}
        (None, _) => {
            table.partition_scheme = old.partition_scheme.as_ref().map(|scheme| {
                let [expression, subpartitioning] = [&scheme.expression, &scheme.subpartitioning]
                    .map(|text| expression::follow(text, renamed, context));
                shared(PartitionScheme { method: scheme.method.clone(), expression, subpartitioning }, Some(scheme))
            });
            (table.partitions, table.known.partitioning) = (old.partitions.clone(), old.known.partitioning);
        }
    }
}

fn declared(text: &str, context: &Context) -> Option<(PartitionScheme, Partitions)> {
    let read = partition::partitioning(&Cursor::new(text, Syntax::of(context.session))).ok()?;
    let mut partitions = listed(&read.partitions, context);
    if partitions.is_empty() {
        add_numbered(&mut partitions, read.count.max(1))?;
    }
    let scheme = PartitionScheme {
        method: format_smolstr!("{}{}", if read.linear { "LINEAR " } else { "" }, read.method.name()),
        expression: expression::to_keep(&read.by, context),
        subpartitioning: expression::to_keep(&read.subpartitioning.unwrap_or_default(), context),
    };
    (!read.by_interval && partitions.len() <= MAX_PARTITIONS).then_some((scheme, partitions))
}

fn listed(partitions: &[Partition], context: &Context) -> Partitions {
    let stored = |partition: &Partition| {
        let values = match &partition.bound {
            Bound::None => SmolStr::default(),
            Bound::LessThan(values) => format_smolstr!("LESS THAN ({})", expression::to_keep(values, context)),
            Bound::In(values) => format_smolstr!("IN ({})", expression::to_keep(values, context)),
            Bound::Default => "DEFAULT".into(),
        };
        Arc::new(TablePartition {
            name: partition.name.clone(),
            values,
            subpartitions: partition.subpartitions.clone(),
        })
    };
    partitions.iter().map(stored).collect()
}

/// The server calls a partition without a name after its place.
fn add_numbered(partitions: &mut Partitions, count: u32) -> Option<()> {
    let end = partitions.len().checked_add(count as usize).filter(|end| *end <= MAX_PARTITIONS)?;
    let numbered = |place| Arc::new(TablePartition { name: format_smolstr!("p{place}"), ..TablePartition::default() });
    partitions.extend((partitions.len()..end).map(numbered));
    Some(())
}

/// Whether the statement has a clause for [`operate`], apart from MariaDB's CONVERT.
pub(in crate::schema) fn are_changed_by(edits: &Edits) -> bool {
    edits.details.passed_over.iter().any(|clause| CHANGING_CLAUSES.contains(clause))
}

/// Does to the list of partitions what the clauses of an ALTER TABLE do.
pub(in crate::schema) fn operate(table: &mut Table, clauses: &Cursor, context: &Context) {
    let operation = partition::operation(clauses.clone()).or_else(|| partition::conversion(clauses.clone()));
    let operation = operation.filter(|_| table.partition_scheme.is_some());
    if operation.and_then(|operation| change(&mut table.partitions, operation, context)).is_none() {
        remove(table);
        table.known.partitioning = false;
    }
}

pub(in crate::schema) fn remove(table: &mut Table) {
    (table.partition_scheme, table.partitions, table.known.partitioning) = (None, Vec::new(), true);
}

/// `None` if the operation does not fit the list.
fn change(partitions: &mut Partitions, operation: Operation, context: &Context) -> Option<()> {
    let existing: HashSet<_> = partitions.iter().map(|partition| fold(&partition.name)).collect();
    let folded = |names: &[SmolStr]| names.iter().map(|name| fold(name)).collect::<HashSet<_>>();
    match operation {
        Operation::Add { partitions: new, if_not_exists } => {
            // With IF NOT EXISTS, one name that is taken makes the server add none.
            match new.iter().any(|partition| existing.contains(&fold(&partition.name))) {
                true => if_not_exists.then_some(())?,
                false => partitions.extend(listed(&new, context)),
            }
        }
        Operation::AddCount(count) => add_numbered(partitions, count)?,
        Operation::Coalesce(count) => partitions.truncate(partitions.len().checked_sub(count as usize)?),
        Operation::Reorganize { names, into } => {
            let names = Some(folded(&names)).filter(|names| names.is_subset(&existing))?;
            let first = partitions.iter().position(|partition| names.contains(&fold(&partition.name)))?;
            partitions.retain(|partition| !names.contains(&fold(&partition.name)));
            partitions.splice(first..first, listed(&into, context));
        }
        Operation::Drop { names, if_exists } => {
            let names = Some(folded(&names)).filter(|names| if_exists || names.is_subset(&existing))?;
            partitions.retain(|partition| !names.contains(&fold(&partition.name)));
        }
        Operation::Truncate(_) | Operation::TruncateAll | Operation::Exchange { .. } => {}
    }
    (1..=MAX_PARTITIONS).contains(&partitions.len()).then_some(())
}
