//! The functions that the program would have called without the agent.

#![allow(unsafe_code)]

use core::mem;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};

use super::{LinkedModule, Module, Redirection, find_loader, rebind_weak, redefine, use_lock_free_lookup};
use crate::hooks::named;
pub use crate::hooks::table::Symbol;
use crate::hooks::table::{Group, SYMBOLS};

/// By [`Symbol`]; 0 where there is none. The hooks' assembly reads it.
pub static ADDRESSES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];
/// The start and the end of each library that is an allocator, other than libc.
static ALLOCATORS: [[AtomicUsize; 2]; 1 + named::ALLOCATORS.len()] =
    [const { [const { AtomicUsize::new(0) }; _] }; _];
static IS_OVERRIDDEN: AtomicBool = AtomicBool::new(false);
static STATE: AtomicU8 = AtomicU8::new(UNRESOLVED);

const UNRESOLVED: u8 = 0;
const PRELOADED: u8 = 1;
const LOADED_LATE: u8 = 2;

#[inline(always)]
pub fn address(symbol: Symbol) -> usize {
    match ADDRESSES[symbol as usize].load(Relaxed) {
        0 => resolved(symbol),
        address => address,
    }
}

/// # Safety
/// `F` must be the function's type, within an `Option` unless every libc has it.
#[inline(always)]
pub unsafe fn function<F: Copy>(symbol: Symbol) -> F {
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&address(symbol)) }
}

/// The same without a test, for a fast path.
///
/// # Safety
/// As for [`function`], and the symbols must have been resolved. They have if the thread's countdown
/// has just covered a block: it starts at 0, and the slow path resolves them before it sets it.
#[inline(always)]
pub unsafe fn found<F: Copy>(symbol: Symbol) -> F {
    // SAFETY: the caller's promise.
    unsafe { mem::transmute_copy(&ADDRESSES[symbol as usize].load(Relaxed)) }
}

#[cold]
fn resolved(symbol: Symbol) -> usize {
    resolve();
    ADDRESSES[symbol as usize].load(Relaxed)
}

/// Finds every symbol at once. That happens in the first hook or in the agent's constructor, when no
/// module can be unloaded. From then on it only makes their addresses visible to the calling thread.
pub fn resolve() -> u8 {
    if let state @ (PRELOADED | LOADED_LATE) = STATE.load(Acquire) {
        return state;
    }
    // SAFETY: see above.
    let all = unsafe { LinkedModule::all() };
    // A preloaded agent comes before libc.
    let preloaded = all.clone().take_while(|module| !is_libc(module)).any(|module| module.is_agent());
    let modules =
        all.clone().skip_while(|module| preloaded && !module.is_agent()).filter(|module| !module.is_agent());
    for &symbol in SYMBOLS.iter().filter(|symbol| symbol.group() != Group::Offered) {
        let address = modules.clone().find_map(|module| module.function(symbol.name()));
        ADDRESSES[symbol as usize].store(address.unwrap_or(0), Relaxed);
    }
    let found = |symbol: Symbol| ADDRESSES[symbol as usize].load(Relaxed);
    // SAFETY: it was looked up by that name.
    unsafe { use_lock_free_lookup(found(Symbol::FindObject)) };
    find_loader();
    // The executable's copy, if it has one, is the one that libc writes to.
    if let Some(flag) = all.clone().find_map(|module| module.function(c"__libc_single_threaded")) {
        // SAFETY: it was looked up by that name.
        unsafe { crate::os::update::follow(flag) };
    }
    let executable = all.clone().next().map(|module| module.address());
    let is_other_library = |module: &LinkedModule| !is_libc(module) && Some(module.address()) != executable;
    let allocator =
        modules.clone().find(|module| module.function(c"malloc").is_some()).filter(is_other_library);
    let mut earlier = all.clone().take_while(|module| preloaded && !module.is_agent());
    IS_OVERRIDDEN.store(earlier.any(|module| module.function(c"malloc").is_some()), Relaxed);
    // SAFETY: see above, and this runs once.
    let named = named::ALLOCATORS.map(|allocator| unsafe { named::hook(allocator) });
    for ([start, end], library) in ALLOCATORS.iter().zip([allocator].into_iter().chain(named)) {
        if let Some(module) = library.and_then(|library| Module::containing(library.address())) {
            start.store(module.extent().start, Relaxed);
            end.store(module.extent().end, Relaxed);
        }
    }
    if preloaded {
        // SAFETY: see above, and this runs once.
        unsafe { hide_idle_hooks() };
    }
    let state = if preloaded { PRELOADED } else { LOADED_LATE };
    STATE.store(state, Release);
    state
}

/// With nothing to stand in for, a hook would take the place of what a later library brings, such as a plugin's
/// own `operator new`, or pass for a function that this libc lacks. This comes before any `dlopen` binds,
/// since that allocates first.
///
/// # Safety
/// It may run once, while no module is half loaded or being unloaded.
unsafe fn hide_idle_hooks() {
    let is_idle = |&&symbol: &&Symbol| {
        !matches!(symbol.group(), Group::Offered | Group::Annotation)
            && ADDRESSES[symbol as usize].load(Relaxed) == 0
    };
    let idle = SYMBOLS.iter().filter(is_idle);
    let hide = |symbol: &Symbol| Some(Redirection { name: symbol.name(), from: symbol.hook()?, to: 0 });
    // The hooks for jemalloc's functions work over any allocator, so a module that has bound one keeps it.
    let settle = |symbol: &Symbol| match symbol.group() {
        Group::Jemalloc => hide(symbol).map(|it| Redirection { to: it.from, ..it }),
        _ => hide(symbol),
    };
    // SAFETY: the caller's promises.
    unsafe {
        for module in LinkedModule::all() {
            if module.is_agent() {
                redefine(&module, idle.clone().filter_map(hide));
            } else {
                rebind_weak(&module, idle.clone().filter_map(settle));
            }
        }
    }
}

pub fn is_libc(module: &LinkedModule) -> bool {
    module.function(c"gnu_get_libc_version").is_some()
}

pub fn is_preloaded() -> bool {
    resolve() == PRELOADED
}

/// Whether the program's malloc is one that comes before the hooks, so that the next is not its allocator.
pub fn is_overridden() -> bool {
    resolve();
    IS_OVERRIDDEN.load(Relaxed)
}

/// Whether an address is in an allocator's own library.
pub fn is_in_allocator(address: usize) -> bool {
    resolve();
    ALLOCATORS.iter().any(|[start, end]| (start.load(Relaxed)..end.load(Relaxed)).contains(&address))
}

/// The executable's own definition, which comes before the hooks.
pub fn in_executable(symbol: Symbol) -> Option<usize> {
    // SAFETY: the executable is never unloaded.
    unsafe { LinkedModule::all() }.next()?.function(symbol.name())
}
