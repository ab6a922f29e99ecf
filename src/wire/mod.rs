//! What the agent and the recorder share in memory. Both come from one build, so nothing here is
//! versioned. Every field is atomic and every bit pattern valid, because the program can scribble
//! on any of it.

pub mod control;
pub mod header;
pub mod mailbox;
pub mod message;
pub mod patching;
pub mod queue;
pub mod sole_writer;
#[cfg(test)]
mod tests;

/// The lock-free code takes its atomics from here, so that `tests/models` can give it loom's.
pub use core::sync::atomic;

/// The size of one segment of a queue, and what is left of it for entries.
pub const SEGMENT_BYTES: usize = 8 << 10;
const SEGMENT_WORDS: usize = SEGMENT_BYTES / 8 - 2;
pub const MAX_SEGMENTS: usize = 256;
/// The most mappings that an agent lists as its own.
pub const MAX_OWN_MAPPINGS: usize = 8192;
/// The longest text that follows a message: a path, and a little more.
pub const MAX_TEXT_BYTES: usize = 4608;

/// Names the recorder's abstract socket in the program's environment.
pub const SOCKET_VARIABLE: &str = "MEMREC_SOCKET";
/// The longest name of that socket.
pub const SOCKET_NAME_BYTES: usize = 64;
/// How the agent's file, a queue and the control page begin their names among a process's mappings.
pub const LIBRARY_PREFIX: &str = "libmemrec-";
pub const QUEUE_NAME: &str = "memrec-queue";
pub const CONTROL_NAME: &str = "memrec-control";
/// Lets an AddressSanitizer build start although its runtime is not the first library.
pub const ASAN_OPTIONS: &core::ffi::CStr = c"verify_asan_link_order=0";

/// The start of each thread's state in the agent, which the recorder reaches through ptrace.
pub mod thread {
    /// Sixteen bytes that make the thread draw a fresh gap when they are zeroed.
    pub const GAP_OFFSET: u64 = 0;
    /// One byte that is not zero while the thread is inside a hook.
    pub const INSIDE_OFFSET: u64 = 16;
    /// Written there, it makes the thread rest for a moment once it has left.
    pub const PAUSE_ON_LEAVING: u8 = 2;
    /// A word that the loader sets to [`SIGNATURE`] in each thread that has this state. A thread that libc did
    /// not make may have anything in its place.
    pub const SIGNATURE_OFFSET: u64 = 24;
    pub const SIGNATURE: u64 = 0x9d3c_6365_726d_656d;
}

/// Gives a value a cache line, and the one that is prefetched with it, to itself.
#[derive(Default)]
#[repr(C, align(128))]
pub struct OwnLine<T>(pub T);

/// Whether a file that begins with `head` is a program whose loader would complain of the agent, or
/// fail on it: a 32-bit one, or one linked to musl.
pub fn rejects_agent(head: &[u8]) -> bool {
    head.starts_with(b"\x7fELF\x01")
        || head.starts_with(b"\x7fELF") && head.windows(9).any(|at| at == b"/ld-musl-")
}
