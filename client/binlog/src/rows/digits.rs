//! Numbers with leading zeros. `format!` takes several times as long, and most of the time of decoding a row.

/// Appends a number, with zeros before it up to so many digits.
#[inline]
pub(super) fn push_padded(text: &mut String, number: u64, width: usize) {
    match (width, number) {
        (2, ..100) => push_pair(text, number),
        (4, ..10_000) => [number / 100, number % 100].into_iter().for_each(|pair| push_pair(text, pair)),
        _ => push_any(text, number, width),
    }
}

#[inline]
fn push_pair(text: &mut String, pair: u64) {
    text.push(char::from(b'0' + (pair / 10 % 10) as u8));
    text.push(char::from(b'0' + (pair % 10) as u8));
}

fn push_any(text: &mut String, number: u64, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let digits = buffer.format(number);
    (digits.len()..width).for_each(|_| text.push('0'));
    text.push_str(digits);
}
