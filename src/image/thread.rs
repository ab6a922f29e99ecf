//! What an image knows of one thread.

use std::ops::Range;

use crate::address::Address;
use crate::cfi::FrameState;

#[derive(Clone, Debug)]
pub struct Thread {
    pub thread_pointer: Address,
    /// The lowest address of its stack that is in use.
    pub lowest_in_use: Address,
    /// The thread is not running on a coroutine's stack that lies within its own stack. This is known for a thread
    /// that has asked for the scan, and is assumed for the others.
    pub is_on_own_stack: bool,
    /// The thread waits for the scan, or is in a system call other than those with which allocators get memory.
    pub is_waiting: bool,
    /// The lock or condition that it waits for.
    pub futex: Option<Address>,
    /// Every word in a register that it may still use.
    pub registers: Vec<u64>,
    /// The registers from which the walk of its stack begins.
    pub innermost: FrameState,
}

impl Thread {
    /// Returns the lowest address of `stack` that the thread uses, if the thread is certainly on that stack.
    pub fn live_part_of(&self, stack: &Range<Address>) -> Option<Address> {
        let is_on_it = self.is_on_own_stack && stack.contains(&self.lowest_in_use);
        is_on_it.then_some(self.lowest_in_use)
    }
}
