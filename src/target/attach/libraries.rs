//! Another process's modules, read from their files.

#![allow(unsafe_code)]

use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use memmap2::Mmap;
use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSegment, ObjectSymbol};

use crate::target::maps::{self, Mapping};
use crate::wire::LIBRARY_PREFIX;

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Libc,
    /// The loader, an allocator or the agent, any of which may be in the middle of what loading needs.
    Delicate,
    Other,
}

pub struct Library {
    pub range: Range<u64>,
    pub bias: u64,
    pub role: Role,
    path: PathBuf,
    bytes: Mmap,
}

impl Library {
    fn open(pid: u32, first: &Mapping) -> Option<Self> {
        let file = first.open(pid).ok()?;
        // Calling an address from another build of the file would wreck the process.
        if std::os::unix::fs::MetadataExt::ino(&file.metadata().ok()?) != first.inode {
            return None;
        }
        // SAFETY: the process has the same file mapped, and would not survive a change to it either.
        let bytes = unsafe { Mmap::map(&file) }.ok()?;
        let elf = Elf::parse(&bytes).ok()?;
        let extent = elf
            .segments()
            .map(|it| it.address() & !4095..it.address() + it.size())
            .reduce(|all, next| all.start..next.end)?;
        let bias = first.range.start.wrapping_sub(extent.start);
        let role = if ["libc.so", "libc-", "libpthread", "libdl"].iter().any(|name| first.is_file(name)) {
            Role::Libc
        } else if ["ld-", LIBRARY_PREFIX].iter().any(|name| first.is_file(name))
            || first.is_file("lib") && defined(&elf, "malloc").is_some()
        {
            Role::Delicate
        } else {
            Role::Other
        };
        Some(Self {
            range: first.range.start..extent.end.wrapping_add(bias),
            bias,
            role,
            path: first.name.clone(),
            bytes,
        })
    }

    pub fn elf(&self) -> Option<Elf<'_>> {
        Elf::parse(&self.bytes).ok()
    }

    pub fn function(&self, name: &str) -> Option<u64> {
        defined(&self.elf()?, name).map(|address| address.wrapping_add(self.bias))
    }
}

fn defined(elf: &Elf, name: &str) -> Option<u64> {
    elf.dynamic_symbols()
        .find(|symbol| symbol.is_definition() && symbol.name() == Ok(name))
        .map(|symbol| symbol.address())
}

pub struct Libraries(Vec<Library>);

impl Libraries {
    pub fn of(pid: u32) -> Result<Self> {
        let mappings =
            maps::read(pid).with_context(|| format!("cannot read the mappings of process {pid}"))?;
        let has_libc =
            mappings.iter().any(|mapping| mapping.is_file("libc.so.6") || mapping.is_file("libc-2."));
        ensure!(
            has_libc,
            "process {pid} is statically linked, or not to glibc, so no library can be loaded \
             into it; link it dynamically"
        );
        Ok(Self(maps::modules(&mappings).filter_map(|first| Library::open(pid, first)).collect()))
    }

    pub fn mapped(pid: u32, path: &Path) -> Result<Option<Library>> {
        Ok(maps::modules(&maps::read(pid)?)
            .find(|first| first.name == path)
            .and_then(|first| Library::open(pid, first)))
    }

    pub fn has_other_agent(&self, ours: &Path) -> bool {
        self.0
            .iter()
            .any(|it| it.role == Role::Delicate && it.path != ours && it.function("memrec_attach").is_some())
    }

    /// The executable has a malloc of its own, so any of its code may be that.
    pub fn has_own_malloc(&self) -> bool {
        self.0.iter().any(|library| library.role == Role::Other && library.function("malloc").is_some())
    }

    pub fn at(&self, address: u64) -> Option<&Library> {
        self.0.iter().find(|library| library.range.contains(&address))
    }

    /// One of libc's.
    pub fn function(&self, name: &str) -> Option<u64> {
        self.0.iter().filter(|library| library.role == Role::Libc).find_map(|library| library.function(name))
    }

    pub fn dlopen(&self, pid: u32) -> Result<u64> {
        self.function("dlopen").with_context(|| {
            format!(
                "process {pid} has no dlopen within reach: it is 32-bit, its libc is older than \
                 2.34, or that has been upgraded since it started; record it from its start \
                 instead"
            )
        })
    }
}
