//! The recorder's side of the memory that it shares with agents.

#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::AtomicU32;
use std::{io, ptr, slice};

use memmap2::MmapRaw;
use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::wire::control::ControlPage;
use crate::wire::ring::{HEADER_BYTES, MAX_SLOTS, MIN_SLOTS, Ring, Slot};
use crate::wire::{CONTROL_NAME, RING_NAME};

/// Sealed, so that no program can shrink it and make the recorder fault.
fn create(name: &str, bytes: usize) -> io::Result<(File, MmapRaw)> {
    let file = File::from(memfd_create(name, MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING)?);
    file.set_len(bytes as u64)?;
    fcntl(
        &file,
        FcntlArg::F_ADD_SEALS(SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW | SealFlag::F_SEAL_SEAL),
    )?;
    let map = MmapRaw::map_raw(&file)?;
    Ok((file, map))
}

pub struct SharedControl(File, MmapRaw);

impl SharedControl {
    pub fn new() -> io::Result<Self> {
        create(CONTROL_NAME, size_of::<ControlPage>()).map(|(file, map)| Self(file, map))
    }

    pub fn page(&self) -> &ControlPage {
        // SAFETY: the mapping is aligned and that long, and the page is made of atomic integers.
        unsafe { &*self.1.as_ptr().cast() }
    }

    pub fn file(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub struct SharedRing(MmapRaw);

impl SharedRing {
    /// A limit on the size of files holds for this one too, and may leave room for a smaller ring.
    pub fn new() -> io::Result<(File, Self)> {
        let mut slots = MAX_SLOTS;
        loop {
            match create(RING_NAME, HEADER_BYTES + slots * size_of::<Slot>()) {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge && slots > MIN_SLOTS => slots /= 2,
                result => return result.map(|(file, map)| (file, Self(map))),
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }

    #[inline]
    pub fn ring(&self) -> Ring<'_> {
        let (start, slots) = (self.0.as_ptr(), (self.0.len() - HEADER_BYTES) / size_of::<Slot>());
        // SAFETY: the mapping is aligned and holds both parts, which are made of atomic integers.
        let ring = unsafe {
            Ring::new(&*start.cast(), slice::from_raw_parts(start.add(HEADER_BYTES).cast(), slots))
        };
        ring.expect("it was created with a valid number of slots")
    }

    /// Returns the slots' memory, which a process that runs on would otherwise keep.
    pub fn discard_slots(&self) {
        // SAFETY: the slots read as zeros afterwards, which is as valid as anything.
        unsafe {
            libc::madvise(
                self.0.as_mut_ptr().add(HEADER_BYTES).cast(),
                self.0.len() - HEADER_BYTES,
                libc::MADV_REMOVE,
            )
        };
    }
}

/// Sleeps while `word` is `expected`.
pub fn wait(word: &AtomicU32, expected: u32) {
    // SAFETY: the kernel only reads the word.
    unsafe {
        libc::syscall(
            libc::SYS_futex,
            word.as_ptr(),
            libc::FUTEX_WAIT,
            expected,
            ptr::null::<libc::timespec>(),
        )
    };
}

pub fn wake(word: &AtomicU32) {
    // SAFETY: the word is only a key.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}
