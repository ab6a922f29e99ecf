//! The start of the memory that one process image shares with the recorder. The queue's segments follow it.

use super::atomic::Ordering::Relaxed;
use super::atomic::{AtomicU32, AtomicU64};
use super::mailbox::Mailbox;
use super::queue::{Segment, Usage};
use super::{OwnLine, SEGMENT_BYTES};

/// The header takes the place of one segment, so that the segments stay aligned.
pub const HEADER_BYTES: usize = SEGMENT_BYTES;

/// Why an agent turned itself off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The queue stayed full.
    Stalled = 1,
    NoMemory = 2,
}

/// Counts a forked child's first allocations, which are all recorded whatever the interval. Until they are
/// used up, any block that was not recorded is known to be the parent's.
#[repr(C)]
pub struct ExactStart {
    /// How many such allocations are left. The recorder grants them before it knows whether the process is a
    /// fork.
    pub left: AtomicU32,
    /// A forked child sets this to 1. In any other process it stays 0, and the grant has no effect.
    pub has_begun: AtomicU32,
}

impl ExactStart {
    /// Whether every allocation is still being recorded.
    pub fn goes_on(&self) -> bool {
        self.has_begun.load(Relaxed) != 0 && self.left.load(Relaxed) != 0
    }

    /// Counts an allocation, and returns whether the next is to be recorded too.
    #[cfg(any(agent, test))]
    #[inline(always)]
    pub fn count_allocation(&self) -> bool {
        if !self.goes_on() {
            return false;
        }
        let left_before = self.left.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        matches!(left_before, Ok(2..))
    }
}

#[repr(C)]
pub struct QueueHeader {
    pub usage: OwnLine<Usage>,
    /// An estimate of the time that threads have spent on samples since the recorder last reset it, in stamps.
    pub sampling_time: OwnLine<AtomicU64>,
    /// A [`Fault`], or 0.
    pub fault: AtomicU32,
    /// The number of this process image in the recording. It gives each image its own random numbers.
    pub ordinal: AtomicU32,
    pub exact_start: ExactStart,
    pub mailboxes: [Mailbox; 11],
}

const _: () = assert!(size_of::<QueueHeader>() <= HEADER_BYTES && size_of::<Segment>() == SEGMENT_BYTES);
