//! `ddlgate schema import`.

use std::{
    collections::HashMap,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use ddlgate_agents::dump::{self, Dump, Kind};
use ddlgate_client::{
    Client, Statement,
    proto::{GetStatusResponse, TableState},
};
use serde_json::json;

use crate::{
    Result,
    output::Report,
    positions::{self, Positions},
};

/// A large import keeps the coordinator busy for longer than an operator's other calls may take.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// Where the tables were as the dump has them [default: the dump's GTID position, else the stable watermark]
    #[arg(long)]
    position: Option<String>,
    /// The database of a dump that has no USE statement [default: the one in its header]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Why, for the audit log [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only check that the coordinator would take it
    #[arg(long)]
    dry_run: bool,
    /// The output of mysqldump --no-data or the like, plain or gzipped, or - for standard input
    file: PathBuf,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let dump = read(&args, &status).map_err(|error| format!("cannot import {:?}: {error}", args.file))?;
    if let Some(name) =
        args.database.as_ref().filter(|name| !dump.definitions.iter().any(|one| one.name.database == **name))
    {
        return Err(
            format!("the dump names its own databases, and {name:?} is none of them; leave out --database").into()
        );
    }
    let (position, chosen_by) = choose_position(&args, &dump, &status)?;
    let statements: Vec<Statement> = dump.definitions.iter().map(|one| one.statement.clone()).collect();
    let client = client.clone().with_patience(PATIENCE);
    let reason = args.reason.clone().unwrap_or_else(|| format!("import of {}", args.file.display()));
    let repair = if args.dry_run { client.preview_repair(&args.feed) } else { client.repair(&args.feed, &reason) };
    repair.set_schema(position, &statements).await?;

    let count = |kind| dump.definitions.iter().filter(|one| one.kind == kind).count();
    let counts = [("database", Kind::Database), ("table", Kind::Table), ("view", Kind::View)]
        .map(|(noun, kind)| (noun, count(kind)));
    let listed = counts.iter().filter(|(_, count)| *count > 0);
    let listed: Vec<String> =
        listed.map(|(noun, count)| format!("{count} {noun}{}", if *count == 1 { "" } else { "s" })).collect();
    let shown = Positions::of(&status).show(position, "");
    let verb = if args.dry_run { "would import" } else { "imported" };
    let mut lines = vec![format!("{verb} {} at {shown}, {chosen_by}", listed.join(", "))];

    let stable = client.status(&args.feed).await?.stable_watermark;
    let is_stable = position <= stable && !args.dry_run;
    let unknown =
        if is_stable { unknown_tables(&client, &args.feed, &status, &dump, position).await? } else { Vec::new() };
    lines.extend(unknown.iter().map(|(database, table, why)| format!("{database}.{table} is unknown: {why}")));
    if position > stable {
        lines.push(format!("it takes effect when the stable watermark, now at {stable}, gets there; `ddlgate schema show` then lists any unknown tables"));
    }
    let unknown =
        unknown.iter().map(|(database, table, why)| json!({"database": database, "table": table, "why": why}));
    let json = json!({
        "feed": args.feed,
        "position": position.to_string(),
        "in_effect": is_stable,
        "databases": counts[0].1,
        "tables": counts[1].1,
        "views": counts[2].1,
        "unknown": unknown.collect::<Vec<_>>(),
    });
    Ok(Report { lines, json })
}

fn read(args: &Args, status: &GetStatusResponse) -> std::result::Result<Dump, dump::Error> {
    let input: Box<dyn io::Read> =
        if args.file == Path::new("-") { Box::new(io::stdin().lock()) } else { Box::new(File::open(&args.file)?) };
    dump::read(input, status.dialect(), args.database.as_deref())
}

fn choose_position(args: &Args, dump: &Dump, status: &GetStatusResponse) -> Result<(u64, &'static str)> {
    let own: Vec<&String> = dump.positions.iter().collect();
    let (position, chosen_by) = match (&args.position, own.as_slice()) {
        (Some(text), _) => (positions::parse(status.dialect(), text)?, "as --position says"),
        (None, [text]) => {
            let position = positions::parse(status.dialect(), text);
            (
                position.map_err(|error| format!("the dump's own position will not do: {error} with --position"))?,
                "the dump's own position",
            )
        }
        (None, []) => (status.stable_watermark, "the stable watermark"),
        (None, _) => {
            return Err("the file joins dumps of several positions; import them one by one, or give --position".into());
        }
    };
    match position {
        // The coordinator would take it for the stable watermark.
        0 if status.stable_watermark > 0 || args.position.is_some() => {
            Err("positions begin at 1; give --position 1 for the tables that predate the whole log".into())
        }
        0 => {
            Err("the feed has not begun, and the dump has no position; give --position, or start the producer first"
                .into())
        }
        _ => Ok((position, chosen_by)),
    }
}

/// Each with its database, and why.
async fn unknown_tables(
    client: &Client,
    feed: &str,
    status: &GetStatusResponse,
    dump: &Dump,
    position: u64,
) -> Result<Vec<(String, String, String)>> {
    let versions = client.tables(feed, "", position).await?.into_iter();
    let unknown = versions.filter(|version| version.state() == TableState::Unknown);
    let mut why: HashMap<_, _> = unknown
        .filter_map(|version| Some((version.table?, version.why_unknown)))
        .map(|(table, why)| ((table.database, table.name), why))
        .collect();
    let fold = |name: &String| if status.ignore_name_case { name.to_lowercase() } else { name.clone() };
    let names = dump.definitions.iter().map(|one| &one.name);
    Ok(names
        .filter_map(|table| {
            Some((table.database.clone(), table.name.clone(), why.remove(&(fold(&table.database), fold(&table.name)))?))
        })
        .collect())
}
