//! Kafka Connect, with Debezium's sources and its JDBC sink.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Broker, GIVE_UP_AFTER, MariaDb, PASSWORD, Process, QUICK_JVM, free_port,
    kafka::{jars, java, overridden, write_properties},
    until, web_client,
};

const JSON_CONVERTER: &str = "org.apache.kafka.connect.json.JsonConverter";
/// The connectors' account on a source and on a target.
const USER: &str = "debezium";

/// A distributed worker that is a cluster of its own, and writes JSON with schemas. It commits a source's offset once a
/// minute, unless `offset.flush.interval.ms` is set.
pub struct Connect {
    /// Of its REST API.
    pub url: String,
    broker: String,
    jvm_flags: Vec<String>,
    client: reqwest::Client,
    process: Option<Process>,
    folder: TempDir,
}

impl Connect {
    pub async fn start(broker: &Broker) -> Self {
        Self::start_with(broker, &[], QUICK_JVM).await
    }

    /// The JVM gets these flags and no others. [`QUICK_JVM`] has the usual ones.
    pub async fn start_with(broker: &Broker, settings: &[(&str, &str)], jvm_flags: &[&str]) -> Self {
        let port = free_port();
        let (url, group) = (format!("http://127.0.0.1:{port}"), format!("connect-{port}"));
        // Each folder in one of these is a plugin.
        let plugins = ["debezium", "debezium-jdbc"].map(|name| jars(name).parent().unwrap().display().to_string());
        let plugins = plugins.join(",");
        let [configs, offsets, statuses] = ["configs", "offsets", "statuses"].map(|what| format!("{group}-{what}"));
        let own = [
            ("bootstrap.servers", broker.address.as_str()),
            ("listeners", &url),
            ("group.id", &group),
            ("key.converter", JSON_CONVERTER),
            ("value.converter", JSON_CONVERTER),
            ("plugin.path", &plugins),
            ("plugin.discovery", "service_load"),
            ("config.storage.topic", &configs),
            ("config.storage.replication.factor", "1"),
            ("offset.storage.topic", &offsets),
            ("offset.storage.replication.factor", "1"),
            ("offset.storage.partitions", "1"),
            ("status.storage.topic", &statuses),
            ("status.storage.replication.factor", "1"),
            ("status.storage.partitions", "1"),
            // Otherwise the tasks of a worker that was killed wait five minutes for it.
            ("scheduled.rebalance.max.delay.ms", "0"),
        ];
        let settings = overridden(&own, settings);
        let mut connect = Self {
            url,
            broker: broker.address.clone(),
            jvm_flags: jvm_flags.iter().map(|&flag| flag.into()).collect(),
            client: web_client().timeout(GIVE_UP_AFTER).pool_max_idle_per_host(0).build().unwrap(),
            process: None,
            folder: TempDir::new().unwrap(),
        };
        write_properties(&connect.properties(), &settings);
        connect.start_again().await;
        connect
    }

    fn properties(&self) -> PathBuf {
        self.folder.path().join("worker.properties")
    }

    /// Its connectors come back, and go on from their committed offsets.
    pub async fn start_again(&mut self) {
        self.kill();
        let mut worker = java(&self.jvm_flags, "org.apache.kafka.connect.cli.ConnectDistributed");
        let mut process = Process::spawn(worker.arg(self.properties()));
        until("Connect to start", async || {
            assert!(process.is_running(), "Connect did not start");
            self.get("/health").await["status"] == "healthy"
        })
        .await;
        self.process = Some(process);
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Debezium with only the settings that it requires. Rows go to the topics `NAME.DATABASE.TABLE`, and DDLs to `NAME`.
    /// Returns when its snapshot is over and it reads the binlog.
    pub async fn add_source(&self, name: &str, source: &MariaDb, settings: &[(&str, &str)]) {
        create_user(source).await;
        let class = if source.flavor.is_mariadb() { "mariadb.MariaDbConnector" } else { "mysql.MySqlConnector" };
        let (class, history) = (format!("io.debezium.connector.{class}"), format!("history-{name}"));
        let (port, id) = (source.port.to_string(), free_port().to_string());
        let own = [
            ("connector.class", class.as_str()),
            ("database.hostname", "127.0.0.1"),
            ("database.port", &port),
            ("database.user", USER),
            ("database.password", PASSWORD),
            ("database.server.id", &id),
            ("topic.prefix", name),
            ("schema.history.internal.kafka.bootstrap.servers", &self.broker),
            ("schema.history.internal.kafka.topic", &history),
        ];
        self.until_reading_after(self.add(name, &own, settings), name, source).await;
    }

    /// Resumes a source that was stopped, and returns when it reads the binlog.
    pub async fn resume_source(&self, name: &str, source: &MariaDb) {
        self.until_reading_after(self.resume(name), name, source).await;
    }

    async fn until_reading_after(&self, start: impl Future<Output = ()>, name: &str, source: &MariaDb) {
        let readers = format!("user = '{USER}' AND command LIKE 'Binlog Dump%'");
        let earlier = source.threads(&readers).await;
        start.await;
        until("Debezium to read the binlog", async || {
            assert_eq!(self.failure(name).await, "");
            source.threads(&readers).await.iter().any(|reader| !earlier.contains(reader))
        })
        .await;
    }

    /// Debezium's JDBC sink, as one sets it up for a copy into a database that exists. Its consumer group is
    /// `connect-NAME`. The target must not be the source: the sink takes a table in any database for its own.
    pub async fn add_jdbc_sink(
        &self,
        name: &str,
        topics_regex: &str,
        target: &MariaDb,
        database: &str,
        settings: &[(&str, &str)],
    ) {
        create_user(target).await;
        let driver = if target.flavor.is_mariadb() { "mariadb" } else { "mysql" };
        let url = format!("jdbc:{driver}://127.0.0.1:{}/{database}?rewriteBatchedStatements=true", target.port);
        let own = [
            ("connector.class", "io.debezium.connector.jdbc.JdbcSinkConnector"),
            ("topics.regex", topics_regex),
            ("connection.url", &url),
            ("connection.username", USER),
            ("connection.password", PASSWORD),
            ("connection.pool.min_size", "1"),
            ("collection.name.format", "${source.table}"),
            ("insert.mode", "upsert"),
            ("primary.key.mode", "record_key"),
            ("delete.enabled", "true"),
            ("schema.evolution", "basic"),
            // Otherwise it finds a new topic after five minutes.
            ("consumer.override.metadata.max.age.ms", "1000"),
        ];
        self.add(name, &own, settings).await;
    }

    async fn add(&self, name: &str, own: &[(&str, &str)], settings: &[(&str, &str)]) {
        self.order(Method::PUT, &format!("/connectors/{name}/config"), Some(json!(overridden(own, settings)))).await;
        self.until_it_has_tasks(name).await;
    }

    /// Its offsets stay.
    pub async fn remove(&self, name: &str) {
        self.order(Method::DELETE, &format!("/connectors/{name}"), None).await;
        until("a connector to go", async || self.status(name).await["error_code"] == 404).await;
    }

    /// It commits its offsets first.
    pub async fn stop(&self, name: &str) {
        self.order(Method::PUT, &format!("/connectors/{name}/stop"), None).await;
        until("a connector to stop", async || {
            let status = self.status(name).await;
            status["connector"]["state"] == "STOPPED" && status["tasks"] == json!([])
        })
        .await;
    }

    /// Stops a source, deletes its offsets and resumes it. Returns before the snapshot is over.
    pub async fn snapshot_again(&self, name: &str) {
        self.stop(name).await;
        self.order(Method::DELETE, &format!("/connectors/{name}/offsets"), None).await;
        self.resume(name).await;
        self.until_it_has_tasks(name).await;
    }

    async fn resume(&self, name: &str) {
        self.order(Method::PUT, &format!("/connectors/{name}/resume"), None).await;
    }

    /// Why a connector or its tasks have failed, without the frames of the stack. It is empty if none has.
    pub async fn failure(&self, name: &str) -> String {
        let status = self.status(name).await;
        let parts = status["tasks"].as_array().into_iter().flatten().chain([&status["connector"]]);
        let lines = parts.filter_map(|part| part["trace"].as_str()).flat_map(str::lines);
        Vec::from_iter(lines.filter(|line| !line.starts_with('\t'))).join("\n")
    }

    async fn until_it_has_tasks(&self, name: &str) {
        until("a connector's tasks", async || self.status(name).await["tasks"][0].is_object()).await;
    }

    async fn status(&self, name: &str) -> Value {
        self.get(&format!("/connectors/{name}/status")).await
    }

    /// The REST API's answer, also if it is an error. It is null if there is none.
    pub async fn get(&self, path: &str) -> Value {
        let Ok(response) = self.client.get(format!("{}{path}", self.url)).send().await else { return Value::Null };
        serde_json::from_str(&response.text().await.unwrap_or_default()).unwrap_or_default()
    }

    /// A worker answers with a conflict while it rebalances.
    async fn order(&self, method: Method, path: &str, body: Option<Value>) {
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        until("Connect to take an order", async || {
            let request = self.client.request(method.clone(), format!("{}{path}", self.url));
            let response = request.header("Content-Type", "application/json").body(body.clone()).send().await.unwrap();
            let (status, text) = (response.status(), response.text().await.unwrap());
            assert!(status.is_success() || status == reqwest::StatusCode::CONFLICT, "{path}: {text}");
            status.is_success()
        })
        .await;
    }
}

async fn create_user(server: &MariaDb) {
    let create = format!("CREATE USER IF NOT EXISTS {USER} IDENTIFIED BY '{PASSWORD}'");
    server.run(&format!("SET sql_log_bin = 0; {create}; GRANT ALL ON *.* TO {USER}")).await;
}
