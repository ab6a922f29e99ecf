//! Finds the loaded module that an address is in, and reads its program headers.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};
use core::{mem, ptr, slice};

use libc::{Elf64_Ehdr, Elf64_Phdr, dl_phdr_info};

use super::symbols::{LinkMap, LinkedModule, address_in_loader};
use crate::arch::memory::MIN_PAGE;
use crate::os::sys;

/// glibc's `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    rest: [u64; 8],
}

type FindObject = unsafe extern "C" fn(usize, *mut FoundObject) -> c_int;

/// The address of `_dl_find_object`, or 0 if this glibc has none.
static FIND_OBJECT: AtomicUsize = AtomicUsize::new(0);

static AVOID_LOCK: AtomicBool = AtomicBool::new(false);

/// The start and the length of the dynamic loader's own module. The hooks' assembly reads it.
pub static LOADER_CODE: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; _];

/// Sets [`LOADER_CODE`].
pub fn find_loader() {
    if let Some(extent) = Module::containing(address_in_loader()).map(|module| module.extent()) {
        LOADER_CODE[0].store(extent.start, Relaxed);
        LOADER_CODE[1].store(extent.len(), Relaxed);
    }
}

/// Keeps lookups from taking the loader's lock. A forked child must call this, since it may have inherited
/// the lock from a thread that it does not have.
pub fn avoid_the_lock() {
    AVOID_LOCK.store(true, Relaxed);
}

/// # Safety
/// `find_object` must be 0 or glibc's `_dl_find_object`, which exists from 2.35 on.
pub unsafe fn use_lock_free_lookup(find_object: usize) {
    FIND_OBJECT.store(find_object, Relaxed);
}

fn lock_free_lookup() -> Option<FindObject> {
    // SAFETY: `use_lock_free_lookup` stores only 0 or the address of such a function.
    unsafe { mem::transmute::<usize, Option<FindObject>>(FIND_OBJECT.load(Relaxed)) }
}

/// A loaded module. It is valid while the module stays loaded, as it does while one of its frames is on this
/// thread's stack.
#[derive(Clone, Copy)]
pub struct Module {
    pub bias: usize,
    name: *const c_char,
    headers: &'static [Elf64_Phdr],
}

impl Module {
    pub fn containing(address: usize) -> Option<Self> {
        let holds = |module: &Self| module.load_segment(address).is_some();
        match lock_free_lookup() {
            // SAFETY: `FoundObject` is plain data. On success the loader has filled in the module's link map
            // and the start of its first page.
            Some(find_object) => unsafe {
                let mut found: FoundObject = mem::zeroed();
                if find_object(address, &mut found) != 0 {
                    return None;
                }
                Self::starting_at(found.start, &*found.link_map).or_else(|| Self::find_locked(holds))
            },
            // SAFETY: this is a forked child, which at first has no other thread to unload a module, and
            // seldom gets one. Each library's first page is probed before it is read.
            None if AVOID_LOCK.load(Relaxed) => unsafe {
                let is_candidate =
                    |map: &LinkMap| map.bias <= address && (map.is_executable() || sys::readable(map.bias));
                let candidates = LinkedModule::all().map(|linked| linked.0).filter(is_candidate);
                candidates.filter_map(|map| Self::starting_at(map.bias, &map)).find(holds)
            },
            None => Self::find_locked(holds),
        }
    }

    /// Whether an address is in any module. Unlike [`Self::containing`], this reads nothing of a module that
    /// another thread may be unloading.
    pub fn is_loaded(address: usize) -> bool {
        match lock_free_lookup() {
            // SAFETY: the function only fills in a `FoundObject`, which is plain data.
            Some(find_object) => unsafe { find_object(address, &mut mem::zeroed()) == 0 },
            None => Self::containing(address).is_some(),
        }
    }

    /// Finds a module's program headers. Returns `None` if they are not in its first page, as after patchelf.
    ///
    /// # Safety
    /// Unless this is the executable, `start` must be a readable page of the module's.
    unsafe fn starting_at(start: usize, map: &LinkMap) -> Option<Self> {
        // SAFETY: the auxiliary vector describes the executable, and a library's header is checked.
        unsafe {
            // If the loader was run as a command, the auxiliary vector describes it instead, and has no
            // `AT_BASE`.
            let is_in_auxiliary_vector =
                map.is_executable() && *map.name == 0 && libc::getauxval(libc::AT_BASE) != 0;
            let (headers, count) = if is_in_auxiliary_vector {
                (libc::getauxval(libc::AT_PHDR) as usize, libc::getauxval(libc::AT_PHNUM) as usize)
            } else {
                let header = ptr::with_exposed_provenance::<Elf64_Ehdr>(start).as_ref()?;
                let offset = header.e_phoff as usize;
                let count = usize::from(header.e_phnum);
                let end = offset.saturating_add(count * size_of::<Elf64_Phdr>());
                if !header.e_ident.starts_with(b"\x7fELF") || end > MIN_PAGE {
                    return None;
                }
                (start + offset, count)
            };
            Some(Self {
                bias: map.bias,
                name: map.name,
                headers: slice::from_raw_parts(ptr::with_exposed_provenance(headers), count),
            })
        }
    }

    /// Searches the modules under the loader's lock. Finds nothing in a process that must avoid that lock.
    fn find_locked(wanted: impl Fn(&Self) -> bool) -> Option<Self> {
        if AVOID_LOCK.load(Relaxed) {
            return None;
        }
        type Visit<'a> = &'a mut dyn FnMut(&dl_phdr_info) -> bool;
        unsafe extern "C" fn each(info: *mut dl_phdr_info, _: usize, visit: *mut c_void) -> c_int {
            // SAFETY: the loader passes its description of a module, and the pointer to a `Visit` that
            // `dl_iterate_phdr` was given.
            unsafe { (*visit.cast::<Visit>())(&*info).into() }
        }
        let mut result = None;
        let mut visit: Visit = &mut |info| {
            // SAFETY: the loader keeps this many headers there while the module is loaded.
            let headers = unsafe { slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            let module = Self { bias: info.dlpi_addr as usize, name: info.dlpi_name, headers };
            if wanted(&module) {
                result = Some(module);
            }
            result.is_some()
        };
        // SAFETY: `visit` outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
        result
    }

    pub fn is_loader(&self) -> bool {
        self.extent().contains(&address_in_loader())
    }

    /// The module's path as it was given to the loader. It is empty for the executable.
    pub fn name(&self) -> &'static CStr {
        // SAFETY: the loader keeps a terminated name for every module.
        unsafe { CStr::from_ptr(self.name) }
    }

    /// A number that differs between modules that are loaded at the same time, and mostly between others too.
    pub fn fingerprint(&self) -> u64 {
        (self.bias ^ self.name.addr().rotate_left(32)) as u64
    }

    fn range(&self, header: &Elf64_Phdr) -> Range<usize> {
        let start = self.bias.wrapping_add(header.p_vaddr as usize);
        start..start + header.p_memsz as usize
    }

    /// The address ranges of the segments of one kind, such as `PT_LOAD`.
    pub fn ranges(&self, kind: u32) -> impl Iterator<Item = Range<usize>> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| self.range(header))
    }

    /// The range from the start of the first loaded segment to the end of the last.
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
        let length = self.range(segment).end - address;
        // SAFETY: the segment is mapped and readable, and callers read only its constant parts.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(address), length) })
    }

    fn segments(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        self.ranges(kind).filter_map(|range| self.bytes_from(range.start)?.get(..range.len()))
    }

    pub fn build_id(&self) -> Option<&'static [u8]> {
        self.segments(libc::PT_NOTE).find_map(build_id_in)
    }
}

/// Searches a segment of notes. Each has a header of three 32-bit fields, a name and a content, padded to 4
/// bytes.
fn build_id_in(mut notes: &[u8]) -> Option<&[u8]> {
    const NT_GNU_BUILD_ID: usize = 3;
    const HEADER_BYTES: usize = 12;
    loop {
        let field = |at: usize| Some(u32::from_le_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let name_bytes = field(0)?;
        let content_bytes = field(4)?;
        let kind = field(8)?;
        let content = HEADER_BYTES + name_bytes.next_multiple_of(4);
        if kind == NT_GNU_BUILD_ID && notes.get(HEADER_BYTES..content)? == b"GNU\0" {
            return notes.get(content..content + content_bytes);
        }
        notes = notes.get(content + content_bytes.next_multiple_of(4)..)?;
    }
}
