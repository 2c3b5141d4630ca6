//! Fits an imported table to what the catalog knew of it.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::Context;
use super::table::{fold, inherited_origin, shared};
use super::{Column, Index, Table};

/// Known columns keep their ids and origin defaults, by name. The others count as added.
pub(super) fn with_known(table: &mut Table, known: &Table, context: &Context) {
    table.last_column_id = known.last_column_id;
    for (columns, known) in [(&mut table.columns, &known.columns), (&mut table.hidden_columns, &known.hidden_columns)] {
        let known: HashMap<_, _> = known.iter().map(|column| (fold(&column.name), column)).collect();
        for column in columns {
            let (mut new, old) = (Column::clone(column), known.get(&fold(&column.name)).copied());
            match old {
                Some(old) => {
                    new.id = old.id;
                    new.set_origin(inherited_origin(old, &new, context));
                }
                None => {
                    table.last_column_id += 1;
                    new.id = table.last_column_id;
                }
            }
            *column = shared(new, old);
        }
    }
    // The log tells better than SHOW CREATE TABLE which indexes the server made for a foreign key.
    let indexes: HashMap<_, _> = known.indexes.iter().map(|index| (&index.name, index)).collect();
    for index in &mut table.indexes {
        if let Some(&old) = indexes.get(&index.name).filter(|old| old.parts == index.parts) {
            *index = shared(Index { generated: old.generated, ..Index::clone(index) }, Some(old));
        }
    }
    let keys: HashMap<_, _> = known.foreign_keys.iter().map(|key| (&key.name, key)).collect();
    for key in &mut table.foreign_keys {
        *key = shared(Arc::unwrap_or_clone(key.clone()), keys.get(&key.name).copied());
    }
    table.options = shared(Arc::unwrap_or_clone(table.options.clone()), Some(&known.options));
}
