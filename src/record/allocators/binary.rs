//! What the search for allocators reads from an ELF file. The file is read, not mapped, since it may be
//! overwritten meanwhile.

use std::ffi::CStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use gimli::{BaseAddresses, CieOrFde, EhFrame, UnwindSection};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};
use object::read::{ReadCache, ReadRef};
use object::{LittleEndian, elf};
use rustc_hash::FxHashMap;

use super::names::{self, NameMeaning};
use crate::arch::native::dwarf::ABI;
use crate::cfi;

const ENDIAN: LittleEndian = LittleEndian;
/// A large section is read in pieces of this size, since reusing a small buffer is far cheaper than filling a
/// large one.
const PIECE_BYTES: usize = 256 << 10;

/// A function that the file defines, and whose name is one of those in `names`.
#[derive(Clone, Debug)]
pub struct KnownSymbol {
    pub name: String,
    pub meaning: NameMeaning,
    pub code: Range<u64>,
    pub is_exported: bool,
    /// The symbol is an IFUNC: its address is that of a function that picks the real one.
    pub is_indirect: bool,
}

/// Reads a file without using its offset, which other threads share.
struct PositionedReader<'a> {
    file: &'a File,
    position: u64,
}

impl Read for PositionedReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read_at(buffer, self.position)?;
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for PositionedReader<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.file.metadata()?.len().saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

type ElfHeader = elf::FileHeader64<LittleEndian>;
type CachedFile<'a> = &'a ReadCache<PositionedReader<'a>>;

/// A module's ELF file. The headers and the dynamic symbols are read at once, and the rest on demand.
pub struct SearchedBinary<'a> {
    file: &'a File,
    data: CachedFile<'a>,
    segments: &'a [elf::ProgramHeader64<LittleEndian>],
    sections: SectionTable<'a, ElfHeader, CachedFile<'a>>,
    dynamic: SymbolTable<'a, ElfHeader, CachedFile<'a>>,
}

impl<'a> SearchedBinary<'a> {
    /// Calls `read`, if the file is a 64-bit ELF file.
    pub fn with<T>(file: &File, read: impl FnOnce(&SearchedBinary) -> Option<T>) -> Option<T> {
        let data = ReadCache::new(PositionedReader { file, position: 0 });
        let binary = SearchedBinary::parse(file, &data)?;
        read(&binary)
    }

    fn parse(file: &'a File, data: CachedFile<'a>) -> Option<Self> {
        let header = ElfHeader::parse(data).ok()?;
        let segments = header.program_headers(ENDIAN, data).ok()?;
        let sections = header.sections(ENDIAN, data).ok()?;
        let dynamic = sections.symbols(ENDIAN, data, elf::SHT_DYNSYM).ok()?;
        Some(Self { file, data, segments, sections, dynamic })
    }

    /// The size of the full symbol table together with its names, or `None` if the file is stripped.
    pub fn symbol_table_bytes(&self) -> Option<u64> {
        let table = self.sections.iter().find(|section| section.sh_type(ENDIAN) == elf::SHT_SYMTAB)?;
        let names = self.sections.section(table.link(ENDIAN)).ok()?;
        Some(table.sh_size(ENDIAN).saturating_add(names.sh_size(ENDIAN)))
    }

    pub fn is_stripped(&self) -> bool {
        self.symbol_table_bytes().is_none()
    }

    /// Returns a section's address and its contents.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let (_, section) = self.sections.section_by_name(ENDIAN, name.as_bytes())?;
        Some((section.sh_addr(ENDIAN), section.data(ENDIAN, self.data).ok()?))
    }

    /// Passes a section to `read` in pieces, each with its address. Neighbouring pieces share `overlap` bytes, so
    /// that nothing of that length is missed at a boundary.
    pub fn read_in_pieces(&self, name: &str, overlap: usize, mut read: impl FnMut(u64, &[u8])) -> Option<()> {
        let (_, section) = self.sections.section_by_name(ENDIAN, name.as_bytes())?;
        let (start, length) = section.file_range(ENDIAN)?;
        let mut buffer = vec![0; PIECE_BYTES];
        for offset in (0..length).step_by(buffer.len() - overlap) {
            let bytes = buffer.len().min((length - offset) as usize);
            self.file.read_exact_at(&mut buffer[..bytes], start.checked_add(offset)?).ok()?;
            read(section.sh_addr(ENDIAN).checked_add(offset)?, &buffer[..bytes]);
        }
        Some(())
    }

    /// Whether rustc compiled some of the module.
    pub fn is_rust(&self) -> bool {
        let (_, tools) = self.section(".comment").unwrap_or_default();
        tools.split(|&byte| byte == 0).any(|tool| tool.starts_with(b"rustc "))
    }

    /// The name and checksum of its separate debug file.
    pub fn debug_link(&self) -> Option<(&'a [u8], u32)> {
        let (_, link) = self.section(".gnu_debuglink")?;
        let name = CStr::from_bytes_until_nul(link).ok()?;
        let checksum = u32::from_le_bytes(*link.last_chunk()?);
        Some((name.to_bytes(), checksum))
    }

    /// The names of a symbol table. Reading them at once is far quicker than one by one.
    fn strings(&self, table: &SymbolTable<'a, ElfHeader, CachedFile<'a>>) -> &'a [u8] {
        let section = self.sections.section(table.string_section()).ok();
        section.and_then(|section| section.data(ENDIAN, self.data).ok()).unwrap_or_default()
    }

    pub fn exported_symbols(&self) -> Vec<KnownSymbol> {
        self.symbols_of(&self.dynamic, true)
    }

    /// Lists the exported symbols, and then those of the full table, which has the exported ones again.
    pub fn symbols(&self) -> Vec<KnownSymbol> {
        let all = self.sections.symbols(ENDIAN, self.data, elf::SHT_SYMTAB).unwrap_or_default();
        [self.exported_symbols(), self.symbols_of(&all, false)].concat()
    }

    fn symbols_of(
        &self,
        table: &SymbolTable<'a, ElfHeader, CachedFile<'a>>,
        is_exported: bool,
    ) -> Vec<KnownSymbol> {
        let strings = self.strings(table);
        let is_function = |symbol: &&elf::Sym64<_>| {
            [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type()) && !symbol.is_undefined(ENDIAN)
        };
        let meaningful = table.iter().filter(is_function).filter_map(|symbol| {
            let (meaning, name) = names::meaning_at(strings.get(symbol.st_name(ENDIAN) as usize..)?)?;
            // A local function is not an entry, although an allocator's inner functions are named like its entries.
            if matches!(meaning, NameMeaning::UnknownEntry(_)) && symbol.is_local() {
                return None;
            }
            let start = symbol.st_value(ENDIAN);
            Some(KnownSymbol {
                name: String::from_utf8_lossy(name).into_owned(),
                meaning,
                code: start..start.checked_add(symbol.st_size(ENDIAN))?,
                is_exported,
                is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
            })
        });
        meaningful.collect()
    }

    /// The name of the function that begins at an address, whatever it means.
    pub fn name_at(&self, address: u64) -> Option<&'a str> {
        let all = self.sections.symbols(ENDIAN, self.data, elf::SHT_SYMTAB).unwrap_or_default();
        [&all, &self.dynamic].into_iter().find_map(|table| {
            let symbol = table
                .iter()
                .find(|symbol| symbol.st_type() == elf::STT_FUNC && symbol.st_value(ENDIAN) == address)?;
            name_of(symbol, self.strings(table))
        })
    }

    /// Maps the name of each exported function that looks like part of an allocator to its address. A library calls
    /// its own exported functions as it calls imports, unless it was linked with `-Bsymbolic`.
    pub fn exported_inner_functions(&self) -> FxHashMap<&'a str, u64> {
        let strings = self.strings(&self.dynamic);
        let mut functions = FxHashMap::default();
        for symbol in self.dynamic.iter() {
            if symbol.st_type() != elf::STT_FUNC || symbol.is_undefined(ENDIAN) {
                continue;
            }
            let name_onwards = strings.get(symbol.st_name(ENDIAN) as usize..);
            let is_mangled = name_onwards.is_none_or(|name| name.starts_with(b"_Z"));
            if !is_mangled
                && let Some(name) = name_of(symbol, strings)
                && names::is_allocators_own(name)
            {
                functions.insert(name, symbol.st_value(ENDIAN));
            }
        }
        functions
    }

    pub fn imports(&self, name: &str) -> bool {
        let strings = self.strings(&self.dynamic);
        let mut undefined = self.dynamic.iter().filter(|symbol| symbol.is_undefined(ENDIAN));
        undefined.any(|symbol| name_of(symbol, strings) == Some(name))
    }

    /// Each word through which code reaches a symbol that the loader binds, and that symbol's name.
    pub fn slots(&self) -> impl Iterator<Item = (u64, &'a str)> {
        let strings = self.strings(&self.dynamic);
        let sections = self.sections.iter().filter(|section| section.link(ENDIAN) == self.dynamic.section());
        let relocations = sections
            .filter_map(|section| section.rela(ENDIAN, self.data).ok()?)
            .flat_map(|(entries, _)| entries);
        relocations.filter(|relocation| relocation.r_sym(ENDIAN, false) != 0).filter_map(move |relocation| {
            let symbol = self.dynamic.symbols().get(relocation.r_sym(ENDIAN, false) as usize)?;
            Some((relocation.r_offset.get(ENDIAN), name_of(symbol, strings)?))
        })
    }

    /// At most `length` of the bytes that are loaded at `address`.
    pub fn bytes(&self, address: u64, length: u64) -> Option<&'a [u8]> {
        let (offset, left) = self.place_in_file(address)?;
        self.data.read_bytes_at(offset, length.min(left)).ok()
    }

    /// Like [`Self::bytes`], but the bytes are not cached. Use it for those that are needed only once.
    pub fn read(&self, range: Range<u64>) -> Option<Vec<u8>> {
        let (offset, left) = self.place_in_file(range.start)?;
        let in_file = self.data.len().ok()?.checked_sub(offset)?;
        let mut bytes = vec![0; (range.end - range.start).min(left).min(in_file) as usize];
        self.file.read_exact_at(&mut bytes, offset).ok()?;
        Some(bytes)
    }

    /// The offset of the byte that is loaded at `address`, and how many bytes its segment has from there on.
    fn place_in_file(&self, address: u64) -> Option<(u64, u64)> {
        self.segments.iter().filter(|segment| segment.p_type(ENDIAN) == elf::PT_LOAD).find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(ENDIAN))?;
            let left = segment.p_filesz(ENDIAN).checked_sub(offset).filter(|&left| left > 0)?;
            Some((segment.p_offset(ENDIAN).checked_add(offset)?, left))
        })
    }

    pub fn unwind_tables(&self) -> UnwindTables<'a> {
        UnwindTables {
            index: self.section(".eh_frame_hdr").unwrap_or_default(),
            frames: self.section(".eh_frame").unwrap_or_default(),
        }
    }
}

fn name_of<'a>(symbol: &elf::Sym64<LittleEndian>, strings: &'a [u8]) -> Option<&'a str> {
    CStr::from_bytes_until_nul(strings.get(symbol.st_name(ENDIAN) as usize..)?).ok()?.to_str().ok()
}

/// A module's unwind tables, which tell where functions begin and end even if there are no symbols.
pub struct UnwindTables<'a> {
    /// The address and the contents of `.eh_frame_hdr`.
    index: (u64, &'a [u8]),
    /// The address and the contents of `.eh_frame`.
    frames: (u64, &'a [u8]),
}

impl UnwindTables<'_> {
    /// Every function that the tables describe.
    pub fn functions(&self) -> impl Iterator<Item = Range<u64>> {
        let (address, bytes) = self.frames;
        let section = EhFrame::new(bytes, gimli::LittleEndian);
        let bases = BaseAddresses::default().set_eh_frame(address);
        let mut entries = section.entries(&bases);
        let mut functions = Vec::new();
        while let Ok(Some(entry)) = entries.next() {
            if let CieOrFde::Fde(partial) = entry
                && let Ok(description) = partial.parse(EhFrame::cie_from_offset)
            {
                functions.push(description.initial_address()..description.end_address());
            }
        }
        functions.into_iter().filter(|code| !code.is_empty())
    }

    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let (index_address, _) = self.index;
        let bytes_from = |start| {
            let (_, bytes) = [self.index, self.frames].into_iter().find(|&(address, _)| address == start)?;
            Some(bytes)
        };
        cfi::describe(&ABI, index_address, bytes_from, address, |frame| {
            Some(frame.function..frame.function_end)
        })
    }
}
