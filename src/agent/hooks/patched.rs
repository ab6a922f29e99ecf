//! The agent's part in recording allocators that are linked into a module. The agent asks the recorder to
//! patch their functions, and handles the calls that the patches' trampolines send to it.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_int};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::shaped::HookedCall;
use super::{blind_spots, libraries};
use crate::allocators::Shape;
use crate::arch::Caller;
use crate::arch::patched::{CallRegisters, FORWARDING_CREDIT, forwarder, patched_entry};
use crate::loader::{LinkedModule, Module, next};
use crate::per_process::PROCESS;
use crate::sampling::capacity::UsableSize;
use crate::sampling::observe;
use crate::thread::Thread;
use crate::wire::mailbox::CallerState;
use crate::wire::patching::{PATCH_MODULE, PatchRequest, PatchSupport, PatchedFunction};

/// How the file names begin of modules that have no allocator of their own, whatever they define.
const RUNTIMES: [&str; 5] = ["ld-linux", "ld-2.", "linux-vdso", "libstdc++.so", "libc++"];
const MAX_SPECULATIVE_SEARCHES: usize = 4;

#[repr(transparent)]
struct Address(*const ());

// SAFETY: the agent never reads through these pointers. They are there for the recorder to copy.
unsafe impl Sync for Address {}

#[used]
#[cfg_attr(not(test), unsafe(export_name = "memrec_patch_support"))]
static SUPPORT: PatchSupport<Address> = PatchSupport {
    entry: Address(entry as *const ()),
    careful_entry: Address(careful_entry as *const ()),
    forwarder: Address(forwarder as *const ()),
    granule_counts: Address((&raw const PROCESS).cast()),
};

#[unsafe(naked)]
unsafe extern "C" fn entry() {
    patched_entry!(take_call, on_exception)
}

#[unsafe(naked)]
unsafe extern "C" fn careful_entry() {
    patched_entry!(take_call, on_exception, keeping_vectors)
}

/// Handles one call of a patched function, and leaves its result in `registers`.
extern "C" fn take_call(registers: &mut CallRegisters, function: &PatchedFunction, caller: Caller) {
    let original = function.original as usize;
    let helper = function.helper as usize;
    let shape = Shape::unpack(function.shape);
    // SAFETY: the recorder has taken the shape from the function's name, and the helper from the same
    // allocator.
    let call = |helper, usable_size| unsafe {
        HookedCall::new(&registers.arguments, original, helper, UsableSize::at(usable_size), caller)
    };
    let observed = match shape {
        Some(Shape::DestroyHeap) => call(helper, 0).observe(Shape::DestroyHeap),
        Some(shape) => {
            let usable_size = if helper == original { 0 } else { helper };
            call(original, usable_size).observe(shape)
        }
        // This is the loader's function that says that modules have come or gone.
        None => {
            look_at_new_modules(None);
            None
        }
    };
    let result = match observed {
        Some(decision) => decision.result,
        None => with_credit(|| call(original, 0).run().addr()),
    };
    let has_result =
        !matches!(shape, None | Some(Shape::Release | Shape::ReleaseSecond | Shape::DestroyHeap));
    if has_result {
        registers.result = result;
    }
}

/// Runs a function with so long a countdown that no patched function under it takes a sample. [`forwarder`]
/// does the same in assembly.
fn with_credit(run: impl FnOnce() -> usize) -> usize {
    let countdown = &Thread::current().sampler.countdown;
    let before = countdown.replace(countdown.get().saturating_add(FORWARDING_CREDIT));
    let result = run();
    countdown.set(before);
    result
}

/// The entries' personality routine. No destructor runs in the agent's frames when `operator new` throws
/// through them, so this marks the thread as having left the hook.
extern "C" fn on_exception(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWINDING: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        Thread::current().abandon_hook();
    }
    CONTINUE_UNWINDING
}

/// The hook of `__gmon_start__`, which every module calls before its constructors if anything defines it.
pub extern "C" fn before_constructors(_: usize, caller: Caller) {
    // A constructor may test for a function that is about to be hidden.
    next::resolve();
    look_at_new_modules(Module::containing(caller.return_address()));
}

/// Looks for allocators in the modules that have been loaded since the last call. `starting` is looked at in
/// any case, since it may have taken the place of a module that was unloaded.
///
/// The loader's lock must be held, or the program not yet have started.
fn look_at_new_modules(starting: Option<Module>) {
    static COUNT_AT_START: AtomicUsize = AtomicUsize::new(usize::MAX);
    static LAST_COUNT: AtomicUsize = AtomicUsize::new(0);
    // SAFETY: no module can be unloaded while the loader's lock is held, or before the program has started.
    let modules = unsafe { LinkedModule::all() };
    let count = modules.clone().count();
    let count_at_start = COUNT_AT_START.fetch_min(count, Relaxed).min(count);
    let last_count = LAST_COUNT.swap(count, Relaxed);
    for (index, module) in modules.enumerate() {
        let is_starting = || starting.is_some_and(|starting| starting.extent().contains(&module.address()));
        let is_new = index >= last_count || (index >= count_at_start && is_starting());
        if is_new && !module.is_agent() && !RUNTIMES.iter().any(|name| module.has_name(name)) {
            // The module at index 0 is the executable.
            let is_library_from_start = (1..count_at_start).contains(&index);
            // SAFETY: the loader has mapped and relocated all the new modules, and none can be unloaded now.
            unsafe { look_at_module(&module, is_library_from_start) };
        }
    }
}

/// Reports the module's blind spots, and has it patched if it may have an allocator that no hook sees.
///
/// # Safety
/// No module may be half loaded or being unloaded.
unsafe fn look_at_module(module: &LinkedModule, is_library_from_start: bool) {
    // SAFETY: the caller promises that no module is being unloaded.
    let has_news = unsafe { blind_spots::look_at(module) };
    if has_news && let Some(session) = observe::session(&Thread::current().enter()) {
        blind_spots::announce(session);
    }
    let is_hooked = is_library_from_start && defines_any(module, &[c"malloc", c"mi_malloc", c"tc_malloc"]);
    if !is_hooked {
        let is_likely = calls_like_an_allocator(module);
        if is_likely || defines_any(module, &[c"malloc", c"_Znwm", c"_Znam"]) || is_worth_searching(module) {
            request(module, is_likely);
        }
    } else if module.is_host() && next::is_preloaded() {
        // SAFETY: the caller promises that no module is half loaded or being unloaded.
        unsafe { libraries::patch_host(module) };
    }
}

fn defines_any(module: &LinkedModule, names: &[&CStr]) -> bool {
    names.iter().any(|name| module.defines(name))
}

/// Whether the module imports what an allocator would. jemalloc, mimalloc and tcmalloc all call `madvise` and
/// `pthread_key_create`. Two of them also call `sbrk`, and mimalloc calls `getrusage` and `mprotect`.
fn calls_like_an_allocator(module: &LinkedModule) -> bool {
    let calls = |names: &[&CStr]| names.iter().all(|name| module.imports(name));
    calls(&[c"madvise", c"pthread_key_create"]) && (calls(&[c"sbrk"]) || calls(&[c"getrusage", c"mprotect"]))
}

/// Whether to have a module searched that shows no sign of an allocator. One that the module does not export
/// appears only in its full symbol table. A search takes a moment, so only the first few modules get one, and
/// none of the system's, whose tables are stripped anyway.
fn is_worth_searching(module: &LinkedModule) -> bool {
    static SEARCHES: AtomicUsize = AtomicUsize::new(0);
    const SYSTEM_FOLDERS: [&str; 6] = ["/usr/lib", "/usr/bin", "/usr/sbin", "/lib", "/bin", "/sbin"];
    let is_in_system_folder =
        SYSTEM_FOLDERS.iter().any(|folder| module.path().starts_with(folder.as_bytes()));
    !is_in_system_folder && SEARCHES.fetch_add(1, Relaxed) < MAX_SPECULATIVE_SEARCHES
}

/// Waits while the recorder searches the module, and patches what it finds.
pub fn request_patch(module: &LinkedModule) {
    request(module, true);
}

fn request(module: &LinkedModule, is_likely: bool) {
    let request = PatchRequest { address: module.address() as u64, is_likely };
    if let Some(session) = observe::session(&Thread::current().enter()) {
        session.request(&[PATCH_MODULE, &request.pack().to_le_bytes()], &CallerState::default());
    }
}
