//! Puts the hooks in place in a process that was not started with them.
//!
//! Calls that are already bound are changed in each module's relocations. Those that are not, being
//! lazy or in a library loaded later, are caught by changing the definition that the loader will find.
//! Wrapping `dlopen` instead would break its caller's RUNPATH.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ptr;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::{Linked, Module};
use crate::agent::sys::{self, PAGE};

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
    // SAFETY: the caller's promises. Each word that changes held `from`, or its offset in the module.
    unsafe {
        for linked in Linked::all().filter(|linked| !linked.is_agent()) {
            let Some(module) = Module::containing(linked.address()) else { continue };
            let bias = linked.bias();
            for &Redirection { name, from, to } in redirections {
                if let Some(symbol) = linked.definition(name) {
                    let value = (&raw const (*symbol).st_value).addr();
                    replace(&module, value, from.wrapping_sub(bias), to.wrapping_sub(bias));
                }
            }
            for relocation in
                linked.relocations().filter(|it| ADDRESS_RELOCATIONS.contains(&(it.r_info as u32)))
            {
                let slot = bias.wrapping_add(relocation.r_offset as usize);
                let bound = ptr::with_exposed_provenance::<usize>(slot).read_unaligned();
                // The name matters too: an allocator may reach glibc's through an alias.
                let named =
                    |name| linked.symbol((relocation.r_info >> 32) as usize).is_some_and(|it| it.1 == name);
                if let Some(found) = redirections.iter().find(|it| it.from == bound && named(it.name)) {
                    replace(&module, slot, found.from, found.to);
                }
            }
        }
    }
}

/// Changes a word of the module from `from` to `to`, and leaves its page as protected as it was.
unsafe fn replace(module: &Module, address: usize, from: usize, to: usize) {
    let Some(segment) = module.load_segment(address).filter(|_| address.is_multiple_of(8)) else { return };
    let page = address & !(PAGE - 1);
    let relro = module
        .ranges(libc::PT_GNU_RELRO)
        .any(|range| (range.start / PAGE..range.end / PAGE).contains(&(page / PAGE)));
    let read_only = relro || segment.p_flags & libc::PF_W == 0;
    let access = libc::PROT_READ | if segment.p_flags & libc::PF_X != 0 { libc::PROT_EXEC } else { 0 };
    // SAFETY: the word is aligned and mapped, and its page only ever gains a permission.
    unsafe {
        let protect = |access| sys::call(libc::SYS_mprotect, [page, PAGE, access as usize]).is_ok();
        if !read_only || protect(access | libc::PROT_WRITE) {
            let _ = AtomicUsize::from_ptr(ptr::with_exposed_provenance_mut(address))
                .compare_exchange(from, to, SeqCst, SeqCst);
        }
        if read_only {
            protect(access);
        }
    }
}
