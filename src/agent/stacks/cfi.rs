//! Looks frames up in the loaded modules' `.eh_frame`. Everything here takes several KiB of stack.

use super::trail::MAX_FRAMES;
use crate::arch::dwarf::{ABI, CALLEE_SAVED, FRAME_POINTER, STACK_POINTER};
use crate::arch::{Registers, Rule, SavedRegisters};
use crate::cfi::{self, Description, FrameState};
use crate::loader::Module;

/// `exit` calls its handlers through no more frames than this.
const NEAR_FRAMES: usize = 8;

/// A frame that is waiting for a call to return, with the registers that it will have afterwards.
#[derive(Clone, Copy, Default)]
pub struct FrameInCall {
    return_address: u64,
    pub stack_pointer: u64,
    pub callee_saved: [u64; CALLEE_SAVED.len()],
}

impl From<&SavedRegisters> for FrameInCall {
    fn from(saved: &SavedRegisters) -> Self {
        Self {
            return_address: saved.return_address(),
            stack_pointer: saved.stack_pointer(),
            callee_saved: saved.callee_saved,
        }
    }
}

impl FrameInCall {
    fn of(frame: &FrameState) -> Option<Self> {
        let callee_saved = CALLEE_SAVED.map(|register| frame.get(register).unwrap_or(0));
        Some(Self { return_address: frame.pc + 1, stack_pointer: frame.get(STACK_POINTER)?, callee_saved })
    }

    fn state(self) -> FrameState {
        FrameState::in_call(&ABI, self.return_address, self.stack_pointer, &self.callee_saved)
    }

    pub fn registers(self) -> Registers {
        let mut saved = CALLEE_SAVED.into_iter().zip(self.callee_saved);
        let fp =
            saved.find(|&(register, _)| register == FRAME_POINTER).map_or(0, |(_, value)| value as usize);
        Registers { return_address: self.return_address as usize, sp: self.stack_pointer as usize, fp }
    }
}

fn describe<T>(module: &Module, pc: u64, read: impl FnOnce(Description) -> Option<T>) -> Option<T> {
    let header = module.ranges(libc::PT_GNU_EH_FRAME).next()?.start;
    cfi::describe(&ABI, header as u64, |address| module.bytes_from(address as usize), pc, read)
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

/// Returns the frame that called `function`, which must be among the first few callers of `frame`.
#[inline(never)]
pub fn frame_outside(
    function: usize,
    frame: FrameInCall,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Option<FrameInCall> {
    let mut frame = frame.state();
    for _ in 0..NEAR_FRAMES {
        let finished_function;
        (finished_function, frame) = step(&frame, &mut read)?;
        if finished_function == function as u64 {
            return FrameInCall::of(&frame);
        }
    }
    None
}

/// The caller of a frame whose rule is [`Rule::GENERAL`]. It may depend on any register, and the only way
/// to know those is to unwind from a frame further in, in which they are all known.
#[inline(never)]
pub fn caller_of(
    wanted: Registers,
    further_in: FrameInCall,
    mut read: impl FnMut(usize) -> Option<usize>,
) -> Option<Registers> {
    let mut frame = further_in.state();
    for _ in 0..2 * MAX_FRAMES {
        let here = FrameInCall::of(&frame)?.registers();
        frame = step(&frame, &mut read)?.1;
        if here.sp == wanted.sp && here.return_address == wanted.return_address {
            return Some(FrameInCall::of(&frame)?.registers());
        }
    }
    None
}
