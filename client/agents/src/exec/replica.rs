//! Whether a server is a replica, on which a DDL would be a drift.

use ddlgate_binlog::GtidPosition;
use ddlgate_client::{Dialect, TierMode, proto::GetStatusResponse};
use ddlgate_mysql::{Session, replication::links};

use crate::{error::Result, feed_status, verify::position::has_transactions_of};

/// The sign by which it is one. `None` if it has none.
pub(super) async fn sign(session: &mut Session, feed: &GetStatusResponse) -> Result<Option<String>> {
    if feed.dialect() == Dialect::Tidb {
        return Ok(None);
    }
    let (id, is_read_only): (u32, bool) =
        session.one("SELECT @@server_id, CAST(@@read_only AS CHAR) NOT IN ('0', 'OFF')").await?;
    let follows = match links(session).await {
        Err(ddlgate_mysql::Error::Refused(_)) => None,
        links => Some(!links?.is_empty()),
    };
    let tier = feed.tiers.iter().find(|tier| {
        tier.mode() == TierMode::Replica && tier.server == id.to_string() && !tier.source_server.is_empty()
    });
    // A primary may follow another server too, as in a ring, or keep the settings from before its promotion.
    let read: Vec<GtidPosition> = feed_status::positions(feed).filter(|read| read.position() > 0).collect();
    let is_written_to = match session.dialect() {
        Dialect::Mariadb => read.iter().any(|read| read.gtids().any(|gtid| gtid.server == id)),
        _ => {
            let uuid: String = session.one("SELECT @@server_uuid").await?;
            read.iter().any(|read| read.as_offset().is_some() || has_transactions_of(read, &uuid))
        }
    };
    Ok(match (follows, tier) {
        (Some(true) | None, Some(tier)) => Some(format!("it is guarded as the tier {:?}", tier.tier)),
        (Some(true), None) if !is_written_to => Some("it replicates from another server".into()),
        (None, None) if !is_written_to && !read.is_empty() => Some("the feed's transactions are other servers'".into()),
        _ => is_read_only.then(|| "it has read_only".into()),
    })
}
