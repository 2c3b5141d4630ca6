//! What `binlog_row_metadata` adds to a table map. Each field lists only the columns that it applies to.

use ddlgate_sql::Dialect;

use super::{
    Result,
    table_map::{Logged, Stored, packed_bytes, packed_length},
};
use crate::{Unreadable, event::Bytes};

const SIGNEDNESS: u8 = 1;
const DEFAULT_CHARSET: u8 = 2;
const COLUMN_CHARSETS: u8 = 3;
const NAMES: u8 = 4;
const SET_LABELS: u8 = 5;
const ENUM_LABELS: u8 = 6;
const GEOMETRY_TYPES: u8 = 7;
const DEFAULT_LABEL_CHARSET: u8 = 10;
const LABEL_CHARSETS: u8 = 11;
const VECTOR_DIMENSIONS: u8 = 13;

/// A bit for each number, which is set if it is unsigned.
pub(super) struct Signs {
    bits: Vec<u8>,
    dialect: Dialect,
}

impl Signs {
    #[cfg(feature = "fuzzing")]
    pub fn forget(&mut self) {
        self.bits.clear();
    }

    /// The first column whose sign is not the one that `is_unsigned` gives for its index.
    pub(crate) fn first_other(&self, columns: &[Logged], is_unsigned: impl Fn(usize) -> bool) -> Option<usize> {
        let first_other = |counts_years: bool| {
            let has_a_bit = |index: &usize| match columns[*index].stored {
                Stored::Integer { .. } | Stored::Decimal { .. } | Stored::Float | Stored::Double => true,
                stored => counts_years && stored == Stored::Year,
            };
            let bits = self.bits.iter().flat_map(|byte| (0..8).map(move |bit| byte << bit >= 0x80));
            let mut numbers = (0..columns.len()).filter(has_a_bit).zip(bits);
            let differs =
                |&(index, bit): &(usize, bool)| bit != (columns[index].stored == Stored::Year || is_unsigned(index));
            numbers.find(differs).map(|(index, _)| index)
        };
        // Early releases of MySQL 8.0 give a YEAR no bit.
        first_other(true).filter(|_| self.dialect == Dialect::MariaDb || first_other(false).is_some())
    }
}

pub(super) fn read(columns: &mut [Logged], mut fields: Bytes, dialect: Dialect) -> Result<Signs> {
    let is_string = |stored| match stored {
        Stored::Char { .. } | Stored::VarChar { .. } | Stored::Blob { .. } | Stored::Vector { .. } => true,
        Stored::Geometry { .. } => dialect == Dialect::MariaDb,
        _ => false,
    };
    let mut signs = Signs { bits: Vec::new(), dialect };
    while let Ok(kind) = fields.u8() {
        let field = &mut Bytes(packed_bytes(&mut fields)?);
        let applies = |column: &&mut Logged| match (kind, column.stored) {
            (DEFAULT_CHARSET | COLUMN_CHARSETS, stored) => is_string(stored),
            (DEFAULT_LABEL_CHARSET | LABEL_CHARSETS, Stored::Enum { .. } | Stored::Set { .. })
            | (SET_LABELS, Stored::Set { .. })
            | (ENUM_LABELS, Stored::Enum { .. })
            | (GEOMETRY_TYPES, Stored::Geometry { .. })
            | (VECTOR_DIMENSIONS, Stored::Vector { .. })
            | (NAMES, _) => true,
            _ => false,
        };
        let mut listed: Vec<_> = columns.iter_mut().filter(applies).collect();
        match kind {
            SIGNEDNESS => signs.bits = field.0.into(),
            DEFAULT_CHARSET | DEFAULT_LABEL_CHARSET => read_default_and_exceptions(&mut listed, field)?,
            _ => listed.into_iter().try_for_each(|column| read_one(kind, column, field))?,
        }
    }
    Ok(signs)
}

fn read_default_and_exceptions(columns: &mut [&mut Logged], field: &mut Bytes) -> Result<()> {
    let default = collation(field)?;
    columns.iter_mut().for_each(|column| column.collation = default);
    while !field.0.is_empty() {
        let column = columns.get_mut(packed_length(field)?).ok_or(Unreadable::Malformed)?;
        column.collation = collation(field)?;
    }
    Ok(())
}

fn read_one(kind: u8, column: &mut Logged, field: &mut Bytes) -> Result<()> {
    match kind {
        NAMES => column.name = Some(String::from_utf8_lossy(packed_bytes(field)?).into()),
        COLUMN_CHARSETS | LABEL_CHARSETS => column.collation = collation(field)?,
        SET_LABELS | ENUM_LABELS => {
            let labels = (0..packed_length(field)?).map(|_| packed_bytes(field).map(Vec::from));
            column.labels = Some(labels.collect::<Result<_>>()?);
        }
        _ => column.shape = Some(packed_length(field)?),
    }
    Ok(())
}

fn collation(field: &mut Bytes) -> Result<Option<u16>> {
    Ok(packed_length(field)?.try_into().ok())
}
