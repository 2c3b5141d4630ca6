//! `ddlgate agent apply`: a [`pipeline`] whose sink is a MySQL or MariaDB database.

use std::sync::Arc;

use ddlgate_change::Routes;
use ddlgate_client::Client;
use ddlgate_mysql::{Database, sink::OrderedSink};

pub use crate::merge::Merge;
use crate::{
    Error,
    merge::{Merger, Shards},
    pipeline,
};

/// The database of a target in which the progress is kept. A source that is itself a copy has one, which is left out.
pub const PROGRESS_DATABASE: &str = "ddlgate";

/// Where the rows of a copy come from.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a run has one")]
pub enum Source {
    /// The source's own log.
    Binlog(pipeline::Binlog),
    /// Kafka.
    Topics(pipeline::Topics),
}

/// Where the rows of a copy go.
#[derive(Debug, Clone)]
pub struct Target {
    /// The server.
    pub database: Database,
    /// The tables' names there.
    pub routes: Routes,
    /// With a group, the tables that the routes match are shards, and are merged under those names.
    pub merge: Option<Merge>,
}

/// Keeps the target equal to the source until it has caught up, `stop` is ready, or it meets something that stops every
/// table. The options need a tier, and snapshots that are not [off](pipeline::Snapshots::Off).
pub async fn run(
    client: Client,
    options: &pipeline::Options,
    source: &Source,
    Target { database: target, routes, merge }: Target,
    stop: impl Future<Output = ()>,
) -> Result<(), Error> {
    let (Some(tier), false) = (&options.tier, options.snapshots == pipeline::Snapshots::Off) else {
        return Err(Error::Config("a copy needs a tier, and snapshots for what the log does not tell".into()));
    };
    if let Source::Binlog(binlog) = source
        && routes.is_empty()
        && binlog.servers().any(|source| source.to_string() == target.to_string())
    {
        return Err(Error::Config(format!("the target {target} is also a source; check --target, or give a --route")));
    }
    let mut options = options.clone();
    options.filter = options.filter.without_database(PROGRESS_DATABASE);
    if let Source::Topics(topics) = source
        && topics.format == pipeline::Format::CanalJson
    {
        if merge.is_some() {
            return Err(Error::Config(
                "a group takes a binlog, or the formats debezium and ddlgate; leave out --group".into(),
            ));
        }
        return pipeline::canal::run(&client, (&options, tier), topics, (&target, PROGRESS_DATABASE, routes), stop)
            .await;
    }
    let mut stop = std::pin::pin!(stop);
    let ignores_case = tokio::select! {
        ignores_case = pipeline::ignores_case(&client, &options.feed) => ignores_case?,
        () = &mut stop => return Ok(()),
    };
    let (routes, names) = (routes.ignoring_case(ignores_case), (options.feed.as_str(), tier.as_str()));
    let mut sink = match merge {
        None => OrderedSink::new(target, PROGRESS_DATABASE, names, routes),
        Some(merge) => {
            let shards = Shards { routes, filter: options.filter.clone().ignoring_case(ignores_case) };
            let merger =
                Merger::new(&client, merge, names, shards.clone(), options.snapshots == pipeline::Snapshots::Seeded);
            let sink =
                OrderedSink::new(target, PROGRESS_DATABASE, names, Routes::default().ignoring_case(ignores_case));
            options.filter = options.filter.only(move |table| !shards.is_beside_one(table));
            sink.merging(Arc::new(merger))
        }
    };
    match source {
        Source::Binlog(binlog) => pipeline::run(client, &options, binlog, &mut sink, stop).await,
        Source::Topics(topics) => pipeline::run_from_topics(client, &options, topics, &mut sink, stop).await,
    }
}
