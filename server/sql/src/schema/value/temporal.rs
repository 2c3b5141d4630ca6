//! Dates and times, from each way of writing them.

use super::moment::Moment;
use super::{Datum, clock, number};
use crate::Dialect;
use crate::parser::definition::Clock;
use crate::schema::DataType;
use crate::schema::context::Context;
use crate::schema::types::Family;

pub(super) fn literal(clock: Clock, text: &str) -> Option<Moment> {
    Some(if clock == Clock::Time { time(text)? } else { date_time(text)? }.narrowed(clock))
}

pub(super) fn store(datum: &Datum, data_type: &DataType, context: &Context) -> Option<String> {
    let family = data_type.family();
    let from_text = |text: &str| match family {
        // MySQL takes such a text for the number that it starts with.
        Family::Time if text.contains('T') && !context.is_mariadb() => None,
        Family::Time => time(text),
        _ => date_time(text),
    };
    let has_offsets = context.is_tidb() || context.since(Dialect::MySql, 80_019);
    let mut moment = match datum {
        Datum::Moment(moment) => *moment,
        Datum::Text { text, .. } => match with_offset(text).filter(|_| has_offsets) {
            Some((local, offset)) => clock::shift(date_time(local)?, offset, context.execution.time_zone)?,
            None => from_text(text)?,
        },
        Datum::Bytes { bytes, numeric: false } => from_text(str::from_utf8(bytes).ok()?)?,
        Datum::Bytes { .. } => return None,
        _ if family == Family::Time => time(&number::exact(datum)?.to_plain_string())?,
        _ => numeric_date_time(&number::exact(datum)?.to_plain_string())?,
    };
    // A time gets the day on which it is converted.
    if moment.clock == Clock::Time && family != Family::Time {
        return None;
    }
    if context.zeroes_partial_dates && family != Family::Time && moment.date[1..].contains(&0) {
        moment = Moment::zero(Clock::DateTime);
    }
    if family == Family::Date {
        // MySQL rounds the time before it drops it.
        let moment = moment.with_precision(0, context.rounds_fractions && !context.is_mariadb())?;
        return Some(moment.narrowed(Clock::Date).to_string());
    }
    moment = moment.narrowed(if family == Family::Time { Clock::Time } else { Clock::DateTime });
    moment = moment.with_precision(data_type.length.unwrap_or(0), context.rounds_fractions)?;
    if family == Family::Timestamp && !moment.is_zero() {
        moment = clock::within_timestamp_range(clock::shift(moment, context.execution.time_zone, "")?, context)?;
    }
    Some(moment.to_string())
}

/// MySQL's `2020-01-01 10:00:00+02:00`.
fn with_offset(text: &str) -> Option<(&str, &str)> {
    let (local, offset) = text.split_at_checked(text.len().checked_sub(6)?)?;
    (local.contains(':') && offset.starts_with(['+', '-'])).then_some((local, offset))
}

fn is_digits(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn with_fraction(moment: Moment, digits: &str) -> Option<Moment> {
    is_digits(digits).then_some(())?;
    Some(Moment {
        micros: format!("{digits:0<6.6}").parse().ok()?,
        precision: digits.len().min(6) as u32,
        carries: digits.as_bytes().get(6).is_some_and(|&digit| digit >= b'5'),
        ..moment
    })
}

/// A number has lost its leading zeros.
fn numeric_date_time(number: &str) -> Option<Moment> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let width = [6, 8, 12, 14].into_iter().find(|&width| whole.len() <= width && is_digits(whole))?;
    let moment = date_time(&format!("{whole:0>width$}"))?;
    if width < 12 { Some(moment) } else { with_fraction(moment, fraction) }
}

pub(super) fn date_time(text: &str) -> Option<Moment> {
    let text = text.trim_matches(|letter: char| letter.is_ascii_whitespace());
    let (packed, packed_fraction) = text.split_once('.').unwrap_or((text, ""));
    let packed = packed.replacen('T', "", 1);
    let (fields, fraction): (Vec<&str>, &str) = if packed == "0" && packed_fraction.is_empty() {
        return Some(Moment::zero(Clock::DateTime));
    } else if is_digits(&packed) && [6, 8, 10, 12, 14].contains(&packed.len()) {
        let year_end = if matches!(packed.len(), 8 | 14) { 4 } else { 2 };
        (packed_fraction.is_empty() || packed.len() >= 12).then_some(())?;
        let rest = (year_end..packed.len()).step_by(2).map(|at| &packed[at..at + 2]);
        ([&packed[..year_end]].into_iter().chain(rest).collect(), packed_fraction)
    } else {
        let separates = |letter: char| letter.is_ascii_punctuation() || matches!(letter, ' ' | 'T');
        let mut fields: Vec<_> = text.split(separates).filter(|field| !field.is_empty()).take(8).collect();
        let fraction = if fields.len() == 7 { fields.pop()? } else { "" };
        (text.starts_with(|letter: char| letter.is_ascii_digit()) && fields.first()?.len() <= 4).then_some(())?;
        // A blank within the date means something else to each server.
        (text.split(' ').next()?.split(separates).count() >= 3).then_some(())?;
        (fraction.is_empty() || text.strip_suffix(fraction)?.ends_with('.')).then_some(())?;
        (fields, fraction)
    };
    (3..=6).contains(&fields.len()).then_some(())?;
    let mut parts = [0_u32; 6];
    for (part, field) in parts.iter_mut().zip(&fields) {
        *part = field.parse().ok()?;
    }
    if fields[0].len() == 2 && parts != [0; 6] {
        parts[0] += if parts[0] < 70 { 2000 } else { 1900 };
    }
    let [year, month, day, hour, minute, second] = parts;
    let moment = Moment { date: [year, month, day], time: [hour, minute, second], ..Moment::zero(Clock::DateTime) };
    // Whether a day that does not exist is kept depends on the mode of every later statement.
    Moment { date: [year, month.max(1), day.max(1)], ..moment }.to_civil()?;
    with_fraction(moment, fraction)
}

pub(super) fn time(text: &str) -> Option<Moment> {
    let text = text.trim_matches(|letter: char| letter.is_ascii_whitespace());
    let (negative, text) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole.contains(['-', '/']) || (is_digits(whole) && whole.len() >= 12) {
        return date_time(text).filter(|_| !negative && whole.len() >= 12);
    }
    let number = |digits: &str| digits.parse::<u32>().ok().filter(|&number| is_digits(digits) && number < 10_000_000);
    let (days, clock) = whole.split_once(' ').map_or((None, whole), |(days, clock)| (Some(days), clock));
    let parts: Vec<u32> = clock.splitn(4, ':').map(number).collect::<Option<_>>()?;
    let [hours, minutes, seconds] = match parts[..] {
        [packed] if days.is_none() => [packed / 10_000, packed / 100 % 100, packed % 100],
        [hours] if clock.len() == 2 && fraction.is_empty() => [hours, 0, 0],
        [hours, minutes] if fraction.is_empty() => [hours, minutes, 0],
        [hours, minutes, seconds] => [hours, minutes, seconds],
        _ => return None,
    };
    let hours = hours + 24 * days.map_or(Some(0), number)?;
    (hours <= 838 && minutes < 60 && seconds < 60).then_some(())?;
    with_fraction(Moment { negative, time: [hours, minutes, seconds], ..Moment::zero(Clock::Time) }, fraction)
}
