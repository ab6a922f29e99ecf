//! The timeline as a picture that stands alone.

use std::io::{self, Write};

use crate::profile::{LAYERS, Point};
use crate::query::timeline::Timeline;
use crate::units::format_bytes;
use crate::views::screen::{self, defuse, shorten};
use crate::views::wording;

const WIDTH: f64 = 1000.0;
/// The edges of the plot, in pixels.
const LEFT: f64 = 84.0;
const RIGHT: f64 = WIDTH - 84.0;
const TOP: f64 = 108.0;
const BOTTOM: f64 = 440.0;
const LEGEND_LINE: f64 = 21.0;
/// These colours stay distinct under the common kinds of colour blindness.
const COLOURS: [&str; LAYERS - 1] =
    ["#4477aa", "#ee6677", "#228833", "#ccbb44", "#66ccee", "#aa3377", "#ee8844"];
const OTHERS: &str = "#bbbbbb";
/// Resident memory gets an axis of its own if it is more than this many times the heap.
const MOST_RESIDENT_RATIO: f64 = 3.0;
/// The plot has at most so many steps between its grid lines.
const MOST_GRID_STEPS: f64 = 7.0;
const STYLE: &str = "text{font:13px sans-serif;fill:#222}.axis{fill:#666;font-size:12px}.end{text-anchor:end}\
    .middle{text-anchor:middle}.title{font-size:17px;font-weight:bold}.layer:hover{opacity:.75}\
    .resident{fill:none;stroke:#222;stroke-width:1.3;stroke-dasharray:5 3}";

/// Shortens a text, and makes it safe between tags.
fn xml(text: &str, width: usize) -> String {
    screen::xml(&shorten(&defuse(text), width))
}

fn text(out: &mut dyn Write, (x, y): (f64, f64), class: &str, words: &str) -> io::Result<()> {
    writeln!(out, r#"<text x="{x:.1}" y="{y:.1}" class="{class}">{}</text>"#, xml(words, 100))
}

/// The pixel that is this fraction of the way across the plot.
fn x(fraction: f64) -> f64 {
    LEFT + fraction * (RIGHT - LEFT)
}

/// The pixel that is this fraction of the way up the plot.
fn y(fraction: f64) -> f64 {
    BOTTOM - fraction * (BOTTOM - TOP)
}

fn colour(timeline: &Timeline, layer: usize) -> &'static str {
    if layer < timeline.rows.len() { COLOURS[layer] } else { OTHERS }
}

/// The least of 1, 2 and 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0]
        .into_iter()
        .map(|factor| factor * power)
        .find(|&step| step >= least)
        .unwrap_or(10.0 * power)
}

/// A round step in binary units, of which `count` reach `most`.
fn byte_step(most: f64, count: f64) -> f64 {
    let least = (most / count).max(1.0);
    let unit = 1024f64.powf((least.log2() / 10.0).floor());
    unit * if least / unit > 500.0 { 1024.0 } else { round_step(least / unit) }
}

/// An SVG path that steps from left to right through some heights, each a fraction of the plot's.
fn staircase(heights: impl ExactSizeIterator<Item = f64>) -> String {
    let count = heights.len() as f64;
    let mut path = String::new();
    let mut last = f64::NAN;
    for (index, height) in heights.enumerate() {
        let level = (10.0 * y(height)).round() / 10.0;
        if index == 0 {
            path += &format!("M{LEFT} {level}");
        } else if level != last {
            path += &format!("H{:.1}V{level}", x(index as f64 / count));
        }
        last = level;
    }
    path + &format!("H{RIGHT}")
}

pub fn write(out: &mut dyn Write, timeline: &Timeline) -> io::Result<()> {
    let curve = &timeline.curve;
    let facts = &timeline.answer.profile.facts;
    // A step narrower than a pixel would fade, and a brief spike with it.
    let points = curve.points(curve.resolution().min((RIGHT - LEFT) as usize));
    let most = |of: fn(&Point) -> f64| points.iter().map(of).fold(0.0, f64::max);
    let heap = most(|point| point.total);
    let resident = most(|point| point.resident);

    let has_second_axis = resident > MOST_RESIDENT_RATIO * heap;
    let top = if has_second_axis { heap } else { heap.max(resident) };
    let step = byte_step(top, MOST_GRID_STEPS);
    let steps = (top / step).ceil().max(1.0);
    let resident_step = if has_second_axis { byte_step(resident, steps) } else { step };

    let height = BOTTOM + 72.0 + LEGEND_LINE * (timeline.labels.len() + 1) as f64;
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}">"#
    )?;
    writeln!(out, r#"<style>{STYLE}</style><rect width="100%" height="100%" fill="white"/>"#)?;
    text(out, (LEFT, 28.0), "title", &shorten(&facts.header.command.join(" "), 80))?;
    let kind = wording::heap(timeline.answer.question.selection.heap);
    let fault = if timeline.answer.seen().is_complete() { "" } else { "; incomplete" };
    text(out, (LEFT, 48.0), "", &format!("Heap over time{kind}: {}{fault}", super::headline(timeline)))?;

    for line in (0..=steps as u32).map(f64::from) {
        let level = y(line / steps);
        writeln!(out, r##"<path d="M{LEFT} {level:.1}H{RIGHT}" stroke="#e4e4e4"/>"##)?;
        text(out, (LEFT - 8.0, level + 4.0), "axis end", &format_bytes(line * step))?;
        if has_second_axis {
            text(out, (RIGHT + 8.0, level + 4.0), "axis", &format_bytes(line * resident_step))?;
        }
    }
    // Each layer is drawn down to the axis and then covered by the one below, which leaves no seams.
    for (layer, label) in timeline.labels.iter().enumerate().rev() {
        let tops = points.iter().map(|point| point.layers[..=layer].iter().sum::<f64>() / (steps * step));
        let path = staircase(tops);
        let fill = colour(timeline, layer);
        let label = xml(label, 300);
        writeln!(
            out,
            r#"<path class="layer" d="{path}V{BOTTOM}H{LEFT}Z" fill="{fill}"><title>{label}</title></path>"#
        )?;
    }
    if resident > 0.0 {
        let path = staircase(points.iter().map(|point| point.resident / (steps * resident_step)));
        writeln!(out, r#"<path class="resident" d="{path}"/>"#)?;
    }
    time_axis(out, timeline)?;
    landmarks(out, timeline)?;
    legend(out, timeline, resident, has_second_axis)?;
    writeln!(out, "</svg>")
}

fn time_axis(out: &mut dyn Write, timeline: &Timeline) -> io::Result<()> {
    let [start, end] = [0.0, 1.0].map(|fraction| timeline.curve.time_at(fraction));
    let step = round_step((end - start).max(1e-4) / 10.0);
    let (scale, unit) = if end < 0.1 { (1e3, "ms") } else { (1.0, "s") };
    let decimals = (-(step * scale).log10().floor()).max(0.0) as usize;
    writeln!(out, r##"<path d="M{LEFT} {BOTTOM}H{RIGHT}" stroke="#666"/>"##)?;
    let ticks = (0..=10).map(|tick| ((start / step).ceil() + f64::from(tick)) * step);
    for time in ticks.filter(|&time| time <= end && start < end) {
        let at = x((time - start) / (end - start));
        writeln!(out, r##"<path d="M{at:.1} {BOTTOM}v5" stroke="#666"/>"##)?;
        text(out, (at, BOTTOM + 19.0), "axis middle", &format!("{:.decimals$} {unit}", time * scale))?;
    }
    Ok(())
}

/// Draws the peak and the marks. A name that finds no room on any of three lines is left to its tooltip.
fn landmarks(out: &mut dyn Write, timeline: &Timeline) -> io::Result<()> {
    // For each line, the pixel up to which it is taken.
    let mut taken = [f64::MIN; 3];
    for (fraction, name) in timeline.landmarks() {
        let at = x(fraction);
        let shown = shorten(&name, 24);
        // This estimates half of the name's width in pixels, with a margin.
        let half = 3.8 * shown.chars().count() as f64 + 4.0;
        let line = taken.iter().position(|&right| right < at - half);
        let top = TOP - 4.0 - 14.0 * line.unwrap_or(0) as f64;
        let title = xml(&name, 300);
        writeln!(
            out,
            r##"<path d="M{at:.1} {top}V{BOTTOM}" stroke="#444" stroke-dasharray="1 3"><title>{title}</title></path>"##
        )?;
        if let Some(line) = line {
            taken[line] = at + half;
            text(out, (at, top - 4.0), "middle", &shown)?;
        }
    }
    Ok(())
}

fn legend(out: &mut dyn Write, timeline: &Timeline, resident: f64, has_second_axis: bool) -> io::Result<()> {
    let line = |index: usize| BOTTOM + 48.0 + LEGEND_LINE * index as f64;
    let columns = [LEFT + 95.0, LEFT + 175.0];
    let label_at = LEFT + 195.0;
    let instants =
        [timeline.highest().map(|highest| highest.point).unwrap_or_default(), timeline.curve.end()];
    text(out, (columns[0], line(0)), "axis end", "at peak")?;
    text(out, (columns[1], line(0)), "axis end", "at end")?;
    for (layer, label) in timeline.labels.iter().enumerate() {
        let level = line(layer + 1);
        let fill = colour(timeline, layer);
        writeln!(out, r#"<rect x="{LEFT}" y="{}" width="18" height="13" fill="{fill}"/>"#, level - 11.0)?;
        for (column, point) in columns.into_iter().zip(&instants) {
            text(out, (column, level), "end", &format_bytes(point.layers[layer]))?;
        }
        text(out, (label_at, level), "", label)?;
    }
    if resident > 0.0 {
        let level = line(timeline.labels.len() + 1);
        let axis = if has_second_axis { " (right axis)" } else { "" };
        writeln!(out, r#"<path class="resident" d="M{LEFT} {}h21"/>"#, level - 4.0)?;
        text(
            out,
            (label_at, level),
            "",
            &format!("resident anonymous memory, {} at most{axis}", format_bytes(resident)),
        )?;
    }
    Ok(())
}
