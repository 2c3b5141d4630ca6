//! The operator's calls that override the rules.

use ddlgate_proto::v1 as proto;

use crate::{Client, Result, connection::call};

/// The last position of a feed that stands.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RewindPoint {
    pub position: u64,
    /// What the producers that are taken back get when they join.
    pub resume_token: String,
    /// The position as the upstream prints it.
    pub source_position: String,
}

impl RewindPoint {
    pub fn new(position: u64) -> Self {
        Self { position, ..Self::default() }
    }
}

impl Client {
    /// Voids the feed above a position, starts a new incarnation, fences every agent, and holds each tier that may have
    /// applied what is void.
    pub async fn rewind(&self, feed: &str, to: &RewindPoint) -> Result<proto::RewindResult> {
        self.send_rewind(feed, to, false).await
    }

    /// What [`Client::rewind`] would do.
    pub async fn preview_rewind(&self, feed: &str, to: &RewindPoint) -> Result<proto::RewindResult> {
        self.send_rewind(feed, to, true).await
    }

    async fn send_rewind(&self, feed: &str, to: &RewindPoint, dry_run: bool) -> Result<proto::RewindResult> {
        let RewindPoint { position, resume_token, source_position } = to.clone();
        let (feed, incarnation) = (feed.to_owned(), self.status(feed).await?.incarnation);
        let request = proto::RewindRequest { feed, position, resume_token, source_position, incarnation, dry_run };
        Ok(call!(self.connection, admin.rewind, request).await?.result.unwrap_or_default())
    }

    /// Ends a tier's hold, fences its consumers, and returns its checkpoint. With `checkpoint`, the tier was rebuilt
    /// and holds exactly what lies at or below that. Without, it keeps its progress up to the rewind.
    pub async fn reset_tier(&self, feed: &str, tier: &str, checkpoint: Option<u64>) -> Result<u64> {
        let request_id = format!("{:032x}", fastrand::u128(..));
        let request = proto::ResetTierRequest { feed: feed.into(), tier: tier.into(), checkpoint, request_id };
        Ok(call!(self.connection, admin.reset_tier, request).await?.checkpoint)
    }

    /// For an agent that was fenced: whether a rewind or a new feed did it, so that it may drop what it has cached and
    /// join again. If not, another process or an operator took over, and it must stop.
    pub async fn has_new_incarnation(&self, feed: &str, joined: &str) -> Result<bool> {
        Ok(self.status(feed).await?.incarnation != joined)
    }
}
