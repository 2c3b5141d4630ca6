//! The guard of a MySQL replica. MySQL has no two-phase ALTER, so there is a position to report and nothing to abort.

use std::{convert::Infallible, time::Duration};

use ddlgate_binlog::{GtidPosition, gtid::GtidSet, source::gtid_position};
use ddlgate_client::{Client, proto::GetStatusResponse};
use ddlgate_mysql::Error as ServerError;
use ddlgate_mysql::{
    Session,
    replication::{status_field, status_statement},
};
use mysql_async::Row;
use tokio::time::Instant;

use super::{IDLE_ROUND, Options, ROUND, connections, tier_session::TierSession};
use crate::{Error, error::Result, feed_status};

/// How often the coordinator is asked whose log the producer reads, while the replica keeps its source.
const ASK_FOR_SOURCE_EVERY: Duration = Duration::from_secs(5);
/// A producer that runs has said whose log it reads within this time of the feed's beginning, or of a restart.
const SOURCE_IS_NAMED_WITHIN: Duration = Duration::from_secs(5);

/// Whether the replica's offsets are in the feed's log.
#[derive(Default)]
struct SourceCheck {
    /// The replica's source when it was last taken for the feed's, and when that was.
    matched: Option<(String, Instant)>,
    /// Since when the feed has had a position, and no producer has named its source.
    unnamed_since: Option<Instant>,
}

/// Goes round until the connection to the replica is lost.
pub(super) async fn watch(tier_session: &mut TierSession, options: &Options) -> Result<Infallible> {
    let (mut session, ..) = options.replica.connect_to_any().await?;
    tracing::info!(replica = %options.replica, tier = options.tier, "guarding the replica; on MySQL that is only reporting how it does");
    let mut check = SourceCheck::default();
    loop {
        let feed = tier_session.client.status(&options.feed).await?;
        let place = place_in(&mut session, &tier_session.client, options, &feed, &mut check).await?;
        tier_session.check_in(&feed, place.position(), &place.to_string()).await?;
        tier_session.report_source(&mut session, options.connection.as_deref()).await?;
        let longest = if place.position() < feed.stable_watermark { ROUND } else { IDLE_ROUND };
        options.pace.rest(ROUND, longest).await;
    }
}

pub(super) async fn ensure_member(client: &Client, options: &Options, feed: &GetStatusResponse) -> Result<()> {
    let (mut session, ..) = options.replica.connect_to_any().await?;
    place_in(&mut session, client, options, feed, &mut SourceCheck::default()).await.map(drop)
}

pub(super) async fn ensure_privilege(session: &mut Session) -> Result<()> {
    Ok(session.run(status_statement(session)).await?)
}

/// Of the servers whose logs the feed's producers read. Empty while none has said, or if the coordinator is older.
async fn source_uuids(client: &Client, options: &Options) -> Result<Vec<String>> {
    match client.conditions(&options.feed, Some(&options.tier)).await {
        Err(ddlgate_client::Error::Unexpected(_)) => Ok(Vec::new()),
        listed => Ok(listed?.source_uuids),
    }
}

/// No place is given while it may yet turn out to be in another log.
async fn place_in(
    session: &mut Session,
    client: &Client,
    options: &Options,
    feed: &GetStatusResponse,
    check: &mut SourceCheck,
) -> Result<GtidPosition> {
    let has_gtids: bool = session.one("SELECT @@global.gtid_mode = 'ON'").await?;
    let (place, source) = match has_gtids && !feed_status::count_by_offsets(feed) {
        true => (by_gtids(session, feed, options).await?, String::new()),
        false => by_offsets(session, options).await?,
    };
    if place.position() > 0 && !has_gtids && feed_status::positions(feed).any(|read| read.as_offset().is_none()) {
        return Err(Error::Server(ServerError::Setting(
            "the feed counts by GTIDs, and the replica's gtid_mode is not ON; check --replica and --feed".into(),
        )));
    }
    let is_matched = |(same, at): &(String, Instant)| *same == source && at.elapsed() < ASK_FOR_SOURCE_EVERY;
    if !source.is_empty() && !check.matched.as_ref().is_some_and(is_matched) {
        let of_feed = source_uuids(client, options).await?;
        if of_feed.is_empty() {
            let has_begun = feed_status::positions(feed).next().is_some();
            if !has_begun || check.unnamed_since.get_or_insert_with(Instant::now).elapsed() < SOURCE_IS_NAMED_WITHIN {
                return Ok(GtidPosition::default());
            }
        } else if !of_feed.contains(&source) {
            return Err(Error::OtherChain(format!(
                "The server replicates from {source}, and the feed counts in the log of {}. An offset in another log \
                 says nothing of the feed, so a replica below a relay needs GTIDs (gtid_mode=ON) and a feed that began \
                 with them.",
                of_feed.join(", ")
            )));
        }
        check.matched = Some((source, Instant::now()));
    }
    Ok(place)
}

/// Its own transactions count once the feed has followed it. With several channels, the same goes for every server's.
async fn by_gtids(session: &mut Session, feed: &GetStatusResponse, options: &Options) -> Result<GtidPosition> {
    let (own, executed): (String, _) =
        (session.one("SELECT @@server_uuid").await?, gtid_position(session, "gtid_executed").await?);
    let mut known = GtidSet::default();
    feed_status::positions(feed).for_each(|read| read.as_set().into_iter().for_each(|set| known.add(set)));
    let (mut place, mut shares_a_writer) = (GtidSet::default(), false);
    for (tsid, numbers) in executed.as_set().into_iter().flat_map(GtidSet::ranges) {
        let is_known = known.by_tsid().any(|(one, _)| one.server == tsid.server);
        if is_known || (options.connection.is_none() && tsid.server.to_string() != own) {
            place.insert(tsid, numbers);
        }
        shares_a_writer |= is_known;
    }
    // The feed's set has every server that ever wrote in its chain.
    if let (Some((foreign, _)), Some((of_feed, _)), false) =
        (place.by_tsid().next(), known.by_tsid().next(), shares_a_writer)
    {
        return Err(Error::OtherChain(format!(
            "The server does not follow the feed's source: it has GTIDs of {}, and none of the feed's, such as those \
             of {}.",
            foreign.server, of_feed.server
        )));
    }
    Ok(place.try_into().unwrap_or_default())
}

/// In the files of its own source, with that server's UUID. It has neither until it has connected.
async fn by_offsets(session: &mut Session, options: &Options) -> Result<(GtidPosition, String)> {
    let rows: Vec<Row> = session.rows(status_statement(session)).await?;
    let mut all: Vec<(String, Row)> =
        rows.into_iter().map(|row| (status_field(&row, "Connection_name"), row)).collect();
    let Some((_, own)) = connections::take_own(&mut all, |(name, _)| name, options.connection.as_deref())? else {
        return match all.is_empty() {
            true => Ok(Default::default()),
            false => Err(connections::name_one("the replica has no such channel", all.iter().map(|(name, _)| name))),
        };
    };
    let [file, offset, source] =
        ["Relay_Master_Log_File", "Exec_Master_Log_Pos", "Master_UUID"].map(|name| status_field(&own, name));
    // CHANGE REPLICATION SOURCE sets a place, and forgets the source.
    let place = format!("{file}:{offset}").parse().ok().filter(|_| !source.is_empty());
    Ok((place.unwrap_or_default(), source))
}
