//! The `ddlgate` command: operator verbs, and the agents.

mod admin;
mod agent;
mod apply;
mod backup;
mod bar;
mod binlog;
mod check;
mod cluster;
mod conditions;
mod config;
mod connect;
mod doctor;
mod exec;
mod exit;
mod explain;
mod group;
mod init;
mod job;
mod kafka;
mod keys;
mod login;
mod logs;
mod output;
mod pipeline;
mod positions;
mod publish;
mod repair;
mod replica;
mod run;
mod schema;
mod signals;
mod status;
mod storage;
mod tail;
mod verify;
mod watch;

use std::{error::Error, io::Write, process::ExitCode, time::Duration};

use clap::{CommandFactory, Parser, Subcommand};

use crate::output::printable;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Long enough for a coordinator to restart, and short enough for a person who mistyped its address.
const OPERATOR_PATIENCE: Duration = Duration::from_secs(2);

/// Operate a ddlgate coordinator, and run its agents.
///
/// Wherever a position is asked for, give the feed's number or the source's own form: a MariaDB GTID position such as
/// 0-1-12, a MySQL GTID set, or FILE:OFFSET.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    connect: connect::Connect,

    /// Print JSON for scripts. Positions are strings, since they pass 2^53. An agent logs as JSON
    #[arg(long, global = true, display_order = 101)]
    json: bool,

    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show watermarks, tiers and their lag, what holds them up, open ALTERs and owed aborts
    Status(status::Args),
    /// Say why a tier or a key waits, down to the root cause, and what would end the wait
    Explain(explain::Args),
    /// Check servers' settings and grants before the first run
    Doctor(doctor::Args),
    /// Look at the schemas of tables, and import them
    #[command(subcommand)]
    Schema(schema::Verb),
    /// Compare the catalog with a live server, or a tier's rows with the source's, and fail on any difference
    Verify(verify::Args),
    /// Say what DDLs or migrations would do to the catalog and to each tier, and fail if one would do harm
    Check(check::Args),
    /// Check one DDL and run it on the primary, once no conflicting one holds or awaits the feed's lock
    Exec(exec::Args),
    /// List the DDL locks that are held or awaited
    Locks(exec::ListArgs),
    /// Create, rewind, compact and delete feeds
    #[command(subcommand)]
    Feed(admin::FeedVerb),
    /// Create, reset and delete tiers, and set their policy
    #[command(subcommand)]
    Tier(admin::TierVerb),
    /// Create and show groups, which merge shards into one table, and settle their holds
    #[command(subcommand)]
    Group(group::Verb),
    /// Add and retire producers, and let one pass an event
    #[command(subcommand)]
    Producer(repair::agents::ProducerVerb),
    /// Add and retire a tier's consumers
    #[command(subcommand)]
    Consumer(repair::agents::ConsumerVerb),
    /// List DDLs, or those around a transaction; skip, replace or approve one for a tier; name the tables of one that was not understood
    #[command(subcommand)]
    Ddl(repair::ddl::Verb),
    /// Take pending rows, a file, a start or an abort for done
    Dismiss(repair::waits::DismissArgs),
    /// Orphan one open ALTER, so that every tier aborts it
    AbortAlter(repair::waits::AbortArgs),
    /// List a feed's repairs: who made them, when and why
    Audit(repair::audit::Args),
    /// Show, add and remove the nodes of a cluster
    #[command(subcommand)]
    Cluster(cluster::Verb),
    /// Write a consistent backup of a running coordinator
    Backup(backup::Args),
    /// Orphan the ALTERs that a server had open when it crashed, so that every tier aborts them
    ReportCrash(admin::CrashArgs),
    /// Print the row changes and DDLs of a MariaDB or MySQL server as lines of JSON, with the columns of their moment
    Tail(tail::Args),
    /// Write a feed into the file for `ddlgate run`, and check its servers and grants
    Init(init::Args),
    /// Run all the agents of a file, and a guard for each replica that is found, until it is stopped
    Run(run::Args),
    /// Run an agent until it is stopped
    Agent(agent::Args),
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
}

/// Rows are allocated on one thread and freed on another, which glibc's allocator does slowly.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    // The allocator asks for huge pages. Clearing those takes longer than a short run, and holds some 10 MiB a thread.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    let cli = Cli::parse();
    let is_agent = matches!(cli.verb, Verb::Tail(_));
    let mut runtime = match &cli.verb {
        Verb::Agent(args) if args.wants_threads() => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    match runtime.enable_all().build().map_err(Into::into).and_then(|runtime| runtime.block_on(run(cli))) {
        Ok(code) => code,
        Err(error) => {
            eprintln!("error: {}", printable(&error.to_string()));
            if is_agent { exit::of_agent(&*error) } else { ExitCode::FAILURE }
        }
    }
}

async fn run(cli: Cli) -> Result<ExitCode> {
    let client = cli.connect.clone().client()?.with_patience(OPERATOR_PATIENCE);
    let report = match cli.verb {
        Verb::Agent(args) => return Ok(agent::run(client, args, cli.json).await),
        Verb::Run(args) => return run::run(cli.connect, args, cli.json).await,
        Verb::Init(args) => init::run(cli.connect, args).await?,
        Verb::Completions { shell } => return print_completions(shell),
        Verb::Doctor(args) => return doctor::run(&client, args, cli.json).await,
        Verb::Verify(args) => return verify::run(&client, args, cli.json).await,
        Verb::Check(args) => return check::run(client, args, cli.json).await,
        Verb::Tail(args) => return tail::run(client, args, cli.json).await,
        Verb::Status(args) if args.watch => return watch::run(client, args.feed, cli.json).await,
        Verb::Status(args) => return status::run(&client, args, cli.json).await,
        Verb::Explain(args) => explain::run(&client, args).await?,
        Verb::Schema(verb) => schema::run(&client, verb).await?,
        Verb::Exec(args) => exec::run(client, args).await?,
        Verb::Locks(args) => exec::list(&client, args).await?,
        Verb::Feed(verb) => admin::feed(&client, verb).await?,
        Verb::Tier(verb) => admin::tier(&client, verb).await?,
        Verb::Group(verb) => group::run(&client, verb).await?,
        Verb::Producer(verb) => repair::agents::producer(&client, verb).await?,
        Verb::Consumer(verb) => repair::agents::consumer(&client, verb).await?,
        Verb::Ddl(verb) => repair::ddl::run(&client, verb).await?,
        Verb::Dismiss(args) => repair::waits::dismiss(&client, args).await?,
        Verb::AbortAlter(args) => repair::waits::abort_alter(&client, args).await?,
        Verb::Audit(args) => repair::audit::run(&client, args).await?,
        Verb::Cluster(verb) => cluster::run(&client, verb).await?,
        Verb::Backup(args) => return backup::run(&client, args, cli.json).await,
        Verb::ReportCrash(args) => admin::report_crash(&client, args).await?,
    };
    report.print(cli.json)?;
    Ok(ExitCode::SUCCESS)
}

fn print_completions(shell: clap_complete::Shell) -> Result<ExitCode> {
    // The generator would panic at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "ddlgate", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(ExitCode::SUCCESS)
}
