//! Tests of the stack table at its real size. They have their own file since `tests/models` compiles the
//! table's.

#![allow(unsafe_code)]

use std::collections::HashMap;
use std::sync::Mutex;
use std::thread;

use super::table::StackTable;
use crate::os::pages::Pages;
use crate::sampling::sampler::scramble;

#[test]
fn racing_threads_agree_with_a_map_through_many_doublings() {
    let pages = Pages::<StackTable>::new();
    let table = &pages.get_or_map(0).unwrap()[0];
    let defined = Mutex::new(HashMap::new());
    let intern_many = |thread: u64| {
        let mut ids = HashMap::new();
        for turn in 0..8000 {
            let path = scramble((turn + thread * 500) % 8000);
            let mut caller = 0;
            for frame in (0..6).map(|depth| (path >> (depth * 4) & 15) << 44 | depth) {
                let define = |id| assert!(defined.lock().unwrap().insert(id, (caller, frame)).is_none());
                let id = table.intern(caller, frame, define).unwrap();
                assert_eq!(defined.lock().unwrap().get(&id), Some(&(caller, frame)), "seen before defined");
                assert_eq!(*ids.entry((caller, frame)).or_insert(id), id);
                caller = id;
            }
        }
        ids
    };
    let models: Vec<_> = thread::scope(|scope| {
        let threads: Vec<_> = (0..8).map(|thread| scope.spawn(move || intern_many(thread))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert!(models.iter().all(|model| *model == models[0]));
    assert!(models[0].len() > 20_000, "too few for the index to double");
}

#[test]
fn a_full_table_refuses_new_stacks_keeps_old_ones_and_starts_afresh() {
    let pages = Pages::<StackTable<100>>::new();
    let table = &pages.get_or_map(0).unwrap()[0];
    let ids: Vec<_> = (0..102).map(|frame| table.intern(0, frame, drop)).collect();
    assert_eq!(ids[99..], [Some(100), None, None]);
    assert_eq!(table.intern(0, 7, |_| panic!("defined twice")), Some(8));
    // SAFETY: there is no other thread.
    unsafe { table.reset() };
    assert_eq!(table.intern(0, 101, drop), Some(1));
}
