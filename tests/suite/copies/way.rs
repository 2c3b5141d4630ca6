//! The ways by which a seed's rows get to its copies, and the servers that each has between the source and its agents.

use ddlgate_tests::*;

/// The tier of `tail`.
pub const LINES: &str = "lines";
pub const PUBLISHER: &str = "topic";
/// So many processes share the tier of a copy from Kafka.
const CONSUMERS: usize = 3;
/// Without these, Debezium sends a column's default in place of NULL.
pub const KEEPS_NULLS: [(&str, &str); 2] = [
    ("value.converter", "org.apache.kafka.connect.json.JsonConverter"),
    ("value.converter.replace.null.with.default", "false"),
];

#[allow(clippy::large_enum_variant, reason = "a test has one")]
pub enum Way {
    /// `agent apply` for each target, and `tail`.
    Binlog,
    /// With the name of the seed's connector.
    Debezium(Broker, Connect, String),
    /// `agent publish`.
    Published(Broker),
}

pub fn tier_of(target: &MariaDb) -> String {
    format!("{:?}", target.flavor).to_lowercase()
}

impl Way {
    pub async fn debezium() -> Self {
        let broker = Broker::start().await;
        // With the usual minute, a connector that is killed within a seed would always begin with a snapshot.
        let connect = Connect::start_with(&broker, &[("offset.flush.interval.ms", "3000")], QUICK_JVM).await;
        Self::Debezium(broker, connect, String::new())
    }

    /// Returns each agent's tier, with its command. Through Kafka, the seed chooses one of the targets.
    pub async fn begin(&mut self, seed: u64, source: &MariaDb, targets: &[MariaDb]) -> Vec<(String, String)> {
        let apply = |target: &MariaDb, from: &str| {
            (tier_of(target), format!("agent apply --target {} --source {from}", target.url("root")))
        };
        let (log, name, target) = (source.url("root"), format!("seed{seed}"), &targets[seed as usize % targets.len()]);
        match self {
            Self::Binlog => {
                let tail = (LINES.into(), format!("tail --snapshot --source {log}"));
                targets.iter().map(|target| apply(target, &log)).chain([tail]).collect()
            }
            Self::Published(broker) => {
                let topic = broker.url(&name);
                let publish = (PUBLISHER.into(), format!("agent publish --source {log} --target {topic}"));
                [vec![publish], vec![apply(target, &format!("{topic} --format ddlgate")); CONSUMERS]].concat()
            }
            Self::Debezium(broker, connect, own) => {
                let (has_schemas, has_settings) = (seed % 4 < 2, !seed.is_multiple_of(3));
                let schemas = ("value.converter.schemas.enable", if has_schemas { "true" } else { "false" });
                connect.add_source(&name, source, &[&KEEPS_NULLS[..], &[schemas]].concat()).await;
                let path = format!("/connectors/{name}");
                let has_offset = async || connect.get(&format!("{path}/offsets")).await["offsets"][0].is_object();
                until("the connector has stored its offset", has_offset).await;
                // Without schemas only its settings tell some values apart.
                let settings = (has_settings || !has_schemas).then(|| format!("--connect {}{path}", connect.url));
                let topics = broker.url(&format!("{name}.*"));
                *own = name;
                vec![apply(target, &format!("{topics} --format debezium {}", settings.unwrap_or_default())); CONSUMERS]
            }
        }
    }

    pub async fn kill_broker(&mut self) {
        let (Self::Debezium(broker, ..) | Self::Published(broker)) = self else { panic!("it has no broker") };
        broker.kill();
        broker.start_again().await;
    }

    pub async fn kill_connector(&mut self) {
        let Self::Debezium(_, connect, _) = self else { panic!("it has no connector") };
        connect.kill();
        connect.start_again().await;
    }

    pub async fn ensure_connector_runs(&self) {
        if let Self::Debezium(_, connect, name) = self {
            assert_eq!(connect.failure(name).await, "", "the connector has failed");
        }
    }

    pub async fn end(&mut self) {
        if let Self::Debezium(_, connect, name) = self {
            connect.remove(name).await;
        }
    }
}
