//! A session's two stack tables, which take turns. A rotation switches to the empty one, and the old one is
//! emptied once no thread uses it. Only after that can it be used again, so ids never collide.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::scratch::{BorrowedScratch, ScratchPool};
use super::table::StackTable;
use crate::os::pages::{Stagger, Zeroed};

/// Unloading a module makes all of a table's nodes useless. With this many, the table is worth replacing.
const STALE_NODES: u64 = 1 << 16;

#[repr(C)]
pub struct Generations {
    _stagger: Stagger<512>,
    /// Counts the switches of table. Its low bit is the index of the current one.
    generation: AtomicU32,
    /// The counts that have been acted on: of rotations in the low 16 bits, and of unloads above them.
    served: AtomicU64,
    /// The other table is not empty yet.
    retiring: AtomicBool,
    /// Set by the one thread that may change the three fields above. Other threads go on without waiting for
    /// it.
    is_switching: AtomicBool,
    tables: [StackTable; 2],
    /// Fingerprints of the modules that the recorder has been told of.
    pub announced: [AtomicU64; 2048],
}

// SAFETY: the fields are padding, atomics and tables, for all of which zero is valid.
unsafe impl Zeroed for Generations {}

impl Generations {
    /// Returns the current generation and its table, which stays valid while `scratch` is borrowed. `retire`
    /// tells the recorder that a table's ids are void.
    #[inline(always)]
    pub fn current(
        &self,
        scratch: &BorrowedScratch,
        pool: &ScratchPool,
        (rotations, unloads): (u16, u32),
        retire: impl FnOnce(usize),
    ) -> (u32, &StackTable) {
        let wanted = u64::from(rotations) | u64::from(unloads) << 16;
        if self.served.load(Relaxed) != wanted || self.retiring.load(Relaxed) {
            self.switch_tables(scratch, pool, wanted, retire);
        }
        let generation = self.generation.load(SeqCst);
        scratch.declare(generation);
        (generation, &self.tables[generation as usize % 2])
    }

    /// Switches to the other table if that is due, and empties the old one once no thread uses it.
    #[cold]
    fn switch_tables(
        &self,
        scratch: &BorrowedScratch,
        pool: &ScratchPool,
        wanted: u64,
        retire: impl FnOnce(usize),
    ) {
        if self.is_switching.swap(true, Acquire) {
            return;
        }
        let mut generation = self.generation.load(SeqCst);
        let served = self.served.load(Relaxed);
        if served != wanted && !self.retiring.load(Relaxed) {
            self.served.store(wanted, Relaxed);
            let has_rotated = served as u16 != wanted as u16;
            if has_rotated || self.tables[generation as usize % 2].len() >= STALE_NODES {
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
        self.is_switching.store(false, Release);
    }

    /// Frees the tables of a session that has been turned off, unless a thread may still be using them.
    pub fn release_if_unused(&self, pool: &ScratchPool) {
        if pool.all_use(None) {
            // SAFETY: no thread has borrowed scratch space. One that borrows some later finds that the
            // session is off, and leaves the tables alone.
            unsafe { self.release() };
        }
    }

    /// # Safety
    /// No thread may be using the tables.
    pub unsafe fn release(&self) {
        for table in &self.tables {
            // SAFETY: the caller promises that no thread is using the tables.
            unsafe { table.reset() };
        }
    }
}
