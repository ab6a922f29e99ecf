//! Small reads and writes of another process's memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::maps;

/// Unlike ptrace and `process_vm_readv`, `/proc/PID/mem` is not what seccomp profiles forbid.
pub struct ProcessMemory {
    tid: u32,
    file: File,
}

impl ProcessMemory {
    /// `tid` is any of its threads that has not ended.
    pub fn open(tid: u32) -> io::Result<Self> {
        Ok(Self { tid, file: File::options().read(true).write(true).open(format!("/proc/{tid}/mem"))? })
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok().map(|()| u64::from_le_bytes(bytes))
    }

    /// The start of the string at an address.
    pub fn text(&self, address: u64) -> String {
        let mut bytes = [0; 300];
        self.file.read_at(&mut bytes, address).ok();
        String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
    }

    /// Writes even where the process itself could not, as to its code.
    pub fn write(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, address)
    }

    /// Writes only where the process could, and so not to the guard page below a full stack.
    pub fn write_unforced(&self, address: u64, bytes: &[u8]) -> io::Result<()> {
        let is_protected = |mapping: &maps::Mapping| !mapping.writable && mapping.range.contains(&address);
        if maps::read(self.tid)?.iter().any(is_protected) {
            return Err(io::Error::other("the thread's stack is full"));
        }
        self.write(address, bytes)
    }
}
