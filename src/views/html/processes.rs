//! The processes that the page can pick, and the options with which a command picks the same.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::filters::process_words;
use super::frames::plain;
use super::headlines::{Headline, MemoryUsage};
use super::history::{History, ProcessHistory};
use crate::format::Time;
use crate::profile::{Facet, Fate, NamePattern, ProcessImage, Selection};
use crate::query::Answer;

/// A program that ran in a process. One that calls exec is followed by another with the same pid.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageProcess {
    pid: u32,
    name: String,
    command: String,
    most_resident: u64,
    /// Whether another process ran on after this one.
    ended_early: bool,
    #[serde(flatten)]
    history: ProcessHistory,
    headlines: Vec<Headline>,
    /// The options that choose it.
    pub options: Vec<String>,
    /// Whether those options choose no other process.
    is_alone: bool,
    /// The index of its own findings on the page, if there was room for them.
    pub findings: Option<usize>,
    /// The index of its own changes on the page, if there was room for them.
    pub changes: Option<usize>,
    #[serde(skip)]
    pub selection: Selection,
    /// `None` if `--comm` cannot spell its name.
    #[serde(skip)]
    pub name_pattern: Option<NamePattern>,
    /// Its share of all lost bytes or of the peak, whichever is larger. The heaviest processes get their own findings.
    #[serde(skip)]
    pub weight: f64,
}

/// Describes each process of an answer, which must be split in detail and still have its leftovers.
pub fn describe(answer: &Answer, history: &History) -> Vec<PageProcess> {
    let images = &answer.profile.images;
    let mut buckets = vec![Vec::new(); images.len()];
    for &bucket in answer.buckets() {
        buckets[image_of(answer, bucket)].push(bucket);
    }
    let lost = lost_bytes_by_image(answer);
    let all_lost: f64 = lost.iter().sum();
    let mut by_pid = FxHashMap::<u32, Vec<&ProcessImage>>::default();
    for image in images {
        by_pid.entry(image.process.pid).or_default().push(image);
    }

    let end_of = |image: &ProcessImage| image.ended.unwrap_or(Time(u64::MAX));
    let last_end = images.iter().map(end_of).max().unwrap_or_default();

    let mut processes = Vec::new();
    for (number, (image, history)) in images.iter().zip(history.processes(images)).enumerate() {
        let figures = answer.sums(&buckets[number]);
        let usage = MemoryUsage {
            figures: &figures,
            peak_time: Some(image.peak_time()),
            most_resident: image.most_resident as f64,
        };
        let same_pid = &by_pid[&image.process.pid];
        let name_pattern = NamePattern::literal(&image.process.comm);
        let mut selection = Selection { pids: vec![image.process.pid], ..answer.question.selection.clone() };
        if same_pid.len() > 1
            && let Some(pattern) = &name_pattern
        {
            selection.comms = vec![pattern.clone()];
        }
        let share_of_peak = figures.peak.bytes / answer.totals.peak.bytes.max(1.0);
        processes.push(PageProcess {
            pid: image.process.pid,
            name: plain(&image.process.comm),
            command: plain(&image.title.clone().unwrap_or_else(|| image.command_line())),
            most_resident: image.most_resident,
            ended_early: end_of(image) < last_end,
            history,
            headlines: Headline::of_usage(answer, &usage),
            options: process_words(&selection),
            is_alone: same_pid.iter().filter(|other| selection.keeps_process(&other.process)).count() == 1,
            findings: None,
            changes: None,
            selection,
            name_pattern,
            weight: share_of_peak.max(lost[number] / all_lost.max(1.0)),
        });
    }
    processes
}

fn lost_bytes_by_image(answer: &Answer) -> Vec<f64> {
    let mut lost = vec![0.0; answer.profile.images.len()];
    for ((bucket, fate, _), tally) in &answer.profile.ledger.leftovers {
        if matches!(fate, Fate::Lost { .. } | Fate::Indirect { .. }) {
            lost[image_of(answer, *bucket)] += tally.unpack().bytes;
        }
    }
    lost
}

fn image_of(answer: &Answer, bucket: u32) -> usize {
    let Facet::Detailed { image, .. } = answer.profile.ledger.buckets[bucket as usize].facet else {
        unreachable!("the page's replay is split in detail");
    };
    image as usize
}
