//! TiCDC's own changefeed configuration, as far as it decides what the files mean.

use ddlgate_change::{Table, fold_case};
use serde::Deserialize;

use super::settings::Encoding;
use crate::error::{Error, ErrorKind, Result};

/// The TOML file that `cdc cli changefeed create --config` was given. What it leaves out has TiCDC's default.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct ChangefeedConfig {
    case_sensitive: bool,
    pub(super) sink: Sink,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct Sink {
    pub terminator: Option<String>,
    date_separator: Option<String>,
    pub enable_partition_separator: Option<bool>,
    pub csv: Csv,
    pub cloud_storage_config: CloudStorage,
    column_selectors: Vec<Selector>,
}

/// A misspelt key is refused here, as TiCDC refuses it.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", deny_unknown_fields)]
pub(super) struct Csv {
    pub null: Option<String>,
    pub binary_encoding_method: Option<Encoding>,
    pub include_commit_ts: bool,
    pub output_old_value: bool,
    // Every file shows these.
    delimiter: Option<String>,
    quote: Option<String>,
    output_field_header: bool,
    pub output_handle_key: bool,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub(super) struct CloudStorage {
    pub output_raw_change_event: bool,
    file_expiration_days: u32,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default)]
struct Selector {
    matcher: Vec<String>,
    columns: Vec<String>,
}

impl ChangefeedConfig {
    /// Reads the file's text. An error never quotes it, since it may hold a secret.
    pub fn from_toml(text: &str) -> Result<Self> {
        let invalid = |cause: String| Error::from(ErrorKind::Config(format!("the changefeed's configuration {cause}")));
        // The parser's own message quotes the line, which may hold a secret.
        let line_of = |error: &toml::de::Error| {
            error.span().map_or(1, |span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1)
        };
        let unreadable = |error| invalid(format!("cannot be read at line {}: {}", line_of(&error), error.message()));
        let config: Self = toml::from_str(text).map_err(unreadable)?;
        let top: toml::Table = toml::from_str(text).map_err(unreadable)?;
        let misplaced = ["csv", "null", "binary-encoding-method", "include-commit-ts", "terminator"];
        if let Some(key) = misplaced.into_iter().find(|key| top.contains_key(*key)) {
            return Err(invalid(format!("has {key} at its top; TiCDC has it under [sink] or [sink.csv]")));
        }
        let mut patterns =
            config.sink.column_selectors.iter().flat_map(|rule| rule.matcher.iter().chain(&rule.columns));
        if let Some(pattern) = patterns.find(|pattern| pattern.contains(['/', '[', '\\', '@', '"', '`'])) {
            return Err(invalid(format!("selects by {pattern:?}; only names, *, ? and ! are understood")));
        }
        Ok(config)
    }

    /// After how many days TiCDC removes data files, if it does. It removes only those in the folder of a day.
    pub fn expiration_days(&self) -> Option<u32> {
        let has_days = self.sink.date_separator.as_ref().is_none_or(|name| name.eq_ignore_ascii_case("day"));
        Some(self.sink.cloud_storage_config.file_expiration_days).filter(|days| has_days && *days > 0)
    }

    /// Whether the changefeed writes a column. The first selector that matches the table counts, and in each list the
    /// last pattern that matches.
    pub(super) fn selects(&self, table: &Table, column: &str) -> bool {
        let case = |name: &str| if self.case_sensitive { name.to_owned() } else { fold_case(name) };
        let is_table = |pattern: &str| {
            let (database, name) = pattern.split_once('.').unwrap_or((pattern, ""));
            matches(&case(database), &case(&table.database)) && matches(&case(name), &case(&table.name))
        };
        let selector = self.sink.column_selectors.iter().find(|selector| accepts(&selector.matcher, is_table));
        selector.is_none_or(|selector| {
            accepts(&selector.columns, |pattern| matches(&fold_case(pattern), &fold_case(column)))
        })
    }
}

fn accepts(patterns: &[String], is_match: impl Fn(&str) -> bool) -> bool {
    let verdict = |pattern: &str| match pattern.strip_prefix('!') {
        Some(pattern) => is_match(pattern).then_some(false),
        None => is_match(pattern).then_some(true),
    };
    patterns.iter().rev().find_map(|pattern| verdict(pattern.trim())).unwrap_or(false)
}

fn matches(pattern: &str, name: &str) -> bool {
    let name: Vec<char> = name.chars().collect();
    // Whether the pattern so far matches the first so many letters.
    let mut reached: Vec<bool> = (0..=name.len()).map(|length| length == 0).collect();
    for wanted in pattern.chars() {
        let step = |length: usize| match wanted {
            '*' => reached[..=length].contains(&true),
            _ => length > 0 && reached[length - 1] && (wanted == '?' || wanted == name[length - 1]),
        };
        reached = (0..=name.len()).map(step).collect();
    }
    reached[name.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_choose_columns() {
        let text = "[sink]\ncolumn-selectors = [{matcher = ['shop.t?', '!*.t9'], columns = ['*', '!secret*']}]";
        let config = ChangefeedConfig::from_toml(text).unwrap();
        let selects = |table, column| config.selects(&Table::new("Shop", table), column);
        assert!(selects("t1", "id") && !selects("t1", "Secret_key"));
        assert!(selects("t9", "secret") && selects("t10", "secret"));
    }

    #[test]
    fn a_wrong_key_is_refused_without_quoting_its_line() {
        for (text, part) in [
            ("[sink.csv]\nbinary-encoding-method = 'base32'", "line 2"),
            ("[sink.csv]\nnul = 's3cret'", "unknown field `nul`"),
            ("[csv]\nnull = ''", "under [sink]"),
            ("password = \"s3cret", "line 1"),
        ] {
            let error = ChangefeedConfig::from_toml(text).unwrap_err().to_string();
            assert!(error.contains(part) && !error.contains("s3cret"), "{error}");
        }
    }
}
