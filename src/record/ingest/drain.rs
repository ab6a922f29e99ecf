//! Reads one queue into the state of its process.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::clock::Reading;
use super::merge::Merge;
use super::recording::OpenRecording;
use super::shared::{self, SharedQueue};
use super::state::ProcessState;
use crate::wire::SEGMENT_BYTES;
use crate::wire::header::QueueHeader;

/// A queue, and how far the recorder has read it.
pub struct QueueReader {
    shared: SharedQueue,
    merge: Merge,
    /// Segments that have been taken back since the writers were last told.
    taken_back: usize,
}

impl QueueReader {
    pub fn new(shared: SharedQueue) -> Self {
        Self { shared, merge: Merge::default(), taken_back: 0 }
    }

    #[cfg(test)]
    pub fn queue(&self) -> crate::wire::queue::Queue<'_> {
        self.shared.queue()
    }

    pub fn header(&self) -> &QueueHeader {
        self.shared.header()
    }

    /// Why the agent has turned off; 0 if it has not.
    pub fn fault(&self) -> u32 {
        self.header().fault.load(Relaxed)
    }

    /// Returns the segments' memory, which a process that runs on would otherwise keep.
    pub fn discard_segments(&self) {
        self.shared.discard_segments();
    }

    /// Takes in what has been published so far. The round then ends however busy the process is, so that
    /// it cannot keep the recorder from the others.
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
        clock: &Reading,
        limit: u64,
    ) {
        if self.header().sampling_time.0.load(Relaxed) != 0 {
            // The program may have written anything there.
            let stamps = self.header().sampling_time.0.swap(0, Relaxed).min(u32::MAX.into());
            recording.activity_mut().sampling_time += clock.duration_of(stamps);
        }
        let (queue, mut next_tick) = (self.shared.queue(), 0);
        while self.merge.next_stamp().is_some_and(|stamp| stamp <= limit) {
            let mut messages = 0;
            let read = self.merge.read(queue, limit, |stamp, entry, segment| {
                if stamp >= next_tick {
                    let time;
                    (time, next_tick) = clock.tick_of(stamp);
                    recording.advance(time);
                }
                messages += 1;
                state.apply(entry, recording, || segment.text(entry).collect());
            });
            recording.count_messages(messages);
            if read.is_err() || state.is_scribbled() {
                // Nothing in a queue that has been written over can be believed.
                state.note_scribbled();
                return self.merge.end_round();
            }
            self.taken_back += usize::from(read == Ok(true));
            let is_round_over = self.merge.next_stamp().is_none();
            if self.taken_back >= queue.batch() || is_round_over && self.taken_back > 0 {
                self.taken_back = 0;
                queue.usage.progress.fetch_add(1, SeqCst);
                if queue.usage.waiting.load(SeqCst) > 0 {
                    shared::wake(&queue.usage.progress);
                }
            }
        }
    }
}
