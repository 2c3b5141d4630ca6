//! A primary's direct replica, in MariaDB's default parallel mode, when the primary comes back from a crash.

use ddlgate_client::ConditionKind;
use ddlgate_tests::*;

use crate::monitoring::Onlooker;

on_each_mariadb!(
    the_applier_is_serial_while_its_source_is_away_and_a_successor_puts_that_back,
    a_late_guard_gets_a_replica_through_the_recovered_alter_or_says_what_to_run,
    a_copy_is_rolled_back_before_the_server_can_free_it,
    a_freed_copy_is_never_stopped,
);

async fn until_serial(replica: &MariaDb) {
    until("the applier to be serial", async || replica.value("SELECT @@init_slave").await.contains("serial")).await;
}

async fn the_applier_is_serial_while_its_source_is_away_and_a_successor_puts_that_back(flavor: Flavor) {
    let (mut chain, mut gate) = (Chain::start_as(flavor, 2, &[]).await, Gate::start().await);
    let (_producer, mut guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.replicas[0].run("SET GLOBAL init_slave = 'SET NAMES utf8mb4'").await;
    chain.begin_alter(Window::Recovered).await;
    // The guard needs no coordinator for this.
    gate.server.kill();
    chain.primary.kill();
    until_serial(&chain.replicas[0]).await;
    assert_eq!(chain.replicas[1].value("SELECT @@slave_parallel_mode").await, "optimistic");

    guards[0].kill();
    gate.restart().await;
    chain.crash_primary().await;
    chain.write_on().await;
    guards[0] = gate.guard(&chain.replicas[0], "").await;
    chain.assert_healed().await;
    guards[0].until_logged("the applier is optimistic again").await;
    assert_eq!(chain.replicas[0].value("SELECT @@init_slave").await, "SET NAMES utf8mb4");

    // A guard that is asked to stop leaves nothing changed.
    chain.replicas[0].run("SET GLOBAL init_slave = ''").await;
    chain.primary.kill();
    until_serial(&chain.replicas[0]).await;
    guards[0].ask_to_stop();
    assert!(guards[0].exit_status().await.success());
    chain.until_settings_are_back().await;
}

/// Which of the three it is, is a race within the server. Only error 1950 needs a person.
async fn a_late_guard_gets_a_replica_through_the_recovered_alter_or_says_what_to_run(flavor: Flavor) {
    for (alter, next) in [(ALTER, "t"), ("ALTER TABLE d.t MODIFY v BIGINT", "t"), (ALTER, "u")] {
        let (mut chain, gate) = (Chain::start_as(flavor, 2, &[]).await, Gate::start().await);
        let _agents = (gate.producer(&chain.primary, "").await, gate.guard(&chain.replicas[1], "").await);
        if next == "u" {
            chain.primary.run("INSERT INTO d.t SELECT seq, seq FROM d.seq_3_to_20000").await;
        }
        chain.pause_alter_of("d.t", alter, Window::Recovered).await;
        chain.until_altering(&chain.replicas[1]).await;
        chain.replicas[0].run("STOP SLAVE IO_THREAD").await;
        chain.crash_primary().await;
        chain
            .primary
            .run(&String::from_iter((1..30).map(|n| format!("INSERT INTO d.{next} (id) VALUES (-{n});"))))
            .await;
        let [b, c] = &chain.replicas[..] else { unreachable!() };
        b.run("START SLAVE IO_THREAD").await;
        until("B to meet the ALTER", async || {
            let is_stuck = !b.threads("state LIKE '%metadata lock' AND time_ms > 300").await.is_empty();
            is_stuck || b.replication("Slave_SQL_Running").await == "No" || b.has_applied_all_of(&chain.primary).await
        })
        .await;

        let (error, guard) = (b.replication("Last_SQL_Errno").await, gate.guard(b, "").await);
        println!("after writes to {next}, B has error {error}");
        if error == "1950" {
            guard.until_logged("Leave the applier stopped").await;
            let held_back = async || gate.conditions(ConditionKind::GuardHoldsBack).await;
            until("the guard's advice", async || !held_back().await.is_empty()).await;
            let cure = held_back().await.remove(0).1.cure;
            assert_eq!(b.replication("Slave_SQL_Running").await, "No");
            let commands = String::from_iter(cure.lines().filter(|line| line.ends_with(';')));
            c.until_caught_up_with(b).await;
            c.run(&format!("SET lock_wait_timeout = 60; {commands}")).await;
            b.run("START SLAVE").await;
        }
        chain.assert_healed().await;
        chain.until_settings_are_back().await;
    }
}

/// The primary dies while B lacks the end of its log.
async fn crash_ahead_of_b(chain: &mut Chain) {
    let b = &chain.replicas[0];
    b.run("STOP SLAVE IO_THREAD").await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    chain.primary.kill();
    b.run("START SLAVE IO_THREAD").await;
}

async fn a_copy_is_rolled_back_before_the_server_can_free_it(flavor: Flavor) {
    let (mut chain, onlooker) = tokio::join!(Chain::start_as(flavor, 1, &[]), Onlooker::start(&[]));
    let gate = &onlooker.gate;
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.begin_alter(Window::Copy).await;
    crash_ahead_of_b(&mut chain).await;
    until_serial(&chain.replicas[0]).await;
    onlooker.until_shown("B", "", &["APPLIER_SERIAL"]).await;
    chain.crash_primary().await;
    chain.write_on().await;
    chain.assert_healed().await;
    chain.until_settings_are_back().await;
}

async fn a_freed_copy_is_never_stopped(flavor: Flavor) {
    let (mut chain, onlooker) = tokio::join!(Chain::start_as(flavor, 1, &[]), Onlooker::start(&[]));
    let gate = &onlooker.gate;
    let _producer = gate.producer(&chain.primary, "").await;
    chain.begin_alter(if flavor == Flavor::MariaDb11 { Window::AfterOnlineCopy } else { Window::Copy }).await;
    crash_ahead_of_b(&mut chain).await;
    chain.crash_primary().await;
    chain.write_on().await;
    Chain::until_stuck(&chain.replicas[0]).await;
    // This makes the worker go by another command, and ends nothing.
    let b = &mut chain.replicas[0];
    b.run(&format!("KILL QUERY {}", b.threads("info LIKE '%COLUMN c%' AND user = 'system user'").await[0])).await;

    let guard = gate.guard(b, "").await;
    guard.until_logged("kill -9 the server").await;
    onlooker.until_shown("B", "", &["GUARD_HOLDS_BACK", "kill -9 the server"]).await;
    assert!(!guard.log().contains("going to") && b.crash_log().is_none());
    b.kill();
    b.start().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
}
