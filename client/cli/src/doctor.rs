//! `ddlgate doctor`.

use std::process::ExitCode;

use clap::ArgGroup;
use ddlgate_agents::doctor::{self, Finding, Level};
use ddlgate_client::Client;
use serde_json::{Value, json};

use crate::{Result, login::Login, output::Report};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("servers").args(["source", "replica"]).multiple(true).required(true))]
pub struct Args {
    /// A source, as the producer would get it: mysql://USER@HOST:PORT. Can be repeated
    #[arg(long, visible_alias = "server", env = "DDLGATE_SOURCE", hide_env_values = true, value_name = "URL")]
    source: Vec<String>,
    /// A replica, as its guard would get it. Can be repeated
    #[arg(long, env = "DDLGATE_REPLICA", hide_env_values = true, value_name = "URL")]
    replica: Vec<String>,
    /// The replicas' connection that brings the feed [default: their only one]
    #[arg(long, env = "DDLGATE_CONNECTION", value_name = "NAME")]
    connection: Option<String>,
    /// Check the coordinator too, and whether the servers fit this feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: Option<String>,
    #[command(flatten)]
    login: Login,
}

pub async fn run(client: &Client, args: Args, as_json: bool) -> Result<ExitCode> {
    let mut options = doctor::Options::default();
    let all = |urls: &[String]| match urls {
        [] => Ok(Vec::new()),
        _ => args.login.databases(urls).map(|(first, others)| [vec![first], others].concat()),
    };
    (options.sources, options.replicas) = (all(&args.source)?, all(&args.replica)?);
    (options.feed, options.connection) = (args.feed, args.connection);
    let findings = doctor::run(client, &options).await;
    report_on(&findings).print(as_json)?;
    Ok(if findings.iter().any(|one| one.level == Level::Failure) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

pub fn report_on(findings: &[Finding]) -> Report {
    let mut lines = Vec::new();
    let width = findings.iter().map(|one| one.check.len()).max().unwrap_or_default();
    for of_one in findings.chunk_by(|one, next| one.subject == next.subject) {
        lines.push(of_one[0].subject.clone());
        lines.extend(of_one.iter().map(|one| format!("  {:8} {:width$} {}", word_for(one), one.check, one.message)));
    }
    let count = |level| findings.iter().filter(|one| one.level == level).count();
    let (failures, warnings) = (count(Level::Failure), count(Level::Warning));
    lines.extend([String::new(), format!("Failures: {failures}. Warnings: {warnings}.")]);
    let findings = findings.iter().map(
        |one| json!({ "subject": one.subject, "check": one.check, "level": word_for(one), "message": one.message }),
    );
    let json = json!({ "failures": failures, "warnings": warnings, "findings": Value::from_iter(findings) });
    Report { lines, json }
}

fn word_for(finding: &Finding) -> &'static str {
    match finding.level {
        Level::Fine => "ok",
        Level::Failure => "FAILURE",
        _ => "warning",
    }
}
