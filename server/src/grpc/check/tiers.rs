//! What each tier would do with a statement, as far as its policy and its agents' reports tell.

use ddlgate_change::{Filter, Table};
use ddlgate_core::{
    CheckedStatement, CheckedTable, Dialect, SchemaView, Statement, TableName, TierMode, group::Foreseen,
};
use ddlgate_proto::v1::{AgentServer, Condition, ConditionKind, TierAction, TierOutcome};
use ddlgate_sql::write::{self, Source, Target, Versions};

use crate::monitor::{AgentHealth, FeedHealth, TierHealth};

pub(super) fn outcomes(statement: &Statement, checked: &CheckedStatement, feed: &FeedHealth) -> Vec<TierOutcome> {
    let outcome = |tier: &TierHealth| {
        let (mut breaks, mut notes) = (drifts(checked, tier), Vec::new());
        let target = AgentHealth::server_among(&tier.consumers).filter(|_| tier.status.mode == TierMode::Gated);
        if let Some(target) = target {
            match on_target(statement, checked, target, feed.status.dialect, feed.status.ignore_name_case) {
                Ok(differences) => notes = differences,
                Err(why) => breaks.push(why),
            }
        }
        let objection = tier.status.policy.objection(checked.summary.discards_data(), &checked.evolution);
        let action = match &objection {
            _ if !breaks.is_empty() => TierAction::Break,
            Some(_) => TierAction::Hold,
            None => TierAction::Apply,
        };
        let objection = objection.map(|objection| format!("its policy holds a statement that {objection}"));
        let notes = breaks.into_iter().chain(objection).chain(notes).collect();
        TierOutcome { tier: tier.status.name.to_string(), action: action.into(), notes }
    };
    feed.tiers.iter().map(outcome).collect()
}

/// Adds what would become of the merged tables that the tiers write.
pub(super) fn add_groups(outcomes: &mut [TierOutcome], foreseen: Vec<Foreseen>) {
    for Foreseen { tier, is_held, note } in foreseen {
        let Some(outcome) = outcomes.iter_mut().find(|outcome| outcome.tier == tier) else { continue };
        if is_held && outcome.action() == TierAction::Apply {
            outcome.set_action(TierAction::Wait);
        }
        outcome.notes.push(note);
    }
}

/// A report of drift that names no table counts for every one.
fn drifts(checked: &CheckedStatement, tier: &TierHealth) -> Vec<String> {
    let conditions = tier.consumers.iter().flat_map(|agent| &agent.conditions);
    let concerns = |drift: &&Condition| {
        let is_named =
            |name: &TableName| drift.tables.iter().any(|one| one.database == name.database && one.name == name.name);
        checked.tables.iter().any(|table| drift.tables.is_empty() || is_named(&table.name))
    };
    let drifts = conditions.filter(|one| one.kind() == ConditionKind::SchemaDrift).filter(concerns);
    drifts.map(|one| format!("it has drifted. {}", one.cause.trim_end_matches('.'))).collect()
}

/// How the target's tables would differ from the source's, or why it could not follow.
fn on_target(
    statement: &Statement,
    checked: &CheckedStatement,
    target: &AgentServer,
    dialect: Dialect,
    ignores_case: bool,
) -> Result<Vec<String>, String> {
    let filter = Filter::new(&target.include, &target.exclude).ignoring_case(ignores_case);
    let is_taken = |table: &&CheckedTable| filter.admits(&Table::new(&*table.name.database, &*table.name.name));
    let taken: Vec<&CheckedTable> = checked.tables.iter().filter(is_taken).collect();
    if taken.is_empty() && !checked.tables.is_empty() {
        return Ok(vec!["its filter leaves the table out".into()]);
    }
    if target.version.is_empty() {
        return Ok(Vec::new());
    }
    let version = |view: &SchemaView| (view.name.clone(), view.table.clone());
    let versions = taken.iter().filter_map(|table| table.after.schema()).map(|after| {
        let before = checked.tables.iter().filter_map(|table| table.before.schema()).find(|old| old.uid == after.uid);
        Versions { before: before.map(version), after: Some(version(after)) }
    });
    let source = Source { variables: &statement.variables, ..Source::new(statement.session(dialect)) };
    let target = Target::new(ddlgate_sql::Dialect::of_version(&target.version), &target.version);
    match write::foresee(&statement.sql, &source, &target, &versions.collect::<Vec<_>>()) {
        Err(error @ write::Error::Inexpressible(_)) => Err(error.to_string()),
        // The verdict on the statement says already that it is not understood.
        notes => Ok(notes.unwrap_or_default()),
    }
}
