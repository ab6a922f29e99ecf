//! Looks symbols up in the modules' own hash tables. `dlsym` would take the loader's lock, call malloc
//! on a miss and replace a pending `dlerror`; this can run inside the very first malloc.

#![allow(unsafe_code)]

use core::ffi::{CStr, c_char, c_int};
use core::{iter, mem, ptr, slice};

use libc::{Elf64_Rela, Elf64_Sym};

use crate::allocators::is_host_library;

const DT_PLTRELSZ: u64 = 2;
const DT_HASH: u64 = 4;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
const DT_RELA: u64 = 7;
const DT_RELASZ: u64 = 8;
const DT_JMPREL: u64 = 23;
const DT_GNU_HASH: u64 = 0x6fff_fef5;
const DT_VERSYM: u64 = 0x6fff_fff0;
const SHN_UNDEF: u16 = 0;
const STB_WEAK: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;
/// Marks a version other than the default.
const VERSION_HIDDEN: u16 = 0x8000;

/// The public part of glibc's `struct link_map`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct LinkMap {
    pub bias: usize,
    pub name: *const c_char,
    dynamic: *const [u64; 2],
    next: *const LinkMap,
    previous: *const LinkMap,
}

impl LinkMap {
    /// The executable is the first module in the loader's list.
    pub fn is_executable(&self) -> bool {
        self.previous.is_null()
    }
}

/// The start of glibc's `struct r_debug`, through which debuggers find the modules.
#[repr(C)]
struct Rendezvous {
    version: c_int,
    first: *const LinkMap,
    /// A function of the loader's, in which debuggers set a breakpoint.
    breakpoint: usize,
}

unsafe extern "C" {
    static _r_debug: Rendezvous;
    /// The agent's own dynamic section. The linker defines this symbol in each module.
    static _DYNAMIC: [u64; 2];
}

pub(super) fn address_in_loader() -> usize {
    // SAFETY: the loader fills in `_r_debug` before any library runs.
    unsafe { _r_debug.breakpoint }
}

/// A module in the loader's list, read through its dynamic section.
#[derive(Clone, Copy)]
pub struct LinkedModule(pub(super) LinkMap);

impl LinkedModule {
    /// The modules in the order in which they were loaded. For those loaded at start-up, symbols are searched
    /// in the same order.
    ///
    /// # Safety
    /// No module may be unloaded while the results are in use.
    pub unsafe fn all() -> impl Iterator<Item = Self> + Clone {
        // SAFETY: the loader keeps the list valid for debuggers, and the caller keeps it from shrinking.
        unsafe { iter::successors(_r_debug.first.as_ref(), |map| map.next.as_ref()).map(|map| Self(*map)) }
    }

    /// # Safety
    /// The handle must be one that `dlopen` returned, and still open.
    pub unsafe fn from_handle(handle: *const core::ffi::c_void) -> Option<Self> {
        // SAFETY: glibc's handles are its link maps.
        unsafe { handle.cast::<LinkMap>().as_ref() }.map(|map| Self(*map))
    }

    pub fn is_agent(&self) -> bool {
        ptr::eq(self.0.dynamic, &raw const _DYNAMIC)
    }

    pub fn bias(&self) -> usize {
        self.0.bias
    }

    /// An address within the module.
    pub fn address(&self) -> usize {
        self.0.dynamic.addr()
    }

    /// The value of the dynamic section's entry with this tag.
    fn entry(&self, tag: u64) -> Option<usize> {
        if self.0.dynamic.is_null() {
            return None;
        }
        // SAFETY: a dynamic section ends with a tag of 0.
        let entries = (0..).map(|at| unsafe { *self.0.dynamic.add(at) });
        let [_, value] = entries.take_while(|&[found, _]| found != 0).find(|&[found, _]| found == tag)?;
        Some(value as usize)
    }

    /// The table that an entry points to. The loader adds the bias to such an entry only if the dynamic
    /// section is writable. A table lies near that section, so of the two possible addresses the nearer is
    /// right.
    fn table<T>(&self, tag: u64) -> Option<*const T> {
        let address = self.entry(tag)?;
        let candidates = [address, address.wrapping_add(self.0.bias)].into_iter();
        candidates
            .min_by_key(|candidate| candidate.abs_diff(self.address()))
            .map(ptr::with_exposed_provenance)
    }

    /// # Safety
    /// `index` must come from one of this module's tables.
    pub(super) unsafe fn symbol(&self, index: usize) -> Option<(*const Elf64_Sym, &'static CStr)> {
        // SAFETY: the caller promises that the index is in the symbol table, and a symbol's name is a
        // terminated string in the string table.
        unsafe {
            let symbol = self.table::<Elf64_Sym>(DT_SYMTAB)?.add(index);
            let name = self.table::<c_char>(DT_STRTAB)?.add((*symbol).st_name as usize);
            Some((symbol, CStr::from_ptr(name)))
        }
    }

    /// The module's own definition of `name`: in its default version, or if it has none, in another.
    /// `libc_malloc_debug.so` has only such versions, which are those that programs ask of libc.
    pub(super) fn definition(&self, name: &CStr) -> Option<*const Elf64_Sym> {
        let mut other_version = None;
        self.default_definition(name, &mut other_version).or(other_version)
    }

    /// Finds the default version of `name`. Any other version that it passes on the way is left in `other`.
    fn default_definition(
        &self,
        name: &CStr,
        other: &mut Option<*const Elf64_Sym>,
    ) -> Option<*const Elf64_Sym> {
        // SAFETY: every index comes from the module's hash table, which the loader walks the same way.
        unsafe {
            let mut defines = |index: usize| {
                let (symbol, its_name) = self.symbol(index)?;
                let hidden = self
                    .table::<u16>(DT_VERSYM)
                    .is_some_and(|versions| *versions.add(index) & VERSION_HIDDEN != 0);
                if its_name != name || (*symbol).st_shndx == SHN_UNDEF {
                    return None;
                }
                *other = Some(symbol);
                if hidden { None } else { Some(symbol) }
            };
            let Some(table) = self.table::<u32>(DT_GNU_HASH) else {
                // The second word of the older kind of hash table counts the symbols.
                let symbol_count = *self.table::<u32>(DT_HASH)?.add(1) as usize;
                return (0..symbol_count).find_map(defines);
            };
            // The table has a header of four words, a Bloom filter of 64-bit words, the buckets and the chains.
            let [bucket_count, first_hashed, bloom_words] = [0, 1, 2].map(|at| *table.add(at) as usize);
            let buckets = table.add(4 + bloom_words * 2);
            let chains = buckets.add(bucket_count);
            let hash = gnu_hash(name);
            let mut index = *buckets.add((hash as usize).checked_rem(bucket_count)?) as usize;
            while index != 0 {
                // A link is its symbol's hash, except that the lowest bit marks the end of the chain.
                let link = *chains.add(index - first_hashed);
                if link | 1 == hash | 1
                    && let Some(symbol) = defines(index)
                {
                    return Some(symbol);
                }
                index = if link & 1 == 0 { index + 1 } else { 0 };
            }
            None
        }
    }

    pub fn defines(&self, name: &CStr) -> bool {
        self.definition(name).is_some()
    }

    /// The symbols that the module refers to without defining them, with their indexes. A symbol may come
    /// twice.
    fn imported(&self) -> impl Iterator<Item = (usize, &'static Elf64_Sym)> {
        // SAFETY: the second word of the table is part of its header.
        let first_hashed =
            self.table::<u32>(DT_GNU_HASH).map_or(0, |table| unsafe { *table.add(1) } as usize);
        // Imports come before the first hashed symbol. If the table does not say where that is, as when the
        // module exports nothing, the relocations name them.
        let relocations = if first_hashed < 2 { Some(self.relocations()) } else { None };
        let symbol_index = |relocation: &Elf64_Rela| (relocation.r_info >> 32) as usize;
        let relocated = relocations.into_iter().flatten().map(symbol_index).filter(|&index| index != 0);
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB);
        // SAFETY: every index comes from the module's own tables.
        let symbol = move |index| Some((index, unsafe { &*symbols?.add(index) }));
        (1..first_hashed)
            .chain(relocated)
            .filter_map(symbol)
            .filter(|(_, symbol)| symbol.st_shndx == SHN_UNDEF)
    }

    /// The names of the symbols that the module refers to without defining them.
    pub fn imported_names(&self) -> impl Iterator<Item = &'static CStr> {
        let strings = self.table::<c_char>(DT_STRTAB);
        self.imported().filter_map(move |(_, symbol)| {
            // SAFETY: a symbol's name is a terminated string in the string table.
            Some(unsafe { CStr::from_ptr(strings?.add(symbol.st_name as usize)) })
        })
    }

    pub fn imports(&self, name: &CStr) -> bool {
        self.imported_names().any(|imported| imported == name)
    }

    /// Whether this is a *host*: a library with a job of its own that also exports an allocator. Such an
    /// allocator is patched, and not hooked.
    pub fn is_host(&self) -> bool {
        !self.0.is_executable() && !self.is_agent() && is_host_library(self.path(), |name| self.defines(name))
    }

    /// The indexes and names of the imports that the module can do without.
    pub(super) fn weak_imports(&self) -> impl Iterator<Item = (usize, &'static CStr)> {
        let weak = self.imported().filter(|(_, symbol)| symbol.st_info >> 4 == STB_WEAK);
        // SAFETY: the index comes from the module's tables.
        weak.filter_map(|(index, _)| Some((index, unsafe { self.symbol(index) }?.1)))
    }

    /// The module's path as it was given to the loader, or for the executable, to the kernel.
    pub fn path(&self) -> &'static [u8] {
        // SAFETY: the loader keeps a terminated name for every module, and the kernel one for the executable.
        unsafe {
            let executable =
                ptr::with_exposed_provenance::<c_char>(libc::getauxval(libc::AT_EXECFN) as usize);
            let path = if self.0.is_executable() && !executable.is_null() { executable } else { self.0.name };
            CStr::from_ptr(path).to_bytes()
        }
    }

    /// Whether this is a library whose file name, without the folder, begins with `prefix`.
    pub fn has_name(&self, prefix: &str) -> bool {
        let name = self.path().rsplit(|&byte| byte == b'/').next();
        !self.0.is_executable() && name.is_some_and(|name| name.starts_with(prefix.as_bytes()))
    }

    /// The address of the function or the variable that the module defines under this name.
    pub fn function(&self, name: &CStr) -> Option<usize> {
        // SAFETY: the symbol is in the module's table, and an indirect function's value is its resolver.
        unsafe {
            let symbol = *self.definition(name)?;
            let address = self.0.bias.wrapping_add(symbol.st_value as usize);
            if symbol.st_info & 0xf != STT_GNU_IFUNC {
                return Some(address);
            }
            let resolver = mem::transmute::<usize, extern "C" fn(u64) -> usize>(address);
            // Some architectures pass the resolver the processor's capabilities.
            Some(resolver(libc::getauxval(libc::AT_HWCAP)))
        }
    }

    pub(super) fn relocations(&self) -> impl Iterator<Item = &'static Elf64_Rela> {
        let table = |(start, bytes)| {
            // SAFETY: the dynamic section gives the table's place and length.
            Some(unsafe {
                slice::from_raw_parts(self.table(start)?, self.entry(bytes)? / size_of::<Elf64_Rela>())
            })
        };
        [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)].into_iter().filter_map(table).flatten()
    }
}

fn gnu_hash(name: &CStr) -> u32 {
    name.to_bytes().iter().fold(5381, |hash: u32, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()))
}
