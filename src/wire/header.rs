//! The start of the memory that one process image shares with the recorder. The queue's segments follow it.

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

#[repr(C)]
pub struct QueueHeader {
    pub usage: OwnLine<Usage>,
    /// An estimate of the time that threads have spent on samples since this was last taken, in stamps.
    pub sampling_time: OwnLine<AtomicU64>,
    /// A [`Fault`], or 0.
    pub fault: AtomicU32,
    /// Counts the recording's process images, so that each gets its own random numbers.
    pub ordinal: AtomicU32,
    pub mailboxes: [Mailbox; 11],
}

const _: () = assert!(size_of::<QueueHeader>() <= HEADER_BYTES && size_of::<Segment>() == SEGMENT_BYTES);
