//! DECIMAL values. They are stored outwards from the point in groups of nine digits, big-endian, with the first bit
//! flipped and, if negative, all bits inverted.

use super::{Result, digits::push_padded};
use crate::{Unreadable, event::Bytes};

const GROUP: usize = 9;
/// The size of a group with so many digits.
const BYTES: [usize; GROUP + 1] = [0, 1, 1, 2, 2, 3, 3, 4, 4, 4];

pub(super) fn read(row: &mut Bytes, precision: usize, scale: usize) -> Result<String> {
    let is_negative = row.0.first().ok_or(Unreadable::Malformed)? & 0x80 == 0;
    let mut is_first = true;
    let mut group = |width: usize| {
        let bits = 8 * BYTES[width];
        let inverted = if is_negative { (1 << bits) - 1 } else { 0 };
        let sign_bit = if std::mem::take(&mut is_first) { 1 << (bits - 1) } else { 0 };
        let group = row.big_endian(BYTES[width])? ^ inverted ^ sign_bit;
        if group < 10_u64.pow(width as u32) { Ok(group) } else { Err(Unreadable::Malformed) }
    };
    let (whole, full) = (precision - scale, |digits: usize| std::iter::repeat_n(GROUP, digits / GROUP));

    let (mut text, mut has_digits) = (String::with_capacity(precision + "-0.".len()), false);
    text.extend(is_negative.then_some('-'));
    for width in [whole % GROUP].into_iter().chain(full(whole)).filter(|width| *width > 0) {
        let group = group(width)?;
        if has_digits || group > 0 {
            push_padded(&mut text, group, if has_digits { width } else { 0 });
            has_digits = true;
        }
    }
    text.extend((!has_digits).then_some('0'));
    text.extend((scale > 0).then_some('.'));
    for width in full(scale).chain([scale % GROUP]).filter(|width| *width > 0) {
        push_padded(&mut text, group(width)?, width);
    }
    Ok(text)
}
