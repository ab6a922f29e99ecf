//! The injected library.
//!
//! This code runs inside `malloc`, on any thread, at any time from before the first constructor to
//! after the last destructor. So it never allocates, locks, touches `errno` or calls a cancellation
//! point, it keeps its large buffers off the program's stack, and any failure turns it off.

mod bitmap;
mod capture;
mod connect;
mod environment;
mod hooks;
mod loader;
mod next;
mod observe;
mod pages;
#[cfg(not(test))]
mod runtime;
mod sampler;
mod scratch;
mod session;
mod stack_table;
mod sys;
mod tables;
mod text;
mod thread;
mod unwind;
mod update;
