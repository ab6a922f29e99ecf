//! What `top` looks like.

use std::cmp::Reverse;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Paragraph, Row, Table};

use super::{Mode, Sort, Top};
use crate::format::Ending;
use crate::query::{Grain, Metric};
use crate::units::{format_bytes, format_count};
use crate::views::screen::{defuse, shorten};
use crate::views::wording;

const MOST_ROWS: usize = 1000;
const MOST_STACKS: usize = 30;
const STACK_DEPTH: usize = 16;
/// The widths of the columns for live bytes, blocks, bytes a second and calls a second.
const FIGURE_WIDTHS: [u16; 4] = [10, 11, 11, 10];

/// A piece of text, defused.
fn span(text: &str) -> Span<'static> {
    Span::raw(defuse(text).into_owned())
}

impl Top<'_> {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let rows = [Constraint::Length(4), Constraint::Fill(1), Constraint::Length(2)];
        let [head, body, foot] = Layout::vertical(rows).areas(frame.area());
        frame.render_widget(Paragraph::new(self.head(head.width.into())), head);
        match self.mode {
            Mode::Stacks { .. } => self.draw_stacks(frame, body),
            _ => self.draw_table(frame, body),
        }
        frame.render_widget(Paragraph::new(vec![self.status(), self.keys()]), foot);
    }

    /// The lines above the table: the command, the totals and a sparkline of the heap.
    fn head(&self, width: usize) -> Vec<Line<'static>> {
        let answer = &self.answer;
        let facts = &self.answer.profile.facts;
        let state = match (facts.endings.first(), facts.sampling) {
            (None, _) => "finished".into(),
            (Some((_, Ending::Growing)), Some(profile)) => format!("sampling profile {profile}"),
            (Some((_, Ending::Growing)), None) => "stopped".into(),
            _ => "cut short".into(),
        };
        let state =
            format!("  {}, {state}; {}", wording::time(facts.end), wording::precision(facts.intervals.live));
        let command = facts.header.command.join(" ");
        let figure =
            |metric: Metric| span(&metric.format_measure(metric.measure(&answer.totals, facts))).bold();
        let curve = &answer.profile.curve;
        let resident = answer.profile.curve.level().resident;
        let resident =
            if resident > 0.0 { format!("   resident {}", format_bytes(resident)) } else { String::new() };
        let heap = Vec::from_iter(curve.points(width).iter().map(|point| point.total));
        vec![
            Line::from(vec![
                span(&shorten(&command, width.saturating_sub(state.len()).max(10))).bold(),
                span(&state),
            ]),
            Line::from(vec![
                span("live "),
                figure(Metric::Live),
                span(&format!(" in {}   peak ", wording::blocks(answer.totals.live.blocks))),
                figure(Metric::Peak),
                span(&resident),
            ]),
            Line::from(wording::sparkline(&heap)).cyan(),
        ]
    }

    fn draw_table(&mut self, frame: &mut Frame, area: Rect) {
        let answer = &self.answer;
        let error_width = if answer.profile.facts.intervals.live > 0 { 10 } else { 0 };
        let [live, blocks, rate, calls] = FIGURE_WIDTHS;
        let figures = [live, error_width, blocks, rate, calls];
        let room = area.width.saturating_sub(figures.iter().sum::<u16>() + 6);
        let right = |text: String| Line::from(text).right_aligned();
        let rows = self.lines.iter().take(MOST_ROWS).map(|line| {
            let figures = answer.figures_of(&line.row);
            let measure = answer.measure(&figures);
            Row::new([
                right(format_bytes(measure.value)),
                right(Metric::Live.format_error(measure)).dim(),
                right(format_count(figures.live.blocks)),
                right(format_bytes(line.rate.bytes)),
                right(format_count(line.rate.calls)),
                Line::from(format!(" {}", shorten(&defuse(&line.key), room.into()))),
            ])
        });
        let title =
            |name: &str, sort| right(format!("{}{name}", if sort == Some(self.sort) { "▼ " } else { "" }));
        let header = Row::new([
            title("LIVE", Some(Sort::Live)),
            title("ERROR", None),
            title("BLOCKS", None),
            title("BYTES/s", Some(Sort::Rate)),
            title("CALLS/s", Some(Sort::Calls)),
            Line::from(format!(" {}", answer.question.by.noun().0.to_uppercase())),
        ]);
        let widths = figures.map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
        let table =
            Table::new(rows, widths).header(header.bold()).row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut self.table);
    }

    fn draw_stacks(&mut self, frame: &mut Frame, area: Rect) {
        let Mode::Stacks { key, scroll } = &mut self.mode else { return };
        let mut text = vec![Line::from(span(&format!("Stacks of {key}")).bold())];
        let row = self.lines.iter().find(|line| line.key == *key).map(|line| &line.row);
        let mut stacks = row.map(|row| self.answer.stacks_of(row, STACK_DEPTH)).unwrap_or_default();
        if self.sort != Sort::Live {
            stacks.sort_by_cached_key(|stack| Reverse(self.answer.figures_of(stack).allocated.bytes as u64));
        }
        for stack in stacks.iter().take(MOST_STACKS) {
            let figures = self.answer.figures_of(stack);
            let live = &figures.live;
            let allocated = &figures.allocated;
            let figure = Metric::Live.format_measure(self.answer.measure(&figures));
            let rest = format!(
                " live in {}; {} allocated",
                wording::blocks(live.blocks),
                format_bytes(allocated.bytes)
            );
            text.extend([Line::default(), Line::from(vec![span(&figure).bold(), span(&rest)])]);
            text.extend(stack.frames.iter().map(|&id| {
                let (name, place) = Grain::Line.parts(&self.answer.names[id]);
                let room = usize::from(area.width).saturating_sub(place.len() + 4).max(10);
                Line::from(vec![span(&format!("  {}  ", shorten(&name, room))), span(&place).cyan()])
            }));
        }
        *scroll = (*scroll).min((text.len() as u16).saturating_sub(area.height));
        frame.render_widget(Paragraph::new(text).scroll((*scroll, 0)), area);
    }

    /// The line under the table: a prompt, the recorder's reply, or else a warning.
    fn status(&self) -> Line<'static> {
        let fault = self.answer.seen().lost_events().into_iter().next();
        Line::from(match (&self.mode, &self.message) {
            (Mode::NamingMark(name), _) => span(&format!("Name this instant: {name}▏")).bold(),
            (Mode::ConfirmingDiscard, _) => span("Throw away the latest profile?").bold(),
            (_, Err(error)) => span(&format!("{error:#}")).red(),
            (_, Ok(reply)) if !reply.is_empty() => span(reply).green(),
            _ => span(&fault.or_else(|| self.answer.emptiness()).unwrap_or_default()).yellow(),
        })
    }

    /// The last line, which lists the keys.
    fn keys(&self) -> Line<'static> {
        let keys: &[_] = match self.mode {
            Mode::Table => &[
                ("Enter", "stacks"),
                ("l/r/c", "sort"),
                ("s", "start"),
                ("x", "stop"),
                ("d", "discard"),
                ("m", "mark"),
                ("q", "quit"),
            ],
            Mode::Stacks { .. } => &[("↑↓", "scroll"), ("Esc", "back"), ("q", "quit")],
            Mode::NamingMark(_) => &[("Enter", "mark"), ("Esc", "cancel")],
            Mode::ConfirmingDiscard => &[("y", "discard"), ("n", "keep")],
        };
        keys.iter().flat_map(|(key, action)| [key.bold(), format!(" {action}   ").dim()]).collect()
    }
}
