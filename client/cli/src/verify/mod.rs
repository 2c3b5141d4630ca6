//! `ddlgate verify`.

mod rows;

use std::{process::ExitCode, time::Duration};

use ddlgate_agents::verify::{self, Problem};
use ddlgate_client::{Client, Table};
use serde_json::{Value, json};

use crate::{Result, login::Login, output::Report};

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
    let report = verify::run(client, &options).await?;
    let (position, matching, failing) = (report.at.position(), report.matching_tables, report.findings.len());

    if let Some(grant) = report.grant_needed.filter(|_| matching + failing == 0) {
        return Err(
            format!("nothing was compared: the catalog is empty, and the user may see no table; run {grant}").into()
        );
    }
    let mut lines: Vec<String> = report.findings.iter().flat_map(|(table, problem)| describe(table, problem)).collect();
    if let Some(grant) = report.grant_needed {
        lines.push(format!(
            "warning: the user's privileges may hide tables that only the server has; {grant} shows all"
        ));
    }
    lines.push(format!(
        "{} at {position} ({}): {}",
        options.server,
        report.at,
        tally(matching, failing, "the catalog")
    ));
    let json = json!({
        "feed": args.feed,
        "server": options.server.to_string(),
        "position": position.to_string(),
        "source_position": report.at.to_string(),
        "matching_tables": matching,
        "privileges_may_hide_tables": report.grant_needed.is_some(),
        "findings": report.findings.iter().map(|(table, problem)| to_json(table, problem)).collect::<Vec<_>>(),
    });
    Report { lines, json }.print(as_json)?;
    Ok(if failing == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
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
