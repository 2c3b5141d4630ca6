//! Contestants take turns at one work, each alone on the machine, and the median turn of each counts.

use std::{
    env, fmt, fs,
    process::Command,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use ddlgate_tests::{cpu_time, cpu_time_of_ended_children, memory_bytes, until};
use tempfile::NamedTempFile;

const SAMPLE_MEMORY_EVERY: Duration = Duration::from_millis(5);

/// How often each contestant does a work.
pub fn turns() -> usize {
    env::var("DDLGATE_BENCH_TURNS").map_or(3, |text| text.parse().expect("a number of turns"))
}

pub fn median_by<T>(mut items: Vec<T>, figure: impl Fn(&T) -> f64) -> T {
    items.sort_by(|one, other| figure(one).total_cmp(&figure(other)));
    items.swap_remove(items.len() / 2)
}

/// A server goes on purging or checkpointing after a turn, which would be charged to the next.
pub async fn until_idle(servers: &[u32]) {
    until("the servers to be idle", async || {
        let before = cpu_time(servers);
        tokio::time::sleep(Duration::from_millis(300)).await;
        cpu_time(servers) - before <= Duration::from_millis(20)
    })
    .await;
}

/// What one turn has cost.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub seconds: f64,
    /// The CPU time of the contestant's own programs.
    pub own_cpu: Duration,
    /// That of the servers which it has used.
    pub servers_cpu: Duration,
    /// The most memory that its program has had resident. It is 0 for a server's own threads.
    pub peak_mib: f64,
}

impl Cost {
    /// Waits until the servers are idle, and then times the work. That gives its peak memory.
    pub async fn of(servers: &[u32], work: impl Future<Output = f64>) -> Self {
        until_idle(servers).await;
        let (own_cpu, servers_cpu, began) = (cpu_time_of_ended_children(), cpu_time(servers), Instant::now());
        let peak_mib = work.await;
        Self {
            seconds: began.elapsed().as_secs_f64(),
            own_cpu: cpu_time_of_ended_children() - own_cpu,
            servers_cpu: cpu_time(servers) - servers_cpu,
            peak_mib,
        }
    }

    /// The same for a program, from its start to its exit.
    pub async fn of_program(servers: &[u32], program: &mut Command) -> Self {
        Self::of(servers, async { run(program) }).await
    }
}

impl fmt::Display for Cost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (own, servers) = (self.own_cpu.as_secs_f64(), self.servers_cpu.as_secs_f64());
        write!(f, "{:7.3} s   CPU: own {own:5.2} s, servers {servers:5.2} s   {:4.0} MiB", self.seconds, self.peak_mib)
    }
}

/// The most memory that a process has had resident. `None` once it has ended.
pub fn peak_mib(process: u32) -> Option<f64> {
    Some(memory_bytes(process, "VmHWM")? as f64 / f64::from(1 << 20))
}

/// Runs a program, which must succeed, and gives its peak memory.
pub fn run(program: &mut Command) -> f64 {
    let (log, has_ended) = (NamedTempFile::new().unwrap(), AtomicBool::new(false));
    let mut child = program.stderr(log.reopen().unwrap()).spawn().unwrap();
    thread::scope(|scope| {
        let (id, has_ended) = (child.id(), &has_ended);
        let sampler = scope.spawn(move || {
            let mut peak = 0.0;
            while !has_ended.load(Relaxed) {
                peak = peak_mib(id).unwrap_or(peak);
                thread::park_timeout(SAMPLE_MEMORY_EVERY);
            }
            peak
        });
        let status = child.wait();
        has_ended.store(true, Relaxed);
        sampler.thread().unpark();
        assert!(status.unwrap().success(), "{program:?}: {}", fs::read_to_string(log.path()).unwrap());
        sampler.join().unwrap()
    })
}

/// The median turns of ddlgate and of the fastest peer.
pub struct Outcome {
    /// What is added to the name of its work.
    pub variant: &'static str,
    pub own: Cost,
    pub peer: Cost,
}

/// The turns so far. The first contestant is ddlgate.
pub struct Contest<const N: usize> {
    names: [&'static str; N],
    turns: Vec<[Cost; N]>,
}

impl<const N: usize> Contest<N> {
    pub fn new(names: [&'static str; N]) -> Self {
        Self { names, turns: Vec::new() }
    }

    pub fn add(&mut self, turn: [Cost; N]) {
        self.turns.push(turn);
    }

    /// Prints the median turn of each.
    pub fn outcome(self) -> Outcome {
        let median = |index: usize| median_by(self.turns.iter().map(|turn| turn[index]).collect(), |cost| cost.seconds);
        self.names.iter().enumerate().for_each(|(index, name)| println!("  {name:28}{}", median(index)));
        let peer = (1..N).map(median).min_by(|one, other| one.seconds.total_cmp(&other.seconds));
        Outcome { variant: "", own: median(0), peer: peer.expect("there is a peer") }
    }
}
