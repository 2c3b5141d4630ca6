//! `ddlgate init`: writes a feed into the file of `ddlgate run`, and says what its servers lack.

use std::{
    fs,
    io::Write,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use clap::builder::NonEmptyStringValueParser;
use ddlgate_agents::{
    doctor,
    fleet::{self, HostPattern, MissingGrant, Obstacle, Reach, Survey},
    producer::StartAt,
    shell,
};
use ddlgate_mysql::Database;
use serde_json::{Value, json};

use crate::{
    OPERATOR_PATIENCE, Result,
    config::{self, Access, Config, Process, Work},
    connect::Connect,
    login::{Login, urls_in},
    output::Report,
};

const A_DAY: i64 = 86_400;

// The URLs are plain strings here, since clap would print a value that it cannot parse, password and all.
#[derive(clap::Args)]
pub struct Args {
    /// The new feed's name
    #[arg(long, env = "DDLGATE_FEED", value_parser = NonEmptyStringValueParser::new())]
    feed: String,
    /// The file to write. If it exists, the feed is added at its end
    #[arg(long, env = "DDLGATE_CONFIG", value_name = "FILE")]
    config: PathBuf,
    /// The primary, as mysql://USER@HOST:PORT, and then any servers that may be promoted in its place
    #[arg(value_name = "URL", required = true)]
    source: Vec<String>,
    /// Where the feed begins, as for `agent binlog` [default: now]
    #[arg(long, value_name = "now|earliest|POSITION", value_parser = |text: &str| text.parse::<StartAt>().map(|_| text.to_owned()))]
    from: Option<String>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    login: Login,
}

pub async fn run(connect: Connect, args: Args) -> Result<Report> {
    let path = &args.config;
    let before = if path.exists() { config::read(path)? } else { String::new() };
    if config::feeds_in(path, &before)?.contains(&args.feed) {
        return Err(format!(
            "{} has a feed {:?} already; edit it there, or give another --feed",
            path.display(),
            args.feed
        )
        .into());
    }
    let addition = addition_to(&before, &connect, &args)?;
    // What is checked below is the file as `run` will read it.
    let no_flags = Process { http_listen: None, login: Login::default() };
    let Config { connect, agents, .. } = Config::parse(path, &(before + &addition), &connect, &no_flags)?;
    let reach = agents.iter().find_map(|agent| match &agent.work {
        Work::Discovery(discovery) if agent.feed == args.feed => Some(discovery.reach()),
        _ => None,
    });
    let reach = reach.ok_or("the feed did not come out as it was written; report this as a bug")??;
    let has_password = args
        .source
        .iter()
        .flat_map(|value| urls_in(value))
        .any(|url| Database::new(url, None).is_ok_and(|it| it.has_password()));
    let is_private = append(path, &addition, has_password)?;

    let survey = fleet::survey(&reach).await;
    let mut options = doctor::Options::default();
    (options.feed, options.sources) = (Some(args.feed.clone()), reach.sources.clone());
    options.replicas = survey.reached.values().map(|(address, _)| reach.replica_at(address)).collect();
    let findings = doctor::run(&connect.client()?.with_patience(OPERATOR_PATIENCE), &options).await;
    let Report { mut lines, mut json } = crate::doctor::report_on(&findings);

    let grants = missing_grants(&reach, &options.replicas, args.access.login.replica_user.is_none()).await;
    lines.extend(lines_on(&survey, &grants));
    lines.push(String::new());
    if has_password && !is_private {
        lines.push("warning: the file now has a password, and every user may read it; use chmod o-r".into());
    }
    let file = shell::word(&path.display().to_string());
    lines.push(format!("Feed {} is in {file}. Start it with: ddlgate run --config {file}", args.feed));
    json["config"] = path.display().to_string().into();
    json["replicas"] = replicas_json(&survey);
    json["missing_grants"] = grants.iter().map(|one| json!({ "server": one.server, "sql": one.statement })).collect();
    Ok(Report { lines, json })
}

/// The feed's table, and before it in a new file the way to the coordinator.
fn addition_to(before: &str, connect: &Connect, args: &Args) -> Result<String> {
    let line = |key: &str, value: toml::Value| format!("{key} = {value}\n");
    let mut text = String::new();
    if before.trim().is_empty() {
        text += "# `ddlgate run --config` reads this file, and reads it again at SIGHUP. With --check it only looks for mistakes.\n";
        text.extend(connect.given().into_iter().map(|(key, value)| line(key, value.into())));
    } else if !before.ends_with('\n') {
        text += "\n";
    }
    let header = toml::Table::from_iter([(args.feed.clone(), toml::Table::new().into())]).to_string();
    text += &format!("\n[feed.{}\n", header.trim().strip_prefix('[').unwrap_or_default());
    text +=
        &line("source", if let [only] = &args.source[..] { only.as_str().into() } else { args.source.clone().into() });

    let absolute = |file: &Option<PathBuf>| -> Result<_> {
        Ok(file.as_ref().map(std::path::absolute).transpose()?.map(|file| file.display().to_string()))
    };
    let optional = [
        ("from", args.from.clone()),
        ("password-file", absolute(&args.login.password_file)?),
        ("replica-user", args.access.login.replica_user.clone()),
        ("replica-password-file", absolute(&args.access.login.replica_password_file)?),
    ];
    text.extend(optional.into_iter().filter_map(|(key, value)| Some(line(key, value?.into()))));

    let (first, others) = args.login.databases(&args.source)?;
    let own = [first].into_iter().chain(others).filter_map(|source| source.host().parse::<HostPattern>().ok());
    let mut allowed = Vec::new();
    for host in own.chain(args.access.allow_host.iter().cloned()).map(|host| host.to_string()) {
        if !allowed.contains(&host) {
            allowed.push(host);
        }
    }
    text += "# Replicas are connected to only at these hosts. Each is a name, an address, *.DOMAIN or a network.\n";
    text += &line("allow-host", allowed.into());
    text += "# In seconds: how often each server's tables are compared with the catalog.\n";
    Ok(text + &line("verify-every", A_DAY.into()))
}

/// Returns whether other users are kept from reading the file.
fn append(path: &Path, text: &str, has_password: bool) -> Result<bool> {
    if fs::read(path).is_ok_and(|bytes| str::from_utf8(&bytes).is_err()) {
        return Err(format!("nothing can be added to {path:?}, which is not in UTF-8; save it so").into());
    }
    let write = || {
        let mode = if has_password { 0o600 } else { 0o644 };
        let mut file = fs::OpenOptions::new().append(true).create(true).mode(mode).open(path)?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        std::io::Result::Ok(file.metadata()?.permissions().mode() & 0o004 == 0)
    };
    Ok(write()
        .map_err(|error| format!("cannot write {path:?}: {error}; check --config, and its folder's permissions"))?)
}

/// A server that does not answer is left out, since `doctor` has said so. With one user for all, the primary's statement
/// has the guards' privileges too, and replication takes it to the replicas.
async fn missing_grants(reach: &Reach, replicas: &[Database], is_one_user: bool) -> Vec<MissingGrant> {
    let sources = reach.sources.iter().map(|server| (server, true, is_one_user));
    let mut all = Vec::new();
    for (server, produces, guards) in sources.chain(replicas.iter().map(|server| (server, false, true))) {
        all.extend(fleet::missing_grants(server, produces, guards).await.ok().flatten());
    }
    all
}

fn lines_on(survey: &Survey, grants: &[MissingGrant]) -> Vec<String> {
    let reached = survey.reached.iter().map(|(id, (address, _))| format!("{address}, server id {id}"));
    let unreached = survey.unreached.iter().map(|(id, one)| {
        format!("{}, server id {id}, below {}: {}. {}.", one.place(), one.below, one.obstacle, one.obstacle.cure())
    });
    let unlisted = survey.unlisted.iter().map(|(server, error)| format!("{server}: {error}"));
    let grants = grants.iter().map(|one| format!("{}  -- on {}", one.statement, one.server));
    let parts: [(_, Vec<String>); 4] = [
        ("Replicas that were found:", reached.collect()),
        ("Replicas that were seen, and get no guard:", unreached.collect()),
        ("Servers that did not list their replicas:", unlisted.collect()),
        ("Missing grants:", grants.collect()),
    ];
    let mut lines = Vec::new();
    for (heading, items) in parts.into_iter().filter(|(_, items)| !items.is_empty()) {
        lines.extend([String::new(), heading.into()]);
        lines.extend(items.iter().map(|item| format!("  {item}")));
    }
    lines
}

fn replicas_json(survey: &Survey) -> Value {
    let reached = survey.reached.iter().map(|(id, (address, _))| {
        json!({ "server_id": id, "address": address.to_string(), "allowed": true, "problem": null })
    });
    let unreached = survey.unreached.iter().map(|(id, one)| {
        let allowed = !matches!(one.obstacle, Obstacle::NotAllowed | Obstacle::NoHost | Obstacle::NoPort);
        json!({ "server_id": id, "address": one.place(), "allowed": allowed, "problem": one.obstacle.to_string() })
    });
    reached.chain(unreached).collect()
}
