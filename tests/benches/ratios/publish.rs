//! `agent publish` on a backlog, beside Debezium's source connector with settings for throughput.

use std::time::{Duration, Instant};

use ddlgate_tests::{Broker, Connect, cpu_time};

use crate::{
    contest::{Contest, Cost, Outcome, peak_mib, turns, until_idle},
    judge,
    servers::Source,
    workload::{DATABASE, Plan, Workload},
};

/// The name of Debezium's connector, with which its topics begin.
pub const CONNECTOR: &str = "db";
/// With both of its compilers.
pub const FULL_JVM: &[&str] = &["-Xmx512m", "-XX:+UseSerialGC"];
const TUNED: [(&str, &str); 12] = [
    ("snapshot.mode", "no_data"),
    ("tombstones.on.delete", "false"),
    ("max.batch.size", "4096"),
    ("max.queue.size", "16384"),
    ("poll.interval.ms", "5"),
    ("key.converter", "org.apache.kafka.connect.json.JsonConverter"),
    ("key.converter.schemas.enable", "false"),
    ("value.converter", "org.apache.kafka.connect.json.JsonConverter"),
    ("value.converter.schemas.enable", "false"),
    ("producer.override.compression.type", "lz4"),
    ("producer.override.batch.size", "524288"),
    ("producer.override.linger.ms", "5"),
];
const TOPIC: &str = "lines";
const LOOK_EVERY: Duration = Duration::from_millis(20);
const STALLED_AFTER: Duration = Duration::from_secs(60);

/// A first backlog, which does not count, creates the topics and lets the JVMs compile.
pub async fn compare(plan: Plan) -> Outcome {
    let mut workload = Workload::new(plan);
    let seed = workload.seed();
    let (source, broker) = tokio::join!(Source::start(&seed), Broker::start());
    let connect = Connect::start_with(&broker, &[], FULL_JVM).await;
    connect.add_source(CONNECTOR, &source.server, &TUNED).await;
    let servers = source.with(&[broker.pid()]);
    let words = format!("agent publish --tier topic --target {} --no-snapshot --until-caught-up", broker.url(TOPIC));
    let (mut count, topics) = (None, topics_of(&workload));
    let mut contest = Contest::new(["agent publish", "Debezium's connector"]);
    for turn in 0..=turns() {
        connect.stop(CONNECTOR).await;
        source.write(&mut workload).await;
        until_idle(&[connect.pid()]).await;
        let own = Cost::of_program(&servers, &mut source.cli(&words)).await;
        until_idle(&servers).await;

        // The connector is timed only from when it has opened the log.
        connect.resume_source(CONNECTOR, &source.server).await;
        let (began, own_cpu, servers_cpu) = (Instant::now(), cpu_time(&[connect.pid()]), cpu_time(&servers));
        if count.is_none() {
            count = Some(broker.record_counter(&topics).await);
        }
        until_published(count.as_ref().unwrap(), &connect, workload.changed.changes()).await;
        let peer = Cost {
            seconds: began.elapsed().as_secs_f64(),
            own_cpu: cpu_time(&[connect.pid()]) - own_cpu,
            servers_cpu: cpu_time(&servers) - servers_cpu,
            peak_mib: peak_mib(connect.pid()).expect("the worker runs"),
        };
        if turn > 0 {
            contest.add([own, peer]);
        }
    }
    judge::lines(broker.records(TOPIC).await.iter().filter_map(|record| record.value.as_deref()), &workload);
    contest.outcome()
}

/// The connector's topics of the workload's tables.
pub fn topics_of(workload: &Workload) -> Vec<String> {
    workload.shapes().map(|shape| format!("{CONNECTOR}.{DATABASE}.{}", shape.table)).collect()
}

/// Waits until the connector's topics have exactly so many records.
pub async fn until_published(count: impl Fn() -> i64, connect: &Connect, records: i64) {
    let mut last = (0, Instant::now());
    while last.0 < records {
        tokio::time::sleep(LOOK_EVERY).await;
        let now = count();
        if now > last.0 {
            last = (now, Instant::now());
        }
        assert!(last.1.elapsed() < STALLED_AFTER, "the connector has stalled. {}", connect.failure(CONNECTOR).await);
    }
    assert_eq!(last.0, records, "the connector has written more records than there were changes");
}
