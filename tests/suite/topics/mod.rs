//! `agent apply` from Kafka topics in the cases that the seeds of `copies` do not draw: what holds a table, what ends that,
//! and processes that replace each other.

mod debezium;
mod published;

use ddlgate_client::ConditionKind;
use ddlgate_tests::*;

use crate::copies::judge::{self, Form};

struct Stage {
    gate: Gate,
    source: MariaDb,
    target: MariaDb,
    broker: Broker,
}

impl Stage {
    async fn new(flavor: Flavor, source_flags: &[&str]) -> Self {
        Self::with(flavor, source_flags, Broker::start()).await
    }

    async fn with(flavor: Flavor, source_flags: &[&str], broker: impl Future<Output = Broker>) -> Self {
        let (source, target) = (MariaDb::new_as(flavor, source_flags), MariaDb::new_as(flavor, &["--server-id=2"]));
        let (gate, source, target, broker) = tokio::join!(Gate::start(), source, target, broker);
        Self { gate, source, target, broker }
    }

    /// The flags have the format, and any tier but `copy`.
    fn apply(&self, topics: &str, flags: &str) -> Process {
        let (source, target) = (self.broker.url(topics), self.target.url("root"));
        let words = format!("agent apply --feed {FEED} --source {source} --target {target} {flags}");
        Process::spawn(self.gate.cli(&words).env("DDLGATE_TIER", "copy"))
    }

    /// Waits until a hold has all these words in its cause or its cure.
    async fn until_held(&self, words: &[&str]) {
        until(&format!("a hold with {words:?}"), async || {
            let held = self.gate.conditions(ConditionKind::TableHeld).await;
            held.iter().any(|(_, it)| words.iter().all(|word| it.cause.contains(word) || it.cure.contains(word)))
        })
        .await;
    }

    /// Waits until the target has these tables as the source has them.
    async fn until_equal(&self, tables: &[&str]) {
        let mut wanted = judge::read(&self.source, Form::Bytes).await;
        wanted.retain(|(database, name), _| tables.contains(&&*format!("{database}.{name}")));
        assert_eq!(wanted.len(), tables.len());
        let checksums = async |server: &MariaDb| {
            let rows = server.try_rows(&format!("CHECKSUM TABLE {}", tables.join(", "))).await.unwrap_or_default();
            let names = format!("CONCAT(table_schema, '.', table_name) IN ('{}')", tables.join("', '"));
            let columns = server.value(&format!("SELECT COUNT(*) FROM information_schema.columns WHERE {names}")).await;
            (Vec::from_iter(rows.iter().map(|row| row.get::<Option<u64>, _>(1))), columns)
        };
        let expected = checksums(&self.source).await;
        until(&format!("{tables:?} to be equal"), async || checksums(&self.target).await == expected).await;
        let mut found = judge::read(&self.target, Form::Bytes).await;
        found.retain(|name, _| wanted.contains_key(name));
        judge::compare(wanted, found).unwrap();
    }

    /// A run that is to catch up succeeds, and leaves the whole target equal to the source.
    async fn catch_up(&self, topics: &str, flags: &str) {
        let mut agent = self.apply(topics, &format!("{flags} --until-caught-up"));
        assert!(agent.exit_status().await.success(), "{}", agent.log());
        let wanted = judge::read(&self.source, Form::Bytes).await;
        judge::compare_servers(&self.source, wanted, &self.target).await.unwrap();
    }
}
