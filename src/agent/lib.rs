//! The agent: the library that `memrec record` injects into a program. `build.rs` builds it.
//!
//! This code runs inside `malloc`, on any thread, at any time from before the first constructor to
//! after the last destructor. So it never allocates, locks, touches `errno` or calls a cancellation
//! point, it keeps its large buffers off the program's stack, and any failure turns it off.

#![cfg_attr(not(test), no_std)]
#![deny(unsafe_code, clippy::undocumented_unsafe_blocks)]

#[cfg_attr(test, allow(dead_code, reason = "tests compile both sides"))]
#[path = "../allocators/mod.rs"]
mod allocators;
#[cfg_attr(target_arch = "aarch64", path = "../arch/aarch64/agent.rs")]
#[cfg_attr(target_arch = "x86_64", path = "../arch/x86_64/agent.rs")]
mod arch;
#[path = "../cfi.rs"]
mod cfi;
mod hooks;
mod loader;
mod os;
mod per_process;
mod sampling;
#[path = "../seccomp.rs"]
mod seccomp;
mod stacks;
mod thread;
mod transport;
#[cfg_attr(test, allow(dead_code, unused_imports, reason = "tests compile both sides"))]
#[path = "../wire/mod.rs"]
mod wire;
