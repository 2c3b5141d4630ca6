//! A new producer, until its watermark is at the end of a log, beside `mariadb-binlog` with its output discarded.

use std::process::Stdio;

use ddlgate_tests::{FEED, Gate, cpu_time};

use crate::{
    contest::{Contest, Cost, Outcome, turns},
    servers::{load, mariadb_binlog, server},
    workload::{Plan, Workload},
};

pub async fn compare(plan: Plan) -> Outcome {
    let (mut workload, source) = (Workload::new(plan), server(1).await);
    load(&source, &workload.seed());
    load(&source, &workload.backlog());
    let ddls = 1 + plan.tables + plan.transactions_per_ddl.map_or(0, |every| plan.transactions.div_ceil(every));
    let mut contest = Contest::new(["agent binlog", "mariadb-binlog"]);
    for _ in 0..turns() {
        let (gate, mut producer) = (Gate::start().await, None);
        let own = Cost::of(&[source.id(), gate.server.id()], async {
            let producer = producer.insert(gate.producer(&source, "--from earliest").await);
            gate.until_read(&source).await;
            producer.peak_mib()
        })
        .await;
        let own = Cost { own_cpu: cpu_time(&[producer.take().unwrap().id()]), ..own };
        assert_eq!(gate.client.ddls(FEED, 0).await.unwrap().len() as u64, ddls);
        let peer = Cost::of_program(&[source.id()], mariadb_binlog(&source, "bin.000001").stdout(Stdio::null())).await;
        contest.add([own, peer]);
    }
    contest.outcome()
}
