//! The character sets in which a client may have sent a statement.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use encoding_rs::*;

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
pub(crate) struct Charsets(Arc<HashMap<u16, Collation>>);

#[derive(Debug)]
pub(crate) struct Collation {
    pub name: String,
    pub charset: String,
}

impl Charsets {
    /// Takes each collation's id, name and character set.
    pub fn new(collations: Vec<(u16, String, String)>) -> Self {
        Self(Arc::new(collations.into_iter().map(|(id, name, charset)| (id, Collation { name, charset })).collect()))
    }

    pub fn collation(&self, id: u16) -> Option<&Collation> {
        self.0.get(&id)
    }

    /// Fails with the name of the character set.
    pub fn decode(&self, collation: Option<u16>, text: &[u8]) -> Result<String, &str> {
        // The ids that the server does not list belong to its newer Unicode collations.
        let charset = collation.and_then(|id| self.collation(id)).map_or("utf8mb4", |known| &known.charset);
        decode_as(charset, text).ok_or(charset)
    }
}

/// None if the character set is unknown, or the text is not valid in it.
pub(crate) fn decode_as(charset: &str, text: &[u8]) -> Option<String> {
    let (_, encoding) = ENCODINGS.iter().find(|(name, _)| *name == charset)?;
    encoding.decode_without_bom_handling_and_without_replacement(text).map(Cow::into_owned)
}

/// Whatever the bytes could mean, for where the server does not say which character set they are in.
pub(crate) fn readings(text: &[u8]) -> impl Iterator<Item = Cow<'_, str>> {
    let count = if text.is_ascii() { 1 } else { ENCODINGS.len() };
    ENCODINGS[..count].iter().map(|(_, encoding)| encoding.decode_without_bom_handling(text).0)
}
