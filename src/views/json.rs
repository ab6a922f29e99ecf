//! The parts of the JSON that views share. Scripts depend on these names.

use anyhow::Result;
use serde::{Serialize, Serializer};

use super::screen::to_stdout;
use crate::format::Machine;
use crate::profile::{Facet, Figures, Tally};
use crate::query::{Answer, FrameId, Measure, Metric, Names};

pub const SCHEMA: u32 = 1;

/// A number that is written without a fraction if it is whole.
#[derive(Clone, Copy)]
pub struct Number(pub f64);

impl Serialize for Number {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if self.0 as i64 as f64 == self.0 {
            out.serialize_i64(self.0 as i64)
        } else {
            out.serialize_f64(self.0)
        }
    }
}

/// Some blocks, with the errors of their bytes and of their number.
#[derive(Serialize)]
pub struct Amount {
    bytes: Number,
    blocks: Number,
    samples: u64,
    error: Number,
    blocks_error: Number,
}

impl Amount {
    pub fn new(tally: &Tally, interval: u64) -> Self {
        Self {
            bytes: Number(tally.bytes.round()),
            blocks: Number(tally.blocks),
            samples: tally.samples,
            error: Number(tally.error(interval).ceil()),
            blocks_error: Number(tally.block_error(interval).ceil()),
        }
    }
}

/// A [`Measure`], in whole bytes or calls.
#[derive(Serialize)]
pub struct Figure {
    value: Number,
    error: Number,
}

impl From<Measure> for Figure {
    fn from(measure: Measure) -> Self {
        Self { value: Number(measure.value.round()), error: Number(measure.error.ceil()) }
    }
}

/// The amount for each metric.
#[derive(Serialize)]
pub struct Amounts {
    allocated: Amount,
    peak: Amount,
    live: Amount,
    freed: Amount,
    temporary: Amount,
    growth: Amount,
    #[serde(skip_serializing_if = "Option::is_none")]
    trend: Option<Amount>,
}

impl Amounts {
    pub fn new(figures: &Figures, answer: &Answer) -> Self {
        let facts = &answer.profile.facts;
        let amount = |metric: Metric| Amount::new(&metric.tally(figures), metric.error_interval(facts));
        Self {
            allocated: amount(Metric::Allocated),
            peak: amount(Metric::Peak),
            live: amount(Metric::Live),
            freed: Amount::new(&figures.freed, facts.intervals.window),
            temporary: amount(Metric::Temporary),
            growth: amount(Metric::Growth),
            trend: answer.profile.time_bins.is_some().then(|| amount(Metric::Trend)),
        }
    }
}

#[derive(Serialize)]
struct JsonResident {
    peak_anonymous: Number,
    peak_file: Number,
}

#[derive(Serialize)]
struct JsonMark {
    name: String,
    time: f64,
}

/// The fields with which every view's object begins.
#[derive(Serialize)]
pub struct Head {
    schema: u32,
    exact: bool,
    complete: bool,
    notes: Vec<String>,
    command: Vec<String>,
    machine: Machine,
    /// This and all other times are in seconds since the recording began.
    start: f64,
    end: f64,
    peak_time: f64,
    marks: Vec<JsonMark>,
    totals: Amounts,
    resident: JsonResident,
}

impl Head {
    /// The view's own `notes` follow those that every view has.
    pub fn new(answer: &Answer, notes: Vec<String>) -> Self {
        let facts = &answer.profile.facts;
        let resident = facts.peak_resident;
        Self {
            schema: SCHEMA,
            exact: facts.exact(),
            complete: answer.seen().is_complete(),
            notes: [answer.faults(), answer.caveats(), notes].concat(),
            command: facts.header.command.clone(),
            machine: facts.machine.clone(),
            start: facts.window.opened.seconds(),
            end: facts.end.seconds(),
            peak_time: facts.peak_time.seconds(),
            marks: facts
                .marks
                .iter()
                .map(|(name, time)| JsonMark { name: name.clone(), time: time.seconds() })
                .collect(),
            totals: Amounts::new(&answer.totals, answer),
            resident: JsonResident {
                peak_anonymous: Number(resident.anonymous),
                peak_file: Number(resident.file),
            },
        }
    }
}

#[derive(Serialize)]
struct JsonFrame<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: Option<&'a str>,
    /// The return address within the module.
    address: Option<u64>,
    inlined: bool,
}

/// Some frames, the innermost first, with the names to look them up in.
pub struct Stack<'a>(pub &'a Names, pub &'a [FrameId]);

impl Serialize for Stack<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self(names, frames) = self;
        out.collect_seq(frames.iter().map(|&id| {
            let frame = &names[id];
            // A marker, such as `[stack cut]`, has no module and no address.
            let is_code = names.module(id).is_some();
            JsonFrame {
                function: frame.function.as_deref(),
                file: frame.file.as_deref(),
                line: frame.line,
                module: is_code.then_some(&*frame.module),
                address: is_code.then_some(frame.address),
                inlined: frame.inlined,
            }
        }))
    }
}

/// The fields that a row gains from `--by`.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Details<'a> {
    None {},
    Type {
        type_size: Option<u64>,
        pointer_bytes: Option<u64>,
        type_rule: Option<&'a str>,
    },
    Process {
        pid: u32,
        comm: &'a str,
        command: &'a [String],
        title: Option<&'a str>,
        resident: u64,
        host: &'a str,
    },
    Thread {
        pid: u32,
        tid: u32,
        thread: &'a str,
        host: &'a str,
    },
}

impl<'a> Details<'a> {
    pub fn new(answer: &'a Answer, facet: Facet) -> Self {
        match (facet, answer.image(facet)) {
            (Facet::Type(number), _) => {
                let found = number.map(|number| answer.names.block_type(number));
                Self::Type {
                    type_size: found.and_then(|found| found.size),
                    pointer_bytes: found.and_then(|found| found.pointer_bytes),
                    type_rule: found.map(|found| found.rule),
                }
            }
            (Facet::Thread { tid, .. }, Some(image)) => Self::Thread {
                pid: image.process.pid,
                tid,
                thread: image.thread_name(tid),
                host: &image.host,
            },
            (_, Some(image)) => {
                let process = &image.process;
                Self::Process {
                    pid: process.pid,
                    comm: &process.comm,
                    command: &process.command,
                    title: image.title.as_deref(),
                    resident: image.most_resident,
                    host: &image.host,
                }
            }
            _ => Self::None {},
        }
    }
}

/// An array whose items are made one at a time, as they are written.
pub struct Streamed<I>(pub I);

impl<I: Iterator<Item: Serialize> + Clone> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.clone())
    }
}

pub fn print(document: &impl Serialize) -> Result<()> {
    to_stdout(|out| {
        serde_json::to_writer(&mut *out, document)?;
        writeln!(out)
    })
}
