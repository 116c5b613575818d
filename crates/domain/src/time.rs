//! Instants and UTC dates.

use std::ops::Add;
use std::time::Duration;

use jiff::civil::Date;
use jiff::tz::Offset;
use serde::{Deserialize, Serialize};

const DAY_MS: u64 = 86_400_000;

/// Milliseconds since the Unix epoch. It is shown as ISO 8601 in UTC.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    derive_more::Display,
)]
#[display("{:.3}", self.to_jiff())]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub fn unix_secs(self) -> u64 {
        self.0 / 1000
    }

    /// Zero if `earlier` is not earlier, as happens when the clock is set back.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }

    pub fn day(self) -> Day {
        Day(u32::try_from(self.0 / DAY_MS).unwrap_or(u32::MAX))
    }

    fn to_jiff(self) -> jiff::Timestamp {
        let millis = i64::try_from(self.0).unwrap_or(i64::MAX);
        jiff::Timestamp::from_millisecond(millis).unwrap_or(jiff::Timestamp::MAX)
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)))
    }
}

/// A UTC date, as days since the Unix epoch. It is shown as `YYYY-MM-DD`.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    derive_more::Display,
)]
#[display("{}", self.date())]
pub struct Day(pub u32);

impl Day {
    pub fn from_ymd(year: i16, month: i8, day: i8) -> Option<Self> {
        let midnight = Offset::UTC.to_timestamp(Date::new(year, month, day).ok()?.at(0, 0, 0, 0));
        Some(Timestamp(u64::try_from(midnight.ok()?.as_millisecond()).ok()?).day())
    }

    pub fn start(self) -> Timestamp {
        Timestamp(u64::from(self.0) * DAY_MS)
    }

    pub fn day_of_month(self) -> u32 {
        u32::from(self.date().day().unsigned_abs())
    }

    /// The given day of this date's month, or the month's last day if it is shorter.
    pub(crate) fn with_day_clamped(self, day_of_month: u32) -> Self {
        let month_length = u32::from(self.date().days_in_month().unsigned_abs());
        Self(self.0 + day_of_month.min(month_length) - self.day_of_month())
    }

    /// Its first day.
    pub fn in_next_month(self) -> Self {
        Self(self.with_day_clamped(31).0 + 1)
    }

    pub(crate) fn in_previous_month(self) -> Self {
        Self(self.with_day_clamped(1).0.saturating_sub(1))
    }

    fn date(self) -> Date {
        Offset::UTC.to_datetime(self.start().to_jiff()).date()
    }
}
