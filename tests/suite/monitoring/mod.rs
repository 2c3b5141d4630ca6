//! The port of `--http-listen`, the alert rules and the runbook.

mod conditions;
mod manual;
mod metrics;
mod page;
mod storage;
mod stuck;

use ddlgate_client::{Consumer, ConsumerName, TierMode, TierOptions};
use ddlgate_tests::*;

/// A coordinator, and the URL of its status page.
async fn monitored(flags: &[&str]) -> (Gate, String) {
    let address = format!("127.0.0.1:{}", free_port());
    (Gate::start_with(&[&["--http-listen", &address], flags].concat()).await, format!("http://{address}/"))
}

/// In both schemes and at both widths, nothing sticks out sideways and the browser has no complaint.
async fn check_looks(browser: &Browser, name: &str) {
    for (scheme, background) in [("dark", "rgb(15, 18, 24)"), ("light", "rgb(244, 245, 248)")] {
        for width in [360, 1_100] {
            browser.look_like(width, scheme).await;
            assert_eq!(browser.value("getComputedStyle(document.body).backgroundColor").await, background);
            let sticking_out = "all('main *').filter((one) => one.getBoundingClientRect().right > innerWidth).length";
            assert_eq!(browser.value(sticking_out).await, 0, "at {width} pixels");
            browser.screenshot(&format!("{name}-{scheme}-{width}")).await;
        }
    }
    assert_eq!(browser.complaints().await, Vec::<serde_json::Value>::new());
}

/// A coordinator, and the ways in which a person looks at it.
pub struct Onlooker {
    pub gate: Gate,
    url: String,
    browser: Browser,
}

impl Onlooker {
    pub async fn start(flags: &[&str]) -> Self {
        let ((gate, url), browser) = tokio::join!(monitored(flags), Browser::start());
        Self { gate, url, browser }
    }

    /// Waits until the page gives the tier this state, unless it is empty, and until the page, `status` and `explain`
    /// each have every part. Returns all that the three say.
    pub async fn until_shown(&self, tier: &str, state: &str, parts: &[&str]) -> String {
        let (mut said, began) = (String::new(), std::time::Instant::now());
        until(&format!("{tier} to be {state:?} with {parts:?}"), async || {
            // Each look starts two programs and loads a page.
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
            let printed = |words: &str| String::from_utf8(self.gate.cli(words).output().unwrap().stdout).unwrap();
            let mut texts = vec![printed("status"), printed(&format!("explain --feed {FEED} --tier {tier}"))];
            self.browser.open(&self.url).await;
            texts.extend(self.browser.texts("main").await);
            let row = format!("all('.tier').find((row) => row.querySelector('b').innerText == {tier:?})");
            let shown = self.browser.value(&format!("{row}?.querySelector('.state').innerText")).await;
            let before = std::mem::replace(&mut said, texts.join("\n"));
            if began.elapsed().as_secs() >= 80 && before != said {
                eprintln!("{said}");
            }
            (state.is_empty() || shown == state)
                && texts.iter().all(|text| parts.iter().all(|part| text.contains(part)))
        })
        .await;
        said
    }

    async fn until_well(&self, tier: &str) {
        self.until_shown(tier, "Current", &[]).await;
        until("no condition to be left", async || {
            self.gate.client.conditions(FEED, None).await.unwrap().conditions.is_empty()
        })
        .await;
        assert!(!self.needs_person());
    }

    fn needs_person(&self) -> bool {
        let output = self.gate.cli("status --check").output().unwrap();
        assert!(output.stderr.is_empty(), "{output:?}");
        !output.status.success()
    }
}

pub async fn scrape(url: &str) -> String {
    let response = web_client().build().unwrap().get(format!("{url}metrics")).send().await.unwrap();
    response.error_for_status().unwrap().text().await.unwrap()
}

async fn new_tier(gate: &Gate, feed: &str, tier: &str, mode: TierMode) -> Consumer {
    gate.client.create_tier(feed, tier, &TierOptions::new(mode)).await.unwrap();
    gate.client.join_consumer(&ConsumerName::new(feed, tier)).await.unwrap()
}

#[track_caller]
pub fn value(metrics: &str, series: &str) -> f64 {
    let found = metrics.lines().find_map(|line| line.strip_prefix("ddlgate_")?.strip_prefix(series)?.strip_prefix(' '));
    found.unwrap_or_else(|| panic!("{series} is not in:\n{metrics}")).parse().unwrap()
}
