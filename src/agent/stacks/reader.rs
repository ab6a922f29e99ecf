//! Reads stacks without ever faulting, whatever the unwind rules say.

#![allow(unsafe_code)]

use core::cell::Cell;

use crate::arch::dwarf::without_signature;
use crate::arch::memory::{MIN_PAGE as PAGE, load};
use crate::arch::tls::{DESCRIPTOR, thread_pointer};
use crate::os::environment::__libc_stack_end;
use crate::os::sys;

/// A stack pointer further than this below the known stack is taken to be on another stack, without probing.
const MAX_GROWTH: usize = 64 << 20;

/// The part of a thread's own stack that is known to be mapped, and stays so while the thread lives.
pub struct KnownStack {
    /// The lowest address that is known to be mapped.
    low: Cell<usize>,
    top: Cell<usize>,
    /// The stack does not reach down to here.
    floor: Cell<usize>,
}

impl KnownStack {
    /// Finds the calling thread's stack, unless that was done before a fork.
    pub fn start(&self, is_first_thread: bool) {
        if self.top.get() == 0 {
            // The kernel keeps other mappings away from the first stack. glibc puts each other thread's
            // descriptor at the top of its stack.
            let (floor, top) = if is_first_thread {
                // SAFETY: the loader sets this variable before any library runs.
                (0, unsafe { __libc_stack_end }.addr())
            } else {
                (bottom_of_thread_stack().unwrap_or(thread_pointer()), thread_pointer())
            };
            self.floor.set(floor);
            self.top.set(top);
            self.low.set(top);
        }
    }

    /// Adds the pages from `sp` upward to the known part, if they lead to it without a hole.
    #[cold]
    fn extend_to(&self, sp: usize) {
        if sp <= self.floor.get() || self.low.get() - sp > MAX_GROWTH {
            return;
        }
        // Going upward, no probe lands just below the main stack, where it would make the stack grow.
        let mut pages = (sp.next_multiple_of(PAGE)..self.low.get()).step_by(PAGE);
        match pages.find(|&page| !sys::readable(page)) {
            Some(hole) => self.floor.set(hole),
            None => self.low.set((sp & !(PAGE - 1)).max(self.floor.get())),
        }
    }
}

/// The lowest address of the calling thread's stack. Probing cannot find it, since a stack without a guard
/// page may border on a coroutine's, which can be unmapped at any time.
///
/// glibc's thread descriptor has the stack's start and length in two adjacent words, whose place varies
/// between releases. They are recognized as a range that ends just above the thread pointer. If several pairs
/// fit, the smallest stack is the safe choice.
fn bottom_of_thread_stack() -> Option<usize> {
    const MAX_ABOVE: usize = 1 << 20;
    let pointer = thread_pointer();
    // SAFETY: every offset below lies within the thread's descriptor, which is mapped while the thread lives.
    let word = |offset| unsafe { load(pointer.wrapping_add_signed(offset)) };
    let pairs = (DESCRIPTOR.start..DESCRIPTOR.end - 8).step_by(8).map(|at| (word(at), word(at + 8)));
    let is_stack = |&(start, length): &(usize, usize)| {
        (PAGE..pointer).contains(&start)
            && length >= libc::PTHREAD_STACK_MIN
            && (pointer..pointer + MAX_ABOVE).contains(&start.saturating_add(length))
    };
    pairs.filter(is_stack).map(|(start, _)| start).max()
}

/// Reads the stack for one walk. On a coroutine's or a signal's stack each page is probed once per walk, since
/// such a stack may be gone by the next.
pub struct StackReader {
    /// The lowest address that may be read without a probe.
    low: usize,
    /// A word may be read without a probe if it begins less than this far above `low`.
    bytes: usize,
    /// The number of the page outside that range that was last found readable.
    probed_page: usize,
}

impl StackReader {
    /// # Safety
    /// `known` must be the calling thread's, and `sp` must point at a word in one of its live frames.
    #[inline(always)]
    pub unsafe fn new(known: &KnownStack, sp: usize) -> Self {
        if sp < known.low.get() {
            known.extend_to(sp);
        }
        let known_low = known.low.get();
        let top = known.top.get();
        let is_on_own_stack = (known_low..top).contains(&sp);
        // Reads begin at `sp`, since a program may have protected the part of its stack below a live frame.
        let low = if is_on_own_stack { sp } else { top };
        let bytes = (top - low).saturating_sub(size_of::<usize>() - 1);
        Self { low, bytes, probed_page: sp / PAGE }
    }

    /// A word of the thread's own stack.
    #[inline(always)]
    fn read_known(&self, address: usize) -> Option<usize> {
        let is_known = address.wrapping_sub(self.low) < self.bytes;
        // SAFETY: a known word lies between a live frame and the top of the stack.
        is_known.then(|| unsafe { load(address) })
    }

    /// A word of the thread's own stack, without the signature that a return address may carry.
    #[inline(always)]
    pub fn peek(&self, address: usize) -> Option<usize> {
        self.read_known(address).map(|word| without_signature(word as u64) as usize)
    }

    /// Whether each of these addresses is in the thread's own stack, and holds its value. Every sample runs
    /// this loop over nearly all its frames. It is not inlined, so that it has the registers to itself.
    #[inline(never)]
    pub fn has_words(&self, words: &[(usize, usize)]) -> bool {
        let is_unchanged = |&(address, value): &(usize, usize)| self.peek(address) == Some(value);
        let (groups, rest) = words.as_chunks::<4>();
        rest.iter().all(is_unchanged) && groups.iter().all(|group| group.iter().all(is_unchanged))
    }

    #[inline(always)]
    pub fn read(&mut self, address: usize) -> Option<usize> {
        self.read_known(address).or_else(|| self.read_elsewhere(address))
    }

    #[cold]
    fn read_elsewhere(&mut self, address: usize) -> Option<usize> {
        if !address.is_multiple_of(8) {
            return None;
        }
        if address / PAGE != self.probed_page && !sys::readable(address) {
            return None;
        }
        self.probed_page = address / PAGE;
        // SAFETY: the word is aligned, so it lies in one page, which is a live frame's or was probed.
        Some(unsafe { load(address) })
    }
}
