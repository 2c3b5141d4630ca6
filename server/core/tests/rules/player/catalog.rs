//! The calls on schemas. An import's statements have `; ` between them.

use ddlgate_core::{schema::Value, *};

use super::{Player, pages, print, repairs::repair, step::Step};

impl Player {
    pub(super) fn answer_on_catalog(&mut self, step: &Step) -> Result<Vec<String>, Error> {
        let (at, position) = (step.position("at"), || Position(step.argument(0).parse().unwrap()));
        let statements = || step.text.split("; ").map(|sql| step.statement(sql)).collect();
        match step.verb {
            "import" => {
                let producer = self.producer(step);
                self.run(ImportSchema { producer, position: position(), statements: statements() }).map(|()| Vec::new())
            }
            "unsettled" => {
                let (producer, why) = (self.producer(step), "the log does not say".into());
                self.run(ReportUnknownTables { producer, position: position(), tables: step.tables(), why })?;
                Ok(Vec::new())
            }
            // `replacing` alone replaces what is known, and with a value it makes a gap too.
            "refresh" => {
                let (gap_cause, read_through) = (step.name("replacing"), Position(step.argument(1).parse().unwrap()));
                let replaces = step.has("replacing") || !gap_cause.is_empty();
                let definition =
                    |sql| SourceDefinition { statement: step.statement(sql), replaces, gap_cause: gap_cause.clone() };
                let (producer, definitions) = (self.producer(step), step.text.split("; ").map(definition).collect());
                let refresh =
                    RefreshSchema { producer, read_after: position(), read_through, position: at, definitions };
                Ok(self.run(refresh)?.iter().map(|table| format!("{table} changed meanwhile")).collect())
            }
            "versions-after" => {
                pages(step, |paging| self.feed().list_versions(&Subject::After(position()), &paging), version)
            }
            "set-schema" => {
                let set = SetSchema { position: position(), statements: statements() };
                self.run(repair(step, set)).map(|_| Vec::new())
            }
            "beginning" => Ok(vec![self.feed().status().initial_watermark.to_string()]),
            "schema" => Ok(vec![schema(&self.feed().schema(&step.table(), at)?, step)]),
            "unknown-since" => match self.feed().schema(&step.table(), at) {
                Err(Error::SchemaUnknown { why, .. }) => Ok(why.split(',').take(1).map(String::from).collect()),
                other => other.map(|_| Vec::new()),
            },
            "project" => {
                let projection = self.feed().projection(&step.table(), step.position("from"), at)?;
                Ok(vec![print::list(projection.columns.iter().map(|(name, source)| match source {
                    Source::Field(index) => format!("{name} from {index}"),
                    Source::Fill(Value::Text(text)) => format!("{name} is '{text}'"),
                    Source::Fill(other) => format!("{name} is {other:?}"),
                }))])
            }
            "tables" => {
                let list = |paging| {
                    self.feed().list_tables(&ListTables {
                        database: step.name("of"),
                        position: at,
                        with_views: false,
                        paging,
                    })
                };
                pages(step, |paging| list(paging).map(|(page, _)| page), version)
            }
            "unknown" => {
                let list = |paging| self.feed().list_unknown_tables(&paging).map(|(page, _)| page);
                let lines = pages(step, list, |table| format!("{} since {}", table.name, table.since))?;
                Ok(lines.into_iter().chain([format!("{} in all", self.feed().status().unknown_table_count)]).collect())
            }
            "history" => {
                let subject = step.argument(0).parse().map_or_else(|_| Subject::Name(step.table()), Subject::Uid);
                pages(step, |paging| self.feed().list_versions(&subject, &paging), version)
            }
            other => panic!("no verb {other:?}"),
        }
    }
}

/// `#UID VERSION..VALID_THROUGH: ID:NAME, …`
fn schema(view: &SchemaView, step: &Step) -> String {
    let columns = view.table.columns.iter().map(|column| match step.has("charsets") {
        true => format!("{}:{} {:?}", column.id, column.name, column.collation.charset),
        false => format!("{}:{}", column.id, column.name),
    });
    let parents = view.table.foreign_keys.iter().map(|key| format!("refers to {}", key.parent));
    format!("#{} {}..{}: {}", view.uid, view.version, view.valid_through, print::list(columns.chain(parents)))
}

pub fn version(view: &VersionView) -> String {
    let table = view.uid.map_or("gone".into(), |uid| format!("#{uid}"));
    let unknown = if view.why_unknown.is_some() { " unknown" } else { "" };
    let cause = view.statement.as_ref().map(|statement| statement.sql.split(' ').next().unwrap());
    let cause = cause.map(|word| if view.imported { "import" } else { word });
    format!(
        "{} {} {table}{unknown}{}",
        view.name,
        view.version,
        cause.map_or(String::new(), |word| format!(" by {word}"))
    )
}
