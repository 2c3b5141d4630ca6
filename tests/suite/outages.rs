//! The agents behind a proxy that has an outage, or that passes on an odd answer.

use ddlgate_tests::*;

fn agent(gate: &Gate, words: &str) -> Process {
    Process::spawn(gate.cli(words).env("DDLGATE_FEED", FEED).env("DDLGATE_PASSWORD", PASSWORD))
}

/// The producer, `tail` and a guard meet each outage, and go on after it.
async fn all_wait_out(parameters: &str, outages: &[(usize, Vec<u8>)]) {
    let (source, gate) = (MariaDb::new_as(Flavor::MariaDb11, &[]).await, Gate::start().await);
    // One for each agent, to see that each has met the outage.
    let proxies = [(); 3].map(|()| Proxy::before(&source));
    let url = |n: usize, user| format!("{}?{parameters}", proxies[n].url(user));
    let producer = agent(&gate, &format!("agent binlog --from earliest --source {}", url(0, "producer")));
    producer.until_logged("reading the binary log").await;
    source.run("CREATE DATABASE d; CREATE TABLE d.t (id INT PRIMARY KEY)").await;
    gate.until_read(&source).await;
    let tail = agent(&gate, &format!("tail --tier t --source {}", url(1, "producer")));
    let guard = agent(&gate, &format!("agent replica --tier g --replica {}", url(2, "guard")));
    let mut agents = [producer, tail, guard];

    for (after_packets, answer) in outages.iter().cloned() {
        let outage = Outage { after_packets, answer };
        proxies.iter().for_each(|proxy| proxy.set_outage(Some(outage.clone())));
        until(&format!("each agent to try again after {outage:?}"), async || {
            assert!(agents.iter_mut().all(Process::is_running), "{outage:?}");
            proxies.iter().all(|proxy| proxy.answers() >= 2)
        })
        .await;
    }
    let guarded = |guard: &Process| guard.log().matches("guarding the replica").count();
    let before = guarded(&agents[2]);
    proxies.iter().for_each(|proxy| proxy.set_outage(None));
    source.run("INSERT INTO d.t VALUES (4711)").await;
    gate.until_read(&source).await;
    agents[1].until_logged(r#"{"id":4711}"#).await;
    until("the guard to go on", async || guarded(&agents[2]) > before).await;
    assert!(agents.iter().all(|agent| !agent.log().contains("panicked")));
}

#[tokio::test]
async fn whatever_comes_in_the_place_of_a_greeting_is_waited_out() {
    let errors = [2003, 1040, 1053, 1105, 1129].map(|code| error_packet(0, code, ""));
    let noise = [&b""[..], b"\0\0\0\0", b"\x01\0\0\0\xFF", b"\x05\0\0\0\x0a8.4\0", b"HTTP/1.1 503 Unavailable\r\n\r\n"];
    let outages: Vec<_> = errors.into_iter().chain(noise.map(Vec::from)).map(|answer| (0, answer)).collect();
    all_wait_out("", &outages).await;
}

#[tokio::test]
async fn a_tls_handshake_that_breaks_off_is_waited_out() {
    let (internal_error, cut_short) = (b"\x15\x03\x03\0\x02\x02\x50", b"\x16\x03\x03\0\x40\x02");
    let answers = [Vec::new(), error_packet(2, 2003, ""), internal_error.into(), cut_short.into()];
    all_wait_out("", &answers.map(|answer| (1, answer))).await;
}

#[tokio::test]
async fn an_error_in_the_login_or_in_a_query_is_waited_out() {
    let mut outages =
        vec![(1, Vec::new()), (1, b"\x01\0\0\x02?".into()), (2, Vec::new()), (3, b"\x01\0\0\x07\0".into())];
    outages.extend([1040, 2003].map(|code| (1, error_packet(2, code, "#HY000"))));
    outages.extend([9001, 1047, 1927, 2013].map(|code| (3, error_packet(1, code, "#HY000"))));
    all_wait_out("ssl-mode=DISABLED", &outages).await;
}

#[tokio::test]
async fn a_guard_goes_on_when_the_applier_has_no_state() {
    let (chain, gate) = (Chain::start(1).await, Gate::start().await);
    let _producer = gate.producer(&chain.primary, "").await;
    let proxy = Proxy::before(&chain.replicas[0]);
    proxy.give_null_for("Slave has read all relay log");
    let mut guard = agent(&gate, &format!("agent replica --tier B --replica {}?ssl-mode=DISABLED", proxy.url("guard")));
    guard.until_logged("guarding the replica").await;
    chain.primary.run("INSERT INTO d.u VALUES (1)").await;
    gate.until_read(&chain.primary).await;
    until("the guard to report", async || {
        assert!(guard.is_running());
        let status = gate.status().await;
        proxy.nulls_given() > 3 && status.tiers[0].checkpoint == status.stable_watermark
    })
    .await;
}
