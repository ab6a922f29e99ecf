//! Looks frames up in the loaded modules' `.eh_frame`. Everything here takes several KiB of stack.

use crate::arch::Rule;
use crate::arch::dwarf::{CALLEE_SAVED, STACK_POINTER};
use crate::cfi::{self, Description, FrameState};
use crate::loader::Module;
use crate::wire::mailbox::CallerState;

/// `exit` calls its handlers through no more frames than this.
const NEAR_FRAMES: usize = 8;

fn describe<T>(module: &Module, pc: u64, read: impl FnOnce(Description) -> Option<T>) -> Option<T> {
    let header = module.ranges(libc::PT_GNU_EH_FRAME).next()?.start;
    cfi::describe(header as u64, |address| module.bytes_from(address as usize), pc, read)
}

#[inline(never)]
pub fn rule_at(module: &Module, return_address: usize) -> Rule {
    // The loader's entry point, under which libraries' constructors run, has no description.
    let undescribed = if module.is_loader() { Rule::OUTERMOST } else { Rule::UNKNOWN };
    describe(module, return_address as u64 - 1, |frame| Some(Rule::of(&frame))).unwrap_or(undescribed)
}

/// The function that a frame belongs to, and the frame of its caller.
fn step(frame: &FrameState, read: &mut impl FnMut(usize) -> Option<usize>) -> Option<(u64, FrameState)> {
    describe(&Module::containing(frame.pc as usize)?, frame.pc, |description| {
        let caller = description.caller(frame, |address| read(address as usize).map(|word| word as u64))?;
        Some((description.function, caller))
    })
}

/// Unwinds with every callee-saved register until it has left `function`, which must be near.
/// `state` is a frame whose return address is just below its stack pointer.
#[inline(never)]
pub fn state_outside(
    function: usize,
    state: CallerState,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Option<CallerState> {
    let return_address = read(state.stack_pointer as usize - 8)? as u64;
    let mut frame = FrameState::in_call(return_address, state.stack_pointer, state.registers);
    for _ in 0..NEAR_FRAMES {
        let left;
        (left, frame) = step(&frame, &mut read)?;
        if left == function as u64 {
            let registers = CALLEE_SAVED.map(|register| frame.get(register).unwrap_or(0));
            return Some(CallerState { stack_pointer: frame.get(STACK_POINTER)?, registers, ..state });
        }
    }
    None
}
