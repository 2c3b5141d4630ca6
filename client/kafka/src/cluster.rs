//! Where the brokers are, and the properties with which a client reaches them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use rdkafka::types::RDKafkaConfRes;

use crate::error::{Error, Result};

const FORM: &str = "kafka://HOST:PORT[,HOST:PORT]/TOPICS";

/// The properties that librdkafka knows by two names, with the one that is used here on the right. It takes them in no
/// particular order, so only one may be set.
const ALIASES: [(&str, &str); 9] = [
    ("metadata.broker.list", "bootstrap.servers"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("sasl.mechanisms", "sasl.mechanism"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("message.send.max.retries", "retries"),
    ("compression.codec", "compression.type"),
    ("request.required.acks", "acks"),
    ("message.timeout.ms", "delivery.timeout.ms"),
];

/// A Kafka cluster's addresses and the user's properties. `Display` and `Debug` show only the addresses.
#[derive(Clone)]
pub struct Cluster {
    brokers: String,
    properties: BTreeMap<String, String>,
}

impl Cluster {
    /// Reads `kafka://HOST:PORT[,HOST:PORT]/TOPICS`, and the file of librdkafka's `properties`. The topics are names or
    /// `*` patterns with commas between them, and there is at least one.
    pub fn parse(url: &str, properties: Option<&Path>) -> Result<(Cluster, Vec<String>)> {
        let (brokers, topics) = parse_url(url).map_err(Error::Config)?;
        let properties = match properties {
            None => BTreeMap::new(),
            Some(path) => std::fs::read(path)
                .map_err(|error| error.to_string())
                .and_then(|bytes| parse_properties(&bytes))
                .map_err(|why| {
                    Error::Config(format!("cannot use the Kafka properties in {}: {why}", path.display()))
                })?,
        };
        Ok((Cluster { brokers, properties }, topics))
    }

    /// A client's configuration. The user's properties override `defaults`. The `fixed` ones, and the brokers, override
    /// the user's, since a file is often shared with other programs and has their `group.id` or `acks`.
    pub(crate) fn config(&self, defaults: &[(&str, &str)], fixed: &[(&str, &str)]) -> ClientConfig {
        let mut config = ClientConfig::new();
        config.set("client.id", "ddlgate").set("socket.keepalive.enable", "true");
        // A new client waits half of this between its connection to the first broker and that to the next.
        config.set("reconnect.backoff.ms", "20");
        for (name, value) in defaults {
            config.set(usual_name(name), *value);
        }
        config.extend(self.properties.clone());
        for (name, value) in fixed {
            config.set(usual_name(name), *value);
        }
        config.set("bootstrap.servers", &self.brokers);
        let is_debugged = self.properties.contains_key("debug");
        config.set_log_level(if is_debugged { RDKafkaLogLevel::Debug } else { RDKafkaLogLevel::Info });
        config
    }

    /// The error for a client that could not be made of a [`config`](Self::config).
    pub(crate) fn unusable(&self, error: KafkaError) -> Error {
        let why = match error {
            KafkaError::ClientCreation(why) => why,
            error => refusal(error),
        };
        Error::Config(format!("cannot make a client for {self}: {why}"))
    }
}

impl fmt::Display for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kafka://{}", self.brokers)
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn usual_name(name: &str) -> &str {
    ALIASES.iter().find(|(alias, _)| *alias == name).map_or(name, |(_, usual)| usual)
}

fn parse_url(url: &str) -> std::result::Result<(String, Vec<String>), String> {
    // No message below may repeat a password.
    if url.contains(['@', '?', '=']) {
        return Err(format!(
            "a Kafka address is {FORM}; a login and other properties go in the file of --kafka-config"
        ));
    }
    let rest = url.strip_prefix("kafka://").ok_or_else(|| format!("a Kafka address is {FORM}"))?;
    let (brokers, topics) = rest.split_once('/').unwrap_or((rest, ""));
    let brokers: Vec<_> = brokers.split(',').map(str::trim).collect();
    for broker in &brokers {
        let is_host = |host: &str| !host.is_empty() && !host.contains(char::is_whitespace);
        let is_port = |port: &str| port.parse::<u16>().is_ok_and(|port| port > 0);
        if !broker.rsplit_once(':').is_some_and(|(host, port)| is_host(host) && is_port(port)) {
            return Err(format!("a broker lacks its host or its port; a Kafka address is {FORM}"));
        }
    }
    let mut names = Vec::new();
    for topic in topics.split(',').map(str::trim) {
        if topic.is_empty() {
            return Err(format!("a topic is missing; a Kafka address is {FORM}"));
        }
        let is_legal = topic.chars().all(|one| one.is_ascii_alphanumeric() || "._-*".contains(one));
        if !is_legal || topic.len() > 249 || matches!(topic, "." | "..") {
            return Err(format!("`{topic}` is no topic's name, which has up to 249 letters, digits, `.`, `_` and `-`"));
        }
        if !names.iter().any(|name| name == topic) {
            names.push(topic.to_owned());
        }
    }
    Ok((brokers.join(","), names))
}

/// Reads lines of `NAME=VALUE`. The value is all that follows the first `=`, without the spaces around it. As in
/// Java's files, a carriage return alone ends a line too.
fn parse_properties(bytes: &[u8]) -> std::result::Result<BTreeMap<String, String>, String> {
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    if is_malformed {
        return Err("it is not UTF-8".into());
    }
    let mut properties = BTreeMap::new();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim)) {
        if line.is_empty() || line.starts_with(['#', '!', ';']) {
            continue;
        }
        let (name, value) = line.split_once('=').ok_or_else(|| format!("line {number} is not NAME=VALUE"))?;
        let (name, value) = (name.trim_end(), value.trim_start());
        ClientConfig::new().set(name, value).create_native_config().map_err(|error| match java_advice(name) {
            Some(advice) => format!("line {number}: {name} is a property of Java's client; {advice}"),
            None if value.starts_with(['"', '\'']) => {
                format!("line {number}: {}; a value has no quotes", refusal(error))
            }
            None => format!("line {number}: {}", refusal(error)),
        })?;
        properties.insert(usual_name(name).to_owned(), value.to_owned());
    }
    Ok(properties)
}

/// What to write in place of a property that people bring from Java's client.
fn java_advice(name: &str) -> Option<&'static str> {
    match name {
        "sasl.jaas.config" => Some("use sasl.username and sasl.password"),
        "max.request.size" => Some("use message.max.bytes"),
        _ if name.starts_with("ssl.truststore.") => Some("use ssl.ca.location, with a PEM file"),
        _ => None,
    }
}

/// Why librdkafka refused a property. Its own message repeats the value.
fn refusal(error: KafkaError) -> String {
    match error {
        // What has no dot may be a piece of a secret that was broken over two lines.
        KafkaError::ClientConfig(RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN, _, name, _) => match name.contains('.') {
            true => format!("librdkafka has no property {name}"),
            false => "librdkafka has no such property".into(),
        },
        KafkaError::ClientConfig(_, why, name, value) if value.is_empty() => format!("{name}: {why}"),
        KafkaError::ClientConfig(_, why, name, value) => match why.contains(&value) {
            true => format!("librdkafka does not take this value for {name}"),
            false => format!("{name}: {}", why.trim_end()),
        },
        error => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_file(bytes: &[u8]) -> Result<Cluster> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Cluster::parse("kafka://a:1/t", Some(file.path())).map(|(cluster, _)| cluster)
    }

    #[test]
    fn an_address_has_brokers_and_topics() {
        let (cluster, topics) = Cluster::parse("kafka://a:9092,[::1]:9093/shop.*, other,shop.*", None).unwrap();
        assert_eq!(cluster.to_string(), "kafka://a:9092,[::1]:9093");
        assert_eq!(topics, ["shop.*", "other"]);
        for url in
            ["a:1/t", "kafka://a/t", "kafka://a:1", "kafka://a:1/t,", "kafka://a:1/t/u", "kafka://u:secret@a:1/t"]
        {
            let error = Cluster::parse(url, None).unwrap_err().to_string();
            assert!(!error.contains("secret"), "{error}");
        }
    }

    #[test]
    fn the_file_lies_between_the_defaults_and_what_is_fixed() {
        let text =
            "\u{feff}# Saved on Windows\r\n\r\n sasl.password = se=cret#1 \r\nqueue.buffering.max.ms=7\r\nacks=0\r\n";
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [text.as_bytes(), &utf16, text.replace('\n', "").as_bytes()] {
            let cluster = with_file(bytes).unwrap();
            let config = cluster.config(&[("linger.ms", "1"), ("retries", "2")], &[("acks", "all")]);
            let values = ["sasl.password", "linger.ms", "retries", "acks"].map(|name| config.get(name).unwrap());
            assert_eq!(values, ["se=cret#1", "7", "2", "all"]);
            assert_eq!(format!("{cluster:?}"), "kafka://a:1");
        }
    }

    #[test]
    fn a_wrong_line_is_named_without_its_value() {
        for (line, expected) in [
            ("secret", "line 2 is not NAME=VALUE"),
            ("secret==", "no such property"),
            ("sasl.pasword=secret", "no property sasl.pasword"),
            ("security.protocol=secret", "this value for security.protocol"),
            ("security.protocol=\"SSL\"", "a value has no quotes"),
            ("sasl.jaas.config=Module required password=\"secret\";", "use sasl.username"),
        ] {
            let error = with_file(format!("acks=1\n{line}\n").as_bytes()).unwrap_err().to_string();
            assert!(error.contains(expected) && !error.contains("secret"), "{error}");
        }
    }
}
