//! Finds what libc keeps for each thread: its stack, its descriptor (`struct pthread`) and its thread-locals.
//!
//! Only the descriptors say where each stack is. The mappings do not, since from glibc 2.42 on there is no gap between
//! two stacks. glibc keeps the descriptors in doubly linked lists, and keeps those of ended threads for reuse. A
//! descriptor's *links* are its two pointers in such a list.

use std::ops::Range;

use rangemap::RangeSet;
use rustc_hash::FxHashMap;

use super::words::WORD_BYTES;
use crate::address::Address;
use crate::image::{Backing, Image, ImageReader, Module, Region, Thread};
use crate::module_kind::ModuleKind;

/// A descriptor has fewer words than this from its links to its end.
const DESCRIPTOR_WORDS: usize = 256;
/// How many words after a descriptor's links its cancel state is.
const CANCEL_STATE: usize = 9;
/// The bit of the cancel state that says that the thread's function has returned.
const EXITING: u64 = 1 << 4;
/// The bit of the cancel state that says that the thread has been joined, or has ended detached.
const TERMINATED: u64 = 1 << 5;
/// A descriptor is at the top of its stack. Alignment for the thread-locals leaves less than this much above it.
const MAX_BYTES_ABOVE: u64 = 1 << 20;
const MAX_THREADS: usize = 1 << 20;
/// Only the modules that a process starts with are looked at, and libc is among them.
const MAX_MODULES: u64 = 512;

/// A thread that `pthread_create` started.
#[derive(Clone, Debug)]
pub struct ThreadDescriptor {
    pub thread_pointer: Address,
    /// The thread's stack, with its thread-locals and this descriptor at the top.
    pub stack: Range<Address>,
    /// Where the descriptor itself begins.
    start: Address,
    /// The thread is running, or it has ended and its result can still be asked for.
    pub is_joinable: bool,
    /// The thread has ended, and keeps its stack until it is joined.
    pub waits_to_be_joined: bool,
    /// The thread's dynamic thread vector, which is the block that lists its thread-locals.
    pub vector: Address,
}

/// The stacks and thread-locals of all the threads in an image.
#[derive(Default)]
pub struct LibcThreads {
    /// All stacks, including those of ended threads.
    pub stacks: RangeSet<Address>,
    /// The parts of the stacks that are not in use: below the innermost frame, or left by a thread that has ended.
    pub dead: RangeSet<Address>,
    /// The threads that have ended, or that a fork has left behind.
    pub ended: Vec<ThreadDescriptor>,
    /// For each of the image's threads, what [`thread_local_blocks`] gives.
    pub thread_locals: Vec<Vec<Address>>,
}

impl LibcThreads {
    /// Finds the threads. `is_forked` says that the process is a forked child, which may have its parent's stacks.
    ///
    /// When in doubt, a stack counts as live. That can hide a leak, but never invent one.
    pub fn find(image: &Image, is_forked: bool) -> Self {
        let thread_locals =
            image.threads.iter().map(|thread| thread_local_blocks(image, thread.thread_pointer));
        let mut found = Self { thread_locals: thread_locals.collect(), ..Self::default() };
        if let Some(main) = image.regions.iter().find(|region| region.backing == Backing::MainStack) {
            let users = Vec::from_iter(
                image.threads.iter().filter(|thread| main.range.contains(&thread.lowest_in_use)),
            );
            let live_from = if let [only] = users[..] { only.live_part_of(&main.range) } else { None };
            found.add_stack(main.range.clone(), live_from);
        }
        let running =
            FxHashMap::from_iter(image.threads.iter().map(|thread| (thread.thread_pointer, thread)));
        for descriptor in descriptors(image, &running) {
            let thread = running.get(&descriptor.thread_pointer);
            let live_from = match thread {
                Some(thread) => thread.live_part_of(&descriptor.stack),
                None if !descriptor.is_joinable => Some(descriptor.stack.end),
                // A child has not lost the blocks that its parent's other threads held, so their stacks stay live.
                None if is_forked => None,
                // The descriptor has the thread's result, which may point to a block.
                None => Some(descriptor.start),
            };
            found.add_stack(descriptor.stack.clone(), live_from);
            if thread.is_none() {
                found.ended.push(descriptor);
            }
        }
        found
    }

    /// The thread-locals of the threads that a fork has left behind.
    pub fn left_by_fork(&self, image: &Image) -> impl Iterator<Item = Vec<Address>> {
        let whole = self.ended.iter().filter(|ended| !self.dead.overlaps(&ended.stack));
        whole.map(|ended| thread_local_blocks(image, ended.thread_pointer))
    }

    /// Adds a stack, of which the part below `live_from` is dead. With `None`, all of it is live.
    fn add_stack(&mut self, stack: Range<Address>, live_from: Option<Address>) {
        if let Some(live_from) = live_from
            && live_from > stack.start
        {
            self.dead.insert(stack.start..live_from);
        }
        self.stacks.insert(stack);
    }
}

/// A circular, doubly linked list that may be one of glibc's lists of threads.
struct ThreadList {
    head: Address,
    first: Address,
    last: Address,
}

/// Reads the descriptors in all of glibc's lists of threads.
fn descriptors(image: &Image, running: &FxHashMap<Address, &Thread>) -> Vec<ThreadDescriptor> {
    let lists = possible_lists(image);
    let Some(links_offset) = image.processor.descriptor_links.or_else(|| links_offset(image, &lists)) else {
        return Vec::new();
    };
    let thread_pointer = |links: Address| links.offset(-links_offset);
    let is_thread = |links: Address| {
        running.contains_key(&thread_pointer(links))
            || describe(image, links, thread_pointer(links)).is_some()
    };
    // In a static program the heads lie among the program's own variables, and its lists look the same.
    let of_threads = lists.iter().filter(|list| is_thread(list.first));
    let all_links = of_threads.filter_map(|list| follow(image, list)).flatten();
    // The main thread is listed too. `describe` leaves it out, since glibc has not allocated its stack.
    all_links.filter_map(|links| describe(image, links, thread_pointer(links))).collect()
}

/// Finds everything that looks like the head of a list of threads. The real heads are variables of the loader, or
/// before glibc 2.34 of libpthread.
fn possible_lists(image: &Image) -> Vec<ThreadList> {
    let is_anonymous = |address: Address| image.region_at(address).is_some_and(Region::is_anonymous);
    let of_glibc = image
        .modules
        .iter()
        .filter(|module| matches!(module.kind, ModuleKind::Loader | ModuleKind::LibcCompanion));
    let mut reader = ImageReader::new(image);
    let mut lists = Vec::new();
    for module in of_glibc.chain(image.modules.static_executable()) {
        let mut previous = Address::NULL;
        let read = reader.read(module.variables(), |start, words| {
            for (address, word) in start.steps(WORD_BYTES).zip(words) {
                let last = Address(u64::from_le_bytes(*word));
                // A head is two pointers, to the first entry and the last. The last entry points back to the head.
                let head = address - WORD_BYTES;
                if is_anonymous(previous) && is_anonymous(last) && image.pointer(last) == Some(head) {
                    lists.push(ThreadList { head, first: previous, last });
                }
                previous = last;
            }
        });
        // The read fails if the process has ended. The census, which comes later, reports that.
        read.ok();
    }
    lists
}

/// Works out how far a descriptor's links are from its thread pointer, by comparing the ends of the lists with the
/// running threads. This is needed on processors where that distance depends on the descriptor's size.
fn links_offset(image: &Image, lists: &[ThreadList]) -> Option<i64> {
    let ends = || lists.iter().flat_map(|list| [list.first, list.last]);
    let offsets = |thread: &Thread| {
        let thread_pointer = thread.thread_pointer;
        ends().map(move |links| (links - thread_pointer).cast_signed())
    };
    image.threads.iter().flat_map(offsets).find(|offset| image.processor.descriptor.contains(offset))
}

/// Returns the address of each entry's links, or `None` if the list is not linked properly in both directions.
fn follow(image: &Image, list: &ThreadList) -> Option<Vec<Address>> {
    let mut found = Vec::new();
    let mut links = list.first;
    while found.len() < MAX_THREADS {
        let [next, back] = image.words(links)?.map(Address);
        if back != found.last().copied().unwrap_or(list.head) {
            return None;
        }
        found.push(links);
        if next == list.head {
            return Some(found);
        }
        links = next;
    }
    None
}

/// Reads the descriptor that has its links at `links`.
fn describe(image: &Image, links: Address, thread_pointer: Address) -> Option<ThreadDescriptor> {
    let words = image.words_up_to(links, DESCRIPTOR_WORDS);
    // The stack's fields move between releases. They are the only start and size that enclose the descriptor itself.
    let &[start, size] = words.array_windows().find(|&&[start, size]| is_stack_around(links, start, size))?;
    let stack = Address(start).span(size);
    let cancel_state = words.get(CANCEL_STATE)?;
    Some(ThreadDescriptor {
        thread_pointer,
        stack,
        start: links.min(thread_pointer),
        is_joinable: cancel_state & TERMINATED == 0,
        waits_to_be_joined: cancel_state & (EXITING | TERMINATED) == EXITING,
        vector: image.pointer(thread_pointer.offset(image.processor.thread_local_vector))?,
    })
}

/// Whether `start` and `size` describe a stack that has the descriptor with these links near its top.
fn is_stack_around(links: Address, start: u64, size: u64) -> bool {
    let Some(end) = start.checked_add(size) else { return false };
    let bytes_above = end.saturating_sub(links.0);
    (1..links.0).contains(&start)
        && size < start
        && bytes_above > DESCRIPTOR_WORDS as u64
        && bytes_above < MAX_BYTES_ABOVE
}

/// Returns where each module's thread-locals begin in one thread, in the loader's order of modules. The address is
/// null for a module whose thread-locals have not been allocated.
pub fn thread_local_blocks(image: &Image, thread_pointer: Address) -> Vec<Address> {
    const UNALLOCATED: u64 = u64::MAX;
    const ENTRY_WORDS: usize = 2;
    const ENTRY_BYTES: u64 = ENTRY_WORDS as u64 * WORD_BYTES;
    // Entry -1 of the vector has the number of modules, entry 0 a generation count, and the modules' entries follow.
    let Some(vector) = image.pointer(thread_pointer.offset(image.processor.thread_local_vector)) else {
        return Vec::new();
    };
    let module_count = image.word(vector - ENTRY_BYTES).unwrap_or(0).min(MAX_MODULES);
    let entries = image.words_up_to(vector + ENTRY_BYTES, module_count as usize * ENTRY_WORDS);
    let starts = entries.into_iter().step_by(ENTRY_WORDS);
    let mut blocks =
        Vec::from_iter(starts.map(|start| if start == UNALLOCATED { Address::NULL } else { Address(start) }));
    while blocks.last() == Some(&Address::NULL) {
        blocks.pop();
    }
    blocks
}

/// Lists the modules that have thread-locals, each with the size of those, in the order of [`thread_local_blocks`].
pub fn thread_local_modules(image: &Image) -> Vec<(&Module, u64)> {
    // The second word of `_r_debug` points to the loader's list of modules. An entry of that list begins with the
    // module's bias, its name and its dynamic section, and then points to the next entry.
    let loader = image.modules.iter().find(|module| module.kind == ModuleKind::Loader);
    let r_debug = loader.and_then(|loader| loader.export("_r_debug"));
    let first = r_debug.and_then(|r_debug| image.words(image.pointer(r_debug + WORD_BYTES)?));
    let entries = std::iter::successors(first, |&[_, _, _, next]| image.words(Address(next)));
    let listed = entries
        .take(MAX_MODULES as usize)
        .filter_map(|[_, _, dynamic, _]| image.modules.at(Address(dynamic)));
    let modules = image.modules.static_executable().into_iter().chain(listed);
    modules.filter_map(|module| Some((module, module.thread_local_bytes()?))).collect()
}
