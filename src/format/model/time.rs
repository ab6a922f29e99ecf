//! The recording's clock.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// Ticks of 100 µs since the recording began. Rotated files share one origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl Time {
    pub const TICK_NANOS: u64 = 100_000;

    pub fn from_duration(duration: Duration) -> Self {
        Self(u64::try_from(duration.as_nanos() / u128::from(Self::TICK_NANOS)).unwrap_or(u64::MAX))
    }

    pub fn seconds(self) -> f64 {
        self.0 as f64 * Self::TICK_NANOS as f64 / 1e9
    }
}
