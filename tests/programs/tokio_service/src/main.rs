// A tokio service with a large cache that stays the same size, and sessions that are never removed.
// The cache's loader and the sessions allocate at one line. It runs for about two seconds.
#![allow(dead_code)]

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::{mpsc, RwLock};
use tokio::time::sleep;

#[inline(never)]
fn load(key: u64) -> Vec<u8> {
    vec![1; 2000 + key as usize % 7 * 100]
}

struct Session { user: String, greeting: Vec<u8> }
struct Job { input: Vec<u8> }

#[derive(Default)]
struct State {
    cache: RwLock<BTreeMap<u64, Arc<Vec<u8>>>>,
    sessions: Mutex<HashMap<u64, Session>>,
}

async fn touch(state: &State, key: u64) {
    let mut cache = state.cache.write().await;
    cache.insert(key, Arc::new(load(key)));
    if cache.len() > 4000 {
        cache.pop_first();
    }
}

async fn handle(state: Arc<State>, request: u64) {
    let buffer = vec![0u8; 8192];
    touch(&state, request).await;
    if request % 4 == 0 {
        let session = Session { user: format!("user {request}"), greeting: load(request) };
        state.sessions.lock().unwrap().insert(request, session);
    }
    sleep(Duration::from_millis(20)).await;
    std::hint::black_box(&buffer);
}

/// It never takes a job, so the 100 that it is sent stay in its channel.
async fn stalled_worker(jobs: mpsc::UnboundedReceiver<Job>) {
    sleep(Duration::from_secs(3600)).await;
    std::hint::black_box(&jobs);
}

async fn serve() {
    let state = Arc::new(State::default());
    let (sender, jobs) = mpsc::unbounded_channel();
    (0..100).for_each(|_| sender.send(Job { input: vec![1; 10_000] }).unwrap());
    drop(sender);
    tokio::spawn(stalled_worker(jobs));
    for key in 0..4000 {
        touch(&state, key).await;
    }
    for request in 4000..12_000 {
        tokio::spawn(handle(state.clone(), request));
        if request % 20 == 0 {
            sleep(Duration::from_millis(4)).await;
        }
    }
    std::process::exit(0);
}

fn main() {
    tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_time().build().unwrap().block_on(serve());
}
