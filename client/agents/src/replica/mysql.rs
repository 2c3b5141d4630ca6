//! The guard of a MySQL replica. MySQL has no two-phase ALTER, so there is a position to report and nothing to abort.

use std::convert::Infallible;

use ddlgate_client::proto::GetStatusResponse;
use mysql_async::Row;
use tokio::time::sleep;

use super::{Options, ROUND, connections, seat::Seat};
use crate::{
    Error, GtidPosition,
    database::{Session, text_in},
    error::Result,
    gtid::GtidSet,
};

/// Goes round until the connection to the replica is lost.
pub(super) async fn watch(seat: &mut Seat, options: &Options) -> Result<Infallible> {
    let (mut session, ..) = options.replica.connect_to_any().await?;
    tracing::info!(replica = %options.replica, tier = options.tier, "guarding the replica; on MySQL that is only reporting its position");
    loop {
        let feed = seat.client.status(&options.feed).await?;
        let place = match session.one("SELECT @@global.gtid_mode = 'ON'").await? {
            true => by_gtids(&mut session, &feed, options).await?,
            false => by_offsets(&mut session, options).await?,
        };
        if place.position() > 0 && read_by(&feed).any(|read| read.as_offset().is_some() != place.as_offset().is_some())
        {
            return Err(Error::Unsuitable(
                "the replica's gtid_mode is not that of the feed's source; check --replica and --feed".into(),
            ));
        }
        seat.check_in(&feed, place.position(), &place.to_string()).await?;
        seat.report_source(&mut session, options.connection.as_deref()).await?;
        sleep(ROUND).await;
    }
}

fn read_by(feed: &GetStatusResponse) -> impl Iterator<Item = GtidPosition> {
    feed.producers
        .iter()
        .filter(|one| !one.source_position.is_empty())
        .filter_map(|one| one.source_position.parse().ok())
}

/// Its own transactions count once the feed has followed it. With several channels, the same goes for every server's.
async fn by_gtids(session: &mut Session, feed: &GetStatusResponse, options: &Options) -> Result<GtidPosition> {
    let (own, executed): (String, _) =
        (session.one("SELECT @@server_uuid").await?, session.gtid_position("gtid_executed").await?);
    let mut known = GtidSet::default();
    read_by(feed).for_each(|read| read.as_set().into_iter().for_each(|set| known.add(set)));
    let mut place = GtidSet::default();
    for (series, numbers) in executed.as_set().into_iter().flat_map(GtidSet::ranges) {
        let is_known = known.by_series().any(|(one, _)| one.server == series.server);
        if is_known || (options.connection.is_none() && series.server.to_string() != own) {
            place.insert(series, numbers);
        }
    }
    Ok(place.try_into().unwrap_or_default())
}

fn status_statement(session: &Session) -> &'static str {
    if session.0.server_version() >= (8, 0, 22) { "SHOW REPLICA STATUS" } else { "SHOW SLAVE STATUS" }
}

pub(super) async fn ensure_privilege(session: &mut Session) -> Result<()> {
    session.run(status_statement(session)).await
}

/// In the files of its own source, which must be the feed's.
async fn by_offsets(session: &mut Session, options: &Options) -> Result<GtidPosition> {
    let sql = status_statement(session);
    let (file, offset) = match sql.contains("REPLICA") {
        true => ("Relay_Source_Log_File", "Exec_Source_Log_Pos"),
        false => ("Relay_Master_Log_File", "Exec_Master_Log_Pos"),
    };
    let channel = |row: &Row| {
        let text = |column| text_in(row, column).unwrap_or_default();
        (text("Channel_Name"), format!("{}:{}", text(file), text(offset)))
    };
    let mut all: Vec<(String, String)> = session.rows::<Row>(sql).await?.iter().map(channel).collect();
    let own = connections::take_own(&mut all, |(name, _)| name, options.connection.as_deref())?;
    if own.is_none() && !all.is_empty() {
        return Err(connections::name_one("the replica has no such channel", all.iter().map(|(name, _)| name)));
    }
    // It has no file until it has connected.
    Ok(own.and_then(|(_, place)| place.parse().ok()).unwrap_or_default())
}
