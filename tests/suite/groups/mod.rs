//! Shards that `agent apply --group` merges into one table.

mod cases;
mod kinds;
mod seeds;

use std::{collections::BTreeMap, panic::AssertUnwindSafe, process::Command};

use ddlgate_client::ConditionKind;
use ddlgate_tests::*;
use futures_util::FutureExt;

use crate::{
    apply::create_user,
    copies::judge::{self, Form, Table},
    scripts::judge::end_position,
};

const TIER: &str = "copy";
/// The feed of each source.
const FEEDS: [&str; 2] = ["east", "west"];
const ROUTE: &str = "--route shop_*.orders_*=merged.orders";
const SHARD_COLUMN: &str = "--shard-column shard";

/// Two sources with a feed each, their group `g`, and a target. The agents have only the privileges that the manual lists.
struct Merging {
    gate: Gate,
    sources: [MariaDb; 2],
    producers: Vec<Process>,
    target: MariaDb,
}

/// The first two are sources.
async fn start_server(flavor: Flavor, id: u32) -> MariaDb {
    let server = MariaDb::new_as(flavor, &[&format!("--server-id={id}")]).await;
    create_user(&server, if id <= 2 { "reader" } else { "writer" }).await;
    server
}

impl Merging {
    async fn start([east, west]: [Flavor; 2], target: Flavor) -> Self {
        let (east, west, target) = tokio::join!(start_server(east, 1), start_server(west, 2), start_server(target, 3));
        Self::on([east, west], target).await
    }

    async fn on(sources: [MariaDb; 2], target: MariaDb) -> Self {
        let mut merging = Self { gate: Gate::start().await, sources, producers: Vec::new(), target };
        for (source, feed) in FEEDS.into_iter().enumerate() {
            merging.sources[source]
                .run(&format!("CREATE DATABASE shop_{feed} CHARSET utf8mb4 COLLATE utf8mb4_bin"))
                .await;
            merging.producers.push(merging.spawn_producer(source));
            merging.producers[source].until_logged("reading the binary log").await;
        }
        merging.gate.run("group create g --feed east --feed west");
        merging
    }

    fn cli(&self, words: &str) -> Command {
        let mut command = self.gate.cli(words);
        command.env("DDLGATE_PASSWORD", PASSWORD);
        command
    }

    fn spawn_producer(&self, source: usize) -> Process {
        let (feed, url) = (FEEDS[source], self.sources[source].url("producer"));
        Process::spawn(&mut self.cli(&format!("agent binlog --feed {feed} --source {url}")))
    }

    fn spawn_agent(&self, source: usize, flags: &str) -> Process {
        let (feed, source, target) = (FEEDS[source], self.sources[source].url("reader"), self.target.url("writer"));
        let words =
            format!("agent apply --feed {feed} --tier {TIER} --source {source} --target {target} --group g {flags}");
        Process::spawn(&mut self.cli(&words))
    }

    /// The causes of a feed's holds.
    async fn holds(&self, source: usize) -> Vec<String> {
        let listed = self.gate.client.conditions(FEEDS[source], None).await.unwrap().conditions.into_iter();
        listed
            .filter_map(|it| it.condition)
            .filter(|it| it.kind() == ConditionKind::TableHeld)
            .map(|it| it.cause)
            .collect()
    }

    /// Whether the agents have passed the ends of their logs, and hold nothing.
    async fn has_caught_up(&self) -> bool {
        for (source, feed) in FEEDS.into_iter().enumerate() {
            let (end, status) =
                (end_position(&self.sources[source]).await, self.gate.client.status(feed).await.unwrap());
            if status.tiers.iter().all(|tier| tier.checkpoint < end) || !self.holds(source).await.is_empty() {
                return false;
            }
        }
        true
    }

    /// The first difference between the merged table and the union of the shards, which must agree. Defaults do not count,
    /// nor the order of columns.
    async fn difference(&self) -> Result<(), String> {
        let name = ("merged".to_owned(), "orders".to_owned());
        let read = AssertUnwindSafe(judge::read(&self.target, Form::Bytes)).catch_unwind().await;
        let found = read.or(Err("the target has changed while it was read"))?.remove(&name).ok_or("it has no table")?;
        let label = found.columns.first().filter(|column| column.name == "shard").cloned();
        let mut union: Option<Table> = None;
        for (source, feed) in self.sources.iter().zip(FEEDS) {
            let tables = judge::read(source, Form::Bytes).await.into_iter();
            for ((database, table), mut shard) in tables.filter(|((_, table), _)| table.starts_with("orders_")) {
                if let Some(label) = &label {
                    let own = hex::encode_upper(format!("{feed}/{database}.{table}"));
                    shard.columns.push(label.clone());
                    shard.rows.iter_mut().for_each(|row| row.push(Some(own.clone())));
                    shard.keys.values_mut().filter(|key| key.0).for_each(|key| key.1.insert(0, "shard()".into()));
                }
                let shard = by_name(shard, label.is_some());
                union.get_or_insert_with(|| Table { rows: Vec::new(), ..shard.clone() }).rows.extend(shard.rows);
            }
        }
        let [wanted, found] =
            [union.unwrap(), by_name(found, label.is_some())].map(|it| BTreeMap::from([(name.clone(), it)]));
        judge::compare(wanted, found)
    }
}

/// With a shard column no key begins with an AUTO_INCREMENT column, so the merged table has none.
fn by_name(mut table: Table, has_shard_column: bool) -> Table {
    let mut order = Vec::from_iter(0..table.columns.len());
    order.sort_by_key(|place| table.columns[*place].name.clone());
    table.rows.iter_mut().for_each(|row| *row = order.iter().map(|place| row[*place].clone()).collect());
    table.columns.sort_by_key(|column| column.name.clone());
    for column in &mut table.columns {
        column.default = None;
        column.traits.retain(|it| *it != "auto_increment" || !has_shard_column);
    }
    table.foreign_keys.clear();
    table
}
