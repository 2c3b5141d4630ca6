use fastrand::Rng;
use serde_json::json;

use super::{Canal, Change, Csv, Draw, Shape};

#[derive(Debug, Clone)]
pub enum Format {
    Csv(Csv),
    Canal(Canal),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum DateSeparator {
    None,
    Year,
    Month,
    Day,
}

/// A changefeed's settings, and the habits of the TiCDC that runs it.
#[derive(Debug, Clone)]
pub struct Options {
    pub format: Format,
    /// `include-commit-ts`, or `enable-tidb-extension`.
    pub commit_ts: bool,
    /// Each restart of TiCDC turns `commit_ts` on or off. The workload is one for a changefeed without it.
    pub switches_commit_ts: bool,
    /// `use-table-id-as-path`.
    pub by_table_id: bool,
    /// A slow clock files some rows under an earlier date than those before them.
    pub clock_goes_back: bool,
    /// `file-expiration-days`.
    pub expiration_days: u32,
    pub terminator: &'static str,
    pub date_separator: DateSeparator,
    pub file_index_digits: usize,
    pub column_ids: bool,
    /// An update of a unique key stays an update.
    pub raw_changes: bool,
    /// `enable-table-across-nodes`, with this many dispatchers for a table.
    pub spans: Option<u64>,
    /// Older versions write the index before the data.
    pub index_first: bool,
    /// The old architecture writes no `ColumnElems`.
    pub column_members: bool,
    /// Those that have four digits look like years.
    pub first_table_id: u64,
    /// Of the TiCDC server and of the upstream's sessions. If it is empty, the consumer is not given one.
    pub time_zone: &'static str,
    /// Whether the consumer is given the TOML. Without it, CSV has no binary columns: base64 can look like hex.
    pub gives_config: bool,
}

impl Default for Options {
    /// TiCDC's defaults, but with commit-ts and without dates.
    fn default() -> Self {
        Self {
            format: Format::Csv(Csv::default()),
            commit_ts: true,
            switches_commit_ts: false,
            by_table_id: false,
            clock_goes_back: false,
            expiration_days: 0,
            terminator: "\r\n",
            date_separator: DateSeparator::None,
            file_index_digits: 20,
            column_ids: false,
            raw_changes: false,
            spans: None,
            index_first: false,
            column_members: true,
            first_table_id: 100,
            time_zone: "+00:00",
            gives_config: false,
        }
    }
}

impl Options {
    /// Only combinations from which the upstream can be rebuilt. Four seeds in a row have both formats, with and
    /// without commit-ts. Every other such run of four switches it, and one seed in five has `use-table-id-as-path`.
    pub fn draw(seed: u64) -> Self {
        use DateSeparator::{Day, Month, Year};
        let rng = &mut Rng::with_seed(seed ^ 0x6f70_7473);
        let format = if seed.is_multiple_of(2) {
            let quote = rng.one_of(&["\"", "\"", "\"", "'", ""]);
            Format::Csv(Csv {
                // None can overlap itself, which would make unquoted text ambiguous.
                delimiter: rng.one_of(&[",", ",", ",", "|", "\t", "|@", "<=>"]),
                quote,
                null: if quote.is_empty() { "\\N" } else { rng.one_of(&["\\N", "\\N", "NULL", ""]) },
                hex: rng.percent(30),
                old_values: rng.percent(60),
                header: rng.percent(30),
            })
        } else {
            Format::Canal(Canal {
                only_updated_columns: rng.percent(35),
                only_keys_of_deletes: rng.percent(25),
                content_compatible: rng.percent(25),
            })
        };
        let mut options = Self {
            format,
            commit_ts: seed % 4 < 2,
            terminator: rng.one_of(&["\r\n", "\n"]),
            date_separator: rng.one_of(&[DateSeparator::None, Year, Month, Day, Day]),
            file_index_digits: rng.one_of(&[20, 20, 6, 11]),
            column_ids: rng.percent(25),
            spans: rng.percent(30).then(|| rng.u64(1..=3)),
            index_first: rng.percent(40),
            column_members: rng.percent(70),
            first_table_id: rng.one_of(&[100, 100, 100, 2020, 70_000]),
            time_zone: rng.one_of(&["+00:00", "+00:00", "+08:00", "-03:30"]),
            ..Self::default()
        };
        options.raw_changes = options.commit_ts && options.has_old_values() && rng.percent(35);
        options.gives_config = options.files_leave_doubt() || rng.percent(40);
        options.switches_commit_ts = !options.commit_ts && seed % 8 >= 4;
        options.by_table_id = seed % 5 == 4;
        options.clock_goes_back = options.has_commit_times() && !options.switches_commit_ts && rng.percent(50);
        options.expiration_days = rng.one_of(&[0, 0, 1]);
        options
    }

    fn has_commit_times(&self) -> bool {
        self.commit_ts || matches!(self.format, Format::Canal(_))
    }

    /// Whether two folders can hold rows that only their commit times put in order.
    pub(super) fn needs_distinct_milliseconds(&self) -> bool {
        !self.commit_ts && (self.switches_commit_ts || self.clock_goes_back)
    }

    fn has_old_values(&self) -> bool {
        !matches!(&self.format, Format::Csv(csv) if !csv.old_values)
    }

    fn files_leave_doubt(&self) -> bool {
        self.date_separator == DateSeparator::Year
            || (1000..10_000).contains(&self.first_table_id)
            || matches!(&self.format, Format::Csv(csv) if csv.quote.is_empty() || csv.hex)
    }

    pub(super) fn allows_keyless(&self) -> bool {
        let trims_deletes = matches!(&self.format, Format::Canal(canal) if canal.only_keys_of_deletes);
        self.commit_ts && self.has_old_values() && !trims_deletes
    }

    pub(super) fn allows_binary(&self) -> bool {
        self.gives_config || matches!(self.format, Format::Canal(_))
    }

    /// The changefeed's configuration. `enable-tidb-extension` is not in it, as it belongs to the sink's URI.
    pub fn toml(&self) -> String {
        let dates = format!("{:?}", self.date_separator).to_lowercase();
        let mut lines = vec![
            format!("force-replicate = {}", self.allows_keyless()),
            format!("[scheduler]\nenable-table-across-nodes = {}", self.spans.is_some()),
            format!("[sink]\nterminator = {}\ndate-separator = '{dates}'", json!(self.terminator)),
            format!("file-index-digit = {}", self.file_index_digits),
        ];
        lines.extend(match &self.format {
            Format::Csv(csv) => [
                format!("protocol = 'csv'\n[sink.csv]\ninclude-commit-ts = {}", self.commit_ts),
                format!("delimiter = {}\nquote = {}\nnull = '{}'", json!(csv.delimiter), json!(csv.quote), csv.null),
                format!("binary-encoding-method = '{}'", if csv.hex { "hex" } else { "base64" }),
                format!("output-old-value = {}\noutput-field-header = {}", csv.old_values, csv.header),
            ],
            Format::Canal(canal) => [
                "protocol = 'canal-json'".into(),
                format!("only-output-updated-columns = {}", canal.only_updated_columns),
                format!("delete-only-output-handle-key-columns = {}", canal.only_keys_of_deletes),
                format!("content-compatible = {}", canal.content_compatible),
            ],
        });
        lines.push(format!("[sink.cloud-storage-config]\noutput-column-id = {}", self.column_ids));
        lines.push(format!("file-expiration-days = {}", self.expiration_days));
        lines.push(format!("use-table-id-as-path = {}", self.by_table_id));
        lines.push(format!("output-raw-change-event = {}\n", self.raw_changes));
        lines.join("\n")
    }

    /// A data file with these changes at their commit-ts. canal-json differs in its bytes from one `copy` to another.
    pub fn encode(&self, shape: &Shape, changes: &[(u64, Change)], copy: usize) -> Vec<u8> {
        let mut lines = Vec::new();
        match &self.format {
            Format::Csv(csv) => {
                lines.extend(csv.header.then(|| csv.header_line(shape, self.commit_ts)));
                for (ts, change) in changes {
                    lines.extend(csv.lines(shape, self.commit_ts.then_some(*ts), change));
                }
            }
            Format::Canal(canal) => {
                lines.extend(changes.iter().map(|(ts, change)| canal.line(shape, *ts, self.commit_ts, change, copy)));
            }
        }
        lines.into_iter().map(|line| line + self.terminator).collect::<String>().into()
    }

    /// The names of a data file and of its index, below their directory.
    pub(super) fn file_names(&self, dispatcher: Option<&str>, number: u64) -> (String, String) {
        let extension = if matches!(self.format, Format::Csv(_)) { "csv" } else { "json" };
        let end = format!("{number:0digits$}.{extension}", digits = self.file_index_digits);
        match dispatcher {
            Some(id) => (format!("CDC_{id}_{end}"), format!("meta/CDC_{id}.index")),
            None => (format!("CDC{end}"), "meta/CDC.index".into()),
        }
    }
}
