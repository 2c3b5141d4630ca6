//! Imports: CREATE statements that describe the upstream, and that no tier applies.

use std::sync::Arc;

use ddlgate_sql as sql;

use super::editor::FormerUids;
use crate::{
    Command, Error, Fullness, Name, Position, ProducerId, Statement,
    claims::Claims,
    command::sealed::Run,
    limits,
    schema::{Column, Table},
    state::{Header, Import, Imported, State},
    validate,
};

/// Stands among an import's registrants for an operator. No producer has this name, so no join takes the import back.
pub(super) const OPERATOR: Name = Name::new_static("");

/// A producer describes databases and tables as they are at a position above its watermark, or at the feed's beginning.
#[derive(Debug, Clone)]
pub struct ImportSchema {
    /// The caller.
    pub producer: ProducerId,
    /// The definitions hold after the DDLs of this position.
    pub position: Position,
    /// Their CREATE statements.
    pub statements: Vec<Arc<Statement>>,
}

impl Command for ImportSchema {
    type Reply = ();
}

impl Run<()> for ImportSchema {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        let described = describe_all(&self.statements, state.header())?;
        let (name, producer) = state.current_producer(&self.producer)?;
        let (position, stable) = (self.position, state.stable_watermark());
        state.ensure_event_kept("position", position)?;
        let is_at_the_beginning = position == stable && stable == state.header().initial_watermark;
        for (what, statement) in described {
            let is_new = state.is_new_import(position, &what, statement)?;
            if is_new && position <= producer.watermark && !is_at_the_beginning {
                return Err(Error::BelowWatermark { position, watermark: producer.watermark });
            }
            if is_new && is_at_the_beginning {
                state.apply_import(position, &what, statement, &mut FormerUids::new());
            }
            if is_new || position > stable {
                state.store_import(position, what, statement, &name);
            }
        }
        Ok(())
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// An operator's import. At a stable position it only fills in what is unknown or missing there. Replies with the
/// position.
#[derive(Debug, Clone)]
pub struct SetSchema {
    /// Where the definitions hold. Zero means the stable watermark.
    pub position: Position,
    /// Their CREATE statements.
    pub statements: Vec<Arc<Statement>>,
}

impl Command for SetSchema {
    type Reply = Position;
}

impl Run<Position> for SetSchema {
    fn reply_to_repeat(&self, _: &State, _: &crate::AuditEntry) -> Option<Position> {
        Some(self.position)
    }

    /// The repair of a single table goes on, since a tier may need it in order to drain.
    fn stops_at(&self) -> Option<Fullness> {
        (self.statements.len() > 1).then_some(Fullness::Overfull)
    }

    fn run(&self, state: &mut State) -> Result<Position, Error> {
        let described = describe_all(&self.statements, state.header())?;
        let stable = state.stable_watermark();
        let position = if self.position == Position::ZERO { stable } else { self.position };
        if position < state.beginning() {
            let problem = "is below the feed's initial watermark; give a later one";
            return Err(Error::invalid("position", problem));
        }
        state.ensure_state_kept("position", position)?;
        if position <= stable {
            let fill_in = |state: &mut State| {
                described.iter().try_for_each(|(what, statement)| state.fill_in(position, what.clone(), statement))
            };
            return state.correct_by_imports(position, &described, fill_in).map(|()| position);
        }
        for (what, statement) in described {
            state.is_new_import(position, &what, statement)?;
            state.store_import(position, what, statement, &OPERATOR);
        }
        Ok(position)
    }
}

impl State {
    /// The initial watermark. A feed without one begins at its first import, if a producer made that before any DDL.
    pub(crate) fn beginning(&self) -> Position {
        let initial = self.header().initial_watermark;
        let first = self.imports_above(Position::ZERO).next().filter(|((position, what), import)| {
            !matches!(what, Imported::Unknown(..))
                && initial.max(self.horizon()) == Position::ZERO
                && *position <= self.stable_watermark()
                && !import.registrants.contains(&OPERATOR)
                && self.ddls.keys().next().is_none_or(|ddl| ddl.position > *position)
        });
        first.map_or(initial, |((position, _), _)| *position)
    }

    fn is_new_import(&self, position: Position, what: &Imported, statement: &Statement) -> Result<bool, Error> {
        match self.imports.get(&(position, what.clone())) {
            None => Ok(true),
            Some(import) if import.statement.is_repeated_by(statement) => Ok(false),
            Some(_) => Err(Error::ConflictingImport { name: what.to_string(), position }),
        }
    }

    pub(super) fn store_import(
        &mut self,
        position: Position,
        what: Imported,
        statement: &Arc<Statement>,
        registrant: &Name,
    ) {
        let key = (position, what);
        let same = self.imports.get(&key).filter(|import| import.statement.is_repeated_by(statement));
        let mut import = same.cloned().unwrap_or_else(|| {
            let arrival = self.header().last_import + 1;
            self.put((), Header { last_import: arrival, ..self.header().clone() });
            Import { statement: statement.clone(), arrival, registrants: Arc::default() }
        });
        if !import.registrants.contains(registrant) {
            Arc::make_mut(&mut import.registrants).push(registrant.clone());
        }
        self.put(key, import);
    }

    /// Consumers may have decoded rows with what is known, so that must stay true.
    fn fill_in(&mut self, position: Position, what: Imported, statement: &Arc<Statement>) -> Result<(), Error> {
        let known = |state: &Self| match &what {
            Imported::Table(name) => Some(state.table_of(state.known(state.table_at(name, position)?, position).ok()?)),
            Imported::Database(_) | Imported::Unknown(..) => None,
        };
        if matches!(&what, Imported::Database(name) if self.database_at(name, position).is_some_and(|known| !known.charset.is_empty()))
        {
            return Ok(());
        }
        let (before, savepoint) = (known(self), self.savepoint());
        self.apply_import(position, &what, statement, &mut FormerUids::new());
        match (before, known(self)) {
            (Some(before), Some(after)) if !have_the_same_rows(&before, &after) => {
                return Err(Error::ConflictingImport { name: what.to_string(), position });
            }
            (Some(before), after) if !after.as_ref().is_some_and(|after| only_adds_to(&before, after)) => {
                self.roll_back_to(savepoint);
            }
            _ => self.store_import(position, what, statement, &OPERATOR),
        }
        Ok(())
    }
}

/// Whether the import gives something that was not known, such as a character set or the checks, and loses no label.
fn only_adds_to(known: &Table, imported: &Table) -> bool {
    let mut pairs = known.columns.iter().zip(&imported.columns);
    let flags = |Table { known, .. }: &Table| [known.checks, known.partitioning, known.directions];
    let adds = known.options.collation.charset.is_empty()
        || flags(known).into_iter().zip(flags(imported)).any(|(before, after)| after && !before);
    adds && pairs.all(|(a, b)| a.data_type.labels == b.data_type.labels)
}

/// A dump spells widths, collations and expressions otherwise than the DDL did, and has a "?" for a 4-byte character.
fn have_the_same_rows(known: &Table, imported: &Table) -> bool {
    let printed = |label: &str| label.replace(|letter: char| letter.len_utf8() == 4, "?");
    let agree = |(known, imported): (&Arc<Column>, &Arc<Column>)| {
        let (ours, theirs) = (&known.data_type, &imported.data_type);
        let charsets = [&known.collation.charset, &imported.collation.charset];
        (&known.name, known.nullable, &ours.name, ours.unsigned, ours.labels.len())
            == (&imported.name, imported.nullable, &theirs.name, theirs.unsigned, theirs.labels.len())
            && ours
                .labels
                .iter()
                .zip(theirs.labels.iter())
                .all(|(label, shown)| label == shown || printed(label) == **shown)
            && (charsets[0] == charsets[1] || charsets.iter().any(|charset| charset.is_empty()))
    };
    known.columns.len() == imported.columns.len() && known.columns.iter().zip(&imported.columns).all(agree)
}

/// Databases first. Triggers and routines have no schema, and are left out.
fn describe_all<'a>(
    statements: &'a [Arc<Statement>],
    feed: &Header,
) -> Result<Vec<(Imported, &'a Arc<Statement>)>, Error> {
    validate::at_most("statements", statements.len(), limits::KEYS_PER_CALL, "statements", "split the call")?;
    let mut described = Vec::new();
    for (n, statement) in statements.iter().enumerate() {
        let what = describe(statement, feed).map_err(|error| error.in_statement(n))?;
        described.extend(what.map(|what| (what, statement)));
    }
    described.sort_by_key(|(what, _)| matches!(what, Imported::Table(_)));
    Ok(described)
}

pub(super) fn describe(statement: &Statement, feed: &Header) -> Result<Option<Imported>, Error> {
    statement.validate()?;
    let claims = Claims::of(statement, &[], feed)?;
    if claims.not_understood || !sql::is_definition(&statement.sql, &statement.session(feed.dialect)) {
        return Err(Error::invalid("statement.sql", "creates no database, table, view or sequence; leave it out"));
    }
    let database = || claims.changed_databases().next().cloned().map(Imported::Database);
    Ok(claims.changed_tables().next().cloned().map(Imported::Table).or_else(database))
}

impl std::fmt::Display for Imported {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Database(name) => write!(f, "database {}", name.escape_debug()),
            Self::Table(name) | Self::Unknown(name, _) => name.fmt(f),
        }
    }
}
