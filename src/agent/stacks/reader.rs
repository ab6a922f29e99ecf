//! Reads stacks without ever faulting, whatever the unwind rules say.

#![allow(unsafe_code)]

use core::cell::Cell;

use crate::arch::dwarf::without_signature;
use crate::arch::memory::{MIN_PAGE as PAGE, load};
use crate::arch::tls::{DESCRIPTOR, thread_pointer};
use crate::os::environment::__libc_stack_end;
use crate::os::sys;

/// A stack pointer further than this below a thread's stack is sample for another stack's, unprobed.
const MAX_GROWTH: usize = 64 << 20;

/// The part of a thread's own stack that is known to be mapped, and stays so while the thread lives.
pub struct KnownStack {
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
            // SAFETY: the loader sets it before any library runs.
            let first = || (0, unsafe { __libc_stack_end }.addr());
            let other = || (bottom_of_thread_stack().unwrap_or(thread_pointer()), thread_pointer());
            let (floor, top) = if is_first_thread { first() } else { other() };
            self.floor.set(floor);
            self.top.set(top);
            self.low.set(top);
        }
    }

    /// Takes in the pages from `sp` up, if they lead to the known part without a hole.
    #[cold]
    fn extend_to(&self, sp: usize) {
        if sp <= self.floor.get() || self.low.get() - sp > MAX_GROWTH {
            return;
        }
        // Going upward, no probe lands just below the main stack, where it would make the stack grow.
        match (sp.next_multiple_of(PAGE)..self.low.get()).step_by(PAGE).find(|&page| !sys::readable(page)) {
            Some(hole) => self.floor.set(hole),
            None => self.low.set((sp & !(PAGE - 1)).max(self.floor.get())),
        }
    }
}

/// A stack without a guard page may border on a coroutine's, which can be unmapped at any time. glibc's
/// descriptor tells where it ends, in two words whose place varies: the start and the length of a range
/// that ends just above the thread pointer. If several pairs fit, the smallest stack is the safe one.
fn bottom_of_thread_stack() -> Option<usize> {
    const MAX_ABOVE: usize = 1 << 20;
    let pointer = thread_pointer();
    // SAFETY: the words lie within the descriptor.
    let word = |offset| unsafe { load(pointer.wrapping_add_signed(offset)) };
    let pairs = (DESCRIPTOR.start..DESCRIPTOR.end - 8).step_by(8).map(|at| (word(at), word(at + 8)));
    let is_stack = |&(start, length): &(usize, usize)| {
        (PAGE..pointer).contains(&start)
            && length >= libc::PTHREAD_STACK_MIN
            && (pointer..pointer + MAX_ABOVE).contains(&start.saturating_add(length))
    };
    pairs.filter(is_stack).map(|(start, _)| start).max()
}

/// Reads for one walk. On a coroutine's or a signal's stack each page is probed once per walk, since
/// such a stack may be gone by the next.
pub struct StackReader {
    low: usize,
    bytes: usize,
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
        // Below a live frame, a program may have protected part of its stack.
        let (low, top) = (known.low.get(), known.top.get());
        let low = if (low..top).contains(&sp) { sp } else { top };
        Self { low, bytes: (top - low).saturating_sub(7), probed_page: sp / PAGE }
    }

    /// A word of the thread's own stack.
    #[inline(always)]
    fn read_known(&self, address: usize) -> Option<usize> {
        // SAFETY: the word lies between a live frame and the top of the stack.
        (address.wrapping_sub(self.low) < self.bytes).then(|| unsafe { load(address) })
    }

    /// A word of the thread's own stack, without the signature that a return address may carry.
    #[inline(always)]
    pub fn peek(&self, address: usize) -> Option<usize> {
        self.read_known(address).map(|word| without_signature(word as u64) as usize)
    }

    /// Whether each of these addresses is in the thread's own stack, and holds its value. Every sample runs this
    /// loop over nearly all its frames. Out of line, it has the registers to itself.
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
        if !address.is_multiple_of(8) || address / PAGE != self.probed_page && !sys::readable(address) {
            return None;
        }
        self.probed_page = address / PAGE;
        // SAFETY: the word is aligned, so it lies in one page, which is a live frame's or was probed.
        Some(unsafe { load(address) })
    }
}
