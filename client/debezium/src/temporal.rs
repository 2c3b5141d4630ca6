//! Debezium's dates and times, as a server prints them.

use ddlgate_change::schema::Column;
use jiff::{SignedDuration, Timestamp, civil, tz::TimeZone};

use crate::{
    fields::Field,
    modes::{self, TimeMode, Unread},
};

const SETTING: &str = "time.precision.mode";
const EPOCH: civil::DateTime = civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MICROS_PER_DAY: i64 = 86_400_000_000;
const LONGEST_TIME: u64 = 839 * 3_600_000_000;

/// A number of days, or of the units that the mode has for the column.
pub(crate) fn of_number(
    number: i64,
    column: &Column,
    field: Option<&Field>,
    known: &mut Option<TimeMode>,
) -> Result<String, Unread> {
    let (is_time, digits) = (column.data_type == "time", column.length());
    if column.data_type == "date" {
        return number
            .checked_mul(MICROS_PER_DAY)
            .and_then(moment)
            .map(|it| it.date().to_string())
            .ok_or(Unread::Unfit);
    }
    let read_in = |mode| {
        let micros = match mode {
            TimeMode::Adaptive if is_time || digits > 3 => number,
            TimeMode::Microseconds => number,
            TimeMode::Nanoseconds => number / 1000,
            TimeMode::Adaptive | TimeMode::Connect => number.checked_mul(1000)?,
        };
        let is_beyond_a_day = is_time && mode == TimeMode::Connect && !(0..=MICROS_PER_DAY).contains(&micros);
        let fits = micros % 10_i64.pow(6 - digits.min(6)) == 0 && !is_beyond_a_day;
        if is_time { time(micros, digits) } else { moment(micros).map(|it| date_time(it, digits)) }.filter(|_| fits)
    };
    let mut named = field.map(|field| match field.name.rsplit('.').next().unwrap_or_default() {
        "Time" | "Timestamp" => TimeMode::Connect,
        "NanoTime" | "NanoTimestamp" => TimeMode::Nanoseconds,
        _ => TimeMode::Microseconds,
    });
    let mode = if named.is_some() { &mut named } else { known };
    let text = modes::read((SETTING, mode), [TimeMode::Adaptive, TimeMode::Connect], read_in)?;
    if *mode == Some(TimeMode::Connect) && digits > 3 {
        Err(Unread::Lossy("time.precision.mode=connect"))
    } else {
        Ok(text)
    }
}

/// A TIMESTAMP, or any type in the mode `isostring`.
pub(crate) fn of_text(text: &str, column: &Column) -> Option<String> {
    let (bare, digits) = (text.strip_suffix('Z').unwrap_or(text), column.length());
    Some(match column.data_type.as_str() {
        "date" => bare.parse::<civil::Date>().ok()?.to_string(),
        "datetime" => date_time(bare.parse().ok()?, digits),
        "time" => time(bare.parse::<civil::Time>().ok()?.duration_since(EPOCH.time()).as_micros() as i64, digits)?,
        _ => match TimeZone::UTC.to_datetime(text.parse::<Timestamp>().ok()?) {
            // No TIMESTAMP can have that value, and Debezium sends it for the zero date.
            EPOCH => format!("0000-00-00 00:00:00{}", fraction(0, digits)),
            moment => date_time(moment, digits),
        },
    })
}

fn moment(micros: i64) -> Option<civil::DateTime> {
    EPOCH.checked_add(SignedDuration::from_micros(micros)).ok().filter(|moment| moment.year() >= 0)
}

fn date_time(moment: civil::DateTime, digits: u32) -> String {
    let (date, hour, minute, second) = (moment.date(), moment.hour(), moment.minute(), moment.second());
    format!("{date} {hour:02}:{minute:02}:{second:02}{}", fraction(moment.subsec_nanosecond() as u64 / 1000, digits))
}

fn time(micros: i64, digits: u32) -> Option<String> {
    let (sign, micros) = (if micros < 0 { "-" } else { "" }, micros.unsigned_abs());
    let (seconds, fraction) = (micros / 1_000_000, fraction(micros % 1_000_000, digits));
    let (hours, minutes) = (seconds / 3600, seconds / 60 % 60);
    (micros < LONGEST_TIME).then(|| format!("{sign}{hours:02}:{minutes:02}:{:02}{fraction}", seconds % 60))
}

fn fraction(micros: u64, digits: u32) -> String {
    if digits == 0 { String::new() } else { format!(".{micros:06}")[..=digits.min(6) as usize].into() }
}
