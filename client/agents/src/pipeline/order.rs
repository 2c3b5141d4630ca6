//! Compares the DDLs of the log that is read with the feed's.
//!
//! A replica may log its transactions in another order than its primary, or lack a DDL. As long as each DDL has the
//! position that it has in the feed, every row lies on the right side of each.

use std::collections::{HashMap, VecDeque};

use ddlgate_binlog::{gtid::Gtid, transaction::Ended};
use ddlgate_client::Key;

use crate::{Error, error::Result};

#[derive(Default)]
pub(super) struct Order {
    /// The stable DDLs that the tier has not passed, with their ordinals and GTIDs.
    ahead: VecDeque<(u64, u32, Option<Gtid>)>,
    positions_ahead: HashMap<Gtid, u64>,
    /// Those that it has passed, and not yet marked.
    pub passed: VecDeque<Key>,
    /// The position through which it has passed all.
    passed_through: u64,
    pub has_passed_a_transaction: bool,
    pub ddls_passed: u64,
}

impl Order {
    pub fn expect(&mut self, position: u64, ordinal: u32, gtid: Option<Gtid>) {
        self.positions_ahead.extend(gtid.map(|gtid| (gtid, position)));
        self.ahead.push_back((position, ordinal, gtid));
    }

    /// A feed that imported nothing may not know where its producer began, so its first DDL need not be the log's.
    pub fn ensure_same(&self, ended: &Ended, has_every_gtid: bool, knows_its_beginning: bool) -> Result<()> {
        let (here, own) = (ended.after.position(), ended.gtid);
        let must_have_it = ended.has_ddl && has_every_gtid && (knows_its_beginning || self.ddls_passed > 0);
        // What the log has before the place where this run began was not compared on the way.
        let near = self.ahead.iter().take_while(|(position, ..)| *position <= here || !self.has_passed_a_transaction);
        let missed = near
            .filter_map(|&(position, _, gtid)| Some((position, gtid?)))
            .find(|&(position, gtid)| gtid != own && (position <= here || ended.after.contains(gtid)));
        let problem = match (missed, self.positions_ahead.get(&own)) {
            (Some((position, gtid)), _) => format!("the feed has the DDL {gtid} at {position}, and this log does not"),
            (None, Some(&position)) if position > here => format!("the feed has this DDL at {position}"),
            // A run can end between a `CREATE TABLE … SELECT` and its rows.
            (None, None) if must_have_it && self.passed_through + 1 < here => "the feed does not have this DDL".into(),
            _ => return Ok(()),
        };
        Err(Error::Config(format!(
            "stopped before position {here} ({own}): {problem}, so the schemas may not fit the rows. The source orders \
             its transactions or GTID domains differently from the producer's, or has other contents; give the --source \
             that the producer reads. A tier that has read another server may then miss or repeat rows, which a new tier \
             does not"
        )))
    }

    /// The position of the last DDL at or below this one that the tier has not passed.
    pub fn last_through(&self, through: u64) -> Option<u64> {
        self.ahead.iter().map(|(position, ..)| *position).take_while(|position| *position <= through).last()
    }

    pub fn pass(&mut self, ended: &Ended) {
        self.has_passed_a_transaction = true;
        self.pass_through(ended.after.position());
    }

    pub fn pass_through(&mut self, through: u64) {
        self.passed_through = through;
        while let Some(&(position, ordinal, gtid)) = self.ahead.front().filter(|(position, ..)| *position <= through) {
            self.ahead.pop_front();
            self.ddls_passed += 1;
            gtid.and_then(|gtid| self.positions_ahead.remove(&gtid));
            self.passed.push_back(Key::Ddl { position, ordinal });
        }
    }
}
