//! The heap's largest instant, and how much too high a sampled maximum may be.

use super::tally::Weight;
use crate::format::{BlockNumber, Time};

/// A change in the estimated heap.
#[derive(Clone, Copy, Debug, Default)]
pub struct Change {
    pub bytes: f64,
    /// Its standard deviation, with a sign drawn for each block.
    tilt: f64,
    variance: f64,
}

impl Change {
    /// What `bytes` of a block add to the heap.
    #[inline]
    pub fn of(number: BlockNumber, bytes: u64, weight: Weight) -> Self {
        let deviation = bytes as f64 * weight.spread;
        // Neighbouring numbers must fall on independent sides, which takes more than one multiplication.
        let mixed = number.0.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let side = (mixed ^ (mixed >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93) >> 63 == 0;
        let tilt = if side { deviation } else { -deviation };
        Self { bytes: bytes as f64 * weight.blocks, tilt, variance: deviation * deviation }
    }
}

/// The maximum of one half of the samples, and what the other half measured at that instant.
#[derive(Clone, Copy, Debug, Default)]
struct Half {
    most: f64,
    other: f64,
}

/// Follows a heap's size.
///
/// The maximum of a noisy curve is too high. `bytes + tilt` and `bytes - tilt` are two uncorrelated
/// estimates of the same curve: each has half of the rare samples at twice the weight, and all the
/// certain ones. Measuring each where the other is largest gives a figure that errs low.
#[derive(Clone, Copy, Debug, Default)]
pub struct Peak {
    level: Change,
    most: Change,
    halves: [Half; 2],
    /// Which of the recording's blocks, counted from 1, brought the heap to its largest.
    pub order: u64,
    pub time: Time,
}

impl Peak {
    #[inline]
    pub fn rise(&mut self, change: Change, order: u64, time: Time) {
        let level = &mut self.level;
        level.bytes += change.bytes;
        level.tilt += change.tilt;
        level.variance += change.variance;
        if level.bytes > self.most.bytes {
            (self.most, self.order, self.time) = (*level, order, time);
        }
        for (half, tilt) in self.halves.iter_mut().zip([level.tilt, -level.tilt]) {
            if level.bytes + tilt > half.most {
                *half = Half { most: level.bytes + tilt, other: level.bytes - tilt };
            }
        }
    }

    #[inline]
    pub fn fall(&mut self, change: Change) {
        self.level.bytes -= change.bytes;
        self.level.tilt -= change.tilt;
        self.level.variance -= change.variance;
    }

    pub fn bytes(&self) -> f64 {
        self.most.bytes
    }

    /// How much of the peak's excess belongs to blocks with this much of its variance.
    pub fn excess(&self, variance: f64) -> f64 {
        if variance == 0.0 {
            return 0.0;
        }
        let low = self.halves[0].other.midpoint(self.halves[1].other);
        (self.most.bytes - low).abs() * variance / self.most.variance.max(variance)
    }
}
