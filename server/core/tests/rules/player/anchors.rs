//! Calls on anchors. A transaction is a letter, and the text of an anchor has the letters of its transactions.

use ddlgate_core::*;

use super::{Player, print, step::Step};

/// The kind of record, as `state/tables.rs` numbers it.
const ANCHOR: u8 = 30;

/// From the option `anchors=POSITION:LETTERS,…`.
pub fn anchors_of(step: &Step) -> Vec<Anchor> {
    let anchor = |text: &Name| {
        let (position, letters) = text.split_once(':').unwrap();
        Anchor { position: Position(position.parse().unwrap()), source_position: letters.into() }
    };
    step.names("anchors").iter().map(anchor).collect()
}

impl Player {
    pub fn stored_anchors(&self) -> usize {
        self.records.keys().filter(|key| key[0] == ANCHOR).count()
    }

    pub(super) fn resolve(&self, step: &Step) -> Result<String, Error> {
        let Interval { position, previous_ddl, next_ddl, after, through, .. } =
            match self.feed().resolve_position(|letters| Ok(letters.contains(step.argument(0)))) {
                Err(Error::Unresolved(why)) => return Ok(format!("refused {why:?}")),
                interval => interval?,
            };
        let [previous, next] =
            [previous_ddl, next_ddl].map(|id| id.map_or("none".into(), |id| print::key(&Key::Ddl(id))));
        Ok(format!("{position} in {}..{}, between {previous} and {next}", after.position, through.position))
    }
}
