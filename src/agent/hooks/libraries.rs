//! Keeps the hooks in place, and the agent's knowledge true, as libraries come and go.

#![allow(unsafe_code)]

use core::arch::naked_asm;
use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::loader::next::{self, SYMBOLS, Symbol};
use crate::loader::{LinkedModule, Module, Redirection, redefine, redirect};
use crate::stacks::capture;

/// From each next function before `end` to its hook. No module may be unloaded meanwhile that comes
/// before the agent.
fn redirections(end: Symbol) -> impl Iterator<Item = Redirection> + Clone {
    // SAFETY: see above.
    let agent = unsafe { LinkedModule::all() }.find(LinkedModule::is_agent);
    SYMBOLS.iter().take_while(move |&&symbol| symbol < end).filter_map(move |&symbol| {
        let from = Some(next::address(symbol)).filter(|&from| from != 0)?;
        Some(Redirection { name: symbol.name(), from, to: agent?.function(symbol.name())? })
    })
}

/// Stands in for the next functions in a process that a recorder has entered. Only the constructor
/// may call it.
pub fn take_over() {
    let mut all = [Redirection { name: c"", from: 0, to: 0 }; SYMBOLS.len()];
    // Programs that it runs are left alone.
    let count = all.iter_mut().zip(redirections(Symbol::Execve)).map(|(place, it)| *place = it).count();
    // SAFETY: a constructor holds the loader's lock, and each hook ends in the function that it replaces.
    unsafe { redirect(&all[..count]) };
}

/// It ends in a jump, because the loader takes the RUNPATH from the return address.
#[unsafe(naked)]
#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn dlopen() {
    naked_asm!("push rdi; push rsi; push rax; call {}; pop rcx; pop rsi; pop rdi; jmp rax", sym before_dlopen)
}

/// A library opened with `RTLD_DEEPBIND` looks in libc before it looks in the agent, so libc has to
/// answer with the hooks. Returns the real function.
extern "C" fn before_dlopen(_: *const c_void, flags: c_int) -> usize {
    static DONE: AtomicBool = AtomicBool::new(false);
    if flags & libc::RTLD_DEEPBIND != 0 && !DONE.swap(true, Relaxed) {
        // SAFETY: nothing up to libc is ever unloaded, and this runs once. Only a definition that is
        // itself the next function changes, and its hook ends in it.
        unsafe {
            LinkedModule::all().find(next::is_libc).map(|libc| redefine(&libc, redirections(Symbol::Mallocx)))
        };
    }
    next::address(Symbol::Dlopen)
}

#[cfg_attr(not(test), unsafe(no_mangle))]
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: it is dlclose, with the caller's handle. Only the address is used once that is closed.
    unsafe {
        let address = LinkedModule::from_handle(handle).map(|linked| linked.address());
        let result = next::function::<unsafe extern "C" fn(*mut c_void) -> c_int>(Symbol::Dlclose)(handle);
        // Asking the loader for its count of unloads would take its lock, which a forked child must not.
        if address.is_some_and(|address| !Module::is_loaded(address)) {
            capture::note_unload();
        }
        result
    }
}
