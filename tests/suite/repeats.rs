//! A repair whose reply is lost runs once, and its caller hears what it did.

use std::{net::SocketAddr, sync::Arc};

use ddlgate_client::{Client, Dialect, FeedOptions, Reason, RewindPoint, TierMode, TierOptions};
use ddlgate_tests::*;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

const REASON: &str = "its reply is lost";

/// A proxy that withholds the replies on the first connection that carries [`REASON`].
struct Relay {
    address: SocketAddr,
    state: Arc<watch::Sender<State>>,
    _tasks: JoinSet<()>,
}

#[derive(PartialEq)]
enum State {
    Open,
    Withholding,
    Cut,
}

impl Relay {
    async fn to(target: String) -> Self {
        let (listener, state) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(watch::Sender::new(State::Open)));
        let (address, shared, mut _tasks) = (listener.local_addr().unwrap(), state.clone(), JoinSet::new());
        _tasks.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(carry(client, target.clone(), shared.clone()));
            }
        });
        Self { address, state, _tasks }
    }

    fn cut(&self) {
        assert!(self.state.send_replace(State::Cut) == State::Withholding);
    }
}

async fn carry(mut client: TcpStream, target: String, state: Arc<watch::Sender<State>>) -> Option<()> {
    let (mut server, mut changes) = (TcpStream::connect(target).await.ok()?, state.subscribe());
    let (mut request, mut reply, mut is_muted) = (vec![0; 1 << 16], vec![0; 1 << 16], false);
    loop {
        tokio::select! {
            read = client.read(&mut request) => {
                let request = &request[..read.ok().filter(|bytes| *bytes > 0)?];
                if *state.borrow() == State::Open && request.windows(REASON.len()).any(|part| part == REASON.as_bytes()) {
                    state.send_replace(State::Withholding);
                    is_muted = true;
                }
                server.write_all(request).await.ok()?;
            }
            read = server.read(&mut reply), if !is_muted => {
                client.write_all(&reply[..read.ok().filter(|bytes| *bytes > 0)?]).await.ok()?;
            }
            _ = changes.changed(), if is_muted => {
                if *changes.borrow() == State::Cut {
                    return None;
                }
            }
        }
    }
}

async fn count_repairs(client: &Client) -> usize {
    client.audit_entries(FEED).await.unwrap().len()
}

/// Cuts the call's connection once the call has run and `meanwhile` has too.
async fn with_reply_lost<T>(gate: &Gate, call: impl AsyncFnOnce(Client) -> T, meanwhile: impl Future) -> T {
    let (relay, before) = (Relay::to(gate.address.clone()).await, count_repairs(&gate.client).await);
    let cut = async {
        until("the call to run", async || count_repairs(&gate.client).await > before).await;
        meanwhile.await;
        relay.cut();
    };
    let (answer, ()) = tokio::join!(call(Client::new([relay.address.to_string()]).unwrap()), cut);
    assert_eq!(count_repairs(&gate.client).await, before + 1);
    answer
}

#[tokio::test]
async fn the_client_repeats_no_repair_and_reports_none_as_refused() {
    let gate = Gate::start().await;
    gate.run("feed create main --dialect mysql --producer a --producer b");
    gate.run("tier create x --feed main");

    let retire = async |client: Client| client.repair(FEED, REASON).retire_producer("b").await;
    assert!(with_reply_lost(&gate, retire, async {}).await.unwrap().changed);

    // Its agent creates the tier again, and that one must stay.
    let delete = async |client: Client| client.repair(FEED, REASON).delete_tier("x").await;
    let options = TierOptions::new(TierMode::Gated);
    let deleted = with_reply_lost(&gate, delete, gate.client.create_tier(FEED, "x", &options)).await.unwrap();
    assert!(deleted.changed && deleted.summary.contains("is deleted"));
    assert_eq!(gate.status().await.tiers.len(), 1);

    let report = async |client: Client| {
        let (mut producer, mut to) = (client.join_producer(FEED, "").await.unwrap(), RewindPoint::new(10));
        producer.advance_watermark(20, "").await.unwrap();
        to.resume_token = REASON.into();
        producer.report_lost_tail(&to, true).await
    };
    assert!(with_reply_lost(&gate, report, async {}).await.unwrap().rewound);

    let delete = async |client: Client| client.repair(FEED, REASON).delete_feed().await;
    assert!(with_reply_lost(&gate, delete, async {}).await.unwrap().changed);
    let again = gate.client.repair(FEED, REASON).delete_feed().await;
    assert_eq!(again.unwrap_err().reason(), Some(Reason::FeedNotFound));
}

#[tokio::test]
async fn a_node_whose_leader_dies_before_its_reply_rewinds_once() {
    use ddlgate_proto::v1::{RewindRequest, repair_service_client::RepairServiceClient};

    let own_addresses = Cluster::planned().addresses;
    let mut relays = std::collections::BTreeMap::new();
    for (id, address) in &own_addresses {
        relays.insert(*id, Relay::to(address.clone()).await);
    }
    let relayed = Cluster::at(relays.iter().map(|(id, relay)| (*id, relay.address.to_string())).collect());
    let mut cluster = Cluster::at(own_addresses);
    for (id, address) in cluster.addresses.clone() {
        cluster.nodes.insert(id, Gate::launch(&address, &[], relayed.flags_of(id, &["--election-timeout=2s"])).await);
    }
    let [leader, follower, _] = cluster.until_whole().await[..] else { panic!() };
    cluster.client.create_feed(FEED, &FeedOptions::new(Dialect::Mysql)).await.unwrap();
    cluster.client.join_producer(FEED, "").await.unwrap().advance_watermark(20, "").await.unwrap();

    // It names no incarnation, so nothing in the request tells a repeat.
    let request = RewindRequest { feed: FEED.into(), position: 10, reason: REASON.into(), ..Default::default() };
    let mut repair = RepairServiceClient::new(crate::raw::Raw::at(&cluster.addresses[&follower]).0);
    let kill = async {
        let client = cluster.node(leader).client.clone();
        until("the rewind", async || count_repairs(&client).await > 0).await;
        cluster.node(leader).server.kill();
        relays[&leader].cut();
    };
    let (reply, ()) = tokio::join!(repair.rewind(request), kill);
    assert!(reply.unwrap().into_inner().rewind.unwrap().rewound);
    assert_eq!(count_repairs(&cluster.client).await, 1);
}
