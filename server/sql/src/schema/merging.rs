//! Which types can share one column of a merged table, and which changes of a type keep each value.

use super::types::Family;
use super::widening::{keeps_every_value, widens};
use super::{Collation, Column, DataType, Generation};
use crate::Dialect;
use crate::expressions::{Likeness, compare};

const INTEGERS: [&str; 5] = ["tinyint", "smallint", "mediumint", "int", "bigint"];
const SIZES: [&str; 4] = ["tiny", "", "medium", "long"];
const MOST_DIGITS: u32 = 65;
const MOST_SET_MEMBERS: usize = 64;
/// A writer knows how to put the text of these character sets into a column of utf8mb4.
const WITHIN_UTF8MB4: [&str; 3] = ["ascii", "latin1", "utf8mb3"];

/// The part of a column's definition that says which values it takes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnType {
    pub data_type: DataType,
    pub collation: Collation,
    pub json: bool,
}

impl std::fmt::Display for ColumnType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (self.json, self.collation.charset.as_str()) {
            (true, _) => f.write_str("json"),
            (_, "") => write!(f, "{}", self.data_type),
            (_, charset) => write!(f, "{} in {charset}", self.data_type),
        }
    }
}

impl ColumnType {
    pub fn of(column: &Column) -> Self {
        Self { data_type: column.data_type.clone(), collation: column.collation.clone(), json: column.json }
    }

    /// The column with this type in the place of its own.
    pub fn given_to(self, column: Column) -> Column {
        Column { data_type: self.data_type, collation: self.collation, json: self.json, ..column }
    }

    fn family(&self) -> Family {
        self.data_type.family()
    }

    /// Without what only says how a value is shown or stored, in which MySQL and MariaDB differ.
    fn bare(&self) -> DataType {
        let has_width = matches!(self.family(), Family::Integer { .. })
            || self.family() == Family::Year && self.data_type.length != Some(2);
        let length = self.data_type.length.filter(|_| !has_width);
        DataType { length, zerofill: false, compressed: false, ..self.data_type.clone() }
    }

    /// Whether a column of this type takes each value of the other as it is.
    pub fn holds(&self, other: &Self) -> bool {
        let (wide, narrow) = (self.collation.charset.as_str(), other.collation.charset.as_str());
        let has_its_text = wide == narrow || wide == "utf8mb4" && (WITHIN_UTF8MB4.contains(&narrow) || other.json);
        // A BINARY is padded to its length, and a TIMESTAMP becomes a DATETIME by the session's time zone.
        let is_bound = other.data_type.name == "binary" && self.bare() != other.bare()
            || other.family() == Family::Timestamp && self.family() != Family::Timestamp;
        has_its_text && !is_bound && (other.json || !self.json) && widens((&other.bare(), narrow), (&self.bare(), wide))
    }

    /// Whether the two take the same values.
    pub fn is_like(&self, other: &Self) -> bool {
        self.holds(other) && other.holds(self)
    }

    /// The narrowest type that holds both, if there is one of their kind.
    pub fn common(&self, other: &Self) -> Option<Self> {
        let collation = match (&self.collation, &other.collation) {
            (own, other) if own.charset == other.charset || own.charset == "utf8mb4" => own.clone(),
            (_, other) if other.charset == "utf8mb4" => other.clone(),
            _ => Collation { charset: "utf8mb4".into(), name: "utf8mb4_bin".into() },
        };
        let made = self.wider_types(other).into_iter();
        let made = made.map(|data_type| Self { data_type, collation: collation.clone(), json: false });
        [self.clone(), other.clone()].into_iter().chain(made).find(|it| it.holds(self) && it.holds(other))
    }

    /// The candidates for [`Self::common`], the narrowest first.
    fn wider_types(&self, other: &Self) -> Vec<DataType> {
        let (own, others) = (&self.data_type, &other.data_type);
        let named = |name: &str, length| DataType { name: name.into(), length, ..DataType::default() };
        let strings = |varying: &str, large: &str| {
            let larger = SIZES.iter().map(|size| named(&format!("{size}{large}"), None));
            own.length.max(others.length).map(|most| named(varying, Some(most))).into_iter().chain(larger).collect()
        };
        match (self.family(), other.family()) {
            (Family::Integer { .. } | Family::Decimal, Family::Integer { .. } | Family::Decimal) => {
                let scale = own.scale.max(others.scale).unwrap_or(0);
                let decimal = |digits| DataType { scale: Some(scale), ..named("decimal", Some(digits)) };
                INTEGERS.iter().map(|name| named(name, None)).chain((scale.max(1)..=MOST_DIGITS).map(decimal)).collect()
            }
            (Family::Float | Family::Double, Family::Float | Family::Double) => vec![named("double", None)],
            (Family::Text, Family::Text) => strings("varchar", "text"),
            (Family::Binary, Family::Binary) => strings("varbinary", "blob"),
            (Family::Enum, Family::Enum) | (Family::Set, Family::Set) => {
                let further = others.labels.iter().filter(|label| !own.labels.contains(label));
                let labels: Vec<_> = own.labels.iter().chain(further).cloned().collect();
                let fits = self.family() == Family::Enum || labels.len() <= MOST_SET_MEMBERS;
                Vec::from_iter(fits.then(|| DataType { labels, ..own.clone() }))
            }
            (Family::Geometry, Family::Geometry) => vec![named("geometry", None)],
            _ => Vec::new(),
        }
    }

    /// As [`Self::common`], but an integer or a date may also be kept as its text.
    pub fn common_or_text(&self, other: &Self) -> Option<Self> {
        let as_text = |plain: &Self, text: &Self| {
            let data_type = DataType { name: "varchar".into(), length: plain.text_length(), ..DataType::default() };
            plain.prints_into(text).then(|| text.common(&Self { data_type, ..text.clone() })).flatten()
        };
        self.common(other).or_else(|| as_text(self, other)).or_else(|| as_text(other, self))
    }

    /// The most characters of a value, for the types that every server prints alike.
    fn text_length(&self) -> Option<u32> {
        match self.family() {
            Family::Integer { bytes } if !self.data_type.zerofill => Some(if bytes <= 4 { 11 } else { 20 }),
            Family::Date => Some(10),
            _ => None,
        }
    }

    /// Whether the other type is text, in which each value of this one is what a SELECT prints.
    pub fn prints_into(&self, other: &Self) -> bool {
        self.text_length().is_some() && other.family() == Family::Text && !other.json
    }

    /// Whether a change to the new type leaves each value equal. A strict server refuses a statement that would cut one,
    /// but it rounds all the same.
    pub fn keeps_values(&self, new: &Self, is_strict: bool) -> bool {
        let (old_type, new_type) = (&self.data_type, &new.data_type);
        let cuts_nothing = match (self.family(), new.family()) {
            (Family::Integer { .. }, Family::Integer { .. } | Family::Decimal) => true,
            (Family::Decimal, Family::Decimal) => new_type.scale >= old_type.scale,
            (Family::Text, Family::Text) => new_type.name != "char" || old_type.name == "char",
            (Family::Binary, Family::Binary) => old_type.name != "binary" && new_type.name != "binary",
            (Family::Enum, Family::Enum) | (Family::Set, Family::Set) | (Family::Bit, Family::Bit) => true,
            _ => false,
        };
        new.holds(self) || is_strict && cuts_nothing && self.common(new).is_some()
    }

    /// Whether values of this type that are kept in a `stored` column convert to the new type as they do themselves.
    pub fn converts_from(&self, stored: &Self, new: &Self) -> bool {
        let is_printed = |it: &Self| matches!(it.family(), Family::Text | Family::Binary | Family::Enum | Family::Set);
        let charsets = (self.collation.charset.as_str(), stored.collation.charset.as_str());
        let prints_alike = keeps_every_value((&self.bare(), charsets.0), (&stored.bare(), charsets.1), false);
        // A time of day that becomes a date takes that of the statement.
        let needs_clock = self.family() == Family::Time && new.family() != Family::Time && !is_printed(new);
        !needs_clock && (prints_alike || self.prints_into(stored) || !is_printed(self) && !is_printed(new))
    }

    /// Whether a value that is written so reads the same after a conversion to this type.
    pub fn keeps_literal(&self, text: &str) -> bool {
        let is_small_number = text.parse::<u8>().is_ok_and(|number| number < 100 && number.to_string() == text);
        let has_room = self.family() == Family::Text && self.data_type.length.is_none_or(|length| length >= 2);
        is_small_number && (has_room || matches!(self.family(), Family::Integer { .. }))
    }

    /// Whether an index takes only a prefix of it.
    pub fn needs_prefix(&self) -> bool {
        self.data_type.capacity().is_some() || self.family() == Family::Json
    }
}

/// Whether two columns are both plain, or both computed by the same expression, however that is spelled.
pub fn are_computed_alike(one: &Column, other: &Column) -> bool {
    match (&one.generation, &other.generation) {
        (Some(Generation::Stored(one)), Some(Generation::Stored(other)))
        | (Some(Generation::Virtual(one)), Some(Generation::Virtual(other))) => {
            one == other || compare(one, other, Dialect::MySql, |_| true) == Likeness::Same
        }
        (one, other) => one == other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> ColumnType {
        let (text, charset) = text.split_once(" in ").unwrap_or((text, ""));
        let (name, rest) = text.trim_end_matches(" unsigned").split_once('(').unwrap_or((text, ""));
        let items = Vec::from_iter(rest.trim_end_matches(')').split(',').filter(|item| !item.is_empty()));
        let number = |place: usize| items.get(place).and_then(|item| item.parse().ok());
        let data_type = DataType {
            name: name.trim_end_matches(" unsigned").into(),
            length: number(0),
            scale: number(1),
            unsigned: text.ends_with(" unsigned"),
            labels: items
                .iter()
                .filter_map(|item| item.strip_prefix('\'')?.strip_suffix('\''))
                .map(Into::into)
                .collect(),
            ..DataType::default()
        };
        ColumnType { data_type, collation: Collation { charset: charset.into(), name: "".into() }, json: false }
    }

    #[test]
    fn two_types_share_the_narrowest_that_holds_both() {
        for (one, other, common) in [
            ("int", "bigint", "bigint"),
            ("int", "int unsigned", "bigint"),
            ("bigint", "bigint unsigned", "decimal(20,0)"),
            ("decimal(10,2)", "decimal(6,4)", "decimal(12,4)"),
            ("int", "decimal(5,2)", "decimal(12,2)"),
            ("date", "datetime(3)", "datetime(3)"),
            ("varchar(30) in latin1", "varchar(10) in utf8mb4", "varchar(30) in utf8mb4"),
            ("text in latin1", "varchar(10) in utf8mb4", "mediumtext in utf8mb4"),
            ("enum('a','b') in latin1", "enum('c','a') in latin1", "enum('a','b','c') in latin1"),
            ("int", "varchar(30) in latin1", ""),
            ("timestamp", "datetime", ""),
            ("binary(4)", "binary(8)", ""),
            ("varchar(5) in gbk", "varchar(5) in utf8mb4", ""),
        ] {
            let found = parse(one).common(&parse(other)).map(|it| it.to_string());
            assert_eq!(found.unwrap_or_default(), common, "{one} and {other}");
        }
        let as_text = parse("int").common_or_text(&parse("varchar(5) in latin1"));
        assert_eq!(as_text, Some(parse("varchar(11) in latin1")));
    }

    #[test]
    fn a_strict_server_keeps_values_unless_it_rounds_them() {
        for (old, new, if_strict, if_lax) in [
            ("int", "bigint", true, true),
            ("bigint", "int", true, false),
            ("varchar(9) in latin1", "varchar(3) in latin1", true, false),
            ("varchar(9) in latin1", "char(9) in latin1", false, false),
            ("decimal(9,4)", "decimal(9,2)", false, false),
            ("datetime(6)", "datetime", false, false),
            ("double", "float", false, false),
        ] {
            let keeps = [true, false].map(|is_strict| parse(old).keeps_values(&parse(new), is_strict));
            assert_eq!(keeps, [if_strict, if_lax], "{old} to {new}");
        }
    }
}
