//! What callers see when nodes fail.

use std::{cell::Cell, time::Duration};

use ddlgate_client::{Client, ConsumerName, Key, LockRequest, Statement};
use ddlgate_proto::v1::{GetStatusRequest, Verdict};
use ddlgate_tests::*;
use futures_util::FutureExt;
use tonic::Code;

use super::{assert_holds_ddls, write};
use crate::raw::{self, Raw, TIER, check, ddl, refusal, rows};

const LONG: Duration = Duration::from_secs(3_000);

#[tokio::test]
async fn any_node_answers_and_without_a_majority_none_does() {
    let mut cluster = Cluster::start().await;
    for (id, gate) in &cluster.nodes {
        write(&gate.client, [*id].into_iter(), 0).await;
    }
    for gate in cluster.nodes.values() {
        assert_holds_ddls(&gate.client, 3).await;
        assert_eq!(refusal(Raw::to(gate).register(9, "TRUNCATE t").await).1, "FENCED");
    }

    let [leader, one, other] = cluster.until_whole().await[..] else { panic!() };
    let raw = raw::set_up(&cluster.nodes[&leader]).await;
    cluster.node(one).server.kill();
    cluster.node(other).server.kill();
    let no_leader = (Code::Unavailable, "NO_LEADER".to_owned());
    let status_of = async |feed: &str| raw.query().get_status(GetStatusRequest { feed: feed.into() }).await;
    let (read, missing, write) = tokio::join!(status_of(FEED), status_of("none"), raw.register(9, "TRUNCATE t"));
    assert_eq!([refusal(read), refusal(missing), refusal(write)], [(); 3].map(|()| no_leader.clone()));
    assert_contains(&cluster.node(leader).run("cluster status"), &["NO LEADER", "down"]);

    cluster.node(other).restart().await;
    assert_holds_ddls(&cluster.client, 3).await;
}

#[tokio::test]
async fn a_deposed_leader_never_says_safe() {
    let cluster = Cluster::start().await;
    let [old, other, _] = cluster.until_whole().await[..] else { panic!() };
    let (old, raw) = (&cluster.nodes[&old], raw::set_up(&cluster.nodes[&old]).await);
    raw.register(5, "TRUNCATE t").await.unwrap();
    raw.advance(5).await;
    let ask = async || raw.check(check(vec![ddl(5)], 5, Duration::ZERO)).await.map(|decisions| decisions[0].verdict());
    assert_eq!(ask().await.unwrap(), Verdict::Safe);

    // In its memory the DDL stays released to this caller, so the question needs no write.
    old.server.signal("STOP");
    let mut successor = cluster.nodes[&other].client.join_consumer(&ConsumerName::new(FEED, TIER)).await.unwrap();
    successor.mark(&[Key::ddl(5)]).await.unwrap();
    let wake = async {
        tokio::time::sleep(Duration::from_millis(100)).await;
        old.server.signal("CONT");
    };
    let (answers, ()) = tokio::join!(futures_util::future::join_all((0..20).map(|_| ask())), wake);
    for answer in answers {
        assert!(["FENCED", "NO_LEADER"].contains(&refusal(answer).1.as_str()));
    }
}

#[tokio::test]
async fn a_long_poll_and_a_watch_outlast_the_leader() {
    let mut cluster = Cluster::start_with(&["--election-timeout", "1500ms"]).await;
    let [leader, follower, _] = cluster.until_whole().await[..] else { panic!() };
    let raw = raw::set_up(&cluster.nodes[&follower]).await;
    let client = Client::new([leader, follower].map(|id| &cluster.addresses[&id])).unwrap();
    let mut watch = client.watch_feed(FEED);
    watch.next().await.unwrap();
    // A plain call, which nothing but the follower repeats.
    let polling = raw.clone();
    let poll = tokio::spawn(async move { polling.check(check(vec![rows("t", 7)], 7, LONG)).await });
    while watch.next().await.unwrap().tiers[0].consumers[0].seen_through < 7 {}

    cluster.node(leader).server.kill();
    write(&client, [].into_iter(), 0).await;
    assert_eq!(client.join_producer(FEED, "").await.unwrap().advance_watermark(7, "").await.unwrap(), 7);
    assert_eq!(poll.await.unwrap().unwrap()[0].verdict(), Verdict::Safe);
    while watch.next().await.unwrap().stable_watermark < 7 {}
}

#[tokio::test]
async fn a_lock_stays_with_its_holder_whichever_node_fails() {
    let mut cluster = Cluster::start().await;
    write(&cluster.client, 1..2, 0).await;
    let request = LockRequest::new(Statement::new("TRUNCATE d.t1"));
    // The holder calls the first, and the second is killed.
    for (called, killed) in [(0, 0), (1, 0), (1, 1)] {
        let ids = cluster.until_whole().await;
        let holder = Client::new([ids[called], ids[2]].map(|id| &cluster.addresses[&id])).unwrap();
        let mut held = holder.lock_ddl(FEED, &request, |_| {}).await.unwrap().unwrap();
        let (rival, asked) = (cluster.client.clone(), request.clone());
        let rival = tokio::spawn(async move { rival.lock_ddl(FEED, &asked, |_| {}).await });
        let until_queued = async |client: &Client| {
            until("the rival to queue", async || client.locks(FEED).await.unwrap().len() == 2).await;
        };
        until_queued(&holder).await;

        cluster.node(ids[killed]).server.kill();
        until_queued(&holder).await;
        cluster.node(ids[killed]).restart().await;
        cluster.until_whole().await;
        assert!(!rival.is_finished() && held.lost().now_or_never().is_none());
        held.finish(true).await.unwrap();
        rival.await.unwrap().unwrap().unwrap().finish(true).await.unwrap();
    }
}

#[tokio::test]
async fn a_rolling_restart_loses_no_call() {
    let mut cluster = Cluster::start().await;
    let (client, written, is_over) = (cluster.client.clone(), Cell::new(0), Cell::new(false));
    let positions = (1..).take_while(|_| !is_over.get()).inspect(|position| written.set(*position));
    let restart = async {
        for id in [1, 2, 3, 1] {
            let before = written.get();
            until("more writes", async || written.get() > before + 20).await;
            cluster.node(id).server.ask_to_stop();
            assert!(cluster.node(id).server.exit_status().await.success());
            cluster.node(id).restart().await;
        }
        is_over.set(true);
    };
    tokio::join!(write(&client, positions, 0), restart);
    assert_holds_ddls(&client, written.get() as usize).await;
}

#[tokio::test]
async fn a_chain_heals_although_the_leader_is_killed_during_the_incident() {
    let (mut chain, mut cluster) = (Chain::start(3).await, Cluster::start().await);
    cluster.open_to_all(1);
    let gate = &cluster.nodes[&1];
    let producer = gate.producer(&chain.primary, "").await;
    let mut agents = gate.guards(&chain.replicas).await;
    agents.push(producer);
    chain.begin_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;

    // One leader dies with the primary, and the next while the last replica owes its abort.
    agents[2].signal("STOP");
    let leader = cluster.leader().await;
    cluster.node(leader).server.kill();
    chain.crash_primary().await;
    cluster.node(leader).restart().await;
    chain.write_on().await;
    cluster.nodes[&1].until_owed_by(&["D"]).await;
    let leader = cluster.until_whole().await[0];
    cluster.node(leader).server.kill();
    agents[2].signal("CONT");

    chain.assert_healed().await;
    cluster.nodes[&1].until_owed_by(&[]).await;
    assert!(agents.iter_mut().all(Process::is_running));
}
