//! How to get from a frame to its caller's on aarch64.

use gimli::{CfaRule, RegisterRule};

use super::dwarf::{
    ABI, FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER, place_in_signal_frame, without_signature,
};
use crate::cfi::Description;

/// The registers that identify a frame, as they will be once its callee has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    pub return_address: usize,
    pub sp: usize,
    pub fp: usize,
}

/// How to step out of one frame, packed into a word that is never 0. From the highest bit, a plain rule has:
///
/// ```text
/// the frame's size in 16 bytes: 16 bits | the return address's place in words: 7 | two flags | kind: 3
/// ```
///
/// gcc saves the return address near the bottom of a frame and clang near the top, so its place is counted
/// from whichever end is nearer.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule(pub u32);

const KIND_MASK: u32 = 7;
const FROM_SP: u32 = 1;
const FROM_FP: u32 = 2;
/// The caller's frame pointer is saved just below the return address.
const SAVES_FP: u32 = 1 << 3;
/// The return address's place is counted from the bottom of the frame.
const FROM_BOTTOM: u32 = 1 << 4;
const PLACE_SHIFT: u32 = 5;
const SIZE_SHIFT: u32 = 12;

impl Rule {
    pub const BITS: u32 = 28;
    /// The frame to which a signal handler returns.
    pub const SIGNAL: Self = Self(4);
    /// The thread's first frame.
    pub const OUTERMOST: Self = Self(5);
    /// The code has no unwind tables.
    pub const UNKNOWN: Self = Self(6);
    /// The unwind tables say something that does not fit a rule, as when the return address is still in its
    /// register.
    pub const GENERAL: Self = Self(7);
    /// The rule for generated code that keeps frame pointers: `stp x29, x30, [sp, #-16]!; mov x29, sp`.
    pub const FRAME_POINTER_CHAIN: Self = Self(FROM_FP | SAVES_FP | 1 << PLACE_SHIFT | 1 << SIZE_SHIFT);

    pub fn of(frame: &Description) -> Self {
        match frame.row.register(RETURN_ADDRESS) {
            _ if frame.is_signal => Self::SIGNAL,
            Some(RegisterRule::Undefined) => Self::OUTERMOST,
            Some(RegisterRule::Offset(at)) => Self::compact(frame, at).unwrap_or(Self::GENERAL),
            _ => Self::GENERAL,
        }
    }

    /// Packs a description whose return address is saved at this offset from the caller's stack pointer.
    /// Returns `None` if the description does not fit.
    fn compact(frame: &Description, return_at: i64) -> Option<Self> {
        let &CfaRule::RegisterAndOffset { register: base @ (STACK_POINTER | FRAME_POINTER), offset } =
            frame.row.cfa()
        else {
            return None;
        };
        let saves_fp = match frame.row.register(FRAME_POINTER) {
            None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => false,
            Some(RegisterRule::Offset(at)) if Some(at) == return_at.checked_sub(8) => true,
            Some(_) => return None,
        };
        Self::with_return_address(base == FRAME_POINTER, offset, return_at.checked_neg()?, saves_fp)
    }

    /// The caller's stack pointer is `offset` above sp or x29, and its x29 is saved `fp_below` bytes below
    /// that, or unchanged if that is 0.
    #[cfg(test)]
    pub fn plain(from_fp: bool, offset: i64, fp_below: i64) -> Option<Self> {
        Self::with_return_address(from_fp, offset, (fp_below - 8).max(8), fp_below != 0)
    }

    /// Packs the rule for a frame of `size` bytes, whose return address is saved `below_top` bytes below its
    /// top.
    fn with_return_address(from_fp: bool, size: i64, below_top: i64, saves_fp: bool) -> Option<Self> {
        const PLACE_BITS: u32 = SIZE_SHIFT - PLACE_SHIFT;
        let place = match units(below_top, 8, PLACE_BITS) {
            Some(words_from_top) => words_from_top << PLACE_SHIFT,
            None => {
                let words_from_bottom = units(size.checked_sub(below_top)?, 8, PLACE_BITS)?;
                words_from_bottom << PLACE_SHIFT | FROM_BOTTOM
            }
        };
        let size = units(size, 16, Self::BITS - SIZE_SHIFT)? << SIZE_SHIFT;
        let fp_flag = if saves_fp { SAVES_FP } else { 0 };
        let kind = if from_fp { FROM_FP } else { FROM_SP };
        Some(Self(size | place | fp_flag | kind))
    }

    /// Whether the rule reads only [`Self::return_slot`] and [`Self::fp_slot`].
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & KIND_MASK <= FROM_FP
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & KIND_MASK == FROM_FP
    }

    #[inline(always)]
    fn frame_bytes(self) -> usize {
        (self.0 >> SIZE_SHIFT) as usize * 16
    }

    /// Where a plain rule finds the return address.
    #[inline(always)]
    pub fn return_slot(self, caller_sp: usize) -> usize {
        let place = ((self.0 % (1 << SIZE_SHIFT)) >> PLACE_SHIFT) as usize * 8;
        let below_top = if self.0 & FROM_BOTTOM == 0 { place } else { self.frame_bytes() - place };
        caller_sp.wrapping_sub(below_top)
    }

    /// Where a plain rule finds the caller's x29. It is `None` if the frame has left x29 unchanged.
    #[inline(always)]
    pub fn fp_slot(self, caller_sp: usize) -> Option<usize> {
        if self.0 & SAVES_FP == 0 { None } else { Some(self.return_slot(caller_sp).wrapping_sub(8)) }
    }

    /// Returns the caller's frame. `read` reads a word of the stack.
    #[inline(always)]
    pub fn step(self, frame: Registers, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
        if self == Self::SIGNAL {
            let mut saved = |register| read(frame.sp.wrapping_add(place_in_signal_frame(register)? as usize));
            // Adding one makes the interrupted instruction look like the call before a return address.
            let return_address = saved(ABI.interrupted_at)?.wrapping_add(1);
            return Some(Registers { return_address, sp: saved(STACK_POINTER)?, fp: saved(FRAME_POINTER)? });
        }
        let base = if self.uses_fp() { frame.fp } else { frame.sp };
        let sp = base.wrapping_add(self.frame_bytes());
        // A stack only ever leads upward, except across a signal.
        if !self.is_plain() || sp <= frame.sp {
            return None;
        }
        let return_address = without_signature(read(self.return_slot(sp))? as u64) as usize;
        Some(Registers { return_address, sp, fp: self.fp_slot(sp).map_or(Some(frame.fp), read)? })
    }
}

/// Converts bytes to units, if they are whole units and their number fits a field of this many bits.
fn units(bytes: i64, unit: i64, bits: u32) -> Option<u32> {
    let fits = bytes % unit == 0 && (0..unit << bits).contains(&bytes);
    fits.then_some((bytes / unit) as u32)
}
