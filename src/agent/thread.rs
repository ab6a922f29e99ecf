//! Each thread's state, in initial-exec TLS: `thread_local!` would go through `__tls_get_addr`,
//! which is slow and can call malloc.

#![allow(unsafe_code)]

use core::arch::global_asm;
use core::cell::Cell;
use core::ffi::c_void;
use core::mem::{MaybeUninit, offset_of};
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::compiler_fence;

use crate::arch::tls;
use crate::os::sys;
use crate::sampling::sampler::{Random, Sampler};
use crate::stacks::reader::KnownStack;
use crate::wire;
use crate::wire::queue::Bookmark;

/// The agent's state for one thread. In a new thread it is all zeros, except for the signature.
#[repr(C)]
pub struct Thread {
    pub sampler: Sampler,
    /// This is not 0 while the thread is inside a hook.
    inside: Cell<u8>,
    /// Proves to a recorder that this memory is the agent's.
    signature: u64,
    /// While the thread is inside a hook, an address on the stack just below the outermost hook's caller.
    pub hook_address: Cell<usize>,
    /// How many calls of `__lsan_disable` have yet to be undone.
    pub ignoring: Cell<u32>,
    /// The id of the session for which the fields below were set. A forked child has another session.
    pub session: Cell<u32>,
    pub tid: Cell<u32>,
    /// Counts the samples that this thread has recorded.
    pub samples: Cell<u32>,
    /// A hash of the name that the recorder was last told.
    pub name: Cell<u32>,
    /// The scratch space that this thread used last, and that may still hold its last stack.
    pub scratch: Cell<u32>,
    /// Where in the queue this thread wrote last.
    pub bookmark: Cell<Bookmark>,
    pub random: Random,
    pub stack: KnownStack,
    /// The handle that this thread's `dlclose` was given, until the loader frees it.
    pub closing: Cell<*mut c_void>,
    /// The mapping that holds an exec's environment, and its length. A vfork child cannot unmap it.
    pub exec_buffer: Cell<(*mut u8, usize)>,
}

const _: () = assert!(offset_of!(Thread, sampler) as u64 == wire::thread::GAP_OFFSET);
const _: () = assert!(offset_of!(Thread, inside) as u64 == wire::thread::INSIDE_OFFSET);
const _: () = assert!(offset_of!(Thread, signature) as u64 == wire::thread::SIGNATURE_OFFSET);

global_asm!(
    ".pushsection .tdata, \"awT\", %progbits",
    ".balign 16",
    ".globl memrec_thread",
    ".hidden memrec_thread",
    "memrec_thread: .zero {before}; .quad {signature}; .zero {after}",
    ".popsection",
    before = const offset_of!(Thread, signature),
    signature = const wire::thread::SIGNATURE,
    after = const size_of::<Thread>() - offset_of!(Thread, signature) - size_of::<u64>(),
);

impl Thread {
    #[inline(always)]
    pub fn current() -> &'static Self {
        let address = tls::thread_pointer().wrapping_add_signed(tls::block_offset());
        // SAFETY: the TLS block is aligned and starts as a valid `Thread`. The type is not `Sync`, so the
        // reference cannot outlive the thread.
        unsafe { &*core::ptr::with_exposed_provenance(address) }
    }

    #[inline(always)]
    pub fn is_inside(&self) -> bool {
        self.inside.get() != 0
    }

    /// Marks the thread as outside, after it has left a hook by a jump or an exception that drops no guard.
    pub fn abandon_hook(&self) {
        self.inside.set(0);
    }

    /// Marks the thread as inside a hook, until the guard is dropped.
    #[inline(always)]
    pub fn enter(&self) -> HookGuard<'_> {
        let nested = self.is_inside();
        if !nested {
            let on_stack = MaybeUninit::<u8>::uninit();
            self.hook_address.set(on_stack.as_ptr().addr());
            self.inside.set(1);
        }
        compiler_fence(SeqCst);
        HookGuard { thread: self, nested }
    }
}

/// While this exists, the thread is inside a hook. Hooks under that one take no samples, and a scan waits for
/// the thread to leave.
pub struct HookGuard<'a> {
    pub thread: &'a Thread,
    /// The thread was inside another hook already.
    pub nested: bool,
}

impl HookGuard<'_> {
    /// Runs an allocator, and then restores the countdown, so that the allocator's own calls of hooks do not
    /// count.
    #[inline(always)]
    pub fn unsampled<T>(&self, allocator: impl FnOnce() -> T) -> T {
        let countdown = self.thread.sampler.countdown.get();
        let result = allocator();
        self.thread.sampler.countdown.set(countdown);
        result
    }
}

impl Drop for HookGuard<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        if !self.nested {
            // SAFETY: the cell is this thread's own, and a recorder writes to it only while the thread is
            // stopped.
            let state = unsafe { self.thread.inside.as_ptr().read_volatile() };
            self.thread.inside.set(0);
            if state == wire::thread::PAUSE_ON_LEAVING {
                pause();
            }
        }
    }
}

/// Sleeps outside the hook at the recorder's request. A thread that does little but allocate could otherwise
/// never be caught there.
#[cold]
#[inline(never)]
fn pause() {
    compiler_fence(SeqCst);
    sys::sleep(5000);
}
