//! Three nodes of ddlgate beside three of etcd, each with its default timeouts.

use std::time::{Duration, Instant};

use ddlgate_tests::Cluster;
use tokio::time::{sleep, timeout};

use super::{
    Ratios,
    calls::{IN_FLIGHT, value},
    etcd::Etcd,
    feed::{Counter, Feed},
    measure::{TURNS, Turn, print_heading},
};
use crate::contest::median_by;

/// etcd drops a write that it has sent on to a dead leader, so an attempt must not be waited for to its end.
const ATTEMPT: Duration = Duration::from_millis(50);

pub async fn compare() -> Ratios {
    let (mut cluster, mut members, count) = (Cluster::start().await, Etcd::start(3).await, Counter::default());
    print_heading(&format!("Three nodes, beside three of etcd {}", members[0].version().await));
    let feed = Feed::create(&cluster.addresses[&cluster.leader().await], "write", IN_FLIGHT).await;
    let etcd = &members[etcd_leader(&members).await];
    let ids: [Vec<_>; 2] = [
        cluster.nodes.values().map(|node| node.server.id()).collect(),
        members.iter().map(|member| member.server.id()).collect(),
    ];
    let write = async |side, lane| {
        let number = count.next();
        match side {
            0 => feed.advance(lane, number, &value(number)).await.unwrap(),
            _ => etcd.put(&format!("write/{lane}"), &value(number)).await.unwrap(),
        }
        None
    };
    let take = async |side: usize| Turn::take(&ids[side], IN_FLIGHT, async |lane| write(side, lane).await).await;
    let [ours, theirs] = Turn::alternate("cluster_write_64", ["ddlgate", "etcd"], take).await;

    let mut pauses = [Vec::new(), Vec::new()];
    for _ in 0..TURNS {
        let [leader, follower, _] = cluster.until_whole().await[..] else { unreachable!("there are three nodes") };
        let feed = Feed::at(&cluster.addresses[&follower], "write");
        cluster.node(leader).server.kill();
        pauses[0].push(until_written(async || feed.advance(0, count.next(), "").await.is_ok()).await);
        cluster.node(leader).restart().await;

        let leader = etcd_leader(&members).await;
        members[leader].server.kill();
        pauses[1].push(until_written(async || members[(leader + 1) % 3].put("write/0", "").await.is_ok()).await);
        members[leader].restart().await;
    }
    println!("From kill -9 of the leader until a write succeeds: ddlgate {:.2?}, etcd {:.2?}", pauses[0], pauses[1]);
    let [our_pause, their_pause] = pauses.map(|pauses| median_by(pauses, Duration::as_secs_f64));
    vec![
        ("cluster_write_64", ours.calls_per_second / theirs.calls_per_second),
        ("cluster_resume", their_pause.div_duration_f64(our_pause)),
    ]
}

async fn etcd_leader(members: &[Etcd]) -> usize {
    for (number, member) in members.iter().enumerate() {
        if member.is_leader().await {
            return number;
        }
    }
    panic!("etcd has no leader");
}

async fn until_written(write: impl AsyncFn() -> bool) -> Duration {
    let began = Instant::now();
    while timeout(ATTEMPT, write()).await != Ok(true) {
        assert!(began.elapsed() < Duration::from_secs(60), "writes did not resume");
        sleep(Duration::from_millis(5)).await;
    }
    began.elapsed()
}
