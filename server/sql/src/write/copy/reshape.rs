//! The statement that takes a table from one definition to another, where no statement of a source stands behind that.

use std::collections::{BTreeMap, BTreeSet};

use super::Mirror;
use super::columns::Spelling;
use crate::Session;
use crate::parser::definition::{ColumnEdit, ColumnSpec, Dropped, Edits, Expression, Part, Place, RenamedKey};
use crate::schema::{Collation, Column, Execution, Table, TableName, Value, quote};
use crate::write::names::qualified;
use crate::write::table::{Draft, Existing};
use crate::write::{Plan, Result, Source, Target, Writer};

/// A table's definition before and after. Columns with the same id are the same column.
pub struct Reshape<'a> {
    pub name: &'a TableName,
    /// `None` if the table is to be created.
    pub before: Option<&'a Table>,
    pub after: &'a Table,
    /// The table's comment afterwards.
    pub comment: &'a str,
    /// The dialect of the expressions, and the `sql_mode` under which values are converted.
    pub session: Session<'a>,
    /// The time zone in which values are converted. Empty: UTC.
    pub time_zone: &'a str,
    /// All that the target has.
    pub collations: &'a BTreeSet<String>,
}

/// One CREATE TABLE or ALTER TABLE. The table has no foreign keys, checks or partitions.
pub fn reshape(change: &Reshape, target: &Target) -> Result<Plan> {
    let Reshape { name, before, after, comment, session, time_zone, collations } = *change;
    let (source, variables) = (Source::new(session), &BTreeMap::new());
    let mirror = Mirror { tables: &[], route: &|name| name, collations, time: None, time_zone, knows_time_zone: true };
    let execution = Execution { time: None, time_zone, variables };
    let mut writer = Writer { mirror: Some(&mirror), ..Writer::new(&source, &execution, target) };
    let (name, nothing) = (name.clone(), Table::default());
    let (edits, old, collation) = (Edits::default(), Existing::default(), Collation::default());
    let mut draft = Draft { name, edits, partitioning: None, old, collation };
    writer.reshape_indexes(&mut draft, before.unwrap_or(&nothing), after);
    writer.reshape_columns(&mut draft, before.unwrap_or(&nothing), after, &mirror)?;
    if before.is_none_or(|before| before.options.collation != after.options.collation) {
        draft.edits.encoding = writer.encoding_of(&after.options.collation);
    }
    draft.edits.details.options.push(("COMMENT", quote(comment).into()));
    writer.set_own_session(&mirror);
    if before.is_some() {
        writer.run_alter(&draft, None);
    } else {
        draft.edits.engine = Some("InnoDB".into());
        writer.run(format!("CREATE TABLE {} {}", qualified(&draft.name), writer.table_definition(&draft)));
    }
    Ok(writer.plan)
}

impl Writer<'_> {
    fn reshape_columns(&mut self, draft: &mut Draft, before: &Table, after: &Table, mirror: &Mirror) -> Result<()> {
        let past = |table: &'_ Table, column: &Column| table.columns.iter().position(|old| old.id == column.id);
        let dropped = before.columns.iter().filter(|old| past(after, old).is_none());
        draft.edits.drops.extend(dropped.map(|old| Dropped {
            part: Part::Column,
            name: old.name.clone(),
            optional: false,
        }));
        let (mut place, mut furthest) = (Place::First, None);
        for new in &after.columns {
            let (index, place) = (past(before, new), std::mem::replace(&mut place, Place::After(new.name.clone())));
            // A column that has to pass an earlier one is moved behind it.
            let moves = index.is_none() || index < furthest;
            furthest = furthest.max(index);
            let old = index.map(|index| &before.columns[index]);
            if moves || old != Some(new) {
                let (column, replaces) = (self.spelled(new, draft, mirror)?, old.map(|old| old.name.clone()));
                draft.edits.columns.push(ColumnEdit {
                    column,
                    replaces,
                    place: moves.then_some(place),
                    optional: false,
                });
            }
        }
        Ok(())
    }

    fn spelled(&mut self, column: &Column, draft: &Draft, mirror: &Mirror) -> Result<ColumnSpec> {
        let written = ColumnSpec { generation: column.generation.clone(), ..ColumnSpec::default() };
        let expression = match &column.default {
            Some(Value::Expression(text)) => Some(Expression { text: text.clone(), constant: None }),
            _ => None,
        };
        let written = Some(&written).filter(|_| column.generation.is_some());
        self.column_of_copy(
            column,
            Spelling { written, written_default: expression.as_ref(), old: None },
            draft,
            mirror,
        )
    }

    fn reshape_indexes(&mut self, draft: &mut Draft, before: &Table, after: &Table) {
        let mut gone = Vec::from_iter(&before.indexes);
        for new in &after.indexes {
            let is_alike = |old: &&std::sync::Arc<_>| super::keys::shape(old, before) == super::keys::shape(new, after);
            match gone.iter().position(is_alike).map(|place| gone.remove(place)) {
                Some(old) if old.name == new.name => {}
                Some(old) => {
                    let (old, new) = (old.name.clone(), new.name.clone());
                    draft.edits.renamed_keys.push(RenamedKey { old, new, optional: false });
                }
                None => draft.edits.keys.extend(self.index_of_copy(new, None, None, after)),
            }
        }
        let dropped =
            gone.into_iter().map(|old| Dropped { part: Part::Index, name: old.name.clone(), optional: false });
        draft.edits.drops.extend(dropped);
    }
}
