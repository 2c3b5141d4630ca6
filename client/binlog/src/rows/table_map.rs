//! Table map events: which table an id stands for in the rows that follow, and how its columns are stored.

use ddlgate_change::Table;
use ddlgate_sql::Dialect;

use super::{
    Result,
    metadata::{self, Signs},
};
use crate::{Unreadable, event::Bytes};

/// The event that says of which table the following rows are, and how its columns are stored.
pub struct TableMap {
    /// The number by which those rows name the table.
    pub id: u64,
    /// The table's name.
    pub table: Table,
    pub(super) columns: Vec<Logged>,
    pub(super) signs: Signs,
}

/// `binlog_row_metadata` may add to how a column is stored. That serves only to notice a wrong schema.
pub(super) struct Logged {
    pub stored: Stored,
    pub name: Option<String>,
    /// The id of a string's, an ENUM's or a SET's collation.
    pub collation: Option<u16>,
    /// In the column's character set.
    pub labels: Option<Vec<Vec<u8>>>,
    /// The number of a geometry's type, or the dimensions of a vector.
    pub shape: Option<usize>,
}

/// All that the log says of a column when `binlog_row_metadata` is NO_LOG.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stored {
    Integer {
        bytes: usize,
    },
    Float,
    Double,
    Decimal {
        precision: usize,
        scale: usize,
    },
    Bit {
        bits: usize,
    },
    Year,
    Date,
    /// Without `digits` it has the format from before MariaDB 10.1, for which the log does not give them.
    Time {
        digits: Option<u32>,
    },
    DateTime {
        digits: Option<u32>,
    },
    Timestamp {
        digits: Option<u32>,
    },
    Enum {
        bytes: usize,
    },
    Set {
        bytes: usize,
    },
    Char {
        bytes: usize,
    },
    VarChar {
        bytes: usize,
        compressed: bool,
    },
    Blob {
        length_bytes: usize,
        compressed: bool,
    },
    Geometry {
        length_bytes: usize,
    },
    /// MySQL's. MariaDB stores both as strings.
    Json {
        length_bytes: usize,
    },
    Vector {
        length_bytes: usize,
    },
}

impl TableMap {
    /// Reads the event's body.
    pub fn decode(body: &[u8], dialect: Dialect) -> Result<Self> {
        let mut body = Bytes(body);
        let (id, table) = Self::identity(&mut body)?;
        let (types, mut metadata) = (packed_bytes(&mut body)?, Bytes(packed_bytes(&mut body)?));
        let column = |code: &u8| {
            let stored = Stored::decode(*code, &mut metadata)?;
            Ok(Logged { stored, name: None, collation: None, labels: None, shape: None })
        };
        let mut columns = types.iter().map(column).collect::<Result<Vec<_>>>()?;
        let _nullable = body.take(columns.len().div_ceil(8))?;
        let signs = metadata::read(&mut columns, body, dialect)?;
        Ok(Self { id, table, columns, signs })
    }

    /// The name in the event's body.
    pub fn table_of(body: &[u8]) -> Result<Table> {
        Ok(Self::identity(&mut Bytes(body))?.1)
    }

    /// The id and the name, which can be read even if a column cannot.
    pub fn identity(body: &mut Bytes) -> Result<(u64, Table)> {
        let (id, _flags) = (body.number(6)?, body.u16()?);
        let mut name = || {
            let (name, _nul) = (body.take_counted()?, body.u8()?);
            str::from_utf8(name).map_err(|_| Unreadable::Malformed)
        };
        Ok((id, Table::new(name()?, name()?)))
    }
}

impl Stored {
    fn decode(code: u8, metadata: &mut Bytes) -> Result<Self> {
        let mut byte = |most: u8| metadata.u8().ok().filter(|byte| *byte <= most).ok_or(Unreadable::Malformed);
        Ok(match code {
            1 => Self::Integer { bytes: 1 },
            2 => Self::Integer { bytes: 2 },
            9 => Self::Integer { bytes: 3 },
            3 => Self::Integer { bytes: 4 },
            8 => Self::Integer { bytes: 8 },
            4 => byte(4).map(|_| Self::Float)?,
            5 => byte(8).map(|_| Self::Double)?,
            246 => {
                let precision = byte(u8::MAX)?;
                Self::Decimal { precision: precision.into(), scale: byte(precision)?.into() }
            }
            16 => Self::Bit { bits: usize::from(byte(7)?) + 8 * usize::from(byte(8)?) },
            13 => Self::Year,
            10 | 14 => Self::Date,
            11 => Self::Time { digits: None },
            12 => Self::DateTime { digits: None },
            7 => Self::Timestamp { digits: None },
            19 => Self::Time { digits: Some(byte(6)?.into()) },
            18 => Self::DateTime { digits: Some(byte(6)?.into()) },
            17 => Self::Timestamp { digits: Some(byte(6)?.into()) },
            15 | 253 => Self::VarChar { bytes: metadata.u16()?.into(), compressed: false },
            // Its length counts the byte that says how the value is compressed.
            141 => Self::VarChar { bytes: metadata.u16()?.saturating_sub(1).into(), compressed: true },
            252 | 140 => Self::Blob { length_bytes: byte(4)?.into(), compressed: code == 140 },
            255 => Self::Geometry { length_bytes: byte(4)?.into() },
            245 => Self::Json { length_bytes: byte(4)?.into() },
            242 => Self::Vector { length_bytes: byte(4)?.into() },
            254 => match (byte(u8::MAX)?, usize::from(byte(u8::MAX)?)) {
                (247, bytes @ 1..=2) => Self::Enum { bytes },
                (248, bytes @ 1..=8) => Self::Set { bytes },
                // The two highest bits of the length are kept, inverted, in the type's code.
                (real, low) if real | 0x30 == 254 => Self::Char { bytes: usize::from(!real & 0x30) << 4 | low },
                _ => return Err(Unreadable::Malformed),
            },
            _ => return Err(Unreadable::UnknownColumnType(code)),
        })
    }
}

pub(super) fn packed_length(body: &mut Bytes) -> Result<usize> {
    match body.u8()? {
        small @ ..=250 => Ok(small.into()),
        252 => Ok(body.u16()?.into()),
        253 => Ok(body.number(3)? as usize),
        254 => Ok(body.u64()? as usize),
        _ => Err(Unreadable::Malformed),
    }
}

pub(super) fn packed_bytes<'a>(body: &mut Bytes<'a>) -> Result<&'a [u8]> {
    let length = packed_length(body)?;
    body.take(length)
}
