//! Scratch space in which a sample is taken, off the program's stack. A thread borrows a space for each
//! sample. So there are about as many spaces as there have been busy threads at once, and a thread that ends
//! has nothing to free.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU64, compiler_fence};

use super::recent::Recent;
use super::trail::Trail;
use crate::arch::memory::call_on_stack;
use crate::os::pages::{Pages, Stagger, Zeroed};
use crate::os::{sys, update};
use crate::thread::Thread;
use crate::wire::MAX_TEXT_BYTES;

const POOL_SIZE: usize = 4096;

#[repr(C)]
pub struct Scratch {
    _stagger: Stagger<1536>,
    busy: AtomicBool,
    /// One more than the generation of the stack table that the borrower uses, or 0 until it has declared one.
    generation: AtomicU64,
    space: UnsafeCell<Workspace>,
}

#[repr(C)]
pub struct Workspace {
    /// The session, the table's generation and the count of unloads for which `recent` and `trail` are valid.
    pub trail_context: [u32; 3],
    pub recent: Recent,
    pub trail: Trail,
    pub text: [u8; MAX_TEXT_BYTES],
    pub side_stack: SideStack,
}

// SAFETY: only the thread that has set `busy` touches the space.
unsafe impl Sync for Scratch {}
// SAFETY: all of its fields are made of integers and booleans, for which zero is valid.
unsafe impl Zeroed for Scratch {}

impl Scratch {
    #[inline(always)]
    fn claim(&self) -> bool {
        if self.busy.load(Relaxed) {
            false
        } else if update::is_alone() {
            self.busy.store(true, Relaxed);
            compiler_fence(SeqCst);
            true
        } else {
            !self.busy.swap(true, SeqCst)
        }
    }
}

pub struct ScratchPool([Pages<Scratch>; POOL_SIZE]);

pub struct BorrowedScratch<'a>(&'a Scratch);

impl ScratchPool {
    pub const fn new() -> Self {
        Self([const { Pages::new() }; _])
    }

    #[inline(always)]
    pub fn borrow(&self, thread: &Thread) -> Option<BorrowedScratch<'_>> {
        let own = thread.scratch.get() as usize;
        // A thread that finds its usual space busy keeps the next free one, so busy threads soon have one each.
        for at in (own..POOL_SIZE).chain(0..own) {
            let scratch = self.0.get(at)?.get_or_map(0)?.first()?;
            if scratch.claim() {
                thread.scratch.set(at as u32);
                return Some(BorrowedScratch(scratch));
            }
        }
        None
    }

    /// Whether every borrower has moved on to `generation`. Given `None`, it tells whether there is no
    /// borrower.
    pub fn all_use(&self, generation: Option<u32>) -> bool {
        let declared = generation.map(|generation| u64::from(generation) + 1);
        let mut spaces = self.0.iter().filter_map(|pages| pages.get()?.first());
        spaces.all(|scratch| !scratch.busy.load(SeqCst) || Some(scratch.generation.load(SeqCst)) == declared)
    }
}

impl BorrowedScratch<'_> {
    #[inline(always)]
    pub fn space(&mut self) -> &mut Workspace {
        // SAFETY: this thread set `busy`, and clears it only when `self` is dropped. The result borrows `self`.
        unsafe { &mut *self.0.space.get() }
    }

    /// Lets other threads see which generation of the stack table this borrower uses.
    #[inline(always)]
    pub fn declare(&self, generation: u32) {
        self.0.generation.store(u64::from(generation) + 1, Release);
    }
}

impl Drop for BorrowedScratch<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // The next borrower may belong to another session, whose generations count from 0 again.
        self.0.generation.store(0, Relaxed);
        self.0.busy.store(false, Release);
    }
}

/// A stack for work that needs more room than a program can be trusted to have left.
#[repr(C, align(16))]
pub struct SideStack([u8; 48 << 10]);

impl SideStack {
    /// Runs `work` on this stack. Signals are blocked meanwhile: a handler might overflow this stack, and a
    /// garbage collector's handler would mistake it for the thread's own.
    #[cold]
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> Option<T> {
        extern "C" fn call(work: &mut &mut dyn FnMut()) {
            work();
        }
        let mut work = Some(work);
        let mut result = None;
        let mut once: &mut dyn FnMut() = &mut || result = work.take().map(|work| work());
        // SAFETY: the stack is borrowed, aligned, and several times what `.eh_frame` lookups take.
        sys::with_signals_blocked(|| unsafe {
            call_on_stack(&mut once, call, self.0.as_mut_ptr_range().end)
        });
        result
    }
}
