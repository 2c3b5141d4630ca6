//! The leader, the term and the lag, wherever people look.

use ddlgate_tests::*;
use serde_json::Value;

use super::write;
use crate::monitoring::{scrape, value};

#[tokio::test]
async fn the_status_the_metrics_and_the_page_show_the_leader_the_term_and_the_lag() {
    let (mut cluster, browser) = (Cluster::planned(), Browser::start().await);
    let pages = [(); 3].map(|()| format!("127.0.0.1:{}", free_port()));
    let url = |id: u64| format!("http://{}/", pages[id as usize - 1]);
    for id in 1..=3 {
        cluster.start_node(id, &["--http-listen", &pages[id as usize - 1], "--election-timeout", "3s"]).await;
        if id == 1 {
            assert_contains(&cluster.node(1).run("cluster status"), &["waiting for its cluster to form"]);
            assert_contains(
                &Process::spawn(cluster.node(1).server_command().arg("health")).failure().await,
                &["NOT_SERVING"],
            );
        }
    }
    let [leader, follower, down] = cluster.until_whole().await[..] else { panic!() };
    cluster.node(down).server.kill();
    write(&cluster.client, 1..=2, 0).await;

    let status: Value = serde_json::from_str(&cluster.node(leader).run("status --feed main --json")).unwrap();
    let (status, metrics) = (&status["cluster"], scrape(&url(leader)).await);
    let lag = status["nodes"][down as usize - 1]["lag"].as_f64().unwrap();
    assert!(status["leader_id"] == leader && lag >= 6.0, "{status}");
    assert_eq!(value(&metrics, "cluster_leader"), leader as f64);
    assert_eq!(Some(value(&metrics, "cluster_term")), status["term"].as_f64());
    assert_eq!(value(&metrics, &format!("cluster_node_up{{node=\"{down}\"}}")), 0.0);
    assert!(value(&metrics, &format!("cluster_lag_entries{{node=\"{down}\"}}")) >= lag);
    assert_eq!(value(&metrics, "stable_watermark{feed=\"main\"}"), 2.0);
    assert_eq!(value(&scrape(&url(follower)).await, "cluster_is_leader"), 0.0);
    assert!(cluster.node(follower).server_command().arg("health").status().unwrap().success());

    browser.look_like(1_100, "light").await;
    browser.open(&url(leader)).await;
    browser.screenshot("cluster").await;
    assert_contains(&browser.texts("#cluster").await[0], &["term", "leader", "follower · lag", "down · lag"]);
    browser.open(&url(follower)).await;
    assert_eq!(browser.texts(".summary").await, [format!("Following node {leader}")]);
}
