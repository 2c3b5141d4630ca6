//! TiCDC's Kafka sink with canal-json and `enable-tidb-extension`: its dispatchers, its watermarks, and what it sends twice.

use std::collections::{BTreeSet, VecDeque};

use fastrand::Rng;

use super::{
    Action, Canal, Change, Draw, Format, History,
    backlog::{Backlog, Work},
    qualified,
};

const MOST_CRASHES: usize = 4;
/// Of each topic.
const PARTITIONS: u32 = 3;

/// One record, in the order of sending.
#[derive(Debug, Clone)]
pub struct Sent {
    pub topic: String,
    pub partition: i32,
    pub value: String,
}

/// What chooses a row's partition.
#[derive(Clone, Copy)]
enum Dispatcher {
    Table,
    IndexValue,
    CommitTs,
}

struct Sink<'a> {
    history: &'a History,
    canal: &'a Canal,
    backlog: Backlog<'a>,
    rng: Rng,
    default_topic: &'a str,
    has_topic_per_table: bool,
    dispatcher: Dispatcher,
    sent: Vec<Sent>,
    /// A watermark goes to one partition after another, while rows go on.
    unsent_watermarks: VecDeque<Sent>,
    checkpoints: Vec<u64>,
    crashes: usize,
}

impl History {
    /// The records of a changefeed with `output-row-key`. The last ones are watermarks above everything. Every other seed
    /// has a topic for each table, whose name begins with that of the default one.
    pub fn records(&self, default_topic: &str) -> Vec<Sent> {
        let Format::Canal(canal) = &self.options.format else { panic!("a topic takes canal-json") };
        let mut rng = Rng::with_seed(self.seed ^ 0x6b61_666b);
        let mut sink = Sink {
            history: self,
            canal,
            backlog: Backlog::new(self),
            dispatcher: rng.one_of(&[
                Dispatcher::Table,
                Dispatcher::IndexValue,
                Dispatcher::IndexValue,
                Dispatcher::CommitTs,
            ]),
            rng,
            default_topic,
            has_topic_per_table: self.seed % 2 == 1,
            sent: Vec::new(),
            unsent_watermarks: VecDeque::new(),
            checkpoints: vec![self.start + 1],
            crashes: 0,
        };
        sink.run();
        sink.sent
    }
}

impl Sink<'_> {
    fn run(&mut self) {
        while let Some(unwritten) = self.backlog.oldest_unwritten() {
            if self.rng.percent(25) {
                self.checkpoint(unwritten);
            }
            let count = self.rng.usize(..=self.unsent_watermarks.len());
            self.sent.extend(self.unsent_watermarks.drain(..count));
            let crashes = self.crashes < MOST_CRASHES && self.rng.percent(4);
            let mut records = match self.backlog.draw(&mut self.rng) {
                Work::Flush(batch) => self.rows(batch),
                Work::Ddl(ddl) => self.ddl(ddl),
            };
            if crashes {
                records.truncate(self.rng.usize(..=records.len()));
            }
            for record in records {
                // Its producer is not idempotent, and sends a record again if the answer is lost.
                self.sent.extend(self.rng.percent(3).then(|| record.clone()));
                self.sent.push(record);
            }
            if crashes {
                self.crashes += 1;
                self.unsent_watermarks.clear();
                // A watermark can be ahead of the checkpoint that TiCDC has stored.
                self.checkpoints.truncate(self.checkpoints.len().saturating_sub(self.rng.one_of(&[0, 0, 1, 3])).max(1));
                self.backlog.resume(self.checkpoints.last().unwrap() - 1);
            }
        }
        self.checkpoint(self.history.end());
        self.sent.extend(self.unsent_watermarks.drain(..));
    }

    /// `name` is a table's, qualified and quoted.
    fn topic(&self, name: &str) -> String {
        match self.has_topic_per_table {
            true => format!("{}.{:x}", self.default_topic, crc32fast::hash(name.as_bytes())),
            false => self.default_topic.into(),
        }
    }

    /// The topic of a table that has gone gets one more watermark, and then none.
    fn checkpoint(&mut self, ts: u64) {
        let states = [*self.checkpoints.last().unwrap(), ts].map(|ts| self.history.before(ts));
        let tables = states.iter().flat_map(|state| state.0.keys()).filter(|(_, table)| !table.is_empty());
        let mut topics = BTreeSet::from_iter(tables.map(|(database, table)| self.topic(&qualified(database, table))));
        topics.insert(self.default_topic.into());
        let mut topics = Vec::from_iter(topics);
        self.rng.shuffle(&mut topics);
        for topic in topics {
            let to = |partition| Sent { topic: topic.clone(), partition, value: Canal::watermark(ts) };
            self.unsent_watermarks.extend((0..PARTITIONS as i32).map(to));
        }
        self.checkpoints.push(ts);
    }

    fn rows(&mut self, at: usize) -> Vec<Sent> {
        self.backlog.batches.remove(&at);
        let batch = &self.history.batches[at];
        let (shape, name) = (&batch.shape, qualified(&batch.shape.database, &batch.shape.table));
        let record = |(number, change): (usize, &Change)| {
            let (Change::Insert(row) | Change::Update(_, row) | Change::Delete(row)) = change;
            let key = shape
                .stored()
                .zip(row)
                .filter(|(column, _)| shape.keys.first().is_some_and(|key| key.contains(&column.name)));
            let hashed = match self.dispatcher {
                Dispatcher::Table => name.clone(),
                Dispatcher::IndexValue => format!("{name}{:?}", Vec::from_iter(key.map(|(_, value)| value))),
                Dispatcher::CommitTs => batch.ts.to_string(),
            };
            let line = self.canal.line(shape, batch.ts, true, change, self.crashes);
            let partition = (crc32fast::hash(hashed.as_bytes()) % PARTITIONS) as i32;
            Sent { topic: self.topic(&name), partition, value: Canal::with_row_key(&line, &format!("{at} {number}")) }
        };
        batch.changes.iter().enumerate().map(record).collect()
    }

    /// Each step of a rename goes to the topic of its old name.
    fn ddl(&mut self, at: usize) -> Vec<Sent> {
        self.backlog.ddls.remove(&at);
        let files = self.history.ddls[at].files.iter().filter(|file| !file.query.is_empty());
        let records = files.map(|file| {
            let topic = match file.action {
                _ if file.shape.table.is_empty() => self.default_topic.into(),
                Action::Rename => {
                    let (_, names) = file.query.split_once(" TABLE ").unwrap();
                    self.topic(names.split_once(" TO ").or(names.split_once(" RENAME AS ")).unwrap().0)
                }
                _ => self.topic(&qualified(&file.shape.database, &file.shape.table)),
            };
            Sent { topic, partition: 0, value: Canal::ddl(&file.shape, file.version, &file.query) }
        });
        records.collect()
    }
}
