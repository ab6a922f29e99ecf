//! The screen of `memrec leaks`.

use anyhow::Result;

use super::{LOST, leave_owned_to_owners, limited, notes};
use crate::profile::{Facet, Split, Tally};
use crate::query::leaks::{Detail, Leak, LeakState, Leaks};
use crate::query::{Answer, By, Grain, Metric};
use crate::units::{format_bytes, format_count};
use crate::views::screen::{BAD, BOLD, DIM, GOOD, PLACE, PLAIN, Screen};
use crate::views::table::{Column, Table};
use crate::views::wording;

/// So many entries of each state are shown, unless `--top` says otherwise.
const USUAL_ENTRIES: usize = 10;
/// So many roots of reachable blocks are named.
const MOST_ROOTS: usize = 5;

pub fn print(answer: &mut Answer, leaks: &Leaks, mut list: Vec<Leak>, with_sizes: bool) -> Result<()> {
    let mut screen = Screen::stdout();
    draw_headline(&mut screen, answer, leaks, &list);
    if answer.question.by.split() == Split::None {
        leave_owned_to_owners(&mut list);
    } else {
        // By type or size, the owned blocks have rows of their own.
        for leak in &mut list {
            leak.owns = Tally::default();
        }
    }
    let entries = draw_entries(&mut screen, answer, &list, with_sizes);

    let roots = answer.name_holders(&leaks.holders(), Detail::Root);
    let notes = [answer.caveats(), notes::all(answer, leaks, &list)].concat();
    let has_footer = !roots.is_empty() || !notes.is_empty() || !leaks.suppressed.is_empty();
    if entries > 0 && has_footer {
        screen.end_line();
    }
    if !roots.is_empty() {
        screen.sentence(BOLD, "Reachable from: ", &list_roots(&roots));
    }
    draw_suppressions(&mut screen, leaks);
    wording::footnotes(&mut screen, &answer.faults(), &notes);
    screen.show()
}

/// Gives the total of each state, as in `Lost: 200 B in 5 blocks. Still reachable: 71.0 KiB (--all)`.
fn draw_headline(screen: &mut Screen, answer: &Answer, leaks: &Leaks, list: &[Leak]) {
    let figure = |states: &[LeakState]| {
        let first_state = *states.iter().find(|&&state| !leaks.total(&[state]).is_empty())?;
        let tally = leaks.total(states);
        let bytes = Metric::Live.format_measure(answer.measure_left(first_state, &tally));
        if list.iter().any(|leak| states.contains(&leak.state)) {
            Some(format!("{bytes} in {}", wording::blocks(tally.blocks)))
        } else {
            Some(format!("{bytes} (--all)"))
        }
    };
    let has_scan = answer.profile.images.iter().any(|image| image.scan.is_some());
    let name_of_rest = if has_scan { "Otherwise unfreed" } else { "Unfreed at exec" };
    let others = [
        ("Still reachable", figure(&[LeakState::Reachable])),
        ("Unfreed and not scanned", figure(&[LeakState::Unscanned])),
        (name_of_rest, figure(&[LeakState::Replaced, LeakState::Undecided])),
    ];
    let others: Vec<_> =
        others.into_iter().filter_map(|(name, figure)| Some(format!("{name}: {}", figure?))).collect();

    let (style, lost) = match figure(&LOST) {
        Some(lost) => (BAD.bold(), lost),
        None if !has_scan => {
            screen.line(BOLD, &headline_without_scan(answer, &others));
            return;
        }
        None if leaks.doubt(answer).is_some() => (BOLD, "none found, but not all could be checked".into()),
        None if leaks.has_suppressed_any() => (GOOD.bold(), "nothing that is not suppressed".into()),
        None => (GOOD.bold(), "nothing".into()),
    };
    screen.sentence(style, "Lost: ", &[vec![lost], others].concat().join(". "));
}

fn headline_without_scan(answer: &Answer, totals: &[String]) -> String {
    if !totals.is_empty() {
        totals.join(". ")
    } else if answer.seen().has_every_allocation() {
        "Unfreed: nothing".into()
    } else {
        "Unfreed: none of the blocks that were recorded".into()
    }
}

/// Returns how many entries were drawn. Each state has its own limit, so that `--all` shows some of each.
fn draw_entries(screen: &mut Screen, answer: &mut Answer, list: &[Leak], with_sizes: bool) -> usize {
    let mut number = 0;
    for group in list.chunk_by(|a, b| a.state.name() == b.state.name()) {
        let (shown, rest) = limited(answer, group, USUAL_ENTRIES);
        for leak in shown {
            number += 1;
            let total = [&leak.tally, &leak.owns].into_iter().sum();
            let bytes = Metric::Live.format_measure(answer.measure_left(leak.state, &total));
            let style = if LOST.contains(&leak.state) { BAD.bold() } else { BOLD };
            screen.end_line();
            screen.sentence(
                style,
                &format!("#{number:<2} {bytes} {}: ", leak.state.name()),
                &describe(answer, leak),
            );
            draw_origin(screen, answer, leak, with_sizes);
        }
        if !rest.is_empty() {
            let bytes = format_bytes(rest.iter().map(|leak| leak.bytes_with_owned()).sum());
            let count = format_count(rest.len() as f64);
            let state = group[0].state.name();
            screen.end_line();
            screen.line(DIM, &format!("{bytes} {state} in {count} more (--top 0 lists all)"));
        }
    }
    number
}

/// Describes an entry's blocks, as in `100 × struct request (3.9 KiB) and 100 blocks that they own; 100 of 10,000
/// never freed`.
fn describe(answer: &mut Answer, leak: &Leak) -> String {
    let Leak { row, tally, owns, .. } = leak;
    let is_one = tally.blocks == 1.0;
    let what = if matches!(row.facet, Facet::Type(_)) { None } else { answer.what(&leak.members) };
    let mut text = match what {
        Some(what) if is_one => what,
        Some(what) => format!("{} × {what}", format_count(tally.blocks)),
        None if leak.has_no_sample() => {
            format!("{} of up to {}", wording::blocks(tally.blocks), format_bytes(tally.sizes().max as f64))
        }
        None => wording::blocks(tally.blocks),
    };
    if !owns.is_empty() {
        let verb = if is_one { "it owns" } else { "they own" };
        text += &format!(" ({}) and {} that {verb}", format_bytes(tally.bytes), wording::blocks(owns.blocks));
    }
    if leak.has_no_sample() {
        text += if is_one { ", not sampled" } else { ", none of them sampled" };
    }
    if let Some((holder, _)) = answer.name_holders(&leak.holders, Detail::Path).first() {
        text += &format!(", from {holder}");
    }
    let figures = answer.figures_of(row);
    let unfreed = figures.live.blocks;
    let allocated = figures.allocated.blocks;
    if leak.is_inferred() {
        let inferred = format_count(leak.unrecorded.blocks);
        text += &format!("; the stack is inferred for {inferred} that look like its samples");
    } else if allocated > 1.0 && unfreed <= allocated {
        // The site may also have unfreed blocks in other states than this entry's.
        let place = if unfreed == tally.blocks { "" } else { " at this site" };
        text += &format!("; {} of {} never freed{place}", format_count(unfreed), format_count(allocated));
    }
    text
}

/// Draws the lines under an entry's heading: its facet, its cycle and its stack.
fn draw_origin(screen: &mut Screen, answer: &mut Answer, leak: &Leak, with_sizes: bool) {
    let row = leak.row;
    let mut table =
        Table::new(&[(Column::Figure, ""), (Column::Text, ""), (Column::Text, ""), (Column::Aside, "")]);
    let indent = || (PLAIN, "  ".to_string());
    if !leak.has_no_sample()
        && let Some(facet) = answer.facet_label(row.facet)
    {
        table.row([indent(), (PLAIN, facet)]);
    }
    if let Some(cycle) = leak.cycle {
        table.row([indent(), (BOLD, format!("a cycle: {}", answer.name_lost_cycle(cycle).join(" → ")))]);
    }
    if !row.frames.is_empty()
        && let Some(via) = answer.dependency(row)
    {
        table.row([indent(), (DIM, format!("via {via}"))]);
    }
    let grain = answer.question.grouping.grain;
    for (index, &id) in row.frames.iter().enumerate() {
        let frame = answer.names[id].clone();
        let (name, place) = grain.parts(&frame);
        let shows_source = index == 0 && grain == Grain::Line;
        let source = if shows_source { answer.names.symbolizer.source_line(&frame) } else { None };
        table.row([indent(), (PLAIN, name), (PLACE, place), (DIM, source.unwrap_or_default())]);
    }
    if answer.question.by == By::Stack && answer.has_further_callers(row) {
        table.row([indent(), (DIM, "… (--depth 0)".into())]);
    }
    if with_sizes {
        table.row([indent(), (DIM, format!("sizes: {}", wording::sizes(&leak.tally)))]);
    }
    table.draw(screen);
}

/// Lists the largest roots, each with the bytes that it holds.
fn list_roots(roots: &[(String, f64)]) -> String {
    let named = roots.iter().take(MOST_ROOTS);
    let mut parts: Vec<_> = named.map(|(name, bytes)| format!("{name} {}", format_bytes(*bytes))).collect();
    if roots.len() > MOST_ROOTS {
        parts.push(format!("and {} more", roots.len() - MOST_ROOTS));
    }
    parts.join(", ")
}

fn draw_suppressions(screen: &mut Screen, leaks: &Leaks) {
    if leaks.suppressed.is_empty() {
        return;
    }
    screen.line(BOLD, "Suppressed:");
    let mut table = Table::new(&[
        (Column::Figure, "BYTES"),
        (Column::Figure, "BLOCKS"),
        (Column::Text, "PATTERN"),
        (Column::Text, ""),
    ]);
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
