//! The screen that ends `memrec scan`.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;

use super::left_over::LeftOver;
use super::screen::{BOLD, DIM, PLAIN, Screen};
use super::{progress, wording};
use crate::format::{Count, Findings, ScanSource, ScanStrength};
use crate::query::advice::view_after_scan;
use crate::query::leaks::Leaks;
use crate::query::seen::wording::{no_census, signal_name};
use crate::query::{Answer, Question};
use crate::units::{format_bytes, format_seconds};

/// The descendants of the scanned processes that were not scanned themselves.
pub struct LeftOut {
    pub count: usize,
    pub anonymous_bytes: u64,
}

/// Prints on stderr. The file is read at `path`, and shown as `recording`.
pub fn print(path: &Path, recording: &Path, left_out: LeftOut) -> Result<()> {
    let question = Question { totals_only: true, ..Question::about(vec![path.into()]) };
    let mut answer = progress::answer(&question)?;
    answer.file_names = vec![recording.into()];
    let leaks = Leaks::find(&mut answer, &[]);
    let reports = answer.profile.images.iter().filter_map(|image| image.scans.last());
    let scans = Vec::from_iter(reports.map(|report| &report.findings));
    let heap: Count = scans.iter().map(|findings| findings.heap).sum();
    let anonymous = answer.profile.facts.peak_resident.anonymous;

    let mut screen = Screen::stderr();
    screen.sentence(BOLD, "memrec: ", &headline(&answer, &scans));
    let is_counted = |findings: &&Findings| findings.heap.blocks > 0 || findings.doubts.is_empty();
    if answer.seen().scans().any(|strength| strength == Some(ScanStrength::Census))
        && scans.iter().any(is_counted)
    {
        let blocks = wording::blocks(heap.blocks as f64);
        screen
            .label("heap")
            .put(BOLD, &format_bytes(heap.bytes as f64))
            .line(PLAIN, &format!(" in {blocks}"));
        LeftOver::of(&answer, &leaks).draw(&mut screen, "verdict");
    }
    screen.label("resident").line(PLAIN, &format!("{} anonymous", format_bytes(anonymous)));
    let size = format_bytes(path.metadata()?.len() as f64);
    // A server's master says nothing of its workers, which have most of the memory.
    let next = if left_out.anonymous_bytes as f64 > anonymous {
        answer.advice().scan_tree_command()
    } else {
        let view = view_after_scan(heap.bytes as f64, leaks.verdicts(&answer).lost, anonymous);
        answer.advice().command(view)
    };
    screen.sentence(DIM, "  saved       ", &format!("{} ({size}); next: {next}", recording.display()));
    screen.warnings("  incomplete  ", &[answer.faults(), shortfalls(&answer)].concat());
    screen.warnings("  note        ", &notes(&answer, left_out.count));
    screen.show()
}

fn headline(answer: &Answer, scans: &[&Findings]) -> String {
    let images = &answer.profile.images;
    let mut who = images[0].name_and_pid();
    if images.len() > 1 {
        let others = wording::counted((images.len() - 1) as f64, "other process", "other processes");
        who += &format!(" and {others}");
    }
    let pause = Duration::from_micros(scans.iter().map(|findings| findings.pause_micros).max().unwrap_or(0));
    let pause = format_seconds(pause.as_secs_f64());
    match answer.profile.facts.only_scans {
        Some(ScanSource::Core { signal: Some(signal), .. }) => {
            format!("scanned the core of {who}, which was ended by {}", signal_name(signal))
        }
        Some(ScanSource::Core { .. }) => format!("scanned the core of {who}"),
        _ if scans.len() > 1 => format!("scanned {who}, and held each for {pause} at most"),
        _ => format!("scanned {who}, and held it for {pause}"),
    }
}

/// What the scans could not tell.
fn shortfalls(answer: &Answer) -> Vec<String> {
    let mut sentences = Vec::from_iter(answer.seen().doubts_of_scans());
    for image in &answer.profile.images {
        let who = image.name_and_pid();
        let Some(scan) = image.scan else {
            sentences.push(format!("{who} was not scanned: {}", answer.seen().why_no_scan(image)));
            continue;
        };
        if let Some(reason) = scan.no_census {
            sentences.push(format!("the blocks of {who} were not found: {}", no_census(reason)));
        }
    }
    sentences
}

fn notes(answer: &Answer, left_out: usize) -> Vec<String> {
    let mut notes = Vec::from_iter(answer.missing_binaries());
    notes.extend(wording::descendants_left_out(left_out));
    notes
}
