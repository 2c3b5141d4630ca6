//! ALTERs that were running already when the feed began.

use ddlgate_client::AlterState::{Committed, Open, Orphaned};
use ddlgate_tests::*;
use mysql_async::prelude::Queryable;

const SEARCH_IS_OVER: &str = "the search for older ALTERs is over";

async fn one_is_known_however_old_and_heals_on_an_idle_chain(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 2, &[]).await, Gate::start().await);
    chain.primary.run("ALTER TABLE d.u ADD ended INT").await;
    chain.begin_alter(Window::Copy).await;
    chain.primary.run("FLUSH LOGS; INSERT INTO d.u (id) VALUES (0); FLUSH LOGS; FLUSH LOGS").await;
    let (producer, _guards) = (gate.producer(&chain.primary, "--no-import").await, gate.guards(&chain.replicas).await);
    producer.until_logged(SEARCH_IS_OVER).await;
    until("the start", async || gate.alter_states().await == [Open]).await;
    assert_eq!(gate.client.alters(FEED, 0, None).await.unwrap()[0].start_position, 70);

    chain.crash_primary().await;
    gate.until_owed_by(&[]).await;
    chain.until_relay_recovers().await;
    chain.assert_healed().await;
}

/// The search hangs at the file with the starts, while one ALTER commits, one rolls back, and one dies.
async fn what_happens_during_the_search_counts_after_a_kill(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 2, &["--slave-parallel-threads=8"]).await, Gate::start().await);
    let mut readers = Vec::new();
    for table in ["committed", "rolled_back", "commits_later"] {
        chain.primary.run(&format!("CREATE TABLE d.{table} (a INT)")).await;
        readers.push(chain.primary.connect().await);
        let reader = readers.last_mut().unwrap();
        reader.query_drop(format!("BEGIN; SELECT * FROM d.{table}")).await.unwrap();
        chain.primary.spawn(&format!("ALTER TABLE d.{table} ADD b INT, ALGORITHM=COPY")).await;
        chain.primary.until_threads(readers.len(), "state = 'Waiting for table metadata lock'").await;
    }
    chain.pause_alter(Window::Copy).await;
    chain.primary.run("INSERT INTO d.u VALUES (0); FLUSH LOGS; INSERT INTO d.u VALUES (-1)").await;
    let proxy = Proxy::before(&chain.primary);
    proxy.hold_requests_with(Some(".000001"));
    let words = format!("agent binlog --feed {FEED} --source {}?ssl-mode=DISABLED", proxy.url("producer"));
    let spawn = || Process::spawn(gate.cli(&words).env("DDLGATE_PASSWORD", PASSWORD));
    let (mut producer, _guards) = (spawn(), gate.guards(&chain.replicas).await);
    producer.until_logged("looking for ALTERs").await;

    let doomed = chain.primary.threads("info LIKE 'ALTER TABLE d.rolled_back%'").await[0];
    chain.primary.run(&format!("KILL QUERY {doomed}")).await;
    producer.until_logged("ALTER rolled back").await;
    readers.remove(0);
    producer.until_logged("ALTER committed").await;
    gate.until_read(&chain.primary).await;
    producer.kill();
    readers.clear();
    let is_done = async || chain.primary.threads("info LIKE 'ALTER TABLE d.commits_later%'").await.is_empty();
    until("the second commit", is_done).await;
    let mut producer = spawn();
    gate.until_read(&chain.primary).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    // The feed goes on, far beyond where C gets stuck.
    chain.write_on().await;
    gate.until_read(&chain.primary).await;
    Chain::until_stuck(&chain.replicas[1]).await;
    producer.kill();
    assert_eq!(gate.alter_states().await, [Committed]);

    proxy.hold_requests_with(None);
    let mut producer = spawn();
    chain.assert_healed().await;
    producer.until_logged(SEARCH_IS_OVER).await;
    assert_eq!(gate.alter_states().await, [Orphaned, Committed]);
    chain.primary.run("INSERT INTO d.u VALUES (-2)").await;
    gate.until_read(&chain.primary).await;
    producer.kill();
    assert!(!gate.client.join_producer(FEED, "").await.unwrap().resume_token().contains("look_back"));
}

async fn an_idle_source_is_not_searched_and_one_that_is_found_can_commit(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 1, &[]).await, Gate::start().await);
    let producer = gate.producer(&chain.primary, "--no-import").await;
    chain.primary.run("INSERT INTO d.u VALUES (0)").await;
    gate.until_read(&chain.primary).await;
    assert!(!producer.log().contains("looking for ALTERs"));

    let (alter, gate) = (chain.begin_alter(Window::Online).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, "").await;
    until("the start", async || gate.alter_states().await == [Open]).await;
    chain.unpause().await;
    assert!(alter.await.unwrap());
    gate.until_read(&chain.primary).await;
    assert_eq!(gate.alter_states().await, [Committed]);
}

/// A rewind leaves the producer a bare position, and the server begins with the newest file that follows it.
async fn a_restart_that_follows_a_rewinds_position_is_seen(flavor: Flavor) {
    let (mut chain, gate) = (Chain::start_as(flavor, 0, &[]).await, Gate::start().await);
    let mut producer = gate.producer(&chain.primary, "").await;
    chain.pause_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;
    producer.kill();
    let end = chain.primary.end_of_log().await;
    // As if the feed had read a tail that the crash is going to take.
    let mut ahead = gate.client.join_producer(FEED, "").await.unwrap();
    ahead.advance_watermark_to(ahead.watermark() + 10, "0-1-9999", "").await.unwrap();
    gate.run(&format!("feed rewind --feed {FEED} --to {end} --reason test"));
    chain.crash_primary().await;
    chain.primary.run("FLUSH LOCAL BINARY LOGS").await;
    assert_eq!((chain.primary.end_of_log().await, gate.alter_states().await), (end, vec![Open]));

    let _producer = gate.producer(&chain.primary, "").await;
    until("the orphan", async || gate.alter_states().await == [Orphaned]).await;
}

on_each_mariadb!(
    a_restart_that_follows_a_rewinds_position_is_seen,
    one_is_known_however_old_and_heals_on_an_idle_chain,
    what_happens_during_the_search_counts_after_a_kill,
    an_idle_source_is_not_searched_and_one_that_is_found_can_commit,
);
