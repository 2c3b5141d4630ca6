//! Following a table's columns through its schema files, for history that the catalog has dropped.

use ddlgate_change::{Table, same_name};

use super::Changefeed;
use crate::{
    error::{Error, Result},
    schema::{Column, SchemaFile, action},
};

impl Changefeed {
    /// For each column of a table's shape, the name that it has at a later position. `None` if it was dropped.
    pub async fn later_names(&self, table: &Table, shape: &SchemaFile, position: u64) -> Result<Vec<Option<String>>> {
        let changes: Vec<_> = {
            let history = self.directory.history.borrow();
            let later =
                history.files_of(table, shape.head.table_version + 1..).take_while(|entry| entry.version <= position);
            later.filter(|entry| action::changes_columns(entry.action)).cloned().collect()
        };
        let mut names: Vec<_> = shape.columns.iter().map(|column| Some(column.name.clone())).collect();
        let mut before = shape.columns.clone();
        for entry in changes {
            let after = self.directory.store.schema_file(&entry.path).await?.columns;
            // canal-json has the numbers of members, and a file need not say what they stood for.
            let may_have_moved = |column: &Column| {
                matches!(column.bare_type().as_str(), "ENUM" | "SET")
                    && column.members.is_empty()
                    && matches!(entry.action, action::MODIFY_COLUMN | action::MULTI_CHANGE)
            };
            if shape.columns.iter().any(may_have_moved) || follow(&mut names, &before, &after, entry.action).is_none() {
                return Err(Error::invalid(format!(
                    "the row is older than the DDL in {}, which is compacted, and the files do not say what became of its \
                 columns. Raise --retention, and have the feed made anew with `ddlgate feed delete`",
                    entry.path
                )));
            }
            before = after;
        }
        Ok(names)
    }
}

/// `None` if the two shapes leave it open. TiDB lets one statement touch a name only once.
fn follow(names: &mut [Option<String>], before: &[Column], after: &[Column], action: u8) -> Option<()> {
    let has = |columns: &[Column], name: &str| columns.iter().any(|column| same_name(&column.name, name));
    let added: Vec<_> = after.iter().filter(|column| !has(before, &column.name)).collect();
    for name in names.iter_mut().filter(|name| name.as_ref().is_some_and(|name| !has(after, name))) {
        *name = match added[..] {
            [] => None,
            [renamed] if action == action::MODIFY_COLUMN => Some(renamed.name.clone()),
            _ => return None,
        };
    }
    Some(())
}
