//! Helpers for tests that need a recording, and the tests of the format itself: the reader gives back
//! whatever the encoder was given, and no bytes make the reader panic.

use std::io::Write;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::NamedTempFile;

use super::chunk::{self, Chunk, Kind, Packer};
use super::*;

pub fn write_chunks(chunks: &[Chunk]) -> NamedTempFile {
    let mut file = NamedTempFile::new().unwrap();
    let mut packer = Packer::new().unwrap();
    file.write_all(&chunk::preamble()).unwrap();
    for chunk in chunks {
        file.write_all(&packer.pack(chunk).unwrap()).unwrap();
    }
    file
}

/// Returns the raw bytes of all of a file's chunks of events, and the build ids that occur in them.
pub fn events_of(path: &std::path::Path) -> (Vec<u8>, Vec<Vec<u8>>) {
    let reader = Reader::open(path).unwrap();
    let mut build_ids = Vec::new();
    let note_build_id = |event| {
        if let Event::Module(Module { identity: Identity::BuildId(id), .. }) = event {
            build_ids.push(id);
        }
    };
    reader.read(note_build_id, drop);
    let chunks = reader.chunks.iter().filter(|stored| stored.kind == Some(Kind::Events));
    let raw = chunks.flat_map(|stored| stored.unpack(&reader.file).unwrap()).collect();
    (raw, build_ids)
}

fn read_chunks(chunks: &[Chunk]) -> (Vec<Event>, Ending) {
    read_file(&write_chunks(chunks))
}

fn read_file(file: &NamedTempFile) -> (Vec<Event>, Ending) {
    let mut events = Vec::new();
    let ending = Reader::open(file.path()).unwrap().read(|event| events.push(event), drop);
    (events, ending)
}

pub fn read_back(mut encoder: Encoder) -> (Vec<Event>, Ending) {
    encoder.close_chunk();
    read_chunks(&encoder.take_closed_chunks())
}

/// Encodes one event for each step, and also returns the events that a reader should give back. A step is
/// three random numbers: the first picks the kind of event, and the others fill its fields.
fn encode(steps: &[(u8, u32, u64)]) -> (Encoder, Vec<Event>) {
    let mut encoder = Encoder::new(&Header::default());
    let module = Module { path: b"/a\xff".to_vec(), identity: Identity::BuildId(vec![1, 2]) };
    let module_id = encoder.module(&module);
    let mut stack_count = 1;
    let mut block_counts = [0; 3];
    let root = StackNode { caller: None, frame: RawFrame::Cut };
    encoder.stack(root);
    let mut events = vec![Event::Module(module), Event::Stack(root)];
    for id in 0..3 {
        let process = Process { id: ProcessId(id), ..Process::default() };
        encoder.process(&process);
        events.push(Event::Process(process));
    }
    for &(kind, small, large) in steps {
        let process = ProcessId(small % 3);
        let stack = StackId(small % stack_count);
        let count = &mut block_counts[process.0 as usize];
        events.push(match kind {
            0 => {
                encoder.advance(Time(encoder.time().0 + u64::from(small) + 1));
                Event::Time(encoder.time())
            }
            1 => {
                let frame = RawFrame::Return(ModuleAddress { module: module_id, address: large });
                let node = StackNode { caller: (small % 5 > 0).then_some(stack), frame };
                stack_count = encoder.stack(node).0 + 1;
                Event::Stack(node)
            }
            2 => {
                encoder.landmark(&Landmark::Discard { profile: small });
                Event::Landmark(Landmark::Discard { profile: small })
            }
            3..6 if *count > 0 => {
                encoder.free(process, BlockNumber(large % *count));
                Event::Free(process, BlockNumber(large % *count))
            }
            _ => {
                let origin = Origin { tid: small % 2, ..Origin::default() };
                // Sizes have any number of bits up to 48.
                let size = large >> (16 + small % 48);
                let number = encoder.sample(process, origin, stack, size);
                *count += 1;
                Event::Sample(process, Sample { number, time: encoder.time(), stack, size, origin })
            }
        });
    }
    (encoder, events)
}

fn steps() -> impl Strategy<Value = Vec<(u8, u32, u64)>> {
    prop::collection::vec((0..10u8, any::<u32>(), any::<u64>()), 0..200)
}

#[test]
fn what_a_later_memrec_wrote_is_skipped_and_reported() {
    let mut encoder = Encoder::new(&Header::default());
    let unknown_note = [tag::NOTE, 2, 0x7f, 9];
    let longer_label = [tag::LABEL, 4, 1, b'a', 7, 7];
    let essential_record = [100, 2, 1, 2];
    let optional_record = [200, 0];
    let raw = [&essential_record[..], &optional_record, &unknown_note, &longer_label].concat();
    let mut chunks = encoder.take_closed_chunks();
    chunks.extend([Chunk { kind: Kind::Events, raw }, Chunk { kind: Kind::Landmark, raw: vec![0x7f] }]);
    let mut file = write_chunks(&chunks);
    // This is the head of an optional chunk of an unknown kind, with one byte of content.
    let head = [200, 1, 0, 0, 0, 0, 0, 0, 0];
    let checksum = crc32fast::hash(&[&head[..], b"?"].concat()).to_le_bytes();
    file.write_all(&[&head[..], &checksum, b"?"].concat()).unwrap();

    let [essential, optional] = [Importance::Essential, Importance::Optional].map(Event::Skipped);
    let label = Event::Label("a".into());
    let expected = [&essential, &optional, &essential, &label, &essential, &optional].map(Event::clone);
    assert_eq!(read_file(&file), (expected.to_vec(), Ending::Cut));
    assert_eq!(Reader::open(file.path()).unwrap().machine, Machine::current());
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn events_come_back_as_they_were_written(steps in steps()) {
        let (encoder, events) = encode(&steps);
        prop_assert_eq!(read_back(encoder), (events, Ending::Cut));
    }

    /// The checksums are made after the damage, so that it reaches the decoder.
    #[test]
    fn damaged_records_never_name_a_stack_that_was_not_defined(
        steps in steps(),
        damage in prop::collection::vec(any::<(usize, u8)>(), 1..4),
    ) {
        let (mut encoder, _) = encode(&steps);
        encoder.close_chunk();
        let mut chunks = encoder.take_closed_chunks();
        let events = chunks.iter_mut().filter(|chunk| chunk.kind == Kind::Events);
        let mut bytes: Vec<_> = events.flat_map(|chunk| &mut chunk.raw).collect();
        for (at, byte) in damage {
            let at = at % bytes.len();
            *bytes[at] = byte >> (at % 5);
        }
        let mut stacks = 0;
        for event in read_chunks(&chunks).0 {
            match event {
                Event::Sample(_, sample) => prop_assert!(sample.stack.0 < stacks),
                Event::Stack(node) => {
                    prop_assert!(node.caller.is_none_or(|caller| caller.0 < stacks));
                    stacks += 1;
                }
                _ => {}
            }
        }
    }
}
