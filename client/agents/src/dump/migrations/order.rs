//! The files of a folder of migrations, in the order in which their tool runs them.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

/// The number that begins a migration's name, as in `V1.2__add.sql`, `0007_add.up.sql` or `2026-01-04-1200_add/up.sql`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(Vec<u128>);

impl Version {
    /// `None` if the name begins with no number.
    pub fn of(name: &str) -> Option<Self> {
        let name = name.strip_prefix(['V', 'v']).unwrap_or(name);
        let mut numbers = Vec::new();
        for part in name.split(['.', '_', '-']) {
            let digits = &part[..part.bytes().take_while(u8::is_ascii_digit).count()];
            // Only the first number may have letters after it. A later word such as `2fa` is part of the title.
            if digits.len() == part.len() || numbers.is_empty() {
                numbers.extend(digits.parse::<u128>().ok());
            }
            if digits.is_empty() || digits.len() < part.len() {
                break;
            }
        }
        (!numbers.is_empty()).then_some(Self(numbers))
    }
}

/// The `.sql` files in a folder and below it, each with its version. Those without one come last, by name. Hidden files
/// are left out, and so are those that undo a migration.
pub fn files_in(folder: &Path) -> io::Result<Vec<(Option<Version>, PathBuf)>> {
    let (mut files, mut folders) = (Vec::new(), vec![(Vec::new(), folder.to_owned())]);
    while let Some((outer, folder)) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_lowercase();
            // A folder's version comes before those of its files.
            let numbers = [outer.clone(), Version::of(&name).map(|version| version.0).unwrap_or_default()].concat();
            if name.starts_with('.') || undoes(&name) {
                continue;
            } else if entry.file_type()?.is_dir() {
                folders.push((numbers, entry.path()));
            } else if name.ends_with(".sql") {
                files.push(((!numbers.is_empty()).then_some(Version(numbers)), entry.path()));
            }
        }
    }
    files.sort_by(|(one, path), (other, other_path)| {
        (one.is_none(), one, path).cmp(&(other.is_none(), other, other_path))
    });
    Ok(files)
}

/// Such as `1_add.down.sql`, `down.sql`, Flyway's `U1__add.sql`, or Sqitch's folder `revert`.
fn undoes(name: &str) -> bool {
    let last_word = name.strip_suffix(".sql").unwrap_or(name).rsplit('.').next().unwrap_or_default();
    ["down", "undo", "rollback", "revert"].contains(&last_word)
        || name.ends_with("_down.sql")
        || name.strip_prefix('u').is_some_and(|rest| rest.contains("__") && Version::of(rest).is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_come_by_their_versions_and_without_the_way_back() {
        for (ordered, left_out) in [
            (
                "V1__a.sql V1_1__b.sql V1.2__c.sql V2__2fa.sql v10__d.SQL R__view.sql",
                "U2__2fa.sql README.md ._V3__e.sql",
            ),
            ("2_a.up.sql 10_b.up.sql", "2_a.down.sql 10_b_down.sql"),
            ("2025-12-31-09_a/up.sql 2026-01-04-12_b/up.sql", "2026-01-04-12_b/down.sql .git/1.sql"),
            ("1.9/1.sql 1.9/2.sql 1.10/1.sql", "revert/1.sql"),
        ] {
            let folder = tempfile::tempdir().unwrap();
            for name in left_out.split(' ').chain(ordered.rsplit(' ')) {
                fs::create_dir_all(folder.path().join(name).parent().unwrap()).unwrap();
                fs::write(folder.path().join(name), "").unwrap();
            }
            let files = files_in(folder.path()).unwrap();
            let names = files.iter().map(|(_, path)| path.strip_prefix(&folder).unwrap().to_str().unwrap());
            assert_eq!(Vec::from_iter(names).join(" "), ordered);
        }
    }
}
