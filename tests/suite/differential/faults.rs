//! Faults of the servers, whose outcome the log does not fix. An episode ends where it meets one.

use ddlgate_client::Dialect;

/// Parts of the statement with its settings, and parts of the difference. All must be there.
type Fault = (&'static [&'static str], &'static [&'static str]);

pub const REFUSED_AND_DONE: &str = "a refused statement has changed the table";

pub const UNREADABLE: &str = "the server cannot open it";

const OF_BOTH: &[Fault] = &[(&["CONVERT TO"], &["CONVERT TO has garbled the labels"])];

const OF_MARIADB: &[Fault] = &[
    // The foreign key stays if the table is copied.
    (&["DROP CONSTRAINT"], &["foreign key", "the catalog has none"]),
    // A child keeps its parent's old name, or its column's, if the ALTER that renames it also rebuilds it.
    (&["ALTER", "RENAME"], &["as a child: foreign key"]),
    (&["ALTER", "CHANGE"], &["as a child: foreign key"]),
    // A swap of the two columns that a table's foreign key to itself joins may rename only one side.
    (&[", RENAME COLUMN", "DROP"], &["foreign key", "the catalog has (", "the server has ("]),
    // A foreign key that has lost its index, or its parent's, vanishes when the table is opened anew.
    (&["DROP COLUMN IF EXISTS absent"], &["foreign key", "the server has none"]),
    // After a refused RENAME INDEX, the index of a foreign key no longer gives way to a longer one.
    (&["CREATE INDEX"], &[": index ", "the catalog has none, the server has KEY ("]),
    // OPTIMIZE fails with no error where partitioning allows a unique key only as a hash.
    (&["OPTIMIZE"], &["hidden hashes: the catalog has 0, the server has 1"]),
    (&[], &[REFUSED_AND_DONE]),
    // The copy of a partitioned table with a hashed key.
    (&["LIKE"], &[UNREADABLE]),
    // The same ALTER promotes an old TIMESTAMP on one run and not on the next.
    (&["timestamp='OFF'"], &["the catalog has current_timestamp(", "the server has none"]),
];

/// The dictionary shows no expression that SET DEFAULT gives to a column of the primary key, though inserts get it.
const OF_MYSQL: &[Fault] = &[(&["SET DEFAULT ("], &["default of column", ", the server has \n"])];

pub fn explain(dialect: Dialect, statement: &str, difference: &str) -> bool {
    let own = if dialect == Dialect::Mariadb { OF_MARIADB } else { OF_MYSQL };
    let difference = &format!("{difference}\n");
    let has_all = |text: &str, parts: &[&str]| parts.iter().all(|part| text.contains(part));
    OF_BOTH.iter().chain(own).any(|(causes, signs)| has_all(statement, causes) && has_all(difference, signs))
}
