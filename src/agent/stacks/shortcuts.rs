//! Remembers the inner frames of recent stacks, so that a program that alternates among a few needs no walk.
//!
//! The [trail](super::trail) holds one stack. A shortcut leads from an innermost frame to a frame of the trail,
//! and lists the stack words that the walk between them read. If those words are unchanged, another walk would
//! take the same steps. Checking them takes independent loads, where a walk is a chain of rule lookups.

use super::frame::KnownFrame;
use crate::arch::Registers;

/// The most stack words that one shortcut spans.
pub const SPAN: usize = 16;
const PLACE_BITS: u32 = 8;
/// Stacks that begin with the same frame are told apart in this many steps.
const PROBES: usize = 3;

/// A stack word as a walk has read it: its value, above 16 bits that count words from the stack pointer.
#[derive(Clone, Copy)]
struct ExpectedWord(u64);

impl ExpectedWord {
    /// `None` if the word is too far from the stack pointer `sp`, or its value is too large.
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
    /// Its node is the whole stack's. Its stack pointer is 0 in an empty place.
    pub innermost: KnownFrame,
    /// The shortcut holds only while the trail has this frame, with the callers that it had.
    pub end: KnownFrame,
    /// Innermost first. A shorter span repeats its last word.
    words: [ExpectedWord; SPAN],
}

/// Where a shortcut belongs that was not found.
#[derive(Clone, Copy)]
pub struct Place(usize);

/// All zeros is an empty table.
#[repr(C)]
pub struct Shortcuts {
    /// Whether any place is filled. Clearing them all would touch pages that may never be needed.
    is_used: bool,
    places: [Shortcut; 1 << PLACE_BITS],
}

impl Shortcuts {
    pub fn forget(&mut self) {
        if core::mem::take(&mut self.is_used) {
            for shortcut in &mut self.places {
                shortcut.innermost = KnownFrame::default();
            }
        }
    }

    /// The shortcut from `frame` whose words are unchanged, if there is one, and in any case its place.
    #[inline(always)]
    pub fn find(
        &self,
        frame: Registers,
        peek: impl Fn(usize) -> Option<usize>,
    ) -> (Place, Option<&Shortcut>) {
        let mut hash = mix(frame.sp as u64, frame.return_address);
        for probe in 1.. {
            let place = Place((hash >> (u64::BITS - PLACE_BITS)) as usize);
            let shortcut = &self.places[place.0];
            if !shortcut.innermost.is(frame) {
                return (place, None);
            }
            let changed_value = shortcut.words.iter().find_map(|word| {
                let value = peek(word.address(frame.sp));
                (value != Some(word.value())).then_some(value)
            });
            match changed_value {
                None => return (place, Some(shortcut)),
                // The first word that differs is where this stack parts from the other, and so tells them apart.
                Some(Some(value)) if probe < PROBES => hash = mix(hash, value),
                Some(_) => return (place, None),
            }
        }
        unreachable!("the last probe returns")
    }

    /// `words` are the addresses and values that lead from `innermost` to `end`, outermost first.
    pub fn remember(
        &mut self,
        place: Place,
        innermost: KnownFrame,
        end: KnownFrame,
        words: &[(usize, usize)],
    ) {
        let sp = innermost.registers.sp;
        let Some(outermost) = words.first().and_then(|&word| ExpectedWord::new(sp, word)) else { return };
        let mut expected = [outermost; SPAN];
        for (cell, &word) in expected.iter_mut().zip(words.iter().rev()) {
            let Some(word) = ExpectedWord::new(sp, word) else { return };
            *cell = word;
        }
        self.is_used = true;
        self.places[place.0] = Shortcut { innermost, end, words: expected };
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
        Self { is_used: false, places: [empty; _] }
    }
}
