//! Character sets and collations.

use encoding_rs::*;
use smol_str::{SmolStr, format_smolstr};

use super::Collation;
use super::context::Context;
use crate::Dialect;
use crate::parser::definition::{Encoding as Written, Why};

/// With the most bytes that a character takes. Without an encoding, only ASCII can be converted.
#[rustfmt::skip]
static CHARSETS: [(&str, u32, Option<&encoding_rs::Encoding>); 41] = [
    ("utf8mb4", 4, Some(UTF_8)), ("utf8mb3", 3, Some(UTF_8)), ("binary", 1, Some(UTF_8)), ("ascii", 1, None),
    ("ucs2", 2, Some(UTF_16BE)), ("utf16", 4, Some(UTF_16BE)), ("utf16le", 4, Some(UTF_16LE)), ("utf32", 4, None),
    ("latin1", 1, Some(WINDOWS_1252)), ("latin2", 1, Some(ISO_8859_2)), ("latin5", 1, Some(WINDOWS_1254)),
    ("latin7", 1, Some(ISO_8859_13)), ("cp1250", 1, Some(WINDOWS_1250)), ("cp1251", 1, Some(WINDOWS_1251)),
    ("cp1256", 1, Some(WINDOWS_1256)), ("cp1257", 1, Some(WINDOWS_1257)), ("cp866", 1, Some(IBM866)),
    ("koi8r", 1, Some(KOI8_R)), ("koi8u", 1, Some(KOI8_U)), ("greek", 1, Some(ISO_8859_7)),
    ("hebrew", 1, Some(ISO_8859_8)), ("tis620", 1, Some(WINDOWS_874)), ("macroman", 1, Some(MACINTOSH)),
    ("gbk", 2, Some(GBK)), ("gb2312", 2, Some(GBK)), ("gb18030", 4, Some(GB18030)), ("big5", 2, Some(BIG5)),
    ("sjis", 2, Some(SHIFT_JIS)), ("cp932", 2, Some(SHIFT_JIS)), ("ujis", 3, Some(EUC_JP)),
    ("eucjpms", 3, Some(EUC_JP)), ("euckr", 2, Some(EUC_KR)), ("armscii8", 1, None), ("cp850", 1, None),
    ("cp852", 1, None), ("dec8", 1, None), ("geostd8", 1, None), ("hp8", 1, None), ("keybcs2", 1, None),
    ("macce", 1, None), ("swe7", 1, None),
];

fn find(charset: &str) -> Option<&'static (&'static str, u32, Option<&'static encoding_rs::Encoding>)> {
    let charset = if charset == "utf8" { "utf8mb3" } else { charset };
    CHARSETS.iter().find(|(name, ..)| *name == charset)
}

/// The most bytes that a character takes. None if the character set is not known.
pub(crate) fn width(charset: &str) -> Option<u32> {
    find(charset).map(|&(_, width, _)| width)
}

/// What `derive` gives for the width of a character. For an unknown character set, all widths have to agree.
pub(super) fn by_width<T: PartialEq>(charset: &str, derive: impl Fn(u64) -> T) -> Result<T, Why> {
    match width(charset) {
        Some(width) => Ok(derive(width.into())),
        None => Some(derive(1)).filter(|narrow| *narrow == derive(4)).ok_or_else(unknown_charset),
    }
}

pub(super) fn unknown_charset() -> Why {
    "its columns depend on the character set of a database that the feed does not know".into()
}

/// ASCII takes more than a byte in these.
pub(super) fn unit_bytes(charset: &str) -> usize {
    match charset {
        "ucs2" | "utf16" | "utf16le" => 2,
        "utf32" => 4,
        _ => 1,
    }
}

pub(super) fn decode(charset: &str, bytes: &[u8]) -> Option<String> {
    let unit = unit_bytes(charset);
    let padded = [&[0; 4][..bytes.len().next_multiple_of(unit) - bytes.len()], bytes].concat();
    if unit == 4 {
        return padded.as_chunks().0.iter().map(|&word| char::from_u32(u32::from_be_bytes(word))).collect();
    }
    match find(charset).and_then(|&(.., encoding)| encoding) {
        Some(encoding) => encoding.decode_without_bom_handling_and_without_replacement(&padded).map(Into::into),
        None => String::from_utf8(padded).ok().filter(|text| text.is_ascii()),
    }
}

/// None if the character set lacks a character, or if that is not known.
pub(super) fn encode(charset: &str, text: &str) -> Option<Vec<u8>> {
    if matches!(charset, "utf8" | "utf8mb3" | "ucs2") && text.chars().any(|letter| letter.len_utf16() > 1) {
        return None;
    }
    match (charset, find(charset).and_then(|&(.., encoding)| encoding)) {
        ("utf32", _) => Some(text.chars().flat_map(|letter| u32::from(letter).to_be_bytes()).collect()),
        ("utf16le", _) => Some(text.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("utf16" | "ucs2", _) => Some(text.encode_utf16().flat_map(u16::to_be_bytes).collect()),
        (_, Some(encoding)) => match encoding.encode(text) {
            (bytes, _, false) => Some(bytes.into_owned()),
            _ => None,
        },
        (_, None) => text.is_ascii().then(|| text.into()),
    }
}

/// The character set that a collation's name starts with. MariaDB's `uca1400_ai_ci` and the like have none.
fn charset_of(collation: &str) -> Option<&'static str> {
    find(collation.split('_').next()?).map(|&(name, ..)| name)
}

/// That in which the session's string literals are.
pub(super) fn of_connection(context: &Context) -> &'static str {
    context.variable("collation_connection").and_then(charset_of).unwrap_or("utf8mb4")
}

/// That in which the statement's text was sent.
pub(super) fn of_client(context: &Context) -> &'static str {
    context.variable("character_set_client").and_then(charset_of).unwrap_or_else(|| of_connection(context))
}

/// A label of an ENUM or SET whose character set is `binary`. A byte that is no UTF-8 shows as a question mark, as it
/// does when MariaDB converts the value to text.
pub fn binary_label(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| chunk.valid().to_owned() + &"?".repeat(chunk.invalid().len())).collect()
}

pub(crate) fn of_server(context: &Context) -> Collation {
    let written = Written { collation: context.variable("collation_server").map(Into::into), ..Written::default() };
    let assumed = Collation { charset: "utf8mb4".into(), name: "".into() };
    resolve(&written, &assumed, context).unwrap_or_default()
}

/// What a column, table or database gets, given what it would inherit.
pub(crate) fn resolve(written: &Written, inherited: &Collation, context: &Context) -> Result<Collation, Why> {
    if *written == Written::default() {
        return Ok(inherited.clone());
    }
    let collation = written.collation.as_deref().filter(|&name| name != "default");
    let charset: SmolStr = match (collation.and_then(charset_of), written.charset.as_deref()) {
        (Some(_), _) if collation.is_some_and(|name| name.starts_with("utf8_")) => context.utf8.into(),
        (None, Some("utf8")) => context.utf8.into(),
        (Some(charset), _) => charset.into(),
        (None, None | Some("default")) => inherited.charset.clone(),
        (None, Some(name)) => find(name).ok_or("it names a character set that is not known")?.0.into(),
    };
    let inherits_both = !context.since(Dialect::MariaDb, 100_900);
    let name = match collation {
        _ if charset.is_empty() => SmolStr::default(),
        _ if charset == "binary" => charset.clone(),
        Some(name) if charset_of(name).is_some() => {
            format_smolstr!("{charset}_{}", name.split_once('_').unwrap_or_default().1)
        }
        Some(name) => format_smolstr!("{charset}_{name}"),
        None if written.binary => format_smolstr!("{charset}_bin"),
        None if written.charset.as_deref() == Some("default") && written.collation.is_none() && inherits_both => {
            return Ok(inherited.clone());
        }
        None => default_collation(&charset, context).unwrap_or_default().into(),
    };
    Ok(Collation { charset, name })
}

/// Only where the session says so: the server's own choice depends on its version.
fn default_collation<'a>(charset: &str, context: &Context<'a>) -> Option<&'a str> {
    let mut pairs = context.variable("character_set_collations").unwrap_or_default().split(',');
    let mapped = pairs.find_map(|pair| pair.trim().strip_prefix(charset)?.strip_prefix('='));
    mapped.or_else(|| context.variable("default_collation_for_utf8mb4").filter(|_| charset == "utf8mb4"))
}

/// Whether the server is sure to lack a character that the library's encoding lacks. They differ at the edges.
pub(super) fn lacks_for_sure(charset: &str, letter: char) -> bool {
    match find(charset) {
        Some(("utf8mb3" | "ucs2" | "latin1" | "ascii", ..)) => true,
        Some((_, 1, Some(_))) if letter.is_alphabetic() => true,
        Some((_, 1, _)) => letter >= '\u{2700}',
        Some(_) => letter.len_utf16() > 1,
        None => false,
    }
}

/// What a label becomes under CONVERT TO, which keeps its bytes and reads them in the new character set.
pub(super) fn reread(label: &str, from: &str, to: &str, context: &Context) -> Option<SmolStr> {
    if from == to || context.is_tidb() || (label.is_ascii() && unit_bytes(from) == 1 && unit_bytes(to) == 1) {
        return Some(label.into());
    }
    let bytes = encode(from, label).filter(|_| unit_bytes(from) == unit_bytes(to))?;
    if let Some(text) = decode(to, &bytes).filter(|text| encode(to, text).is_some()) {
        return Some(text.into());
    }
    // MariaDB shows a question mark for each byte that is no UTF-8.
    (context.is_mariadb() && to.starts_with("utf8") && !from.starts_with("utf8")).then(|| binary_label(&bytes).into())
}
