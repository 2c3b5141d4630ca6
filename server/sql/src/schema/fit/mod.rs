//! Whether a statement that has not run yet fits the catalog.
//!
//! [`apply`](super::apply) takes it for granted that the server accepted the statement. Here `names` first asks whether
//! its tables and databases are there, then the same code applies it, and `tables` looks at what came of that.

mod names;
mod tables;

use super::context::Context;
use super::statements::Runner;
use super::{Catalog, Execution, Relation, TableName};
use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::parser::definition::Why;
use crate::parser::head;
use crate::readings::Readings;
use crate::session::Syntax;
use crate::{Limits, Session};

/// The verdict on one statement. A phrase says why, and quotes no literal.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fit {
    /// The catalog can follow it. A server may still refuse it.
    Fits,
    /// The catalog does not know enough, or does not understand it.
    CannotBeJudged(String),
    /// A server that has the catalog's tables would refuse it.
    DoesNotFit(String),
}

/// The first reason for which a statement does not simply fit.
type Judged = Result<(), Fit>;

fn misfit(why: String) -> Judged {
    Err(Fit::DoesNotFit(why))
}

/// Does to the catalog what the statement would do to the server. If it does not fit, the catalog may be left half
/// changed, and the caller undoes that.
pub fn check(sql: &str, session: &Session, execution: &Execution, limits: &Limits, catalog: &mut impl Catalog) -> Fit {
    let readings = match Readings::of(sql, session, limits) {
        Ok(readings) => readings,
        Err(error) => return Fit::DoesNotFit(error.to_string()),
    };
    let judged = match readings.agreed() {
        Some(Statement::Unrecognised) if !head::begins_like_ddl(Cursor::new(sql, Syntax::of(session))) => {
            misfit("no SQL statement begins with its first word".into())
        }
        Some(Statement::Unrecognised) => Err(Fit::CannotBeJudged("it is not understood".into())),
        Some(statement) => judge(statement, &Context::new(session, execution), catalog),
        None => {
            let _ = super::apply(sql, session, execution, limits, catalog);
            Err(Fit::CannotBeJudged("it has SET STATEMENT sql_mode, so the log will not say how it was read".into()))
        }
    };
    judged.err().unwrap_or(Fit::Fits)
}

fn judge(statement: &Statement, context: &Context, catalog: &mut impl Catalog) -> Judged {
    let of_names = names::judge(statement, context, catalog);
    if matches!(of_names, Err(Fit::DoesNotFit(_))) {
        return of_names;
    }
    let subject = tables::Subject::of(statement, context, catalog);
    let mut runner = Runner { context, catalog, imports: false, failure: None };
    runner.run(statement);
    of_names?;
    match runner.failure {
        Some((table, why)) => Err(verdict(&table, why)),
        None => subject.map_or(Ok(()), |subject| subject.judge(statement, context, catalog)),
    }
}

fn verdict(table: &TableName, why: Why) -> Fit {
    match why {
        Why::Lacks(what, name) => Fit::DoesNotFit(format!("{table} has no {what} {name:?}")),
        Why::HasAlready(what, name) => Fit::DoesNotFit(format!("{table} would have a second {what} {name:?}")),
        Why::Impossible(_) => Fit::DoesNotFit(format!("{table}: {why}")),
        Why::Unclear(_) => Fit::CannotBeJudged(format!("{table}: {why}")),
    }
}

fn is_view(relation: &Option<Relation>) -> bool {
    matches!(relation, Some(Relation::View))
}
