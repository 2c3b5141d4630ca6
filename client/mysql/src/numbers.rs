//! A table of numbers, for having a server tabulate what only it knows.

/// A derived table whose column `n` has each number from 0 to `end - 1`. It needs no plugin, privilege or recursion.
pub fn numbers_below(end: u64) -> String {
    let digit: Vec<_> = (0..16).map(|value| format!("SELECT {value} AS d")).collect();
    let places = 0..=end.saturating_sub(1).max(1).ilog(16);
    let sum = places.clone().map(|place| format!("p{place}.d * {}", 16_u64.pow(place))).collect::<Vec<_>>().join(" + ");
    let digits: Vec<_> = places.map(|place| format!("({}) p{place}", digit.join(" UNION ALL "))).collect();
    format!("(SELECT {sum} AS n FROM {} WHERE {sum} < {end})", digits.join(", "))
}
