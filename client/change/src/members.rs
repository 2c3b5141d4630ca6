//! A row as a JSON object, whose values are left as text until their columns are known.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use crate::{
    Image, Value, excerpt, same_name,
    schema::{Column, TableSchema},
};

/// The members of a JSON object in their order. Each has the text of its value, unless `V` says how to read that.
#[derive(Debug, Hash)]
pub struct Members<'a, V = &'a RawValue>(pub Vec<(JsonText<'a>, V)>);

/// A JSON string, which is copied only if it has an escape.
#[derive(Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JsonText<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl<V> Default for Members<'_, V> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'a> Members<'a> {
    /// `None` if the text is no JSON object.
    pub fn parse(json: &'a str) -> Option<Self> {
        serde_json::from_str(json).ok()
    }

    /// Each name with its value.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(JsonText(name), value)| (&**name, value.get()))
    }

    /// An image with an entry for each of the schema's columns, and then for its hidden ones. `read` is given a column,
    /// the member's name and its value. It fails with a phrase if the schema lacks one of the names.
    pub fn by_column(
        &self,
        TableSchema { columns, hidden_columns, .. }: &TableSchema,
        mut read: impl FnMut(&Column, &str, &'a str) -> Result<Value<'a>, String>,
    ) -> Result<Image<'a>, String> {
        let mut image = vec![None; columns.len() + hidden_columns.len()];
        for (place, (name, json)) in self.iter().enumerate() {
            let in_place = columns.get(place).is_some_and(|column| column.name == name).then_some(place);
            let index = in_place.or_else(|| columns.iter().position(|column| same_name(&column.name, name)));
            let lacks =
                || format!("a row has the column {}, which the table does not have there", excerpt(name.as_ref()));
            let index = index.ok_or_else(lacks)?;
            image[index] = Some(read(&columns[index], name, json)?);
        }
        Ok(image)
    }
}

impl<'de: 'a, 'a, V: Deserialize<'de>> Deserialize<'de> for Members<'a, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<V>(PhantomData<V>);
        impl<'de, V: Deserialize<'de>> de::Visitor<'de> for Visitor<V> {
            type Value = Members<'de, V>;

            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a row")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut members = Vec::with_capacity(16);
                while let Some(member) = map.next_entry()? {
                    members.push(member);
                }
                Ok(Members(members))
            }
        }
        deserializer.deserialize_map(Visitor(PhantomData))
    }
}
