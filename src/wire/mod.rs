//! What the agent and the recorder share in memory. Both come from one build, so nothing here is
//! versioned. Every field is atomic and every bit pattern valid, because the program can scribble
//! on any of it.
//!
//! What only one side uses is compiled for that side alone, so that the compiler finds what neither uses.
//! `build.rs` sets `cfg(agent)` for the injected library, and `cfg(recorder)` for all else. Tests get both
//! sides.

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

/// The size of one segment of a queue.
pub const SEGMENT_BYTES: usize = 8 << 10;
/// How many words of a segment hold entries. The other two hold its state and its latest stamp.
const SEGMENT_WORDS: usize = SEGMENT_BYTES / 8 - 2;
pub const MAX_SEGMENTS: usize = 256;
/// The most mappings that an agent lists as its own.
pub const MAX_OWN_MAPPINGS: usize = 8192;
/// The longest text that follows a message: a path, and a little more.
#[cfg(any(agent, test))]
pub const MAX_TEXT_BYTES: usize = 4608;

/// The environment variable that holds the name of the recorder's abstract socket.
pub const SOCKET_VARIABLE: &str = "MEMREC_SOCKET";
/// The longest name that the recorder's socket may have.
#[cfg(any(agent, test))]
pub const SOCKET_NAME_BYTES: usize = 64;
/// How the name of the agent's file begins.
#[cfg(recorder)]
pub const LIBRARY_PREFIX: &str = "libmemrec-";
/// The name under which a queue appears among a process's mappings.
#[cfg(recorder)]
pub const QUEUE_NAME: &str = "memrec-queue";
/// The name under which the control page appears among a process's mappings.
#[cfg(recorder)]
pub const CONTROL_NAME: &str = "memrec-control";
/// Lets an AddressSanitizer build start although its runtime is not the first library.
pub const ASAN_OPTIONS: &core::ffi::CStr = c"verify_asan_link_order=0";

/// The start of each thread's state in the agent, which the recorder reaches through ptrace.
pub mod thread {
    /// The offset of the sampler's sixteen bytes. Zeroing them makes the thread draw a fresh gap.
    pub const GAP_OFFSET: u64 = 0;
    /// The offset of a byte that is not zero while the thread is inside a hook.
    pub const INSIDE_OFFSET: u64 = 16;
    /// The recorder writes this at [`INSIDE_OFFSET`] to make the thread sleep briefly once it leaves the hook.
    pub const PAUSE_ON_LEAVING: u8 = 2;
    /// The offset of a word that the loader sets to [`SIGNATURE`] in each thread that has this state. A
    /// thread that libc did not create may have anything in its place.
    pub const SIGNATURE_OFFSET: u64 = 24;
    pub const SIGNATURE: u64 = 0x9d3c_6365_726d_656d;
}

/// Keeps other data out of a value's cache line, and out of the next line, which is prefetched with it.
#[derive(Default)]
#[repr(C, align(128))]
pub struct OwnLine<T>(pub T);

/// Whether a file that begins with `head` is a program whose loader would complain of the agent, or
/// fail on it: a 32-bit one, or one linked to musl.
pub fn rejects_agent(head: &[u8]) -> bool {
    const MUSL_LOADER: &[u8] = b"/ld-musl-";
    if head.starts_with(b"\x7fELF\x01") {
        return true;
    }
    head.starts_with(b"\x7fELF") && head.windows(MUSL_LOADER.len()).any(|window| window == MUSL_LOADER)
}
