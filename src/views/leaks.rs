//! What was never freed, and whether it is lost or still reachable.

mod document;

use std::process::ExitCode;

use anyhow::{Result, ensure};

pub use document::document;

use super::screen::{BAD, BOLD, DIM, GOOD, PLACE, PLAIN, Screen};
use super::table::{Column, Table};
use super::{gates, json, progress, wording};
use crate::format::{Count, Occasion, ScanStrength};
use crate::profile::{Facet, Split, Tally, detection_limit};
use crate::query::gate::Gate;
use crate::query::leaks::{Detail, Leak, LeakState, Leaks};
use crate::query::seen::wording::no_census;
use crate::query::suppressions::Suppression;
use crate::query::{Answer, By, Grain, Metric, Question};
use crate::units::{format_bytes, format_count};

/// A screen says no more of the reasons for which scans were not sure.
const MOST_DOUBTS: usize = 3;
const LOST: [LeakState; 2] = [LeakState::Lost, LeakState::Indirect];
const UNFREED: [LeakState; 3] = [LeakState::Unscanned, LeakState::Replaced, LeakState::Undecided];
const USUAL_ENTRIES: usize = 10;

pub struct Options {
    pub json: bool,
    pub all: bool,
    pub sizes: bool,
    pub suppressions: Vec<Suppression>,
    pub gates: Vec<Gate>,
}

pub fn print(question: &Question, options: &Options) -> Result<ExitCode> {
    let mut answer = progress::answer(question)?;
    if let Some(at) = &question.selection.at {
        ensure!(
            answer.profile.images.iter().any(|image| image.scan.is_some()),
            "no scan was made by {at}; leave --at out for the last one, or {}",
            answer.advice().way_to_repeated_scans()
        );
    }
    let leaks = Leaks::find(&mut answer, &options.suppressions);
    let states = match options.all {
        true => [&LOST[..], &UNFREED, &[LeakState::Reachable]].concat(),
        // What a helper process never freed must not bury what is known to be lost.
        false if !options.json && !leaks.total(&LOST).is_empty() => LOST.to_vec(),
        false => [&LOST[..], &[LeakState::Unscanned]].concat(),
    };
    let rows = leaks.rows(&mut answer, &states);
    let list = leaks.list(&rows, &states, question.metric);
    if options.json {
        document::build(&mut answer, &leaks, &list, |document| json::print(document))
    } else {
        print_text(&mut answer, &leaks, list, options)
    }?;
    gates::conclude(options.gates.iter().map(|gate| leaks.judge(&answer, gate)))
}

fn notes(answer: &Answer, leaks: &Leaks, list: &[Leak]) -> Vec<String> {
    let facts = &answer.profile.facts;
    // A screen shows only a few notes, so those that name the command which ends the search come first.
    let mut notes = Vec::from_iter(leaks.why_unscanned(answer));
    notes.extend(note_on_sampling(answer, leaks));
    notes.extend(answer.seen().doubts_of_scans().take(MOST_DOUBTS));
    notes.extend_from_slice(&leaks.notes);
    notes.extend(answer.seen().hiding_place());
    notes.extend(answer.seen().undecided_in_forks().map(|(_, why)| why));
    let scans = || answer.profile.images.iter().filter_map(|image| image.scan);
    if let Some(scan) = scans().filter(|scan| scan.occasion != Occasion::Exit).max_by_key(|scan| scan.time)
        && facts.only_scans.is_none()
    {
        let later = if answer.question.selection.at.is_none() { "; later blocks are unfreed" } else { "" };
        notes.push(format!("the verdicts are from a scan at {}{later}", wording::time(scan.time)));
    }

    if let Some(partial) = scans().find(|scan| scan.strength == ScanStrength::Partial) {
        let why = partial.no_census.map_or(String::new(), |reason| format!(" and {}", no_census(reason)));
        notes.push(format!(
            "where a process was not recorded whole{why}, a block that anything points to is only called unfreed"
        ));
    }
    let reports = answer.profile.images.iter().filter_map(|image| image.scans.last());
    if let inherited @ Count { blocks: 1.., .. } = reports.map(|report| report.findings.inherited).sum() {
        notes.push(format!(
            "forked processes also cannot reach {} in {} from before their forks, which are their parents' to \
             answer for",
            format_bytes(inherited.bytes as f64),
            wording::blocks(inherited.blocks as f64)
        ));
    }
    let total: f64 = list.iter().map(|leak| leak.tally.bytes).sum();
    let sites = list.iter().filter_map(|leak| Some((*leak.row.frames.first()?, leak.tally.bytes / total)));
    notes.extend(answer.symbol_notes(sites));
    notes
}

/// Says what sampling has hidden, and how to see it.
fn note_on_sampling(answer: &Answer, leaks: &Leaks) -> Option<String> {
    let interval = answer.profile.facts.intervals.window;
    let remedy = answer.advice().way_to_every_leak();
    if interval > 0 && !answer.seen().has_all_verdicts() {
        let limit = format_bytes(detection_limit(interval));
        Some(format!(
            "sampled, so a leak of under {limit} may be unseen, and so may lost cycles and lists of any size; \
             to see all, {remedy}"
        ))
    } else if !leaks.unrecorded(&LOST).is_empty() {
        Some(format!(
            "blocks that were not sampled count at their usable size; to see who allocates them, {remedy}"
        ))
    } else {
        None
    }
}

/// The entries to show, and those left out.
fn limited<'a>(
    answer: &Answer,
    list: Vec<&'a Leak<'a>>,
    usual: usize,
) -> (Vec<&'a Leak<'a>>, Vec<&'a Leak<'a>>) {
    let (limits, weight) = (answer.question.limits, |leak: &Leak| leak.tally.bytes + leak.owns.bytes);
    let total: f64 = list.iter().map(|leak| leak.tally.bytes).sum();
    let (mut shown, mut rest): (Vec<_>, Vec<_>) =
        list.into_iter().partition(|leak| weight(leak) >= total * limits.percent / 100.0);
    rest.extend(shown.drain(limits.count(shown.iter().map(|leak| weight(leak)), 0.0, usual)..));
    (shown, rest)
}

/// Indirect blocks are shown with the lost ones that hold them, so only those without an owner keep a row.
fn leave_owned_to_owners(list: &mut Vec<Leak>) {
    for leak in list.iter_mut().filter(|leak| leak.state == LeakState::Indirect) {
        leak.tally = leak.orphans;
    }
    list.retain(|leak| !leak.tally.is_empty());
}

fn print_text(answer: &mut Answer, leaks: &Leaks, mut list: Vec<Leak>, options: &Options) -> Result<()> {
    let mut screen = Screen::stdout();
    headline(&mut screen, answer, leaks, &list);
    if answer.question.by.split() == Split::None {
        leave_owned_to_owners(&mut list);
    } else {
        list.iter_mut().for_each(|leak| leak.owns = Tally::default());
    }
    let mut number = 0;
    // Each state has its own limit, so that `--all` shows some of each.
    for group in list.chunk_by(|a, b| a.state.name() == b.state.name()) {
        let (shown, rest) = limited(answer, group.iter().collect(), USUAL_ENTRIES);
        for leak in shown {
            number += 1;
            entry(&mut screen, answer, number, leak, options.sizes);
        }
        if !rest.is_empty() {
            let bytes = format_bytes(rest.iter().map(|leak| leak.tally.bytes + leak.owns.bytes).sum());
            let (count, state) = (format_count(rest.len() as f64), group[0].state.name());
            screen.end_line();
            screen.line(DIM, &format!("{bytes} {state} in {count} more (--top 0 lists all)"));
        }
    }

    let holders = answer.name_holders(&leaks.holders(), Detail::Root);
    let notes = [answer.caveats(), notes(answer, leaks, &list)].concat();
    if number > 0 && !(holders.is_empty() && notes.is_empty() && leaks.suppressed.is_empty()) {
        screen.end_line();
    }
    if !holders.is_empty() {
        screen.sentence(BOLD, "Reachable from: ", &holder_list(&holders));
    }
    suppression_table(&mut screen, leaks);
    wording::footnotes(&mut screen, &answer.faults(), &notes);
    screen.show()
}

fn holder_list(holders: &[(String, f64)]) -> String {
    let mut parts: Vec<_> =
        holders.iter().take(5).map(|(name, bytes)| format!("{name} {}", format_bytes(*bytes))).collect();
    parts.extend((holders.len() > 5).then(|| format!("and {} more", holders.len() - 5)));
    parts.join(", ")
}

fn headline(screen: &mut Screen, answer: &Answer, leaks: &Leaks, list: &[Leak]) {
    let figure = |states: &[LeakState]| {
        let tally = leaks.total(states);
        let listed = list.iter().any(|leak| states.contains(&leak.state));
        let rest = if listed { format!("in {}", wording::blocks(tally.blocks)) } else { "(--all)".into() };
        let first_state = states.iter().find(|&&state| !leaks.total(&[state]).is_empty())?;
        Some(format!("{} {rest}", Metric::Live.format_measure(answer.measure_left(*first_state, &tally))))
    };
    let scanned = answer.profile.images.iter().any(|image| image.scan.is_some());
    let others = [
        ("Still reachable", figure(&[LeakState::Reachable])),
        ("Unfreed and not scanned", figure(&[LeakState::Unscanned])),
        (
            if scanned { "Otherwise unfreed" } else { "Unfreed at exec" },
            figure(&[LeakState::Replaced, LeakState::Undecided]),
        ),
    ];
    let others = others.into_iter().filter_map(|(name, figure)| Some(format!("{name}: {}", figure?)));
    let others = others.collect::<Vec<_>>().join(". ");
    let stop = if others.is_empty() { "" } else { ". " };
    let suppressed = leaks.suppressed.iter().any(|(_, tally)| !tally.is_empty());
    match figure(&LOST) {
        Some(lost) => screen.sentence(BAD.bold(), "Lost: ", &format!("{lost}{stop}{others}")),
        None if scanned => {
            let (style, nothing) = match (leaks.doubt(answer), suppressed) {
                (None, false) => (GOOD.bold(), "nothing"),
                (None, true) => (GOOD.bold(), "nothing that is not suppressed"),
                (Some(_), _) => (BOLD, "none found, but not all could be checked"),
            };
            screen.sentence(style, "Lost: ", &format!("{nothing}{stop}{others}"));
        }
        None if others.is_empty() && answer.seen().has_every_allocation() => {
            screen.line(BOLD, "Unfreed: nothing")
        }
        None if others.is_empty() => screen.line(BOLD, "Unfreed: none of the blocks that were recorded"),
        None => screen.line(BOLD, &others),
    }
}

/// `#1  414 KiB lost: 100 × struct request (3.9 KiB) and what they own; 100 of 10,000 never freed`
fn entry(screen: &mut Screen, answer: &mut Answer, number: usize, leak: &Leak, sizes: bool) {
    let Leak { row, tally, owns, .. } = leak;
    let bytes =
        Metric::Live.format_measure(answer.measure_left(leak.state, &[tally, owns].into_iter().sum()));
    let facet = answer.facet_label(row.facet).filter(|_| !leak.has_no_sample());
    let what = if matches!(row.facet, Facet::Type(_)) { None } else { answer.what(&leak.members) };
    let mut text = match what {
        Some(what) if tally.blocks == 1.0 => what,
        Some(what) => format!("{} × {what}", format_count(tally.blocks)),
        None if leak.has_no_sample() => {
            format!("{} of up to {}", wording::blocks(tally.blocks), format_bytes(tally.sizes().max as f64))
        }
        None => wording::blocks(tally.blocks),
    };
    if !owns.is_empty() {
        let verb = if tally.blocks == 1.0 { "it owns" } else { "they own" };
        text += &format!(" ({}) and {} that {verb}", format_bytes(tally.bytes), wording::blocks(owns.blocks));
    }
    if leak.has_no_sample() {
        text += if tally.blocks == 1.0 { ", not sampled" } else { ", none of them sampled" };
    }
    if let Some((holder, _)) = answer.name_holders(&leak.holders, Detail::Path).first() {
        text += &format!(", from {holder}");
    }
    let figures = answer.figures_of(row);
    let (left, made) = (figures.live.blocks, figures.allocated.blocks);
    if leak.is_inferred() {
        text += &format!(
            "; the stack is inferred for {} that look like its samples",
            format_count(leak.unrecorded.blocks)
        );
    } else if made > 1.0 && left <= made {
        // The site may make other blocks too, which ended otherwise.
        let place = if left == tally.blocks { "" } else { " at this site" };
        text += &format!("; {} of {} never freed{place}", format_count(left), format_count(made));
    }
    screen.end_line();
    let style = if LOST.contains(&leak.state) { BAD.bold() } else { BOLD };
    screen.sentence(style, &format!("#{number:<2} {bytes} {}: ", leak.state.name()), &text);

    let mut table =
        Table::new(&[(Column::Figure, ""), (Column::Text, ""), (Column::Text, ""), (Column::Aside, "")]);
    let indent = || (PLAIN, "  ".to_string());
    if let Some(facet) = facet {
        table.row([indent(), (PLAIN, facet)]);
    }
    if let Some(cycle) = leak.cycle {
        table.row([indent(), (BOLD, format!("a cycle: {}", answer.name_lost_cycle(cycle).join(" → ")))]);
    }
    let grain = answer.question.grouping.grain;
    if let Some(via) = answer.dependency(row).filter(|_| !row.frames.is_empty()) {
        table.row([indent(), (DIM, format!("via {via}"))]);
    }
    for (index, &id) in row.frames.iter().enumerate() {
        let frame = answer.names[id].clone();
        let (name, place) = grain.parts(&frame);
        let source =
            (index == 0 && grain == Grain::Line).then(|| answer.names.symbolizer.source_line(&frame));
        table.row([indent(), (PLAIN, name), (PLACE, place), (DIM, source.flatten().unwrap_or_default())]);
    }
    if answer.question.by == By::Stack && answer.has_further_callers(row) {
        table.row([indent(), (DIM, "… (--depth 0)".into())]);
    }
    if sizes {
        table.row([indent(), (DIM, format!("sizes: {}", wording::sizes(tally)))]);
    }
    table.draw(screen);
}

fn suppression_table(screen: &mut Screen, leaks: &Leaks) {
    if leaks.suppressed.is_empty() {
        return;
    }
    screen.line(BOLD, "Suppressed:");
    let columns = [
        (Column::Figure, "BYTES"),
        (Column::Figure, "BLOCKS"),
        (Column::Text, "PATTERN"),
        (Column::Text, ""),
    ];
    let mut table = Table::new(&columns);
    for (suppression, tally) in &leaks.suppressed {
        let style = if tally.is_empty() { DIM } else { PLAIN };
        let file = suppression.file.file_name().unwrap_or_default().display();
        table.row([
            (style, format_bytes(tally.bytes)),
            (style, format_count(tally.blocks)),
            (style, suppression.pattern.clone()),
            (PLACE, format!("{file}:{}", suppression.line)),
        ]);
    }
    table.draw(screen);
}
