//! The progress of a topic's publisher. It lies in a compacted topic beside that one, and commits with the lines.

use std::{collections::BTreeMap, time::Duration};

use ddlgate_change::Progress;
use ddlgate_kafka::{Cluster, Error, Reader, Result, Writer};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout};

/// The key of the [`Head`]. Every other key is that of one of the pipeline's entries.
const HEAD: &str = "progress";
/// No record tells that the reader has passed the end of the last transaction.
const LOOK_EVERY: Duration = Duration::from_millis(5);
const RECORD_COMES_WITHIN: Duration = Duration::from_secs(30);

/// Its names are part of the format.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Head {
    pub feed: String,
    pub tier: String,
    pub incarnation: String,
    pub position: u64,
    pub ddls: u32,
    /// The number of the last line.
    pub sequence: u64,
    /// How many records it has sent. A topic with fewer is not the one that it has written.
    pub records: u64,
}

pub(super) fn topic_of(topic: &str) -> String {
    format!("_ddlgate.{topic}")
}

/// Call it once the writer is open, so that no transaction is.
pub(super) async fn load(cluster: &Cluster, topic: &str) -> Result<Option<(Head, Progress)>> {
    let name = topic_of(topic);
    let mut reader = Reader::new(cluster, std::slice::from_ref(&name))?.keeping_keys();
    reader.discover().await?;
    let (beginnings, ends) = (reader.beginnings(0).await?, reader.ends(0).await?);
    let away = || Error::Unreachable(format!("the topic {name} cannot be read yet"));
    let (&beginning, &end) = beginnings.first().zip(ends.first()).ok_or_else(away)?;
    reader.start(&[(0, beginning)])?;
    let (mut tables, mut heard_at) = (BTreeMap::new(), Instant::now());
    while reader.positions()[0] < Some(end) {
        let Ok(record) = timeout(LOOK_EVERY, reader.next()).await else {
            (heard_at.elapsed() < RECORD_COMES_WITHIN).then_some(()).ok_or_else(away)?;
            continue;
        };
        let (record, text) = (record?, |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned());
        match record.value {
            Some(value) => tables.insert(text(&record.key), text(&value)),
            None => tables.remove(&text(&record.key)),
        };
        heard_at = Instant::now();
    }
    let Some(head) = tables.remove(HEAD) else { return Ok(None) };
    let head: Head = serde_json::from_str(&head).map_err(|_| {
        Error::Config(format!(
            "the progress in {name} cannot be read; if a later version of ddlgate wrote it, run that one"
        ))
    })?;
    let progress = Progress { incarnation: head.incarnation.clone(), position: head.position, ddls: head.ddls, tables };
    Ok(Some((head, progress)))
}

/// An empty entry is deleted.
pub(super) async fn save(
    writer: &mut Writer,
    topic: &str,
    head: &Head,
    entries: BTreeMap<String, String>,
) -> Result<()> {
    let (name, head) = (topic_of(topic), serde_json::to_string(head).expect("it has only strings and numbers"));
    for (key, value) in entries.iter().map(|(key, value)| (&**key, value)).chain([(HEAD, &head)]) {
        writer.send((&name, 0), (key.as_bytes(), Some(value.as_bytes()).filter(|it| !it.is_empty())), None).await?;
    }
    Ok(())
}
