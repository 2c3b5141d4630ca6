//! MySQL's JSON values, and the edits that it may log in their place. Both print as JSON.

use std::fmt;

/// A JSON value whose numbers keep their digits.
#[derive(Debug, Clone, PartialEq)]
pub enum Document {
    /// A string, a number, a boolean or null, as JSON text.
    Scalar(String),
    /// An array's items.
    Array(Vec<Document>),
    /// An object's members. Shorter keys come first, and those of one length by their bytes.
    Object(Vec<(String, Document)>),
}

/// One change to a part of a document.
#[derive(Debug, Clone, PartialEq)]
pub struct Edit {
    /// The part, such as `$.a."b c"[2]`.
    pub path: String,
    /// What is done to it.
    pub operation: Operation,
}

/// What an [`Edit`] does.
#[derive(Debug, Clone, PartialEq)]
pub enum Operation {
    /// It puts this in the part's place.
    Replace(Document),
    /// It adds this there.
    Insert(Document),
    /// It takes the part away.
    Remove,
}

/// Text as a JSON string.
pub fn json_string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

impl fmt::Display for Document {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let comma = |index: usize| if index > 0 { "," } else { "" };
        match self {
            Self::Scalar(text) => f.write_str(text),
            Self::Array(items) => {
                f.write_str("[")?;
                items.iter().enumerate().try_for_each(|(index, item)| write!(f, "{}{item}", comma(index)))?;
                f.write_str("]")
            }
            Self::Object(members) => {
                f.write_str("{")?;
                for (index, (key, value)) in members.iter().enumerate() {
                    write!(f, "{}{}:{value}", comma(index), json_string(key))?;
                }
                f.write_str("}")
            }
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let path = json_string(&self.path);
        match &self.operation {
            Operation::Replace(value) => write!(f, r#"{{"op":"replace","path":{path},"value":{value}}}"#),
            Operation::Insert(value) => write!(f, r#"{{"op":"insert","path":{path},"value":{value}}}"#),
            Operation::Remove => write!(f, r#"{{"op":"remove","path":{path}}}"#),
        }
    }
}
