//! Statements, as far as they bear on claims. Names are as written: `resolve` decides which database each is in.

use std::borrow::Cow;

use crate::Namespace;

pub(crate) type Identifier<'a> = Cow<'a, str>;

#[derive(Debug, Clone)]
pub(crate) struct Name<'a> {
    pub database: Option<Identifier<'a>>,
    pub name: Identifier<'a>,
}

#[derive(Debug)]
pub(crate) enum Statement<'a> {
    CreateTable(CreateTable<'a>),
    AlterTable(AlterTable<'a>),
    /// Old and new names, in the order in which they take effect.
    RenameTables(Vec<(Name<'a>, Name<'a>)>),
    TruncateTable(Name<'a>),
    /// CREATE or DROP INDEX.
    Index {
        table: Name<'a>,
    },
    /// ANALYZE, OPTIMIZE or REPAIR.
    MaintainTables(Vec<Name<'a>>),
    /// FLASHBACK to a point in time.
    RewindTables(Vec<Name<'a>>),
    /// FLASHBACK or RECOVER of a table that was dropped or truncated.
    RestoreTable {
        table: Name<'a>,
        new_name: Option<Identifier<'a>>,
    },
    /// CREATE or ALTER of a view or a sequence.
    ViewOrSequence {
        name: Name<'a>,
        if_not_exists: bool,
        mentions: Mentions<'a>,
    },
    Program(Program<'a>),
    Drop {
        namespace: Namespace,
        names: Vec<Name<'a>>,
    },
    CreateDatabase {
        name: Identifier<'a>,
        or_replace: bool,
    },
    /// Without a name it means the session's database.
    AlterDatabase(Option<Identifier<'a>>),
    DropDatabase(Identifier<'a>),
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

#[derive(Debug)]
pub(crate) struct CreateTable<'a> {
    pub name: Name<'a>,
    pub if_not_exists: bool,
    pub definition: TableDefinition<'a>,
}

#[derive(Debug)]
pub(crate) enum TableDefinition<'a> {
    Like(Name<'a>),
    Listed {
        /// One for each column, key and constraint.
        elements: Vec<Mentions<'a>>,
        /// The options, the partitioning and the query.
        tail: Mentions<'a>,
    },
}

#[derive(Debug)]
pub(crate) struct AlterTable<'a> {
    pub name: Name<'a>,
    pub clauses: Vec<AlterClause<'a>>,
}

#[derive(Debug)]
pub(crate) enum AlterClause<'a> {
    RenameTo(Name<'a>),
    /// EXCHANGE PARTITION, CONVERT PARTITION or CONVERT TABLE, with the other table.
    TradePartition(Name<'a>),
    /// ANALYZE, CHECK, OPTIMIZE or REPAIR PARTITION.
    MaintainPartitions,
    Other(Mentions<'a>),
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
