//! Row changes that were logged as statements, and the tables that their text names.

use std::collections::HashSet;

use ddlgate_change::{Naming, Table};
use ddlgate_mysql::charsets::Charsets;
use ddlgate_sql::{QualifiedName, TableUse, Writes};

use crate::{
    Unreadable,
    event::{Bytes, Query, RawEvent},
};

/// What a statement's text tells, less the temporary tables that are known.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Logged {
    /// `None` if it is not understood.
    pub writes: Option<Writes>,
    /// The log marks it as one that may have opened a temporary table.
    pub may_use_temporary_tables: bool,
}

/// Reads statements, and follows the temporary tables that hide real ones from them.
pub struct Statements {
    naming: Naming,
    pub charsets: Charsets,
    /// With the ids of their server and session.
    temporary: HashSet<(u32, u32, Table)>,
}

impl Statements {
    pub fn new(naming: Naming) -> Self {
        Self { naming, charsets: Charsets::default(), temporary: HashSet::new() }
    }

    /// A server that starts again uses its sessions' ids again.
    pub fn forget_server(&mut self, server: u32) {
        self.temporary.retain(|(own, ..)| *own != server);
    }

    pub(crate) fn see_ddl(&mut self, query: &Query, origin: u32) {
        let naming = self.naming;
        let key = |(database, name): &QualifiedName| (origin, query.thread, naming.table(database, name));
        let renames = match query.read(&self.charsets, ddlgate_sql::table_use).flatten() {
            Some(TableUse::CreatesTemporary(table)) => return self.temporary.extend([key(&table)]),
            Some(TableUse::DropsTemporary(tables)) => tables.into_iter().map(|table| (table, None)).collect(),
            Some(TableUse::Renames(pairs)) => pairs.into_iter().map(|(old, new)| (old, Some(new))).collect(),
            Some(TableUse::Changes { table, new_name: Some(new) }) => vec![(table, Some(new))],
            _ => Vec::new(),
        };
        for (old, new) in renames {
            if self.temporary.remove(&key(&old)) {
                self.temporary.extend(new.as_ref().map(key));
            }
        }
    }

    pub fn read(&self, query: &Query, origin: u32) -> Logged {
        let mut writes = query.read(&self.charsets, ddlgate_sql::writes).flatten();
        let is_real = |(database, name): &QualifiedName| {
            !self.temporary.contains(&(origin, query.thread, self.naming.table(database, name)))
        };
        if let Some(writes) = writes.as_mut().filter(|_| query.is_thread_specific) {
            // A real table can be created while a temporary one hides its name.
            let creates_a_real_table =
                writes.creates && !matches!(query.table_use(), Some(TableUse::CreatesTemporary(_)));
            writes.tables.retain(|table| creates_a_real_table || is_real(table));
            writes.reads.retain(is_real);
        }
        Logged { writes, may_use_temporary_tables: query.is_thread_specific }
    }

    /// The event of a LOAD DATA is a query event with more fields after the fixed ones.
    pub(crate) fn read_load(&self, raw: &RawEvent, origin: u32) -> Result<Logged, Unreadable> {
        const FIXED_BYTES: usize = 13;
        const OWN_BYTES: usize = 13;
        let mut body = Bytes(raw.data());
        let (fixed, _own) = (body.take(FIXED_BYTES)?, body.take(OWN_BYTES)?);
        let body = [fixed, body.0].concat();
        Ok(self.read(&Query::decode(Bytes(&body), &raw.header(), raw.dialect, false)?, origin))
    }
}

impl Logged {
    pub(crate) fn is_understood(&self) -> bool {
        self.writes.is_some()
    }
}
