//! `ddlgate schema import`.

use std::{
    collections::HashSet,
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use ddlgate_agents::dump::{self, Dump, Kind};
use ddlgate_client::{
    Client, Dialect, Statement,
    proto::{GetStatusResponse, TableState, TableVersion},
};
use serde_json::json;

use super::show::{name_of, table_of};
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
    /// Where the tables were as the dump has them [default: the dump's own position, else the stable watermark]
    #[arg(long, visible_alias = "at")]
    position: Option<String>,
    /// The database of a dump that has no USE statement [default: the one in its header]
    #[arg(long, value_name = "NAME")]
    database: Option<String>,
    /// Why, for the audit log [default: the file's name]
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Only print the statements, and check that the coordinator would take them
    #[arg(long)]
    dry_run: bool,
    /// The output of mysqldump --no-data or the like, the folder of MySQL Shell or mydumper, or - for standard input
    file: PathBuf,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let dump = read(&args, &status).map_err(|error| format!("cannot import {:?}: {error}", args.file))?;
    let is_in_dump = |name: &&String| dump.definitions.iter().any(|one| one.name.database == **name);
    if let Some(name) = args.database.as_ref().filter(|name| !is_in_dump(name)) {
        return Err(format!("the dump names its own databases, and {name:?} is not one; leave out --database").into());
    }
    let (position, chosen_by) = choose_position(client, &args, &dump, &status).await?;
    let client = client.clone().with_patience(PATIENCE);
    let statements: Vec<Statement> = dump.definitions.iter().map(|one| one.statement.clone()).collect();
    let reason = args.reason.clone().unwrap_or_else(|| format!("import of {}", args.file.display()));
    let repair = if args.dry_run { client.preview_repair(&args.feed) } else { client.repair(&args.feed, &reason) };
    repair.set_schema(position, &statements).await?;

    let (mut lines, mut unknown) = (Vec::new(), Vec::new());
    let stable = client.status(&args.feed).await?.stable_watermark;
    if args.dry_run {
        lines.extend(statements.iter().flat_map(as_script));
    } else if position <= stable {
        unknown = unknown_among(&dump, client.tables(&args.feed, "", position).await?, status.ignore_name_case);
    }

    let [databases, tables, views] = [Kind::Database, Kind::Table, Kind::View]
        .map(|kind| dump.definitions.iter().filter(|one| one.kind == kind).count());
    let counts = [(databases, "database"), (tables, "table"), (views, "view")].into_iter().filter(|(n, _)| *n > 0);
    let counts: Vec<String> = counts.map(|(n, noun)| format!("{n} {noun}{}", if n == 1 { "" } else { "s" })).collect();
    let done = if args.dry_run { "would import" } else { "imported" };
    let shown = Positions::of(&status).show(position, "");
    lines.push(format!("{done} {} at {shown}, {chosen_by}", counts.join(", ")));
    if position > stable {
        lines.push(format!("it takes effect when the stable watermark, now at {stable}, gets there"));
    }
    lines.extend(unknown.iter().map(|one| format!("{} is unknown: {}", name_of(&one.table), one.why_unknown)));
    lines.extend(dump.warnings.iter().map(|warning| format!("warning: {warning}")));
    let unknown = unknown.iter().map(|one| {
        let table = table_of(&one.table);
        json!({"database": table.database, "table": table.name, "why": one.why_unknown})
    });
    let json = json!({
        "feed": args.feed,
        "position": position.to_string(),
        "in_effect": position <= stable && !args.dry_run,
        "databases": databases,
        "tables": tables,
        "views": views,
        "unknown": unknown.collect::<Vec<_>>(),
        "warnings": dump.warnings,
    });
    Ok(Report { lines, json })
}

fn read(args: &Args, status: &GetStatusResponse) -> std::result::Result<Dump, dump::Error> {
    if args.file.is_dir() {
        return dump::read_folder(&args.file, status.dialect(), args.database.as_deref());
    }
    let input: Box<dyn io::Read> =
        if args.file == Path::new("-") { Box::new(io::stdin().lock()) } else { Box::new(File::open(&args.file)?) };
    dump::read(input, status.dialect(), args.database.as_deref())
}

fn as_script(statement: &Statement) -> Vec<String> {
    let heading = (!statement.database.is_empty()).then(|| format!("-- in {}", statement.database));
    heading
        .into_iter()
        .chain(format!("{};", ddlgate_sql::mask_passwords(&statement.sql)).lines().map(String::from))
        .collect()
}

async fn choose_position(
    client: &Client,
    args: &Args,
    dump: &Dump,
    status: &GetStatusResponse,
) -> Result<(u64, &'static str)> {
    let own = if counts_in_files(status) { &dump.file_positions } else { &dump.positions };
    let (position, chosen_by) = match (&args.position, Vec::from_iter(own).as_slice()) {
        (Some(text), _) => {
            (positions::Given::in_feed(client, &args.feed, status, text).await?.position, "as --position says")
        }
        (None, []) => (status.stable_watermark, "the stable watermark"),
        (None, [text]) => match positions::Given::in_dump(client, &args.feed, status, text).await {
            Ok(given) => (given.position, "the dump's own position"),
            Err(error) => return Err(format!("the dump's own position will not do: {error}, with --position").into()),
        },
        (None, _) => return Err("it joins dumps of several positions; import them one by one".into()),
    };
    let beginning = status.initial_watermark;
    if position < beginning {
        let both = format!("the dump is of position {position}, and the feed begins at {beginning}");
        return Err(format!("{both}; make a new dump, or if no DDL ran in between give --position {beginning}").into());
    }
    // The coordinator would take it for the stable watermark.
    if position == 0 && status.stable_watermark > 0 {
        return Err("positions begin at 1; give --position 1 for the tables that predate the whole log".into());
    }
    Ok((position, chosen_by))
}

/// Whether the feed is of a MySQL without GTIDs. A file's name has a dot before its number, and a GTID set has none.
fn counts_in_files(status: &GetStatusResponse) -> bool {
    status.dialect() == Dialect::Mysql && status.producers.iter().any(|one| one.source_position.contains('.'))
}

fn unknown_among(dump: &Dump, mut tables: Vec<TableVersion>, ignores_name_case: bool) -> Vec<TableVersion> {
    let fold = |name: &String| if ignores_name_case { ddlgate_client::fold_case(name) } else { name.clone() };
    let dumped: HashSet<_> =
        dump.definitions.iter().map(|one| (fold(&one.name.database), fold(&one.name.name))).collect();
    tables.retain(|one| {
        let table = table_of(&one.table);
        one.state() == TableState::Unknown && dumped.contains(&(table.database, table.name))
    });
    tables
}
