//! Creating topics, and asking how they are cleaned up.

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};

use crate::context::Context;
use crate::shared::Shared;
use crate::{ANSWER_WITHIN, Cluster, Error, Result};

/// Leaves a number of partitions or replicas to the brokers.
const BROKERS_DEFAULT: i32 = -1;

/// A client for the settings of topics.
pub struct Admin {
    client: Shared<AdminClient<Context>>,
    context: Context,
}

impl Admin {
    /// It connects at its first call.
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let context = Context::default();
        let client = cluster.config(&[], &[]).create_with_context(context.clone());
        Ok(Self { client: Shared::new(client.map_err(|error| cluster.unusable(error))?), context })
    }

    /// Creates a topic unless it exists. Without `partitions` it gets the brokers' default.
    pub async fn create(&self, topic: &str, partitions: Option<i32>, settings: &[(&str, &str)]) -> Result<()> {
        let new = NewTopic::new(topic, partitions.unwrap_or(BROKERS_DEFAULT), TopicReplication::Fixed(BROKERS_DEFAULT));
        let new = settings.iter().fold(new, |new, (name, value)| new.set(name, value));
        let failed = |error| self.context.explain(format_args!("create the topic {topic}"), &error);
        match self.client.create_topics([&new], &options()).await.map_err(failed)?.pop() {
            Some(Err((_, RDKafkaErrorCode::TopicAlreadyExists))) | Some(Ok(_)) | None => Ok(()),
            Some(Err((_, code @ (RDKafkaErrorCode::PolicyViolation | RDKafkaErrorCode::InvalidConfig)))) => Err(
                Error::Config(format!("the brokers refuse to create the topic {topic} ({code}); create it yourself")),
            ),
            Some(Err((_, code))) => Err(failed(KafkaError::AdminOp(code))),
        }
    }

    /// Whether each topic has `cleanup.policy=compact`. One whose settings the login may not see counts as not.
    pub async fn are_compacted(&self, topics: &[&str]) -> Result<Vec<bool>> {
        if topics.is_empty() {
            return Ok(Vec::new());
        }
        let asked = Vec::from_iter(topics.iter().map(|topic| ResourceSpecifier::Topic(topic)));
        let answers = self.client.describe_configs(&asked, &options()).await;
        let answers = answers.map_err(|error| self.context.explain("read the topics' settings", &error))?;
        let policies = answers.into_iter().map(|answer| answer.ok()?.get("cleanup.policy")?.value.clone());
        Ok(policies.map(|policy| policy.is_some_and(|policy| policy.contains("compact"))).collect())
    }
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(ANSWER_WITHIN)).operation_timeout(Some(ANSWER_WITHIN))
}
