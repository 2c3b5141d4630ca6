//! `CheckDdl`: the core's verdict on each statement, and what `tiers` makes of it from the agents' reports.

mod tiers;

use std::time::Instant;

use ddlgate_core::{
    CheckDdl, CheckedStatement, CheckedTable, Error, Statement, TableShape,
    group::Foresee,
    limits,
    schema::{Fit, compatibility::Evolution},
};
use ddlgate_proto::v1 as wire;
use prost::Message;
use tokio::task::block_in_place;

use super::{
    Api, Reply,
    convert::{compatibility_out, statements_in, summary_out, table_out},
    errors::refuse,
    schemas::schema_out,
};
use crate::monitor::{AgentHealth, FeedHealth};

impl Api {
    pub(super) async fn check(&self, request: wire::CheckDdlRequest) -> Reply<wire::CheckDdlResponse> {
        let wire::CheckDdlRequest { feed: name, mut statements } = request;
        let monitor = self.0.monitor(&name)?;
        let health = self.0.read(&name, |feed| Ok(monitor.health(name.as_str().into(), feed, Instant::now()))).await?;
        if let Some(source) = AgentHealth::server_among(&health.producers) {
            statements.iter_mut().take(limits::CHECKED_STATEMENTS).for_each(|one| add_defaults(one, source));
        }
        let command = CheckDdl { statements: statements_in(statements) };
        let checks = self.0.execute(&name, &command).await?;
        let (feed, dialect) = (&health.name, health.status.dialect);
        let foresee = Foresee { feed, dialect, statements: &command.statements, checked: &checks.statements };
        let in_groups = self.0.execute_on_groups(&foresee, false).await?;
        let mut bytes = 0;
        let all =
            command.statements.iter().zip(checks.statements).zip(in_groups).map(|((statement, checked), in_groups)| {
                let mut checked = statement_out(statement, checked, &health);
                tiers::add_groups(&mut checked.tiers, in_groups);
                bytes += checked.encoded_len();
                let (limit, advice) = (limits::CHECK_REPLY_BYTES, "check fewer statements at once");
                match bytes > limit {
                    true => {
                        Err(Error::LimitExceeded { field: "statements".into(), limit, unit: "bytes of reply", advice })
                    }
                    false => Ok(checked),
                }
            });
        let statements = block_in_place(|| all.collect::<Result<_, _>>()).map_err(refuse)?;
        Ok(wire::CheckDdlResponse { statements, stable_watermark: checks.stable_watermark.0 }.into())
    }
}

/// A producer's report is not checked as it comes in, so only what a statement may have is taken from it.
fn add_defaults(statement: &mut wire::Statement, source: &wire::AgentServer) {
    let defaults = source.variables.iter().map(|(name, value)| (name.as_str(), value));
    for (name, value) in defaults.chain([("version", &source.version)]) {
        let is_valid = (1..=limits::NAME_BYTES).contains(&name.len()) && value.len() <= limits::SQL_MODE_BYTES;
        if is_valid && name != "sql_mode" && statement.variables.len() < limits::VARIABLES {
            statement.variables.entry(name.into()).or_insert_with(|| value.clone());
        }
    }
}

fn statement_out(statement: &Statement, checked: CheckedStatement, feed: &FeedHealth) -> wire::CheckedStatement {
    let (fit, why) = match &checked.fit {
        Fit::Fits => (wire::Fit::Fits, ""),
        Fit::CannotBeJudged(why) => (wire::Fit::CannotBeJudged, why.as_str()),
        Fit::DoesNotFit(why) => (wire::Fit::DoesNotFit, why.as_str()),
    };
    let tiers = if fit == wire::Fit::DoesNotFit { Vec::new() } else { tiers::outcomes(statement, &checked, feed) };
    let compatibility = checked.evolution.level().map(compatibility_out).unwrap_or_default();
    let Evolution { breaks_backward, breaks_forward, narrowings, .. } = checked.evolution;
    let breaks = [(wire::Compatibility::Backward, breaks_backward), (wire::Compatibility::Forward, breaks_forward)];
    let incompatibilities = breaks.into_iter().flat_map(|(level, reasons)| {
        reasons.into_iter().map(move |why| wire::Incompatibility { breaks: level.into(), why })
    });
    wire::CheckedStatement {
        fit: fit.into(),
        why: why.into(),
        summary: Some(summary_out(&checked.summary)),
        tables: checked.tables.into_iter().map(checked_table_out).collect(),
        narrowings,
        compatibility: compatibility.into(),
        incompatibilities: incompatibilities.collect(),
        tiers,
    }
}

fn checked_table_out(CheckedTable { name, before, after }: CheckedTable) -> wire::CheckedTable {
    let [(state_before, before), (state_after, after)] = [before, after].map(|shape| match shape {
        TableShape::Gone => (wire::TableState::Gone.into(), None),
        TableShape::Unknown => (wire::TableState::Unknown.into(), None),
        TableShape::Known(view) => (wire::TableState::Known.into(), Some(schema_out(*view))),
    });
    wire::CheckedTable { table: table_out(name), state_before, state_after, before, after }
}
