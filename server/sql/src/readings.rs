//! The ways in which the server may have read a statement.
//!
//! As a rule there is one. But MariaDB logs `SET STATEMENT sql_mode = … FOR` with the mode that it sets, while it has
//! parsed the text by the session's own. That could have been any.

use crate::ast::{Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::parser::definition::{self, Edits, Why};
use crate::parser::{self, names};
use crate::session::Syntax;
use crate::{Claims, Dialect, Error, Limits, Session, resolve};

/// How to turn over a setting, and the pieces of text without one of which it has no effect.
type Setting = (fn(&mut Syntax) -> &mut bool, &'static [&'static str]);

const SETTINGS: [Setting; 6] = [
    (|syntax| &mut syntax.ansi_quotes, &["\""]),
    (|syntax| &mut syntax.backslash_escapes, &["\\"]),
    (|syntax| &mut syntax.bracket_quotes, &["["]),
    (|syntax| &mut syntax.real_as_float, &["real"]),
    (|syntax| &mut syntax.maxdb_types, &["timestamp"]),
    (|syntax| &mut syntax.pl_sql, &["date", "lob", "number", "varchar2", "raw", "val", ";"]),
];

/// Those that can matter to this text. The session's own comes first.
pub(crate) fn syntaxes(sql: &str, session: &Session) -> Vec<Syntax> {
    let mut all = vec![Syntax::of(session)];
    if session.dialect == Dialect::MariaDb && sets_sql_mode(Cursor::new(sql, all[0])) {
        let text = sql.to_ascii_lowercase();
        for (setting, _) in SETTINGS.iter().filter(|(_, signs)| signs.iter().any(|sign| text.contains(sign))) {
            for mut syntax in all.clone() {
                *setting(&mut syntax) ^= true;
                all.push(syntax);
            }
        }
    }
    all
}

fn sets_sql_mode(mut cursor: Cursor) -> bool {
    while cursor.eat_symbol(b';') {}
    while cursor.eat_phrase(&["SET", "STATEMENT"]) {
        let mut settings = cursor.take_until(|cursor| cursor.is("FOR"));
        while !settings.at_end() {
            let name = names::identifier_or_keyword(&mut settings.clone());
            if name.as_deref().unwrap_or(settings.text().trim_matches('"')).eq_ignore_ascii_case("sql_mode") {
                return true;
            }
            settings.take_until(|cursor| cursor.is_symbol(b','));
            settings.advance();
        }
        cursor.advance();
    }
    false
}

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

fn edits<'a>(statement: &Statement<'a>) -> Result<Edits<'a>, Why> {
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
