//! Poisson sampling by bytes. A block of `size` bytes uses up `size + 1` of an exponentially
//! distributed gap, so it is taken with probability 1 − exp(−(size + 1) / interval).

use core::cell::Cell;

use crate::wire::control::Interval;

/// One thread's sampler. All zeros means that no gap has been drawn.
#[derive(Default)]
#[repr(C)]
pub struct Sampler {
    /// Bytes until the next sample. The hooks count it down in assembly.
    pub countdown: Cell<u64>,
    /// What the countdown was drawn with, which a sample must carry for its weight to be right.
    interval: Cell<Interval>,
    drawn: Cell<bool>,
}

impl Sampler {
    /// Decides on a block that overran the countdown, and draws the next gap with `interval`.
    /// Returns the interval under which the block was taken.
    #[inline(always)]
    pub fn overrun(&self, size: usize, interval: Interval, random: &Random) -> Option<Interval> {
        let mut taken_under = self.interval.replace(interval);
        if !self.drawn.replace(true) {
            taken_under = interval;
            if let Some(left) = draw(interval, random).checked_sub((size as u64).saturating_add(1)) {
                self.countdown.set(left);
                return None;
            }
        }
        self.countdown.set(draw(interval, random));
        Some(taken_under)
    }

    /// Lets `bytes` pass unseen, after which a gap is drawn afresh.
    pub fn forget(&self, bytes: u64) {
        self.countdown.set(bytes);
        self.drawn.set(false);
    }
}

#[inline(always)]
fn draw(interval: Interval, random: &Random) -> u64 {
    if interval == Interval::EXACT { 0 } else { random.exponential(interval.bytes()) }
}

/// SplitMix64.
#[derive(Default)]
pub struct Random(Cell<u64>);

impl Random {
    /// Starts a sequence that is unrelated to that of any other seed or stream.
    pub fn seed(&self, seed: u64, stream: u64) {
        self.0.set(scramble(scramble(seed) ^ stream));
    }

    fn exponential(&self, mean: u64) -> u64 {
        self.0.set(self.0.get().wrapping_add(0x9e37_79b9_7f4a_7c15));
        let uniform = ((scramble(self.0.get()) >> 11) + 1) as f64 / (1u64 << 53) as f64;
        (-libm::log(uniform) * mean as f64) as u64
    }
}

pub fn scramble(mut word: u64) -> u64 {
    word = (word ^ word >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    word = (word ^ word >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    word ^ word >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn weights_stay_unbiased_while_the_interval_changes() {
        const BLOCKS: usize = 2_000_000;
        let (gap, random) = (Sampler::default(), Random::default());
        random.seed(1, 0);
        let (mut estimate, mut variance) = (0.0, 0.0);
        for turn in 0..BLOCKS {
            let size = [0, 24, 700, 9000][turn % 4];
            let interval = Interval::from_bytes([0, 300, 65536][turn / 1000 % 3]);
            if let Some(left) = gap.countdown.get().checked_sub(size as u64 + 1) {
                gap.countdown.set(left);
            } else if let Some(under) = gap.overrun(size, interval, &random) {
                let chance = -(-(size as f64 + 1.0) / under.bytes() as f64).exp_m1();
                estimate += size as f64 / chance;
                variance += (size as f64 / chance).powi(2) * (1.0 - chance);
            }
        }
        let truth = (BLOCKS / 4 * 9724) as f64;
        assert!((estimate - truth).abs() < 4.0 * f64::sqrt(variance), "{estimate} against {truth}");
    }
}
