//! The raw events, streamed as text or as JSON lines.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::screen::defuse;
use super::{json, wording};
use crate::format::StackId;
use crate::profile::Inputs;
use crate::query::events::{EventLine, ListedEvent};
use crate::query::{Answer, Question};

/// The cache of named stacks is emptied when it has this many.
const MOST_PATHS: usize = 1 << 14;

#[derive(Serialize)]
struct JsonLine<'a> {
    time: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pid: Option<u32>,
    #[serde(flatten)]
    event: &'a ListedEvent,
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<json::Stack<'a>>,
}

pub fn print(question: &Question, json: bool) -> Result<()> {
    let inputs = Inputs::open(&question.inputs)?;
    let mut names = question.names();
    let mut out = BufWriter::new(io::stdout().lock());
    let mut paths = FxHashMap::<StackId, _>::default();
    let mut has_listed_block = false;
    let grain = question.grouping.grain;
    let depth = question.grouping.depth.unwrap_or(1);
    let profile = question.list(&inputs, &mut names, |names, stacks, entry| {
        if paths.len() > MOST_PATHS {
            paths.clear();
        }
        let path = match &entry.event {
            ListedEvent::Alloc(block) | ListedEvent::Carried(block) => {
                let name_stack = || {
                    let frames = names.fold(stacks, block.stack, depth).frames;
                    let labels: Vec<_> = frames.iter().map(|&frame| grain.label(&names[frame])).collect();
                    (frames, labels.join(" ← "))
                };
                Some(&*paths.entry(block.stack).or_insert_with(name_stack))
            }
            _ => None,
        };
        has_listed_block |= path.is_some();
        if json {
            let stack = path.map(|(frames, _)| json::Stack(names, frames));
            let line = JsonLine { time: entry.time.seconds(), pid: entry.pid, event: &entry.event, stack };
            serde_json::to_writer(&mut out, &line).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            write_text(&mut out, &entry, path.map_or("", |(_, text)| text))?;
        }
        Ok(())
    })?;
    out.flush()?;
    let mut notes = names.symbolizer.warnings();
    if !has_listed_block {
        notes.push("no allocation is listed; `memrec report` with the same filters says why".into());
    }
    wording::footnotes_aside(&Answer::new(question, profile, names).faults(), &notes)
}

fn write_text(out: &mut impl Write, entry: &EventLine, path: &str) -> io::Result<()> {
    let (event, details) = match &entry.event {
        ListedEvent::Alloc(block) | ListedEvent::Carried(block) => {
            let weight = if block.weight == 1.0 { String::new() } else { format!(" ×{:.2}", block.weight) };
            let event = if let ListedEvent::Alloc(_) = entry.event { "alloc" } else { "carried" };
            (event, format!("#{} {} B{weight} tid {}  {path}", block.block, block.size, block.tid))
        }
        ListedEvent::Free { block, size } => ("free", format!("#{block} {size} B")),
        ListedEvent::Shrink { block, size } => ("shrink", format!("#{block} {size} B")),
        ListedEvent::Process { command } => ("process", command.join(" ")),
        ListedEvent::ProcessEnd => ("end", "exit or exec".into()),
        ListedEvent::Title { title } => ("title", title.clone()),
        ListedEvent::Thread { tid, name } => ("thread", format!("{tid} {name}")),
        ListedEvent::Settings { sampling, profile, interval } => {
            let state = if *sampling { "sampling" } else { "stopped" };
            ("settings", format!("{state}, profile {profile}, interval {interval} B"))
        }
        ListedEvent::Resident { anonymous, file } => {
            ("resident", format!("{anonymous} B anonymous, {file} B of files"))
        }
        ListedEvent::Scan { whole } => ("scan", if *whole { "whole" } else { "partial" }.into()),
        ListedEvent::Verdict { block, state } => ("verdict", format!("#{block} {state}")),
        ListedEvent::Mark { name } => ("mark", name.clone()),
        ListedEvent::Discard { profile } => ("discard", format!("profile {profile}")),
        ListedEvent::Gap { reason } => ("gap", reason.clone()),
    };
    let pid = entry.pid.map_or("-".into(), |pid| pid.to_string());
    writeln!(out, "{:10.4} {pid:>7} {event:<8} {}", entry.time.seconds(), defuse(&details))
}
