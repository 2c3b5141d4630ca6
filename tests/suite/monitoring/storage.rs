//! Each way in which the storage agent gets stuck shows in `status`, in `explain` and on the page.

use std::fs;

use ddlgate_tests::{changefeed::Options, *};

use super::Onlooker;
use crate::storage::{Rig, insert};

#[tokio::test]
async fn the_storage_agent_names_its_held_table_without_the_data_of_its_rows() {
    let (mut rig, onlooker) = tokio::join!(Rig::new(Options::default()), Onlooker::start(&[]));
    rig.gate.endpoints.clone_from(&onlooker.gate.endpoints);
    let path = rig.rows(&rig.create("a", true), &[insert(20, 1, "a")]);
    let text = fs::read_to_string(&path).unwrap();
    rig.directory.write(&path, text.replace(",1,", ",\"private\","));
    rig.directory.checkpoint(50);
    let agent = rig.spawn("");
    agent.until_logged("private").await;
    let shown = onlooker.until_shown("lake", "Table held", &["TABLE_HELD", "`d`.`a`", ".csv, line 1"]).await;
    assert!(!shown.contains("private"), "{shown}");
    until("the hold to need a person", async || onlooker.needs_person()).await;

    rig.directory.write(&path, text);
    onlooker.until_well("lake").await;
}
