//! A coordinator with a new feed, its producer and a `tail`.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    time::{Duration, Instant},
};

use ddlgate_tests::*;
use serde_json::Value;
use tempfile::NamedTempFile;

/// For the producer to read what is in the log, and for tail to print it.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Pipeline {
    producer: Process,
    tail: Process,
    pub gate: Gate,
    output: BufReader<File>,
}

impl Pipeline {
    pub async fn start(source: &MariaDb) -> Self {
        source.run("FLUSH BINARY LOGS; PURGE BINARY LOGS BEFORE NOW()").await;
        let gate = Gate::start().await;
        let producer = gate.producer(source, "").await;
        let file = NamedTempFile::new().unwrap();
        let mut tail = gate.cli(&format!("tail --feed {FEED} --tier reader --source {}", source.url("producer")));
        let tail = Process::spawn_into(tail.env("DDLGATE_PASSWORD", PASSWORD), file.reopen().unwrap());
        Self { producer, tail, gate, output: BufReader::new(file.into_file()) }
    }

    /// Fails with the producer's last words.
    pub async fn until_read(&mut self, position: u64) -> Result<(), String> {
        let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
        while self.gate.status().await.stable_watermark < position {
            if !self.producer.is_running() || began.elapsed() > PATIENCE {
                return Err(last_words(&self.producer));
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 3 / 2).min(Duration::from_millis(50));
        }
        Ok(())
    }

    /// The lines since the last call, up to one at this position. If that does not come, also tail's last words.
    pub async fn lines_through(&mut self, position: u64) -> (Vec<Value>, Option<String>) {
        let (mut lines, mut last_news) = (Vec::new(), Instant::now());
        loop {
            let (is_running, mut text) = (self.tail.is_running(), String::new());
            self.output.read_line(&mut text).unwrap();
            if text.ends_with('\n') {
                // The library reads no number beyond a double's range, which a JSON column may hold.
                lines.extend(serde_json::from_str::<Value>(&text).ok().filter(|_| is_row(&text)));
                if lines.last().is_some_and(|line| super::rows::position_of(line) >= position) {
                    return (lines, None);
                }
                last_news = Instant::now();
            } else if !is_running || last_news.elapsed() > PATIENCE {
                return (lines, Some(last_words(&self.tail)));
            } else {
                self.output.seek_relative(-(text.len() as i64)).unwrap();
                tokio::time::sleep(Duration::from_millis(3)).await;
            }
        }
    }
}

fn last_words(process: &Process) -> String {
    let log = process.log();
    let last = log.lines().find(|line| line.contains("panicked")).or(log.lines().last());
    last.unwrap_or("it has said nothing").into()
}
