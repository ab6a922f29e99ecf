//! The file's framing: a preamble, then compressed and checksummed chunks.
//!
//! ```text
//! preamble  "MEMREC\r\n" | version: u32 | errno that ended the writing, or 0: u32
//! chunk     kind: u8 | stored length: u32 | raw length: u32 | CRC-32: u32 | one zstd frame
//! ```
//!
//! Integers are little-endian. The CRC covers the nine bytes before it and the frame.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::Importance;
use super::version::Version;

pub const MAGIC: [u8; 8] = *b"MEMREC\r\n";
pub const PREAMBLE_BYTES: u64 = 16;
/// Where the errno is in the preamble. Those bytes can be overwritten even when the disk is full.
pub const FAULT_OFFSET: u64 = 12;
/// No chunk is larger, stored or raw; a reader takes a larger one for damage.
pub const MAX_BYTES: usize = 8 << 20;

/// A chunk's head is its kind and the three fields at these offsets.
const FRAME_LENGTH_OFFSET: usize = 1;
const RAW_LENGTH_OFFSET: usize = 5;
const CHECKSUM_OFFSET: usize = 9;
const HEAD_BYTES: usize = 13;

/// The recorder compresses while the program runs, so speed matters more than size.
const COMPRESSION_LEVEL: i32 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Header = 1,
    Events = 2,
    Landmark = 3,
    /// Part of a file that `memrec archive` added.
    Attachment = 4,
}

/// The first bytes of a new file.
pub fn preamble() -> Vec<u8> {
    let version = (Version::LATEST as u32).to_le_bytes();
    let no_errno = 0u32.to_le_bytes();
    [&MAGIC[..], &version, &no_errno].concat()
}

/// A chunk's content before compression.
#[derive(Debug)]
pub struct Chunk {
    pub kind: Kind,
    pub raw: Vec<u8>,
}

/// Turns chunks into the bytes that are stored.
pub struct Packer(zstd::bulk::Compressor<'static>);

impl Packer {
    pub fn new() -> io::Result<Self> {
        zstd::bulk::Compressor::new(COMPRESSION_LEVEL).map(Self)
    }

    pub fn pack(&mut self, chunk: &Chunk) -> io::Result<Vec<u8>> {
        let frame = self.0.compress(&chunk.raw)?;
        let mut stored = Vec::with_capacity(HEAD_BYTES + frame.len());
        stored.push(chunk.kind as u8);
        stored.extend((frame.len() as u32).to_le_bytes());
        stored.extend((chunk.raw.len() as u32).to_le_bytes());
        stored.extend(checksum(&stored, &frame).to_le_bytes());
        stored.extend(frame);
        Ok(stored)
    }
}

fn checksum(head: &[u8], frame: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(head);
    hasher.update(frame);
    hasher.finalize()
}

/// Why there is no chunk at an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Missing {
    /// The file ends before the chunk does.
    Cut,
    Damaged,
}

/// Where a chunk is stored. Its checksum is tested when it is unpacked.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    /// It is `None` for a kind that only a later memrec knows.
    pub kind: Option<Kind>,
    pub offset: u64,
    head: [u8; HEAD_BYTES],
}

impl Stored {
    /// Reads the head of the chunk at `offset` in a file of `length` bytes.
    pub fn at(file: &File, offset: u64, length: u64) -> Result<Self, Missing> {
        let mut head = [0; HEAD_BYTES];
        file.read_exact_at(&mut head, offset).map_err(|_| Missing::Cut)?;
        let kinds = [Kind::Header, Kind::Events, Kind::Landmark, Kind::Attachment];
        let kind = kinds.into_iter().find(|&kind| kind as u8 == head[0]);
        let stored = Self { kind, offset, head };
        if stored.frame_bytes() > MAX_BYTES || stored.raw_bytes() > MAX_BYTES {
            Err(Missing::Damaged)
        } else if stored.end() > length {
            Err(Missing::Cut)
        } else {
            Ok(stored)
        }
    }

    pub fn importance(&self) -> Importance {
        Importance::of(self.head[0])
    }

    fn frame_bytes(&self) -> usize {
        self.field(FRAME_LENGTH_OFFSET) as usize
    }

    fn raw_bytes(&self) -> usize {
        self.field(RAW_LENGTH_OFFSET) as usize
    }

    fn field(&self, offset: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|index| self.head[offset + index]))
    }

    /// The offset of the next chunk.
    pub fn end(&self) -> u64 {
        self.offset + HEAD_BYTES as u64 + self.frame_bytes() as u64
    }

    /// Reads the compressed frame, and checks it against the checksum.
    pub fn verify(&self, file: &File) -> Result<Vec<u8>, Missing> {
        let mut frame = vec![0; self.frame_bytes()];
        file.read_exact_at(&mut frame, self.offset + HEAD_BYTES as u64).map_err(|_| Missing::Cut)?;
        if checksum(&self.head[..CHECKSUM_OFFSET], &frame) != self.field(CHECKSUM_OFFSET) {
            return Err(Missing::Damaged);
        }
        Ok(frame)
    }

    /// Reads, checks and decompresses the chunk's content.
    pub fn unpack(&self, file: &File) -> Result<Vec<u8>, Missing> {
        let frame = self.verify(file)?;
        zstd::bulk::decompress(&frame, self.raw_bytes()).map_err(|_| Missing::Damaged)
    }
}
