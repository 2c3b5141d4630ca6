//! A connector's settings, from the REST API of Kafka Connect.

use std::{collections::BTreeMap, fmt, time::Duration};

use ddlgate_change::Table;
use regex::{Regex, RegexBuilder};
use reqwest::StatusCode;
use url::Url;

use crate::{
    Modes,
    modes::{BinaryMode, DecimalMode, TimeMode},
};

const FORM: &str = "--connect is http://HOST:PORT/connectors/NAME";
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

/// What a connector's settings say of its records. It keeps none that may be a secret.
#[derive(Debug, Clone)]
pub struct Connector {
    databases: Choice,
    tables: Choice,
    /// How it writes values.
    pub modes: Modes,
    /// Whether its converter leaves NULLs alone. The worker's own setting may say so too, and cannot be read.
    pub keeps_nulls: bool,
    /// Whether it begins by sending the rows that the tables have.
    pub takes_a_snapshot: bool,
    /// Whether a signal can reach it, and so ask it for a snapshot of only some tables.
    pub takes_signals: bool,
}

/// An include list and an exclude list.
#[derive(Debug, Clone)]
struct Choice(Option<Regex>, Option<Regex>);

/// Why a connector's settings cannot be had, or rule out a copy.
#[derive(Debug, thiserror::Error)]
pub enum ConnectorError {
    /// It is worth trying again.
    #[error("{0}")]
    Unreachable(String),
    /// The text says what to change.
    #[error("{0}")]
    Unfit(String),
}

impl Connector {
    /// Asks Kafka Connect. The address may have a user and a password, which no message repeats.
    pub async fn fetch(address: &str) -> Result<Self, ConnectorError> {
        let unfit = |why: &str| ConnectorError::Unfit(why.into());
        let mut url = Url::parse(address.trim_end_matches('/')).map_err(|_| unfit(FORM))?;
        if !matches!(url.scheme(), "http" | "https") || url.path().rsplit('/').nth(1) != Some("connectors") {
            return Err(unfit(FORM));
        }
        url.set_path(&format!("{}/config", url.path()));
        // It fails only if the process has a provider already.
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the other provider needs cmake")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
            ConnectorError::Unreachable(Vec::from_iter(causes.map(ToString::to_string)).join(": "))
        };
        let client = reqwest::Client::builder().timeout(ANSWER_WITHIN).build().map_err(unreachable)?;
        let answer = client.get(url).send().await.map_err(unreachable)?;
        match answer.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                return Err(unfit("Kafka Connect refuses the login; put USER:PASSWORD@ in --connect"));
            }
            // A worker that has just started says so too.
            StatusCode::NOT_FOUND => {
                return Err(ConnectorError::Unreachable("it has no connector of that name".into()));
            }
            status => return Err(ConnectorError::Unreachable(format!("it answers with {status}"))),
        }
        let settings = serde_json::from_slice(&answer.bytes().await.map_err(unreachable)?);
        let settings = settings.map_err(|_| unfit("the answer to --connect is not a connector's settings"))?;
        Self::of(&settings).map_err(ConnectorError::Unfit)
    }

    fn of(settings: &BTreeMap<String, Option<String>>) -> Result<Self, String> {
        let get = |name: &str| settings.get(name).and_then(Option::as_deref).unwrap_or_default().trim();
        let word = |name: &str| get(name).to_ascii_lowercase();
        let refused = |setting: &dyn fmt::Display, why: &str| Err(format!("the connector has {setting}, which {why}"));
        if !["MySqlConnector", "MariaDbConnector"].iter().any(|class| get("connector.class").ends_with(class)) {
            return Err("the connector is not Debezium's for MySQL or MariaDB; check --connect".into());
        }
        let mut transforms = get("transforms").split(',').map(|name| get(&format!("transforms.{}.type", name.trim())));
        if transforms.any(|class| class.ends_with("ExtractNewRecordState")) {
            return refused(
                &"the transformation ExtractNewRecordState",
                "drops each row's place in the log; take it out",
            );
        }
        if !get("value.converter").is_empty() && !get("value.converter").ends_with("JsonConverter") {
            return refused(&"another value.converter than the JsonConverter", "cannot be read");
        }
        if word("skipped.operations").split(',').any(|operation| matches!(operation.trim(), "c" | "u" | "d")) {
            return refused(&"skipped.operations", "leaves out changes of rows; set it to t or none");
        }
        let changes_values =
            |name: &&String| ["column.mask.", "column.truncate."].iter().any(|it| name.starts_with(it));
        if let Some(name) = settings.keys().find(changes_values) {
            return refused(&name.escape_debug(), "changes values; a copy needs a connector without it");
        }
        if !get("snapshot.select.statement.overrides").is_empty() {
            return refused(&"snapshot.select.statement.overrides", "may leave out rows; a copy needs all of them");
        }
        let choice = |kind: &str| {
            let [include, exclude] = ["include", "exclude"].map(|list| format!("{kind}.{list}.list"));
            Ok::<_, String>(Choice(any_of(&include, get(&include))?, any_of(&exclude, get(&exclude))?))
        };
        let modes = Modes {
            decimal: Some(if word("decimal.handling.mode") == "string" {
                DecimalMode::String
            } else {
                DecimalMode::Precise
            }),
            binary: Some(if word("binary.handling.mode") == "hex" { BinaryMode::Hex } else { BinaryMode::Base64 }),
            time: Some(match &*word("time.precision.mode") {
                "connect" => TimeMode::Connect,
                "microseconds" => TimeMode::Microseconds,
                "nanoseconds" => TimeMode::Nanoseconds,
                _ => TimeMode::Adaptive,
            }),
        };
        Ok(Self {
            databases: choice("database")?,
            tables: choice("table")?,
            modes,
            // The property counts only if the connector names its converter.
            keeps_nulls: !get("value.converter").is_empty()
                && word("value.converter.replace.null.with.default") == "false",
            takes_signals: !get("signal.data.collection").is_empty()
                || !matches!(get("signal.enabled.channels"), "" | "source"),
            takes_a_snapshot: matches!(
                &*word("snapshot.mode"),
                "" | "initial" | "initial_only" | "always" | "when_needed"
            ) && get("snapshot.include.collection.list").is_empty(),
        })
    }

    /// Whether it sends the rows of a table.
    pub fn captures(&self, table: &Table) -> bool {
        self.databases.admits(&table.database) && self.tables.admits(&format!("{}.{}", table.database, table.name))
    }
}

impl Choice {
    fn admits(&self, name: &str) -> bool {
        let Self(include, exclude) = self;
        include.as_ref().is_none_or(|it| it.is_match(name)) && !exclude.as_ref().is_some_and(|it| it.is_match(name))
    }
}

/// Debezium matches each expression of a list against the whole name, and ignores case. `\,` is a comma within one.
fn any_of(setting: &str, list: &str) -> Result<Option<Regex>, String> {
    let expressions = Vec::from_iter(list.replace("\\,", "\0").split(',').map(|one| one.trim().replace('\0', ",")));
    let built = RegexBuilder::new(&format!("^(?:{})$", expressions.join("|"))).case_insensitive(true).build();
    let unreadable = |_| format!("the connector's {setting} cannot be read; leave out --connect, and use --include");
    (!list.is_empty()).then_some(built).transpose().map_err(unreadable)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn connector(more: &[(&str, &str)]) -> Result<Connector, String> {
        let settings = [("connector.class", "io.debezium.connector.mysql.MySqlConnector")].iter().chain(more);
        Connector::of(&settings.map(|(name, value)| (name.to_string(), Some(value.to_string()))).collect())
    }

    #[test]
    fn the_lists_match_whole_names_in_any_case() {
        let lists = [("database.exclude.list", "test"), ("table.include.list", r"shop\.item, .*\.log\d{1\,2}")];
        let connector = connector(&lists).unwrap();
        let names = [("Shop", "ITEM"), ("shop", "items"), ("a", "log12"), ("a", "log123"), ("test", "log1")];
        assert_eq!(
            names.map(|(it, name)| connector.captures(&Table::new(it, name))),
            [true, false, true, false, false]
        );
    }

    #[test]
    fn a_setting_that_rules_out_a_copy_is_named() {
        let flattens = [("transforms", "a, b"), ("transforms.b.type", "io.debezium.transforms.ExtractNewRecordState")];
        for (settings, named) in [
            (&flattens[..], "ExtractNewRecordState"),
            (&[("skipped.operations", "t, d")], "skipped.operations"),
            (&[("column.mask.with.4.chars", "a.b.c")], "column.mask.with.4.chars"),
            (&[("value.converter", "io.confluent.connect.avro.AvroConverter")], "value.converter"),
            (&[("table.include.list", "(?!a).*")], "table.include.list"),
        ] {
            assert!(connector(settings).unwrap_err().contains(named), "{named}");
        }
    }
}
