//! Makes functions in another process jump to trampolines, which report their calls to the agent.
//!
//! The process stays sound even if memrec dies halfway. Nothing refers to the trampolines until they are
//! complete. Each jump is one write within one page, and is made while every thread is held somewhere else.

mod area;

use std::mem::offset_of;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::errno::Errno;

use area::{Areas, SLOT_DATA_BYTES, Support};

use super::libraries::Libraries;
use super::memory::ProcessMemory;
use super::status::page_bytes;
use super::trace::{HeldThread, Tracer};
use super::{Pid, maps, unwind};
use crate::allocators::{Shape, Size};
use crate::arch::native::trampoline::{self, JUMP_BYTES, Prologue};
use crate::arch::patching::{FastPath, SizeArgument, Trampoline};
use crate::wire::patching::{PATCH_SUPPORT, PatchedFunction};
use crate::wire::thread::GAP_OFFSET;

/// A thread that stands in the bytes that are to change is let run this many times, for [`NUDGE`] each.
const MAX_NUDGES: u32 = 50;
const NUDGE: Duration = Duration::from_micros(50);

/// One function to patch. Its addresses are those of its module's file.
#[derive(Clone, Debug)]
pub struct Patch {
    pub address: u64,
    pub prologue: Prologue,
    /// What the function does with blocks. It is `None` for the loader's function whose calls announce that
    /// modules have come or gone.
    pub shape: Option<Shape>,
    /// The function that the agent calls as [`PatchedFunction::helper`], if there is one.
    pub helper: Option<u64>,
    /// Whether the function may call another function that is hooked.
    pub forwards: bool,
    /// Whether the function calls nothing outside its module. If so, its callers may rely on which registers
    /// it leaves alone.
    pub is_self_contained: bool,
}

/// The module to be patched, in a process that has the agent.
#[derive(Clone, Copy)]
pub struct PatchSite {
    pub pid: Pid,
    /// The difference between an address in the process and the same address in the module's file.
    pub bias: u64,
    /// The offset of the agent's state from each thread's pointer.
    pub thread_state: i64,
}

/// Applies those of the patches that are not in place yet. It applies either all of them or none.
pub fn apply(site: PatchSite, patches: &[Patch]) -> Result<()> {
    let memory = ProcessMemory::open(site.pid).context("its memory cannot be opened")?;
    let libraries = Libraries::of(site.pid)?;
    let support_address = libraries.agent().and_then(|agent| agent.function(PATCH_SUPPORT));
    let mut support = [0; size_of::<Support>()];
    memory.read(support_address.context("memrec's library is gone")?, &mut support)?;
    let areas = Areas { memory: &memory, support };
    let patcher = Patcher { site, memory: &memory, libraries, areas };
    if patcher.missing(patches)?.is_empty() {
        return Ok(());
    }
    Tracer::run(site.pid, |tracer| patcher.run(tracer, patches))
}

struct Patcher<'a> {
    site: PatchSite,
    memory: &'a ProcessMemory,
    libraries: Libraries,
    areas: Areas<'a>,
}

impl Patcher<'_> {
    fn run(&self, tracer: &Tracer, patches: &[Patch]) -> Result<()> {
        let mut threads = self.hold_outside_prologues(tracer, patches)?;
        // The check is repeated, since until now the module could be unloaded or the process could call exec.
        let missing = self.missing(patches)?;
        let Some(first) = missing.first() else { return Ok(()) };
        let area = self.prepare_area(&mut threads, &self.prologue_of(first), missing.len())?;
        let mut jumps = Vec::new();
        for (index, patch) in missing.iter().enumerate() {
            jumps.push(self.fill_slot(area, area::slot_address(area, index), patch)?);
        }
        for (patch, jump) in missing.iter().zip(jumps) {
            self.memory.write(self.prologue_of(patch).start, &jump)?;
        }
        Ok(())
    }

    /// Holds every thread at a place where the patches do not change the code under it.
    fn hold_outside_prologues<'t>(
        &self,
        tracer: &'t Tracer,
        patches: &[Patch],
    ) -> Result<Vec<HeldThread<'t>>> {
        let settle = |thread: &mut HeldThread| {
            for _ in 0..MAX_NUDGES {
                if !self.is_in_the_way(thread, patches) {
                    return Ok(());
                }
                thread.run_for(NUDGE)?;
            }
            Err(Errno::EAGAIN)
        };
        tracer.hold_all_that_stop(settle).map_err(|error| match error {
            Errno::EAGAIN | Errno::ETIMEDOUT => anyhow!("a thread would not get out of the way"),
            error => anyhow!("ptrace was refused ({})", error.desc()),
        })
    }

    /// Finds or maps an area with this many slots, writes its header, and returns its address.
    fn prepare_area(
        &self,
        threads: &mut [HeldThread],
        first_prologue: &Range<u64>,
        slots: usize,
    ) -> Result<u64> {
        let thread = threads.iter_mut().find(|thread| thread.can_be_borrowed(self.memory));
        let thread = thread.context("it was taking a signal")?;
        ensure!(!thread.has_shadow_stack(), "the process has a shadow stack");
        let length = area::length_for(slots);
        let mappings = maps::read(thread.tid())?;
        let area = match self.areas.find_abandoned(&mappings, first_prologue.start, length) {
            Some(area) => area,
            None => self.areas.map_new(thread, &mappings, first_prologue.start, length)?,
        };
        self.areas.write_header(&area, first_prologue)?;
        Ok(area.start)
    }

    /// The addresses in the process of the instructions that a patch replaces.
    fn prologue_of(&self, patch: &Patch) -> Range<u64> {
        let start = patch.address.wrapping_add(self.site.bias);
        start..start + patch.prologue.bytes().len() as u64
    }

    /// Returns the patches whose functions still have the code from the file. It fails if a function has
    /// neither that code nor a jump to one of memrec's trampolines.
    fn missing<'p>(&self, patches: &'p [Patch]) -> Result<Vec<&'p Patch>> {
        let mut missing = Vec::new();
        for patch in patches {
            let start = self.prologue_of(patch).start;
            let mut code = vec![0; patch.prologue.bytes().len()];
            self.memory.read(start, &mut code).context("the module was unloaded")?;
            if code == patch.prologue.bytes() {
                let jump_fits_page = start % page_bytes() + JUMP_BYTES as u64 <= page_bytes();
                ensure!(jump_fits_page, "a function begins at the end of a page");
                missing.push(patch);
            } else {
                let is_patched =
                    trampoline::jump_target(start, &code).is_some_and(|target| self.areas.contain(target));
                ensure!(is_patched, "something else has changed its code");
            }
        }
        Ok(missing)
    }

    /// Whether the thread is in the middle of a prologue, or will be when a signal handler returns.
    fn is_in_the_way(&self, thread: &HeldThread, patches: &[Patch]) -> bool {
        // Only a frame that was interrupted counts. Any other has made a call, and a call always ends a
        // prologue.
        let mut was_interrupted = true;
        for frame in unwind::frames(&self.libraries, thread.into(), |address| self.memory.word(address)) {
            let is_in_middle_of = |patch| {
                let prologue = self.prologue_of(patch);
                prologue.start < frame.pc && frame.pc < prologue.end
            };
            if was_interrupted && patches.iter().any(is_in_middle_of) {
                return true;
            }
            was_interrupted = frame.is_signal;
        }
        false
    }

    /// Writes a function's data and trampoline to its slot, and returns the code of the jump that leads
    /// there.
    fn fill_slot(&self, area: u64, slot: u64, patch: &Patch) -> Result<Vec<u8>> {
        let prologue = self.prologue_of(patch);
        let support_field = |offset: usize| area + offset as u64;
        let agent_entry = if patch.is_self_contained {
            offset_of!(Support, careful_entry)
        } else {
            offset_of!(Support, entry)
        };
        let token = slot + size_of::<PatchedFunction>() as u64;
        let trampoline = Trampoline {
            function: prologue.start,
            prologue: &patch.prologue,
            fast_path: fast_path(patch, support_field(offset_of!(Support, forwarder))),
            agent: support_field(agent_entry),
            token,
            resumption: token + 8,
            granule_counts: support_field(offset_of!(Support, granule_counts)),
            countdown: self.site.thread_state.wrapping_add_unsigned(GAP_OFFSET).try_into()?,
        };
        let assembled = trampoline.assemble(slot + SLOT_DATA_BYTES).context("the module is too large")?;
        let helper = patch.helper.map_or(assembled.original, |helper| helper.wrapping_add(self.site.bias));
        let shape = patch.shape.map_or(0, Shape::pack);
        // The first three words are the `PatchedFunction`. The token and the resumption follow it.
        let words = [assembled.original, helper, shape, slot, prologue.end];
        self.memory.write(slot, words.map(u64::to_le_bytes).as_flattened())?;
        self.memory.write(slot + SLOT_DATA_BYTES, &assembled.code)?;
        patch.prologue.jump(prologue.start, assembled.entry).context("the module is too large")
    }
}

/// Chooses the tests by which a trampoline can skip the agent. Returns `None` if every call has to go there.
fn fast_path(patch: &Patch, forwarder: u64) -> Option<FastPath> {
    let (released, size) = match patch.shape? {
        Shape::Release | Shape::ResizeUncounted => {
            return Some(FastPath { released: Some(0), size: None, forwarder: None });
        }
        Shape::Allocate(size) | Shape::AllocateInto(size) => (None, size),
        Shape::Resize(block, size) | Shape::ResizeOrRelease(block, size) => (Some(block), size),
        _ => return None,
    };
    let size = match size {
        Size::Argument(index) => SizeArgument { index, is_product: false },
        Size::Product(index) => SizeArgument { index, is_product: true },
        _ => return None,
    };
    // The forwarder changes registers, and the callers of a self-contained function may rely on those.
    if patch.forwards && patch.is_self_contained {
        return None;
    }
    Some(FastPath { released, size: Some(size), forwarder: patch.forwards.then_some(forwarder) })
}
