//! What `ddlgate check` and `exec` add to the coordinator's verdict: a look at the replicas as they are now.

use std::collections::BTreeSet;

use ddlgate_client::{
    Client, Table,
    proto::{CheckedStatement, Fit, TierAction},
};

use crate::{
    Error,
    verify::{self, AllowedHosts, Problem, TierReport},
};

/// Compares the tables of the statements that fit on each replica, and marks as broken the tiers where one has drifted.
/// Returns a warning for each tier or table that could not be compared.
pub async fn compare_replicas(
    client: &Client,
    feed: &str,
    reach: &AllowedHosts,
    statements: &mut [CheckedStatement],
) -> Result<Vec<String>, Error> {
    let tables_of = |checked: &CheckedStatement| -> Vec<Table> {
        let tables = checked.tables.iter().filter(|_| checked.fit() == Fit::Fits);
        tables.filter_map(|one| one.table.clone()).map(Table::from_wire).collect()
    };
    let mut options = verify::Options::new(feed, reach.login.clone());
    options.tables = Vec::from_iter(BTreeSet::from_iter(statements.iter().flat_map(tables_of)));
    if options.tables.is_empty() {
        return Ok(Vec::new());
    }
    let mut warnings = Vec::new();
    for (tier, report) in verify::run_on_tiers(client, &options, reach).await? {
        let findings = match report {
            TierReport::Compared(_, report) => report.findings,
            TierReport::Failed(why) => {
                warnings.push(format!("tier {tier} was not compared: {why}"));
                continue;
            }
            TierReport::Gated => continue,
        };
        for (table, problem) in findings {
            let how = match problem {
                Problem::Differs(differences) => Vec::from_iter(differences.iter().map(ToString::to_string)).join("; "),
                Problem::Missing => "the server lacks it".into(),
                Problem::Extra => "only the server has it".into(),
                _ => {
                    warnings.push(format!("{table} was not compared in tier {tier}; `ddlgate verify` says why"));
                    continue;
                }
            };
            let concerned = statements.iter_mut().filter(|checked| tables_of(checked).contains(&table));
            for outcome in concerned.flat_map(|checked| &mut checked.tiers).filter(|outcome| outcome.tier == tier) {
                outcome.set_action(TierAction::Break);
                outcome.notes.insert(0, format!("{table} has drifted there: {how}"));
            }
        }
    }
    Ok(warnings)
}
