//! Records what the program maps itself. What its allocator maps is counted as malloc's blocks already, and
//! is reported only so that a scan can leave it out.

#![allow(unsafe_code)]

use core::ffi::c_int;
use core::ptr;

use super::table::Symbol;
use crate::arch::Caller;
use crate::loader::next;
use crate::os::sys;
use crate::sampling::observe::{self, BlockPointer};
use crate::thread::{HookGuard, Thread};
use crate::transport::session::Session;
use crate::wire::message::{Message, Source};

fn is_called_by_allocator(inside: &HookGuard, caller: Caller) -> bool {
    inside.nested || next::is_in_dedicated_allocator(caller.return_address())
}

/// A length, rounded up to whole pages as the kernel does.
fn whole_pages(length: usize) -> u64 {
    length.checked_next_multiple_of(sys::page_size()).unwrap_or(0) as u64
}

/// Records a new mapping. A `fixed` one replaces whatever was in its range.
fn note_mapping(
    inside: &HookGuard,
    source: Source,
    start: BlockPointer,
    length: usize,
    fixed: bool,
    caller: Caller,
) {
    if let Some(session) = Session::current()
        && fixed
    {
        session.publish(Message::Unmap { address: start.addr() as u64, length: whole_pages(length) });
    }
    if is_called_by_allocator(inside, caller) {
        let message = Message::NotRoot { address: start.addr() as u64, length: whole_pages(length) };
        observe::publish(inside, message);
    } else if let Some(sample) = observe::decide_on_mapping(inside) {
        sample.record(inside, source, start, length, caller, &[]);
    }
}

pub unsafe extern "C" fn mmap(
    at: BlockPointer,
    length: usize,
    access: c_int,
    flags: c_int,
    file: c_int,
    offset: i64,
    caller: Caller,
) -> BlockPointer {
    type Mmap = unsafe extern "C" fn(BlockPointer, usize, c_int, c_int, c_int, i64) -> BlockPointer;
    // SAFETY: `Mmap` is the type of `mmap`, which gets the caller's arguments.
    let start = unsafe { next::function::<Mmap>(Symbol::Mmap)(at, length, access, flags, file, offset) };
    if start != libc::MAP_FAILED {
        let inside = observe::enter(caller);
        let source = if flags & libc::MAP_ANONYMOUS != 0 { Source::AnonymousMap } else { Source::FileMap };
        note_mapping(&inside, source, start, length, flags & libc::MAP_FIXED != 0, caller);
    }
    start
}

/// Runs a call that may give up a range, which another thread can map before the result is known.
/// `call` returns its result, and the start and the length of the range that it has given up, if any.
fn unmapping<T>(inside: &HookGuard, call: impl FnOnce() -> (T, Option<(BlockPointer, usize)>)) -> T {
    let Some(session) = Session::current() else { return call().0 };
    observe::introduce(session, inside.thread);
    let tid = inside.thread.tid.get();
    session.publish(Message::Unmapping { tid });
    let (result, range) = call();
    let (start, length) = range.unwrap_or((ptr::null_mut(), 0));
    session.publish(Message::Unmapped { address: start.addr() as u64, length: whole_pages(length), tid });
    result
}

pub unsafe extern "C" fn munmap(start: BlockPointer, length: usize) -> c_int {
    type Munmap = unsafe extern "C" fn(BlockPointer, usize) -> c_int;
    unmapping(&Thread::current().enter(), || {
        // SAFETY: `Munmap` is the type of `munmap`, which gets the caller's arguments.
        let result = unsafe { next::function::<Munmap>(Symbol::Munmap)(start, length) };
        (result, (result == 0).then_some((start, length)))
    })
}

pub unsafe extern "C" fn mremap(
    old: BlockPointer,
    old_length: usize,
    length: usize,
    flags: c_int,
    to: BlockPointer,
    _: usize,
    caller: Caller,
) -> BlockPointer {
    type Mremap = unsafe extern "C" fn(BlockPointer, usize, usize, c_int, ...) -> BlockPointer;
    let inside = observe::enter(caller);
    let start = unmapping(&inside, || {
        // SAFETY: `Mremap` is the type of `mremap`, which gets the caller's arguments.
        let start = unsafe { next::function::<Mremap>(Symbol::Mremap)(old, old_length, length, flags, to) };
        let old_is_gone = start != libc::MAP_FAILED && flags & libc::MREMAP_DONTUNMAP == 0;
        (start, old_is_gone.then_some((old, old_length)))
    });
    if start != libc::MAP_FAILED {
        note_mapping(&inside, Source::MovedMap, start, length, flags & libc::MREMAP_FIXED != 0, caller);
    }
    start
}

/// Tells the recorder if the program moves the break itself. A scan otherwise assumes that all the memory
/// there is the allocator's.
fn note_break(caller: Caller) {
    let inside = Thread::current().enter();
    if !is_called_by_allocator(&inside, caller) {
        observe::publish(&inside, Message::OwnBreak);
    }
}

pub unsafe extern "C" fn sbrk(increment: isize, caller: Caller) -> BlockPointer {
    if increment > 0 {
        note_break(caller);
    }
    // SAFETY: this is the type of `sbrk`, which gets the caller's argument.
    unsafe { next::function::<unsafe extern "C" fn(isize) -> BlockPointer>(Symbol::Sbrk)(increment) }
}

pub unsafe extern "C" fn brk(end: BlockPointer, caller: Caller) -> c_int {
    note_break(caller);
    // SAFETY: this is the type of `brk`, which gets the caller's argument.
    unsafe { next::function::<unsafe extern "C" fn(BlockPointer) -> c_int>(Symbol::Brk)(end) }
}
