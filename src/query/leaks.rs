//! What was never freed, by what a scan made of it.

mod evidence;
mod names;

use std::collections::BTreeMap;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

pub use self::names::Detail;
use super::advice::JudgedBytes;
use super::hints::add_member;
use super::suppressions::{Matcher, Suppression};
use super::{Answer, Measure, Metric, Question, Row};
use crate::format::{Heap, Holder, ScanStrength};
use crate::profile::{Basis, Facet, Fate, Inputs, PackedTally, ProcessImage, Tally};

/// What keeps some reachable blocks alive, and the image whose scan says so.
pub type HeldBy = (Holder, u32);

/// What became of a block that was never freed. The states are listed in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LeakState {
    /// Nothing points to the block.
    Lost,
    /// Only lost blocks point to it.
    Indirect,
    /// Its process was never scanned.
    Unscanned,
    /// Its process called exec, which frees everything.
    Replaced,
    /// The scan could not tell.
    Undecided,
    Reachable,
}

impl LeakState {
    fn of(fate: Fate, images: &[ProcessImage]) -> Self {
        match fate {
            Fate::Lost { .. } => Self::Lost,
            Fate::Indirect { .. } => Self::Indirect,
            Fate::Reachable { .. } => Self::Reachable,
            Fate::Undecided => Self::Undecided,
            Fate::Unscanned { image } if images[image as usize].replaced => Self::Replaced,
            Fate::Unscanned { .. } => Self::Unscanned,
        }
    }

    /// The word for this state on the screen and in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Indirect => "indirect",
            Self::Unscanned | Self::Replaced | Self::Undecided => "unfreed",
            Self::Reachable => "reachable",
        }
    }
}

/// The blocks of one bucket that were never freed, and have one fate.
struct Leftover {
    bucket: u32,
    fate: Fate,
    state: LeakState,
    basis: Basis,
    tally: PackedTally,
}

/// A row's blocks in one state.
pub struct Leak<'a> {
    pub row: &'a Row,
    pub state: LeakState,
    pub tally: Tally,
    /// The indirect blocks that these lost blocks hold.
    pub owns: Tally,
    /// The part of an indirect tally whose owners were filtered out.
    pub orphans: Tally,
    /// Its buckets with their blocks, as [`Answer::what`] takes them.
    pub members: Vec<(u32, Tally)>,
    pub holders: Vec<(HeldBy, Tally)>,
    /// The cycle that most of its bytes are in: an image, and an index into its last scan's cycles.
    pub cycle: Option<(u32, u32)>,
    /// The part of the tally that a census has found, and that was not recorded.
    pub unrecorded: Tally,
}

impl Leak<'_> {
    /// Its own bytes, and those of the indirect blocks that it holds.
    pub fn bytes_with_owned(&self) -> f64 {
        self.tally.bytes + self.owns.bytes
    }
    /// Whether some of its blocks merely resemble the samples that have its stack.
    pub fn is_inferred(&self) -> bool {
        !self.unrecorded.is_empty() && !self.row.frames.is_empty()
    }

    /// Whether its blocks have no stack, since neither they nor any like them were sampled.
    pub fn has_no_sample(&self) -> bool {
        matches!(self.row.facet, Facet::Unsampled(_))
    }
}

/// All the blocks that were never freed, and that pass the filters and the suppressions.
pub struct Leaks {
    /// Sorted by bucket.
    leftovers: Vec<Leftover>,
    /// For each bucket, the indirect blocks that its lost blocks hold.
    owned: FxHashMap<u32, Tally>,
    /// Each suppression, with what it matched.
    pub suppressed: Vec<(Suppression, Tally)>,
    /// What could not be read of the suppressions that programs have compiled in.
    pub notes: Vec<String>,
    /// Whether stacks decide which blocks count, through suppressions or filters.
    goes_by_stacks: bool,
    /// The lost bytes that suppressions and filters have left out, though they had no recorded stack to go by.
    left_out_by_guess: f64,
}

impl Leaks {
    /// Takes the leftovers out of the answer. If anything is lost, the suppressions that the programs have compiled in
    /// apply as well as those `given`. No stack is symbolized unless there are suppressions.
    pub fn find(answer: &mut Answer, given: &[Suppression]) -> Self {
        let Answer { profile, names, kept, question, .. } = answer;
        let has_lost = profile.ledger.leftovers.keys().any(|(_, fate, _)| matches!(fate, Fate::Lost { .. }));
        let (built_in, notes) =
            if has_lost { Suppression::built_in(names, &profile.stacks) } else { Default::default() };
        let suppressions = [given, &built_in].concat();
        let mut matcher = Matcher::new(&suppressions);
        let mut suppression_of =
            |bucket: u32| matcher.find(names, &profile.stacks, profile.ledger.buckets[bucket as usize].stack);
        let is_kept = |bucket: &u32| kept.binary_search(bucket).is_ok();
        let suppressed = Vec::from_iter(suppressions.iter().map(|one| (one.clone(), Tally::default())));
        let patterns = &question.patterns;
        let goes_by_stacks =
            !(suppressions.is_empty() && patterns.focus.is_empty() && patterns.ignore.is_empty());
        let mut leaks = Self {
            leftovers: Vec::new(),
            owned: FxHashMap::default(),
            suppressed,
            notes,
            goes_by_stacks,
            left_out_by_guess: 0.0,
        };
        for ((bucket, mut fate, basis), packed) in std::mem::take(&mut profile.ledger.leftovers) {
            let tally = packed.unpack();
            let is_guess =
                basis == Basis::Census && matches!(fate, Fate::Lost { .. } | Fate::Indirect { .. });
            if !is_kept(&bucket) {
                if is_guess {
                    leaks.left_out_by_guess += tally.bytes;
                }
                continue;
            }
            let owner = if let Fate::Indirect { owner } = fate { owner } else { None };
            // A suppression of a lost block covers the blocks that it holds too.
            if let Some(line) = suppression_of(bucket).or_else(|| suppression_of(owner?)) {
                leaks.suppressed[line].1 += &tally;
                if is_guess && !suppressions[line].matches_everything() {
                    leaks.left_out_by_guess += tally.bytes;
                }
                continue;
            }
            match owner {
                Some(owner) if is_kept(&owner) => *leaks.owned.entry(owner).or_default() += &tally,
                Some(_) => fate = Fate::Indirect { owner: None },
                None => {}
            }
            let state = LeakState::of(fate, &profile.images);
            leaks.leftovers.push(Leftover { bucket, fate, state, basis, tally: packed });
        }
        leaks.leftovers.sort_unstable_by_key(|left| left.bucket);
        leaks
    }

    fn in_states(&self, states: &[LeakState]) -> impl Iterator<Item = &Leftover> {
        self.leftovers.iter().filter(move |left| states.contains(&left.state))
    }

    fn of_bucket(&self, bucket: u32) -> impl Iterator<Item = &Leftover> {
        let first = self.leftovers.partition_point(|left| left.bucket < bucket);
        self.leftovers[first..].iter().take_while(move |left| left.bucket == bucket)
    }

    /// All the blocks in some states.
    pub fn total(&self, states: &[LeakState]) -> Tally {
        sum(self.in_states(states))
    }

    /// The blocks in some states that were not recorded, but that a census has found.
    pub fn unrecorded(&self, states: &[LeakState]) -> Tally {
        sum(self.in_states(states).filter(|left| left.basis == Basis::Census))
    }

    /// The totals from which the next command is chosen.
    pub fn verdicts(&self, answer: &Answer) -> JudgedBytes {
        let lost_states = [LeakState::Lost, LeakState::Indirect];
        let buckets = &answer.profile.ledger.buckets;
        let lost = self.in_states(&lost_states);
        let without_stack =
            lost.filter(|left| matches!(buckets[left.bucket as usize].facet, Facet::Unsampled(_)));
        JudgedBytes {
            lost: self.total(&lost_states).bytes,
            lost_without_stack: without_stack.map(|left| left.tally.unpack().bytes).sum(),
            reachable: self.total(&[LeakState::Reachable]).bytes,
        }
    }

    /// The rows that have blocks in these states.
    pub fn rows(&self, answer: &mut Answer, states: &[LeakState]) -> Vec<Row> {
        let mut buckets = Vec::from_iter(self.in_states(states).map(|left| left.bucket));
        buckets.dedup();
        answer.rows_of(&buckets)
    }

    /// The processes that hold blocks and were never scanned, the largest first.
    fn unscanned<'a>(&self, answer: &'a Answer) -> Vec<&'a ProcessImage> {
        let mut bytes = BTreeMap::<u32, f64>::new();
        for left in &self.leftovers {
            if let (Fate::Unscanned { image }, LeakState::Unscanned) = (left.fate, left.state) {
                *bytes.entry(image).or_default() += left.tally.unpack().bytes;
            }
        }
        let mut images = Vec::from_iter(bytes);
        images.sort_by(|a, b| b.1.total_cmp(&a.1));
        images.into_iter().map(|(image, _)| &answer.profile.images[image as usize]).collect()
    }

    /// Why some blocks have no verdict, and how to get one.
    pub fn why_unscanned(&self, answer: &Answer) -> Option<String> {
        let unscanned = self.unscanned(answer);
        if answer.question.selection.heap != Heap::Malloc {
            return Some("only the malloc heap is scanned, so these blocks may still be in use".into());
        }
        let nothing_scanned = answer.profile.images.iter().all(|image| image.scan.is_none());
        let image = match unscanned.first() {
            Some(&largest) => largest,
            None if nothing_scanned => answer.profile.images.last()?,
            None => return None,
        };
        let others = match unscanned.len() {
            0 | 1 => " was".into(),
            2 => " and 1 other process were".into(),
            count => format!(" and {} other processes were", count - 1),
        };
        let why = answer.seen().why_no_scan(image);
        Some(format!("{}{others} not scanned: {why}", image.name_and_pid()))
    }

    /// Each row's blocks in each of `states`, by state and then with the largest first.
    pub fn list<'a>(&self, rows: &'a [Row], states: &[LeakState], metric: Metric) -> Vec<Leak<'a>> {
        let each = rows.iter().flat_map(|row| states.iter().filter_map(move |&state| self.leak(row, state)));
        let mut leaks: Vec<_> = each.collect();
        let rank = |leak: &Leak| match metric {
            Metric::Live => leak.bytes_with_owned(),
            Metric::Calls => leak.tally.blocks + leak.owns.blocks,
            _ => leak.row.value,
        };
        leaks.sort_by(|a, b| a.state.cmp(&b.state).then(rank(b).total_cmp(&rank(a))));
        leaks
    }

    /// A row's blocks in one state, if it has any.
    fn leak<'a>(&self, row: &'a Row, state: LeakState) -> Option<Leak<'a>> {
        let mut leak = Leak {
            row,
            state,
            tally: Tally::default(),
            owns: Tally::default(),
            orphans: Tally::default(),
            members: Vec::new(),
            holders: Vec::new(),
            cycle: None,
            unrecorded: Tally::default(),
        };
        let mut holders = FxHashMap::<HeldBy, Tally>::default();
        let mut bytes_by_cycle = BTreeMap::<_, f64>::new();
        for &bucket in &row.members {
            let mut has_lost = false;
            for left in self.of_bucket(bucket).filter(|left| left.state == state) {
                let tally = left.tally.unpack();
                leak.tally += &tally;
                add_member(&mut leak.members, bucket, &tally);
                if left.basis == Basis::Census {
                    leak.unrecorded += &tally;
                }
                match left.fate {
                    Fate::Lost { cycle } => {
                        has_lost = true;
                        *bytes_by_cycle.entry(cycle).or_default() += tally.bytes;
                    }
                    Fate::Indirect { owner: None } => leak.orphans += &tally,
                    Fate::Reachable { holder, image } => {
                        *holders.entry((holder, image)).or_default() += &tally
                    }
                    _ => {}
                }
            }
            if has_lost && let Some(owned) = self.owned.get(&bucket) {
                leak.owns += owned;
            }
        }
        leak.holders.extend(holders);
        leak.cycle =
            bytes_by_cycle.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).and_then(|(cycle, _)| cycle);
        (!leak.members.is_empty()).then_some(leak)
    }

    /// Whether any suppression has matched a block.
    pub fn has_suppressed_any(&self) -> bool {
        self.suppressed.iter().any(|(_, tally)| !tally.is_empty())
    }

    /// The holders of all reachable blocks.
    pub fn holders(&self) -> Vec<(HeldBy, Tally)> {
        let mut holders = FxHashMap::<HeldBy, Tally>::default();
        for left in &self.leftovers {
            if let Fate::Reachable { holder, image } = left.fate {
                *holders.entry((holder, image)).or_default() += &left.tally.unpack();
            }
        }
        holders.into_iter().collect()
    }
}

fn sum<'a>(leftovers: impl Iterator<Item = &'a Leftover>) -> Tally {
    let mut total = Tally::default();
    for left in leftovers {
        total += &left.tally.unpack();
    }
    total
}

/// Whether a process of a recording has lost a block that its program's own suppressions do not cover.
pub fn has_leak(recording: PathBuf, pid: u32) -> anyhow::Result<bool> {
    let mut question = Question::about(vec![recording]);
    question.selection.pids.push(pid);
    let mut answer = question.answer(&Inputs::open(&question.inputs)?, &mut |_| {})?;
    Ok(!Leaks::find(&mut answer, &[]).total(&[LeakState::Lost, LeakState::Indirect]).is_empty())
}

impl Answer<'_> {
    /// The sampling interval that bears on blocks in a state. It is 0 where scans have counted them all.
    pub fn interval_of(&self, state: LeakState) -> u64 {
        let mut scans = self.profile.images.iter().filter_map(|image| image.scan);
        // If every process was scanned at its end, then the scans have also counted the blocks without a verdict.
        let is_all_scanned =
            self.seen().processes().all(|image| image.scan.is_some_and(|scan| scan.is_final()));
        let is_from_scans = match state {
            LeakState::Lost | LeakState::Indirect | LeakState::Reachable => true,
            LeakState::Unscanned | LeakState::Undecided => is_all_scanned,
            LeakState::Replaced => false,
        };
        let are_counted = is_from_scans
            && !self.question.selection.picks_among_blocks()
            && scans.all(|scan| scan.strength != ScanStrength::Partial);
        if are_counted { 0 } else { self.profile.facts.intervals.window }
    }

    /// The bytes of some blocks in a state, with the error that applies to that state.
    pub fn measure_left(&self, state: LeakState, tally: &Tally) -> Measure {
        Measure { value: tally.bytes, error: tally.error(self.interval_of(state)) }
    }
}
