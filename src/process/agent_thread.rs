//! The agent's state in one thread of another process.

use super::memory::ProcessMemory;
use crate::wire::thread::{GAP_OFFSET, INSIDE_OFFSET, PAUSE_ON_LEAVING, SIGNATURE, SIGNATURE_OFFSET};

/// A thread's state whose signature has shown it to be the agent's. The thread must be held for as long as
/// this is used.
pub struct AgentThread<'a> {
    memory: &'a ProcessMemory,
    address: u64,
}

impl<'a> AgentThread<'a> {
    /// Finds the state, which lies at `offset` from the thread pointer. Returns `None` for a thread that libc
    /// did not make, which has the program's own data there.
    pub fn at(memory: &'a ProcessMemory, thread_pointer: u64, offset: i64) -> Option<Self> {
        let address = thread_pointer.checked_add_signed(offset)?;
        let signature = memory.word(address.checked_add(SIGNATURE_OFFSET)?)?;
        (signature == SIGNATURE).then_some(Self { memory, address })
    }

    pub fn is_in_hook(&self) -> bool {
        self.memory.word(self.address + INSIDE_OFFSET).is_some_and(|word| word as u8 != 0)
    }

    /// Makes a thread that is in a hook sleep for a moment once it has left the hook, so that it can be
    /// stopped outside.
    pub fn ask_to_pause(&self) {
        self.memory.write(self.address + INSIDE_OFFSET, &[PAUSE_ON_LEAVING]).ok();
    }

    /// Makes the thread draw a new distance to its next sample when it next allocates.
    pub fn restart_countdown(&self) {
        self.memory.write(self.address + GAP_OFFSET, &[0; 16]).ok();
    }
}
