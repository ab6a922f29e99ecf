//! The recorder's side of a queue: reading entries, and taking segments back.

use super::layout::{KIND_BITS, Queue, RESTING, STATE_BITS, Segment, words_for};
use crate::wire::SEGMENT_WORDS;
use crate::wire::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::wire::message::{Kind, Message};

/// The state of a segment that has no published words.
const FREE: u64 = 0;

/// A message as the recorder finds it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Entry {
    pub kind: Kind,
    pub words: [u64; 3],
    pub text_bytes: usize,
    /// The position of the first word after the entry.
    pub end: usize,
}

impl Entry {
    /// Returns `None` if the entry's kind is not one that an agent writes.
    #[inline(always)]
    pub fn message(&self) -> Option<Message> {
        Message::unpack(self.kind, self.words)
    }
}

impl<'a> Queue<'a> {
    pub fn segments(&self) -> &'a [Segment] {
        self.segments
    }

    /// Frees a segment whose first `read` words have been read, and returns true. Returns false if the
    /// segment is held, or has more words by now.
    pub fn take_back(&self, index: usize, read: usize) -> bool {
        let resting = (read as u64) << STATE_BITS | RESTING;
        let is_freed = self.segments[index].state.compare_exchange(resting, FREE, AcqRel, Relaxed).is_ok();
        if is_freed {
            self.usage.in_use[index / 64].fetch_and(!(1 << (index % 64)), Release);
        }
        is_freed
    }
}

impl Segment {
    /// How many words have been published. Returns `None` if the program has overwritten the count.
    pub fn published(&self) -> Option<usize> {
        let words = (self.state.load(Acquire) >> STATE_BITS) as usize;
        if words <= SEGMENT_WORDS { Some(words) } else { None }
    }

    /// The stamp of the entry at a published position.
    #[inline(always)]
    pub fn stamp(&self, at: usize) -> u64 {
        self.words[at].load(Relaxed) >> KIND_BITS
    }

    /// The entry at a position among the first `published` words. Returns `None` if it reaches past them.
    #[inline(always)]
    pub fn entry(&self, at: usize, published: usize) -> Option<Entry> {
        let [head, rest @ ..] = self.words.get(at..published)? else { return None };
        let kind = Kind(head.load(Relaxed) as u8);
        let words = match rest.get(..kind.words())? {
            [only] => [only.load(Relaxed), 0, 0],
            [first, second, third] => [first, second, third].map(|word| word.load(Relaxed)),
            _ => return None,
        };
        let text_bytes = if kind.has_text() { words[2] as u32 as usize } else { 0 };
        let end = at + words_for(kind, text_bytes);
        if end > published {
            return None;
        }
        Some(Entry { kind, words, text_bytes, end })
    }

    /// The text of an entry that was read from this segment.
    pub fn text(&self, entry: &Entry) -> impl Iterator<Item = u8> {
        let words = &self.words[entry.end - entry.text_bytes.div_ceil(8)..entry.end];
        words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).take(entry.text_bytes)
    }
}
