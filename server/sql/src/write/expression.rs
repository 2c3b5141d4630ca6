//! Expressions and queries. The servers share nearly all of their syntax, so these are written token by token.

use std::collections::HashMap;

use smol_str::SmolStr;

use super::{Writer, quoted};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::definition::string;
use crate::parser::names::identifier_or_keyword;
use crate::schema::table::fold;
use crate::schema::{TableName, quote};
use crate::session::Syntax;

/// The beginnings of the names of functions that work only on the server that has them.
const OWN_FUNCTIONS: &[&str] =
    &["tidb_", "vitess_hash", "vec_", "nextval", "lastval", "setval", "sys_guid", "uuid_v4", "uuid_v7"];
const NOT_IN_MARIADB: &[&str] =
    &["uuid_to_bin", "bin_to_uuid", "is_uuid", "regexp_like", "json_storage_", "json_schema_"];

impl Writer<'_> {
    pub(super) fn expression(&self, text: &str) -> SmolStr {
        self.rewrite(Cursor::new(text, self.syntax), None).into()
    }

    /// For the labels of an ENUM or a SET, and the comments of tables, indexes and partitions. TiCDC prints those
    /// without escaping their backslashes.
    pub(super) fn bare_strings(&self, text: &str) -> SmolStr {
        let backslash_escapes = self.syntax.backslash_escapes && !self.context.is_tidb();
        self.rewrite(Cursor::new(text, Syntax { backslash_escapes, ..self.syntax }), None).into()
    }

    /// With `spellings`, each name is spelled in one way throughout: as the map has it, or else as it first appears.
    /// A server that heeds letter case then finds each table and alias.
    pub(super) fn rewrite(&self, mut cursor: Cursor, mut spellings: Option<HashMap<SmolStr, SmolStr>>) -> String {
        let mut text = String::new();
        while let Some(kind) = cursor.kind() {
            if cursor.follows_a_gap() && !text.is_empty() {
                text.push(' ');
            }
            // TiDB prints a character set before every string. It would bring the target's default collation with it.
            if self.context.is_tidb() && cursor.is_any(&["_utf8mb4", "_utf8", "_utf8mb3", "_latin1", "_ascii", "_gbk"])
            {
                cursor.attempt(|cursor| cursor.eat_kind(Kind::Word).then(|| string(&mut cursor.clone()))?);
            }
            let prefix = if cursor.text().starts_with(['n', 'N']) { "N" } else { "" };
            if let Some(value) = string(&mut cursor) {
                text += &format!("{prefix}{}", quote(&value));
            } else if let Some(call) = cursor.attempt(|cursor| self.sequence_call(cursor)) {
                text += &call;
            } else if let Some(name) =
                cursor.attempt(|cursor| cursor.eat("COLLATE").then(|| identifier_or_keyword(cursor))?)
            {
                text += &format!("COLLATE {}", quoted(&self.target_collation(&name.to_ascii_lowercase())));
            } else if matches!(kind, Kind::Word | Kind::NamePart | Kind::QuotedName)
                && let Some(name) = self.dotted_name(&mut cursor, spellings.as_mut())
            {
                text += &self.with_json_path(name, &mut cursor);
            } else {
                text += cursor.text();
                cursor.advance();
            }
        }
        text
    }

    fn dotted_name(&self, cursor: &mut Cursor, spellings: Option<&mut HashMap<SmolStr, SmolStr>>) -> Option<String> {
        let part = |cursor: &mut Cursor| {
            let is_quoted = cursor.kind() == Some(Kind::QuotedName);
            Some((SmolStr::from(identifier_or_keyword(cursor)?), is_quoted))
        };
        let mut parts = vec![part(cursor)?];
        parts.extend(std::iter::from_fn(|| {
            cursor.attempt(|cursor| cursor.expect_symbol(b'.').and_then(|()| part(cursor)))
        }));
        if let Some(spellings) = spellings {
            let written = parts.get(1).map(|(name, _)| TableName { database: parts[0].0.clone(), name: name.clone() });
            match written.and_then(|name| self.find_table(&name)) {
                Some((table, _)) => (parts[0].0, parts[1].0) = (table.database.clone(), table.name.clone()),
                None => parts[0].0 = spellings.entry(fold(&parts[0].0)).or_insert(parts[0].0.clone()).clone(),
            }
        }
        let parts = parts.iter().map(|(name, is_quoted)| if *is_quoted { quoted(name) } else { name.to_string() });
        Some(parts.collect::<Vec<_>>().join("."))
    }

    /// MariaDB has the functions that the operators `->` and `->>` stand for, but not the operators.
    fn with_json_path(&self, column: String, cursor: &mut Cursor) -> String {
        let path = |cursor: &mut Cursor| {
            (self.to_mariadb() && cursor.eat_symbol(b'-') && cursor.eat_symbol(b'>')).then_some(())?;
            let unquotes = cursor.eat_symbol(b'>');
            // MySQL prints the path with a character set.
            cursor.eat_kind(Kind::Word);
            let value = format!("JSON_EXTRACT({column}, {})", quote(&string(cursor)?));
            Some(if unquotes { format!("JSON_UNQUOTE({value})") } else { value })
        };
        cursor.attempt(path).unwrap_or(column)
    }

    /// Whether the expression uses something that the target is known to lack.
    pub(super) fn is_beyond_target(&self, text: &str) -> bool {
        let mut cursor = Cursor::new(text, self.syntax);
        while !cursor.at_end() && !self.is_kin() {
            let is_call = cursor.kind() == Some(Kind::Word) && cursor.ahead().is_symbol(b'(');
            let name = cursor.text().to_ascii_lowercase();
            let calls = |functions: &[&str]| is_call && functions.iter().any(|start| name.starts_with(start));
            let is_at = |phrases: &[&str]| cursor.clone().eat_one_of(phrases);
            if calls(OWN_FUNCTIONS)
                || is_at(&["NEXT VALUE FOR", "PREVIOUS VALUE FOR"])
                || (self.to_mariadb() && (calls(NOT_IN_MARIADB) || is_at(&["AS JSON", "MEMBER OF"])))
            {
                return true;
            }
            cursor.advance();
        }
        false
    }

    /// The names in an expression that has been written for the target, but for those of functions.
    pub(super) fn names_in(&self, text: &str) -> Vec<SmolStr> {
        let (mut cursor, mut names) = (Cursor::new(text, self.target_syntax()), Vec::new());
        while !cursor.at_end() {
            match identifier_or_keyword(&mut cursor) {
                Some(name) => names.extend((!cursor.is_symbol(b'(')).then(|| name.into())),
                None => cursor.advance(),
            }
        }
        names
    }
}

/// MySQL and MariaDB keep comments in utf8mb3, and MySQL refuses one that does not fit.
pub(super) fn comment(literal: &str) -> SmolStr {
    literal.replace(|letter: char| letter.len_utf8() == 4, "?").into()
}
