//! The source's own tokens, with the copy's names, for a target of the same dialect.

use super::{Mirror, Outcome};
use crate::Dialect;
use crate::ast::{Name, Statement, TableDefinition};
use crate::cursor::Cursor;
use crate::lexer::Kind;
use crate::parser::definition::{Edits, Encoding, Part};
use crate::parser::head::{self, Verb};
use crate::parser::names;
use crate::schema::Table;
use crate::write::foreign_keys::follow_rename;
use crate::write::names::qualified;
use crate::write::table::Existing;
use crate::write::{Result, Writer, inexpressible, print, quoted, same, when};

/// The target may lack the place that follows one of these, or be of a version in which it means something else.
const UNPORTABLE: &[&str] =
    &["DATA DIRECTORY", "INDEX DIRECTORY", "TABLESPACE", "SECONDARY_ENGINE", "LOCALTIME", "LOCALTIMESTAMP"];

impl Writer<'_> {
    /// Whether the target would make the same table of the source's tokens, as an InnoDB table without history.
    pub(super) fn can_repeat(
        &self,
        whole: &Cursor,
        edits: &Edits,
        outcome: &Outcome,
        old: &Existing,
        mirror: &Mirror,
    ) -> bool {
        let (before, after) = (&outcome.before.1, &outcome.after.1);
        let needs_period = edits.drops.iter().any(|dropped| dropped.part == Part::Period)
            || edits.keys.iter().any(|key| key.without_overlaps);
        self.is_kin()
            && mirror.knows_time_zone
            && !(before.options.system_versioned || after.options.system_versioned)
            && !(needs_period && edits.period.is_none() && old.edits.period.is_none())
            && !has_unportable_words(whole.clone())
            && self.picks_the_same_collations(edits, after, mirror)
            && has_plain_keys(edits, before, after)
    }

    fn picks_the_same_collations(&self, edits: &Edits, after: &Table, mirror: &Mirror) -> bool {
        let mut used = after.columns.iter().map(|column| &column.collation).chain([&after.options.collation]);
        let has_all = used.all(|used| used.name.is_empty() || mirror.collations.contains(used.name.as_str()));
        let has_other_defaults = match self.target.dialect {
            Dialect::MariaDb => self.version < 110_200 && self.context.variable("character_set_collations").is_some(),
            _ => {
                let own = if self.version >= 80_000 { "utf8mb4_0900_ai_ci" } else { "utf8mb4_general_ci" };
                let stock = self.default_collation("utf8mb4");
                self.context.variable("default_collation_for_utf8mb4").or(stock.as_deref()) != Some(own)
            }
        };
        let is_open = |Encoding { charset, collation, binary }: &Encoding| {
            [charset, collation].iter().any(|name| name.as_deref() == Some("default"))
                || (has_other_defaults && charset.is_some() && collation.is_none() && !binary)
        };
        let of_columns = edits.columns.iter().map(|edit| &edit.column.spec.encoding);
        // A name such as `uca1400_ai_ci` takes its character set from the database.
        let is_relative = edits.encoding.charset.is_none()
            && edits.encoding.collation.as_ref().is_some_and(|name| *name != after.options.collation.name);
        // To an older MariaDB, `utf8` is always utf8mb3.
        let can_mean_utf8 = self.context.utf8 == "utf8mb3" || self.version >= 100_601;
        has_all
            && can_mean_utf8
            && !is_relative
            && !of_columns.chain([&edits.encoding]).chain(&edits.convert_to).any(is_open)
    }

    pub(super) fn repeat(&mut self, statement: &Statement, whole: &Cursor, edits: &Edits, outcome: &Outcome) {
        let spell = |tokens: &Cursor| self.with_own_names(tokens.clone(), outcome);
        let mut after_head = whole.clone();
        let _ = head::read(&mut after_head);
        let sql = match statement {
            Statement::CreateTable(create) => {
                let TableDefinition::Listed { elements, tail } = &create.definition else { return };
                let elements: Vec<_> = elements.iter().map(|element| spell(&element.tokens)).collect();
                // The copy's database may have another default, or be shared by several of the source's.
                let inherited = print::encoding(&self.encoding_of(&outcome.after.1.options.collation));
                let inherited = when(edits.encoding == Encoding::default(), &inherited);
                let name = qualified(&self.new_name(&create.name));
                format!("CREATE TABLE {name} ({}){inherited} {}", elements.join(", "), spell(&tail.tokens))
            }
            Statement::AlterTable(alter) => {
                format!("ALTER TABLE {} {}", self.existing(&alter.name), spell(&alter.body))
            }
            Statement::Index(index) => {
                let verb = if index.head.verb == Verb::Drop { "DROP" } else { "CREATE" };
                let mut words = whole.clone().up_to(&after_head);
                words.take_until(|cursor| cursor.is(verb));
                let (table, before_table) = (self.existing(&index.table), index.before_table.clone().spelling());
                format!("{} {before_table} ON {table} {}", words.spelling(), spell(&index.after_table))
            }
            _ => return,
        };
        self.run(sql.trim_end().into());
    }

    pub(super) fn sequence(&mut self, verb: Verb, name: &Name, options: &Cursor, mirror: &Mirror) -> Result<()> {
        if !self.is_kin() {
            return Err(inexpressible("it has no sequences, so only a snapshot can copy one"));
        }
        let verb = if verb == Verb::Create { "CREATE" } else { "ALTER" };
        self.run(format!("{verb} SEQUENCE {} {}", self.existing(name), options.clone().spelling()));
        self.set_sources_session(mirror);
        Ok(())
    }

    fn with_own_names(&self, mut cursor: Cursor, outcome: &Outcome) -> String {
        let mut text = String::new();
        while !cursor.at_end() {
            text += when(cursor.follows_a_gap() && !text.is_empty(), " ");
            match cursor.attempt(|cursor| self.own_phrase(cursor, outcome, &text)) {
                Some(phrase) => text += &phrase,
                None => {
                    text += cursor.text();
                    cursor.advance();
                }
            }
        }
        text
    }

    /// What takes the place of the phrase that begins here, if it needs another. `so_far` is the text before it.
    fn own_phrase(&self, cursor: &mut Cursor, outcome: &Outcome, so_far: &str) -> Option<String> {
        let start = cursor.clone();
        let ((old_name, _), (new_name, _)) = (outcome.before, outcome.after);
        if cursor.eat("REFERENCES") {
            let mut parent = names::name(cursor)?;
            let database = if self.context.is_mariadb() { &new_name.database } else { &old_name.database };
            parent.database.get_or_insert_with(|| database.to_string().into());
            return Some(format!("REFERENCES {}", self.existing(&parent)));
        }
        if cursor.eat("RENAME") {
            (!cursor.is_any(&["COLUMN", "INDEX", "KEY", "CONSTRAINT"])).then_some(())?;
            let _ = cursor.eat_any(&["TO", "AS"]) || cursor.eat_symbol(b'=');
            return Some(format!("RENAME TO {}", self.existing(&names::name(cursor)?)));
        }
        if cursor.eat("TABLE") {
            return Some(format!("TABLE {}", self.existing(&names::name(cursor)?)));
        }
        if cursor.eat_one_of(&["CONSTRAINT", "FOREIGN KEY"]) {
            let _ = names::if_exists(cursor) || names::if_not_exists(cursor);
            let words = start.up_to(cursor).spelling();
            let name = names::identifier_or_keyword(cursor)?;
            let own = follow_rename(&name, old_name, &(self.mirror?.route)(old_name.clone()));
            return (own != *name).then(|| format!("{words} {}", quoted(&own)));
        }
        // How a server may do its work depends on its version and on the table's past, and the result does not.
        let names_a_column = ["CHANGE ", "COLUMN "].iter().any(|word| ends_with_word(so_far, word));
        if let Some(option) = cursor.take_one_of(&["ALGORITHM", "LOCK"]).filter(|_| !names_a_column) {
            cursor.eat_symbol(b'=');
            let is_demand = cursor.eat_any(&["INSTANT", "NOCOPY", "INPLACE", "NONE", "SHARED", "EXCLUSIVE"]);
            return is_demand.then(|| format!("{option} = DEFAULT"));
        }
        *cursor = start;
        if cursor.is("NOWAIT") && so_far.trim_end().ends_with(')')
            || cursor.is("WAIT") && cursor.ahead().kind() == Some(Kind::Number)
        {
            names::skip_lock_timeout(cursor);
            return Some(String::new());
        }
        self.sequence_call(cursor)
    }

    /// A use of a sequence in a default, with the copy's name for it.
    pub(in crate::write) fn sequence_call(&self, cursor: &mut Cursor) -> Option<String> {
        self.mirror.filter(|_| self.context.is_mariadb())?;
        let phrases = [("NEXT VALUE FOR", "NEXTVAL"), ("PREVIOUS VALUE FOR", "LASTVAL")];
        let (function, name) = match cursor.one_of(&phrases) {
            Some(function) => (function, names::name(cursor)?),
            None => (cursor.take_one_of(&["NEXTVAL", "LASTVAL"])?, names::name(&mut cursor.group()?)?),
        };
        Some(format!("{function}({})", self.existing(&name)))
    }
}

fn ends_with_word(text: &str, word: &str) -> bool {
    text.len().checked_sub(word.len()).and_then(|start| text.get(start..)).is_some_and(|end| same(end, word))
}

fn has_unportable_words(mut cursor: Cursor) -> bool {
    while !cursor.at_end() {
        if cursor.eat_one_of(UNPORTABLE) {
            return true;
        }
        let is_engine = cursor.is("ENGINE");
        cursor.advance();
        cursor.eat_symbol(b'=');
        // A column of this name counts too, which does no harm.
        if is_engine && !same(cursor.text().trim_matches(['\'', '"', '`']), "InnoDB") {
            return true;
        }
    }
    false
}

/// Whether the statement says all that happens to the keys. A table of another engine has ignored its foreign keys. And
/// the source drops an index that it made for one once another serves, while a snapshot has made that index for good.
fn has_plain_keys(edits: &Edits, before: &Table, after: &Table) -> bool {
    let drops = |name: &str, parts: [Part; 2]| {
        edits.drops.iter().any(|dropped| parts.contains(&dropped.part) && same(&dropped.name, name))
    };
    let (foreign, indexes): (Vec<_>, Vec<_>) = edits.keys.iter().partition(|key| key.reference.is_some());
    let kept_foreign = before.foreign_keys.iter().filter(|key| !drops(&key.name, [Part::ForeignKey, Part::Constraint]));
    let drops_a_missing_one = edits.drops.iter().any(|dropped| {
        dropped.part == Part::ForeignKey && !before.foreign_keys.iter().any(|key| same(&key.name, &dropped.name))
    });
    // Of two names, MariaDB takes another without the checks than with them.
    let has_two_names = foreign.iter().any(|key| key.name.is_some() && key.constraint.is_some());
    let kept: Vec<_> =
        before.indexes.iter().filter(|index| !drops(&index.name, [Part::Index, Part::Constraint])).collect();
    let replaces_an_index = !edits.keys.is_empty()
        && (after.indexes.len() < kept.len() + indexes.len()
            || kept.iter().any(|old| !after.indexes.iter().any(|new| same(&new.name, &old.name))));
    kept_foreign.count() + foreign.len() == after.foreign_keys.len()
        && !(drops_a_missing_one || has_two_names || replaces_an_index && !before.indexes.is_empty())
}
