//! The exponential distribution in integer arithmetic. Floating-point instructions would raise the
//! program's exception flags, and trap if it has asked for that.

/// Logarithms have this many bits after the point.
const POINT: u32 = 32;
/// The natural logarithm of 2, with that many bits after the point.
const LN_2: u128 = 2_977_044_472;
/// This many leading bits of a fraction pick an entry of the table. The rest interpolate.
const STEP_BITS: u32 = 8;

/// The binary logarithms of 1 to 2, in equal steps.
static LOGARITHMS: [u64; (1 << STEP_BITS) + 1] = {
    let mut table = [1 << POINT; _];
    let mut step = 0;
    while step < 1 << STEP_BITS {
        table[step] = binary_logarithm(((1 << STEP_BITS) + step as u128) << (62 - STEP_BITS));
        step += 1;
    }
    table
};

/// The binary logarithm of a value from 1 to below 2 that has 62 bits after the point. Squaring the value
/// doubles its logarithm, which brings the logarithm's next bit before the point.
const fn binary_logarithm(mut value: u128) -> u64 {
    let mut logarithm = 0;
    let mut bits = 0;
    while bits < POINT {
        value = (value * value) >> 62;
        let bit = (value >> 63) as u64;
        value >>= bit;
        logarithm = logarithm << 1 | bit;
        bits += 1;
    }
    logarithm
}

/// Turns 64 uniformly random bits u into −ln(u / 2⁶⁴) × `mean`, rounded down.
#[inline]
pub fn quantile(uniform: u64, mean: u64) -> u64 {
    // The leading zeros give the whole part of the binary logarithm, and the bits after the first 1 give the
    // rest.
    let zeros = (uniform | 1).leading_zeros();
    let fraction = uniform << zeros << 1;
    let step = (fraction >> (64 - STEP_BITS)) as usize;
    let within_step = fraction << STEP_BITS >> POINT;
    let low = LOGARITHMS[step];
    let high = LOGARITHMS[step + 1];
    let interpolated = low + (((high - low) * within_step) >> POINT);
    let minus_logarithm = (u64::from(zeros + 1) << POINT) - interpolated;
    ((u128::from(minus_logarithm) * LN_2 * u128::from(mean)) >> (2 * POINT)) as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sampling::sampler::scramble;
    use crate::wire::control::Interval;

    #[test]
    fn it_is_within_three_millionths_of_the_mean_of_the_true_value() {
        let spread = (0..100_000).map(|turn| scramble(turn) >> (turn % 60) | 1);
        for uniform in spread.chain([1, 1 << 63, u64::MAX]) {
            let truth = -(uniform as f64 / 2f64.powi(64)).ln();
            let found = quantile(uniform, Interval::MAX_BYTES) as f64 / Interval::MAX_BYTES as f64;
            assert!((found - truth).abs() < 3e-6, "{uniform}: {found} against {truth}");
        }
        assert_eq!(quantile(0, 1000), quantile(1, 1000));
    }
}
