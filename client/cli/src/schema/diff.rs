//! `ddlgate schema diff`. Tables are matched by uid and columns by id, so a rename shows as one.

use std::collections::BTreeMap;

use ddlgate_client::{
    Client, Table,
    proto::{Column, TableSchema, TableState, TableVersion},
};
use serde_json::{Value, json};

use super::{
    position_or_stable,
    show::{column_definition, columns_state, name_of, other_parts, table_of},
};
use crate::{Result, keys, output::Report, positions};

#[derive(clap::Args)]
pub struct Args {
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    /// Only the tables that have this name at either position [default: all]
    #[arg(value_name = "DB.TABLE")]
    table: Option<String>,
    /// The earlier position
    #[arg(long, value_name = "POSITION")]
    from: String,
    /// The later position [default: the stable watermark]
    #[arg(long, value_name = "POSITION")]
    to: Option<String>,
}

/// A line that only one side has, or that differs.
pub struct Change {
    before: Option<String>,
    after: Option<String>,
}

impl Change {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let before = self.before.iter().map(|line| format!("  - {line}"));
        before.chain(self.after.iter().map(|line| format!("  + {line}")))
    }

    pub fn to_json(&self) -> Value {
        json!({ "before": self.before, "after": self.after })
    }
}

pub async fn run(client: &Client, args: Args) -> Result<Report> {
    let status = client.status(&args.feed).await?;
    let from = positions::Given::in_feed(client, &args.feed, &status, &args.from).await?.position;
    let to = position_or_stable(client, &args.feed, &status, args.to.as_deref()).await?;
    let mut pairs: BTreeMap<u64, [Option<TableVersion>; 2]> = BTreeMap::new();
    for (side, position) in [from, to].into_iter().enumerate() {
        // To the coordinator zero means the stable watermark, and here the time before everything.
        if position > 0 || status.stable_watermark == 0 {
            for table in client.tables(&args.feed, "", position).await? {
                let uid = table.table_uid;
                pairs.entry(uid).or_default()[side] = Some(table);
            }
        }
    }
    if let Some(text) = &args.table {
        let fold = |name: String| if status.ignore_name_case { ddlgate_client::fold_case(&name) } else { name };
        let Table { database, name } = keys::table(text)?;
        let wanted = Table::new(fold(database), fold(name));
        pairs.retain(|_, pair| pair.iter().flatten().any(|version| table_of(&version.table) == wanted));
        if pairs.is_empty() {
            return Err(format!("{text} is no table at either position; `ddlgate schema show` lists the tables").into());
        }
    }

    let (mut lines, mut tables) = (Vec::new(), Vec::new());
    for (uid, [before, after]) in pairs.into_iter().filter(|(_, [before, after])| before != after) {
        let mut changes = match (&before, &after) {
            (Some(old), Some(new)) if [old, new].iter().all(|side| side.state() == TableState::Known) => {
                let schema =
                    async |side: &TableVersion, at| client.schema(&args.feed, &table_of(&side.table), at).await;
                changes_between(&schema(old, from).await?, &schema(new, to).await?)
            }
            (Some(old), Some(new)) => {
                let state = |side| Some(format!("columns {}", columns_state(side)));
                vec![Change { before: state(old), after: state(new) }]
            }
            _ => Vec::new(),
        };
        changes.retain(|change| change.before != change.after);
        let [before, after] = [before, after].map(|side| side.map(|version| name_of(&version.table)));
        lines.push(match (&before, &after) {
            (None, Some(name)) => format!("Table {name} was created"),
            (Some(name), None) => format!("Table {name} was dropped"),
            (Some(old), Some(new)) if old != new => format!("Table {old} was renamed to {new}"),
            (Some(name), _) if !changes.is_empty() => format!("Table {name}"),
            _ => continue,
        });
        lines.extend(changes.iter().flat_map(Change::lines));
        let changes = Value::from_iter(changes.iter().map(Change::to_json));
        tables.push(json!({ "table_uid": uid.to_string(), "before": before, "after": after, "changes": changes }));
    }
    if lines.is_empty() {
        lines.push("No differences.".into());
    }
    Ok(Report { lines, json: json!({ "from": from.to_string(), "to": to.to_string(), "tables": tables }) })
}

/// Of two versions of one table.
pub fn changes_between(old: &TableSchema, new: &TableSchema) -> Vec<Change> {
    let spell = |column: &Column| format!("{} {}", column.name, column_definition(column));
    let in_schema = |schema: &'_ TableSchema, id| schema.columns.iter().find(|column| column.id == id).map(spell);
    let dropped = old.columns.iter().filter(|column| in_schema(new, column.id).is_none());
    let columns = dropped.chain(&new.columns).map(|column| column.id);
    let mut changes: Vec<_> =
        columns.map(|id| Change { before: in_schema(old, id), after: in_schema(new, id) }).collect();

    let shared_order = |schema: &TableSchema, other: &TableSchema| -> Vec<u32> {
        schema.columns.iter().map(|column| column.id).filter(|id| in_schema(other, *id).is_some()).collect()
    };
    if shared_order(old, new) != shared_order(new, old) {
        let order = |schema: &TableSchema| {
            let names: Vec<&str> = schema.columns.iter().map(|column| column.name.as_str()).collect();
            Some(format!("order ({})", names.join(", ")))
        };
        changes.push(Change { before: order(old), after: order(new) });
    }
    let (old, new) = (other_parts(old), other_parts(new));
    let only_in = |ours: &[String], theirs: &[String]| -> Vec<String> {
        ours.iter().filter(|line| !theirs.contains(line)).cloned().collect()
    };
    changes.extend(only_in(&old, &new).into_iter().map(|line| Change { before: Some(line), after: None }));
    changes.extend(only_in(&new, &old).into_iter().map(|line| Change { before: None, after: Some(line) }));
    changes.retain(|change| change.before != change.after);
    changes
}
