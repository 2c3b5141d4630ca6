//! The statements that work on whole objects: databases, views, renames and drops.

use std::collections::HashMap;

use smol_str::SmolStr;

use super::names::{qualified, rename_tables};
use super::{Result, Writer, commas, print, quoted, when};
use crate::ast::{Name, Statement};
use crate::cursor::Cursor;
use crate::parser::definition::{self, Encoding};
use crate::parser::head::{Head, Object, Verb};
use crate::schema::table::fold;
use crate::schema::{Collation, TableName, charset};
use crate::{Limits, parser};

impl Writer<'_> {
    /// The target's own default must not count, so the statement always names a collation.
    pub(super) fn create_database(&mut self, name: &str, if_not_exists: bool, options: &Cursor) -> Result<()> {
        let (mut encoding, server) = (definition::database_options(options)?, charset::of_server(&self.context));
        if encoding == Encoding::default() {
            encoding.charset = Some(server.charset.clone());
            encoding.collation = Some(server.name.clone()).filter(|name| !name.is_empty());
        }
        let encoding = print::encoding(&self.encoding(&encoding, &server)?);
        let (optional, name) = (when(if_not_exists, "IF NOT EXISTS "), quoted(self.database_name(name)));
        self.run(format!("CREATE DATABASE {optional}{name}{encoding}"));
        Ok(())
    }

    pub(super) fn alter_database(&mut self, name: &str, options: &Cursor) -> Result<()> {
        let name = self.database_name(name);
        let encoding = self.encoding(&definition::database_options(options)?, &self.database_collation(name))?;
        if encoding != Encoding::default() {
            self.run(format!("ALTER DATABASE {}{}", quoted(name), print::encoding(&encoding)));
        }
        Ok(())
    }

    pub(super) fn drop_database(&mut self, name: &str, if_exists: bool) {
        self.run(format!("DROP DATABASE {}{}", when(if_exists, "IF EXISTS "), quoted(self.database_name(name))));
    }

    /// What a new table of the target's database inherits.
    pub(super) fn database_collation(&self, name: &str) -> Collation {
        let written = self.find_database(name).and_then(|(_, definition)| {
            match parser::parse(Cursor::new(definition, self.target_syntax()), &Limits::NONE) {
                Ok(Statement::CreateDatabase { options, .. }) => definition::database_options(&options).ok(),
                _ => None,
            }
        });
        self.collation(&written.unwrap_or_default(), &charset::of_server(&self.context))
    }

    pub(super) fn drop(&mut self, object: Object, names: &[Name], if_exists: bool) {
        let kind = if object == Object::View { "VIEW" } else { "TABLE" };
        let names = commas(names.iter().map(|name| self.existing(name)));
        self.run(format!("DROP {kind} {}{names}", when(if_exists, "IF EXISTS ")));
    }

    pub(super) fn rename(&mut self, pairs: &[(Name, Name)], if_exists: bool) {
        let key = |name: &TableName| match self.context.is_tidb() {
            true => (fold(&name.database), fold(&name.name)),
            false => (name.database.clone(), name.name.clone()),
        };
        // A step may take a name that an earlier step gave, in that step's spelling.
        let mut in_use: HashMap<_, _> = self.target.tables.iter().map(|(name, _)| (key(name), name.clone())).collect();
        let mut steps = Vec::new();
        for (old, new) in pairs {
            let (written, new) = (self.new_name(old), self.new_name(new));
            let Some(old) = in_use.remove(&key(&written)).or((!if_exists).then_some(written)) else { continue };
            in_use.insert(key(&new), new.clone());
            if old != new {
                let parts = |name: TableName| (name.database.into(), name.name.into());
                steps.push((parts(old), parts(new)));
            }
        }
        if !steps.is_empty() {
            self.run(rename_tables(steps));
        }
    }

    /// The source's accounts are not the target's. With the rights of whoever runs this statement, a view could show
    /// more than its definer may see, so it gets those of its reader.
    pub(super) fn view(&mut self, head: Head, name: &Name, if_not_exists: bool, body: &Cursor) {
        if if_not_exists && self.find_table(&self.new_name(name)).is_some() {
            return;
        }
        let mut query = body.clone();
        // Each server has its own way to name a column that is an expression.
        let columns = match query.attempt(Cursor::group) {
            Some(listed) => self.rewrite(listed, None),
            None => commas(self.source.columns.iter().map(|column| quoted(&column.name))),
        };
        let columns = if columns.is_empty() { columns } else { format!(" ({columns})") };
        let query = match self.context.is_tidb() {
            // Nothing can be written through TiDB's views, so it ignores a CHECK OPTION.
            true => self.rewrite(query.take_until(at_check_option), Some(self.spellings())),
            false => self.rewrite(query, None),
        };
        let (replaces, name) = match head.or_replace || head.verb == Verb::Alter {
            true => ("OR REPLACE ", self.existing_name(name)),
            false => ("", self.new_name(name)),
        };
        self.run(format!("CREATE {replaces}SQL SECURITY INVOKER VIEW {}{columns} {query}", qualified(&name)));
    }

    /// The names of the target's tables by their folded names. Those of the session's database win.
    fn spellings(&self) -> HashMap<SmolStr, SmolStr> {
        let mut tables: Vec<_> = self.target.tables.iter().map(|(name, _)| name).collect();
        tables.sort_by_key(|name| self.same_name(&name.database, self.source.session.database));
        tables.into_iter().map(|table| (fold(&table.name), table.name.clone())).collect()
    }
}

fn at_check_option(cursor: &Cursor) -> bool {
    cursor.clone().eat_one_of(&["WITH CHECK OPTION", "WITH LOCAL CHECK OPTION", "WITH CASCADED CHECK OPTION"])
}
