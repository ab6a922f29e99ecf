//! Whatever a program writes into its queue, the recorder makes a file that reads to its end.

use std::time::Duration;

use super::clock::Clock;
use super::drain::QueueReader;
use super::profiles::Coverage;
use super::recording::OpenRecording;
use super::shared::SharedQueue;
use super::state::ProcessState;
use crate::format::testing::read_back;
use crate::format::{Ending, Header, Process};
use crate::record::Sampling;
use crate::wire::message::Kind;
use crate::wire::queue::{Bookmark, Queue, words_for};

/// The input has this many bytes for each entry: one for its kind, two for its stamp and for each of its
/// three words, and one for the length of its text.
const ENTRY_BYTES: usize = 10;
const MAX_ENTRIES: usize = 200;

/// Expands two bytes of input to a word. Small words make messages refer to one another, and the others probe
/// limits.
fn word([form, value]: [u8; 2]) -> u64 {
    let value = u64::from(value);
    match form % 6 {
        0 => value,
        1 => (value % 16) | ((value / 16) << 32),
        2 => value | 1 << 48,
        3 => value << (form / 4),
        4 => value * 4096,
        _ => !value,
    }
}

/// Publishes the entry that a piece of the input describes, and returns where the writer has left off.
fn publish(queue: Queue, bookmark: Bookmark, input: &[u8; ENTRY_BYTES]) -> Bookmark {
    let [kind, numbers @ .., length] = *input;
    let kind = Kind(kind);
    let [stamp, words @ ..]: [u64; 4] = std::array::from_fn(|at| word(numbers.as_chunks().0[at]));
    // The text is made of the same bytes.
    let repeated = input.repeat(2);
    let text = if kind.has_text() { &repeated[..usize::from(length) % repeated.len()] } else { &[] };
    // Half of the entries go to a new segment, as if another thread had written them.
    let resumed = if length < 128 { queue.resume(bookmark, words_for(kind, text.len())) } else { None };
    let segment = resumed.or_else(|| queue.take(bookmark)).unwrap();
    segment.publish(stamp >> 8, (kind, words), text)
}

/// A kind that no agent sends ends the reading of the queue, so each seed has only a few kinds.
fn seeds() -> Vec<Vec<u8>> {
    let entry = |turn: u8| [turn % 37, 0, turn, 0, turn % 4, 2, turn % 3, 0, turn % 2, turn % 16];
    let entries: Vec<_> = (0..200).map(entry).collect();
    entries.chunks(5).map(<[_]>::concat).collect()
}

#[test]
fn fuzz_queue() {
    let clock = Clock::start();
    crate::fuzzing::run(&seeds(), move |input| {
        let mut recording = OpenRecording::new(Header::default(), Sampling::EXACT, |_, _, _| {}).unwrap();
        recording.profiles_mut().start(Duration::ZERO).unwrap();
        let (_file, queue) = SharedQueue::new().unwrap();
        let mut reader = QueueReader::new(queue);
        let mut state = ProcessState::new(Process::default(), Coverage::Every);
        recording.encoder().process(state.process());

        let mut bookmark = Bookmark::default();
        for entry in input.as_chunks::<ENTRY_BYTES>().0.iter().take(MAX_ENTRIES) {
            bookmark = publish(reader.queue(), bookmark, entry);
        }
        reader.begin_round(&mut state);
        reader.drain(&mut state, &mut recording, &clock.read(), u64::MAX);

        // The state that the entries have built must also survive a rotation.
        let time = recording.encoder().time();
        let first_file = recording.take_encoder();
        recording.begin_file(time, state.stacks_mut());
        state.carry_over(&mut recording);
        for encoder in [first_file, recording.take_encoder()] {
            assert_eq!(read_back(encoder).1, Ending::Cut);
        }
    });
}
