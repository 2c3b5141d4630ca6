//! Where words, numbers and quoted text end. Each function looks at the start of its text and gives a length in bytes.

/// Every byte of a character outside ASCII counts, so no token ends inside a character.
pub(crate) fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

pub(super) fn word_len(text: &[u8]) -> usize {
    text.iter().take_while(|&&byte| is_word_byte(byte)).count()
}

/// None if the text is a word that merely starts with digits, such as `1st` or `0x1g`.
pub(super) fn number_len(text: &[u8]) -> Option<usize> {
    let word = &text[..word_len(text)];
    match word {
        [b'0', b'x', digits @ ..] if !digits.is_empty() && digits.iter().all(u8::is_ascii_hexdigit) => {
            return Some(word.len());
        }
        [b'0', b'b', digits @ ..] if !digits.is_empty() && digits.iter().all(|digit| matches!(digit, b'0' | b'1')) => {
            return Some(word.len());
        }
        _ => {}
    }
    let whole = digits_len(text);
    let fraction = if text.get(whole) == Some(&b'.') { 1 + digits_len(&text[whole + 1..]) } else { 0 };
    let len = whole + fraction + exponent_len(&text[whole + fraction..]);
    (len > whole || whole == word.len()).then_some(len)
}

fn digits_len(text: &[u8]) -> usize {
    text.iter().take_while(|byte| byte.is_ascii_digit()).count()
}

fn exponent_len(text: &[u8]) -> usize {
    match text {
        [b'e' | b'E', b'+' | b'-', b'0'..=b'9', ..] => 2 + digits_len(&text[2..]),
        [b'e' | b'E', b'0'..=b'9', ..] => 1 + digits_len(&text[1..]),
        _ => 0,
    }
}

/// Counts both quotes. None if the closing one is missing.
pub(crate) fn quoted_len(text: &[u8], closing: u8, backslash_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        match *text.get(at)? {
            b'\\' if backslash_escapes => at += 2,
            byte if byte != closing => at += 1,
            _ if text.get(at + 1) == Some(&closing) => at += 2,
            _ => return Some(at + 1),
        }
    }
}

/// The length of `$$` or `$tag$`, if the text starts with one.
pub(super) fn dollar_quote_len(text: &[u8]) -> Option<usize> {
    let [b'$', rest @ ..] = text else { return None };
    let tag = rest.iter().take_while(|&&byte| byte != b'$' && is_word_byte(byte)).count();
    (rest.get(tag) == Some(&b'$')).then_some(tag + 2)
}
