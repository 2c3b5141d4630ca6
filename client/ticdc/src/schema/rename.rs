//! Putting the steps of a multi-table rename back in order. Each has a file, and no file has its place.

use std::collections::HashMap;

use ddlgate_change::Table;

/// How many steps may be tried. Only names that several steps share make any be tried twice.
const EFFORT: usize = 100_000;

/// Why the steps of a rename cannot be put in order.
#[derive(Debug, PartialEq, Eq)]
pub enum Unsolved {
    /// No order works.
    Impossible,
    /// Two orders work, and end differently.
    Ambiguous,
}

/// Old and new names.
pub type Step = (Table, Table);

/// For each name, folded, whether it is in use beforehand. `None` where the steps do not tell, since they give it
/// away as often as they take it.
pub fn names_in_use(steps: &[Step]) -> HashMap<Table, Option<bool>> {
    let mut balance = HashMap::<Table, i64>::new();
    for (old, new) in steps {
        *balance.entry(old.folded()).or_default() += 1;
        *balance.entry(new.folded()).or_default() -= 1;
    }
    balance.into_iter().map(|(name, balance)| (name, (balance != 0).then_some(balance > 0))).collect()
}

#[derive(Clone)]
struct Attempt {
    /// For each name in use, the name that its table had at first.
    tables: HashMap<Table, Table>,
    done: Vec<usize>,
    left: Vec<usize>,
}

/// The indexes of the steps, in an order in which each finds its old name in use and its new name free.
pub fn order(steps: &[Step], in_use: impl Iterator<Item = Table>) -> Result<Vec<usize>, Unsolved> {
    let steps: Vec<Step> = steps.iter().map(|(old, new)| (old.folded(), new.folded())).collect();
    let shares = |end: fn(&Step) -> &Table| {
        let mut counts = HashMap::<&Table, usize>::new();
        steps.iter().for_each(|step| *counts.entry(end(step)).or_default() += 1);
        steps.iter().map(|step| counts[end(step)] > 1).collect::<Vec<_>>()
    };
    let (shares_old, shares_new) = (shares(|step| &step.0), shares(|step| &step.1));
    let tables = in_use.map(|name| (name.clone(), name)).collect();
    let mut attempts = vec![Attempt { tables, done: Vec::new(), left: (0..steps.len()).collect() }];
    let (mut solved, mut effort) = (None::<Attempt>, 0);
    while let Some(mut attempt) = attempts.pop() {
        effort += steps.len();
        if effort > EFFORT.max(steps.len()) {
            return Err(Unsolved::Ambiguous);
        }
        // A step that competes with no other can be taken at once.
        while let Some(place) = (attempt.left.iter())
            .position(|index| !shares_old[*index] && !shares_new[*index] && attempt.allows(&steps[*index]))
        {
            attempt.take(place, &steps);
        }
        for place in (0..attempt.left.len()).filter(|place| attempt.allows(&steps[attempt.left[*place]])) {
            let mut next = attempt.clone();
            next.take(place, &steps);
            attempts.push(next);
        }
        if attempt.left.is_empty() && solved.get_or_insert(attempt.clone()).tables != attempt.tables {
            return Err(Unsolved::Ambiguous);
        }
    }
    solved.map(|attempt| attempt.done).ok_or(Unsolved::Impossible)
}

impl Attempt {
    fn allows(&self, (old, new): &Step) -> bool {
        self.tables.contains_key(old) && (old == new || !self.tables.contains_key(new))
    }

    fn take(&mut self, place: usize, steps: &[Step]) {
        let index = self.left.remove(place);
        let (old, new) = &steps[index];
        let table = self.tables.remove(old);
        self.tables.extend(table.map(|table| (new.clone(), table)));
        self.done.push(index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Steps such as `ab` for a to b, and the names in use.
    fn solve(steps: &str, in_use: &str) -> Result<String, Unsolved> {
        let (words, table) = (steps.split(' ').collect::<Vec<_>>(), |name: &str| Table::new("d", name));
        let steps: Vec<Step> = words.iter().map(|word| (table(&word[..1]), table(&word[1..]))).collect();
        let order = order(&steps, in_use.chars().map(|name| table(&name.to_string())))?;
        Ok(order.into_iter().map(|index| words[index]).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn the_order_follows_from_the_names_in_use() {
        assert_eq!(solve("nt to", "nt").unwrap(), "to nt");
        assert_eq!(solve("to nt", "n").unwrap(), "nt to");
        assert_eq!(solve("ba tb at", "ab").unwrap(), "at ba tb");
        assert_eq!(solve("ba tb dc td at ct", "abcd").unwrap().len(), 17);
    }

    #[test]
    fn a_lost_step_or_a_choice_is_refused() {
        assert_eq!(solve("ba tb ct dc td", "abcd"), Err(Unsolved::Impossible));
        assert_eq!(solve("at tx bt ty", "ab"), Err(Unsolved::Ambiguous));
    }
}
