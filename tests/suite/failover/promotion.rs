use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
};

use super::*;

#[tokio::test]
async fn failover_heals_the_chain_although_the_primary_never_comes_back() {
    let (mut chain, gate) = (Chain::start(3).await, Gate::start().await);
    let (producer, _guards) =
        (gate.producer(&chain.primary, &chain.standbys()).await, gate.guards(&chain.replicas).await);
    chain.begin_alter(Window::Copy).await;
    chain.primary.kill();
    let _old = chain.promote().await;
    producer.until_logged("has not begun to write").await;
    assert_eq!(gate.alter_states().await, [Open]);

    chain.write_on().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_eq!(gate.alter_states().await, [Orphaned, Committed]);
    until_reported(&gate, &["B", "C", "D"], &chain.primary).await;

    // The new primary's own crashes show only in its own log.
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.primary.run("INSERT INTO d.t (id) VALUES (4)").await;
    chain.assert_healed().await;
    assert_eq!(gate.alter_states().await, [Orphaned, Committed, Orphaned]);
}

/// As when only an address is moved. The old primary hangs with its connections open.
#[tokio::test]
async fn failover_to_a_replica_that_still_runs_the_orphan_itself() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let standbys = chain.standbys() + "--max-silence 3600";
    let (_producer, guards) = (gate.producer(&chain.primary, &standbys).await, gate.guards(&chain.replicas).await);
    chain.begin_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;
    chain.primary.signal("STOP");
    let _old = chain.replace_primary();
    chain.primary.run("STOP SLAVE IO_THREAD; INSERT INTO d.u VALUES (1)").await;

    chain.write_on().await;
    chain.assert_healed().await;
    assert_contains(&guards[0].log(), &["started the applier again"]);
}

#[tokio::test]
async fn failover_to_another_domain_while_the_producer_is_down() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let (producer, _guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    drop(producer);
    chain.begin_alter(Window::Copy).await;
    chain.primary.kill();
    let old = chain.promote().await;
    chain.primary.run("SET GLOBAL gtid_domain_id = 2").await;
    chain.write_on().await;

    let sources = [&old, &chain.replicas[0], &chain.primary].map(|server| server.url("producer")).join(",");
    let mut producer = gate.cli("agent binlog --feed main");
    let _producer = Process::spawn(producer.env("DDLGATE_SOURCE", sources).env("DDLGATE_PASSWORD", PASSWORD));
    gate.until_owed_by(&[]).await;
    chain.assert_healed().await;
    assert_catalog_matches(&gate, &chain.primary).await;
}

/// A way to a server that can be cut. Returns its URL.
async fn cable(server: &MariaDb, is_cut: Arc<AtomicBool>) -> String {
    let (listener, port) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), server.port);
    let url = format!("mysql://producer@{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        while let Ok((mut near, _)) = listener.accept().await {
            let is_cut = is_cut.clone();
            tokio::spawn(async move {
                let mut far = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::select! {
                    biased;
                    () = async { while !is_cut.load(Relaxed) { tokio::time::sleep(std::time::Duration::from_millis(10)).await } } => Ok(()),
                    copied = copy_bidirectional(&mut near, &mut far) => copied.map(drop),
                }
            });
        }
    });
    url
}

#[tokio::test]
async fn no_failover_and_a_planned_one_abort_nothing() {
    let (mut chain, gate, is_cut) = (Chain::start(2).await, Gate::start().await, Arc::new(AtomicBool::new(false)));
    chain.primary.replicate_from(&chain.replicas[0]).await;
    let flags = format!(
        "--source {} --source {}",
        cable(&chain.primary, is_cut.clone()).await,
        chain.replicas[1].url("producer")
    );
    let (producer, guard) = (gate.producer(&chain.replicas[0], &flags).await, gate.guard(&chain.replicas[1], "").await);
    let alter = chain.begin_alter(Window::Copy).await;
    let applier = chain.replicas[1].applier_thread().await;

    chain.replicas[0].shut_down().await;
    chain.replicas[0].start().await;
    let second_primary = async |chain: &Chain, id| {
        chain.replicas[0].run(&format!("SET gtid_domain_id = 2; INSERT INTO d.u VALUES ({id})")).await;
        chain.primary.until_caught_up_with(&chain.replicas[0]).await;
        chain.until_caught_up().await;
    };
    second_primary(&chain, 1).await;
    gate.until_read(&chain.primary).await;

    // The primary lives, out of the producer's reach.
    is_cut.store(true, Relaxed);
    producer.until_logged("no connection to a primary").await;
    chain.primary.run("INSERT INTO d.u VALUES (2)").await;
    second_primary(&chain, 3).await;
    producer.until_logged("is set to replicate").await;
    is_cut.store(false, Relaxed);
    gate.until_read(&chain.primary).await;
    assert_eq!((gate.alter_states().await, chain.replicas[1].applier_thread().await), (vec![Open], applier));

    chain.unpause().await;
    assert!(alter.await.unwrap());
    chain.primary.run("SET GLOBAL read_only = ON").await;
    chain.until_caught_up().await;
    let _old = chain.replace_primary();
    chain.write_on().await;
    producer.until_logged("another server has become the primary").await;
    chain.assert_healed().await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_eq!(gate.alter_states().await, [Committed, Committed]);
    assert!(!guard.log().contains("going to"));
}

#[tokio::test]
async fn failover_to_a_replica_whose_log_lacks_an_idle_domain() {
    let (mut chain, gate) = (Chain::start(1).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, &chain.standbys()).await;
    chain.primary.run("SET gtid_domain_id = 1; ALTER TABLE d.u ADD v INT").await;
    chain.until_caught_up().await;
    // It is then like one that began from a backup.
    chain.replicas[0].run("STOP SLAVE; RESET MASTER; START SLAVE").await;
    chain.primary.run("INSERT INTO d.u (id) VALUES (1)").await;
    chain.until_caught_up().await;
    gate.until_read(&chain.primary).await;
    chain.primary.kill();
    let _old = chain.promote().await;

    chain.begin_alter(Window::Copy).await;
    until("the start to be read", async || gate.alter_states().await == [Committed, Open]).await;
    chain.crash_primary().await;
    until("the crash to be seen", async || gate.alter_states().await == [Committed, Orphaned]).await;
}

#[tokio::test]
async fn failover_on_mysql() {
    let (mut chain, gate) = (Chain::start_as(Flavor::MySql, 2, &[]).await, Gate::start().await);
    let standbys = chain.standbys();
    let (producer, _guards) = (gate.producer(&chain.primary, &standbys).await, gate.guards(&chain.replicas).await);
    chain.replicas[1].run("CREATE USER errant").await;
    chain.primary.run("ALTER TABLE d.t ADD a INT").await;
    until_reported(&gate, &["B", "C"], &chain.primary).await;
    chain.replicas[0].run("STOP REPLICA IO_THREAD").await;
    chain.primary.run("ALTER TABLE d.t ADD lost INT").await;
    gate.until_read(&chain.primary).await;
    chain.primary.kill();
    let old = chain.promote().await;
    chain.primary.run("ALTER TABLE d.t ADD b INT; INSERT INTO d.u VALUES (1)").await;
    chain.until_caught_up().await;

    let message = producer.failure().await;
    assert_contains(&message, &["Positions 51 to 60 are lost", "No tier went past"]);
    rewind_as_told(&gate, &message);
    let _producer = gate.producer(&old, &standbys).await;
    assert_catalog_matches(&gate, &chain.primary).await;
    until_reported(&gate, &["B", "C"], &chain.primary).await;
    assert_eq!(held_tiers(&gate).await, [""; 0]);

    // A planned switchover, which brings the errant transaction into the feed.
    chain.primary.run("SET GLOBAL read_only = ON").await;
    let _second = chain.promote().await;
    chain.primary.run("ALTER TABLE d.t ADD c INT").await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_eq!(texts(&gate).await, ["a", "b", "c"].map(|name| format!("ALTER TABLE d.t ADD {name} INT")));
}
