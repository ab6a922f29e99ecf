//! The heap over time, in bounded memory. A column keeps its largest instant, so no spike is lost.

use super::selection::Window;
use crate::format::Time;

pub const LAYERS: usize = 8;
const MOST_COLUMNS: u64 = 2048;

/// The heap's bytes at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub total: f64,
    /// What the total was made of.
    pub layers: [f64; LAYERS],
    /// The anonymous resident bytes. A column has their maximum, which may be from another instant than `total`.
    pub resident: f64,
}

impl Point {
    fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.resident += other.resident;
        for (layer, added) in self.layers.iter_mut().zip(other.layers) {
            *layer += added;
        }
    }

    /// The point with the larger heap, and with the larger of the two resident sizes.
    fn higher(self, other: Self) -> Self {
        let larger_heap = if other.total > self.total { other } else { self };
        Self { resident: self.resident.max(other.resident), ..larger_heap }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Curve {
    pub start: Time,
    /// How many ticks the curve covers.
    pub ticks: u64,
    stop: Option<Time>,
    /// A column is `1 << shift` ticks wide.
    shift: u32,
    columns: Vec<Point>,
    /// The heap now.
    level: Point,
    /// The level at the latest instant of the window at which a process ran.
    end: Point,
    /// The latest resident size that was above 0.
    last_resident: f64,
    /// Whether the present lies in the last column.
    open: bool,
}

impl Curve {
    pub fn new(window: &Window) -> Self {
        let mut curve = Self { start: window.from.max(window.opened), stop: window.to, ..Self::default() };
        curve.advance(window.opened);
        curve
    }

    /// Adds columns up to the present, unless that is outside the window.
    pub fn advance(&mut self, now: Time) {
        let last = self.stop.map_or(now.0, |stop| now.0.min(stop.0.saturating_sub(1)));
        let Some(elapsed) = last.checked_sub(self.start.0) else { return };
        while elapsed >> self.shift >= MOST_COLUMNS {
            self.coarsen();
        }
        self.columns.resize((elapsed >> self.shift) as usize + 1, self.level);
        self.ticks = elapsed.saturating_add(1);
        self.open = self.stop.is_none_or(|stop| now < stop);
    }

    /// Takes the present level for the curve's end, unless the window is over.
    pub fn note_end(&mut self) {
        if self.open {
            // A process gives up its resident memory just before its blocks.
            self.end = Point { resident: self.last_resident, ..self.level };
        }
    }

    /// The heap at the end of the window, or just before the last process ended if that is sooner.
    pub fn end(&self) -> Point {
        self.end
    }

    /// Merges each pair of columns into one.
    fn coarsen(&mut self) {
        self.columns = self.columns.chunks(2).map(highest).collect();
        self.shift += 1;
    }

    #[inline]
    pub fn fall(&mut self, layer: usize, bytes: f64) {
        self.level.total -= bytes;
        self.level.layers[layer] -= bytes;
    }

    #[inline]
    pub fn rise(&mut self, layer: usize, bytes: f64) {
        self.level.total += bytes;
        self.level.layers[layer] += bytes;
        if let Some(column) = self.columns.last_mut()
            && self.open
            && self.level.total > column.total
        {
            *column = Point { resident: column.resident, ..self.level };
        }
    }

    pub fn set_resident(&mut self, bytes: f64) {
        self.level.resident = bytes;
        if bytes > 0.0 {
            self.last_resident = bytes;
        }
        if let Some(column) = self.columns.last_mut()
            && self.open
        {
            column.resident = column.resident.max(bytes);
        }
    }

    /// Adds another recording's curve, as if the two had started together.
    pub(super) fn add_recording(&mut self, mut other: Self) {
        if self.columns.is_empty() {
            *self = other;
            return;
        }
        while self.shift != other.shift {
            if self.shift < other.shift { self.coarsen() } else { other.coarsen() }
        }
        self.ticks = self.ticks.max(other.ticks);
        self.columns.resize(self.columns.len().max(other.columns.len()), Point::default());
        for (column, added) in self.columns.iter_mut().zip(&other.columns) {
            column.add(added);
        }
        self.end.add(&other.end);
    }

    /// How many points the curve has at its finest.
    pub fn resolution(&self) -> usize {
        self.columns.len()
    }

    /// The curve in `count` points of equal duration. A curve that covers no time has no points.
    pub fn points(&self, count: usize) -> Vec<Point> {
        let length = self.columns.len();
        if length == 0 {
            return Vec::new();
        }
        let point = |index: usize| {
            let start = index * length / count;
            let end = (index + 1) * length / count;
            // Where there are more points than columns, several points show the same column.
            highest(&self.columns[start..end.max(start + 1)])
        };
        (0..count).map(point).collect()
    }

    /// When a point of the curve at its finest begins.
    pub fn time_of(&self, point: usize) -> Time {
        Time(self.start.0.saturating_add((point as u64) << self.shift))
    }

    /// The heap as it is now.
    pub fn level(&self) -> Point {
        self.level
    }

    /// The time in seconds that lies a fraction of the way along the curve.
    pub fn time_at(&self, fraction: f64) -> f64 {
        self.start.seconds() + Time(self.ticks).seconds() * fraction
    }

    /// The fraction of the way along the curve at which a time lies, if the curve covers that time.
    pub fn fraction_at(&self, time: Time) -> Option<f64> {
        let elapsed = time.0.checked_sub(self.start.0).filter(|&elapsed| elapsed <= self.ticks)?;
        Some(elapsed as f64 / self.ticks.max(1) as f64)
    }
}

fn highest(points: &[Point]) -> Point {
    points.iter().copied().fold(Point::default(), Point::higher)
}
