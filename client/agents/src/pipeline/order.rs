//! The DDLs that lie ahead of a reader, which are compared with those of the log that it reads.
//!
//! A replica may log its transactions in another order than its primary, or lack a DDL. As long as each DDL has the
//! position that it has in the feed, every row lies on the right side of each.

use std::collections::{HashMap, VecDeque};

use ddlgate_binlog::{gtid::Gtid, transaction::Ended};
use ddlgate_client::{Gap, Statement};

use super::place::Point;
use crate::{Error, error::Result};

/// A stable DDL, or a gap.
pub(super) struct Ddl {
    pub position: u64,
    pub ordinal: u32,
    pub statement: Statement,
    pub gap: Option<Gap>,
    /// If not, it may have changed any table.
    pub is_understood: bool,
}

impl Ddl {
    /// The point of the tables that have everything before it.
    pub fn before(&self) -> Point {
        (self.position, self.ordinal)
    }

    /// The point of those that have it too.
    pub fn point(&self) -> Point {
        (self.position, self.ordinal.saturating_add(1))
    }
}

#[derive(Default)]
pub(super) struct Order {
    /// The stable DDLs that the reader has not passed, with their GTIDs.
    ahead: VecDeque<(Ddl, Option<Gtid>)>,
    positions_ahead: HashMap<Gtid, u64>,
    /// The position through which it has passed all.
    passed_through: u64,
    pub has_passed_a_transaction: bool,
    pub ddls_passed: u64,
}

impl Order {
    /// For a reader that takes the transactions above a position.
    pub fn after(position: u64) -> Self {
        Self { passed_through: position, ..Self::default() }
    }

    pub fn expect(&mut self, ddl: Ddl) {
        let gtid = Gtid::of(&ddl.statement.parsed_source_position());
        self.positions_ahead.extend(gtid.map(|gtid| (gtid, ddl.position)));
        self.ahead.push_back((ddl, gtid));
    }

    /// A feed that imported nothing may not know where its producer began, so its first DDL need not be the log's.
    pub fn ensure_same(&self, ended: &Ended, has_every_gtid: bool, knows_its_beginning: bool) -> Result<()> {
        let (here, own) = (ended.after.position(), ended.gtid);
        let must_have_it = ended.has_ddl && has_every_gtid && (knows_its_beginning || self.ddls_passed > 0);
        // What the log has before the place where this run began was not compared on the way.
        let near = self.ahead.iter().take_while(|(ddl, _)| ddl.position <= here || !self.has_passed_a_transaction);
        let missed = near
            .filter_map(|(ddl, gtid)| Some((ddl.position, (*gtid)?)))
            .find(|&(position, gtid)| gtid != own && (position <= here || ended.after.contains(gtid)));
        let problem = match (missed, self.positions_ahead.get(&own)) {
            (Some((position, gtid)), _) => format!("the feed has the DDL {gtid} at {position}, and this log does not"),
            (None, Some(&position)) if position > here => format!("the feed has this DDL at {position}"),
            // A run can end between a `CREATE TABLE … SELECT` and its rows.
            (None, None) if must_have_it && self.passed_through + 1 < here => "the feed does not have this DDL".into(),
            _ => return Ok(()),
        };
        Err(Error::OtherHistory(format!(
            "stopped before position {here} ({own}): {problem}, so the schemas may not fit the rows. The source orders \
             its transactions or GTID domains differently from the producer's, or has other contents; give the --source \
             that the producer reads. A tier that has read another server may then miss or repeat rows, which a new tier \
             does not"
        )))
    }

    /// The first DDL that the reader has not passed.
    pub fn next(&self) -> Option<&Ddl> {
        self.ahead.front().map(|(ddl, _)| ddl)
    }

    /// Passes that DDL.
    pub fn take_next(&mut self) -> Option<Ddl> {
        let (ddl, gtid) = self.ahead.pop_front()?;
        gtid.and_then(|gtid| self.positions_ahead.remove(&gtid));
        (self.ddls_passed, self.passed_through) = (self.ddls_passed + 1, self.passed_through.max(ddl.position));
        Some(ddl)
    }

    pub fn pass(&mut self, ended: &Ended) {
        (self.has_passed_a_transaction, self.passed_through) = (true, ended.after.position());
    }
}
