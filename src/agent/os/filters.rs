//! The seccomp filters that the program has installed, so that the agent makes no call that they punish.
//!
//! A filter may bind one thread only, but the agent obeys it in all. A forked child inherits these copies as it
//! does the filters.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use crate::seccomp::{self, HOOK_CALLS, START_CALLS, Verdict};

/// Room for two filters of the greatest length. With more than fits, the agent makes no calls at all.
const CAPACITY: usize = 2 * (libc::BPF_MAXINSNS as usize + 1);

/// The filters, one after another. Each begins with its length, which stays 0 until its instructions have
/// been written.
static WORDS: [AtomicU64; CAPACITY] = [const { AtomicU64::new(0) }; _];
/// How many of those words have been claimed. More than there are means that every call is forbidden.
static USED: AtomicUsize = AtomicUsize::new(0);
static COUNTER_IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Notes a filter that is about to be installed.
pub fn add(instructions: impl ExactSizeIterator<Item = u64>) {
    let length = instructions.len();
    let start = USED.fetch_add(1 + length, Relaxed);
    if let Some([head, body @ ..]) = WORDS.get(start..=start + length) {
        for (word, instruction) in body.iter().zip(instructions) {
            word.store(instruction, Relaxed);
        }
        head.store(length as u64, Release);
    }
}

/// Notes seccomp's strict mode, which allows nothing that the agent needs.
pub fn forbid_everything() {
    USED.fetch_add(CAPACITY + 1, Relaxed);
    forbid_counter();
}

/// Notes that reading the processor's counter is about to raise a signal. Reading the kernel's clock would
/// too, since that uses the counter.
pub fn forbid_counter() {
    COUNTER_IS_FORBIDDEN.store(true, Relaxed);
}

#[inline(always)]
pub fn counter_is_forbidden() -> bool {
    COUNTER_IS_FORBIDDEN.load(Relaxed)
}

/// Whether making the call would kill the program, or raise a signal.
#[inline(always)]
pub fn is_fatal(number: i64, arguments: &[u64; 6]) -> bool {
    USED.load(Relaxed) != 0 && is_fatal_to_any(number, arguments)
}

#[cold]
#[inline(never)]
fn is_fatal_to_any(number: i64, arguments: &[u64; 6]) -> bool {
    let Some(mut words) = WORDS.get(..USED.load(Relaxed)) else { return true };
    while let [head, rest @ ..] = words {
        let length = head.load(Acquire) as usize;
        let Some((filter, later)) = rest.split_at_checked(length) else { break };
        if length == 0 {
            break;
        }
        let instruction = |at: usize| filter.get(at).map(|word| word.load(Relaxed));
        if seccomp::judge(instruction, number, arguments) == Verdict::Fatal {
            return true;
        }
        words = later;
    }
    false
}

/// Whether the agent may be loaded into a new program. It would not know of these filters there, so they must
/// allow all of its calls.
pub fn allow_new_agent() -> bool {
    let mut calls = HOOK_CALLS.iter().chain(START_CALLS);
    !counter_is_forbidden() && !calls.any(|call| is_fatal(call.number, &call.arguments))
}
