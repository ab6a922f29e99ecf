//! What scans found in some processes: their leaks, holders and resident memory.
//!
//! These cannot be summed in the browser, so the page holds them for all processes together and again for each.

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;

use super::headlines::Headline;
use crate::format::Heap;
use crate::profile::{Inputs, Selection};
use crate::query::advice::view_after_scan;
use crate::query::leaks::Leaks;
use crate::query::{By, Grouping, Limits, Metric, Names, Question};
use crate::views::screen::defuse;
use crate::views::{holders, leaks, progress, resident};

const MAX_SITES: usize = 200;
const MAX_HOLDERS: usize = 500;
/// The depth that `memrec leaks` has by default. The page shows the same rows.
const LEAK_STACK_DEPTH: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PageFindings {
    /// The card on leaks.
    verdict: Headline,
    /// How many of the processes have a scan.
    scanned: usize,
    /// Why there is no scan and how to get one, if none of the processes has a scan.
    why_no_scan: Option<String>,
    /// The view that is likeliest to answer, where there are only scans.
    first_view: &'static str,
    leaks: Finding,
    holders: Finding,
    resident: Finding,
}

/// What another view's `--json` prints, or why it prints nothing.
#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Finding {
    Available { document: Value, most_rows: usize },
    Unavailable { unavailable: String },
}

impl Finding {
    fn new(document: Result<Value>, question: &Question) -> Self {
        match document {
            Ok(document) => Self::Available { document, most_rows: question.limits.top.unwrap_or(0) },
            Err(error) => Self::Unavailable { unavailable: format!("{error:#}") },
        }
    }
}

impl PageFindings {
    /// Replays the inputs once. Each view's usual number of rows is divided by `parts`. It also returns `names`, with
    /// all that was looked up and with the types that the scans have found.
    pub fn new(question: &Question, inputs: &Inputs, names: Names, parts: usize) -> Result<(Self, Names)> {
        let ask = |metric, by, depth, rows: usize| Question {
            selection: Selection { heap: Heap::Malloc, ..question.selection.clone() },
            metric,
            by,
            grouping: Grouping::new(by, depth, false),
            limits: Limits { top: Some(rows.div_ceil(parts)), percent: 0.0 },
            ..question.clone()
        };
        let depth = question.grouping.depth.filter(|&depth| depth > 0);
        let of_leaks = ask(Metric::Live, By::Stack, depth.or(Some(LEAK_STACK_DEPTH)), MAX_SITES);
        let of_holders = ask(Metric::Peak, By::Holder, None, MAX_HOLDERS);
        let of_resident = ask(Metric::Peak, By::Site, None, MAX_SITES);

        let mut answer = of_leaks.answer_with(inputs, names, &mut progress::meter(inputs.length()))?;
        answer.learn_types_from_scans();
        let left = Leaks::find(&mut answer, &[]);
        let verdict = Headline::of_leaks(&answer, &left);
        let first_view = view_after_scan(
            answer.totals.peak.bytes,
            left.verdicts(&answer).lost,
            answer.profile.facts.peak_resident.anonymous,
        );
        let leaks = Finding::new(leaks::document(&mut answer, &left), &of_leaks);
        answer.ask_instead(&of_holders);
        let holders = Finding::new(holders::document(&mut answer), &of_holders);
        answer.ask_instead(&of_resident);
        let resident = Finding::new(resident::document(&mut answer), &of_resident);
        let scanned = answer.profile.images.iter().filter(|image| image.scan.is_some()).count();
        let why_no_scan = if scanned > 0 {
            None
        } else {
            answer.seen().why_largest_has_no_scan().as_deref().map(defuse).map(String::from)
        };
        Ok((Self { verdict, scanned, why_no_scan, first_view, leaks, holders, resident }, answer.names))
    }
}
