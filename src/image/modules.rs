//! The executable and the libraries of an image.
//!
//! Where a module lies and which build it is are read from its first page, which even a core file has. Its
//! file is needed only for symbols and unwind tables.

#![allow(unsafe_code)]

use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use object::elf::{self, FileHeader64, ProgramHeader64};
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader};
use object::{LittleEndian as LE, Object, ObjectSymbol};

use super::region::{self, Backing, Region};
use super::{Memory, read_up_to};
use crate::address::{Address, AddressRange};
use crate::cfi::{self, Abi, Description};
use crate::module_kind::ModuleKind;

/// A module's headers and notes lie within its first page.
pub(super) const HEAD_BYTES: u64 = 4096;
/// The vDSO is smaller than this.
const MAX_VDSO_BYTES: u64 = 1 << 20;
/// A module's second mapping is among this many regions after its first.
const MAX_REGIONS_TO_SECOND_MAPPING: usize = 4;

/// Opens the file of the module that begins with a region, and that has this build id.
pub type FileFinder = Arc<dyn Fn(&Region, Option<&[u8]>) -> Option<File> + Send + Sync>;

enum FileBytes {
    Mapped(Mmap),
    /// The vDSO has no file, but is in memory whole.
    Copied(Vec<u8>),
}

pub struct Module {
    /// All the addresses that the module takes up, including its zeroed variables.
    pub range: Range<Address>,
    /// What the loader has added to the addresses in its file.
    pub bias: u64,
    pub build_id: Option<Vec<u8>>,
    pub kind: ModuleKind,
    /// The region with which the module begins.
    first: Region,
    segments: Vec<ProgramHeader64<LE>>,
    find_file: FileFinder,
    contents: OnceLock<Option<FileBytes>>,
}

impl Module {
    pub fn path(&self) -> &Path {
        &self.first.name
    }

    pub fn is_agent(&self) -> bool {
        self.kind == ModuleKind::Agent
    }

    pub fn is_vdso(&self) -> bool {
        self.first.backing == Backing::Kernel
    }

    /// The addresses of its `.data` and `.bss`, and of the tables before them that the loader has filled in.
    pub fn variables(&self) -> Range<Address> {
        let writable = self.loads().filter(|load| load.p_flags(LE).contains(elf::PF_W));
        let ranges = writable.map(|load| self.range_of(load));
        ranges.reduce(|all, next| all.start..next.end).unwrap_or_default()
    }

    /// The size of its thread-locals, if it has any.
    pub fn thread_local_bytes(&self) -> Option<u64> {
        let bytes = self.segment(elf::PT_TLS)?.p_memsz(LE);
        (bytes > 0).then_some(bytes)
    }

    /// Opens the module's file. Returns `None` unless the file is the very build that was loaded.
    pub fn open(&self) -> Option<File> {
        (self.find_file)(&self.first, self.build_id.as_deref())
    }

    /// Returns the bytes of the module's file, which is mapped on first use.
    pub fn file(&self) -> Option<&[u8]> {
        let map = || {
            let file = self.open()?;
            // SAFETY: the mapping is sound as long as nobody writes to the file. A binary that is running, or that
            // is kept for a core file, is replaced by a new file and not rewritten in place.
            let mapped = unsafe { Mmap::map(&file) };
            mapped.ok().map(FileBytes::Mapped)
        };
        match self.contents.get_or_init(map).as_ref()? {
            FileBytes::Mapped(bytes) => Some(bytes),
            FileBytes::Copied(bytes) => Some(bytes),
        }
    }

    /// Returns the file's bytes from an address up to the end of that address's segment.
    pub fn file_bytes_from(&self, address: Address) -> Option<&[u8]> {
        let file = self.file()?;
        self.loads().find_map(|load| {
            let offset = usize::try_from(address - self.range_of(load).start).ok()?;
            load.data(LE, file).ok()?.get(offset..).filter(|rest| !rest.is_empty())
        })
    }

    /// Finds the address of a symbol that the module exports.
    pub fn export(&self, name: &str) -> Option<Address> {
        self.address_among(self.elf()?.dynamic_symbols(), name)
    }

    /// Finds the address of any symbol. In a stripped module, only the exported ones can be found.
    pub fn symbol(&self, name: &str) -> Option<Address> {
        self.export(name).or_else(|| self.address_among(self.elf()?.symbols(), name))
    }

    /// Whether the module imports a symbol of this name. Returns `None` if its file cannot be opened.
    pub fn imports(&self, name: &str) -> Option<bool> {
        let elf = self.elf()?;
        let mut undefined = elf.dynamic_symbols().filter(|symbol| symbol.is_undefined());
        Some(undefined.any(|symbol| symbol.name_bytes() == Ok(name.as_bytes())))
    }

    /// Passes what the unwind tables say of the instruction at `pc` to `read`.
    pub(super) fn describe<T>(
        &self,
        abi: &'static Abi,
        pc: Address,
        read: impl FnOnce(Description) -> Option<T>,
    ) -> Option<T> {
        let header = self.range_of(self.segment(elf::PT_GNU_EH_FRAME)?).start;
        cfi::describe(abi, header.0, |address| self.file_bytes_from(Address(address)), pc.0, read)
    }

    fn elf(&self) -> Option<ElfFile64<'_, LE>> {
        ElfFile64::parse(self.file()?).ok()
    }

    fn address_among<'a>(
        &self,
        mut symbols: impl Iterator<Item = impl ObjectSymbol<'a>>,
        name: &str,
    ) -> Option<Address> {
        let symbol =
            symbols.find(|symbol| symbol.is_definition() && symbol.name_bytes() == Ok(name.as_bytes()))?;
        Some(Address(symbol.address()) + self.bias)
    }

    fn loads(&self) -> impl Iterator<Item = &ProgramHeader64<LE>> {
        self.segments.iter().filter(|segment| segment.p_type(LE) == elf::PT_LOAD)
    }

    fn segment(&self, kind: elf::ProgramType) -> Option<&ProgramHeader64<LE>> {
        self.segments.iter().find(|segment| segment.p_type(LE) == kind)
    }

    fn range_of(&self, segment: &ProgramHeader64<LE>) -> Range<Address> {
        (Address(segment.p_vaddr(LE)) + self.bias).span(segment.p_memsz(LE))
    }

    /// Reads the headers of the module that begins with a region. Returns `None` if no module begins there.
    fn read(memory: &dyn Memory, first: &Region, page_bytes: u64, find_file: &FileFinder) -> Option<Self> {
        let is_vdso = first.backing == Backing::Kernel;
        let wanted_bytes = if is_vdso { MAX_VDSO_BYTES } else { HEAD_BYTES };
        let mut head = vec![0; first.range.bytes().min(wanted_bytes) as usize];
        let length = read_up_to(memory, first.range.start, &mut head);
        head.truncate(length);
        let mut module = Self {
            range: first.range.clone(),
            bias: 0,
            build_id: build_id(&head),
            kind: ModuleKind::of(&first.name),
            first: first.clone(),
            segments: program_headers(&head)?.to_vec(),
            find_file: find_file.clone(),
            contents: OnceLock::new(),
        };
        let lowest = Address(module.loads().next()?.p_vaddr(LE)).align_down(page_bytes);
        module.bias = first.range.start - lowest;
        module.range.end = module.range_of(module.loads().last()?).end.align_up(page_bytes);
        if is_vdso {
            module.contents = OnceLock::from(Some(FileBytes::Copied(head)));
        }
        if module.range.is_empty() { None } else { Some(module) }
    }

    /// Whether the last segment is where the loader would put it. That tells a loaded module from a file that the
    /// program has mapped merely to read it.
    fn is_loaded(&self, regions: &[Region]) -> bool {
        let Some(last) = self.loads().filter(|load| load.p_filesz(LE) > 0).last() else { return false };
        let address = self.range_of(last).start;
        region::find(regions, address).is_some_and(|region| {
            region.name == self.first.name
                && region.file_offset.wrapping_add(address - region.range.start) == last.p_offset(LE)
        })
    }
}

fn program_headers(head: &[u8]) -> Option<&[ProgramHeader64<LE>]> {
    FileHeader64::<LE>::parse(head).ok()?.program_headers(LE, head).ok()
}

/// The build id in the first bytes of an ELF file.
pub(super) fn build_id(head: &[u8]) -> Option<Vec<u8>> {
    let segments = program_headers(head)?.iter();
    let notes = segments.filter_map(|segment| segment.notes(LE, head).ok()?);
    let mut notes = notes.flat_map(|notes| notes.map_while(Result::ok));
    let note =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID)?;
    Some(note.desc().to_vec())
}

/// An image's modules, in order of address.
#[derive(Default)]
pub struct Modules {
    all: Vec<Module>,
    executable: PathBuf,
}

impl Modules {
    pub(super) fn find(
        memory: &dyn Memory,
        regions: &[Region],
        page_bytes: u64,
        executable: PathBuf,
        find_file: FileFinder,
    ) -> Self {
        let mut all = Vec::<Module>::new();
        for (index, region) in regions.iter().enumerate() {
            // A small file has several segments in its first page, so an offset of 0 need not begin a module.
            let is_new = all.last().is_none_or(|last| last.range.end <= region.range.start);
            // Reading a file of data would map a page of it in, so a lone mapping is left alone.
            let mut following = regions[index + 1..].iter().take(MAX_REGIONS_TO_SECOND_MAPPING);
            let has_more = following.any(|next| next.name == region.name);
            let may_begin_file =
                region.backing == Backing::PrivateFile && region.file_offset == 0 && has_more;
            if is_new && (may_begin_file || region.name == Path::new("[vdso]")) {
                let module = Module::read(memory, region, page_bytes, &find_file);
                all.extend(module.filter(|module| module.is_vdso() || module.is_loaded(regions)));
            }
        }
        Self { all, executable }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Module> {
        self.all.iter()
    }

    pub fn at(&self, address: Address) -> Option<&Module> {
        let after = self.all.partition_point(|module| module.range.start <= address);
        self.all[..after].last().filter(|module| module.range.contains(&address))
    }

    pub fn executable(&self) -> Option<&Module> {
        self.iter().find(|module| module.path() == self.executable)
    }

    /// The executable, if the program is linked statically and so has its libc inside.
    pub fn static_executable(&self) -> Option<&Module> {
        let executable = self.executable()?;
        let is_static = executable.segment(elf::PT_INTERP).is_none() && executable.kind != ModuleKind::Loader;
        is_static.then_some(executable)
    }

    /// Returns the modules that have glibc's malloc. A process that uses `dlmopen` has several.
    pub fn libcs(&self) -> Vec<&Module> {
        match self.static_executable() {
            Some(executable) => vec![executable],
            None => self.iter().filter(|module| module.kind == ModuleKind::Libc).collect(),
        }
    }
}
