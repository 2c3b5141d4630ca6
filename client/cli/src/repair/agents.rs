//! `ddlgate producer` and `ddlgate consumer`.

use clap::{Args, Subcommand};
use ddlgate_client::{Client, PendingWork};

use super::Why;
use crate::{Result, output::Report};

#[derive(Subcommand)]
pub enum ProducerVerb {
    /// Make the stable watermark wait for another producer, which begins where the slowest one stands
    Add(Agent),
    /// Stop waiting for a producer. What it registered stays
    Retire(Agent),
}

#[derive(Subcommand)]
pub enum ConsumerVerb {
    /// Make a tier wait for another consumer, which begins where the slowest one stands
    Add(Consumer),
    /// Stop waiting for a consumer
    Retire {
        #[command(flatten)]
        consumer: Consumer,
        /// The consumer that takes over its share and its pending keys. It is fenced, so start it again
        #[arg(long, value_name = "NAME")]
        successor: Option<String>,
        /// Take its pending rows and files for applied
        #[arg(long, conflicts_with = "successor")]
        dismiss_pending: bool,
    },
}

#[derive(Args)]
pub struct Agent {
    /// Its name
    name: String,
    /// The feed
    #[arg(long, env = "DDLGATE_FEED")]
    feed: String,
    #[command(flatten)]
    why: Why,
}

#[derive(Args)]
pub struct Consumer {
    #[command(flatten)]
    agent: Agent,
    /// Its tier
    #[arg(long, env = "DDLGATE_TIER")]
    tier: String,
}

pub async fn producer(client: &Client, verb: ProducerVerb) -> Result<Report> {
    let (ProducerVerb::Add(agent) | ProducerVerb::Retire(agent)) = &verb;
    let repair = agent.why.repair(client, &agent.feed);
    Ok(agent.why.report(match verb {
        ProducerVerb::Add(_) => repair.add_producer(&agent.name).await?,
        ProducerVerb::Retire(_) => repair.retire_producer(&agent.name).await?,
    }))
}

pub async fn consumer(client: &Client, verb: ConsumerVerb) -> Result<Report> {
    let (ConsumerVerb::Add(consumer) | ConsumerVerb::Retire { consumer, .. }) = &verb;
    let Consumer { agent: Agent { name, feed, why }, tier } = consumer;
    let repair = why.repair(client, feed);
    let pending = match &verb {
        ConsumerVerb::Add(_) => return Ok(why.report(repair.add_consumer(tier, name).await?)),
        ConsumerVerb::Retire { successor: Some(successor), .. } => PendingWork::PassTo(successor.clone()),
        ConsumerVerb::Retire { dismiss_pending: true, .. } => PendingWork::Dismiss,
        ConsumerVerb::Retire { .. } => PendingWork::None,
    };
    Ok(why.report(repair.retire_consumer(tier, name, pending).await?))
}
