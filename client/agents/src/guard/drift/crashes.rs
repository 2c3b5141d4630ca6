//! The ALTERs that a crash cut off or that its recovery completed, and whether the replica is past them.

use std::collections::{BTreeMap, BTreeSet};

use ddlgate_client::{Client, Table, fold_case, proto::GetStatusResponse};
use ddlgate_mysql::Session;
use ddlgate_sql::Dialect;

use crate::{
    error::Result,
    guard::{
        Options,
        logged::{self, Logged},
    },
    producer::ddl::changed_tables,
    verify,
};

#[derive(Default)]
pub(super) struct Crashes {
    /// The DDLs up to here have been looked through.
    listed_through: u64,
    /// Those that the replica has yet to pass, by position.
    ahead: BTreeMap<u64, Logged>,
    passed: BTreeSet<u64>,
    /// Kept while the replica lags.
    session: Option<Session>,
}

impl Crashes {
    /// The tables of those that the replica has passed since the last call, spelled as the catalog has them.
    pub async fn newly_passed(
        &mut self,
        client: &Client,
        options: &Options,
        feed: &GetStatusResponse,
    ) -> Result<Vec<Table>> {
        if feed.stable_watermark > self.listed_through {
            for alter in logged::recovered_alters(client, &options.feed, self.listed_through + 1).await? {
                self.add(alter);
            }
            self.listed_through = feed.stable_watermark;
        }
        for (orphan, is_owed) in logged::orphans(client, &options.feed, &options.tier).await? {
            // An observer never marks an abort.
            if options.observe || !is_owed {
                self.add(orphan);
            }
        }
        if self.ahead.is_empty() {
            return Ok(Vec::new());
        }
        let mut session = match self.session.take() {
            Some(session) => session,
            None => options.replica.connect().await?,
        };
        let applied = verify::position::of_server(&mut session, feed).await?;
        let folded = |name: String| if feed.ignore_name_case { fold_case(&name) } else { name };
        let mut tables = Vec::new();
        let (passed, ahead) =
            std::mem::take(&mut self.ahead).into_iter().partition(|(_, alter)| alter.is_within(&applied));
        self.ahead = ahead;
        for (position, alter) in passed {
            self.passed.insert(position);
            let changed = changed_tables(alter.statement, Dialect::MariaDb).into_iter();
            tables.extend(changed.map(|table| Table::new(folded(table.database), folded(table.name))));
        }
        self.session = Some(session).filter(|_| !self.ahead.is_empty());
        Ok(tables)
    }

    fn add(&mut self, alter: Logged) {
        if !self.passed.contains(&alter.position) {
            self.ahead.insert(alter.position, alter);
        }
    }
}
