//! Another process's modules, read from their files when they are first needed.

#![allow(unsafe_code)]

use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;
use std::{io, iter};

use memmap2::{Mmap, MmapMut};
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{ElfFile64, ElfSymbol64, FileHeader, ProgramHeader};
use object::{LittleEndian, Object, ObjectSymbol};

use super::Tid;
use super::maps::{self, Mapping};
use super::memory::ProcessMemory;
use super::status::page_bytes;
use crate::arch::native::dwarf::ABI;
use crate::cfi::{self, Description};
use crate::module_kind::ModuleKind;

/// An executable, a shared library or the vDSO.
pub struct Library {
    tid: Tid,
    first_mapping: Mapping,
    /// The addresses from the start of its first mapping to the end of the last mapping of its file.
    range: Range<u64>,
    /// The contents of its file, or `None` if that is out of reach.
    bytes: OnceLock<Option<Mmap>>,
}

impl Library {
    pub fn path(&self) -> &Path {
        &self.first_mapping.name
    }

    /// Whether its file's name, without the folder, begins with `prefix`.
    pub fn file_name_starts_with(&self, prefix: &str) -> bool {
        self.first_mapping.file_name_starts_with(prefix)
    }

    pub fn kind(&self) -> ModuleKind {
        self.first_mapping.kind()
    }

    /// Whether it is libc, or one of the libraries such as libdl that glibc 2.34 merged into libc.
    pub fn is_libc(&self) -> bool {
        matches!(self.kind(), ModuleKind::Libc | ModuleKind::LibcCompanion)
    }

    pub fn is_loader(&self) -> bool {
        self.kind() == ModuleKind::Loader
    }

    /// Returns the address in the process of a function or a variable that the module exports.
    pub fn function(&self, name: &str) -> Option<u64> {
        let elf = ElfFile64::<LittleEndian>::parse(self.bytes()?).ok()?;
        let is_wanted = |symbol: &ElfSymbol64<LittleEndian>| {
            symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes())
        };
        let symbol = elf.dynamic_symbols().find(is_wanted)?;
        Some(symbol.address().wrapping_add(self.bias()?))
    }

    /// Passes what the unwind tables say about the instruction at `pc` to `read`.
    pub fn describe<T>(&self, pc: u64, read: impl FnOnce(Description) -> Option<T>) -> Option<T> {
        let bytes = self.bytes()?;
        let bias = self.bias()?;
        let header = self.segments(elf::PT_GNU_EH_FRAME).next()?.p_vaddr(LittleEndian).wrapping_add(bias);
        let bytes_from = |address: u64| {
            self.segments(elf::PT_LOAD).find_map(|segment| {
                let offset = address.wrapping_sub(bias).checked_sub(segment.p_vaddr(LittleEndian))?;
                let contents = segment.data(LittleEndian, bytes).ok()?;
                contents.get(offset as usize..).filter(|rest| !rest.is_empty())
            })
        };
        cfi::describe(&ABI, header, bytes_from, pc, read)
    }

    /// Returns the addresses between the end of the module's code and the end of that page. They are
    /// executable, and nothing uses them.
    pub fn unused_end_of_code(&self) -> Option<Range<u64>> {
        let code = self.last_code_segment()?;
        let code_start = code.p_vaddr(LittleEndian).wrapping_add(self.bias()?);
        let code_end = code_start.wrapping_add(code.p_memsz(LittleEndian));
        Some(code_end..code_end.checked_next_multiple_of(page_bytes())?)
    }

    /// Returns the bytes that the file puts into a part of [`Self::unused_end_of_code`].
    pub fn bytes_after_code(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let code = self.last_code_segment()?;
        let code_start = code.p_vaddr(LittleEndian).wrapping_add(self.bias()?);
        let offset = range.start.checked_sub(code_start)?.checked_add(code.p_offset(LittleEndian))?;
        let in_file = self.bytes()?.get(offset as usize..).unwrap_or_default();
        // A page that reaches past the file's end is filled with zeros.
        Some(in_file.iter().copied().chain(iter::repeat(0)).take(range.count()).collect())
    }

    fn last_code_segment(&self) -> Option<&ProgramHeader64<LittleEndian>> {
        let is_code = |segment: &&ProgramHeader64<_>| segment.p_flags(LittleEndian).contains(elf::PF_X);
        self.segments(elf::PT_LOAD).filter(is_code).last()
    }

    /// The difference between an address in the process and the same address in the file.
    fn bias(&self) -> Option<u64> {
        let lowest = self.segments(elf::PT_LOAD).next()?.p_vaddr(LittleEndian);
        let lowest_page = lowest - lowest % page_bytes();
        Some(self.range.start.wrapping_sub(lowest_page))
    }

    fn segments(&self, kind: elf::ProgramType) -> impl Iterator<Item = &ProgramHeader64<LittleEndian>> {
        let headers = self.bytes().and_then(|bytes| {
            FileHeader64::<LittleEndian>::parse(bytes).ok()?.program_headers(LittleEndian, bytes).ok()
        });
        headers.into_iter().flatten().filter(move |header| header.p_type(LittleEndian) == kind)
    }

    fn bytes(&self) -> Option<&[u8]> {
        let has_file = self.first_mapping.inode != 0;
        let load = || if has_file { self.map_file() } else { self.copy_from_process() };
        self.bytes.get_or_init(load).as_deref()
    }

    fn map_file(&self) -> Option<Mmap> {
        // Calling an address from another build of the file would wreck the process.
        let file = self.first_mapping.open_same_build(self.tid)?;
        // SAFETY: the file must not change while it is mapped. The process runs its code from the same file,
        // and would not survive a change either.
        unsafe { Mmap::map(&file) }.ok()
    }

    /// The vDSO has no file, but the whole of its ELF image is mapped in the process.
    fn copy_from_process(&self) -> Option<Mmap> {
        let mut bytes = MmapMut::map_anon((self.range.end - self.range.start) as usize).ok()?;
        ProcessMemory::open(self.tid).ok()?.read(self.range.start, &mut bytes).ok()?;
        bytes.make_read_only().ok()
    }
}

/// The modules that a process had at one moment, in order of address.
pub struct Libraries {
    tid: Tid,
    all: Vec<Library>,
}

impl Libraries {
    /// Lists the modules through `thread`, which may be any thread of the process that has not ended.
    pub fn of(thread: impl Into<Tid>) -> io::Result<Self> {
        let tid = thread.into();
        Ok(Self::among(tid, &maps::read(tid)?))
    }

    /// Lists the modules among mappings that have been read already.
    pub fn among(thread: impl Into<Tid>, mappings: &[Mapping]) -> Self {
        let tid = thread.into();
        let vdso = mappings.chunks(1).filter(|parts| parts[0].name_starts_with("[vdso]"));
        let library = |parts: &[Mapping]| {
            let range = parts[0].range.start..parts[parts.len() - 1].range.end;
            Library { tid, first_mapping: parts[0].clone(), range, bytes: OnceLock::new() }
        };
        let mut all: Vec<_> = maps::module_parts(mappings).chain(vdso).map(library).collect();
        all.sort_by_key(|library| library.range.start);
        Self { tid, all }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Library> {
        self.all.iter()
    }

    pub fn at(&self, address: u64) -> Option<&Library> {
        let after = self.all.partition_point(|library| library.range.start <= address);
        self.all[..after].last().filter(|library| library.range.contains(&address))
    }

    pub fn executable(&self) -> Option<&Library> {
        let path = maps::executable(self.tid);
        self.iter().find(|library| library.path() == path)
    }

    /// The library that memrec has injected.
    pub fn agent(&self) -> Option<&Library> {
        self.iter().find(|library| library.kind() == ModuleKind::Agent)
    }

    /// The modules that are never unloaded.
    pub fn permanent(&self) -> impl Iterator<Item = &Library> {
        self.iter().filter(|library| library.kind().is_glibc()).chain(self.executable())
    }

    pub fn libc_function(&self, name: &str) -> Option<u64> {
        self.iter().filter(|library| library.is_libc()).find_map(|library| library.function(name))
    }
}
