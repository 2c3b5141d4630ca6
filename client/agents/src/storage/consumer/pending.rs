//! A copy of the coordinator's list of the tier's pending keys, which saves listing them after every job.

use std::collections::{HashMap, HashSet, VecDeque};

use ddlgate_client::{File, Key, Rows, Table};

use crate::storage::{directory::Lane, names::folded};

/// Well within the coordinator's limit for a lane's name.
const STEM_CHARS: usize = 100;

#[derive(Debug, Clone)]
pub(super) enum Work {
    Ddl {
        position: u64,
        ordinal: u32,
    },
    Rows(Rows),
    /// Those of one table and version, in the order in which they were written.
    Files(VecDeque<File>),
}

/// Oldest first.
#[derive(Default)]
pub(super) struct Pending(Option<VecDeque<Work>>);

/// Begins with the date, so that the names of one writer's lanes sort as it wrote them.
pub(super) fn lane_name(lane: &Lane) -> String {
    let short = |text: &str| text.chars().filter(char::is_ascii_graphic).take(STEM_CHARS).collect::<String>();
    let id = crc32fast::hash(lane.id().as_bytes());
    format!("{}/{}/{}#{id:08x}", lane.date, short(&lane.partition), short(&lane.stem).replace('+', ""))
}

/// A `suffix` gives a key of its own to a file whose plain key may be marked already.
pub(super) fn file_key(lane: &Lane, version: u64, number: u64, suffix: Option<String>) -> Key {
    let name = lane_name(lane) + &suffix.map(|suffix| format!("+{suffix}")).unwrap_or_default();
    File::new(lane.table.clone(), version, number).in_lane(name).into()
}

pub(super) fn lane_name_in(file: &File) -> &str {
    file.lane.split('+').next().unwrap_or_default()
}

impl Work {
    /// Its place in the coordinator's list.
    fn place(&self) -> (u64, u8) {
        match self {
            Self::Rows(rows) => (rows.first_position, 0),
            Self::Ddl { position, .. } => (*position, 1),
            Self::Files(files) => (files[0].schema_version, 2),
        }
    }

    pub fn first_keys(&self, most: usize) -> Vec<Key> {
        match self {
            &Self::Ddl { position, ordinal } => vec![Key::Ddl { position, ordinal }],
            Self::Rows(rows) => vec![rows.clone().into()],
            Self::Files(files) => files.iter().take(most).cloned().map(Key::from).collect(),
        }
    }
}

impl Pending {
    pub fn is_known(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.0.as_ref().is_some_and(VecDeque::is_empty)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Work> {
        self.0.iter().flatten()
    }

    pub fn replace(&mut self, keys: Vec<Key>) {
        // A DDL that has left the list unmarked was skipped by an operator. It stays until the target's progress says so.
        let listed: HashSet<&Key> = keys.iter().filter(|key| matches!(key, Key::Ddl { .. })).collect();
        let is_skipped = |work: &&Work| matches!(work, Work::Ddl { .. }) && !listed.contains(&work.first_keys(1)[0]);
        let mut list: VecDeque<Work> = self.iter().filter(is_skipped).cloned().collect();
        let mut places = HashMap::<(Table, u64), usize>::new();
        for key in keys {
            match key {
                Key::Ddl { position, ordinal } => list.push_back(Work::Ddl { position, ordinal }),
                Key::Rows(rows) => list.push_back(Work::Rows(rows)),
                Key::File(file) => {
                    let place = *places.entry((folded(&file.table), file.schema_version)).or_insert(list.len());
                    match list.get_mut(place) {
                        Some(Work::Files(files)) => files.push_back(file),
                        _ => list.push_back(Work::Files([file].into())),
                    }
                }
                // TiDB has no two-phase ALTER.
                _ => {}
            }
        }
        for work in &mut list {
            if let Work::Files(files) = work {
                files.make_contiguous().sort_by_cached_key(|file| (lane_name_in(file).to_owned(), file.sequence));
            }
        }
        self.0 = Some(list);
    }

    /// Takes out what has been marked.
    pub fn remove(&mut self, key: &Key) {
        let Some(list) = &mut self.0 else { return };
        let is_same = |one: &Table, other: &Table| one == other || folded(one) == folded(other);
        // Whether the key is a part of this work, and if so whether it was the last.
        let take_out = |work: &mut Work| match (work, key) {
            (Work::Ddl { position, ordinal }, _) => {
                (*key == Key::Ddl { position: *position, ordinal: *ordinal }).then_some(true)
            }
            (Work::Rows(rows), Key::Rows(done))
                if rows.contains(done.last_position) && is_same(&rows.table, &done.table) =>
            {
                rows.first_position = done.last_position.saturating_add(1);
                Some(done.last_position == rows.last_position)
            }
            (Work::Files(files), Key::File(done)) if files[0].schema_version == done.schema_version => {
                is_same(&files[0].table, &done.table).then_some(())?;
                files.remove(files.iter().position(|file| (&file.lane, file.sequence) == (&done.lane, done.sequence))?);
                Some(files.is_empty())
            }
            _ => None,
        };
        let found = list.iter_mut().enumerate().find_map(|(place, work)| Some((place, take_out(work)?)));
        let Some((place, is_done)) = found else { return };
        // The rest of a range now comes after the DDL that cut it.
        if let Some(rest) = list.remove(place).filter(|_| !is_done) {
            list.insert(list.partition_point(|work| work.place() < rest.place()), rest);
        }
    }
}
