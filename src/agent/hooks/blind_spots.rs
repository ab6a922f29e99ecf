//! Looks in a process's modules for signs of allocations that no hook will see. The recorder is told of them,
//! so that a leak gate does not pass on incomplete evidence.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_uint};
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use super::named::ALLOCATORS;
use crate::allocators::JEMALLOC_TELLTALE;
use crate::loader::LinkedModule;
use crate::os::environment::Environment;
use crate::transport::session::Session;
use crate::wire::message::Message;

/// From this release on, GLib's slices come straight from malloc.
const GLIB_WITHOUT_SLICES: c_uint = 76;

// A forked child inherits these, as it does the modules.
static HAS_SLICES: AtomicBool = AtomicBool::new(false);
/// The name of one function that no hook follows, padded with NULs.
static UNKNOWN_ENTRY: [AtomicU8; 64] = [const { AtomicU8::new(0) }; _];

/// Notes the module's blind spots, and returns whether there is something new to [`announce`].
///
/// # Safety
/// No module may be unloaded meanwhile.
pub unsafe fn look_at(module: &LinkedModule) -> bool {
    let mut has_news = carves_slices(module) && !HAS_SLICES.swap(true, Relaxed);
    if UNKNOWN_ENTRY[0].load(Relaxed) == 0
        // SAFETY: the caller promises that no module is unloaded meanwhile.
        && let Some(name) = module.imported_names().find(|name| unsafe { is_unknown_entry(name) })
    {
        for (cell, &byte) in UNKNOWN_ENTRY.iter().zip(name.to_bytes()) {
            cell.store(byte, Relaxed);
        }
        has_news = true;
    }
    has_news
}

/// Tells the recorder of all the blind spots that have been noted.
pub fn announce(session: &Session) {
    if HAS_SLICES.load(Relaxed) {
        session.publish(Message::Slices);
    }
    if UNKNOWN_ENTRY[0].load(Relaxed) != 0 {
        session.publish_text(Message::UnknownEntry, &UNKNOWN_ENTRY.each_ref().map(|cell| cell.load(Relaxed)));
    }
}

/// Whether a known allocator exports this function, and memrec cannot tell what it does.
///
/// # Safety
/// No module may be unloaded meanwhile.
unsafe fn is_unknown_entry(name: &CStr) -> bool {
    let telltale = match ALLOCATORS.iter().find(|allocator| allocator.is_unknown(name.to_bytes())) {
        Some(allocator) => allocator.telltale,
        None if is_unknown_to_jemalloc(name.to_bytes()) => JEMALLOC_TELLTALE,
        None => return false,
    };
    // SAFETY: the caller promises that no module is unloaded meanwhile.
    let mut modules = unsafe { LinkedModule::all() };
    modules.any(|module| !module.is_agent() && module.defines(name) && module.defines(telltale))
}

/// Whether a function is named like jemalloc's own, such as `mallocx`, and is not one that memrec knows.
fn is_unknown_to_jemalloc(name: &[u8]) -> bool {
    const KNOWN: [&[u8]; 7] =
        [b"mallocx", b"rallocx", b"xallocx", b"dallocx", b"sdallocx", b"nallocx", b"sallocx"];
    let first_word = name.split(|&byte| byte == b'_').next().unwrap_or_default();
    first_word.ends_with(b"allocx") && !KNOWN.contains(&name)
}

/// Whether the module is a GLib that will keep small objects in blocks of its own.
fn carves_slices(module: &LinkedModule) -> bool {
    let Some(version) = module.function(c"glib_minor_version") else { return false };
    // SAFETY: GLib defines that constant with this type.
    let minor = unsafe { ptr::with_exposed_provenance::<c_uint>(version).read() };
    let setting = Environment::current().get(b"G_SLICE").unwrap_or_default();
    let asks_for_malloc = |word: &[u8]| {
        [&b"always-malloc"[..], b"always_malloc", b"all"].iter().any(|flag| word.eq_ignore_ascii_case(flag))
    };
    // An executable may have a copy of the constant, and nothing else of GLib's.
    module.defines(c"g_slice_alloc")
        && minor < GLIB_WITHOUT_SLICES
        && !setting.split(|byte| b":;, \t".contains(byte)).any(asks_for_malloc)
}
