//! The screen that ends a recording. It names no frame, so it needs no debug info and comes at once.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::left_over::LeftOver;
use super::screen::{BOLD, DIM, PLACE, PLAIN, Screen};
use super::{progress, wording};
use crate::format::{Heap, Reader};
use crate::profile::rotated_before;
use crate::query::advice::NextStep;
use crate::query::leaks::{LeakState, Leaks};
use crate::query::resident::MANY_UNJOINED;
use crate::query::{Answer, Metric, Question};
use crate::units::{format_bytes, format_seconds};

const NOTICEABLE_PAUSE: Duration = Duration::from_millis(100);
const SPARKLINE_WIDTH: usize = 16;
/// If the rotated files come to more than this, they would take too long to read, and only the last file is summed up.
const MOST_EARLIER_BYTES: u64 = 32 << 20;

/// Prints the summary on stderr. `headline` says how the recording ended. The file is read at `path`, and shown as
/// `recording`.
pub fn print(path: &Path, recording: &Path, headline: &str) -> Result<()> {
    let header = Reader::open(path)?.header;
    let earlier = if header.sequence > 0 { rotated_before(recording, &header) } else { Vec::new() };
    let earlier_bytes: u64 = earlier.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let mut inputs = if earlier_bytes <= MOST_EARLIER_BYTES { earlier.clone() } else { Vec::new() };
    inputs.push(path.into());
    let with_stacks = Question::about(inputs).with_trends();
    let totals_only = Question { totals_only: true, ..with_stacks.clone() };
    let mut answer = progress::answer(&totals_only)?;
    let mut leaks = Leaks::find(&mut answer, &[]);
    // A program's own suppressions go by stacks, which are otherwise not worth reading here.
    if !leaks.suppressed.is_empty() {
        answer = progress::answer(&with_stacks)?;
        leaks = Leaks::find(&mut answer, &[]);
    }
    answer.file_names = earlier.iter().cloned().chain([recording.into()]).collect();

    let mut screen = Screen::stderr();
    screen.sentence(BOLD, "memrec: ", &format!("{headline} ({})", coverage(&answer)));
    draw_figures(&mut screen, &answer, &leaks);
    draw_incidents(&mut screen, &answer);
    let mut saved = format!("{} ({})", recording.display(), format_bytes(path.metadata()?.len() as f64));
    if !earlier.is_empty() {
        saved +=
            &format!(" after {}", wording::counted(earlier.len() as f64, "rotated file", "rotated files"));
    }
    draw_next_step(&mut screen, &answer, &leaks, &saved);
    screen.warnings("  incomplete  ", &answer.faults());
    screen.warnings("  note        ", &notes(&answer, &leaks));
    screen.show()
}

/// Says how many processes were recorded, and how finely.
fn coverage(answer: &Answer) -> String {
    let facts = &answer.profile.facts;
    let processes = answer.seen().processes().count();
    if processes == 0 {
        return "no process was recorded".into();
    }
    let sampling = match facts.intervals.overall {
        0 if answer.seen().is_complete() && facts.ever_sampling => "every allocation recorded".into(),
        0 => "no sampling error".into(),
        interval => wording::precision(interval),
    };
    format!("{}, {sampling}", wording::counted(processes as f64, "process", "processes"))
}

/// Draws the lines on the heap, on resident memory and on what was never freed.
fn draw_figures(screen: &mut Screen, answer: &Answer, leaks: &Leaks) {
    let has_samples = answer.emptiness().is_none();
    if let Some(heap) = answer.seen().heap_beyond_samples() {
        let detail = format!(" in {}, when it was scanned", wording::blocks(heap.blocks as f64));
        screen.label("heap").put(BOLD, &format_bytes(heap.bytes as f64)).line(PLAIN, &detail);
        draw_resident(screen, answer);
    } else if has_samples {
        draw_sampled_figures(screen, answer);
    }
    if has_samples || !leaks.total(&[LeakState::Lost, LeakState::Reachable]).is_empty() {
        let left = LeftOver::of(answer, leaks);
        left.draw(screen, left.moment);
    }
    let unjoined = answer.unjoined_thread_count();
    if unjoined >= MANY_UNJOINED {
        let threads = wording::counted(unjoined as f64, "thread", "threads");
        screen.label("unjoined").line(PLAIN, &format!("{threads} ended, and each still has its stack"));
    }
    let in_pools = answer.profile.facts.peak_of(Heap::Pool);
    if in_pools > 0.0 {
        screen.label("pools").line(PLAIN, &format!("{} at most (--heap pool)", format_bytes(in_pools)));
    }
}

fn draw_sampled_figures(screen: &mut Screen, answer: &Answer) {
    let facts = &answer.profile.facts;
    let totals = &answer.totals;
    let figure = |metric: Metric| metric.format_measure(metric.measure(totals, facts));
    let blocks = wording::estimated_blocks(&totals.peak, facts.intervals.window);
    let detail = format!(" in {blocks} at {}   ", wording::time(facts.peak_time));
    screen.label("peak heap").put(BOLD, &figure(Metric::Peak)).put(PLAIN, &detail);
    let heights: Vec<_> =
        answer.profile.curve.points(SPARKLINE_WIDTH).iter().map(|point| point.total).collect();
    screen.line(PLACE, &wording::sparkline(&heights));
    draw_resident(screen, answer);
    if let Some(trend) = answer.advice().steady_growth() {
        let bound = if answer.seen().overstatement_of(Metric::Trend).is_some() {
            " at most"
        } else if answer.advice().has_turnover() {
            // Older blocks are freed at their rounded size, and their replacements count at the size asked for.
            " at least"
        } else {
            ""
        };
        let rate = Metric::Trend.format_measure(trend);
        screen.label("growing").put(BOLD, &rate).line(PLAIN, &format!("{bound}, steadily"));
    }
    let calls = wording::calls(answer, totals);
    screen.label("allocated").line(PLAIN, &format!("{} in {calls}", figure(Metric::Allocated)));
}

/// Draws the lines on a process that was killed, and on one that was paused.
fn draw_incidents(screen: &mut Screen, answer: &Answer) {
    if let Some(text) = killed_for_memory(answer) {
        screen.sentence(DIM, "  killed      ", &text);
    }
    if let Some(text) = longest_pause(answer) {
        screen.sentence(DIM, "  paused      ", &text);
    }
}

fn notes(answer: &Answer, leaks: &Leaks) -> Vec<String> {
    let advice = answer.advice();
    let mut notes = answer.caveats();
    notes.extend(advice.on_other_memory());
    // A missing scan is noted only if no process has one, since a helper that was killed is not worth a line.
    // A kill for lack of memory has its own line already.
    let images = &answer.profile.images;
    let was_scan_due = answer.seen().has_older_blocks() || images.iter().any(|image| image.no_scan.is_some());
    let has_no_scan = images.iter().all(|image| image.scan.is_none());
    if was_scan_due && has_no_scan && advice.killed_for_memory().is_none() {
        notes.extend(leaks.why_unscanned(answer));
    }
    notes.extend(advice.on_python());
    notes.extend(advice.on_cargo());
    notes
}

/// Says which file was `saved`, and what to run next.
fn draw_next_step(screen: &mut Screen, answer: &Answer, leaks: &Leaks, saved: &str) {
    let heading = "  saved       ";
    if answer.seen().processes().next().is_none() {
        screen.sentence(DIM, heading, saved);
        return;
    }
    match answer.advice().next_step(leaks.verdicts(answer)) {
        NextStep::View(command) => screen.sentence(DIM, heading, &format!("{saved}; next: {command}")),
        NextStep::RecordAgain(command) => {
            let view = answer.advice().command("leaks");
            screen.sentence(DIM, heading, &format!("{saved}; `{view}` lacks the stacks of unsampled blocks"));
            // The command is not wrapped, so that it can be pasted whatever its length.
            screen.label("").line(PLAIN, &format!("next: {command}"));
        }
        NextStep::AttachAgain(command) => {
            screen.sentence(DIM, heading, &format!("{saved}; it takes scans to tell growth from turnover"));
            screen.label("").line(PLAIN, &format!("next: {command}"));
        }
    }
}

/// Names the process that the kernel killed for lack of memory, and the way to its holders.
fn killed_for_memory(answer: &Answer) -> Option<String> {
    let advice = answer.advice();
    let image = advice.killed_for_memory()?;
    let way = match image.scans.largest() {
        Some(report) => format!(
            "{} shows who held {} at {}",
            advice.command("holders"),
            format_bytes(report.findings.heap.bytes as f64),
            wording::time(report.scan.time)
        ),
        None => advice.way_to_scan(image)?,
    };
    Some(format!("{}, for lack of memory; {way}", image.name_and_pid()))
}

/// Says for how long a scan has held a process, if its users could notice.
fn longest_pause(answer: &Answer) -> Option<String> {
    let image = answer.profile.images.iter().max_by_key(|image| image.scans.longest_pause)?;
    if image.scans.longest_pause <= NOTICEABLE_PAUSE {
        return None;
    }
    let seconds = format_seconds(image.scans.longest_pause.as_secs_f64());
    let scan = match image.scans.count {
        1 => "a scan".into(),
        count => format!("the longest of {count} scans"),
    };
    Some(format!("{seconds}, for {scan} of {}", image.process.comm))
}

fn draw_resident(screen: &mut Screen, answer: &Answer) {
    let anonymous = answer.profile.facts.peak_resident.anonymous;
    if anonymous > 0.0 {
        screen.label("resident").line(PLAIN, &format!("{} anonymous at most", format_bytes(anonymous)));
    }
}
