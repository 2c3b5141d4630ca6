//! A lane: the data files that one writer numbers from 1 in one folder.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use ddlgate_change::Table;

use crate::{
    cursor::{Cursor, End},
    error::{Error, ErrorKind, Result},
    format::Dialect,
    layout::{self, Format},
    store::{Store, Visitor, join},
};

/// The default width of a file's number, and the greatest. A narrower number sorts after it.
const MOST_DIGITS: usize = 20;

/// The data files that one writer numbers from 1 in one folder, and how far they have been read.
#[derive(Debug)]
pub struct Lane {
    /// The table, under the name that it had at this version.
    pub table: Table,
    /// The commit-ts of the DDL after which the folder is named.
    pub version: u64,
    /// The folder's path within the directory.
    pub folder: String,
    /// What the names of its files begin with.
    pub stem: String,
    /// The format of its files.
    pub(crate) format: Format,
    /// The id of its partition. It is empty if the path has none.
    pub partition: String,
    /// The year, month or day in its path. It is empty if the path has none.
    pub date: String,
    /// With how many digits its files are numbered.
    pub(crate) digits: Cell<usize>,
    /// Its last file, as of the last listing.
    pub end: Cell<End>,
    /// The copy has every record before this place.
    pub cursor: Cell<Cursor>,
    /// While the lane had this end, it was read through this commit-ts. It needs no second look until one of them
    /// grows.
    pub read_through: Cell<(End, u64)>,
    /// The last file whose commit-ts were seen to be in order up to its end.
    pub(crate) in_order: Cell<End>,
    /// The last file that the caller has announced as pending work. It is reset when the lane has to be announced anew.
    pub declared: Cell<End>,
    /// Whether all of its rows that were applied carried a commit-ts. `None` until some are.
    pub is_stamped: Cell<Option<bool>>,
    /// `Err` says why its files do not tell. `None` before the first look.
    pub(crate) dialect: RefCell<Option<Result<Rc<Dialect>>>>,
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

    /// Whether it holds earlier changes of the same partition as another lane.
    pub fn precedes(&self, other: &Self) -> bool {
        // With use-table-id-as-path, a partition's id is the first name in its path.
        let is_same_id = self.folder.split('/').next() == other.folder.split('/').next();
        self.partition == other.partition && is_same_id && self.age() < other.age()
    }

    pub(crate) fn file_name(&self, number: u64) -> String {
        format!("{}{number:0digits$}.{}", self.stem, self.format.extension(), digits = self.digits.get())
    }

    /// The path of the file with this number.
    pub fn path(&self, number: u64) -> String {
        join(&self.folder, &self.file_name(number))
    }

    /// Whether TiCDC's index names a later file whose number has another width, and so may sort before the last one.
    /// That follows a change of `file-index-digit`, or a number that outgrows it.
    pub(crate) async fn has_changed_width(&self, store: &Store) -> Result<bool> {
        if self.digits.get() >= MOST_DIGITS {
            return Ok(false);
        }
        let index = join(&self.folder, &format!("meta/{}.index", self.stem.trim_end_matches('_')));
        let index = store.read_whole(&index).await?.unwrap_or_default();
        let newest = str::from_utf8(&index).ok().and_then(|name| layout::data_name(name.trim_end()));
        Ok(newest.is_some_and(|name| name.number > self.end.get().file && name.digits != self.digits.get()))
    }

    /// Whether the last listing showed anything beyond its cursor.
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

    /// Forgets what was learnt from its files. Call it after a failure, since a file may be mended before the next
    /// attempt.
    pub fn forget_contents(&self) {
        self.dialect.take();
        self.in_order.take();
        self.read_through.take();
        self.cursor.update(|cursor| if cursor.is_at_end() { cursor } else { Cursor::start_of(cursor.file) });
    }

    pub(crate) fn lacks(&self, number: u64) -> Error {
        ErrorKind::MissingFile { path: self.path(number) }.into()
    }

    /// The lane with its dialect, or why [`find_dialects`](crate::Changefeed::find_dialects) has not found that.
    pub fn known(self: Rc<Self>) -> Result<(Rc<Self>, Rc<Dialect>)> {
        let unseen = || Err(Error::invalid(format!("the files in {} have not been looked at yet", self.folder)));
        let dialect = self.dialect.borrow().clone().unwrap_or_else(unseen)?;
        Ok((self, dialect))
    }

    pub(crate) fn known_dialect(&self) -> Option<Rc<Dialect>> {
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
    pub(crate) async fn first_file(&self, store: &Store, mut number: u64, last: u64) -> Result<Option<End>> {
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
