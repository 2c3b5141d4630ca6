//! Where a server stands in a feed.

use std::time::Duration;

use ddlgate_client::{
    Client,
    proto::{GetStatusResponse, TableVersion},
};
use tokio::time::{Instant, sleep};

use super::Options;
use crate::{Error, GtidPosition, POSITIONS_PER_TRANSACTION, database::Session, error::Result, gtid::Gtid};

const POLL: Duration = Duration::from_millis(25);

/// A primary's log, or what a replica has applied.
///
/// A replica's log, where it keeps one, has a DDL before `gtid_slave_pos` does. What someone wrote on the replica itself
/// is no part of the feed, unless the feed has followed it there.
pub(super) async fn of_server(session: &mut Session, feed: &GetStatusResponse) -> Result<GtidPosition> {
    let mut position = session.gtid_position("gtid_slave_pos").await?;
    let logged = session.gtid_position("gtid_binlog_pos").await?;
    let (own_id, keeps_log): (u32, bool) = session.one("SELECT @@server_id, @@log_bin").await?;
    if position.position() == 0 {
        let cure = "give a primary with a binary log, or a replica that has applied something";
        return if keeps_log {
            Ok(logged)
        } else {
            Err(Error::Unsuitable(format!("the server has no position; {cure}")))
        };
    }
    let is_source = producers(feed).any(|read| read.gtids().any(|gtid| gtid.server == own_id));
    for gtid in logged.gtids().filter(|gtid| is_source || gtid.server != own_id) {
        position.raise_to(gtid).map_err(|invalid| Error::Unsuitable(invalid.to_string()))?;
    }
    Ok(position)
}

/// Returns the status in which the feed has all that the server has.
pub(super) async fn until_stable(client: &Client, options: &Options, at: &GtidPosition) -> Result<GetStatusResponse> {
    let began = Instant::now();
    loop {
        let status = client.status(&options.feed).await?;
        let stable = status.stable_watermark;
        if stable >= at.position() && (at.gtids().count() < 2 || producers(&status).all(|read| read.contains_all(at))) {
            return Ok(status);
        }
        if began.elapsed() >= options.patience {
            return Err(Error::Unsuitable(format!(
                "the server stands at {} ({at}), and after {} s the stable watermark is at {stable}; check that the \
                 feed's producer runs and that the server belongs to this feed, or raise --timeout",
                at.position(),
                options.patience.as_secs(),
            )));
        }
        sleep(POLL).await;
    }
}

/// The last position before the next transaction. An import on an idle source lies in between.
pub(super) fn last_position_of(at: &GtidPosition) -> u64 {
    at.position().saturating_add(POSITIONS_PER_TRANSACTION - 2)
}

/// Servers order domains differently, so a DDL's own GTID decides.
pub(super) fn has_passed(at: &GtidPosition, version: &TableVersion) -> bool {
    let gtid = version.statement.as_ref().and_then(|statement| statement.source_position.parse::<Gtid>().ok());
    match gtid {
        Some(gtid) if !version.imported => at.contains(gtid),
        _ => version.schema_version <= last_position_of(at),
    }
}

fn producers(feed: &GetStatusResponse) -> impl Iterator<Item = GtidPosition> {
    let reported = feed.producers.iter().map(|producer| &producer.source_position).filter(|text| !text.is_empty());
    reported.filter_map(|text| text.parse().ok())
}
