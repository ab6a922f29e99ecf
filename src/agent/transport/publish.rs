//! Puts messages in the process's queue, and waits for room there if it must.

use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};

use super::session::Session;
use crate::arch::{clock, memory};
use crate::os::{filters, sys};
use crate::thread::Thread;
use crate::wire::control::stamp_at;
use crate::wire::header::Fault;
use crate::wire::message::Message;
use crate::wire::queue::{Bookmark, Held, words_for};
use crate::wire::sole_writer::WriterId;

/// How long a thread sleeps on a full queue unless it is woken, if no other is waiting.
const SHORTEST_SLEEP_MILLIS: i64 = 20;
/// Each other waiting thread makes the sleep this much longer, which is about what its turn takes.
const TURN_MILLIS: i64 = 4;
const LONGEST_SLEEP_MILLIS: i64 = 250;
/// How long the recorder may make no progress before the agent turns off. This is compared with the sum of
/// the sleeps and not with a clock, so that a recording survives Ctrl-Z.
const PATIENCE_MILLIS: i64 = 1000;

/// How far ahead a writer prefetches. The recorder was the last to read the segment, so its cache lines have
/// to be fetched back.
const PREFETCHED_WORDS: usize = 48;

/// A sole writer reads the clock once in so many words of its segment, which is about twenty messages.
const WORDS_PER_READING: usize = 64;

impl Session {
    #[inline(always)]
    pub fn publish(&self, message: Message) {
        self.publish_text(message, &[]);
    }

    /// Publishes a message that is followed by text. It is lost only if the session is turned off.
    #[inline(always)]
    pub fn publish_text(&self, message: Message, text: &[u8]) {
        let message = message.with_block(|address| memory::without_tag(address as usize) as u64);
        let bookmark = &Thread::current().bookmark;
        let packed = message.pack();
        let words = words_for(packed.0, text.len());
        let resumed = self.queue.resume(bookmark.get(), words);
        let Some(held) = resumed.or_else(|| self.take_segment(bookmark.get())) else { return };
        if let Some(word) = held.ahead(PREFETCHED_WORDS) {
            memory::prefetch_for_writing(word);
        }
        let now = match message {
            // New frames come by the dozen, and nobody needs their dates.
            Message::Frame { .. } if held.position() > 0 => 0,
            _ => self.now_if_needed(&held, words),
        };
        let mut earliest = now.max(held.earliest_stamp());
        if matches!(message, Message::TableRetired { .. }) {
            // This message must come after every message that has named one of the table's nodes.
            earliest = earliest.max(self.queue.latest_stamp().wrapping_add(1));
        }
        let stamp = self.order.stamp(earliest, message.block());
        bookmark.set(held.publish(stamp, packed, text));
    }

    /// Reads the clock for an entry of this many words. Returns 0 if the thread is the sole writer, and the
    /// entry may take its date from the one before it.
    #[inline(always)]
    fn now_if_needed(&self, held: &Held, words: usize) -> u64 {
        let sole_writer = &self.control.sole_writer;
        let writer = WriterId::new(self.ordinal, held.index());
        // The clock is due for each entry that covers a multiple of the period, which includes a segment's
        // first.
        let words_to_next_multiple = held.position().wrapping_neg() % WORDS_PER_READING;
        let is_due = words_to_next_multiple < words;
        if sole_writer.is(writer) && !is_due {
            return 0;
        }
        let now = self.now();
        sole_writer.end_claim_of_others(writer);
        now
    }

    #[cold]
    pub fn wake_recorder(&self) {
        self.control.doorbell.0.fetch_add(1, Release);
        sys::wake(&self.control.doorbell.0);
    }

    /// Reads the clock, in stamps. Returns 0 if the program has forbidden that; messages stay in order all
    /// the same.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        if filters::counter_is_forbidden() {
            return 0;
        }
        let uses_counter = self.control.counter_clock.load(Relaxed) != 0;
        let reading = if uses_counter { clock::counter() } else { sys::monotonic_nanos() };
        stamp_at(reading, self.control.clock_origin.load(Relaxed))
    }

    #[cold]
    fn take_segment(&self, previous: Bookmark) -> Option<Held<'static>> {
        let held = self.queue.take(previous).or_else(|| self.wait_for_segment(previous))?;
        let writer = WriterId::new(self.ordinal, held.index());
        self.control.sole_writer.claim(WriterId::new(self.ordinal, previous.segment()), writer);
        let completes_batch = (held.index() + 1).is_multiple_of(self.queue.batch());
        if completes_batch {
            self.wake_recorder();
        }
        Some(held)
    }

    /// The recorder wakes one thread for each batch that it frees. Were it to wake them all, hundreds could
    /// crowd it off the processors, only to find the queue full again.
    fn wait_for_segment(&self, previous: Bookmark) -> Option<Held<'static>> {
        let usage = self.queue.usage;
        let mut idle_millis = 0;
        let mut rings_doorbell = usage.waiting.fetch_add(1, SeqCst) == 0;
        let held = loop {
            let progress = usage.progress.load(SeqCst);
            if let Some(held) = self.queue.take(previous) {
                break Some(held);
            }
            let recording = self.settings().recording;
            if idle_millis >= PATIENCE_MILLIS || !recording || !self.is_on() {
                self.turn_off(recording.then_some(Fault::Stalled));
                break None;
            }
            if rings_doorbell {
                self.wake_recorder();
            }
            let millis = sleep_millis(usage.waiting.load(Relaxed), idle_millis);
            let timed_out = sys::wait(&usage.progress, progress, millis * 1000);
            let has_moved = usage.progress.load(SeqCst) != progress;
            // A sleep that a signal cuts short counts too, or a fast timer would make this wait for ever.
            let slept_millis = if timed_out { millis } else { 1 };
            idle_millis = if has_moved { 0 } else { idle_millis + slept_millis };
            rings_doorbell = timed_out && !has_moved;
        };
        let others_wait = usage.waiting.fetch_sub(1, SeqCst) > 1;
        // Once the session is off, each thread that leaves wakes the next.
        if others_wait && (held.is_none() || self.queue.in_use().count() <= self.queue.batch()) {
            sys::wake(&usage.progress);
        }
        held
    }
}

/// How long one of `waiting` threads sleeps, when the recorder has stood still for `idle_millis`.
///
/// A thread that wakes before its turn takes segments from the one that is running. With many, each would run too
/// briefly to get its heap into the cache.
fn sleep_millis(waiting: u32, idle_millis: i64) -> i64 {
    let others = i64::from(waiting.saturating_sub(1));
    let until_its_turn = SHORTEST_SLEEP_MILLIS + others * TURN_MILLIS;
    until_its_turn.min(LONGEST_SLEEP_MILLIS).min(PATIENCE_MILLIS - idle_millis)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleep_grows_with_the_crowd_but_never_outlasts_the_patience() {
        assert_eq!(sleep_millis(1, 0), SHORTEST_SLEEP_MILLIS);
        assert!(sleep_millis(10, 0) > sleep_millis(2, 0));
        assert_eq!(sleep_millis(u32::MAX, 0), LONGEST_SLEEP_MILLIS);
        assert_eq!(sleep_millis(u32::MAX, PATIENCE_MILLIS - 3), 3);
    }
}
