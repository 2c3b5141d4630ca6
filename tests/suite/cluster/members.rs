//! Forming, growing and mending a cluster, and the nodes that it turns away.

use std::fs;

use ddlgate_tests::*;

use super::{assert_holds_ddls, crown, write};

async fn refusal_of(gate: &Gate, words: &str) -> String {
    Process::spawn(&mut gate.cli(words)).failure().await
}

/// Makes a lone coordinator node 2 of a new cluster.
async fn grow(mut gate: Gate) -> Cluster {
    let mut addresses = Cluster::planned().addresses;
    addresses.insert(2, gate.address.clone());
    let mut cluster = Cluster::at(addresses);
    gate.flags = cluster.flags_of(2, &[]);
    gate.restart().await;
    cluster.nodes.insert(2, gate);
    for id in [1, 3] {
        cluster.start_node(id, &[]).await;
    }
    cluster
}

#[tokio::test]
async fn a_single_nodes_data_grows_into_a_cluster_whose_backup_restores_into_another() {
    let gate = Gate::start().await;
    write(&gate.client, 1..=3, 0).await;
    assert_contains(&gate.run("cluster status"), &["runs alone"]);
    assert_contains(&refusal_of(&gate, "cluster remove 1").await, &["CLUSTER_UNCHANGED", "--node-id"]);
    let mut cluster = grow(gate).await;
    write(&cluster.client, 4..=5, 0).await;
    crown(&mut cluster, 3).await;
    assert_holds_ddls(&cluster.client, 5).await;

    let (backup, mut gate) = (tempfile::NamedTempFile::new().unwrap(), Gate::start().await);
    cluster.node(1).run(&format!("backup {}", backup.path().display()));
    gate.restore(backup.path()).await;
    let mut restored = grow(gate).await;
    crown(&mut restored, 1).await;
    assert_holds_ddls(&restored.client, 5).await;
}

#[tokio::test]
async fn a_node_that_is_far_behind_and_one_that_replaces_a_dead_one_get_a_snapshot() {
    let mut cluster = Cluster::start().await;
    write(&cluster.client, 1..=2, 0).await;
    cluster.node(1).run("feed create gone --dialect mysql");
    let [_, behind, dead] = cluster.until_whole().await[..] else { panic!() };
    cluster.node(behind).server.kill();
    cluster.client.repair("gone", "a snapshot must delete too").delete_feed().await.unwrap();
    // Each is staged in parts, and together they are more than the log keeps.
    write(&cluster.client, 3..=30, 1_000_000).await;
    cluster.node(behind).restart().await;
    cluster.node(behind).server.until_logged("installing a snapshot").await;
    crown(&mut cluster, behind).await;
    assert_holds_ddls(&cluster.client, 30).await;
    assert_eq!(cluster.client.feeds().await.unwrap(), [FEED]);

    cluster.nodes.remove(&dead);
    cluster.addresses.remove(&dead);
    cluster.node(behind).run(&format!("cluster remove {dead}"));
    cluster.start_node(4, &[]).await;
    let add = format!("cluster add 4={}", cluster.addresses[&4]);
    for _ in 0..2 {
        assert_contains(&cluster.node(behind).run(&add), &["Node 4 has caught up"]);
    }
    crown(&mut cluster, 4).await;
    assert_holds_ddls(&cluster.client, 30).await;
}

#[tokio::test]
async fn a_wiped_node_is_refused_until_it_is_removed_and_added() {
    let mut cluster = Cluster::start().await;
    write(&cluster.client, 1..=2, 0).await;
    cluster.until_whole().await;
    cluster.node(2).server.kill();
    fs::remove_dir_all(cluster.node(2).data_dir()).unwrap();
    let message = cluster.node(2).spawn_server().failure().await;
    assert_contains(&message, &["knows node 2 with another data directory", "ddlgate cluster remove 2"]);

    assert_contains(&refusal_of(cluster.node(1), "cluster remove 3").await, &["no majority of the others is up"]);
    let add = format!("cluster add 2={}", cluster.addresses[&2]);
    cluster.node(1).run("cluster remove 2");
    assert_contains(&refusal_of(cluster.node(1), &add).await, &["start it first"]);
    cluster.until_whole().await;
    cluster.node(2).restart().await;
    cluster.node(1).run(&add);
    crown(&mut cluster, 2).await;
    assert_holds_ddls(&cluster.client, 2).await;

    // A leader that is removed hands over and stops, and does not come back.
    cluster.node(1).run("cluster remove 2");
    assert_eq!(cluster.node(2).server.exit_status().await.code(), Some(1));
    assert_contains(&cluster.node(2).spawn_server().failure().await, &["node 2 was removed"]);
    write(&cluster.client, 3..=3, 0).await;
}

#[tokio::test]
async fn data_of_another_cluster_another_node_or_no_cluster_is_refused() {
    let (mut cluster, mut other, mut lone) = (Cluster::start().await, Cluster::start().await, Gate::start().await);
    write(&other.client, 1..=2, 0).await;
    write(&lone.client, 1..=1, 0).await;
    cluster.node(3).server.kill();
    let as_node = |id| cluster.flags_of(id, &[]);
    let start = async |gate: &mut Gate, flags: Vec<String>| {
        gate.server.kill();
        gate.flags = flags;
        gate.spawn_server().failure().await
    };
    assert_contains(&start(&mut lone, as_node(3)).await, &["has feeds of its own", "empty data directory"]);
    let leader = other.until_whole().await[0];
    other.node(leader).server.ask_to_stop();
    assert!(other.node(leader).server.exit_status().await.success());
    assert_contains(&start(other.node(3), as_node(3)).await, &["belongs to cluster", "most of --peers to cluster"]);
    assert_contains(&start(other.node(3), as_node(2)).await, &["belongs to node 3 of cluster"]);
    assert_contains(&start(other.node(3), Vec::new()).await, &["--node-id 3", "ddlgate-server dump"]);
    assert_contains(&start(&mut lone, as_node(7)).await, &["--node-id 7 is not among --peers"]);
    assert!(cluster.client.feeds().await.unwrap().is_empty());

    // With its majority gone for good, what one node has is still a backup.
    let mut backup = tempfile::NamedTempFile::new().unwrap();
    let mut dump = program("ddlgate-server");
    let dumped = dump.args(["dump", "--data-dir"]).arg(other.node(leader).data_dir()).output().unwrap();
    std::io::Write::write_all(&mut backup, &dumped.stdout).unwrap();
    lone.flags.clear();
    lone.restore(backup.path()).await;
    assert_holds_ddls(&lone.client, 2).await;
}

#[tokio::test]
async fn an_add_that_is_stuck_says_why_and_can_be_run_again() {
    let mut cluster = Cluster::start().await;
    let address = format!("127.0.0.1:{}", free_port());
    // The leader reaches the node, and the node reaches nobody.
    let mistyped = vec!["--node-id=4".into(), format!("--peers=1=127.0.0.1:{},4={address}", free_port())];
    let mut node = Gate::launch(&address, &[], mistyped).await;
    let add = format!("cluster add 4={address}");
    assert_contains(
        &refusal_of(cluster.node(1), &add).await,
        &["has not joined", "--peers", "node 1: Connection refused"],
    );

    cluster.addresses.insert(4, address);
    node.flags = cluster.flags_of(4, &[]);
    node.restart().await;
    assert_contains(&cluster.node(1).run(&add), &["Node 4 has caught up"]);
}
