//! The README's chain, with its own statements and commands.

use std::{env, path::Path, process::Command};

use ddlgate_tests::*;
use tempfile::TempDir;

use super::{block_of, create_user, tier_of, until_guarded_below};

#[tokio::test]
async fn two_commands_guard_a_chain_pick_up_a_fifth_server_and_heal_a_crash() {
    let (mut chain, gate, folder) = (Chain::start(3).await, Gate::start().await, TempDir::new().unwrap());
    create_user(&chain.primary).await;
    chain.until_caught_up().await;
    let script = block_of("README.md", "sh", "ddlgate init")
        .replace("...", &format!("'{PASSWORD}'"))
        .replace("@a:3306", &format!("@127.0.0.1:{}", chain.primary.port))
        .replace("\nddlgate run", "\nexec ddlgate run");
    let programs = Path::new(program("ddlgate").get_program()).parent().unwrap().display().to_string();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script]).current_dir(folder.path()).env_clear();
    shell.env("PATH", format!("{programs}:{}", env::var("PATH").unwrap())).env("DDLGATE_ENDPOINT", &gate.address);
    let run = Process::spawn(shell.env("DDLGATE_LOG", "info,ddlgate_agents::pace=debug"));
    for (source, replica) in [&chain.primary].into_iter().chain(&chain.replicas).zip(&chain.replicas) {
        until_guarded_below(&gate, replica, source).await;
    }
    assert_contains(&run.log(), &["Failures: 0.", &format!("{}, server id 4", tier_of(&chain.replicas[2]))]);
    assert!(!run.log().contains("Missing grants"), "{}", run.log());

    let mut fifth = MariaDb::install(&[]);
    fifth.name = 'E';
    fifth.start().await;
    fifth.replicate_from(&chain.replicas[2]).await;
    fifth.until_caught_up_with(&chain.primary).await;
    chain.replicas.push(fifth);
    chain.begin_alter(Window::Recovered).await;
    until_guarded_below(&gate, &chain.replicas[3], &chain.replicas[2]).await;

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
