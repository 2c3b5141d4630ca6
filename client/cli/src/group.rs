//! `ddlgate group`, and the groups' part of `ddlgate status`.

use clap::Subcommand;
use ddlgate_client::{
    Client,
    proto::{Group, MergedTable, ShardShape},
};
use serde_json::{Value, json};

use crate::{
    Result, keys,
    output::{Report, table},
    repair::Why,
    schema::{column_definition, name_json, name_of, schema_json},
};

/// `ddlgate status` names so many shards of one shape.
const SHARDS_NAMED: usize = 4;

#[derive(Subcommand)]
pub enum Verb {
    /// Create a group. Doing it again with the same feeds changes nothing
    Create(Feeds),
    /// Give a group further feeds
    Add(Feeds),
    /// Show the merged tables, which shards have which shape, and which are held
    Show {
        /// The group [default: all]
        group: Option<String>,
    },
    /// Let a shard that is held go on. Its hold says what that does, and what to do first
    Settle {
        /// The group
        group: String,
        /// The shard
        #[arg(value_name = "DB.TABLE")]
        table: String,
        /// The shard's feed
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
        #[command(flatten)]
        why: Why,
    },
    /// Take a feed out of a group, or one shard. The rows stay on the target
    Remove {
        /// The group
        group: String,
        /// The shard [default: the feed, with all its shards]
        #[arg(value_name = "DB.TABLE")]
        table: Option<String>,
        /// The feed
        #[arg(long)]
        feed: String,
        #[command(flatten)]
        why: Why,
    },
    /// Forget a group. Its tables stay on the target
    Delete {
        /// The group
        group: String,
        #[command(flatten)]
        why: Why,
    },
}

#[derive(clap::Args)]
pub struct Feeds {
    /// The group's name
    group: String,
    /// A feed that has shards. Repeat it for several
    #[arg(long = "feed", value_name = "NAME", required = true)]
    feeds: Vec<String>,
}

pub async fn run(client: &Client, verb: Verb) -> Result<Report> {
    let ready =
        |group: String| Report { lines: vec![format!("Group {group} is ready.")], json: json!({ "group": group }) };
    Ok(match verb {
        Verb::Create(Feeds { group, feeds }) => client.create_group(&group, &feeds).await.map(|()| ready(group))?,
        Verb::Add(Feeds { group, feeds }) => client.add_to_group(&group, &feeds).await.map(|()| ready(group))?,
        Verb::Show { group } => {
            let groups = client.groups(group.as_deref().unwrap_or_default(), "").await?;
            let mut report = report_on(&groups, true);
            match group {
                Some(group) if groups.is_empty() => {
                    return Err(format!("there is no group {group:?}; `ddlgate group show` lists them").into());
                }
                None if groups.is_empty() => {
                    report.lines.push("There are no groups. Run `ddlgate group create`.".into())
                }
                _ => drop(report.lines.remove(0)),
            }
            Report { json: json!({ "groups": report.json }), ..report }
        }
        Verb::Settle { group, table, feed, why } => {
            why.report(why.repair_group(client, &group).settle(&feed, &keys::table(&table)?).await?)
        }
        Verb::Remove { group, table, feed, why } => {
            let shard = table.as_deref().map(keys::table).transpose()?;
            why.report(why.repair_group(client, &group).remove(&feed, shard.as_ref()).await?)
        }
        Verb::Delete { group, why } => why.report(why.repair_group(client, &group).delete().await?),
    })
}

/// A coordinator that is older than this program has none.
pub async fn of_feed(client: &Client, feed: &str) -> Result<Vec<Group>> {
    match client.groups("", feed).await {
        Err(ddlgate_client::Error::Unexpected(_)) => Ok(Vec::new()),
        answer => Ok(answer?),
    }
}

/// Each group's lines begin with a blank one. `is_detailed` adds the merged tables' columns, and names more shards.
pub fn report_on(groups: &[Group], is_detailed: bool) -> Report {
    Report {
        lines: groups.iter().flat_map(|group| lines(group, is_detailed)).collect(),
        json: groups.iter().map(to_json).collect(),
    }
}

fn lines(group: &Group, is_detailed: bool) -> Vec<String> {
    let feeds = Vec::from_iter(group.members.iter().map(|member| member.feed.as_str())).join(", ");
    let column = if group.shard_column.is_empty() {
        "no shard column".into()
    } else {
        format!("shard column {}", group.shard_column)
    };
    let mut lines = vec![String::new(), format!("Group {} of {feeds}, with {column}", group.group)];
    let most = if is_detailed { usize::MAX } else { SHARDS_NAMED };
    let named = |names: &[String], all: usize| {
        let more = all.saturating_sub(names.len().min(most));
        names[..names.len().min(most)].join(", ") + &if more > 0 { format!(" and {more} more") } else { String::new() }
    };
    let rows = group.tables.iter().flat_map(|merged| {
        let shapes = merged.shapes.iter().map(|ShardShape { shards, shard_count, differences, .. }| {
            let shape = if differences.is_empty() { "is the table's".into() } else { differences.join(", ") };
            (named(shards, *shard_count as usize), shape)
        });
        let others =
            [(&merged.awaiting_snapshot, "awaits a snapshot"), (&merged.orphans, "has left, and its rows have stayed")];
        let others = others.into_iter().filter(|(names, _)| !names.is_empty());
        let others = others.map(|(names, state)| (named(names, names.len()), state.into()));
        Vec::from_iter(shapes.chain(others).map(|(shards, shape)| [name(merged), shards, shape]))
    });
    lines.extend(table(["MERGED TABLE", "SHARDS", "SHAPE"], rows));
    for merged in &group.tables {
        let causes = merged.held.iter().map(|held| format!("Held: {}.", held.cause));
        let problem =
            Some(&merged.problem).filter(|problem| !problem.is_empty()).map(|problem| format!("Note: {problem}."));
        let changing = merged.changing.then(|| format!("The target is changing {}.", name(merged)));
        lines.extend(causes.chain(problem).chain(changing).flat_map(|line| [String::new(), line]));
        if let Some(layout) = merged.layout.as_ref().filter(|layout| is_detailed && !layout.columns.is_empty()) {
            lines.extend([String::new(), format!("{}:", name(merged))]);
            lines
                .extend(layout.columns.iter().map(|column| format!("  {} {}", column.name, column_definition(column))));
        }
    }
    lines
}

fn name(merged: &MergedTable) -> String {
    name_of(&merged.layout.as_ref().and_then(|layout| layout.table.clone()))
}

fn to_json(group: &Group) -> Value {
    let tables = group.tables.iter().map(|merged| {
        let shapes = merged.shapes.iter().map(|shape| {
            json!({
                "shards": shape.shards,
                "shard_count": shape.shard_count,
                "differences": shape.differences,
                "schema": shape.schema.as_ref().map(schema_json),
            })
        });
        let held =
            merged.held.iter().map(|it| json!({ "feed": it.feed, "table": name_json(&it.table), "cause": it.cause }));
        json!({
            "table": merged.layout.as_ref().map(|layout| name_json(&layout.table)),
            "schema": merged.layout.as_ref().map(schema_json),
            "changing": merged.changing,
            "problem": Some(&merged.problem).filter(|problem| !problem.is_empty()),
            "shapes": Value::from_iter(shapes),
            "held": Value::from_iter(held),
            "awaiting_snapshot": merged.awaiting_snapshot,
            "orphans": merged.orphans,
        })
    });
    let members = group
        .members
        .iter()
        .map(|it| json!({ "feed": it.feed, "tier": Some(&it.tier).filter(|tier| !tier.is_empty()) }));
    json!({
        "group": group.group,
        "feeds": Value::from_iter(members),
        "shard_column": Some(&group.shard_column).filter(|name| !name.is_empty()),
        "tables": Value::from_iter(tables),
    })
}
