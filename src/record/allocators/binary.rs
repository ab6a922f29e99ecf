//! What the search for allocators reads from an ELF file. The file is read, not mapped, since it may be
//! overwritten meanwhile.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use object::read::elf::{ElfFile64, ProgramHeader, SectionHeader, Sym};
use object::read::{ReadCache, ReadRef};
use object::{LittleEndian, Object, ObjectSection, elf};

use super::names::{self, Meaning};
use crate::cfi;

const ENDIAN: LittleEndian = LittleEndian;

/// A function that the file defines under a name that means something.
#[derive(Clone, Debug)]
pub struct Symbol {
    pub name: String,
    pub meaning: Meaning,
    pub code: Range<u64>,
    pub is_exported: bool,
    /// Its address is that of a function that picks the real one.
    pub is_indirect: bool,
}

/// Reads a file without using its offset, which other threads share.
pub struct Cursor<'a> {
    file: &'a File,
    position: u64,
}

impl Read for Cursor<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(buffer, self.position).inspect(|&length| self.position += length as u64)
    }
}

impl Seek for Cursor<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(position) => position,
            SeekFrom::End(offset) => self.file.metadata()?.len().saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

pub struct Binary<'a> {
    elf: ElfFile64<'a, LittleEndian, &'a ReadCache<Cursor<'a>>>,
}

impl<'a> Binary<'a> {
    pub fn cache(file: &File) -> ReadCache<Cursor<'_>> {
        ReadCache::new(Cursor { file, position: 0 })
    }

    pub fn parse(data: &'a ReadCache<Cursor<'a>>) -> Option<Self> {
        ElfFile64::parse(data).ok().map(|elf| Self { elf })
    }

    pub fn is_stripped(&self) -> bool {
        self.elf.elf_symbol_table().is_empty()
    }

    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let section = self.elf.section_by_name(name)?;
        Some((section.address(), section.data().ok()?))
    }

    pub fn has_section(&self, name: &str) -> bool {
        self.elf.section_by_name(name).is_some()
    }

    /// Whether rustc compiled some of it.
    pub fn is_rust(&self) -> bool {
        let (_, tools) = self.section(".comment").unwrap_or_default();
        tools.split(|&byte| byte == 0).any(|tool| tool.starts_with(b"rustc "))
    }

    /// The name and checksum of its separate debug file.
    pub fn debug_link(&self) -> Option<(&'a [u8], u32)> {
        self.elf.gnu_debuglink().ok()?
    }

    /// The strings of a symbol table. Reading them at once is far quicker than one by one.
    fn strings(&self, section: object::SectionIndex) -> &'a [u8] {
        let section = self.elf.elf_section_table().section(section).ok();
        section.and_then(|section| section.data(ENDIAN, self.elf.data()).ok()).unwrap_or_default()
    }

    /// The exported ones come first.
    pub fn symbols(&self) -> Vec<Symbol> {
        let mut found = Vec::new();
        for (table, is_exported) in
            [(self.elf.elf_dynamic_symbol_table(), true), (self.elf.elf_symbol_table(), false)]
        {
            let strings = self.strings(table.string_section());
            let is_function = |symbol: &&elf::Sym64<_>| {
                [elf::STT_FUNC, elf::STT_GNU_IFUNC].contains(&symbol.st_type())
                    && !symbol.is_undefined(ENDIAN)
            };
            found.extend(table.iter().filter(is_function).filter_map(|symbol| {
                let (meaning, name) = names::meaning_at(strings.get(symbol.st_name(ENDIAN) as usize..)?)?;
                let start = symbol.st_value(ENDIAN);
                Some(Symbol {
                    name: String::from_utf8_lossy(name).into_owned(),
                    meaning,
                    code: start..start.checked_add(symbol.st_size(ENDIAN))?,
                    is_exported,
                    is_indirect: symbol.st_type() == elf::STT_GNU_IFUNC,
                })
            }));
        }
        found
    }

    fn dynamic_name(&self, symbol: &elf::Sym64<LittleEndian>) -> Option<&'a str> {
        let strings = self.strings(self.elf.elf_dynamic_symbol_table().string_section());
        std::ffi::CStr::from_bytes_until_nul(strings.get(symbol.st_name(ENDIAN) as usize..)?)
            .ok()?
            .to_str()
            .ok()
    }

    pub fn imports(&self, name: &str) -> bool {
        let mut undefined =
            self.elf.elf_dynamic_symbol_table().iter().filter(|symbol| symbol.is_undefined(ENDIAN));
        undefined.any(|symbol| self.dynamic_name(symbol) == Some(name))
    }

    /// Each word that the loader fills with a symbol's address, and that symbol's name.
    pub fn slots(&self) -> impl Iterator<Item = (u64, &'a str)> {
        let symbols = self.elf.elf_dynamic_symbol_table();
        let sections =
            self.elf.elf_section_table().iter().filter(|section| section.link(ENDIAN) == symbols.section());
        let relocations =
            sections.filter_map(|section| section.rela(ENDIAN, self.elf.data()).ok()?).flat_map(|it| it.0);
        relocations.filter_map(|relocation| {
            let symbol = symbols.symbols().get(relocation.r_sym(ENDIAN, false) as usize)?;
            Some((
                relocation.r_offset.get(ENDIAN),
                self.dynamic_name(symbol).filter(|name| !name.is_empty())?,
            ))
        })
    }

    /// At most `length` of the bytes that are loaded at `address`.
    pub fn bytes(&self, address: u64, length: u64) -> Option<&'a [u8]> {
        let mut loads = self.elf.elf_program_headers().iter().filter(|it| it.p_type(ENDIAN) == elf::PT_LOAD);
        loads.find_map(|segment| {
            let offset = address.checked_sub(segment.p_vaddr(ENDIAN))?;
            let left = segment.p_filesz(ENDIAN).checked_sub(offset).filter(|&left| left > 0)?;
            self.elf
                .data()
                .read_bytes_at(segment.p_offset(ENDIAN).checked_add(offset)?, length.min(left))
                .ok()
        })
    }

    pub fn unwind_tables(&self) -> UnwindTables<'a> {
        UnwindTables([".eh_frame_hdr", ".eh_frame"].map(|name| self.section(name).unwrap_or_default()))
    }
}

/// They tell where functions begin and end, with or without symbols.
pub struct UnwindTables<'a>([(u64, &'a [u8]); 2]);

impl UnwindTables<'_> {
    pub fn function_around(&self, address: u64) -> Option<Range<u64>> {
        let bytes_from = |start| self.0.iter().find(|section| section.0 == start).map(|section| section.1);
        cfi::describe(self.0[0].0, bytes_from, address, |frame| Some(frame.function..frame.function_end))
    }
}
