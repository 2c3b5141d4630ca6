//! CREATE TABLE, ALTER TABLE, and the statements on indexes.

use super::expression::comment;
use super::names::qualified;
use super::{Error, Result, Writer, commas, inexpressible, print, same, when};
use crate::ast::{AlterClause, AlterTable, CreateTable, IndexStatement, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::partition::{self, Partitioning};
use crate::parser::definition::{self, Change, ColumnSpec, Edits, Key, Part};
use crate::schema::{Collation, IndexKind, TableName};
use crate::{Limits, parser};

/// More columns, keys or clauses than any server takes. It bounds the time that comparing their names takes.
const MOST_PARTS: usize = 4096 + 1024;

/// The table options that MySQL and MariaDB share, beyond those that TiDB heeds too.
#[rustfmt::skip]
const STORAGE_OPTIONS: &[&str] = &[
    "ROW_FORMAT", "KEY_BLOCK_SIZE", "AVG_ROW_LENGTH", "MAX_ROWS", "MIN_ROWS", "CHECKSUM", "PACK_KEYS", "DELAY_KEY_WRITE",
    "STATS_AUTO_RECALC", "STATS_PERSISTENT", "STATS_SAMPLE_PAGES",
];

/// Of the clauses that the grammar passes over, these add or remove rows.
#[rustfmt::skip]
const CLAUSES_ON_ROWS: &[&str] = &[
    "ADD PARTITION", "DROP PARTITION", "TRUNCATE PARTITION", "COALESCE PARTITION", "REORGANIZE PARTITION",
    "DISCARD PARTITION", "IMPORT PARTITION", "DISCARD TABLESPACE", "IMPORT TABLESPACE", "FIRST PARTITION",
];

/// A statement on one table while it is adapted. Its texts are in the target's syntax once their step has run.
pub(super) struct Draft<'a> {
    pub name: TableName,
    pub edits: Edits<'a>,
    /// The partitioning that the statement gives the table.
    pub partitioning: Option<Partitioning>,
    pub old: Existing<'a>,
    /// What a column inherits after the statement.
    pub collation: Collation,
}

/// A table as the target has it. It is empty for a table that the statement creates.
#[derive(Default)]
pub(super) struct Existing<'a> {
    /// Those of its CREATE TABLE.
    pub edits: Edits<'a>,
    pub partitioning: Option<Partitioning>,
}

impl Existing<'_> {
    pub fn columns(&self) -> impl Iterator<Item = &ColumnSpec> {
        self.edits.columns.iter().map(|edit| &edit.column)
    }

    pub fn column(&self, name: &str) -> Option<&ColumnSpec> {
        self.columns().find(|column| same(&column.name, name))
    }

    pub fn has_index(&self, name: &str) -> bool {
        self.edits.keys.iter().any(|key| key.reference.is_none() && same(index_name(key), name))
    }
}

/// Empty if the server is to choose one.
pub(super) fn index_name<'k>(key: &'k Key) -> &'k str {
    if key.kind == IndexKind::Primary { "PRIMARY" } else { key.index_name().map_or("", |name| name) }
}

impl<'a> Draft<'a> {
    pub fn is_new(&self) -> bool {
        self.old.edits.columns.is_empty()
    }

    pub fn drops(&self, part: Part, name: &str) -> bool {
        self.edits.drops.iter().any(|dropped| dropped.part == part && same(&dropped.name, name))
    }

    /// The old columns that the statement does not drop, define anew or otherwise change.
    pub fn untouched_columns(&self) -> impl Iterator<Item = &ColumnSpec> {
        let is_tweaked = |name: &str| self.edits.tweaks.iter().any(|tweak| same(&tweak.column, name));
        self.kept_columns().filter(move |column| !is_tweaked(&column.name))
    }

    fn kept_columns(&self) -> impl Iterator<Item = &ColumnSpec> {
        let replaced: Vec<_> = self.edits.columns.iter().filter_map(|edit| edit.replaces.as_ref()).collect();
        let is_gone = move |name: &str| self.drops(Part::Column, name) || replaced.iter().any(|old| same(old, name));
        self.old.columns().filter(move |column| !is_gone(&column.name))
    }

    /// The table's columns after the statement, in no order.
    pub fn columns(&self) -> impl Iterator<Item = &ColumnSpec> {
        self.edits.columns.iter().map(|edit| &edit.column).chain(self.kept_columns())
    }

    /// By the name that it has before or after the statement.
    pub fn column(&self, name: &str) -> Option<&ColumnSpec> {
        let defined =
            self.edits.columns.iter().find(|edit| {
                same(&edit.column.name, name) || edit.replaces.as_ref().is_some_and(|old| same(old, name))
            });
        let renamed =
            self.edits.tweaks.iter().find(|tweak| matches!(&tweak.change, Change::Name(new) if same(new, name)));
        defined.map(|edit| &edit.column).or_else(|| self.old.column(renamed.map_or(name, |tweak| &tweak.column)))
    }

    /// The old indexes that the statement does not drop.
    pub fn kept_indexes(&self) -> impl Iterator<Item = &Key<'a>> {
        let has_a_column =
            |key: &Key| key.parts.iter().any(|part| part.column().is_none_or(|name| !self.drops(Part::Column, name)));
        let indexes = self.old.edits.keys.iter().filter(|key| key.reference.is_none());
        indexes.filter(move |key| !self.drops(Part::Index, index_name(key)) && has_a_column(key))
    }

    /// The table's indexes after the statement.
    pub fn indexes(&self) -> impl Iterator<Item = &Key<'a>> {
        self.kept_indexes().chain(self.edits.keys.iter().filter(|key| key.reference.is_none()))
    }

    /// The table's partitioning after the statement.
    pub fn final_partitioning(&self) -> Option<&Partitioning> {
        self.partitioning.as_ref().or(self.old.partitioning.as_ref().filter(|_| self.edits.partitioned.is_none()))
    }
}

impl<'a> Writer<'a> {
    pub(super) fn create_table(&mut self, create: &CreateTable) -> Result<()> {
        let name = self.new_name(&create.name);
        if create.or_replace && self.find_table(&name).is_some() {
            return Err(inexpressible("it has no CREATE OR REPLACE TABLE"));
        }
        let head = format!("CREATE TABLE {}{}", when(create.if_not_exists, "IF NOT EXISTS "), qualified(&name));
        let definition = match &create.definition {
            TableDefinition::Like { source, .. } => format!("LIKE {}", self.existing(source)),
            TableDefinition::Listed { elements, tail } => {
                let draft = self.adapt(name, definition::create_table(elements, tail)?, Existing::default())?;
                self.table_definition(&draft)
            }
        };
        self.run(format!("{head} {definition}"));
        Ok(())
    }

    pub(super) fn alter_table(&mut self, alter: &AlterTable) -> Result<()> {
        if let [AlterClause::RenameTo(new)] = &alter.clauses[..] {
            self.rename(&[(alter.name.clone(), new.clone())], alter.if_exists);
            return Ok(());
        }
        let name = self.existing_name(&alter.name);
        if alter.if_exists && self.find_table(&name).is_none() {
            return Ok(());
        }
        if self.alter_partitions(&name, alter)? {
            return Ok(());
        }
        let new_name = alter.new_name().map(|new| self.new_name(new));
        self.alter(name, definition::alter_table(&alter.clauses)?, new_name)
    }

    /// False if the statement is no operation on partitions.
    pub(super) fn alter_partitions(&mut self, name: &TableName, alter: &AlterTable) -> Result<bool> {
        if let Some(operation) = partition::operation(alter.body.clone()) {
            return self.partition_operation(name, operation).map(|()| true);
        }
        if alter.clauses.iter().any(|clause| matches!(clause, AlterClause::TradePartition { .. })) {
            return Err(inexpressible("it cannot convert between a partition and a table"));
        }
        Ok(false)
    }

    pub(super) fn index_statement(&mut self, index: &IndexStatement) -> Result<()> {
        self.alter(self.existing_name(&index.table), definition::index_statement(index)?, None)
    }

    fn alter(&mut self, name: TableName, edits: Edits, new_name: Option<TableName>) -> Result<()> {
        let old = self.existing_table(&name)?;
        let draft = self.adapt(name, edits, old)?;
        self.run_alter(&draft, new_name);
        Ok(())
    }

    pub(super) fn run_alter(&mut self, draft: &Draft, new_name: Option<TableName>) {
        self.find_obstacles(draft, new_name.as_ref().unwrap_or(&draft.name));
        let mut clauses = self.alter_clauses(draft);
        clauses.extend(new_name.as_ref().map(|name| format!("RENAME TO {}", qualified(name))));
        let partitioning = match &draft.partitioning {
            Some(partitioning) => print::partitioning(partitioning),
            None => when(draft.old.partitioning.is_some() && draft.edits.partitioned.is_some(), " REMOVE PARTITIONING")
                .into(),
        };
        if !clauses.is_empty() || !partitioning.is_empty() {
            let gap = when(!clauses.is_empty(), " ");
            self.run(format!("ALTER TABLE {}{gap}{}{partitioning}", qualified(&draft.name), commas(clauses)));
        }
    }

    pub(super) fn existing_table(&self, name: &TableName) -> Result<Existing<'a>> {
        let (_, definition) = self.find_table(name).ok_or_else(|| Error::MissingTable(name.clone()))?;
        let unreadable = |why: &str| Error::Unreadable(format!("the target's {name} is in the way, since {why}"));
        let statement = parser::parse(Cursor::new(definition, self.target_syntax()), &Limits::NONE);
        let Ok(Statement::CreateTable(CreateTable { definition: TableDefinition::Listed { elements, tail }, .. })) =
            statement
        else {
            return Err(unreadable("it is no table"));
        };
        let edits = definition::create_table(&elements, &tail).map_err(|why| unreadable(&why.to_string()))?;
        let partitioning = edits.details.partitioning.as_ref();
        let partitioning = partitioning.map(|text| partition::partitioning(&Cursor::new(text, self.target_syntax())));
        Ok(Existing { partitioning: partitioning.transpose().map_err(|why| unreadable(&why.to_string()))?, edits })
    }

    pub(super) fn refuse_unwritable(&self, edits: &Edits) -> Result<()> {
        if let Some(clause) = edits.details.passed_over.iter().find(|clause| CLAUSES_ON_ROWS.contains(clause)) {
            return Err(inexpressible(format!("it has no {clause} of this form")));
        }
        if edits.columns.len() + edits.tweaks.len() + edits.drops.len() + edits.keys.len() > MOST_PARTS {
            return Err(inexpressible("it takes no table with so many columns and keys"));
        }
        Ok(())
    }

    fn adapt<'e>(&mut self, name: TableName, edits: Edits<'e>, old: Existing<'e>) -> Result<Draft<'e>> {
        self.refuse_unwritable(&edits)?;
        if edits.system_versioned == Some(true) || edits.period.is_some() || edits.sequence == Some(true) {
            return Err(inexpressible("only MariaDB has system versioning, periods and sequences that are tables"));
        }
        let mut draft = Draft { name, edits, partitioning: None, old, collation: Collation::default() };
        self.adapt_options(&mut draft)?;
        self.fix_timestamp_defaults(&mut draft);
        self.adapt_columns(&mut draft)?;
        self.adapt_keys(&mut draft);
        self.adapt_foreign_keys(&mut draft);
        self.adapt_checks(&mut draft);
        self.adapt_partitioning(&mut draft)?;
        self.fit_auto_increment(&mut draft);
        self.fit_row_size(&mut draft);
        Ok(draft)
    }

    pub(super) fn adapt_options(&self, draft: &mut Draft) -> Result<()> {
        let (database, is_new) = (self.database_collation(&draft.name.database), draft.is_new());
        let (edits, mut collation) = (&mut draft.edits, self.collation(&draft.old.edits.encoding, &database));
        for encoding in edits.convert_to.iter_mut().chain([&mut edits.encoding]) {
            *encoding = self.encoding(encoding, if encoding.charset.is_some() { &database } else { &collation })?;
            collation = self.collation(encoding, &collation);
        }
        draft.collation = collation;

        // Every table of TiDB is transactional, whatever ENGINE it names.
        let is_shared =
            |engine: &str| !self.context.is_tidb() && ["myisam", "memory", "archive", "csv"].contains(&engine);
        let names_one = is_new || (edits.engine.is_some() && !self.context.is_tidb());
        edits.engine = edits.engine.take().filter(|engine| is_shared(engine)).or(names_one.then(|| "InnoDB".into()));
        edits.details.options.retain_mut(|(name, value)| {
            match *name {
                "COMMENT" => *value = comment(&self.bare_strings(value)),
                "AUTO_INCREMENT" | "FORCE AUTO_INCREMENT" => *name = "AUTO_INCREMENT",
                _ => {
                    return !self.context.is_tidb()
                        && STORAGE_OPTIONS.contains(name)
                        && !same(value, "PAGE")
                        && !same(value, "FIXED");
                }
            }
            true
        });
        Ok(())
    }
}
