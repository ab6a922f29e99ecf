//! Bytes that many readers share: a mapped file, or something that was decompressed.
//!
//! The bytes are reference-counted, so nothing that is parsed from a file needs a lifetime. The file is
//! unmapped when its last part is dropped.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

use gimli::{CloneStableDeref, EndianReader, LittleEndian, StableDeref};

/// All or part of a [`ByteSource`]. It is cheap to clone, and derefs to `[u8]`.
pub type Bytes = EndianReader<LittleEndian, ByteSource>;

#[derive(Clone, Debug)]
pub enum ByteSource {
    Mapped(Arc<memmap2::Mmap>),
    Owned(Arc<Vec<u8>>),
}

impl Deref for ByteSource {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Mapped(map) => map,
            Self::Owned(bytes) => bytes,
        }
    }
}

// SAFETY: the bytes lie behind an `Arc` that is never mutated, so they stay where they are when a
// `ByteSource` moves.
unsafe impl StableDeref for ByteSource {}
// SAFETY: a clone of a `ByteSource` shares the original's `Arc`, so both deref to the same bytes.
unsafe impl CloneStableDeref for ByteSource {}

pub fn owned(bytes: Vec<u8>) -> Bytes {
    Bytes::new(ByteSource::Owned(Arc::new(bytes)), LittleEndian)
}

pub fn empty() -> Bytes {
    owned(Vec::new())
}

/// Opens a regular file. Paths come from recordings and debug info, and may name a FIFO or a device.
pub fn open(path: &Path) -> io::Result<File> {
    if !path.metadata()?.is_file() {
        return Err(io::Error::other("not a regular file"));
    }
    File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)
}

pub fn map(file: &File) -> io::Result<Bytes> {
    // SAFETY: the mapping is only read, by parsers that check every offset. It is sound as long as nobody
    // rewrites the file in place. Linkers and package managers replace files instead.
    let map = unsafe { memmap2::Mmap::map(file) }?;
    Ok(Bytes::new(ByteSource::Mapped(Arc::new(map)), LittleEndian))
}

pub fn read(path: &Path) -> io::Result<Bytes> {
    map(&open(path)?)
}

/// Turns a slice that was borrowed from `whole` into a shared part of it.
pub fn share(whole: &Bytes, part: &[u8]) -> Bytes {
    // A parser may return an empty slice that lies nowhere in particular.
    let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - whole.as_ptr().addr() };
    whole.range(start..start + part.len())
}
