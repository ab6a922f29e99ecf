// Memory that is held through the standard library's containers, from every kind of root. All payloads
// come from one line, so only the pointers can tell them apart. It exits with all of it in place.
//
// Each line gives a path's end, the payload bytes that it retains, and perhaps a part of its type.
// holds: held_rust::main > main.store > Store.by_id > Item.payload | 400000
// holds: Store.by_id | 400000 | HashMap<u64, held_rust::Item>
// holds: Store.sorted > Item.payload | 440000
// holds: Store.recent > Item.payload | 480000
// holds: Store.queue > Item.payload | 520000
// holds: Store.boxed > Item.payload | 560000
// holds: Store.counted > Item.payload | 600000
// holds: Store.plugins > Recorder.tape | 640000
// holds: Store.shared_plugins > Mirror.copy | 680000
// holds: Store.callbacks > closure in fill.captured | 720000
// holds: Store.events > Event::Data.body | 760000
// holds: Store.inbox > Item.payload | 800000
// holds: Store.slice > Item.payload | 840000
// holds: Store.chain | 880000
// holds: held_rust::NAMES | 920000 | Vec<String>
// holds: held_rust::SCRATCH | 960000
#![allow(dead_code)]

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, LinkedList, VecDeque};
use std::hint::black_box;
use std::sync::{Arc, Mutex, RwLock, mpsc};

#[inline(never)]
fn payload(bytes: usize) -> Vec<u8> {
    black_box(vec![b'x'; bytes])
}

struct Item { id: u64, payload: Vec<u8> }
trait Plugin { fn size(&self) -> usize; }
struct Recorder { tape: Vec<u8> }
struct Mirror { version: u64, copy: Vec<u8> }
impl Plugin for Recorder { fn size(&self) -> usize { self.tape.len() } }
impl Plugin for Mirror { fn size(&self) -> usize { self.copy.len() } }
enum Event { Tick(u64), Moved { item: Box<Item>, from: u64, to: u64 }, Data { body: Vec<u8> } }
struct Link { name: [u8; 872], next: Option<Box<Link>> }

#[derive(Default)]
struct Store {
    by_id: Mutex<HashMap<u64, Item>>,
    sorted: RwLock<BTreeMap<u64, Item>>,
    recent: LinkedList<Item>,
    queue: VecDeque<Item>,
    boxed: Vec<Box<Item>>,
    counted: Vec<Arc<Mutex<Item>>>,
    plugins: Vec<Box<dyn Plugin>>,
    shared_plugins: Vec<Arc<dyn Plugin>>,
    callbacks: Vec<Box<dyn Fn() -> usize>>,
    events: Vec<Event>,
    inbox: Option<mpsc::Receiver<Item>>,
    slice: Box<[Item]>,
    chain: Option<Box<Link>>,
}

static NAMES: Mutex<Vec<String>> = Mutex::new(Vec::new());
thread_local!(static SCRATCH: RefCell<Vec<u8>> = RefCell::default());

#[inline(never)]
fn fill(store: &mut Store) {
    let (sender, receiver) = mpsc::channel();
    for id in 0..40 {
        let item = |bytes| Item { id, payload: payload(bytes) };
        store.by_id.lock().unwrap().insert(id, item(10000));
        store.sorted.write().unwrap().insert(id, item(11000));
        store.recent.push_back(item(12000));
        store.queue.push_back(item(13000));
        store.boxed.push(Box::new(item(14000)));
        store.counted.push(Arc::new(Mutex::new(item(15000))));
        store.plugins.push(Box::new(Recorder { tape: payload(16000) }));
        store.shared_plugins.push(Arc::new(Mirror { version: id, copy: payload(17000) }));
        let captured = payload(18000);
        store.callbacks.push(Box::new(move || captured.len()));
        store.events.push(Event::Data { body: payload(19000) });
        sender.send(item(20000)).unwrap();
        NAMES.lock().unwrap().push(String::from_utf8(payload(23000)).unwrap());
    }
    store.inbox = Some(receiver);
    store.slice = (0..40).map(|id| Item { id, payload: payload(21000) }).collect();
    for _ in 0..1000 {
        store.chain = Some(Box::new(Link { name: [0; 872], next: store.chain.take() }));
    }
}

fn main() {
    let mut store = Box::new(Store::default());
    fill(&mut store);
    let (ready, wait) = mpsc::channel();
    std::thread::spawn(move || {
        SCRATCH.set(payload(960000));
        ready.send(()).unwrap();
        loop {
            std::thread::park();
        }
    });
    wait.recv().unwrap();
    black_box(&store);
    if black_box(true) {
        std::process::exit(0);
    }
}
