//! How a producer keeps the catalog right where the log does not settle a schema.
//!
//! It first says which tables are in doubt. Later it reads their definitions from the source, without a lock and while
//! the feed goes on. Only the feed's history can tell for which positions such a reading holds, so that is decided here.

use std::{
    ops::Bound::{Excluded, Included},
    sync::Arc,
};

use ddlgate_sql as sql;

use super::import::{OPERATOR, describe};
use crate::{
    Command, DdlId, Error, Fullness, Gap, GapKind, Name, Position, ProducerId, Statement, TableName,
    claims::{Claims, Queue},
    command::sealed::Run,
    limits,
    state::{Ddl, Header, Imported, State},
    validate,
};

/// A producer says that some tables exist at a position, and that the log does not settle their schemas.
#[derive(Debug, Clone)]
pub struct ReportUnknownTables {
    /// The caller.
    pub producer: ProducerId,
    /// A position above its watermark.
    pub position: Position,
    /// The tables.
    pub tables: Vec<TableName>,
    /// The cause, as a phrase for a person.
    pub why: Name,
}

impl Command for ReportUnknownTables {
    type Reply = ();
}

impl Run<()> for ReportUnknownTables {
    fn run(&self, state: &mut State) -> Result<(), Error> {
        validate::position("position", self.position)?;
        validate::tables("tables", &self.tables)?;
        validate::phrase("why", &self.why)?;
        let (name, producer) = state.current_producer(&self.producer)?;
        for table in &self.tables {
            let what = Imported::Unknown(state.header().fold_table(table), self.why.clone());
            if self.position > producer.watermark {
                state.store_import(self.position, what, &Arc::default(), &name);
            } else if !state.imports.contains_key(&(self.position, what)) {
                return Err(Error::BelowWatermark { position: self.position, watermark: producer.watermark });
            }
        }
        Ok(())
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

/// What the source showed for one name.
#[derive(Debug, Clone)]
pub struct SourceDefinition {
    /// A CREATE, or a DROP TABLE for a table that the source lacks.
    pub statement: Arc<Statement>,
    /// It is to replace what the catalog knows.
    pub replaces: bool,
    /// Empty unless the replacement changes how rows are read.
    pub gap_cause: Name,
}

/// A producer hands in definitions that it read from the source. Replies with the tables that a DDL changed meanwhile,
/// whose definitions were not taken.
#[derive(Debug, Clone)]
pub struct RefreshSchema {
    /// The caller.
    pub producer: ProducerId,
    /// The source's log ended here before the definitions were read.
    pub read_after: Position,
    /// The source's log ended here after they were read.
    pub read_through: Position,
    /// Where replacements take effect.
    pub position: Position,
    /// What the source showed.
    pub definitions: Vec<SourceDefinition>,
}

impl Command for RefreshSchema {
    type Reply = Vec<TableName>;
}

impl Run<Vec<TableName>> for RefreshSchema {
    fn run(&self, state: &mut State) -> Result<Vec<TableName>, Error> {
        let (name, producer) = state.current_producer(&self.producer)?;
        state.ensure_stable("read_through", self.read_through)?;
        state.ensure_state_kept("read_after", self.read_after)?;
        validate::at_most("definitions", self.definitions.len(), limits::KEYS_PER_CALL, "items", "split the call")?;
        validate::position("read_after", self.read_after)?;
        if self.read_after > self.read_through {
            return Err(Error::invalid("read_after", "is above read_through; check both"));
        }
        let (mut fill_ins, mut changed_meanwhile) = (Vec::new(), Vec::new());
        for (n, definition) in self.definitions.iter().enumerate() {
            let statement = &definition.statement;
            let what = subject_of(statement, state.header()).map_err(|error| error.in_statement(n))?;
            let (since, is_unknown) =
                (state.unchanged_since(&what, self.read_after), state.lacks(&what, self.read_after));
            let replaces = definition.replaces && !is_unknown;
            let through = if replaces { self.position.max(self.read_through) } else { self.read_through };
            match what {
                Imported::Table(table) if state.has_changed_within(&table, self.read_after, through) => {
                    changed_meanwhile.push(table);
                }
                Imported::Table(_) if replaces && self.position <= producer.watermark => {
                    return Err(Error::BelowWatermark { position: self.position, watermark: producer.watermark });
                }
                Imported::Table(table) if replaces => state.replace(self.position, table, definition, &name)?,
                _ if is_unknown && since == state.unchanged_since(&what, through) => {
                    fill_ins.push((since, what, statement))
                }
                _ => {}
            }
        }
        // Databases go first, since their tables inherit from them.
        fill_ins.sort_by(|(since, what, _), (other_since, other, _)| (since, what).cmp(&(other_since, other)));
        if let Some(&(earliest, ..)) = fill_ins.first() {
            state.correct_history(earliest, |state| {
                for (since, what, statement) in fill_ins {
                    if since == earliest {
                        state.apply_import(since, &what, statement, &mut Default::default());
                    }
                    // It is stable at once, so no join takes it back.
                    state.store_import(since, what, statement, &OPERATOR);
                }
            });
        }
        Ok(changed_meanwhile)
    }

    fn stops_at(&self) -> Option<Fullness> {
        Some(Fullness::Full)
    }
}

impl State {
    /// Whether the catalog lacks something at this position that a definition would give.
    fn lacks(&self, what: &Imported, at: Position) -> bool {
        match what {
            Imported::Database(name) => self.database_at(name, at).is_none_or(|known| known.charset.is_empty()),
            Imported::Table(name) | Imported::Unknown(name, _) => {
                let lacks_charset = |known| self.table_of(known).options.collation.charset.is_empty();
                self.table_at(name, at).is_some_and(|table| self.known(table, at).ok().is_none_or(lacks_charset))
            }
        }
    }

    /// The earliest position that is still kept, and from which no statement changed it up to `at`.
    fn unchanged_since(&self, what: &Imported, at: Position) -> Position {
        let own = match what {
            Imported::Database(name) => self.database_versions(name, at).next().map(|(since, _)| since),
            Imported::Table(name) | Imported::Unknown(name, _) => self.version_at(name, at).map(|(since, _)| since),
        };
        let not_understood_ddl =
            self.index().ddl_queues.range(&Queue::NotUnderstood, ..=DdlId::last_at(at)).next_back();
        let kept = [self.beginning(), self.horizon()];
        own.into_iter().chain(not_understood_ddl.map(|id| id.position)).chain(kept).fold(Position(1), Ord::max)
    }

    /// A DDL counts even if it is not stable yet.
    fn has_changed_within(&self, table: &TableName, after: Position, through: Position) -> bool {
        let within = (Excluded(DdlId::last_at(after)), Included(DdlId::last_at(through)));
        self.next_version(table, after).is_some_and(|next| next <= through)
            || Queue::changing(table).iter().any(|queue| self.index().ddl_queues.range(queue, within).next().is_some())
    }

    fn replace(
        &mut self,
        at: Position,
        table: TableName,
        new: &SourceDefinition,
        producer: &Name,
    ) -> Result<(), Error> {
        if !new.gap_cause.is_empty() && self.would_change_columns(at, &table, &new.statement) {
            let gap = Gap::new(GapKind::SchemaContradicted, new.gap_cause.clone(), Some(vec![table.clone()]));
            gap.validate()?;
            let registrants = Arc::new(vec![producer.clone()]);
            self.put(self.next_free_id(at), Ddl { registrants, ..self.record_of_gap(&gap, &Name::default()) });
        }
        self.store_import(at, Imported::Table(table), &new.statement, producer);
        Ok(())
    }

    /// A server can show a column in a way that only seems to differ. That must not stop the table's readers.
    fn would_change_columns(&mut self, at: Position, name: &TableName, statement: &Statement) -> bool {
        let columns = |state: &Self| {
            let table = state.table_of(state.known(state.table_at(name, at)?, at).ok()?);
            let all = table.columns.iter().chain(&table.hidden_columns);
            Some(Vec::from_iter(
                all.map(|one| (one.name.clone(), one.data_type.clone(), one.collation.charset.clone())),
            ))
        };
        let (before, savepoint) = (columns(self), self.savepoint());
        self.apply_import(at, &Imported::Table(name.clone()), statement, &mut Default::default());
        let after = columns(self);
        self.roll_back_to(savepoint);
        before != after
    }
}

fn subject_of(statement: &Statement, feed: &Header) -> Result<Imported, Error> {
    statement.validate()?;
    let subject = match sql::ddl_kind(&statement.sql, &statement.session(feed.dialect)) {
        Some(sql::DdlKind::DropTable) => {
            let claims = Claims::of(statement, &[], feed)?;
            let mut tables = claims.changed_tables().cloned();
            tables.next().filter(|_| tables.next().is_none()).map(Imported::Table)
        }
        _ => describe(statement, feed)?,
    };
    subject.ok_or_else(|| Error::invalid("statement.sql", "describes no single database or table; leave it out"))
}
