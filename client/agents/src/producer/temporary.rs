//! The temporary tables of the source's sessions.
//!
//! Unless the log's format is ROW, it has their DDLs too, which read just like those of the real tables that they hide.
//! The thread-specific flag does not settle it: a RENAME TABLE never has it, and a stored procedure keeps it from one
//! statement to the next. So each table is followed from its CREATE TEMPORARY on.

use std::{collections::VecDeque, fmt, num::ParseIntError, str::FromStr};

use ddlgate_client::{Statement, fold_case};
use ddlgate_sql::{Dialect, QualifiedName, Session, TableUse, table_use};

/// They are part of every resume token, which is stored many times a second.
const MOST: usize = 1_500;

/// Oldest first.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct TemporaryTables(VecDeque<Open>);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Open {
    server: u32,
    thread: u32,
    name_checksum: u32,
}

impl TemporaryTables {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// A server that starts again uses its thread ids again.
    pub fn forget_server(&mut self, server: u32) {
        self.0.retain(|open| open.server != server);
    }

    pub fn session(&mut self, server: u32, thread: u32, ignores_name_case: bool) -> SessionTables<'_> {
        SessionTables { all: &mut self.0, server, thread, ignores_name_case }
    }
}

pub(crate) struct SessionTables<'a> {
    all: &'a mut VecDeque<Open>,
    server: u32,
    thread: u32,
    ignores_name_case: bool,
}

impl SessionTables<'_> {
    /// Takes in the session's next DDL, and gives the part of it that concerns real tables.
    pub fn real_part(
        &mut self,
        mut statement: Statement,
        dialect: Dialect,
        is_thread_specific: bool,
    ) -> Option<Statement> {
        let session = Session { dialect, database: &statement.database, sql_mode: &statement.sql_mode };
        match table_use(&statement.sql, &session) {
            Some(TableUse::CreatesTemporary(table)) => {
                self.add(&table);
                return None;
            }
            Some(TableUse::DropsTemporary(tables)) => {
                for table in &tables {
                    self.remove(table);
                }
                return None;
            }
            Some(TableUse::Changes { table, new_name }) => {
                let was_open = self.remove(&table);
                // Without the flag the table is real, so the log missed the end of the temporary one.
                if was_open && is_thread_specific {
                    self.add(&new_name.unwrap_or(table));
                    return None;
                }
            }
            Some(TableUse::Renames(pairs)) => {
                let mut real = Vec::new();
                for (old, new) in &pairs {
                    if self.remove(old) {
                        self.add(new);
                    } else {
                        real.push(format!("{} TO {}", quoted(old), quoted(new)));
                    }
                }
                if real.is_empty() {
                    return None;
                }
                if real.len() < pairs.len() {
                    statement.sql = format!("RENAME TABLE {}", real.join(", "));
                }
            }
            Some(TableUse::Copies { table, source }) if is_thread_specific && self.all.contains(&self.key(&source)) => {
                // No table has this name, so the copy's columns count as unknown, and no target copies a wrong one.
                let source = (source.0, "#temporary table ".to_owned());
                statement.sql = format!("CREATE TABLE {} LIKE {}", quoted(&table), quoted(&source));
            }
            _ => {}
        }
        Some(statement)
    }

    fn key(&self, table: &QualifiedName) -> Open {
        let name = if self.ignores_name_case { fold_case(&quoted(table)) } else { quoted(table) };
        let mut checksum = flate2::Crc::new();
        checksum.update(name.as_bytes());
        Open { server: self.server, thread: self.thread, name_checksum: checksum.sum() }
    }

    fn add(&mut self, table: &QualifiedName) {
        self.remove(table);
        if self.all.len() >= MOST {
            tracing::warn!(
                "the source has more than {MOST} temporary tables open, so a DDL on the oldest may be taken for one on a \
                 real table; set binlog_format=ROW"
            );
            self.all.pop_front();
        }
        self.all.push_back(self.key(table));
    }

    /// Says whether it was there.
    fn remove(&mut self, table: &QualifiedName) -> bool {
        let key = self.key(table);
        self.all.iter().position(|open| *open == key).and_then(|index| self.all.remove(index)).is_some()
    }
}

fn quoted((database, name): &QualifiedName) -> String {
    format!("`{}`.`{}`", database.replace('`', "``"), name.replace('`', "``"))
}

impl fmt::Display for TemporaryTables {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|open| format!("{}:{}:{}", open.server, open.thread, open.name_checksum));
        f.write_str(&each.collect::<Vec<_>>().join(","))
    }
}

impl FromStr for TemporaryTables {
    type Err = ParseIntError;

    fn from_str(text: &str) -> Result<Self, ParseIntError> {
        let open = |text: &str| {
            let mut parts = text.splitn(3, ':');
            let mut number = || parts.next().unwrap_or_default().parse();
            Ok(Open { server: number()?, thread: number()?, name_checksum: number()? })
        };
        text.split_terminator(',').map(open).collect::<Result<_, _>>().map(Self)
    }
}
