//! A table's next version, from its last one and a statement's edits.

mod checks;
mod column;
mod columns;
mod expression;
mod foreign_keys;
mod hidden;
mod implicit;
mod indexes;
pub(crate) mod key_length;
mod optional;
mod order;
pub(super) mod partitions;
mod storage;

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::{SmolStr, StrExt};

use super::context::Context;
use super::{Collation, IndexKind, IndexPart, Known, Options, Period, Table, TableName, charset};
use crate::parser::definition::{Edits, Part, Why};
use column::Draft;
pub(super) use column::inherited_origin;
pub(super) use storage::Storage;

/// Where a statement finds the table.
pub(crate) struct Setting<'a> {
    pub context: &'a Context<'a>,
    pub name: &'a TableName,
    /// The database of a parent whose name is not qualified.
    pub parents_database: &'a str,
    /// What the table's database hands down.
    pub inherited: &'a Collation,
    /// That of the session's database, which MySQL takes for CONVERT TO CHARACTER SET DEFAULT.
    pub session_collation: &'a Collation,
    pub ignores_name_case: bool,
    /// The table has rows already, which an added column has to fill.
    pub has_rows: bool,
    /// The statement is an import, which says what the table is and not what somebody asked for.
    pub describes: bool,
}

pub(super) struct Outcome {
    pub table: Table,
    /// New names by folded old ones.
    pub renamed_columns: HashMap<SmolStr, SmolStr>,
    /// The foreign keys from this one on are new.
    pub first_new_foreign_key: usize,
}

/// The names of columns, keys and constraints never heed letter case.
pub(crate) fn fold(name: &str) -> SmolStr {
    if name.is_ascii() { name.to_ascii_lowercase_smolstr() } else { crate::folded_letters(name).collect() }
}

/// `renamed` has new names by folded old ones.
pub(super) fn follow(names: &[SmolStr], renamed: &HashMap<SmolStr, SmolStr>) -> Vec<SmolStr> {
    names.iter().map(|name| renamed.get(&fold(name)).unwrap_or(name).clone()).collect()
}

fn lacks(what: &'static str, name: &str) -> Why {
    Why::Lacks(what, name.into())
}

fn has_already(what: &'static str, name: &str) -> Why {
    Why::HasAlready(what, name.into())
}

/// The old part if nothing has changed, so that versions share it.
pub(super) fn shared<T: PartialEq>(new: T, old: Option<&Arc<T>>) -> Arc<T> {
    old.filter(|old| ***old == new).map_or_else(|| Arc::new(new), Arc::clone)
}

pub(crate) fn create(edits: Edits, setting: &Setting) -> Result<Table, Why> {
    let engine = Storage::by_default(setting.context).stored();
    let options = Options { collation: setting.inherited.clone(), engine, ..Options::default() };
    let known = Known { engine: false, checks: true, partitioning: true, directions: true };
    let mut table = alter(&Table { options: Arc::new(options), known, ..Table::default() }, edits, setting)?.table;
    if setting.describes {
        indexes::mark_generated(&mut table, setting);
    }
    Ok(table)
}

/// The table of which a server has printed this definition, which says all by itself.
pub(crate) fn describe(name: &TableName, edits: Edits, context: &Context) -> Result<Table, Why> {
    let unknown = Collation::default();
    let setting = Setting {
        context,
        name,
        parents_database: &name.database,
        inherited: &unknown,
        session_collation: &unknown,
        ignores_name_case: false,
        has_rows: false,
        describes: true,
    };
    create(edits, &setting)
}

/// What LIKE makes: a table without rows and foreign keys, whose keys are fitted anew.
pub(super) fn like(mut source: Table, setting: &Setting) -> Result<Table, Why> {
    for column in source.columns.iter_mut().chain(&mut source.hidden_columns) {
        if column.origin_default.is_some() {
            Arc::make_mut(column).set_origin(None);
        }
    }
    source.foreign_keys.clear();
    checks::name_anew(&mut source, setting);
    let context = &setting.context.with_explicit_timestamps();
    Ok(alter(&source, Edits { redefines: true, ..Edits::default() }, &Setting { context, ..*setting })?.table)
}

/// The names that the server made up for constraints follow the table's. False if there are none.
pub(super) fn follow_rename(table: &mut Table, old: &str, new: &str, context: &Context) -> bool {
    foreign_keys::follow_rename(table, old, new, context) | checks::follow_rename(table, old, new, context)
}

pub(super) fn alter(old: &Table, edits: Edits, setting: &Setting) -> Result<Outcome, Why> {
    let (storage, substitute) = Storage::of(&old.options).after(&edits, setting);
    let substituted = substitute.map(|substitute| alter_in(&substitute, old, edits.clone(), setting)).transpose()?;
    let outcome = alter_in(&storage, old, edits, setting)?;
    let is_alike = |other: Outcome| Table { options: outcome.table.options.clone(), ..other.table } == outcome.table;
    match substituted.is_none_or(is_alike) {
        true => Ok(outcome),
        false => Err("its keys depend on whether the server has the engine that it names".into()),
    }
}

fn alter_in(storage: &Storage, old: &Table, mut edits: Edits, setting: &Setting) -> Result<Outcome, Why> {
    let context = setting.context;
    optional::settle(old, &mut edits, context);
    let default = if context.is_mysql() { setting.session_collation } else { setting.inherited };
    let converted = edits.convert_to.as_ref().map(|to| charset::resolve(to, default, context)).transpose()?;
    let mut options = options(old, &edits, converted.as_ref(), setting)?;
    options.engine = storage.stored();
    let mut drafts = columns::arrange(old, &edits, &options, converted.as_ref(), context)?;
    let renamed_columns: HashMap<_, _> = drafts.iter().filter_map(Draft::renaming).collect();
    options.period = period(old, &edits, &renamed_columns);

    let (foreign_keys, first_new_foreign_key) =
        foreign_keys::next(old, &edits, &options, &renamed_columns, &drafts, setting)?;
    let indexes = indexes::next(old, &edits, &options, &drafts, &foreign_keys[first_new_foreign_key..], context)?;
    let primary = indexes.iter().filter(|index| index.kind == IndexKind::Primary).flat_map(|index| &index.parts);
    let periods = options.period.iter().flat_map(|period| [&period.start, &period.end]);
    let required = primary.filter_map(IndexPart::column).chain(periods).map(|name| fold(name)).collect();
    if edits.redefines {
        implicit::apply(&mut drafts, &required, options.period.as_ref(), context);
    }

    let mut last_column_id = old.last_column_id;
    let columns: Vec<_> = drafts.into_iter().map(|draft| draft.finish(&mut last_column_id, setting)).collect();
    let mut table = Table { columns, foreign_keys, last_column_id, ..Table::default() };
    table.indexes = indexes::finish(indexes, old, &table.columns);
    table.options = shared(options, Some(&old.options));
    hidden::add(&mut table, old, setting);

    let checks = checks::next(old, &edits, &renamed_columns, setting);
    let engine = old.known.engine || (edits.engine.is_some() && !context.is_tidb());
    table.known = Known { engine, checks: checks.is_some(), partitioning: false, ..old.known };
    table.checks = checks.unwrap_or_default();
    partitions::declare(&mut table, old, &edits, &renamed_columns, setting);
    Ok(Outcome { table, renamed_columns, first_new_foreign_key })
}

fn options(old: &Table, edits: &Edits, converted: Option<&Collation>, setting: &Setting) -> Result<Options, Why> {
    let mut options = Options::clone(&old.options);
    let inherited = match edits.encoding.charset {
        Some(_) => setting.inherited,
        None => converted.unwrap_or(&options.collation),
    };
    options.collation = charset::resolve(&edits.encoding, inherited, setting.context)?;
    let by_column = old.columns.is_empty() && edits.columns.iter().any(|edit| edit.column.versioned);
    options.system_versioned = edits.system_versioned.unwrap_or(options.system_versioned || by_column);
    options.sequence = edits.sequence.unwrap_or(options.sequence);
    Ok(options)
}

fn period(old: &Table, edits: &Edits, renamed: &HashMap<SmolStr, SmolStr>) -> Option<Period> {
    let dropped = |period: &Period| {
        edits.drops.iter().any(|drop| drop.part == Part::Period && fold(&drop.name) == fold(&period.name))
    };
    let follow = |name: &SmolStr| renamed.get(&fold(name)).unwrap_or(name).clone();
    let kept = old.options.period.as_ref().filter(|period| !dropped(period));
    let kept = kept.map(|old| Period { name: old.name.clone(), start: follow(&old.start), end: follow(&old.end) });
    kept.or_else(|| edits.period.clone())
}

impl Table {
    /// Its engine in lower case. Empty if that is not known, or is InnoDB only by the server's default.
    pub fn engine(&self) -> SmolStr {
        match Storage::of(&self.options) {
            storage if storage.unsure => SmolStr::default(),
            storage if storage.is_innodb() && self.known.engine => "innodb".into(),
            storage => storage.engine,
        }
    }
}

impl IndexPart {
    pub(crate) fn column(&self) -> Option<&SmolStr> {
        match self {
            Self::Column { name, .. } => Some(name),
            Self::Expression(_) => None,
        }
    }
}
