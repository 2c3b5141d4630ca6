//! `ddlgate verify --rows`.

use std::{process::ExitCode, time::Duration};

use clap::builder::NonEmptyStringValueParser;
use ddlgate_agents::verify::rows::{self, Compared, MOST_DIFFERENCES, Obstacle, RowDifference, RowFault};
use ddlgate_change::{Filter, Routes};
use ddlgate_client::Client;
use serde_json::{Map, Value, json};

use crate::{Result, output::Report};

// These read no variables, since one that is set for an agent would make a plain `verify` ask for `--rows`.
#[derive(clap::Args)]
#[group(id = "of_rows")]
#[command(next_help_heading = "Rows")]
pub struct Args {
    /// Compare the rows of a tier on --server with those of the source, and not the catalog
    #[arg(long, requires_all = ["tier", "source"])]
    pub rows: bool,
    /// The tier whose rows are on --server
    #[arg(long, requires = "rows")]
    tier: Option<String>,
    /// The feed's primary, as mysql://USER@HOST:PORT. Without --rows it is asked which triggers it has
    #[arg(long, value_name = "URL")]
    pub source: Option<String>,
    /// Compare only these tables: DATABASE.TABLE or DATABASE, with * and ? [default: all but the system databases]
    #[arg(long, requires = "rows", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    include: Vec<String>,
    /// Leave out these tables, even if they are included
    #[arg(long, requires = "rows", value_name = "PATTERN", value_delimiter = ',')]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    exclude: Vec<String>,
    /// The tier has the tables of FROM under the name TO, as for `agent apply`. Can be repeated
    #[arg(long, requires = "rows", value_name = "FROM=TO", value_delimiter = ',')]
    route: Vec<String>,
}

pub async fn run(client: &Client, args: super::Args, as_json: bool) -> Result<ExitCode> {
    let Args { tier, source, include, exclude, route, .. } = args.rows;
    let (source, target) = (args.login.database(&source.unwrap_or_default())?, args.login.database(&args.server)?);
    if source.to_string() == target.to_string() && route.is_empty() {
        return Err("--source and --server are the same server, and there is no --route; give the tier's server".into());
    }
    let mut options = rows::Options::new(&args.feed, tier.unwrap_or_default(), source, target);
    (options.filter, options.routes) =
        (Filter::new(&[include, args.database].concat(), &exclude), Routes::parse(&route)?);
    options.patience = Duration::from_secs(args.timeout.into());
    let tables = rows::run(client, &options).await?;
    if tables.is_empty() {
        return Err(
            "nothing was compared: the source shows no table that the filter admits; check it, and GRANT SELECT".into(),
        );
    }

    let mut lines: Vec<String> = tables.iter().flat_map(describe).collect();
    let failing = tables.iter().filter(|table| !table.matches()).count();
    let (matching, read) = (tables.len() - failing, tables.iter().map(|table| table.rows).sum::<u64>());
    let tally = super::tally(matching, failing, "the source");
    lines.push(format!("tier {} on {}: {tally} ({read} read)", options.tier, options.target, read = counted(read)));
    let noteworthy = tables.iter().filter(|table| !table.matches() || table.changing_rows > 0);
    let json = json!({
        "feed": args.feed,
        "tier": options.tier,
        "source": options.source.to_string(),
        "server": options.target.to_string(),
        "matching_tables": matching,
        "rows": read,
        "tables": noteworthy.map(to_json).collect::<Vec<_>>(),
    });
    Report { lines, json }.print(as_json)?;
    Ok(if failing == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn counted(rows: u64) -> String {
    if rows == 1 { "1 row".into() } else { format!("{rows} rows") }
}

/// Its name for scripts, and a sentence.
fn explain(fault: &RowFault) -> (&'static str, String) {
    match fault {
        RowFault::Missing => ("missing", "missing: the source has it, and the tier does not".into()),
        RowFault::Extra => ("extra", "extra: the tier has it, and the source does not".into()),
        RowFault::Differs(columns) => ("differs", format!("differs in {}", columns.join(", "))),
    }
}

fn explain_obstacle(obstacle: &Obstacle) -> (&'static str, String) {
    match obstacle {
        Obstacle::MissingTable(name) => (
            "missing_table",
            format!("the tier has no table {name}; check --route, the filter and the user's privileges"),
        ),
        Obstacle::MissingColumn(name) => ("missing_column", format!("the tier's table has no column {name}")),
        Obstacle::Lagging { checkpoint, needed } => {
            let cure = "see `ddlgate explain`, or raise --timeout";
            (
                "lagging",
                format!("not settled: the tier stands at {checkpoint}, and the source was read at {needed}; {cure}"),
            )
        }
        Obstacle::Refused(message) => ("refused", format!("not compared: {message}")),
    }
}

fn describe(compared: &Compared) -> Vec<String> {
    let row = |RowDifference { key, fault, .. }: &RowDifference| {
        let key = Vec::from_iter(key.iter().map(|(column, value)| format!("{column} = {value}"))).join(", ");
        format!("row {key}: {}", explain(fault).1)
    };
    let mut said: Vec<String> = compared.differences.iter().map(row).collect();
    if compared.differences.len() >= MOST_DIFFERENCES {
        said.push(format!("the comparison ended at {MOST_DIFFERENCES} differences"));
    }
    said.extend(compared.obstacle.iter().map(|obstacle| explain_obstacle(obstacle).1));
    if compared.changing_rows > 0 {
        said.push(format!("note: {} kept changing, and matched in all that did not", counted(compared.changing_rows)));
    }
    said.into_iter().map(|text| format!("{}: {text}", compared.table)).collect()
}

fn to_json(compared: &Compared) -> Value {
    let differences = compared.differences.iter().map(|RowDifference { key, fault, .. }| {
        let key: Map<String, Value> = key.iter().map(|(column, value)| (column.clone(), json!(value))).collect();
        let columns = if let RowFault::Differs(columns) = fault { &columns[..] } else { &[] };
        json!({"key": key, "problem": explain(fault).0, "columns": columns})
    });
    let obstacle = compared.obstacle.as_ref().map(explain_obstacle);
    json!({
        "database": compared.table.database,
        "table": compared.table.name,
        "differences": differences.collect::<Vec<_>>(),
        "changing_rows": compared.changing_rows,
        "obstacle": obstacle.map(|(kind, message)| json!({"problem": kind, "message": message})),
    })
}
