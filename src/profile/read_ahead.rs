//! Decodes a file ahead of its replay, and gathers its samples and frees into batches.
//!
//! A large file is decoded on a thread of its own, which hands the events over in parcels.

use std::ops::{ControlFlow, Range};
use std::sync::mpsc;
use std::{mem, thread};

use super::limits::is_address_space_limited;
use crate::format::{BlockNumber, Cursor, Ending, Event, Origin, ProcessId, Reader, Sample, StackId, Time};

/// A second thread does not pay for fewer unread bytes than this.
const FEWEST_BYTES_FOR_THREAD: u64 = 1 << 20;
/// How many parcels the decoding thread may be ahead.
const MOST_WAITING_PARCELS: usize = 2;
/// These two limits keep a parcel under 1 MiB, however many events its chunk has.
const MOST_BLOCK_EVENTS: usize = 16 << 10;
const MOST_ITEMS: usize = 4 << 10;

/// What the samples and frees of one batch have in common. Only the samples have a time and an origin.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Batch {
    pub process: ProcessId,
    pub time: Time,
    pub origin: Origin,
}

impl Batch {
    /// The batch to which a sample belongs.
    #[inline(always)]
    pub fn of(process: ProcessId, sample: &Sample) -> Self {
        Self { process, time: sample.time, origin: sample.origin }
    }
}

/// A sample or a free, without what its [`Batch`] says.
#[derive(Clone, Copy)]
pub(super) enum BlockEvent {
    Sample { number: BlockNumber, stack: StackId, size: u64 },
    Free(BlockNumber),
}

impl BlockEvent {
    #[inline(always)]
    pub fn number(&self) -> BlockNumber {
        match *self {
            Self::Sample { number, .. } | Self::Free(number) => number,
        }
    }
}

impl From<&Sample> for BlockEvent {
    #[inline(always)]
    fn from(sample: &Sample) -> Self {
        Self::Sample { number: sample.number, stack: sample.stack, size: sample.size }
    }
}

pub(super) enum ParcelItem {
    /// The range is the batch's part of [`Parcel::block_events`].
    Batch(Batch, Range<usize>),
    /// Any event but a sample or a free.
    Event(Event),
}

/// Consecutive events of one chunk.
#[derive(Default)]
pub(super) struct Parcel {
    pub items: Vec<ParcelItem>,
    pub block_events: Vec<BlockEvent>,
    /// The stored length of the chunk, if this is its last parcel.
    pub finished_chunk: Option<u64>,
}

/// Passes the events from the cursor on to `receive`, and returns how the file ends.
///
/// If `receive` breaks, its value is returned instead, and the cursor may be past events that it has not seen.
pub(super) fn read<B>(
    reader: &Reader,
    cursor: &mut Cursor,
    mut receive: impl FnMut(Parcel) -> ControlFlow<B>,
) -> ControlFlow<B, Ending> {
    // Under `ulimit -v`, the 64 MiB that malloc reserves for a new thread are better left to the replay.
    if reader.unread_length(cursor) >= FEWEST_BYTES_FOR_THREAD
        && !is_address_space_limited()
        && let Some(outcome) = decode_on_thread(reader, cursor, &mut receive)
    {
        return outcome;
    }
    decode(reader, cursor, &mut receive)
}

/// Returns `None`, with nothing read, if no thread can be started.
fn decode_on_thread<B>(
    reader: &Reader,
    cursor: &mut Cursor,
    receive: &mut impl FnMut(Parcel) -> ControlFlow<B>,
) -> Option<ControlFlow<B, Ending>> {
    thread::scope(|scope| {
        let (sender, receiver) = mpsc::sync_channel(MOST_WAITING_PARCELS);
        let mut send = move |parcel| match sender.send(parcel) {
            Ok(()) => ControlFlow::Continue(()),
            Err(_) => ControlFlow::Break(()),
        };
        let work = move || decode(reader, cursor, &mut send);
        let decoder = thread::Builder::new().spawn_scoped(scope, work).ok()?;
        // A break drops the receiver, which makes the decoder stop.
        if let ControlFlow::Break(value) = receiver.into_iter().try_for_each(receive) {
            return Some(ControlFlow::Break(value));
        }
        let outcome = decoder.join().expect("the decoder does not panic");
        let ending = outcome.continue_value().expect("every parcel was received");
        Some(ControlFlow::Continue(ending))
    })
}

fn decode<B>(
    reader: &Reader,
    cursor: &mut Cursor,
    deliver: &mut dyn FnMut(Parcel) -> ControlFlow<B>,
) -> ControlFlow<B, Ending> {
    let mut builder = ParcelBuilder {
        parcel: Parcel::default(),
        batch: Batch::default(),
        batch_start: 0,
        deliver,
        stopped_with: None,
    };
    loop {
        let read = reader.read_chunk(
            cursor,
            #[inline(always)]
            |event| builder.add(event),
        );
        match read {
            ControlFlow::Continue(length) => builder.parcel.finished_chunk = Some(length),
            ControlFlow::Break(ending) => return ControlFlow::Continue(ending),
        }
        builder.finish_parcel();
        if let Some(value) = builder.stopped_with {
            return ControlFlow::Break(value);
        }
    }
}

struct ParcelBuilder<'a, B> {
    parcel: Parcel,
    /// The open batch, which has the parcel's block events from `batch_start` on.
    batch: Batch,
    batch_start: usize,
    deliver: &'a mut dyn FnMut(Parcel) -> ControlFlow<B>,
    /// The value with which `deliver` broke. Later parcels are dropped.
    stopped_with: Option<B>,
}

impl<B> ParcelBuilder<'_, B> {
    /// This is inlined into the decoder, which then builds no `Event` for a sample or a free.
    #[inline(always)]
    fn add(&mut self, event: Event) {
        match event {
            Event::Sample(process, ref sample) => {
                let batch = Batch::of(process, sample);
                if batch != self.batch {
                    self.close_batch();
                    self.batch = batch;
                }
                self.add_block_event(sample.into());
            }
            Event::Free(process, number) => {
                if process != self.batch.process {
                    self.close_batch();
                    self.batch.process = process;
                }
                self.add_block_event(BlockEvent::Free(number));
            }
            other => {
                self.add_other(other);
                return;
            }
        }
        // A sample or a free owns nothing, and a call to drop it would force the event into memory.
        mem::forget(event);
    }

    #[inline(always)]
    fn add_block_event(&mut self, event: BlockEvent) {
        self.parcel.block_events.push(event);
        if self.parcel.block_events.len() >= MOST_BLOCK_EVENTS || self.parcel.items.len() >= MOST_ITEMS {
            self.finish_parcel();
        }
    }

    #[inline(never)]
    fn add_other(&mut self, event: Event) {
        self.close_batch();
        self.parcel.items.push(ParcelItem::Event(event));
        if self.parcel.items.len() >= MOST_ITEMS {
            self.finish_parcel();
        }
    }

    fn close_batch(&mut self) {
        let events = self.batch_start..self.parcel.block_events.len();
        if !events.is_empty() {
            self.batch_start = events.end;
            self.parcel.items.push(ParcelItem::Batch(self.batch, events));
        }
    }

    #[inline(never)]
    fn finish_parcel(&mut self) {
        self.close_batch();
        self.batch_start = 0;
        let parcel = mem::take(&mut self.parcel);
        // The next parcel is likely to be much like this one.
        self.parcel.items.reserve(parcel.items.len());
        self.parcel.block_events.reserve(parcel.block_events.len());
        if self.stopped_with.is_none() {
            self.stopped_with = (self.deliver)(parcel).break_value();
        }
    }
}

#[cfg(test)]
mod tests {
    use tempfile::NamedTempFile;

    use super::*;
    use crate::format::testing::write_chunks;
    use crate::format::{Encoder, Header, Process, RawFrame, StackNode};

    /// A recording of several chunks, whose batches are long in its first half and short in its second.
    fn recording() -> NamedTempFile {
        const BLOCKS: u32 = 100_000;
        let mut encoder = Encoder::new(&Header::default());
        let stack = encoder.stack(StackNode { caller: None, frame: RawFrame::Cut });
        for id in [ProcessId(0), ProcessId(1)] {
            encoder.process(&Process { id, ..Process::default() });
        }
        for block in 0..BLOCKS {
            let turn = if block < BLOCKS / 2 { 0 } else { block };
            let process = ProcessId(turn / 7 % 2);
            let origin = Origin { tid: turn / 3, ..Origin::default() };
            let number = encoder.sample(process, origin, stack, block.into());
            encoder.advance(Time((turn / 5).into()));
            encoder.free(process, number);
        }
        encoder.close_chunk();
        write_chunks(&encoder.take_closed_chunks())
    }

    fn unpack(parcel: Parcel, events: &mut Vec<Event>) {
        for item in parcel.items {
            match item {
                ParcelItem::Event(event) => events.push(event),
                ParcelItem::Batch(Batch { process, time, origin }, range) => {
                    events.extend(parcel.block_events[range].iter().map(|&event| match event {
                        BlockEvent::Sample { number, stack, size } => {
                            Event::Sample(process, Sample { number, time, stack, size, origin })
                        }
                        BlockEvent::Free(number) => Event::Free(process, number),
                    }));
                }
            }
        }
    }

    #[test]
    fn the_parcels_hold_the_events_of_the_file_in_order() {
        let file = recording();
        let reader = Reader::open(file.path()).unwrap();
        let mut expected = Vec::new();
        let ending = reader.read(|event| expected.push(event), drop);

        let mut events = Vec::new();
        let mut length = 0;
        let mut receive = |parcel: Parcel| {
            length += parcel.finished_chunk.unwrap_or(0);
            unpack(parcel, &mut events);
            ControlFlow::<()>::Continue(())
        };
        let outcome = decode_on_thread(&reader, &mut reader.cursor(), &mut receive);
        assert_eq!(outcome, Some(ControlFlow::Continue(ending)));
        assert_eq!(length, reader.unread_length(&reader.cursor()));
        assert!(events == expected);
    }

    #[test]
    fn a_break_stops_the_decoding_thread() {
        let file = recording();
        let reader = Reader::open(file.path()).unwrap();
        let mut cursor = reader.cursor();
        let outcome = decode_on_thread(&reader, &mut cursor, &mut |_| ControlFlow::Break("enough"));
        assert_eq!(outcome, Some(ControlFlow::Break("enough")));
        assert!(reader.unread_length(&cursor) > 0);
    }
}
