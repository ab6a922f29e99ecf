//! Programs that were run and should register, so that one that cannot be entered is named.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use object::read::ReadCache;
use object::read::elf::{ElfFile64, ProgramHeader};
use rustc_hash::FxHashMap;

use crate::target::maps::open_regular;
use crate::target::status::Status;
use crate::wire::rejects_agent;

/// A parent announces a child that it has spawned long before this, and a pid is not reused so soon.
const PATIENCE: Duration = Duration::from_secs(10);

/// The programs that have been announced and have yet to register.
///
/// An announcement and its registration may be seen in either order.
#[derive(Default)]
pub struct ExpectedPrograms {
    expected: FxHashMap<u32, (PathBuf, Instant)>,
    registered: FxHashMap<u32, Instant>,
}

impl ExpectedPrograms {
    /// `seen_in_order` if no registration of that pid so far can be this program's.
    pub fn expect(&mut self, pid: u32, program: PathBuf, seen_in_order: bool) {
        if seen_in_order || !self.registered.contains_key(&pid) {
            self.expected.insert(pid, (program, Instant::now()));
        }
    }

    pub fn retract(&mut self, pid: u32) {
        self.expected.remove(&pid);
    }

    pub fn registered(&mut self, pid: u32) {
        self.expected.remove(&pid);
        self.registered.insert(pid, Instant::now());
    }

    /// Explains each program that has had its time to register, or with `at_end`, each that has not.
    pub fn overdue(&mut self, at_end: bool) -> Vec<String> {
        self.registered.retain(|_, when| when.elapsed() < PATIENCE);
        let late = self.expected.extract_if(|_, (_, when)| at_end || when.elapsed() > PATIENCE);
        // One that is only just starting as the recording ends has lost nothing.
        let starting =
            |pid, when: Instant| when.elapsed() < Duration::from_millis(100) && Status::of(pid).is_alive();
        late.filter(|(pid, (_, when))| !starting(*pid, *when))
            .map(|(_, (program, _))| explain(&program))
            .collect()
    }
}

/// The first bytes of a program, which tell what kind it is.
pub fn head_of(program: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    open_regular(program).and_then(|file| file.take(1024).read_to_end(&mut head)).ok();
    head
}

fn is_static(program: &Path) -> bool {
    open_regular(program).map(ReadCache::new).is_ok_and(|data| {
        ElfFile64::<object::LittleEndian, _>::parse(&data).is_ok_and(|elf| {
            !elf.elf_program_headers()
                .iter()
                .any(|header| header.p_type(elf.endian()) == object::elf::PT_INTERP)
        })
    })
}

/// Why a program was not recorded, and the way forward.
fn explain(program: &Path) -> String {
    let head = head_of(program);
    let reason = if head.starts_with(b"\x7fELF\x01") {
        "it is a 32-bit program; build it for x86-64"
    } else if rejects_agent(&head) {
        "it is linked to musl; build it against glibc"
    } else if is_static(program) {
        "it is statically linked, so no library can be injected; link it dynamically"
    } else if program.metadata().is_ok_and(|metadata| metadata.mode() & 0o6000 != 0) {
        "it is setuid or setgid, so the loader ignores LD_PRELOAD; record a copy without those bits"
    } else {
        "it ended while starting, or could not reach the recorder, as from a sandbox or with file \
         capabilities; run memrec in the same place"
    };
    format!("{} was not recorded: {reason}", program.display())
}
