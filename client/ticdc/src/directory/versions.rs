//! Finding the data files in a table's version folders, without listing all of the past in every round.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::SystemTime,
};

use ddlgate_change::Table;

use super::{
    Lane,
    scan::{Scan, table_at},
};
use crate::{
    cursor::{Cursor, End},
    error::{Error, Result},
    layout::{self, Format},
    schema::action,
    store::{Visitor, join},
};

/// TiCDC writes to a table's newest version, or to the newest one that has the rows' columns.
const OPEN_VERSIONS: usize = 4;
/// A date is that of the writer's clock, in its own time zone.
const OPEN_DATES: usize = 3;

#[derive(Default)]
pub(super) struct Folder {
    stamp: Cell<Option<SystemTime>>,
    is_listed: Cell<bool>,
    /// Whether TiCDC could still write to it when it was last listed.
    was_open: Cell<bool>,
    /// Sorted.
    children: RefCell<Vec<String>>,
    lanes: RefCell<Vec<Rc<Lane>>>,
    pub schema_files: RefCell<Vec<(u64, String)>>,
}

struct Version<'a> {
    number: u64,
    path: String,
    table: &'a Table,
}

impl Scan<'_> {
    pub fn folder(&self, path: &str) -> Rc<Folder> {
        self.directory.folders.borrow_mut().entry(path.into()).or_default().clone()
    }

    /// `named` has the table that each of the folder's schema files names, by version.
    pub async fn visit_versions(
        &self,
        folder: &str,
        mut all: Vec<(u64, String)>,
        named: &[(u64, Table)],
    ) -> Result<()> {
        all.sort();
        let (mut later_versions, mut next) = (0, None);
        for (number, name) in all.into_iter().rev() {
            let nearest = named[..named.partition_point(|(version, _)| *version <= number)].last().or(named.first());
            let table = nearest.map_or_else(|| table_at(folder), |(_, table)| table.clone());
            let version = Version { number, path: join(folder, &name), table: &table };
            // An exchange moves only one partition's writer on to the next version.
            let is_exchange = |next: u64| {
                self.directory.history.borrow().at(next).iter().any(|entry| entry.action == action::EXCHANGE_PARTITION)
            };
            later_versions += usize::from(next.replace(number).is_some_and(|next| !is_exchange(next)));
            let mut queue = vec![(version.path.clone(), later_versions < OPEN_VERSIONS, 0)];
            while let Some((path, is_open, depth)) = queue.pop() {
                let folder = self.folder(&path);
                if self.may_have_changed(&path, &folder, is_open).await? {
                    self.list(&version, &path, &folder).await?;
                }
                folder.was_open.set(is_open);
                let children = folder.children.borrow();
                for (newer, child) in children.iter().rev().enumerate().filter(|_| depth < 2) {
                    let is_open = is_open && (newer < OPEN_DATES || !layout::is_date(child));
                    queue.push((join(&path, child), is_open, depth + 1));
                }
            }
        }
        Ok(())
    }

    async fn may_have_changed(&self, path: &str, folder: &Folder, is_open: bool) -> Result<bool> {
        let (store, lanes) = (&self.directory.store, folder.lanes.borrow().clone());
        let is_watched = is_open || folder.was_open.get() || lanes.iter().any(|lane| lane.has_unread());
        if self.is_thorough || !folder.is_listed.get() {
            return Ok(true);
        }
        if !store.is_local() {
            return Ok(is_watched);
        }
        if store.stamp(path).is_none_or(|stamp| Some(stamp) != folder.stamp.get()) {
            return Ok(true);
        }
        // A file grows without a change to its folder, and a mounted bucket's folders never seem to change.
        for lane in lanes.iter().filter(|_| is_watched) {
            let End { file, size } = lane.end.get();
            let next = store.size(&lane.path(file.saturating_add(1))).await?;
            if next.is_some() || store.size(&lane.path(file)).await? != Some(size) {
                return Ok(true);
            }
        }
        Ok(is_watched && lanes.is_empty())
    }

    async fn list(&self, version: &Version<'_>, path: &str, folder: &Folder) -> Result<()> {
        let store = &self.directory.store;
        let known = folder.lanes.borrow().clone();
        let mut may_leap = !self.is_thorough && !store.is_local();
        for lane in &known {
            may_leap = may_leap && !lane.has_changed_width(store).await?;
        }
        let mut found = Found { known: if may_leap { &known } else { &[] }, ..Found::default() };
        let stamp = store.stamp(path);
        store.list(path, &mut found).await?;
        if let Some(name) = found.foreign {
            return Err(Error::invalid(format!(
                "{path}/{name} is in a format or layout that is not read; docs/storage.md lists those"
            )));
        }
        for ((stem, format), (file, digits, size)) in found.last_files {
            let known = known.iter().find(|lane| lane.stem == stem && lane.format == format).cloned();
            let lane = known.unwrap_or_else(|| self.add_lane(version, path, folder, stem, format));
            lane.digits.set(digits);
            let size = if size.is_some() { size } else { store.size(&lane.path(file)).await? };
            // A file that has vanished unread is still owed.
            if file >= lane.end.get().file || lane.end.get().size == 0 {
                lane.end.set(End { file, size: size.unwrap_or_default() });
            }
        }
        let mut children = folder.children.borrow_mut();
        children.extend(found.children);
        children.sort();
        children.dedup();
        folder.stamp.set(stamp);
        folder.is_listed.set(true);
        Ok(())
    }

    fn add_lane(&self, version: &Version, path: &str, folder: &Folder, stem: String, format: Format) -> Rc<Lane> {
        let (partition, date) = layout::partition_and_date(path[version.path.len()..].trim_start_matches('/'));
        let lane = Rc::new(Lane {
            table: version.table.clone(),
            version: version.number,
            folder: path.into(),
            stem,
            format,
            partition: partition.into(),
            date: date.into(),
            digits: Cell::default(),
            end: Cell::default(),
            cursor: Cursor::start_of(1).into(),
            read_through: Cell::default(),
            in_order: Cell::default(),
            declared: Cell::default(),
            is_stamped: Cell::default(),
            dialect: RefCell::default(),
        });
        folder.lanes.borrow_mut().push(lane.clone());
        let mut lanes = self.directory.lanes.borrow_mut();
        let of_table = lanes.entry(version.table.folded()).or_default();
        of_table.insert(of_table.partition_point(|other| other.age() <= lane.age()), lane.clone());
        self.discovered.borrow_mut().lanes.push(lane.clone());
        lane
    }
}

#[derive(Default)]
struct Found<'a> {
    known: &'a [Rc<Lane>],
    children: Vec<String>,
    /// The number, digits and size of each lane's last file.
    last_files: BTreeMap<(String, Format), (u64, usize, Option<u64>)>,
    /// A file that may hold changes, and cannot be read.
    foreign: Option<String>,
}

impl Visitor for Found<'_> {
    fn folder(&mut self, name: &str) {
        if layout::is_date(name) || layout::number(name).is_some() {
            self.children.push(name.into());
        }
    }

    fn file(&mut self, name: &str, size: Option<u64>) {
        match layout::data_name(name) {
            Some(layout::DataName { stem, number: number @ 1.., digits, format: Some(format) }) => {
                let last = self.last_files.entry((stem.into(), format)).or_default();
                *last = (*last).max((number, digits, size));
            }
            None if name != "schema.json" => {}
            _ => self.foreign = Some(name.into()),
        }
    }

    fn known_through(&self, last: &str) -> Option<String> {
        // The plain stem sorts before those of dispatchers.
        let stem = if last.is_empty() { "CDC" } else { layout::data_name(last)?.stem };
        let lane = self.known.iter().find(|lane| lane.stem == stem)?;
        // The last file is listed again, for its size.
        Some(lane.file_name(lane.end.get().file.checked_sub(1)?)).filter(|name| name.as_str() > last)
    }
}
