//! The settings under which the server may have parsed a statement.
//!
//! As a rule they are the session's. But MariaDB logs `SET STATEMENT sql_mode = … FOR` with the mode that it sets,
//! while it has parsed the text by the session's own. That could have been any.

use super::names;
use crate::cursor::Cursor;
use crate::session::Syntax;
use crate::{Dialect, Session};

/// How to turn over a setting, and the pieces of text without one of which it has no effect.
type Setting = (fn(&mut Syntax) -> &mut bool, &'static [&'static str]);

const SETTINGS: [Setting; 6] = [
    (|syntax| &mut syntax.ansi_quotes, &["\""]),
    (|syntax| &mut syntax.backslash_escapes, &["\\"]),
    (|syntax| &mut syntax.bracket_quotes, &["["]),
    (|syntax| &mut syntax.real_as_float, &["real"]),
    (|syntax| &mut syntax.maxdb_types, &["timestamp"]),
    (|syntax| &mut syntax.pl_sql, &["date", "lob", "number", "varchar2", "raw", "val", ";"]),
];

/// Those that can matter to this text. The session's own comes first.
pub(crate) fn syntaxes(sql: &str, session: &Session) -> Vec<Syntax> {
    let mut all = vec![Syntax::of(session)];
    if session.dialect == Dialect::MariaDb && sets_sql_mode(Cursor::new(sql, all[0])) {
        let text = sql.to_ascii_lowercase();
        for (setting, _) in SETTINGS.iter().filter(|(_, signs)| signs.iter().any(|sign| text.contains(sign))) {
            for mut syntax in all.clone() {
                *setting(&mut syntax) ^= true;
                all.push(syntax);
            }
        }
    }
    all
}

fn sets_sql_mode(mut cursor: Cursor) -> bool {
    while cursor.eat_symbol(b';') {}
    while cursor.eat_phrase(&["SET", "STATEMENT"]) {
        let mut settings = cursor.take_until(|cursor| cursor.is("FOR"));
        while !settings.at_end() {
            let name = names::identifier_or_keyword(&mut settings.clone());
            if name.as_deref().unwrap_or(settings.text().trim_matches('"')).eq_ignore_ascii_case("sql_mode") {
                return true;
            }
            settings.take_until(|cursor| cursor.is_symbol(b','));
            settings.advance();
        }
        cursor.advance();
    }
    false
}
