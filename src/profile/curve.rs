//! The heap over time, in bounded memory. A column keeps its largest instant, so no spike is lost.

use super::selection::Window;
use crate::format::Time;

pub const LAYERS: usize = 8;
const MOST_COLUMNS: u64 = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub total: f64,
    /// What the total was made of.
    pub layers: [f64; LAYERS],
    /// Anonymous resident bytes, at their own largest.
    pub resident: f64,
}

impl Point {
    fn add(&mut self, other: &Self) {
        self.total += other.total;
        self.resident += other.resident;
        self.layers = std::array::from_fn(|layer| self.layers[layer] + other.layers[layer]);
    }

    fn higher(self, other: Self) -> Self {
        let resident = self.resident.max(other.resident);
        Self { resident, ..if other.total > self.total { other } else { self } }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Curve {
    pub start: Time,
    /// How many ticks it covers.
    pub ticks: u64,
    stop: Option<Time>,
    /// A column is 2 to this many ticks wide.
    shift: u32,
    columns: Vec<Point>,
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
        self.last_resident = if bytes > 0.0 { bytes } else { self.last_resident };
        if let Some(column) = self.columns.last_mut().filter(|_| self.open) {
            column.resident = column.resident.max(bytes);
        }
    }

    /// Adds another recording's curve, as if the two had started together.
    pub fn stack(&mut self, mut other: Self) {
        if self.columns.is_empty() {
            *self = other;
            return;
        }
        while self.shift != other.shift {
            if self.shift < other.shift { self.coarsen() } else { other.coarsen() }
        }
        self.ticks = self.ticks.max(other.ticks);
        self.columns.resize(self.columns.len().max(other.columns.len()), Point::default());
        self.columns.iter_mut().zip(&other.columns).for_each(|(column, added)| column.add(added));
        self.end.add(&other.end);
    }

    /// How many points it has at its finest.
    pub fn resolution(&self) -> usize {
        self.columns.len()
    }

    /// The curve in `count` points of equal duration; none if it covers no time.
    pub fn points(&self, count: usize) -> Vec<Point> {
        let length = self.columns.len();
        let point = |index: usize| {
            let first = index * length / count;
            highest(&self.columns[first..((index + 1) * length / count).max(first + 1)])
        };
        (0..if length == 0 { 0 } else { count }).map(point).collect()
    }

    /// When a point of the curve at its finest begins.
    pub fn time_of(&self, point: usize) -> Time {
        Time(self.start.0.saturating_add((point as u64) << self.shift))
    }

    /// The heap as it is now.
    pub fn level(&self) -> Point {
        self.level
    }

    /// The time that lies a fraction of the way along.
    pub fn time_at(&self, fraction: f64) -> f64 {
        self.start.seconds() + Time(self.ticks).seconds() * fraction
    }

    /// How far along a time lies, if the curve covers it.
    pub fn fraction_at(&self, time: Time) -> Option<f64> {
        let elapsed = time.0.checked_sub(self.start.0).filter(|&elapsed| elapsed <= self.ticks)?;
        Some(elapsed as f64 / self.ticks.max(1) as f64)
    }
}

fn highest(points: &[Point]) -> Point {
    points.iter().copied().fold(Point::default(), Point::higher)
}
