//! Calls on one feed, without the client library, so that ddlgate is called just as etcd is.

use std::time::Duration;

use ddlgate_proto::v1::{key::Kind, *};
use prost::Message;
use tonic::{Status, transport::Channel};

use super::measure::{channel, unary};

/// A watermark above all work.
pub const FAR: u64 = 1 << 50;

/// Of a `CheckKeysResponse`. As with etcd's replies, only what is looked at is decoded.
#[derive(Message)]
struct Verdicts {
    #[prost(message, repeated, tag = 1)]
    decisions: Vec<VerdictOnly>,
}

#[derive(Message)]
struct VerdictOnly {
    #[prost(enumeration = "Verdict", tag = 2)]
    verdict: i32,
}

pub struct Feed {
    pub name: String,
    channel: Channel,
}

impl Feed {
    /// With a connection of its own.
    pub fn at(address: &str, name: &str) -> Self {
        Self { name: name.into(), channel: channel(address) }
    }

    /// Its producers are named by their numbers.
    pub async fn create(address: &str, name: &str, producers: usize) -> Self {
        let (feed, producers) = (Self::at(address, name), (0..producers).map(|n| n.to_string()).collect());
        let request =
            CreateFeedRequest { feed: name.into(), dialect: Dialect::Mysql.into(), producers, ..Default::default() };
        feed.call::<()>("/ddlgate.v1.AdminService/CreateFeed", request).await;
        feed
    }

    async fn call<Reply: Message + Default + 'static>(
        &self,
        path: &'static str,
        request: impl Message + 'static,
    ) -> Reply {
        unary(&self.channel, path, request).await.unwrap()
    }

    pub async fn create_tier(&self, tier: &str, initial_checkpoint: u64) {
        let (feed, tier, mode) = (self.name.clone(), tier.into(), TierMode::Gated.into());
        let request = CreateTierRequest { feed, tier, mode, initial_checkpoint, ..Default::default() };
        self.call("/ddlgate.v1.AdminService/CreateTier", request).await
    }

    pub async fn register(&self, position: u64, sql: String) {
        let statement = Some(Statement { sql, database: "d".into(), ..Default::default() });
        let request = RegisterDdlRequest { feed: self.name.clone(), position, statement, ..Default::default() };
        self.call("/ddlgate.v1.ProducerService/RegisterDdl", request).await
    }

    pub async fn advance(&self, producer: usize, watermark: u64, resume_token: &str) -> Result<(), Status> {
        let (feed, producer, resume_token) = (self.name.clone(), producer.to_string(), resume_token.into());
        let request = AdvanceWatermarkRequest { feed, producer, watermark, resume_token, ..Default::default() };
        unary(&self.channel, "/ddlgate.v1.ProducerService/AdvanceWatermark", request).await
    }

    pub async fn check(&self, tier: &str, keys: Vec<Key>, seen_through: u64, wait: Duration) -> Vec<Verdict> {
        let (feed, tier, wait) = (self.name.clone(), tier.into(), wait.try_into().ok());
        let request = CheckKeysRequest { feed, tier, keys, seen_through, wait, ..Default::default() };
        let reply: Verdicts = self.call("/ddlgate.v1.ConsumerService/CheckKeys", request).await;
        reply.decisions.iter().map(VerdictOnly::verdict).collect()
    }

    pub async fn declare(&self, tier: &str, keys: Vec<Key>, seen_through: u64, expected: Verdict) {
        let (count, verdicts) = (keys.len(), self.check(tier, keys, seen_through, Duration::ZERO).await);
        assert!(verdicts.len() == count && verdicts.iter().all(|verdict| *verdict == expected), "{verdicts:?}");
    }

    pub async fn mark(&self, tier: &str, keys: Vec<Key>) {
        let request = MarkAppliedRequest { feed: self.name.clone(), tier: tier.into(), keys, ..Default::default() };
        self.call("/ddlgate.v1.ConsumerService/MarkApplied", request).await
    }

    pub async fn status(&self) -> GetStatusResponse {
        self.call("/ddlgate.v1.QueryService/GetStatus", GetStatusRequest { feed: self.name.clone() }).await
    }

    pub async fn schema(&self, table: u64, position: u64) -> TableSchema {
        let request = GetSchemaRequest { feed: self.name.clone(), table: Some(table_name(table)), position };
        self.call::<GetSchemaResponse>("/ddlgate.v1.QueryService/GetSchema", request).await.schema.unwrap()
    }
}

fn table_name(table: u64) -> TableName {
    TableName { database: "d".into(), name: format!("t{table}") }
}

pub fn rows(table: u64, position: u64) -> Key {
    let (table, lane) = (Some(table_name(table)), String::new());
    Key { kind: Some(Kind::Rows(RowsKey { table, first_position: position, last_position: position, lane })) }
}

/// Gives 1, 2, 3 and so on.
#[derive(Default)]
pub struct Counter(std::cell::Cell<u64>);

impl Counter {
    pub fn next(&self) -> u64 {
        self.0.update(|count| count + 1);
        self.0.get()
    }
}
