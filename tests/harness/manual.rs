//! Reads the manual, so that tests use its own commands and grants.

use std::fs;

use crate::process::ROOT;

/// A file of the repository, by its path from the root.
pub fn manual(path: &str) -> String {
    fs::read_to_string(format!("{ROOT}/{path}")).unwrap_or_else(|error| panic!("{path}: {error}"))
}

/// The language and the text of each code block of a page.
pub fn blocks_of(path: &str) -> Vec<(String, String)> {
    let page = manual(path);
    let blocks = page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap());
    blocks.map(|(language, text)| (language.into(), text.into())).collect()
}

/// The first block of a page that is in this language and has these words.
pub fn block_of(path: &str, language: &str, words: &str) -> String {
    let found = blocks_of(path).into_iter().find(|block| block.0 == language && block.1.contains(words));
    found.unwrap_or_else(|| panic!("{path} has no {language} block with {words:?}")).1
}

/// The `GRANT` statements that the manual gives as the least for a user, from the block with this comment.
pub fn least_grants(comment: &str, user: &str) -> String {
    let block = block_of("docs/agents.md", "sql", &format!("-- {comment}"));
    let grants: String = block.lines().filter(|line| line.ends_with(&format!(" TO {user};"))).collect();
    assert!(!grants.is_empty(), "the manual grants {user} nothing under {comment:?}");
    grants
}
