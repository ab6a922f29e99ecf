//! Requests from inside the program. Unlike a message, a request gets an answer, which its sender waits for.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use crate::arch::native::dwarf::CALLEE_SAVED;

pub const TEXT_BYTES: usize = 256;
/// The request that a process makes as it exits. The agent's own requests begin with a NUL, which no command
/// of the control protocol does.
pub const EXITING: &[u8] = b"\0exit";
/// The request of a process that is about to abort.
pub const ABORTING: &[u8] = b"\0abort";
/// Asks for a scan, and is granted only if that finds a leak.
pub const LEAK_QUESTION: &[u8] = b"\0leaks";
/// Asks for a scan that takes the place of the one at exit.
pub const LAST_LEAK_CHECK: &[u8] = b"\0last";

// The states of a mailbox. A sender moves it from FREE through CLAIMED to POSTED. The recorder moves it on to
// TAKEN, and then to GRANTED or REFUSED, after which the sender frees it.
#[cfg(any(agent, test))]
const FREE: u32 = 0;
#[cfg(any(agent, test))]
const CLAIMED: u32 = 1;
const POSTED: u32 = 2;
const TAKEN: u32 = 3;
const GRANTED: u32 = 4;
const REFUSED: u32 = 5;
/// The sender has stopped waiting for a request that the recorder had taken.
#[cfg(any(agent, test))]
const ABANDONED: u32 = 6;

/// The registers and the stack of a waiting thread, as they were when the program called the agent. A scan
/// takes only these for the thread's roots, and none of the agent's own frames.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallerState {
    pub thread_pointer: u64,
    pub stack_pointer: u64,
    /// The thread is on its own stack, and not on a coroutine's, so nothing below the stack pointer is live.
    pub on_own_stack: bool,
    /// The thread is about to end its process, so the other threads must not run on meanwhile.
    pub is_ending: bool,
    pub registers: [u64; CALLEE_SAVED.len()],
}

#[repr(C)]
pub struct Mailbox {
    /// The futex on which the sender waits.
    pub state: AtomicU32,
    length: AtomicU32,
    /// The fields of a [`CallerState`], in their order.
    caller: [AtomicU64; 4 + CALLEE_SAVED.len()],
    text: [AtomicU8; TEXT_BYTES],
}

/// The sender's side.
#[cfg(any(agent, test))]
impl Mailbox {
    /// Posts a line of the control protocol, unless the mailbox is in use or the line too long.
    pub fn post(&self, parts: &[&[u8]], caller: &CallerState) -> bool {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if length > TEXT_BYTES || self.state.compare_exchange(FREE, CLAIMED, Acquire, Relaxed).is_err() {
            return false;
        }
        for (cell, &byte) in self.text.iter().zip(parts.iter().copied().flatten()) {
            cell.store(byte, Relaxed);
        }
        let fields = [
            caller.thread_pointer,
            caller.stack_pointer,
            caller.on_own_stack.into(),
            caller.is_ending.into(),
        ];
        let words = fields.into_iter().chain(caller.registers);
        for (cell, word) in self.caller.iter().zip(words) {
            cell.store(word, Relaxed);
        }
        self.length.store(length as u32, Relaxed);
        self.state.store(POSTED, Release);
        true
    }

    /// Returns whether the request was granted. If there is no answer yet, the error is the state to wait on.
    pub fn collect(&self) -> Result<bool, u32> {
        match self.state.load(Acquire) {
            state @ (GRANTED | REFUSED) => {
                self.state.store(FREE, Release);
                Ok(state == GRANTED)
            }
            state => Err(state),
        }
    }

    /// Stops waiting for an answer. If the recorder has taken the request, the mailbox is not freed, so that
    /// a late answer cannot reach another sender.
    pub fn withdraw(&self) {
        if self.state.compare_exchange(POSTED, FREE, Release, Relaxed).is_err() {
            let _ = self.state.compare_exchange(TAKEN, ABANDONED, AcqRel, Relaxed);
        }
    }
}

/// The recorder's side.
#[cfg(recorder)]
impl Mailbox {
    /// Whether the sender of a request that has been taken is still waiting.
    pub fn is_awaited(&self) -> bool {
        self.state.load(Acquire) == TAKEN
    }

    /// Takes a posted request, if there is one. Copies it to `text`, and returns its length and its sender's
    /// state.
    pub fn take(&self, text: &mut [u8; TEXT_BYTES]) -> Option<(usize, CallerState)> {
        if self.state.load(Relaxed) != POSTED {
            return None;
        }
        self.state.compare_exchange(POSTED, TAKEN, AcqRel, Relaxed).ok()?;
        *text = core::array::from_fn(|at| self.text[at].load(Relaxed));
        let [thread_pointer, stack_pointer, on_own_stack, is_ending, registers @ ..] =
            self.caller.each_ref().map(|word| word.load(Relaxed));
        let caller = CallerState {
            thread_pointer,
            stack_pointer,
            on_own_stack: on_own_stack != 0,
            is_ending: is_ending != 0,
            registers,
        };
        let length = TEXT_BYTES.min(self.length.load(Relaxed) as usize);
        Some((length, caller))
    }

    pub fn answer(&self, granted: bool) {
        self.state.store(if granted { GRANTED } else { REFUSED }, Release);
    }
}
