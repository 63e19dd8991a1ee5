//! Moments, by a clock that all nodes agree on.

use std::{
    fmt,
    ops::{Add, Sub},
    str::FromStr,
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering},
    },
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Serialize};

/// How far this machine's clock may be from the database's and still be used.
const TOLERANCE: Duration = Duration::from_secs(1);

/// A fixed moment on the monotonic clock, which no one sets.
static ANCHOR: LazyLock<Instant> = LazyLock::new(Instant::now);

/// The database's time at [`ANCHOR`], in microseconds, or [`UNKNOWN`].
static DATABASE_AT_ANCHOR: AtomicI64 = AtomicI64::new(UNKNOWN);
const UNKNOWN: i64 = i64::MIN;

/// A moment, stored as microseconds since 1970 and displayed as RFC 3339.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The present: by this machine's clock, or by the database's if the two disagree.
    pub fn now() -> Self {
        let own = Self::by_own_clock();
        Self::by_database_clock().filter(|database| database.distance(own) > TOLERANCE).unwrap_or(own)
    }

    /// Takes note of the database's time, from an answer that has just come. Nodes compare each other's
    /// times, so one whose clock is wrong must not use it.
    pub(crate) fn follow_database(reading: Self, round_trip: Duration) {
        // A slow answer may have been read at any time since it was asked for.
        if round_trip < TOLERANCE / 2 || Self::by_database_clock().is_none() {
            let since_anchor = Self(0) + ANCHOR.elapsed();
            DATABASE_AT_ANCHOR.store(reading.0.saturating_sub(since_anchor.0), Ordering::Relaxed);
        }
    }

    /// How far this machine's clock is from the database's, if that is too far for it to be used.
    pub(crate) fn clock_error() -> Option<Duration> {
        Some(Self::by_database_clock()?.distance(Self::by_own_clock())).filter(|error| *error > TOLERANCE)
    }

    fn by_own_clock() -> Self {
        Self(0) + SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
    }

    fn by_database_clock() -> Option<Self> {
        let at_anchor = DATABASE_AT_ANCHOR.load(Ordering::Relaxed);
        (at_anchor != UNKNOWN).then(|| Self(at_anchor) + ANCHOR.elapsed())
    }

    fn distance(self, other: Self) -> Duration {
        Duration::from_micros(self.0.abs_diff(other.0))
    }

    pub(crate) const fn from_micros(micros: i64) -> Self {
        Self(micros)
    }

    pub(crate) const fn micros(self) -> i64 {
        self.0
    }

    /// How long after `earlier` this is, or zero.
    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0).try_into().unwrap_or(0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(span.as_micros().try_into().unwrap_or(i64::MAX)))
    }
}

impl From<jiff::Timestamp> for Timestamp {
    fn from(moment: jiff::Timestamp) -> Self {
        Self(moment.as_microsecond())
    }
}

impl From<Timestamp> for jiff::Timestamp {
    fn from(moment: Timestamp) -> Self {
        Self::from_microsecond(moment.0).unwrap_or(Self::MAX)
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.6}", jiff::Timestamp::from(*self).display_with_offset(jiff::tz::Offset::UTC))
    }
}

impl FromStr for Timestamp {
    type Err = String;

    /// A time without an offset is read as UTC, which is how Python's naive times arrive.
    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<jiff::Timestamp>()
            .or_else(|_| format!("{text}Z").parse())
            .map(Self::from)
            .map_err(|_| format!("`{text}` is not a time such as 2026-01-02T03:04:05Z"))
    }
}
