//! `--auto-rewind` where the primary has a guard of its own, which has reported the tail.

use ddlgate_client::ConditionKind;

use super::*;

/// A has rows that B lacks, and is then `read_only`. Both have guards.
async fn with_a_tail_on_the_primary(flavor: Flavor) -> (Chain, Gate, Process, Vec<Process>) {
    let (chain, gate) = (Chain::start_as(flavor, 1, &[]).await, Gate::start().await);
    let producer = gate.producer(&chain.primary, &(chain.standbys() + "--auto-rewind")).await;
    let guards = vec![gate.guard(&chain.primary, "").await, gate.guard(&chain.replicas[0], "").await];
    until("the server ids", async || gate.status().await.tiers.iter().all(|tier| !tier.server.is_empty())).await;
    chain.replicas[0].run("STOP REPLICA IO_THREAD").await;
    chain.primary.run("INSERT INTO d.u VALUES (1); INSERT INTO d.u VALUES (2); SET GLOBAL read_only = ON").await;
    gate.until_read(&chain.primary).await;
    until_reported(&gate, &["A"], &chain.primary).await;
    (chain, gate, producer, guards)
}

async fn its_tier_stops_no_rewind_and_is_held_when_it_comes_back(flavor: Flavor) {
    let (mut chain, gate, producer, guards) = with_a_tail_on_the_primary(flavor).await;
    chain.primary.kill();
    let mut old = chain.promote().await;
    chain.primary.run("ALTER TABLE d.t ADD w INT").await;
    producer.until_logged("the feed was rewound").await;
    until("the DDL", async || texts(&gate).await == ["ALTER TABLE d.t ADD w INT"]).await;

    old.flags.push("--read-only".into());
    old.start().await;
    guards[0].until_logged("the tier is held").await;
    assert_eq!(held_tiers(&gate).await, ["A"]);
}

async fn a_primary_that_lives_on_with_the_tail_stops_the_rewind(flavor: Flavor) {
    let (mut chain, gate, producer, _guards) = with_a_tail_on_the_primary(flavor).await;
    let _old = chain.promote().await;
    chain.primary.run("ALTER TABLE d.t ADD w INT").await;
    assert_contains(&producer.failure().await, &["These tiers went past them: A (through "]);
    assert_eq!(gate.status().await.rewound_to, None);
}

#[tokio::test]
async fn a_replica_that_died_with_the_tail_is_held_too() {
    let (mut chain, gate, producer, _guards) = with_a_tail_on_the_primary(Flavor::MariaDb).await;
    let mut e = MariaDb::new(&["--server-id=5"]).await;
    e.name = 'E';
    e.replicate_from(&chain.primary).await;
    let _guard = gate.guard(&e, "").await;
    until_reported(&gate, &["E"], &chain.primary).await;
    e.kill();
    until("E's guard to miss it", async || {
        let listed = gate.client.conditions(FEED, Some("E")).await.unwrap().conditions;
        listed.into_iter().filter_map(|one| one.condition).any(|one| one.kind() == ConditionKind::ReplicaUnreachable)
    })
    .await;
    chain.primary.kill();
    let _old = chain.promote().await;
    chain.primary.run("INSERT INTO d.u VALUES (3)").await;
    producer.until_logged("the feed was rewound").await;
    assert_eq!(held_tiers(&gate).await, ["A", "E"]);
}

on_every_flavor!(
    its_tier_stops_no_rewind_and_is_held_when_it_comes_back,
    a_primary_that_lives_on_with_the_tail_stops_the_rewind,
);
