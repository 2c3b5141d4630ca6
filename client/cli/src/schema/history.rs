//! `ddlgate schema history`.

use ddlgate_client::{Client, proto::TableState};
use serde_json::{Value, json};

use super::show::{columns_state, name_of, version_json};
use crate::{
    Result, keys,
    output::{self, Report, preview, statement_of},
    positions::Positions,
};

#[derive(clap::Args)]
pub struct Args {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// Every table that had this name is listed
    #[arg(value_name = "DB.TABLE")]
    table: String,
    /// List only the last table that had the name, and follow it through its renames
    #[arg(long)]
    follow: bool,
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let positions = Positions::of(&client.status(&args.feed).await?);
    let mut versions = client.table_history(&args.feed, &keys::table(&args.table)?).await?;
    let Some(last) = versions.iter().rfind(|version| version.state() != TableState::Gone) else {
        return Err(format!("no table was ever named {}; `ddlgate schema show` lists the tables", args.table).into());
    };
    if args.follow {
        versions = client.table_history_by_uid(&args.feed, last.table_uid).await?;
    }
    let rows = versions.iter().map(|version| {
        let statement = statement_of(&version.statement);
        let cause = match &version.statement {
            None => "(the parent of a foreign key changed)".into(),
            Some(_) if version.imported => "(imported)".into(),
            Some(_) => preview(&statement.sql),
        };
        let uid = if version.table_uid == 0 { String::new() } else { version.table_uid.to_string() };
        let position = positions.show(version.schema_version, &statement.source_position);
        [position, name_of(&version.table), uid, cause, columns_state(version)]
    });
    let lines = output::table(["VERSION", "TABLE", "UID", "STATEMENT", "COLUMNS"], rows).split_off(1);
    let versions = versions.iter().map(|version| {
        let mut entry = version_json(version);
        entry["sql"] = json!(version.statement.is_some().then(|| statement_of(&version.statement).sql));
        entry["source_position"] = statement_of(&version.statement).source_position.into();
        entry["imported"] = version.imported.into();
        entry
    });
    Ok(Report { lines, json: json!({ "versions": Value::from_iter(versions) }) })
}
