//! `report --json`.

use anyhow::Result;
use serde::Serialize;

use super::{notes, within_limits};
use crate::profile::Sizes;
use crate::query::{Answer, By, Metric, Order, RowScope};
use crate::views::json::{self, Amounts, Details, Head, Number};

#[derive(Serialize)]
struct Document<Rows> {
    #[serde(flatten)]
    head: Head,
    metric: Metric,
    by: By,
    rows: Rows,
}

#[derive(Serialize)]
struct JsonRow<'a> {
    key: String,
    #[serde(flatten)]
    details: Details<'a>,
    #[serde(flatten)]
    amounts: Amounts,
    sizes: Sizes,
    #[serde(skip_serializing_if = "Option::is_none")]
    chains: Option<JsonChains>,
    stack: json::Stack<'a>,
}

/// Buffers that were grown step by step.
#[derive(Serialize)]
struct JsonChains {
    count: u64,
    steps: u64,
    outgrown_bytes: Number,
}

pub fn print(answer: &mut Answer, order: Order) -> Result<()> {
    let mut rows = answer.rows(RowScope::Recorded);
    let Answer { question, metric, .. } = *answer;
    let notes = notes(answer, &rows);
    answer.reorder(&mut rows, order);
    let shown = within_limits(answer, &rows, order, 0);
    let head = Head::new(answer, notes);
    let answer = &*answer;
    let rows = rows[..shown].iter().map(|row| {
        let figures = answer.figures_of(row);
        JsonRow {
            key: answer.key(row, question.grouping.grain),
            details: Details::new(answer, row.facet),
            amounts: Amounts::new(&figures, answer),
            sizes: metric.blocks(&figures).sizes(),
            chains: answer.chains_of(row).map(|chains| JsonChains {
                count: chains.count(),
                steps: chains.steps,
                outgrown_bytes: Number(chains.outgrown_bytes),
            }),
            stack: json::Stack(&answer.names, &row.frames),
        }
    });
    json::print(&Document { head, metric, by: question.by, rows: json::Streamed(rows) })
}
