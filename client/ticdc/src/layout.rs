//! What the names of files and folders mean.

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    Csv,
    CanalJson,
}

impl Format {
    pub fn extension(self) -> &'static str {
        match self {
            Self::Csv => "csv",
            Self::CanalJson => "json",
        }
    }
}

/// `CDC{number}.csv`, or `CDC_{dispatcher}_{number}.csv`.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct DataName<'a> {
    /// All before the number.
    pub stem: &'a str,
    pub number: u64,
    pub digits: usize,
    /// `None` for an extension that belongs to no format that is read.
    pub format: Option<Format>,
}

pub(crate) fn number(text: &str) -> Option<u64> {
    is_digits(text).then(|| text.parse().ok())?
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

pub(crate) fn data_name(name: &str) -> Option<DataName<'_>> {
    let (base, extension) = name.split_once('.')?;
    let digits = match base.strip_prefix("CDC")? {
        split if split.starts_with('_') => split[1..].rsplit_once('_')?.1,
        digits => digits,
    };
    let format = match extension {
        "csv" => Some(Format::Csv),
        "json" => Some(Format::CanalJson),
        "csv.gz" | "json.gz" | "csv.zst" | "json.zst" | "parquet" | "avro" | "canal" | "pb" | "unknown" => None,
        // Such as the temporary name under which a file is written.
        _ => return None,
    };
    Some(DataName { stem: &base[..base.len() - digits.len()], number: number(digits)?, digits: digits.len(), format })
}

/// The version and the checksum in `schema_{version}_{checksum}.json`.
pub(crate) fn schema_name(name: &str) -> Option<(u64, u32)> {
    let (version, checksum) = name.strip_prefix("schema_")?.strip_suffix(".json")?.split_once('_')?;
    Some((number(version)?, number(checksum)?.try_into().ok()?))
}

/// A month or a day. A year looks like a partition's id.
pub(crate) fn is_date(name: &str) -> bool {
    matches!(name.len(), 7 | 10) && name.contains('-') && name.split('-').all(is_digits)
}

/// Whether a folder is named after a day, such as `2031-04-09`.
pub fn is_day(name: &str) -> bool {
    name.len() == 10 && is_date(name)
}

/// Whether a table's schema file lies where `use-table-id-as-path` puts it, in `{id}/meta`.
pub fn is_by_table_id(path: &str, database: &str) -> bool {
    matches!(path.split('/').collect::<Vec<_>>()[..], [id, "meta", _] if number(id).is_some() && id != database)
}

/// The partition and the date in the folders below a version. Four digits alone count as a year: rows are merged by
/// commit-ts either way, and equal rows never lie in two partitions.
pub(crate) fn partition_and_date(below_version: &str) -> (&str, &str) {
    match below_version.split_once('/') {
        Some(both) => both,
        None if is_date(below_version) || below_version.len() == 4 => ("", below_version),
        None => (below_version, ""),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_files_are_told_from_others() {
        let read = |name| data_name(name).map(|name| (name.stem, name.number, name.digits, name.format));
        assert_eq!(read("CDC000012.csv"), Some(("CDC", 12, 6, Some(Format::Csv))));
        let split = "CDC_123456789012345678901234567890_00000000000000000003.json";
        assert_eq!(read(split), Some(("CDC_123456789012345678901234567890_", 3, 20, Some(Format::CanalJson))));
        assert_eq!(read("CDC000001.csv.gz"), Some(("CDC", 1, 6, None)));
        for other in ["CDC.index", "CDC_12.index", "CDC000001.csv.tmp.7", ".CDC000001.csv", "CDC+1.csv", "CDC_.csv"] {
            assert_eq!(read(other), None, "{other}");
        }
    }

    #[test]
    fn folders_name_a_partition_and_a_date() {
        let read = ["", "2031", "2031-04", "2031-04-09", "117", "2031/2031"].map(partition_and_date);
        assert_eq!(read, [("", ""), ("", "2031"), ("", "2031-04"), ("", "2031-04-09"), ("117", ""), ("2031", "2031")]);
    }
}
