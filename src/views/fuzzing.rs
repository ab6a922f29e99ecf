//! Checks that no recording makes a view panic. The checksums are made after the damage, so that the reader accepts it.

use std::path::Path;

use super::{holders, leaks, progress, resident};
use crate::format::chunk::{Chunk, Kind};
use crate::format::testing::{events_of, write_chunks};
use crate::format::{Encoder, Header};
use crate::query::Question;
use crate::query::leaks::Leaks;

/// The events of a stored recording. Its build ids are spoilt, since this machine's debug info would be slow to read.
fn seed(name: &str) -> Vec<u8> {
    let (mut events, build_ids) = events_of(&Path::new(env!("CARGO_MANIFEST_DIR")).join(name));
    for id in build_ids {
        let place = events.windows(id.len()).position(|bytes| bytes == id).unwrap();
        events[place] ^= 1;
    }
    events
}

#[test]
fn fuzz_reader() {
    let seeds = ["tests/recordings/format-2.launched", "tests/recordings/format-2.attached"].map(seed);
    crate::fuzzing::run(&seeds, |events| {
        let mut chunks = Encoder::new(&Header::default()).take_closed_chunks();
        chunks.push(Chunk { kind: Kind::Events, raw: events.to_vec() });
        let file = write_chunks(&chunks);
        let question = Question::about(vec![file.path().into()]).with_trends();
        let Ok(mut answer) = progress::answer(&question) else { return };
        let left = Leaks::find(&mut answer, &[]);
        leaks::document(&mut answer, &left).ok();
        holders::document(&mut answer).ok();
        resident::document(&mut answer).ok();
    });
}
