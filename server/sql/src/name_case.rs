//! The one way in which names are folded.

/// A name in lower case, as a server that ignores case has it. The servers lower it letter by letter, so unlike with
/// [`str::to_lowercase`] a capital sigma at the end does not become a final one.
pub fn fold_case(name: &str) -> String {
    folded_letters(name).collect()
}

/// The letters of [`fold_case`], for a caller with a string type of its own.
pub fn folded_letters(name: &str) -> impl Iterator<Item = char> {
    name.chars().filter_map(|letter| letter.to_lowercase().next())
}
