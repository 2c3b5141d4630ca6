//! Users' text, on its way into a message.

/// The text with control characters escaped. Names and SQL come from users, and must not steer a terminal or fake a line.
pub fn printable(text: &str) -> String {
    let steers =
        |letter: char| letter.is_control() || matches!(letter, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars()
        .map(|letter| if steers(letter) { letter.escape_default().collect() } else { letter.to_string() })
        .collect()
}

/// The whole characters that fit in so many bytes.
pub fn beginning(text: &str, bytes: usize) -> &str {
    (0..=bytes.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// The beginning of a row's value for a message, within double quotes.
pub fn excerpt(value: &[u8]) -> String {
    const MOST: usize = 40;
    let dots = if value.len() > MOST { "…" } else { "" };
    format!("{:?}{dots}", String::from_utf8_lossy(&value[..value.len().min(MOST)]))
}
