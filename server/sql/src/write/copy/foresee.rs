//! Whether a target could follow a statement, judged from the catalog and without a look at the target.

use std::collections::BTreeSet;

use super::{Mirror, Outcome, Versions};
use crate::cursor::Cursor;
use crate::parser::definition::Edits;
use crate::schema::{Execution, Table, TableName};
use crate::write::table::Existing;
use crate::write::{Error, Result, Source, Target, Writer, write};
use crate::{Limits, parser, readings};

/// The ways in which a copy would newly differ from its source, as in [`Plan::notes`](crate::write::Plan::notes), or
/// why it could not follow. `tables` are those that the statement leaves behind and that the copy has.
///
/// A copy that cannot run a statement takes a snapshot, so what counts is whether it can express the tables afterwards.
pub fn foresee(sql: &str, source: &Source, target: &Target, tables: &[Versions]) -> Result<Vec<String>> {
    if source.session.dialect == target.dialect {
        return Ok(Vec::new());
    }
    // A changefeed's target takes no snapshots. The errors that come of its empty list of tables do not count.
    if source.session.dialect == crate::Dialect::TiDb
        && let Err(error @ Error::Inexpressible(_)) = write(sql, source, target)
    {
        return Err(error);
    }
    let execution = Execution { time: None, time_zone: "", variables: source.variables };
    let (collations, route) = (&BTreeSet::new(), &|name| name);
    let mirror = Mirror { tables, route, collations, time: None, time_zone: "", knows_time_zone: true };
    let writer = || Writer { mirror: Some(&mirror), ..Writer::new(source, &execution, target) };
    let statement = parser::parse(Cursor::new(sql, writer().syntax), &Limits::NONE);
    let mut written = readings::edits(&statement.map_err(|error| Error::Unreadable(error.to_string()))?)?;
    // These move rows, and are no part of a definition.
    written.details.passed_over.clear();
    let notes_on = |table: &(TableName, Table), written: &Edits| {
        let (mut writer, nothing) = (writer(), (table.0.clone(), Table::default()));
        let outcome = Outcome { before: &nothing, after: table };
        writer.draft_difference(table.0.clone(), written, Existing::default(), &outcome, &mirror)?;
        Ok::<_, Error>(writer.plan.notes)
    };
    let mut notes = Vec::new();
    for Versions { before, after } in tables {
        let Some(after) = after else { continue };
        let known = before.iter().flat_map(|before| notes_on(before, &Edits::default()).unwrap_or_default());
        let known: BTreeSet<_> = known.collect();
        notes.extend(notes_on(after, &written)?.into_iter().filter(|note| !known.contains(note)));
    }
    Ok(notes)
}
