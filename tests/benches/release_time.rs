//! How long an idle chain A -> B -> C -> D takes to heal: from the producer's log line that it has seen the restart to
//! the last guard's line that its abort is done. Each run has fresh servers.

use ddlgate_tests::*;
use jiff::{SignedDuration, Timestamp};

const RUNS_PER_WINDOW: usize = 5;

/// When the process last logged this.
fn logged_at(process: &Process, text: &str) -> Timestamp {
    let log = process.log();
    let line = log.lines().rfind(|line| line.contains(text)).unwrap();
    line.split(' ').next().unwrap().parse().unwrap()
}

async fn release_time(window: Window) -> SignedDuration {
    let (mut chain, gate) = (Chain::start(3).await, Gate::start().await);
    let (producer, guards) = (gate.producer(&chain.primary, "").await, gate.guards(&chain.replicas).await);
    chain.begin_alter(window).await;
    chain.crash_primary().await;
    for guard in &guards {
        guard.until_logged("abort done").await;
    }
    chain.assert_healed().await;
    let last_release = guards.iter().map(|guard| logged_at(guard, "abort done")).max().unwrap();
    last_release.duration_since(logged_at(&producer, "the source restarted"))
}

#[tokio::main]
async fn main() {
    for window in [Window::Copy, Window::Online, Window::Recovered] {
        let mut times = Vec::new();
        for _ in 0..RUNS_PER_WINDOW {
            times.push(release_time(window).await.as_secs_f64());
        }
        times.sort_by(f64::total_cmp);
        println!("{window:?}: median {:.2} s, slowest {:.2} s", times[times.len() / 2], times[times.len() - 1]);
    }
}
