//! `agent storage` beside the `mariadb` client with the same changes. Each has a seeded target of its own, which syncs
//! every commit.

use std::collections::HashMap;

use ddlgate_tests::{
    FEED, Gate,
    changefeed::{Canal, Directory, Format, Options},
};
use tempfile::NamedTempFile;

use crate::{
    contest::{Contest, Cost, Outcome, turns},
    judge,
    servers::{client, load, server, set_synced},
    workload::{Plan, Step, Workload},
};

/// TiCDC's default.
const FILE_BYTES: usize = 64 << 20;
const FIRST_TS: u64 = 470_000_000_000_000_000;

#[derive(Clone, Copy)]
pub enum Files {
    Csv,
    CsvWithoutCommitTs,
    CanalJson,
}

pub async fn compare(plan: Plan, files: Files) -> Outcome {
    let mut workload = Workload::new(plan);
    let (gate, own, peers) = tokio::join!(Gate::start(), server(1), server(2));
    let seed = workload.seed();
    for target in [&own, &peers] {
        load(target, &seed);
        set_synced(target, true).await;
    }
    let (mut changefeed, servers) = (Changefeed::new(files, &workload), [own.id(), peers.id(), gate.server.id()]);
    let mut agent = gate.cli(&format!("agent storage --feed {FEED} --tier copy --target {}", own.url("root")));
    agent.args(["--time-zone", "+00:00", "--until-caught-up", "--source"]).arg(changefeed.directory.path());
    let mut contest = Contest::new(["agent storage", "the mariadb client"]);
    for _ in 0..turns() {
        let sql = changefeed.write_backlog(&mut workload);
        contest.add([
            Cost::of_program(&servers, &mut agent).await,
            Cost::of_program(&servers, &mut client(&peers, &sql)).await,
        ]);
    }
    tokio::join!(judge::tables(&own, &workload), judge::tables(&peers, &workload));
    contest.outcome()
}

/// Writes a workload's steps as TiCDC would.
struct Changefeed {
    directory: Directory,
    /// Of the last step.
    commit_ts: u64,
    /// By its name, the present version of each table, and the beginning of its next file.
    tables: HashMap<String, (u64, Vec<u8>)>,
}

impl Changefeed {
    fn new(files: Files, workload: &Workload) -> Self {
        let directory = Directory::new(match files {
            Files::Csv => Options::default(),
            Files::CsvWithoutCommitTs => Options { commit_ts: false, ..Options::default() },
            Files::CanalJson => Options { format: Format::Canal(Canal::default()), ..Options::default() },
        });
        workload.shapes().for_each(|shape| drop(directory.shape_only(shape, FIRST_TS)));
        let tables = workload.shapes().map(|shape| (shape.folder(), (FIRST_TS, Vec::new()))).collect();
        Self { directory, commit_ts: FIRST_TS, tables }
    }

    /// Also gives the backlog as SQL.
    fn write_backlog(&mut self, workload: &mut Workload) -> NamedTempFile {
        let Self { directory, commit_ts, tables } = self;
        let end_file = |folder: &str, (version, bytes): &mut (u64, Vec<u8>)| {
            if !bytes.is_empty() {
                directory.data(&format!("{folder}/{version}"), None, std::mem::take(bytes));
            }
        };
        let sql = workload.backlog_with(|step| {
            *commit_ts += 1;
            let (Step::Ddl(shape, ..) | Step::Rows(shape, _)) = step;
            let table = tables.get_mut(&shape.folder()).unwrap();
            match step {
                Step::Ddl(_, action, sql) => {
                    end_file(&shape.folder(), table);
                    directory.ddl(shape, *commit_ts, action, sql);
                    table.0 = *commit_ts;
                }
                Step::Rows(_, changes) => {
                    let changes = Vec::from_iter(changes.into_iter().map(|change| (*commit_ts, change)));
                    table.1.extend(directory.options.encode(shape, &changes, 0));
                    if table.1.len() >= FILE_BYTES {
                        end_file(&shape.folder(), table);
                    }
                }
            }
        });
        tables.iter_mut().for_each(|(folder, table)| end_file(folder, table));
        directory.checkpoint(*commit_ts + 1);
        sql
    }
}
