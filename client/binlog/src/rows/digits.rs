//! Numbers with leading zeros. `format!` takes several times as long, and most of the time of decoding a row.

/// Appends a number, with zeros before it up to so many digits.
pub(super) fn push_padded(text: &mut String, number: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    (digits.len()..width).for_each(|_| text.push('0'));
    digits.chars().for_each(|digit| text.push(digit));
}
