use std::process::Command;

use ddlgate_tests::*;

use super::{Guide, SHOP};

#[tokio::test]
async fn tail_prints_the_rows_and_the_calls_make_a_rename_wait_and_release_it() {
    let (mut guide, source) = tokio::join!(Guide::open("write-an-agent"), MariaDb::new(&[]));
    source.run(SHOP).await;
    guide.server("db", &source);
    let example = program("examples/rename");
    guide.replace("cargo run -p ddlgate-client --example rename", example.get_program().to_str().unwrap());

    guide.sql(&[&source]).await;
    assert_contains(&guide.shell().await, &[r#""data":{"id":2,"user":2,"note":"gift"}"#]);
    for _create_produce_check_mark_and_example in 0..5 {
        guide.shell().await;
    }

    // An error's details are readable with grpcurl too.
    let mut unknown_feed = Command::new(tool("grpcurl"));
    let method = "ddlgate.v1.QueryService/GetStatus";
    let refusal = unknown_feed.args(["-plaintext", "-d", r#"{"feed":"x"}"#, &guide.gate.address, method]).output();
    assert_contains(&String::from_utf8(refusal.unwrap().stderr).unwrap(), &[r#""reason": "FEED_NOT_FOUND""#]);
}
