//! Dates and times, as a SELECT in UTC prints them. They may be zero or otherwise no day of the calendar.
//!
//! The `old_` formats are those of tables made before MariaDB 10.1, or with `mysql56_temporal_format=OFF`. `digits` is
//! the number of decimals of a second, 6 at the most.

use jiff::{Timestamp, tz::Offset};

use super::{Result, digits::push_padded};
use crate::{Unreadable, event::Bytes};

const DATE_TIME_BASES: [u64; 6] = [64, 64, 32, 32, 13, u64::MAX];
const LONGEST: usize = "2031-04-01 12:00:00.000000".len();

pub(super) fn date(row: &mut Bytes) -> Result<String> {
    let packed = row.number(3)?;
    Ok(print_date([packed >> 9, packed >> 5 & 15, packed & 31]))
}

pub(super) fn time(row: &mut Bytes, digits: u32) -> Result<String> {
    // The seconds and their fraction are one signed number.
    let fraction_bytes = digits.div_ceil(2) as usize;
    let fraction_bits = 8 * fraction_bytes;
    let signed = row.big_endian(3 + fraction_bytes)? as i64 - (0x80_0000 << fraction_bits);
    let (clock, fraction) = (signed.unsigned_abs() >> fraction_bits, signed.unsigned_abs() % (1 << fraction_bits));
    Ok(print_time(signed < 0, [clock >> 12, clock >> 6 & 63, clock & 63], in_digits(fraction, digits), digits))
}

pub(super) fn old_time(row: &mut Bytes, digits: u32) -> Result<String> {
    if digits == 0 {
        let signed = (row.number(3)? << 40) as i64 >> 40;
        return Ok(print_time(signed < 0, split(signed.unsigned_abs(), [100, 100, u64::MAX]), 0, 0));
    }
    const BYTES: [usize; 7] = [3, 4, 4, 5, 5, 5, 6];
    const ZERO_IN_SECONDS: i64 = 839 * 3600;
    let signed = row.big_endian(BYTES[digits as usize])? as i64 - ZERO_IN_SECONDS * 10_i64.pow(digits);
    let [hour, minute, second, fraction] = split(signed.unsigned_abs(), [10_u64.pow(digits), 60, 60, u64::MAX]);
    Ok(print_time(signed < 0, [hour, minute, second], fraction, digits))
}

pub(super) fn date_time(row: &mut Bytes, digits: u32) -> Result<String> {
    let packed = row.big_endian(5)?.checked_sub(1 << 39).ok_or(Unreadable::Malformed)?;
    Ok(print_date_time(split(packed, DATE_TIME_BASES), fraction(row, digits)?, digits))
}

pub(super) fn old_date_time(row: &mut Bytes, digits: u32) -> Result<String> {
    if digits == 0 {
        return Ok(print_date_time(split(row.u64()?, [100, 100, 100, 100, 100, u64::MAX]), 0, 0));
    }
    const BYTES: [usize; 7] = [5, 6, 6, 7, 7, 7, 8];
    let (packed, unit) = (row.big_endian(BYTES[digits as usize])?, 10_u64.pow(digits));
    Ok(print_date_time(split(packed / unit, [60, 60, 24, 32, 13, u64::MAX]), packed % unit, digits))
}

pub(super) fn timestamp(row: &mut Bytes, digits: u32) -> Result<String> {
    print_timestamp(row.big_endian(4)?, fraction(row, digits)?, digits)
}

pub(super) fn old_timestamp(row: &mut Bytes, digits: u32) -> Result<String> {
    let seconds = if digits == 0 { row.number(4)? } else { row.big_endian(4)? };
    print_timestamp(seconds, row.big_endian(digits.div_ceil(2) as usize)?, digits)
}

/// In a JSON value the seconds lie above 24 bits of microseconds, in one signed number.
pub(super) fn time_in_json(bytes: &mut Bytes) -> Result<String> {
    let signed = bytes.u64()? as i64;
    let [hour, minute, second, fraction] = split(signed.unsigned_abs(), [1 << 24, 64, 64, u64::MAX]);
    Ok(print_time(signed < 0, [hour, minute, second], fraction, 6))
}

pub(super) fn date_time_in_json(bytes: &mut Bytes) -> Result<String> {
    let packed = bytes.u64()?;
    Ok(print_date_time(split(packed >> 24, DATE_TIME_BASES), packed % (1 << 24), 6))
}

fn fraction(row: &mut Bytes, digits: u32) -> Result<u64> {
    Ok(in_digits(row.big_endian(digits.div_ceil(2) as usize)?, digits))
}

/// A fraction is stored with an even number of digits.
fn in_digits(stored: u64, digits: u32) -> u64 {
    stored / 10_u64.pow(digits % 2)
}

/// Takes the base of each place, lowest first, and gives the places, highest first.
#[inline]
fn split<const N: usize>(mut packed: u64, bases: [u64; N]) -> [u64; N] {
    let mut places = [0; N];
    for (place, base) in places.iter_mut().rev().zip(bases) {
        (*place, packed) = (packed % base, packed / base);
    }
    places
}

fn print_timestamp(seconds: u64, fraction: u64, digits: u32) -> Result<String> {
    if seconds == 0 && fraction == 0 {
        return Ok(print_date_time([0; 6], 0, digits));
    }
    let utc = Offset::UTC.to_datetime(Timestamp::from_second(seconds as i64).map_err(|_| Unreadable::Malformed)?);
    let [month, day, hour, minute, second] =
        [utc.month(), utc.day(), utc.hour(), utc.minute(), utc.second()].map(|part| part as u64);
    Ok(print_date_time([utc.year() as u64, month, day, hour, minute, second], fraction, digits))
}

fn print_date([year, month, day]: [u64; 3]) -> String {
    let mut text = String::with_capacity(LONGEST);
    push_padded(&mut text, year, 4);
    push_parts(&mut text, '-', [month, day]);
    text
}

fn print_date_time([year, month, day, clock @ ..]: [u64; 6], fraction: u64, digits: u32) -> String {
    with_clock(print_date([year, month, day]) + " ", clock, fraction, digits)
}

fn print_time(is_negative: bool, clock: [u64; 3], fraction: u64, digits: u32) -> String {
    with_clock(String::with_capacity(LONGEST) + if is_negative { "-" } else { "" }, clock, fraction, digits)
}

fn with_clock(mut text: String, [hour, minute, second]: [u64; 3], fraction: u64, digits: u32) -> String {
    push_padded(&mut text, hour, 2);
    push_parts(&mut text, ':', [minute, second]);
    if digits > 0 {
        text.push('.');
        push_padded(&mut text, fraction, digits as usize);
    }
    text
}

fn push_parts(text: &mut String, separator: char, parts: [u64; 2]) {
    for part in parts {
        text.push(separator);
        push_padded(text, part, 2);
    }
}
