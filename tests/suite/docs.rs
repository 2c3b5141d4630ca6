//! The manual's links lead somewhere, and its table of limits is the code's. `guides` runs its commands.

use std::{fs, path::Path};

use ddlgate_tests::*;

/// The paths of the Markdown files in a folder of the repository.
pub fn pages_in(folder: &str) -> Vec<String> {
    let names = fs::read_dir(Path::new(ROOT).join(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    names.map(|name| format!("{folder}/{}", name.display())).filter(|path| path.ends_with(".md")).collect()
}

/// A page without its code blocks.
fn prose(path: &str) -> String {
    manual(path).split("```").step_by(2).collect()
}

/// The fragments that GitHub makes of a page's headings.
fn fragments(path: &str) -> Vec<String> {
    let fragment = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.chars().filter(|letter| letter.is_alphanumeric() || "-_".contains(*letter)).collect()
    };
    prose(path).lines().filter(|line| line.starts_with('#')).map(fragment).collect()
}

#[test]
fn every_link_leads_to_a_file_and_a_heading_and_the_readme_has_every_page() {
    let (readme, mut broken) = (prose("README.md"), Vec::new());
    for page in [".", "docs", "docs/guides", "client/examples/python"].into_iter().flat_map(pages_in) {
        assert!(!page.starts_with("docs") || readme.contains(&format!("]({page}")), "the README lacks {page}");
        let (text, folder) = (prose(&page), page.rsplit_once('/').unwrap().0);
        let links = text.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, fragment) = link.split_once('#').unwrap_or((link, ""));
            let path = if file.is_empty() { page.clone() } else { format!("{folder}/{file}") };
            let exists = Path::new(ROOT).join(&path).exists();
            if !exists || !(fragment.is_empty() || fragments(&path).contains(&fragment.into())) {
                broken.push(format!("{page}: {link}"));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_table_of_limits_has_every_limit_with_its_value() {
    let (source, table) = (manual("server/core/src/limits.rs"), manual("docs/limits.md"));
    let constants: Vec<_> =
        source.lines().filter_map(|line| line.strip_prefix("pub const ")?.split_once(": ")).collect();
    for (name, rest) in &constants {
        let value = match rest.split_once(" = ").unwrap().1.trim_end_matches(';') {
            "KIB" => "1 KiB".into(),
            "MIB" => "1 MiB".into(),
            other => other
                .replace(" * KIB", " KiB")
                .replace(" * MIB", " MiB")
                .replace("Duration::from_secs(", "")
                .replace(')', " s"),
        };
        assert_contains(&table, &[&format!("| {} | `{name}` |", value.replace('_', ","))]);
    }
    assert_eq!(table.lines().filter(|line| line.ends_with("` |")).count(), constants.len());
}
