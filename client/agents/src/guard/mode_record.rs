//! Where a guard notes the parallel mode that it has replaced, so that its successor can put it back.
//!
//! The note is a comment at the beginning of the replica's `init_slave`, where it has no effect. That needs no further
//! grant and no coordinator, and the note lasts exactly as long as the changed mode does: a restart of the server
//! forgets both.

use ddlgate_mysql::literal;

use super::server::Replica;
use crate::error::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct ModeRecord {
    /// What `slave_parallel_mode` was.
    pub mode: String,
    pub stage: Stage,
}

/// In the first and the last, a stopped applier is the guard's to start.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Switching,
    Serial,
    Restoring,
}

const STAGES: [(Stage, &str); 3] =
    [(Stage::Switching, "switching"), (Stage::Serial, "serial"), (Stage::Restoring, "restoring")];

impl ModeRecord {
    pub fn at(&self, stage: Stage) -> Self {
        Self { mode: self.mode.clone(), stage }
    }

    pub async fn read(replica: &mut Replica) -> Result<Option<Self>> {
        let setting: Option<String> = replica.session.one("SELECT @@global.init_slave").await?;
        Ok(Self::within(&setting.unwrap_or_default(), &opening(replica)))
    }

    /// `None` removes the note. The rest of the setting stays, with the notes of other connections' guards.
    pub async fn write(replica: &mut Replica, record: Option<&Self>) -> Result<()> {
        let opening = opening(replica);
        let note = record.map_or(String::new(), |record| record.note(&opening));
        let old = literal(&format!("\\Q{opening}\\E[a-z ,]+\\*/ "));
        let rest = format!("REGEXP_REPLACE(COALESCE(@@global.init_slave, ''), {old}, '')");
        Ok(replica.session.run(&format!("SET GLOBAL init_slave = CONCAT({}, {rest})", literal(&note))).await?)
    }

    fn note(&self, opening: &str) -> String {
        let stage = STAGES.iter().find(|(stage, _)| *stage == self.stage).map_or("", |(_, word)| word);
        format!("{opening}{}, {stage} */ ", self.mode)
    }

    fn within(setting: &str, opening: &str) -> Option<Self> {
        let (mode, stage) = setting.split_once(opening)?.1.split_once(" */")?.0.split_once(", ")?;
        let (stage, _) = STAGES.iter().find(|(_, word)| *word == stage)?;
        Some(Self { mode: mode.into(), stage: *stage })
    }
}

/// A connection's name can hold anything, so it is written in hexadecimal.
fn opening(replica: &Replica) -> String {
    let name = replica.connection.as_deref().unwrap_or_default().to_lowercase();
    let connection = if name.is_empty() { String::new() } else { format!(" of connection x{}", hex::encode(name)) };
    format!("/* ddlgate puts back the slave_parallel_mode{connection}: ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_connection_finds_its_own_note_before_the_users_statement() {
        let [one, other] = [("optimistic", Stage::Serial), ("conservative", Stage::Restoring)]
            .map(|(mode, stage)| ModeRecord { mode: mode.into(), stage });
        let setting = one.note("/* a: ") + &other.note("/* b: ") + "SET NAMES utf8";
        assert_eq!(
            ["/* a: ", "/* b: ", "/* c: "].map(|opening| ModeRecord::within(&setting, opening)),
            [Some(one), Some(other), None]
        );
    }
}
