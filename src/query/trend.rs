//! Steady growth, with no times to choose: how fast the floor under some buckets' live bytes rises.
//!
//! The floor at an instant is the least that was live from then on. A sawtooth leaves it flat, and a cache
//! that fills and stays raises it only early on. Three things at the end would mislead, and are cut off: the
//! pause for the last scan, the frees of a shutdown, and a last tooth that the recording did not see fall. Of
//! the rest, the first quarter is left out as warm-up, and the floor must still be rising in the last.

use crate::profile::{BinLevel, CONFIDENCE, Figures, Profile, Tally, TimeBins, detection_limit};

/// How many time bins a trend is worked out from, at most.
pub(super) const BINS: u16 = 256;
/// With fewer bins left than this, nothing can be called steady.
const FEWEST_BINS: usize = 8;

/// The last quarter must rise by at least this share of the median quarter's rise.
const STILL_RISING_SHARE: f64 = 0.25;
/// The rise is even if no quarter rises by more than this many times as much as another.
const EVEN_RATIO: f64 = 3.0;

/// The trend of some buckets, in bytes a minute, whose other figures are `figures`. It is empty unless the
/// replay kept time bins.
pub(super) fn of(profile: &Profile, buckets: &[u32], figures: &Figures) -> Tally {
    let Some(bins) = &profile.time_bins else { return Tally::default() };
    // A cache that turns over after an attach seems to grow at the site that refills it. The blocks that it drops
    // are from before the attach, so their fall is given as a negative trend, which offsets that site's.
    let is_fall = !buckets.is_empty() && buckets.iter().all(|&bucket| profile.is_before_attach(bucket));
    let mut levels = bins.levels_while_running(buckets);
    if is_fall {
        levels = mirrored(&levels);
    }
    let rise = steady_rise(&levels);
    let variance = variance_of_change(bins, buckets, &levels, rise.span);
    let minutes = rise.bins() * bins.width().seconds() / 60.0;
    let unseen = detection_limit(profile.facts.intervals.growth);
    // The samples of a cache that turns over wander, and their floor rises by chance.
    let is_beyond_chance = rise.bytes > CONFIDENCE * variance.sqrt();
    let bytes = if is_beyond_chance { (rise.bytes / minutes).round() } else { 0.0 };
    if is_fall && bytes > 0.0 {
        return figures.shed.resized(-bytes, variance / minutes.powi(2), unseen / minutes);
    }
    // A row may also have buckets that only churn, and their blocks say nothing of what grows.
    let mut growing = Figures::default();
    if bytes > 0.0 {
        for &bucket in buckets.iter().filter(|&&bucket| rises_alone(profile, bucket)) {
            profile.ledger.add_to(&mut growing, bucket);
        }
    }
    let blocks =
        [&growing.allocated, &figures.live, &figures.allocated].into_iter().find(|tally| !tally.is_empty());
    blocks.unwrap_or(&figures.freed).resized(bytes, variance / minutes.powi(2), unseen / minutes)
}

/// Turns levels upside down, so that a steady fall becomes a steady rise.
fn mirrored(levels: &[BinLevel]) -> Vec<BinLevel> {
    let mirror =
        |level: &BinLevel| BinLevel { bytes: -level.bytes, variance: level.variance, floor: -level.bytes };
    levels.iter().map(mirror).collect()
}

/// Whether a bucket has a trend of its own. A bucket without one may still add to the trend of its row.
pub(super) fn rises_alone(profile: &Profile, bucket: u32) -> bool {
    let Some(bins) = &profile.time_bins else { return false };
    // A steady rise takes at least two changes: one in each of the last two quarters.
    bins.entries(bucket).len() >= 2 && steady_rise(&bins.levels_while_running(&[bucket])).bytes > 0.0
}

/// The variance of the change in live bytes between two bins. Only blocks that are live in just one of them
/// add to it: at most all that are live in either, and at most all that began or ended in between.
fn variance_of_change(
    bins: &TimeBins,
    buckets: &[u32],
    levels: &[BinLevel],
    [first, last]: [usize; 2],
) -> f64 {
    let entries = buckets.iter().flat_map(|&bucket| bins.entries(bucket));
    let between = entries.filter(|entry| (first..=last).contains(&(entry.bin as usize)));
    let began_or_ended: f64 =
        between.map(|entry| 2.0 * f64::from(entry.allocated_variance) - entry.variance).sum();
    began_or_ended.min(levels[first].variance + levels[last].variance).max(0.0)
}

/// How much a floor rose from one bin to another.
#[derive(Debug)]
struct Rise {
    bytes: f64,
    span: [usize; 2],
}

impl Rise {
    fn bins(&self) -> f64 {
        (self.span[1] - self.span[0]).max(1) as f64
    }
}

/// How much the floor rose after the warm-up, or no bytes if it did not rise steadily.
fn steady_rise(levels: &[BinLevel]) -> Rise {
    let levels = before_shutdown(levels);
    let floors = floors(levels);
    let length = levels.len() - open_tooth(levels, &floors);
    if length < FEWEST_BINS.max(levels.len() / 3) {
        return Rise { bytes: 0.0, span: [0, levels.len() - 1] };
    }
    let envelope = envelope(levels, &floors);
    let edges = [1, 2, 3, 4].map(|quarter| quarter * (length - 1) / 4);
    let slopes = [0, 1, 2]
        .map(|at| (envelope[edges[at + 1]] - envelope[edges[at]]) / (edges[at + 1] - edges[at]) as f64);
    let [first, .., last] = edges;
    let bins = (last - first) as f64;

    let mut sorted = slopes;
    sorted.sort_by(f64::total_cmp);
    let [least, median, most] = sorted;
    let still_rising = slopes[2] >= STILL_RISING_SHARE * median;
    // One large step, such as a cache that fills midway, must not pass for a rate.
    let is_even = most <= EVEN_RATIO * least;
    let bytes = if !still_rising {
        0.0
    } else if is_even {
        envelope[last] - envelope[first]
    } else {
        median * bins
    };
    // Sums of weights leave a trace of rounding where every block was freed again.
    Rise { bytes: if bytes < 0.5 { 0.0 } else { bytes }, span: [first, last] }
}

/// The levels up to the highest one in the last third. Whatever follows that is taken for a shutdown.
fn before_shutdown(levels: &[BinLevel]) -> &[BinLevel] {
    let last_third = levels.iter().enumerate().skip(2 * levels.len() / 3);
    let highest = last_third.max_by(|a, b| a.1.floor.round().total_cmp(&b.1.floor.round()));
    highest.map_or(levels, |(bin, _)| &levels[..=bin])
}

/// For each bin, the least that was live from its start on.
fn floors(levels: &[BinLevel]) -> Vec<f64> {
    let mut floors = Vec::from_iter(levels.iter().map(|level| level.floor));
    for bin in (1..floors.len()).rev() {
        floors[bin - 1] = floors[bin - 1].min(floors[bin]);
    }
    floors
}

/// Whether a bin's live bytes come down to the floor, apart from rounding.
fn touches(level: &BinLevel, floor: f64) -> bool {
    level.floor < floor + 0.5
}

/// How many bins at the end may be a tooth that has yet to fall. That is the length of the longest earlier tooth
/// that was high enough to explain the rise over so many last bins.
fn open_tooth(levels: &[BinLevel], floors: &[f64]) -> usize {
    let mut longest = 0;
    let mut length = 0;
    let mut height = 0.0_f64;
    let last = floors.len() - 1;
    for (level, &floor) in levels.iter().zip(floors) {
        if touches(level, floor) {
            let late_rise = floors[last] - floors[last.saturating_sub(length + 1)];
            if length > 0 && height >= late_rise / 2.0 {
                longest = longest.max(length + 2);
            }
            length = 0;
            height = 0.0;
        } else {
            length += 1;
            height = height.max(level.floor - floor);
        }
    }
    longest.min(levels.len())
}

/// The floor, with a straight line under each tooth, since a tooth hides when the floor rose beneath it.
///
/// A rise of more than the tooth's height was a step, and gets no line. Nor does a tooth that takes over half of the
/// time, which is rather one rise and a long decline.
fn envelope(levels: &[BinLevel], floors: &[f64]) -> Vec<f64> {
    let mut envelope = floors.to_vec();
    let touching = Vec::from_iter((0..levels.len()).filter(|&bin| touches(&levels[bin], floors[bin])));
    for &[from, to] in touching.array_windows() {
        let height = levels[from..to].iter().map(|level| level.floor - floors[to]).fold(0.0, f64::max);
        let is_only_tooth = to - from > levels.len() / 2;
        if height < floors[to] - floors[from] || is_only_tooth {
            continue;
        }
        let slope = (floors[to] - floors[from]) / (to - from) as f64;
        for (steps, level) in envelope[from..to].iter_mut().enumerate() {
            *level = floors[from] + slope * steps as f64;
        }
    }
    envelope
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The bytes a bin by which a shape over 200 bins is found to grow.
    fn rate(shape: impl Fn(usize) -> usize) -> f64 {
        let level = |bin| {
            let start = shape(bin) as f64;
            let end = shape(bin + 1) as f64;
            BinLevel { bytes: end, variance: 0.0, floor: start.min(end) }
        };
        let rise = steady_rise(&Vec::from_iter((0..200).map(level)));
        rise.bytes / rise.bins()
    }

    fn sawtooth(period: usize) -> impl Fn(usize) -> usize {
        move |bin| 5000 * (bin % period)
    }

    #[test]
    fn what_only_looks_like_growth_has_no_trend() {
        for filled_at in [1, 20, 90, 140] {
            assert_eq!(rate(|bin| 1000 * bin.min(filled_at)), 0.0, "a cache, full at {filled_at}");
        }
        for period in [3, 25, 45, 70, 101] {
            assert_eq!(rate(sawtooth(period)), 0.0, "a sawtooth of {period}");
        }
        assert_eq!(
            rate(|bin| if bin > 0 { 90_000 + 10 * bin.abs_diff(195) } else { 0 }),
            0.0,
            "a cache that wanders"
        );
        assert_eq!(rate(|bin| if bin > 0 { 90_000 - 400 * bin } else { 0 }), 0.0, "a cache that drains");
        assert_eq!(rate(|bin| if bin > 120 { 90_000 } else { 0 }), 0.0, "one step");
        assert_eq!(rate(|bin| if bin > 180 { 1000 * bin } else { 0 }), 0.0, "a last burst");
    }

    #[test]
    fn steady_growth_is_found_under_all_of_that() {
        let shapes: [(&str, &dyn Fn(usize) -> usize); 6] = [
            ("alone", &|bin| 100 * bin),
            ("with a shutdown", &|bin| 100 * bin.min(170) * (200 - bin.max(170)) / 30),
            ("under a sawtooth", &|bin| 100 * bin + sawtooth(25)(bin)),
            ("beside a cache", &|bin| 100 * bin + 9000 * bin.min(30)),
            ("beside a late step", &|bin| 100 * bin + if bin > 120 { 900_000 } else { 0 }),
            ("after an idle start", &|bin| 100 * bin.saturating_sub(90)),
        ];
        for (name, shape) in shapes {
            assert!((90.0..110.0).contains(&rate(shape)), "{name}: {}", rate(shape));
        }
    }
}
