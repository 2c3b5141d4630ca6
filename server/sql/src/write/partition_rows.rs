//! The operations on a table's partitions. One that drops or moves a partition's rows must hit the rows that the source
//! had in it, which are not always those that the target has there.

use smol_str::SmolStr;

use super::names::qualified;
use super::table::Existing;
use super::{Error, Result, Writer, commas, inexpressible, print, quoted, same};
use crate::ast::Name;
use crate::parser::definition::partition::{Bound, Method, Operation, Partition, Partitioning};
use crate::schema::types::Family;
use crate::schema::{Collation, IndexKind, TableName};

/// The temporary table through which an exchange passes its rows.
const BUFFER: &str = "ddlgate_exchange";

fn names(names: &[SmolStr]) -> String {
    commas(names.iter().map(|name| quoted(name)))
}

impl Partitioning {
    fn len(&self) -> usize {
        if self.partitions.is_empty() { self.count.max(1) as usize } else { self.partitions.len() }
    }

    /// The servers call the partitions that a statement does not list `p0`, `p1` and so on.
    fn place_of(&self, name: &str) -> Option<usize> {
        match self.partitions.is_empty() {
            true => name.strip_prefix(['p', 'P'])?.parse().ok().filter(|place| *place < self.len()),
            false => self.partitions.iter().position(|partition| same(&partition.name, name)),
        }
    }
}

impl Writer<'_> {
    pub(super) fn partition_operation(&mut self, name: &TableName, operation: Operation) -> Result<()> {
        let (old, table) = (self.existing_table(name)?, qualified(name));
        let Some(partitioning) = &old.partitioning else {
            return match operation {
                Operation::TruncateAll => {
                    self.run(format!("TRUNCATE TABLE {table}"));
                    Ok(())
                }
                Operation::Drop { .. } | Operation::Truncate(_) | Operation::Exchange { .. } => {
                    Err(inexpressible(format!("its {name} has no partitions, so it cannot tell which rows are meant")))
                }
                // The others leave the table with the same rows.
                _ => Ok(()),
            };
        };
        let clause = match operation {
            Operation::AddCount(count) => format!("ADD PARTITION PARTITIONS {count}"),
            Operation::Coalesce(count) => format!("COALESCE PARTITION {count}"),
            Operation::TruncateAll => "TRUNCATE PARTITION ALL".into(),
            Operation::Add { mut partitions, if_not_exists } => {
                partitions.retain(|partition| !if_not_exists || partitioning.place_of(&partition.name).is_none());
                if partitions.is_empty() {
                    return Ok(());
                }
                self.new_partitions(partitioning, &[], partitions)
            }
            Operation::Reorganize { names, into } => self.new_partitions(partitioning, &names, into),
            Operation::Drop { names: mut dropped, if_exists } => {
                dropped.retain(|name| !if_exists || partitioning.place_of(name).is_some());
                if dropped.is_empty() {
                    return Ok(());
                }
                format!("DROP PARTITION {}", names(&dropped))
            }
            Operation::Truncate(truncated) => match self.condition_for(&truncated, &old, partitioning)? {
                Some(condition) => {
                    self.run(format!("DELETE FROM {table} WHERE {condition}"));
                    return Ok(());
                }
                None => format!("TRUNCATE PARTITION {}", names(&truncated)),
            },
            Operation::Exchange { name: partition, other } => {
                return self.exchange(name, &old, partitioning, partition, &other);
            }
        };
        self.run(format!("ALTER TABLE {table} {clause}"));
        Ok(())
    }

    /// The clause that puts these partitions in the place of some others, or of none.
    fn new_partitions(&mut self, old: &Partitioning, replaced: &[SmolStr], mut partitions: Vec<Partition>) -> String {
        self.adapt_partitions(&mut partitions);
        if !self.has_bounds_of(&partitions) {
            "REMOVE PARTITIONING".into()
        } else if old.partitions.iter().chain(&partitions).any(|partition| partition.bound == Bound::Default) {
            // MariaDB's REORGANIZE leaves the rows of a DEFAULT partition in the wrong one, so all rows are placed anew.
            let mut new = old.clone();
            new.partitions.retain(|partition| !replaced.iter().any(|name| same(name, &partition.name)));
            new.partitions.extend(partitions);
            new.partitions.sort_by_key(|partition| partition.bound == Bound::Default);
            print::partitioning(&new).trim_start().into()
        } else if replaced.is_empty() {
            format!("ADD PARTITION {}", print::partitions(&partitions))
        } else {
            format!("REORGANIZE PARTITION {} INTO {}", names(replaced), print::partitions(&partitions))
        }
    }

    fn exchange(
        &mut self,
        name: &TableName,
        old: &Existing,
        partitioning: &Partitioning,
        partition: SmolStr,
        other: &Name,
    ) -> Result<()> {
        let (table, plain) = (qualified(name), self.existing(other));
        let condition = self.condition_for(std::slice::from_ref(&partition), old, partitioning)?;
        let rows = match &condition {
            Some(condition) => format!("{table} WHERE {condition}"),
            None => format!("{table} PARTITION ({})", quoted(&partition)),
        };
        let buffer = qualified(&TableName { name: BUFFER.into(), ..name.clone() });
        let columns =
            commas(old.columns().filter(|column| column.generation.is_none()).map(|column| quoted(&column.name)));
        let by_rows = vec![
            format!("CREATE TEMPORARY TABLE {buffer} ENGINE = InnoDB SELECT {columns} FROM {plain}"),
            "START TRANSACTION".into(),
            format!("DELETE FROM {plain}"),
            format!("INSERT INTO {plain} ({columns}) SELECT {columns} FROM {rows}"),
            format!("DELETE FROM {rows}"),
            format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {buffer}"),
            "COMMIT".into(),
            format!("DROP TEMPORARY TABLE {buffer}"),
        ];
        if condition.is_some() {
            self.plan.statements = by_rows;
        } else {
            self.run(format!("ALTER TABLE {table} EXCHANGE PARTITION {} WITH TABLE {plain}", quoted(&partition)));
            self.plan.exchange_by_rows = by_rows;
        }
        Ok(())
    }

    /// A condition for the rows that the source has in these partitions. `None` if the target has the same rows there.
    fn condition_for(
        &self,
        partitions: &[SmolStr],
        old: &Existing,
        partitioning: &Partitioning,
    ) -> Result<Option<String>> {
        let count = partitioning.len();
        let place = match partitioning.method {
            Method::Key if self.context.is_tidb() => {
                format!("CRC32({}) % {count}", self.hashed_key(old, partitioning)?)
            }
            Method::Key if !self.is_kin() => return Err(misplaced()),
            Method::Hash if self.context.is_tidb() => {
                // TiDB puts NULL in the first partition. The target takes it for -2^63, which a power of two divides.
                let columns = self.partition_columns(partitioning, |name| old.column(name).is_some());
                let has_nulls =
                    columns.iter().filter_map(|name| old.column(name)).any(|column| column.nullable != Some(false));
                if !partitioning.linear && (count.is_power_of_two() || !has_nulls) {
                    return Ok(None);
                }
                format!("IFNULL(ABS(CAST({} AS SIGNED) % {count}), 0)", partitioning.by)
            }
            _ => return Ok(None),
        };
        let places = partitions.iter().map(|name| {
            let place = partitioning.place_of(name).map(|place| place.to_string());
            place.ok_or_else(|| inexpressible(format!("its table has no partition {name:?}")))
        });
        Ok(Some(format!("{place} IN ({})", commas(places.collect::<Result<Vec<_>>>()?))))
    }

    /// The bytes whose CRC-32 places a row of a KEY partitioning in TiDB: the sort key of each column's text, or a zero
    /// byte for NULL. The sort key of a binary collation is the text without its trailing blanks.
    fn hashed_key(&self, old: &Existing, partitioning: &Partitioning) -> Result<String> {
        let mut columns = self.partition_columns(partitioning, |name| old.column(name).is_some());
        if columns.is_empty() {
            // TiDB's releases differ in what they make of an empty list and a key of several columns.
            let primary = old.edits.keys.iter().find(|key| key.kind == IndexKind::Primary && key.parts.len() == 1);
            columns.push(primary.and_then(|key| key.parts[0].column()).ok_or_else(misplaced)?.clone());
        }
        let table = self.collation(&old.edits.encoding, &Collation::default());
        let bytes = columns.iter().map(|name| {
            let (spec, name) = (&old.column(name).ok_or_else(misplaced)?.spec, quoted(name));
            let collation = self.collation(&spec.encoding, &table).name;
            let value = match spec.data_type.family() {
                Family::Integer { .. } => format!("{name} + 0"),
                Family::Date | Family::Binary => name,
                Family::Text if ["utf8mb4_bin", "utf8mb3_bin", "ascii_bin"].contains(&&*collation) => {
                    format!("RTRIM({name})")
                }
                _ => return Err(misplaced()),
            };
            Ok(format!("IFNULL(CAST({value} AS BINARY), x'00')"))
        });
        Ok(format!("CONCAT({})", commas(bytes.collect::<Result<Vec<_>>>()?)))
    }
}

fn misplaced() -> Error {
    inexpressible("it puts other rows in each KEY partition, and cannot compute the source's choice for these columns")
}
