//! Finds the rows that differ at one moment, with memory that does not follow the size of a table.

use std::collections::{HashMap, HashSet};

use ddlgate_mysql::dictionary::LISTING_TIME;

use super::{
    Compared, Run, SOURCE, TARGET,
    reading::{Key, Pair, Wanted, hash_of},
    watch::Suspect,
};
use crate::error::Result;

const ROWS_PER_RANGE: usize = 10_000;
/// So many rows are gathered before they are looked at again.
const SUSPECTS_AT_ONCE: usize = 2_000;
/// A table without a key is compared in so many parts, by the hashes of its rows.
const BUCKETS: u64 = 1 << 16;
/// Each reading of such a table keeps the hashes of about so many rows.
const HASHES_AT_ONCE: u64 = 500_000;

impl Run<'_> {
    pub(super) async fn scan(&mut self, pair: &Pair, compared: &mut Compared) -> Result<()> {
        let mut suspects = Vec::new();
        if pair.key.is_empty() {
            self.scan_buckets(pair, &mut suspects, compared).await?;
        } else {
            self.scan_ranges(pair, &mut suspects, compared).await?;
        }
        self.settle(pair, &mut suspects, 1, compared).await
    }

    /// Settles the suspects if there are at least so many.
    async fn settle(
        &mut self,
        pair: &Pair,
        suspects: &mut Vec<Suspect>,
        at_least: usize,
        compared: &mut Compared,
    ) -> Result<()> {
        // Each look at a table without a key reads all of it.
        let at_once = if pair.key.is_empty() { 50 * SUSPECTS_AT_ONCE } else { SUSPECTS_AT_ONCE };
        while suspects.len() >= at_least && !compared.is_settled() {
            let some = suspects.drain(..suspects.len().min(at_once)).collect();
            self.watch(pair, some, compared).await?;
        }
        Ok(())
    }

    /// The ranges are in the source's order. A target with another collation has other rows in some of them, but each of
    /// its rows in at least one, and a second look at a row goes by its key alone.
    async fn scan_ranges(&mut self, pair: &Pair, suspects: &mut Vec<Suspect>, compared: &mut Compared) -> Result<()> {
        let mut after: Option<Key> = None;
        loop {
            let (rest, mut through) = (pair.range(after.as_ref(), None), None);
            let last = pair.page(&rest, ROWS_PER_RANGE - 1, 1);
            pair.read(self.session(SOURCE), SOURCE, &last, Wanted::Keys, |row| through = Some(row.key)).await?;
            match self.count_if_equal(pair, &pair.range(after.as_ref(), through.as_ref())).await? {
                Some(count) => compared.rows += count,
                None => through = self.list_range(pair, after.as_ref(), suspects, compared).await?,
            }
            self.settle(pair, suspects, SUSPECTS_AT_ONCE, compared).await?;
            if through.is_none() || compared.is_settled() {
                return Ok(());
            }
            after = through;
        }
    }

    async fn count_if_equal(&mut self, pair: &Pair, range: &str) -> Result<Option<u64>> {
        let [Some(of_source), Some(of_target)] = [SOURCE, TARGET].map(|side| pair.checksum(side, range)) else {
            return Ok(None);
        };
        let [source, target] = &mut self.servers;
        let (ours, theirs) = tokio::join!(
            source.dictionary.session.rows_within::<(u64, String)>(LISTING_TIME, &of_source),
            target.dictionary.session.rows_within::<(u64, String)>(LISTING_TIME, &of_target),
        );
        let (ours, theirs) = (ours?, theirs?);
        Ok(ours.first().filter(|_| ours == theirs).map(|(count, _)| *count))
    }

    /// Compares the next range row by row, and returns its last key if another follows.
    async fn list_range(
        &mut self,
        pair: &Pair,
        after: Option<&Key>,
        suspects: &mut Vec<Suspect>,
        compared: &mut Compared,
    ) -> Result<Option<Key>> {
        let (mut rows, mut last) = (HashMap::new(), None);
        let page = pair.page(&pair.range(after, None), 0, ROWS_PER_RANGE);
        pair.read(self.session(SOURCE), SOURCE, &page, Wanted::Cells, |row| {
            last = Some(row.key.clone());
            rows.insert(row.key, hash_of(row.cells));
        })
        .await?;
        compared.rows += rows.len() as u64;
        let through = last.filter(|_| rows.len() == ROWS_PER_RANGE);
        // The target may have any number of rows in that range.
        let mut reached = after.cloned();
        loop {
            let (page, mut count) = (pair.page(&pair.range(reached.as_ref(), through.as_ref()), 0, ROWS_PER_RANGE), 0);
            pair.read(self.session(TARGET), TARGET, &page, Wanted::Cells, |row| {
                (reached, count) = (Some(row.key.clone()), count + 1);
                if rows.remove(&row.key) != Some(hash_of(row.cells)) {
                    suspects.push(Suspect::Key(row.key));
                }
            })
            .await?;
            self.settle(pair, suspects, SUSPECTS_AT_ONCE, compared).await?;
            if count < ROWS_PER_RANGE || compared.is_settled() {
                break;
            }
        }
        let mut lacking: Vec<Key> = rows.into_keys().collect();
        lacking.sort();
        suspects.extend(lacking.into_iter().map(Suspect::Key));
        Ok(through)
    }

    async fn scan_buckets(&mut self, pair: &Pair, suspects: &mut Vec<Suspect>, compared: &mut Compared) -> Result<()> {
        // For each bucket and server, the number of its rows and the sum of their hashes.
        let mut buckets = HashMap::<u64, [(u64, u64); 2]>::new();
        self.hashes(pair, |side, hash| {
            let (count, sum) = &mut buckets.entry(hash % BUCKETS).or_default()[side];
            (*count, *sum) = (*count + 1, sum.wrapping_add(hash));
        })
        .await?;
        compared.rows = buckets.values().map(|sides| sides[SOURCE].0).sum();
        let mut unequal = buckets.into_iter().filter(|(_, [ours, theirs])| ours != theirs).peekable();
        while unequal.peek().is_some() && !compared.is_settled() {
            let (mut chosen, mut rows) = (HashSet::new(), 0);
            while let Some((bucket, [ours, theirs])) = unequal.next_if(|_| rows < HASHES_AT_ONCE) {
                chosen.insert(bucket);
                rows += ours.0 + theirs.0;
            }
            let mut counts = HashMap::<u64, [u64; 2]>::new();
            self.hashes(pair, |side, hash| {
                if chosen.contains(&(hash % BUCKETS)) {
                    counts.entry(hash).or_default()[side] += 1;
                }
            })
            .await?;
            let differing = counts.into_iter().filter(|(_, [ours, theirs])| ours != theirs);
            suspects.extend(differing.map(|(hash, _)| Suspect::Values(hash)));
            self.settle(pair, suspects, SUSPECTS_AT_ONCE, compared).await?;
        }
        Ok(())
    }

    /// Passes on the hash of every row of both servers.
    async fn hashes(&mut self, pair: &Pair, mut take: impl FnMut(usize, u64)) -> Result<()> {
        for side in [SOURCE, TARGET] {
            pair.read(self.session(side), side, "TRUE", Wanted::Cells, |row| take(side, hash_of(row.cells))).await?;
        }
        Ok(())
    }
}
