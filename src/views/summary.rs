//! The screen that ends a recording. It names no frame.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::screen::{BAD, BOLD, DIM, PLACE, PLAIN, Screen};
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
/// Rotated files that come to more would take too long to sum up, so then only the last is.
const MOST_EARLIER_BYTES: u64 = 32 << 20;

/// Prints on stderr; `headline` says how the recording ended. The file is read at `path`, and shown as
/// `recording`.
pub fn print(path: &Path, recording: &Path, headline: &str) -> Result<()> {
    let header = Reader::open(path)?.header;
    let earlier = if header.sequence > 0 { rotated_before(recording, &header) } else { Vec::new() };
    let earlier_bytes: u64 = earlier.iter().filter_map(|path| Some(path.metadata().ok()?.len())).sum();
    let summed = earlier.iter().filter(|_| earlier_bytes <= MOST_EARLIER_BYTES);
    let inputs = summed.cloned().chain([path.into()]).collect();
    let with_stacks = Question::about(Vec::clone(&inputs)).with_trends();
    let question = Question { totals_only: true, ..Question::about(inputs) }.with_trends();
    let mut answer = progress::answer(&question)?;
    let mut leaks = Leaks::find(&mut answer, &[]);
    // A program's own suppressions go by stacks, which are otherwise not worth reading here.
    if !leaks.suppressed.is_empty() {
        answer = progress::answer(&with_stacks)?;
        leaks = Leaks::find(&mut answer, &[]);
    }
    answer.file_names = earlier.iter().cloned().chain([recording.into()]).collect();
    let (facts, totals) = (&answer.profile.facts, &answer.totals);

    let mut screen = Screen::stderr();
    let processes = answer.seen().processes().count();
    let sampling = match facts.intervals.overall {
        0 if answer.seen().is_complete() && facts.ever_sampling => "every allocation recorded".into(),
        0 => "no sampling error".into(),
        interval => wording::precision(interval),
    };
    let coverage = match processes {
        0 => "no process was recorded".into(),
        count => format!("{}, {sampling}", wording::counted(count as f64, "process", "processes")),
    };
    screen.sentence(BOLD, "memrec: ", &format!("{headline} ({coverage})"));

    let has_samples = answer.emptiness().is_none();
    if let Some(heap) = answer.seen().heap_beyond_samples() {
        let detail = format!(" in {}, when it was scanned", wording::blocks(heap.blocks as f64));
        label(&mut screen, "heap").put(BOLD, &format_bytes(heap.bytes as f64)).line(PLAIN, &detail);
        draw_resident(&mut screen, &answer);
    } else if has_samples {
        let figure = |metric: Metric| metric.format_measure(metric.measure(totals, facts));
        let detail = format!(
            " in {} at {}   ",
            wording::estimated_blocks(&totals.peak, facts.intervals.window),
            wording::time(facts.peak_time)
        );
        label(&mut screen, "peak heap").put(BOLD, &figure(Metric::Peak)).put(PLAIN, &detail);
        let heap =
            Vec::from_iter(answer.profile.curve.points(SPARKLINE_WIDTH).iter().map(|point| point.total));
        screen.line(PLACE, &wording::sparkline(&heap));
        draw_resident(&mut screen, &answer);
        if let Some(trend) = answer.advice().steady_growth() {
            let bound = if answer.seen().overstatement_of(Metric::Trend).is_some() { " at most" } else { "" };
            let rate = Metric::Trend.format_measure(trend);
            label(&mut screen, "growing").put(BOLD, &rate).line(PLAIN, &format!("{bound}, steadily"));
        }
        let calls = wording::calls(&answer, totals);
        label(&mut screen, "allocated").line(PLAIN, &format!("{} in {calls}", figure(Metric::Allocated)));
    }
    if has_samples || !leaks.total(&[LeakState::Lost, LeakState::Reachable]).is_empty() {
        let left = LeftOver::of(&answer, &leaks);
        label(&mut screen, left.moment).put(if left.tone == Tone::Bad { BAD } else { PLAIN }, &left.verdict);
        screen.line(PLAIN, &left.details.iter().map(|detail| format!(", {detail}")).collect::<String>());
    }
    if let unjoined @ MANY_UNJOINED.. = answer.unjoined_thread_count() {
        let threads = wording::counted(unjoined as f64, "thread", "threads");
        label(&mut screen, "unjoined").line(PLAIN, &format!("{threads} ended, and each still has its stack"));
    }
    if facts.peak_of(Heap::Pool) > 0.0 {
        let peak = format_bytes(facts.peak_of(Heap::Pool));
        label(&mut screen, "pools").line(PLAIN, &format!("{peak} at most (--heap pool)"));
    }
    if let Some(text) = killed_for_memory(&answer) {
        screen.sentence(DIM, "  killed      ", &text);
    }
    if let Some(text) = longest_pause(&answer) {
        screen.sentence(DIM, "  paused      ", &text);
    }
    let mut saved = format!("{} ({})", recording.display(), format_bytes(path.metadata()?.len() as f64));
    if !earlier.is_empty() {
        saved +=
            &format!(" after {}", wording::counted(earlier.len() as f64, "rotated file", "rotated files"));
    }
    draw_next_step(&mut screen, &answer, &leaks, &saved);
    // Only when a scan would have told all and none was made: one helper that was killed is not worth a line.
    let images = &answer.profile.images;
    let was_due = answer.seen().has_older_blocks() || images.iter().any(|image| image.no_scan.is_some());
    let is_explained = answer.advice().killed_for_memory().is_some();
    let failed = was_due && !is_explained && images.iter().all(|image| image.scan.is_none());
    let unscanned = leaks.why_unscanned(&answer).filter(|_| failed);
    screen.warnings("  incomplete  ", &answer.faults());
    screen.warnings(
        "  note        ",
        &[
            answer.caveats(),
            answer
                .advice()
                .on_other_memory()
                .into_iter()
                .chain(unscanned)
                .chain(answer.advice().on_python())
                .collect(),
        ]
        .concat(),
    );
    screen.show()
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
            label(screen, "").line(PLAIN, &format!("next: {command}"));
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
        label(screen, "resident").line(PLAIN, &format!("{} anonymous at most", format_bytes(anonymous)));
    }
}

pub(super) fn label<'a>(screen: &'a mut Screen, name: &str) -> &'a mut Screen {
    screen.put(DIM, &format!("  {name:<12}"))
}

/// Whether a verdict is good news or bad. One that is not certain is neither.
#[derive(Clone, Copy, PartialEq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Tone {
    Plain,
    Good,
    Bad,
}

/// What became of the blocks that were never freed, in a few words.
pub(super) struct LeftOver {
    pub moment: &'static str,
    pub verdict: String,
    pub tone: Tone,
    pub details: Vec<String>,
}

impl LeftOver {
    pub fn of(answer: &Answer, leaks: &Leaks) -> Self {
        let images = &answer.profile.images;
        let figure = |states: &[LeakState], words: &str| {
            let tally = leaks.total(states);
            (!tally.is_empty()).then(|| {
                format!("{} {words}", Metric::Live.format_measure(answer.measure_left(states[0], &tally)))
            })
        };
        let lost_blocks = wording::blocks(leaks.total(&[LeakState::Lost, LeakState::Indirect]).blocks);
        let lost = figure(&[LeakState::Lost, LeakState::Indirect], &format!("lost in {lost_blocks}"));
        let tone = match lost {
            Some(_) => Tone::Bad,
            None if leaks.doubt(answer).is_none() => Tone::Good,
            None => Tone::Plain,
        };
        let nothing = match leaks.doubt(answer) {
            Some(_) => "no leak found in what was scanned",
            None if leaks.suppressed.iter().all(|(_, tally)| tally.is_empty()) => "nothing lost",
            None => "nothing lost that is not suppressed",
        };
        let lost = lost.or_else(|| images.iter().any(|image| image.scan.is_some()).then(|| nothing.into()));
        let others = [
            figure(&[LeakState::Reachable], "still reachable"),
            figure(
                &[LeakState::Unscanned, LeakState::Undecided],
                if lost.is_some() { "more unfreed" } else { "unfreed (not scanned)" },
            ),
        ];
        let mut parts = lost.into_iter().chain(others.into_iter().flatten());
        let moment = if images.iter().all(|image| image.ended.is_some()) { "at exit" } else { "at the end" };
        let none_left = match (answer.seen().has_every_allocation(), answer.profile.facts.exact()) {
            (true, _) => "everything was freed",
            (false, true) => "no recorded block is left",
            (false, false) => "no sampled block is left, which does not rule out a leak",
        };
        Self { moment, verdict: parts.next().unwrap_or(none_left.into()), tone, details: parts.collect() }
    }
}
