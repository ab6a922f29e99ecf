//! Finds the *next* function of each hooked name: the one that the program would have called without the agent.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicUsize};
use core::{mem, ptr};

use super::{LinkedModule, Module, Redirection, find_loader, rebind_weak, redefine, use_lock_free_lookup};
use crate::allocators::is_dedicated_library;
use crate::hooks::named;
pub use crate::hooks::table::Symbol;
use crate::hooks::table::{Group, SYMBOLS};
use crate::os::update;

/// The address of each [`Symbol`]'s next function, or 0 if there is none. The hooks' assembly reads it.
pub static ADDRESSES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];
/// For each [`Symbol`], the `malloc_usable_size` that knows the next function's blocks, or 0 if there is none.
static USABLE_SIZES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];
static LIBCS_USABLE_SIZE: AtomicUsize = AtomicUsize::new(0);
/// The address of glibc's `__malloc_hook`, or 0.
static MALLOC_HOOK: AtomicUsize = AtomicUsize::new(0);
/// The libraries other than libc whose allocators are hooked: that of the next malloc, and the named
/// allocators.
static ALLOCATORS: [AllocatorLibrary; 1 + named::ALLOCATORS.len()] = [const {
    AllocatorLibrary {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        is_dedicated: AtomicBool::new(false),
    }
}; _];
static IS_OVERRIDDEN: AtomicBool = AtomicBool::new(false);
static STATE: AtomicU8 = AtomicU8::new(UNRESOLVED);

const UNRESOLVED: u8 = 0;
/// The symbols are resolved, and the agent came before libc.
const PRELOADED: u8 = 1;
/// The symbols are resolved, and the agent was loaded into a running process.
const LOADED_LATE: u8 = 2;

struct AllocatorLibrary {
    start: AtomicUsize,
    end: AtomicUsize,
    /// The library has no job but to allocate.
    is_dedicated: AtomicBool,
}

impl AllocatorLibrary {
    fn contains(&self, address: usize) -> bool {
        (self.start.load(Relaxed)..self.end.load(Relaxed)).contains(&address)
    }
}

/// The address of the next function, or 0 if there is none.
#[inline(always)]
pub fn address(symbol: Symbol) -> usize {
    match ADDRESSES[symbol as usize].load(Relaxed) {
        0 => resolved(symbol),
        address => address,
    }
}

/// The next function.
///
/// # Safety
/// `F` must be the function's type, within an `Option` unless every libc has it.
#[inline(always)]
pub unsafe fn function<F: Copy>(symbol: Symbol) -> F {
    // SAFETY: the caller promises that `F` is the type of the function at this address.
    unsafe { mem::transmute_copy(&address(symbol)) }
}

/// Like [`function`], but it does not check that the symbols have been resolved. It is for fast paths.
///
/// # Safety
/// `F` must be the function's type, and the symbols must have been resolved. They have been if the thread's
/// countdown has just covered a block: the countdown starts at 0, and the slow path resolves the symbols
/// before it sets one.
#[inline(always)]
pub unsafe fn found<F: Copy>(symbol: Symbol) -> F {
    // SAFETY: the caller promises that the address has been stored, and that `F` is the function's type.
    unsafe { mem::transmute_copy(&ADDRESSES[symbol as usize].load(Relaxed)) }
}

#[cold]
fn resolved(symbol: Symbol) -> usize {
    resolve();
    ADDRESSES[symbol as usize].load(Relaxed)
}

/// Finds every symbol at once. That happens in the first hook or in the agent's constructor, when no module
/// can be unloaded. Later calls only make the addresses visible to the calling thread.
pub fn resolve() -> u8 {
    if let state @ (PRELOADED | LOADED_LATE) = STATE.load(Acquire) {
        return state;
    }
    // SAFETY: this is the first hook or the agent's constructor, when no module can be unloaded.
    let all = unsafe { LinkedModule::all() };
    // A preloaded agent comes before libc.
    let preloaded = all.clone().take_while(|module| !is_libc(module)).any(|module| module.is_agent());
    // The next functions are in the modules that follow a preloaded agent. After an attach they may be in any.
    let candidates =
        all.clone().skip_while(|module| preloaded && !module.is_agent()).filter(|module| !module.is_agent());
    for &symbol in SYMBOLS.iter().filter(|symbol| symbol.group() != Group::Offered) {
        let address = first_definition(candidates.clone(), symbol.name());
        ADDRESSES[symbol as usize].store(address.unwrap_or(0), Relaxed);
    }
    let found = |symbol: Symbol| ADDRESSES[symbol as usize].load(Relaxed);
    // SAFETY: the address is 0, or was looked up under the name `_dl_find_object`.
    unsafe { use_lock_free_lookup(found(Symbol::FindObject)) };
    find_loader();

    // If the executable has a copy of one of libc's variables, libc uses that copy. So every module is
    // searched.
    if let Some(flag) = first_definition(all.clone(), c"__libc_single_threaded") {
        // SAFETY: the address is that of the `__libc_single_threaded` that libc keeps current.
        unsafe { update::follow(flag) };
    }
    MALLOC_HOOK.store(first_definition(all.clone(), c"__malloc_hook").unwrap_or(0), Relaxed);

    let before_agent = all.clone().take_while(|module| preloaded && !module.is_agent());
    IS_OVERRIDDEN.store(first_definition(before_agent, c"malloc").is_some(), Relaxed);

    let executable = all.clone().next().map(|module| module.address());
    let is_other_library = |module: &LinkedModule| !is_libc(module) && Some(module.address()) != executable;
    let malloc_module = candidates.clone().find(|module| module.function(c"malloc").is_some());
    // SAFETY: no module is half loaded or being unloaded now, and this code runs once.
    unsafe { hook_allocators(malloc_module.filter(is_other_library)) };

    // AddressSanitizer walks the stack each time it is asked for a usable size, and its builds cannot be
    // scanned anyway.
    if found(Symbol::AsanInit) == 0 {
        candidates.for_each(|module| find_usable_size(&module));
    }
    if preloaded {
        // SAFETY: no module is half loaded or being unloaded now, and this code runs once.
        unsafe { hide_idle_hooks() };
    }
    let state = if preloaded { PRELOADED } else { LOADED_LATE };
    STATE.store(state, Release);
    state
}

fn first_definition(mut modules: impl Iterator<Item = LinkedModule>, name: &CStr) -> Option<usize> {
    modules.find_map(|module| module.function(name))
}

/// Hooks the named allocators, and notes where they and the library of the next malloc lie.
///
/// # Safety
/// It may run once, while no module is half loaded or being unloaded.
unsafe fn hook_allocators(malloc_library: Option<LinkedModule>) {
    // SAFETY: the caller promises that this runs once, while no module is half loaded or being unloaded.
    let named = named::ALLOCATORS.map(|allocator| unsafe { named::hook(allocator) });
    for (known, library) in ALLOCATORS.iter().zip([malloc_library].into_iter().chain(named)) {
        let Some(library) = library else { continue };
        let extent = extent_of(&library);
        known.start.store(extent.start, Relaxed);
        known.end.store(extent.end, Relaxed);
        known.is_dedicated.store(is_dedicated_library(library.path()), Relaxed);
    }
}

fn extent_of(library: &LinkedModule) -> Range<usize> {
    Module::containing(library.address()).map(|module| module.extent()).unwrap_or_default()
}

/// Pairs the next functions that an allocator's library defines with its own `malloc_usable_size`. That of
/// another library would misread their blocks.
fn find_usable_size(library: &LinkedModule) {
    let Some(usable_size) = library.function(c"malloc_usable_size") else { return };
    if is_libc(library) {
        LIBCS_USABLE_SIZE.store(usable_size, Relaxed);
    } else if !is_dedicated_library(library.path()) && !library.is_host() {
        return;
    }
    let extent = extent_of(library);
    for (address, paired) in ADDRESSES.iter().zip(&USABLE_SIZES) {
        if extent.contains(&address.load(Relaxed)) {
            paired.store(usable_size, Relaxed);
        }
    }
}

/// The `malloc_usable_size` for the blocks of the next function of this name, or 0.
#[inline(always)]
pub fn usable_size_beside(symbol: Symbol) -> usize {
    USABLE_SIZES[symbol as usize].load(Relaxed)
}

#[inline(always)]
pub fn is_libcs_usable_size(address: usize) -> bool {
    address == LIBCS_USABLE_SIZE.load(Relaxed)
}

/// Whether glibc's blocks may come from a hook of the program's, which old releases allow.
pub fn has_malloc_hook() -> bool {
    let variable = ptr::with_exposed_provenance::<usize>(MALLOC_HOOK.load(Relaxed));
    // SAFETY: the pointer is not null, so it leads to a pointer-sized variable of a module that is never
    // unloaded.
    !variable.is_null() && unsafe { variable.read_volatile() } != 0
}

/// Hides the hooks that have no next function. Such a hook would take the place of what a later library
/// brings, such as a plugin's own `operator new`, or pass for a function that this libc lacks. This runs
/// before any `dlopen` binds a symbol, since `dlopen` allocates first.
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
    let rebind = |symbol: &Symbol| match symbol.group() {
        Group::Jemalloc => hide(symbol).map(|hidden| Redirection { to: hidden.from, ..hidden }),
        _ => hide(symbol),
    };
    // SAFETY: the caller promises that every module is fully loaded and stays so, and that this runs once.
    // Each redirection leads to 0, or to the hook that it started from.
    unsafe {
        for module in LinkedModule::all() {
            if module.is_agent() {
                redefine(&module, idle.clone().filter_map(hide));
            } else {
                rebind_weak(&module, idle.clone().filter_map(rebind));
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

/// Whether a module that comes before the agent defines malloc. The next malloc is then not the program's
/// allocator.
pub fn is_overridden() -> bool {
    resolve();
    IS_OVERRIDDEN.load(Relaxed)
}

/// Whether an address is in a library whose allocator is hooked.
pub fn is_in_allocator(address: usize) -> bool {
    resolve();
    ALLOCATORS.iter().any(|library| library.contains(address))
}

/// Whether an address is in a library whose allocator is hooked, and that has no other job.
pub fn is_in_dedicated_allocator(address: usize) -> bool {
    resolve();
    ALLOCATORS.iter().any(|library| library.contains(address) && library.is_dedicated.load(Relaxed))
}

/// Whether the next function of this name is served by the allocator in `library`.
pub fn leads_into(symbol: Symbol, library: &LinkedModule) -> bool {
    // glibc's `reallocarray` calls whichever `realloc` the program has.
    let symbol = if symbol == Symbol::ReallocArray { Symbol::Realloc } else { symbol };
    let is_of_heap = matches!(symbol.group(), Group::Malloc | Group::Jemalloc | Group::Operator);
    is_of_heap && extent_of(library).contains(&address(symbol))
}

/// The malloc beneath the hook. A malloc that a host library exports is patched and not hooked, and then this
/// is libc's.
pub fn hooked_malloc() -> usize {
    // SAFETY: nothing up to libc is ever unloaded, and the search ends there.
    let modules = unsafe { LinkedModule::all() };
    let mut earlier = modules.clone().take_while(|module| !is_libc(module));
    if earlier.any(|module| module.is_host() && module.function(c"malloc") == Some(address(Symbol::Malloc))) {
        return modules.filter(is_libc).find_map(|libc| libc.function(c"malloc")).unwrap_or(0);
    }
    address(Symbol::Malloc)
}

/// The executable's own definition, which comes before the hooks.
pub fn in_executable(symbol: Symbol) -> Option<usize> {
    // SAFETY: the executable is never unloaded.
    unsafe { LinkedModule::all() }.next()?.function(symbol.name())
}
