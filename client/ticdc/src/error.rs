//! Why the directory, or a part of it, cannot be read.

use std::{fmt, rc::Rc};

pub(crate) const GIVE_CONFIG: &str = "give the changefeed's TOML with --changefeed-config";

/// Why a directory cannot be read, and where. Its text names the next step, and has the values of rows only within
/// double quotes.
#[derive(Debug, Clone, thiserror::Error)]
pub struct Error {
    /// Such as a file and a line. It may be empty.
    pub place: String,
    /// What is wrong.
    pub kind: ErrorKind,
}

/// What is wrong. Unless a variant says otherwise, it ends when the directory changes, so the work is tried again.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages explain the fields")]
pub enum ErrorKind {
    /// The text that names the directory cannot be read. No retry helps.
    #[error(
        "the source cannot be read; give a directory, s3://BUCKET/PREFIX, gcs://BUCKET/PREFIX or azure://CONTAINER/PREFIX"
    )]
    InvalidSource,
    /// The directory cannot be opened, or the changefeed's configuration cannot be used. No retry helps.
    #[error("{0}")]
    Config(String),
    /// A disk or a bucket did not give a file or a listing.
    #[error("{0}")]
    Io(String),
    /// TiCDC has not written its first checkpoint.
    #[error(
        "the directory has no file \"metadata\", so nothing in it is stable; check that --source is the changefeed's \
         directory, or wait for TiCDC's first checkpoint"
    )]
    NoCheckpoint,
    /// A lane lacks a file. TiCDC leaves no gaps in its numbers.
    #[error(
        "the file {path} is missing or empty: it has expired, or is not yet written; restore it, or give --skip-file \
         with that path"
    )]
    MissingFile { path: String },
    /// A schema file's text or checksum is wrong.
    #[error("the schema file {path} is damaged or half written: {cause}; restore it")]
    DamagedSchemaFile { path: String, cause: String },
    /// A data file ends within a record.
    #[error("the file is half written: it ends inside this record, or without its terminator")]
    HalfWritten,
    /// A field is no value of its column's type. `value` is its beginning, in double quotes.
    #[error("the value {value} of column {column:?} is not {expected}")]
    UnfitValue { column: String, value: String, expected: String },
    /// A value reads in two ways, and no file read so far shows which option the changefeed has. Unless
    /// [`Changefeed::detect_options`](crate::Changefeed::detect_options) finds one that does, no retry helps.
    #[error("the value {value} of column {column:?} may be {readings}, by the option {option}; {GIVE_CONFIG}")]
    AmbiguousValue { column: String, value: String, readings: &'static str, option: &'static str },
    /// A CSV row reads both with and without the fields that options put before its columns.
    #[error(
        "the row has the wrong width, or it is unclear whether it begins with the fields of include-commit-ts and \
         output-old-value; if it is right, {GIVE_CONFIG}"
    )]
    AmbiguousRow,
    /// A row has turned up late, and can neither be applied nor be shown to be a replay.
    #[error("the row is STALE: {0}")]
    Stale(String),
    /// A lane's files have to be read in the other way from here on, which the next look at the directory arranges.
    #[error("include-commit-ts was turned on or off before {path}, which is read after the next look")]
    CommitTsSwitched { path: String },
    /// The directory has something that TiCDC does not write or that is not supported, or lacks what it should have.
    #[error("{0}")]
    Invalid(String),
    /// The [`Downstream`](crate::Downstream) has failed, with its own error.
    #[error("{0}")]
    Downstream(Rc<dyn std::error::Error>),
}

/// The result of reading a directory.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub(crate) fn invalid(cause: impl Into<String>) -> Self {
        ErrorKind::Invalid(cause.into()).into()
    }

    /// Says where it happened.
    pub fn at(self, place: impl fmt::Display) -> Self {
        let place = if self.place.is_empty() { place.to_string() } else { format!("{place}: {}", self.place) };
        Self { place, ..self }
    }
}

impl From<ErrorKind> for Error {
    fn from(kind: ErrorKind) -> Self {
        Self { place: String::new(), kind }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.place.is_empty() { write!(f, "{}", self.kind) } else { write!(f, "{}: {}", self.place, self.kind) }
    }
}
