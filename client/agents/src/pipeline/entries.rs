//! The entries in which a sink stores the state of single tables. A name is a kind, a space and JSON, and a value is JSON.

use std::collections::BTreeMap;

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, error::Result};

/// `None` deletes the entry.
pub(super) fn write(
    changes: &mut BTreeMap<String, String>,
    kind: &str,
    id: &impl Serialize,
    value: Option<&impl Serialize>,
) {
    changes.insert(format!("{kind} {}", json(id)), value.map(json).unwrap_or_default());
}

pub(super) fn read<Id: DeserializeOwned, Value: DeserializeOwned>(
    stored: &BTreeMap<String, String>,
    kind: &str,
) -> Result<Vec<(Id, Value)>> {
    let of_kind =
        stored.iter().filter_map(|(name, value)| Some((name, name.strip_prefix(kind)?.strip_prefix(' ')?, value)));
    let parsed = of_kind.map(|(name, id, value)| {
        serde_json::from_str(id).and_then(|id| Ok((id, serde_json::from_str(value)?))).map_err(|problem| {
            Error::UnfitProgress(format!(
                "the sink's progress has an entry {name:?} that cannot be read ({problem}); if a later version of \
                 ddlgate wrote it, run that one"
            ))
        })
    });
    parsed.collect()
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("an entry has no map, and so no key that JSON lacks")
}
