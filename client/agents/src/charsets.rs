//! The character sets in which a client may have sent a statement.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use ddlgate_sql::script::text_with_hex_literals;
use encoding_rs::*;

use crate::{
    database::{Session, literal, quoted},
    error::Result,
};

/// By the servers' names.
static ENCODINGS: [(&str, &Encoding); 27] = [
    ("utf8mb4", UTF_8),
    ("utf8mb3", UTF_8),
    ("utf8", UTF_8),
    ("binary", UTF_8),
    ("latin1", WINDOWS_1252),
    ("latin2", ISO_8859_2),
    ("latin5", WINDOWS_1254),
    ("latin7", ISO_8859_13),
    ("cp1250", WINDOWS_1250),
    ("cp1251", WINDOWS_1251),
    ("cp1256", WINDOWS_1256),
    ("cp1257", WINDOWS_1257),
    ("cp866", IBM866),
    ("koi8r", KOI8_R),
    ("koi8u", KOI8_U),
    ("greek", ISO_8859_7),
    ("hebrew", ISO_8859_8),
    ("tis620", WINDOWS_874),
    ("gbk", GBK),
    ("gb2312", GBK),
    ("gb18030", GB18030),
    ("big5", BIG5),
    ("sjis", SHIFT_JIS),
    ("cp932", SHIFT_JIS),
    ("ujis", EUC_JP),
    ("eucjpms", EUC_JP),
    ("euckr", EUC_KR),
];

/// The collations by their ids, as a server lists them.
#[derive(Debug, Clone, Default)]
pub(crate) struct Charsets {
    collations: Arc<HashMap<u16, Collation>>,
    /// What the bytes from 0x80 on mean, in each set with one byte to a character.
    upper_halves: HashMap<String, [char; 128]>,
}

#[derive(Debug)]
pub(crate) struct Collation {
    pub name: String,
    pub charset: String,
}

impl Charsets {
    /// Takes each collation's id, name and character set.
    pub fn new(collations: Vec<(u16, String, String)>) -> Self {
        let collations = collations.into_iter().map(|(id, name, charset)| (id, Collation { name, charset }));
        Self { collations: Arc::new(collations.collect()), upper_halves: HashMap::new() }
    }

    /// The server has sets that no library has, and its tables differ from the web's in corners of the others.
    pub async fn with_tables_of(mut self, session: &mut Session) -> Result<Self> {
        let single_byte = "SELECT character_set_name FROM information_schema.character_sets \
                           WHERE maxlen = 1 AND character_set_name NOT IN ('ascii', 'binary')";
        let bytes = hex::encode(Vec::from_iter(0x80..=0xFF_u8));
        let ask = |name: &String| {
            format!("SELECT {}, CONVERT(CONVERT(x'{bytes}' USING {}) USING utf8mb4)", literal(name), quoted(name))
        };
        let questions: Vec<String> = session.rows(single_byte).await?.iter().map(ask).collect();
        session.run("SET NAMES utf8mb4").await?;
        for (name, text) in session.rows::<(String, Option<String>)>(&questions.join(" UNION ALL ")).await? {
            let characters = Vec::from_iter(text.unwrap_or_default().chars());
            self.upper_halves.extend(characters.try_into().map(|half| (name, half)));
        }
        Ok(self)
    }

    pub fn collation(&self, id: u16) -> Option<&Collation> {
        self.collations.get(&id)
    }

    /// Fails with the name of the character set. With `has_escapes`, a binary literal's raw bytes become `x'…'`.
    pub fn decode(&self, collation: Option<u16>, text: &[u8], has_escapes: bool) -> std::result::Result<String, &str> {
        // The ids that the server does not list belong to its newer Unicode collations.
        let charset = collation.and_then(|id| self.collation(id)).map_or("utf8mb4", |known| &known.charset);
        if let Some(upper) = self.upper_halves.get(charset) {
            return Ok(text
                .iter()
                .map(|&byte| byte.checked_sub(0x80).map_or(byte.into(), |n| upper[usize::from(n)]))
                .collect());
        }
        let may_hold_bytes = has_escapes && (charset.starts_with("utf8") || charset == "binary");
        decode_as(charset, text).or_else(|| text_with_hex_literals(text).filter(|_| may_hold_bytes)).ok_or(charset)
    }
}

/// None if the character set is unknown, or the text is not valid in it.
pub(crate) fn decode_as(charset: &str, text: &[u8]) -> Option<String> {
    let (_, encoding) = ENCODINGS.iter().find(|(name, _)| *name == charset)?;
    encoding.decode_without_bom_handling_and_without_replacement(text).map(Cow::into_owned)
}

/// Whatever the bytes could mean, for where the server does not say which character set they are in. For the sets that
/// only the server knows, each byte beyond ASCII is read as the next such character of `expected`.
pub(crate) fn readings<'a>(text: &'a [u8], expected: &str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let mut beyond_ascii = expected.chars().filter(|letter| !letter.is_ascii());
    let letter = |&byte: &u8| if byte.is_ascii() { Some(char::from(byte)) } else { beyond_ascii.next() };
    let as_expected: Option<String> = text.iter().map(letter).collect();
    let count = if text.is_ascii() { 1 } else { ENCODINGS.len() };
    ENCODINGS[..count]
        .iter()
        .map(|(_, encoding)| encoding.decode_without_bom_handling(text).0)
        .chain(as_expected.map(Cow::from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_are_recognised_in_a_set_that_no_library_has() {
        let may_be = |text: &[u8], expected| readings(text, expected).any(|reading| reading == expected);
        assert!(may_be(b"ALTER TABLE \xB2\xB4", "ALTER TABLE ԱԲ"));
        assert!(!may_be(b"ALTER TABLE \xB2\xB4", "ALTER TABLE Ա"));
        assert!(!may_be("ALTER TABLE 表".as_bytes(), "ALTER TABLE 圖"));
    }
}
