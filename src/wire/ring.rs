//! One process image's events: many writers, one reader, and no lock.
//!
//! The order of reservation is the order of events. A slot's first word is written last:
//!
//! ```text
//! time: 48 bits | kind: 8 | lap: 8      then three words that `message` defines
//! ```
//!
//! The lap tells a fresh slot from the one before it in that place, so the reader never writes to a
//! slot. Text follows its message in slots of kind 0.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::OwnLine;
use super::mailbox::Mailbox;
use super::message::{FIRST_KIND_WITH_TEXT, Message};

pub const HEADER_BYTES: usize = 4096;
/// A ring has a power of two of slots in this range.
pub const MIN_SLOTS: usize = 1 << 9;
pub const MAX_SLOTS: usize = 1 << 16;
pub const MAX_TEXT_BYTES: usize = 4608;
/// Times are clock readings without their low bits, and wrap at 48 bits.
pub const TIME_SHIFT: u32 = 8;
const SLOT_TEXT_BYTES: usize = 24;

/// Why an agent turned itself off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The ring stayed full.
    Stalled = 1,
    NoMemory = 2,
}

#[repr(C)]
pub struct RingHeader {
    reserved: OwnLine<AtomicU64>,
    consumed: OwnLine<AtomicU64>,
    /// A [`Fault`], or 0.
    pub fault: AtomicU32,
    /// Counts the recording's process images, so that each gets its own random numbers.
    pub ordinal: AtomicU32,
    pub mailboxes: [Mailbox; 11],
}

#[derive(Default)]
#[repr(C, align(32))]
pub struct Slot([AtomicU64; 4]);

const _: () = assert!(size_of::<RingHeader>() <= HEADER_BYTES && size_of::<Slot>() == 32);

/// What stands at a position.
#[derive(Debug, PartialEq)]
pub enum Read {
    /// Not written yet.
    Pending,
    Message {
        time: u64,
        message: Message,
        text_bytes: usize,
    },
    /// Not a message: a scribble, or the text of a message that was never finished.
    Garbage,
}

#[derive(Clone, Copy)]
pub struct Ring<'a> {
    pub header: &'a RingHeader,
    slots: &'a [Slot],
}

impl<'a> Ring<'a> {
    pub fn new(header: &'a RingHeader, slots: &'a [Slot]) -> Option<Self> {
        let fits = slots.len().is_power_of_two() && (MIN_SLOTS..=MAX_SLOTS).contains(&slots.len());
        fits.then_some(Self { header, slots })
    }

    pub fn capacity(&self) -> u64 {
        self.slots.len() as u64
    }

    /// How many slots a message takes with so much text.
    #[inline(always)]
    pub fn slots_for(text_bytes: usize) -> u64 {
        1 + text_bytes.div_ceil(SLOT_TEXT_BYTES) as u64
    }

    /// The first of `count` positions, which the caller must fill once there is room for them.
    #[inline(always)]
    pub fn reserve(&self, count: u64) -> u64 {
        self.reserve_by(|next| next.fetch_add(count, Relaxed))
    }

    /// The same with the caller's own `fetch_add`. It needs no ordering: if one event happens before
    /// another, so does its reservation.
    #[inline(always)]
    pub fn reserve_by(&self, fetch_add: impl FnOnce(&AtomicU64) -> u64) -> u64 {
        fetch_add(&self.header.reserved.0)
    }

    pub fn reserved(&self) -> u64 {
        self.header.reserved.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn consumed(&self) -> u64 {
        self.header.consumed.0.load(Acquire)
    }

    /// Whether the positions before `end` may be written.
    #[inline(always)]
    pub fn has_room(&self, end: u64) -> bool {
        end.wrapping_sub(self.consumed()) <= self.capacity()
    }

    #[inline(always)]
    pub fn write(&self, position: u64, time: u64, message: Message, text: &[u8]) {
        let (kind, mut words) = message.pack();
        if kind >= FIRST_KIND_WITH_TEXT {
            words[2] = text.len() as u64;
            self.write_text(position, text);
        }
        self.write_slot(position, time << 16 | u64::from(kind) << 8, words);
    }

    fn write_text(&self, mut position: u64, text: &[u8]) {
        for part in text.chunks(SLOT_TEXT_BYTES) {
            let mut words = [0; 3];
            for (at, &byte) in part.iter().enumerate() {
                words[at / 8] |= u64::from(byte) << (at % 8 * 8);
            }
            position = position.wrapping_add(1);
            self.write_slot(position, 0, words);
        }
    }

    #[inline(always)]
    fn write_slot(&self, position: u64, head: u64, words: [u64; 3]) {
        let [first, rest @ ..] = &self.slot(position).0;
        for (cell, word) in rest.iter().zip(words) {
            cell.store(word, Relaxed);
        }
        first.store(head | u64::from(lap(position)), Release);
    }

    #[inline(always)]
    pub fn read(&self, position: u64) -> Read {
        let [first, rest @ ..] = &self.slot(position).0;
        let head = first.load(Acquire);
        if head as u8 != lap(position) {
            return Read::Pending;
        }
        let (kind, words) = ((head >> 8) as u8, [0, 1, 2].map(|at| rest[at].load(Relaxed)));
        let text_bytes = if kind >= FIRST_KIND_WITH_TEXT { words[2] as usize } else { 0 };
        match Message::unpack(kind, words) {
            Some(message) if text_bytes <= MAX_TEXT_BYTES => {
                Read::Message { time: head >> 16, message, text_bytes }
            }
            _ => Read::Garbage,
        }
    }

    /// The text of the message that was read at `position`.
    pub fn text(&self, position: u64, bytes: usize) -> impl Iterator<Item = u8> {
        let slots = (1..Self::slots_for(bytes)).map(move |step| self.slot(position.wrapping_add(step)));
        slots.flat_map(|slot| &slot.0[1..]).flat_map(|word| word.load(Relaxed).to_le_bytes()).take(bytes)
    }

    /// Hands the positions before `position` back to the writers.
    pub fn release(&self, position: u64) {
        self.header.consumed.0.store(position, Release);
    }

    #[inline(always)]
    pub fn slot(&self, position: u64) -> &'a Slot {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }
}

/// Differs between a position and the one a ring's length before it, and is not 0 on the first lap.
#[inline(always)]
fn lap(position: u64) -> u8 {
    ((position / MIN_SLOTS as u64) as u8).wrapping_add(1)
}

#[cfg(test)]
#[allow(unsafe_code)]
mod tests {
    use std::sync::Mutex;
    use std::thread;
    use std::vec::Vec;

    use super::*;

    /// Writers reserve under a lock only so that the test knows the true order; they write outside it.
    #[test]
    fn many_writers_are_read_whole_and_in_the_order_of_reservation() {
        const EACH: u32 = 5000;
        // SAFETY: the header is made of atomic integers, for which zero is valid.
        let header: RingHeader = unsafe { core::mem::zeroed() };
        let slots: Vec<Slot> = (0..MIN_SLOTS).map(|_| Slot::default()).collect();
        let ring = Ring::new(&header, &slots).unwrap();
        let (model, mut seen) = (Mutex::new(Vec::new()), Vec::new());
        thread::scope(|scope| {
            for writer in 0..8 {
                let model = &model;
                scope.spawn(move || {
                    for turn in 0..EACH {
                        let message = Message::ThreadName { tid: writer * EACH + turn };
                        let text: Vec<u8> = (0..turn % 100).map(|at| (at + writer) as u8).collect();
                        let count = Ring::slots_for(text.len());
                        let mut order = model.lock().unwrap();
                        let position = ring.reserve(count);
                        order.push((u64::from(turn), message, text.clone()));
                        drop(order);
                        while !ring.has_room(position + count) {
                            thread::yield_now();
                        }
                        ring.write(position, turn.into(), message, &text);
                    }
                });
            }
            let mut position = 0;
            while seen.len() < 8 * EACH as usize {
                match ring.read(position) {
                    Read::Pending => thread::yield_now(),
                    Read::Garbage => panic!("garbage at {position}"),
                    Read::Message { time, message, text_bytes } => {
                        seen.push((time, message, ring.text(position, text_bytes).collect::<Vec<u8>>()));
                        position += Ring::slots_for(text_bytes);
                        ring.release(position);
                    }
                }
            }
        });
        assert!(seen == model.into_inner().unwrap());
    }
}
