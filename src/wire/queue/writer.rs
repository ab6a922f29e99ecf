//! The agent's side of a queue: holding a segment, and appending an entry to it.

use super::layout::{KIND_BITS, Queue, RESTING, STATE_BITS, Segment, words_for};
use crate::wire::SEGMENT_WORDS;
use crate::wire::atomic::AtomicU64;
use crate::wire::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::wire::message::Kind;

/// The state of a segment to which a thread is writing.
const HELD: u64 = 1;

/// The place in the queue where a thread's last entry ended. Any value is safe to resume from, even one that
/// a forked child has inherited.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(4))]
pub struct Bookmark {
    segment: u16,
    words: u16,
}

impl Bookmark {
    pub fn segment(self) -> usize {
        self.segment.into()
    }
}

/// A segment that this thread holds, with room for one entry.
pub struct Held<'a> {
    segment: &'a Segment,
    at: Bookmark,
    /// The stamp of the thread's or the segment's last entry, whichever is later.
    latest: u64,
}

impl<'a> Queue<'a> {
    /// Holds the thread's segment again, unless it lacks room for `words` or has been taken back.
    #[inline(always)]
    pub fn resume(&self, at: Bookmark, words: usize) -> Option<Held<'a>> {
        let has_room = usize::from(at.words) + words <= SEGMENT_WORDS;
        // Every message takes this path, and it compiles to fewer instructions with `filter` than with an `if`.
        let segment = self.segments.get(usize::from(at.segment)).filter(|_| has_room)?;
        let published = u64::from(at.words) << STATE_BITS;
        segment.state.compare_exchange(published | RESTING, published | HELD, Acquire, Relaxed).ok()?;
        Some(Held { segment, at, latest: segment.latest.load(Relaxed) })
    }

    /// Holds the first free segment, for a thread that left off at `previous`. Taking the first keeps
    /// the rest of the queue untouched, and makes a segment's index a measure of how full the queue is.
    pub fn take(&self, previous: Bookmark) -> Option<Held<'a>> {
        for (word, in_use) in self.usage.in_use.iter().enumerate() {
            let mut bits = in_use.load(Relaxed);
            while bits != u64::MAX {
                let bit = bits.trailing_ones();
                let index = word * 64 + bit as usize;
                let segment = self.segments.get(index)?;
                bits = in_use.fetch_or(1 << bit, Acquire);
                let was_free = bits & 1 << bit == 0;
                if was_free {
                    let previous_segment =
                        self.segments.get(usize::from(previous.segment)).unwrap_or(segment);
                    let latest = previous_segment.latest.load(Relaxed).max(segment.latest.load(Relaxed));
                    return Some(Held { segment, at: Bookmark { segment: index as u16, words: 0 }, latest });
                }
            }
        }
        None
    }
}

impl<'a> Held<'a> {
    pub fn index(&self) -> usize {
        self.at.segment.into()
    }

    /// How many words of the segment come before the entry.
    #[inline(always)]
    pub fn position(&self) -> usize {
        self.at.words.into()
    }

    /// The earliest stamp that the entry may have.
    #[inline(always)]
    pub fn earliest_stamp(&self) -> u64 {
        self.latest.wrapping_add(1)
    }

    /// The word that lies this many words after the start of the entry, if it is in this segment.
    #[inline(always)]
    pub fn ahead(&self, words: usize) -> Option<&'a AtomicU64> {
        self.segment.words.get(usize::from(self.at.words) + words)
    }

    /// Writes the entry, shows it to the recorder, and lets go of the segment.
    #[inline(always)]
    pub fn publish(self, stamp: u64, (kind, mut words): (Kind, [u64; 3]), text: &[u8]) -> Bookmark {
        let segment = self.segment;
        let start = usize::from(self.at.words);
        let end = start + words_for(kind, text.len());
        let Some([head, rest @ ..]) = segment.words.get(start..end) else { return self.at };
        let (fields, text_cells) = rest.split_at(kind.words());
        if kind.has_text() {
            words[2] = text.len() as u64;
            for (cell, part) in text_cells.iter().zip(text.chunks(8)) {
                let little_endian = part.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
                cell.store(little_endian, Relaxed);
            }
        }
        head.store(stamp << KIND_BITS | u64::from(kind.0), Relaxed);
        for (cell, word) in fields.iter().zip(words) {
            cell.store(word, Relaxed);
        }
        segment.latest.store(stamp, Relaxed);
        segment.state.store((end as u64) << STATE_BITS | RESTING, Release);
        Bookmark { words: end as u16, ..self.at }
    }
}
