//! Compares what only a table's printed definition shows: its checks, partitions and expressions, and its engine.

use std::collections::HashSet;

use ddlgate_change::{fold_case, for_parser};
use ddlgate_client::{
    Dialect,
    proto::{Partitioning, TableSchema},
};
use ddlgate_sql::{
    expressions::{self, Likeness},
    schema::{Generation, Table},
};

use super::{
    Aspect, LiveTable,
    compare::{Differences, list, paired},
};

const IMPORT_IT: &str = "which the catalog does not know; import the table again";

pub(super) fn compare(catalog: &TableSchema, live: &LiveTable, found: &mut Differences) {
    engine(catalog, &live.schema.engine, found);
    if catalog.sequence {
        return;
    }
    let Some(shown) = &live.shown else {
        return found.omit("its checks, partitions and expressions, since its definition is not understood".into());
    };
    let columns = shown.columns.iter().map(|column| fold_case(&column.name)).collect();
    let mut details = Details { catalog, shown, dialect: live.dialect, columns, found, in_doubt: Vec::new() };
    details.generated_columns();
    let mut unknown = Vec::new();
    if catalog.checks_known {
        details.checks()
    } else {
        unknown.push("checks")
    }
    if catalog.partitioning_known && shown.known.partitioning {
        details.partitions()
    } else {
        unknown.push("partitions")
    }
    if catalog.directions_known {
        details.directions()
    } else {
        unknown.push("directions of indexes")
    }

    let in_doubt = details.in_doubt;
    if !in_doubt.is_empty() {
        found.omit(format!("the expression of {}, which the server has rewritten", in_doubt.join(", ")));
    }
    match &unknown[..] {
        [] => {}
        ["partitions"] if !shown.known.partitioning => {
            found.omit("its partitions, which the server makes by itself".into())
        }
        _ => found.omit(format!("its {}, {IMPORT_IT}", unknown.join(", "))),
    }
}

/// An empty engine is InnoDB, unless the table was stored before the catalog kept all that it keeps now.
fn engine(catalog: &TableSchema, theirs: &str, found: &mut Differences) {
    let ours = match catalog.engine.as_str() {
        "" if !catalog.checks_known && theirs != "innodb" => return found.omit(format!("its engine, {IMPORT_IT}")),
        "" => "innodb",
        "merge" => "mrg_myisam",
        "ndb" => "ndbcluster",
        other => other,
    };
    found.unless_equal(Aspect::Engine, "", [ours, theirs].map(|engine| Some(engine.into())));
}

struct Details<'a> {
    catalog: &'a TableSchema,
    shown: &'a Table,
    dialect: Dialect,
    /// The server's, in lower case.
    columns: HashSet<String>,
    found: &'a mut Differences,
    /// The parts whose two expressions may or may not be the same.
    in_doubt: Vec<String>,
}

impl Details<'_> {
    fn likeness(&self, ours: &str, theirs: &str) -> Likeness {
        expressions::compare(ours, theirs, for_parser(self.dialect), |name| self.columns.contains(name))
    }

    fn note(&mut self, likeness: Likeness, aspect: Aspect, subject: &str, sides: [&str; 2]) {
        match likeness {
            Likeness::Same => {}
            Likeness::Unsure => self.in_doubt.push(aspect.label(subject)),
            _ => self.found.add(aspect, subject, sides.map(|text| Some(text.into()))),
        }
    }

    fn generated_columns(&mut self) {
        for ours in self.catalog.columns.iter().filter(|column| !column.generation_expression.is_empty()) {
            let theirs = self.shown.columns.iter().find(|theirs| fold_case(&theirs.name) == fold_case(&ours.name));
            let Some(Generation::Virtual(text) | Generation::Stored(text)) =
                theirs.and_then(|it| it.generation.as_ref())
            else {
                continue;
            };
            match self.likeness(&ours.generation_expression, text) {
                Likeness::Same => {}
                // MariaDB lets a column be renamed that such an expression reads, and the catalog keeps the old text.
                Likeness::OtherColumns if self.dialect == Dialect::Mariadb => {
                    self.in_doubt.push(format!("column {}", ours.name))
                }
                Likeness::Unsure => self.in_doubt.push(format!("column {}", ours.name)),
                other => self.note(other, Aspect::Expression, &ours.name, [&ours.generation_expression, text]),
            }
        }
    }

    fn checks(&mut self) {
        // In MariaDB a column's check and the table's can have the same name.
        let entry = |name: &str, of_column, condition: &str, is_enforced| {
            (if of_column { format!("of column {name}") } else { name.into() }, condition.to_owned(), is_enforced)
        };
        let ours =
            self.catalog.checks.iter().map(|it| entry(&it.name, !it.column.is_empty(), &it.condition, it.enforced));
        let theirs = self.shown.checks.iter().map(|it| entry(&it.name, it.of_column, &it.condition, it.enforced));
        let (ours, theirs) = (Vec::from_iter(ours), Vec::from_iter(theirs));
        for (name, pair) in paired([ours.iter(), theirs.iter()], |check| &check.0) {
            match pair {
                [Some((_, ours, we_enforce)), Some((_, theirs, they_enforce))] if we_enforce == they_enforce => {
                    self.note(self.likeness(ours, theirs), Aspect::Check, name, [ours, theirs]);
                }
                _ => {
                    let text = |(_, condition, is_enforced): &(String, String, bool)| {
                        format!("{condition}{}", if *is_enforced { "" } else { " NOT ENFORCED" })
                    };
                    self.found.add(Aspect::Check, name, pair.map(|check| check.map(text)));
                }
            }
        }
    }

    fn partitions(&mut self) {
        let text = |method: &str, expression: &str, within: &str| {
            format!("{method} ({expression}){}{within}", if within.is_empty() { "" } else { " SUBPARTITION BY " })
        };
        let (ours, theirs) = (self.catalog.partitioning.as_ref(), self.shown.partition_scheme.as_ref());
        let texts = [
            ours.map(|it| text(&it.method, &it.expression, &it.subpartitioning)),
            theirs.map(|it| text(&it.method, &it.expression, &it.subpartitioning)),
        ];
        let (Some(ours), Some(theirs), [Some(our_text), Some(their_text)]) = (ours, theirs, &texts) else {
            return self.found.unless_equal(Aspect::Partitioning, "", texts);
        };
        let pairs = [(&ours.expression, &theirs.expression), (&ours.subpartitioning, &theirs.subpartitioning)];
        let likeness = pairs.map(|(ours, theirs)| match ours.is_empty() == theirs.is_empty() {
            true => self.likeness(ours, theirs),
            false => Likeness::Different,
        });
        let likeness = if ours.method == theirs.method { likeness[0].max(likeness[1]) } else { Likeness::Different };
        self.note(likeness, Aspect::Partitioning, "", [our_text, their_text]);
        if likeness <= Likeness::Unsure {
            self.listed_partitions(ours);
        }
    }

    fn listed_partitions(&mut self, scheme: &Partitioning) {
        let ours = Vec::from_iter(scheme.partitions.iter().map(|it| (it.name.clone(), it.values.as_str())));
        let theirs = Vec::from_iter(self.shown.partitions.iter().map(|it| (it.name.to_string(), it.values.as_str())));
        let mut bounds_in_doubt = 0;
        for (name, pair) in paired([ours.iter(), theirs.iter()], |partition| &partition.0) {
            let [Some((_, ours)), Some((_, theirs))] = pair else {
                let text =
                    |(_, values): &(String, &str)| if values.is_empty() { "one".into() } else { values.to_string() };
                self.found.add(Aspect::Partition, name, pair.map(|partition| partition.map(text)));
                continue;
            };
            // The server prints the value of a bound such as TO_DAYS('2030-01-01').
            let is_computed = bound(ours).contains(|letter: char| "(+*/".contains(letter));
            match self.likeness(&bound(ours), &bound(theirs)) {
                Likeness::Same => {}
                likeness if likeness == Likeness::Unsure || is_computed => bounds_in_doubt += 1,
                likeness => self.note(likeness, Aspect::Partition, name, [ours, theirs]),
            }
        }
        if bounds_in_doubt > 0 {
            self.in_doubt.push(format!("the bounds of {bounds_in_doubt} of its partitions"));
        }
    }

    fn directions(&mut self) {
        for ours in &self.catalog.indexes {
            let theirs = self.shown.indexes.iter().find(|theirs| fold_case(&theirs.name) == fold_case(&ours.name));
            let Some(theirs) = theirs else { continue };
            let places = Vec::from_iter((0..).zip(&ours.parts).filter_map(|(at, part)| part.descending.then_some(at)));
            let text = |places: &[u32]| {
                let numbers = Vec::from_iter(places.iter().map(|place| (place + 1).to_string()));
                format!("the descending parts {}", list(numbers.iter().map(String::as_str)))
            };
            self.found.unless_equal(Aspect::Index, &ours.name, [Some(text(&places)), Some(text(&theirs.descending))]);
        }
    }
}

/// What stands within the parentheses of a partition's values. A list is sorted, since its order means nothing.
fn bound(values: &str) -> String {
    let inner = values.split_once('(').and_then(|(_, rest)| rest.strip_suffix(')')).unwrap_or(values);
    if !values.starts_with("IN") || inner.contains('(') {
        return inner.into();
    }
    let mut items = Vec::from_iter(inner.split(',').map(str::trim));
    items.sort_by_key(|item| item.to_lowercase());
    items.join(",")
}
