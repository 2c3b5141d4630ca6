//! Keys of rows and their decisions, straight between protobuf's bytes and the core's types.
//!
//! A call has up to thousands, and by way of the generated messages they cost nearly what the rules do. Whatever is
//! not written in the usual way, and every other kind of key, still goes through those.

use bytes::{Buf, BufMut};
use ddlgate_core::{Decision, Error, Key, Name, Position, RowsKey, TableName, limits, validate};
use ddlgate_proto::v1 as wire;
use prost::{
    DecodeError, Message,
    encoding::{DecodeContext, WireType, decode_varint, encode_varint, encoded_len_varint},
};

use super::{
    convert::{key_in, key_out},
    decisions::{decision_out, verdict_out},
};

/// The number of the field in both requests.
const KEYS: u32 = 5;
/// Few keys of rows take less.
const SHORT_KEY_BYTES: usize = 16;

pub trait HasKeys: Message + Default {
    fn keys(&mut self) -> &mut Vec<wire::Key>;
}

impl HasKeys for wire::CheckKeysRequest {
    fn keys(&mut self) -> &mut Vec<wire::Key> {
        &mut self.keys
    }
}

impl HasKeys for wire::MarkAppliedRequest {
    fn keys(&mut self) -> &mut Vec<wire::Key> {
        &mut self.keys
    }
}

/// A request whose keys are taken out.
pub struct WithKeys<Request> {
    pub request: Request,
    keys: Vec<Key>,
    /// The places of those whose kind is not known.
    of_no_kind: Vec<usize>,
}

impl<Request: HasKeys> WithKeys<Request> {
    pub fn decode(mut bytes: &[u8]) -> Result<Self, DecodeError> {
        let (mut request, mut of_no_kind) = (Request::default(), Vec::new());
        let mut keys = Vec::with_capacity((bytes.len() / SHORT_KEY_BYTES).min(limits::KEYS_PER_CALL));
        while !bytes.is_empty() {
            let mut rest = bytes;
            if let Some(rows) = take_field(&mut rest, KEYS).and_then(rows_in) {
                keys.push(Key::Rows(rows));
                bytes = rest;
                continue;
            }
            let (number, kind) = prost::encoding::decode_key(&mut bytes)?;
            request.merge_field(number, kind, &mut bytes, DecodeContext::default())?;
            if let Some(key) = request.keys().pop() {
                match key.kind.as_ref().and_then(key_in) {
                    Some(key) => keys.push(key),
                    None => of_no_kind.push(keys.len() + of_no_kind.len()),
                }
            }
        }
        Ok(Self { request, keys, of_no_kind })
    }

    pub fn take_keys(&mut self) -> Result<Vec<Key>, Error> {
        validate::key_count(self.keys.len() + self.of_no_kind.len())?;
        match self.of_no_kind.first() {
            Some(n) => Err(Error::invalid(format!("keys[{n}]"), "has no kind that this server knows; set one")),
            None => Ok(std::mem::take(&mut self.keys)),
        }
    }
}

fn rows_in(mut key: &[u8]) -> Option<RowsKey> {
    let text = |bytes| str::from_utf8(bytes).ok().map(Name::new);
    let mut rows = take_field(&mut key, 2)?;
    let mut table = take_field(&mut rows, 1)?;
    let (database, name) = (text(take_field(&mut table, 1)?)?, text(take_field(&mut table, 2)?)?);
    let (first, last) = (take_position(&mut rows, 2)?, take_position(&mut rows, 3)?);
    let lane = if rows.is_empty() { Name::default() } else { text(take_field(&mut rows, 4)?)? };
    let is_all = key.is_empty() && rows.is_empty() && table.is_empty();
    is_all.then_some(RowsKey { table: TableName { database, name }, first, last, lane })
}

const fn tag(number: u32, kind: WireType) -> u8 {
    (number << 3) as u8 | kind as u8
}

#[inline(always)]
fn take_number(bytes: &mut &[u8], tag: u8) -> Option<u64> {
    match **bytes {
        [found, ..] if found != tag => None,
        [_, small @ ..0x80, ref rest @ ..] => {
            *bytes = rest;
            Some(small.into())
        }
        _ => {
            bytes.try_get_u8().ok()?;
            decode_varint(bytes).ok()
        }
    }
}

#[inline]
fn take_position(bytes: &mut &[u8], number: u32) -> Option<Position> {
    take_number(bytes, tag(number, WireType::Varint)).map(Position)
}

#[inline]
fn take_field<'a>(bytes: &mut &'a [u8], number: u32) -> Option<&'a [u8]> {
    let length = take_number(bytes, tag(number, WireType::LengthDelimited))?;
    bytes.split_off(..length.try_into().ok()?)
}

/// A `CheckKeysResponse`.
pub fn encode_checked(keys: &[Key], decisions: &[Decision], stable_watermark: Position) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128 * keys.len());
    for (n, (key, decision)) in keys.iter().zip(decisions).enumerate() {
        match key {
            Key::Rows(rows) if decision.blockers.is_empty() => put_rows_decision(&mut bytes, rows, decision),
            _ => {
                let decision = decision_out(key_out(key.clone()), decision, n < limits::EXPLAINED_DECISIONS);
                prost::encoding::message::encode(1, &decision, &mut bytes);
            }
        }
    }
    put_number(&mut bytes, 2, stable_watermark.0);
    bytes
}

fn put_rows_decision(bytes: &mut Vec<u8>, rows: &RowsKey, decision: &Decision) {
    put_message(bytes, 1, |bytes| {
        let mut key_bytes = 0;
        put_message(bytes, 1, |bytes| {
            let start = bytes.len();
            put_rows(bytes, 2, rows);
            key_bytes = bytes.len() - start;
        });
        let past_its_tag = bytes.len() - key_bytes + 1..bytes.len();
        put_number(bytes, 2, verdict_out(decision.verdict) as u64);
        match &decision.apply {
            Some(apply) if apply == rows => {
                bytes.push(tag(4, WireType::LengthDelimited));
                bytes.extend_from_within(past_its_tag);
            }
            Some(apply) => put_rows(bytes, 4, apply),
            None => {}
        }
        put_number(bytes, 5, decision.clear_through.0);
        put_number(bytes, 8, decision.schema_version.0);
    });
}

fn put_rows(bytes: &mut Vec<u8>, number: u32, rows: &RowsKey) {
    put_message(bytes, number, |bytes| {
        put_message(bytes, 1, |bytes| {
            put_text(bytes, 1, &rows.table.database);
            put_text(bytes, 2, &rows.table.name);
        });
        put_number(bytes, 2, rows.first.0);
        put_number(bytes, 3, rows.last.0);
        put_text(bytes, 4, &rows.lane);
    });
}

/// Leaves one byte for the length, which most often is enough.
#[inline]
fn put_message(bytes: &mut Vec<u8>, number: u32, put_fields: impl FnOnce(&mut Vec<u8>)) {
    bytes.extend_from_slice(&[tag(number, WireType::LengthDelimited), 0]);
    let start = bytes.len();
    put_fields(bytes);
    match bytes.len() - start {
        short @ ..0x80 => bytes[start - 1] = short as u8,
        long => {
            let mut length = [0; 10];
            encode_varint(long as u64, &mut &mut length[..]);
            bytes.splice(start - 1..start, length.into_iter().take(encoded_len_varint(long as u64)));
        }
    }
}

#[inline]
fn put_text(bytes: &mut Vec<u8>, number: u32, text: &str) {
    if !text.is_empty() {
        put_message(bytes, number, |bytes| bytes.put_slice(text.as_bytes()));
    }
}

#[inline]
fn put_number(bytes: &mut Vec<u8>, number: u32, value: u64) {
    if value != 0 {
        bytes.push(tag(number, WireType::Varint));
        encode_varint(value, bytes);
    }
}

#[cfg(test)]
mod tests {
    use ddlgate_core::{Blocker, DdlId, Verdict};
    use fastrand::Rng;

    use super::*;

    fn position(rng: &mut Rng) -> Position {
        Position(rng.u64(..).checked_shr(rng.u32(..70)).unwrap_or(0))
    }

    fn rows(rng: &mut Rng) -> RowsKey {
        let [database, name, lane] = [(); 3].map(|()| {
            let length = [0, 1, 3, 30, 60][rng.usize(..5)];
            (0..length).map(|_| if rng.bool() { rng.alphanumeric() } else { rng.char(..) }).collect()
        });
        RowsKey { table: TableName { database, name }, first: position(rng), last: position(rng), lane }
    }

    fn keys(rng: &mut Rng) -> Vec<Key> {
        let key = |rng: &mut Rng| match rng.u8(..5) {
            0 => Key::Ddl(DdlId { position: position(rng), ordinal: 1 }),
            _ => Key::Rows(rows(rng)),
        };
        (0..rng.usize(..5)).map(|_| key(rng)).collect()
    }

    fn assert_decodes_as_generated<Request: HasKeys + PartialEq + std::fmt::Debug>(bytes: &[u8]) {
        let expected = Request::decode(bytes).map(|mut request| {
            let keys: Option<Vec<_>> = request.keys().drain(..).map(|key| key_in(&key.kind?)).collect();
            (keys, request)
        });
        assert_eq!(WithKeys::decode(bytes).map(|mut ours| (ours.take_keys().ok(), ours.request)), expected);
    }

    #[test]
    fn requests_whole_or_damaged_are_read_as_the_generated_messages_read_them() {
        let rng = &mut Rng::with_seed(1);
        for _ in 0..20_000 {
            let keys = keys(rng).into_iter().map(key_out).collect();
            let request = wire::CheckKeysRequest { feed: "shop".into(), keys, seen_through: 9, ..Default::default() };
            let mut bytes = request.encode_to_vec();
            let at = rng.usize(..bytes.len());
            match rng.u8(..4) {
                0 => bytes[at] = rng.u8(..),
                1 => bytes[at] ^= 1 << rng.u8(..8),
                2 => bytes.truncate(at),
                _ => {}
            }
            assert_decodes_as_generated::<wire::CheckKeysRequest>(&bytes);
            assert_decodes_as_generated::<wire::MarkAppliedRequest>(&bytes);
        }
    }

    #[test]
    fn replies_are_written_as_the_generated_messages_write_them() {
        let rng = &mut Rng::with_seed(1);
        for _ in 0..5_000 {
            let (keys, stable_watermark) = (keys(rng), position(rng));
            let decision = |key: &Key| Decision {
                blockers: Vec::from_iter(
                    (rng.u8(..4) == 0).then_some(Blocker::AbortOwed { start: Position(1), owner: None }),
                ),
                apply: match key {
                    Key::Rows(whole) if rng.bool() => Some(whole.clone()),
                    _ => rng.bool().then(|| rows(rng)),
                },
                clear_through: position(rng),
                schema_version: position(rng),
                ..[Verdict::Safe, Verdict::PartlySafe, Verdict::Stale, Verdict::AlreadyApplied][rng.usize(..4)].into()
            };
            let decisions: Vec<_> = keys.iter().map(decision).collect();
            let generated = keys.iter().zip(&decisions).map(|(key, one)| decision_out(key_out(key.clone()), one, true));
            let expected =
                wire::CheckKeysResponse { decisions: generated.collect(), stable_watermark: stable_watermark.0 };
            assert_eq!(encode_checked(&keys, &decisions, stable_watermark), expected.encode_to_vec());
        }
    }
}
