//! Where a server stands in a feed.

use std::time::Duration;

use ddlgate_binlog::{
    GtidPosition, InvalidGtid, POSITIONS_PER_TRANSACTION,
    failover::executed::ExecutedGtids,
    gtid::{Gtid, GtidSet, Tsid},
    source::gtid_position,
};
use ddlgate_client::{
    Client, Dialect,
    proto::{Ddl, GetStatusResponse, TableVersion},
};
use ddlgate_mysql::{Session, code, replication::status_statement};
use mysql_async::Row;
use tokio::time::{Instant, sleep};

use super::Options;
use crate::{Error, error::Result, feed_status};

const POLL: Duration = Duration::from_millis(25);

/// A primary's log, or what a replica has applied.
///
/// A replica's log, where it keeps one, has a DDL before `gtid_slave_pos` does. What someone wrote on the replica itself
/// is no part of the feed, unless the feed has followed it there.
pub(crate) async fn of_server(session: &mut Session, feed: &GetStatusResponse) -> Result<GtidPosition> {
    if session.dialect() == Dialect::Mysql {
        return of_mysql(session, feed).await;
    }
    let mut position = gtid_position(session, "gtid_slave_pos").await?;
    let logged = gtid_position(session, "gtid_binlog_pos").await?;
    let (own_id, keeps_log): (u32, bool) = session.one("SELECT @@server_id, @@log_bin").await?;
    if position.position() == 0 {
        let cure = "give a primary with a binary log, or a replica that has applied something";
        return if keeps_log { Ok(logged) } else { Err(Error::Config(format!("the server has no position; {cure}"))) };
    }
    let is_source = feed_status::positions(feed).any(|read| read.gtids().any(|gtid| gtid.server == own_id));
    for gtid in logged.gtids().filter(|gtid| is_source || gtid.server != own_id) {
        position.raise_to(gtid).map_err(|invalid| Error::OtherHistory(invalid.to_string()))?;
    }
    Ok(position)
}

/// Leaves out the MariaDB domains that the feed has never had.
pub(super) fn in_domains_of(feed: &GetStatusResponse, at: &GtidPosition) -> GtidPosition {
    let domains: Vec<u32> =
        feed_status::positions(feed).flat_map(|read| Vec::from_iter(read.gtids().map(|last| last.domain))).collect();
    ExecutedGtids::new(GtidPosition::default(), at.gtids().filter(|last| domains.contains(&last.domain))).end
}

async fn of_mysql(session: &mut Session, feed: &GetStatusResponse) -> Result<GtidPosition> {
    let end = feed_status::end_of_log(session, feed).await?;
    let by_offsets = end.as_offset().is_some();
    let is_foreign =
        |read: &GtidPosition| read.as_offset().is_some() != by_offsets || by_offsets && !end.contains_all(read);
    if let Some(read) = feed_status::positions(feed).find(is_foreign) {
        return Err(Error::Config(format!(
            "the feed stands at {read}, and the server at {:?}; give a server with gtid_mode=ON, or for a feed that \
             counts by offsets the very one that the producer reads",
            end.to_string()
        )));
    }
    let Some(executed) = end.as_set() else { return Ok(end) };
    let own: String = session.one("SELECT @@server_uuid").await?;
    let is_own = |tsid: &Tsid| tsid.server.to_string().eq_ignore_ascii_case(&own);
    let has_own = |read: GtidPosition| has_transactions_of(&read, &own);
    let is_unknown_to_feed =
        feed_status::positions(feed).next().is_some() && !feed_status::positions(feed).any(has_own);
    if !is_unknown_to_feed || !replicates(session).await? {
        return Ok(end);
    }
    let mut applied = GtidSet::default();
    for (tsid, numbers) in executed.ranges().filter(|(tsid, _)| !is_own(tsid)) {
        applied.insert(tsid, numbers);
    }
    applied.try_into().map_err(|invalid: InvalidGtid| Error::OtherHistory(invalid.to_string()))
}

/// Whether a MySQL position has a transaction that the server with this UUID ran first.
pub(crate) fn has_transactions_of(position: &GtidPosition, uuid: &str) -> bool {
    let is_own = |tsid: Tsid| tsid.server.to_string().eq_ignore_ascii_case(uuid);
    position.as_set().is_some_and(|set| set.by_tsid().any(|(tsid, _)| is_own(tsid)))
}

/// A primary's first own transactions are on their way into the feed, and a replica's never will be. A user who may not
/// ask is taken to be on a primary, which at worst waits in vain.
async fn replicates(session: &mut Session) -> Result<bool> {
    match session.rows::<Row>(status_statement(session)).await {
        Err(error) if error.code() == Some(code::PRIVILEGE_NEEDED) => Ok(false),
        channels => Ok(!channels?.is_empty()),
    }
}

/// Returns the status in which the feed has all that the server has.
pub(super) async fn until_stable(client: &Client, options: &Options, at: &GtidPosition) -> Result<GetStatusResponse> {
    let began = Instant::now();
    loop {
        let status = client.status(&options.feed).await?;
        let stable = status.stable_watermark;
        if stable >= at.position()
            && (at.is_one_sequence() || feed_status::positions(&status).all(|read| read.contains_all(at)))
        {
            return Ok(status);
        }
        if began.elapsed() >= options.patience {
            return Err(Error::Unfinished(format!(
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
    let gtid = version.statement.as_ref().and_then(|statement| Gtid::of(&statement.parsed_source_position));
    match gtid {
        Some(gtid) if !version.imported => at.contains(gtid),
        _ => version.schema_version <= last_position_of(at),
    }
}

/// The same for any DDL.
pub(super) fn has_passed_ddl(at: &GtidPosition, ddl: &Ddl) -> bool {
    let gtid = ddl.statement.as_ref().and_then(|statement| Gtid::of(&statement.parsed_source_position));
    gtid.map_or(ddl.position <= last_position_of(at), |gtid| at.contains(gtid))
}
