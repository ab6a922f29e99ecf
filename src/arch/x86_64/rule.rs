//! How to get from a frame to its caller's on x86-64.

use gimli::{CfaRule, RegisterRule};

use super::dwarf::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::cfi::{Description, SimpleExpression};

/// The registers that identify a frame, as they will be once its callee has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    pub return_address: usize,
    pub sp: usize,
    pub fp: usize,
}

/// How to step out of one frame, packed into a word that is never 0. From the highest bit, it has:
///
/// ```text
/// an offset in words: 18 bits | how many words below the caller's rsp its rbp is saved: 8 | kind: 3
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule(pub u32);

const KIND_MASK: u32 = 7;
/// The kinds of rule that have an offset. In the first two, the caller's stack pointer is that far above rsp
/// or rbp. In gcc's realigned frames, it is saved that far below rbp.
const FROM_SP: u32 = 1;
const FROM_FP: u32 = 2;
const REALIGNED: u32 = 3;

const FP_SHIFT: u32 = 3;
const FP_BITS: u32 = 8;
const OFFSET_SHIFT: u32 = FP_SHIFT + FP_BITS;
const OFFSET_BITS: u32 = Rule::BITS - OFFSET_SHIFT;

/// Where the kernel saves rbp, rsp and rip of the interrupted code, as offsets from the stack pointer with
/// which a signal handler returns.
const SIGNAL_FP: usize = 120;
const SIGNAL_SP: usize = 160;
const SIGNAL_IP: usize = 168;

impl Rule {
    pub const BITS: u32 = 29;
    /// The frame to which a signal handler returns.
    pub const SIGNAL: Self = Self(4);
    /// The thread's first frame.
    pub const OUTERMOST: Self = Self(5);
    /// The code has no unwind tables.
    pub const UNKNOWN: Self = Self(6);
    /// The unwind tables say something that does not fit a rule.
    pub const GENERAL: Self = Self(7);
    /// The rule for code without unwind tables that keeps frame pointers: `push %rbp; mov %rsp, %rbp`.
    pub const FRAME_POINTER_CHAIN: Self = Self(FROM_FP | 2 << FP_SHIFT | 2 << OFFSET_SHIFT);

    pub fn of(frame: &Description) -> Self {
        match frame.row.register(RETURN_ADDRESS) {
            _ if frame.is_signal => Self::SIGNAL,
            None | Some(RegisterRule::Undefined) => Self::OUTERMOST,
            Some(RegisterRule::Offset(-8)) => Self::compact(frame).unwrap_or(Self::GENERAL),
            Some(_) => Self::GENERAL,
        }
    }

    /// Packs a description whose return address is in the usual place. Returns `None` if the rest does not
    /// fit.
    fn compact(frame: &Description) -> Option<Self> {
        let fp_rule = frame.row.register(FRAME_POINTER);
        match frame.row.cfa() {
            &CfaRule::RegisterAndOffset { register: base @ (STACK_POINTER | FRAME_POINTER), offset } => {
                let fp_below = match fp_rule {
                    None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
                    Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
                    Some(_) => return None,
                };
                Self::plain(base == FRAME_POINTER, offset, fp_below)
            }
            CfaRule::Expression(cfa) => {
                let Some(RegisterRule::Expression(fp)) = fp_rule else { return None };
                Self::realigned(frame.simple(cfa)?, frame.simple(&fp)?)
            }
            CfaRule::RegisterAndOffset { .. } => None,
        }
    }

    /// The caller's stack pointer is `offset` above rsp or rbp, and its rbp is saved `fp_below`
    /// bytes below that, or unchanged if that is 0.
    pub fn plain(from_fp: bool, offset: i64, fp_below: i64) -> Option<Self> {
        let kind = if from_fp { FROM_FP } else { FROM_SP };
        let fp_words = words(fp_below, FP_BITS)?;
        let offset_words = words(offset, OFFSET_BITS)?;
        Some(Self(kind | fp_words << FP_SHIFT | offset_words << OFFSET_SHIFT))
    }

    /// Recognizes gcc's realigned frame, in which the caller's stack pointer is saved below rbp, and the
    /// caller's rbp is saved at rbp.
    fn realigned(cfa: SimpleExpression, saved_fp: SimpleExpression) -> Option<Self> {
        let at_fp = SimpleExpression { register: FRAME_POINTER, offset: 0, dereferenced: false };
        if cfa.register != FRAME_POINTER || !cfa.dereferenced || saved_fp != at_fp {
            return None;
        }
        let words_below = words(cfa.offset.checked_neg()?, OFFSET_BITS)?;
        Some(Self(REALIGNED | words_below << OFFSET_SHIFT))
    }

    /// Whether the rule reads only the return address and [`Self::fp_slot`].
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & KIND_MASK <= FROM_FP
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & KIND_MASK == FROM_FP
    }

    /// Where a plain rule finds the return address.
    #[inline(always)]
    pub fn return_slot(self, caller_sp: usize) -> usize {
        caller_sp.wrapping_sub(8)
    }

    /// Where a plain rule finds the caller's rbp. It is `None` if the frame has left rbp unchanged.
    #[inline(always)]
    pub fn fp_slot(self, caller_sp: usize) -> Option<usize> {
        // The field counts words and begins at bit 3, so in its place it already counts bytes.
        let below = self.0 as usize & (((1 << FP_BITS) - 1) << FP_SHIFT);
        if below == 0 { None } else { Some(caller_sp.wrapping_sub(below)) }
    }

    /// Returns the caller's frame. `read` reads a word of the stack.
    #[inline(always)]
    pub fn step(self, frame: Registers, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
        let offset = (self.0 >> OFFSET_SHIFT) as usize * 8;
        let (sp, fp_slot) = if self.is_plain() {
            let base = if self.uses_fp() { frame.fp } else { frame.sp };
            let sp = base.wrapping_add(offset);
            (sp, self.fp_slot(sp))
        } else if self.0 & KIND_MASK == REALIGNED {
            (read(frame.fp.wrapping_sub(offset))?, Some(frame.fp))
        } else if self == Self::SIGNAL {
            let mut saved = |offset| read(frame.sp.wrapping_add(offset));
            // Adding one makes the interrupted instruction look like the call before a return address.
            let return_address = saved(SIGNAL_IP)?.wrapping_add(1);
            return Some(Registers { return_address, sp: saved(SIGNAL_SP)?, fp: saved(SIGNAL_FP)? });
        } else {
            return None;
        };
        // A stack only ever leads upward, except across a signal.
        if sp <= frame.sp {
            return None;
        }
        Some(Registers {
            return_address: read(self.return_slot(sp))?,
            sp,
            fp: fp_slot.map_or(Some(frame.fp), read)?,
        })
    }
}

/// Converts bytes to words, if they are whole words and their number fits a field of this many bits.
fn words(bytes: i64, bits: u32) -> Option<u32> {
    let fits = bytes % 8 == 0 && (0..8 << bits).contains(&bytes);
    fits.then_some((bytes / 8) as u32)
}
