//! The producer that reads a MariaDB or MySQL primary's binary log.

mod admission;
mod anchors;
pub(crate) mod ddl;
mod dead_replicas;
mod follow;
pub(crate) mod import;
mod join;
mod look_back;
mod lost_tail;
pub(crate) mod passed;
pub(crate) mod reader;
mod refresh;
mod reporter;
pub(crate) mod resume_point;
mod steps;
mod table_maps;
mod temporary;
#[cfg(test)]
mod tests;
mod unaffected_replicas;

use std::{convert::Infallible, future::pending, str::FromStr, time::Duration};

use ddlgate_binlog::{
    GtidPosition, InvalidGtid,
    failover::Sources,
    source::{Source, random_server_id},
};
use ddlgate_client::{AgentName, Client, ConditionKind::SourceUnreachable};
use ddlgate_mysql::Database;

pub use self::unaffected_replicas::spared_replicas;
use self::{follow::Follower, import::Importer};
use crate::{
    Conditions, Error,
    pace::Pace,
    pipeline::{self, Binlog},
};

/// Where a feed begins. A feed that has begun always resumes where it stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartAt {
    #[default]
    Now,
    /// The oldest binary log that the source still has.
    Earliest,
    After(GtidPosition),
}

impl FromStr for StartAt {
    type Err = InvalidGtid;

    fn from_str(text: &str) -> std::result::Result<Self, InvalidGtid> {
        match text {
            "now" => Ok(Self::Now),
            "earliest" => Ok(Self::Earliest),
            "" => Err(InvalidGtid::Malformed),
            gtids => gtids.parse().map(Self::After),
        }
    }
}

#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Options {
    pub feed: String,
    /// Empty: the feed's only producer.
    pub producer: String,
    pub source: Database,
    /// The servers that may be promoted in its place, or that it may be promoted in place of.
    pub other_sources: Vec<Database>,
    pub start_at: StartAt,
    /// The id under which it reads. The source drops any other reader with the same one.
    pub server_id: u32,
    /// Whether to ask the source about the tables whose schemas the log does not settle. Healing needs none.
    pub import_schemas: bool,
    /// Rewind the feed when its source has lost a tail that no living tier has.
    pub auto_rewind: bool,
    /// A source sends a heartbeat each second. After this long without one, the connection counts as lost.
    pub max_silence: Duration,
    /// What the producer tells the coordinator. Each run has its own.
    pub(crate) conditions: Conditions,
    /// What the rest of its process adds to that.
    pub(crate) notes: Option<Conditions>,
    pub(crate) pace: Pace,
}

impl Options {
    pub fn new(feed: impl Into<String>, source: Database) -> Self {
        Self {
            feed: feed.into(),
            producer: String::new(),
            source,
            other_sources: Vec::new(),
            start_at: StartAt::Now,
            server_id: random_server_id(),
            import_schemas: true,
            auto_rewind: false,
            max_silence: ddlgate_mysql::wire::SILENCE,
            conditions: Conditions::default(),
            notes: None,
            pace: Pace::default(),
        }
    }

    /// Connects to the source under the producer's own server id.
    async fn connect(&self) -> ddlgate_binlog::Result<Source> {
        Source::connect_as(&self.source, self.server_id).await
    }
}

/// Runs until it meets something that needs a person. It can be dropped, or killed, at any point.
pub async fn run(client: Client, options: &Options) -> std::result::Result<Infallible, Error> {
    run_until(client, options, pending()).await?;
    pending().await
}

/// The same until `stop` is ready. It then tells the coordinator that it was stopped.
pub async fn run_until(
    client: Client,
    options: &Options,
    stop: impl Future<Output = ()>,
) -> std::result::Result<(), Error> {
    let options = &Options { conditions: Conditions::of_run(&options.notes, &options.pace), ..options.clone() };
    let work = async {
        tokio::select! {
            Err(error) = produce(client.clone(), options) => Err(error),
            () = stop => Ok(()),
            never = options.pace.stir_at_silence() => match never {},
        }
    };
    let name = AgentName::producer(&options.feed, &options.producer);
    options.conditions.report_through_end(&client, &name, Error::to_string, work).await
}

async fn produce(client: Client, options: &Options) -> std::result::Result<Infallible, Error> {
    let conditions = &options.conditions;
    let (mut session, sources) =
        (client.session(&options.feed), &Sources::new(&options.source, &options.other_sources));
    let client = &session.client().clone();
    loop {
        let mut importer = Importer::new(client, options);
        let reporter = conditions
            .until_connected(SourceUnreachable, sources, async || {
                join::join(&mut session, options, sources, &mut importer).await
            })
            .await?;
        let (mut binlog, counts) = (Binlog::new(options.source.clone()), reporter.row_count_reporter());
        (binlog.other_sources, binlog.max_silence) = (options.other_sources.clone(), options.max_silence);
        let mut follower = Follower { client, sources, reporter, importer };
        let followed = tokio::select! {
            ended = conditions.until_connected(SourceUnreachable, sources, async || follower.follow(options).await) => ended,
            never = pipeline::counts::run(client, (&options.feed, &binlog), &counts, (conditions, &options.pace)) => match never {},
        };
        // It returns after a rewind of its own, too.
        match followed {
            Ok(()) => tracing::info!("the feed has a new incarnation; joining again"),
            Err(Error::Coordinator(error)) if session.may_rejoin(&error).await? => {}
            Err(error) => return Err(error),
        }
    }
}
