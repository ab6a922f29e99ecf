//! The functions that the agent stands in for. `table` lists them, and the other files hold their bodies.

mod blind_spots;
mod control;
mod exec;
mod jemalloc;
mod libraries;
mod lifecycle;
mod malloc;
mod mmap;
pub mod named;
mod operators;
mod own_allocators;
mod patched;
mod sanitizer;
mod seccomp;
mod shaped;
pub mod table;

use crate::sampling::observe::BlockPointer;

/// The arguments of a hook that has a `deciding_entry`. Those that the function does not take are garbage.
type Arguments = [usize; 6];

/// What a hook with a `deciding_entry` does once its body has returned. The entry's assembly reads it.
#[repr(C)]
struct Decision {
    /// What the hook returns if `target` is 0.
    result: usize,
    /// The function to jump to, or 0.
    target: usize,
}

impl Decision {
    /// Jumps to `target` with the hook's arguments, so that no frame of the agent's is left on the stack.
    fn jump(target: usize) -> Self {
        Self { result: 0, target }
    }

    /// Returns `result` to the hook's caller.
    fn finish(result: usize) -> Self {
        Self { result, target: 0 }
    }

    /// Returns the block, or if there is none, jumps to `target`.
    fn block_or_jump(block: BlockPointer, target: usize) -> Self {
        if block.is_null() { Self::jump(target) } else { Self::finish(block.expose_provenance()) }
    }
}
