//! Statements, as far as they bear on claims. Names are as written: `resolve` decides which database each is in.
//!
//! What bears on schemas alone is kept as a run of tokens for `parser::definition`, so no clause can spoil a claim.

use std::borrow::Cow;

use crate::Namespace;
use crate::cursor::Cursor;
use crate::model::IndexKind;

pub(crate) type Identifier<'a> = Cow<'a, str>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Name<'a> {
    pub database: Option<Identifier<'a>>,
    pub name: Identifier<'a>,
}

/// The leading words of a statement.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub verb: Verb,
    pub object: Object,
    pub or_replace: bool,
    /// False for GLOBAL TEMPORARY, whose definition is stored and replicated.
    pub temporary: bool,
    /// What CREATE INDEX makes.
    pub index_kind: IndexKind,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verb {
    Create,
    Alter,
    Drop,
    Rename,
    Truncate,
    Analyze,
    Optimize,
    Repair,
    /// FLASHBACK or RECOVER.
    Restore,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Object {
    Table,
    Index,
    View,
    Sequence,
    Database,
    Program(Namespace),
    ServerLevel,
}

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    CreateTable(CreateTable<'a>),
    AlterTable(AlterTable<'a>),
    RenameTables {
        /// Old and new names, in the order in which they take effect.
        pairs: Vec<(Name<'a>, Name<'a>)>,
        if_exists: bool,
    },
    TruncateTable(Name<'a>),
    Index(IndexStatement<'a>),
    /// ANALYZE or REPAIR.
    MaintainTables(Vec<Name<'a>>),
    OptimizeTables(Vec<Name<'a>>),
    /// FLASHBACK to a point in time.
    RewindTables(Vec<Name<'a>>),
    /// FLASHBACK or RECOVER of a table that was dropped or truncated.
    RestoreTable {
        table: Name<'a>,
        new_name: Option<Identifier<'a>>,
    },
    /// CREATE or ALTER of a view or a sequence.
    ViewOrSequence {
        head: Head,
        name: Name<'a>,
        /// It has IF EXISTS.
        optional: bool,
        if_not_exists: bool,
        body: Passage<'a>,
    },
    Program(Program<'a>),
    Drop {
        object: Object,
        names: Vec<Name<'a>>,
        if_exists: bool,
    },
    CreateDatabase {
        name: Identifier<'a>,
        or_replace: bool,
        if_not_exists: bool,
        options: Cursor<'a>,
    },
    AlterDatabase {
        /// None means the session's database.
        name: Option<Identifier<'a>>,
        options: Cursor<'a>,
    },
    /// FLASHBACK to a point in time.
    RewindDatabase(Identifier<'a>),
    DropDatabase {
        name: Identifier<'a>,
        if_exists: bool,
    },
    RestoreDatabase {
        name: Identifier<'a>,
        new_name: Option<Identifier<'a>>,
    },
    /// On a table or sequence that only one session sees.
    Temporary,
    /// On something outside all databases, such as a tablespace.
    ServerObject,
    Unrecognised,
}

/// The names in a run of tokens that is otherwise passed over.
#[derive(Debug, Default)]
pub(crate) struct Mentions<'a> {
    /// Tables, views and sequences.
    pub tables: Vec<Name<'a>>,
    /// The targets of foreign keys. They are kept apart because their default database is another.
    pub parents: Vec<Name<'a>>,
}

/// A run of tokens, and the names in it.
#[derive(Debug)]
pub(crate) struct Passage<'a> {
    pub tokens: Cursor<'a>,
    pub mentions: Mentions<'a>,
}

/// CREATE or DROP INDEX.
#[derive(Debug)]
pub(crate) struct IndexStatement<'a> {
    pub head: Head,
    pub before_table: Cursor<'a>,
    pub table: Name<'a>,
    pub after_table: Cursor<'a>,
}

#[derive(Debug)]
pub(crate) struct CreateTable<'a> {
    pub name: Name<'a>,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub definition: TableDefinition<'a>,
}

#[derive(Debug)]
pub(crate) enum TableDefinition<'a> {
    Like {
        source: Name<'a>,
        tail: Cursor<'a>,
    },
    Listed {
        /// One for each column, key and constraint.
        elements: Vec<Passage<'a>>,
        /// The options, the partitioning and the query.
        tail: Passage<'a>,
    },
}

#[derive(Debug)]
pub(crate) struct AlterTable<'a> {
    pub name: Name<'a>,
    pub if_exists: bool,
    pub clauses: Vec<AlterClause<'a>>,
    /// The tokens of all clauses. The commas in a list of partitions cut such a clause into several of `clauses`.
    pub body: Cursor<'a>,
}

impl<'a> AlterTable<'a> {
    /// Of several RENAME clauses the server heeds the last.
    pub fn new_name(&self) -> Option<&Name<'a>> {
        self.clauses.iter().rev().find_map(|clause| match clause {
            AlterClause::RenameTo(name) => Some(name),
            _ => None,
        })
    }
}

#[derive(Debug)]
pub(crate) enum AlterClause<'a> {
    RenameTo(Name<'a>),
    /// EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE, with the other table.
    TradePartition {
        /// The words before TABLE.
        lead: Cursor<'a>,
        other: Name<'a>,
    },
    /// ANALYZE, CHECK, OPTIMIZE or REPAIR PARTITION.
    MaintainPartitions,
    Other(Passage<'a>),
}

/// CREATE or ALTER of a trigger, routine, event or package.
#[derive(Debug)]
pub(crate) struct Program<'a> {
    pub namespace: Namespace,
    pub name: Name<'a>,
    /// Only an event can be renamed.
    pub new_name: Option<Name<'a>>,
    /// The trigger that this one FOLLOWS or PRECEDES.
    pub neighbour: Option<Name<'a>>,
    /// Those of the body, and a trigger's table.
    pub mentions: Mentions<'a>,
}
