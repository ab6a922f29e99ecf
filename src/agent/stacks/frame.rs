//! A frame that an earlier walk has been through.

use crate::arch::Registers;

/// A frame, with the node of the stack that begins at it.
#[derive(Clone, Copy, Default)]
pub struct KnownFrame {
    pub registers: Registers,
    pub node: u32,
    /// How many of the trail's first words lead from this frame outward.
    pub words: u16,
    /// The low bits count the frames that lie further out, which gives this frame's index in the trail. The
    /// top bit is [`NEEDS_FP`].
    depth_and_flag: u16,
}

/// Set if the walk outward from a frame uses the frame pointer. In most code that is an ordinary register,
/// whose value must not spoil a match.
const NEEDS_FP: u16 = 1 << 15;

impl KnownFrame {
    #[inline(always)]
    pub fn new(registers: Registers, node: u32, words: usize, depth: usize, needs_fp: bool) -> Self {
        let flag = if needs_fp { NEEDS_FP } else { 0 };
        Self { registers, node, words: words as u16, depth_and_flag: depth as u16 | flag }
    }

    #[inline(always)]
    pub fn depth(&self) -> usize {
        usize::from(self.depth_and_flag & !NEEDS_FP)
    }

    #[inline(always)]
    pub fn needs_fp(&self) -> bool {
        self.depth_and_flag & NEEDS_FP != 0
    }

    /// Whether a walk from `frame` starts as the walk from this frame did.
    #[inline(always)]
    pub fn is(&self, frame: Registers) -> bool {
        let Registers { return_address, sp, fp } = self.registers;
        sp == frame.sp && return_address == frame.return_address && (!self.needs_fp() || fp == frame.fp)
    }

    /// Whether both are the same frame with the same callers.
    #[inline(always)]
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.node == other.node && self.depth_and_flag == other.depth_and_flag && self.is(other.registers)
    }
}
