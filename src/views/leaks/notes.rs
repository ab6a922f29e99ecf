//! What the verdicts do not cover, and how to cover it.

use super::LOST;
use crate::format::{Count, Occasion, ScanStrength};
use crate::profile::detection_limit;
use crate::query::Answer;
use crate::query::leaks::{Leak, Leaks};
use crate::query::seen::wording::no_census;
use crate::units::format_bytes;
use crate::views::wording;

/// Of the reasons for which scans were not sure, only so many are given.
const MOST_DOUBTS: usize = 3;

/// `list` has the entries that are shown, whose sites may lack symbols.
pub fn all(answer: &Answer, leaks: &Leaks, list: &[Leak]) -> Vec<String> {
    let seen = answer.seen();
    // A screen shows only a few notes, so those that name the command which ends the search come first.
    let mut notes = Vec::from_iter(leaks.why_unscanned(answer));
    notes.extend(answer.advice().on_cargo());
    notes.extend(on_sampling(answer, leaks));
    notes.extend(seen.doubts_of_scans().take(MOST_DOUBTS));
    notes.extend_from_slice(&leaks.notes);
    notes.extend(seen.hiding_place());
    notes.extend(seen.undecided_in_forks().map(|(_, why)| why));
    notes.extend(on_scan_before_exit(answer));
    notes.extend(on_partial_scan(answer));
    notes.extend(on_inherited_blocks(answer));
    let total: f64 = list.iter().map(|leak| leak.tally.bytes).sum();
    let sites = list.iter().filter_map(|leak| Some((*leak.row.frames.first()?, leak.tally.bytes / total)));
    notes.extend(answer.symbol_notes(sites));
    if !leaks.total(&LOST).is_empty() {
        notes.extend(answer.advice().on_losing_processes());
    }
    notes
}

/// Says what sampling has hidden, and how to see it.
fn on_sampling(answer: &Answer, leaks: &Leaks) -> Option<String> {
    let interval = answer.profile.facts.intervals.window;
    if interval > 0 && !answer.seen().has_all_verdicts() {
        let remedy = answer.advice().way_to_every_leak();
        let limit = format_bytes(detection_limit(interval));
        Some(format!(
            "sampled, so a leak of under {limit} may be unseen, and so may lost cycles and lists of any size; \
             to see all, {remedy}"
        ))
    } else if !leaks.unrecorded(&LOST).is_empty() {
        let remedy = answer.advice().way_to_stacks_of_leaks();
        Some(format!(
            "blocks that were not sampled count at their usable size; to see who allocates them, {remedy}"
        ))
    } else {
        None
    }
}

fn on_scan_before_exit(answer: &Answer) -> Option<String> {
    if answer.profile.facts.only_scans.is_some() {
        return None;
    }
    let scans = answer.profile.images.iter().filter_map(|image| image.scan);
    let latest = scans.filter(|scan| scan.occasion != Occasion::Exit).map(|scan| scan.time).max()?;
    let later = if answer.question.selection.at.is_none() { "; later blocks are unfreed" } else { "" };
    Some(format!("the verdicts are from a scan at {}{later}", wording::time(latest)))
}

fn on_partial_scan(answer: &Answer) -> Option<String> {
    let mut scans = answer.profile.images.iter().filter_map(|image| image.scan);
    let partial = scans.find(|scan| scan.strength == ScanStrength::Partial)?;
    let why = partial.no_census.map_or(String::new(), |reason| format!(" and {}", no_census(reason)));
    Some(format!(
        "where a process was not recorded whole{why}, a block that anything points to is only called unfreed"
    ))
}

fn on_inherited_blocks(answer: &Answer) -> Option<String> {
    let reports = answer.profile.images.iter().filter_map(|image| image.scans.last());
    let inherited: Count = reports.map(|report| report.findings.inherited).sum();
    if inherited.blocks == 0 {
        return None;
    }
    Some(format!(
        "forked processes also cannot reach {} in {} from before their forks, which are their parents' to answer for",
        format_bytes(inherited.bytes as f64),
        wording::blocks(inherited.blocks as f64)
    ))
}
