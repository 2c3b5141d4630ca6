//! The sink that writes lines to a topic. A Kafka transaction has whole transactions of the source, a watermark on every
//! partition, and the progress.

use std::{
    collections::BTreeMap,
    io,
    time::{SystemTime, UNIX_EPOCH},
};

use ddlgate_change::{
    Cascade, Fault, Image, Origin, Presence, Progress, RowChange, SchemaChange, Sink, Snapshot, Table,
};
use ddlgate_kafka::{Admin, Error, Reader, Result, Writer};

use super::{
    Topic,
    progress::{self, Head},
};
use crate::lines::{Lines, header};

/// A row may be far larger than the 1 MiB that a topic takes by default.
const TOPIC_SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "delete"), ("max.message.bytes", "104857600")];
/// A start reads all that is not compacted yet.
const PROGRESS_SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("segment.bytes", "4194304")];

pub(super) struct TopicSink {
    topic: Topic,
    is_seeded: bool,
    /// `None` until the progress has been read.
    writer: Option<Writer>,
    partitions: u32,
    lines: Lines,
    /// The last line, which is not sent before the next has come, since it may have to say that it commits.
    unsent: Unsent,
    is_within_transaction: bool,
    /// As of the last commit of the pipeline, but for the counts of what was sent.
    head: Head,
    saved: Head,
    unsaved_entries: BTreeMap<String, String>,
}

#[derive(Default)]
struct Unsent {
    line: Vec<u8>,
    key: Vec<u8>,
    partition: i32,
}

impl TopicSink {
    /// With `is_seeded`, the topic's readers have the rows that the tables have where the tier begins.
    pub fn new(topic: Topic, (feed, tier): (&str, &str), is_seeded: bool) -> Self {
        let (writer, partitions, lines, unsent, is_within_transaction, saved, unsaved_entries) = Default::default();
        let head = Head { feed: feed.into(), tier: tier.into(), ..Head::default() };
        Self {
            topic,
            is_seeded,
            writer,
            partitions,
            lines,
            unsent,
            is_within_transaction,
            head,
            saved,
            unsaved_entries,
        }
    }

    /// Creates what is missing, and returns how many records the topic has had.
    async fn prepare(&mut self) -> Result<u64> {
        let Topic { cluster, name, partitions } = &self.topic;
        let (progress, admin) = (progress::topic_of(name), Admin::new(cluster)?);
        let mut reader = Reader::new(cluster, &[name.clone(), progress.clone()])?;
        reader.discover().await?;
        for (topic, count, settings) in [(name, *partitions, TOPIC_SETTINGS), (&progress, Some(1), PROGRESS_SETTINGS)] {
            if !reader.partitions().iter().any(|partition| *partition.topic == **topic) {
                tracing::info!("creating the topic {topic}");
                admin.create(topic, count.map(i32::from), &settings).await?;
            }
        }
        reader.discover().await?;
        let ends = reader.ends(0).await?;
        let own = Vec::from_iter(reader.partitions().iter().zip(ends).filter(|(it, _)| *it.topic == **name));
        self.partitions = own.len() as u32;
        if own.is_empty() {
            return Err(Error::Unreachable(format!("the topic {name} has no partitions yet")));
        }
        if admin.are_compacted(&[name]).await? == [true] {
            return Err(Error::Config(format!(
                "the topic {name} has cleanup.policy=compact, which drops changes; set it to delete, or give another topic"
            )));
        }
        Ok(own.iter().map(|(_, end)| end.unsigned_abs()).sum())
    }

    /// All lines of a table go to one partition, also after a rename. So they keep their order there.
    async fn add(&mut self, uid: u64, write: impl FnOnce(&mut Lines, &mut Unsent) -> io::Result<()>) -> Result<()> {
        self.send().await?;
        self.is_within_transaction = true;
        self.unsent.partition = crc32fast::hash(&uid.to_le_bytes()).checked_rem(self.partitions).unwrap_or(0) as i32;
        write(&mut self.lines, &mut self.unsent).map_err(|error| Error::Config(error.to_string()))
    }

    async fn add_of_table(
        &mut self,
        (origin, row): (&Origin<'_>, Option<&Image<'_>>),
        write: impl FnOnce(&mut Lines, &mut Vec<u8>) -> io::Result<()>,
    ) -> Result<()> {
        self.add(origin.schema.table_uid, |lines, unsent| {
            lines.key(&mut unsent.key, origin, row)?;
            write(lines, &mut unsent.line)
        })
        .await
    }

    async fn send(&mut self) -> Result<()> {
        let Unsent { line, key, partition } = &mut self.unsent;
        if !line.is_empty() {
            (self.head.sequence, self.head.records) = (self.head.sequence + 1, self.head.records + 1);
            let (writer, number) = (self.writer.as_mut().ok_or_else(not_begun)?, header::of_line(self.head.sequence));
            let record = (&key[..], Some(line.trim_ascii_end()));
            writer.send((&self.topic.name, *partition), record, Some((header::NAME, number.as_bytes()))).await?;
        }
        line.clear();
        key.clear();
        Ok(())
    }
}

fn not_begun() -> Error {
    Error::Unreachable("the sink has to read its progress first".into())
}

impl Sink for TopicSink {
    type Error = Error;

    const STORES_TABLES: bool = true;

    async fn progress(&mut self) -> Result<Option<Progress>> {
        (self.writer, self.unsent, self.is_within_transaction, self.unsaved_entries) = Default::default();
        self.lines.roll_back();
        self.prepare().await?;
        let Topic { cluster, name, .. } = &self.topic.clone();
        // Opening the writer would fence another tier's.
        let is_own = |head: &Head| (&head.feed, &head.tier) == (&self.head.feed, &self.head.tier);
        if let Some((Head { feed, tier, .. }, _)) = progress::load(cluster, name).await?.filter(|(it, _)| !is_own(it)) {
            return Err(Error::Config(format!(
                "tier {tier:?} of feed {feed:?} writes the topic {name}; give another topic"
            )));
        }
        let writer = Writer::open(cluster, &format!("ddlgate.{name}"), name).await?;
        let (stored, records) = tokio::try_join!(progress::load(cluster, name), self.prepare())?;
        let (head, progress) = stored.unwrap_or_else(|| {
            // A topic that is made anew goes on with higher numbers, which its readers take for a loss.
            let sequence = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
            let (feed, tier) = (self.head.feed.clone(), self.head.tier.clone());
            (Head { feed, tier, sequence, ..Head::default() }, Progress::default())
        });
        if records < head.records {
            return Err(Error::Config(format!(
                "the topic {name} lacks records that were written to it, so it was made anew; to fill it from the \
                 beginning, delete the topic {} too",
                progress::topic_of(name)
            )));
        }
        (self.writer, self.saved, self.head) = (Some(writer), head.clone(), head);
        Ok(Some(progress))
    }

    async fn write(&mut self, origin: &Origin<'_>, change: RowChange<'_>) -> Result<()> {
        let row = change.after.as_ref().or(change.before.as_ref());
        self.add_of_table((origin, row), |lines, out| lines.row(out, origin, &change)).await
    }

    async fn cascade(&mut self, origin: &Origin<'_>, cascade: &Cascade<'_>) -> Result<()> {
        self.add_of_table((origin, None), |lines, out| lines.cascade(out, origin, cascade)).await
    }

    async fn apply_ddl(&mut self, change: &SchemaChange) -> Result<()> {
        let first = change.tables.iter().find_map(|table| table.before.as_ref().or(table.after.as_ref()));
        let key = match first.and_then(|schema| schema.table.as_ref()) {
            Some(table) => serde_json::json!({ "database": table.database, "table": table.name }),
            None => serde_json::json!({ "database": change.statement.database }),
        };
        self.add(first.map_or(0, |schema| schema.table_uid), |lines, unsent| {
            unsent.key = key.to_string().into();
            lines.ddl(&mut unsent.line, change)
        })
        .await
    }

    async fn begin_snapshot(&mut self, origin: &Origin<'_>, _: &Snapshot) -> Result<()> {
        self.add_of_table((origin, None), |lines, out| lines.snapshot_start(out, origin)).await
    }

    async fn write_snapshot(&mut self, origin: &Origin<'_>, row: Image<'_>) -> Result<()> {
        self.add_of_table((origin, Some(&row)), |lines, out| lines.snapshot_row(out, origin, &row)).await
    }

    async fn end_snapshot(&mut self, origin: &Origin<'_>) -> Result<()> {
        self.add_of_table((origin, None), |lines, out| lines.snapshot_end(out, origin)).await
    }

    async fn commit(&mut self, Progress { incarnation, position, ddls, tables }: &Progress) -> Result<()> {
        self.lines.commit(&mut self.unsent.line);
        self.send().await?;
        self.head.incarnation.clone_from(incarnation);
        (self.head.position, self.head.ddls, self.is_within_transaction) = (*position, *ddls, false);
        self.unsaved_entries.extend(tables.clone());
        Ok(())
    }

    /// What was sent can be taken back only with the whole Kafka transaction.
    async fn roll_back(&mut self) -> Result<()> {
        if !self.is_within_transaction {
            return Ok(());
        }
        self.writer = None;
        Err(Error::Unreachable("a transaction was given up half way".into()))
    }

    async fn flush(&mut self) -> Result<()> {
        let (writer, head) = (self.writer.as_mut().ok_or_else(not_begun)?, &mut self.head);
        if *head == self.saved && self.unsaved_entries.is_empty() {
            return Ok(());
        }
        let progress = Progress { position: head.position, ddls: head.ddls, ..Progress::default() };
        let (mut line, number) = (Vec::new(), header::of_watermark(head.sequence, &head.tier));
        Lines::watermark(&mut line, progress.whole_through()).map_err(|error| Error::Config(error.to_string()))?;
        for partition in 0..self.partitions as i32 {
            let record = (&br#"{"type":"watermark"}"#[..], Some(line.trim_ascii_end()));
            writer.send((&self.topic.name, partition), record, Some((header::NAME, number.as_bytes()))).await?;
            head.records += 1;
        }
        progress::save(writer, &self.topic.name, head, std::mem::take(&mut self.unsaved_entries)).await?;
        writer.commit().await?;
        self.saved = head.clone();
        Ok(())
    }

    /// A flush has committed it all.
    async fn sync(&mut self) -> Result<()> {
        Ok(())
    }

    fn fault(error: &Error) -> Fault {
        if matches!(error, Error::Unreachable(_)) { Fault::Outage } else { Fault::Fatal }
    }

    async fn look_up(&mut self, _: &Table) -> Result<Presence> {
        Ok(if self.is_seeded { Presence::Filled } else { Presence::Missing })
    }
}
