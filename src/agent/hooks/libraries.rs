//! Keeps the hooks in place, and the agent's knowledge true, as libraries come and go.

#![allow(unsafe_code)]

use core::ffi::{c_int, c_void};
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use super::table::{Group, SYMBOLS, Symbol};
use super::{Arguments, Decision, malloc, patched};
use crate::loader::{LinkedModule, Module, Redirection, next, redefine, redirect};
use crate::os::sys;
use crate::sampling::observe::BlockPointer;
use crate::stacks::capture;
use crate::thread::Thread;
use crate::transport::session::{PROCESS, Session};
use crate::wire::mailbox::CallerState;

/// From each next function in these groups to its hook.
fn redirections(groups: &[Group]) -> impl Iterator<Item = Redirection> + Clone {
    SYMBOLS.iter().filter(|symbol| groups.contains(&symbol.group())).filter_map(|&symbol| {
        let from = Some(next::address(symbol)).filter(|&from| from != 0)?;
        Some(Redirection { name: symbol.name(), from, to: symbol.hook()? })
    })
}

/// Stands in for the next functions in a process that a recorder has entered. Only the constructor
/// may call it.
pub fn take_over() {
    let mut all = redirections(&[Group::Malloc, Group::Jemalloc, Group::Operator, Group::Mapping]);
    // SAFETY: a constructor holds the loader's lock, and each hook ends in the function that it replaces.
    unsafe { redirect::<{ SYMBOLS.len() }>(&mut all, None) };
}

/// A library opened with `RTLD_DEEPBIND` looks in libc before it looks in the agent, so libc has to
/// answer with the hooks, or be patched if its malloc is not the hooked one. It ends in a jump, because the loader takes the RUNPATH from the return address.
pub extern "C" fn before_dlopen(&[_, flags, ..]: &Arguments) -> Decision {
    static DONE: AtomicBool = AtomicBool::new(false);
    if flags as c_int & libc::RTLD_DEEPBIND != 0 && !DONE.swap(true, Relaxed) {
        // SAFETY: nothing up to libc is ever unloaded, and this runs once. Only a definition that is
        // itself the next function changes, and its hook ends in it.
        let libc = unsafe {
            LinkedModule::all()
                .find(next::is_libc)
                .inspect(|libc| _ = redefine(libc, redirections(&[Group::Malloc])))
        };
        if next::is_in_allocator(next::address(Symbol::Malloc)) {
            libc.inspect(patched::request_patch);
        }
    }
    Decision::jump(next::address(Symbol::Dlopen))
}

/// Once the loader has let go of its lock, another thread may load a library at the same address. So the
/// unload is noted before that, when the loader frees the handle.
pub unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    wait_for_recorder_to_open_files();
    let (closing, pid) = (&Thread::current().closing, sys::pid());
    // SAFETY: the handle is the caller's. Only the address is used once that is closed.
    let address = unsafe { LinkedModule::from_handle(handle) }.map(|linked| linked.address());
    let outer = closing.replace(handle);
    PROCESS.0.sampled.watch(handle.addr(), 1);
    // SAFETY: it is dlclose.
    let result =
        unsafe { next::function::<unsafe extern "C" fn(*mut c_void) -> c_int>(Symbol::Dlclose)(handle) };
    // A destructor may have forked, which empties the bitmap.
    PROCESS.0.sampled.watch(handle.addr(), -i16::from(sys::pid() == pid));
    let is_noted = closing.replace(outer).is_null();
    // The loader's frees go unseen if the executable has its own, and after an attach. Asking the loader for
    // its count of unloads would take its lock, which a forked child must not.
    if !is_noted && address.is_some_and(|address| !Module::is_loaded(address)) {
        capture::note_unload();
    }
    result
}

/// A library that has been deleted can be read only while it is mapped. The recorder opens it when it
/// comes to the announcement, and it answers a request only after that.
fn wait_for_recorder_to_open_files() {
    let _inside = Thread::current().enter();
    if let Some(session) = Session::current().filter(|_| capture::take_new_file()) {
        session.request(&[b"ping"], &CallerState::default());
    }
}

pub unsafe extern "C" fn free_in_loader(block: BlockPointer) {
    let closing = &Thread::current().closing;
    if !block.is_null() && block == closing.get() {
        closing.set(ptr::null_mut());
        capture::note_unload();
    }
    // SAFETY: the same contract.
    unsafe { malloc::free_sampled(block) }
}
