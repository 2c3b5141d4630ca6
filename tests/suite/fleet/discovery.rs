//! Replicas that come, go, are repointed, and cannot be guarded.

use std::{io::ErrorKind::WouldBlock, net::TcpListener};

use ddlgate_client::ConditionKind::{SchemaDrift, Stopped, UnguardedReplica};
use ddlgate_tests::*;

use super::{File, create_user, tier_of, until_condition, until_guarded_below};

fn feed_of(primary: &MariaDb, keys: &str) -> String {
    let source = primary.url("ddlgate");
    format!("password-file = 'password'\n[feed.main]\nsource = '{source}'\ndiscover-every = 1\n{keys}\n")
}

#[tokio::test]
async fn a_replica_that_cannot_be_guarded_is_named_and_no_other_host_is_connected_to() {
    let (primary, gate) = (MariaDb::new(&[]).await, Gate::start().await);
    let elsewhere = TcpListener::bind("127.0.0.2:0").unwrap();
    let port = elsewhere.local_addr().unwrap().port();
    let mut replica = MariaDb::install(&["--report-host=127.0.0.2", &format!("--report-port={port}")]);
    replica.name = 'B';
    replica.start().await;
    replica.replicate_from(&primary).await;
    create_user(&primary).await;
    primary.run("REVOKE CONNECTION ADMIN, REPLICATION MASTER ADMIN ON *.* FROM ddlgate").await;

    let file = File::new("");
    let mut init = gate.cli(&format!("init --feed main --password-file password {}", primary.url("ddlgate")));
    let output = init.arg("--config").arg(&file.path).current_dir(file.folder.path()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let grant = "GRANT REPLICATION MASTER ADMIN, CONNECTION ADMIN ON *.* TO 'ddlgate'@'%';";
    assert_contains(&String::from_utf8(output.stdout).unwrap(), &[grant, "did not list their replicas"]);

    file.write(&feed_of(&primary, "allow-host = '127.0.0.1'"));
    let run = file.run(&gate, "");
    until_condition(&gate, UnguardedReplica, "run GRANT REPLICATION MASTER ADMIN").await;
    primary.run("GRANT REPLICATION MASTER ADMIN ON *.* TO ddlgate").await;
    until_condition(&gate, UnguardedReplica, "does not allow that host").await;
    let status = gate.cli("status --check").output().unwrap();
    let named = format!("server id 2 at 127.0.0.2:{port} has no guard");
    assert_contains(&String::from_utf8(status.stdout).unwrap(), &["UNGUARDED_REPLICA", &named, "allow-host"]);
    assert_eq!(status.status.code(), Some(1));
    let other = gate.run(&format!("init --feed other --config {} {}", file.path.display(), primary.url("ddlgate")));
    assert_contains(&other, &["get no guard", &format!("127.0.0.2:{port}, server id 2")]);

    replica.shut_down().await;
    replica.flags.clear();
    replica.start().await;
    until_condition(&gate, UnguardedReplica, "run GRANT CONNECTION ADMIN").await;
    primary.run("GRANT CONNECTION ADMIN ON *.* TO ddlgate").await;
    until_guarded_below(&gate, &replica, &primary).await;
    until("nothing to be unguarded", async || gate.conditions(UnguardedReplica).await.is_empty()).await;

    elsewhere.set_nonblocking(true).unwrap();
    assert_eq!(elsewhere.accept().unwrap_err().kind(), WouldBlock);
    assert!(!run.log().contains(PASSWORD));
}

#[tokio::test]
async fn guards_follow_their_replicas_and_are_found_again_while_the_primary_is_down() {
    let (mut chain, gate) = (Chain::start(2).await, Gate::start().await);
    create_user(&chain.primary).await;
    let keys = "allow-host = '127.0.0.0/30'\nverify-every = 1";
    let file = File::new(&feed_of(&chain.primary, keys));
    let mut run = file.run(&gate, "");
    let [b, c] = &chain.replicas[..] else { unreachable!() };
    until_guarded_below(&gate, c, b).await;

    c.run("SET sql_log_bin = 0; ALTER TABLE d.u ADD stray INT").await;
    let (tier, drift) = until_condition(&gate, SchemaDrift, "differs from the catalog in d.u").await;
    assert_eq!((tier, drift.needs_person), (tier_of(c), true));
    c.run("SET sql_log_bin = 0; ALTER TABLE d.u DROP stray; STOP SLAVE").await;
    c.replicate_from(&chain.primary).await;
    until_guarded_below(&gate, c, &chain.primary).await;
    until("the drift to pass", async || gate.conditions(SchemaDrift).await.is_empty()).await;

    b.run("STOP SLAVE; RESET SLAVE ALL").await;
    assert_eq!(until_condition(&gate, Stopped, "no longer replicates from this chain").await.0, tier_of(b));
    file.apply(&feed_of(&chain.primary, &format!("{keys}\ndelete-gone-after = 1")), &run).await;
    until("the tier to be deleted", async || gate.status().await.tiers.len() == 1).await;
    assert_eq!(gate.status().await.tiers[0].tier, tier_of(c));

    run.ask_to_stop();
    assert!(run.exit_status().await.success());
    chain.primary.kill();
    file.run(&gate, "").until_logged("guarding the replica").await;
}

#[tokio::test]
async fn a_mysql_replica_that_reports_no_host_is_found() {
    let (chain, gate) = (Chain::start_as(Flavor::MySql, 1, &[]).await, Gate::start().await);
    create_user(&chain.primary).await;
    let file = File::new(&feed_of(&chain.primary, "allow-host = '127.0.0.1'"));
    let _run = file.run(&gate, "");
    until_guarded_below(&gate, &chain.replicas[0], &chain.primary).await;
}

#[tokio::test]
async fn tiers_are_shared_with_declared_guards_and_with_those_that_a_person_starts() {
    let (chain, gate) = (Chain::start_as(Flavor::MariaDb11, 2, &[]).await, Gate::start().await);
    let [b, c] = &chain.replicas[..] else { unreachable!() };
    create_user(&chain.primary).await;
    chain.until_caught_up().await;
    let _earlier = gate.producer(&chain.primary, "").await;
    let single = gate.guard(c, "").await;
    until("C's server id", async || gate.status().await.tiers[0].server == "3").await;
    drop(single);

    // C is reached only through the declared B, and gets a second connection that is no part of the feed.
    c.run(&format!("CHANGE MASTER 'other' TO master_host = '127.0.0.1', master_port = {}", free_port())).await;
    let declared = format!("allow-host = '127.0.0.1'\n[feed.main.replica.mine]\nreplica = '{}'", b.url("ddlgate"));
    let file = File::new(&feed_of(&chain.primary, &declared));
    let run = file.run(&gate, "");
    let guardings = || run.log().lines().filter(|line| line.contains("\"C\"}: guarding the replica")).count();
    until("C to be guarded", async || guardings() >= 1).await;
    until("B to be guarded", async || gate.status().await.tiers.len() == 2).await;
    assert_eq!(Vec::from_iter(gate.status().await.tiers.into_iter().map(|one| one.tier)), ["C", "mine"]);

    let mut single = gate.guard(c, "--connection=").await;
    run.until_logged("leaving the tier to the other guard").await;
    single.ask_to_stop();
    assert!(single.exit_status().await.success());
    until("C to be guarded again", async || guardings() >= 2).await;
}
