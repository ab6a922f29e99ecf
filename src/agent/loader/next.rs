//! The functions that the program would have called without the agent.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::mem;
use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::{LinkedModule, Module, Redirection, redefine, use_lock_free_lookup};

macro_rules! symbols {
    ($($variant:ident $name:literal)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[repr(usize)]
        pub enum Symbol { $($variant),* }
        pub const SYMBOLS: &[Symbol] = &[$(Symbol::$variant),*];
        const NAMES: &[&CStr] = &[$($name),*];
    };
}

symbols! {
    Malloc c"malloc" Free c"free" Calloc c"calloc" Realloc c"realloc" ReallocArray c"reallocarray"
    PosixMemalign c"posix_memalign" AlignedAlloc c"aligned_alloc" Memalign c"memalign" Valloc c"valloc"
    Pvalloc c"pvalloc" FreeSized c"free_sized" FreeAlignedSized c"free_aligned_sized"

    Mallocx c"mallocx" Rallocx c"rallocx" Xallocx c"xallocx" Dallocx c"dallocx" Sdallocx c"sdallocx"

    New c"_Znwm" NewArray c"_Znam" NewNothrow c"_ZnwmRKSt9nothrow_t" NewArrayNothrow c"_ZnamRKSt9nothrow_t"
    NewAligned c"_ZnwmSt11align_val_t" NewArrayAligned c"_ZnamSt11align_val_t"
    NewAlignedNothrow c"_ZnwmSt11align_val_tRKSt9nothrow_t"
    NewArrayAlignedNothrow c"_ZnamSt11align_val_tRKSt9nothrow_t"

    Delete c"_ZdlPv" DeleteArray c"_ZdaPv" DeleteSized c"_ZdlPvm" DeleteArraySized c"_ZdaPvm"
    DeleteNothrow c"_ZdlPvRKSt9nothrow_t" DeleteArrayNothrow c"_ZdaPvRKSt9nothrow_t"
    DeleteAligned c"_ZdlPvSt11align_val_t" DeleteArrayAligned c"_ZdaPvSt11align_val_t"
    DeleteSizedAligned c"_ZdlPvmSt11align_val_t" DeleteArraySizedAligned c"_ZdaPvmSt11align_val_t"
    DeleteAlignedNothrow c"_ZdlPvSt11align_val_tRKSt9nothrow_t"
    DeleteArrayAlignedNothrow c"_ZdaPvSt11align_val_tRKSt9nothrow_t"

    Mmap c"mmap" Mmap64 c"mmap64" Munmap c"munmap" Mremap c"mremap" Dlclose c"dlclose"

    Execve c"execve" Execvpe c"execvpe" Fexecve c"fexecve" PosixSpawn c"posix_spawn"
    PosixSpawnp c"posix_spawnp" System c"system" Popen c"popen"

    Dlopen c"dlopen" ExitAtOnce c"_exit" Sbrk c"sbrk"

    Exit c"exit" AsanInit c"__asan_init" UsableSize c"malloc_usable_size" FindObject c"_dl_find_object"
}

impl Symbol {
    pub fn name(self) -> &'static CStr {
        NAMES[self as usize]
    }
}

/// By [`Symbol`]; 0 where there is none. The hooks' assembly reads it.
pub static ADDRESSES: [AtomicUsize; SYMBOLS.len()] = [const { AtomicUsize::new(0) }; _];
/// The mapping of the allocator's library; empty if that is libc.
static ALLOCATOR: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];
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
/// module can be unloaded.
fn resolve() -> u8 {
    if let state @ (PRELOADED | LOADED_LATE) = STATE.load(Acquire) {
        return state;
    }
    // SAFETY: see above.
    let all = unsafe { LinkedModule::all() };
    // A preloaded agent comes before libc.
    let preloaded = all.clone().take_while(|module| !is_libc(module)).any(|module| module.is_agent());
    let modules =
        all.clone().skip_while(|module| preloaded && !module.is_agent()).filter(|module| !module.is_agent());
    for (place, name) in ADDRESSES.iter().zip(NAMES).rev() {
        place.store(modules.clone().find_map(|module| module.function(name)).unwrap_or(0), Relaxed);
    }
    let found = |symbol: Symbol| ADDRESSES[symbol as usize].load(Relaxed);
    // SAFETY: it was looked up by that name.
    unsafe { use_lock_free_lookup(found(Symbol::FindObject)) };
    // The executable's copy, if it has one, is the one that libc writes to.
    if let Some(flag) = all.clone().find_map(|module| module.function(c"__libc_single_threaded")) {
        // SAFETY: it was looked up by that name.
        unsafe { crate::os::update::follow(flag) };
    }
    let allocator =
        modules.clone().find(|module| module.function(c"malloc").is_some()).filter(|module| !is_libc(module));
    if let Some(module) = allocator.and_then(|module| Module::containing(module.address())) {
        ALLOCATOR[0].store(module.extent().start, Relaxed);
        ALLOCATOR[1].store(module.extent().end, Relaxed);
    }
    // With nothing to stand in for, a hook would take the place of what a later library brings, such
    // as a plugin's own `operator new`. This comes before any `dlopen` binds, since that allocates first.
    if let Some(agent) = { all }.find(LinkedModule::is_agent).filter(|_| preloaded) {
        let idle = SYMBOLS.iter().filter(|&&symbol| found(symbol) == 0).map(|symbol| symbol.name());
        // SAFETY: the agent is loaded, and this runs once.
        unsafe {
            redefine(
                &agent,
                idle.filter_map(|name| Some(Redirection { name, from: agent.function(name)?, to: 0 })),
            )
        };
    }
    let state = if preloaded { PRELOADED } else { LOADED_LATE };
    STATE.store(state, Release);
    state
}

pub fn is_libc(module: &LinkedModule) -> bool {
    module.function(c"gnu_get_libc_version").is_some()
}

pub fn is_preloaded() -> bool {
    resolve() == PRELOADED
}

pub fn allocator_library() -> Range<usize> {
    resolve();
    ALLOCATOR[0].load(Relaxed)..ALLOCATOR[1].load(Relaxed)
}

/// The executable's own definition, which comes before the hooks.
pub fn in_executable(symbol: Symbol) -> Option<usize> {
    // SAFETY: the executable is never unloaded.
    unsafe { LinkedModule::all() }.next()?.function(symbol.name())
}
