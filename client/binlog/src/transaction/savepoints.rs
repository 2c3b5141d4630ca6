//! Finds the savepoint that a logged `ROLLBACK TO` means.
//!
//! A trigger's savepoints have a scope of their own, but the log has them under their bare names. They show only in
//! that they cut a statement's rows into several runs, each of which begins with the same table maps.

use std::collections::HashMap;

use ddlgate_mysql::Database;
use ddlgate_sql::{Dialect, Session, tokens};

use crate::{Result, Unreadable, event::Bytes};

const ENDS_THE_STATEMENT: u16 = 0x0001;
/// MariaDB's flag on a table map.
const HAS_TRIGGERS: u16 = 0x4000;
const NO_SUCH_SAVEPOINT: u16 = 1305;

#[derive(Default)]
pub(super) struct Savepoints {
    /// Oldest first.
    all: Vec<Savepoint>,
    run: Run,
    last: Last,
}

struct Savepoint {
    name: String,
    /// Of the transaction's spool.
    length: u64,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Session,
    PerhapsTrigger,
    Trigger,
}

#[derive(Default, PartialEq)]
enum Last {
    Map,
    RowsThatGoOn,
    #[default]
    Other,
}

/// Table maps, and the rows that follow them.
#[derive(Default)]
struct Run {
    /// The id of the first map, if that table has triggers.
    table: Option<u64>,
    /// Those that a rollback may take away.
    maps: Vec<Vec<u8>>,
    has_rows: bool,
    has_rows_of_table: bool,
    /// Its statement began with a row of that table, so the triggers run after each row.
    may_go_on: bool,
    /// How many savepoints there were at its last rows.
    savepoints: usize,
    /// If it may go on with a statement: how many there were before that statement's first, and after its last run.
    goes_on_from: Option<(usize, usize)>,
}

impl Savepoints {
    pub(crate) fn see_map(&mut self, body: &[u8]) -> std::result::Result<(), Unreadable> {
        let (id, flags) = id_and_flags(body)?;
        if std::mem::replace(&mut self.last, Last::Map) != Last::Map {
            let Run { table, may_go_on, savepoints, goes_on_from, .. } = self.run;
            let goes_on = table == Some(id) && may_go_on && self.all.len() > savepoints;
            let goes_on_from = goes_on.then(|| (goes_on_from.map_or(savepoints, |(first, _)| first), savepoints));
            self.run = Run { table: (flags & HAS_TRIGGERS != 0).then_some(id), goes_on_from, ..Run::default() };
        }
        self.run.maps.extend((!self.all.is_empty()).then(|| body.to_vec()));
        Ok(())
    }

    pub(crate) fn see_rows(&mut self, body: &[u8]) -> std::result::Result<(), Unreadable> {
        let ((id, flags), run) = (id_and_flags(body)?, &mut self.run);
        let (is_of_table, ends) = (run.table == Some(id), flags & ENDS_THE_STATEMENT != 0);
        if !std::mem::replace(&mut run.has_rows, true) {
            run.goes_on_from = run.goes_on_from.filter(|_| !is_of_table);
            run.may_go_on = is_of_table || run.goes_on_from.is_some();
            let between = run.goes_on_from.map_or(usize::MAX, |(_, last)| last);
            self.all.iter_mut().skip(between).for_each(|savepoint| savepoint.owner = Owner::PerhapsTrigger);
        }
        run.has_rows_of_table |= is_of_table;
        // No statement of the session's fires a table's triggers and leaves the table alone.
        if let Some((first, _)) = run.goes_on_from.take_if(|_| ends && !run.has_rows_of_table) {
            self.all.iter_mut().skip(first).for_each(|savepoint| savepoint.owner = Owner::Trigger);
        }
        run.savepoints = self.all.len();
        self.last = if ends { Last::Other } else { Last::RowsThatGoOn };
        Ok(())
    }

    pub fn set(&mut self, name: String, length: u64) {
        self.all.push(Savepoint { name, length, owner: Owner::Session });
        self.last = Last::Other;
    }

    /// Gives the length that the spool goes back to.
    pub(crate) fn roll_back_to(&mut self, name: &str) -> std::result::Result<u64, Unreadable> {
        let is_by_trigger = std::mem::take(&mut self.last) == Last::RowsThatGoOn;
        let named = || (0..self.all.len()).rev().filter(|index| self.all[*index].name == name);
        let unknown = Unreadable::Misplaced("a transaction rolls back to a savepoint that it did not set");
        let mut index = named().next().ok_or(unknown)?;
        let statement_began = self.run.goes_on_from.take().map_or(index, |(first, _)| first.min(index));
        if is_by_trigger {
            self.all[statement_began..].iter_mut().for_each(|savepoint| savepoint.owner = Owner::Trigger);
        } else {
            let mut of_session = named().filter(|index| self.all[*index].owner != Owner::Trigger);
            index = of_session.next().unwrap_or(index);
            if self.all[index].owner == Owner::PerhapsTrigger && of_session.next().is_some() {
                return Err(Unreadable::Misplaced(
                    "a transaction rolls back to a savepoint that a trigger may have set too",
                ));
            }
        }
        self.all.truncate(index + 1);
        self.run.savepoints = self.run.savepoints.min(self.all.len());
        Ok(self.all[index].length)
    }

    /// After a trigger's rollback, MariaDB logs more rows under the table maps that it has just rolled back.
    pub(crate) fn last_maps(&self) -> &[Vec<u8>] {
        &self.run.maps
    }
}

/// Table maps and rows events both begin with them.
fn id_and_flags(body: &[u8]) -> std::result::Result<(u64, u16), Unreadable> {
    let mut body = Bytes(body);
    Ok((body.number(6)?, body.u16()?))
}

/// Which letters the source takes for the same in a savepoint's name. Most servers ignore accents, and newer MariaDBs
/// do not.
#[derive(Default)]
pub struct Letters(HashMap<char, char>);

impl Letters {
    pub(crate) fn knows_all_of(&self, text: &str) -> bool {
        text.chars().all(|letter| letter.is_ascii() || self.0.contains_key(&letter))
    }

    pub async fn learn(&mut self, text: &str, source: &Database) -> Result<()> {
        let (mut session, ..) = source.connect_to_any().await?;
        session.run("BEGIN").await?;
        session.run("SAVEPOINT `é`").await?;
        let ignores_accents = match session.run("ROLLBACK TO e").await {
            Err(error) if error.code() == Some(NO_SUCH_SAVEPOINT) => false,
            done => done.map(|()| true)?,
        };
        for letter in text.chars().filter(|letter| !letter.is_ascii()) {
            let text =
                format!("CONVERT(x'{}' USING utf8mb4) COLLATE utf8mb4_general_ci", hex::encode(letter.to_string()));
            let weight = match ignores_accents {
                true => char::from_u32(session.one(&format!("SELECT CONV(HEX(WEIGHT_STRING({text})), 16, 10)")).await?),
                false => letter.to_uppercase().next().filter(|_| letter.to_uppercase().len() == 1),
            };
            self.0.insert(letter, weight.unwrap_or(letter));
        }
        Ok(())
    }

    /// One spelling for all that mean the same savepoint. The server quotes a name as the session's settings say.
    pub fn name(&self, quoted: &[u8]) -> String {
        let (quoted, session) = (
            String::from_utf8_lossy(quoted),
            Session { dialect: Dialect::MySql, database: "", sql_mode: "ANSI_QUOTES" },
        );
        let name = tokens(&quoted, &session).pop().and_then(|token| token.name).unwrap_or((*quoted).into());
        name.chars().map(|letter| self.0.get(&letter).copied().unwrap_or(letter.to_ascii_uppercase())).collect()
    }
}
