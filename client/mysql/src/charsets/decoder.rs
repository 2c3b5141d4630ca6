//! The character sets of columns.
//!
//! The server's tables differ from the web's in corners of nearly every set, and it has sets that no library has. So
//! for all but the Unicode ones, the source is asked once what each code means.

use std::{
    borrow::Cow,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use encoding_rs::{Encoding, GB18030, UTF_16BE, UTF_16LE};

use super::Charsets;
use crate::{Database, Result, Session, numbers::numbers_below};

/// Turns the bytes of one character set into text.
pub enum CharsetDecoder {
    /// UTF-8.
    Utf8 {
        /// The most bytes of a character: 3 or 4.
        most_bytes: usize,
    },
    /// UTF-16, in either byte order.
    Utf16(&'static Encoding),
    /// Big-endian code points, of so many bytes each.
    CodePoints(usize),
    /// By the length of the code and its bytes as a big-endian number.
    Table {
        /// The character of each code.
        characters: HashMap<(usize, u64), char>,
        /// The other bytes that the server stores, such as 0x8EA0 in EUC-JP, which it converts to `??`.
        unconverted: HashSet<(usize, u64)>,
        /// The length of the longest code.
        most_bytes: usize,
        /// Whether each ASCII byte stands for itself.
        keeps_ascii: bool,
    },
}

impl CharsetDecoder {
    /// Of one character.
    pub fn most_bytes(&self) -> usize {
        match self {
            Self::Utf8 { most_bytes } | Self::CodePoints(most_bytes) | Self::Table { most_bytes, .. } => *most_bytes,
            Self::Utf16(_) => 4,
        }
    }

    /// What is not valid becomes `?` or U+FFFD.
    pub fn decode<'a>(&self, bytes: Cow<'a, [u8]>) -> Cow<'a, str> {
        self.read(bytes).0
    }

    /// `None` if no column of this character set can hold these bytes.
    pub fn decode_valid<'a>(&self, bytes: Cow<'a, [u8]>) -> Option<Cow<'a, str>> {
        let (text, is_valid) = self.read(bytes);
        is_valid.then_some(text)
    }

    /// The bytes as text, in the common cases in which that is quick to tell.
    #[inline]
    pub fn plain<'a>(&self, bytes: &'a [u8]) -> Option<&'a str> {
        match self {
            Self::Utf8 { most_bytes: 4 } => str::from_utf8(bytes).ok(),
            Self::Utf8 { .. } | Self::Table { keeps_ascii: true, .. } if bytes.is_ascii() => str::from_utf8(bytes).ok(),
            _ => None,
        }
    }

    /// The bytes as text, if they are valid and the same in UTF-8. If not, it gives them back.
    #[inline]
    pub fn unchanged<'a>(&self, bytes: Cow<'a, [u8]>) -> std::result::Result<Cow<'a, str>, Cow<'a, [u8]>> {
        let is_unchanged = match self {
            Self::Utf8 { most_bytes } => *most_bytes == 4 || bytes.iter().all(|byte| *byte < 0xF0),
            Self::Table { keeps_ascii: true, .. } if bytes.is_ascii() => true,
            _ => self.decode_valid(Cow::Borrowed(&bytes)).is_some_and(|text| text.as_bytes() == &*bytes),
        };
        match bytes {
            _ if !is_unchanged => Err(bytes),
            Cow::Borrowed(bytes) => str::from_utf8(bytes).map(Cow::from).map_err(|_| bytes.into()),
            Cow::Owned(bytes) => String::from_utf8(bytes).map(Cow::from).map_err(|error| error.into_bytes().into()),
        }
    }

    fn read<'a>(&self, bytes: Cow<'a, [u8]>) -> (Cow<'a, str>, bool) {
        match self {
            Self::Utf8 { most_bytes } => {
                let fits = *most_bytes == 4 || bytes.iter().all(|byte| *byte < 0xF0);
                let (text, is_valid) = utf8(bytes);
                (text, is_valid && fits)
            }
            Self::Utf16(encoding) => {
                let (text, has_errors) = encoding.decode_without_bom_handling(&bytes);
                (text.into_owned().into(), !has_errors)
            }
            Self::CodePoints(width) => {
                let points = || bytes.chunks(*width).map(|code| code_of(code, *width).unwrap_or(u64::MAX) as u32);
                let text = points().map(|point| char::from_u32(point).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
                (text, points().all(|point| point <= char::MAX.into()))
            }
            Self::Table { keeps_ascii: true, .. } if bytes.is_ascii() => utf8(bytes),
            Self::Table { characters, unconverted, most_bytes, .. } => {
                let (mut rest, mut text, mut is_valid) = (&bytes[..], String::with_capacity(bytes.len()), true);
                while !rest.is_empty() {
                    let at = |length| Some((length, *characters.get(&(length, code_of(rest, length)?))?));
                    let found = (1..=*most_bytes).rev().find_map(at).or_else(|| match rest {
                        [0x81..=0xFE, b'0'..=b'9', _, _, ..] if *most_bytes == 4 => Some((4, long_gb18030(&rest[..4]))),
                        _ => None,
                    });
                    let (length, character) = found.unwrap_or((1, '?'));
                    is_valid &= found.is_some();
                    text.push(character);
                    rest = &rest[length..];
                }
                // MySQL stores any byte in an ascii column, although it converts none beyond 127.
                let is_stored = |code| characters.contains_key(&code) || unconverted.contains(&code);
                (text.into(), is_valid || *most_bytes == 1 || has_only(&bytes, *most_bytes, is_stored))
            }
        }
    }
}

/// The first bytes as a big-endian number, if there are so many.
fn code_of(bytes: &[u8], length: usize) -> Option<u64> {
    Some(bytes.get(..length)?.iter().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn has_only(mut bytes: &[u8], most_bytes: usize, is_code: impl Fn((usize, u64)) -> bool) -> bool {
    while let Some(length) =
        (1..=most_bytes).rev().find(|&length| code_of(bytes, length).is_some_and(|code| is_code((length, code))))
    {
        bytes = &bytes[length..];
    }
    bytes.is_empty()
}

/// The four-byte codes of GB 18030 are too many to list, and follow a rule on which all agree.
fn long_gb18030(code: &[u8]) -> char {
    let text = GB18030.decode_without_bom_handling_and_without_replacement(code);
    text.and_then(|text| text.chars().next()).unwrap_or('?')
}

/// The servers take a lone surrogate for valid.
fn utf8(bytes: Cow<'_, [u8]>) -> (Cow<'_, str>, bool) {
    let mut bytes = match bytes {
        Cow::Borrowed(bytes) => match str::from_utf8(bytes) {
            Ok(text) => return (text.into(), true),
            Err(_) => bytes.to_vec(),
        },
        Cow::Owned(bytes) => bytes,
    };
    for start in 0..bytes.len() {
        if let [0xED, 0xA0..=0xBF, 0x80..=0xBF, ..] = bytes[start..] {
            char::REPLACEMENT_CHARACTER.encode_utf8(&mut bytes[start..]);
        }
    }
    match String::from_utf8(bytes) {
        Ok(text) => (text.into(), true),
        Err(invalid) => (String::from_utf8_lossy(invalid.as_bytes()).into_owned().into(), false),
    }
}

/// The character sets that were needed so far.
pub struct CharsetDecoders {
    /// The server to ask.
    pub source: Database,
    /// Its collations.
    pub charsets: Charsets,
    /// The decoders by the names of their character sets.
    pub known: HashMap<String, Arc<CharsetDecoder>>,
}

impl CharsetDecoders {
    /// It begins with the Unicode character sets, for which no server is asked.
    pub fn new(source: Database, charsets: Charsets) -> Self {
        let unicode = [
            ("utf8mb4", CharsetDecoder::Utf8 { most_bytes: 4 }),
            ("utf8mb3", CharsetDecoder::Utf8 { most_bytes: 3 }),
            ("utf8", CharsetDecoder::Utf8 { most_bytes: 3 }),
            ("utf16", CharsetDecoder::Utf16(UTF_16BE)),
            ("utf16le", CharsetDecoder::Utf16(UTF_16LE)),
            ("ucs2", CharsetDecoder::CodePoints(2)),
            ("utf32", CharsetDecoder::CodePoints(4)),
        ];
        Self { source, charsets, known: unicode.map(|(name, decoder)| (name.to_owned(), Arc::new(decoder))).into() }
    }

    /// `None` if the source does not have it, or its codes are too many to list.
    pub async fn get(&mut self, charset: &str) -> Result<Option<Arc<CharsetDecoder>>> {
        if !self.known.contains_key(charset) && !charset.is_empty() {
            let decoder = tabulate(&mut self.source.connect_to_any().await?.0, charset).await?;
            self.known.extend(decoder.map(|decoder| (charset.to_owned(), Arc::new(decoder))));
        }
        Ok(self.known.get(charset).cloned())
    }
}

pub(super) async fn tabulate(session: &mut Session, charset: &str) -> Result<Option<CharsetDecoder>> {
    // The name goes into SQL, so it must be one of the server's own.
    let all: Vec<(String, usize)> =
        session.rows("SELECT character_set_name, maxlen FROM information_schema.character_sets").await?;
    let Some((charset, most_bytes)) = all.into_iter().find(|(name, _)| name == charset) else { return Ok(None) };
    let longest_listed = match most_bytes {
        1..=3 => most_bytes,
        4 if charset == "gb18030" => 2,
        _ => return Ok(None),
    };

    // The first code and the number of codes of each length. Only EUC-JP has a third, which begins with 0x8F.
    let ranges = [(0, 0x100), (0x8000, 0x8000), (0x8F_8000, 0x8000)];
    let (mut characters, mut unconverted) = (HashMap::new(), HashSet::new());
    for (length, (first, count)) in (1..=longest_listed).zip(ranges) {
        let code = format!("UNHEX(LPAD(HEX({first} + n), {}, '0'))", 2 * length);
        let text = format!("CONVERT({code} USING {charset})");
        let is_one = format!("CHAR_LENGTH({text}) = 1 AND LENGTH(CONVERT({text} USING utf32)) = 4");
        let sql = format!(
            "SELECT {first} + n, IF({is_one}, ORD(CONVERT({text} USING utf32)), NULL) FROM {} codes \
             WHERE HEX({text}) = HEX({code})",
            numbers_below(count)
        );
        for (code, point) in session.rows::<(u64, Option<u32>)>(&sql).await? {
            match point.and_then(char::from_u32) {
                Some(character) => characters.extend([((length, code), character)]),
                None => unconverted.extend([(length, code)]),
            }
        }
    }
    let keeps_ascii = (0..0x80_u8).all(|byte| characters.get(&(1, byte.into())) == Some(&byte.into()));
    Ok(Some(CharsetDecoder::Table { characters, unconverted, most_bytes, keeps_ascii }))
}
