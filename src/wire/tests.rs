//! Checks that each side reads what the other writes. `tests/models` covers the races.

#![allow(unsafe_code)]

use std::vec::Vec;

use super::control::{Interval, Settings};
use super::mailbox::{CallerState, Mailbox, TEXT_BYTES};
use super::message::{Allocation, Kind, Message, NodeRef, Source};
use super::queue::{Bookmark, Queue, Segment, Usage, words_for};
use super::{MAX_TEXT_BYTES, SEGMENT_WORDS};

#[test]
fn an_interval_keeps_round_sizes_and_is_close_to_others() {
    for bytes in [0, 1, 64, 1000, 4096, 512 << 10, 3 << 29, Interval::MAX_BYTES] {
        assert_eq!(Interval::from_bytes(bytes).bytes(), bytes);
    }
    assert!((1_499_000..=1_500_000).contains(&Interval::from_bytes(1_500_000).bytes()));
}

#[test]
fn settings_fit_one_word() {
    let settings = Settings {
        interval: Interval(0xffff),
        profile: 1,
        rotations: 0xfffe,
        sampling: false,
        recording: true,
    };
    assert_eq!(Settings::unpack(settings.pack()), settings);
}

#[test]
fn an_allocation_keeps_a_tagged_address_and_the_largest_ids() {
    let block = Allocation {
        source: Source::Malloc,
        address: 0xf70f_ffff_ffff_fff0,
        size: (1 << 48) - 1,
        stack: NodeRef::new(1, (1 << NodeRef::INDEX_BITS) - 1),
        tid: 1 << 22,
        interval: Interval::from_bytes(Interval::MAX_BYTES),
        profile: 0xfffd,
    };
    let mapping = Allocation { source: Source::MovedMap, interval: Interval::EXACT, ..block };
    for message in [block, Allocation { source: Source::Pool, ..block }, mapping].map(Message::Allocation) {
        let (kind, words) = message.pack();
        assert_eq!(Message::unpack(kind, words), Some(message));
    }
}

#[test]
fn every_kind_of_message_comes_out_of_a_queue_as_it_went_in() {
    let words = [0xfedc_ba98_7654_3210, 0x0123_4567_89ab_cdef, 0x8765_4321_0fed_cba9];
    let messages: Vec<_> = (0..=u8::MAX).filter_map(|kind| Message::unpack(Kind(kind), words)).collect();
    assert!(messages.len() >= 24 && Message::unpack(Kind(0), words).is_none());
    let longest: Vec<u8> = (0..MAX_TEXT_BYTES).map(|at| at as u8).collect();
    for message in messages {
        let (kind, words) = message.pack();
        for length in if kind.has_text() { &[0, 1, 8, 13, MAX_TEXT_BYTES][..] } else { &[0] } {
            let usage = Usage::default();
            let segments = <[Segment; 2]>::default();
            let queue = Queue::new(&usage, &segments).unwrap();
            let text = &longest[..*length];
            queue.take(Bookmark::default()).unwrap().publish(1 << 55, (kind, words), text);
            let published = segments[0].published().unwrap();
            let entry = segments[0].entry(0, published).unwrap();
            assert_eq!(segments[0].stamp(0), 1 << 55);
            assert_eq!(entry.message(), Some(message));
            assert_eq!(entry.end, published);
            assert!(segments[0].text(&entry).eq(text.iter().copied()));
            assert_eq!(segments[0].entry(0, published - 1), None);
        }
    }
}

#[test]
fn a_segment_is_resumed_until_it_is_full_held_or_taken_back() {
    let usage = Usage::default();
    let segments = <[Segment; 2]>::default();
    let queue = Queue::new(&usage, &segments).unwrap();
    let free = Message::Free { address: 8 }.pack();
    let words = words_for(free.0, 0);
    assert!(queue.resume(Bookmark::default(), words).is_none());
    let first = queue.take(Bookmark::default()).unwrap().publish(7, free, &[]);
    assert!(queue.resume(first, SEGMENT_WORDS).is_none());

    let interrupted = queue.resume(first, words).unwrap();
    assert!(queue.resume(first, words).is_none() && !queue.take_back(0, words));
    let handler = queue.take(first).unwrap();
    assert_eq!((handler.index(), handler.earliest_stamp()), (1, 8));
    assert!(queue.take(first).is_none());

    let second = interrupted.publish(8, free, &[]);
    assert!(!queue.take_back(0, words) && queue.take_back(0, 2 * words));
    assert!(queue.resume(second, words).is_none());
    assert_eq!(queue.take(second).unwrap().index(), 0);
}

fn empty_mailbox() -> Mailbox {
    // SAFETY: a mailbox is made of atomic integers, for which zero is valid.
    unsafe { core::mem::zeroed() }
}

#[test]
fn a_mailbox_carries_one_request_and_its_answer_at_a_time() {
    let mailbox = empty_mailbox();
    let mut text = [0; TEXT_BYTES];
    let caller = CallerState { stack_pointer: 77, on_own_stack: true, ..CallerState::default() };
    assert!(mailbox.take(&mut text).is_none());
    assert!(!mailbox.post(&[&[b'x'; TEXT_BYTES], b"y"], &caller));
    for granted in [true, false] {
        assert!(mailbox.post(&[b"mark ", b"here"], &caller) && !mailbox.post(&[b"stop"], &caller));
        let (length, taken) = mailbox.take(&mut text).unwrap();
        assert_eq!((&text[..length], taken.stack_pointer, taken.on_own_stack), (&b"mark here"[..], 77, true));
        assert!(mailbox.take(&mut text).is_none() && mailbox.collect().is_err());
        mailbox.answer(granted);
        assert_eq!(mailbox.collect(), Ok(granted));
    }
}

#[test]
fn a_request_can_be_withdrawn_only_until_it_is_taken() {
    let mailbox = empty_mailbox();
    let mut text = [0; TEXT_BYTES];
    let caller = CallerState::default();
    assert!(mailbox.post(&[b"stop"], &caller));
    mailbox.withdraw();
    assert!(mailbox.take(&mut text).is_none() && mailbox.post(&[b"start"], &caller));
    assert!(mailbox.take(&mut text).is_some());
    mailbox.withdraw();
    // A late answer must not reach another sender.
    assert!(!mailbox.post(&[b"stop"], &caller));
}
