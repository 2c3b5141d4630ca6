//! `agent apply` on a backlog, beside a serial and a four-worker native replica. Each has a target of its own.

use ddlgate_tests::MariaDb;

use crate::{
    contest::{Contest, Cost, Outcome, turns},
    judge,
    servers::{Source, server, set_synced},
    workload::{Plan, Workload},
};

/// With no commit synced on the targets, and then with each.
pub async fn compare(plan: Plan) -> Vec<Outcome> {
    let mut workload = Workload::new(plan);
    let seed = workload.seed();
    let (source, target, serial, parallel) = tokio::join!(Source::start(&seed), server(2), server(3), server(4));
    let servers = source.with(&[target.id(), serial.id(), parallel.id()]);
    by_agent(&source, "copy", &target, &servers).await;
    for (replica, workers) in [(&serial, 0), (&parallel, 4)] {
        replica.run(&format!("SET GLOBAL slave_parallel_threads = {workers}")).await;
        replica.replicate_from(&source.server).await;
        by_replication(&source, replica, &servers).await;
    }

    let mut outcomes = Vec::new();
    for (variant, is_synced, name) in
        [("", false, "agent apply, nothing synced"), ("_synced", true, "agent apply, synced")]
    {
        let mut contest = Contest::new([name, "a serial replica", "four workers"]);
        for server in [&target, &serial, &parallel] {
            set_synced(server, is_synced).await;
        }
        for _ in 0..turns() {
            source.write(&mut workload).await;
            contest.add([
                by_agent(&source, "copy", &target, &servers).await,
                by_replication(&source, &serial, &servers).await,
                by_replication(&source, &parallel, &servers).await,
            ]);
        }
        for server in [&target, &serial, &parallel] {
            judge::tables(server, &workload).await;
        }
        outcomes.push(Outcome { variant, ..contest.outcome() });
    }
    outcomes
}

/// One run of the agent, until it has caught up.
pub async fn by_agent(source: &Source, tier: &str, target: &MariaDb, servers: &[u32]) -> Cost {
    let words = format!("agent apply --tier {tier} --target {} --until-caught-up", target.url("root"));
    Cost::of_program(servers, &mut source.cli(&words)).await
}

async fn by_replication(source: &Source, replica: &MariaDb, servers: &[u32]) -> Cost {
    let catch_up = format!("START SLAVE; DO MASTER_GTID_WAIT('{}')", source.server.end_of_log().await);
    let cost = Cost::of(servers, async {
        replica.run(&catch_up).await;
        0.0
    })
    .await;
    replica.run("STOP SLAVE").await;
    cost
}
