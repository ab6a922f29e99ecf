//! The page's table for one kind of memory: a row for each stack, thread and type.

use serde::Serialize;

use super::column::{Estimates, Numbers};
use super::frames::{Frames, plain};
use super::history::History;
use super::levels::{Edges, Levels};
use super::pruning::{Budget, prune};
use super::sources::WantedLines;
use crate::format::Heap;
use crate::profile::{Figures, Interner, detection_limit};
use crate::query::{Answer, Metric};
use crate::units::format_count;
use crate::views::wording;

/// The chart has about as many points as a laptop's screen can tell apart.
const CURVE_POINTS: usize = 512;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeapTable {
    name: &'static str,
    frames: Frames,
    /// The process and the name of each thread.
    threads: Vec<(u32, String)>,
    types: Vec<String>,
    rows: Rows,
    levels: Levels,
    /// The instants between the time bins, in seconds.
    edges: Vec<f64>,
    /// For each edge, the bytes that could have gone unsampled in the bin before it.
    detection_limits: Vec<f64>,
    whole_detection_limits: WholeDetectionLimits,
    peak_time: f64,
    /// When each process had its own peak.
    process_peak_times: Vec<f64>,
    /// For each point, its time in seconds, and the most heap and resident memory up to the next point.
    curve: Vec<[f64; 3]>,
    /// Why the table is empty, or what was left out of it.
    note: Option<String>,
}

/// Each row's place, and its figures for the recording as a whole.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Rows {
    count: usize,
    node: Numbers,
    /// The number of the site's node, minus `node`.
    site_offset: Numbers,
    folded_length: Numbers,
    thread: Numbers,
    block_type: Numbers,
    peak: Estimates,
    /// The row at its own process's peak. This is empty if there is only one process.
    own_peak: Estimates,
    live: Estimates,
    growth: Estimates,
    allocated: Estimates,
    temporary: Estimates,
}

/// The bytes that could have gone unsampled, for the figures of [`Rows`].
#[derive(Serialize)]
struct WholeDetectionLimits {
    live: f64,
    growth: f64,
    others: f64,
}

impl HeapTable {
    pub fn new(
        answer: &mut Answer,
        history: &History,
        budget: Budget,
        wanted_lines: &mut WantedLines,
    ) -> Self {
        let pruned = prune(answer, budget, wanted_lines);
        let answer = &*answer;
        let edges = Edges::of(answer);
        let facts = &answer.profile.facts;
        let images = &answer.profile.images;
        let mut threads = Interner::default();
        let mut types = Interner::default();
        let mut rows = Rows { count: pruned.rows.len(), ..Rows::default() };
        let mut levels = Levels::default();
        for (key, buckets) in &pruned.rows {
            rows.node.push(key.node);
            rows.site_offset.push(f64::from(key.site_node) - f64::from(key.node));
            rows.folded_length.push(key.folded_length);
            rows.thread.push(threads.intern((key.image, key.tid)));
            rows.block_type.push(types.intern(key.block_type));
            let figures = figures_of(answer, buckets);
            rows.peak.push(&figures.peak);
            if images.len() > 1 {
                rows.own_peak.push(&answer.sums(buckets).peak);
            }
            rows.live.push(&figures.live);
            rows.growth.push(&figures.growth());
            rows.allocated.push(&figures.allocated);
            rows.temporary.push(&figures.temporary);
            levels.push(answer, &edges, buckets, &figures);
        }

        let thread_name = |&(image, tid): &(u32, Option<u32>)| {
            let named = |tid| format!("{tid} {}", plain(images[image as usize].thread_name(tid)));
            (image, tid.map_or("[several threads]".into(), named))
        };
        let type_name = |number: &Option<u32>| {
            number.map_or("[untyped]".into(), |number| plain(&answer.names.block_type(number).name))
        };
        let [live, growth, others] = [Metric::Live, Metric::Growth, Metric::Peak]
            .map(|metric| detection_limit(metric.interval(facts)));
        let note = answer.emptiness().or_else(|| pruning_note(answer, &pruned.shortened));
        Self {
            name: heap_name(answer.question.selection.heap),
            note: note.map(|note| plain(&note)),
            frames: pruned.tree.finish(),
            threads: threads.values().iter().map(thread_name).collect(),
            types: types.values().iter().map(type_name).collect(),
            rows,
            levels,
            detection_limits: history.detection_limits(&edges, facts),
            whole_detection_limits: WholeDetectionLimits { live, growth, others },
            edges: edges.seconds(),
            peak_time: facts.peak_time.seconds(),
            process_peak_times: images.iter().map(|image| image.peak_time().seconds()).collect(),
            curve: curve(answer),
        }
    }
}

/// The name of a kind of memory, as `--heap` takes it.
fn heap_name(heap: Heap) -> &'static str {
    match heap {
        Heap::Malloc => "malloc",
        Heap::AnonymousMap => "mmap",
        Heap::FileMap => "file",
        Heap::Pool => "pool",
    }
}

/// The figures of some buckets, in which the peak is that of the whole process tree.
fn figures_of(answer: &Answer, buckets: &[u32]) -> Figures {
    let mut figures = Figures::default();
    for &bucket in buckets.iter() {
        answer.profile.ledger.add_to(&mut figures, bucket);
    }
    figures
}

/// Says how much is in the `shortened` buckets, which have lost their callers.
fn pruning_note(answer: &Answer, shortened: &[u32]) -> Option<String> {
    if shortened.is_empty() {
        return None;
    }
    let rest = figures_of(answer, shortened);
    let totals = &answer.totals;
    Some(format!(
        "To keep the page small, the {} smallest of {} stacks are shown without their callers. They hold {} \
         of the peak and {} of the bytes allocated, and count in every total.",
        format_count(shortened.len() as f64),
        format_count(answer.buckets().len() as f64),
        wording::percent(rest.peak.bytes, totals.peak.bytes.max(1.0)),
        wording::percent(rest.allocated.bytes, totals.allocated.bytes.max(1.0)),
    ))
}

/// The points of the chart. The replay's curve is of the whole heap, so where filters choose only a part of the
/// heap, its height is left at 0.
fn curve(answer: &Answer) -> Vec<[f64; 3]> {
    let curve = &answer.profile.curve;
    let question = answer.question;
    let is_whole = answer.buckets().len() == answer.profile.ledger.buckets.len()
        && question.selection.tids.is_empty()
        && question.selection.profiles.is_empty();
    let points = curve.points(curve.resolution());
    let step = points.len().div_ceil(CURVE_POINTS).max(1);
    let merged = points.chunks(step).enumerate().map(|(index, points)| {
        let heap = points.iter().map(|point| point.total).fold(0.0, f64::max);
        let resident = points.iter().map(|point| point.resident).fold(0.0, f64::max);
        [curve.time_of(index * step).seconds(), if is_whole { heap.round() } else { 0.0 }, resident]
    });
    merged.collect()
}
