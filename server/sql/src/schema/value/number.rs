//! Values in numeric columns, BIT and YEAR.

use bigdecimal::num_bigint::BigInt;
use bigdecimal::{BigDecimal, RoundingMode, ToPrimitive};

use super::{Datum, Stored};
use crate::schema::{DataType, Value};

/// No type holds more digits or a larger exponent, and arithmetic on them would take its time.
const MAX_DIGITS: usize = 400;

/// A server prints more digits than these with an exponent.
const PLAIN_DIGITS: i32 = 15;

pub(super) fn literal(digits: &str) -> Option<Datum> {
    if digits.contains(['e', 'E']) {
        digits.parse().ok().filter(|number: &f64| number.is_finite()).map(Datum::Double)
    } else {
        parse(digits).map(Datum::Exact)
    }
}

/// None unless the whole text is a number.
pub(super) fn parse(text: &str) -> Option<BigDecimal> {
    let text = text.trim_matches([' ', '\t']);
    // This refuses what only the library would take, such as underscores.
    text.parse::<f64>().ok().filter(|_| text.len() <= MAX_DIGITS)?;
    let number: BigDecimal = text.parse().ok()?;
    (number.fractional_digit_count().unsigned_abs() <= MAX_DIGITS as u64).then_some(number)
}

pub(super) fn exact(datum: &Datum) -> Option<BigDecimal> {
    match datum {
        Datum::Exact(number) => Some(number.clone()),
        Datum::Double(number) => parse(&format!("{number:e}")),
        Datum::Text { text, .. } if text.is_empty() => Some(0.into()),
        Datum::Text { text, .. } => parse(text),
        Datum::Bytes { bytes, numeric: true } => big_endian(bytes).map(Into::into),
        Datum::Bytes { bytes, numeric: false } => parse(str::from_utf8(bytes).ok()?),
        Datum::Moment(moment) => parse(&moment.digits()),
    }
}

pub(super) fn big_endian(bytes: &[u8]) -> Option<u64> {
    bytes.iter().try_fold(0_u64, |number, &byte| number.checked_mul(256).map(|number| number + u64::from(byte)))
}

/// A double rounds to even, and everything else away from zero.
fn whole(datum: &Datum) -> Option<i128> {
    match datum {
        Datum::Double(number) => Some(number.round_ties_even() as i128),
        Datum::Moment(moment) if moment.micros != 0 => None,
        _ => exact(datum)?.round_to(0).clamp(i64::MIN.into(), u64::MAX.into()).to_i128(),
    }
}

trait Rounding {
    fn round_to(&self, scale: u32) -> Self;
}

impl Rounding for BigDecimal {
    fn round_to(&self, scale: u32) -> Self {
        self.with_scale_round(scale.into(), RoundingMode::HalfUp)
    }
}

fn zero_filled(text: String, width: u32, data_type: &DataType) -> String {
    if data_type.zerofill { format!("{text:0>width$}", width = width as usize) } else { text }
}

pub(super) fn integer(datum: &Datum, bytes: u32, data_type: &DataType) -> Option<String> {
    let count = 1_i128 << (8 * bytes);
    let lowest = if data_type.unsigned { 0 } else { -count / 2 };
    let number = whole(datum)?.clamp(lowest, lowest + count - 1);
    Some(zero_filled(number.to_string(), data_type.length.unwrap_or(0), data_type))
}

pub(super) fn decimal(datum: &Datum, data_type: &DataType) -> Option<String> {
    let (precision, scale) = (data_type.length?, data_type.scale?);
    let highest = BigDecimal::new(BigInt::from(10).pow(precision) - 1, scale.into());
    let lowest = if data_type.unsigned { 0.into() } else { -highest.clone() };
    let number = exact(datum)?.round_to(scale).clamp(lowest, highest).round_to(scale);
    Some(zero_filled(number.to_plain_string(), precision + u32::from(scale > 0), data_type))
}

pub(super) fn floating(datum: &Datum, data_type: &DataType) -> Option<Stored> {
    let single = data_type.name == "float";
    let mut number = match datum {
        Datum::Double(number) => *number,
        _ => exact(datum)?.to_plain_string().parse().ok()?,
    };
    let mut highest = if single { f32::MAX.into() } else { f64::MAX };
    if let (Some(length), Some(scale)) = (data_type.length, data_type.scale) {
        let power = |exponent: u32| format!("1e{exponent}").parse::<f64>().ok();
        let unit = power(scale)?;
        highest = highest.min(power(length - scale)? - 1.0 / unit);
        number = number.floor() + ((number - number.floor()) * unit).round_ties_even() / unit;
    }
    // The servers differ in whether a zero keeps its sign.
    if number.is_nan() || (number == 0.0 && number.is_sign_negative()) {
        return None;
    }
    number = number.clamp(if data_type.unsigned { 0.0 } else { -highest }, highest);
    let float = single.then_some(number as f32);
    let number = float.map_or(number, f64::from);
    let text = match data_type.scale {
        Some(scale) => fixed_point(number, scale)?,
        None if single => general(format!("{number:.5e}").parse().ok()?),
        None => general(number),
    };
    let width = data_type.length.unwrap_or(if single { 12 } else { 22 });
    Some(Stored { value: Value::Text(zero_filled(text, width, data_type).into()), float: float.map(f32::to_bits) })
}

/// The servers pad the shortest digits with zeros, where Rust would go on with the binary fraction's own.
fn fixed_point(number: f64, scale: u32) -> Option<String> {
    let shortest = parse(&format!("{number:e}"))?;
    Some(if shortest.fractional_digit_count() <= scale.into() {
        shortest.round_to(scale).to_plain_string()
    } else {
        format!("{number:.*}", scale as usize)
    })
}

/// With the fewest digits that tell the number from its neighbours.
pub(super) fn general(number: f64) -> String {
    let (scientific, plain) = (format!("{number:e}"), number.to_string());
    let exponent: i32 = scientific.split_once('e').and_then(|(_, exponent)| exponent.parse().ok()).unwrap_or(0);
    if exponent >= -PLAIN_DIGITS && (exponent < PLAIN_DIGITS || plain.contains('.')) { plain } else { scientific }
}

pub(super) fn bit(datum: &Datum, data_type: &DataType) -> Option<Vec<u8>> {
    let bits = data_type.length?;
    let number = match datum {
        Datum::Bytes { bytes, .. } => big_endian(bytes).unwrap_or(u64::MAX),
        Datum::Text { text, charset } => big_endian(&super::charset::encode(charset, text)?).unwrap_or(u64::MAX),
        Datum::Double(number) if number.fract() != 0.0 => return None,
        Datum::Moment(_) => return None,
        _ => u64::try_from(whole(datum)?).ok()?,
    };
    Some(number.min(u64::MAX >> (64 - bits)).to_be_bytes()[8 - bits.div_ceil(8) as usize..].to_vec())
}

pub(super) fn year(datum: &Datum, data_type: &DataType) -> Option<String> {
    let short = data_type.length == Some(2);
    let year = match (datum, whole(datum)?) {
        (Datum::Moment(_), _) => return None,
        (Datum::Double(number), _) if number.fract() != 0.0 => return None,
        (Datum::Text { text, .. }, 0) if text.is_empty() => return None,
        (Datum::Text { text, .. }, 0) if text.len() != 4 => 2000,
        (_, year @ 1..=69) => 2000 + year,
        (_, year @ 70..=99) => 1900 + year,
        (_, year @ (0 | 1901..=2155)) => year,
        _ => 0,
    };
    Some(if short { format!("{:02}", year % 100) } else { format!("{year:04}") })
}
