//! Tells a row that is wrong from one that is late.
//!
//! Each round reads the source, waits until the tier has passed that position, and reads the target. The target may be
//! further on by then, so no single round proves anything. A value is wrong if the target has kept it through every
//! round while the source never showed it. A value that flips to and fro looks like that in at most one round of four.

use std::collections::HashMap;

use tokio::time::sleep;

use super::{
    Compared, POLL, RowDifference, RowFault, Run, SOURCE, TARGET,
    reading::{Key, Pair, Wanted, hash_of},
};
use crate::error::Result;

const ROUNDS: usize = 12;
/// A round in which the source's position stood still leaves next to no doubt, so it counts for several.
const WORTH_OF_A_QUIET_ROUND: usize = 4;
const KEYS_PER_QUERY: usize = 200;

/// A row that differed at one moment.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Suspect {
    Key(Key),
    /// In a table without a key, all rows whose values have this hash.
    Values(u64),
}

/// What a server has of a suspect. The first value is the number of its rows, and the others are the hashes of its
/// columns if it has a key and exists.
type Sighting = Vec<u64>;

struct Watched {
    suspect: Suspect,
    /// Its key, or its values, once a server has shown it.
    name: Key,
    /// How many rows the source had at the last look.
    originals: u64,
    /// What the target has shown first.
    copy: Sighting,
    /// The places in that which the target has shown every time, and the source never.
    doubtful: Vec<usize>,
    has_moved: bool,
}

impl Run<'_> {
    pub(super) async fn watch(&mut self, pair: &Pair, suspects: Vec<Suspect>, compared: &mut Compared) -> Result<()> {
        let mut watched: Vec<Watched> = suspects.into_iter().map(Watched::new).collect();
        let mut rounds = 0;
        while rounds < ROUNDS && !watched.is_empty() {
            let began_at = self.position().await?;
            let originals = self.look(pair, SOURCE, &mut watched).await?;
            let read_at = self.position().await?;
            compared.obstacle = self.until_passed(read_at).await?;
            if compared.obstacle.is_some() {
                return Ok(());
            }
            let copies = self.look(pair, TARGET, &mut watched).await?;
            let mut sightings = originals.into_iter().zip(copies);
            watched.retain_mut(|row| {
                let Some((original, copy)) = sightings.next().filter(|(original, copy)| original != copy) else {
                    return false;
                };
                row.note(original, copy);
                compared.changing_rows += u64::from(row.doubtful.is_empty() && row.has_moved);
                !row.doubtful.is_empty()
            });
            if !watched.is_empty() {
                sleep(POLL).await;
            }
            rounds += if self.position().await? == began_at { WORTH_OF_A_QUIET_ROUND } else { 1 };
        }
        for difference in watched.into_iter().map(|row| row.into_difference(pair)) {
            // Two ranges can share a row on a target with another collation.
            if !compared.is_settled() && (pair.key.is_empty() || !compared.differences.contains(&difference)) {
                compared.differences.push(difference);
            }
        }
        Ok(())
    }

    /// A sighting of each row, in their order.
    async fn look(&mut self, pair: &Pair, side: usize, watched: &mut [Watched]) -> Result<Vec<Sighting>> {
        let mut all = Vec::new();
        let (at_once, wanted) =
            if pair.key.is_empty() { (watched.len(), Wanted::ShownValues) } else { (KEYS_PER_QUERY, Wanted::Cells) };
        for some in watched.chunks_mut(at_once) {
            let mut found: HashMap<Suspect, (Key, Sighting)> =
                some.iter().map(|row| (row.suspect.clone(), (Key::new(), vec![0]))).collect();
            let selection =
                if pair.key.is_empty() { "TRUE".into() } else { pair.among(some.iter().map(|row| &row.name)) };
            pair.read(self.session(side), side, &selection, wanted, |row| {
                let suspect = if pair.key.is_empty() {
                    Suspect::Values(hash_of(&row.cells))
                } else {
                    Suspect::Key(row.key.clone())
                };
                if let Some((name, sighting)) = found.get_mut(&suspect) {
                    let cells = row.cells.into_iter().filter(|_| !pair.key.is_empty());
                    (*name, *sighting) = (row.key, [sighting[0] + 1].into_iter().chain(cells).collect());
                }
            })
            .await?;
            for row in some {
                let (name, sighting) = &found[&row.suspect];
                if row.name.is_empty() {
                    row.name.clone_from(name);
                }
                all.push(sighting.clone());
            }
        }
        Ok(all)
    }
}

impl Watched {
    fn new(suspect: Suspect) -> Self {
        let name = if let Suspect::Key(key) = &suspect { key.clone() } else { Key::new() };
        Self { suspect, name, originals: 0, copy: Sighting::new(), doubtful: Vec::new(), has_moved: false }
    }

    fn note(&mut self, original: Sighting, copy: Sighting) {
        if self.copy.is_empty() {
            (self.doubtful, self.copy) = ((0..copy.len()).collect(), copy.clone());
        }
        self.has_moved |= copy != self.copy;
        // The target may have been ahead of an earlier reading of the source.
        self.has_moved &= original != self.copy;
        self.doubtful.retain(|&place| {
            let first = self.copy.get(place);
            copy.get(place) == first && original.get(place) != first
        });
        self.originals = original[0];
    }

    fn into_difference(self, pair: &Pair) -> RowDifference {
        let counts_differ = self.doubtful.contains(&0);
        let fault = match self.originals > self.copy[0] {
            true if counts_differ => RowFault::Missing,
            false if counts_differ => RowFault::Extra,
            _ => RowFault::Differs(self.doubtful.iter().map(|place| pair.columns[place - 1].name.clone()).collect()),
        };
        let named = if pair.key.is_empty() { &pair.columns } else { &pair.key };
        RowDifference { key: named.iter().map(|field| field.name.clone()).zip(self.name).collect(), fault }
    }
}
