//! What foreign keys do to the rows of other tables. A binary log lacks those rows.

use std::{collections::HashMap, sync::Arc};

use crate::{
    Table, Value,
    schema::{ForeignKey, TableSchema},
};

/// What one foreign key did when a row of its parent was deleted or got another key.
#[derive(Debug, Clone)]
pub struct Cascade<'a> {
    /// The foreign key, with its child table.
    pub reference: &'a Reference,
    /// The parent's old values in the key's columns. None of them is NULL.
    pub parent_key: Vec<Value<'a>>,
    /// What happened to the child's rows that had those values.
    pub action: Action<'a>,
    /// All foreign keys of the sink's tables, by which the change goes on to the child's own children.
    pub references: &'a References,
}

/// What a [`Cascade`] does to a child's rows.
#[derive(Debug, Clone, PartialEq)]
pub enum Action<'a> {
    /// They are deleted.
    Delete,
    /// The key's columns become NULL.
    SetNull,
    /// The key's columns get these values.
    Update(Vec<Value<'a>>),
}

/// A foreign key that changes its child's rows on a delete, on an update or on both.
#[derive(Debug, Clone, PartialEq)]
pub struct Reference {
    /// The child's name.
    pub table: Table,
    /// The child's schema.
    pub schema: Arc<TableSchema>,
    /// The child's foreign key.
    pub key: ForeignKey,
}

/// The foreign keys that change their children, under the name of the parent.
pub type References = HashMap<Table, Vec<Reference>>;
