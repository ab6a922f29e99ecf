//! Decides which of the processes that ask for a queue belong in the recording.

use anyhow::Result;

use super::ingest::Ingest;
use super::launch::SubjectProcess;
use super::options::RecordOptions;
use super::wakeups::Wakeups;
use crate::process::{Pid, status};

/// Answers the processes that are waiting for a queue, and turns away those that are not to be recorded.
/// `entering` is the process that the agent is being loaded into now, if there is one.
pub fn admit_processes(
    options: &RecordOptions,
    subject: &SubjectProcess,
    entering: Option<Pid>,
    ingest: &mut Ingest,
    wakeups: &Wakeups,
) -> Result<()> {
    while let Some(registration) = wakeups.registrations().accept() {
        let pid = registration.pid();
        let is_named = pid == subject.pid() || Some(pid) == entering;
        if is_named || (options.follows_descendants() && is_descendant(pid, subject, ingest)) {
            ingest.admit(registration, |id, pidfd| wakeups.watch_process(id, pidfd))?;
        }
    }
    Ok(())
}

/// Whether a process descends from the subject, or from any other recorded process.
fn is_descendant(pid: Pid, subject: &SubjectProcess, ingest: &Ingest) -> bool {
    let is_recorded = |ancestor: Pid| ingest.processes().iter().any(|process| process.pid() == ancestor);
    // A recorder that has launched its command adopts the orphans, so its own descendants count too.
    let counts =
        |ancestor: Pid| ancestor == subject.pid() || ancestor == Pid::this() || is_recorded(ancestor);
    status::lineage(pid).any(counts) || ingest.is_forked_from_recorded(pid)
}
