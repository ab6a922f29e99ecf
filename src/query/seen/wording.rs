//! Puts the causes of gaps, failures and missed scans into words. The remedies come from `advice`.

use std::io;

use nix::sys::signal::Signal;

use crate::format::{Allocator, Failure, Gap, GapCause, NoCensus, NoScanReason, Obstacle, WhyUnseen};
use crate::profile::{Facts, ProcessImage};
use crate::query::advice::gaps;

/// Says what went unseen and why, and then what to do about it.
pub fn gap(gap: &Gap) -> String {
    let cause = cause_of_gap(gap);
    match gaps::remedy(&gap.cause) {
        Some(remedy) => format!("{cause}; {remedy}"),
        None => cause,
    }
}

fn cause_of_gap(gap: &Gap) -> String {
    let (name, who) = match &gap.process {
        Some(process) => (process.name.as_str(), format!("{} (pid {})", process.name, process.pid)),
        None => ("a process", "a process".into()),
    };
    match &gap.cause {
        GapCause::Worded(sentence) => sentence.clone(),
        GapCause::TooMany => "and more is missing, in ways like these".into(),
        GapCause::Killed { command } => format!(
            "{command} was killed, perhaps for lack of memory (see dmesg); all that it did until then is kept"
        ),
        GapCause::KilledForMemory { command } => {
            format!("{command} was killed for lack of memory; all that it did until then is kept")
        }
        GapCause::NotEntered { program, obstacle } => {
            format!("{program} was not recorded: {}", why_not_entered(*obstacle))
        }
        GapCause::EnvironmentCleared { parent, function } => format!(
            "a shell that {parent} started with {function}() was not recorded, since the environment had \
             been cleared"
        ),
        GapCause::ShellUnreached { parent, function } => format!(
            "a shell that {parent} started with {function}() was not recorded: it could not start, or could \
             not reach the recorder, as from a sandbox"
        ),
        GapCause::ChildUnreached => {
            "a forked child was not recorded: it had no descriptor left, was in another network namespace or \
             under a seccomp filter, or found the recorder stopped"
                .into()
        }
        GapCause::TurnedAway { errno, .. } => {
            let error = io::Error::from_raw_os_error(*errno);
            format!("{name} was not recorded: the recorder met a limit: {error}")
        }
        GapCause::RecorderOutOfMemory { .. } => {
            "the recording was ended early, since the recorder was running out of memory".into()
        }
        GapCause::RegistrationLost => {
            format!("{name} was not recorded: it was killed while starting, or the recorder was stopped")
        }
        GapCause::Stalled => {
            format!("{who} ran on unrecorded once the recorder had stood still for a second")
        }
        GapCause::AgentOutOfMemory => {
            format!("{who} was not recorded whole, since it left no memory for that")
        }
        GapCause::Scribbled => format!("{who} overwrote its own events, and ran on unrecorded"),
        GapCause::UnknownEntry { function } => {
            format!("{name} calls {function}, and memrec cannot tell which blocks come or go through that")
        }
        GapCause::Slices => format!("{name} has a GLib older than 2.76, whose slice allocator hides leaks"),
        GapCause::UnseenAllocator { allocator: Allocator::Valgrind, .. } => {
            format!("{who} runs under Valgrind, whose allocator cannot be seen")
        }
        GapCause::UnseenAllocator { module, allocator, why, .. } => {
            let consequence = why_unseen(*allocator, why);
            format!("{module} has an allocator linked in ({}), {consequence}", allocator_name(*allocator))
        }
    }
}

fn why_not_entered(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::ThirtyTwoBit => "it is a 32-bit program",
        Obstacle::Musl => "it is linked to musl",
        Obstacle::Static => "it is statically linked, so no library can be injected",
        Obstacle::Setuid => "it is setuid or setgid, so the loader ignores LD_PRELOAD",
        Obstacle::Unknown => {
            "it ended while starting, or could not reach the recorder, as from a sandbox or with file capabilities"
        }
    }
}

fn allocator_name(allocator: Allocator) -> &'static str {
    match allocator {
        Allocator::Jemalloc => "jemalloc",
        Allocator::Mimalloc => "mimalloc",
        Allocator::Tcmalloc => "tcmalloc",
        Allocator::Go => "Go's",
        Allocator::Sanitizer => "a sanitizer's",
        Allocator::Valgrind => "Valgrind's",
        Allocator::Glibc => "glibc's, called past the hooks",
        Allocator::OwnMalloc => "a malloc of its own",
        Allocator::OwnOperatorNew => "an operator new of its own",
    }
}

/// The clause that says which of an allocator's blocks went unseen, and why.
fn why_unseen(allocator: Allocator, why: &WhyUnseen) -> String {
    match why {
        WhyUnseen::FoundLate if allocator == Allocator::Glibc => "whose first blocks were missed".into(),
        WhyUnseen::FoundLate => "whose first blocks were missed, since it was found only once it ran".into(),
        WhyUnseen::Inlined => "which the compiler has inlined in places that cannot be seen".into(),
        WhyUnseen::Unsupported => "whose blocks cannot be seen".into(),
        WhyUnseen::Stripped { .. } => "whose blocks cannot be seen without its symbols".into(),
        WhyUnseen::Unpatchable { function } => {
            format!("whose blocks cannot be seen, since {function} cannot be patched safely")
        }
        WhyUnseen::Refused { reason } => {
            format!("whose blocks cannot be seen, since it could not be patched: {reason}")
        }
        WhyUnseen::PatchingOff => "whose blocks cannot be seen unless it is patched".into(),
    }
}

pub fn failure(failure: &Failure) -> String {
    match failure {
        Failure::Worded(sentence) => sentence.clone(),
        Failure::Exited { command, status } => format!("{command} exited {status}"),
        Failure::Signalled { command, signal, .. } => {
            format!("{command} was ended by {}", signal_name(*signal))
        }
    }
}

pub fn signal_name(signal: i32) -> String {
    Signal::try_from(signal).map_or(format!("signal {signal}"), |known| known.to_string())
}

/// Why a scan went by the recorded blocks alone.
pub fn no_census(reason: NoCensus) -> &'static str {
    match reason {
        NoCensus::OtherAllocator => "it has an allocator that has no census",
        NoCensus::UnknownLayout => "its malloc is not laid out as in any glibc that memrec knows",
        NoCensus::Inconsistent => {
            "its heap does not add up, so it may be corrupt (AddressSanitizer would tell)"
        }
        NoCensus::Busy => "a thread stayed inside malloc",
    }
}

/// Why a process has no scan, if the recording gives a reason.
pub fn no_scan(image: &ProcessImage, facts: &Facts) -> Option<String> {
    let ending = match image.no_scan.as_ref()? {
        NoScanReason::Worded(sentence) => return Some(sentence.clone()),
        NoScanReason::Failed(failure) => return Some(failure.to_string()),
        NoScanReason::TooCostly => return Some("that would have held it up for too long".into()),
        NoScanReason::OutOfMemory => return Some("it was killed for lack of memory".into()),
        NoScanReason::Exec => "it called exec".into(),
        NoScanReason::ImmediateExit => "it called _exit while other threads ran".into(),
        NoScanReason::Vanished => match facts.fatal_signal(image) {
            Some(signal) => format!("it was ended by {}", signal_name(signal)),
            None => "it was ended by a signal, or by a bare system call".into(),
        },
    };
    Some(format!("{ending}, so it could not be scanned at exit"))
}

/// The recorder learns how a process ended only for the command that it started.
impl Facts {
    /// The signal that ended a process. The recorder learns this only for the command that it has started.
    pub fn fatal_signal(&self, image: &ProcessImage) -> Option<i32> {
        self.failures.iter().find_map(|failure| match *failure {
            Failure::Signalled { pid, signal, .. } if pid == image.process.pid => Some(signal),
            _ => None,
        })
    }
}
