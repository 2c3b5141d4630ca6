//! Literals as information_schema prints them, and what it loses of them.

use ddlgate_sql::schema::binary_label;

/// The string literal with which `text` begins, and what follows it.
pub fn leading_string(text: &str) -> Option<(String, &str)> {
    let mut letters = text.strip_prefix('\'')?.chars();
    let mut value = String::new();
    loop {
        value.push(match letters.next()? {
            '\'' if letters.as_str().starts_with('\'') => letters.next()?,
            '\'' => return Some((value, letters.as_str())),
            '\\' => match letters.next()? {
                '0' => '\0',
                'n' => '\n',
                'r' => '\r',
                'Z' => '\x1a',
                other => other,
            },
            other => other,
        });
    }
}

/// The same for `x'…'`.
pub fn leading_hex(text: &str) -> Option<(Vec<u8>, &str)> {
    let (digits, rest) = leading_string(text.strip_prefix(['x', 'X'])?)?;
    Some((hex::decode(digits).ok()?, rest))
}

/// `b'101'` as the bytes of a BIT column of this width, highest first.
pub fn bits(text: &str, width: u32) -> Option<Vec<u8>> {
    let number = u64::from_str_radix(&leading_string(text.strip_prefix('b')?)?.0, 2).ok()?;
    Some(number.to_be_bytes()[8usize.checked_sub(width.div_ceil(8) as usize)?..].to_vec())
}

/// The members of `enum('a','b')` or `set(…)`.
pub fn labels(column_type: &str) -> Vec<String> {
    let mut rest = column_type.split_once('(').map_or("", |(_, list)| list);
    let as_text = |(bytes, rest): (Vec<u8>, _)| (binary_label(&bytes), rest);
    let mut labels = Vec::new();
    while let Some((label, after)) = leading_string(rest).or_else(|| leading_hex(rest).map(as_text)) {
        labels.push(label);
        rest = after.strip_prefix(',').unwrap_or("");
    }
    labels
}

/// information_schema is in utf8mb3. It has a question mark for a 4-byte character, or one for each of its bytes.
pub fn text_may_show_as(text: &str, shown: &str) -> bool {
    let is_wide = |letter: char| letter.len_utf8() == 4;
    text == shown || text.replace(is_wide, "?") == shown || text.replace(is_wide, "????") == shown
}

/// Bytes that are no UTF-8 come as question marks too, so only the rest can be compared.
pub fn bytes_may_show_as(bytes: &[u8], shown: &str) -> bool {
    let legible =
        |bytes: &[u8]| bytes.iter().copied().filter(|byte| byte.is_ascii() && *byte != b'?').collect::<Vec<_>>();
    match str::from_utf8(bytes) {
        Ok(text) if !text.contains(char::REPLACEMENT_CHARACTER) => text_may_show_as(text, shown),
        _ => shown.contains(['?', char::REPLACEMENT_CHARACTER]) && legible(bytes) == legible(shown.as_bytes()),
    }
}
