//! `ddlgate producer` and `ddlgate consumer`.

use clap::{Args, Subcommand};
use ddlgate_client::{Client, PendingWork};

use super::Why;
use crate::{Result, keys, output::Report};

#[derive(Subcommand)]
pub enum ProducerVerb {
    /// Make the stable watermark wait for another producer, which begins where the slowest one stands
    Add(Agent),
    /// Stop waiting for a producer. What it registered stays
    Retire(Agent),
    /// Let a producer go on past an event that it cannot read. The feed gets a gap there
    Pass {
        /// The watermark at which it stopped, as its error gives it
        #[arg(long, value_name = "NUMBER")]
        watermark: u64,
        /// Every table that the event may have changed [default: all]
        #[arg(value_name = "DB.TABLE")]
        tables: Vec<String>,
        /// The feed
        #[arg(long, env = "DDLGATE_FEED")]
        feed: String,
        /// Its name, if the feed has several producers
        #[arg(long, env = "DDLGATE_PRODUCER", value_name = "NAME")]
        producer: Option<String>,
        #[command(flatten)]
        why: Why,
    },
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
    Ok(match verb {
        ProducerVerb::Add(Agent { name, feed, why }) => {
            why.report(why.repair(client, &feed).add_producer(&name).await?)
        }
        ProducerVerb::Retire(Agent { name, feed, why }) => {
            why.report(why.repair(client, &feed).retire_producer(&name).await?)
        }
        ProducerVerb::Pass { watermark, tables, feed, producer, why } => {
            let tables: Vec<_> = tables.iter().map(|name| keys::table(name)).collect::<Result<_>>()?;
            why.report(why.repair(client, &feed).pass_event(&producer.unwrap_or_default(), watermark, &tables).await?)
        }
    })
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
