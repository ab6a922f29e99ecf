//! The slow paths: what happens when a block overruns its thread's gap, or a sampled block is released.

use core::ffi::c_void;
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::capacity::UsableSize;
use super::sampler::scramble;
use super::stale;
use crate::allocators::usual_capacity;
use crate::arch::tls::count_down;
use crate::arch::{Caller, Registers};
use crate::os::sys;
use crate::per_process::PROCESS;
use crate::stacks::capture::{capture, find_stack};
use crate::stacks::inspect::is_outside_hook;
use crate::thread::{HookGuard, Thread};
use crate::transport::session::Session;
use crate::wire::control::{Interval, Settings};
use crate::wire::message::{Allocation, Message, Source};

pub type BlockPointer = *mut c_void;

/// While there is no session, a thread looks for one each time it has allocated this much, since a recorder
/// may attach.
const BYTES_WHILE_OFF: u64 = 1 << 20;

/// One sample in this many is timed, so that the recorder can choose an interval by the cost.
const TIMED_EVERY: u32 = 8;
/// The most time that one sample counts for, in stamps. That is about a tenth of a millisecond, and a sample
/// that takes longer has probably been preempted.
const LONGEST_SAMPLE: u64 = 1 << 14;
/// Once past its first samples, a thread checks whether it has been renamed once in this many.
const SAMPLES_PER_NAME_CHECK: u32 = 4096;

/// An allocation that is to be recorded if it succeeds.
#[derive(Clone, Copy)]
pub struct Sample {
    session: &'static Session,
    /// The settings as they were when the allocation began.
    settings: Settings,
    interval: Interval,
}

/// Enters a hook that may record an allocation of `caller`'s. The guard is nested if the call comes from
/// under another hook.
#[inline(always)]
pub fn enter(caller: Caller) -> HookGuard<'static> {
    let thread = Thread::current();
    if thread.is_inside() {
        recover_from_jump(thread, caller.frame());
    }
    thread.enter()
}

/// Marks the thread as outside if its stack shows that it is in no hook. A signal's handler may have left a
/// hook by `siglongjmp`, and the thread would otherwise never be recorded again.
#[inline(never)]
pub fn recover_from_jump(thread: &Thread, frame: Registers) {
    if let Some(session) = Session::current()
        && thread.is_inside()
        && is_outside_hook(session, frame, thread.hook_address.get())
    {
        thread.abandon_hook();
    }
}

/// Decides whether to sample a block that overran the gap, and sets the next countdown.
#[inline(always)]
pub fn decide(inside: &HookGuard, size: usize) -> Option<Sample> {
    let thread = inside.thread;
    if inside.nested {
        thread.sampler.countdown.set(0);
        return None;
    }
    if let Some(session) = Session::get() {
        let settings = session.settings();
        if settings.recording {
            introduce(session, thread);
            let is_exact =
                settings.interval == Interval::EXACT || session.header.exact_start.count_allocation();
            let next_interval = if is_exact { Interval::EXACT } else { settings.interval };
            let interval = thread.sampler.overrun(size, next_interval, &thread.random);
            if thread.ignoring.get() > 0 {
                // The next block must take the slow path too, since only that can ignore it.
                thread.sampler.forget(0);
            }
            let sample = Sample { session, settings, interval: interval? };
            return settings.sampling.then_some(sample);
        }
        session.turn_off(None);
    }
    thread.sampler.forget(BYTES_WHILE_OFF);
    None
}

/// Every mapping is sampled while sampling is on, since a sample costs less than the system call that made it.
pub fn decide_on_mapping(inside: &HookGuard) -> Option<Sample> {
    let session = session(inside)?;
    let settings = session.settings();
    introduce(session, inside.thread);
    settings.sampling.then_some(Sample { session, settings, interval: Interval::EXACT })
}

/// Sets up a thread that is new to the session.
#[inline(always)]
pub fn introduce(session: &Session, thread: &Thread) {
    #[cold]
    fn set_up(session: &Session, thread: &Thread) {
        static THREADS: AtomicU32 = AtomicU32::new(0);
        let stream = u64::from(session.ordinal) << 32 | u64::from(THREADS.fetch_add(1, Relaxed));
        thread.random.seed(session.control.seed.load(Relaxed), stream);
        thread.session.set(session.id);
        thread.tid.set(sys::tid());
        thread.samples.set(0);
        thread.name.set(0);
        thread.scratch.set(0);
        find_stack(session, thread);
    }
    if thread.session.get() != session.id {
        set_up(session, thread);
    }
}

impl Sample {
    #[inline(always)]
    pub fn record(
        self,
        inside: &HookGuard,
        source: Source,
        block: BlockPointer,
        size: usize,
        caller: Caller,
        label: &[u8],
    ) {
        let Self { session, settings, interval } = self;
        let thread = inside.thread;
        let samples = thread.samples.replace(thread.samples.get().wrapping_add(1));
        // Threads are mostly named early, and asking for the name costs a system call.
        let name_is_due = samples.is_power_of_two() || samples.is_multiple_of(SAMPLES_PER_NAME_CHECK);
        if name_is_due {
            publish_name(session, thread);
        }
        let is_timed = interval != Interval::EXACT && samples % TIMED_EVERY == TIMED_EVERY - 1;
        let began = is_timed.then(|| session.now());
        let Some(stack) = capture(session, thread, settings.rotations, caller, label) else {
            drop_sample(session);
            return;
        };
        let marked = match source {
            Source::Malloc => PROCESS.0.sampled.insert(block.addr()),
            Source::Pool => PROCESS.0.sampled_in_pools.insert(block.addr()),
            Source::AnonymousMap | Source::FileMap | Source::MovedMap => Some(()),
        };
        if marked.is_none() {
            drop_sample(session);
            return;
        }
        let address = block.addr() as u64;
        let size = size as u64;
        let tid = thread.tid.get();
        let profile = settings.profile;
        let allocation = Allocation { source, address, size, stack: stack.node, tid, interval, profile };
        session.publish(Message::Allocation(allocation));
        if let Some(began) = began {
            let time = session.now().saturating_sub(began).min(LONGEST_SAMPLE);
            session.header.sampling_time.0.fetch_add(time * u64::from(TIMED_EVERY), Relaxed);
        }
    }
}

/// Reports a sample for which there was no memory. The session stays on, since a process that has run out of
/// memory is about to need a scan.
#[cold]
fn drop_sample(session: &Session) {
    if session.is_on() {
        session.publish(Message::SampleDropped);
    }
}

/// Tells the recorder the thread's name, if that has changed.
#[cold]
fn publish_name(session: &Session, thread: &Thread) {
    let name = sys::thread_name();
    let words = u128::from_le_bytes(name);
    let hash = scramble(scramble(words as u64) ^ (words >> 64) as u64) as u32;
    if thread.name.replace(hash) != hash {
        session.publish_text(Message::ThreadName { tid: thread.tid.get() }, &name);
    }
}

/// What is known of a block that the program has asked for.
#[derive(Clone, Copy)]
pub struct BlockRequest {
    pub size: usize,
    pub usable_size: UsableSize,
    /// How many bytes at its start the allocator fills with something that the program expects.
    pub filled: usize,
}

impl BlockRequest {
    /// A block whose contents are undefined, or zeros.
    #[inline(always)]
    pub fn empty(size: usize, usable_size: UsableSize) -> Self {
        Self { size, usable_size, filled: 0 }
    }

    /// A block whose contents must all be left as they are.
    #[inline(always)]
    pub fn full(size: usize, usable_size: UsableSize) -> Self {
        Self { size, usable_size, filled: usize::MAX }
    }
}

impl Sample {
    #[inline(always)]
    fn clears_blocks(self) -> bool {
        self.session.control.clears_blocks.load(Relaxed) != 0
    }

    /// Reports a recorded block's usable size, so that a scan reads all of it, and clears stale pointers from
    /// it.
    #[inline(never)]
    fn prepare_for_scans(self, block: BlockPointer, request: &BlockRequest) {
        let measured = request.usable_size.measure(block).filter(|&bytes| bytes >= request.size);
        if let Some(bytes) = measured
            && request.usable_size.must_be_reported()
            && bytes as u64 != usual_capacity(request.size as u64)
        {
            self.session.publish(Message::Capacity { address: block.addr() as u64, bytes: bytes as u64 });
        }
        let capacity = measured.unwrap_or(request.size);
        if self.clears_blocks() && request.filled < capacity {
            let start = block.expose_provenance();
            // SAFETY: the hook has yet to return the block, and what the allocator has filled is left out.
            #[allow(unsafe_code)]
            unsafe {
                stale::clear(start + request.filled..start + capacity);
            }
        }
    }
}

/// Records a block. It is not inlined, so that one copy of the sampling code serves the whole malloc family.
#[inline(never)]
fn record_block(
    sample: Sample,
    inside: &HookGuard,
    block: BlockPointer,
    request: &BlockRequest,
    caller: Caller,
) {
    sample.record(inside, Source::Malloc, block, request.size, caller, &[]);
    if request.usable_size.must_be_reported() || sample.clears_blocks() {
        sample.prepare_for_scans(block, request);
    }
}

/// Records or ignores the block that an allocator has returned in a slow path.
#[inline(always)]
fn note_block(
    sample: Option<Sample>,
    inside: &HookGuard,
    block: BlockPointer,
    request: &BlockRequest,
    caller: Caller,
) {
    if let Some(sample) = sample
        && !block.is_null()
    {
        record_block(sample, inside, block, request, caller);
    }
    if inside.thread.ignoring.get() > 0 && !inside.nested {
        ignore(inside, block);
    }
}

/// Keeps a block, and all that it holds, from being called lost.
#[cold]
pub fn ignore(inside: &HookGuard, block: BlockPointer) {
    if let Some(session) = session(inside)
        && !block.is_null()
    {
        // The recorder must hear when the block is freed, or it would ignore the next block at this address
        // too.
        PROCESS.0.sampled.insert(block.addr());
        session.publish(Message::Ignore { address: block.addr() as u64 });
    }
}

/// Runs an allocator for a block that overran the gap.
#[inline(always)]
pub fn allocate(
    request: BlockRequest,
    caller: Caller,
    allocator: impl FnOnce() -> BlockPointer,
) -> BlockPointer {
    let inside = enter(caller);
    let sample = decide(&inside, request.size);
    let block = inside.unsampled(allocator);
    note_block(sample, &inside, block, &request, caller);
    block
}

/// A block's change of size: a free and a new allocation, unless it fails.
pub struct Resize {
    pub old: BlockPointer,
    pub size: usize,
    pub usable_size: UsableSize,
    /// The new size has overrun the thread's gap.
    pub overran: bool,
    /// The old block is freed even if the result is null, as with `realloc` to size 0.
    pub null_frees: bool,
}

/// Runs an allocator that resizes a block, and records the end of the old block and the start of the new.
#[inline(always)]
pub fn resize(resize: Resize, caller: Caller, allocator: impl FnOnce() -> BlockPointer) -> BlockPointer {
    let inside = enter(caller);
    let sample = if resize.overran { decide(&inside, resize.size) } else { None };
    let was_sampled = PROCESS.0.sampled.remove(resize.old.addr());
    // The recorder is told of the old block only if that was sampled.
    let session = if was_sampled { Session::current() } else { None };
    let address = resize.old.addr() as u64;
    let mut request = BlockRequest::full(resize.size, resize.usable_size);
    if resize.old.is_null() {
        request.filled = 0;
    } else if session.is_some() && sample.is_some_and(Sample::clears_blocks) {
        // Only a recorded address is sure to be a valid block. Measuring any other could crash before the
        // allocator has had its chance to complain.
        request.filled = resize.usable_size.measure(resize.old).unwrap_or(usize::MAX);
    }
    if let Some(session) = session {
        introduce(session, inside.thread);
        session.publish(Message::Resizing { address, tid: inside.thread.tid.get() });
    }
    let block = inside.unsampled(allocator);
    if let Some(session) = session {
        let released = !block.is_null() || resize.null_frees;
        if !released {
            PROCESS.0.sampled.insert(resize.old.addr());
        }
        session.publish(Message::Resized { address, tid: inside.thread.tid.get(), released });
    }
    note_block(sample, &inside, block, &request, caller);
    block
}

/// Runs a function like `xallocx`, which returns the size that a block has afterwards. That size may be more
/// than was asked for, even if the block was to shrink, so the sample is drawn only after the call.
pub fn resize_in_place(
    block: BlockPointer,
    asked: usize,
    usable_size: UsableSize,
    caller: Caller,
    allocator: impl FnOnce() -> usize,
) -> usize {
    let reached = enter(caller).unsampled(allocator);
    if reached >= asked {
        // As in malloc, rounding up to the size class does not count.
        let size = if reached as u64 == usual_capacity(asked as u64) { asked } else { reached };
        let overran = count_down(size);
        resize(Resize { old: block, size, usable_size, overran, null_frees: false }, caller, || block);
    }
    reached
}

/// Records the end of a block, if it was sampled. Call this before the block is released: from then on,
/// another thread may be handed its address.
#[inline(always)]
pub fn release(block: BlockPointer) {
    if PROCESS.0.sampled.remove(block.addr())
        && let Some(session) = Session::current()
    {
        let _inside = Thread::current().enter();
        session.publish(Message::Free { address: block.addr() as u64 });
    }
}

/// Publishes a message from a hook that is not allocating, if the process is being recorded.
#[inline(always)]
pub fn publish(inside: &HookGuard, message: Message) {
    if let Some(session) = session(inside) {
        session.publish(message);
    }
}

/// The session, for a hook that is not allocating. Unless the hook is nested, the process registers if it has
/// not yet.
pub fn session(inside: &HookGuard) -> Option<&'static Session> {
    if inside.nested { Session::current() } else { Session::get() }
}
