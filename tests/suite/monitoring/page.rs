//! The status page, in Chromium. With SCREENSHOTS=FOLDER the tests keep pictures of it.

use ddlgate_client::*;
use ddlgate_tests::*;

use super::{check_looks, monitored, new_tier, scrape, value};

async fn until_shown(browser: &Browser, selector: &str, wanted: &[&str]) {
    until(&format!("{selector} to show {wanted:?}"), async || browser.texts(selector).await == wanted).await;
}

#[tokio::test]
async fn a_stuck_chain_is_drawn_as_its_guards_report_it_and_the_page_follows_it_as_it_heals() {
    let (mut chain, (gate, url), browser) = (Chain::start(3).await, monitored(&[]).await, Browser::start().await);
    let _producer = gate.producer(&chain.primary, "").await;
    let [b, c, d] = &chain.replicas[..] else { panic!() };
    // C's guard only looks on, so C and all below it stay stuck.
    let mut guards = vec![gate.guard(b, "").await, gate.guard(c, "--observe").await, gate.guard(d, "--observe").await];
    chain.begin_alter(Window::Copy).await;
    chain.crash_primary().await;
    chain.until_relay_recovers().await;
    chain.write_on().await;
    Chain::until_stuck(&chain.replicas[1]).await;
    gate.until_read(&chain.primary).await;

    browser.look_like(1_100, "light").await;
    browser.open(&url).await;
    until_shown(&browser, ".tier .state", &["Current", "Abort owed", "Abort owed"]).await;
    check_looks(&browser, "chain").await;
    assert_eq!(browser.texts(".tier .label").await, ["B server 2 ← 1", "C server 3 ← 2", "D server 4 ← 3"]);
    assert_eq!(browser.value("all('.tier').map((tier) => tier.ariaLevel).join()").await, "1,2,3");
    assert_eq!(browser.value("all('.bar rect').map((bar) => bar.getBBox().width > 0).join()").await, "false,true,true");
    assert_contains(&browser.texts(".notes").await[0], &["the abort of the ALTER at", ALTER, "It is due"]);
    assert_contains(&browser.texts(".statements").await[0], &["Orphaned ALTER", "owed by C, D"]);

    guards.truncate(1);
    guards.extend(gate.guards(&chain.replicas[1..]).await);
    until_shown(&browser, ".tier .state", &["Current"; 3]).await;
    assert_eq!(browser.value("document.title").await, "ddlgate: 3 tiers in order");

    // The source is idle now, and its agents are heard all the same.
    for series in [r#"producer_silence_seconds{feed="main"}"#, r#"consumer_silence_seconds{feed="main",tier="D"}"#] {
        let mut longest = 0.0;
        until(series, async || {
            let silence = value(&scrape(&url).await, series);
            longest = silence.max(longest);
            longest > 2.0 && silence < longest
        })
        .await;
    }
}

#[tokio::test]
async fn from_no_tier_to_a_hundred_users_text_stays_text_and_an_outage_shows() {
    let ((mut gate, url), browser) = (monitored(&[]).await, Browser::start().await);
    browser.open(&url).await;
    assert_contains(&browser.texts("main").await[0], &["There are no feeds"]);

    gate.run("feed create main --dialect mariadb");
    let mut producer = gate.client.join_producer(FEED, "").await.unwrap();
    let mut lake = new_tier(&gate, FEED, "lake", TierMode::Gated).await;
    producer.register_ddl(20, &Statement::new("RENAME TABLE shop.cart TO shop.orders")).await.unwrap();
    producer.advance_watermark_to(900, "", "0-1-90").await.unwrap();
    lake.check(&[], 10).await.unwrap();
    browser.open(&url).await;
    assert_contains(&browser.texts(".notes").await[0], &["RENAME TABLE", "CONSUMER_BEHIND", "from 10 to 20"]);
    check_looks(&browser, "one").await;

    // A tree that is wide and deep, and a ring.
    for server in 2..=100u64 {
        let source = match server {
            99 | 100 => 199 - server,
            90.. => server - 1,
            _ => server.div_ceil(5),
        };
        let mut guard = new_tier(&gate, FEED, &format!("replica-{server:03}"), TierMode::Replica).await;
        guard.report_source(&server.to_string(), &source.to_string()).await.unwrap();
        guard
            .report_position(
                [900, 900, 850, 900, 400, 900, 900][server as usize % 7] + 50 * u64::from(server % 40 == 0),
                "",
            )
            .await
            .unwrap();
    }
    gate.run("feed rewind --feed main --to 900 --reason test");
    browser.open(&url).await;
    assert_eq!(browser.texts(".tier").await.len(), 100);
    assert_contains(&browser.texts(".chips a.bad").await.join(" "), &["replica-040 replica-080"]);
    check_looks(&browser, "hundred").await;

    let markup = "<img src=x onerror=alert(1)></title>\"'&amp;";
    gate.client.create_feed(markup, &FeedOptions::new(Dialect::Tidb)).await.unwrap();
    let mut odd = new_tier(&gate, markup, &format!("{markup}\u{202e}{}", "W".repeat(200)), TierMode::Gated).await;
    odd.report_source(markup, &"9".repeat(256)).await.unwrap();
    let mut producer = gate.client.join_producer(markup, "").await.unwrap();
    producer.register_ddl(5, &Statement::new(format!("FROBNICATE `{markup}` {}", "x".repeat(100_000)))).await.unwrap();
    producer.advance_watermark_to(5, "", markup).await.unwrap();
    browser.open(&url).await;
    browser
        .open(browser.value("all('h2 a').find((link) => link.innerText != 'main').href").await.as_str().unwrap())
        .await;
    assert_eq!(browser.texts("h2").await, [markup]);
    assert_contains(&browser.texts(".label").await[0], &[&format!("{markup}\\u{{202e}}")]);
    assert_eq!(browser.value("[all('img').length, document.body.innerText.length < 3000].join()").await, "1,true");
    check_looks(&browser, "odd").await;

    let is_offline = async || browser.value("all('#offline')[0].checkVisibility()").await == true;
    gate.server.kill();
    until("the page to say that it is old", async || is_offline().await).await;
    browser.screenshot("offline").await;
    gate.restart().await;
    until("the page to be fresh again", async || !is_offline().await).await;
}
