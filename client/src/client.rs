//! The client itself, and the calls that create and list feeds and tiers.

use std::time::Duration;

use ddlgate_proto::v1::{self as proto, AlterState, Dialect, TierMode};

use crate::{
    Credentials, Reason, Result,
    connection::{Connection, call},
};

/// A connection to a coordinator, and the start of every use of this library. Clones share it.
///
/// A call is repeated, on each endpoint in turn, while the coordinator is away, overloaded or at its quota. It gives up
/// after the time that [`Client::with_patience`] sets. A call that returns `Ok` is durable.
#[derive(Debug, Clone)]
pub struct Client {
    pub(crate) connection: Connection,
}

/// The settings for [`Client::create_feed`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct FeedOptions {
    /// The SQL that the upstream speaks.
    pub dialect: Dialect,
    /// Empty: one producer, named `default`.
    pub producers: Vec<String>,
    /// Database and table names ignore letter case. Always so for TiDB.
    pub ignore_name_case: bool,
    /// The first watermark of every producer.
    pub initial_watermark: u64,
}

impl FeedOptions {
    /// The options of a feed with one producer, which begins at position zero.
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, producers: Vec::new(), ignore_name_case: false, initial_watermark: 0 }
    }
}

/// The settings for [`Client::create_tier`].
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TierOptions {
    /// Whether the coordinator releases the tier's work, or the tier is a replica that follows its source by itself.
    pub mode: TierMode,
    /// Empty: one consumer, named `default`.
    pub consumers: Vec<String>,
    /// A gated tier already holds everything at or below it.
    pub initial_checkpoint: u64,
}

impl TierOptions {
    /// The options of a tier with one consumer, which begins where the feed does.
    pub fn new(mode: TierMode) -> Self {
        Self { mode, consumers: Vec::new(), initial_checkpoint: 0 }
    }
}

/// Collects the `$items` of every page of a list.
macro_rules! all_pages {
    ($client:expr, $method:ident, $request:expr, $items:ident) => {{
        let (mut request, mut items) = ($request, Vec::new());
        loop {
            let page = call!($client.connection, query.$method, request.clone()).await?;
            items.extend(page.$items);
            request.page_token = page.next_page_token;
            if request.page_token.is_empty() {
                break Ok(items);
            }
        }
    }};
}
pub(crate) use all_pages;

impl Client {
    /// Takes one or more `HOST:PORT` of one deployment, and moves on to the next when one does not answer. Nothing
    /// is connected until the first call. Must be called within a tokio runtime.
    pub fn new(endpoints: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        Self::with_credentials(endpoints, &Credentials::default())
    }

    /// As [`Self::new`]. An endpoint is reached over TLS if it begins with `https://`, or if the credentials name a
    /// CA, a server or a certificate.
    pub fn with_credentials(
        endpoints: impl IntoIterator<Item = impl Into<String>>,
        credentials: &Credentials,
    ) -> Result<Self> {
        Ok(Self { connection: Connection::new(endpoints.into_iter().map(Into::into), credentials)? })
    }

    /// How long a call is retried before it fails as [`crate::Error::Unavailable`]. The default is a minute.
    pub fn with_patience(mut self, patience: Duration) -> Self {
        self.connection.patience = patience;
        self
    }

    /// Does nothing if the feed exists with the same options.
    pub async fn create_feed(&self, feed: &str, options: &FeedOptions) -> Result<()> {
        let request = proto::CreateFeedRequest {
            feed: feed.into(),
            dialect: options.dialect.into(),
            producers: options.producers.clone(),
            ignore_name_case: options.ignore_name_case,
            initial_watermark: options.initial_watermark,
        };
        call!(self.connection, admin.create_feed, request).await.map(drop)
    }

    /// Does nothing if the tier exists with the same options.
    pub async fn create_tier(&self, feed: &str, tier: &str, options: &TierOptions) -> Result<()> {
        let request = proto::CreateTierRequest {
            feed: feed.into(),
            tier: tier.into(),
            mode: options.mode.into(),
            consumers: options.consumers.clone(),
            initial_checkpoint: options.initial_checkpoint,
        };
        call!(self.connection, admin.create_tier, request).await.map(drop)
    }

    /// Orphans the ALTERs that a server had open when it crashed. `last_position` is the last surviving position that
    /// the crashed run wrote. A producer uses [`crate::Producer::report_crash`] instead.
    pub async fn report_crash(
        &self,
        feed: &str,
        origin_server: &str,
        last_position: u64,
    ) -> Result<proto::ReportCrashResponse> {
        let request =
            proto::ReportCrashRequest { feed: feed.into(), origin_server: origin_server.into(), last_position };
        call!(self.connection, producer.report_crash, request).await
    }

    /// The names of the feeds that the caller may read, sorted.
    pub async fn feeds(&self) -> Result<Vec<String>> {
        all_pages!(self, list_feeds, proto::ListFeedsRequest::default(), feeds)
    }

    /// How far the feed's producers and tiers have got.
    pub async fn status(&self, feed: &str) -> Result<proto::GetStatusResponse> {
        call!(self.connection, query.get_status, proto::GetStatusRequest { feed: feed.into() }).await
    }

    /// The stable DDLs at or above a position, oldest first.
    pub async fn ddls(&self, feed: &str, from_position: u64) -> Result<Vec<proto::Ddl>> {
        let request = proto::ListDdlsRequest { feed: feed.into(), from_position, ..Default::default() };
        all_pages!(self, list_ddls, request, ddls)
    }

    /// As [`Client::ddls`], but what is compacted is left out instead of refused.
    pub async fn kept_ddls(&self, feed: &str, mut from_position: u64) -> Result<Vec<proto::Ddl>> {
        loop {
            match self.ddls(feed, from_position).await {
                // Compaction may also overtake the listing between two pages.
                Err(error) if error.reason() == Some(Reason::Compacted) => from_position = 0,
                ddls => return ddls,
            }
        }
    }

    /// The stable two-phase ALTERs that start at or above a position, in one state or in any, oldest first.
    pub async fn alters(&self, feed: &str, from_position: u64, state: Option<AlterState>) -> Result<Vec<proto::Alter>> {
        let state = state.unwrap_or_default().into();
        let request = proto::ListAltersRequest { feed: feed.into(), from_position, state, ..Default::default() };
        all_pages!(self, list_alters, request, alters)
    }
}
