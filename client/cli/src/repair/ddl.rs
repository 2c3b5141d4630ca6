//! `ddlgate ddl`.

use clap::{Args, Subcommand};
use ddlgate_client::{
    Client, Key,
    proto::{self, DdlKey, TableName},
};
use serde_json::{Value, json};

use super::Why;
use crate::{
    Result, keys,
    output::{Report, preview_of, statement_of, table},
    positions::{self, Positions},
};

#[derive(Subcommand)]
pub enum Verb {
    /// List the stable DDLs and gaps
    List {
        /// The feed
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
        /// Only those at or above this position [default: all that are kept]
        #[arg(long, value_name = "POSITION")]
        from: Option<String>,
    },
    /// Show the DDLs between which a transaction lies, and a position for its rows
    Around {
        /// One GTID, or on a feed without GTIDs the FILE:OFFSET of one of its events
        transaction: String,
        /// The feed
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
    },
    /// Make one tier pass over a DDL or a gap
    Skip(InTier),
    /// Make one tier run other SQL in a DDL's place
    Replace {
        #[command(flatten)]
        ddl: InTier,
        /// One statement, which changes nothing that the DDL does not
        sql: String,
    },
    /// Let one tier run a DDL that its policy holds
    Approve(InTier),
    /// Take back a skip, a replacement or an approval
    Revert(InTier),
    /// Name the tables of a DDL that was not understood, so that it holds back only those
    Tables {
        #[command(flatten)]
        ddl: Ddl,
        /// Every table that it changes
        #[arg(value_name = "DB.TABLE", required_unless_present = "none")]
        tables: Vec<String>,
        /// It changes no table
        #[arg(long, conflicts_with = "tables")]
        none: bool,
    },
}

#[derive(Args)]
pub struct Ddl {
    /// The DDL's position
    position: String,
    /// Which of the DDLs at that position
    #[arg(long, default_value_t = 0, value_name = "N")]
    ordinal: u32,
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    #[command(flatten)]
    why: Why,
}

#[derive(Args)]
pub struct InTier {
    #[command(flatten)]
    ddl: Ddl,
    /// The tier
    #[arg(long, env = "DDLGATE_TIER")]
    tier: String,
}

pub async fn run(client: &Client, verb: Verb) -> Result<Report> {
    let (ddl, tier) = match &verb {
        Verb::List { feed, from } => return list(client, feed, from.as_deref()).await,
        Verb::Around { transaction, feed } => return around(client, feed, transaction).await,
        Verb::Tables { ddl, .. } => (ddl, ""),
        Verb::Skip(one) | Verb::Replace { ddl: one, .. } | Verb::Approve(one) | Verb::Revert(one) => {
            (&one.ddl, one.tier.as_str())
        }
    };
    let words = ["ddl", &ddl.position, &ddl.ordinal.to_string()];
    let Key::Ddl { position, ordinal } = keys::find(client, &ddl.feed, &words).await? else {
        unreachable!("the words name a DDL")
    };
    let (key, repair) = (DdlKey { position, ordinal }, ddl.why.repair(client, &ddl.feed));
    Ok(ddl.why.report(match &verb {
        Verb::Skip(_) => repair.skip_ddl(tier, key).await?,
        Verb::Replace { sql, .. } => repair.replace_ddl(tier, key, sql).await?,
        Verb::Approve(_) => repair.approve_ddl(tier, key).await?,
        Verb::Revert(_) => repair.revert_ddl(tier, key).await?,
        Verb::Tables { tables, .. } => {
            let tables: Vec<_> = tables.iter().map(|name| keys::table(name)).collect::<Result<_>>()?;
            repair.name_ddl_tables(key, &tables).await?
        }
        Verb::List { .. } | Verb::Around { .. } => unreachable!("they returned above"),
    }))
}

async fn list(client: &Client, feed: &str, from: Option<&str>) -> Result<Report> {
    let status = client.status(feed).await?;
    let from = positions::of_flag(client, feed, &status, from).await?;
    let (ddls, positions) = (client.ddls(feed, from.unwrap_or(0)).await?, Positions::of(&status));
    let mut lines = vec![format!("DDLs: {}", ddls.len())];
    lines.extend(table_of(&ddls, &positions));
    let ddls = ddls.iter().map(|ddl| ddl_json(ddl, &positions));
    Ok(Report { lines, json: json!({ "feed": feed, "ddls": Value::from_iter(ddls) }) })
}

async fn around(client: &Client, feed: &str, transaction: &str) -> Result<Report> {
    let proto::ResolvePositionResponse { position, previous_ddl, next_ddl, .. } =
        client.resolve_position(feed, transaction).await?;
    let ddls = client.kept_ddls(feed, previous_ddl.map_or(position, |key| key.position)).await?;
    let [previous, next] = [previous_ddl, next_ddl]
        .map(|key| ddls.iter().find(|ddl| key == Some(DdlKey { position: ddl.position, ordinal: ddl.ordinal })));
    let place = match (previous, next) {
        (Some(_), Some(_)) => "between these DDLs",
        (Some(_), None) => "after this DDL, which is the last so far",
        (None, Some(_)) => "before this DDL, which is the first that the feed keeps",
        (None, None) => "in a feed that keeps no DDL",
    };
    let schema_position = position.saturating_sub(1);
    let mut lines = vec![format!(
        "The rows of {transaction} lie {place}. Ask for their verdict at {position}, and for their schema at \
         {schema_position}."
    )];
    let positions = Positions::of(&client.status(feed).await?);
    lines.extend(table_of(previous.into_iter().chain(next), &positions));
    let [previous, next] = [previous, next].map(|ddl| ddl.map(|ddl| ddl_json(ddl, &positions)));
    let json = json!({ "feed": feed, "position": position.to_string(), "previous_ddl": previous, "next_ddl": next });
    Ok(Report { lines, json })
}

fn table_of<'a>(ddls: impl IntoIterator<Item = &'a proto::Ddl>, positions: &Positions) -> Vec<String> {
    let rows = ddls.into_iter().map(|ddl| {
        let statement = statement_of(&ddl.statement);
        let position = positions.show(ddl.position, &statement.source_position);
        [position, ddl.ordinal.to_string(), statement.database, preview_of(ddl)]
    });
    table(["POSITION", "ORDINAL", "DATABASE", "STATEMENT"], rows)
}

fn ddl_json(ddl: &proto::Ddl, positions: &Positions) -> Value {
    let (statement, summary) = (statement_of(&ddl.statement), ddl.summary.clone().unwrap_or_default());
    json!({
        "position": ddl.position.to_string(),
        "ordinal": ddl.ordinal,
        "source_position": positions.own_form(ddl.position, &statement.source_position),
        "database": statement.database,
        "sql": statement.sql,
        "kind": summary.kind().as_str_name().trim_start_matches("DDL_KIND_").to_lowercase(),
        "tables": tables_json(&summary.tables),
        "databases": summary.databases,
        "not_understood": ddl.not_understood,
        "gap": ddl.gap.as_ref().map(|gap| json!({
            "kind": gap.kind().as_str_name().trim_start_matches("GAP_KIND_").to_lowercase(),
            "cause": gap.cause,
            "tables": tables_json(&gap.tables),
            "all_tables": gap.all_tables,
        })),
    })
}

fn tables_json(tables: &[TableName]) -> Value {
    tables.iter().map(|table| json!({ "database": table.database, "name": table.name })).collect()
}
