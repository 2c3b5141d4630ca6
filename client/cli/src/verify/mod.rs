//! `ddlgate verify`.

mod rows;

use std::{process::ExitCode, time::Duration};

use ddlgate_agents::verify::{self, Omission, Problem, TierReport};
use ddlgate_client::{Client, Table};
use ddlgate_mysql::Database;
use serde_json::{Value, json};

use crate::{
    Result,
    login::{Hosts, Login},
    output::Report,
};

const FILTERED_NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Args {
    /// The feed whose catalog or tier to compare
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The feed's primary or any of its replicas, or with --rows the tier's server, as mysql://USER@HOST:PORT
    #[arg(long, visible_alias = "target", env = "DDLGATE_SERVER", hide_env_values = true, value_name = "URL")]
    server: String,
    /// Compare only this database. Can be repeated [default: all but the server's own]
    #[arg(long, value_name = "NAME")]
    database: Vec<String>,
    /// How long to wait for the feed or the tier to reach a position, and for a table that DDLs keep busy
    #[arg(long, value_name = "SECONDS", default_value_t = 30)]
    timeout: u32,
    /// Also compare each replica that the feed has as a tier, with the login of --server
    #[arg(long, conflicts_with = "rows")]
    all_tiers: bool,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    login: Login,
    #[command(flatten)]
    rows: rows::Args,
}

pub async fn run(client: &Client, args: Args, as_json: bool) -> Result<ExitCode> {
    if args.rows.rows {
        return rows::run(client, args, as_json).await;
    }
    let mut options = verify::Options::new(&args.feed, args.login.database(&args.server)?);
    (options.databases, options.patience) = (args.database, Duration::from_secs(args.timeout.into()));
    let reach = args.hosts.reach(&options.server);
    options.source = match &args.rows.source {
        Some(url) => Some(args.login.database(url)?),
        None => reach.server_of(&client.conditions(&args.feed, None).await?, "").ok(),
    };
    let report = verify::run(client, &options).await?;
    if let Some(grant) = report.grant_needed.filter(|_| report.matching_tables + report.findings.len() == 0) {
        return Err(
            format!("nothing was compared: the catalog is empty, and the user may see no table; run {grant}").into()
        );
    }
    let (mut shown, mut is_sound) = (show(&args.feed, &options.server, &report), report.findings.is_empty());
    if args.all_tiers {
        let mut tiers = Vec::new();
        for (tier, outcome) in verify::run_on_tiers(client, &options, &reach).await? {
            let (Report { lines, mut json }, is_tier_sound) = show_tier(&args.feed, outcome);
            shown.lines.extend(lines.iter().map(|line| format!("tier {tier}: {line}")));
            json["tier"] = tier.into();
            tiers.push(json);
            is_sound &= is_tier_sound;
        }
        shown.json["tiers"] = tiers.into();
    }
    shown.print(as_json)?;
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Also says whether it leaves the status 0.
fn show_tier(feed: &str, outcome: TierReport) -> (Report, bool) {
    let (why, is_sound) = match outcome {
        TierReport::Compared(server, report) => return (show(feed, &server, &report), report.findings.is_empty()),
        TierReport::Failed(why) => (why, false),
        TierReport::Gated => ("it is no replica; `ddlgate verify --rows` compares a copy".into(), true),
    };
    (
        Report { lines: vec![format!("not compared: {why}")], json: json!({ "skipped": why, "failed": !is_sound }) },
        is_sound,
    )
}

fn show(feed: &str, server: &Database, report: &verify::Report) -> Report {
    let mut lines: Vec<String> = report.findings.iter().flat_map(|(table, problem)| describe(table, problem)).collect();
    lines.extend(report.omissions.iter().map(|Omission { table, what, .. }| match table {
        Some(table) => format!("{}.{}: not compared: {what}", table.database, table.name),
        None => format!("not compared: {what}"),
    }));
    let filtered = Vec::from_iter(report.filtered.iter().map(Table::to_string));
    if !filtered.is_empty() {
        let (named, others) = filtered.split_at(filtered.len().min(FILTERED_NAMED));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        lines.push(format!("not compared, since a replication filter leaves them out: {}{others}", named.join(", ")));
    }
    if let Some(grant) = report.grant_needed {
        lines.push(format!(
            "warning: the user's privileges may hide tables that only the server has; {grant} shows all"
        ));
    }
    let position = report.at.position();
    let tally = tally(report.matching_tables, report.findings.len(), "the catalog");
    let caveat = if report.omissions.is_empty() { "" } else { ", as far as could be compared" };
    lines.push(format!("{server} at {position} ({}): {tally}{caveat}", report.at));
    let omissions = report.omissions.iter().map(|Omission { table, what, .. }| {
        let (database, name) = table.as_ref().map(|table| (&table.database, &table.name)).unzip();
        json!({ "database": database, "table": name, "message": what })
    });
    let filtered = report.filtered.iter().map(|table| json!({ "database": table.database, "table": table.name }));
    let json = json!({
        "feed": feed,
        "server": server.to_string(),
        "position": position.to_string(),
        "source_position": report.at.to_string(),
        "matching_tables": report.matching_tables,
        "matching_views": report.matching_views,
        "privileges_may_hide_tables": report.grant_needed.is_some(),
        "findings": report.findings.iter().map(|(table, problem)| to_json(table, problem)).collect::<Vec<_>>(),
        "not_compared": Value::from_iter(omissions),
        "filtered": Value::from_iter(filtered),
    });
    Report { lines, json }
}

fn tally(matching: usize, failing: usize, original: &str) -> String {
    let tables = match matching {
        1 => "1 table matches".into(),
        _ => format!("{matching} tables match"),
    };
    let others = match failing {
        0 => String::new(),
        1 => ", and 1 does not".into(),
        _ => format!(", and {failing} do not"),
    };
    format!("{tables} {original}{others}")
}

/// Its name for scripts, and a sentence.
fn explain(problem: &Problem) -> (&'static str, String) {
    match problem {
        Problem::Differs(_) => ("differs", "differs".into()),
        Problem::Missing => ("missing", "missing: the catalog has it, and the server does not".into()),
        Problem::Extra => ("extra", "extra: the server has it, and the catalog does not".into()),
        Problem::Unknown(why) => ("unknown", format!("unknown to the catalog ({why}); use `ddlgate schema import`")),
        Problem::Hidden => ("hidden", "hidden by the user's privileges; grant it REFERENCES on the table".into()),
        Problem::Unreadable(message) => ("unreadable", format!("unreadable on the server: {message}")),
        _ => ("busy", "not compared: it was locked or changing at every reading; try again, or raise --timeout".into()),
    }
}

fn describe(Table { database, name }: &Table, problem: &Problem) -> Vec<String> {
    match problem {
        Problem::Differs(differences) => differences.iter().map(|one| format!("{database}.{name}: {one}")).collect(),
        _ => vec![format!("{database}.{name}: {}", explain(problem).1)],
    }
}

fn to_json(table: &Table, problem: &Problem) -> Value {
    let differences = if let Problem::Differs(differences) = problem { differences.as_slice() } else { &[] };
    let differences = differences.iter().map(
        |one| json!({"aspect": one.aspect.name(), "subject": one.subject, "catalog": one.catalog, "server": one.server}),
    );
    let (kind, message) = explain(problem);
    json!({
        "database": table.database,
        "table": table.name,
        "problem": kind,
        "message": message,
        "differences": differences.collect::<Vec<_>>(),
    })
}
