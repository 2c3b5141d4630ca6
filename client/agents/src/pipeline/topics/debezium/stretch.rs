//! The distinct rows that have come for one stretch of the log, beside the numbers that it has to have.

use std::{
    collections::{BTreeMap, btree_map},
    hash::BuildHasher,
    io::{self, Read, Seek, SeekFrom, Write},
    sync::Arc,
};

use ddlgate_binlog::{GtidPosition, gtid::Gtid};
use ddlgate_change::{Naming, Table};
use ddlgate_client::proto::TableRowCounts;
use ddlgate_debezium::{Fields, Operation};
use foldhash::{HashMap, fast::FixedState};
use tempfile::SpooledTempFile;
use tokio::time::Instant;

use super::{ingest::Change, marks::Mark};

/// More than this of the rows' text goes to a temporary file.
const IN_MEMORY: usize = 4 << 20;

pub(super) struct Stretch {
    /// The position of the mark at its end.
    pub end: u64,
    /// Those that were counted, and any others that rows have come for.
    pub tables: Vec<Tally>,
    indexes: HashMap<Arc<Table>, u32>,
    /// Why no table can be told to be right.
    pub doubt: Option<String>,
    rows: BTreeMap<Key, Row>,
    /// One transaction of each GTID domain or server that it has rows of.
    sequences: Vec<Gtid>,
    text: Text,
    /// By partition.
    first_offsets: HashMap<usize, i64>,
    /// When it began, or last got a row.
    pub grown_at: Instant,
    has_filled_a_table: bool,
}

/// What was counted of a table, and what has come.
pub(super) struct Tally {
    pub table: Arc<Table>,
    pub counted: TableRowCounts,
    /// Inserts, updates and deletes.
    pub come: [u64; 3],
    /// Whether two rows have had the same place.
    pub has_collision: bool,
    /// Whether the converter may have put defaults in the place of NULLs.
    pub may_hide_nulls: bool,
}

/// A row's place, in the order of one sequence of GTIDs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    transaction: u64,
    /// The file, the offset of the event, and the row's number within that.
    place: (u32, u32, u32),
    sequence: u16,
    /// The index in [`Stretch::tables`].
    pub table: u32,
}

pub(super) struct Row {
    pub before: Option<Span>,
    pub after: Option<Span>,
    pub fields: Option<Arc<Fields>>,
    /// The partition and the offset of its first record.
    pub record: (usize, i64),
    /// Whether one record has brought both images. A change of the primary key comes as two.
    is_one_update: bool,
}

/// Where an image lies in the text, with a hash of it.
#[derive(Clone, Copy)]
pub(super) struct Span {
    start: u64,
    length: u32,
    hash: u32,
}

pub(super) struct Text {
    file: SpooledTempFile,
    length: u64,
}

impl Tally {
    pub fn expected(&self) -> [u64; 3] {
        [self.counted.inserts, self.counted.updates, self.counted.deletes]
    }

    pub fn is_whole(&self) -> bool {
        self.come == self.expected()
    }
}

impl Row {
    /// Its index in [`Tally::come`].
    fn kind(&self) -> usize {
        match (self.before, self.after) {
            (None, _) => 0,
            (Some(_), Some(_)) => 1,
            (Some(_), None) => 2,
        }
    }
}

impl Stretch {
    pub fn new(end: &Mark, naming: Naming) -> Self {
        let (tables, indexes, doubt, rows, sequences, first_offsets, has_filled_a_table) = Default::default();
        let text = Text { file: SpooledTempFile::new(IN_MEMORY), length: 0 };
        let mut stretch = Self {
            end: end.position,
            tables,
            indexes,
            doubt,
            rows,
            sequences,
            text,
            first_offsets,
            grown_at: Instant::now(),
            has_filled_a_table,
        };
        for counted in &end.counts.tables {
            let Some(name) = &counted.table else {
                stretch.doubt = Some(counted.doubt.clone());
                continue;
            };
            let index = stretch.index_of(&Arc::new(naming.table(&name.database, &name.name)));
            // A source that ignores the case of names may spell one in two ways.
            let sum = &mut stretch.tables[index as usize].counted;
            (sum.inserts, sum.updates) = (sum.inserts + counted.inserts, sum.updates + counted.updates);
            (sum.deletes, sum.may_cascade) = (sum.deletes + counted.deletes, sum.may_cascade + counted.may_cascade);
            sum.doubt += &counted.doubt;
        }
        stretch
    }

    fn index_of(&mut self, table: &Arc<Table>) -> u32 {
        if let Some(index) = self.indexes.get(table) {
            return *index;
        }
        let (counted, come, has_collision, may_hide_nulls) = Default::default();
        self.tables.push(Tally { table: table.clone(), counted, come, has_collision, may_hide_nulls });
        self.indexes.insert(table.clone(), self.tables.len() as u32 - 1);
        self.tables.len() as u32 - 1
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn first_offset(&self, partition: usize) -> Option<i64> {
        self.first_offsets.get(&partition).copied()
    }

    /// Whether a table has got its last row since the last call.
    pub fn has_just_filled_a_table(&mut self) -> bool {
        std::mem::take(&mut self.has_filled_a_table)
    }

    /// A row that has come before is left out. `end` is the place of the stretch's mark.
    pub fn add(&mut self, change: Change, end: &GtidPosition) -> io::Result<()> {
        let (gtid, table) = (change.transaction(end), self.index_of(&change.table));
        let sequence = self.sequences.iter().position(|known| known.is_in_sequence_with(gtid)).unwrap_or_else(|| {
            self.sequences.push(gtid);
            self.sequences.len() - 1
        });
        let place = (change.place.0.file, change.place.0.offset, change.place.1);
        let key = Key { transaction: gtid.number(), place, sequence: sequence as u16, table };
        let first = self.first_offsets.entry(change.record.0).or_insert(change.record.1);
        *first = change.record.1.min(*first);

        let (tally, is_update) = (&mut self.tables[table as usize], change.operation == Operation::Update);
        let (before, after) = change.images.0.split_at(change.images.1);
        let row = match self.rows.entry(key) {
            btree_map::Entry::Vacant(new) => new.insert(Row {
                before: None,
                after: None,
                fields: change.fields,
                record: change.record,
                is_one_update: is_update,
            }),
            btree_map::Entry::Occupied(known) => {
                let row = known.into_mut();
                tally.come[row.kind()] -= 1;
                tally.has_collision |= row.is_one_update != is_update;
                row
            }
        };
        for (span, image) in [(&mut row.before, before), (&mut row.after, after)] {
            let hash = FixedState::default().hash_one(image) as u32;
            match span {
                _ if image.is_empty() => {}
                Some(known) => tally.has_collision |= known.hash != hash,
                None => {
                    (*span, self.grown_at) = (Some(self.text.push(image, hash)?), Instant::now());
                    tally.may_hide_nulls |= !change.keeps_nulls;
                }
            }
        }
        tally.come[row.kind()] += 1;
        self.has_filled_a_table |= tally.is_whole();
        Ok(())
    }

    /// The tables that have a row in the same place as another table has.
    pub fn tables_out_of_order(&self) -> impl Iterator<Item = u32> {
        let pairs = self.rows.keys().zip(self.rows.keys().skip(1));
        let alike = pairs.filter(|(one, next)| Key { table: next.table, ..**one } == **next);
        alike.flat_map(|(one, next)| [one.table, next.table])
    }

    /// The transaction of a row.
    pub fn transaction(&self, key: &Key) -> Gtid {
        self.sequences[usize::from(key.sequence)].with_number(key.transaction)
    }

    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.rows.keys()
    }

    pub fn retain(&mut self, is_kept: impl Fn(Gtid) -> bool) {
        let sequences = &self.sequences;
        self.rows.retain(|key, _| is_kept(sequences[usize::from(key.sequence)].with_number(key.transaction)));
    }

    /// The rows in the log's order. Only their places in the connector's source order those of several sequences.
    pub fn into_rows(self) -> (Vec<(Key, Row)>, Text) {
        let mut rows = Vec::from_iter(self.rows);
        if self.sequences.len() > 1 {
            rows.sort_by_key(|(Key { place: (file, offset, _), .. }, _)| (*file, *offset));
        }
        (rows, self.text)
    }
}

impl Text {
    fn push(&mut self, image: &str, hash: u32) -> io::Result<Span> {
        self.file.write_all(image.as_bytes())?;
        self.length += image.len() as u64;
        Ok(Span { start: self.length - image.len() as u64, length: image.len() as u32, hash })
    }

    /// Nothing may be pushed after this.
    pub fn read<'b>(&mut self, span: Option<Span>, buffer: &'b mut Vec<u8>) -> io::Result<Option<&'b str>> {
        let Some(Span { start, length, .. }) = span else { return Ok(None) };
        buffer.resize(length as usize, 0);
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(buffer)?;
        str::from_utf8(buffer).map(Some).map_err(io::Error::other)
    }
}
