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
    #[arg(long, value_delimiter = ',', value_parser = parse_number)]
    pid: Vec<u32>,
    /// Only these threads
    #[arg(long, value_delimiter = ',', value_parser = parse_number)]
    tid: Vec<u32>,
    /// Only processes with these names, which may be globs such as 'parser-*'
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    comm: Vec<NamePattern>,
    /// Only these profiles; they count from 1, and each start opens one
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = parse_number)]
    profile: Vec<u32>,
    /// Only allocations under a frame whose function, file or module matches
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    focus: Vec<Regex>,
    /// No allocations under such a frame
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern)]
    ignore: Vec<Regex>,

    /// Group by the N innermost frames, counted after folding; 0 is the whole stack
    #[arg(long, value_name = "N", help_heading = "Frames")]
    depth: Option<usize>,
    /// Keep the frames of allocators, standard libraries and dependencies
    #[arg(long, help_heading = "Frames")]
    raw: bool,
    /// Fold matching frames into their callers too, such as your own wrappers of malloc
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern, help_heading = "Frames")]
    fold: Vec<Regex>,
    /// Count matching frames as your own code, such as those of a crate or a wrapper
    #[arg(long, value_name = "REGEX", value_parser = parse_pattern, help_heading = "Frames")]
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
    #[arg(long, value_name = "P", value_parser = parse_percentage)]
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
    /// Gives each gate this strictness.
    pub fn apply(&self, gates: &[Gate]) -> Vec<Gate> {
        gates.iter().map(|gate| gate.clone().accepting_incomplete(self.accept_incomplete)).collect()
    }
}

/// What a view shows when no option says otherwise.
#[derive(Clone, Copy, Default)]
pub struct ViewDefaults {
    pub metric: Metric,
    pub by: By,
    /// The number of frames in a row. It applies only while the rows are those of `by`.
    pub depth: Option<usize>,
}

impl Filters {
    /// Checks the options, and combines them with a view's defaults into a question about `inputs`.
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
        let default_metric = if ranking.at.is_some() { Metric::Live } else { defaults.metric };
        let metric = ranking.metric.unwrap_or(default_metric);
        let by = ranking.by.unwrap_or(defaults.by);
        let default_depth = if by == defaults.by { defaults.depth } else { None };
        let depth = self.depth.or(default_depth);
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

    /// Like [`Self::question`], for a view of whole stacks. There every caller includes its callees already,
    /// so `--children` is ignored.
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

/// The first gate chooses the metric, unless `--metric` is given.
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

/// Parses a gate for `leaks`, which limits an amount of leaks or of a metric.
pub fn leak_gate(text: &str) -> Result<Gate> {
    let gate: Gate = text.parse().map_err(anyhow::Error::msg)?;
    if let Threshold::Percent(_) = gate.threshold {
        bail!("a percentage needs two recordings; use `memrec diff`, or give a size");
    }
    Ok(gate)
}

/// Parses a gate for `diff`, which limits how much a metric grew.
pub fn change_gate(text: &str) -> Result<Gate> {
    let gate: Gate = text.parse().map_err(anyhow::Error::msg)?;
    ensure!(gate.metric().is_some(), "that is a gate for `memrec leaks`");
    Ok(gate)
}

/// Parses a gate for `report`, which limits the amount of a metric. It has to pass the checks of both other
/// kinds.
pub fn total_gate(text: &str) -> Result<Gate> {
    change_gate(text)?;
    leak_gate(text)
}

/// Accepts pids from 1 up to `i32::MAX`. No process has pid 0, and the kernel would take a larger number for
/// a negative one.
pub fn pid_parser() -> impl TypedValueParser<Value = Pid> {
    clap::value_parser!(u32).range(1..1 << 31).map(Pid)
}

fn parse_number(text: &str) -> Result<u32, std::num::ParseIntError> {
    text.trim().parse()
}

fn parse_percentage(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim().parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a percentage from 0 to 100")
}

fn parse_pattern(text: &str) -> Result<Regex, String> {
    Regex::new(text).map_err(|error| {
        // Only the last line of the message gives the cause. The lines before it repeat the pattern.
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("not a regular expression: {cause}; put \\ before a literal ( [ + or *")
    })
}
