//! Columns: their types, collations, defaults and expressions.

use smol_str::SmolStr;

use super::expression::comment;
use super::names::qualified;
use super::table::Draft;
use super::{Result, Writer, commas, inexpressible, quoted, same};
use crate::Dialect;
use crate::parser::definition::{Change, ColumnEdit, ColumnSpec, Constant, Encoding, Expression, Key, Part};
use crate::schema::types::Family;
use crate::schema::{DataType, Generation, IndexKind, quote};

pub(super) fn text_literal(text: &str) -> Expression {
    Expression { text: quote(text).into(), constant: Some(Constant::String { text: text.into(), introducer: None }) }
}

impl Writer<'_> {
    pub(super) fn adapt_columns(&mut self, draft: &mut Draft) -> Result<()> {
        settle_optional(draft);
        let (mut edits, mut filled) = (std::mem::take(&mut draft.edits.columns), Vec::new());
        for ColumnEdit { column, replaces, .. } in &mut edits {
            let fills_rows = replaces.is_none() && !draft.is_new();
            let zero = self.zero_value(column).filter(|_| fills_rows);
            self.adapt_type(column, draft)?;
            self.adapt_generation(column, draft)?;
            // Without its default, an added column would give the existing rows another value.
            column.default = column.default.take().and_then(|default| self.default(&column.name, default, fills_rows));
            if let Some(zero) = zero {
                column.default = Some(text_literal(zero));
                filled.push(format!("ALTER COLUMN {} DROP DEFAULT", quoted(&column.name)));
            }
            column.settings.retain(|(name, _)| *name == "COMMENT");
            column.settings.iter_mut().for_each(|(_, value)| *value = comment(&self.expression(value)));
        }
        draft.edits.columns = edits;
        for tweak in &mut draft.edits.tweaks {
            if let Change::Default(default) = &mut tweak.change {
                *default = default.take().and_then(|default| self.default(&tweak.column, default, false));
            }
        }
        if !filled.is_empty() {
            self.plan.cleanup = Some(format!("ALTER TABLE {} {}", qualified(&draft.name), commas(filled)));
        }
        Ok(())
    }

    /// What the source gives the existing rows in an added column without a default, where the target would give them
    /// an empty string.
    fn zero_value(&self, column: &ColumnSpec) -> Option<&'static str> {
        let needs_one = column.nullable == Some(false) && column.default.is_none() && column.generation.is_none();
        match column.spec.data_type.family() {
            Family::Json if needs_one && !self.context.is_mariadb() => Some("null"),
            Family::Vector if needs_one && self.context.is_tidb() && !self.has_vector(column) => Some("[]"),
            _ => None,
        }
    }

    /// The target's VECTOR needs a number of dimensions, which TiDB lets a column leave open.
    fn has_vector(&self, column: &ColumnSpec) -> bool {
        let has_type = self.target_since(Dialect::MariaDb, 110_700) || self.target_since(Dialect::MySql, 90_000);
        has_type && column.spec.data_type.length.is_some()
    }

    pub(super) fn replace_lacking_type(&mut self, column: &mut ColumnSpec) {
        let stand_in = match column.spec.data_type.family() {
            Family::Vector if !self.has_vector(column) && self.context.is_tidb() => Some(("longtext", None)),
            Family::Vector if !self.has_vector(column) => Some(("blob", None)),
            _ if self.to_mariadb() => None,
            Family::Uuid => Some(("char", Some(36))),
            Family::Inet4 => Some(("varchar", Some(15))),
            Family::Inet6 => Some(("varchar", Some(45))),
            _ => None,
        };
        let spec = &mut column.spec;
        if let Some((name, length)) = stand_in {
            let lacking = spec.data_type.to_string();
            self.note(format!("the column {:?} is a {name}, since the target has no type {lacking}", column.name));
            spec.data_type = DataType { name: name.into(), length, ..DataType::default() };
        }
    }

    fn adapt_type(&mut self, column: &mut ColumnSpec, draft: &Draft) -> Result<()> {
        self.replace_lacking_type(column);
        let spec = &mut column.spec;
        spec.encoding = match spec.data_type.has_charset() {
            true => self.encoding(&spec.encoding, &draft.collation)?,
            false => Encoding::default(),
        };
        let listed = self.source.column(&column.name).filter(|listed| listed.labels.len() == spec.labels.len());
        spec.written_labels = match listed {
            Some(listed) => commas(listed.labels.iter().map(|label| quote(label))).into(),
            None => self.bare_strings(&spec.written_labels),
        };
        // Outside strict mode, TiDB takes an empty default of a JSON column for JSON's null.
        let is_empty =
            |default: &Expression| matches!(&default.constant, Some(Constant::String { text, .. }) if text.is_empty());
        if spec.data_type.family() == Family::Json && column.default.as_ref().is_some_and(is_empty) {
            column.default = Some(text_literal("null"));
        }
        Ok(())
    }

    pub(super) fn adapt_generation(&mut self, column: &mut ColumnSpec, draft: &Draft) -> Result<()> {
        // A stored column can do without its expression, since each row brings the value.
        if let Some(Generation::Stored(text)) = &column.generation
            && draft.is_new()
            && (self.is_beyond_target(text) || (self.to_mariadb() && identifies_rows(column, draft)))
        {
            self.note(format!("the column {:?} is not generated, and takes its values from the rows", column.name));
            column.generation = None;
        }
        match &mut column.generation {
            Some(Generation::Virtual(text) | Generation::Stored(text)) if self.is_beyond_target(text) => {
                return Err(inexpressible(format!("it lacks a function of the generated column {:?}", column.name)));
            }
            Some(Generation::Virtual(text) | Generation::Stored(text)) => *text = self.expression(text),
            Some(_) => return Err(inexpressible("only MariaDB has system versioning")),
            None => {}
        }
        // MariaDB lets no generated column be NOT NULL.
        column.nullable.take_if(|_| column.generation.is_some() && self.to_mariadb());
        Ok(())
    }

    /// A default that the target cannot compute is left out unless it is needed, since each row brings its value.
    pub(super) fn default(&mut self, column: &str, default: Expression, is_needed: bool) -> Option<Expression> {
        if !is_needed && self.is_beyond_target(&default.text) {
            self.note(format!("the column {column:?} has no default, since the target cannot compute it"));
            return None;
        }
        Some(Expression { text: self.expression(&default.text), ..default })
    }

    /// InnoDB needs an index that begins with an AUTO_INCREMENT column, unlike TiDB and MyISAM. The rows bring their numbers.
    pub(super) fn fit_auto_increment(&mut self, draft: &mut Draft) {
        let Some(column) = draft.columns().find(|column| column.auto_increment).cloned() else { return };
        let leads = |key: &Key| {
            let first = key.parts.first().and_then(|part| draft.column(part.column()?));
            first.is_some_and(|first| first.auto_increment)
        };
        if !draft.indexes().any(leads) {
            self.note(format!("the column {:?} is not AUTO_INCREMENT, since no index begins with it", column.name));
            redefine(draft, &column.name).into_iter().for_each(|column| column.auto_increment = false);
        }
    }
}

/// The column's definition in the statement. For a column that the statement leaves alone, a MODIFY is added.
pub(super) fn redefine<'d>(draft: &'d mut Draft, name: &SmolStr) -> Option<&'d mut ColumnSpec> {
    let untouched = draft.untouched_columns().find(|column| column.name == *name).cloned();
    if let Some(column) = untouched {
        draft.edits.columns.push(ColumnEdit { column, replaces: Some(name.clone()), place: None, optional: false });
    }
    draft.edits.columns.iter_mut().map(|edit| &mut edit.column).find(|column| column.name == *name)
}

/// MySQL has no IF EXISTS in its clauses, so the target's definition decides each of them.
fn settle_optional(Draft { edits, old, .. }: &mut Draft) {
    let has = |name: &str| old.column(name).is_some();
    edits.drops.retain(|dropped| dropped.part != Part::Column || !dropped.optional || has(&dropped.name));
    edits.tweaks.retain(|tweak| !tweak.optional || has(&tweak.column));
    edits
        .columns
        .retain(|edit| !edit.optional || edit.replaces.as_ref().map_or(!has(&edit.column.name), |old| has(old)));
}

/// Whether the column is in the primary key, or in a unique key that may have to stand in for one.
fn identifies_rows(column: &ColumnSpec, draft: &Draft) -> bool {
    let has_primary = draft.indexes().any(|key| key.kind == IndexKind::Primary);
    let kind = if has_primary { IndexKind::Primary } else { IndexKind::Unique };
    let mut parts = draft.indexes().filter(|key| key.kind == kind).flat_map(|key| &key.parts);
    (has_primary || column.nullable == Some(false))
        && parts.any(|part| part.column().is_some_and(|name| same(name, &column.name)))
}
