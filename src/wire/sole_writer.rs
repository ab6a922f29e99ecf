//! Lets a thread that is the only one to publish skip most of its readings of the clock.
//!
//! Reading the clock is a large part of what a message costs. It does two things: it dates the message, and it
//! orders the messages of different threads. The messages within one segment are in order without it. So the
//! thread that writes to a segment may claim to be the sole writer, and any other writer ends that claim.
//!
//! A message that skips the clock gets the date of the one before, which is wrong if the thread has paused in
//! between. The recorder therefore allows a claim only while it drains every millisecond: a drain takes the
//! segment back, and the first message in the next segment reads the clock. If the recorder itself is held up,
//! the few messages before the thread's next reading can be dated early by as long as that lasts.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

/// Nobody has a claim, and nobody may make one.
const CLOSED: u32 = 0;
/// The next writer that takes a segment may make a claim.
const OPEN: u32 = 1;

/// Names one segment among those of all recorded processes.
#[cfg(any(agent, test))]
#[derive(Clone, Copy)]
pub struct WriterId(u32);

#[cfg(any(agent, test))]
impl WriterId {
    #[inline(always)]
    pub fn new(process_ordinal: u32, segment: usize) -> Self {
        const IS_CLAIM: u32 = 1 << 31;
        let first_of_process = process_ordinal.wrapping_mul(super::MAX_SEGMENTS as u32);
        Self(IS_CLAIM | first_of_process.wrapping_add(segment as u32))
    }
}

/// Who has the claim. There is one for the whole recording.
#[derive(Default)]
pub struct SoleWriter(AtomicU32);

impl SoleWriter {
    /// Allows a claim, without disturbing one that has been made. Only the recorder calls this, once in a
    /// round, so busy threads cannot keep the word bouncing between their processors.
    #[cfg(recorder)]
    pub fn open(&self) {
        if self.0.load(Relaxed) == CLOSED {
            self.0.store(OPEN, Relaxed);
        }
    }

    /// Ends any claim, and allows no other.
    pub fn close(&self) {
        if self.0.load(Relaxed) != CLOSED {
            self.0.store(CLOSED, SeqCst);
        }
    }
}

#[cfg(any(agent, test))]
impl SoleWriter {
    /// Claims the segment that a thread has just taken, if a claim is allowed or its previous segment had
    /// one. The thread must read the clock afterwards.
    pub fn claim(&self, previous: WriterId, next: WriterId) {
        let holder = self.0.load(Relaxed);
        if holder == OPEN || holder == previous.0 {
            // If this fails, another writer has come, and there is no sole one.
            let _ = self.0.compare_exchange(holder, next.0, SeqCst, Relaxed);
        }
    }

    /// Whether `writer` has the claim.
    #[inline(always)]
    pub fn is(&self, writer: WriterId) -> bool {
        self.0.load(Relaxed) == writer.0
    }

    /// A writer calls this after it has read the clock and before it publishes. Any other writer then has to
    /// read the clock too, so that its next message is dated later.
    #[inline(always)]
    pub fn end_claim_of_others(&self, writer: WriterId) {
        let holder = self.0.load(Relaxed);
        if holder > OPEN && holder != writer.0 {
            self.close();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_follows_its_thread_until_another_writes_or_the_recorder_rests() {
        let sole = SoleWriter::default();
        let [first, second, other] = [(0, 0), (0, 1), (1, 0)].map(|(process, at)| WriterId::new(process, at));
        sole.claim(first, first);
        assert!(!sole.is(first), "no claim is allowed at first");

        sole.open();
        sole.claim(first, first);
        sole.open();
        sole.claim(first, second);
        sole.end_claim_of_others(second);
        sole.claim(other, other);
        assert!(sole.is(second) && !sole.is(first) && !sole.is(other));

        sole.end_claim_of_others(other);
        sole.claim(second, first);
        assert!(!sole.is(second) && !sole.is(first), "only the recorder allows the next claim");

        sole.open();
        sole.claim(other, other);
        assert!(sole.is(other));
        sole.close();
        assert!(!sole.is(other));
    }
}
