//! Finds and patches the allocators that are linked into a module. Calls to those pass no preloaded hook.
//!
//! An *entry* is a function through which the program allocates or frees, such as `malloc`. A *homemade* allocator
//! is a program's own `malloc` or `operator new`, as opposed to a well-known one such as jemalloc.
//!
//! | Part | Job |
//! |---|---|
//! | `names`, `binary`, `debug_file` | Read a module's symbols, and tell what their names mean |
//! | `calls`, `bypasses` | Follow the allocator's code, and find the calls that avoid its entries |
//! | `plan` | Decides how each entry is patched |
//! | `search` | Tells whether a module has an allocator, and makes the plan for it |
//! | `watch` | Decides when a process is patched, and reports the allocators that stay unseen |

mod binary;
mod bypasses;
mod calls;
mod debug_file;
mod names;
mod plan;
mod search;
mod watch;

pub use watch::{AllocatorWatch, PatchOutcome};
