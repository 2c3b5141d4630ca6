//! The character sets in which a client may have sent a statement.

mod decoder;

use std::{
    borrow::Cow,
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ddlgate_sql::script::text_with_hex_literals;
use encoding_rs::*;

use self::decoder::tabulate;
pub use self::decoder::{CharsetDecoder, CharsetDecoders};
use crate::{Result, Session, code};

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
#[derive(Clone, Default)]
pub struct Charsets {
    collations: Arc<HashMap<u16, Collation>>,
    /// The server's own, which all copies share. It has sets that no library has, and differs from the web in corners of
    /// the others. `None` for a set that it cannot list.
    tables: Arc<Mutex<HashMap<String, Option<CharsetDecoder>>>>,
}

/// One of a server's collations.
#[derive(Debug)]
pub struct Collation {
    /// Its full name, such as `utf8mb4_bin`.
    pub name: String,
    /// The character set that it belongs to.
    pub charset: String,
}

impl Charsets {
    /// Takes each collation's id, name and character set.
    pub fn new(collations: Vec<(u16, String, String)>) -> Self {
        let collations = collations.into_iter().map(|(id, name, charset)| (id, Collation { name, charset }));
        Self { collations: Arc::new(collations.collect()), tables: Arc::default() }
    }

    /// Whether text in this collation needs [`Self::fetch_table_for`] before it can be decoded exactly.
    pub fn lacks_table_for(&self, collation: Option<u16>) -> bool {
        let charset = self.charset(collation);
        !is_utf8(charset) && !self.tables().contains_key(charset)
    }

    /// Asks the server what each code of the collation's character set means, and keeps the answer.
    pub async fn fetch_table_for(&self, collation: Option<u16>, session: &mut Session) -> Result<()> {
        let charset = self.charset(collation);
        let table = tabulate(session, charset).await?;
        self.tables().insert(charset.into(), table);
        Ok(())
    }

    /// The collation with this id, if the server lists it.
    pub fn collation(&self, id: u16) -> Option<&Collation> {
        self.collations.get(&id)
    }

    /// Fails with the name of the character set. With `has_escapes`, a binary literal's raw bytes become `x'…'`.
    pub fn decode(&self, collation: Option<u16>, text: &[u8], has_escapes: bool) -> std::result::Result<String, &str> {
        let charset = self.charset(collation);
        if let Some(Some(table)) = self.tables().get(charset) {
            let decoded = table.decode(text.into());
            // Past a code that is not valid, it is not sure where the next character begins.
            let is_whole = decoded.matches('?').count() == memchr::memchr_iter(b'?', text).count();
            return if is_whole || table.most_bytes() == 1 { Ok(decoded.into()) } else { Err(charset) };
        }
        let may_hold_bytes = has_escapes && is_utf8(charset);
        decode_as(charset, text).or_else(|| text_with_hex_literals(text).filter(|_| may_hold_bytes)).ok_or(charset)
    }

    /// With U+FFFD for what is not valid, and in a character set that no library has for all beyond ASCII.
    pub fn decode_lossy(&self, collation: Option<u16>, text: &[u8]) -> String {
        match ENCODINGS.iter().find(|(name, _)| *name == self.charset(collation)) {
            Some((_, encoding)) => encoding.decode_without_bom_handling(text).0.into(),
            None => text
                .iter()
                .map(|&byte| if byte.is_ascii() { byte.into() } else { char::REPLACEMENT_CHARACTER })
                .collect(),
        }
    }

    /// The ids that the server does not list belong to its newer Unicode collations.
    fn charset(&self, collation: Option<u16>) -> &str {
        collation.and_then(|id| self.collation(id)).map_or("utf8mb4", |known| &known.charset)
    }

    fn tables(&self) -> MutexGuard<'_, HashMap<String, Option<CharsetDecoder>>> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The server takes the names of a client that says "binary" for UTF-8.
fn is_utf8(charset: &str) -> bool {
    charset.starts_with("utf8") || charset == "binary"
}

/// None if the character set is unknown, or the text is not valid in it.
pub fn decode_as(charset: &str, text: &[u8]) -> Option<String> {
    let (_, encoding) = ENCODINGS.iter().find(|(name, _)| *name == charset)?;
    encoding.decode_without_bom_handling_and_without_replacement(text).map(Cow::into_owned)
}

/// Whatever the bytes could mean, for where the server does not say which character set they are in. For the sets that
/// only the server knows, each byte beyond ASCII is read as the next such character of `expected`.
pub fn readings<'a>(text: &'a [u8], expected: &str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let mut beyond_ascii = expected.chars().filter(|letter| !letter.is_ascii());
    let letter = |&byte: &u8| if byte.is_ascii() { Some(char::from(byte)) } else { beyond_ascii.next() };
    let as_expected: Option<String> = text.iter().map(letter).collect();
    let count = if text.is_ascii() { 1 } else { ENCODINGS.len() };
    ENCODINGS[..count]
        .iter()
        .map(|(_, encoding)| encoding.decode_without_bom_handling(text).0)
        .chain(as_expected.map(Cow::from))
}

/// From MariaDB 10.10 on, a collation that serves several character sets has its ids and full names in a table of their
/// own.
pub async fn collations(session: &mut Session) -> Result<Vec<(u16, String, String)>> {
    let full = "SELECT id, full_collation_name, character_set_name \
                FROM information_schema.collation_character_set_applicability";
    match session.rows(full).await {
        Err(error) if error.code() == Some(code::NO_SUCH_COLUMN) => {
            session.rows("SELECT id, collation_name, character_set_name FROM information_schema.collations").await
        }
        rows => rows,
    }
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
