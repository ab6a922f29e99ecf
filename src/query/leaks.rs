//! What was never freed, by what a scan made of it.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::gate::{Evidence, Gate, Outcome, Subject};
use super::hints::add_member;
use super::search::Finder;
use super::suppressions::Suppression;
use super::{Answer, Measure, Metric, Row};
use crate::format::{Heap, Holder};
use crate::profile::{Fate, Image, PackedTally, Scan, ScanStrength, Tally, detection_limit};
use crate::units::format_seconds;

/// In the order in which they are listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Lost,
    Indirect,
    /// Its process was never scanned.
    Unscanned,
    /// Its process called exec, which frees everything.
    Replaced,
    /// The scan could not tell.
    Undecided,
    Reachable,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Indirect => "indirect",
            Self::Unscanned | Self::Replaced | Self::Undecided => "unfreed",
            Self::Reachable => "reachable",
        }
    }
}

struct Leftover {
    bucket: u32,
    fate: Fate,
    state: State,
    tally: PackedTally,
}

/// A row's blocks in one state.
pub struct Leak<'a> {
    pub row: &'a Row,
    pub state: State,
    pub tally: Tally,
    /// The indirect blocks that lost ones hold.
    pub owns: Tally,
    /// The part of an indirect tally whose owners were filtered out.
    pub orphans: Tally,
    pub members: Vec<(u32, Tally)>,
    pub holders: Vec<(Holder, Tally)>,
}

pub struct Leaks {
    /// Sorted by bucket.
    leftovers: Vec<Leftover>,
    owned: FxHashMap<u32, Tally>,
    /// What each suppression matched.
    pub suppressed: Vec<Tally>,
}

impl Leaks {
    /// Takes the leftovers out of the answer. It symbolizes nothing unless there are suppressions.
    pub fn find(answer: &mut Answer, suppressions: &[Suppression]) -> Self {
        let Answer { profile, names, kept, .. } = answer;
        let (stacks, mut finder) = (&profile.stacks, Finder::default());
        let mut suppression_of = |bucket: u32| {
            suppressions.first()?;
            finder.find(names, stacks, profile.ledger.buckets[bucket as usize].stack, |names, frame| {
                suppressions.iter().position(|suppression| suppression.matches(names, stacks, frame))
            })
        };
        let is_kept = |bucket: &u32| kept.binary_search(bucket).is_ok();
        let suppressed = vec![Tally::default(); suppressions.len()];
        let mut leaks = Self { leftovers: Vec::new(), owned: FxHashMap::default(), suppressed };
        for ((bucket, mut fate), packed) in std::mem::take(&mut profile.ledger.leftovers) {
            if !is_kept(&bucket) {
                continue;
            }
            let tally = packed.unpack();
            let owner = if let Fate::Indirect { owner } = fate { owner } else { None };
            let state = match fate {
                Fate::Lost => State::Lost,
                Fate::Indirect { .. } => State::Indirect,
                Fate::Reachable(_) => State::Reachable,
                Fate::Undecided => State::Undecided,
                Fate::Unscanned { image } if profile.images[image as usize].replaced => State::Replaced,
                Fate::Unscanned { .. } => State::Unscanned,
            };
            if let Some(line) = suppression_of(bucket).or_else(|| suppression_of(owner?)) {
                leaks.suppressed[line] += &tally;
                continue;
            }
            match owner {
                Some(owner) if is_kept(&owner) => *leaks.owned.entry(owner).or_default() += &tally,
                Some(_) => fate = Fate::Indirect { owner: None },
                None => {}
            }
            leaks.leftovers.push(Leftover { bucket, fate, state, tally: packed });
        }
        leaks.leftovers.sort_unstable_by_key(|left| left.bucket);
        leaks
    }

    fn all(&self) -> impl Iterator<Item = &Leftover> {
        self.leftovers.iter()
    }

    fn of_bucket(&self, bucket: u32) -> impl Iterator<Item = &Leftover> {
        let first = self.leftovers.partition_point(|left| left.bucket < bucket);
        self.leftovers[first..].iter().take_while(move |left| left.bucket == bucket)
    }

    pub fn total(&self, states: &[State]) -> Tally {
        let mut total = Tally::default();
        self.all().filter(|left| states.contains(&left.state)).for_each(|left| total += &left.tally.unpack());
        total
    }

    /// The processes that hold blocks and were never scanned, the largest first.
    pub fn unscanned<'a>(&self, answer: &'a Answer) -> Vec<&'a Image> {
        let mut bytes = BTreeMap::<u32, f64>::new();
        for left in self.all() {
            if let (Fate::Unscanned { image }, State::Unscanned) = (left.fate, left.state) {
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
        let image =
            unscanned.first().copied().or(answer.profile.images.last().filter(|_| nothing_scanned))?;
        let others = match unscanned.len() {
            0 | 1 => " was".into(),
            2 => " and 1 other process were".into(),
            count => format!(" and {} other processes were", count - 1),
        };
        let why = answer.seen().why_no_scan(image);
        Some(format!("{} (pid {}){others} not scanned: {why}", image.process.comm, image.process.pid))
    }

    /// Each row's blocks in each of `states`, by state and then with the largest first.
    pub fn list<'a>(&self, rows: &'a [Row], states: &[State], metric: Metric) -> Vec<Leak<'a>> {
        let each = rows.iter().flat_map(|row| states.iter().filter_map(move |&state| self.leak(row, state)));
        let mut leaks: Vec<_> = each.collect();
        let rank = |leak: &Leak| match metric {
            Metric::Live => leak.tally.bytes + leak.owns.bytes,
            Metric::Calls => leak.tally.blocks + leak.owns.blocks,
            _ => leak.row.value,
        };
        leaks.sort_by(|a, b| a.state.cmp(&b.state).then(rank(b).total_cmp(&rank(a))));
        leaks
    }

    fn leak<'a>(&self, row: &'a Row, state: State) -> Option<Leak<'a>> {
        let [tally, owns, orphans] = Default::default();
        let mut leak = Leak { row, state, tally, owns, orphans, members: Vec::new(), holders: Vec::new() };
        let mut holders = FxHashMap::<Holder, Tally>::default();
        for &bucket in &row.members {
            for left in self.of_bucket(bucket).filter(|left| left.state == state) {
                let tally = left.tally.unpack();
                leak.tally += &tally;
                add_member(&mut leak.members, bucket, &tally);
                match left.fate {
                    Fate::Lost => leak.owns += &self.owned.get(&bucket).copied().unwrap_or_default(),
                    Fate::Indirect { owner: None } => leak.orphans += &tally,
                    Fate::Reachable(holder) => *holders.entry(holder).or_default() += &tally,
                    _ => {}
                }
            }
        }
        leak.holders.extend(holders);
        (!leak.members.is_empty()).then_some(leak)
    }

    /// The roots of all reachable blocks.
    pub fn holders(&self) -> Vec<(Holder, Tally)> {
        let mut holders = FxHashMap::<Holder, Tally>::default();
        for left in self.all() {
            if let Fate::Reachable(holder) = left.fate {
                *holders.entry(holder).or_default() += &left.tally.unpack();
            }
        }
        holders.into_iter().collect()
    }

    /// What the recording shows of the lost, reachable or unfreed bytes. `could_trip` says whether so many
    /// bytes matter to the one who asks.
    fn evidence(&self, answer: &Answer, subject: Subject, could_trip: impl Fn(f64) -> bool) -> Evidence {
        use State::*;
        let states: &[_] = match subject {
            Subject::Lost => &[Lost, Indirect],
            Subject::Reachable => &[Reachable],
            _ => &[Lost, Indirect, Unscanned, Undecided, Reachable],
        };
        let (seen, tally) = (answer.seen(), self.total(states));
        let doubt = (subject != Subject::Unfreed)
            .then(|| self.doubt_of_verdicts(answer, |unknown| could_trip(tally.bytes + unknown)));
        let interval = if seen.has_all_verdicts() { 0 } else { answer.profile.facts.intervals.window };
        Evidence {
            measure: answer.measure_left(&tally),
            floor: tally.seen,
            detection_limit: detection_limit(interval),
            blind_spot: seen.blind_spot_of_leaks().or(doubt.flatten()),
            overstatement: None,
            mistake: answer.mistake(),
        }
    }

    /// Why blocks without a verdict may be lost, if there could be enough bytes of them to matter.
    fn doubt_of_verdicts(&self, answer: &Answer, matter: impl Fn(f64) -> bool) -> Option<String> {
        let (seen, images) = (answer.seen(), &answer.profile.images);
        if images.iter().all(|image| image.scan.is_none()) {
            return self.why_unscanned(answer);
        }
        let doubtful = |scan: &Scan| scan.strength == ScanStrength::Partial || !scan.is_final;
        let weak = seen.processes().find_map(|image| Some((image, image.scan.filter(doubtful)?)));
        let unknown = self.total(if weak.is_some() {
            &[State::Unscanned, State::Undecided]
        } else {
            &[State::Unscanned]
        });
        let unsampled = if seen.has_all_verdicts() { 0.0 } else { answer.measure_left(&unknown).error };
        if unknown.is_empty() && unsampled == 0.0 || !matter(unknown.bytes + unsampled) {
            return None;
        }
        let name = |image: &Image| format!("{} (pid {})", image.process.comm, image.process.pid);
        self.why_unscanned(answer).or_else(|| {
            Some(match weak {
                Some((image, scan)) if scan.strength == ScanStrength::Partial => format!(
                    "the scan of {} knew only some of its blocks, so it could not see lost cycles or lists; \
                     that takes glibc's malloc, or a process that is recorded from its exec with --leak-check",
                    name(image)
                ),
                Some((image, scan)) => format!(
                    "{} went on allocating after its last scan, at {}; scan it again, or gate with --time",
                    name(image),
                    format_seconds(scan.time.seconds())
                ),
                None => {
                    let image = seen.processes().find(|image| image.scan.is_none())?;
                    format!("{} was not scanned: {}", name(image), seen.why_no_scan(image))
                }
            })
        })
    }

    /// Why something may have been lost that was not found; `None` if the scans have cleared everything.
    pub fn doubt(&self, answer: &Answer) -> Option<String> {
        let evidence = self.evidence(answer, Subject::Lost, |bytes| bytes > 0.0);
        evidence.blind_spot.or(evidence.mistake)
    }

    pub fn judge(&self, answer: &Answer, gate: &Gate) -> Outcome {
        let name = match gate.subject {
            Subject::Metric(metric) => return answer.judge(gate, metric),
            Subject::Lost => "lost",
            Subject::Reachable => "reachable",
            Subject::Unfreed => "never freed",
        };
        let limit = gate.limit(0.0);
        let evidence = self.evidence(answer, gate.subject, |bytes| gate.exceeds(bytes, limit));
        let finding = format!("{} {name}", Metric::Live.format_measure(evidence.measure));
        gate.judge(limit, evidence, &finding)
    }
}

impl Answer<'_> {
    /// The bytes of blocks that were never freed.
    pub fn measure_left(&self, tally: &Tally) -> Measure {
        Measure { value: tally.bytes, error: tally.error(self.profile.facts.intervals.window) }
    }

    /// The names of some roots, with the bytes that each holds, the most first.
    pub fn name_holders(&mut self, holders: &[(Holder, Tally)]) -> Vec<(String, f64)> {
        let mut bytes = BTreeMap::<String, f64>::new();
        for (holder, tally) in holders {
            let name = match *holder {
                Holder::Global(at) => match self.names.global(&self.profile.stacks, at) {
                    Some(name) => name.to_string(),
                    None => {
                        let module = self.profile.stacks.modules[at.module.0].path();
                        format!("a global in {}", module.file_name().unwrap_or_default().display())
                    }
                },
                Holder::Stack => "a thread's stack".into(),
                Holder::ThreadLocal => "a thread-local".into(),
                Holder::Mapping => "a mapping".into(),
                Holder::Loader => "the dynamic loader".into(),
            };
            *bytes.entry(name).or_default() += tally.bytes;
        }
        let mut named = Vec::from_iter(bytes);
        named.sort_by(|a, b| b.1.total_cmp(&a.1));
        named
    }
}
