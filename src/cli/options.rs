//! The options that the views share.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::builder::TypedValueParser;
use clap::{ValueEnum, ValueHint};
use regex::Regex;

use crate::format::Heap;
use crate::process::Pid;
use crate::profile::{Extras, Moment, NamePattern, Selection, Span, Split};
use crate::query::gate::{Gate, Threshold};
use crate::query::{By, Folding, Grain, Grouping, Limits, Metric, Patterns, Question};

pub const DEFAULT_FILE: &str = "memrec.data";

#[derive(clap::Args)]
pub struct Input {
    /// The recordings to read; several are merged
    #[arg(short, long, value_name = "FILE", num_args = 1.., default_value = DEFAULT_FILE, value_hint = ValueHint::FilePath)]
    pub input: Vec<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum HeapName {
    /// malloc, operator new and their kin
    Malloc,
    /// Anonymous memory that the program maps itself
    Mmap,
    /// Files that the program maps itself
    File,
    /// What the program reports with memrec_alloc
    Pool,
}

/// Which allocations count, and how their stacks are named.
#[derive(clap::Args)]
#[command(next_help_heading = "Filters")]
pub struct Filters {
    /// Which kind of memory; kinds never add up into one total
    #[arg(long, value_name = "KIND", default_value = "malloc", ignore_case = true)]
    heap: HeapName,
    /// Only allocations made from A up to B: times (1.5s) or marks; either may be empty
    #[arg(long, value_name = "A,B")]
    time: Option<Span>,
    /// Only these processes
    #[arg(long, value_delimiter = ',', value_parser = number)]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_delimiter = ',', value_parser = number)]
    tid: Vec<u32>,
    /// Only processes with these names, which may be globs such as 'parser-*'
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    comm: Vec<NamePattern>,
    /// Only these profiles; they count from 1, and each start opens one
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = number)]
    profile: Vec<u32>,
    /// Only allocations under a frame whose function, file or module matches
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    focus: Vec<Regex>,
    /// No allocations under such a frame
    #[arg(long, value_name = "REGEX", value_parser = pattern)]
    ignore: Vec<Regex>,

    /// Group by the N innermost frames, counted after folding; 0 is the whole stack
    #[arg(long, value_name = "N", help_heading = "Frames")]
    depth: Option<usize>,
    /// Keep the frames of allocators, standard libraries and dependencies
    #[arg(long, help_heading = "Frames")]
    raw: bool,
    /// Fold matching frames into their callers too, such as your own wrappers of malloc
    #[arg(long, value_name = "REGEX", value_parser = pattern, help_heading = "Frames")]
    fold: Vec<Regex>,
    /// Count matching frames as your own code, such as those of a crate or a wrapper
    #[arg(long, value_name = "REGEX", value_parser = pattern, help_heading = "Frames")]
    unfold: Vec<Regex>,
    /// Look for binaries and debug info under this root
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Frames")]
    symfs: Option<PathBuf>,
}

/// What the rows are, and which come first.
#[derive(clap::Args, Default)]
#[command(next_help_heading = "Rows")]
pub struct Ranking {
    /// What to rank by
    #[arg(short, long, ignore_case = true)]
    pub metric: Option<Metric>,
    /// What a row is
    #[arg(long, value_name = "KEY", ignore_case = true)]
    pub by: Option<By>,
    /// Count what was live at this time or mark
    #[arg(long, value_name = "TIME")]
    pub at: Option<Moment>,
    /// Show at most N rows; 0 shows all
    #[arg(long, value_name = "N")]
    top: Option<usize>,
    /// Leave out rows with less than P percent of the total
    #[arg(long, value_name = "P", value_parser = percentage)]
    percent_limit: Option<f64>,
    /// Count each block in the rows of all its callers too
    #[arg(long)]
    children: bool,
}

/// How strict the gates of `--fail-on` are.
#[derive(clap::Args)]
pub struct Strictness {
    /// Decide each gate on what was seen, even if something that could have tripped it was not
    #[arg(long)]
    accept_incomplete: bool,
}

impl Strictness {
    pub fn apply(&self, gates: &[Gate]) -> Vec<Gate> {
        gates.iter().map(|gate| gate.clone().accepting_incomplete(self.accept_incomplete)).collect()
    }
}

/// What a view does when the options are silent.
#[derive(Clone, Copy, Default)]
pub struct ViewDefaults {
    pub metric: Metric,
    pub by: By,
    /// For rows that are frames.
    pub depth: Option<usize>,
}

impl Filters {
    pub fn question(
        &self,
        inputs: Vec<PathBuf>,
        ranking: &Ranking,
        defaults: ViewDefaults,
    ) -> Result<Question> {
        if let Some(root) = &self.symfs {
            ensure!(
                root.is_dir(),
                "--symfs {} is not a folder; name the root that holds the binaries",
                root.display()
            );
        }
        let metric = ranking.metric.or(ranking.at.as_ref().map(|_| Metric::Live)).unwrap_or(defaults.metric);
        let depth = self.depth.or(defaults.depth.filter(|_| ranking.by.is_none_or(|by| by == defaults.by)));
        let by = ranking.by.unwrap_or(defaults.by);
        ensure!(
            by != By::Holder || defaults.by == By::Holder,
            "holders form a tree; see `memrec holders`, or `memrec flame --by holder`"
        );
        let heap = match self.heap {
            HeapName::Malloc => Heap::Malloc,
            HeapName::Mmap => Heap::AnonymousMap,
            HeapName::File => Heap::FileMap,
            HeapName::Pool => Heap::Pool,
        };
        let selection = Selection {
            heap,
            span: self.time.clone().unwrap_or_default(),
            at: ranking.at.clone(),
            pids: self.pid.clone(),
            comms: self.comm.clone(),
            tids: self.tid.clone(),
            profiles: self.profile.clone(),
        };
        ensure!(
            (metric, by) != (Metric::Trend, By::Lifetime),
            "a live block has no lifetime yet, so there is no trend --by lifetime; choose another --by"
        );
        let question = Question {
            inputs,
            selection,
            patterns: Patterns { focus: self.focus.clone(), ignore: self.ignore.clone() },
            metric,
            by,
            grouping: Grouping::new(by, depth, ranking.children),
            folding: Folding { raw: self.raw, more: self.fold.clone(), except: self.unfold.clone() },
            limits: Limits { top: ranking.top, percent: ranking.percent_limit.unwrap_or(0.0) },
            symfs: self.symfs.clone(),
            totals_only: false,
            extras: Extras::default(),
        };
        Ok(if metric == Metric::Trend { question.with_trends() } else { question })
    }

    /// The same for a view of whole stacks, in which every caller includes its callees already.
    pub fn stack_question(
        &self,
        inputs: Vec<PathBuf>,
        ranking: &Ranking,
        defaults: ViewDefaults,
    ) -> Result<Question> {
        let mut question = self.question(inputs, ranking, defaults)?;
        question.grouping = Grouping { depth: self.depth.or(Some(0)), children: false, ..question.grouping };
        if question.by.split() != Split::None {
            question.grouping.grain = Grain::Function;
        }
        Ok(question)
    }
}

/// A gate chooses the metric unless `--metric` does.
pub fn defaults_for_gates(gates: &[Gate]) -> ViewDefaults {
    ViewDefaults {
        metric: gates.first().and_then(Gate::metric).unwrap_or_default(),
        ..ViewDefaults::default()
    }
}

/// Makes the replay keep what the gates need.
pub fn prepare_for_gates(question: Question, gates: &[Gate]) -> Result<Question> {
    if gates.iter().all(|gate| gate.metric() != Some(Metric::Trend)) {
        return Ok(question);
    }
    ensure!(question.by != By::Lifetime, "there is no trend --by lifetime to gate on; choose another --by");
    Ok(question.with_trends())
}

/// A gate on an amount, of a metric or of leaks.
pub fn leak_gate(text: &str) -> Result<Gate> {
    let gate: Gate = text.parse().map_err(anyhow::Error::msg)?;
    if let Threshold::Percent(_) = gate.threshold {
        bail!("a percentage needs two recordings; use `memrec diff`, or give a size");
    }
    Ok(gate)
}

/// A gate on how much a metric grew.
pub fn change_gate(text: &str) -> Result<Gate> {
    let gate: Gate = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(gate.metric().is_some(), "that is a gate for `memrec leaks`");
    Ok(gate)
}

/// A gate on an amount of a metric.
pub fn total_gate(text: &str) -> Result<Gate> {
    change_gate(text).and(leak_gate(text))
}

/// No process has pid 0, and the kernel would take a larger number for a negative one.
pub fn pid_parser() -> impl TypedValueParser<Value = Pid> {
    clap::value_parser!(u32).range(1..1 << 31).map(Pid)
}

fn number(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.trim().parse()
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim().parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a percentage from 0 to 100")
}

fn pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        // The lines before the last draw the pattern and point into it.
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("not a regular expression: {cause}; put \\ before a literal ( [ + or *")
    })
}
