//! Calls without the client library, which would retry or split them.

use std::time::Duration;

use ddlgate_client::{Dialect, FeedOptions, TierMode, TierOptions};
use ddlgate_proto::v1::{
    admin_service_client::AdminServiceClient, consumer_service_client::ConsumerServiceClient, key::Kind,
    producer_service_client::ProducerServiceClient, query_service_client::QueryServiceClient, *,
};
use ddlgate_tests::{FEED, Gate};
use prost::bytes::{Buf, BufMut};
use tonic::{
    Code, Status,
    codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder},
    transport::Channel,
};
use tonic_types::StatusExt;

pub const TIER: &str = "x";

/// Creates the feed and a gated tier.
pub async fn set_up(gate: &Gate) -> Raw {
    gate.client.create_feed(FEED, &FeedOptions::new(Dialect::Mariadb)).await.unwrap();
    gate.client.create_tier(FEED, TIER, &TierOptions::new(TierMode::Gated)).await.unwrap();
    Raw(Channel::from_shared(format!("http://{}", gate.address)).unwrap().connect().await.unwrap())
}

#[derive(Clone)]
pub struct Raw(pub Channel);

impl Raw {
    pub fn to(gate: &Gate) -> Self {
        Self::at(&gate.address)
    }

    pub fn at(address: &str) -> Self {
        Self(Channel::from_shared(format!("http://{address}")).unwrap().connect_lazy())
    }

    pub fn admin(&self) -> AdminServiceClient<Channel> {
        AdminServiceClient::new(self.0.clone())
    }

    pub fn producer(&self) -> ProducerServiceClient<Channel> {
        ProducerServiceClient::new(self.0.clone())
    }

    pub fn consumer(&self) -> ConsumerServiceClient<Channel> {
        ConsumerServiceClient::new(self.0.clone())
    }

    pub fn query(&self) -> QueryServiceClient<Channel> {
        QueryServiceClient::new(self.0.clone())
    }

    pub async fn register(&self, position: u64, sql: &str) -> Result<RegisterDdlResponse, Status> {
        let statement = Some(Statement { sql: sql.into(), database: "d".into(), ..Default::default() });
        let request = RegisterDdlRequest { feed: FEED.into(), position, statement, ..Default::default() };
        Ok(self.producer().register_ddl(request).await?.into_inner())
    }

    pub async fn advance(&self, watermark: u64) {
        let request = AdvanceWatermarkRequest { feed: FEED.into(), watermark, ..Default::default() };
        self.producer().advance_watermark(request).await.unwrap();
    }

    pub async fn check(&self, request: CheckKeysRequest) -> Result<Vec<Decision>, Status> {
        let reply = self.consumer().max_decoding_message_size(usize::MAX).check_keys(request).await?;
        Ok(reply.into_inner().decisions)
    }
}

pub fn check(keys: Vec<Key>, seen_through: u64, wait: Duration) -> CheckKeysRequest {
    let (feed, tier, wait) = (FEED.into(), TIER.into(), wait.try_into().ok());
    CheckKeysRequest { feed, tier, keys, seen_through, wait, ..Default::default() }
}

pub fn ddl(position: u64) -> Key {
    Key { kind: Some(Kind::Ddl(DdlKey { position, ordinal: 0 })) }
}

pub fn rows(table: &str, position: u64) -> Key {
    let table = Some(TableName { database: "d".into(), name: table.into() });
    Key {
        kind: Some(Kind::Rows(RowsKey {
            table,
            first_position: position,
            last_position: position,
            lane: String::new(),
        })),
    }
}

/// The code, the reason, and the field that is named, which the message must name too.
#[track_caller]
pub fn refusal<T: std::fmt::Debug>(result: Result<T, Status>) -> (Code, String) {
    let status = result.unwrap_err();
    let info = status.get_details_error_info().unwrap_or_else(|| panic!("no ErrorInfo in {status:?}"));
    assert_eq!(info.domain, "ddlgate");
    let field = info.metadata.get("field").map_or("", String::as_str);
    assert!(status.message().contains(field), "{status:?}");
    (status.code(), format!("{} {field}", info.reason).trim_end().into())
}

/// Messages as they are on the wire.
pub struct Verbatim;

impl Codec for Verbatim {
    type Encode = Vec<u8>;
    type Decode = Vec<u8>;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, message: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&message);
        Ok(())
    }
}

impl Decoder for Verbatim {
    type Item = Vec<u8>;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Vec<u8>>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining()).into()))
    }
}
