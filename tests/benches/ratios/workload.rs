//! The one generator of tables, rows and DDLs. It writes them as SQL, and keeps the tally by which they are judged.

use std::{
    fmt,
    io::{BufWriter, Write},
};

use ddlgate_tests::changefeed::{Action, Change, Column, Row, Shape, Value};
use tempfile::NamedTempFile;

use crate::judge::Tally;

pub const DATABASE: &str = "d";
const SEEDED_PER_STATEMENT: u64 = 1_000;
/// A wide table has so many more pairs of a number and a string, and one long text.
const WIDE_PAIRS: u64 = 12;

/// The tables of a workload, and what one backlog does to them.
#[derive(Clone, Copy)]
pub struct Plan {
    pub tables: u64,
    /// Of each table, before the first backlog.
    pub seeded_rows: u64,
    pub is_wide: bool,
    /// Each is one statement on one table, and the tables take turns.
    pub transactions: u64,
    /// Of each transaction.
    pub rows: u64,
    pub kinds: Kinds,
    /// Each DDL adds a column, or drops it again.
    pub transactions_per_ddl: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kinds {
    Inserts,
    /// An insert, an update, an update of an indexed column and a delete take turns. Their keys are consecutive.
    Mixed,
    /// The same, but no two keys are consecutive, and an update's rows are spread over the whole table.
    MixedApart,
}

impl Plan {
    /// It has a tenth of the transactions, and of either the tables or their rows.
    pub fn tenth(self) -> Self {
        let smaller = Self { transactions: self.transactions / 10, ..self };
        match self.tables >= 100 {
            true => Self { tables: self.tables / 10, ..smaller },
            false => Self { seeded_rows: self.seeded_rows / 10, ..smaller },
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tables, seeded_rows, transactions, rows, .. } = self;
        write!(f, "tables {tables} × {seeded_rows} rows, backlog {transactions} transactions × {rows} rows")
    }
}

/// One statement of a backlog, with its table as that is afterwards.
pub enum Step<'a> {
    Ddl(&'a Shape, Action, &'a str),
    Rows(&'a Shape, Vec<Change>),
}

/// Gives the seed once, and then one backlog after another. The same plan always gives the same statements.
pub struct Workload {
    plan: Plan,
    tables: Vec<Table>,
    rng: fastrand::Rng,
    /// How many transactions all backlogs so far have had.
    transactions: u64,
    /// What the seed has done.
    pub seeded: Tally,
    /// What all backlogs so far have done.
    pub changed: Tally,
}

struct Table {
    shape: Shape,
    /// The rows before this number have been deleted.
    oldest: usize,
    /// For each row that it has ever had, how often each of the two updates has changed it.
    updates: Vec<[u64; 2]>,
}

impl Workload {
    pub fn new(plan: Plan) -> Self {
        let column = |(name, kind): &(String, &str)| match name.as_str() {
            "id" => Column::key(name, kind),
            _ => Column::new(name, kind.split('(').next().unwrap()),
        };
        let columns = Vec::from_iter(columns(plan).iter().map(column));
        let table = |n| Table { shape: Shape::new(DATABASE, &format!("t{n}"), &*columns), oldest: 0, updates: vec![] };
        let (tables, (seeded, changed)) = ((0..plan.tables).map(table).collect(), Default::default());
        Self { plan, tables, rng: fastrand::Rng::with_seed(22), transactions: 0, seeded, changed }
    }

    pub fn shapes(&self) -> impl Iterator<Item = &Shape> {
        self.tables.iter().map(|table| &table.shape)
    }

    /// The columns that no DDL adds or drops.
    pub fn column_names(&self) -> Vec<String> {
        columns(self.plan).into_iter().map(|(name, _)| name).collect()
    }

    /// The SQL that creates the database and its tables, and gives them their first rows.
    pub fn seed(&mut self) -> NamedTempFile {
        let (file, plan) = (NamedTempFile::new().unwrap(), self.plan);
        let mut sql = BufWriter::new(file.reopen().unwrap());
        let columns = Vec::from_iter(columns(plan).iter().map(|(name, kind)| format!("{name} {kind}"))).join(", ");
        writeln!(sql, "CREATE DATABASE {DATABASE} CHARACTER SET utf8mb4;").unwrap();
        for table in &mut self.tables {
            let name = &table.shape.table;
            writeln!(sql, "CREATE TABLE {DATABASE}.{name} ({columns}, PRIMARY KEY (id), KEY (customer));").unwrap();
            while let left @ 1.. = plan.seeded_rows - table.updates.len() as u64 {
                let changes = table.insert(plan, left.min(SEEDED_PER_STATEMENT));
                changes.iter().for_each(|change| self.seeded.add(change));
                writeln!(sql, "{};", statement(&table.shape, &changes)).unwrap();
            }
        }
        sql.flush().unwrap();
        file
    }

    /// The SQL of the next backlog.
    pub fn backlog(&mut self) -> NamedTempFile {
        self.backlog_with(|_| {})
    }

    /// The same, for a caller that writes its steps in another form too.
    pub fn backlog_with(&mut self, mut also: impl FnMut(Step)) -> NamedTempFile {
        let (file, plan) = (NamedTempFile::new().unwrap(), self.plan);
        let mut sql = BufWriter::new(file.reopen().unwrap());
        for number in self.transactions..self.transactions + plan.transactions {
            let (round, index) = (number / plan.tables, number % plan.tables);
            let table = &mut self.tables[index as usize];
            if plan.transactions_per_ddl.is_some_and(|every| number.is_multiple_of(every)) {
                let (action, ddl) = table.alter();
                writeln!(sql, "{ddl};").unwrap();
                also(Step::Ddl(&table.shape, action, &ddl));
            }
            let changes = match if plan.kinds == Kinds::Inserts { 0 } else { (round + index) % 4 } {
                0 => table.insert(plan, plan.rows),
                1 => table.update(plan, 0, &mut self.rng),
                2 => table.update(plan, 1, &mut self.rng),
                _ => table.delete(plan),
            };
            changes.iter().for_each(|change| self.changed.add(change));
            writeln!(sql, "{};", statement(&table.shape, &changes)).unwrap();
            also(Step::Rows(&table.shape, changes));
        }
        self.transactions += plan.transactions;
        sql.flush().unwrap();
        file
    }
}

/// The name and the type of each.
fn columns(plan: Plan) -> Vec<(String, &'static str)> {
    let narrow = [
        ("id", "BIGINT"),
        ("customer", "INT"),
        ("amount", "DECIMAL(10,2)"),
        ("placed", "DATETIME"),
        ("email", "VARCHAR(60)"),
        ("note", "VARCHAR(100)"),
    ];
    let mut columns = Vec::from(narrow.map(|(name, kind)| (name.into(), kind)));
    if plan.is_wide {
        columns.extend((0..WIDE_PAIRS).flat_map(|n| [(format!("n{n}"), "INT"), (format!("s{n}"), "VARCHAR(40)")]));
        columns.push(("body".into(), "TEXT"));
    }
    columns
}

impl Table {
    fn row(&self, plan: Plan, number: usize) -> Row {
        let id = (number as u64 + 1) * if plan.kinds == Kinds::MixedApart { 2 } else { 1 };
        let ([payments, moves], integer) = (self.updates[number], |number: u64| Value::Integer(number.into()));
        let note = format!("Leave it at door {}, and ring \"twice\"", (id + moves) % 977);
        let mut row = vec![
            integer(id),
            integer((id * 7919 + moves) % 100_000),
            Value::Text(format!("{}.{:02}", id % 5000 + payments, id % 100)),
            Value::Text(format!("2031-04-{:02} {:02}:{:02}:00", id % 28 + 1, id % 24, id % 60)),
            Value::Text(format!("customer{id}@example.com")),
            if (id + moves).is_multiple_of(5) { Value::Null } else { Value::Text(note) },
        ];
        if plan.is_wide {
            let mut rng = fastrand::Rng::with_seed(id);
            let mut word = || format!("{:032x}", rng.u128(..));
            row.extend((0..WIDE_PAIRS).flat_map(|n| [integer(id * 31 + n), Value::Text(word())]));
            row.push(Value::Text(word().repeat(15)));
        }
        row.resize(self.shape.columns.len(), Value::Null);
        row
    }

    fn insert(&mut self, plan: Plan, rows: u64) -> Vec<Change> {
        let first = self.updates.len();
        self.updates.resize(first + rows as usize, [0, 0]);
        (first..self.updates.len()).map(|number| Change::Insert(self.row(plan, number))).collect()
    }

    fn update(&mut self, plan: Plan, which: usize, rng: &mut fastrand::Rng) -> Vec<Change> {
        let (rows, end) = (plan.rows as usize, self.updates.len());
        let stride = if plan.kinds == Kinds::MixedApart { (end - self.oldest) / rows } else { 1 };
        let first = rng.usize(self.oldest..end - (rows - 1) * stride);
        let change = |number: usize| {
            let old = self.row(plan, number);
            self.updates[number][which] += 1;
            Change::Update(old, self.row(plan, number))
        };
        (first..end).step_by(stride).take(rows).map(change).collect()
    }

    fn delete(&mut self, plan: Plan) -> Vec<Change> {
        let first = self.oldest;
        self.oldest += plan.rows as usize;
        (first..self.oldest).map(|number| Change::Delete(self.row(plan, number))).collect()
    }

    fn alter(&mut self) -> (Action, String) {
        let Shape { table, columns, .. } = &mut self.shape;
        if columns.pop_if(|last| last.name == "extra").is_some() {
            return (Action::DropColumn, format!("ALTER TABLE {DATABASE}.{table} DROP COLUMN extra"));
        }
        columns.push(Column::new("extra", "INT"));
        (Action::AddColumn, format!("ALTER TABLE {DATABASE}.{table} ADD COLUMN extra INT"))
    }
}

/// One statement for changes of one kind. It names each row, as a program that had only the changes would have to.
fn statement(Shape { table, .. }: &Shape, changes: &[Change]) -> String {
    let literal = |value: &Value| match value {
        Value::Integer(number) => number.to_string(),
        Value::Text(text) => format!("'{text}'"),
        _ => "NULL".into(),
    };
    let item = |change: &Change| match change {
        Change::Insert(row) | Change::Update(_, row) => {
            format!("({})", Vec::from_iter(row.iter().map(literal)).join(","))
        }
        Change::Delete(row) => literal(&row[0]),
    };
    let items = Vec::from_iter(changes.iter().map(item)).join(",");
    match changes[0] {
        Change::Insert(_) => format!("INSERT INTO {DATABASE}.{table} VALUES {items}"),
        Change::Update(..) => format!(
            "INSERT INTO {DATABASE}.{table} VALUES {items} ON DUPLICATE KEY UPDATE customer = VALUES(customer), \
             amount = VALUES(amount), note = VALUES(note)"
        ),
        Change::Delete(_) => format!("DELETE FROM {DATABASE}.{table} WHERE id IN ({items})"),
    }
}
