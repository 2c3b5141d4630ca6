//! Which steps of a batch may run while earlier transactions have not committed.
//!
//! Inserts, and updates that change no unique value, commute as long as their rows differ. All else on a table waits for
//! the earlier transactions that write it.

use ddlgate_change::Table;
use foldhash::{HashMap, HashSet};

use super::batch::{Batch, Identity, Step};

/// What one batch writes.
#[derive(Default)]
pub(super) struct Footprint(HashMap<Table, Rows>);

enum Rows {
    /// It inserts the rows with these keys, or updates them in place.
    Keys(HashMap<Identity, usize>),
    /// It inserts rows whose keys it does not know.
    Appended,
    Any,
}

/// A batch's steps, to be run in this order.
#[derive(Default)]
pub(super) struct Steps {
    pub at_once: Vec<Step>,
    /// These run once all earlier transactions have committed.
    pub later: Vec<Step>,
}

/// `earlier` are the batches of the transactions that may not have committed.
pub(super) fn sort(batch: Batch, earlier: &[&Footprint]) -> (Steps, Footprint) {
    let ((closed, open), mut steps, mut own) = (batch.into_steps(), Steps::default(), Footprint::default());
    own.0.extend(closed.iter().flat_map(Step::tables).map(|table| (table.clone(), Rows::Any)));
    let others = |table: &Table| Vec::from_iter(earlier.iter().filter_map(|other| other.0.get(table)));
    let ordered =
        if own.0.keys().all(|table| others(table).is_empty()) { &mut steps.at_once } else { &mut steps.later };
    ordered.extend(closed);
    let has_waiting_steps = !steps.later.is_empty();

    for mut net in open {
        let (table, by_key) = (net.shape.name.clone(), std::mem::take(&mut net.by_key));
        let (others, follows_a_step) = (others(&table), own.0.contains_key(&table));
        let commutes = !follows_a_step && net.entries.iter().all(|entry| entry.before.is_none() || entry.is_in_place);
        let only_inserts = net.entries.iter().all(|entry| entry.before.is_none());
        let is_in_the_way =
            |other: &&Rows| !commutes || matches!(other, Rows::Any) || matches!(other, Rows::Appended) && !only_inserts;
        if follows_a_step && has_waiting_steps || others.iter().any(is_in_the_way) {
            steps.later.push(Step::Net(net));
        } else {
            let is_shared =
                |key: &Identity| others.iter().any(|other| matches!(other, Rows::Keys(keys) if keys.contains_key(key)));
            let shared =
                HashSet::<usize>::from_iter(by_key.iter().filter(|(key, _)| is_shared(key)).map(|(_, index)| *index));
            steps.later.extend((!shared.is_empty()).then(|| Step::Net(net.split_off(&shared))));
            steps.at_once.push(Step::Net(net));
        }
        let rows = match commutes {
            true if by_key.is_empty() => Rows::Appended,
            true => Rows::Keys(by_key),
            false => Rows::Any,
        };
        own.0.insert(table, rows);
    }
    (steps, own)
}

impl Footprint {
    /// Takes in a further batch of the same transaction. It keeps no keys, so that a large transaction takes no memory.
    pub fn add(&mut self, further: Self) {
        if self.0.is_empty() {
            *self = further;
        } else {
            self.0.extend(further.0.into_keys().map(|table| (table, Rows::Any)));
        }
    }
}
