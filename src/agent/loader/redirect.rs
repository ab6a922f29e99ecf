//! Changes where the program's calls go. That is needed in a process that was not started with the hooks, and
//! for hooks that the agent does not export.
//!
//! Calls that are already bound are changed in each module's relocated words. Lazy calls, and those of
//! libraries that are loaded later, are caught by changing the definition that the loader will find. Wrapping
//! `dlopen` instead would break its caller's RUNPATH.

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

/// Asks that calls of `name` that lead to the address `from` lead to `to` instead.
#[derive(Clone, Copy)]
pub struct Redirection {
    pub name: &'static CStr,
    pub from: usize,
    pub to: usize,
}

/// A word in which the loader stores a symbol's address.
struct Binding {
    /// The word's address.
    slot: usize,
    value: usize,
    /// The symbol's index in the module's table.
    symbol: usize,
}

/// # Safety
/// The module must be fully loaded.
unsafe fn bindings(linked: &LinkedModule) -> impl Iterator<Item = Binding> {
    let holds_address = |relocation: &&libc::Elf64_Rela| {
        ADDRESS_RELOCATIONS.contains(&(relocation.r_info as u32)) && relocation.r_addend == 0
    };
    linked.relocations().filter(holds_address).map(|relocation| {
        let slot = linked.bias().wrapping_add(relocation.r_offset as usize);
        // SAFETY: the module is fully loaded, so the word that a relocation names is mapped.
        let value = unsafe { ptr::with_exposed_provenance::<usize>(slot).read_unaligned() };
        Binding { slot, value, symbol: (relocation.r_info >> 32) as usize }
    })
}

/// Carries out the next `BATCH` redirections, but not for the calls that `spared` makes. Returns whether
/// there may be more.
///
/// # Safety
/// No module may be half loaded or being unloaded, which holds while a constructor runs. Each `to` must do
/// all that its `from` does.
pub unsafe fn redirect<const BATCH: usize>(
    redirections: &mut impl Iterator<Item = Redirection>,
    spared: Option<&LinkedModule>,
) -> bool {
    let mut batch = [Redirection { name: c"", from: 0, to: 0 }; BATCH];
    let mut count = 0;
    for (place, redirection) in batch.iter_mut().zip(redirections) {
        *place = redirection;
        count += 1;
    }
    let batch = &batch[..count];
    // SAFETY: the caller promises that all modules are fully loaded and stay so. Each word that changes held
    // a `from`, and gets a `to` that does all that it did.
    unsafe {
        let modules = LinkedModule::all().filter(|linked| !linked.is_agent());
        // Definitions change first. Otherwise a lazy call could be bound the old way after its module was done.
        for linked in modules.clone() {
            redefine(&linked, batch.iter().copied());
        }
        for linked in modules {
            if spared.is_some_and(|spared| spared.address() == linked.address()) {
                continue;
            }
            let Some(module) = Module::containing(linked.address()) else { continue };
            for Binding { slot, value, symbol } in bindings(&linked) {
                // The name must match too, since an allocator may reach glibc's function through an alias.
                let has_name = |wanted| linked.symbol(symbol).is_some_and(|(_, name)| name == wanted);
                if let Some(found) = batch.iter().find(|entry| entry.from == value && has_name(entry.name)) {
                    with_writable(&module, slot..=slot, || replace(slot, found.from, found.to));
                }
            }
        }
    }
    count == BATCH
}

/// Binds a module's lazy calls of its own `chosen` functions now, so that redefining those later does not
/// affect these calls.
///
/// # Safety
/// The module must be fully loaded, and no earlier one may define those functions.
pub unsafe fn bind_to_itself(linked: &LinkedModule, chosen: impl Fn(&CStr) -> bool) {
    let Some(module) = Module::containing(linked.address()) else { return };
    // SAFETY: the caller promises that the module is fully loaded, and that the loader would bind these calls
    // to the same functions.
    unsafe {
        // Until a lazy call is bound, its word leads to a stub in its own module.
        let unbound = bindings(linked).filter(|binding| module.extent().contains(&binding.value));
        for Binding { slot, value, symbol } in unbound {
            if let Some((_, name)) = linked.symbol(symbol)
                && chosen(name)
                && let Some(function) = linked.function(name)
                && function != value
            {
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
        let Some(Redirection { from, to, .. }) = redirections.clone().find(|entry| entry.name == name) else {
            continue;
        };
        // SAFETY: the caller promises that the module is fully loaded, and that `to` is a fit replacement.
        // Each word is one that the loader keeps for this import.
        unsafe {
            let words = || bindings(linked).filter(|binding| binding.symbol == index);
            if let Some(module) = Module::containing(linked.address())
                && words().any(|binding| binding.value == from)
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
    let value_field = |name| Some(linked.definition(name)?.addr() + offset_of!(libc::Elf64_Sym, st_value));
    let changes = redirections.filter_map(|redirection| Some((value_field(redirection.name)?, redirection)));
    let fields = changes.clone().map(|(field, _)| field);
    let module = Module::containing(linked.address())?;
    let span = fields.clone().min()?..=fields.max()?;
    let unbiased = |address: usize| if address == 0 { 0 } else { address.wrapping_sub(linked.bias()) };
    // SAFETY: the words are in the module's symbol table. The caller promises that no other thread is
    // changing it, and that each `to` is a fit replacement.
    unsafe {
        with_writable(&module, span, || {
            changes.for_each(|(field, change)| replace(field, unbiased(change.from), unbiased(change.to)));
        })
    }
}

/// Stores `to` in a word if that is aligned and holds `from`.
///
/// # Safety
/// The word must be writable, and its readers ready to find `to`.
unsafe fn replace(address: usize, from: usize, to: usize) {
    if address.is_multiple_of(8) {
        // SAFETY: the word is aligned, and the caller has made it writable.
        let word = unsafe { AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address)) };
        let _ = word.compare_exchange(from, to, SeqCst, SeqCst);
    }
}

/// Runs `write` while some words of one segment are writable, and leaves them as protected as they were.
///
/// # Safety
/// The module must be fully loaded, and no other thread may be changing the protection of these pages.
unsafe fn with_writable(module: &Module, words: RangeInclusive<usize>, write: impl FnOnce()) -> Option<()> {
    let page = sys::page_size();
    let segment = module.load_segment(*words.start())?;
    let first = words.start() / page;
    let last = words.end() / page;
    let is_relro = module
        .ranges(libc::PT_GNU_RELRO)
        .any(|range| (range.start / page..range.end / page).contains(&first));
    let is_read_only = is_relro || segment.p_flags & libc::PF_W == 0;
    let is_code = segment.p_flags & libc::PF_X != 0;
    let usual_access = if is_code { libc::PROT_READ | libc::PROT_EXEC } else { libc::PROT_READ };
    let protect = |access: i32| {
        if is_read_only {
            let arguments = [first * page, (last + 1 - first) * page, access as usize];
            // SAFETY: the pages never have fewer permissions than the loader gave them.
            unsafe { sys::call(libc::SYS_mprotect, arguments) }.ok()?;
        }
        Some(())
    };
    protect(usual_access | libc::PROT_WRITE)?;
    write();
    protect(usual_access)
}
