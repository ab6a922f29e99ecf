//! Turns events into chunks.

use std::mem;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::chunk::{Chunk, Kind};
use super::{
    BlockNumber, Header, LabelId, Landmark, Machine, Module, ModuleId, Note, Origin, Process, ProcessId,
    RawFrame, StackId, StackNode, Time, tag,
};

/// A chunk is closed once it holds this much.
const CHUNK_BYTES: usize = 256 << 10;

/// A free is written relative to the previous free only if that distance is this many times smaller than
/// the block's age.
const NEARBY_ADVANTAGE: u64 = 8;

/// The block numbers to which a process's next records are relative. The decoder keeps the same state.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbering {
    /// The number that the next sample gets.
    pub next: u64,
    pub last_freed: u64,
}

impl Numbering {
    /// The state of a process that has just been declared.
    pub fn of(process: &Process) -> Self {
        Self { next: process.next_block.0, last_freed: 0 }
    }
}

/// Encodes one file. Its methods must be called in the order of the events.
#[derive(Default)]
pub struct Encoder {
    /// The chunks that are complete, and that the caller has not yet taken.
    closed: Vec<Chunk>,
    /// The chunk of events that is being filled.
    open: Vec<u8>,
    /// The length of all the chunks of events before the open one.
    closed_bytes: u64,
    /// Where a record is put together while its length is not yet known.
    fields: Vec<u8>,
    time: Time,
    /// The process to which samples and frees now belong.
    process: Option<ProcessId>,
    /// The numbering of that process.
    numbering: Numbering,
    other_numberings: FxHashMap<ProcessId, Numbering>,
    origin: Origin,
    /// The stack of the latest sample.
    stack: StackId,
    stack_count: u32,
    module_count: u32,
    label_count: u32,
}

impl Encoder {
    pub fn new(header: &Header) -> Self {
        Self::for_machine(header, Machine::current())
    }

    pub fn for_machine(header: &Header, machine: Machine) -> Self {
        let raw = append(&(header, machine), Vec::new());
        Self { closed: vec![Chunk { kind: Kind::Header, raw }], time: header.opened, ..Self::default() }
    }

    pub fn time(&self) -> Time {
        self.time
    }

    /// The length of all the events so far, before compression.
    pub fn encoded_bytes(&self) -> u64 {
        self.closed_bytes + self.open.len() as u64
    }

    /// Gives the process's next sample this number. The samples in between were thinned out or carried over.
    #[inline(always)]
    pub fn skip_to(&mut self, process: ProcessId, number: BlockNumber) {
        self.switch_to(process);
        if number.0 > self.numbering.next {
            self.record(tag::SKIP_NUMBERS, &(number.0 - self.numbering.next));
            self.numbering.next = number.0;
        }
    }

    /// Moves the time on. A time in the past is ignored.
    #[inline]
    pub fn advance(&mut self, time: Time) {
        if time > self.time {
            self.begin(tag::TIME);
            self.number(time.0 - self.time.0);
            self.time = time;
        }
    }

    #[inline(always)]
    pub fn sample(&mut self, process: ProcessId, origin: Origin, stack: StackId, size: u64) -> BlockNumber {
        self.switch_to(process);
        if origin != self.origin {
            self.change_origin(origin);
        }
        if stack == self.stack {
            self.begin(tag::SAMPLE_SAME_STACK);
        } else {
            self.stack = stack;
            self.begin(tag::SAMPLE);
            self.number(stack.0.into());
        }
        self.number(size);
        let number = BlockNumber(self.numbering.next);
        self.numbering.next += 1;
        number
    }

    /// A freed block is named by its distance from the newest sample or from the previous free. Temporaries
    /// die young and garbage collectors sweep in order, so one of the two distances is usually short.
    #[inline(always)]
    pub fn free(&mut self, process: ProcessId, number: BlockNumber) {
        self.switch_to(process);
        let age = self.numbering.next - 1 - number.0;
        let step = to_zigzag(number.0.wrapping_sub(self.numbering.last_freed) as i64);
        let is_nearby = step < age / NEARBY_ADVANTAGE;
        self.begin(if is_nearby { tag::FREE_NEARBY } else { tag::FREE_RECENT });
        self.number(if is_nearby { step } else { age });
        self.numbering.last_freed = number.0;
    }

    pub fn stack(&mut self, node: StackNode) -> StackId {
        if let RawFrame::Return(at) = node.frame {
            self.begin(tag::RETURN_FRAME);
            let distance_to_caller = node.caller.map_or(0, |caller| self.stack_count - caller.0);
            self.number(distance_to_caller.into());
            self.number(at.module.0.into());
            self.number(at.address);
        } else {
            self.record(tag::STACK, &node);
        }
        StackId(next_id(&mut self.stack_count))
    }

    pub fn module(&mut self, module: &Module) -> ModuleId {
        self.record(tag::MODULE, module);
        ModuleId(next_id(&mut self.module_count))
    }

    pub fn label(&mut self, label: &str) -> LabelId {
        self.record(tag::LABEL, &label);
        LabelId(next_id(&mut self.label_count))
    }

    pub fn process(&mut self, process: &Process) {
        self.record(tag::PROCESS, process);
        self.other_numberings.insert(process.id, Numbering::of(process));
    }

    pub fn note(&mut self, note: &Note) {
        self.record(tag::NOTE, note);
        if let Note::ProcessEnd { process } = *note {
            self.other_numberings.remove(&process);
            if self.process == Some(process) {
                self.process = None;
            }
        }
    }

    pub fn landmark(&mut self, landmark: &Landmark) {
        self.close_chunk();
        self.closed.push(Chunk { kind: Kind::Landmark, raw: append(landmark, Vec::new()) });
    }

    /// Ends the open chunk early, so that all events so far can be written.
    pub fn close_chunk(&mut self) {
        if !self.open.is_empty() {
            self.closed_bytes += self.open.len() as u64;
            self.closed.push(Chunk { kind: Kind::Events, raw: mem::take(&mut self.open) });
        }
    }

    pub fn take_closed_chunks(&mut self) -> Vec<Chunk> {
        mem::take(&mut self.closed)
    }

    #[inline(always)]
    fn switch_to(&mut self, process: ProcessId) {
        if self.process != Some(process) {
            self.switch_to_other(process);
        }
    }

    #[inline(never)]
    fn switch_to_other(&mut self, process: ProcessId) {
        if let Some(previous) = self.process.replace(process) {
            self.other_numberings.insert(previous, self.numbering);
        }
        self.numbering = self.other_numberings.remove(&process).unwrap_or_default();
        self.begin(tag::SWITCH_PROCESS);
        self.number(process.0.into());
    }

    /// Threads that take turns change the origin with every sample. So this writes by hand what postcard would.
    #[inline(never)]
    fn change_origin(&mut self, origin: Origin) {
        self.origin = origin;
        self.begin(tag::ORIGIN);
        for field in [origin.tid.into(), origin.heap as u64, origin.profile.into(), origin.interval] {
            self.number(field);
        }
    }

    /// Begins a record, in a new chunk if the open one is full.
    #[inline(always)]
    fn begin(&mut self, tag: u8) {
        if self.open.len() >= CHUNK_BYTES {
            self.close_chunk();
        }
        self.open.push(tag);
    }

    /// Writes a number as LEB128: seven bits to a byte, with the top bit set in all bytes but the last. The
    /// processor cannot predict how long a number is, so those of up to four bytes take no branch.
    #[inline(always)]
    fn number(&mut self, value: u64) {
        if value >> 28 != 0 {
            self.long_number(value);
            return;
        }
        let group = |index: u32| ((value as u32 >> (7 * index)) & 0x7f) << (8 * index);
        let groups = group(0) | group(1) | group(2) | group(3);
        let last_byte = (groups | 1).ilog2() / 8;
        let top_bits = 0x80_8080 >> (8 * (3 - last_byte));
        let end = self.open.len() + last_byte as usize + 1;
        self.open.extend_from_slice(&(groups | top_bits).to_le_bytes());
        self.open.truncate(end);
    }

    #[cold]
    fn long_number(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.open.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.open.push(value as u8);
    }

    /// Writes a whole record: its tag, its length and its fields.
    fn record(&mut self, tag: u8, value: &impl Serialize) {
        self.begin(tag);
        self.fields.clear();
        self.fields = append(value, mem::take(&mut self.fields));
        self.number(self.fields.len() as u64);
        self.open.extend_from_slice(&self.fields);
    }
}

/// Counts one more item, and returns that item's id.
fn next_id(count: &mut u32) -> u32 {
    let id = *count;
    *count += 1;
    id
}

/// Maps 0, -1, 1, -2, 2 and so on to 0, 1, 2, 3, 4, so that a small number of either sign is short.
#[inline]
fn to_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

/// Serializes a value onto the end of `bytes`.
fn append(value: &impl Serialize, bytes: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, bytes).expect("the model has no type that postcard cannot write")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_of_any_length_has_the_bytes_that_postcard_gives_it() {
        let around_powers_of_two = (0..u64::BITS).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 85]);
        for value in around_powers_of_two.chain([u64::MAX]) {
            let mut encoder = Encoder::default();
            encoder.number(value);
            assert_eq!(encoder.open, append(&value, Vec::new()), "{value}");
        }
    }
}
