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
            let read = self.merge.read(queue, limit, |stamp, entry, segment| {
                if stamp >= next_tick {
                    let time;
                    (time, next_tick) = clock.tick_of(stamp);
                    recording.advance(time);
                }
                state.apply(entry.message, recording, || segment.text(entry).collect());
            });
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

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;
    use crate::format::{Header, Process};
    use crate::record::Sampling;
    use crate::record::ingest::clock::Clock;
    use crate::wire::message::{Kind, Message};
    use crate::wire::queue::Bookmark;

    /// Small values make messages refer to one another; the others probe the limits.
    fn word() -> impl Strategy<Value = u64> {
        prop_oneof![
            0..4u64,
            (0..4u64, 0..4u64).prop_map(|(low, high)| low | high << 32),
            (0..4u64).prop_map(|n| n | 1 << 48),
            Just(u64::MAX),
            any::<u64>()
        ]
    }

    proptest! {
        #![proptest_config(Config {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]
        #[test]
        fn any_messages_give_a_file_that_reads_to_its_end(
            entries in vec((0..40u8, word(), [word(), word(), word()], vec(0..20u8, 0..30)), 0..200),
        ) {
            let mut recording = OpenRecording::new(Header::default(), Sampling::EXACT, |_, _| {}).unwrap();
            recording.profiles_mut().start(std::time::Duration::ZERO).unwrap();
            let mut reader = QueueReader::new(SharedQueue::new().unwrap().1);
            let mut state = ProcessState::new(Process::default(), true);
            recording.encoder().process(state.process());
            for (kind, stamp, words, text) in entries {
                let Some(packed) = Message::unpack(Kind(kind), words).map(Message::pack) else { continue };
                let text = if packed.0.has_text() { &text[..] } else { &[] };
                let held = reader.shared.queue().take(Bookmark::default()).unwrap();
                held.publish(stamp >> 8, packed, text);
            }
            reader.begin_round(&mut state);
            reader.drain(&mut state, &mut recording, &Clock::start().read(), u64::MAX);
            prop_assert!(reader.is_caught_up() || state.is_scribbled());
            let (time, old) = (recording.encoder().time(), recording.take_encoder());
            recording.begin_file(time, state.stacks_mut());
            state.carry_over(&mut recording);
            for encoder in [old, recording.take_encoder()] {
                prop_assert_eq!(crate::format::testing::read_back(encoder).1, crate::format::Ending::Cut);
            }
        }
    }
}
