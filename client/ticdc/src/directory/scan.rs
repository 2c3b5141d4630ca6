//! Finding the databases, tables and schema files.

use std::collections::HashSet;

use ddlgate_change::{Table, same_name};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::{Directory, Discovered};
use crate::{
    error::{Error, Result},
    layout,
    schema::{Head, Unreadable},
    store::join,
};

const LISTINGS_AT_ONCE: usize = 16;
/// A name may hold slashes, and a link may lead in a circle.
const DEEPEST: usize = 8;

/// One pass over the directory.
pub(super) struct Scan<'a> {
    pub directory: &'a Directory,
    /// Also lists the folders that TiCDC has left for good.
    pub is_thorough: bool,
    pub discovered: &'a std::cell::RefCell<Discovered>,
}

impl Directory {
    /// What it finds goes into `discovered`, also if it then fails.
    pub async fn scan(&self, is_thorough: bool, discovered: &std::cell::RefCell<Discovered>) -> Result<()> {
        let scan = Scan { directory: self, is_thorough, discovered };
        let mut level = self.store.entries("").await?.folders;
        level.retain(|name| name != "lost+found");
        for _ in 0..DEEPEST {
            let visits = stream::iter(&level).map(|folder| scan.visit(folder)).buffer_unordered(LISTINGS_AT_ONCE);
            level = visits.try_concat().await?;
        }
        Ok(())
    }
}

impl Scan<'_> {
    /// Looks at the folder of a database or a table, and gives the folders in it that may be tables.
    async fn visit(&self, folder: &str) -> Result<Vec<String>> {
        let store = &self.directory.store;
        // A version's schema file is written before its folder, so it is listed after it.
        let mut children = store.entries(folder).await?.folders;
        let mut schema_files = Vec::new();
        if children.iter().any(|name| name == "meta") {
            let meta = store.entries(&join(folder, "meta")).await?;
            schema_files = meta.schema_files;
            // Only a table called "meta" has folders there.
            children.retain(|name| name != "meta" || !meta.folders.is_empty());
        }
        let versions = self.read_schema_files(folder, &schema_files).await;
        let by_id = layout::number(folder).is_some() && versions.iter().any(|(_, table)| !table.name.is_empty());
        if by_id || folder.contains('/') {
            let numbered = children.iter().filter_map(|name| Some((layout::number(name)?, name.clone())));
            self.visit_versions(folder, numbered.collect(), &versions).await?;
            children.retain(|name| layout::number(name).is_none());
        }
        // Such as the snapshots that a file server shows.
        children.retain(|name| !matches!(name.as_str(), ".snapshot" | ".zfs"));
        Ok(children.iter().map(|name| join(folder, name)).collect())
    }

    /// Brings the history up to date with a folder, and gives the table that each readable file there names.
    async fn read_schema_files(&self, folder: &str, names: &[String]) -> Vec<(u64, Table)> {
        let Directory { store, history, .. } = self.directory;
        let meta = join(folder, "meta");
        let listed = names.iter().filter_map(|name| Some((layout::schema_name(name)?.0, join(&meta, name))));
        let mut listed: Vec<_> = listed.collect();
        listed.sort();
        for (version, path) in self.folder(&meta).schema_files.replace(listed.clone()) {
            if listed.binary_search_by(|(at, other)| (*at, other).cmp(&(version, &path))).is_err() {
                history.borrow_mut().remove(&path, version);
            }
        }
        let new: Vec<_> = listed.iter().filter(|(version, path)| !history.borrow().has(path, *version)).collect();
        let read = async |(version, path): &(u64, String)| {
            let head = store.schema_head(path).await.and_then(|head| check_place(folder, path, head));
            let mut history = history.borrow_mut();
            history.unreadable.remove(path);
            match head {
                Ok(head) => {
                    self.discovered.borrow_mut().schema_files.push(history.add(path, &head));
                }
                Err(cause) => {
                    let file = Unreadable { version: *version, cause: cause.to_string() };
                    history.unreadable.insert(path.clone(), file);
                }
            }
        };
        stream::iter(new).for_each_concurrent(LISTINGS_AT_ONCE, read).await;
        let history = history.borrow();
        let entry = |(version, path): &(u64, String)| history.at(*version).iter().find(|entry| entry.path == *path);
        let mut entries: Vec<_> = listed.iter().filter_map(entry).collect();
        // In a table id's folder, a rename can have several steps. The name that no step takes away comes last.
        let steps: HashSet<_> = entries
            .iter()
            .flat_map(|entry| entry.renames.iter().map(|(old, _)| (entry.version, old.clone())))
            .collect();
        entries.sort_by_cached_key(|entry| (entry.version, !steps.contains(&(entry.version, entry.table.folded()))));
        entries.iter().map(|entry| (entry.version, entry.table.clone())).collect()
    }
}

pub(super) fn table_at(folder: &str) -> Table {
    let (database, name) = folder.split_once('/').unwrap_or((folder, ""));
    Table::new(database, name)
}

/// A stray copy of a folder must not be applied in the name of the original.
fn check_place(folder: &str, path: &str, head: Head) -> Result<Head> {
    let by_name = if head.table.is_empty() { head.schema.clone() } else { format!("{}/{}", head.schema, head.table) };
    // A view whose columns are not given has its file in its database's folder.
    if same_name(folder, &by_name) || same_name(folder, &head.schema) || layout::number(folder).is_some() {
        return Ok(head);
    }
    Err(Error::invalid(format!(
        "the schema file {path} belongs in {by_name:?}; move it there, or out of the directory"
    )))
}
