//! Commands that a message gives for pasting.

/// The text as one word of a POSIX shell.
pub(crate) fn word(text: &str) -> String {
    let is_plain =
        !text.is_empty() && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_.,:".contains(letter));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

#[test]
fn a_name_stays_one_word() {
    assert_eq!(["0-1-5,1-1-2", "it's $x", ""].map(word), ["0-1-5,1-1-2", r"'it'\''s $x'", "''"]);
}
