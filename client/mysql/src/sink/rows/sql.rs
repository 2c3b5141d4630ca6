//! Values as SQL. A literal stands for exactly its value, and a condition holds for exactly that value.

use std::{borrow::Cow, fmt, io::Write};

use ddlgate_change::{Document, Edit, Operation, Value, json_string};
use ddlgate_sql::Dialect;

use crate::sink::{ApplyError, Cause, Result, TargetColumn, table::Class};

/// In a statement that is too large for a packet, a longer string is sent ahead in a user variable.
const LONG_STRING: usize = 1024;
/// A server compares a SET with a number as doubles, which are exact below this.
const EXACT_IN_A_DOUBLE: u64 = 1 << 53;

/// The text of a statement. It is bytes, because binary strings are not written in hex, which would double their size.
#[derive(Debug, Default)]
pub(super) struct Sql {
    pub text: Vec<u8>,
    /// The long strings that the text names as variables. With `None` every string is a literal.
    pub variables: Option<Vec<Vec<u8>>>,
    /// How many of the stored values are an ENUM's error value, which is none of its members.
    pub enum_errors: usize,
}

/// The name of the user variable that holds one of a statement's long strings.
pub(super) fn variable(index: usize) -> String {
    format!("@ddlgate_{index}")
}

impl Sql {
    pub fn push(&mut self, text: &str) -> &mut Self {
        self.text.extend_from_slice(text.as_bytes());
        self
    }

    fn print(&mut self, text: impl fmt::Display) -> &mut Self {
        // Writing to a vector cannot fail.
        let _ = write!(self.text, "{text}");
        self
    }

    /// Neither byte that is escaped can be part of a longer character in UTF-8, which is the session's character set.
    fn quote(&mut self, bytes: &[u8]) -> &mut Self {
        self.text.push(b'\'');
        let mut start = 0;
        for special in memchr::memchr2_iter(b'\'', b'\\', bytes) {
            self.text.extend_from_slice(&bytes[start..special]);
            self.text.push(b'\\');
            start = special;
        }
        self.text.extend_from_slice(&bytes[start..]);
        self.push("'")
    }

    fn is_sent_ahead(&self, bytes: &[u8]) -> bool {
        self.variables.is_some() && bytes.len() > LONG_STRING
    }

    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        if !self.is_sent_ahead(bytes) {
            return self.push("_binary").quote(bytes);
        }
        let variables = self.variables.get_or_insert_default();
        let name = variable(variables.len());
        variables.push(bytes.into());
        self.push(&name)
    }

    fn string(&mut self, text: &str) -> &mut Self {
        if self.is_sent_ahead(text.as_bytes()) { self.utf8(text.as_bytes()) } else { self.quote(text.as_bytes()) }
    }

    fn utf8(&mut self, bytes: &[u8]) -> &mut Self {
        self.push("CONVERT(").binary(bytes).push(" USING utf8mb4)")
    }

    /// Writes a value that is to be stored in a column.
    pub fn stored(&mut self, column: &TargetColumn, value: &Value) -> Result<()> {
        if let Value::Edits(edits) = value {
            self.edited(column, edits);
            return Ok(());
        }
        self.enum_errors += usize::from(is_enum_error(column, value));
        self.value(column, value)
    }

    /// Goes on with the assignments of an UPDATE that has no value for these columns. The server would set one with ON
    /// UPDATE CURRENT_TIMESTAMP by its own clock.
    pub fn keep_times<'c>(&mut self, columns: impl Iterator<Item = &'c TargetColumn>) {
        for column in columns.filter(|it| !it.is_generated && matches!(it.bare_type(), "timestamp" | "datetime")) {
            self.push(", ").push(&column.quoted_name).push(" = ").push(&column.quoted_name);
        }
    }

    fn value(&mut self, column: &TargetColumn, value: &Value) -> Result<()> {
        let unwritable = |what| Err(ApplyError::from(Cause::UnwritableValue { column: column.name.clone(), what }));
        match (value, column.class) {
            (Value::Null, _) => self.push("NULL"),
            (Value::Signed(number), _) => self.print(number),
            (Value::Unsigned(number), _) => self.print(number),
            // Widening is exact, so a search finds the stored FLOAT, and the largest one does not overflow.
            (Value::Float(number), _) => return self.value(column, &Value::Double((*number).into())),
            // With an exponent it is read as a double, and Rust prints the digits that give the same double again.
            (Value::Double(number), _) if number.is_finite() => self.print(format_args!("{number:e}")),
            (Value::Double(_), _) => return unwritable("not a finite number"),
            (Value::Decimal(digits), Class::Decimal) if is_decimal(digits) => self.push(digits),
            (Value::Decimal(text), _) => self.string(text),
            (Value::Text(text), Class::Geometry) => self.geometry(column.dialect, text),
            (Value::Text(text), Class::Vector) => match column.dialect {
                Dialect::MariaDb => self.push("VEC_FromText(").string(text).push(")"),
                Dialect::MySql => self.push("STRING_TO_VECTOR(").string(text).push(")"),
                Dialect::TiDb => self.string(text),
            },
            (Value::Json(text), Class::Json) => self.document(text),
            (Value::Document(document), Class::Json) => self.document(&Spaced(document).to_string()),
            (Value::Text(text) | Value::Json(text), _) => self.string(text),
            (Value::Document(document), _) => self.string(&Spaced(document).to_string()),
            (Value::Set(members), _) => self.string(&members.join(",")),
            (Value::Edits(_), _) => return unwritable("only an edit of a document"),
            (Value::Vector(numbers), _) if column.dialect == Dialect::TiDb => self.string(&format!("{numbers:?}")),
            (Value::Vector(numbers), _) => {
                self.binary(&numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<u8>>())
            }
            (Value::Binary(bytes), Class::Json) => self.utf8(bytes),
            // A binary log leaves out the padding, which counts in a comparison.
            (Value::Binary(bytes), Class::Padded(length)) if bytes.len() < length => {
                self.binary(&[bytes, &vec![0; length - bytes.len()][..]].concat())
            }
            (Value::Binary(bytes), _) => self.binary(bytes),
        };
        Ok(())
    }

    /// Writes a document for a column of the type JSON, in which each number keeps its digits.
    fn document(&mut self, text: &str) -> &mut Self {
        let decimals = super::decimals::in_document(text);
        if decimals.is_empty() {
            return self.string(text);
        }
        self.push("JSON_REPLACE(").string(text);
        for (path, digits) in decimals {
            self.push(", ").string(&path).push(", ").push(digits);
        }
        self.push(")")
    }

    /// Takes well-known text, which may follow `SRID=4326;`.
    fn geometry(&mut self, dialect: Dialect, text: &str) -> &mut Self {
        let parts = text.strip_prefix("SRID=").and_then(|rest| rest.split_once(';'));
        let (srid, shape) = parts.and_then(|(srid, shape)| Some((srid.parse().ok()?, shape))).unwrap_or((0_u32, text));
        if dialect == Dialect::MariaDb {
            // It gives NULL for a text that it cannot read. No column takes the string, so that row is refused.
            let shape = with_bare_points(shape);
            return self.push("IFNULL(ST_GeomFromText(").string(&shape).print(format_args!(", {srid}), _binary'?')"));
        }
        // The text has the coordinates in the order in which they are stored.
        let order = if dialect == Dialect::MySql { ", 'axis-order=long-lat'" } else { "" };
        self.push("ST_GeomFromText(").string(shape).print(format_args!(", {srid}{order})"))
    }

    /// Writes the expression that makes these edits to the document in a column.
    fn edited(&mut self, column: &TargetColumn, edits: &[Edit]) {
        for Edit { path, operation } in edits.iter().rev() {
            self.push(match operation {
                Operation::Replace(_) => "JSON_REPLACE(",
                Operation::Insert(_) if path.ends_with(']') => "JSON_ARRAY_INSERT(",
                Operation::Insert(_) => "JSON_INSERT(",
                Operation::Remove => "JSON_REMOVE(",
            });
        }
        self.push(&column.quoted_name);
        for Edit { path, operation } in edits {
            self.push(", ").string(path);
            if let Operation::Replace(part) | Operation::Insert(part) = operation {
                self.push(", JSON_EXTRACT(").document(&Spaced(part).to_string()).push(", '$')");
            }
            self.push(")");
        }
    }

    /// Writes a value that a column is compared with.
    pub fn operand(&mut self, column: &TargetColumn, value: &Value) -> Result<()> {
        match (value, column.class) {
            // As text, a long decimal would be compared as a double.
            (Value::Text(text), Class::Decimal) => {
                self.push("CAST(").string(text).print(format_args!(" AS DECIMAL({}))", column.size()));
                Ok(())
            }
            _ => self.value(column, value),
        }
    }

    /// Writes a condition that holds only if the column has this very value, whatever its collation. Where the column
    /// may have an index, the condition can use that.
    pub fn exact_match(&mut self, column: &TargetColumn, value: &Value) -> Result<()> {
        let name = &column.quoted_name;
        if *value == Value::Null || is_plain(column, value) {
            return self.push(name).push(" <=> ").operand(column, value);
        }
        let (before, after) = match (column.class, value) {
            (Class::Set, _) => return self.print(format_args!("CAST({name} AS UNSIGNED) = ")).value(column, value),
            // As documents, 1 and 1.0 are equal.
            (Class::Json, _) => ("CAST(CAST(", " AS JSON) AS BINARY)"),
            _ => ("CAST(", " AS BINARY)"),
        };
        // A variable's collation does not yield to the column's, as a literal's does.
        if column.class == Class::Text && !bytes_of(value).is_some_and(|bytes| self.is_sent_ahead(&bytes)) {
            self.push(name).push(" = ").value(column, value)?;
            self.push(" AND ");
        }
        match (column.class, value) {
            (Class::Text, value) if !matches!(value, Value::Binary(_)) => {
                self.print(format_args!("CAST(CONVERT({name} USING utf8mb4) AS BINARY) = "))
            }
            _ => self.print(format_args!("CAST({name} AS BINARY) = ")),
        };
        self.push(before).value(column, value)?;
        self.push(after);
        Ok(())
    }

    /// Writes a condition that holds if the column has an equal document, however that is spelled.
    pub fn document_match(&mut self, column: &TargetColumn, value: &Value) -> Result<()> {
        let name = &column.quoted_name;
        let (before, after) = match column.dialect {
            Dialect::MariaDb => (format!("JSON_EQUALS({name}, "), ")"),
            Dialect::MySql | Dialect::TiDb => (format!("CAST({name} AS JSON) = CAST("), " AS JSON)"),
        };
        self.push(&before).value(column, value)?;
        self.push(after);
        Ok(())
    }
}

/// MariaDB reads a MULTIPOINT only if its points have no parentheses of their own.
fn with_bare_points(shape: &str) -> String {
    const START: &str = "MULTIPOINT (";
    let mut parts = shape.split(START);
    let first = parts.next().unwrap_or_default().to_owned();
    parts.fold(first, |text, part| match part.split_once("))").filter(|_| part.starts_with('(')) {
        Some((points, rest)) => format!("{text}{START}{}){rest}", points.replace(['(', ')'], "")),
        None => format!("{text}{START}{part}"),
    })
}

/// Whether the server's own comparison with this value is exact.
pub(super) fn is_plain(column: &TargetColumn, value: &Value) -> bool {
    match (column.class, value) {
        (Class::Text | Class::Json | Class::Geometry, _) | (_, Value::Null) => false,
        (Class::Vector, _) => column.dialect == Dialect::TiDb,
        (Class::Set, Value::Unsigned(members)) => *members < EXACT_IN_A_DOUBLE,
        _ => true,
    }
}

/// Whether the value is a document whose spelling the source, its connector or the target may not keep.
pub(super) fn is_document(column: &TargetColumn, value: &Value) -> bool {
    matches!(value, Value::Document(_) | Value::Json(_)) || (column.class == Class::Json && *value != Value::Null)
}

pub(super) fn bytes_of<'a>(value: &'a Value) -> Option<Cow<'a, [u8]>> {
    match value {
        Value::Text(text) | Value::Json(text) => Some(text.as_bytes().into()),
        Value::Binary(bytes) => Some(Cow::Borrowed(bytes)),
        Value::Document(document) => Some(Spaced(document).to_string().into_bytes().into()),
        _ => None,
    }
}

pub(super) fn is_enum_error(column: &TargetColumn, value: &Value) -> bool {
    let has_empty_member = || ["('',", ",'',", ",'')", "('')"].iter().any(|text| column.type_name.contains(text));
    column.class == Class::Enum
        && match value {
            Value::Signed(0) | Value::Unsigned(0) => true,
            label => bytes_of(label).is_some_and(|label| label.is_empty()) && !has_empty_member(),
        }
}

fn is_decimal(text: &str) -> bool {
    let digits = text.strip_prefix('-').unwrap_or(text);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    [whole, fraction].iter().all(|part| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit()))
}

/// A document with the spaces that MySQL prints, so that a text column gets what a SELECT on the source gives.
struct Spaced<'a>(&'a Document);

impl fmt::Display for Spaced<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index: usize| if index > 0 { ", " } else { "" };
        match self.0 {
            Document::Scalar(text) => f.write_str(text),
            Document::Array(items) => {
                f.write_str("[")?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{}", comma(index), Spaced(item)))?;
                f.write_str("]")
            }
            Document::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}: {}", comma(index), json_string(key), Spaced(value))?;
                }
                f.write_str("}")
            }
        }
    }
}
