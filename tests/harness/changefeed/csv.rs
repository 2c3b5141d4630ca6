use base64::{Engine, prelude::BASE64_STANDARD};

use super::{Change, Row, Shape, Value, value::go_float};

#[derive(Debug, Clone)]
pub struct Csv {
    pub delimiter: &'static str,
    pub quote: &'static str,
    pub null: &'static str,
    pub hex: bool,
    pub old_values: bool,
    pub header: bool,
}

impl Default for Csv {
    fn default() -> Self {
        Self { delimiter: ",", quote: "\"", null: "\\N", hex: false, old_values: false, header: false }
    }
}

impl Csv {
    pub(super) fn header_line(&self, shape: &Shape, commit_ts: bool) -> String {
        let mut meta = vec!["operation", "table", "schema"];
        meta.extend(commit_ts.then_some("commit-ts"));
        meta.extend(self.old_values.then_some("is-update"));
        let meta = meta.iter().map(|name| format!("ticdc-meta${name}"));
        meta.chain(shape.stored().map(|column| column.name.clone())).collect::<Vec<_>>().join(self.delimiter)
    }

    pub(super) fn lines(&self, shape: &Shape, commit_ts: Option<u64>, change: &Change) -> Vec<String> {
        let line = |operation: &str, row: &Row| {
            let mut fields = vec![self.text(operation), self.text(&shape.table), self.text(&shape.database)];
            fields.extend(commit_ts.map(|ts| ts.to_string()));
            fields.extend(self.old_values.then(|| matches!(change, Change::Update(..)).to_string()));
            fields.extend(row.iter().map(|value| self.field(value)));
            fields.join(self.delimiter)
        };
        match change {
            Change::Insert(row) => vec![line("I", row)],
            Change::Delete(row) => vec![line("D", row)],
            Change::Update(old, new) if self.old_values => vec![line("D", old), line("I", new)],
            Change::Update(_, new) => vec![line("U", new)],
        }
    }

    fn field(&self, value: &Value) -> String {
        match value {
            Value::Null => self.null.into(),
            Value::Integer(number) => number.to_string(),
            Value::Float(float) => go_float(float),
            Value::Text(text) | Value::Members(text, _) => self.text(text),
            Value::Bytes(bytes) if self.hex => self.text(&hex::encode(bytes)),
            Value::Bytes(bytes) => self.text(&BASE64_STANDARD.encode(bytes)),
        }
    }

    fn text(&self, text: &str) -> String {
        let quote = self.quote;
        if !quote.is_empty() {
            return format!("{quote}{}{quote}", text.replace(quote, &quote.repeat(2)));
        }
        let escaped_delimiter: String = self.delimiter.chars().flat_map(|c| ['\\', c]).collect();
        text.replace('\\', r"\\").replace('\r', r"\r").replace('\n', r"\n").replace(self.delimiter, &escaped_delimiter)
    }
}
