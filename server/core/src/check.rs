//! Trying DDLs that have not run. Each is put at the feed's end and given its effect, and the journal then undoes all.

use std::sync::Arc;

use crate::{
    Command, DdlId, DdlSummary, Error, Position, SchemaView, Statement, TableName,
    claims::Claims,
    command::sealed::Run,
    limits,
    schema::{Fit, compatibility::Evolution},
    state::{Ddl, DdlKind, PackedStatement, State},
    validate,
};

/// Asks what statements would do if they ran one after another. It changes nothing.
#[derive(Debug, Clone)]
pub struct CheckDdl {
    /// In the order in which they would run.
    pub statements: Vec<Arc<Statement>>,
}

/// The reply to [`CheckDdl`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Checks {
    /// The position of the catalog against which the first statement was judged.
    pub stable_watermark: Position,
    /// One for each statement.
    pub statements: Vec<CheckedStatement>,
}

/// What one statement would do.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckedStatement {
    /// If it does not fit, the statements after it are judged without it.
    pub fit: Fit,
    /// Its kind, and the names that it changes.
    pub summary: DdlSummary,
    /// Those of its names that are a table's before or after it. Empty if it does not fit.
    pub tables: Vec<CheckedTable>,
    /// What it would do to their readers.
    pub evolution: Evolution,
}

/// What a name stands for before and after a statement.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct CheckedTable {
    /// Folded as the feed says.
    pub name: TableName,
    /// As the earlier statements leave it.
    pub before: TableShape,
    /// Its version is a position that is made up.
    pub after: TableShape,
}

/// What a name stands for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum TableShape {
    /// Nothing, or a view.
    Gone,
    /// A table whose columns are not known.
    Unknown,
    /// A table with this schema.
    Known(Box<SchemaView>),
}

impl TableShape {
    /// The schema, if it is known.
    pub fn schema(&self) -> Option<&SchemaView> {
        if let Self::Known(view) = self { Some(view) } else { None }
    }

    /// What it counts towards [`limits::CHECKED_PARTS`].
    fn parts(&self) -> usize {
        self.schema().map_or(1, |SchemaView { table, .. }| {
            let keys = table.indexes.len() + table.foreign_keys.len();
            table.columns.len() + keys + table.checks.len() + table.partitions.len()
        })
    }
}

impl Command for CheckDdl {
    type Reply = Checks;
}

impl Run<Checks> for CheckDdl {
    fn is_dry_run(&self) -> bool {
        true
    }

    fn run(&self, state: &mut State) -> Result<Checks, Error> {
        const FEWER: &str = "check fewer statements at once";
        validate::at_most("statements", self.statements.len(), limits::CHECKED_STATEMENTS, "statements", FEWER)?;
        let claims = self.statements.iter().enumerate().map(|(n, statement)| {
            let claims = statement.validate().and_then(|()| Claims::of(statement, &[], state.header()));
            claims.map(Arc::new).map_err(|error| error.in_statement(n))
        });
        let claims = claims.collect::<Result<Vec<_>, _>>()?;
        let stable_watermark = state.stable_watermark();
        let mut position =
            state.ddls.keys().next_back().map_or(stable_watermark, |id| id.position.max(stable_watermark));
        let (mut statements, mut parts) = (Vec::new(), 0);
        for (statement, claims) in self.statements.iter().zip(claims) {
            position = Position(position.0.saturating_add(1));
            let checked = state.check_ddl(DdlId::first_at(position), statement, claims, &mut parts);
            validate::at_most("statements", parts, limits::CHECKED_PARTS, "columns and keys in their tables", FEWER)?;
            statements.push(checked);
        }
        Ok(Checks { stable_watermark, statements })
    }
}

impl State {
    /// Adds to `parts` the work that it took.
    fn check_ddl(
        &mut self,
        id: DdlId,
        statement: &Arc<Statement>,
        claims: Arc<Claims>,
        parts: &mut usize,
    ) -> CheckedStatement {
        let summary = DdlSummary::of(statement, &claims, self.header().dialect);
        let before: Vec<_> = claims.changed_tables().map(|name| self.shape_at(name, id.position.previous())).collect();
        let ddl = Ddl {
            statement: PackedStatement::of(statement),
            claims,
            kind: DdlKind::Plain,
            registrants: Arc::default(),
        };
        let (savepoint, writes) = (self.savepoint(), self.writes());
        self.put(id, ddl.clone());
        let mut fit = self.try_ddl(id, statement);
        // The writes stand for new parts, and for the tables of a dropped database.
        *parts += before.iter().map(TableShape::parts).sum::<usize>() + self.writes() - writes;

        // The catalog stays as it was when a statement is not understood, and is no longer to be trusted.
        let doubt = ddl.claims.changed_tables().find_map(|name| {
            let table = self.table_at(name, id.position).or(self.table_at(name, id.position.previous()))?;
            let is_doubted = self.first_not_understood(table.shape.last_known()?).is_some();
            let why = self.known(table, id.position).err().filter(|_| is_doubted)?;
            Some(format!("{name} is unknown, since {why}"))
        });
        let is_misfit = matches!(fit, Fit::DoesNotFit(_));
        fit = doubt.map_or(fit, Fit::CannotBeJudged);
        if is_misfit {
            self.roll_back_to(savepoint);
            let evolution = Evolution { is_incomplete: true, ..Evolution::default() };
            return CheckedStatement { fit, summary, tables: Vec::new(), evolution };
        }
        let tables = ddl.claims.changed_tables().zip(before).map(|(name, before)| CheckedTable {
            name: name.clone(),
            before,
            after: self.shape_at(name, id.position),
        });
        let tables: Vec<_> =
            tables.filter(|table| (&table.before, &table.after) != (&TableShape::Gone, &TableShape::Gone)).collect();
        if let Some(table) = tables.iter().find(|table| fit == Fit::Fits && table.after == TableShape::Unknown) {
            fit = Fit::CannotBeJudged(format!("the columns of {} are not known", table.name));
        }
        CheckedStatement { fit, summary, tables, evolution: self.evolution(id, &ddl) }
    }

    fn shape_at(&self, name: &TableName, position: Position) -> TableShape {
        match self.schema(name.clone(), position) {
            Ok(view) => TableShape::Known(Box::new(SchemaView { valid_through: position, ..view })),
            Err(Error::SchemaUnknown { .. }) => TableShape::Unknown,
            Err(_) => TableShape::Gone,
        }
    }
}
