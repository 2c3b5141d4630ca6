//! Each page of `docs/guides` has a module here, whose test runs the page's own commands against real servers.

mod apply_ticdc;
mod fix_debezium;
mod guard_a_chain;
mod keep_a_copy;
mod merge_shards;
mod runner;
mod write_an_agent;

use ddlgate_tests::*;
use runner::{Guide, commands};

use crate::{
    copies::judge::{self, Form},
    docs::pages_in,
};

/// The database that the guides speak of.
const SHOP: &str = "CREATE DATABASE shop; USE shop; CREATE TABLE users (id INT PRIMARY KEY); \
    CREATE TABLE orders (id INT PRIMARY KEY, user INT, note VARCHAR(20) DEFAULT 'none', \
    FOREIGN KEY (user) REFERENCES users (id) ON DELETE CASCADE); \
    INSERT INTO users VALUES (1), (2); INSERT INTO orders VALUES (1, 1, NULL), (2, 2, 'gift')";

/// A running server with [`SHOP`], and an empty one.
async fn source_and_target() -> (MariaDb, MariaDb) {
    let (source, target) = tokio::join!(MariaDb::new(&[]), MariaDb::new(&["--server-id=2"]));
    source.run(SHOP).await;
    (source, target)
}

/// Waits until a query of the target gives this text.
async fn until_gives(target: &MariaDb, query: &str, expected: &str) {
    until(&format!("{query} to give {expected}"), async || {
        let rows = target.try_rows(query).await.unwrap_or_default();
        rows.first().and_then(|row| row.get::<Option<String>, _>(0)?).is_some_and(|found| found == expected)
    })
    .await;
}

/// Makes a cascade and a rename on the source, and waits until the running copy equals it.
async fn assert_copy_follows(source: &MariaDb, target: &MariaDb) {
    let work = "DELETE FROM users WHERE id = 2; RENAME TABLE orders TO sales; INSERT INTO sales (id) VALUES (3)";
    source.run(&format!("USE shop; {work}")).await;
    until_gives(target, "SELECT GROUP_CONCAT(id ORDER BY id) FROM shop.sales", "1,3").await;
    judge::compare_servers(source, judge::read(source, Form::Bytes).await, target).await.unwrap();
}

fn commands_of(page: &str) -> Vec<String> {
    let blocks = blocks_of(page).into_iter().filter(|(language, _)| language == "sh");
    blocks.flat_map(|(_, block)| commands(&block)).map(|(command, _)| command).collect()
}

#[test]
fn every_guide_has_a_test_and_the_readmes_commands_are_those_of_the_guides() {
    let guides = pages_in("docs/guides");
    for guide in &guides {
        let name = guide.trim_start_matches("docs/guides/").trim_end_matches(".md");
        let module = name.replace('-', "_");
        assert_contains(include_str!("mod.rs"), &[&format!("\nmod {module};")]);
        assert_contains(&manual(&format!("tests/suite/guides/{module}.rs")), &[&format!("Guide::open({name:?})")]);
    }
    let tested = Vec::from_iter(guides.iter().flat_map(|guide| commands_of(guide)));
    let shown = Vec::from_iter(commands_of("README.md").into_iter().filter(|command| command.starts_with("ddlgate")));
    assert!(shown.len() >= guides.len());
    for command in shown {
        assert!(tested.contains(&command), "no guide has the README's command {command}");
    }
}
