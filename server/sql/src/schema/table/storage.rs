//! How a table is stored, as far as that decides its keys and columns.

use smol_str::SmolStr;

use super::Setting;
use crate::Dialect;
use crate::parser::definition::Edits;
use crate::schema::Options;
use crate::schema::context::Context;

const SHORT_KEYS: &str = "/short keys";
const PARTITIONED: &str = "/partitioned";
const UNSURE: &str = "/unsure";

/// What [`Options::engine`] holds: the engine's name, and after it a mark for each flag that is set.
#[derive(Debug, Clone, Default)]
pub(in crate::schema) struct Storage {
    /// In lower case. Empty: InnoDB.
    pub engine: SmolStr,
    /// Its ROW_FORMAT is COMPACT or REDUNDANT. Only MySQL's rules ask for this.
    pub short_keys: bool,
    /// Only MySQL's rules ask for this.
    pub partitioned: bool,
    /// The server may lack the engine, and have taken its default one in silence.
    pub unsure: bool,
}

impl Storage {
    pub fn of(options: &Options) -> Self {
        let (text, has) = (&options.engine, |mark| options.engine.contains(mark));
        Self {
            engine: text.split('/').next().unwrap_or_default().into(),
            short_keys: has(SHORT_KEYS),
            partitioned: has(PARTITIONED),
            unsure: has(UNSURE),
        }
    }

    /// What a table gets that names no engine.
    pub fn by_default(context: &Context) -> Self {
        let engine = context.variable("default_storage_engine").filter(|_| !context.is_tidb()).unwrap_or_default();
        Self { engine: canonical(&engine.to_ascii_lowercase()), ..Self::default() }
    }

    pub fn stored(&self) -> SmolStr {
        let marks = [(self.short_keys, SHORT_KEYS), (self.partitioned, PARTITIONED), (self.unsure, UNSURE)];
        let marks = marks.into_iter().filter_map(|(is_set, mark)| is_set.then_some(mark));
        [self.engine.as_str()].into_iter().chain(marks).collect()
    }

    pub fn is_innodb(&self) -> bool {
        self.engine.is_empty()
    }

    /// Other engines read a foreign key and keep only its index.
    pub fn keeps_foreign_keys(&self) -> bool {
        matches!(self.engine.as_str(), "" | "ndb" | "ndbcluster")
    }

    /// The most bytes of a whole key.
    pub fn longest_key(&self) -> u64 {
        match self.engine.as_str() {
            "myisam" | "mrg_myisam" | "merge" => 1000,
            "aria" => 2300,
            _ => 3072,
        }
    }

    /// The bytes to which the server cuts a longer column of a plain key.
    pub fn longest_key_part(&self) -> u64 {
        if self.short_keys && self.is_innodb() { 767 } else { self.longest_key() }
    }

    /// What a statement leaves if the server has the engine that it names, and what if not, where that may be so.
    pub(super) fn after(mut self, edits: &Edits, setting: &Setting) -> (Self, Option<Self>) {
        let context = setting.context;
        if context.since(Dialect::MySql, 80_000) {
            self.short_keys = edits.short_keys.unwrap_or(self.short_keys);
            self.partitioned = edits.partitioned.unwrap_or(self.partitioned);
        }
        let named = edits.engine.as_deref().map(canonical).filter(|engine| match context.dialect {
            Dialect::MariaDb => true,
            Dialect::MySql => engine != "aria",
            Dialect::TiDb => false,
        });
        let Some(engine) = named else {
            let substitute = self.unsure.then(|| Self { engine: Self::by_default(context).engine, ..self.clone() });
            return (self, substitute);
        };
        // A server that lacks the engine passes over the clause, unless its mode makes it refuse the statement.
        let is_sure = setting.describes
            || is_built_in(&engine, context)
            || (engine == self.engine && !self.unsure)
            || ["NO_ENGINE_SUBSTITUTION", "TRADITIONAL"].iter().any(|mode| context.session.has_mode(mode));
        let substitute = if self.unsure { Self::by_default(context).engine } else { self.engine.clone() };
        let substitute = (!is_sure).then(|| Self { engine: substitute, ..self.clone() });
        (Self { engine, unsure: !is_sure, ..self }, substitute)
    }
}

fn canonical(engine: &str) -> SmolStr {
    match engine {
        "innodb" | "innobase" => "",
        "heap" => "memory",
        "maria" => "aria",
        other => return other.replace('/', "_").into(),
    }
    .into()
}

fn is_built_in(engine: &str, context: &Context) -> bool {
    matches!(engine, "" | "myisam" | "mrg_myisam" | "merge" | "memory" | "csv" | "aria")
        || (context.is_mysql() && matches!(engine, "archive" | "blackhole"))
}
