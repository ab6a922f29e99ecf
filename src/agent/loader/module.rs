//! A loaded module, by its program headers.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;
use core::{mem, ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr, dl_phdr_info};

use super::symbols::LinkMap;
use crate::agent::sys::PAGE;

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct Found {
    flags: u64,
    start: *const Elf64_Ehdr,
    end: usize,
    link_map: *const LinkMap,
    rest: [u64; 8],
}

type FindObject = unsafe extern "C" fn(usize, *mut Found) -> c_int;

static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

/// # Safety
/// `find_object` must be 0 or glibc's `_dl_find_object`, which exists from 2.35 on.
pub unsafe fn use_lock_free_lookup(find_object: usize) {
    FIND_OBJECT.store(find_object, Relaxed);
}

/// Valid while the module stays loaded, as it does while one of its frames is on this thread's stack.
#[derive(Clone, Copy)]
pub struct Module {
    pub bias: usize,
    name: *const c_char,
    headers: &'static [Elf64_Phdr],
}

impl Module {
    pub fn containing(address: usize) -> Option<Self> {
        // SAFETY: `use_lock_free_lookup` stored such a function, or 0.
        let Some(find_object) =
            (unsafe { mem::transmute::<usize, Option<FindObject>>(FIND_OBJECT.load(Relaxed)) })
        else {
            return Self::find_map(|module, _| module.load_segment(address).map(|_| module));
        };
        // SAFETY: `Found` is plain data that the loader fills in. A library's mapping starts with its
        // ELF header, which is checked, and the auxiliary vector describes the executable.
        unsafe {
            let mut found: Found = mem::zeroed();
            if find_object(address, &mut found) != 0 {
                return None;
            }
            let LinkMap { bias, name, previous, .. } = *found.link_map;
            let header = &*found.start;
            let (headers, count) = if header.e_ident.starts_with(b"\x7fELF") {
                (found.start.addr() + header.e_phoff as usize, header.e_phnum.into())
            } else if previous.is_null() {
                (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize)
            } else {
                return None;
            };
            if previous.is_null() || headers + count * size_of::<Elf64_Phdr>() <= found.start.addr() + PAGE {
                Some(Self {
                    bias,
                    name,
                    headers: slice::from_raw_parts(ptr::with_exposed_provenance(headers), count),
                })
            } else {
                // patchelf moves the headers, and only the loader knows where to.
                Self::find_map(|module, _| (module.bias == bias).then_some(module))
            }
        }
    }

    /// Visits each module, with the number of unloads so far, under the loader's lock.
    pub fn find_map<T>(mut visit: impl FnMut(Self, u64) -> Option<T>) -> Option<T> {
        type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
        unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
            // SAFETY: the loader passes its description of a module, and the pointer given below.
            unsafe { (*visit.cast::<Visit>())(&*info).into() }
        }
        let mut result = None;
        let mut visit: Visit = &mut |info| {
            // SAFETY: the loader keeps this many headers there while the module is loaded.
            let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            result =
                visit(Self { bias: info.dlpi_addr as usize, name: info.dlpi_name, headers }, info.dlpi_subs);
            result.is_some()
        };
        // SAFETY: `visit` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
        result
    }

    pub fn is_loader(&self) -> bool {
        // SAFETY: it only reads the auxiliary vector, which always has this entry.
        self.bias != 0 && self.bias as u64 == unsafe { libc::getauxval(libc::AT_BASE) }
    }

    /// As it was given to the loader; empty for the executable.
    pub fn name(&self) -> &'static CStr {
        // SAFETY: the loader keeps a terminated name for every module.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// Differs between any two modules that are loaded at once, and mostly between any two at all.
    pub fn fingerprint(&self) -> u64 {
        (self.bias ^ self.name.addr().rotate_left(32)) as u64
    }

    fn range(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| self.range(header))
    }

    pub fn extent(&self) -> Range<usize> {
        self.ranges(libc::PT_LOAD).reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    pub fn load_segment(&self, address: usize) -> Option<&'static Elf64_Phdr> {
        self.headers
            .iter()
            .find(|header| header.p_type == libc::PT_LOAD && self.range(header).contains(&address))
    }

    /// The rest of the readable segment that holds `address`.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        let segment = self.load_segment(address).filter(|header| header.p_flags & libc::PF_R != 0)?;
        // SAFETY: the segment is mapped and readable, and callers read only its constant parts.
        Some(unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(address), self.range(segment).end - address)
        })
    }

    pub fn segments(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        self.ranges(kind).filter_map(|range| self.bytes_from(range.start)?.get(..range.len()))
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        const NT_GNU_BUILD_ID: usize = 3;
        self.segments(libc::PT_NOTE).find_map(|mut notes| {
            loop {
                let field = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
                let (content, length) = (12 + field(0)?.next_multiple_of(4), field(4)?);
                if field(8)? == NT_GNU_BUILD_ID && notes.get(12..content)? == b"GNU\0" {
                    return notes.get(content..content + length);
                }
                notes = notes.get(content + length.next_multiple_of(4)..)?;
            }
        })
    }
}

pub fn unload_count() -> u64 {
    Module::find_map(|_, unloads| Some(unloads)).unwrap_or(0)
}
