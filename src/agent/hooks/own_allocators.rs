//! Blocks that the program hands out itself: from a pool, or from a Rust global allocator.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_void};

use crate::arch::Caller;
use crate::arch::tls::count_down;
use crate::per_process::PROCESS;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe::{self, BlockPointer, Resize};
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::message::{Message, Source};

const MAX_LABEL_BYTES: usize = 256;

pub unsafe extern "C" fn pool_alloc(block: BlockPointer, size: usize, label: *const c_char, caller: Caller) {
    // A pool that is reset hands its addresses out again without having freed them.
    pool_free(block);
    if block.is_null() || !count_down(size) {
        return;
    }
    let inside = observe::enter(caller);
    if let Some(sample) = observe::decide(&inside, size) {
        // SAFETY: `memrec.h` asks for a terminated string or null.
        let label = if label.is_null() { &[] } else { unsafe { CStr::from_ptr(label) }.to_bytes() };
        let label = &label[..label.len().min(MAX_LABEL_BYTES)];
        sample.record(&inside, Source::Pool, block, size, caller, label);
    }
}

pub extern "C" fn pool_free(block: BlockPointer) {
    if PROCESS.0.sampled_in_pools.remove(block.addr())
        && let Some(session) = Session::current()
    {
        let _inside = Thread::current().enter();
        session.publish(Message::PoolFree { address: block.addr() as u64 });
    }
}

// The crate's `Recorded` allocator calls the three functions below. Programs carry their own copy of it, so
// these signatures can never change.

pub extern "C" fn wrap_begin(address_in_module: usize) {
    let message = Message::Wrapped { address: address_in_module as u64 };
    observe::publish(&Thread::current().enter(), message);
}

/// Runs the wrapped allocator. `old` is null unless a block is being resized. The allocator runs inside the
/// hook even if the block is not sampled, so that nothing counts twice if it calls malloc or mmap.
pub unsafe extern "C" fn wrap_alloc(
    old: BlockPointer,
    size: usize,
    allocator: unsafe extern "C" fn(*mut c_void) -> BlockPointer,
    context: *mut c_void,
    caller: Caller,
) -> BlockPointer {
    let resize =
        Resize { old, size, usable_size: UsableSize::UNKNOWN, overran: count_down(size), null_frees: false };
    // SAFETY: the caller passed this context for this function.
    observe::resize(resize, caller, || unsafe { allocator(context) })
}

pub extern "C" fn wrap_free(block: BlockPointer) {
    observe::release(block);
}
