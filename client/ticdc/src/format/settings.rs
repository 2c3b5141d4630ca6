//! The options that not every file shows. They come from the configuration, or from the first value that tells.

use std::cell::{Cell, OnceCell};

use base64::Engine;
use ddlgate_change::{Table, excerpt};

use super::{ChangefeedConfig, Field, Kind};
use crate::error::{ErrorKind, Result};

const DEFAULT_NULL: &str = "\\N";

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Encoding {
    Base64,
    Hex,
}

/// What is known of the options that hold for the whole changefeed. Reading a value can add to it.
#[derive(Debug, Default)]
pub struct Settings {
    pub(super) config: Option<ChangefeedConfig>,
    null: OnceCell<Vec<u8>>,
    binary: OnceCell<Encoding>,

    /// An ambiguous value reads as anything, so that a search for one that shows an option gets past it.
    pub(crate) is_searching: Cell<bool>,
}

impl Settings {
    /// Without a configuration, nothing is known at first.
    pub fn new(config: Option<ChangefeedConfig>) -> Self {
        let settings = Self { config, ..Self::default() };
        if let Some(ChangefeedConfig { sink, .. }) = &settings.config {
            settings.null.get_or_init(|| sink.csv.null.as_deref().unwrap_or(DEFAULT_NULL).into());
            settings.binary.get_or_init(|| sink.csv.binary_encoding_method.unwrap_or(Encoding::Base64));
            if sink.enable_partition_separator == Some(false) {
                tracing::warn!("without enable-partition-separator, TiCDC itself loses rows of partitioned tables");
            }
        }
        settings
    }

    /// Grows with each option that becomes known.
    pub(crate) fn options_known(&self) -> usize {
        usize::from(self.null.get().is_some()) + usize::from(self.binary.get().is_some())
    }

    /// Takes over what a search has found.
    pub(crate) fn learn_from(&self, search: &Self) {
        search.null.get().inspect(|null| _ = self.null.set(null.to_vec()));
        search.binary.get().inspect(|binary| _ = self.binary.set(**binary));
    }

    /// Whether the changefeed's `column-selectors` let a column through.
    pub fn selects(&self, table: &Table, column: &str) -> bool {
        self.config.as_ref().is_none_or(|config| config.selects(table, column))
    }

    /// Whether an update that changes a key is known to come as a delete and an insert.
    pub fn splits_key_changes(&self) -> Option<bool> {
        self.config.as_ref().map(|config| !config.sink.cloud_storage_config.output_raw_change_event)
    }

    /// `None` for a line break of any kind.
    pub(super) fn terminator(&self) -> Option<&str> {
        let terminator = self.config.as_ref()?.sink.terminator.as_deref();
        terminator.filter(|terminator| !matches!(*terminator, "" | "\r\n" | "\n" | "\r"))
    }

    /// Whether a field without quotes stands for NULL. `has_quotes` tells whether text would have them.
    pub(super) fn is_null(&self, field: &Field, text: &[u8], has_quotes: bool) -> Result<bool> {
        let may_be_text = !has_quotes && matches!(field.kind, Kind::Text | Kind::Enum | Kind::Set | Kind::Binary(_));
        if let Some(null) = self.null.get() {
            return Ok(text == null && (field.is_nullable || !may_be_text || text.starts_with(b"\\")));
        }
        if !field.is_nullable || !looks_like_null(text) {
            return Ok(false);
        }
        // In text, TiCDC doubles every backslash.
        if !may_be_text || text == DEFAULT_NULL.as_bytes() {
            if self.null.get_or_init(|| text.into()) != DEFAULT_NULL.as_bytes() {
                tracing::info!(column = field.name, "taking {} for the changefeed's option null", excerpt(text));
            }
            return Ok(true);
        }
        self.ambiguous(field, text, "text or NULL", "null")
    }

    pub(super) fn decode_binary(&self, field: &Field, text: &[u8]) -> Result<Vec<u8>> {
        let decode = |encoding| match encoding {
            Encoding::Base64 => base64::engine::general_purpose::STANDARD.decode(text).ok(),
            Encoding::Hex => hex::decode(text).ok(),
        };
        if let Some(encoding) = self.binary.get() {
            let expected = if *encoding == Encoding::Hex { "hex" } else { "base64" };
            return decode(*encoding).ok_or_else(|| field.unfit(text, &format!("{expected} (binary-encoding-method)")));
        }
        let fills = |bytes: &Option<Vec<u8>>| field.kind == Kind::Binary(bytes.as_ref().map(Vec::len));
        // TiCDC writes hex in lower case.
        let as_hex = decode(Encoding::Hex).filter(|_| !text.iter().any(u8::is_ascii_uppercase));
        let as_base64 = decode(Encoding::Base64);
        let (encoding, bytes) = match (&as_base64, &as_hex) {
            (None, None) => return Err(field.unfit(text, "base64 or hex")),
            _ if text.is_empty() => return Ok(Vec::new()),
            (Some(_), None) => (Encoding::Base64, as_base64),
            (None, Some(_)) => (Encoding::Hex, as_hex),
            _ if fills(&as_base64) => (Encoding::Base64, as_base64),
            _ if fills(&as_hex) => (Encoding::Hex, as_hex),
            _ => {
                return self.ambiguous(field, text, "hex or base64", "binary-encoding-method");
            }
        };
        self.binary.get_or_init(|| encoding);
        Ok(bytes.unwrap_or_default())
    }

    fn ambiguous<T: Default>(
        &self,
        field: &Field,
        text: &[u8],
        readings: &'static str,
        option: &'static str,
    ) -> Result<T> {
        if self.is_searching.get() {
            return Ok(T::default());
        }
        Err(ErrorKind::AmbiguousValue { column: field.name.clone(), value: excerpt(text), readings, option }.into())
    }
}

/// Any other word where a number belongs is more likely to be damage than somebody's choice for NULL.
fn looks_like_null(text: &[u8]) -> bool {
    let letters = text.iter().filter(|byte| byte.is_ascii_alphanumeric()).map(u8::to_ascii_lowercase);
    let word: Vec<u8> = if text.len() <= 12 { letters.collect() } else { return false };
    let is_word = matches!(&word[..], b"null" | b"nil" | b"none" | b"na");
    is_word || text.is_empty() || text == DEFAULT_NULL.as_bytes() || text == b"\\\\N"
}
