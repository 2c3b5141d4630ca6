//! `agent apply` from the topics of a Debezium connector, beside Debezium's JDBC sink. Each has one turn.

use std::time::{Duration, Instant};

use ddlgate_tests::{Broker, Connect, FEED, Gate, MariaDb, Process, cpu_time, until};

use crate::{
    contest::{Contest, Cost, Outcome, peak_mib},
    judge,
    publish::{CONNECTOR, FULL_JVM, topics_of, until_published},
    servers::{load, server, set_synced},
    workload::{DATABASE, Plan, Workload},
};

const TUNED: [(&str, &str); 4] = [
    ("tasks.max", "2"),
    ("use.reduction.buffer", "true"),
    ("batch.size", "2000"),
    ("consumer.override.max.poll.records", "2000"),
];
const LOOK_EVERY: Duration = Duration::from_millis(20);
/// The rows are read only after so long without a write, since that takes the target's time.
const JUDGED_AFTER: Duration = Duration::from_secs(1);
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// The topics have the plan's seed and one backlog.
pub async fn compare(plan: Plan) -> Outcome {
    let mut workload = Workload::new(plan);
    let (gate, source, own, peers, broker) =
        tokio::join!(Gate::start(), server(1), server(2), server(3), Broker::start());
    let _producer = gate.producer(&source, "").await;
    let connect = Connect::start_with(&broker, &[], FULL_JVM).await;
    connect.add_source(CONNECTOR, &source, &[]).await;
    load(&source, &workload.seed());
    load(&source, &workload.backlog());
    // A delete is followed by a tombstone.
    let records = workload.seeded.changes() + workload.changed.changes() + workload.changed.deletes;
    until_published(broker.record_counter(&topics_of(&workload)).await, &connect, records).await;
    drop(connect);
    for target in [&own, &peers] {
        set_synced(target, true).await;
        target.run(&format!("CREATE DATABASE {DATABASE} CHARACTER SET utf8mb4")).await;
    }

    let (topics, target) = (broker.url(&format!("{CONNECTOR}.{DATABASE}.*")), own.url("root"));
    let words = format!("agent apply --feed {FEED} --tier copy --source {topics} --format debezium --target {target}");
    let agent = Process::spawn(&mut gate.cli(&words));
    let own = cost_to_fill(&own, agent.id(), &workload).await;
    drop(agent);

    let (connect, topics) =
        (Connect::start_with(&broker, &[], FULL_JVM).await, format!(r"{CONNECTOR}\.{DATABASE}\..*"));
    let sink = connect.add_jdbc_sink("sink", &topics, &peers, DATABASE, &TUNED);
    let (peer, ()) = tokio::join!(cost_to_fill(&peers, connect.pid(), &workload), sink);

    let mut contest = Contest::new(["agent apply", "Debezium's JDBC sink"]);
    contest.add([own, peer]);
    contest.outcome()
}

/// From the target's first table to its last write.
async fn cost_to_fill(target: &MariaDb, writer: u32, workload: &Workload) -> Cost {
    let tables = format!("SHOW TABLES FROM {DATABASE}");
    until("the first table", async || !target.rows(&tables).await.is_empty()).await;
    let now = || (Instant::now(), cpu_time(&[writer]), cpu_time(&[target.id()]));
    let (first, mut last, mut end) = (now(), now(), String::new());
    loop {
        tokio::time::sleep(LOOK_EVERY).await;
        let earlier = std::mem::replace(&mut end, target.end_of_log().await);
        if end != earlier {
            last = now();
        } else if last.0.elapsed() >= JUDGED_AFTER && judge::has_all_rows(target, workload).await {
            let (seconds, peak_mib) = ((last.0 - first.0).as_secs_f64(), peak_mib(writer).expect("the writer runs"));
            return Cost { seconds, own_cpu: last.1 - first.1, servers_cpu: last.2 - first.2, peak_mib };
        }
        assert!(last.0.elapsed() < STALLED_AFTER, "the target's rows differ from the workload's");
    }
}
