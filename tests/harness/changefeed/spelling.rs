//! Where TiDB and MariaDB need other words for the same thing, a workload's statement has both. The upstream, which is a
//! MariaDB, runs its own, and the schema file gets TiDB's.

use super::{Draw, upstream::Upstream};

const OPEN: char = '⟦';
const MIDDLE: char = '¦';
const CLOSE: char = '⟧';

pub(super) fn either(tidb: &str, mariadb: &str) -> String {
    format!("{OPEN}{tidb}{MIDDLE}{mariadb}{CLOSE}")
}

pub(super) fn for_tidb(sql: &str) -> String {
    choose(sql, 0)
}

pub(super) fn for_mariadb(sql: &str) -> String {
    choose(sql, 1)
}

fn choose(sql: &str, side: usize) -> String {
    let pieces = sql.split([OPEN, CLOSE]).enumerate();
    pieces.map(|(at, piece)| if at % 2 == 0 { piece } else { piece.split(MIDDLE).nth(side).unwrap() }).collect()
}

impl Upstream {
    /// Each pair of TiDB's words and MariaDB's is left out more often than not.
    pub(super) fn sometimes(&mut self, pairs: &[(&str, &str)]) -> String {
        let drawn = pairs.iter().filter(|_| self.spelling_rng.percent(25));
        drawn.map(|(tidb, mariadb)| either(tidb, mariadb)).collect()
    }

    /// A name that exists, which TiDB finds in any letter case.
    pub(super) fn in_any_case(&mut self, name: &str) -> String {
        if self.spelling_rng.percent(30) { either(&name.to_uppercase(), name) } else { name.into() }
    }
}
