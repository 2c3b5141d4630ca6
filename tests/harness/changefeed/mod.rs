//! A stand-in for TiCDC's storage and Kafka sinks, written from its source and documentation.
//!
//! [`History::run`] runs a seeded workload on a real MariaDB. [`History::steps`] turns it into the writes that the sink
//! would make, in a bad order and with replays. A [`Directory`] takes those, or files that a test writes itself.
//! [`History::records`] does the same for the Kafka sink.

mod backlog;
mod canal;
mod changes;
mod column_types;
mod contents;
mod csv;
mod directory;
mod options;
mod reveal;
mod shape;
mod sink;
mod spelling;
mod topics;
mod upstream;
mod value;
mod workload_ddl;
mod workload_rows;
mod workload_tables;

pub use canal::Canal;
pub use changes::Change;
pub use contents::Contents;
pub use csv::Csv;
pub use directory::Directory;
pub use options::{DateSeparator, Format, Options};
pub use reveal::Step;
pub use shape::{Action, Column, SchemaFile, Shape};
pub use topics::Sent;
pub use upstream::History;
pub use value::{Row, Value};

/// A server for an upstream or a target. It keeps no log and never syncs, which makes a seed cheap.
pub async fn fast_server() -> crate::MariaDb {
    crate::MariaDb::new(&["--skip-log-bin", "--debug-no-sync", "--innodb-flush-log-at-trx-commit=0"]).await
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

fn qualified(database: &str, table: &str) -> String {
    format!("{}.{}", quoted(database), quoted(table))
}

/// Draws from a seeded generator.
trait Draw {
    fn percent(&mut self, chance: u8) -> bool;
    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T;
}

impl Draw for fastrand::Rng {
    fn percent(&mut self, chance: u8) -> bool {
        self.u8(..100) < chance
    }

    fn one_of<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.usize(..choices.len())].clone()
    }
}
