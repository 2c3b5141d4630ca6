//! What statements on databases do to the catalog.

use super::context::Context;
use super::{Catalog, Collation, charset};
use crate::ast::Statement;
use crate::cursor::Cursor;
use crate::parser::definition;

/// Does nothing for a statement of another kind.
pub(super) fn run(statement: &Statement, context: &Context, catalog: &mut impl Catalog, imports: bool) {
    match statement {
        Statement::CreateDatabase { name, or_replace, if_not_exists, options } => {
            if *or_replace && !imports {
                catalog.drop_database(name);
            }
            let is_known = catalog.database(name).is_some();
            let is_new = || {
                !is_known
                    && (context.has_surely_created()
                        || context.has_every_name()
                        || catalog.knows_database_as_free(name))
            };
            if imports || !*if_not_exists || is_new() {
                catalog.set_database(name, collation(options, &charset::of_server(context), context));
            } else if !is_known {
                // The servers log the statement even if the database was there, with whatever character set.
                catalog.set_database(name, Collation::default());
            }
        }
        Statement::AlterDatabase { name, options } => {
            let name = name.as_deref().unwrap_or(context.session.database);
            catalog.set_database(name, collation(options, &catalog.database(name).unwrap_or_default(), context));
        }
        Statement::DropDatabase { name, .. } => catalog.drop_database(name),
        Statement::RestoreDatabase { name, new_name } => {
            catalog.restore_database(name, new_name.as_ref().unwrap_or(name))
        }
        _ => {}
    }
}

/// Options that are not understood leave the character set unknown.
fn collation(options: &Cursor, current: &Collation, context: &Context) -> Collation {
    let resolved = definition::database_options(options).and_then(|written| {
        let inherited = if written.charset.is_some() { &charset::of_server(context) } else { current };
        charset::resolve(&written, inherited, context)
    });
    resolved.unwrap_or_default()
}
