//! A first copy by `agent apply`, beside mydumper and myloader with four threads.

use std::{process::Command, time::Duration};

use ddlgate_tests::{MariaDb, Process, tool};
use tempfile::TempDir;

use crate::{
    apply::by_agent,
    contest::{self, Contest, Cost, Outcome, turns},
    judge,
    servers::{Source, server, set_synced},
    workload::{DATABASE, Plan, Workload},
};

/// Debian 12's mydumper hangs now and then, and is then run again.
const DUMP_ENDS_WITHIN: Duration = Duration::from_secs(30);
const DUMP_ATTEMPTS: usize = 5;
const ROWS_PER_FILE: u64 = 50_000;

/// It copies the plan's seed.
pub async fn compare(plan: Plan) -> Outcome {
    let mut workload = Workload::new(plan);
    let source = Source::start(&workload.seed()).await;
    let mut contest = Contest::new(["agent apply", "mydumper and myloader"]);
    for turn in 0..turns() {
        let (own, peers) = tokio::join!(server(2), server(3));
        let servers = source.with(&[own.id(), peers.id()]);
        tokio::join!(set_synced(&own, true), set_synced(&peers, true));
        contest.add([
            by_agent(&source, &format!("turn{turn}"), &own, &servers).await,
            by_dump(&source.server, &peers, &servers).await,
        ]);
        tokio::join!(judge::tables(&own, &workload), judge::tables(&peers, &workload));
    }
    contest.outcome()
}

async fn by_dump(source: &MariaDb, target: &MariaDb, servers: &[u32]) -> Cost {
    let peer = |name: &str, server: &MariaDb| {
        let mut command = Command::new(tool(name));
        command.args(["--defaults-file=/dev/null", "--user=root", "--host=127.0.0.1", "--threads=4"]);
        command.arg(format!("--port={}", server.port));
        command
    };
    for _ in 0..DUMP_ATTEMPTS {
        let (folder, mut is_dumped) = (TempDir::new().unwrap(), false);
        let cost = Cost::of(servers, async {
            let flags = [&format!("--database={DATABASE}"), &format!("--rows={ROWS_PER_FILE}"), "--outputdir"];
            let mut dump = Process::spawn(peer("mydumper", source).args(flags).arg(folder.path()));
            let status = tokio::time::timeout(DUMP_ENDS_WITHIN, dump.exit_status()).await;
            is_dumped = status.is_ok_and(|status| status.success());
            // The agent's writes go to the target's binary log too.
            let mut load = peer("myloader", target);
            if is_dumped { contest::run(load.args(["--enable-binlog", "--directory"]).arg(folder.path())) } else { 0.0 }
        })
        .await;
        if is_dumped {
            return cost;
        }
    }
    panic!("mydumper has failed or hung {DUMP_ATTEMPTS} times");
}
