//! Remembers the inner frames of recent stacks, so that a program that alternates among a few needs no walk.
//!
//! The [trail](super::trail) holds one stack. A shortcut leads from an innermost frame to a frame of the trail,
//! and lists the stack words that the walk between them read. If those words are unchanged, another walk would
//! take the same steps. Checking them takes independent loads, where a walk is a chain of rule lookups.

use super::frame::KnownFrame;
use crate::arch::Registers;

/// The most stack words that one shortcut spans.
pub const SPAN: usize = 16;
const SLOT_BITS: u32 = 8;
/// How many slots are tried for stacks that begin with the same frame.
const PROBES: usize = 3;

/// A stack word that a walk has read. The low 16 bits are its distance from the stack pointer in words, and
/// the rest are its value.
#[derive(Clone, Copy)]
struct ExpectedWord(u64);

impl ExpectedWord {
    /// Returns `None` if the word is too far from the stack pointer `sp`, or its value is too large.
    fn new(sp: usize, (address, value): (usize, usize)) -> Option<Self> {
        let offset = address.wrapping_sub(sp);
        let fits = offset.is_multiple_of(8) && offset / 8 <= usize::from(u16::MAX) && value >> 48 == 0;
        fits.then_some(Self((value << 16 | (offset / 8)) as u64))
    }

    #[inline(always)]
    fn address(self, sp: usize) -> usize {
        sp.wrapping_add(usize::from(self.0 as u16) * 8)
    }

    #[inline(always)]
    fn value(self) -> usize {
        (self.0 >> 16) as usize
    }
}

/// The way from a stack's innermost frame to a frame further out.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Shortcut {
    /// The frame where the shortcut begins, whose node stands for the whole stack. In an empty slot, its
    /// stack pointer is 0.
    pub innermost: KnownFrame,
    /// The shortcut holds only while the trail has this frame, with the callers that it had.
    pub end: KnownFrame,
    /// The words that lead from `innermost` to `end`, innermost first. If there are too few, the last is
    /// repeated.
    words: [ExpectedWord; SPAN],
}

/// The index at which a shortcut is stored, or would be.
#[derive(Clone, Copy)]
pub struct Slot(usize);

/// All zeros is an empty table.
#[repr(C)]
pub struct Shortcuts {
    /// Whether any slot is filled. An unused table is not cleared, since that would touch pages that may
    /// never be needed.
    is_used: bool,
    slots: [Shortcut; 1 << SLOT_BITS],
}

impl Shortcuts {
    pub fn forget(&mut self) {
        if core::mem::take(&mut self.is_used) {
            for shortcut in &mut self.slots {
                shortcut.innermost = KnownFrame::default();
            }
        }
    }

    /// Looks for a shortcut from `frame` whose words are unchanged. Also returns the slot where the search
    /// ended, which is where a new shortcut from this frame belongs.
    #[inline(always)]
    pub fn find(&self, frame: Registers, peek: impl Fn(usize) -> Option<usize>) -> (Slot, Option<&Shortcut>) {
        let mut hash = mix(frame.sp as u64, frame.return_address);
        for probe in 1.. {
            let slot = Slot((hash >> (u64::BITS - SLOT_BITS)) as usize);
            let shortcut = &self.slots[slot.0];
            if !shortcut.innermost.is(frame) {
                return (slot, None);
            }
            let changed_value = shortcut.words.iter().find_map(|word| {
                let value = peek(word.address(frame.sp));
                (value != Some(word.value())).then_some(value)
            });
            match changed_value {
                None => return (slot, Some(shortcut)),
                // The first word that differs is where this stack parts from the other, and so tells them
                // apart.
                Some(Some(value)) if probe < PROBES => hash = mix(hash, value),
                Some(_) => return (slot, None),
            }
        }
        unreachable!("the last probe returns")
    }

    /// Stores a shortcut, unless a word does not fit. `words` are the addresses and values that lead from
    /// `innermost` to `end`, outermost first.
    pub fn remember(&mut self, slot: Slot, innermost: KnownFrame, end: KnownFrame, words: &[(usize, usize)]) {
        let sp = innermost.registers.sp;
        let Some(outermost) = words.first().and_then(|&word| ExpectedWord::new(sp, word)) else { return };
        let mut expected = [outermost; SPAN];
        for (cell, &word) in expected.iter_mut().zip(words.iter().rev()) {
            let Some(word) = ExpectedWord::new(sp, word) else { return };
            *cell = word;
        }
        self.is_used = true;
        self.slots[slot.0] = Shortcut { innermost, end, words: expected };
    }
}

#[inline(always)]
fn mix(hash: u64, word: usize) -> u64 {
    (hash.rotate_left(26) ^ word as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[cfg(test)]
impl Default for Shortcuts {
    fn default() -> Self {
        let frame = KnownFrame::default();
        let empty = Shortcut { innermost: frame, end: frame, words: [ExpectedWord(0); SPAN] };
        Self { is_used: false, slots: [empty; _] }
    }
}
