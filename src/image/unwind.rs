//! Walks the stack of an image's thread.

use super::{Image, PageCache, Thread};
use crate::address::Address;
use crate::cfi::FrameState;

/// A damaged stack may lead in a circle, so a walk ends after this many frames.
const MAX_FRAMES: usize = 1 << 16;

/// One function's part of a stack, which spans from `stack_pointer` up to `cfa`.
#[derive(Clone, Copy, Debug)]
pub struct StackFrame {
    /// An address within the instruction that the function is running. In a caller, that instruction is the call.
    pub pc: Address,
    /// The frame's registers, by their DWARF numbers.
    pub state: FrameState,
    pub stack_pointer: Address,
    pub frame_pointer: Option<Address>,
    /// The canonical frame address. It is `None` in code without unwind tables, where the walk ends.
    pub cfa: Option<Address>,
    /// A signal's handler returns to this frame, which means that the next frame outward was interrupted.
    pub is_signal: bool,
}

impl Image {
    /// A thread's frames, from the innermost outward.
    pub fn frames(&self, thread: &Thread, cache: &mut PageCache) -> Vec<StackFrame> {
        let mut frames = Vec::new();
        let mut next = Some(thread.innermost);
        while let Some(state) = next
            && let Some(stack_pointer) = state.get(self.processor.abi.stack_pointer)
            && frames.len() < MAX_FRAMES
        {
            let mut frame = StackFrame {
                pc: Address(state.pc),
                state,
                stack_pointer: Address(stack_pointer),
                frame_pointer: state.get(self.processor.frame_pointer).map(Address),
                cfa: None,
                is_signal: false,
            };
            next = self.step_out_of(&mut frame, cache);
            frames.push(frame);
        }
        frames
    }

    /// Fills in what the unwind tables say of a frame, and returns its caller's registers.
    fn step_out_of(&self, frame: &mut StackFrame, cache: &mut PageCache) -> Option<FrameState> {
        let mut read = |address: u64| cache.word(Address(address));
        self.modules.at(frame.pc)?.describe(self.processor.abi, frame.pc, |description| {
            frame.is_signal = description.is_signal;
            frame.cfa = description.cfa(&frame.state, &mut read).map(Address);
            // A stack only ever leads upward, except across a signal.
            if frame.cfa? < frame.stack_pointer && !frame.is_signal {
                return None;
            }
            description.caller(&frame.state, &mut read)
        })
    }
}
