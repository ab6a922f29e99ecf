//! The screen that ends a recording. It names no frame, so it opens no binary.

use std::path::Path;

use anyhow::Result;

use super::screen::{BAD, BOLD, DIM, PLACE, PLAIN, Screen};
use super::{progress, wording};
use crate::format::Heap;
use crate::query::leaks::{Leaks, State};
use crate::query::{Answer, Metric, Question};
use crate::units::format_bytes;

const SPARKLINE_WIDTH: usize = 16;

/// Prints on stderr; `headline` says how the recording ended. The file is read at `path`, and shown as
/// `recording`.
pub fn print(path: &Path, recording: &Path, headline: &str) -> Result<()> {
    let question = Question { totals_only: true, ..Question::about(vec![path.into()]) };
    let mut answer = progress::answer(&question)?;
    let leaks = Leaks::find(&mut answer, &[]);
    let (facts, totals) = (&answer.profile.facts, &answer.totals);

    let mut screen = Screen::stderr();
    let processes = answer.profile.images.iter().filter(|image| !image.replaced).count();
    let sampling = match facts.intervals.overall {
        0 if facts.complete() && facts.ever_sampling => "every allocation recorded".into(),
        0 => "no sampling error".into(),
        interval => wording::precision(interval),
    };
    let processes = wording::counted(processes as f64, "process", "processes");
    screen.sentence(BOLD, "memrec: ", &format!("{headline} ({processes}, {sampling})"));

    if answer.emptiness().is_none() {
        let figure = |metric: Metric| metric.format_measure(metric.measure(totals, facts));
        let detail =
            format!(" in {} at {}   ", wording::blocks(totals.peak.blocks), wording::time(facts.peak_time));
        label(&mut screen, "peak heap").put(BOLD, &figure(Metric::Peak)).put(PLAIN, &detail);
        let heap =
            Vec::from_iter(answer.profile.curve.points(SPARKLINE_WIDTH).iter().map(|point| point.total));
        screen.line(PLACE, &wording::sparkline(&heap));
        if facts.peak_resident.anonymous > 0.0 {
            let resident = format_bytes(facts.peak_resident.anonymous);
            label(&mut screen, "resident").line(PLAIN, &format!("{resident} anonymous at most"));
        }
        let calls = wording::counted(totals.allocated.blocks, "call", "calls");
        label(&mut screen, "allocated").line(PLAIN, &format!("{} in {calls}", figure(Metric::Allocated)));
        left_over(&mut screen, &answer, &leaks);
    }
    if facts.peak_of(Heap::Pool) > 0.0 {
        let peak = format_bytes(facts.peak_of(Heap::Pool));
        label(&mut screen, "pools").line(PLAIN, &format!("{peak} at most (--heap pool)"));
    }
    let size = format_bytes(std::fs::metadata(path)?.len() as f64);
    let input = if recording == Path::new("memrec.data") {
        String::new()
    } else {
        format!(" -i {}", recording.display())
    };
    let view = if leaks.total(&[State::Lost]).is_empty() { "report" } else { "leaks" };
    let next = format!("{} ({size}); next: memrec {view}{input}", recording.display());
    screen.sentence(DIM, "  saved       ", &next);
    // Only when a scan was tried and none succeeded: a shell's `_exit` is not worth a line.
    let images = &answer.profile.images;
    let failed =
        images.iter().all(|image| image.scan.is_none()) && images.iter().any(|image| image.no_scan.is_some());
    let unscanned = leaks.why_unscanned(&answer).filter(|_| failed);
    screen.warnings("  incomplete  ", &answer.faults());
    screen.warnings(
        "  note        ",
        &[answer.caveats(), answer.elsewhere().into_iter().chain(unscanned).collect()].concat(),
    );
    screen.show()
}

fn label<'a>(screen: &'a mut Screen, name: &str) -> &'a mut Screen {
    screen.put(DIM, &format!("  {name:<12}"))
}

fn left_over(screen: &mut Screen, answer: &Answer, leaks: &Leaks) {
    let images = &answer.profile.images;
    let figure = |states: &[State], words: &str| {
        let tally = leaks.total(states);
        (!tally.is_empty())
            .then(|| format!("{} {words}", Metric::Live.format_measure(answer.measure_left(&tally))))
    };
    let lost = figure(&[State::Lost, State::Indirect], "lost");
    let style = if lost.is_some() { BAD } else { PLAIN };
    let nothing = if answer.profile.facts.exact() { "nothing lost" } else { "no sample lost" };
    let lost = lost.or_else(|| images.iter().any(|image| image.scan.is_some()).then(|| nothing.into()));
    let others = [
        figure(&[State::Reachable], "still reachable"),
        figure(
            &[State::Unscanned, State::Undecided],
            if lost.is_some() { "more unfreed" } else { "unfreed (not scanned)" },
        ),
    ];
    let mut parts = lost.into_iter().chain(others.into_iter().flatten());
    label(screen, if images.iter().all(|image| image.ended.is_some()) { "at exit" } else { "at the end" });
    screen.put(style, &parts.next().unwrap_or("everything was freed".into()));
    screen.line(PLAIN, &parts.map(|part| format!(", {part}")).collect::<String>());
}
