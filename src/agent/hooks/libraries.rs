//! Keeps the hooks in place, and the cached unwind rules valid, as libraries are loaded and unloaded.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::table::{Group, SYMBOLS, Symbol};
use super::{Arguments, Decision, blind_spots, malloc, patched};
use crate::loader::{LinkedModule, Module, Redirection, next, redefine, redirect};
use crate::os::sys;
use crate::per_process::PROCESS;
use crate::sampling::observe::BlockPointer;
use crate::sampling::sampler::scramble;
use crate::stacks::capture;
use crate::thread::Thread;
use crate::transport::session::Session;
use crate::wire::mailbox::CallerState;

/// The redirection from the next function of this name to its hook, if both exist.
fn redirection(symbol: Symbol) -> Option<Redirection> {
    let from = next::address(symbol);
    if from == 0 {
        return None;
    }
    Some(Redirection { name: symbol.name(), from, to: symbol.hook()? })
}

fn symbols_in(groups: &[Group]) -> impl Iterator<Item = Symbol> + Clone {
    SYMBOLS.iter().copied().filter(|symbol| groups.contains(&symbol.group()))
}

/// Leads the program's calls to the hooks, in a process that a recorder has attached to. Only the agent's
/// constructor may call this.
pub fn take_over() {
    // SAFETY: a constructor holds the loader's lock, and each hook ends in the function that it replaces.
    unsafe {
        let host = LinkedModule::all().find(LinkedModule::is_host);
        let is_hooked = |&symbol: &Symbol| host.is_none_or(|host| !next::leads_into(symbol, &host));
        let symbols =
            symbols_in(&[Group::Malloc, Group::Jemalloc, Group::Operator, Group::Mapping, Group::Program]);
        redirect::<{ SYMBOLS.len() }>(&mut symbols.filter(is_hooked).filter_map(redirection), None);
        for module in LinkedModule::all() {
            blind_spots::look_at(&module);
        }
    }
}

/// Asks the recorder to patch the allocator that a library exports. If that works, calls are led past the
/// hooks, or each block would count both in a hook and in a patch.
///
/// # Safety
/// No module may be half loaded or being unloaded.
pub unsafe fn patch_host(library: &LinkedModule) {
    let symbols = SYMBOLS.iter().copied().filter(|&symbol| next::leads_into(symbol, library));
    // The hash changes if the recorder writes a patch.
    let hash_first_instructions = || {
        symbols.clone().fold(0, |hash, symbol| {
            let code = ptr::with_exposed_provenance::<[u8; 4]>(next::address(symbol));
            // SAFETY: the address is that of a function, and code can be read.
            let bytes = unsafe { code.read_volatile() };
            scramble(hash ^ u64::from(u32::from_ne_bytes(bytes)))
        })
    };
    let before = hash_first_instructions();
    patched::request_patch(library);
    if hash_first_instructions() == before {
        return;
    }
    let reverse = |forward: Redirection| Redirection { from: forward.to, to: forward.from, ..forward };
    let reversed = symbols.filter_map(redirection).map(reverse);
    // SAFETY: the caller promises that no module is half loaded or being unloaded. Now that it is patched,
    // each function does all that its hook did.
    unsafe {
        if let Some(agent) = LinkedModule::all().find(LinkedModule::is_agent) {
            redefine(&agent, reversed.clone());
        }
        redirect::<{ SYMBOLS.len() }>(&mut reversed.clone(), None);
    }
}

/// A library that is opened with `RTLD_DEEPBIND` looks in libc before it looks in the agent. So libc's
/// symbols have to lead to the hooks, or if its malloc is not the hooked one, libc has to be patched.
///
/// This hook ends in a jump, because the loader takes the RUNPATH from the return address.
pub extern "C" fn before_dlopen(&[_, flags, ..]: &Arguments) -> Decision {
    static DONE: AtomicBool = AtomicBool::new(false);
    let binds_deeply = flags as c_int & libc::RTLD_DEEPBIND != 0;
    if binds_deeply && !DONE.swap(true, Relaxed)
// SAFETY: no module up to libc is ever unloaded, and the search ends there.
&& let Some(libc) = unsafe { LinkedModule::all() }.find(next::is_libc)
    {
        // SAFETY: libc is fully loaded, and this runs once. A definition changes only if it is the next
        // function, in which its hook ends.
        unsafe { redefine(&libc, symbols_in(&[Group::Malloc]).filter_map(redirection)) };
        if next::is_in_allocator(next::address(Symbol::Malloc)) {
            patched::request_patch(&libc);
        }
    }
    Decision::jump(next::address(Symbol::Dlopen))
}

/// Once the loader has let go of its lock, another thread may load a library at the same address. So the
/// unload is noted before that, when the loader frees the handle.
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    wait_for_recorder_to_open_files();
    let closing = &Thread::current().closing;
    let pid = sys::pid();
    // SAFETY: the caller's handle is still open. Only the address is used once it has been closed.
    let address = unsafe { LinkedModule::from_handle(handle) }.map(|linked| linked.address());
    // A destructor may call `dlclose` in turn.
    let outer = closing.replace(handle);
    PROCESS.0.sampled.watch(handle.addr(), 1);
    // SAFETY: this is the type of `dlclose`, which gets the caller's handle.
    let result =
        unsafe { next::function::<unsafe extern "C" fn(*mut c_void) -> c_int>(Symbol::Dlclose)(handle) };
    // If a destructor has forked and this is the child, the bitmap is empty and there is nothing to undo.
    if sys::pid() == pid {
        PROCESS.0.sampled.watch(handle.addr(), -1);
    }
    let is_noted = closing.replace(outer).is_null();
    // The loader's frees go unseen if the executable has its own `free`, and after an attach. Asking the
    // loader for its count of unloads would take its lock, which a forked child must not.
    if !is_noted && address.is_some_and(|address| !Module::is_loaded(address)) {
        capture::note_unload();
    }
    result
}

/// A library whose file has been deleted can be read only while it is mapped. The recorder opens the file
/// when it reads the library's announcement, and it answers a request only after that.
fn wait_for_recorder_to_open_files() {
    let _inside = Thread::current().enter();
    if let Some(session) = Session::current()
        && capture::take_new_file()
    {
        session.request(&[b"ping"], &CallerState::default());
    }
}

/// The slow path of `free` when the loader calls it. Freeing the handle that is being closed means that its
/// module has been unloaded.
pub unsafe extern "C" fn free_in_loader(block: BlockPointer) {
    let closing = &Thread::current().closing;
    if !block.is_null() && block == closing.get() {
        closing.set(ptr::null_mut());
        capture::note_unload();
    }
    // SAFETY: the loader gives the block up.
    unsafe { malloc::free_sampled(block) }
}
