//! Unpacks a file of a dump, and takes off the marks that editors and shells put on text.

use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::Error;

const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];
/// Enough for each mark below.
const HEAD_BYTES: u64 = 512;
/// The formats that are named in a refusal, each with the place and the bytes of its mark.
const OTHER_PACKINGS: [(&str, usize, &[u8]); 6] = [
    ("xz", 0, b"\xfd7zXZ\0"),
    ("bzip2", 0, b"BZh"),
    ("lz4", 0, b"\x04\x22\x4d\x18"),
    ("zip", 0, b"PK\x03\x04"),
    ("7-Zip", 0, b"7z\xbc\xaf\x27\x1c"),
    ("tar", 257, b"ustar"),
];

/// Says too whether it was UTF-16.
pub(super) fn open<'a>(input: impl Read + 'a) -> Result<(impl BufRead + 'a, bool), Error> {
    let (head, input) = with_head(input)?;
    let (head, input) = with_head::<Box<dyn Read>>(match head[..] {
        [0x1f, 0x8b, ..] => Box::new(MultiGzDecoder::new(input)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Box::new(zstd::Decoder::new(input)?),
        _ => Box::new(input),
    })?;
    let has = |at: usize, mark: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(mark));
    // The text of a dump can have tar's mark by chance, but has no zero after it.
    let is_text = |name: &str| name == "tar" && !head.contains(&0);
    if let Some((name, ..)) = OTHER_PACKINGS.iter().find(|(name, at, mark)| has(*at, mark) && !is_text(name)) {
        return Err(Error::Packed(name));
    }
    // This drops a byte-order mark and makes UTF-8 of UTF-16. All else stays as it is, binary rows included.
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    Ok((BufReader::new(text), UTF16_MARKS.iter().any(|mark| has(0, mark))))
}

/// The first bytes, however slowly a pipe gives them, and the whole input again.
fn with_head<R: Read>(mut input: R) -> Result<(Vec<u8>, impl Read), Error> {
    let mut head = Vec::new();
    input.by_ref().take(HEAD_BYTES).read_to_end(&mut head)?;
    Ok((head.clone(), Cursor::new(head).chain(input)))
}
