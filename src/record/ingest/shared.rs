//! The recorder's side of the memory that it shares with agents.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::{io, ptr, slice};

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::process::status::page_bytes;
use crate::wire::control::ControlPage;
use crate::wire::header::{HEADER_BYTES, QueueHeader};
use crate::wire::queue::Queue;
use crate::wire::{CONTROL_NAME, MAX_SEGMENTS, QUEUE_NAME, SEGMENT_BYTES};

/// A queue cannot work with fewer segments.
const MIN_SEGMENTS: usize = 2;

/// Creates a file in memory and maps it. Its size is sealed, so that no program can shrink it and make the
/// recorder fault.
fn create(name: &str, bytes: usize) -> io::Result<(File, MmapRaw)> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(bytes as u64)?;
    let seals = SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    let map = MmapRaw::map_raw(&file)?;
    Ok((file, map))
}

/// The control page, which all recorded processes share.
pub struct SharedControl {
    file: File,
    map: MmapRaw,
}

impl SharedControl {
    pub fn new() -> io::Result<Self> {
        let (file, map) = create(CONTROL_NAME, size_of::<ControlPage>())?;
        Ok(Self { file, map })
    }

    pub fn page(&self) -> &ControlPage {
        // SAFETY: the mapping is page-aligned, is as long as a `ControlPage`, and lasts as long as `self`.
        // That type consists of atomic integers, so any contents are valid and other processes may change
        // them.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

/// One process's queue: a header, and then the segments.
pub struct SharedQueue {
    map: MmapRaw,
}

impl SharedQueue {
    /// Creates a queue, and returns it with the file to send to the agent. A limit on the size of files
    /// applies to that file too, so the queue is made smaller until it fits.
    pub fn new() -> io::Result<(File, Self)> {
        let mut segments = MAX_SEGMENTS;
        loop {
            match create(QUEUE_NAME, HEADER_BYTES + segments * SEGMENT_BYTES) {
                Ok((file, map)) => return Ok((file, Self { map })),
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge && segments > MIN_SEGMENTS => {
                    segments /= 2
                }
                Err(error) => return Err(error),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.map.len()
    }

    pub fn header(&self) -> &QueueHeader {
        // SAFETY: the mapping is page-aligned, begins with the header, and lasts as long as `self`. The
        // header consists of atomic integers, so any contents are valid and the program may change them.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub fn queue(&self) -> Queue<'_> {
        let count = (self.map.len() - HEADER_BYTES) / SEGMENT_BYTES;
        // SAFETY: `count` aligned segments follow the header within the mapping, which lasts as long as
        // `self`. They consist of atomic integers, so any contents are valid and the program may change them.
        let segments = unsafe { slice::from_raw_parts(self.map.as_ptr().add(HEADER_BYTES).cast(), count) };
        Queue::new(&self.header().usage.0, segments).expect("it was created with a valid number of segments")
    }

    /// Gives the segments' memory back to the system. A process that runs on would otherwise keep it.
    pub fn discard_segments(&self) {
        let start = HEADER_BYTES.next_multiple_of(page_bytes() as usize).min(self.map.len());
        let length = self.map.len() - start;
        // SAFETY: the range is within the mapping. It reads as zeros afterwards, which are valid atomic
        // integers.
        unsafe { libc::madvise(self.map.as_mut_ptr().add(start).cast(), length, libc::MADV_REMOVE) };
    }
}

/// Sleeps until `word` is woken, unless it differs from `expected` already.
pub fn wait(word: &AtomicU32, expected: u32) {
    let no_timeout = ptr::null::<libc::timespec>();
    // SAFETY: `word` is valid for the whole call, and the kernel only reads it.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAIT, expected, no_timeout) };
}

/// Wakes one of the threads that are waiting for `word`, in any process.
pub fn wake(word: &AtomicU32) {
    // SAFETY: the kernel uses the address only to find the waiters, and writes nothing there.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}
