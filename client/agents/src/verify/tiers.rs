//! Compares every replica of a feed in one run, at the address that its guard reports.

use std::collections::HashMap;

use ddlgate_client::{
    Client, TierMode,
    proto::{ListConditionsResponse, TierStatus},
};
use ddlgate_mysql::{Database, replica_filters::ReplicaFilters};
use futures_util::{StreamExt, future::join_all, stream};

use super::{Options, Report};
use crate::Error;

const SERVERS_AT_ONCE: usize = 4;

/// How to reach a server whose address an agent has reported. An agent can report any, and whoever answers there is
/// sent the login, so only some hosts are allowed.
#[derive(Debug, Clone)]
pub struct AllowedHosts {
    /// A server whose login serves for the others. Its own host is allowed.
    pub login: Database,
    /// The other hosts that are, as the agents' URLs spell them.
    pub allowed_hosts: Vec<String>,
}

impl AllowedHosts {
    /// The server of a tier, or with an empty name the source. The error says why it is not to be had.
    pub fn server_of(&self, reports: &ListConditionsResponse, tier: &str) -> Result<Database, String> {
        let server = reports.servers.iter().find(|one| one.tier == tier).and_then(|one| one.server.as_ref());
        let address = server.map_or("", |server| &server.address);
        let parts =
            address.rsplit_once(':').and_then(|(host, port)| Some((host.trim_matches(['[', ']']), port.parse().ok()?)));
        let (host, port) =
            parts.ok_or("its agent has reported no host and port; start that, or give the server by itself")?;
        let mut allowed = self.allowed_hosts.iter().map(String::as_str).chain([self.login.host()]);
        match allowed.any(|allowed| allowed.trim_matches(['[', ']']).eq_ignore_ascii_case(host)) {
            true => Ok(self.login.at(host, port)),
            false => Err(format!("it is at {address}; to send the login there, give --allow-host {host}")),
        }
    }
}

/// What came of one tier.
#[derive(Debug, Clone)]
pub enum TierReport {
    /// Its replica was compared.
    Compared(Database, Report),
    /// Its replica was not, for this reason.
    Failed(String),
    /// It is no replica, and its tables need not be the source's.
    Gated,
}

/// Runs [`run`](super::run) with these options on each replica. The tiers come by name.
pub async fn run_on_tiers(
    client: &Client,
    options: &Options,
    reach: &AllowedHosts,
) -> Result<Vec<(String, TierReport)>, Error> {
    let (tiers, reports) = (client.status(&options.feed).await?.tiers, client.conditions(&options.feed, None).await?);
    let replicas = Vec::from_iter(tiers.iter().filter(|tier| tier.mode() == TierMode::Replica));
    let has_followers = |tier: &&&TierStatus| replicas.iter().any(|other| other.source_server == tier.server);
    let relays = replicas.iter().filter(has_followers).map(async |tier| {
        let filters = async {
            let (mut session, ..) = reach.server_of(&reports, &tier.tier).ok()?.connect_to_any().await.ok()?;
            ReplicaFilters::of(&mut session).await.ok()?
        };
        (tier.server.as_str(), (tier.source_server.as_str(), filters.await.unwrap_or_default()))
    });
    let relays: HashMap<_, _> = join_all(relays).await.into_iter().collect();
    let compare = async |tier: &TierStatus| {
        let server = match reach.server_of(&reports, &tier.tier) {
            _ if tier.mode() != TierMode::Replica => return TierReport::Gated,
            Ok(server) => server,
            Err(why) => return TierReport::Failed(why),
        };
        // A replica lacks what a relay above it leaves out. The count ends the walk in a ring.
        let above = std::iter::successors(relays.get(tier.source_server.as_str()), |(source, _)| relays.get(source));
        let filters_above = above.take(relays.len()).flat_map(|(_, filters)| filters.clone()).collect();
        match super::run(client, &Options { server: server.clone(), filters_above, ..options.clone() }).await {
            Ok(report) => TierReport::Compared(server, report),
            Err(error) => TierReport::Failed(format!("{server}: {error}")),
        }
    };
    let all = stream::iter(&tiers).map(async |tier| (tier.tier.clone(), compare(tier).await));
    Ok(all.buffered(SERVERS_AT_ONCE).collect().await)
}
