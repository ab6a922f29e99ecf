//! Carries one process image's messages from its threads to the recorder, with no lock.
//!
//! The queue is a pool of segments. A thread takes a free segment and appends to it, so threads write to a
//! shared cache line only once for each segment. The recorder reads all the segments that are in use, merges
//! their entries by stamp, and takes back each one that it has read to its end.
//!
//! ```text
//!          take             publish             take back
//! free ───────────▶ held ◀──────────▶ resting ─────────────▶ free
//!                            resume
//! ```
//!
//! A thread holds its segment only while it writes one entry. So a thread that ends leaves nothing to
//! clean up, and one that is stopped halfway withholds only that entry. A signal handler that interrupts
//! it finds the segment held, and takes another.
//!
//! An entry is a word with its stamp and kind, the words that `message` defines, and any text. Stamps
//! rise within a segment.

use super::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use super::atomic::{AtomicU32, AtomicU64};
use super::message::{Kind, Message};
use super::{MAX_SEGMENTS, SEGMENT_WORDS};

/// The bits of an entry's first word that lie below its stamp.
const KIND_BITS: u32 = 8;

// The low bits of a segment's state are one of these three values. The rest count its published words.
const FREE: u64 = 0;
const HELD: u64 = 1;
const RESTING: u64 = 2;
const STATE_BITS: u32 = 2;

/// Room for one thread's next entries. All zeros is a free segment.
#[repr(C)]
pub struct Segment {
    state: AtomicU64,
    /// The stamp of the last entry that was written here. It stays when the segment is taken back.
    latest: AtomicU64,
    words: [AtomicU64; SEGMENT_WORDS],
}

/// Which segments are in use, and who is waiting for one. All zeros is an empty queue.
#[derive(Default)]
#[repr(C)]
pub struct Usage {
    /// A bit for each segment. Writers set them, and the recorder clears them.
    in_use: [AtomicU64; MAX_SEGMENTS.div_ceil(64)],
    /// A futex that the recorder advances when it has taken segments back.
    pub progress: AtomicU32,
    /// How many threads are waiting on that futex.
    pub waiting: AtomicU32,
}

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

/// A view of a queue's shared memory.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub usage: &'a Usage,
    segments: &'a [Segment],
}

/// A segment that this thread holds, with room for one entry.
pub struct Held<'a> {
    segment: &'a Segment,
    at: Bookmark,
    /// The stamp of the thread's or the segment's last entry, whichever is later.
    latest: u64,
}

/// How many words an entry takes if it has this many bytes of text.
#[inline(always)]
pub fn words_for(kind: Kind, text_bytes: usize) -> usize {
    1 + kind.words() + text_bytes.div_ceil(8)
}

impl<'a> Queue<'a> {
    /// Returns `None` unless there are from two to [`MAX_SEGMENTS`] segments.
    pub fn new(usage: &'a Usage, segments: &'a [Segment]) -> Option<Self> {
        if !(2..=MAX_SEGMENTS).contains(&segments.len()) {
            return None;
        }
        Some(Self { usage, segments })
    }

    pub fn segments(&self) -> &'a [Segment] {
        self.segments
    }

    /// How many segments are filled before the agent wakes the recorder, or taken back before the recorder
    /// wakes a waiting thread.
    pub fn batch(&self) -> usize {
        self.segments.len().div_ceil(4)
    }

    /// Holds the thread's segment again, unless it lacks room for `words` or has been taken back.
    #[inline(always)]
    pub fn resume(&self, at: Bookmark, words: usize) -> Option<Held<'a>> {
        let segment = self.segments.get(usize::from(at.segment))?;
        if usize::from(at.words) + words > SEGMENT_WORDS {
            return None;
        }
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

    /// A stamp that is at least that of every entry whose publication happened before this call.
    pub fn latest_stamp(&self) -> u64 {
        self.in_use().map(|(_, segment)| segment.latest()).max().unwrap_or(0)
    }

    /// The segments that may hold entries, with their indexes.
    pub fn in_use(&self) -> impl Iterator<Item = (usize, &'a Segment)> + use<'a> {
        let segments = self.segments;
        self.usage.in_use.iter().enumerate().flat_map(move |(word, in_use)| {
            let mut bits = in_use.load(Acquire);
            core::iter::from_fn(move || {
                if bits == 0 {
                    return None;
                }
                let index = word * 64 + bits.trailing_zeros() as usize;
                bits &= bits - 1;
                Some((index, segments.get(index)?))
            })
        })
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

impl Segment {
    /// How many words have been published. Returns `None` if the program has overwritten the count.
    pub fn published(&self) -> Option<usize> {
        let words = (self.state.load(Acquire) >> STATE_BITS) as usize;
        if words <= SEGMENT_WORDS { Some(words) } else { None }
    }

    /// A stamp that is at least that of every entry that [`Self::published`] has counted.
    pub fn latest(&self) -> u64 {
        self.latest.load(Relaxed)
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

#[cfg(test)]
impl Default for Segment {
    fn default() -> Self {
        let zero = || AtomicU64::new(0);
        Self { state: zero(), latest: zero(), words: core::array::from_fn(|_| zero()) }
    }
}
