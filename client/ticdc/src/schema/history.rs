//! What the schema files say, without their statements and columns, which are read again when they are needed.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::RangeBounds,
    rc::Rc,
};

use ddlgate_change::{Table, fold_case};

use super::{Head, action};
use crate::names::{renames, tidb_session};

/// What is kept in memory of one schema file.
#[derive(Debug, Clone)]
pub struct Entry {
    /// Its path within the directory.
    pub path: String,
    /// The commit-ts of its DDL.
    pub version: u64,
    /// The table that it is about, whose name is empty for a database's DDL.
    pub table: Table,
    /// One of the codes in [`action`].
    pub action: u8,
    /// `None` if the file only gives a shape. Files with the same value hold the same statement.
    pub statement: Option<u32>,
    /// Old and new names, folded.
    pub renames: Vec<(Table, Table)>,
    /// That of the session which ran the statement.
    pub database: String,
    /// The tables that the statement names without a database, for as long as `database` is only a guess.
    pub unqualified: Vec<String>,
}

/// How many changes of its table's columns a row may have missed.
const MOST_OLDER_SHAPES: usize = 8;

/// What a DDL does to the rows that its table had before.
#[derive(Debug, Clone)]
pub enum Effect {
    /// They stay under the table's name, perhaps with other columns.
    Keeps,
    /// Those of one partition go to another table.
    Exchanges(Rc<Entry>),
    /// They are gone, or lie under another name or in other partitions.
    Removes,
}

/// A schema file of which only the name can be read.
#[derive(Debug)]
pub struct Unreadable {
    /// The version in its name.
    pub version: u64,
    /// Why it cannot be read, and what to do.
    pub cause: String,
}

/// All schema files that have been listed, by version and by the tables that they name.
#[derive(Debug, Default)]
pub struct History {
    by_version: BTreeMap<u64, Vec<Rc<Entry>>>,
    /// The same by the folded name under which they lie, since thousands of tables may share a version.
    by_table: HashMap<Table, BTreeMap<u64, Vec<Rc<Entry>>>>,
    /// The versions that name a table, by its folded name.
    versions_naming: HashMap<Table, BTreeSet<u64>>,
    /// The versions that may have an entry whose database is a guess.
    unsettled: BTreeSet<u64>,
    /// The files that cannot be read, by their paths.
    pub unreadable: BTreeMap<String, Unreadable>,
    /// Above this, any file may be missing yet.
    pub complete_through: u64,
}

impl Entry {
    /// Its own name and those in its renames, folded.
    pub fn names(&self) -> impl Iterator<Item = Table> {
        self.renames.iter().flat_map(|(old, new)| [old.clone(), new.clone()]).chain([self.table.folded()])
    }
}

fn folded_renames(head: &Head, database: &str) -> Vec<(Table, Table)> {
    renames(&head.query, database).iter().flatten().map(|(old, new)| (old.folded(), new.folded())).collect()
}

impl History {
    pub(crate) fn add(&mut self, path: &str, head: &Head) -> Rc<Entry> {
        let session = tidb_session(&head.schema);
        let is_ddl = !head.query.trim().is_empty()
            && (!action::is_only_for_tidb(head.action) || ddlgate_sql::is_ddl(&head.query, &session));
        self.insert(Entry {
            path: path.into(),
            version: head.table_version,
            table: head.name(),
            action: head.action,
            statement: is_ddl.then(|| crc32fast::hash(format!("{}\0{}", head.schema, head.query).as_bytes())),
            renames: folded_renames(head, &head.schema),
            database: head.schema.clone(),
            unqualified: ddlgate_sql::unqualified_sources(&head.query, &session),
        })
    }

    fn insert(&mut self, entry: Entry) -> Rc<Entry> {
        let entry = Rc::new(entry);
        self.unsettled.extend((!entry.unqualified.is_empty()).then_some(entry.version));
        for name in entry.names() {
            self.versions_naming.entry(name).or_default().insert(entry.version);
        }
        self.by_version.entry(entry.version).or_default().push(entry.clone());
        self.by_table.entry(entry.table.folded()).or_default().entry(entry.version).or_default().push(entry.clone());
        entry
    }

    /// The entries up to a version whose database is a guess, oldest first.
    pub fn without_database(&self, through: u64) -> Vec<Rc<Entry>> {
        let entries = self.unsettled.range(..=through).flat_map(|version| self.at(*version));
        entries.filter(|entry| !entry.unqualified.is_empty()).cloned().collect()
    }

    /// Gives an entry the database that was found for its file, or lets the guess stand.
    pub fn settle(&mut self, path: &str, version: u64, found: Option<(&Head, &str)>) {
        let Some(old) = self.at(version).iter().find(|entry| entry.path == path).cloned() else { return };
        let mut entry = Entry { unqualified: Vec::new(), ..Entry::clone(&old) };
        if let Some((head, database)) = found {
            (entry.renames, entry.database) = (folded_renames(head, database), database.into());
        }
        self.remove(path, version);
        self.insert(entry);
        let is_named = |name: &Table| self.at(version).iter().any(|entry| entry.names().any(|own| own == *name));
        for name in old.names().filter(|name| !is_named(name)).collect::<Vec<_>>() {
            self.versions_naming.entry(name).or_default().remove(&version);
        }
        if self.at(version).iter().all(|entry| entry.unqualified.is_empty()) {
            self.unsettled.remove(&version);
        }
    }

    /// Every name that a file has used, folded.
    pub fn names(&self) -> impl Iterator<Item = &Table> {
        self.versions_naming.keys()
    }

    pub(crate) fn remove(&mut self, path: &str, version: u64) {
        self.unreadable.remove(path);
        let Some(entries) = self.by_version.get_mut(&version) else { return };
        for gone in entries.extract_if(.., |entry| entry.path == path) {
            let own = self.by_table.get_mut(&gone.table.folded()).and_then(|versions| versions.get_mut(&version));
            own.into_iter().for_each(|own| own.retain(|entry| entry.path != path));
        }
    }

    /// The files of one version.
    pub fn at(&self, version: u64) -> &[Rc<Entry>] {
        self.by_version.get(&version).map_or(&[], Vec::as_slice)
    }

    /// Whether a file of this version is still in the directory.
    pub fn has(&self, path: &str, version: u64) -> bool {
        self.at(version).iter().any(|entry| entry.path == path)
    }

    /// The first version above `after` that has a DDL.
    pub fn next_ddl(&self, after: u64) -> Option<u64> {
        let mut later = self.by_version.range(after.checked_add(1)?..);
        later.find(|(_, entries)| entries.iter().any(|entry| entry.statement.is_some())).map(|(version, _)| *version)
    }

    fn versions_of(&self, name: &Table, range: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = u64> {
        self.versions_naming.get(name).map(|versions| versions.range(range)).into_iter().flatten().copied()
    }

    /// The files that lie under a table's name, oldest first.
    pub fn files_of(&self, table: &Table, range: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = &Rc<Entry>> {
        let versions = self.by_table.get(&table.folded()).map(|versions| versions.range(range));
        versions.into_iter().flatten().flat_map(|(_, entries)| entries)
    }

    /// The file that gives the columns of a version's rows. A writer adds a file without a statement where the DDL's
    /// own does not fit its rows.
    pub(crate) fn shape_of(&self, table: &Table, version: u64) -> Option<Rc<Entry>> {
        self.files_of(table, version..=version).min_by_key(|entry| entry.statement.is_some()).cloned()
    }

    /// The tables that the files of a version name, folded.
    pub fn tables_at(&self, version: u64) -> Vec<Table> {
        let ddls = self.at(version).iter().filter(|entry| entry.statement.is_some());
        ddls.flat_map(|entry| entry.names()).collect()
    }

    /// The first version above `after` with a DDL that names a table, or drops its database.
    pub fn next_ddl_of(&self, table: &Table, after: u64) -> Option<u64> {
        let (later, database) = (after.checked_add(1)?.., Table::new(&table.database, ""));
        let has_ddl = |version: &u64| self.at(*version).iter().any(|entry| entry.statement.is_some());
        let own = self.versions_of(&table.folded(), later.clone()).find(has_ddl);
        let dropped = self.files_of(&database, later).find(|entry| entry.action == action::DROP_DATABASE);
        own.into_iter().chain(dropped.map(|entry| entry.version)).min()
    }

    /// The DDLs above `after` that change a table, with their versions, oldest first.
    pub fn effects_on(&self, table: &Table, after: u64) -> Vec<(u64, Effect)> {
        // DROP, TRUNCATE and REORGANIZE PARTITION, PARTITION BY and REMOVE PARTITIONING.
        const OF_PARTITIONS: [u8; 5] = [20, 23, 64, 71, 72];
        let (name, later) = (table.folded(), after.saturating_add(1)..);
        let effect_at = |version: u64| {
            let mut ddls = self.at(version).iter().filter(|entry| entry.statement.is_some());
            let Some(own) = ddls.clone().find(|entry| entry.names().any(|other| other == name)) else {
                // The other table of an exchange has only a shape at that version.
                return ddls.any(|entry| entry.action == action::EXCHANGE_PARTITION).then_some(Effect::Removes);
            };
            let empties = own.action == action::TRUNCATE_TABLE || OF_PARTITIONS.contains(&own.action);
            Some(match own.action {
                action::EXCHANGE_PARTITION => Effect::Exchanges(own.clone()),
                _ if empties || !own.renames.is_empty() => Effect::Removes,
                _ if self.existence(&name, version) == Some((true, true)) => Effect::Keeps,
                _ => Effect::Removes,
            })
        };
        let own = self.versions_of(&name, later.clone()).filter_map(|version| Some((version, effect_at(version)?)));
        let database = Table::new(&table.database, "");
        let drops = self.files_of(&database, later).filter(|entry| entry.action == action::DROP_DATABASE);
        let mut all: Vec<_> = own.chain(drops.map(|entry| (entry.version, Effect::Removes))).collect();
        all.sort_by_key(|(version, _)| *version);
        all
    }

    /// The versions of the last few shapes that a table had before a version and since it was last emptied, newest
    /// first.
    pub(crate) fn older_shapes(&self, table: &Table, version: u64) -> Vec<u64> {
        let effects = self.effects_on(table, 0);
        let emptied = effects.iter().rfind(|(at, effect)| *at <= version && matches!(effect, Effect::Removes));
        let files: Vec<_> = self.files_of(table, emptied.map_or(0, |(at, _)| *at)..=version).collect();
        let changes = files.windows(2).rev().filter(|pair| action::changes_columns(pair[1].action));
        changes.map(|pair| pair[0].version).take(MOST_OLDER_SHAPES).collect()
    }

    /// All files, oldest first.
    pub fn entries(&self) -> impl Iterator<Item = &Rc<Entry>> {
        self.by_version.values().flatten()
    }

    /// The first DDL above `after`, and at or below `through`, that changes a table's columns.
    pub fn first_column_change(&self, table: &Table, after: u64, through: u64) -> Option<u64> {
        let later = self.files_of(table, after.checked_add(1)?..).take_while(|entry| entry.version <= through);
        later.filter(|entry| action::changes_columns(entry.action)).map(|entry| entry.version).next()
    }

    /// Whether a CREATE at or below a version has this name.
    pub fn creates(&self, table: &Table, through: u64) -> bool {
        self.files_of(table, ..=through)
            .any(|entry| matches!(entry.action, action::CREATE_TABLE | action::CREATE_TABLES))
    }

    /// Whether a name is in use just before and after the renames at `version`, which leave it as they found it.
    /// `None` if no file tells.
    pub fn exists_around(&self, table: &Table, version: u64) -> Option<bool> {
        let name = table.folded();
        let next_drop = self.database_drops(&name, version..).next().unwrap_or(u64::MAX);
        let mut later = self.versions_of(&name, version..next_drop).take_while(|at| *at <= self.complete_through);
        let after = || later.find_map(|version| self.existence(&name, version)).map(|(before, _)| before);
        self.exists_before(&name, version).or_else(after)
    }

    /// Whether a folded name is in use just before a version. `None` if no earlier file tells.
    pub fn exists_before(&self, name: &Table, version: u64) -> Option<bool> {
        let dropped = self.database_drops(name, ..version).next_back();
        let mut earlier = self.versions_of(name, dropped.unwrap_or(0)..version).rev();
        let before = earlier.find_map(|version| self.existence(name, version)).map(|(_, after)| after);
        before.or(dropped.map(|_| false))
    }

    /// The versions at which a table's database is dropped.
    fn database_drops(&self, table: &Table, range: impl RangeBounds<u64>) -> impl DoubleEndedIterator<Item = u64> {
        let versions = self.versions_naming.get(&Table::new(fold_case(&table.database), ""));
        let is_drop = |version: &u64| self.at(*version).iter().any(|entry| entry.action == action::DROP_DATABASE);
        versions.map(|versions| versions.range(range)).into_iter().flatten().copied().filter(is_drop)
    }

    /// Whether the name is in use before a version, and after it.
    fn existence(&self, name: &Table, version: u64) -> Option<(bool, bool)> {
        let mut steps: Vec<_> = self.at(version).iter().flat_map(|entry| &entry.renames).collect();
        steps.sort_by_key(|(old, new)| (&old.database, &old.name, &new.database, &new.name));
        steps.dedup();
        let left = steps.iter().filter(|(old, _)| old == name).count();
        let taken = steps.iter().filter(|(_, new)| new == name).count();
        if left != taken {
            return Some((left > taken, taken > left));
        }
        let own = self.at(version).iter().filter(|entry| entry.renames.is_empty() && entry.table.folded() == *name);
        // With use-table-id-as-path, each partition has a shape beside the DDL.
        match own.min_by_key(|entry| entry.statement.is_none())?.action {
            action::CREATE_TABLE | action::CREATE_TABLES | action::RECOVER_TABLE => Some((false, true)),
            action::CREATE_VIEW => Some((false, true)),
            action::DROP_TABLE | action::DROP_VIEW => Some((true, false)),
            _ => Some((true, true)),
        }
    }
}
