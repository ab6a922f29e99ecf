//! The times at which the recorder has something to do of its own accord. In between, it sleeps.
//!
//! All times are counted from the start of the recording.

use std::time::Duration;

use super::options::{Delay, RecordOptions, Switch};

/// The file must never be more than a second behind. This period leaves the other half for writing it.
const FLUSH_PERIOD: Duration = Duration::from_millis(500);
/// How long descendants may outlive the command before the user is told that the recorder is waiting for them.
const QUIET_WAIT: Duration = Duration::from_millis(500);
const MIN_POLL_PERIOD: Duration = Duration::from_millis(5);
const MAX_POLL_PERIOD: Duration = Duration::from_millis(250);
const FIRST_SURVEY: Duration = Duration::from_secs(1);
const MAX_SURVEY_PERIOD: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// Read each process's resident size.
    PollResident,
    /// Bring the file up to date.
    Flush,
    /// Look for modules that have been loaded but have not called malloc.
    SurveyModules,
    /// Start sampling, after `--delay`.
    Start,
    Rotate,
    Scan,
    /// Look for peaks and limits. This task has no fixed period: each run adds the next one.
    WatchSizes,
    Finish,
    /// Tell the user which descendants of the command are still being recorded.
    SayWhatIsLeft,
}

/// The tasks that lie ahead.
pub struct Schedule {
    /// Each task with the time at which it is due, in no order.
    due: Vec<(Duration, Task)>,
    rotation_period: Option<Duration>,
    scan_period: Option<Duration>,
    has_command_ended: bool,
}

impl Schedule {
    pub fn new(options: &RecordOptions) -> Self {
        let mut due = Vec::new();
        if let Some(Delay::For(delay)) = options.delay {
            due.push((delay, Task::Start));
        }
        let mut rotation_period = None;
        if let Some(Switch::Time(period)) = options.switch {
            rotation_period = Some(period);
            due.push((period, Task::Rotate));
        }
        let scan_period = options.scan_period();
        if let Some(period) = scan_period {
            due.push((period, Task::Scan));
        }
        if options.watches_sizes() {
            due.push((Duration::ZERO, Task::WatchSizes));
        }
        if let Some(duration) = options.duration {
            due.push((duration, Task::Finish));
        }
        due.push((MIN_POLL_PERIOD, Task::PollResident));
        due.push((Duration::ZERO, Task::Flush));
        due.push((FIRST_SURVEY, Task::SurveyModules));
        Self { due, rotation_period, scan_period, has_command_ended: false }
    }

    /// How long the recorder may sleep.
    pub fn until_next(&self, now: Duration) -> Duration {
        self.due.iter().map(|(time, _)| time.saturating_sub(now)).min().unwrap_or(FLUSH_PERIOD)
    }

    /// Takes a task that is due, and schedules its next run if it is periodic.
    pub fn next_due(&mut self, now: Duration, process_count: usize) -> Option<Task> {
        let index = self.due.iter().position(|&(time, _)| time <= now)?;
        let (_, task) = self.due.swap_remove(index);
        let period = match task {
            Task::PollResident => Some(poll_period(now, process_count)),
            Task::Flush => Some(FLUSH_PERIOD),
            Task::SurveyModules => Some((now * 3).min(MAX_SURVEY_PERIOD)),
            Task::Rotate => self.rotation_period,
            Task::Scan => self.scan_period,
            Task::Start | Task::WatchSizes | Task::Finish | Task::SayWhatIsLeft => None,
        };
        if let Some(period) = period {
            self.add(now.saturating_add(period), task);
        }
        Some(task)
    }

    pub fn add(&mut self, time: Duration, task: Task) {
        self.due.push((time, task));
    }

    /// Notes that the command has ended and its descendants have not. Only the first call has an effect.
    pub fn note_command_ended(&mut self, now: Duration) {
        if !self.has_command_ended {
            self.has_command_ended = true;
            self.add(now + QUIET_WAIT, Task::SayWhatIsLeft);
        }
    }
}

/// Resident sizes are read often at first, so that even a short run has a curve. To keep that cheap, each process
/// adds a millisecond to the shortest period.
fn poll_period(now: Duration, process_count: usize) -> Duration {
    let by_age = (now / 10).clamp(MIN_POLL_PERIOD, MAX_POLL_PERIOD);
    by_age.max(Duration::from_millis(process_count as u64))
}
