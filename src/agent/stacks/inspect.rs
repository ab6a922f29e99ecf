//! Walks that answer a question about the thread's own stack, and record nothing.

#![allow(unsafe_code)]

use super::capture::{borrow_scratch, is_own_code, rule_at};
use super::cfi::{self, FrameInCall};
use super::reader::StackReader;
use crate::arch::{Registers, Rule};
use crate::thread::Thread;
use crate::transport::session::Session;

/// The frame that called `function`. `frame` is a live frame of this thread that is inside that call.
pub fn frame_outside(session: &Session, function: usize, frame: FrameInCall) -> Option<FrameInCall> {
    let mut scratch = borrow_scratch(session, Thread::current())?;
    let mut stack = reader_from(frame.registers());
    scratch.space().side_stack.run(|| cfi::frame_outside(function, frame, |address| stack.read(address)))?
}

/// Whether the callers of a live frame lead to the thread's first frame. On a coroutine's or a signal's stack
/// they do not, and the thread's own stack may then have other live frames.
pub fn is_on_own_stack(session: &Session, frame: Registers) -> bool {
    let verdict = |_, rule| match rule {
        Rule::SIGNAL => Some(false),
        Rule::OUTERMOST => Some(true),
        _ => None,
    };
    find_outward(session, frame, verdict) == Some(true)
}

/// Whether a hook that began with its stack at `hook_address` is certainly not among a live frame's callers.
pub fn is_outside_hook(session: &Session, frame: Registers, hook_address: usize) -> bool {
    let verdict = |frame: Registers, rule| match rule {
        _ if is_own_code(frame.return_address) => Some(false),
        Rule::OUTERMOST => Some(true),
        Rule::UNKNOWN | Rule::GENERAL => Some(frame.sp > hook_address),
        _ => None,
    };
    find_outward(session, frame, verdict) == Some(true)
}

fn reader_from(frame: Registers) -> StackReader {
    // SAFETY: the word below a live frame's stack pointer belongs to the hook that it has called.
    unsafe { StackReader::new(&Thread::current().stack, frame.sp - 8) }
}

/// Steps outward from `frame` until `verdict` gives an answer. Returns `None` if the walk ends first.
fn find_outward<T>(
    session: &Session,
    mut frame: Registers,
    verdict: impl Fn(Registers, Rule) -> Option<T>,
) -> Option<T> {
    let mut scratch = borrow_scratch(session, Thread::current())?;
    let mut stack = reader_from(frame);
    loop {
        let rule = rule_at(frame.return_address, &mut scratch.space().side_stack);
        if let Some(verdict) = verdict(frame, rule) {
            return Some(verdict);
        }
        frame = rule.step(frame, |address| stack.read(address))?;
    }
}
