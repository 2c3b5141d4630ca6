//! `ddlgate exec` and `ddlgate locks`.

use std::{env, time::Duration};

use ddlgate_agents::exec::{self, Outcome, Progress};
use ddlgate_client::{Client, proto::Lock};
use serde_json::{Value, json};

use crate::{
    Result,
    login::{Hosts, Login},
    output::{self, Report, preview, printable},
    schema::version_json,
    signals,
};

/// A restart of the coordinator must not cost a place in the queue, or the record that the statement ran.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The feed whose lock it takes
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// Where it runs, as mysql://USER@HOST:PORT[/DATABASE]
    #[arg(long, env = "DDLGATE_SERVER", hide_env_values = true, value_name = "URL")]
    server: String,
    /// The database of unqualified names [default: the URL's]
    #[arg(long, value_name = "DB")]
    database: Option<String>,
    /// Give a retry the same id, and the statement does not run twice [default: random]
    #[arg(long, value_name = "ID")]
    request_id: Option<String>,
    /// Give up after waiting this long for the feed's lock or for a table, or once another connection has waited this
    /// long behind the statement [default: wait for ever]
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u32>,
    /// After the statement has run, follow it until every tier has it
    #[arg(long)]
    wait: bool,
    /// Stop following it after this time, and fail [default: follow it for ever]
    #[arg(long, requires = "wait", value_name = "SECONDS")]
    wait_timeout: Option<u32>,
    /// Run it although the server is a replica, it does not fit the catalog, or a tier would break
    #[arg(long)]
    force: bool,
    /// In the check, also compare its tables on each replica, with the login of --server
    #[arg(long)]
    compare_replicas: bool,
    #[command(flatten)]
    hosts: Hosts,
    #[command(flatten)]
    login: Login,
    /// One DDL statement
    #[arg(allow_hyphen_values = true)]
    sql: String,
}

pub async fn run(client: Client, args: Args) -> Result<Report> {
    let stop = signals::stop()?;
    let mut options = exec::Options::new(args.feed, args.login.database(&args.server)?, args.sql);
    options.database = args.database;
    options.request_id = args.request_id.unwrap_or(options.request_id);
    options.holder = format!("{} (process {})", env::var("USER").unwrap_or("ddlgate exec".into()), std::process::id());
    options.patience = args.timeout.map(|seconds| Duration::from_secs(seconds.into()));
    options.wait =
        args.wait.then(|| args.wait_timeout.map_or(Duration::MAX, |seconds| Duration::from_secs(seconds.into())));
    options.replicas = args.compare_replicas.then(|| args.hosts.reach(&options.server));
    options.force = args.force;
    // A mistyped address or feed fails at once.
    client.locks(&options.feed).await?;

    let outcome = exec::run(&client.with_patience(PATIENCE), &options, tell, stop).await?;
    let request_id = &options.request_id;
    let (line, grant) = match outcome {
        Outcome::Ran(grant) => (if args.wait { "Done, in every tier." } else { "Done." }.into(), Some(grant)),
        _ => (format!("Request {request_id} has run before, and was not run again."), None),
    };
    let tables = Value::from_iter(grant.iter().flat_map(|grant| &grant.tables).map(version_json));
    Ok(Report {
        lines: vec![line],
        json: json!({ "request_id": request_id, "ran": grant.is_some(), "tables": tables }),
    })
}

fn tell(progress: Progress) {
    let line = match progress {
        Progress::Queued(queued) => {
            let Some(first) = queued.ahead.first() else { return };
            let count = format!("{}{}", queued.ahead.len(), if queued.truncated { " or more" } else { "" });
            format!("waiting behind {count}; first is {}: {}", first.holder, preview(&first.sql))
        }
        Progress::Warning(text) => format!("warning: {text}"),
        Progress::Blocked(lock) => format!("waiting for {lock}"),
        Progress::Awaited { what, cause } => format!("waiting for {what}. {cause}"),
        Progress::Reached { tier } => format!("tier {tier} has it"),
        _ => "warning: the lock is lost, since the coordinator was out of reach; the statement goes on".into(),
    };
    eprintln!("{}", printable(&line));
}

#[derive(clap::Args)]
pub struct ListArgs {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
}

pub async fn list(client: &Client, args: ListArgs) -> Result<Report> {
    let locks = client.locks(&args.feed).await?;
    let state = |lock: &Lock| if lock.held { "held" } else { "waiting" }.to_owned();
    let rows = locks.iter().map(|lock| [state(lock), lock.holder.clone(), lock.request_id.clone(), preview(&lock.sql)]);
    let mut lines = vec![format!("DDL locks: {}", locks.len())];
    lines.extend(output::table(["STATE", "HOLDER", "REQUEST", "STATEMENT"], rows));
    let as_json = |lock: &Lock| json!({ "held": lock.held, "holder": lock.holder, "request_id": lock.request_id, "sql": lock.sql });
    Ok(Report { lines, json: json!({ "locks": Value::from_iter(locks.iter().map(as_json)) }) })
}
