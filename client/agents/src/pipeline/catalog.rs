//! The source's tables at the position where a reader stands: their names, their uids, and the foreign keys by which a
//! change of one changes another.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
};

use ddlgate_change::{Filter, Naming, Reference, References, is_system, schema::TableSchema};
use ddlgate_client::{
    Client, Reason, Table,
    proto::{ForeignKey, TableState, TableVersion},
};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::error::Result;

const LOOK_UPS_AT_ONCE: usize = 32;

/// What a name stands for from one position on.
pub(super) struct Version {
    pub table: Table,
    pub position: u64,
    /// `None` if it stands for no table.
    uid: Option<u64>,
}

impl From<TableVersion> for Version {
    fn from(version: TableVersion) -> Self {
        let uid = (version.state() != TableState::Gone).then_some(version.table_uid);
        Self { table: Table::from_wire(version.table.unwrap_or_default()), position: version.schema_version, uid }
    }
}

/// The uids that a name had before and after a new version.
pub(super) struct Move {
    pub table: Table,
    pub before: Option<u64>,
    pub after: Option<u64>,
}

/// All names are the feed's, and so folded if it ignores case.
#[derive(Clone)]
pub(super) struct Catalog {
    client: Client,
    feed: String,
    naming: Naming,
    /// It has every version at or below this.
    pub position: u64,
    /// Goes up with every change.
    pub revision: u64,
    tables: BTreeMap<Table, Entry>,
    /// Those whose columns, and so whose foreign keys, the feed did not know when it was last asked.
    unknown: BTreeSet<Table>,
    references: References,
}

#[derive(Clone)]
struct Entry {
    uid: u64,
    version: u64,
    /// The tables whose changes cascade to this one.
    parents: Vec<Table>,
}

impl Catalog {
    pub fn new(client: Client, feed: &str, naming: Naming) -> Self {
        let (tables, unknown, references) = Default::default();
        Self { client, feed: feed.into(), naming, position: 0, revision: 0, tables, unknown, references }
    }

    /// Goes to any stable position, forwards or back. It asks only for the schemas that differ there.
    pub async fn move_to(&mut self, position: u64) -> Result<()> {
        // To the coordinator, zero means the stable watermark.
        let listed = if position == 0 { Vec::new() } else { self.client.tables(&self.feed, "", position).await? };
        let mut versions: BTreeMap<_, _> = self
            .tables
            .keys()
            .map(|table| (table.clone(), Version { table: table.clone(), position, uid: None }))
            .collect();
        for listed in listed {
            let (is_known, version) = (listed.state() == TableState::Known, Version::from(listed));
            let is_same = |own: &Entry| (Some(own.uid), own.version) == (version.uid, version.position);
            match self.tables.get(&version.table).is_some_and(is_same)
                && is_known != self.unknown.contains(&version.table)
            {
                true => versions.remove(&version.table),
                false => versions.insert(version.table.clone(), version),
            };
        }
        self.take(versions.into_values().collect(), position).await.map(drop)
    }

    /// Takes in the versions up to a position, oldest first, and says what each has changed.
    pub async fn take(&mut self, versions: Vec<Version>, position: u64) -> Result<Vec<Move>> {
        let (mut moves, mut changed) = (Vec::new(), BTreeSet::new());
        self.position = position;
        for Version { table, position, uid } in versions {
            moves.push(Move { table: table.clone(), before: self.uid(&table), after: uid });
            self.remove(&table);
            if let Some(uid) = uid {
                self.tables.insert(table.clone(), Entry { uid, version: position, parents: Vec::new() });
                // No foreign key of the server's own tables cascades.
                if !is_system(&table.database) {
                    self.unknown.insert(table.clone());
                    changed.insert(table);
                }
            }
        }
        self.learn_all(changed).await?;
        Ok(moves)
    }

    /// Asks again about the unknown tables, which the producer may have filled in since.
    pub async fn learn_unknown(&mut self) -> Result<()> {
        self.learn_all(self.unknown.clone()).await
    }

    async fn learn_all(&mut self, tables: BTreeSet<Table>) -> Result<()> {
        let (client, feed, position) = (self.client.clone(), self.feed.clone(), self.position);
        let look_up = async |table: Table| match client.schema(&feed, &table, position).await {
            Err(error) if !is_unknown(&error) => Err(error),
            found => Ok((table, found)),
        };
        let mut answers = stream::iter(tables).map(look_up).buffer_unordered(LOOK_UPS_AT_ONCE);
        while let Some((table, found)) = answers.try_next().await? {
            match found {
                Ok(schema) => self.learn(&table, &Arc::new(schema)),
                Err(error) if error.reason() == Some(Reason::TableNotFound) => self.remove(&table),
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// Takes in the schema of a table, if that was unknown.
    pub fn learn(&mut self, table: &Table, schema: &Arc<TableSchema>) {
        let Some(entry) = self.tables.get_mut(table).filter(|_| self.unknown.remove(table)) else { return };
        for key in schema.foreign_keys.iter().filter(|key| changes_its_child(key)) {
            let Some(parent) = key.parent.as_ref().map(|name| self.naming.table(&name.database, &name.name)) else {
                continue;
            };
            let reference = Reference { table: table.clone(), schema: schema.clone(), key: key.clone() };
            self.references.entry(parent.clone()).or_default().push(reference);
            entry.parents.push(parent);
        }
        self.revision += 1;
    }

    pub fn remove(&mut self, table: &Table) {
        for parent in self.tables.remove(table).into_iter().flat_map(|entry| entry.parents) {
            let Some(references) = self.references.get_mut(&parent) else { continue };
            references.retain(|reference| reference.table != *table);
            if references.is_empty() {
                self.references.remove(&parent);
            }
        }
        self.unknown.remove(table);
        self.revision += 1;
    }

    pub fn uid(&self, table: &Table) -> Option<u64> {
        self.tables.get(table).map(|entry| entry.uid)
    }

    /// A table's uid, and the position of its schema.
    pub fn version(&self, table: &Table) -> Option<(u64, u64)> {
        self.tables.get(table).map(|entry| (entry.uid, entry.version))
    }

    pub fn len(&self) -> usize {
        self.tables.len()
    }

    /// Each table with its uid.
    pub fn tables(&self) -> impl Iterator<Item = (&Table, u64)> {
        self.tables.iter().map(|(table, entry)| (table, entry.uid))
    }

    pub fn unknown(&self) -> impl Iterator<Item = &Table> {
        self.unknown.iter()
    }

    /// The foreign keys by which a change of this table changes a child.
    pub fn references_to(&self, parent: &Table) -> &[Reference] {
        self.references.get(parent).map_or(&[], Vec::as_slice)
    }

    pub fn parents_of(&self, child: &Table) -> &[Table] {
        self.tables.get(child).map_or(&[], |entry| &entry.parents)
    }

    /// The tables that a cascade from this one may reach.
    pub fn descendants(&self, table: &Table) -> BTreeSet<Table> {
        closure([table], |parent| self.references_to(parent).iter().map(|reference| &reference.table))
    }

    /// The tables that cascading foreign keys join to these, in either direction.
    pub fn joined_to<'a>(&'a self, tables: impl IntoIterator<Item = &'a Table>) -> BTreeSet<Table> {
        closure(tables, |table| {
            self.references_to(table).iter().map(|reference| &reference.table).chain(self.parents_of(table))
        })
    }

    /// The tables that the filter leaves out, and from which a cascade may reach one that it takes.
    pub fn left_out_ancestors(&self, filter: &Filter) -> HashSet<Table> {
        let children = self.references.values().flatten().map(|reference| &reference.table);
        let ancestors = closure(children.filter(|child| filter.admits(child)), |child| self.parents_of(child).iter());
        ancestors.into_iter().filter(|table| !filter.admits(table)).collect()
    }
}

/// Whether the coordinator has said that it has no schema to give. One may be compacted once an operator has skipped the
/// DDL after it.
pub(super) fn is_unknown(error: &ddlgate_client::Error) -> bool {
    matches!(error.reason(), Some(Reason::SchemaUnknown | Reason::TableNotFound | Reason::Compacted))
}

/// Whether a foreign key's action is one that changes the child's rows.
pub(super) fn acts(action: &str) -> bool {
    matches!(action, "CASCADE" | "SET NULL")
}

fn changes_its_child(key: &ForeignKey) -> bool {
    acts(&key.on_delete) || acts(&key.on_update)
}

/// The tables that one step or more lead to.
fn closure<'a, Next: Iterator<Item = &'a Table>>(
    from: impl IntoIterator<Item = &'a Table>,
    step: impl Fn(&'a Table) -> Next,
) -> BTreeSet<Table> {
    let (mut open, mut reached) = (Vec::from_iter(from), BTreeSet::new());
    while let Some(table) = open.pop() {
        open.extend(step(table).filter(|next| reached.insert(*next)));
    }
    reached.into_iter().cloned().collect()
}
