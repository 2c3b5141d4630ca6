//! The foreign keys by which a change of one table changes another.

use std::collections::{HashMap, HashSet};

use ddlgate_client::{
    Table,
    proto::{ForeignKey, TableName, TableState},
};

use super::reach::Moment;
use crate::error::Result;

#[derive(Default)]
pub(super) struct Cascades {
    pub is_current: bool,
    /// With the version that they were read from.
    parents: HashMap<Table, (u64, Vec<Table>)>,
    children: HashMap<Table, Vec<Table>>,
    /// A printed table whose foreign keys are not known.
    unknown: Option<Table>,
}

impl Cascades {
    pub async fn danger_of(&mut self, table: &Table, moment: &Moment<'_>) -> Result<Option<String>> {
        if !self.is_current || self.unknown.is_some() {
            self.read(moment).await?;
        }
        let shown = |table: &Table| format!("{}.{}", table.database.escape_debug(), table.name.escape_debug());
        let (mut open, mut seen) = (vec![table], HashSet::new());
        while let Some(parent) = open.pop() {
            for child in self.children.get(parent).into_iter().flatten().filter(|child| seen.insert(*child)) {
                if moment.feed.filter.admits(child) {
                    return Ok(Some(format!(", from which foreign keys cascade to {}", shown(child))));
                }
                open.push(child);
            }
        }
        Ok(self
            .unknown
            .as_ref()
            .map(|table| format!(", from which a foreign key may cascade to the unknown table {}", shown(table))))
    }

    /// Asks only for the schemas that have changed.
    async fn read(&mut self, Moment { feed, position, .. }: &Moment<'_>) -> Result<()> {
        let folded = |name: &Option<TableName>| name.as_ref().map(|name| feed.naming.table(&name.database, &name.name));
        let acts = |key: &&ForeignKey| {
            [&key.on_delete, &key.on_update].iter().any(|action| *action == "CASCADE" || action.starts_with("SET"))
        };
        let mut former = std::mem::take(self).parents;
        for version in feed.client.tables(&feed.name, "", *position).await? {
            let Some(table) = folded(&version.table) else { continue };
            if version.state() != TableState::Known {
                self.unknown = Some(table).filter(|table| feed.filter.admits(table)).or(self.unknown.take());
                continue;
            }
            let parents = match former.remove(&table).filter(|(read_from, _)| *read_from == version.schema_version) {
                Some((_, parents)) => parents,
                None => {
                    let keys = feed.client.schema(&feed.name, &table, *position).await?.foreign_keys;
                    keys.iter().filter(acts).filter_map(|key| folded(&key.parent)).collect()
                }
            };
            for parent in &parents {
                self.children.entry(parent.clone()).or_default().push(table.clone());
            }
            self.parents.insert(table, (version.schema_version, parents));
        }
        self.is_current = true;
        Ok(())
    }
}
