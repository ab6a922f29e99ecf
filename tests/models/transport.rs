//! The path of a message from a thread to the recorder.

use std::sync::Arc;

use loom::sync::atomic::AtomicBool;
use loom::sync::atomic::Ordering::{Acquire, Release};
use loom::thread;

use crate::explore;
use crate::merge::Merge;
use crate::order::Order;
use crate::wire::MAX_SEGMENTS;
use crate::wire::message::{Message, NodeRef};
use crate::wire::queue::{Bookmark, Queue, Segment, Usage, words_for};

#[derive(Default)]
struct Process {
    usage: Usage,
    segments: [Segment; MAX_SEGMENTS],
    order: Order<2>,
    /// Whatever makes one thread's message depend on another's.
    handed_over: AtomicBool,
}

impl Process {
    fn queue(&self) -> Queue<'_> {
        Queue::new(&self.usage, &self.segments).unwrap()
    }

    /// Publishes as the agent does, with a clock that stands at `now`.
    fn publish(&self, bookmark: &mut Bookmark, now: u64, message: Message) {
        let queue = self.queue();
        let packed = message.pack();
        let held = queue.resume(*bookmark, words_for(packed.0, 0)).or_else(|| queue.take(*bookmark)).unwrap();
        let stamp = self.order.stamp(now.max(held.earliest_stamp()), message.block());
        *bookmark = held.publish(stamp, packed, &[]);
    }
}

#[derive(Default)]
struct Recorder {
    merge: Merge,
    stream: Vec<Message>,
}

impl Recorder {
    fn round(&mut self, process: &Process) {
        self.merge.begin_round(process.queue()).unwrap();
        while self.merge.next_stamp().is_some() {
            self.merge
                .read(process.queue(), u64::MAX, |_, entry, _| self.stream.push(entry.message().unwrap()))
                .unwrap();
        }
    }
}

const fn free(address: u64) -> Message {
    Message::Free { address }
}

const fn resizing(address: u64) -> Message {
    Message::Resizing { address, tid: 1 }
}

/// One thread publishes `cause`, and another then publishes `effect` by a clock that is far behind. A
/// segment is already in use by one of them, so that both orders of segments are tried.
fn assert_effect_follows_cause(cause: Message, effect: Message) {
    for effect_has_first_segment in [false, true] {
        explore(2, move || {
            let process = Arc::new(Process::default());
            let mut recorder = Recorder::default();
            let mut bookmarks = [Bookmark::default(); 2];
            let unrelated = free(1 << 40);
            process.publish(&mut bookmarks[usize::from(effect_has_first_segment)], 0, unrelated);
            let [mut first, mut second] = bookmarks;
            // One model thread plays both, since the recorder can tell nothing but what it loads.
            let writers = thread::spawn({
                let process = process.clone();
                move || {
                    process.publish(&mut first, 1000, cause);
                    process.publish(&mut second, 0, effect);
                }
            });
            recorder.round(&process);
            writers.join().unwrap();
            recorder.round(&process);
            assert_eq!(recorder.stream, [unrelated, cause, effect]);
            assert!(recorder.merge.is_caught_up(process.queue()));
        });
    }
}

#[test]
fn the_messages_about_an_address_keep_their_order_across_segments() {
    assert_effect_follows_cause(resizing(64), free(64));
}

#[test]
fn a_stack_is_defined_before_any_message_that_could_use_it() {
    assert_effect_follows_cause(Message::Root { node: NodeRef(1), cut: false }, free(64));
}

#[test]
fn threads_that_race_for_segments_lose_nothing_and_keep_what_they_hand_over_in_order() {
    explore(1, || {
        let process = Arc::new(Process::default());
        let mut recorder = Recorder::default();
        let giver = process.clone();
        let taker = process.clone();
        let giver = thread::spawn(move || {
            giver.publish(&mut Bookmark::default(), 1000, resizing(64));
            giver.handed_over.store(true, Release);
        });
        let taker = thread::spawn(move || {
            let depends = taker.handed_over.load(Acquire);
            taker.publish(&mut Bookmark::default(), 0, free(64));
            depends
        });
        recorder.round(&process);
        giver.join().unwrap();
        let depends = taker.join().unwrap();
        recorder.round(&process);
        let is_reversed = recorder.stream == [free(64), resizing(64)];
        assert!(
            recorder.stream == [resizing(64), free(64)] || is_reversed && !depends,
            "{:?}",
            recorder.stream
        );
    });
}

#[test]
fn a_segment_that_is_taken_back_under_its_writer_loses_and_repeats_nothing() {
    const MESSAGES: [Message; 3] = [resizing(1 << 30), free(2 << 30), free(3 << 30)];
    explore(2, || {
        let process = Arc::new(Process::default());
        let mut recorder = Recorder::default();
        let mut bookmark = Bookmark::default();
        process.publish(&mut bookmark, 0, MESSAGES[0]);
        let writer = process.clone();
        let writer = thread::spawn(move || {
            for &message in &MESSAGES[1..] {
                writer.publish(&mut bookmark, 0, message);
            }
        });
        recorder.round(&process);
        assert_eq!(recorder.stream.first(), MESSAGES.first(), "a round takes in all that came before it");
        writer.join().unwrap();
        recorder.round(&process);
        assert_eq!(recorder.stream, MESSAGES);
        assert_eq!(process.queue().in_use().count(), 0);
    });
}

#[test]
fn a_thread_that_is_parked_in_the_middle_of_an_entry_holds_up_nobody() {
    explore(0, || {
        let process = Process::default();
        let mut recorder = Recorder::default();
        let mut bookmark = Bookmark::default();
        process.publish(&mut bookmark, 5, free(1));
        let parked = process.queue().resume(bookmark, 2).unwrap();
        let stamp = process.order.stamp(parked.earliest_stamp(), Some(2));
        let many = (10..40).map(free);
        for message in many.clone() {
            process.publish(&mut bookmark, 100, message);
            recorder.round(&process);
            assert!(recorder.merge.is_caught_up(process.queue()));
        }
        parked.publish(stamp, free(2).pack(), &[]);
        assert!(!recorder.merge.is_caught_up(process.queue()));
        recorder.round(&process);
        assert!(recorder.stream.into_iter().eq([free(1)].into_iter().chain(many).chain([free(2)])));
    });
}
