//! The ways in which the server may have read a statement: one for each of its possible syntaxes.

use crate::ast::{Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::{self, Edits, Why};
use crate::parser::{self, syntaxes::syntaxes};
use crate::{Claims, Error, Limits, Session, resolve};

/// The readings that make sense, or else the session's own. Never empty.
pub(crate) struct Readings<'a>(Vec<(Statement<'a>, Claims)>);

impl<'a> Readings<'a> {
    pub fn of(sql: &'a str, session: &Session, limits: &Limits) -> Result<Self, Error> {
        let read = |syntax| {
            let statement = parser::parse(Cursor::new(sql, syntax), limits)?;
            let claims = resolve::claims_of(&statement, session, limits)?;
            Ok((statement, claims))
        };
        let syntaxes = syntaxes(sql, session);
        let mut understood = Vec::new();
        if syntaxes.len() > 1 {
            understood
                .extend(syntaxes.iter().flat_map(|&syntax| read(syntax)).filter(|(_, claims)| !claims.everything));
        }
        Ok(Self(if understood.is_empty() { vec![read(syntaxes[0])?] } else { understood }))
    }

    /// All that any reading claims.
    pub fn claims(self) -> Claims {
        self.0.into_iter().map(|(_, claims)| claims).reduce(resolve::union).unwrap_or_default()
    }

    /// The statement, unless the readings do different things to tables. One whose clauses make no sense does not
    /// count beside one whose clauses do.
    pub fn agreed(&self) -> Option<&Statement<'a>> {
        if let [(only, _)] = &self.0[..] {
            return Some(only);
        }
        let mut sound =
            self.0.iter().filter_map(|(statement, claims)| Some((statement, claims, edits(statement).ok()?)));
        let (statement, claims, first_edits) = sound.next()?;
        sound.all(|(_, other, edits)| other.changes == claims.changes && edits == first_edits).then_some(statement)
    }
}

pub(crate) fn edits<'a>(statement: &Statement<'a>) -> Result<Edits<'a>, Why> {
    match statement {
        Statement::CreateTable(create) => match &create.definition {
            TableDefinition::Listed { elements, tail } => definition::create_table(elements, tail),
            TableDefinition::Like { .. } => Ok(Edits::default()),
        },
        Statement::AlterTable(alter) => definition::alter_table(&alter.clauses),
        Statement::Index(index) => definition::index_statement(index),
        _ => Ok(Edits::default()),
    }
}
