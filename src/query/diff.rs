//! Matches the rows of two recordings by name, so that a rebuild in between does not matter.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::gate::{Gate, GateEvidence, GateOutcome};
use super::{Answer, FrameId, Grain, Measure, Metric, Row, RowScope};
use crate::profile::{CONFIDENCE, Figures};

/// One piece of a row's name: a facet or a frame. Very many rows share each.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct NamePart {
    pub name: String,
    /// The file or the address. It is empty where the grouping shows none.
    pub place: String,
}

/// The index of the old recording in every pair of this module.
pub const OLD: usize = 0;
/// The index of the new recording in every pair of this module.
pub const NEW: usize = 1;

/// One row in both recordings.
pub struct Change {
    /// The names by which it was matched: its facet, then its frames, innermost first.
    pub parts: Box<[Rc<NamePart>]>,
    /// The side, [`NEW`] or else [`OLD`], that has the row, and the row's frames there.
    pub stack: (usize, Box<[FrameId]>),
    /// The row's figure in the old recording and in the new.
    pub sides: [Measure; 2],
    pub change: Measure,
}

impl Change {
    /// Whether sampling alone could explain the change.
    pub fn within_error(&self) -> bool {
        self.change.value.abs() <= self.change.error
    }
}

/// The answers of the old recording and of the new one to the same question.
pub struct Comparison<'a>(pub [Answer<'a>; 2]);

impl<'a> Comparison<'a> {
    /// The difference of two independent estimates. Their variances add up. Each may also have missed some blocks
    /// altogether, but only one of those two margins can widen the change in a given direction.
    pub fn change(&self, metric: Metric, figures: [&Figures; 2]) -> Measure {
        let [old, new] = [OLD, NEW].map(|side| metric.measure(figures[side], &self.0[side].profile.facts));
        let [old_spread, new_spread] = figures.map(|figures| {
            let tally = metric.tally(figures);
            let variance = if metric == Metric::Calls { tally.block_variance } else { tally.variance };
            CONFIDENCE * variance.sqrt()
        });
        let missed = f64::max(old.error - old_spread, new.error - new_spread);
        Measure { value: new.value - old.value, error: libm::hypot(old_spread, new_spread) + missed }
    }

    pub fn total(&self, metric: Metric) -> Measure {
        self.change(metric, self.0.each_ref().map(|answer| &answer.totals))
    }

    /// Every row of either recording: real changes before those within the error, and the largest first.
    pub fn changes(&mut self) -> Vec<Change> {
        let matched = self.match_rows();
        let mut changes: Vec<_> =
            matched.into_iter().map(|(parts, rows)| self.compare_rows(parts, rows)).collect();
        let size = |change: &Change| change.change.value.abs();
        changes.sort_by(|a, b| a.within_error().cmp(&b.within_error()).then(size(b).total_cmp(&size(a))));
        changes
    }

    /// For each name, the row that it has in each recording.
    fn match_rows(&mut self) -> BTreeMap<Box<[Rc<NamePart>]>, [Option<Row>; 2]> {
        let mut grouping = self.0[NEW].question.grouping;
        if grouping.grain == Grain::Line {
            grouping.grain = Grain::FunctionInFile;
        }
        let mut matched = BTreeMap::<_, [Option<Row>; 2]>::new();
        for (side, answer) in self.0.iter_mut().enumerate() {
            let mut known_parts = FxHashMap::<FrameId, Rc<NamePart>>::default();
            for row in answer.rows_by(grouping, RowScope::Counted) {
                let mut parts = Vec::with_capacity(row.frames.len());
                if let Some(name) = answer.facet_name(row.facet) {
                    parts.push(Rc::new(NamePart { name, place: String::new() }));
                }
                for &frame in &row.frames {
                    let part = known_parts.entry(frame).or_insert_with(|| {
                        let (name, place) = grouping.grain.parts(&answer.names[frame]);
                        Rc::new(NamePart { name, place })
                    });
                    parts.push(Rc::clone(part));
                }
                match &mut matched.entry(parts.into_boxed_slice()).or_default()[side] {
                    // Several processes may have one command line, and several threads one name.
                    Some(namesake) => namesake.members.extend(row.members),
                    vacant => *vacant = Some(row),
                }
            }
        }
        matched
    }

    fn compare_rows(&self, parts: Box<[Rc<NamePart>]>, rows: [Option<Row>; 2]) -> Change {
        let figures = [OLD, NEW].map(|side| {
            let members = rows[side].as_ref().map_or(&[][..], |row| &row.members);
            self.0[side].figures_of_all(members)
        });
        let sides = [OLD, NEW].map(|side| self.0[side].measure(&figures[side]));
        let stack = match rows {
            [_, Some(new)] => (NEW, new.frames),
            [old, None] => (OLD, old.map(|old| old.frames).unwrap_or_default()),
        };
        Change { parts, stack, sides, change: self.change(self.0[NEW].metric, figures.each_ref()) }
    }

    pub fn faults(&self) -> Vec<String> {
        self.each_side(Answer::faults)
    }

    pub fn caveats(&self) -> Vec<String> {
        self.each_side(|answer| [answer.caveats(), answer.names.symbolizer.warnings()].concat())
    }

    /// The notes of both recordings, each marked with its side.
    fn each_side(&self, notes_of: impl Fn(&Answer<'a>) -> Vec<String>) -> Vec<String> {
        let mut notes = Vec::new();
        for (side, answer) in ["old", "new"].into_iter().zip(&self.0) {
            notes.extend(notes_of(answer).iter().map(|note| format!("({side}) {note}")));
        }
        notes
    }

    /// Judges a gate on how much a metric's total grew.
    pub fn judge(&self, gate: &Gate, metric: Metric) -> GateOutcome {
        let [old, new] = self.0.each_ref().map(|answer| answer.evidence(metric));
        let of_old = |doubt: Option<String>| doubt.map(|doubt| format!("(old) {doubt}"));
        let before = old.measure.value;
        let measure = self.total(metric);
        let evidence = GateEvidence {
            measure,
            floor: f64::MIN,
            detection_limit: new.detection_limit,
            way_to_exact: new.way_to_exact,
            // What the old recording missed would pass for growth, and what it overstated would hide some.
            blind_spot: new.blind_spot.or(of_old(old.overstatement)).or(of_old(old.blind_spot.clone())),
            overstatement: of_old(old.blind_spot).or(new.overstatement),
            mistake: new.mistake.or(of_old(self.0[OLD].nothing_selected())),
        };
        let [before_text, after] = [before, before + measure.value].map(|value| metric.format(value));
        let finding =
            format!("{metric} went from {before_text} to {after} ({})", relative(before, measure.value));
        gate.judge(gate.limit(before), evidence, &finding)
    }
}

/// A change as a percentage of the figure before, such as `+20%`, or else a word.
pub fn relative(before: f64, change: f64) -> String {
    if change == 0.0 {
        return "no change".into();
    }
    if before == 0.0 {
        return "new".into();
    }
    if before + change == 0.0 {
        return "gone".into();
    }
    let percent = 100.0 * change / before.abs();
    let decimals = match percent.abs() {
        ..0.095 => 3,
        ..9.95 => 1,
        _ => 0,
    };
    format!("{percent:+.decimals$}%")
}
