//! The flags of a cluster's node.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use ddlgate_client::{Credentials, Token};
use ddlgate_core::limits;

use super::NodeId;
use crate::access;

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
#[group(skip)]
pub struct Args {
    /// This node's id among --peers. Without it the coordinator runs alone
    #[arg(long, env = "DDLGATE_NODE_ID", value_name = "ID", requires = "peers")]
    pub node_id: Option<NodeId>,

    /// Every node and the address at which the others reach it, such as 1=a:7450,2=b:7450,3=c:7450
    #[arg(long, env = "DDLGATE_PEERS", value_name = "ID=HOST:PORT,...", requires = "node_id", value_parser = peers)]
    pub peers: Option<BTreeMap<NodeId, String>>,

    /// A token with the role peer, which this node shows the others. Needed with --access-file
    #[arg(long, env = "DDLGATE_PEER_TOKEN_FILE", value_name = "FILE", requires = "node_id")]
    pub peer_token_file: Option<PathBuf>,

    /// The CAs of the other nodes' certificates, in PEM [default: --tls-client-ca, or else the system's]
    #[arg(long, env = "DDLGATE_PEER_CA", value_name = "FILE", requires = "node_id", requires = "tls_cert")]
    pub peer_ca: Option<PathBuf>,

    /// How long a leader may be silent before another is elected. Give every node the same
    #[arg(long, env = "DDLGATE_ELECTION_TIMEOUT", default_value = "750ms", value_name = "DURATION")]
    #[arg(value_parser = election_timeout)]
    pub election_timeout: Duration,
}

/// The flags of a node, once they are known to fit together.
pub struct Settings {
    pub id: NodeId,
    pub peers: BTreeMap<NodeId, String>,
    pub election_timeout: Duration,
    pub credentials: Credentials,
    pub scheme: &'static str,
}

impl Args {
    /// `None` for a coordinator that runs alone.
    pub fn settings(&self, access: &access::Args) -> Result<Option<Settings>, String> {
        let (Some(id), Some(peers)) = (self.node_id, self.peers.clone()) else { return Ok(None) };
        if !peers.contains_key(&id) {
            return Err(format!("--node-id {id} is not among --peers; list every node there, this one too"));
        }
        if access.access_file.is_some() && self.peer_token_file.is_none() {
            return Err(
                "with --access-file a node needs a token of its own; make one with `ddlgate-server token NAME \
                        --role peer`, and give --peer-token-file"
                    .into(),
            );
        }
        let mut credentials = Credentials::default();
        credentials.token = self.peer_token_file.clone().map(Token::File);
        credentials.ca_file = self.peer_ca.clone().or(access.tls_client_ca.clone());
        if access.tls_client_ca.is_some() {
            credentials.certificate_and_key = access.tls_cert.clone().zip(access.tls_key.clone());
        }
        let scheme = if access.tls_cert.is_some() { "https" } else { "http" };
        Ok(Some(Settings { id, peers, election_timeout: self.election_timeout, credentials, scheme }))
    }
}

impl Settings {
    /// The heartbeat interval. openraft sends a heartbeat every one and a half intervals, and waits one for the answer.
    pub fn heartbeat(&self) -> Duration {
        self.election_timeout * 2 / 15
    }
}

pub fn is_address(text: &str) -> bool {
    let has_port = |authority: http::uri::Authority| authority.port_u16().is_some() && !authority.host().is_empty();
    text.len() <= limits::NAME_BYTES && !text.contains('@') && text.parse().is_ok_and(has_port)
}

fn peers(text: &str) -> Result<BTreeMap<NodeId, String>, String> {
    let mut peers = BTreeMap::new();
    for (n, peer) in (1..).zip(text.split(',')) {
        let parsed = peer.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim())));
        let Some((id @ 1.., address)) = parsed.filter(|(_, address)| is_address(address)) else {
            return Err(format!("entry {n} is not ID=HOST:PORT with an id above 0"));
        };
        if peers.values().any(|other| other == address) || peers.insert(id, address.to_owned()).is_some() {
            return Err(format!("entry {n} repeats an id or an address; give each node its own"));
        }
    }
    if peers.len() > limits::NODES { Err(format!("a cluster has at most {} nodes", limits::NODES)) } else { Ok(peers) }
}

fn election_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_sensible = (Duration::from_millis(100)..=Duration::from_secs(10)).contains(&timeout);
    if is_sensible { Ok(timeout) } else { Err("give 100ms to 10s".into()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_are_distinct_ids_with_addresses() {
        assert_eq!(peers("2=b:1, 1=[::1]:2").unwrap(), [(1, "[::1]:2".into()), (2, "b:1".into())].into());
        let too_many: Vec<_> = (1..=limits::NODES + 1).map(|id| format!("{id}=a:{id}")).collect();
        for text in ["", "a:1", "0=a:1", "1=a", "1=:1", "1=http://a:1", "1=u@a:1", "1=a:1,1=b:1", "1=a:1,2=a:1"] {
            assert!(peers(text).is_err(), "{text}");
        }
        assert!(peers(&too_many.join(",")).is_err() && peers(&too_many[1..].join(",")).is_ok());
    }
}
