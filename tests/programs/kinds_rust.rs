//! Each of Rust's standard ways to hold a value. The comments read as in kinds_c.c, and a star
//! stands for a figure that depends on the library.
#![allow(dead_code)]

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, LinkedList, VecDeque};
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;

#[derive(Clone, Default)]
struct Apple([u64; 5]);
#[derive(Clone, Default)]
struct Pear([u64; 5]);

enum Tree {
    Leaf(u64),
    Fork(Box<Tree>, Box<Tree>, u64),
}

// Types of one layout share their code for growing, and must still be told apart.
// type: Vec<kinds_rust::Apple> | 40 | 0 | 160
// type: Vec<kinds_rust::Pear> | 40 | 0 | 480
// type: VecDeque<kinds_rust::Apple> | 40 | 0 | 160
// type: VecDeque<kinds_rust::Pear> | 40 | 0 | 480
// type: HashMap<u32, kinds_rust::Apple> | 48 | 0 | 212
// type: HashMap<u32, kinds_rust::Pear> | 48 | 0 | 620
#[inline(never)]
fn grow<T: Default>(count: u32) {
    let (mut vector, mut queue, mut map) = (Vec::new(), VecDeque::new(), HashMap::new());
    for key in 0..black_box(count) {
        vector.push(T::default());
        queue.push_back(T::default());
        map.insert(key, T::default());
    }
    black_box((&vector, &queue, &map));
}

// type: kinds_rust::Tree | 24 | 16 | 24
// type: Rc<kinds_rust::Apple> | 56 | 0 | 56
// type: Arc<kinds_rust::Pear> | 56 | 0 | 56
// type: Arc<[u16]> | 2 | 0 | 32
// type: Box<[i128]> | 16 | 0 | 48
// type: Box<str> | 1 | 0 | *
#[inline(never)]
fn pointers() {
    black_box(Box::<[i128]>::from(black_box(&[1; 3][..])));
    black_box(Box::<str>::from(black_box("text")));
    black_box(Box::new(Tree::Leaf(1)));
    black_box(Rc::new(Apple::default()));
    black_box(Arc::new(Pear::default()));
    black_box(Arc::<[u16]>::from(black_box(&[1; 7][..])));
}

// type: String | 1 | 0 | *
// type: Vec<String> | 24 | 8 | 144
// type: Vec<Vec<String>> | 24 | 8 | 48
// type: BTreeMap<u8, kinds_rust::Apple> node | * | 8 | *
// type: BTreeSet<i16> node | * | 8 | *
// type: HashSet<i64> | 8 | 0 | 52
// type: LinkedList<kinds_rust::Pear> node | 56 | 16 | 56
#[inline(never)]
fn collections() {
    let words = vec![String::from(black_box("text")); black_box(3)];
    black_box(black_box(vec![words; black_box(1)]).clone());
    black_box(BTreeMap::new()).insert(1u8, Apple::default());
    black_box(BTreeSet::new()).insert(1i16);
    black_box(HashSet::new()).insert(1i64);
    black_box(LinkedList::from([Pear::default()]));
}

fn main() {
    grow::<Apple>(3);
    grow::<Pear>(5);
    pointers();
    collections();
}
