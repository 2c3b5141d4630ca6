//! Draws statements from `grammar.txt`, with names that fit the tables of the moment.

use std::collections::HashMap;

use ddlgate_client::{Table, proto::TableSchema};
use fastrand::Rng;

#[rustfmt::skip]
const COLUMN_NAMES: &[&str] = &[
    "a", "b", "c", "d", "f", "g", "h", "i", "j", "k", "A", "B", "Ç", "名前", "1st", "$x", "a`b", "two words", "date",
    "comment", "period", "first", "key", "DB_ROW_HASH_1", "b_2",
];
/// The first is the session's.
pub const DATABASES: [&str; 2] = ["differential_a", "differential_b"];
const TABLE_NAMES: &[&str] = &["t1", "t2", "t3", "T1"];

/// By name, the alternatives of each rule with their weights.
pub struct Grammar(HashMap<String, Vec<(u32, String)>>);

impl Grammar {
    /// A rule called `name@dialect` takes the place of `name` in that dialect.
    pub fn parse(text: &str, dialect: &str) -> Self {
        let (mut rules, mut name) = (HashMap::<_, Vec<_>>::new(), "");
        for line in text.lines().filter(|line| !line.is_empty() && !line.starts_with("//")) {
            match line.strip_prefix("  ").map(|line| line.split_once(' ').unwrap_or((line, ""))) {
                Some((weight, text)) => {
                    rules.entry(name.into()).or_default().push((weight.parse().unwrap(), text.into()))
                }
                None => name = line.trim_end_matches(':'),
            }
        }
        let own = rules.keys().filter_map(|name: &String| name.strip_suffix(dialect)?.strip_suffix('@'));
        for name in own.map(str::to_owned).collect::<Vec<_>>() {
            rules.insert(name.clone(), rules[&format!("{name}@{dialect}")].clone());
        }
        Self(rules)
    }
}

/// Writes one statement.
pub struct Generator<'a> {
    grammar: &'a Grammar,
    rng: &'a mut Rng,

    tables: Vec<(&'a Table, &'a TableSchema)>,
    subject: Option<&'a TableSchema>,
    new_columns: Vec<String>,
    /// What each rule gave last.
    last: HashMap<&'a str, String>,
    /// Every table that the statement may change.
    pub named: Vec<Table>,
}

pub fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl<'a> Generator<'a> {
    pub fn new(grammar: &'a Grammar, rng: &'a mut Rng, tables: Vec<(&'a Table, &'a TableSchema)>) -> Self {
        Self { grammar, rng, tables, subject: None, new_columns: vec![], last: HashMap::new(), named: vec![] }
    }

    pub fn rule(&mut self, name: &'a str) -> String {
        let text = match self.grammar.0.get(name) {
            Some(alternatives) => {
                let mut left = self.rng.u32(..alternatives.iter().map(|(weight, _)| weight).sum::<u32>());
                let mut reached = |weight: u32| left.checked_sub(weight).map(|rest| left = rest).is_none();
                self.expand(&alternatives.iter().find(|(weight, _)| reached(*weight)).unwrap().1)
            }
            None => self.built_in(name),
        };
        self.last.insert(name, text.clone());
        text
    }

    fn expand(&mut self, mut template: &'a str) -> String {
        let mut text = String::new();
        while let Some(at) = template.find(['{', '$']) {
            text += &template[..at];
            let rest = &template[at + 1..];
            if template[at..].starts_with('$') {
                let end = rest.find(|letter: char| !letter.is_ascii_lowercase() && letter != '_').unwrap_or(rest.len());
                text += &self.rule(&rest[..end]);
                template = &rest[end..];
            } else {
                let choices;
                (choices, template) = split_choices(rest);
                let choice = self.rng.choice(choices).unwrap();
                text += &self.expand(choice);
            }
        }
        text + template
    }

    fn built_in(&mut self, name: &str) -> String {
        let subject = self.subject.into_iter();
        match name {
            "database" => self.rng.choice(DATABASES).unwrap().into(),
            "new_table" | "any_table" => {
                let database = DATABASES[usize::from(self.rng.u8(..5) == 0)];
                let table = Table::new(database, *self.rng.choice(TABLE_NAMES).unwrap());
                self.table(table)
            }
            "table" | "other" => {
                let Some(&(table, schema)) = self.rng.choice(&self.tables) else { return "absent".into() };
                self.subject = self.subject.or(Some(schema));
                self.table(table.clone())
            }
            "parent" => {
                let is_int = |schema: &TableSchema, name: &str| {
                    schema.columns.iter().any(|column| column.name == name && column.data_type == "int")
                };
                let keys = self.tables.iter().flat_map(|&(table, schema)| {
                    let columns = schema.indexes.iter().map(|index| &index.parts[0].column);
                    columns.filter(move |name| is_int(schema, name)).map(move |column| (table, column))
                });
                let Some((table, column)) = self.rng.choice(keys.collect::<Vec<_>>()) else { return "t1 (id)".into() };
                format!("{} ({})", self.table(table.clone()), self.spelled(column))
            }
            "name" => {
                let taken: Vec<_> = subject.flat_map(|table| &table.columns).map(|column| &column.name).collect();
                let is_free = |name: &&str| !taken.iter().copied().chain(&self.new_columns).any(|known| known == name);
                let free: Vec<_> = COLUMN_NAMES.iter().copied().filter(is_free).collect();
                let name = self.rng.choice(free).unwrap_or("z");
                self.new_columns.push(name.into());
                self.spelled(name)
            }
            "column" | "second_column" => {
                let old = subject.flat_map(|table| &table.columns).map(|column| &column.name);
                self.one_of(old.chain(&self.new_columns).cloned().collect())
            }
            "index" => self.one_of(subject.flat_map(|table| &table.indexes).map(|index| index.name.clone()).collect()),
            "foreign_key_name" => {
                self.one_of(subject.flat_map(|table| &table.foreign_keys).map(|key| key.name.clone()).collect())
            }
            "last_name" => self.last["name"].clone(),
            "same_second" => self.last["second_column"].clone(),
            _ => self.last[name.strip_prefix("same_").unwrap_or_else(|| panic!("no rule {name}"))].clone(),
        }
    }

    fn table(&mut self, table: Table) -> String {
        let bare = table.database == DATABASES[0] && self.rng.bool();
        let text = if bare { table.name.clone() } else { format!("{}.{}", table.database, quoted(&table.name)) };
        self.named.push(table);
        text
    }

    fn one_of(&mut self, names: Vec<String>) -> String {
        self.rng.choice(&names).map_or("absent".into(), |name| self.spelled(name))
    }

    fn spelled(&mut self, name: &str) -> String {
        let name = if self.rng.u8(..10) == 0 { name.to_ascii_uppercase() } else { name.into() };
        let needs_quotes = name.contains([' ', '`']) || ["key", "primary"].contains(&&*name.to_lowercase());
        if needs_quotes || self.rng.bool() { quoted(&name) } else { name }
    }
}

/// The choices up to the closing brace, and what follows it.
fn split_choices(text: &str) -> (Vec<&str>, &str) {
    let (mut choices, mut start, mut depth) = (Vec::new(), 0, 0);
    for (at, letter) in text.char_indices() {
        match letter {
            '|' | '}' if depth == 0 => {
                choices.push(&text[start..at]);
                start = at + 1;
                if letter == '}' {
                    break;
                }
            }
            '{' => depth += 1,
            '}' => depth -= 1,
            _ => {}
        }
    }
    (choices, &text[start..])
}
