//! Changes where the program's calls go, as in a process that was not started with the hooks.
//!
//! Calls that are already bound are changed in each module's relocations. Those that are not, being
//! lazy or in a library loaded later, are caught by changing the definition that the loader will find.
//! Wrapping `dlopen` instead would break its caller's RUNPATH.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::mem::offset_of;
use core::ops::RangeInclusive;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::{LinkedModule, Module};
use crate::os::sys;

/// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
const ADDRESS_RELOCATIONS: [u32; 3] = [1, 6, 7];

#[derive(Clone, Copy)]
pub struct Redirection {
    pub name: &'static CStr,
    pub from: usize,
    pub to: usize,
}

/// # Safety
/// The caller must be a constructor, so that the loader's lock is held and no module is half loaded.
/// Each `to` must do all that its `from` does.
pub unsafe fn redirect(redirections: &[Redirection]) {
    // SAFETY: the caller's promises. Each word that changes held `from`.
    unsafe {
        for linked in LinkedModule::all().filter(|linked| !linked.is_agent()) {
            redefine(&linked, redirections.iter().copied());
            let Some(module) = Module::containing(linked.address()) else { continue };
            for relocation in
                linked.relocations().filter(|it| ADDRESS_RELOCATIONS.contains(&(it.r_info as u32)))
            {
                let slot = linked.bias().wrapping_add(relocation.r_offset as usize);
                let bound = ptr::with_exposed_provenance::<usize>(slot).read_unaligned();
                // The name matters too: an allocator may reach glibc's through an alias.
                let named =
                    |name| linked.symbol((relocation.r_info >> 32) as usize).is_some_and(|it| it.1 == name);
                if let Some(found) = redirections.iter().find(|it| it.from == bound && named(it.name)) {
                    with_writable(&module, slot..=slot, || replace(slot, found.from, found.to));
                }
            }
        }
    }
}

/// Changes what the loader will find in a module from now on. With a `to` of 0, it finds nothing.
///
/// # Safety
/// The module must be fully loaded, no other thread may be doing the same to it, and each `to` must do
/// all that its `from` does.
pub unsafe fn redefine(
    linked: &LinkedModule,
    redirections: impl Iterator<Item = Redirection> + Clone,
) -> Option<()> {
    let value = |name| Some(linked.definition(name)?.addr() + offset_of!(libc::Elf64_Sym, st_value));
    let changes = redirections.filter_map(|it| Some((value(it.name)?, it)));
    let places = changes.clone().map(|(place, _)| place);
    let (module, span) = (Module::containing(linked.address())?, places.clone().min()?..=places.max()?);
    let offset = |address: usize| if address == 0 { 0 } else { address.wrapping_sub(linked.bias()) };
    // SAFETY: the words are in the module's symbol table, and the caller promises the rest.
    unsafe {
        with_writable(&module, span, || {
            changes.for_each(|(place, it)| replace(place, offset(it.from), offset(it.to)))
        })
    }
}

unsafe fn replace(address: usize, from: usize, to: usize) {
    if address.is_multiple_of(8) {
        // SAFETY: the word is aligned, and the caller has made it writable.
        let _ = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) }
            .compare_exchange(from, to, SeqCst, SeqCst);
    }
}

/// Runs `write` while some words of one segment are writable, and leaves them as protected as they were.
unsafe fn with_writable(module: &Module, words: RangeInclusive<usize>, write: impl FnOnce()) -> Option<()> {
    let page = sys::page_size();
    let (segment, first, last) =
        (module.load_segment(*words.start())?, words.start() / page, words.end() / page);
    let relro = module
        .ranges(libc::PT_GNU_RELRO)
        .any(|range| (range.start / page..range.end / page).contains(&first));
    let read_only = relro || segment.p_flags & libc::PF_W == 0;
    let access = libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
    let protect = |access| {
        // SAFETY: the pages never have fewer permissions than the loader gave them.
        !read_only
            || unsafe {
                sys::call(libc::SYS_mprotect, [first * page, (last + 1 - first) * page, access as usize])
            }
            .is_ok()
    };
    protect(access | libc::PROT_WRITE).then(write)?;
    protect(access).then_some(())
}
