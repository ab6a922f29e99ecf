//! Finds a function of the injected library, if that is there.

#![allow(unsafe_code)]

use core::ffi::CStr;
use core::marker::PhantomData;
use core::mem;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

/// Stands for the address of a function that was looked up and not found.
const ABSENT: usize = 0;
/// Stands for the address of a function that has not been looked up yet.
const UNKNOWN: usize = 1;

/// A function of type `F`, looked up on first use. A recorder that attaches later finds this struct in the
/// program's memory by its name, and fills in the address. So the layout can never change.
#[repr(C)]
pub struct Export<F> {
    name: &'static CStr,
    address: AtomicUsize,
    function: PhantomData<F>,
}

impl<F: Copy> Export<F> {
    /// # Safety
    /// `F` must be the type of the function that the injected library exports under `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(UNKNOWN), function: PhantomData }
    }

    /// Whether a look-up has found no such function. A program that is not being recorded pays only for this test.
    #[inline(always)]
    pub fn is_known_absent(&self) -> bool {
        self.address.load(Relaxed) == ABSENT
    }

    #[inline]
    pub fn get(&self) -> Option<F> {
        let mut address = self.address.load(Relaxed);
        if address == UNKNOWN {
            address = look_up(self.name);
            self.address.store(address, Relaxed);
        }
        if address == ABSENT {
            return None;
        }
        // SAFETY: this is the address of the function called `name`, and the caller of `new` has guaranteed
        // that `F` is that function's pointer type.
        Some(unsafe { mem::transmute_copy(&address) })
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu", not(miri)))]
#[cold]
fn look_up(name: &CStr) -> usize {
    use core::ffi::{c_char, c_void};

    #[link(name = "dl")]
    unsafe extern "C" {
        fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
        fn dlerror() -> *mut c_char;
    }
    // SAFETY: a null handle is RTLD_DEFAULT, and `name` is a terminated string.
    let address = unsafe { dlsym(core::ptr::null_mut(), name.as_ptr()) };
    if address.is_null() {
        // Clear the error, so that the program does not take it for one of its own.
        // SAFETY: `dlerror` has no preconditions, and its result is not used.
        unsafe { dlerror() };
    }
    address.expose_provenance()
}

#[cfg(not(all(target_os = "linux", target_env = "gnu", not(miri))))]
fn look_up(_: &CStr) -> usize {
    ABSENT
}
