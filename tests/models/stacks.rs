//! Threads that intern stacks at the same time.

use std::sync::Arc;

use loom::sync::atomic::AtomicU64;
use loom::sync::atomic::Ordering::Relaxed;
use loom::thread;

use crate::explore;
use crate::table::StackTable;

#[derive(Default)]
struct Stacks {
    table: StackTable,
    /// The frame that was published for each id. Only the table orders these.
    defined: [AtomicU64; 16],
}

impl Stacks {
    fn intern(&self, caller: u32, frame: u64) -> u32 {
        let id =
            self.table.intern(caller, frame, |id| self.defined[id as usize].store(frame, Relaxed)).unwrap();
        assert_eq!(self.defined[id as usize].load(Relaxed), frame, "an id was seen before its definition");
        id
    }
}

/// After the frames `before`, two threads each intern some frames, all under one caller. Every frame must
/// end up with one id.
fn assert_threads_agree(preemptions: usize, before: &'static [u64], frames: [&'static [u64]; 2]) {
    explore(preemptions, move || {
        let stacks = Arc::new(Stacks::default());
        let caller = stacks.intern(0, 99);
        let intern_all = move |stacks: &Stacks, frames: &[u64]| -> Vec<_> {
            frames.iter().map(|&frame| (frame, stacks.intern(caller, frame))).collect()
        };
        let mut ids = intern_all(&stacks, before);
        let other = stacks.clone();
        let other = thread::spawn(move || intern_all(&other, frames[1]));
        ids.extend(intern_all(&stacks, frames[0]));
        ids.extend(other.join().unwrap());
        for (frame, id) in ids {
            assert_eq!(stacks.table.intern(caller, frame, |_| panic!("{frame} was lost")), Some(id));
        }
    });
}

#[test]
fn a_race_to_be_the_first_callee_has_one_winner() {
    assert_threads_agree(3, &[], [&[1], &[1]]);
    assert_threads_agree(2, &[], [&[1, 2], &[2, 1]]);
}

#[test]
fn a_race_for_a_place_in_the_index_has_one_winner() {
    assert_threads_agree(3, &[1], [&[2], &[2]]);
}

#[test]
fn no_frame_is_lost_or_doubled_while_the_index_doubles() {
    assert_threads_agree(2, &[1, 2], [&[3, 4], &[4, 2]]);
    assert_threads_agree(2, &[1, 2], [&[3], &[5, 3]]);
}
