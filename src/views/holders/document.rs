//! `holders --json`.

use anyhow::Result;
use serde::Serialize;

use super::{notes, rows};
use crate::format::Count;
use crate::profile::{ScanReport, Tally};
use crate::query::holders::{Holders, RowId, Tree, main_grower};
use crate::query::{Answer, Metric};
use crate::views::json::{self, Amount, Head};

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    metric: Metric,
    /// When the latest of the scans was made, and for growth the earliest.
    scan_time: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    earlier_scan_time: Option<f64>,
    held: Amount,
    /// The share of `held` on whose paths every step is vouched for by a type.
    certain_share: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    grew_most: Option<Vec<String>>,
    rows: Vec<JsonRow<'a>>,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    path: Vec<String>,
    #[serde(rename = "type")]
    type_name: Option<&'a str>,
    certain: bool,
    retained: Amount,
    own: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    length: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    unused_bytes: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    growth: Option<Amount>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    linked_by: Vec<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    shared_by: Vec<Vec<String>>,
    stack: json::Stack<'a>,
}

/// The difference of two counts. It has no error, since a scan counts every block.
fn change(now: Count, before: Count) -> Amount {
    let mut tally = Tally::default();
    tally.bytes = now.bytes as f64 - before.bytes as f64;
    tally.blocks = now.blocks as f64 - before.blocks as f64;
    Amount::new(&tally, 0)
}

fn amount(count: Count) -> Amount {
    change(count, Count::default())
}

pub fn build(answer: &mut Answer, holders: &Holders) -> Result<serde_json::Value> {
    let tree = &holders.tree;
    let rows = rows(answer, holders);
    let mut frames_of = |row: &RowId| {
        let stack = tree[*row].main_stack();
        stack.map(|stack| answer.names.fold(&answer.profile.stacks, stack, 0).frames).unwrap_or_default()
    };
    let stacks: Vec<_> = rows.iter().map(&mut frames_of).collect();
    let notes = notes(answer, holders);
    let rows = rows.iter().zip(&stacks).map(|(&id, frames)| {
        let row = &tree[id];
        JsonRow {
            path: tree.path(id),
            type_name: row.type_name(),
            certain: !tree.is_guess(id),
            length: row.length(),
            unused_bytes: (row.unused_bytes > 0).then_some(row.unused_bytes),
            retained: amount(row.now.retained),
            own: amount(row.now.own),
            growth: holders.is_growth().then(|| change(row.now.retained, row.before.retained)),
            linked_by: row.links.iter().map(|link| &**link).collect(),
            shared_by: row.sharers.iter().map(|&sharer| tree.real_path(sharer)).collect(),
            stack: json::Stack(&answer.names, frames),
        }
    });
    let grew_most = if holders.is_growth() { main_grower(tree) } else { None };
    let time = |report: &std::rc::Rc<ScanReport>| report.scan.time;
    Ok(serde_json::to_value(Document {
        head: Head::new(answer, notes),
        metric: answer.metric,
        scan_time: holders.scans.iter().map(time).max().map(|time| time.seconds()),
        earlier_scan_time: holders.earlier_scans.iter().map(time).min().map(|time| time.seconds()),
        held: amount(tree[Tree::TOP].now.retained),
        certain_share: holders.certain_bytes() as f64 / tree[Tree::TOP].now.retained.bytes.max(1) as f64,
        grew_most: grew_most.map(|row| tree.path(row)),
        rows: rows.collect(),
    })?)
}
