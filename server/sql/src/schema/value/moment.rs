//! A date, a time or both, as the servers hold them: a month or a day may be zero, and a time may pass 24 hours.

use std::fmt;

use jiff::civil::DateTime;

use crate::parser::definition::Clock;

#[derive(Debug, Clone, Copy)]
pub(super) struct Moment {
    pub clock: Clock,
    pub negative: bool,
    /// Year, month and day.
    pub date: [u32; 3],
    /// Hours, minutes and seconds.
    pub time: [u32; 3],
    pub micros: u32,
    /// How many digits of the fraction are printed.
    pub precision: u32,
    /// The seventh digit of the fraction was 5 or more.
    pub carries: bool,
}

const LONGEST_TIME: [u32; 3] = [838, 59, 59];

impl Moment {
    pub fn zero(clock: Clock) -> Self {
        Self { clock, negative: false, date: [0; 3], time: [0; 3], micros: 0, precision: 0, carries: false }
    }

    pub fn from_civil(civil: DateTime, precision: u32) -> Option<Self> {
        Some(Self {
            date: [u32::try_from(civil.year()).ok()?, civil.month() as u32, civil.day() as u32],
            time: [civil.hour(), civil.minute(), civil.second()].map(|part| part as u32),
            micros: civil.subsec_nanosecond() as u32 / 1000,
            precision,
            ..Self::zero(Clock::DateTime)
        })
    }

    pub fn to_civil(self) -> Option<DateTime> {
        let ([year, month, day], [hour, minute, second]) = (self.date, self.time);
        let small = |part: u32| i8::try_from(part).ok();
        let (year, nanos) = (i16::try_from(year).ok()?, self.micros as i32 * 1000);
        DateTime::new(year, small(month)?, small(day)?, small(hour)?, small(minute)?, small(second)?, nanos).ok()
    }

    pub fn is_zero(&self) -> bool {
        self.date == [0; 3] && self.time == [0; 3] && self.micros == 0
    }

    /// With the parts that `clock` has.
    pub fn narrowed(self, clock: Clock) -> Self {
        match clock {
            Clock::Date => Self { date: self.date, ..Self::zero(clock) },
            Clock::Time => Self { clock, date: [0; 3], ..self },
            _ => Self { clock, ..self },
        }
    }

    pub fn with_precision(mut self, precision: u32, rounds: bool) -> Option<Self> {
        let unit = 10_u32.pow(6 - precision);
        let raised = if rounds { self.micros + u32::from(self.carries) + unit / 2 } else { self.micros };
        (self.micros, self.precision, self.carries) = (raised % 1_000_000 / unit * unit, precision, false);
        if raised >= 1_000_000 && self.clock == Clock::Time {
            let seconds = self.time[0] * 3600 + self.time[1] * 60 + self.time[2] + 1;
            self.time = [seconds / 3600, seconds / 60 % 60, seconds % 60];
        } else if raised >= 1_000_000 {
            self = Self::from_civil(self.to_civil()?.checked_add(jiff::SignedDuration::from_secs(1)).ok()?, precision)?;
        }
        self.negative &= !self.is_zero();
        (self.time <= LONGEST_TIME).then_some(self)
    }

    /// As a number.
    pub fn digits(&self) -> String {
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}{}", self.to_string().replace(['-', ':', ' '], ""))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([year, month, day], [hour, minute, second]) = (self.date, self.time);
        match self.clock {
            Clock::Date => return write!(f, "{year:04}-{month:02}-{day:02}"),
            Clock::Time => f.write_str(if self.negative { "-" } else { "" })?,
            _ => write!(f, "{year:04}-{month:02}-{day:02} ")?,
        }
        write!(f, "{hour:02}:{minute:02}:{second:02}")?;
        match self.precision as usize {
            0 => Ok(()),
            digits => write!(f, ".{}", &format!("{:06}", self.micros)[..digits]),
        }
    }
}
