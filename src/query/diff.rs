//! Matches the rows of two recordings by name, so that a rebuild in between does not matter.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::gate::{Evidence, Gate, Outcome};
use super::{Answer, FrameId, Grain, Grouping, Measure, Metric, Row, Scope};
use crate::profile::{CONFIDENCE, Figures};

/// A name, and its place if that is shown too. Very many rows share each.
pub type Part = Rc<(String, String)>;

/// One row in both recordings.
pub struct Change {
    /// The names by which it was matched: its facet, then its frames, innermost first.
    pub parts: Box<[Part]>,
    /// Its frames in the new recording (side 1), or failing that in the old (side 0).
    pub stack: (usize, Box<[FrameId]>),
    /// The old and the new.
    pub sides: [Measure; 2],
    pub change: Measure,
}

impl Change {
    /// Whether sampling alone could explain it.
    pub fn within_error(&self) -> bool {
        self.change.value.abs() <= self.change.error
    }
}

/// The old and the new.
pub struct Comparison<'a>(pub [Answer<'a>; 2]);

impl<'a> Comparison<'a> {
    /// The difference of two independent estimates. Their variances add; of what each may have missed,
    /// only one can widen the change in a given direction.
    pub fn change(&self, metric: Metric, figures: [&Figures; 2]) -> Measure {
        let [old, new] = [0, 1].map(|side| {
            let (measure, tally) =
                (metric.measure(figures[side], &self.0[side].profile.facts), metric.tally(figures[side]));
            let spread = CONFIDENCE
                * if metric == Metric::Calls { tally.block_variance } else { tally.variance }.sqrt();
            (measure.value, spread, measure.error - spread)
        });
        Measure { value: new.0 - old.0, error: libm::hypot(old.1, new.1) + old.2.max(new.2) }
    }

    pub fn total(&self, metric: Metric) -> Measure {
        self.change(metric, self.0.each_ref().map(|answer| &answer.totals))
    }

    /// Every row of either recording: real changes before those within the error, and the largest first.
    pub fn changes(&mut self) -> Vec<Change> {
        let (metric, grouping) = (self.0[1].metric, self.0[1].question.grouping);
        let grain = if grouping.grain == Grain::Line { Grain::FunctionInFile } else { grouping.grain };
        let mut matched = BTreeMap::<Box<[Part]>, [Option<Row>; 2]>::new();
        for (side, answer) in self.0.iter_mut().enumerate() {
            let mut parts = FxHashMap::<FrameId, Part>::default();
            for row in answer.rows_by(Grouping { grain, ..grouping }, Scope::Counted) {
                let facet = answer.facet_name(row.facet).map(|name| Rc::new((name, String::new())));
                let frames = row.frames.iter().map(|&frame| {
                    parts.entry(frame).or_insert_with(|| grain.parts(&answer.names[frame]).into()).clone()
                });
                match &mut matched.entry(facet.into_iter().chain(frames).collect()).or_default()[side] {
                    // Processes with one command line, or threads with one name.
                    Some(namesake) => namesake.members.extend(row.members),
                    vacant => *vacant = Some(row),
                }
            }
        }
        let mut changes = Vec::from_iter(matched.into_iter().map(|(parts, rows)| {
            let members = |side: usize| rows[side].as_ref().map_or(&[][..], |row| &row.members);
            let figures = [0, 1].map(|side| self.0[side].figures_of_all(members(side)));
            let sides = [0, 1].map(|side| self.0[side].measure(&figures[side]));
            let stack = rows.into_iter().enumerate().rev().find_map(|(side, row)| Some((side, row?.frames)));
            Change {
                parts,
                stack: stack.unwrap_or_default(),
                sides,
                change: self.change(metric, figures.each_ref()),
            }
        }));
        let size = |change: &Change| change.change.value.abs();
        changes.sort_by(|a, b| a.within_error().cmp(&b.within_error()).then(size(b).total_cmp(&size(a))));
        changes
    }

    pub fn faults(&self) -> Vec<String> {
        self.each_side(Answer::faults)
    }

    pub fn caveats(&self) -> Vec<String> {
        self.each_side(|answer| [answer.caveats(), answer.names.symbolizer.warnings()].concat())
    }

    fn each_side(&self, notes: impl Fn(&Answer<'a>) -> Vec<String>) -> Vec<String> {
        let sides = ["old", "new"].into_iter().zip(&self.0);
        sides
            .flat_map(|(side, answer)| notes(answer).into_iter().map(move |note| format!("({side}) {note}")))
            .collect()
    }

    /// Judges a gate on how much a metric's total grew.
    pub fn judge(&self, gate: &Gate, metric: Metric) -> Outcome {
        let [old, new] = self.0.each_ref().map(|answer| answer.evidence(metric));
        let of_old = |doubt: Option<String>| doubt.map(|doubt| format!("(old) {doubt}"));
        let (before, measure) = (old.measure.value, self.total(metric));
        let evidence = Evidence {
            measure,
            floor: f64::MIN,
            detection_limit: new.detection_limit,
            way_to_exact: new.way_to_exact,
            // What the old recording missed would pass for growth, and what it overstated would hide some.
            blind_spot: new.blind_spot.or(of_old(old.overstatement)).or(of_old(old.blind_spot.clone())),
            overstatement: of_old(old.blind_spot).or(new.overstatement),
            mistake: new.mistake.or(of_old(self.0[0].nothing_selected())),
        };
        let [before_text, after] = [before, before + measure.value].map(|value| metric.format(value));
        let finding =
            format!("{metric} went from {before_text} to {after} ({})", relative(before, measure.value));
        gate.judge(gate.limit(before), evidence, &finding)
    }
}

/// `+20%`.
pub fn relative(before: f64, change: f64) -> String {
    match 100.0 * change / before.abs() {
        _ if change == 0.0 => "no change".into(),
        _ if before == 0.0 => "new".into(),
        _ if before + change == 0.0 => "gone".into(),
        percent if percent.abs() < 0.095 => format!("{percent:+.3}%"),
        percent if percent.abs() < 9.95 => format!("{percent:+.1}%"),
        percent => format!("{percent:+.0}%"),
    }
}
