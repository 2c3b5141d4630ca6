//! Reading an old row in its table's newer shape.

use ddlgate_proto::v1::{self as proto, projected_column::Source, value::Kind};

use crate::{Error, Result};

/// How a row that was written in an older shape of its table reads in a newer one.
#[derive(Debug, Clone, PartialEq)]
pub struct Projection {
    columns: Vec<(String, Slot)>,
    written_columns: usize,
}

#[derive(Debug, Clone, PartialEq)]
enum Slot {
    Field(usize),
    Fill(Kind),
}

/// One field of a projected row.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Field<'a, T> {
    /// The row's own. A NULL there stays NULL.
    Own(T),
    /// The row predates the column, and holds this. An expression is a value that the log does not fix.
    Filled(&'a Kind),
}

impl Projection {
    pub(crate) fn from_wire(reply: proto::GetProjectionResponse) -> Result<Self> {
        let written_columns = reply.written_columns as usize;
        let mut is_free = vec![true; written_columns];
        let mut slot = |source| match source? {
            Source::FromIndex(index) => {
                is_free.get_mut(index as usize).is_some_and(std::mem::take).then_some(Slot::Field(index as usize))
            }
            Source::Fill(value) => value.kind.map(Slot::Fill),
            _ => None,
        };
        let columns = reply.columns.into_iter().map(|column| Some((column.name, slot(column.source)?)));
        let columns = columns.collect::<Option<_>>().ok_or_else(|| Error::Unexpected("a projected column".into()))?;
        Ok(Self { columns, written_columns })
    }

    /// The columns of the wanted shape, in order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(name, _)| name.as_str())
    }

    /// How many columns the written shape has.
    pub fn written_columns(&self) -> usize {
        self.written_columns
    }

    /// Takes one field for each column of the written shape, and gives one for each of [`Projection::names`].
    pub fn apply<T>(&self, row: impl IntoIterator<Item = T>) -> Result<Vec<Field<'_, T>>> {
        let mut row: Vec<Option<T>> = row.into_iter().map(Some).collect();
        if row.len() != self.written_columns {
            return Err(Error::RowWidth { expected: self.written_columns, found: row.len() });
        }
        let fields = self.columns.iter().map(|(_, slot)| match slot {
            Slot::Field(index) => Field::Own(row[*index].take().expect("no field is used twice")),
            Slot::Fill(value) => Field::Filled(value),
        });
        Ok(fields.collect())
    }
}
