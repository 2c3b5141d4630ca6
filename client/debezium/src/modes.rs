//! The connector's settings that decide how a value is written.

use serde::{Deserialize, Serialize};

/// What is known of a connector's modes. A consumer may store it, so its names are part of a format.
///
/// A value that only one mode can have written tells that mode. One that two modes read differently needs it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Modes {
    pub(crate) decimal: Option<DecimalMode>,
    pub(crate) binary: Option<BinaryMode>,
    pub(crate) time: Option<TimeMode>,
}

/// `decimal.handling.mode`, but for `double`, which its values show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DecimalMode {
    Precise,
    String,
}

/// `binary.handling.mode`. JSON has `bytes` as base64 too.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BinaryMode {
    Base64,
    Hex,
}

/// `time.precision.mode`, but for `isostring`, which its values show.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimeMode {
    Adaptive,
    Connect,
    Microseconds,
    Nanoseconds,
}

impl Modes {
    /// These modes, and the other's where these are not known.
    pub fn or(self, other: Self) -> Self {
        Self {
            decimal: self.decimal.or(other.decimal),
            binary: self.binary.or(other.binary),
            time: self.time.or(other.time),
        }
    }
}

/// Why a value has no one reading.
pub(crate) enum Unread {
    /// No mode writes it for its column.
    Unfit,
    /// It depends on the setting of this name.
    Ambiguous(&'static str),
    /// The setting, with this value, has lost a part of it.
    Lossy(&'static str),
}

/// Reads a value in the mode that is known, if that can have written it. Otherwise the usual modes have to agree, and one
/// that is alone in reading the value becomes known.
pub(crate) fn read<Mode: Copy, T: PartialEq>(
    (setting, known): (&'static str, &mut Option<Mode>),
    usual: [Mode; 2],
    read_in: impl Fn(Mode) -> Option<T>,
) -> Result<T, Unread> {
    if let Some(value) = known.and_then(&read_in) {
        return Ok(value);
    }
    match usual.map(|mode| (mode, read_in(mode))) {
        [(_, Some(one)), (_, Some(other))] => (one == other).then_some(one).ok_or(Unread::Ambiguous(setting)),
        [(mode, Some(value)), _] | [_, (mode, Some(value))] => {
            *known = Some(mode);
            Ok(value)
        }
        _ => Err(Unread::Unfit),
    }
}
