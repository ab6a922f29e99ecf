//! A session's two stack tables, which take turns. A rotation starts a fresh one, and the old one is
//! emptied once no thread uses it. Only then is its place used again, so ids never collide.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::scratch::{Borrowed, ScratchPool};
use super::table::StackTable;
use crate::os::pages::{Stagger, Zeroed};

/// Unloading a module leaves the table's nodes unused. It takes this many to be worth a fresh table.
const STALE_NODES: u64 = 1 << 16;

#[repr(C)]
pub struct Generations {
    _stagger: Stagger<512>,
    /// Counts fresh tables; its low bit picks the current one.
    generation: AtomicU32,
    /// The rotations and unloads that have been dealt with.
    served: AtomicU64,
    /// The other table is not empty yet.
    retiring: AtomicBool,
    /// One thread at a time changes the three above. The others do not wait for it.
    tending: AtomicBool,
    tables: [StackTable; 2],
    /// Fingerprints of the modules that the recorder has been told of.
    pub announced: [AtomicU64; 2048],
}

// SAFETY: it is made of atomics and of tables, for all of which zero is valid.
unsafe impl Zeroed for Generations {}

impl Generations {
    /// The current generation and its table, which stays while `scratch` is borrowed. `retire` tells
    /// the recorder that a table's ids are void.
    #[inline(always)]
    pub fn current(
        &self,
        scratch: &Borrowed,
        pool: &ScratchPool,
        (rotations, unloads): (u16, u32),
        retire: impl FnOnce(usize),
    ) -> (u32, &StackTable) {
        let wanted = u64::from(rotations) | u64::from(unloads) << 16;
        if self.served.load(Relaxed) != wanted || self.retiring.load(Relaxed) {
            self.tend(scratch, pool, wanted, retire);
        }
        let generation = self.generation.load(SeqCst);
        scratch.declare(generation);
        (generation, &self.tables[generation as usize % 2])
    }

    #[cold]
    fn tend(&self, scratch: &Borrowed, pool: &ScratchPool, wanted: u64, retire: impl FnOnce(usize)) {
        if self.tending.swap(true, Acquire) {
            return;
        }
        let mut generation = self.generation.load(SeqCst);
        let served = self.served.load(Relaxed);
        if served != wanted && !self.retiring.load(Relaxed) {
            self.served.store(wanted, Relaxed);
            if served as u16 != wanted as u16 || self.tables[generation as usize % 2].len() >= STALE_NODES {
                generation = generation.wrapping_add(1);
                self.generation.store(generation, SeqCst);
                self.retiring.store(true, Relaxed);
            }
        }
        scratch.declare(generation);
        if self.retiring.load(Relaxed) && pool.all_use(Some(generation)) {
            let old = (generation as usize + 1) % 2;
            retire(old);
            // SAFETY: a thread reads the generation after it borrows scratch space, and both are
            // sequentially consistent. So one that was not seen borrowing gets the new table.
            unsafe { self.tables[old].reset() };
            self.retiring.store(false, Relaxed);
        }
        self.tending.store(false, Release);
    }

    /// Returns the memory of a session that has been turned off.
    pub fn release_if_unused(&self, pool: &ScratchPool) {
        if pool.all_use(None) {
            // SAFETY: a thread checks that its session is on after it borrows scratch space.
            unsafe { self.release() };
        }
    }

    /// # Safety
    /// No thread may be using the tables.
    pub unsafe fn release(&self) {
        // SAFETY: the caller's promise.
        self.tables.iter().for_each(|table| unsafe { table.reset() });
    }
}
