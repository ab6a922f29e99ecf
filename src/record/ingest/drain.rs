//! Reads one queue into the state of its process.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::clock::ClockReading;
use super::merge::Merge;
use super::recording::OpenRecording;
use super::shared::{self, SharedQueue};
use super::state::ProcessState;
use crate::wire::SEGMENT_BYTES;
use crate::wire::header::QueueHeader;
use crate::wire::queue::Queue;

/// A queue, and how far the recorder has read it.
pub struct QueueReader {
    shared: SharedQueue,
    merge: Merge,
    /// How many segments have been taken back since the writers were last told of free ones.
    taken_back: usize,
}

impl QueueReader {
    pub fn new(shared: SharedQueue) -> Self {
        Self { shared, merge: Merge::default(), taken_back: 0 }
    }

    #[cfg(test)]
    pub fn queue(&self) -> Queue<'_> {
        self.shared.queue()
    }

    pub fn header(&self) -> &QueueHeader {
        self.shared.header()
    }

    /// The code of the fault for which the agent has turned off, or 0 if it has not.
    pub fn fault(&self) -> u32 {
        self.header().fault.load(Relaxed)
    }

    /// Gives the segments' memory back to the system. A process that runs on would otherwise keep it.
    pub fn discard_segments(&self) {
        self.shared.discard_segments();
    }

    /// Begins a round with what has been published so far. Later messages wait for the next round, so that a
    /// busy process cannot keep the recorder from the others.
    pub fn begin_round(&mut self, state: &mut ProcessState) {
        if !state.is_scribbled() && self.merge.begin_round(self.shared.queue()).is_err() {
            state.note_scribbled();
        }
    }

    /// The stamp of the round's next message.
    pub fn next_stamp(&self) -> Option<u64> {
        self.merge.next_stamp()
    }

    /// Whether every message that has been published has been applied.
    pub fn is_caught_up(&self) -> bool {
        self.merge.is_caught_up(self.shared.queue())
    }

    /// How much of the queue has been touched, and so counts as the process's resident memory.
    pub fn touched_bytes(&self) -> u64 {
        (self.merge.touched_segments() * SEGMENT_BYTES) as u64
    }

    /// Applies the round's messages up to the stamp `limit`.
    pub fn drain(
        &mut self,
        state: &mut ProcessState,
        recording: &mut OpenRecording,
        clock: &ClockReading,
        limit: u64,
    ) {
        self.count_sampling_time(recording, clock);
        let queue = self.shared.queue();
        let mut next_tick_stamp = 0;
        while self.merge.next_stamp().is_some_and(|stamp| stamp <= limit) {
            let mut messages = 0;
            let has_taken_back = self.merge.read(queue, limit, |stamp, entry, segment| {
                if stamp >= next_tick_stamp {
                    let (time, next) = clock.tick_of(stamp);
                    next_tick_stamp = next;
                    recording.advance(time);
                }
                messages += 1;
                state.apply(entry, recording, || segment.text(entry).collect());
            });
            recording.count_messages(messages);
            if has_taken_back.is_err() || state.is_scribbled() {
                // Nothing in a queue that has been written over can be believed.
                state.note_scribbled();
                self.merge.end_round();
                return;
            }
            self.taken_back += usize::from(has_taken_back == Ok(true));
            let is_round_over = self.merge.next_stamp().is_none();
            if self.taken_back >= queue.batch() || (is_round_over && self.taken_back > 0) {
                self.taken_back = 0;
                announce_room(queue);
            }
        }
    }

    /// Passes on to the controller the time that the agent has spent on samples.
    fn count_sampling_time(&self, recording: &mut OpenRecording, clock: &ClockReading) {
        let sampling_time = &self.header().sampling_time.0;
        if sampling_time.load(Relaxed) != 0 {
            // The count is capped, because the program may have written anything there.
            let stamps = sampling_time.swap(0, Relaxed).min(u32::MAX.into());
            recording.activity_mut().sampling_time += clock.duration_of(stamps);
        }
    }
}

/// Tells the writers that segments have become free, and wakes one if any is waiting for that.
fn announce_room(queue: Queue) {
    queue.usage.progress.fetch_add(1, SeqCst);
    if queue.usage.waiting.load(SeqCst) > 0 {
        shared::wake(&queue.usage.progress);
    }
}
