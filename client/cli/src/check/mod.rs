//! `ddlgate check`: reads the statements, asks the coordinator, and sums its verdicts up.

mod input;
mod show;

use std::{path::PathBuf, process::ExitCode, time::Duration};

use ddlgate_agents::check::compare_replicas;
use ddlgate_client::{
    Client, Statement,
    proto::{CheckedStatement, Fit, TierAction},
};
use serde_json::{Value, json};

use crate::{
    Result,
    login::{Hosts, Login},
    output::Report,
};

/// Thousands of statements keep the coordinator busy for longer than an operator's other calls may take.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The feed on whose source the statements would run
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// The database of unqualified names, until a USE
    #[arg(long, value_name = "DB")]
    database: Option<String>,
    /// A migration, a folder of them, or - for standard input. Can be repeated
    #[arg(long, value_name = "PATH", num_args = 1..)]
    file: Vec<PathBuf>,
    /// Leave out the files of a folder up to this version, which have run already
    #[arg(long, conflicts_with = "sql", value_name = "VERSION")]
    after: Option<String>,
    /// Fail also if a statement cannot be judged
    #[arg(long)]
    strict: bool,
    /// Compare the statements' tables on each replica now, with the login of this server, as mysql://USER@HOST:PORT
    #[arg(long, value_name = "URL")]
    server: Option<String>,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    login: Login,
    /// One or more statements
    #[arg(required_unless_present = "file", conflicts_with = "file", allow_hyphen_values = true)]
    sql: Option<String>,
}

pub async fn run(client: Client, args: Args, as_json: bool) -> Result<ExitCode> {
    let (status, reports) = (client.status(&args.feed).await?, client.conditions(&args.feed, None).await?);
    let source = reports.servers.iter().find(|one| one.tier.is_empty()).and_then(|one| one.server.as_ref());
    let sql_mode = source.and_then(|source| source.variables.get("sql_mode")).map_or("", String::as_str);
    let input::Input { ddls, mut warnings } = input::read(&args, status.dialect(), sql_mode)?;

    let client = client.with_patience(PATIENCE);
    let statements: Vec<Statement> = ddls.iter().map(|ddl| ddl.statement.clone()).collect();
    let mut reply = client.check_ddl(&args.feed, &statements).await?;
    if let Some(url) = &args.server {
        let reach = args.hosts.reach(&args.login.database(url)?);
        warnings.extend(compare_replicas(&client, &args.feed, &reach, &mut reply.statements).await?);
    }

    let count = |holds: &dyn Fn(&CheckedStatement) -> bool| reply.statements.iter().filter(|one| holds(one)).count();
    let [fitting, unfitting, unjudged] =
        [Fit::Fits, Fit::DoesNotFit, Fit::CannotBeJudged].map(|fit| count(&|one| one.fit() == fit));
    let [held, waiting, breaking] = [TierAction::Hold, TierAction::Wait, TierAction::Break]
        .map(|action| count(&|one| one.tiers.iter().any(|it| it.action() == action)));
    let passes = unfitting + breaking == 0 && !(args.strict && unjudged > 0);

    let (mut lines, mut all) = (Vec::new(), Vec::new());
    for (ddl, checked) in ddls.iter().zip(&reply.statements) {
        let shown = show::statement(ddl, checked);
        lines.extend(shown.lines.into_iter().chain([String::new()]));
        all.push(shown.json);
    }
    lines.extend(warnings.iter().map(|warning| format!("warning: {warning}")));
    let counts = [
        (fitting, ["fits", "fit"]),
        (unfitting, ["does not fit", "do not fit"]),
        (unjudged, ["cannot be judged"; 2]),
        (held, ["would be held for approval"; 2]),
        (waiting, ["would hold a shard"; 2]),
        (breaking, ["would break a tier"; 2]),
    ];
    let counts = counts.iter().filter(|(n, _)| *n > 0).map(|(n, words)| format!("{n} {}", words[usize::from(*n > 1)]));
    lines.push(match ddls.len() {
        0 => "There is no DDL to check.".into(),
        n => format!("{n} DDL{}: {}.", if n == 1 { "" } else { "s" }, Vec::from_iter(counts).join(", ")),
    });
    let json = json!({
        "feed": args.feed,
        "position": reply.stable_watermark.to_string(),
        "ok": passes,
        "statements": Value::from(all),
        "warnings": warnings,
    });
    Report { lines, json }.print(as_json)?;
    Ok(if passes { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
