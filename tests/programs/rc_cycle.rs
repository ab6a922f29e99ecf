//! Loses one cycle of `Rc`s, and frees all else that its threads allocate.
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

struct Node(RefCell<Option<Rc<Node>>>);

#[inline(never)]
fn lose_cycle() {
    let first = Rc::new(Node(RefCell::new(None)));
    *first.0.borrow_mut() = Some(Rc::new(Node(RefCell::new(Some(first.clone())))));
    std::hint::black_box(&first);
}

fn main() {
    let work = || (0..1000).map(|key| (key, key.to_string())).collect::<HashMap<i32, String>>().len();
    let threads: Vec<_> = (0..4).map(|_| std::thread::spawn(work)).collect();
    println!("{}", threads.into_iter().map(|thread| thread.join().unwrap()).sum::<usize>());
    lose_cycle();
}
