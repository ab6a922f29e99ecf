//! Reads and writes of another process's memory.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::os::unix::fs::FileExt;

use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};

use super::Tid;
use super::maps;

/// Below this size, `process_vm_readv` saves too little to be worth the risk that a sandbox forbids it.
const LARGE_READ_BYTES: usize = 128 << 10;

/// [`ProcessMemory::text`] cuts off a string that is longer than this.
const MAX_TEXT_BYTES: usize = 300;

/// A process's memory, reached through `/proc/PID/mem`. Seccomp profiles often forbid ptrace and
/// `process_vm_readv`, but not that file.
pub struct ProcessMemory {
    tid: Tid,
    file: File,
}

impl ProcessMemory {
    /// Opens the memory through `thread`, which may be any thread of the process that has not ended.
    pub fn open(thread: impl Into<Tid>) -> io::Result<Self> {
        let tid = thread.into();
        let file = File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))?;
        Ok(Self { tid, file })
    }

    /// Fills all of `bytes`, or fails.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    /// The thread through which the memory was opened.
    pub fn tid(&self) -> Tid {
        self.tid
    }

    /// Reads up to the first page that cannot be read, and returns the number of bytes.
    pub fn read_some(&self, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
        self.file.read_at(bytes, address)
    }

    /// Does what [`Self::read_some`] does in half the time, at a price: the kernel gives the process a
    /// private copy of each page that it still shares since a fork. That could double the memory of a family
    /// of processes.
    pub fn read_some_by_pinning(&self, address: u64, bytes: &mut [u8]) -> io::Result<usize> {
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        // `process_vm_readv` stops at a protected page. The file can read those, so it is the fallback.
        if bytes.len() >= LARGE_READ_BYTES
            && let Ok(length @ 1..) =
                process_vm_readv(self.tid.for_nix(), &mut [IoSliceMut::new(bytes)], &remote)
        {
            return Ok(length);
        }
        self.read_some(address, bytes)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        self.words(address).map(|[word]| word)
    }

    pub fn words<const N: usize>(&self, address: u64) -> Option<[u64; N]> {
        let mut words = [[0; 8]; N];
        self.read(address, words.as_flattened_mut()).ok()?;
        Some(words.map(u64::from_le_bytes))
    }

    /// Reads `count` words, or as many of them as can be read.
    pub fn words_up_to(&self, address: u64, count: usize) -> Vec<u64> {
        let mut words = vec![[0; 8]; count];
        let bytes = self.file.read_at(words.as_flattened_mut(), address).unwrap_or(0);
        words[..bytes / 8].iter().copied().map(u64::from_le_bytes).collect()
    }

    /// Reads the C string at an address. The result is empty if the address cannot be read.
    pub fn text(&self, address: u64) -> String {
        let mut bytes = [0; MAX_TEXT_BYTES];
        self.file.read_at(&mut bytes, address).ok();
        let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }

    /// Writes even where the process itself could not, such as to its code.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// Writes to a thread's stack, but only where the process itself could. So it fails at the guard page
    /// below a full stack.
    pub fn write_unforced(&self, address: u64, words: &[u64]) -> io::Result<()> {
        let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let remote = [RemoteIoVec { base: address as usize, len: bytes.len() }];
        if process_vm_writev(self.tid.for_nix(), &[IoSlice::new(&bytes)], &remote) == Ok(bytes.len()) {
            return Ok(());
        }
        // `process_vm_writev` also fails where a sandbox forbids it, and where the first thread's stack has
        // to grow. In those cases the file is used, once the mappings show that no protected page is in the
        // way.
        let end = address.saturating_add(bytes.len() as u64);
        let is_in_the_way = |mapping: &maps::Mapping| {
            !mapping.writable && mapping.range.start < end && address < mapping.range.end
        };
        if maps::read(self.tid)?.iter().any(is_in_the_way) {
            return Err(io::Error::other("the thread's stack is full"));
        }
        self.write(address, &bytes)
    }
}
