//! Failures, reloads, health, and a standby.

use std::{collections::BTreeSet, fs};

use ddlgate_tests::*;
use serde_json::Value;

use super::{File, create_user, manual, until_guarded_below};

/// The status and the body. `None` while nothing listens.
async fn get(port: u16, path: &str) -> Option<(u16, String)> {
    let response = web_client().build().unwrap().get(format!("http://127.0.0.1:{port}{path}")).send().await.ok()?;
    Some((response.status().as_u16(), response.text().await.ok()?))
}

/// Waits until the tier's agent is in this state, and gives the status of `/health` then.
async fn until_state(port: u16, tier: &str, state: &str) -> u16 {
    let mut last = 0;
    until(&format!("{tier} to be {state}"), async || {
        let Some((status, body)) = get(port, "/health").await else { return false };
        last = status;
        let health: Value = serde_json::from_str(&body).unwrap();
        health["agents"].as_array().unwrap().iter().any(|agent| agent["tier"] == tier && agent["state"] == state)
    })
    .await;
    last
}

#[tokio::test]
async fn a_failure_and_a_reload_touch_no_other_agent() {
    let (chain, gate, port) = (Chain::start(1).await, Gate::start().await, free_port());
    let (primary, replica) = (&chain.primary, &chain.replicas[0]);
    create_user(primary).await;
    let writer = format!("CREATE USER writer IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON *.* TO writer");
    primary.run(&writer).await;
    gate.run("feed create other --dialect mariadb");
    gate.run("tier create gated --feed other");
    let first = format!(
        "password-file = 'password'\nhttp-listen = '127.0.0.1:{port}'\n\
         [feed.other.replica.gated]\nreplica = '{guard}'\n\
         [feed.main]\nsource = '{source}'\nallow-host = '127.0.0.1'\ndiscover-every = 1\n",
        guard = replica.url("guard"),
        source = primary.url("ddlgate"),
    );
    let file = File::new(&first);
    let mut run = file.run(&gate, "");
    until_guarded_below(&gate, replica, primary).await;
    assert_eq!(until_state(port, "gated", "failed").await, 503);
    assert_eq!(get(port, "/live").await.unwrap().0, 200);

    file.write(&format!("{first}alow-host = 'x'\n"));
    run.signal("HUP");
    run.until_logged("line 9: unknown key \"alow-host\"; did you mean allow-host?").await;
    assert_contains(&get(port, "/metrics").await.unwrap().1, &["ddlgate_run_file_applied 0"]);

    gate.run("tier delete gated --feed other --reason test");
    fs::write(file.folder.path().join("other"), "not the password").unwrap();
    let second = format!(
        "{first}ignore-replica = 77\n[feed.main.apply.'a \"copy\"']\nsource = '{}'\ntarget = '{}'\n\
         route = 'd=copy'\npassword-file = 'other'\n",
        primary.url("writer"),
        replica.url("writer"),
    );
    // A default that is written out is no change.
    let second = second.replace("[feed.main]", "[feed.main]\nmax-silence = 30");
    file.apply(&second, &run).await;
    assert_contains(&run.log(), &["started=1 restarted=1 stopped=0"]);
    until_state(port, "gated", "running").await;
    until_state(port, "a \"copy\"", "restarting").await;
    fs::write(file.folder.path().join("other"), PASSWORD).unwrap();
    primary.run("INSERT INTO d.t VALUES (3, 3)").await;
    until("the copy", async || replica.try_rows("SELECT * FROM copy.t").await.is_ok_and(|rows| rows.len() == 3)).await;
    assert_eq!(until_state(port, "a \"copy\"", "running").await, 200);

    let metrics = get(port, "/metrics").await.unwrap().1;
    assert_contains(&metrics, &[r#"{feed="main",tier="a \"copy\"",kind="apply",state="running"} 1"#]);
    let served: BTreeSet<&str> =
        metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()).collect();
    let page = manual("docs/fleet.md");
    assert_eq!(page.split('`').filter(|word| word.starts_with("ddlgate_run_")).collect::<BTreeSet<_>>(), served);

    let joins = gate.server.log();
    let joins_of = |words: &str| joins.lines().filter(|line| line.contains(" joined") && line.contains(words)).count();
    assert_eq!([joins_of("producer joined"), joins_of("127.0.0.1:")], [1, 1], "{joins}");
    run.ask_to_stop();
    assert!(run.exit_status().await.success());
    assert!(!run.log().contains(PASSWORD) && !run.log().contains("not the password"));
}

#[tokio::test]
async fn a_standby_takes_over_only_when_the_active_process_is_gone() {
    let (chain, mut gate) = (Chain::start(1).await, Gate::start().await);
    create_user(&chain.primary).await;
    let source = chain.primary.url("ddlgate");
    let file = File::new(&format!(
        "[feed.main]\nsource = '{source}'\npassword-file = 'password'\nallow-host = '127.0.0.1'\ndiscover-every = 1"
    ));
    let mut first = file.run(&gate, "");
    until_guarded_below(&gate, &chain.replicas[0], &chain.primary).await;
    let mut second = file.run(&gate, "");
    second.until_logged("standing by").await;

    // The restart loses the lease, and the active process is the one to get it back.
    gate.restart().await;
    let third = file.run(&gate, "");
    third.until_logged(&format!("process {} ", first.id())).await;
    drop(third);
    chain.primary.run("CREATE TABLE d.v (id INT)").await;
    gate.until_read(&chain.primary).await;
    assert!(!gate.server.log().contains(" joined"), "{}", gate.server.log());

    // A process that hangs and comes back is the harder case, since it could fence its successor.
    first.signal("STOP");
    second.until_logged("guarding the replica").await;
    second.until_logged("reading the binary log").await;
    first.signal("CONT");
    first.until_logged("standing by").await;
    chain.primary.run("CREATE TABLE d.w (id INT)").await;
    gate.until_read(&chain.primary).await;
    assert!(!second.log().contains("FENCED"), "{}", second.log());

    second.kill();
    chain.primary.run("CREATE TABLE d.x (id INT)").await;
    gate.until_read(&chain.primary).await;
    until("the guard to be back", async || first.log().matches("guarding the replica").count() >= 2).await;
    assert!(first.is_running());
}
