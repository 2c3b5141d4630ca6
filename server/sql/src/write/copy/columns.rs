//! The clauses that give a copy the columns which its source has after a statement.

use std::collections::HashMap;

use jiff::civil::DateTime;
use jiff::tz::Offset;

use super::{Mirror, Outcome};
use crate::parser::definition::{
    Change, Clock, ColumnEdit, ColumnSpec, Constant, Dropped, Edits, Encoding, Expression, Part, Place, Tweak,
};
use crate::schema::table::fold;
use crate::schema::types::Family;
use crate::schema::{Column, Generation, Value, quote};
use crate::write::columns::text_literal;
use crate::write::expression::comment;
use crate::write::names::qualified;
use crate::write::table::Draft;
use crate::write::{Result, Writer, commas, inexpressible, quoted, same};

/// MariaDB takes 38.
const MYSQL_DECIMALS: u32 = 30;

/// What is known of a column beyond the catalog's entry.
#[derive(Clone, Copy)]
pub(super) struct Spelling<'a> {
    /// Its definition in the statement, in the source's syntax.
    pub written: Option<&'a ColumnSpec>,
    /// The default that the statement gives it, with its definition or without.
    pub written_default: Option<&'a Expression>,
    /// Its definition on the target.
    pub old: Option<&'a ColumnSpec>,
}

impl Writer<'_> {
    pub(super) fn columns_of_copy(
        &mut self,
        draft: &mut Draft,
        written: &Edits,
        Outcome { before: (_, before), after: (new_name, after) }: &Outcome,
        mirror: &Mirror,
    ) -> Result<()> {
        let mut gone: HashMap<u32, &Column> = before.columns.iter().map(|column| (column.id, &**column)).collect();
        // A clause with IF EXISTS or IF NOT EXISTS may have had nothing to do.
        let existed = |name: &str| before.columns.iter().any(|column| same(&column.name, name));
        let has_acted = |edit: &&ColumnEdit| {
            !edit.optional || edit.replaces.as_ref().map_or(!existed(&edit.column.name), |old| existed(old))
        };
        let clauses = written.columns.iter().filter(has_acted);
        let clauses: HashMap<_, _> = clauses.map(|edit| (fold(&edit.column.name), edit)).collect();
        let (mut place, mut filled) = (Place::First, Vec::new());
        for new in &after.columns {
            let (old, clause) = (gone.remove(&new.id), clauses.get(&fold(&new.name)));
            let place = std::mem::replace(&mut place, Place::After(new.name.clone()));
            let only_renamed = old.filter(|old| clause.is_none() && is_alike(old, new));
            if let Some(old) = only_renamed.filter(|old| old.default == new.default) {
                let change = (old.name != new.name).then(|| Change::Name(new.name.clone()));
                draft.edits.tweaks.extend(change.map(|change| Tweak {
                    column: old.name.clone(),
                    optional: false,
                    change,
                }));
                continue;
            }
            let old_name = old.map_or(&new.name, |old| &old.name);
            let tweaked = written.tweaks.iter().rev().find_map(|tweak| match &tweak.change {
                Change::Default(default) if same(&tweak.column, old_name) => Some(default.as_ref()),
                _ => None,
            });
            let spelling = Spelling {
                written: clause.map(|edit| &edit.column),
                written_default: tweaked.unwrap_or(clause.and_then(|edit| edit.column.default.as_ref())),
                old: old.and_then(|old| draft.old.column(&old.name)),
            };
            let mut column = self.column_of_copy(new, spelling, draft, mirror)?;
            if only_renamed.is_some_and(|old| old.name == new.name) {
                let change = Change::Default(column.default);
                draft.edits.tweaks.push(Tweak { column: column.name, optional: false, change });
                continue;
            }
            if let Some(fill) = self.fill(new, &column).filter(|_| old.is_none() && !draft.is_new()) {
                column.default = Some(fill);
                filled.push(format!("ALTER COLUMN {} DROP DEFAULT", quoted(&column.name)));
            }
            let moves = old.is_none() || clause.is_some_and(|edit| edit.place.is_some());
            let replaces = old.map(|old| old.name.clone());
            draft.edits.columns.push(ColumnEdit { column, replaces, place: moves.then_some(place), optional: false });
        }
        let dropped = before.columns.iter().filter(|column| gone.contains_key(&column.id));
        let dropped = dropped.map(|column| Dropped { part: Part::Column, name: column.name.clone(), optional: false });
        draft.edits.drops.extend(dropped);
        if !filled.is_empty() {
            let name = (mirror.route)(new_name.clone());
            self.plan.cleanup = Some(format!("ALTER TABLE {} {}", qualified(&name), commas(filled)));
        }
        Ok(())
    }

    /// The column's whole definition, in the target's syntax.
    pub(super) fn column_of_copy(
        &mut self,
        new: &Column,
        known: Spelling,
        draft: &Draft,
        mirror: &Mirror,
    ) -> Result<ColumnSpec> {
        let mut column = ColumnSpec {
            name: new.name.clone(),
            nullable: Some(new.nullable),
            updates_to_now: new.on_update.is_some(),
            invisible: new.invisible,
            auto_increment: new.auto_increment,
            ..ColumnSpec::default()
        };
        let spec = &mut column.spec;
        (spec.data_type, spec.encoding) = (new.data_type.clone(), self.encoding_of(&new.collation));
        let labels = std::mem::take(&mut spec.data_type.labels);
        // The catalog has only the readable part of a binary label.
        spec.written_labels = match (known.written, known.old) {
            (Some(written), _) if new.collation.charset == "binary" => self.bare_strings(&written.spec.written_labels),
            (None, Some(old)) if new.collation.charset == "binary" => old.spec.written_labels.clone(),
            _ => commas(labels.iter().map(|label| quote(label))).into(),
        };
        // MySQL's type would refuse, merge or respell some documents that MariaDB holds, so there they stay text.
        if new.json && self.to_mariadb() && spec.data_type.name == "longtext" && new.collation.name == "utf8mb4_bin" {
            (spec.data_type.name, spec.encoding) = ("json".into(), Encoding::default());
        }
        spec.data_type.compressed &= self.to_mariadb();
        spec.data_type.length.take_if(|_| spec.data_type.name == "year" && !self.to_mariadb());
        if !self.to_mariadb() && spec.data_type.scale.is_some_and(|scale| scale > MYSQL_DECIMALS) {
            return Err(inexpressible(format!("the column {:?} has more than {MYSQL_DECIMALS} decimals", new.name)));
        }
        self.replace_lacking_type(&mut column);

        match (known.written, known.old) {
            (Some(written), _) => {
                let is_computed =
                    |generation: &Generation| !matches!(generation, Generation::RowStart | Generation::RowEnd);
                column.generation = written.generation.clone().filter(is_computed);
                self.adapt_generation(&mut column, draft)?;
                let kept =
                    written.settings.iter().filter(|(name, _)| *name == "COMMENT" || *name == "SRID" && self.is_kin());
                column.settings = kept.map(|(name, value)| (*name, comment(&self.expression(value)))).collect();
            }
            (None, Some(old)) => {
                (column.generation, column.settings) = (old.generation.clone(), old.settings.clone());
                column.nullable.take_if(|_| column.generation.is_some() && self.to_mariadb());
            }
            (None, None) => {}
        }
        if column.generation.is_none() {
            column.default = self.default_of_copy(new, known, !draft.is_new() && known.old.is_none(), mirror);
        }
        let needs_a_value = column.nullable == Some(false) && column.default.is_none() && !column.auto_increment;
        if column.invisible && needs_a_value && self.to_mariadb() {
            self.note(format!("the column {:?} is visible, since MariaDB hides none without a default", column.name));
            column.invisible = false;
        }
        Ok(column)
    }

    /// The catalog has a literal as the source stored it, which the servers spell more alike than they read it.
    fn default_of_copy(
        &mut self,
        new: &Column,
        known: Spelling,
        fills_rows: bool,
        mirror: &Mirror,
    ) -> Option<Expression> {
        let family = new.data_type.family();
        let is_long_float = family == Family::Float
            && known.written_default.is_some_and(|default| matches!(default.constant, Some(Constant::Number(_))));
        Some(match new.default.as_ref()? {
            Value::Null => return None,
            Value::Text(_) if is_long_float => known.written_default?.clone(),
            Value::Text(text) => match text.parse::<DateTime>().ok().filter(|_| family == Family::Timestamp) {
                Some(utc) => {
                    let local = mirror.zone().to_datetime(Offset::UTC.to_timestamp(utc).ok()?);
                    text_literal(&local.strftime("%F %T%.f").to_string())
                }
                None => text_literal(text),
            },
            Value::Binary(bytes) => {
                let digits = hex::encode(bytes);
                let text = if family == Family::Bit { format!("0x{digits}") } else { format!("x'{digits}'") };
                let constant = Constant::Bytes { bytes: bytes.clone(), introducer: None, numeric: false };
                Expression { text: text.into(), constant: Some(constant) }
            }
            Value::Expression(text)
                if text.starts_with("current_timestamp(") && text.ends_with(')') && !text.contains(' ') =>
            {
                let precision = text.trim_matches(|letter: char| !letter.is_ascii_digit()).parse().unwrap_or(0);
                Expression {
                    text: text.clone(),
                    constant: Some(Constant::Now { clock: Clock::DateTime, utc: false, precision }),
                }
            }
            Value::Expression(text) => match known.written_default {
                Some(_) => {
                    return self.default(&new.name, Expression { text: text.clone(), constant: None }, fills_rows);
                }
                None => known.old?.default.clone()?,
            },
        })
    }

    /// What the source's rows got in an added column without a default, where the target's type has another zero.
    fn fill(&self, new: &Column, column: &ColumnSpec) -> Option<Expression> {
        let is_foreign = matches!(new.data_type.family(), Family::Json | Family::Uuid | Family::Inet4 | Family::Inet6);
        match &new.origin_default {
            Some(Value::Text(zero)) if is_foreign && !self.is_kin() && column.default.is_none() => {
                Some(text_literal(zero))
            }
            _ => None,
        }
    }
}

/// Whether the two differ in nothing but their names and defaults.
fn is_alike(old: &Column, new: &Column) -> bool {
    let traits = |column: &Column| (column.nullable, column.invisible, column.auto_increment, column.json);
    (&old.data_type, &old.collation, &old.on_update, traits(old))
        == (&new.data_type, &new.collation, &new.on_update, traits(new))
}
