//! Walks the stack of a stopped thread in another process.

use std::iter;

use super::libraries::{Libraries, Library};
use super::trace::HeldThread;
use crate::arch::native::dwarf::STACK_POINTER;
use crate::cfi::FrameState;

/// The walk ends after this many frames, since a damaged stack may lead in a circle.
const MAX_FRAMES: usize = 1 << 16;

/// One function's part of a stack, which spans from `stack_pointer` up to `cfa`.
#[derive(Clone, Copy)]
pub struct UnwoundFrame<'a> {
    /// An address within the instruction that the function is running. In a caller, that instruction is the
    /// call.
    pub pc: u64,
    pub stack_pointer: u64,
    /// The module that holds the code. It is `None` for generated code.
    pub library: Option<&'a Library>,
    /// Where the function begins. It is `None` in code without unwind tables, where the walk ends.
    pub function: Option<u64>,
    /// The canonical frame address: the caller's stack pointer before the call.
    pub cfa: Option<u64>,
    /// Whether this is the frame to which a signal handler returns. If so, the next frame was interrupted,
    /// and did not make a call.
    pub is_signal: bool,
}

impl From<&HeldThread<'_>> for FrameState {
    fn from(thread: &HeldThread) -> Self {
        Self::new(thread.registers().pc(), thread.registers().general())
    }
}

/// Returns the frames from `innermost` outward. `read` reads a word of the process's memory.
pub fn frames(
    libraries: &Libraries,
    innermost: FrameState,
    mut read: impl FnMut(u64) -> Option<u64>,
) -> impl Iterator<Item = UnwoundFrame<'_>> {
    let mut next = Some(innermost);
    let step = move || {
        let state = next.take()?;
        let mut frame = UnwoundFrame {
            pc: state.pc,
            stack_pointer: state.get(STACK_POINTER)?,
            library: libraries.at(state.pc),
            function: None,
            cfa: None,
            is_signal: false,
        };
        next = frame.library.and_then(|library| {
            library.describe(state.pc, |description| {
                frame.function = Some(description.function);
                frame.is_signal = description.is_signal;
                frame.cfa = description.cfa(&state, &mut read);
                // A stack only ever leads upward, except across a signal.
                if frame.cfa? < frame.stack_pointer && !frame.is_signal {
                    return None;
                }
                description.caller(&state, &mut read)
            })
        });
        Some(frame)
    };
    iter::from_fn(step).take(MAX_FRAMES)
}
