//! A lane: the data files that one writer numbers from 1 in one folder.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use ddlgate_client::Table;

use super::{
    Format, Store, layout,
    store::{Visitor, join},
};
use crate::storage::{
    format::Dialect,
    trouble::{Result, Trouble, held},
};

/// The default width of a file's number, and the greatest. A narrower number sorts after it.
const MOST_DIGITS: usize = 20;

#[derive(Debug)]
pub(in crate::storage) struct Lane {
    pub table: Table,
    pub version: u64,
    pub folder: String,
    /// What the names of its files begin with.
    pub stem: String,
    pub format: Format,
    pub partition: String,
    pub date: String,
    pub digits: Cell<usize>,
    /// As of the last listing.
    pub end: Cell<End>,
    /// All before it is on the target.
    pub cursor: Cell<Cursor>,
    /// When it ended there, it was read through that commit-ts.
    pub read_through: Cell<(End, u64)>,
    /// The last file whose commit-ts were seen to be in order up to its end.
    pub in_order: Cell<End>,
    /// How far this process has declared its files.
    pub declared: Cell<End>,
    /// Whether all of its rows that were applied carried a commit-ts. `None` until some are.
    pub is_stamped: Cell<Option<bool>>,
    /// `Err` says why its files do not tell. `None` before the first look.
    pub dialect: RefCell<Option<std::result::Result<Rc<Dialect>, String>>>,
}

/// The lane's last file.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct End {
    pub file: u64,
    pub size: u64,
}

/// The place of a record.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::storage) struct Cursor {
    pub file: u64,
    pub offset: u64,
    /// The line breaks before it.
    pub lines: u64,
    /// The file's size when this was noted. With another size the offset is void.
    pub size: u64,
    /// No record from here to the end of the file has a lower commit-ts.
    pub at_least: u64,
}

impl Cursor {
    pub fn start_of(file: u64) -> Self {
        Self { file, ..Self::default() }
    }

    pub fn end_of(End { file, size }: End) -> Self {
        Self { file, offset: size, size, ..Self::default() }
    }

    pub fn is_at_end(self) -> bool {
        self.size > 0 && self.offset == self.size
    }

    /// Orders the cursors of one lane.
    pub fn file_and_offset(self) -> (u64, u64) {
        (self.file, self.offset)
    }

    /// The first file that is not read to its end.
    pub fn next_file(self) -> u64 {
        self.file.saturating_add(self.is_at_end().into())
    }
}

impl Lane {
    /// Names it within the directory.
    pub fn id(&self) -> String {
        format!("{}*.{}", join(&self.folder, &self.stem), self.format.extension())
    }

    /// Its folder without the date. The lanes that share it hold one stream of changes, unless the table is split.
    pub fn stream(&self) -> &str {
        // Four digits alone may as well be a partition.
        let is_dated = layout::is_date(&self.date) || !(self.date.is_empty() || self.partition.is_empty());
        self.folder.rsplit_once('/').filter(|_| is_dated).map_or(&self.folder, |(stream, _)| stream)
    }

    /// Whether it was written with `enable-table-across-nodes`.
    pub fn has_dispatcher(&self) -> bool {
        self.stem.ends_with('_')
    }

    /// Sorts the lanes of one partition in the order in which they were written.
    pub fn age(&self) -> (u64, &str) {
        (self.version, &self.date)
    }

    pub fn precedes(&self, other: &Self) -> bool {
        // With use-table-id-as-path, a partition's id is the first name in its path.
        let is_same_id = self.folder.split('/').next() == other.folder.split('/').next();
        self.partition == other.partition && is_same_id && self.age() < other.age()
    }

    pub(super) fn file_name(&self, number: u64) -> String {
        format!("{}{number:0digits$}.{}", self.stem, self.format.extension(), digits = self.digits.get())
    }

    pub fn path(&self, number: u64) -> String {
        join(&self.folder, &self.file_name(number))
    }

    /// Whether TiCDC's index names a later file whose number has another width, and so may sort before the last one.
    /// That follows a change of `file-index-digit`, or a number that outgrows it.
    pub(super) async fn has_changed_width(&self, store: &Store) -> Result<bool> {
        if self.digits.get() >= MOST_DIGITS {
            return Ok(false);
        }
        let index = join(&self.folder, &format!("meta/{}.index", self.stem.trim_end_matches('_')));
        let index = store.read_whole(&index).await?.unwrap_or_default();
        let newest = str::from_utf8(&index).ok().and_then(|name| layout::data_name(name.trim_end()));
        Ok(newest.is_some_and(|name| name.number > self.end.get().file && name.digits != self.digits.get()))
    }

    pub fn has_unread(&self) -> bool {
        let (cursor, end) = (self.cursor.get(), self.end.get());
        let is_read = cursor.is_at_end() && cursor.size >= end.size;
        cursor.file < end.file || (cursor.file == end.file && !is_read)
    }

    /// Whether it may hold unread rows at or below a position.
    pub fn may_hold(&self, position: u64) -> bool {
        let cursor = self.cursor.get();
        let is_later = cursor.offset < cursor.size && cursor.at_least > position;
        let (end, read_through) = self.read_through.get();
        let is_read = end == self.end.get() && (position <= read_through || is_later);
        self.version < position && self.has_unread() && !is_read
    }

    /// After a failure, since what was learnt from a file may be wrong once that is mended.
    pub fn forget_contents(&self) {
        self.dialect.take();
        self.in_order.take();
        self.read_through.take();
        self.cursor.update(|cursor| if cursor.is_at_end() { cursor } else { Cursor::start_of(cursor.file) });
    }

    /// TiCDC leaves no gaps in its numbers.
    pub fn lacks(&self, number: u64) -> Trouble {
        let path = self.path(number);
        held!(
            "the file {path} is missing or empty: it has expired, or is not yet written; restore it, or give --skip-file \
             with that path"
        )
    }

    pub fn known_dialect(&self) -> Option<Rc<Dialect>> {
        self.dialect.borrow().as_ref()?.as_ref().ok().cloned()
    }

    /// Whether the rows at its cursor are known not to say when they were committed.
    pub fn goes_by_files(&self) -> bool {
        self.known_dialect().is_some_and(|dialect| dialect.goes_by_files())
    }

    /// Whether it may hold unread rows at or below a position, which `rows` keys stand for.
    pub fn may_hold_rows(&self, position: u64) -> bool {
        self.may_hold(position) && !self.goes_by_files()
    }

    /// The number and size of the first file from `number` to `last` that is there and not empty.
    pub async fn first_file(&self, store: &Store, mut number: u64, last: u64) -> Result<Option<End>> {
        while number <= last {
            match store.size(&self.path(number)).await? {
                Some(0) if number == last => break,
                Some(0) => number += 1,
                Some(size) => return Ok(Some(End { file: number, size })),
                None => {
                    let mut search = Search { lane: self, from: number, lowest: None };
                    store.list(&self.folder, &mut search).await?;
                    match search.lowest.filter(|lowest| *lowest != (number, self.digits.get())) {
                        Some((lowest, digits)) => (number, _) = (lowest, self.digits.replace(digits)),
                        None => break,
                    }
                }
            }
        }
        Ok(None)
    }
}

struct Search<'a> {
    lane: &'a Lane,
    from: u64,
    /// A number, and how many digits it is written with.
    lowest: Option<(u64, usize)>,
}

impl Visitor for Search<'_> {
    fn folder(&mut self, _: &str) {}

    fn file(&mut self, name: &str, _: Option<u64>) {
        let Some(name) = layout::data_name(name) else { return };
        if name.stem == self.lane.stem && name.format == Some(self.lane.format) && name.number >= self.from {
            self.lowest = self.lowest.into_iter().chain([(name.number, name.digits)]).min();
        }
    }
}
