//! How to get from a frame to its caller's on x86-64.

use gimli::{CfaRule, RegisterRule};

use super::dwarf::{FRAME_POINTER, RETURN_ADDRESS, STACK_POINTER};
use crate::cfi::{Description, SimpleExpression};

/// A frame, as it will be once its callee has returned.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Registers {
    pub return_address: usize,
    pub sp: usize,
    pub fp: usize,
}

/// Bits 0 to 2 are the kind, 3 to 10 where rbp is saved, and the rest an offset; both count words.
/// No rule is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Rule(pub u32);

const FROM_SP: u32 = 1;
const FROM_FP: u32 = 2;
const REALIGNED: u32 = 3;

/// Where the kernel saves these registers, from the stack pointer of a signal's trampoline.
const SIGNAL_FP: usize = 120;
const SIGNAL_SP: usize = 160;
const SIGNAL_IP: usize = 168;

impl Rule {
    pub const BITS: u32 = 29;
    pub const SIGNAL: Self = Self(4);
    /// The thread's first frame.
    pub const OUTERMOST: Self = Self(5);
    /// The code has no description.
    pub const UNKNOWN: Self = Self(6);
    /// Its description does not fit a rule.
    pub const GENERAL: Self = Self(7);
    /// What code without a description does if it keeps frame pointers: `push %rbp; mov %rsp, %rbp`.
    pub const FRAME_POINTER_CHAIN: Self = Self(FROM_FP | 2 << 3 | 2 << 11);

    pub fn of(frame: &Description) -> Self {
        match frame.row.register(RETURN_ADDRESS) {
            _ if frame.is_signal => Self::SIGNAL,
            None | Some(RegisterRule::Undefined) => Self::OUTERMOST,
            Some(RegisterRule::Offset(-8)) => Self::compact(frame).unwrap_or(Self::GENERAL),
            Some(_) => Self::GENERAL,
        }
    }

    fn compact(frame: &Description) -> Option<Self> {
        match (frame.row.cfa(), frame.row.register(FRAME_POINTER)) {
            (
                &CfaRule::RegisterAndOffset { register: base @ (STACK_POINTER | FRAME_POINTER), offset },
                fp,
            ) => {
                let fp_below = match fp {
                    None | Some(RegisterRule::Undefined | RegisterRule::SameValue) => 0,
                    Some(RegisterRule::Offset(offset)) => offset.checked_neg()?,
                    Some(_) => return None,
                };
                Self::plain(base == FRAME_POINTER, offset, fp_below)
            }
            (CfaRule::Expression(cfa), Some(RegisterRule::Expression(fp))) => {
                let at_fp = SimpleExpression { register: FRAME_POINTER, offset: 0, dereferenced: false };
                let cfa =
                    frame.simple(cfa).filter(|cfa| cfa.register == FRAME_POINTER && cfa.dereferenced)?;
                Self::realigned(cfa.offset.checked_neg()?).filter(|_| frame.simple(&fp) == Some(at_fp))
            }
            _ => None,
        }
    }

    /// The caller's stack pointer is `offset` above rsp or rbp, and its rbp is saved `fp_below`
    /// bytes below that, or unchanged if that is 0.
    pub fn plain(from_fp: bool, offset: i64, fp_below: i64) -> Option<Self> {
        Some(Self(
            if from_fp { FROM_FP } else { FROM_SP }
                | words(fp_below, 8)? << 3
                | words(offset, Self::BITS - 11)? << 11,
        ))
    }

    /// gcc's realigned frame: the caller's stack pointer is saved `below` rbp, and its rbp at rbp.
    fn realigned(below: i64) -> Option<Self> {
        Some(Self(REALIGNED | words(below, Self::BITS - 11)? << 11))
    }

    /// Whether the rule reads only the return address and [`Self::fp_slot`].
    #[inline(always)]
    pub fn is_plain(self) -> bool {
        self.0 & 7 <= FROM_FP
    }

    #[inline(always)]
    pub fn uses_fp(self) -> bool {
        self.0 & 7 == FROM_FP
    }

    /// Where a plain rule finds the return address.
    #[inline(always)]
    pub fn return_slot(self, caller_sp: usize) -> usize {
        caller_sp.wrapping_sub(8)
    }

    /// Where a plain rule finds the caller's rbp.
    #[inline(always)]
    pub fn fp_slot(self, caller_sp: usize) -> Option<usize> {
        let below = self.0 as usize & 0xff << 3;
        (below != 0).then(|| caller_sp.wrapping_sub(below))
    }

    /// The caller's frame. A stack only ever leads upward, except across a signal.
    #[inline(always)]
    pub fn step(self, frame: Registers, mut read: impl FnMut(usize) -> Option<usize>) -> Option<Registers> {
        let offset = (self.0 >> 11) as usize * 8;
        let (sp, fp_slot) = if self.is_plain() {
            let sp = if self.uses_fp() { frame.fp } else { frame.sp }.wrapping_add(offset);
            (sp, self.fp_slot(sp))
        } else if self.0 & 7 == REALIGNED {
            (read(frame.fp.wrapping_sub(offset))?, Some(frame.fp))
        } else if self == Self::SIGNAL {
            let mut saved = |offset| read(frame.sp.wrapping_add(offset));
            // One more makes the interrupted instruction look like the call before a return address.
            let return_address = saved(SIGNAL_IP)?.wrapping_add(1);
            return Some(Registers { return_address, sp: saved(SIGNAL_SP)?, fp: saved(SIGNAL_FP)? });
        } else {
            return None;
        };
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

fn words(bytes: i64, bits: u32) -> Option<u32> {
    (bytes % 8 == 0 && (0..8 << bits).contains(&bytes)).then_some((bytes / 8) as u32)
}
