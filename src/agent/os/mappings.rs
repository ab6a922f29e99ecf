//! Maps the memory of a session, and keeps a list of it. With the list, a scan can tell the agent's memory
//! from the program's, and a forked child can free what it has inherited.
//!
//! The child has to inherit that memory at first: if a signal handler forks, the child returns into
//! whatever hook was running, with its pointers in hand.

#![allow(unsafe_code)]

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use super::sys::{self, Descriptor};
use crate::wire::MAX_OWN_MAPPINGS;

// A length is a whole number of pages, so its low bits are free for these flags.
/// The mapping is shared with the recorder.
const SHARED: usize = 1;
/// The mapping was inherited, and has been replaced with zeros.
const BLANK: usize = 2;
const FLAGS: usize = SHARED | BLANK;

/// An entry is taken once it has a start, and complete once it has a length.
#[repr(C)]
struct Entry {
    start: AtomicUsize,
    length: AtomicUsize,
}

/// The recorder reads this list as [`Message::OwnMappings`](crate::wire::message::Message::OwnMappings)
/// describes.
#[repr(C)]
struct List {
    /// No entry from here on has ever been taken.
    end: AtomicUsize,
    entries: [Entry; MAX_OWN_MAPPINGS],
}

static LIST: List = List {
    end: AtomicUsize::new(0),
    entries: [const { Entry { start: AtomicUsize::new(0), length: AtomicUsize::new(0) } }; _],
};

pub fn list_address() -> usize {
    (&raw const LIST).expose_provenance()
}

fn used_entries() -> &'static [Entry] {
    &LIST.entries[..LIST.end.load(Acquire)]
}

/// Maps `file` shared, or without one, fresh zeroed pages. In a forked child the pages turn to private zeros
/// when it registers. Shared pages do so earlier, as soon as the fork is noticed.
pub fn map(bytes: usize, file: Option<&Descriptor>) -> Option<*mut u8> {
    let start = sys::map(bytes, file)?;
    let take = |entry: &Entry| entry.start.compare_exchange(0, start.expose_provenance(), Acquire, Relaxed);
    if let Some(place) = LIST.entries.iter().position(|entry| take(entry).is_ok()) {
        let flags = if file.is_some() { SHARED } else { 0 };
        LIST.entries[place].length.store(bytes.next_multiple_of(sys::page_size()) | flags, Release);
        LIST.end.fetch_max(place + 1, Release);
    }
    Some(start)
}

/// # Safety
/// `map` must have returned the range, and nothing may use it again.
pub unsafe fn unmap(start: *mut u8, bytes: usize) {
    if let Some(entry) = used_entries().iter().find(|entry| entry.start.load(Relaxed) == start.addr()) {
        entry.length.store(0, Relaxed);
        entry.start.store(0, Release);
    }
    // SAFETY: the caller promises that nothing will use the range again.
    unsafe { sys::unmap(start, bytes) }
}

/// Keeps a forked child from writing to what its parent shares with the recorder.
///
/// # Safety
/// The process must be a forked child that has mapped nothing yet.
pub unsafe fn stop_sharing() {
    for entry in used_entries() {
        let length = entry.length.load(Relaxed);
        if length & SHARED != 0 {
            // SAFETY: shared memory holds only atomics, whose readers expect any value.
            unsafe { sys::blank(entry.start.load(Relaxed), length & !FLAGS) };
            entry.length.store(length & !FLAGS, Relaxed);
        }
    }
}

/// Frees the memory that a forked child has inherited. Its addresses stay readable, as zeros, until the next
/// fork, because the bitmap and the queue are also used by hooks that do not mark their thread as inside.
///
/// # Safety
/// The process must be a forked child that has mapped nothing yet, and no thread may be inside a hook that
/// began before the fork.
pub unsafe fn discard_inherited() {
    for entry in used_entries() {
        let start = entry.start.load(Relaxed);
        let length = entry.length.load(Relaxed);
        // SAFETY: zeros are valid in everything that the agent maps. A range that is blank already dates from
        // before an earlier fork, and the caller promises that no hook from then is still running.
        unsafe {
            if length & BLANK != 0 {
                unmap(core::ptr::with_exposed_provenance_mut(start), length & !FLAGS);
            } else if length != 0 {
                sys::blank(start, length & !FLAGS);
                entry.length.store(length & !FLAGS | BLANK, Relaxed);
            }
        }
    }
}
