//! Where a process's resident memory is, and what would make it less.

mod document;
mod parts;

use std::cmp::Reverse;

use anyhow::Result;

pub use self::document::document;
use super::screen::{BOLD, DIM, PLACE, PLAIN, Screen};
use super::table::{Column, Table};
use super::{json, progress, wording};
use crate::format::{AllocatorUse, Residence};
use crate::query::advice::{NOTABLE_RESIDENT_BYTES, NOTABLE_RESIDENT_SHARE};
use crate::query::resident::{Account, PinningSite, Unjoined, allocator_name};
use crate::query::{Answer, Question};
use crate::units::{format_bytes, format_count};

const USUAL_SITES: usize = 5;
const USUAL_CLASSES: usize = 5;
const MOST_PROCESSES: usize = 5;

/// Huge pages and size classes are shown only if they explain this share of the whole.
const LEAST_SHARE: f64 = 0.02;

/// The places in the program that keep memory resident.
struct Causes {
    sites: Vec<PinningSite>,
    unjoined: Unjoined,
}

impl Causes {
    fn find(answer: &mut Answer) -> Self {
        Self { sites: answer.pinning_sites(), unjoined: answer.unjoined_threads() }
    }
}

pub fn print(question: &Question, as_json: bool) -> Result<()> {
    let mut answer = progress::answer(question)?;
    if as_json {
        return json::print(&document(&mut answer)?);
    }
    let causes = Causes::find(&mut answer);
    let mut screen = Screen::stdout();
    match answer.resident_account() {
        Some(account) => draw_account(&mut screen, &answer, &account, &causes),
        None => draw_polled(&mut screen, &answer),
    }
    wording::footnotes(&mut screen, &answer.faults(), &notes(&answer));
    screen.show()
}

fn size(bytes: u64) -> String {
    format_bytes(bytes as f64)
}

fn draw_account(screen: &mut Screen, answer: &Answer, account: &Account, causes: &Causes) {
    let sum = &account.sum;
    let total = sum.total();
    let subject = match account.processes[..] {
        [(_, report)] => format!("Resident at {}: ", wording::time(report.scan.time)),
        _ => format!("Resident in {} processes, each at its largest scan: ", account.processes.len()),
    };
    let share = wording::percent(sum.blocks() as f64, total as f64);
    // The blocks' share is known only if nearly all of the allocators' memory could be split into its parts.
    let blocks = if sum.of_allocators(|copy| copy.unsplit) <= total / 100 {
        format!(", of which the program's blocks are {share}")
    } else {
        String::new()
    };
    screen.sentence(BOLD, &subject, &format!("{}{blocks}", size(total)));

    draw_parts(screen, sum);
    draw_huge_pages(screen, sum);
    let has_classes = draw_classes(screen, sum);
    // Without samples, the sites would say no more than the classes have.
    if !has_classes || causes.sites.iter().any(|site| !site.frames.is_empty()) {
        draw_sites(screen, answer, &causes.sites, total);
    }
    if account.processes.len() > 1 {
        draw_processes(screen, account);
    }
    let advice = advice_for(answer, sum, causes);
    if !advice.is_empty() {
        screen.end_line();
    }
    for sentence in advice.iter() {
        screen.sentence(BOLD, "try: ", sentence);
    }
}

fn draw_parts(screen: &mut Screen, sum: &Residence) {
    let total = sum.total() as f64;
    let mut table = Table::new(&[(Column::Figure, ""), (Column::Figure, ""), (Column::Text, "")]);
    let mut parts = parts::all(sum);
    parts.sort_by_key(|&(bytes, _)| Reverse(bytes));
    for (bytes, what) in parts.into_iter().filter(|&(bytes, _)| bytes > 0) {
        let style = if bytes as f64 >= total * NOTABLE_RESIDENT_SHARE { BOLD } else { PLAIN };
        table.row([(style, size(bytes)), (DIM, wording::percent(bytes as f64, total)), (PLAIN, what)]);
    }
    table.draw(screen);
}

fn advice_for(answer: &Answer, sum: &Residence, causes: &Causes) -> Vec<String> {
    answer.advice().on_resident(sum, causes.sites.first(), &causes.unjoined)
}

fn draw_huge_pages(screen: &mut Screen, sum: &Residence) {
    let explains = |bytes: u64| bytes as f64 >= sum.total() as f64 * LEAST_SHARE;
    let unused = if explains(sum.blank_in_huge_pages) {
        format!("about {} of them is blank and in no block", size(sum.blank_in_huge_pages))
    } else if explains(sum.huge_pages.min(sum.of_allocators(|copy| copy.unsplit))) {
        "each is resident whole once any of it is used".into()
    } else {
        return;
    };
    screen.end_line();
    screen.sentence(
        BOLD,
        "Transparent huge pages ",
        &format!("hold {} of that, and {unused}", size(sum.huge_pages)),
    );
}

/// Draws the size classes that have much free memory, and returns whether there are any.
fn draw_classes(screen: &mut Screen, sum: &Residence) -> bool {
    let all = sum.allocators.iter().flat_map(|copy| copy.classes.iter().map(move |class| (copy, class)));
    let mut classes =
        Vec::from_iter(all.filter(|(_, class)| class.free as f64 >= sum.total() as f64 * LEAST_SHARE));
    if classes.is_empty() {
        return false;
    }
    classes.sort_by_key(|(_, class)| Reverse(class.free));
    screen.end_line();
    screen.line(BOLD, "Free memory between blocks, which only blocks of the same size can reuse:");
    let figures = ["FREE", "SIZE CLASS", "BLOCKS", "FULL"].map(|title| (Column::Figure, title));
    let mut table = Table::new(&[&figures[..], &[(Column::Aside, "")]].concat());
    let has_several = classes.iter().any(|(copy, _)| *copy != classes[0].0);
    for (copy, class) in classes.into_iter().take(USUAL_CLASSES) {
        let used = class.blocks as f64 * class.block_bytes as f64;
        table.row([
            (BOLD, size(class.free)),
            (PLAIN, size(class.block_bytes)),
            (PLAIN, format_count(class.blocks as f64)),
            (PLAIN, wording::percent(used, used + class.free as f64)),
            (DIM, if has_several { allocator_name(sum, copy) } else { String::new() }),
        ]);
    }
    table.draw(screen);
    true
}

/// A site's name and its place.
fn site_name(answer: &Answer, site: &PinningSite) -> (String, String) {
    match site.frames.first() {
        Some(&frame) => answer.question.grouping.grain.parts(&answer.names[frame]),
        None => ("blocks that were not sampled".into(), String::new()),
    }
}

fn draw_sites(screen: &mut Screen, answer: &Answer, sites: &[PinningSite], total: u64) {
    // A site that pins under a hundredth of the whole explains nothing, unless it is asked for.
    let least = if answer.question.limits.top.is_some() { 0 } else { total / 100 };
    let pinned = sites.iter().map(|site| site.pinned).take_while(|&pinned| pinned >= least);
    let shown = answer.question.limits.count(pinned.map(|bytes| bytes as f64), total as f64, USUAL_SITES);
    if shown == 0 {
        return;
    }
    screen.end_line();
    screen.line(BOLD, "Free memory that is pinned, by blocks on mostly empty pages:");
    let mut table = Table::new(&[
        (Column::Figure, "PINNED"),
        (Column::Figure, "BLOCKS"),
        (Column::Figure, "THEIR BYTES"),
        (Column::Text, "SITE"),
        (Column::Text, ""),
        (Column::Aside, ""),
    ]);
    for site in &sites[..shown] {
        let (name, place) = site_name(answer, site);
        let inferred = if site.is_inferred { "inferred from samples" } else { "" };
        let blocks = format_count(site.count.blocks as f64);
        let bytes = size(site.count.bytes);
        table.row([
            (BOLD, size(site.pinned)),
            (PLAIN, blocks),
            (PLAIN, bytes),
            (PLAIN, name),
            (PLACE, place),
            (DIM, inferred.into()),
        ]);
        for &caller in site.frames.iter().skip(1) {
            let (name, place) = answer.question.grouping.grain.parts(&answer.names[caller]);
            let blank = || (PLAIN, String::new());
            table.row([blank(), blank(), blank(), (DIM, format!("← {name}")), (PLACE, place), blank()]);
        }
    }
    table.draw(screen);
}

fn draw_processes(screen: &mut Screen, account: &Account) {
    let figures = ["RESIDENT", "BLOCKS", "FREE", "PID"].map(|title| (Column::Figure, title));
    let mut table = Table::new(&[&figures[..], &[(Column::Text, "PROCESS")]].concat());
    for (image, report) in account.processes.iter().take(MOST_PROCESSES) {
        let residence = &report.findings.residence;
        let name = image.title.as_ref().unwrap_or(&image.process.comm);
        let [total, blocks, free] =
            [residence.total(), residence.blocks(), residence.of_allocators(AllocatorUse::free)]
                .map(|bytes| (PLAIN, size(bytes)));
        table.row([total, blocks, free, (PLAIN, image.process.pid.to_string()), (PLAIN, name.clone())]);
    }
    screen.end_line();
    table.draw(screen);
}

/// A rough account for a recording without a scan, from the most that was resident and the peak of the heap.
fn polled(answer: &Answer) -> Residence {
    let facts = &answer.profile.facts;
    let anonymous = facts.peak_resident.anonymous as u64;
    let blocks = (answer.totals.peak.bytes as u64).min(anonymous);
    Residence {
        allocators: vec![AllocatorUse { blocks, ..AllocatorUse::default() }],
        other: anonymous - blocks,
        files: facts.peak_resident.file as u64,
        ..Residence::default()
    }
}

fn draw_polled(screen: &mut Screen, answer: &Answer) {
    let sum = polled(answer);
    screen.sentence(BOLD, "Resident at most: ", &size(sum.total()));
    let mut table = Table::new(&[(Column::Figure, ""), (Column::Figure, ""), (Column::Text, "")]);
    for (bytes, what) in [
        (sum.blocks(), "the program's blocks at their peak"),
        (sum.other, "other anonymous memory: what malloc keeps, stacks, mappings and globals"),
        (sum.files, "code and mapped files, which the kernel can drop"),
    ] {
        let share = wording::percent(bytes as f64, sum.total() as f64);
        table.row([(PLAIN, size(bytes)), (DIM, share), (PLAIN, what.into())]);
    }
    table.draw(screen);
}

fn notes(answer: &Answer) -> Vec<String> {
    let Some(account) = answer.resident_account() else {
        let why = answer.seen().why_largest_has_no_scan();
        return Vec::from_iter(why.map(|why| format!("only a scan can tell more, and {why}")));
    };
    let mut notes = Vec::from_iter(answer.resident_from_core());
    let (largest, report) = account.processes[0];
    let anonymous = report.findings.residence.total().saturating_sub(report.findings.residence.files);
    let notably_more = anonymous.saturating_add(NOTABLE_RESIDENT_BYTES).max(anonymous / 2 * 3);
    if largest.most_resident > notably_more {
        notes.push(format!(
            "at another time it had {} of anonymous memory; to see that, {}",
            size(largest.most_resident),
            answer.advice().way_to_peak()
        ));
    }
    if account.processes.len() > 1 {
        notes.push("a page that several processes share counts in each; --pid picks one".into());
    }
    let unscanned = answer.seen().processes().count().saturating_sub(account.processes.len());
    if unscanned > 0 {
        let processes = wording::counted(unscanned as f64, "process has", "processes have");
        notes.push(format!("{processes} no scan, and left out"));
    }
    notes
}
