//! Schemas that fit a table map, since the rows of any other are never decoded.

use std::sync::Arc;

use ddlgate_change::schema::{Column, Generation, TableSchema};
use ddlgate_mysql::{
    Database,
    charsets::{CharsetDecoder, CharsetDecoders},
};
use futures_util::FutureExt;

use super::{Field, Plan, TableMap, table_map::Stored};

/// Each with the most bytes of a character. All are known beforehand, so no server is asked.
const CHARSETS: [(&str, usize); 5] = [("utf8mb4", 4), ("utf16", 4), ("ucs2", 2), ("utf32", 4), ("gb18030", 4)];

/// Where several types are stored alike, the table's id and the column's place choose.
pub fn fields_to_fit(map: &mut TableMap) -> Option<Vec<Field>> {
    map.signs.forget();
    map.columns.iter_mut().for_each(|logged| (logged.labels, logged.shape) = (None, None));
    let columns = map.columns.iter().enumerate().map(|(place, logged)| {
        let choice = (map.id as usize).wrapping_add(place);
        let (charset, character_bytes) = CHARSETS[choice / 2 % CHARSETS.len()];
        let r#type = type_of(logged.stored, choice, character_bytes);
        let members = match logged.stored {
            Stored::Enum { bytes: 2 } => 256,
            Stored::Set { bytes } => 8 * bytes,
            _ => 8,
        };
        let is_row_end = place == 0 && choice >> 8 & 1 == 1;
        let sizes = ddlgate_sql::shown::column_type(&r#type).unwrap_or_default();
        Column {
            length: sizes.length,
            scale: sizes.scale,
            name: logged.name.clone().unwrap_or_else(|| format!("c{place}")),
            data_type: r#type.split('(').next().unwrap_or_default().into(),
            labels: vec!["m".into(); if ["enum", "set"].contains(&&*r#type) { members } else { 0 }],
            r#type,
            charset: charset.into(),
            unsigned: choice % 2 == 1,
            json: choice % 4 == 2,
            generation: if is_row_end { Generation::RowEnd.into() } else { 0 },
            ..Default::default()
        }
    });
    let schema = TableSchema { columns: columns.collect(), ..Default::default() };
    let mut decoders = CharsetDecoders::new(
        Database::new("mysql://nobody@127.0.0.1:1", None).expect("the URL is valid"),
        Default::default(),
    );
    let characters = [((1, 0x41), 'A'), ((2, 0xB0A1), '啊')].into();
    decoders.known.insert(
        "gb18030".into(),
        Arc::new(CharsetDecoder::Table { characters, unconverted: [].into(), most_bytes: 4, keeps_ascii: true }),
    );
    Plan::new(&schema, &mut decoders).now_or_never()?.ok()?.fields(map).ok()
}

fn type_of(stored: Stored, choice: usize, character_bytes: usize) -> String {
    let is_text = choice.is_multiple_of(2);
    let with_digits = |name, digits: Option<u32>| format!("{name}({})", digits.unwrap_or((choice % 7) as u32));
    match stored {
        Stored::Integer { bytes } => ["tinyint", "smallint", "mediumint", "int", "bigint"][bytes.min(5) - 1].into(),
        Stored::Float => "float".into(),
        Stored::Double => "double".into(),
        Stored::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        Stored::Bit { bits } => format!("bit({bits})"),
        Stored::Year => "year".into(),
        Stored::Date => "date".into(),
        Stored::Time { digits } => with_digits("time", digits),
        Stored::DateTime { digits } => with_digits("datetime", digits),
        Stored::Timestamp { digits } => with_digits("timestamp", digits),
        Stored::Enum { .. } => "enum".into(),
        Stored::Set { .. } => "set".into(),
        Stored::Char { bytes: 4 } if !is_text => "inet4".into(),
        Stored::Char { bytes: 16 } => if is_text { "inet6" } else { "uuid" }.into(),
        Stored::Char { bytes } if is_text && bytes % character_bytes == 0 => {
            format!("char({})", bytes / character_bytes)
        }
        Stored::Char { bytes } => format!("binary({bytes})"),
        Stored::VarChar { bytes, .. } if is_text && bytes % character_bytes == 0 => {
            format!("varchar({})", bytes / character_bytes)
        }
        Stored::VarChar { bytes, .. } => format!("varbinary({bytes})"),
        Stored::Blob { length_bytes, .. } => {
            ["", "tiny", "", "medium", "long"][length_bytes].to_owned() + if is_text { "text" } else { "blob" }
        }
        Stored::Geometry { .. } => "geometry".into(),
        Stored::Json { .. } => "json".into(),
        Stored::Vector { .. } => "vector".into(),
    }
}
