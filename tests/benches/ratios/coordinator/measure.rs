//! Timed turns of calls, and their figures.

use std::{
    env,
    time::{Duration, Instant},
};

use ddlgate_tests::{cpu_time, memory_bytes};
use futures_util::future::join_all;
use prost::Message;
use tonic::{
    Request, Status,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use crate::contest::median_by;

/// Each side's figure is its median turn.
pub const TURNS: usize = 5;

pub struct Turn {
    pub calls_per_second: f64,
    pub p50: Duration,
    p99: Duration,
    pub cpu_per_call: Duration,
    resident_bytes: u64,
}

impl Turn {
    /// Keeps a call in flight in each lane. A call may say how long it took, if a part of it is not to count.
    pub async fn take(servers: &[u32], lanes: usize, call: impl AsyncFn(usize) -> Option<Duration>) -> Self {
        let seconds = env::var("DDLGATE_BENCH_SECONDS").map_or(1.0, |text| text.parse().expect("a number of seconds"));
        let (began, cpu_before) = (Instant::now(), cpu_time(servers));
        let lane = async |lane| {
            let mut times = Vec::new();
            while began.elapsed().as_secs_f64() < seconds {
                let called = Instant::now();
                times.push(call(lane).await.unwrap_or_else(|| called.elapsed()));
            }
            times
        };
        let mut times = join_all((0..lanes).map(lane)).await.concat();
        let (elapsed, cpu) = (began.elapsed(), cpu_time(servers) - cpu_before);
        times.sort();
        Self {
            calls_per_second: times.len() as f64 / elapsed.as_secs_f64(),
            p50: times[times.len() / 2],
            p99: times[times.len() * 99 / 100],
            cpu_per_call: cpu / times.len() as u32,
            resident_bytes: servers.iter().filter_map(|server| memory_bytes(*server, "VmRSS")).sum(),
        }
    }

    /// Lets the sides take turns, and prints the median turn of each.
    pub async fn alternate<const N: usize>(
        what: &str,
        sides: [&str; N],
        take: impl AsyncFn(usize) -> Self,
    ) -> [Self; N] {
        let mut turns = sides.map(|_| Vec::new());
        for side in (0..TURNS).flat_map(|_| 0..N) {
            turns[side].push(take(side).await);
        }
        let medians = turns.map(|turns| median_by(turns, |turn| turn.calls_per_second));
        for (side, turn) in sides.iter().zip(&medians) {
            let [p50, p99, cpu] = [turn.p50, turn.p99, turn.cpu_per_call].map(|time| time.as_micros());
            let (rate, mib) = (turn.calls_per_second, turn.resident_bytes >> 20);
            println!("{what:<18}{side:<10}{rate:>10.0}{p50:>10}{p99:>10}{cpu:>14}{mib:>12}");
        }
        medians
    }
}

pub fn print_heading(title: &str) {
    println!("\n{title}\n{:>38}{:>10}{:>10}{:>14}{:>12}", "calls/s", "p50 µs", "p99 µs", "CPU µs/call", "memory MiB");
}

/// A connection of its own.
pub fn channel(address: &str) -> Channel {
    Endpoint::from_shared(format!("http://{address}")).unwrap().connect_lazy()
}

/// The one way in which every server is called.
pub async fn unary<Reply: Message + Default + 'static>(
    channel: &Channel,
    path: &'static str,
    request: impl Message + 'static,
) -> Result<Reply, Status> {
    let mut grpc = Grpc::new(channel.clone());
    grpc.ready().await.map_err(|error| Status::unavailable(error.to_string()))?;
    let reply = grpc.unary(Request::new(request), PathAndQuery::from_static(path), ProstCodec::default()).await?;
    Ok(reply.into_inner())
}
