//! Hooks that are made at run time, for any function whose [`Shape`] is known.
//!
//! Their entries are assembled beforehand, one for each slot. A function with the shape of `malloc` or of
//! `free` gets the same fast path as those do. A hooked function must not call another, or its blocks count
//! twice.

#![allow(unsafe_code)]

use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicUsize, fence};
use core::{mem, ptr};

use super::{Arguments, Decision};
use crate::allocators::{Shape, Size};
use crate::arch::Caller;
use crate::arch::entries::{SLOT_ENTRY_BYTES, slot_entries};
use crate::arch::tls::count_down;
use crate::per_process::PROCESS;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe::{self, BlockPointer, BlockRequest, Resize};

const SLOTS: usize = 384;

struct SlotDetails {
    /// The function that does the work when the call is observed, or for `DestroyHeap`, that lists blocks.
    helper: AtomicUsize,
    usable_size: AtomicUsize,
    shape: UnsafeCell<Option<Shape>>,
}

// SAFETY: the shape is written once, before anything leads to the slot's entry.
unsafe impl Sync for SlotDetails {}

/// How many slots have been claimed.
static USED: AtomicUsize = AtomicUsize::new(0);
/// The function that each slot's hook stands in for. The entries' assembly reads it.
static NEXT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; _];
static SLOT_DETAILS: [SlotDetails; SLOTS] = [const {
    SlotDetails {
        helper: AtomicUsize::new(0),
        usable_size: AtomicUsize::new(0),
        shape: UnsafeCell::new(None),
    }
}; _];

#[unsafe(naked)]
unsafe extern "C" fn entries_like_malloc() {
    slot_entries!(SLOTS, after_overrun, NEXT, countdown)
}

#[unsafe(naked)]
unsafe extern "C" fn entries_like_free() {
    slot_entries!(SLOTS, decide, NEXT, granule_test: PROCESS)
}

#[unsafe(naked)]
unsafe extern "C" fn other_entries() {
    slot_entries!(SLOTS, decide)
}

/// Makes a hook for `next`, and returns its address, unless the slots have run out. `helper` is the address
/// of the function that `Allocator::helper_of` names.
///
/// # Safety
/// `next` must have that shape, and take at most six arguments, all integers or pointers. `usable_size` must
/// be the `malloc_usable_size` of its allocator.
pub unsafe fn claim(
    shape: Shape,
    next: usize,
    helper: Option<usize>,
    usable_size: Option<usize>,
) -> Option<usize> {
    let slot = USED.fetch_add(1, Relaxed);
    NEXT.get(slot)?.store(next, Relaxed);
    SLOT_DETAILS[slot].helper.store(helper.unwrap_or(next), Relaxed);
    SLOT_DETAILS[slot].usable_size.store(usable_size.unwrap_or(0), Relaxed);
    // SAFETY: the slot is this call's alone.
    unsafe { SLOT_DETAILS[slot].shape.get().write(Some(shape)) };
    fence(SeqCst);
    let entries = match shape {
        Shape::Allocate(Size::Argument(0)) => entries_like_malloc,
        Shape::Release => entries_like_free,
        _ => other_entries,
    };
    Some(entries as *const () as usize + slot * SLOT_ENTRY_BYTES)
}

/// One call of a hooked function.
pub(super) struct HookedCall<'a> {
    arguments: &'a Arguments,
    next: usize,
    helper: usize,
    usable_size: UsableSize,
    caller: Caller,
}

impl<'a> HookedCall<'a> {
    /// # Safety
    /// `next` must have the shape that [`Self::observe`] is given, and take at most six arguments, all
    /// integers or pointers. `helper` must be `next`, or its helper.
    pub unsafe fn new(
        arguments: &'a Arguments,
        next: usize,
        helper: usize,
        usable_size: UsableSize,
        caller: Caller,
    ) -> Self {
        Self { arguments, next, helper, usable_size, caller }
    }

    fn in_slot(arguments: &'a Arguments, slot: usize, caller: Caller) -> Self {
        // SAFETY: the caller of `claim` promised that this is the allocator's `malloc_usable_size`, or gave
        // none.
        let usable_size = unsafe { UsableSize::at(SLOT_DETAILS[slot].usable_size.load(Relaxed)) };
        let helper = SLOT_DETAILS[slot].helper.load(Relaxed);
        Self { arguments, next: NEXT[slot].load(Relaxed), helper, usable_size, caller }
    }

    fn pointer(&self, argument: u8) -> BlockPointer {
        ptr::with_exposed_provenance_mut(self.arguments[usize::from(argument)])
    }

    fn bytes(&self, size: Size) -> usize {
        let number = |argument: u8| self.arguments[usize::from(argument)];
        // SAFETY: the hooked function is about to read as much of the string.
        let copy_of = |argument, limit| unsafe { string_bytes(self.pointer(argument), limit) };
        match size {
            Size::Argument(at) => number(at),
            Size::Product(at) => number(at).saturating_mul(number(at + 1)),
            Size::String(at) => copy_of(at, usize::MAX),
            Size::BoundedString(at) => copy_of(at, number(at + 1)),
            Size::Words(at) => number(at).saturating_mul(size_of::<usize>()),
        }
    }

    /// Counts a new block down, and describes it if it has overrun the gap.
    fn overrunning(&self, size: Size) -> Option<BlockRequest> {
        let bytes = self.bytes(size);
        if !count_down(bytes) {
            return None;
        }
        Some(match size {
            Size::String(_) | Size::BoundedString(_) => BlockRequest::full(bytes, self.usable_size),
            _ => BlockRequest::empty(bytes, self.usable_size),
        })
    }

    /// Calls the function that does the work, with the call's arguments.
    pub fn run(&self) -> BlockPointer {
        type Function = extern "C" fn(usize, usize, usize, usize, usize, usize) -> BlockPointer;
        let [a, b, c, d, e, f] = *self.arguments;
        // SAFETY: the function takes at most six integers in registers, and ignores any that it does not need.
        unsafe { mem::transmute::<usize, Function>(self.helper)(a, b, c, d, e, f) }
    }

    /// Runs a function that returns an error number, and stores its block where the first argument points.
    fn run_indirectly(&self, error: &mut c_int) -> BlockPointer {
        *error = self.run().addr() as c_int;
        if *error != 0 {
            return ptr::null_mut();
        }
        // SAFETY: the function has succeeded, so it has just written its block there.
        unsafe { *self.pointer(0).cast() }
    }

    /// Returns the block to the caller. If a helper has failed in the place of a function that throws, it
    /// jumps to that function instead, which then gets its chance to throw.
    fn returning(&self, block: BlockPointer) -> Decision {
        let on_failure = if self.helper == self.next { 0 } else { self.next };
        Decision::block_or_jump(block, on_failure)
    }

    fn allocate(&self, request: BlockRequest) -> Decision {
        self.returning(observe::allocate(request, self.caller, || self.run()))
    }

    /// The size of the string is known only once the function has run.
    fn allocate_string(&self) -> Decision {
        let string = observe::enter(self.caller).unsampled(|| self.run());
        // SAFETY: the function has returned a string, or null.
        let bytes = unsafe { string_bytes(string, usize::MAX) };
        if !string.is_null() && count_down(bytes) {
            observe::allocate(BlockRequest::full(bytes, self.usable_size), self.caller, || string);
        }
        Decision::finish(string.expose_provenance())
    }

    /// Describes a resize. Returns `None` if neither the old block nor the new one is sampled.
    fn observed_resize(&self, old: BlockPointer, size: Size, always_frees: bool) -> Option<Resize> {
        let size = self.bytes(size);
        let overran = count_down(size);
        if !overran && !PROCESS.0.sampled.contains(old.addr()) {
            return None;
        }
        let null_frees = always_frees || size == 0;
        Some(Resize { old, size, usable_size: self.usable_size, overran, null_frees })
    }

    /// Records the end of each sampled block in the mimalloc heap that is about to be destroyed.
    fn release_heap(&self) {
        type Visitor = extern "C" fn(usize, usize, BlockPointer, usize) -> bool;
        extern "C" fn release(_heap: usize, _area: usize, block: BlockPointer, bytes: usize) -> bool {
            // An aligned block begins somewhere inside mimalloc's own.
            if !block.is_null()
                && let Some(address) = PROCESS.0.sampled.first_in(block.addr()..block.addr() + bytes)
            {
                observe::release(block.with_addr(address));
            }
            true
        }
        if self.helper != self.next && self.arguments[0] != 0 {
            // SAFETY: the helper is `mi_heap_visit_blocks`, and the heap is the caller's.
            let visit: extern "C" fn(usize, bool, Visitor, usize) -> bool =
                unsafe { mem::transmute(self.helper) };
            visit(self.arguments[0], true, release, 0);
        }
    }

    /// Records what the call does to the heap. If that takes running the function, it returns the outcome.
    /// `None` means that the caller still has to run it.
    #[inline(always)]
    pub fn observe(&self, shape: Shape) -> Option<Decision> {
        let mut error = 0;
        match shape {
            Shape::Allocate(size) => Some(self.allocate(self.overrunning(size)?)),
            Shape::AllocateInto(size) => {
                observe::allocate(self.overrunning(size)?, self.caller, || self.run_indirectly(&mut error));
                Some(Decision::finish(error as usize))
            }
            Shape::Resize(old, size) | Shape::ResizeOrRelease(old, size) => {
                let always_frees = matches!(shape, Shape::ResizeOrRelease(..));
                let resize = self.observed_resize(self.pointer(old), size, always_frees)?;
                Some(self.returning(observe::resize(resize, self.caller, || self.run())))
            }
            Shape::ResizeAt(size) => {
                // SAFETY: the first argument is null, or points to a word that the hooked function is about
                // to read.
                let old = *unsafe { self.pointer(0).cast::<BlockPointer>().as_ref() }?;
                let resize = self.observed_resize(old, size, false)?;
                observe::resize(resize, self.caller, || self.run_indirectly(&mut error));
                Some(Decision::finish(error as usize))
            }
            Shape::ResizeInPlace => {
                let run = || self.run().addr();
                let asked = self.arguments[1];
                let reached =
                    observe::resize_in_place(self.pointer(0), asked, self.usable_size, self.caller, run);
                Some(Decision::finish(reached))
            }
            Shape::ReturnString(buffer) if self.pointer(buffer).is_null() => Some(self.allocate_string()),
            Shape::ReturnString(_) => None,
            Shape::ReleaseSecond => {
                observe::release(self.pointer(1));
                None
            }
            Shape::Release | Shape::ResizeUncounted => {
                observe::release(self.pointer(0));
                None
            }
            Shape::DestroyHeap => {
                self.release_heap();
                None
            }
        }
    }
}

/// The size of a copy of a string, of which at most `limit` bytes are taken.
///
/// # Safety
/// The string must be null, or readable up to its end or that limit.
unsafe fn string_bytes(string: BlockPointer, limit: usize) -> usize {
    if string.is_null() {
        return 1;
    }
    // SAFETY: the caller promises that the string is readable up to its NUL or the limit, where the count
    // stops.
    let is_within = |&at: &usize| unsafe { *string.cast::<u8>().add(at) } != 0;
    (0..limit).take_while(is_within).count() + 1
}

/// The slow path of a hook with the shape of `malloc`, whose entry has counted the block down.
extern "C" fn after_overrun(arguments: &Arguments, slot: usize, caller: Caller) -> Decision {
    let call = HookedCall::in_slot(arguments, slot, caller);
    call.allocate(BlockRequest::empty(arguments[0], call.usable_size))
}

/// The body of every other hook.
extern "C" fn decide(arguments: &Arguments, slot: usize, caller: Caller) -> Decision {
    let call = HookedCall::in_slot(arguments, slot, caller);
    // SAFETY: `claim` wrote the shape before anything led to this slot's entry, and it never changes.
    let shape = unsafe { *SLOT_DETAILS[slot].shape.get() };
    shape.and_then(|shape| call.observe(shape)).unwrap_or(Decision::jump(call.next))
}
