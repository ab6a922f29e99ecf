//! Tells when messages come so fast that the recorder should keep close behind them.
//!
//! While the recorder keeps close, a thread may skip the clock: see [`crate::wire::sole_writer`].

use std::time::Duration;

/// How soon the next round follows a busy one. As long as the recorder gets to run, this bounds the error in the
/// dates of messages that skip the clock.
pub const BUSY_PERIOD: Duration = Duration::from_millis(1);
/// Below this rate, the extra rounds would cost more than the readings of the clock that they save.
const BUSY_MESSAGES_PER_SECOND: f64 = 1e6;

/// The count of messages and the time at the last call of [`Pace::is_busy`].
#[derive(Default)]
pub struct Pace {
    messages: u64,
    time: Duration,
}

impl Pace {
    /// Whether messages have come fast since the last call. `messages` is their total since the start.
    pub fn is_busy(&mut self, messages: u64, now: Duration) -> bool {
        let new_messages = messages - self.messages;
        let seconds = now.saturating_sub(self.time).as_secs_f64();
        *self = Self { messages, time: now };
        new_messages as f64 > BUSY_MESSAGES_PER_SECOND * seconds
    }
}
