//! Turns a hook's caller into a stack id, telling the recorder of each new node and module on the way.

#![allow(unsafe_code)]

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::cfi::{self, FrameInCall};
use super::reader::StackReader;
use super::recent::Recent;
use super::rule_cache;
use super::scratch::{BorrowedScratch, SideStack, Workspace};
use super::table::StackTable;
use super::trail::{NodeKey, StackSource};
use crate::arch::entries::registers_entry;
use crate::arch::{Caller, Registers, Rule, SavedRegisters};
use crate::loader::Module;
use crate::os::sys;
use crate::os::text::Text;
use crate::per_process::PROCESS;
use crate::sampling::sampler::scramble;
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::message::{Message, NodeRef};

// A root's or a label's key has one of these bits set, which no return address has.
const ROOT: u64 = 1 << 63;
const LABEL: u64 = 1 << 62;

/// Each step by a general rule unwinds the whole stack below it again. A stack with more is cut.
const MAX_GENERAL_STEPS: u8 = 8;

/// Counts the modules that have been unloaded. After each, an address may belong to other code.
static UNLOADS: AtomicU32 = AtomicU32::new(0);

pub fn note_unload() {
    rule_cache::forget_rules();
    UNLOADS.fetch_add(1, Release);
}

/// Hashes of the files that have been announced. Unlike a session's set of announced modules, it is kept when
/// a module is unloaded.
static FILES_ANNOUNCED: [AtomicU64; 64] = [const { AtomicU64::new(0) }; _];
static HAS_NEW_FILE: AtomicBool = AtomicBool::new(false);

/// Whether a file has been announced for the first time since this was last asked.
pub fn take_new_file() -> bool {
    HAS_NEW_FILE.swap(false, Relaxed)
}

fn hash<'a>(bytes: impl IntoIterator<Item = &'a u8>) -> u64 {
    bytes.into_iter().fold(0, |hash, &byte| scramble(hash ^ u64::from(byte)))
}

/// A stack's id, which stays valid until this is dropped.
pub struct Captured {
    pub node: NodeRef,
    _scratch: BorrowedScratch<'static>,
}

/// Returns `None` if there is no memory, or the session is off. The session is checked after borrowing,
/// because the tables of a session that is off are released when no scratch space is in use.
#[inline(always)]
pub(super) fn borrow_scratch(session: &Session, thread: &Thread) -> Option<BorrowedScratch<'static>> {
    let scratch = PROCESS.0.scratch.borrow(thread)?;
    session.is_on().then_some(scratch)
}

/// Prepares a thread's first walk.
pub fn find_stack(session: &Session, thread: &Thread) {
    // The first thread has found its stack before any fork.
    thread.stack.start(thread.tid.get() == session.pid && !session.forked);
}

/// Returns the id of the caller's stack, or `None` if there is no memory for a walk or the session is off. A
/// `label` that is not empty is a pool's name for the block's type, and becomes the innermost node.
#[inline(always)]
pub fn capture(
    session: &Session,
    thread: &Thread,
    rotations: u16,
    caller: Caller,
    label: &[u8],
) -> Option<Captured> {
    let mut scratch = borrow_scratch(session, thread)?;
    let unloads = UNLOADS.load(Acquire);
    let retire = |table| session.publish(Message::TableRetired { table });
    let (generation, table) =
        session.tables.current(&scratch, &PROCESS.0.scratch, (rotations, unloads), retire);
    let Workspace { trail_context, recent, trail, text, side_stack } = scratch.space();
    if *trail_context != [session.id, generation, unloads] {
        *trail_context = [session.id, generation, unloads];
        trail.forget();
        recent.forget();
    }
    // SAFETY: `thread` is the calling thread, and a `Caller`'s stack address lies in the frame of the running
    // hook.
    let stack = unsafe { StackReader::new(&thread.stack, caller.stack_address()) };
    let mut walk = Walk {
        session,
        table,
        table_index: generation as usize % 2,
        unloads,
        stack,
        recent,
        text,
        side_stack,
        general_steps_left: MAX_GENERAL_STEPS,
    };
    let mut id = trail.walk(caller.frame(), &mut walk);
    if !label.is_empty() {
        id = id.and_then(|caller| walk.label(caller, label));
    }
    let node = id.map_or(NodeRef::OVERFLOW, |id| walk.node(id));
    Some(Captured { node, _scratch: scratch })
}

/// Whether an address is in the agent's own code.
#[inline(always)]
pub(super) fn is_own_code(address: usize) -> bool {
    // The linker defines these two symbols in each module, and puts the module's code between them.
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _DYNAMIC: [u64; 2];
    }
    ((&raw const __ehdr_start).addr()..(&raw const _DYNAMIC).addr()).contains(&address)
}

#[inline(always)]
pub(super) fn rule_at(return_address: usize, side_stack: &mut SideStack) -> Rule {
    rule_cache::cached_rule(return_address, || {
        let module = Module::containing(return_address.wrapping_sub(1))?;
        side_stack.run(|| cfi::rule_at(&module, return_address))
    })
}

/// Gives a walk the real stack, the unwind rules and the session's stack table.
struct Walk<'a> {
    session: &'a Session,
    table: &'a StackTable,
    table_index: usize,
    unloads: u32,
    stack: StackReader,
    recent: &'a mut Recent,
    text: &'a mut [u8],
    side_stack: &'a mut SideStack,
    general_steps_left: u8,
}

impl StackSource for Walk<'_> {
    #[inline(always)]
    fn peek(&self, address: usize) -> Option<usize> {
        self.stack.peek(address)
    }

    #[inline(always)]
    fn has_words(&self, words: &[(usize, usize)]) -> bool {
        self.stack.has_words(words)
    }

    #[inline(always)]
    fn read(&mut self, address: usize) -> Option<usize> {
        self.stack.read(address)
    }

    #[inline(always)]
    fn rule(&mut self, return_address: usize) -> Rule {
        rule_at(return_address, self.side_stack)
    }

    #[cold]
    #[inline(never)]
    fn general_step(&mut self, frame: Registers) -> Option<Registers> {
        #[unsafe(naked)]
        extern "C" fn get_own_frame(_: usize, _: &mut FrameInCall) {
            registers_entry!(store)
        }
        extern "C" fn store(saved: &SavedRegisters, place: &mut FrameInCall) {
            *place = saved.into();
        }
        self.general_steps_left = self.general_steps_left.checked_sub(1)?;
        let mut here = FrameInCall::default();
        get_own_frame(0, &mut here);
        self.side_stack.run(|| cfi::caller_of(frame, here, |address| self.stack.read(address)))?
    }

    #[inline(always)]
    fn intern(&mut self, key: NodeKey) -> Option<u32> {
        match key {
            NodeKey::Root { cut } => {
                // After each unload there is a new root, so that no stack is confused with one from before.
                let key = ROOT | u64::from(self.unloads) << 1 | u64::from(cut);
                self.table
                    .intern(0, key, |id| self.session.publish(Message::Root { node: self.node(id), cut }))
            }
            NodeKey::Frame { caller, return_address } => match self.recent.node(caller, return_address) {
                None => self.intern_frame(caller, return_address),
                known => known,
            },
        }
    }
}

impl Walk<'_> {
    #[inline(always)]
    fn node(&self, id: u32) -> NodeRef {
        NodeRef::new(self.table_index, id)
    }

    #[inline(always)]
    fn intern_frame(&mut self, caller: u32, return_address: usize) -> Option<u32> {
        // The frame of a hook that calls into the program, as that of `dlclose` does, is left out of the stack.
        if is_own_code(return_address) {
            return Some(caller);
        }
        let id = self
            .table
            .intern(caller, return_address as u64, |id| self.define_frame(id, caller, return_address))?;
        self.recent.note_node(caller, return_address, id);
        Some(id)
    }

    #[cold]
    fn define_frame(&mut self, id: u32, caller: u32, return_address: usize) {
        let call = return_address.wrapping_sub(1);
        let mut in_module = self.recent.is_in_module(call);
        if !in_module && let Some(module) = Module::containing(call) {
            self.announce(&module);
            let code = module.ranges(libc::PT_LOAD).find(|range| range.contains(&call));
            self.recent.note_module(code.unwrap_or(0..0));
            in_module = true;
        }
        self.session.publish(Message::Frame {
            node: self.node(id),
            caller: self.node(caller),
            return_address: return_address as u64,
            in_module,
        });
    }

    #[cold]
    fn label(&mut self, caller: u32, label: &[u8]) -> Option<u32> {
        self.table.intern(caller, LABEL | hash(label) >> 2, |id| {
            self.session
                .publish_text(Message::Label { node: self.node(id), caller: self.node(caller) }, label);
        })
    }

    /// Tells the recorder of a module, unless it has been told. Telling it twice does no harm, so the record
    /// of announced modules is only a cache, with four entries in each set.
    fn announce(&mut self, module: &Module) {
        const MAX_BUILD_ID_BYTES: usize = 64;
        let fingerprint = scramble(module.fingerprint() ^ u64::from(self.unloads));
        let (sets, _) = self.session.tables.announced.as_chunks::<4>();
        let set = &sets[fingerprint as usize % sets.len()];
        if set.iter().any(|known| known.load(Acquire) == fingerprint) {
            return;
        }
        let id = module.build_id().filter(|id| id.len() <= MAX_BUILD_ID_BYTES).unwrap_or_default();
        let mut text = Text::new(self.text);
        text.push(&module.bias.to_le_bytes()).push(&[id.len() as u8]).push(id);
        let name = module.name().to_bytes();
        if !name.is_empty() && !name.starts_with(b"/") {
            text.fill(sys::working_directory).push(b"/");
        }
        let extent = module.extent();
        let message = Message::Module { start: extent.start as u64, end: extent.end as u64 };
        self.session.publish_text(message, text.push(name).bytes());
        let empty_entry = set.iter().find(|known| known.load(Relaxed) == 0);
        let random_entry = &set[(fingerprint >> 62) as usize];
        empty_entry.unwrap_or(random_entry).store(fingerprint, Release);
        // The module may be unloaded and its file deleted at any time, so the recorder should open it soon.
        let file = hash(id.iter().chain(name));
        if FILES_ANNOUNCED[file as usize % FILES_ANNOUNCED.len()].swap(file, Relaxed) != file {
            HAS_NEW_FILE.store(true, Relaxed);
        }
        self.session.wake_recorder();
    }
}
