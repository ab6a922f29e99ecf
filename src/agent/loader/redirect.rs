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
use crate::arch::ADDRESS_RELOCATIONS;
use crate::os::sys;

#[derive(Clone, Copy)]
pub struct Redirection {
    pub name: &'static CStr,
    pub from: usize,
    pub to: usize,
}

/// A word in which the loader stores a symbol's address.
struct Binding {
    slot: usize,
    value: usize,
    symbol: usize,
}

/// # Safety
/// The module must be fully loaded.
unsafe fn bindings(linked: &LinkedModule) -> impl Iterator<Item = Binding> {
    let holds_address =
        |it: &&libc::Elf64_Rela| ADDRESS_RELOCATIONS.contains(&(it.r_info as u32)) && it.r_addend == 0;
    linked.relocations().filter(holds_address).map(|relocation| {
        let slot = linked.bias().wrapping_add(relocation.r_offset as usize);
        // SAFETY: the loader has written there.
        let value = unsafe { ptr::with_exposed_provenance::<usize>(slot).read_unaligned() };
        Binding { slot, value, symbol: (relocation.r_info >> 32) as usize }
    })
}

/// Carries out the next `BATCH` redirections, but not for the calls that `spared` makes. Returns whether
/// there may be more.
///
/// # Safety
/// No module may be half loaded or being unloaded, as none is for a constructor. Each `to` must do all that
/// its `from` does.
pub unsafe fn redirect<const BATCH: usize>(
    redirections: &mut impl Iterator<Item = Redirection>,
    spared: Option<&LinkedModule>,
) -> bool {
    let mut batch = [Redirection { name: c"", from: 0, to: 0 }; BATCH];
    let count = batch.iter_mut().zip(redirections).map(|(place, it)| *place = it).count();
    let batch = &batch[..count];
    // SAFETY: the caller's promises. Each word that changes held `from`.
    unsafe {
        // Definitions change first, so that no call can be bound the old way once its module has been seen to.
        let modules = LinkedModule::all().filter(|linked| !linked.is_agent());
        modules.clone().for_each(|linked| _ = redefine(&linked, batch.iter().copied()));
        for linked in modules.filter(|linked| spared.is_none_or(|it| it.address() != linked.address())) {
            let Some(module) = Module::containing(linked.address()) else { continue };
            for Binding { slot, value, symbol } in bindings(&linked) {
                // The name matters too: an allocator may reach glibc's through an alias.
                let named = |name| linked.symbol(symbol).is_some_and(|it| it.1 == name);
                if let Some(found) = batch.iter().find(|it| it.from == value && named(it.name)) {
                    with_writable(&module, slot..=slot, || replace(slot, found.from, found.to));
                }
            }
        }
    }
    count == BATCH
}

/// Binds a module's lazy calls of its own `chosen` functions now, so that redefining those leaves them be.
///
/// # Safety
/// The module must be fully loaded, and no earlier one may define those functions.
pub unsafe fn bind_to_itself(linked: &LinkedModule, chosen: impl Fn(&CStr) -> bool) {
    let Some(module) = Module::containing(linked.address()) else { return };
    // SAFETY: the caller's promises. A lazy call's word leads into its own module, and then to the loader.
    unsafe {
        for Binding { slot, value, symbol } in
            bindings(linked).filter(|it| module.extent().contains(&it.value))
        {
            let name = linked.symbol(symbol).map(|it| it.1).filter(|name| chosen(name));
            if let Some(function) = name.and_then(|name| linked.function(name)).filter(|&it| it != value) {
                with_writable(&module, slot..=slot, || replace(slot, value, function));
            }
        }
    }
}

/// Where a module has bound a weak import to a redirection's `from`, leads all its uses to `to`. That includes
/// lazy calls, since a module may test one word for a function's presence and call through another.
///
/// # Safety
/// The module must be fully loaded, and each `to` must be 0 or do all that its `from` does.
pub unsafe fn rebind_weak(linked: &LinkedModule, redirections: impl Iterator<Item = Redirection> + Clone) {
    for (index, name) in linked.weak_imports() {
        let Some(Redirection { from, to, .. }) = redirections.clone().find(|it| it.name == name) else {
            continue;
        };
        // SAFETY: the caller's promises. Each word is one that the loader keeps for that import.
        unsafe {
            let words = || bindings(linked).filter(|it| it.symbol == index);
            if let Some(module) =
                Module::containing(linked.address()).filter(|_| words().any(|it| it.value == from))
            {
                for Binding { slot, value, .. } in words() {
                    with_writable(&module, slot..=slot, || replace(slot, value, to));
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
