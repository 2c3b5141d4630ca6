//! Whether an expression as somebody wrote it is the one that a server prints.
//!
//! A server adds and drops parentheses, quotes names, and replaces some functions and operators by others. So both
//! sides are brought into one form. If they then differ, that proves something only where no side has a construct which
//! a server may have rewritten.

use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::definition::string;
use crate::parser::names::identifier_or_keyword;
use crate::session::Syntax;
use crate::{Dialect, Session, fold_case};

/// A longer expression is the same only if its text is.
const MOST_BYTES: usize = 16 << 10;

/// The operators between two operands, each with the spelling that counts and its precedence. A longer one comes first.
#[rustfmt::skip]
const OPERATORS: &[(&str, &str, u8)] = &[
    ("OR", "or", 1), ("XOR", "xor", 2), ("AND", "and", AND), ("&&", "and", AND),
    ("NOT BETWEEN", "not between", 5), ("BETWEEN", "between", 5), ("NOT IN", "not in", 6), ("IN", "in", 6),
    ("IS NOT", "is not", 6), ("IS", "is", 6), ("LIKE", "like", 6),
    ("<=>", "<=>", 6), ("<<", "<<", 9), (">>", ">>", 9), ("<=", "<=", 6), (">=", ">=", 6), ("<>", "<>", 6),
    ("!=", "<>", 6), ("=", "=", 6), ("<", "<", 6), (">", ">", 6), ("||", "||", 1), ("|", "|", 7), ("&", "&", 8),
    ("->>", "->>", 14), ("->", "->", 14), ("+", "+", 10), ("-", "-", 10),
    ("*", "*", 11), ("/", "/", 11), ("DIV", "div", 11), ("%", "%", 11), ("MOD", "%", 11), ("^", "^", 12),
];
const AND: u8 = 3;
const BETWEEN: u8 = 5;
const SIGN: u8 = 13;

/// Functions that one server or another prints under a second name.
#[rustfmt::skip]
const SYNONYMS: &[(&str, &str)] = &[
    ("lcase", "lower"), ("ucase", "upper"), ("octet_length", "length"), ("character_length", "char_length"),
    ("substring", "substr"), ("mid", "substr"), ("ceil", "ceiling"), ("power", "pow"), ("day", "dayofmonth"),
    ("sha", "sha1"),
];

/// Functions that every server prints as they were written, but for [`SYNONYMS`].
#[rustfmt::skip]
const PLAIN_FUNCTIONS: &[&str] = &[
    "abs", "ceiling", "char_length", "coalesce", "concat", "concat_ws", "crc32", "dayofmonth", "floor", "greatest", "hex",
    "ifnull", "json_extract", "json_length", "json_unquote", "json_valid", "least", "left", "length", "lower", "md5",
    "month", "pow", "replace", "reverse", "right", "sha1", "sha2", "sqrt", "substr", "to_days", "unix_timestamp", "upper",
    "year",
];

/// How two expressions relate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Likeness {
    Same,
    /// A server may or may not have made the one of the other.
    Unsure,
    /// They differ only in the columns that they read.
    OtherColumns,
    Different,
}

/// `is_column` says whether the table has a column of a name, which it is given in lower case.
pub fn compare(written: &str, shown: &str, dialect: Dialect, is_column: impl Fn(&str) -> bool) -> Likeness {
    if written == shown {
        return Likeness::Same;
    }
    let syntax = Syntax::of(&Session { dialect, database: "", sql_mode: "" });
    let read = |text: &str, shows_names| {
        let reader = Reader { is_column: &is_column, shows_names, is_plain: true, groups: vec![Group::default()] };
        (text.len() <= MOST_BYTES).then(|| reader.read(Cursor::new(text, syntax)))?
    };
    let forms = |shows_names| read(written, shows_names).zip(read(shown, shows_names));
    match forms(true) {
        Some(((ours, _), (theirs, _))) if ours == theirs => Likeness::Same,
        Some(((_, true), (_, true))) if forms(false).is_some_and(|(ours, theirs)| ours == theirs) => {
            Likeness::OtherColumns
        }
        Some(((_, true), (_, true))) => Likeness::Different,
        _ => Likeness::Unsure,
    }
}

/// A part of an expression in the common form, with its outermost operator.
#[derive(Default)]
struct Term {
    text: String,
    operator: &'static str,
}

/// What stands within one pair of parentheses, as far as it has been read.
#[derive(Default)]
struct Group {
    /// The function whose arguments these are.
    function: String,
    /// What came before each comma.
    items: Vec<String>,
    terms: Vec<Term>,
    /// Those that await their right side, each with its precedence.
    operators: Vec<(&'static str, u8)>,
    follows_a_term: bool,
    /// The next AND belongs to a BETWEEN.
    awaits_bound: bool,
}

/// The shunting-yard algorithm, which needs no recursion.
struct Reader<'a, F> {
    is_column: &'a F,
    /// If not, all columns look alike.
    shows_names: bool,
    is_plain: bool,
    groups: Vec<Group>,
}

impl<F: Fn(&str) -> bool> Reader<'_, F> {
    /// The common form, and whether no server rewrites anything in it. `None` if it is no expression.
    fn read(mut self, mut cursor: Cursor) -> Option<(String, bool)> {
        while !cursor.at_end() {
            let group = self.groups.last_mut()?;
            if let Some((spelling, precedence)) = group.follows_a_term.then(|| operator(&mut cursor)).flatten() {
                self.is_plain &= spelling != "||";
                group.push_operator(spelling, precedence)?;
            } else if cursor.eat_symbol(b'-') {
                group.operators.push(("-", SIGN));
            } else if cursor.eat_symbol(b',') {
                let item = group.finish_item()?;
                group.items.push(item.text);
            } else if cursor.eat_symbol(b'(') {
                self.groups.push(Group::default());
            } else if cursor.eat_symbol(b')') {
                self.close()?;
            } else if !cursor.eat_symbol(b'+') {
                self.operand(&mut cursor)?;
            }
        }
        let mut whole = self.groups.pop().filter(|_| self.groups.is_empty())?;
        let last = whole.finish_item()?;
        whole.items.push(last.text);
        let text = whole.items.join(",");
        // MySQL spells out the comparison where a number stands for a truth.
        let is_plain = self.is_plain && !text.contains("(0 <> ");
        Some((text, is_plain))
    }

    fn close(&mut self) -> Option<()> {
        let mut group = self.groups.pop()?;
        let mut term = if group.terms.is_empty() { Term::default() } else { group.finish_item()? };
        let is_in_list = self.groups.last()?.operators.last().is_some_and(|(name, _)| name.ends_with("in"));
        // A list of one becomes a comparison.
        self.is_plain &= !(is_in_list && group.items.is_empty());
        if !group.function.is_empty() || !group.items.is_empty() {
            group.items.push(term.text);
            term = Term { text: format!("{}[{}]", group.function, group.items.join(",")), operator: "" };
        }
        self.push(term)
    }

    fn operand(&mut self, cursor: &mut Cursor) -> Option<()> {
        let (kind, text) = (cursor.kind()?, cursor.text());
        if kind == Kind::Word && text.starts_with('_') && cursor.ahead().kind() == Some(Kind::String) {
            cursor.advance();
            return Some(());
        }
        let text = if let Some(name) = identifier_or_keyword(cursor).map(|name| fold_case(&name)) {
            if cursor.eat_symbol(b'(') {
                let function = SYNONYMS.iter().find(|(other, _)| *other == name).map_or(&*name, |(_, own)| own).into();
                let group = Group { function, ..Group::default() };
                self.is_plain &= PLAIN_FUNCTIONS.contains(&group.function.as_str());
                self.groups.push(group);
                return Some(());
            }
            match (kind == Kind::Word, name.as_str()) {
                (true, "null") => "null".into(),
                (true, "true") => "1".into(),
                (true, "false") => "0".into(),
                (true, "maxvalue") => name,
                _ if (self.is_column)(&name) => format!("`{}`", if self.shows_names { &name } else { "" }),
                _ => self.not_plain(name),
            }
        } else if let Some(value) = text.starts_with('\'').then(|| cursor.attempt(string)).flatten() {
            // Escapes depend on the session's mode, and other characters on its character set.
            self.is_plain &= value.is_ascii() && !text.contains('\\');
            format!("{value:?}")
        } else {
            cursor.advance();
            let is_decimal = text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
            if kind == Kind::Number && is_decimal { decimal(text) } else { self.not_plain(text.to_ascii_lowercase()) }
        };
        self.push(Term { text, operator: "" })
    }

    fn not_plain(&mut self, text: String) -> String {
        self.is_plain = false;
        text
    }

    /// Words that follow each other, as in a CASE, are kept in their order.
    fn push(&mut self, term: Term) -> Option<()> {
        let group = self.groups.last_mut()?;
        if group.follows_a_term {
            self.is_plain = false;
            group.push_operator("", 0)?;
        }
        group.terms.push(term);
        group.follows_a_term = true;
        Some(())
    }
}

impl Group {
    fn push_operator(&mut self, mut spelling: &'static str, mut precedence: u8) -> Option<()> {
        if precedence == AND && std::mem::take(&mut self.awaits_bound) {
            (spelling, precedence) = ("to", BETWEEN);
        }
        self.awaits_bound |= spelling.ends_with("between");
        self.reduce(precedence)?;
        self.operators.push((spelling, precedence));
        self.follows_a_term = false;
        Some(())
    }

    /// Applies the waiting operators that bind at least so tightly.
    fn reduce(&mut self, least: u8) -> Option<()> {
        while let Some((operator, precedence)) = self.operators.pop_if(|(_, precedence)| *precedence >= least) {
            let right = self.terms.pop()?;
            let left = if precedence == SIGN { Term::default() } else { self.terms.pop()? };
            // A server makes one list of a chain of ANDs, or of ORs.
            let side = |term: Term| match term.operator == operator && ["and", "or"].contains(&operator) {
                true => term.text[1..term.text.len() - 1].to_owned(),
                false => term.text,
            };
            self.terms.push(match operator {
                "->" => Term { text: format!("json_extract[{},{}]", left.text, right.text), operator: "" },
                "->>" => {
                    Term { text: format!("json_unquote[json_extract[{},{}]]", left.text, right.text), operator: "" }
                }
                _ => Term { text: format!("({} {operator} {})", side(left), side(right)), operator },
            });
        }
        Some(())
    }

    fn finish_item(&mut self) -> Option<Term> {
        self.reduce(0)?;
        self.follows_a_term = false;
        self.terms.pop().filter(|_| self.terms.is_empty())
    }
}

fn operator(cursor: &mut Cursor) -> Option<(&'static str, u8)> {
    let found =
        OPERATORS.iter().find(|(written, ..)| match written.starts_with(|letter: char| letter.is_alphabetic()) {
            true => cursor.eat_words(written),
            false => {
                cursor.attempt(|cursor| written.bytes().try_for_each(|symbol| cursor.expect_symbol(symbol))).is_some()
            }
        });
    found.map(|&(_, spelling, precedence)| (spelling, precedence))
}

/// Without the zeros that change nothing.
fn decimal(text: &str) -> String {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
    format!("{}{}{fraction}", if whole.is_empty() { "0" } else { whole }, if fraction.is_empty() { "" } else { "." })
}

#[cfg(test)]
mod tests {
    use super::{Likeness::*, *};

    #[test]
    fn only_what_no_server_rewrites_is_a_difference() {
        for (written, shown, expected) in [
            ("a+b*2 != .50", "((`a` + (`b` * 2)) <> 0.5)", Same),
            ("a > -1 AND (b < 5 && b IS NOT NULL)", "((`a` > -(1)) and (`b` < 5) and (`b` is not null))", Same),
            ("a > 0 AND b BETWEEN 1 AND 2", "((`a` > 0) and (`b` between 1 and 2))", Same),
            ("LOWER(a) IN ('x', 'it''s')", "(lcase(`a`) in (_utf8mb4'x',_utf8mb4'it\\'s'))", Same),
            ("a->>'$.x'", "json_unquote(json_extract(`a`,_latin1'$.x'))", Same),
            ("CASE WHEN a THEN 1 ELSE 2 END", "(case when `a` then 1 else 2 end)", Same),
            ("a > 0", "`a` >= 0", Different),
            ("a + 1", "`a` + 2", Different),
            ("(a + b) * 2", "`a` + `b` * 2", Different),
            ("(a = 1 OR b = 1) AND a < b", "`a` = 1 or `b` = 1 and `a` < `b`", Different),
            ("a IN ('x', 'y')", "`a` in ('x','Y')", Different),
            ("UPPER(a)", "lcase(`a`)", Different),
            ("a + 1", "`b` + 1", OtherColumns),
            ("NOT (a > 0)", "`a` <= 0", Unsure),
            ("a IN (1)", "`a` = 1", Unsure),
            ("a AND b", "((0 <> `a`) and (0 <> `b`))", Unsure),
            ("DATE(a)", "cast(`a` as date)", Unsure),
            ("gone + 1", "`a` + 1", Unsure),
            ("a + ", "`a`))", Unsure),
        ] {
            let likeness = compare(written, shown, Dialect::MySql, |name| ["a", "b"].contains(&name));
            assert_eq!(likeness, expected, "{written}");
        }
    }
}
