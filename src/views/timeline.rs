//! The heap over time, as a chart in the terminal or as JSON.

mod svg;

use std::io::{self, IsTerminal};

use anstyle::{AnsiColor, Style};
use anyhow::{Result, bail, ensure};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

use super::json::{self, Head, Number};
use super::screen::{BOLD, DIM, PLAIN, Screen, defuse, shorten, to_stdout};
use super::table::{Column, Table};
use super::{progress, wording};
use crate::profile::{Inputs, LAYERS, Point};
use crate::query::timeline::Timeline;
use crate::query::{Measure, Metric, Question};
use crate::units::{format_bytes, format_count, format_seconds};

/// The chart's height, in lines.
const HEIGHT: usize = 14;
/// The width of the labels to the chart's left, with the axis.
const MARGIN: usize = 11;
const MOST_MARK_LINES: usize = 3;
const LONGEST_MARK: usize = 20;
/// The width of the screen in a pipe, and the most that is used of a terminal.
const USUAL_WIDTH: usize = 80;
const MOST_WIDTH: usize = 200;
/// A cell that is filled to so many eighths.
const PARTLY_FILLED: [&str; 8] = [" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇"];
/// Resident memory is drawn on the heap's scale. If it is more than this many times the heap, it would flatten the
/// heap's curve, so it runs off the top instead.
const MOST_RESIDENT_RATIO: f64 = 4.0;
const RESIDENT_LINE: &str = "·";
const OFF_THE_TOP: &str = "↑";
const COLOURS: [AnsiColor; LAYERS - 1] = {
    use AnsiColor::*;
    [Blue, Yellow, Green, Magenta, Cyan, Red, BrightBlue]
};
/// What tells layers apart where there is no colour.
const TEXTURES: [&str; LAYERS - 1] = ["█", "▒", "#", "▓", "+", "%", "="];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Chart,
    Svg,
    Json,
}

pub fn print(question: &Question, format: Format) -> Result<()> {
    let is_picture_to_terminal = format == Format::Svg && io::stdout().is_terminal();
    ensure!(
        !is_picture_to_terminal,
        "--svg prints a picture; redirect it (memrec timeline --svg > timeline.svg)"
    );
    let inputs = Inputs::open(&question.inputs)?;
    let timeline = Timeline::new(question, &inputs, &mut progress::meter(2 * inputs.length()))?;
    let answer = &timeline.answer;
    let mut notes = Vec::from_iter(answer.advice().on_other_memory());
    notes.extend(answer.row_notes(&timeline.rows));
    match format {
        Format::Json => print_json(&timeline, notes),
        Format::Svg => print_svg(&timeline, &[answer.caveats(), notes].concat()),
        Format::Chart => print_chart(&timeline, &[answer.caveats(), notes].concat()),
    }
}

fn print_svg(timeline: &Timeline, notes: &[String]) -> Result<()> {
    if timeline.highest().is_none() {
        bail!("nothing to draw: {}", notes.first().map_or("no block was live", String::as_str));
    }
    to_stdout(|out| svg::write(out, timeline))?;
    wording::footnotes_aside(&timeline.answer.faults(), notes)
}

fn print_chart(timeline: &Timeline, notes: &[String]) -> Result<()> {
    let mut screen = Screen::stdout();
    let kind = wording::heap(timeline.answer.question.selection.heap);
    screen.sentence(BOLD, &format!("Heap over time{kind}: "), &headline(timeline));
    if let Some(highest) = timeline.highest() {
        let width = screen.width.unwrap_or(USUAL_WIDTH).min(MOST_WIDTH) - MARGIN - 1;
        let points = timeline.curve.points(width);
        let heap = highest.point.total;
        let resident = points.iter().map(|point| point.resident).fold(0.0, f64::max);
        let top = if resident > MOST_RESIDENT_RATIO * heap { heap } else { heap.max(resident) };
        draw_chart(&mut screen, timeline, &points, top);
        draw_time_axis(&mut screen, timeline, width);
        draw_landmarks(&mut screen, timeline, width);
        draw_legend(&mut screen, timeline, &highest.point);
        draw_resident_key(&mut screen, resident, top);
    }
    wording::footnotes(&mut screen, &timeline.answer.faults(), notes);
    screen.show()
}

fn headline(timeline: &Timeline) -> String {
    let Some(highest) = timeline.highest() else { return "no block was live".into() };
    let facts = &timeline.answer.profile.facts;
    // Only the peak has a known error, and the curve's highest point is not the peak if `--time` leaves that out.
    let peak = Metric::Peak.measure(&timeline.answer.totals, facts);
    let error = if (peak.value - highest.point.total).abs() < 1.0 { peak.error } else { 0.0 };
    let bytes = Metric::Peak.format_measure(Measure { value: highest.point.total, error });
    let precision = wording::precision(facts.intervals.growth);
    format!("at most {bytes}, at {}; {precision}", format_seconds(highest.seconds))
}

/// The style and the character with which a layer is filled.
fn brush(screen: &Screen, timeline: &Timeline, layer: usize) -> (Style, &'static str) {
    match (layer < timeline.rows.len(), screen.coloured()) {
        (true, true) => (COLOURS[layer].on_default(), "█"),
        (true, false) => (PLAIN, TEXTURES[layer]),
        (false, true) => (AnsiColor::BrightBlack.on_default(), "█"),
        (false, false) => (PLAIN, "░"),
    }
}

/// Draws a column for each point. The top of the chart stands for `top` bytes.
fn draw_chart(screen: &mut Screen, timeline: &Timeline, points: &[Point], top: f64) {
    let step = top / HEIGHT as f64;
    for line in (0..HEIGHT).rev() {
        let floor = line as f64 * step;
        let is_labelled = (line + 1) % (HEIGHT / 2) == 0;
        let label = if is_labelled { format!("{} ┤", format_bytes(floor + step)) } else { "│".into() };
        screen.put(DIM, &format!("{label:>MARGIN$}"));
        for (column, point) in points.iter().enumerate() {
            let filled = (point.total - floor).min(step);
            let eighths = if filled < 0.5_f64.min(step) { 0 } else { (8.0 * filled / step).ceil() as usize };
            // The factor keeps rounding from pushing the highest point out of the top line.
            let has_resident_line = floor < point.resident && point.resident <= floor + step * 1.000_001;
            // Over the heap's own layers the resident line is dashed, so that they still show.
            if has_resident_line && (eighths == 0 || column % 2 == 0) {
                screen.put(BOLD, RESIDENT_LINE);
            } else if eighths > 0 {
                let (style, full) = brush(screen, timeline, thickest(point, floor, floor + step));
                screen.put(style, PARTLY_FILLED.get(eighths).unwrap_or(&full));
            } else if line == HEIGHT - 1 && point.resident > top {
                screen.put(BOLD, OFF_THE_TOP);
            } else {
                screen.put(PLAIN, " ");
            }
        }
        screen.end_line();
    }
}

/// The layer that fills the most of a band of heights.
fn thickest(point: &Point, floor: f64, ceiling: f64) -> usize {
    let mut top = 0.0;
    let overlaps = point.layers.iter().map(|bytes| {
        let bottom = top;
        top += bytes;
        f64::min(top, ceiling) - f64::max(bottom, floor)
    });
    overlaps.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(layer, _)| layer)
}

fn draw_time_axis(screen: &mut Screen, timeline: &Timeline, width: usize) {
    screen.line(DIM, &format!("{:>MARGIN$}{}", "0 └", "─".repeat(width)));
    let [start, middle, end] =
        [0.0, 0.5, 1.0].map(|fraction| format_seconds(timeline.curve.time_at(fraction)));
    let side = width / 3;
    let centre = width - 2 * (width / 3);
    screen.line(DIM, &format!("{:MARGIN$}{start:<side$}{middle:^centre$}{end:>side$}", ""));
}

/// Names the peak and the marks under the axis. A name that finds no room on any line is left out.
fn draw_landmarks(screen: &mut Screen, timeline: &Timeline, width: usize) {
    let mut lines: Vec<String> = Vec::new();
    for (fraction, name) in timeline.landmarks() {
        let column = ((fraction * width as f64) as usize).min(width - 1);
        let name = defuse(&name);
        let name = shorten(&name, LONGEST_MARK);
        // Near the right edge, the name goes to the left of its arrow.
        let (first, text) = match column.checked_sub(name.width() + 1) {
            Some(first) if column + 2 + name.width() > width => (first, format!("{name} ▲")),
            _ => (column, format!("▲ {name}")),
        };
        if lines.iter().all(|line| line.width() >= first) && lines.len() < MOST_MARK_LINES {
            lines.push(String::new());
        }
        if let Some(line) = lines.iter_mut().find(|line| line.is_empty() || line.width() < first) {
            *line += &(" ".repeat(first - line.width()) + &text);
        }
    }
    for line in lines.iter() {
        screen.line(PLAIN, &format!("{:MARGIN$}{line}", ""));
    }
}

fn draw_resident_key(screen: &mut Screen, most: f64, top: f64) {
    if most > 0.0 {
        let beyond = match most / top {
            ..=1.0 => String::new(),
            ratio => format!(", off the chart ({OFF_THE_TOP}) at {} times the heap", format_count(ratio)),
        };
        let text = format!("resident anonymous memory, polled: {} at most{beyond}", format_bytes(most));
        screen.sentence(BOLD, &format!("  {}  ", RESIDENT_LINE.repeat(2)), &text);
    }
}

fn draw_legend(screen: &mut Screen, timeline: &Timeline, highest: &Point) {
    let noun = timeline.answer.question.by.noun().0.to_uppercase();
    let columns = [
        (Column::Figure, ""),
        (Column::Figure, "AT PEAK"),
        (Column::Figure, "AT END"),
        (Column::Text, &*noun),
    ];
    let mut table = Table::new(&columns);
    let last = timeline.curve.end();
    for (layer, label) in timeline.labels.iter().enumerate() {
        let (style, full) = brush(screen, timeline, layer);
        let [at_peak, at_end] = [highest, &last].map(|point| (PLAIN, format_bytes(point.layers[layer])));
        table.row([(style, full.repeat(2)), at_peak, at_end, (PLAIN, label.clone())]);
    }
    screen.end_line();
    table.draw(screen);
}

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    layers: &'a [String],
    points: Vec<JsonPoint>,
}

/// The largest instant from `time` up to the next point's.
#[derive(Serialize)]
struct JsonPoint {
    time: f64,
    bytes: Number,
    layers: Vec<Number>,
    resident: Number,
}

fn print_json(timeline: &Timeline, notes: Vec<String>) -> Result<()> {
    let curve = &timeline.curve;
    let layers = &timeline.labels;
    let points = curve.points(curve.resolution()).into_iter().enumerate().map(|(index, point)| JsonPoint {
        time: curve.time_of(index).seconds(),
        bytes: Number(point.total.round()),
        layers: point.layers[..layers.len()].iter().map(|bytes| Number(bytes.round())).collect(),
        resident: Number(point.resident),
    });
    json::print(&Document { head: Head::new(&timeline.answer, notes), layers, points: points.collect() })
}
