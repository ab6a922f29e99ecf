//! What the program maps itself. What its allocator maps is malloc's memory already, and is only
//! reported so that a scan can leave it out.

#![allow(unsafe_code)]

use core::ffi::c_int;

use super::table::Symbol;
use crate::arch::Caller;
use crate::loader::next;
use crate::os::sys;
use crate::sampling::observe::{self, BlockPointer};
use crate::thread::{HookGuard, Thread};
use crate::transport::session::Session;
use crate::wire::message::{Message, Source};

fn is_allocator(inside: &HookGuard, caller: Caller) -> bool {
    inside.nested || next::is_in_dedicated_allocator(caller.return_address())
}

fn pages(length: usize) -> u64 {
    length.checked_next_multiple_of(sys::page_size()).unwrap_or(0) as u64
}

/// A `fixed` mapping replaces whatever was in its range.
fn mapped(
    inside: &HookGuard,
    source: Source,
    (start, length): (BlockPointer, usize),
    fixed: bool,
    caller: Caller,
) {
    if let Some(session) = Session::current().filter(|_| fixed) {
        session.publish(Message::Unmap { address: start.addr() as u64, length: pages(length) });
    }
    if is_allocator(inside, caller) {
        let message = Message::NotRoot { address: start.addr() as u64, length: pages(length) };
        observe::session(inside).inspect(|session| session.publish(message));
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
    // SAFETY: it is mmap, with the caller's arguments.
    let start = unsafe { next::function::<Mmap>(Symbol::Mmap)(at, length, access, flags, file, offset) };
    if start != libc::MAP_FAILED {
        let inside = observe::enter(caller);
        let source = if flags & libc::MAP_ANONYMOUS != 0 { Source::AnonymousMap } else { Source::FileMap };
        mapped(&inside, source, (start, length), flags & libc::MAP_FIXED != 0, caller);
    }
    start
}

/// Runs a call that may give up a range, which another thread can map before the result is known.
/// `call` returns its result and the range.
fn unmapping<T>(inside: &HookGuard, call: impl FnOnce() -> (T, Option<(BlockPointer, usize)>)) -> T {
    let Some(session) = Session::current() else { return call().0 };
    observe::introduce(session, inside.thread);
    let tid = inside.thread.tid.get();
    session.publish(Message::Unmapping { tid });
    let (result, range) = call();
    let (address, length) = range.map_or((0, 0), |(start, length)| (start.addr() as u64, pages(length)));
    session.publish(Message::Unmapped { address, length, tid });
    result
}

pub unsafe extern "C" fn munmap(start: BlockPointer, length: usize) -> c_int {
    unmapping(&Thread::current().enter(), || {
        // SAFETY: it is munmap, with the caller's arguments.
        let result = unsafe {
            next::function::<unsafe extern "C" fn(BlockPointer, usize) -> c_int>(Symbol::Munmap)(
                start, length,
            )
        };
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
        // SAFETY: it is mremap, with the caller's arguments.
        let start = unsafe { next::function::<Mremap>(Symbol::Mremap)(old, old_length, length, flags, to) };
        (
            start,
            (start != libc::MAP_FAILED && flags & libc::MREMAP_DONTUNMAP == 0).then_some((old, old_length)),
        )
    });
    if start != libc::MAP_FAILED {
        mapped(&inside, Source::MovedMap, (start, length), flags & libc::MREMAP_FIXED != 0, caller);
    }
    start
}

/// A scan takes the break for the allocator's, unless the program has moved it too.
fn note_break(caller: Caller) {
    let inside = Thread::current().enter();
    if !is_allocator(&inside, caller) {
        observe::session(&inside).inspect(|session| session.publish(Message::OwnBreak));
    }
}

pub unsafe extern "C" fn sbrk(increment: isize, caller: Caller) -> BlockPointer {
    if increment > 0 {
        note_break(caller);
    }
    // SAFETY: it is sbrk, with the caller's argument.
    unsafe { next::function::<unsafe extern "C" fn(isize) -> BlockPointer>(Symbol::Sbrk)(increment) }
}

pub unsafe extern "C" fn brk(end: BlockPointer, caller: Caller) -> c_int {
    note_break(caller);
    // SAFETY: it is brk, with the caller's argument.
    unsafe { next::function::<unsafe extern "C" fn(BlockPointer) -> c_int>(Symbol::Brk)(end) }
}
