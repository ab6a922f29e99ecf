//! Reads one ring into the state of its process.

use std::sync::atomic::Ordering::Relaxed;

use super::clock::Reading;
use super::recording::OpenRecording;
use super::shared::SharedRing;
use super::state::ProcessState;
use crate::wire::ring::{Read, Ring};

/// Writers that wait for room get it back in steps of this many slots.
const RELEASE_STEP: u64 = 4096;

/// A ring, and how far the recorder has read it.
pub struct RingReader {
    shared: SharedRing,
    position: u64,
    /// Where this round stops, so that one busy process cannot keep the recorder from the others.
    limit: u64,
}

impl RingReader {
    pub fn new(shared: SharedRing) -> Self {
        Self { shared, position: 0, limit: 0 }
    }

    pub fn ring(&self) -> Ring<'_> {
        self.shared.ring()
    }

    /// Why the agent has turned off; 0 if it has not.
    pub fn fault(&self) -> u32 {
        self.ring().header.fault.load(Relaxed)
    }

    /// Returns the slots' memory, which a process that runs on would otherwise keep.
    pub fn discard_slots(&self) {
        self.shared.discard_slots();
    }

    /// Takes in what has been reserved so far.
    pub fn begin_round(&mut self) {
        let ring = self.shared.ring();
        self.limit = self.position + ring.reserved().saturating_sub(self.position).min(ring.capacity());
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn has_reached(&self, position: u64) -> bool {
        self.position >= position
    }

    /// How much of the ring has been touched, and so counts as the process's resident memory.
    pub fn touched_bytes(&self) -> u64 {
        (self.position * size_of::<crate::wire::ring::Slot>() as u64).min(self.shared.bytes() as u64)
    }

    /// Applies messages until one is younger than `min_age`, and returns that one's age. An unfinished
    /// slot ends the round, unless its writer has `ended`.
    pub fn drain(
        &mut self,
        state: &mut ProcessState,
        recording: &mut OpenRecording,
        clock: &Reading,
        min_age: i64,
        ended: bool,
    ) -> Option<i64> {
        let (ring, mut position) = (self.shared.ring(), self.position);
        let (mut released, mut next_age, mut applied_age) = (position, None, i64::MAX);
        while position < self.limit {
            match ring.read(position) {
                // Nothing in a ring that has been written over can be believed.
                _ if state.is_scribbled() => position = self.limit,
                Read::Message { time, message, text_bytes } => {
                    let age = clock.age(time);
                    if age < min_age {
                        next_age = Some(age);
                        break;
                    }
                    // Far less than a tick, at any rate that the stamps can have.
                    if applied_age.saturating_sub(age) > 32 {
                        applied_age = age;
                        recording.encoder().advance(clock.time(age));
                    }
                    state.apply(message, recording, || ring.text(position, text_bytes).collect());
                    position += Ring::slots_for(text_bytes);
                }
                Read::Pending if !ended => break,
                Read::Pending => position += 1,
                Read::Garbage => {
                    if !ended {
                        state.note_scribbled();
                    }
                    position += 1;
                }
            }
            if position - released >= RELEASE_STEP {
                released = position;
                ring.release(position);
            }
        }
        if position != self.position {
            self.position = position;
            ring.release(position);
        }
        next_age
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
    use crate::wire::message::Message;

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
            slots in vec((0..40u8, any::<u64>(), [word(), word(), word()], vec(0..20u8, 0..30)), 0..200),
        ) {
            let mut recording = OpenRecording::new(Header::default(), Sampling::EXACT, |_, _| {}).unwrap();
            recording.profiles_mut().start(std::time::Duration::ZERO).unwrap();
            let mut reader = RingReader::new(SharedRing::new().unwrap().1);
            let mut state = ProcessState::new(Process::default(), true);
            recording.encoder().process(state.process());
            let ring = reader.shared.ring();
            for (kind, time, words, text) in slots {
                let position = ring.reserve(Ring::slots_for(text.len()));
                Message::unpack(kind, words).inspect(|&message| ring.write(position, time, message, &text));
            }
            reader.begin_round();
            reader.drain(&mut state, &mut recording, &Clock::start().read(), i64::MIN, true);
            prop_assert!(reader.has_reached(reader.limit()));
            let (time, old) = (recording.encoder().time(), recording.take_encoder());
            recording.begin_file(time, state.stacks_mut());
            state.carry_over(&mut recording);
            for encoder in [old, recording.take_encoder()] {
                prop_assert_eq!(crate::format::testing::read_back(encoder).1, crate::format::Ending::Cut);
            }
        }
    }
}
