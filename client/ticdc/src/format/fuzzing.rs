//! A data file from memory, through the sniffer and the reader.

#![allow(missing_docs, reason = "it is no part of the API")]

use std::{fs::File, os::unix::fs::FileExt};

use ddlgate_change::{RowChange, Table};
use futures_util::FutureExt;
use tempfile::TempDir;

use super::{
    ChangefeedConfig, Dialect, Expected, Field, Input, Kind, Layout, Reader, Schemas, Settings, Sniffed, sniff,
};
use crate::{
    cursor::Cursor,
    error::Result,
    layout::Format,
    schema::Column,
    store::{Source, Store},
};

const NAME: &str = "f";

/// A file of the table `d`.`t`, whose columns are named `c0`, `c1` and so on.
pub struct DataFile<'a> {
    pub is_csv: bool,
    pub text: &'a [u8],
    /// Each column's type, and whether it is nullable.
    pub columns: Vec<(&'a str, bool)>,
    pub config: Option<ChangefeedConfig>,
    pub version: u64,
    pub is_stamped: Option<bool>,
    pub has_schema_file: bool,
    /// Where the first piece that is read ends.
    pub cut: usize,
}

thread_local! {
    /// The file is written over and never shortened, which would wait for the disk. A reader is told its size.
    static DIRECTORY: (Store, File, TempDir) = {
        let folder = tempfile::tempdir().expect("a temporary folder can be made");
        let file = File::create(folder.path().join(NAME)).expect("a temporary file can be made");
        let source = Source::new(&folder.path().to_string_lossy()).expect("a folder is a source");
        (Store::open(&source).expect("the folder is there"), file, folder)
    };
}

/// Gives the number of changes that came out, which must be the same wherever the first piece ends.
pub fn read_data_file(file: &DataFile) -> usize {
    let field = |(slot, &(name, is_nullable)): (usize, &(&str, bool))| {
        let kind = Kind::of(name, Some("3"));
        let has_members = matches!(kind, Kind::Enum | Kind::Set) && slot % 2 == 0;
        let members = if has_members { vec!["a".into(), "b".into()] } else { Vec::new() };
        Field { name: format!("c{slot}"), kind, is_nullable, members, slot: Some(slot) }
    };
    let fields = file.columns.iter().enumerate().map(field).collect();
    let layout = Layout { table: Table::new("d", "t"), fields, template: vec![None; file.columns.len()] };
    let column =
        |(name, _): &(&str, bool)| serde_json::from_value(serde_json::json!({"ColumnName": "", "ColumnType": name}));
    let columns: Vec<Column> = file.columns.iter().flat_map(column).collect();
    let expected = Expected {
        format: if file.is_csv { Format::Csv } else { Format::CanalJson },
        table: &layout.table,
        version: file.version,
        checkpoint: file.version,
        columns: file.has_schema_file.then_some(&columns),
        schemas: Some(Schemas::default()),
        is_stamped: file.is_stamped,
    };
    let settings = || Settings::new(file.config.clone());
    let sniffed = sniff(file.text, true, &expected, &settings());
    if let Some(beginning) = file.text.get(..file.cut)
        && let Ok(Sniffed::Sure(early)) = sniff(beginning, false, &expected, &settings())
    {
        assert_eq!(sniffed.as_ref().ok(), Some(&Sniffed::Sure(early)), "the dialect depends on the cut");
    }
    let Ok(Sniffed::Sure(dialect)) = sniffed else { return 0 };
    let Ok(narrowed) = dialect.narrow(&layout) else { return 0 };
    let layout = narrowed.unwrap_or(layout);
    DIRECTORY.with(|(store, on_disk, _)| {
        on_disk.write_all_at(file.text, 0).expect("a temporary file can be written");
        let [whole, cut] = [file.text.len(), file.cut.max(1)].map(|first_piece| {
            let input = Input { store, settings: &settings(), most_piece_bytes: 0 };
            let mut changes = Vec::new();
            // Outside a runtime, a local store reads at once.
            let result = read(&input, &dialect, &layout, file.text.len(), first_piece, &mut changes).now_or_never();
            (result.expect("a local file needs no waiting").is_ok(), changes)
        });
        assert_eq!(whole, cut, "the rows depend on the cut");
        whole.1.len()
    })
}

async fn read(
    input: &Input<'_>,
    dialect: &Dialect,
    layout: &Layout,
    size: usize,
    first_piece: usize,
    changes: &mut Vec<(bool, RowChange<'static>)>,
) -> Result<()> {
    let mut reader = Reader::new(NAME.into(), dialect.clone().into(), Cursor::start_of(1), size as u64);
    reader.piece_bytes = first_piece;
    while reader.peek(input, u64::MAX).await?.is_some() {
        let is_plain = reader.is_plainly_an_insert();
        reader.take(layout, input.settings, |change| changes.push((is_plain, change)))?;
    }
    Ok(())
}
