//! TiCDC's writers, each at its own pace, with crashes after which they start again from a checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use jiff::{ToSpan, civil::Date};

use super::{
    Action, DateSeparator, Draw, History, Options, SchemaFile, Shape,
    backlog::{Backlog, Work},
    reveal::{Reveal, Step},
    upstream::Batch,
};

const MOST_CRASHES: usize = 4;

struct Sink<'a> {
    history: &'a History,
    rng: Rng,
    out: Reveal,
    backlog: Backlog<'a>,
    ever_written: BTreeSet<usize>,
    /// The folder, checksum and version of each schema file.
    schemas: BTreeSet<(String, u32, u64)>,
    /// The last number of each directory and dispatcher.
    numbers: BTreeMap<(String, Option<String>), u64>,
    crashes: usize,
    /// Those of this life.
    options: Options,
    checkpoints: Vec<u64>,
    today: Date,
}

impl History {
    /// The sink's writes. The last step is a checkpoint above everything.
    pub fn steps(&self) -> Vec<Step> {
        let mut rng = Rng::with_seed(self.seed ^ 0x7369_6e6b);
        let mut sink = Sink {
            history: self,
            out: Reveal::new(rng.fork()),
            rng,
            backlog: Backlog::new(self),
            ever_written: BTreeSet::new(),
            schemas: BTreeSet::new(),
            numbers: BTreeMap::new(),
            crashes: 0,
            options: self.options.clone(),
            checkpoints: vec![self.start + 1],
            today: Date::constant(2026, 12, 30),
        };
        sink.run();
        sink.out.finish()
    }
}

impl Sink<'_> {
    fn run(&mut self) {
        while let Some(unwritten) = self.backlog.oldest_unwritten() {
            if self.rng.percent(12) {
                // The old architecture can report the commit-ts of a DDL that it has yet to write.
                let checkpoint = unwritten - u64::from(self.rng.percent(30) && unwritten > self.backlog.resumed_at + 1);
                self.checkpoints.push(checkpoint);
                self.out.checkpoint(checkpoint);
            }
            let crashes = self.crashes < MOST_CRASHES && self.rng.percent(3);
            match self.backlog.draw(&mut self.rng) {
                Work::Flush(batch) => self.flush(batch, crashes),
                Work::Ddl(ddl) => self.write_ddl(ddl, crashes),
            }
            if crashes {
                self.crashes += 1;
                self.options.commit_ts ^= self.options.switches_commit_ts;
                // `metadata` can be ahead of what TiCDC has stored. Without commit-ts, that can hold a table for good.
                let back = if self.history.options.commit_ts { self.rng.one_of(&[0, 0, 1, 3]) } else { 0 };
                self.checkpoints.truncate(self.checkpoints.len().saturating_sub(back).max(1));
                self.backlog.resume(self.checkpoints.last().unwrap() - 1);
            }
        }
        self.out.checkpoint(self.history.end());
    }

    fn write_ddl(&mut self, at: usize, crashes: bool) {
        let ddl = &self.history.ddls[at];
        for file in ddl.files.iter().take(if crashes { 1 } else { usize::MAX }) {
            // Any number will do for the id of a view or a partitioned table, as long as no other table has it.
            let own = self.history.batches.iter().find(|batch| {
                !batch.is_partition && batch.physical.version == ddl.ts && batch.shape.folder() == file.shape.folder()
            });
            let unused = (1 << 32) + u64::from(crc32fast::hash(file.shape.folder().as_bytes()));
            self.write_schema(file, &self.folder(&file.shape, own.map_or(unused, |batch| batch.physical.id)), ddl.ts);
        }
        self.backlog.ddls.remove(&at);
    }

    fn folder(&self, shape: &Shape, id: u64) -> String {
        if self.options.by_table_id { id.to_string() } else { shape.folder() }
    }

    /// Writes with the same name are revealed in their order.
    fn sequence(&self, folder: &str, own: String) -> String {
        // Only its schema files say which table an id stands for.
        if self.options.by_table_id { folder.into() } else { own }
    }

    fn write_schema(&mut self, file: &SchemaFile, folder: &str, due: u64) {
        self.schemas.insert((folder.into(), file.shape.checksum(), file.version));
        self.out.write(&self.sequence(folder, file.path()), due, file.path_in(folder), file.bytes());
    }

    /// The version in the path, by TiCDC's three rules. None if it discards the batch as a replay.
    fn directory_version(&mut self, at: usize) -> Option<u64> {
        let Batch { shape, physical, ts, .. } = &self.history.batches[at];
        let own = physical.version.max(self.backlog.resumed_at);
        let folder = self.folder(shape, physical.id);
        let key = |version| (folder.clone(), Shape::checksum(shape), version);
        let alike: Vec<u64> = self.schemas.range(key(0)..=key(u64::MAX)).map(|(.., version)| *version).collect();
        let is_outdated = !alike.contains(&own) && alike.last() > Some(&own);
        // Without commit-ts a replay that ends halfway would leave old values behind.
        if is_outdated && self.ever_written.contains(&at) && self.history.options.commit_ts {
            return None;
        }
        let existing = alike.into_iter().rfind(|version| *version <= own);
        let file = SchemaFile::new(shape, existing.unwrap_or(own), Action::ShapeOnly, "");
        match existing {
            Some(_) if self.options.by_table_id => {}
            Some(_) => self.out.hurry(&file.path(), *ts),
            None => self.write_schema(&file, &folder, *ts),
        }
        Some(file.version)
    }

    /// Writes one file, of this batch and some that follow it.
    fn flush(&mut self, at: usize, crashes: bool) {
        let History { batches, options, .. } = self.history;
        let first = &batches[at];
        let Some(version) = self.directory_version(at) else {
            self.backlog.batches.remove(&at);
            return;
        };
        let is_next = |other: &&usize| {
            let Batch { physical, span, .. } = &batches[**other];
            (physical.id, physical.version, *span) == (first.physical.id, first.physical.version, first.span)
        };
        let taken: Vec<usize> =
            self.backlog.batches.keys().filter(is_next).take(self.rng.usize(1..5)).copied().collect();
        let mut changes = Vec::new();
        for at in taken {
            let (batch, from) = (&batches[at], self.backlog.batches.remove(&at).unwrap());
            // A large transaction can span files. In a keyless table its second part would look like a replay.
            let splits = !batch.shape.keys.is_empty() && batch.changes.len() - from > 1 && self.rng.percent(10);
            let splits = splits && (options.commit_ts || !options.clock_goes_back);
            let to = if splits { self.rng.usize(from + 1..batch.changes.len()) } else { batch.changes.len() };
            changes.extend(batch.changes[from..to].iter().map(|change| (batch.ts, change.clone())));
            if splits {
                self.backlog.batches.insert(at, to);
                break;
            }
            self.ever_written.extend((!crashes).then_some(at));
        }
        let table = self.folder(&first.shape, first.physical.id);
        let has_partition = first.is_partition && !options.by_table_id;
        let partition = if has_partition { format!("/{}", first.physical.id) } else { String::new() };
        let folder = format!("{table}/{version}{partition}");
        // Without commit-ts, a reader relies on listing a table's newer versions before its older ones.
        let lane = if options.commit_ts { folder.clone() } else { format!("{table}{partition}") };
        let bytes = self.options.encode(&first.shape, &changes, self.crashes);
        self.write_data(first, &folder, &self.sequence(&table, lane), bytes, crashes);
    }

    /// A crash comes between the data and the index.
    fn write_data(&mut self, first: &Batch, folder: &str, lane: &str, bytes: Vec<u8>, crashes: bool) {
        let options = &self.history.options;
        let (folder, dispatcher) = (format!("{folder}{}", self.date()), self.dispatcher(first));
        let last = self.numbers.entry((folder.clone(), dispatcher.clone())).or_default();
        let (name, index) = options.file_names(dispatcher.as_deref(), *last + 1);
        *last += u64::from(!(crashes && options.index_first));
        let (data, index) = ((format!("{folder}/{name}"), bytes), (format!("{folder}/{index}"), (name + "\n").into()));
        let mut writes = Vec::new();
        if options.index_first {
            writes.push(index);
            // Without commit-ts, nothing would show that a file is cut between two lines.
            let cut = if crashes { 0 } else { self.rng.usize(..data.1.len()) };
            if self.rng.percent(30) && (options.commit_ts || !data.1[..cut].ends_with(b"\n")) {
                writes.push((data.0.clone(), data.1[..cut].to_vec()));
            }
            writes.extend((!crashes).then_some(data));
        } else {
            writes.push(data);
            writes.extend((!crashes).then_some(index));
        }
        for (path, bytes) in writes {
            self.out.write(lane, first.ts, path, bytes);
        }
    }

    /// A restart brings new ids, where commit-ts and a key can show that their rows are the old ones'.
    fn dispatcher(&self, batch: &Batch) -> Option<String> {
        let options = &self.history.options;
        let life = if options.commit_ts && !batch.shape.keys.is_empty() { self.crashes as u64 } else { 0 };
        let mut id = Rng::with_seed(batch.physical.id << 16 | batch.span << 8 | life);
        options.spans.map(|_| format!("{}{}", id.u64(..), id.u64(..)))
    }

    /// The day of the flush, which has nothing to do with commit-ts.
    fn date(&mut self) -> String {
        if self.rng.percent(8) {
            self.today += self.rng.one_of(&[1, 1, 30, 200]).days();
        }
        let is_slow = self.options.clock_goes_back && self.rng.percent(15);
        let pattern = match self.history.options.date_separator {
            DateSeparator::None => "",
            DateSeparator::Year => "/%Y",
            DateSeparator::Month => "/%Y-%m",
            DateSeparator::Day => "/%Y-%m-%d",
        };
        (self.today - i32::from(is_slow).days()).strftime(pattern).to_string()
    }
}
