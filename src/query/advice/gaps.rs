//! How to close each kind of gap in a recording.

use crate::format::{Allocator, GapCause, Obstacle, WhyUnseen};

/// What to do about a gap, if anything can be done.
pub fn remedy(cause: &GapCause) -> Option<String> {
    let remedy = match cause {
        GapCause::Worded(_)
        | GapCause::TooMany
        | GapCause::Killed { .. }
        | GapCause::KilledForMemory { .. } => {
            return None;
        }
        GapCause::NotEntered { obstacle, .. } => for_obstacle(*obstacle),
        GapCause::EnvironmentCleared { .. } => "keep LD_PRELOAD and MEMREC_SOCKET",
        GapCause::ShellUnreached { .. } => "run memrec in the same place",
        GapCause::ChildUnreached => "leave it three descriptors (ulimit -n)",
        GapCause::TurnedAway { limit, .. } => return Some(limit.remedy().to_string()),
        GapCause::RecorderOutOfMemory { limit } => {
            return Some(format!("{}, or sample less with --sample 512k", limit.remedy()));
        }
        GapCause::RegistrationLost | GapCause::Stalled => "record again",
        GapCause::AgentOutOfMemory => "raise its limit (ulimit -v)",
        GapCause::Scribbled => "find its wild pointer with AddressSanitizer",
        GapCause::UnknownEntry { .. } => "call another of the allocator's functions, or try a newer memrec",
        GapCause::Slices => "start it with G_SLICE=always-malloc, as `record --leak-check` does",
        GapCause::UnseenAllocator { allocator: Allocator::Valgrind, .. } => "record it without Valgrind",
        GapCause::UnseenAllocator { allocator, why, is_rust_program, .. } => {
            let mut remedy = for_unseen_allocator(*allocator, why);
            if *is_rust_program {
                remedy += ", or wrap the global allocator in memrec::Recorded";
            }
            return Some(remedy);
        }
    };
    Some(remedy.into())
}

fn for_obstacle(obstacle: Obstacle) -> &'static str {
    match obstacle {
        Obstacle::ThirtyTwoBit => "build it for 64 bits",
        Obstacle::Musl => "build it against glibc",
        Obstacle::Static => "link it dynamically",
        Obstacle::Setuid => "record a copy without those bits",
        Obstacle::Unknown => "run memrec in the same place",
    }
}

fn for_unseen_allocator(allocator: Allocator, why: &WhyUnseen) -> String {
    let remedy = match (why, allocator) {
        (WhyUnseen::FoundLate, Allocator::Glibc) => "load libraries with dlopen, and not dlmopen",
        (WhyUnseen::FoundLate | WhyUnseen::Unpatchable { .. } | WhyUnseen::Refused { .. }, _) => {
            "link it dynamically"
        }
        (WhyUnseen::Inlined, Allocator::Jemalloc | Allocator::Mimalloc) => {
            "build the allocator without link-time optimization"
        }
        (WhyUnseen::Inlined, _) => "mark it noinline",
        (WhyUnseen::Unsupported, Allocator::Go) => "use Go's own heap profile, or see --heap mmap",
        (WhyUnseen::Unsupported, Allocator::Sanitizer) => "record a build without the sanitizer",
        (WhyUnseen::Unsupported, _) => "link it dynamically, or see --heap mmap",
        (WhyUnseen::Stripped { debug_file: Some(path) }, _) => {
            return format!("record an unstripped build, or put its debug file at {path}");
        }
        (WhyUnseen::Stripped { debug_file: None }, _) => "record an unstripped build",
        (WhyUnseen::PatchingOff, _) => "record without --no-patch",
    };
    remedy.into()
}
