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
/// The errno's place. It can be overwritten even when the disk is full.
pub const FAULT_OFFSET: u64 = 12;
/// No chunk is larger, stored or raw; a reader takes a larger one for damage.
pub const MAX_BYTES: usize = 8 << 20;
const HEAD_BYTES: usize = 13;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Header = 1,
    Events = 2,
    Landmark = 3,
    /// Part of a file that `memrec archive` added.
    Attachment = 4,
}

pub fn preamble() -> Vec<u8> {
    [&MAGIC[..], &(Version::LATEST as u32).to_le_bytes(), &[0; 4]].concat()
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
        zstd::bulk::Compressor::new(1).map(Self)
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
    /// `None` for a kind that only a later memrec knows.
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
        self.field(1) as usize
    }

    fn raw_bytes(&self) -> usize {
        self.field(5) as usize
    }

    fn field(&self, at: usize) -> u32 {
        u32::from_le_bytes(std::array::from_fn(|index| self.head[at + index]))
    }

    /// The offset of the next chunk.
    pub fn end(&self) -> u64 {
        self.offset + HEAD_BYTES as u64 + self.frame_bytes() as u64
    }

    /// The compressed frame, if its checksum holds.
    pub fn verify(&self, file: &File) -> Result<Vec<u8>, Missing> {
        let mut frame = vec![0; self.frame_bytes()];
        file.read_exact_at(&mut frame, self.offset + HEAD_BYTES as u64).map_err(|_| Missing::Cut)?;
        if checksum(&self.head[..9], &frame) != self.field(9) {
            return Err(Missing::Damaged);
        }
        Ok(frame)
    }

    pub fn unpack(&self, file: &File) -> Result<Vec<u8>, Missing> {
        zstd::bulk::decompress(&self.verify(file)?, self.raw_bytes()).map_err(|_| Missing::Damaged)
    }
}
