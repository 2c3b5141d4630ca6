//! Statements for a copy of a MySQL or MariaDB source, whose catalog knows what each statement has left behind.
//!
//! A server of the source's own dialect gets the source's tokens with the copy's names, from `verbatim`. Where that
//! would end otherwise than on the source, and always across dialects, `columns` and `keys` write the difference between
//! the table before and after. The statement then gives only what no schema records, such as comments and partitions.

mod columns;
mod foresee;
mod keys;
mod reshape;
mod session;
mod verbatim;

use std::collections::BTreeSet;

pub use foresee::foresee;
pub use reshape::{Reshape, reshape};

use super::names::qualified;
use super::table::{Draft, Existing};
use super::{Error, Plan, Result, Source, Target, Writer, inexpressible, same};
use crate::ast::{Name, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::{self, Edits, Encoding};
use crate::parser::head::Object;
use crate::schema::table;
use crate::schema::{Collation, Execution, Table, TableName};
use crate::{Limits, parser};

/// How a copy relates to its source.
#[derive(Clone, Copy)]
pub struct Mirror<'a> {
    /// Each table that the statement changes. Empty for the text of SHOW CREATE TABLE, which says all by itself.
    pub tables: &'a [Versions],
    /// The copy's name for a table of the source. With an empty table name, that for a database.
    pub route: &'a (dyn Fn(TableName) -> TableName + Sync),
    /// All that the target has.
    pub collations: &'a BTreeSet<String>,
    /// When the statement ran, as in [`Execution::time`].
    pub time: Option<(i64, i32)>,
    /// As in [`Execution::time_zone`].
    pub time_zone: &'a str,
    /// Whether the target knows that zone. If not, the plan has its offset at that time.
    pub knows_time_zone: bool,
}

/// A table of the source before and after a statement, each with its name there.
#[derive(Debug, Clone, Default)]
pub struct Versions {
    pub before: Option<(TableName, Table)>,
    pub after: Option<(TableName, Table)>,
}

/// What a statement has made of its own table. A table that it creates has no columns before.
struct Outcome<'a> {
    before: &'a (TableName, Table),
    after: &'a (TableName, Table),
}

/// The plan for a statement that creates or alters a table, a sequence or a database. The names in `target` are the
/// copy's, and the plan's [settings](Plan::settings) say what session it needs.
///
/// A table is created whatever IF NOT EXISTS or OR REPLACE say, so the caller clears its name. The caller also drops and
/// renames. Such a statement gives an empty plan, as does one about a view or a stored program.
pub fn for_copy(sql: &str, source: &Source, target: &Target, mirror: &Mirror) -> Result<Plan> {
    let execution = Execution { time: mirror.time, time_zone: mirror.time_zone, variables: source.variables };
    let mut writer = Writer { mirror: Some(mirror), ..Writer::new(source, &execution, target) };
    let whole = Cursor::new(sql, writer.syntax);
    let statement =
        parser::parse(whole.clone(), &Limits::NONE).map_err(|error| Error::Unreadable(error.to_string()))?;
    writer.copy(&statement, &whole, mirror)?;
    Ok(writer.plan)
}

impl Writer<'_> {
    fn copy(&mut self, statement: &Statement, whole: &Cursor, mirror: &Mirror) -> Result<()> {
        let (name, edits) = match statement {
            Statement::CreateTable(create) => match &create.definition {
                TableDefinition::Listed { elements, tail } => (&create.name, definition::create_table(elements, tail)?),
                TableDefinition::Like { source, .. } => {
                    let name = qualified(&self.new_name(&create.name));
                    self.run(format!("CREATE TABLE {name} LIKE {}", self.existing(source)));
                    self.set_own_session(mirror);
                    return Ok(());
                }
            },
            Statement::AlterTable(alter) => (&alter.name, definition::alter_table(&alter.clauses)?),
            Statement::Index(index) => (&index.table, definition::index_statement(index)?),
            Statement::ViewOrSequence { head, name, body, .. } if head.object == Object::Sequence => {
                return self.sequence(head.verb, name, &body.tokens, mirror);
            }
            Statement::CreateDatabase { name, options, .. } => {
                return self.create_database(&self.routed_database(name), true, options);
            }
            Statement::AlterDatabase { name, options } => {
                let name = self.routed_database(name.as_deref().unwrap_or(self.source.session.database));
                return if self.find_database(&name).is_some() { self.alter_database(&name, options) } else { Ok(()) };
            }
            Statement::TruncateTable(_) | Statement::Unrecognised => return self.statement(statement),
            _ => return Ok(()),
        };

        let creates = matches!(statement, Statement::CreateTable(_));
        let (nothing, described);
        let outcome = match self.versions_of(name, creates, mirror) {
            Some(Versions { before: Some(before), after: Some(after) }) if !creates => Outcome { before, after },
            known if creates => {
                let after = match known.and_then(|known| known.after.as_ref()) {
                    Some(after) => after,
                    None => {
                        described = self.describe(name, edits.clone())?;
                        &described
                    }
                };
                nothing = (after.0.clone(), Table::default());
                Outcome { before: &nothing, after }
            }
            _ => return Ok(()),
        };
        let name = self.new_name(name);
        let old = if creates { Existing::default() } else { self.existing_table(&name)? };
        // The catalog gives a table that it does not know no columns.
        let is_unknown = outcome.after.1.columns.is_empty() || !creates && outcome.before.1.columns.is_empty();
        if is_unknown && !self.is_kin() {
            return Err(inexpressible("the feed does not know the table's columns; import it"));
        }
        if is_unknown || self.can_repeat(whole, &edits, &outcome, &old, mirror) {
            self.repeat(statement, whole, &edits, &outcome);
            self.set_sources_session(mirror);
            return Ok(());
        }

        self.set_own_session(mirror);
        let mut new_name = None;
        if let Statement::AlterTable(alter) = statement {
            // A versioned table's partitions of history have no counterpart.
            let is_idle = outcome.after.1.options.system_versioned && old.partitioning.is_none();
            if is_idle && definition::partition::operation(alter.body.clone()).is_some()
                || self.alter_partitions(&name, alter)?
            {
                return Ok(());
            }
            new_name = alter.new_name().map(|new| self.new_name(new)).filter(|new| *new != name);
        }
        let draft = self.draft_difference(name, &edits, old, &outcome, mirror)?;
        match creates {
            true => self.run(format!("CREATE TABLE {} {}", qualified(&draft.name), self.table_definition(&draft))),
            false => self.run_alter(&draft, new_name),
        }
        Ok(())
    }

    fn versions_of<'m>(&self, name: &Name, creates: bool, mirror: &Mirror<'m>) -> Option<&'m Versions> {
        let wanted = self.new_name(name);
        mirror.tables.iter().find(|versions| {
            let version = if creates { &versions.after } else { &versions.before };
            version.as_ref().is_some_and(|(name, _)| (mirror.route)(name.clone()) == wanted)
        })
    }

    /// The table of which a server has printed this definition.
    fn describe(&self, name: &Name, edits: Edits) -> Result<(TableName, Table)> {
        let name = self.name_at_source(name);
        let table = table::describe(&name, edits, &self.context)?;
        Ok((name, table))
    }

    fn draft_difference<'e>(
        &mut self,
        name: TableName,
        written: &Edits<'e>,
        old: Existing<'e>,
        outcome: &Outcome,
        mirror: &Mirror,
    ) -> Result<Draft<'e>> {
        self.refuse_unwritable(written)?;
        let edits = Edits { details: written.details.clone(), partitioned: written.partitioned, ..Edits::default() };
        let mut draft = Draft { name, edits, partitioning: None, old, collation: Collation::default() };
        self.options_of_copy(&mut draft, written, outcome)?;
        self.indexes_of_copy(&mut draft, written, outcome);
        self.foreign_keys_of_copy(&mut draft, written, outcome, mirror);
        self.checks_of_copy(&mut draft, written);
        self.columns_of_copy(&mut draft, written, outcome, mirror)?;
        self.adapt_partitioning(&mut draft)?;
        self.fit_auto_increment(&mut draft);
        Ok(draft)
    }

    fn options_of_copy(&mut self, draft: &mut Draft, written: &Edits, outcome: &Outcome) -> Result<()> {
        let (before, after) = (&outcome.before.1.options, &outcome.after.1.options);
        let details = &mut draft.edits.details;
        details.partitioning.take_if(|text| Cursor::new(text, self.syntax).is("SYSTEM_TIME"));
        if details.options.iter().any(|(name, value)| *name == "ENCRYPTION" && same(value, "'Y'")) {
            return Err(inexpressible("its table is encrypted, and the copy would not be"));
        }
        // The options of another engine mean something else to InnoDB, or nothing.
        if written.engine.as_ref().is_some_and(|engine| engine != "innodb") {
            details.options.retain(|(name, _)| ["COMMENT", "AUTO_INCREMENT"].contains(name));
        }
        self.adapt_options(draft)?;
        if before.collation != after.collation {
            draft.edits.encoding = self.encoding_of(&after.collation);
        }
        if after.sequence && draft.is_new() && self.to_mariadb() {
            draft.edits.details.options.push(("SEQUENCE", "1".into()));
        }
        Ok(())
    }

    /// The target's words for a collation of the catalog.
    fn encoding_of(&self, Collation { charset, name }: &Collation) -> Encoding {
        if charset.is_empty() { Encoding::default() } else { self.target_encoding(charset.clone(), name.clone()) }
    }

    /// Whether the target is of the source's dialect.
    pub(super) fn is_kin(&self) -> bool {
        self.context.dialect == self.target.dialect
    }
}
