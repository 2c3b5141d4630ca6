//! `tail` beside `mariadb-binlog -vv`. Each prints the same backlog into a file.

use std::fs;

use tempfile::NamedTempFile;

use crate::{
    contest::{Contest, Cost, Outcome, turns},
    judge,
    servers::Source,
    workload::{Plan, Workload},
};

pub async fn compare(plan: Plan) -> Outcome {
    let mut workload = Workload::new(plan);
    let source = Source::start(&workload.seed()).await;
    source.write(&mut workload).await;
    let print = async |mut program: std::process::Command| {
        let file = NamedTempFile::new().unwrap();
        let cost = Cost::of_program(&source.with(&[]), program.stdout(file.reopen().unwrap())).await;
        (cost, fs::read_to_string(file).unwrap())
    };
    let mut contest = Contest::new(["tail", "mariadb-binlog -vv"]);
    for turn in 0..turns() {
        let (own, text) = print(source.cli(&format!("tail --tier turn{turn} --until-caught-up"))).await;
        judge::lines(text.lines(), &workload);
        let (peer, text) = print(source.decoded_log()).await;
        judge::decoded_log(&text, &workload);
        contest.add([own, peer]);
    }
    contest.outcome()
}
