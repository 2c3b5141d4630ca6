use std::{fs, process::Command};

use ddlgate_client::ConsumerName;
use mysql_async::prelude::Queryable;

use super::*;

#[tokio::test]
async fn failover_with_a_lost_tail_ends_in_a_message_and_a_rewind() {
    let (mut chain, gate) = (Chain::start(3).await, Gate::start().await);
    // This one has the tail, as a direct replica of the old primary may.
    let mut e = MariaDb::new(&["--server-id=5"]).await;
    e.name = 'E';
    e.replicate_from(&chain.primary).await;
    let standbys = chain.standbys() + "--auto-rewind";
    let (producer, mut guards) = (gate.producer(&chain.primary, &standbys).await, gate.guards(&chain.replicas).await);
    guards.push(gate.guard(&e, "").await);
    gate.run("tier create lake --feed main");

    chain.begin_alter(Window::Copy).await;
    chain.replicas[0].run("STOP SLAVE IO_THREAD").await;
    chain.primary.run("CREATE TABLE d.lost (a INT); INSERT INTO d.u VALUES (1)").await;
    gate.until_read(&chain.primary).await;
    until_reported(&gate, &["E"], &chain.primary).await;
    gate.client.unjoined_consumer(&ConsumerName::new(FEED, "lake")).check(&[], 60).await.unwrap();
    chain.primary.kill();
    let old = chain.promote().await;
    // It only lags so far, and the old primary might come back.
    producer.until_logged("has not begun to write").await;

    chain.write_on().await;
    let message = producer.failure().await;
    let command = "`ddlgate feed rewind --feed main --to 0-1-5 --promoted 2 --reason lost-tail`";
    assert_contains(
        &message,
        &["Positions 51 to 70 are lost", "past them: E (through 70), lake (through 60).", command],
    );
    chain.assert_healed().await;
    until_reported(&gate, &["C", "D"], &chain.primary).await;
    assert_contains(&gate.spawn_producer(&old, &standbys).failure().await, &[command]);
    assert_eq!(gate.status().await.stable_watermark, 70);

    assert_contains(&rewind_as_told(&gate, &message), &["Void DDLs: 1"]);
    let _producer = gate.producer(&old, &standbys).await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_eq!(texts(&gate).await, ["ALTER TABLE t ADD e INT"]);
    assert_eq!(held_tiers(&gate).await, ["E", "lake"]);
    guards[3].until_logged("the tier is held").await;
    until_reported(&gate, &["B", "C", "D"], &chain.primary).await;
    assert!(guards.iter_mut().all(Process::is_running));
}

#[tokio::test]
async fn failover_rewinds_by_itself_and_aborts_an_alter_whose_commit_was_lost() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let standbys = chain.standbys() + "--auto-rewind";
    let (producer, _guards) = (gate.producer(&chain.primary, &standbys).await, gate.guards(&chain.replicas).await);
    chain.primary.run("SET GLOBAL gtid_domain_id = 1").await;
    let alter = chain.begin_alter(Window::Copy).await;
    chain.replicas[0].run("STOP SLAVE IO_THREAD").await;
    chain.unpause().await;
    assert!(alter.await.unwrap());
    gate.until_read(&chain.primary).await;
    assert_eq!(gate.alter_states().await, [Committed]);
    chain.primary.kill();
    let _old = chain.promote().await;

    chain.write_on().await;
    chain.assert_healed().await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_contains(&producer.log(), &["Positions 51 to 60 are lost", "the feed was rewound"]);
    assert_eq!((gate.alter_states().await, held_tiers(&gate).await), (vec![Orphaned, Committed], vec![]));
}

/// A replica applies domains side by side, so it can have a later transaction and lack an earlier one.
#[tokio::test]
async fn failover_rewinds_to_before_the_first_loss_and_reads_again_what_survived_after_it() {
    let (mut chain, gate) = (Chain::start(1).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, &(chain.standbys() + "--auto-rewind")).await;
    let mut backup = chain.replicas[0].connect().await;
    backup.query_drop("LOCK TABLES d.u READ").await.unwrap();
    chain
        .primary
        .run("SET gtid_domain_id = 1; DROP TABLE d.u; SET gtid_domain_id = 0; CREATE TABLE d.kept (a INT)")
        .await;
    gate.until_read(&chain.primary).await;
    until("B to apply the second", async || chain.replicas[0].end_of_log().await == "0-1-5").await;
    Chain::until_stuck(&chain.replicas[0]).await;
    chain.primary.kill();
    let waiter = chain.replicas[0].threads("state = 'Waiting for table metadata lock'").await[0];
    chain.replicas[0].run(&format!("KILL QUERY {waiter}")).await;
    let _old = chain.promote().await;
    drop(backup);

    chain.primary.run("CREATE TABLE d.new (a INT)").await;
    assert_catalog_matches(&gate, &chain.primary).await;
    assert_eq!(texts(&gate).await, ["CREATE TABLE d.kept (a INT)", "CREATE TABLE d.new (a INT)"]);
    assert_eq!(gate.status().await.rewound_to, Some(40));
}

/// What a power cut leaves of a server without `sync_binlog`: its files as they were some time before.
async fn power_cut_after(source: &mut MariaDb, lost_work: impl AsyncFnOnce(&MariaDb)) {
    let synced = source.data_dir().with_file_name("synced");
    source.signal("STOP");
    assert!(
        Command::new("cp")
            .args(["-a", "--sparse=always"])
            .args([&source.data_dir(), &synced])
            .status()
            .unwrap()
            .success()
    );
    source.signal("CONT");
    lost_work(source).await;
    source.kill();
    fs::remove_dir_all(source.data_dir()).unwrap();
    fs::rename(synced, source.data_dir()).unwrap();
    source.start().await;
}

#[tokio::test]
async fn a_primary_that_hands_out_the_lost_gtids_again_is_found_out() {
    let without_gtids = ["--gtid-mode=OFF"];
    for (flavor, flags) in [(Flavor::MariaDb, &[][..]), (Flavor::MySql, &[]), (Flavor::MySql, &without_gtids)] {
        let (mut source, gate) = (MariaDb::new_as(flavor, flags).await, Gate::start().await);
        drop(gate.producer(&source, "").await);
        source.run("CREATE DATABASE d; CREATE TABLE d.kept (a INT)").await;
        let kept = source.end_of_log().await;
        power_cut_after(&mut source, async |source| {
            let _producer = gate.producer(source, "").await;
            source.run("CREATE TABLE d.lost (a INT)").await;
            gate.until_read(source).await;
        })
        .await;
        source.run("CREATE TABLE d.new1 (a INT); CREATE TABLE d.new2 (a INT)").await;

        let message = gate.spawn_producer(&source, "").failure().await;
        assert_contains(&message, &["lost the end of its log", "DDLs among them: 1", &format!("--to {kept} ")]);
        let producer = gate.producer(&source, "--auto-rewind").await;
        assert_contains(&producer.log(), &["the feed was rewound"]);
        assert_catalog_matches(&gate, &source).await;
        assert_eq!(
            texts(&gate).await[1..],
            ["kept", "new1", "new2"].map(|name| format!("CREATE TABLE d.{name} (a INT)"))
        );
    }
}

#[tokio::test]
async fn a_mistyped_watermark_is_undone_and_the_producer_goes_on() {
    let (source, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    source.run("CREATE DATABASE d; CREATE TABLE d.old (a INT)").await;
    let mut expected = Vec::new();
    for (n, token) in ["", "0-1-9999"].into_iter().enumerate() {
        let producer = gate.producer(&source, "").await;
        expected.extend([format!("CREATE TABLE d.before{n} (a INT)"), format!("CREATE TABLE d.after{n} (a INT)")]);
        source.run(&expected[2 * n]).await;
        gate.until_read(&source).await;
        gate.client.join_producer(FEED, "").await.unwrap().advance_watermark(99_990, token).await.unwrap();
        source.run(&expected[2 * n + 1]).await;
        assert_contains(&producer.failure().await, &["FENCED"]);

        let message = gate.spawn_producer(&source, "--auto-rewind").failure().await;
        assert_contains(&message, &["watermark is 99990", "mistyped"]);
        rewind_as_told(&gate, &message);
        let _producer = gate.producer(&source, "").await;
        assert_catalog_matches(&gate, &source).await;
        assert_eq!(texts(&gate).await, expected);
    }

    // A producer that runs goes on after a rewind.
    let producer = gate.producer(&source, "").await;
    gate.run("feed rewind --feed main --to 0-1-3 --reason test");
    source.run("DROP TABLE d.old").await;
    producer.until_logged("new incarnation").await;
    assert_catalog_matches(&gate, &source).await;
    assert_eq!(texts(&gate).await[..4], expected);
}
