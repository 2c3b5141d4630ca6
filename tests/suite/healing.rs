//! A primary crashes in an ALTER, and the chain A -> B -> C -> D heals by itself.

use ddlgate_client::AlterState::{Committed, Orphaned};
use ddlgate_tests::*;

async fn heals_after_a_crash_in(window: Window) {
    let (mut chain, gate) = (Chain::start(3).await, Gate::start().await);
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.begin_alter(window).await;
    chain.crash_primary().await;
    chain.write_on().await;
    chain.assert_healed().await;
    chain.until_settings_are_back().await;

    gate.until_owed_by(&[]).await;
    gate.until_read(&chain.primary).await;
    assert_eq!(gate.alter_states().await, [Orphaned, Committed]);
    let has_column = chain.replicas[2].rows("SHOW COLUMNS FROM d.t LIKE 'c'").await.len() == 1;
    assert_eq!(has_column, window == Window::Recovered);
}

#[tokio::test]
async fn a_crash_during_a_copy() {
    heals_after_a_crash_in(Window::Copy).await;
}

#[tokio::test]
async fn a_crash_during_an_online_rebuild() {
    heals_after_a_crash_in(Window::Online).await;
}

#[tokio::test]
async fn a_crash_whose_recovery_completes_the_alter() {
    heals_after_a_crash_in(Window::Recovered).await;
}

#[tokio::test]
async fn a_chain_that_was_stuck_before_ddlgate_was_installed() {
    let mut chain = Chain::start(3).await;
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.write_on().await;
    chain.replicas[0].until_caught_up_with(&chain.primary).await;
    Chain::until_stuck(&chain.replicas[1]).await;
    // The relay's restart is one more thing that people try, and it makes a plain STOP SLAVE on C hang.
    chain.replicas[0].shut_down().await;
    chain.replicas[0].start().await;
    assert!(!chain.replicas[1].has_applied_all_of(&chain.primary).await);

    let gate = Gate::start().await;
    // The guards come first, and wait for the feed.
    let guards = Vec::from_iter(chain.replicas.iter().map(|replica| gate.spawn_guard(replica, "")));
    let _producer = gate.producer(&chain.primary, "--from earliest").await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    assert_contains(&guards[0].log(), &["leave the applier alone"]);
    assert_contains(&guards[1].log(), &["interrupting a worker"]);
}

#[tokio::test]
async fn a_replica_that_was_down_during_the_crash() {
    let (mut chain, gate) = (Chain::start(3).await, Gate::start().await);
    let _agents = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.replicas[2].shut_down().await;
    chain.pause_alter(Window::Copy).await;
    chain.until_altering(&chain.replicas[1]).await;
    chain.crash_primary().await;
    chain.write_on().await;
    gate.until_owed_by(&["D"]).await;

    chain.replicas[2].start().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
}

#[tokio::test]
async fn kill_9_of_the_coordinator_and_of_each_agent_during_the_incident() {
    let (mut chain, mut gate) = (Chain::start(3).await, Gate::start().await);
    let (producer, guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.begin_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;

    // The producer sees the restart, cannot report it, and dies with the news.
    drop(guards);
    gate.server.kill();
    chain.crash_primary().await;
    producer.until_logged("the source restarted").await;
    drop(producer);
    chain.write_on().await;

    // Its successor starts before the coordinator does, which dies again once the aborts are owed.
    let mut producer = gate.spawn_producer(&chain.primary, "");
    producer.until_logged("no answer from the coordinator").await;
    gate.restart().await;
    gate.until_owed_by(&["B", "C", "D"]).await;
    gate.restart().await;
    Chain::until_stuck(&chain.replicas[1]).await;

    // C's guard dies as it begins its work, and the coordinator once more while the others do theirs.
    let guard = gate.guard(&chain.replicas[1], "").await;
    guard.until_logged("going to stop and start the applier").await;
    drop(guard);
    let _guards = gate.guards(&chain.replicas).await;
    gate.restart().await;

    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    assert!(producer.is_running());
}

#[tokio::test]
async fn a_restart_that_a_rotation_hides_from_a_producer_that_was_down() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    let (producer, _guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.begin_alter(Window::Copy).await;
    gate.until_read(&chain.primary).await;
    drop(producer);
    chain.crash_primary().await;
    chain.primary.run("FLUSH LOCAL BINARY LOGS").await;

    let _producer = gate.producer(&chain.primary, "").await;
    gate.until_owed_by(&[]).await;
    chain.assert_healed().await;
}

/// The usual reaction to a crash. With two workers a replica has none to spare for the second start, and only notes it.
#[tokio::test]
async fn the_same_alter_is_run_again_before_the_guards_act() {
    for (workers, is_taken_for_the_twin) in
        [("--slave-parallel-threads=4", false), ("--slave-parallel-threads=2", true)]
    {
        let (mut chain, gate) = (Chain::start_with(2, &[workers]).await, Gate::start().await);
        let _producer = gate.producer(&chain.primary, "").await;
        chain.begin_alter(Window::Copy).await;
        chain.crash_primary().await;
        chain.until_relay_recovers().await;
        let second_try = chain.pause_alter(Window::Copy).await;
        gate.until_read(&chain.primary).await;
        if is_taken_for_the_twin {
            chain.until_caught_up().await;
        } else {
            Chain::until_stuck(&chain.replicas[1]).await;
        }

        let guards = gate.guards(&chain.replicas).await;
        gate.until_owed_by(&[]).await;
        chain.unpause().await;
        assert!(second_try.await.unwrap());
        chain.write_on().await;
        chain.assert_healed().await;
        assert_eq!(guards[1].log().contains("take the abort up again"), is_taken_for_the_twin);
    }
}
