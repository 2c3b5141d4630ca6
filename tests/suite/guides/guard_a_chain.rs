use ddlgate_tests::*;

use super::Guide;
use crate::fleet::{tier_of, until_guarded_below};

#[tokio::test]
async fn two_commands_guard_a_chain_pick_up_a_fifth_server_and_heal_a_crash() {
    let (mut guide, mut chain) = tokio::join!(Guide::open("guard-a-chain"), Chain::start(3));
    guide.server("db", &chain.primary);
    guide.replace("10.0.0.0/16", "127.0.0.1/32");
    guide.replace("10.0.0.2,10.0.0.3", "127.0.0.1");
    guide.log = "info,ddlgate_agents::pace=debug";
    guide.sql(&[&chain.primary]).await;
    chain.until_caught_up().await;

    let checked = guide.shell().await;
    assert_contains(&checked, &[&format!("{}, server id 4", tier_of(&chain.replicas[2]))]);
    assert!(!checked.contains("Missing grants") && !checked.contains(PASSWORD), "{checked}");
    for (source, replica) in [&chain.primary].into_iter().chain(&chain.replicas).zip(&chain.replicas) {
        until_guarded_below(&guide.gate, replica, source).await;
    }
    for listing in [guide.shell().await, guide.shell().await] {
        chain.replicas.iter().for_each(|replica| assert_contains(&listing, &[&tier_of(replica)]));
    }

    let (gate, run) = (&guide.gate, &guide.jobs[0]);
    let mut fifth = MariaDb::install(&[]);
    fifth.name = 'E';
    fifth.start().await;
    fifth.replicate_from(&chain.replicas[2]).await;
    fifth.until_caught_up_with(&chain.primary).await;
    chain.replicas.push(fifth);
    chain.begin_alter(Window::Recovered).await;
    until_guarded_below(gate, &chain.replicas[3], &chain.replicas[2]).await;

    // The crash finds the guards in their long rests.
    until("the source to be idle", async || run.log().rfind("source is idle") > run.log().rfind("source is busy"))
        .await;
    chain.crash_primary().await;
    chain.write_on().await;
    chain.assert_healed().await;
    gate.until_owed_by(&[]).await;
    assert_eq!(gate.status().await.tiers.len(), 4);
    // The producer registers with its source as a replica does.
    assert!(!run.log().contains(PASSWORD) && !run.log().contains("at ddlgate:0"), "{}", run.log());
}
