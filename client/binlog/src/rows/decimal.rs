//! DECIMAL values. They are stored outwards from the point in groups of nine digits, big-endian, with the first bit
//! flipped and, if negative, all bits inverted.

use super::Result;
use crate::{Unreadable, event::Bytes};

const GROUP: usize = 9;
/// The size of a group with so many digits.
const BYTES: [usize; GROUP + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub(super) fn read(row: &mut Bytes, precision: usize, scale: usize) -> Result<String> {
    let whole = precision - scale;
    let full = |digits: usize| std::iter::repeat_n(GROUP, digits / GROUP);
    let groups = [whole % GROUP].into_iter().chain(full(whole)).chain(full(scale)).chain([scale % GROUP]);
    let is_negative = row.0.first().ok_or(Unreadable::Malformed)? & 0x80 == 0;

    let mut digits = String::with_capacity(precision);
    for width in groups.filter(|width| *width > 0) {
        let bits = 8 * BYTES[width];
        let inverted = if is_negative { (1 << bits) - 1 } else { 0 };
        let sign_bit = if digits.is_empty() { 1 << (bits - 1) } else { 0 };
        let group = row.big_endian(BYTES[width])? ^ inverted ^ sign_bit;
        digits += &format!("{group:0width$}");
    }
    if digits.len() != precision {
        return Err(Unreadable::Malformed);
    }
    let (whole, fraction) = digits.split_at(whole);
    let (sign, point) = (if is_negative { "-" } else { "" }, if scale > 0 { "." } else { "" });
    Ok(format!("{sign}{:0>1}{point}{fraction}", whole.trim_start_matches('0')))
}
