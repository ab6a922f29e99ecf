//! A queue's memory, and what both of its sides ask of it.

use crate::wire::atomic::Ordering::{Acquire, Relaxed};
use crate::wire::atomic::{AtomicU32, AtomicU64};
use crate::wire::message::Kind;
use crate::wire::{MAX_SEGMENTS, SEGMENT_WORDS};

/// The bits of an entry's first word that lie below its stamp.
pub(super) const KIND_BITS: u32 = 8;

/// The low bits of a segment's state say whether it is free (0), held (1) or resting (2). The rest count its
/// published words.
pub(super) const STATE_BITS: u32 = 2;
/// The state of a segment that has entries, and to which no thread is writing.
pub(super) const RESTING: u64 = 2;

/// Room for one thread's next entries. All zeros is a free segment.
#[repr(C)]
pub struct Segment {
    pub(super) state: AtomicU64,
    /// The stamp of the last entry that was written here. It stays when the segment is taken back.
    pub(super) latest: AtomicU64,
    pub(super) words: [AtomicU64; SEGMENT_WORDS],
}

/// Which segments are in use, and who is waiting for one. All zeros is an empty queue.
#[derive(Default)]
#[repr(C)]
pub struct Usage {
    /// A bit for each segment. Writers set them, and the recorder clears them.
    pub(super) in_use: [AtomicU64; MAX_SEGMENTS.div_ceil(64)],
    /// A futex that the recorder advances when it has taken segments back.
    pub progress: AtomicU32,
    /// How many threads are waiting on that futex.
    pub waiting: AtomicU32,
}

/// A view of a queue's shared memory.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub usage: &'a Usage,
    pub(super) segments: &'a [Segment],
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

    /// How many segments are filled before the agent wakes the recorder, or taken back before the recorder
    /// wakes a waiting thread.
    pub fn batch(&self) -> usize {
        self.segments.len().div_ceil(4)
    }

    /// A stamp that is at least that of every entry whose publication happened before this call.
    pub fn latest_stamp(&self) -> u64 {
        self.in_use().map(|(_, segment)| segment.latest.load(Relaxed)).max().unwrap_or(0)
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
}

#[cfg(test)]
impl Default for Segment {
    fn default() -> Self {
        let zero = || AtomicU64::new(0);
        Self { state: zero(), latest: zero(), words: core::array::from_fn(|_| zero()) }
    }
}
