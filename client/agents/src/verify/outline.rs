//! What InnoDB's own dictionary shows of a table, for a MariaDB user who has PROCESS and no privilege on the table.

use ddlgate_client::{
    Table,
    proto::{Column, Generation, IndexKind, TableSchema},
};
use ddlgate_mysql::{Session, charsets::collations, literal};

use super::{
    Aspect,
    compare::{Differences, list, paired},
};
use crate::error::Result;

/// Bits of a column's `PRTYPE`. Its lowest byte is the type by which the protocol knows the column.
const NOT_NULL: u32 = 0x100;
const UNSIGNED: u32 = 0x200;
const VIRTUAL: u32 = 0x2000;
/// The bits from this one on are the id of a string's collation.
const COLLATION_SHIFT: u32 = 16;
/// The `MTYPE` of all that InnoDB keeps as an integer, which an ENUM and a DATE are too.
const KEPT_AS_INTEGER: u32 = 6;
/// The `LEN` of a BLOB counts a pointer beside the bytes of its length.
const POINTER_BYTES: u32 = 8;
const INTEGERS: [(&str, u32); 5] = [("tinyint", 1), ("smallint", 2), ("mediumint", 3), ("int", 4), ("bigint", 8)];
const BLOB_SIZES: [&str; 4] = ["tiny", "", "medium", "long"];

pub(super) struct Outline {
    /// In the table's order, with the virtual ones last.
    columns: Vec<StoredColumn>,
    indexes: Vec<String>,
    /// The most bytes that a character takes, by character set.
    widths: Vec<(String, u32)>,
    /// The id, the name and the character set of each.
    collations: Vec<(u16, String, String)>,
}

struct StoredColumn {
    name: String,
    shape: Shape,
    collation: u16,
    is_nullable: bool,
    is_virtual: bool,
}

/// As much of a type as both sides can tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Shape {
    Integer { bytes: u32, is_unsigned: bool },
    Fixed { bytes: u32 },
    Varying { bytes: u32 },
    Blob { length_bytes: u32 },
    Decimal { bytes: u32 },
    Other,
}

impl Outline {
    /// `None` if InnoDB has no such table, which may then be another engine's.
    pub async fn read(session: &mut Session, table: &Table) -> Result<Option<Self>> {
        // InnoDB names a table as its file, and each partition as a table of its own.
        let file = |name: &str| format!("CAST(CONVERT({} USING filename) AS BINARY)", literal(name));
        let (database, name) = (file(&table.database), file(&table.name));
        let sql = format!(
            "SELECT table_id FROM information_schema.innodb_sys_tables WHERE CONCAT({database}, '/', {name}) = \
             SUBSTRING_INDEX(SUBSTRING_INDEX(CAST(name AS BINARY), '#P#', 1), '#p#', 1) LIMIT 1"
        );
        let Some(id) = session.rows::<u64>(&sql).await?.pop() else { return Ok(None) };
        let of_table = |fields: &str, what: &str| {
            format!("SELECT {fields} FROM information_schema.innodb_sys_{what} WHERE table_id = {id}")
        };
        let mut rows: Vec<(u64, String, u32, u32, u32)> =
            session.rows(&of_table("pos, name, mtype, prtype, len", "columns")).await?;
        rows.sort();
        let column = |(_, name, kept_as, flags, bytes)| StoredColumn {
            name,
            shape: Shape::stored(kept_as, flags, bytes),
            collation: (flags >> COLLATION_SHIFT) as u16,
            is_nullable: flags & NOT_NULL == 0,
            is_virtual: flags & VIRTUAL != 0,
        };
        Ok(Some(Self {
            columns: rows.into_iter().map(column).collect(),
            indexes: session.rows(&of_table("name", "indexes")).await?,
            widths: session.rows("SELECT character_set_name, maxlen FROM information_schema.character_sets").await?,
            collations: collations(session).await?,
        }))
    }

    /// A rebuild gave the table a new id between two of the queries.
    pub fn is_torn(&self) -> bool {
        self.columns.is_empty() || self.indexes.is_empty()
    }

    pub fn compare(&self, catalog: &TableSchema) -> Differences {
        let mut found = Differences::default();
        self.compare_columns(catalog, &mut found);
        // A vector index is a table of its own.
        let ours = catalog.indexes.iter().filter(|index| index.kind() != IndexKind::Vector);
        let ours: Vec<String> = ours.map(|index| index.name.clone()).collect();
        for (name, pair) in paired([ours.iter(), self.indexes.iter()], |name| name) {
            // An index that is still being built has a question mark before its name.
            let is_innodbs_own = matches!(name, "GEN_CLUST_INDEX" | "FTS_DOC_ID_INDEX") || name.starts_with('?');
            if pair[1].is_none() || (pair[0].is_none() && !is_innodbs_own) {
                found.add(Aspect::Index, name, pair.map(|index| index.map(|_| "one".into())));
            }
        }
        found
    }

    fn compare_columns(&self, catalog: &TableSchema, found: &mut Differences) {
        let theirs_of = |ours: &Column| self.columns.iter().find(|theirs| is_same_name(&theirs.name, &ours.name));
        let mut shared = Vec::new();
        for ours in &catalog.columns {
            let Some(theirs) = theirs_of(ours) else {
                found.add(Aspect::Column, &ours.name, [Some(ours.r#type.clone()), None]);
                continue;
            };
            shared.extend((!theirs.is_virtual).then_some(theirs.name.as_str()));
            if self.shape_of(ours).is_some_and(|shape| shape != theirs.shape) {
                found.add(Aspect::Type, &ours.name, [Some(ours.r#type.clone()), Some(theirs.shape.describe())]);
            }
            if let Some((_, collation, charset)) = self.collations.iter().find(|(id, ..)| *id == theirs.collation)
                && (ours.data_type.ends_with("char") || ours.data_type.ends_with("text"))
            {
                found.encoding(&ours.name, [&ours.charset, charset], [&ours.collation, collation]);
            }
            if ours.generation() == Generation::Unspecified {
                found.flag(Aspect::Nullability, &ours.name, [ours.nullable, theirs.is_nullable], ["NULL", "NOT NULL"]);
            }
        }
        for theirs in &self.columns {
            let mut ours = catalog.columns.iter().chain(&catalog.hidden_columns);
            let is_servers_own = theirs.name == "FTS_DOC_ID" || theirs.name.starts_with("DB_ROW_HASH_");
            if !is_servers_own && !ours.any(|ours| is_same_name(&ours.name, &theirs.name)) {
                found.add(Aspect::Column, &theirs.name, [None, Some(theirs.shape.describe())]);
            }
        }
        let stored = self.columns.iter().map(|column| column.name.as_str()).filter(|name| shared.contains(name));
        found.unless_equal(Aspect::ColumnOrder, "", [Some(list(shared.iter().copied())), Some(list(stored))]);
    }

    /// `None` where the catalog's type does not settle it.
    fn shape_of(&self, column: &Column) -> Option<Shape> {
        let name = column.data_type.as_str();
        if let Some(&(_, bytes)) = INTEGERS.iter().find(|(integer, _)| *integer == name) {
            return Some(Shape::Integer { bytes, is_unsigned: column.unsigned });
        }
        let text_bytes = || Some(column.length? * self.widths.iter().find(|(set, _)| *set == column.charset)?.1);
        Some(match name {
            _ if column.compressed => return None,
            "char" => Shape::Fixed { bytes: text_bytes()? },
            "varchar" => Shape::Varying { bytes: text_bytes()? },
            "binary" => Shape::Fixed { bytes: column.length? },
            "varbinary" => Shape::Varying { bytes: column.length? },
            "decimal" => {
                let (digits, scale) = (column.length?, column.scale?);
                let bytes = |digits: u32| digits / 9 * 4 + (digits % 9).div_ceil(2);
                Shape::Decimal { bytes: bytes(digits.checked_sub(scale)?) + bytes(scale) }
            }
            "float" | "double" | "date" | "time" | "datetime" | "timestamp" | "year" | "enum" | "set" => Shape::Other,
            _ => {
                let size = name.strip_suffix("text").or(name.strip_suffix("blob"))?;
                Shape::Blob { length_bytes: (1..).zip(BLOB_SIZES).find(|(_, one)| *one == size)?.0 }
            }
        })
    }
}

fn is_same_name(one: &str, other: &str) -> bool {
    ddlgate_client::fold_case(one) == ddlgate_client::fold_case(other)
}

impl Shape {
    fn stored(kept_as: u32, flags: u32, bytes: u32) -> Self {
        use mysql_async::consts::ColumnType::{self, *};
        match ColumnType::try_from(flags as u8) {
            Ok(MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG) => {
                Self::Integer { bytes, is_unsigned: flags & UNSIGNED != 0 }
            }
            Ok(MYSQL_TYPE_STRING) if kept_as != KEPT_AS_INTEGER => Self::Fixed { bytes },
            Ok(MYSQL_TYPE_VARCHAR) => Self::Varying { bytes },
            Ok(MYSQL_TYPE_BLOB) => Self::Blob { length_bytes: bytes.saturating_sub(POINTER_BYTES) },
            Ok(MYSQL_TYPE_NEWDECIMAL) => Self::Decimal { bytes },
            _ => Self::Other,
        }
    }

    fn describe(self) -> String {
        match self {
            Self::Integer { bytes, is_unsigned } => {
                let name = INTEGERS.iter().find(|(_, size)| *size == bytes).map_or("an integer", |(name, _)| name);
                format!("{name}{}", if is_unsigned { " unsigned" } else { "" })
            }
            Self::Fixed { bytes } => format!("a string of {bytes} bytes"),
            Self::Varying { bytes } => format!("a string of up to {bytes} bytes"),
            Self::Blob { length_bytes } => {
                let size = (1..).zip(BLOB_SIZES).find(|(bytes, _)| *bytes == length_bytes).map_or("", |(_, size)| size);
                format!("{size}text or {size}blob")
            }
            Self::Decimal { bytes } => format!("a decimal of {bytes} bytes"),
            Self::Other => "a type that is no integer, decimal or string".into(),
        }
    }
}
