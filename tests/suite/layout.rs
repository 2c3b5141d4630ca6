//! The layout of the source: a crate's top-level modules do not import each other in a circle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The root file of each crate that is checked.
const CRATES: &[&str] = &[
    "client/agents/src/lib.rs",
    "client/binlog/src/lib.rs",
    "client/change/src/lib.rs",
    "client/cli/src/main.rs",
    "client/debezium/src/lib.rs",
    "client/kafka/src/lib.rs",
    "client/mysql/src/lib.rs",
    "client/src/lib.rs",
    "client/ticdc/src/lib.rs",
    "migrations/src/lib.rs",
    "proto/src/lib.rs",
    "server/core/src/lib.rs",
    "server/sql/src/lib.rs",
    "server/src/main.rs",
];

/// For each top-level module, those that it imports.
type Imports = BTreeMap<String, BTreeSet<String>>;

#[test]
fn no_top_level_modules_import_each_other_in_a_circle() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let circles = CRATES.iter().filter_map(|root| Some((root, shortest_circle(&imports_of(&project.join(root)))?)));
    let circles: Vec<_> = circles.collect();
    assert!(circles.is_empty(), "move what these modules share into one below them: {circles:#?}");
}

#[test]
fn a_circle_is_found_through_any_spelling_of_a_path() {
    let circle_with = |last: &str| {
        let folder = tempfile::tempdir().unwrap();
        fs::create_dir(folder.path().join("b")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a; mod b; mod c; pub use a::{A, Other as Renamed}; pub use std::fmt;"),
            ("a.rs", "use crate::{fmt, b::{self, c}};"),
            ("b/mod.rs", "mod inner;"),
            ("b/inner.rs", "use super::a; fn f() { super::super::c::f() }"),
            ("c.rs", last),
        ] {
            fs::write(folder.path().join(file), text).unwrap();
        }
        shortest_circle(&imports_of(&folder.path().join("lib.rs")))
    };
    for last in ["use crate::A;", "use super::{c, Renamed};", "mod d { fn f(_: super::super::a::A) {} }"] {
        assert_eq!(circle_with(last).as_deref(), Some("a → b → c → a"), "{last}");
    }
    for last in ["/// [`crate::A`]\nfn f() {}", "mod d { use super::a; }", "#[cfg(test)] mod tests { use crate::A; }"] {
        assert_eq!(circle_with(last), None, "{last}");
    }
}

/// A name that the root imports or exports counts as the module that it comes from. Unit tests do not count.
fn imports_of(root: &Path) -> Imports {
    let (folder, root_tokens) = (root.parent().unwrap(), tokens_of(root));
    let (mut modules, mut homes) = (BTreeSet::new(), BTreeMap::new());
    for item in root_tokens.split(|token| is(token, ";")) {
        if let [.., keyword, name] = item
            && is(keyword, "mod")
        {
            modules.insert(name.to_string());
        } else if let Some(at) = item.iter().position(|token| is(token, "use")) {
            note_homes(&item[at + 1..], None, &mut homes);
        }
    }
    assert!(!modules.is_empty(), "{root:?} declares no modules");
    let imported_by = |module: &String| {
        let mut names = BTreeSet::new();
        for path in [folder.join(module), folder.join(module).with_extension("rs")] {
            note_names_in_files(&path, 1, &mut names);
        }
        let home = |name: String| if modules.contains(&name) { Some(name) } else { homes.get(&name).cloned() };
        names.into_iter().filter_map(home).filter(|other| other != module && modules.contains(other)).collect()
    };
    modules.iter().map(|module| (module.clone(), imported_by(module))).collect()
}

/// Maps each name that a `use` of the root brings in to the first module of its path.
fn note_homes(tree: &[TokenTree], module: Option<&TokenTree>, homes: &mut BTreeMap<String, String>) {
    let is_name = |token: &&TokenTree| matches!(token, TokenTree::Ident(name) if name != "crate" && name != "self");
    match (tree.last(), module.or(tree.iter().find(is_name))) {
        (Some(TokenTree::Group(list)), module) => {
            Vec::from_iter(list.stream()).split(|token| is(token, ",")).for_each(|one| note_homes(one, module, homes));
        }
        (Some(name), Some(module)) => drop(homes.insert(name.to_string(), module.to_string())),
        _ => {}
    }
}

/// `depth` is the number of `super`s that lead from the module at `path` to the root.
fn note_names_in_files(path: &Path, depth: usize, names: &mut BTreeSet<String>) {
    if let Ok(entries) = path.read_dir() {
        for file in entries.map(|entry| entry.unwrap().path()) {
            note_names_in_files(&file, depth + usize::from(!file.ends_with("mod.rs")), names);
        }
    } else if path.is_file() && path.extension().is_some_and(|kind| kind == "rs") && !path.ends_with("tests.rs") {
        note_names(&tokens_of(path), depth, names);
    }
}

/// Collects the names that paths take from the crate's root.
fn note_names(tokens: &[TokenTree], depth: usize, names: &mut BTreeSet<String>) {
    for (at, token) in tokens.iter().enumerate() {
        if let TokenTree::Group(group) = token {
            let module = match &tokens[..at] {
                [.., keyword, name] if is(keyword, "mod") && group.delimiter() == Delimiter::Brace => Some(name),
                _ => None,
            };
            if !module.is_some_and(|name| is(name, "tests")) {
                note_names(&Vec::from_iter(group.stream()), depth + usize::from(module.is_some()), names);
            }
            continue;
        }
        // A segment is three tokens: its name and two colons.
        let (segments, _) = tokens[at..].as_chunks::<3>();
        let count = |word| segments.iter().take_while(|[name, colon, _]| is(name, word) && is(colon, ":")).count();
        let to_root = if count("super") == depth { depth } else { count("crate") };
        match tokens.get(at + 3 * to_root).filter(|_| to_root > 0) {
            Some(TokenTree::Group(list)) => {
                let list = Vec::from_iter(list.stream());
                names.extend(list.split(|token| is(token, ",")).filter_map(<[_]>::first).map(ToString::to_string));
            }
            name => names.extend(name.map(ToString::to_string)),
        }
    }
}

fn shortest_circle(imports: &Imports) -> Option<String> {
    let mut paths: Vec<Vec<&str>> = imports.keys().map(|module| vec![module.as_str()]).collect();
    let mut reached = BTreeSet::new();
    while !paths.is_empty() {
        for path in std::mem::take(&mut paths) {
            for next in imports[path[path.len() - 1]].iter().filter(|next| reached.insert((path[0], *next))) {
                let longer = [&path[..], &[next]].concat();
                if next == path[0] {
                    return Some(longer.join(" → "));
                }
                paths.push(longer);
            }
        }
    }
    None
}

fn tokens_of(file: &Path) -> Vec<TokenTree> {
    Vec::from_iter(fs::read_to_string(file).unwrap().parse::<TokenStream>().unwrap())
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}
