//! The statement's time, and time zones.

use jiff::Timestamp;
use jiff::tz::{AmbiguousOffset, Offset, TimeZone, TimeZoneDatabase};

use super::moment::Moment;
use super::{Datum, Stored, store};
use crate::Dialect;
use crate::parser::definition::Clock;
use crate::schema::context::Context;
use crate::schema::types::Family;
use crate::schema::{Column, Value};

/// None for SYSTEM, which the log does not fix.
pub(crate) fn zone(name: &str) -> Option<TimeZone> {
    let sign = match name.bytes().next() {
        None => return Some(TimeZone::UTC),
        Some(b'+') => 1,
        Some(b'-') => -1,
        Some(_) => return TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown()),
    };
    let (hours, minutes) = name[1..].split_once(':')?;
    let minutes = i32::from(hours.parse::<u8>().ok()?) * 60 + i32::from(minutes.parse::<u8>().ok()?);
    Some(TimeZone::fixed(Offset::from_seconds(sign * minutes * 60).ok()?))
}

/// The same instant on the clocks of another zone. None for a time that the clocks skipped or showed twice.
pub(super) fn shift(moment: Moment, from: &str, to: &str) -> Option<Moment> {
    let civil = moment.to_civil()?;
    let AmbiguousOffset::Unambiguous { offset } = zone(from)?.to_ambiguous_timestamp(civil).offset() else {
        return None;
    };
    let shifted = Moment::from_civil(zone(to)?.to_datetime(offset.to_timestamp(civil).ok()?), moment.precision)?;
    Some(Moment { carries: moment.carries, ..shifted })
}

fn last_timestamp(context: &Context) -> Moment {
    let (date, time) = if context.since(Dialect::MariaDb, 110_500) {
        ([2106, 2, 7], [6, 28, 15])
    } else {
        ([2038, 1, 19], [3, 14, 7])
    };
    Moment { date, time, micros: 999_999, precision: 6, ..Moment::zero(Clock::DateTime) }
}

pub(super) fn within_timestamp_range(utc: Moment, context: &Context) -> Option<Moment> {
    let last = last_timestamp(context);
    (([1970, 1, 1], [0, 0, 1])..=(last.date, last.time)).contains(&(utc.date, utc.time)).then_some(utc)
}

fn now(zone_name: &str, precision: u32, context: &Context) -> Option<Moment> {
    let (seconds, nanos) = context.execution.time?;
    let civil = zone(zone_name)?.to_datetime(Timestamp::new(seconds, nanos).ok()?);
    Moment::from_civil(civil, 6)?.with_precision(precision, false)
}

pub(super) fn store_now(clock: Clock, utc: bool, precision: u32, column: &Column, context: &Context) -> Option<Stored> {
    if clock == Clock::UnixSeconds {
        return store(Datum::Exact(context.execution.time?.0.into()), column, context);
    }
    // An instant goes into a TIMESTAMP as it is, whatever the zone.
    if clock == Clock::DateTime && !utc && column.data_type.family() == Family::Timestamp {
        let own = column.data_type.length.unwrap_or(0);
        let instant = now("", precision, context)?.with_precision(own, context.rounds_fractions)?;
        return Some(Value::Text(instant.to_string().into()).into());
    }
    let moment = now(if utc { "" } else { context.execution.time_zone }, precision, context)?;
    store(Datum::Moment(moment.narrowed(clock)), column, context)
}

/// A BIGINT counts transactions, whose ids are not in the log.
pub(super) fn row_start(column: &Column, context: &Context) -> Value {
    let instant = now("", 6, context).filter(|_| column.data_type.family() == Family::Timestamp);
    instant.map_or(Value::Expression("row_start".into()), |instant| Value::Text(instant.to_string().into()))
}

pub(super) fn row_end(column: &Column, context: &Context) -> Value {
    let timed = column.data_type.family() == Family::Timestamp;
    Value::Text(if timed { last_timestamp(context).to_string() } else { u64::MAX.to_string() }.into())
}
