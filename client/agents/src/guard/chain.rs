//! Whether a server follows the feed's source. The positions of one that does not say nothing of the feed, and an
//! ALTER on it is none of the guard's business.

use std::time::Duration;

use ddlgate_binlog::{GtidPosition, gtid::DomainGtid};
use ddlgate_client::{Client, Condition, ConditionKind, Dialect, proto::GetStatusResponse};
use ddlgate_mysql::replication::links;
use tokio::time::sleep;

use super::{Options, connections, mysql, server::Replica};
use crate::{Error, error::Result, feed_status};

const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// It waits and does not end, since a failover that the producer has yet to follow can look like another chain.
pub(super) async fn until_member(client: &Client, options: &Options, dialect: Dialect) -> Result<()> {
    let mut has_warned = false;
    loop {
        let feed = client.status(&options.feed).await?;
        let looked = if dialect == Dialect::Mysql {
            mysql::ensure_member(client, options, &feed).await
        } else {
            let mut replica = Replica::connect(options).await?;
            let place = replica.place_in(&feed).await?;
            ensure_member(&mut replica, options, &feed, &place).await
        };
        let Err(Error::OtherChain(cause)) = looked else {
            options.conditions.clear(ConditionKind::OtherChain, "");
            return looked;
        };
        let cure = "Check the guard's --replica and --feed, and what the server replicates from. Until it follows the \
                    feed, the guard reports no position and changes nothing on it.";
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(replica = %options.replica, "refusing a server of another chain. {cause} {cure}");
        }
        let refusal = Condition::new(ConditionKind::OtherChain, cause, cure).needing_person();
        options.conditions.replace(&[ConditionKind::ReplicaUnreachable, ConditionKind::Delay], [refusal]);
        sleep(LOOK_AGAIN_AFTER).await;
    }
}

/// For MariaDB. It asks the server nothing if its last transaction is by the feed's last writer.
pub(super) async fn ensure_member(
    replica: &mut Replica,
    options: &Options,
    feed: &GetStatusResponse,
    place: &GtidPosition,
) -> Result<()> {
    let read: Vec<DomainGtid> =
        feed_status::positions(feed).flat_map(|read| read.gtids().collect::<Vec<_>>()).collect();
    if read.is_empty() || place.position() == 0 || place.gtids().any(|gtid| shares_a_writer(&read, gtid)) {
        return Ok(());
    }
    let (id, state): (u32, String) = replica.session.one("SELECT @@server_id, @@gtid_binlog_state").await?;
    let link = connections::take_own(
        &mut links(&mut replica.session).await?,
        |link| &link.name,
        options.connection.as_deref(),
    )?;
    let logged = state.split(',').filter_map(|gtid| gtid.parse().ok()).collect();
    let server = Server { id, source: link.map_or(0, |link| link.source_id), logged, place: place.clone() };
    if server.is_tied_to(feed, &read, &options.tier) {
        return Ok(());
    }
    let list = |gtids: Vec<DomainGtid>| {
        gtids.iter().take(3).map(|gtid| format!("{}-{}", gtid.domain, gtid.server)).collect::<Vec<_>>().join(", ")
    };
    Err(Error::OtherChain(format!(
        "The server does not follow the feed's source: its GTIDs begin with {}, and the feed's with {}.",
        list(place.gtids().collect()),
        list(read)
    )))
}

fn shares_a_writer(read: &[DomainGtid], gtid: DomainGtid) -> bool {
    read.iter().any(|known| (known.domain, known.server) == (gtid.domain, gtid.server))
}

/// A MariaDB whose last writer is not the feed's. One of the two may merely be behind a failover.
struct Server {
    id: u32,
    /// Zero until it has connected.
    source: u32,
    /// The last GTID of each server that ever wrote in its log.
    logged: Vec<DomainGtid>,
    place: GtidPosition,
}

impl Server {
    fn is_tied_to(&self, feed: &GetStatusResponse, read: &[DomainGtid], tier: &str) -> bool {
        let (own, others): (Vec<_>, Vec<_>) = feed.tiers.iter().partition(|one| one.tier == tier);
        let of_tiers = others.iter().flat_map(|other| [&other.server, &other.source_server]);
        let of_alters = feed.unsettled_alters.iter().map(|alter| &alter.origin_server);
        let named = of_tiers.chain(of_alters).filter_map(|id| id.parse().ok());
        let known: Vec<u32> = named.chain(read.iter().map(|gtid| gtid.server)).collect();
        let is_as_before = own.iter().any(|own| {
            own.server == self.id.to_string() && (self.source == 0 || own.source_server == self.source.to_string())
        });
        self.logged.iter().any(|gtid| shares_a_writer(read, *gtid))
            || read.iter().any(|gtid| gtid.server == self.id)
            || self.place.gtids().map(|gtid| gtid.server).chain([self.source]).any(|id| known.contains(&id))
            || (is_as_before && self.place.position() <= feed.stable_watermark)
    }
}

#[cfg(test)]
mod tests {
    use ddlgate_client::proto::TierStatus;

    use super::*;

    #[test]
    fn a_replica_on_either_side_of_a_failover_is_of_the_chain() {
        let tier = |tier: &str, server: &str, source: &str| TierStatus {
            tier: tier.into(),
            server: server.into(),
            source_server: source.into(),
            ..TierStatus::default()
        };
        let tiers = vec![tier("other", "3", "2"), tier("own", "7", "6")];
        let feed = GetStatusResponse { stable_watermark: 500, tiers, ..GetStatusResponse::default() };
        for (id, source, logged, place, is_tied) in [
            (9, 8, "0-8-90", "0-8-90", false),
            (9, 8, "0-8-10", "0-8-10", false),
            (9, 8, "5-1-10", "5-8-10", false),
            (9, 8, "0-1-40,0-8-90", "0-8-90", true),
            (9, 1, "", "0-8-10", true),
            (9, 3, "", "0-8-90", true),
            (9, 8, "", "0-3-90", true),
            (7, 6, "", "0-8-10", true),
            (7, 6, "", "0-8-90", false),
            (7, 8, "", "0-8-10", false),
        ] {
            let logged = logged.split(',').filter_map(|gtid| gtid.parse().ok()).collect();
            let server = Server { id, source, logged, place: place.parse().unwrap() };
            assert_eq!(server.is_tied_to(&feed, &["0-1-50".parse().unwrap()], "own"), is_tied, "{id} {source} {place}");
        }
    }
}
