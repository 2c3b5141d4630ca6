//! Three bytes that choose the configuration, what is known of the lane and where the first piece ends. Then a line
//! with a letter for each column, in lower case if it is nullable, and then the file.

use std::sync::LazyLock;

use ddlgate_ticdc::{
    ChangefeedConfig,
    fuzzing::{DataFile, read_data_file},
};

use super::pick;

pub const VERSION: u64 = 470_000_000_000_000_000;
/// For the letters from `a` on.
const TYPES: [&str; 11] =
    ["INT", "FLOAT", "DOUBLE", "DECIMAL", "DATE", "TIME", "ENUM", "SET", "BINARY", "BLOB", "TEXT"];
/// TiDB allows no more.
const MOST_COLUMNS: usize = 4_096;

static CONFIGS: LazyLock<[Option<ChangefeedConfig>; 6]> = LazyLock::new(|| {
    let texts = [
        None,
        Some(""),
        Some("sink.terminator = '<>'"),
        Some("sink.terminator = ',;'"),
        Some("[sink.csv]\nnull = 'NULL'\nbinary-encoding-method = 'hex'\ninclude-commit-ts = true"),
        Some("[sink.csv]\nnull = ''\noutput-old-value = true\noutput-handle-key = true"),
    ];
    texts.map(|text| text.map(|text| ChangefeedConfig::from_toml(text).expect("the configuration is valid")))
});

/// Gives the number of changes that came out.
pub fn read_csv(input: &[u8]) -> usize {
    read(input, true)
}

/// Gives the number of changes that came out.
pub fn read_canal_json(input: &[u8]) -> usize {
    read(input, false)
}

fn read(input: &[u8], is_csv: bool) -> usize {
    let &[config, lane, cut, ref rest @ ..] = input else { return 0 };
    let Some(end) = memchr::memchr(b'\n', rest).filter(|end| *end <= MOST_COLUMNS) else { return 0 };
    let column = |letter: &u8| (pick(&TYPES, (letter | 0x20).wrapping_sub(b'a')), letter & 0x20 != 0);
    read_data_file(&DataFile {
        is_csv,
        text: &rest[end + 1..],
        columns: rest[..end].iter().map(column).collect(),
        config: CONFIGS[usize::from(config) % CONFIGS.len()].clone(),
        version: pick(&[VERSION, 0, u64::MAX], lane >> 3),
        is_stamped: pick(&[None, Some(true), Some(false)], lane & 3),
        has_schema_file: lane & 4 == 0,
        cut: cut.into(),
    })
}
