//! Tells a core file from other files, and unpacks one that systemd has compressed.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};

use crate::format::chunk::MAGIC;

const ELF: &[u8] = b"\x7fELF";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
/// The beginnings of the other compressed files that cores are kept in, and the commands that unpack them.
const PACKED: [(&[u8], &str); 3] =
    [(b"\xfd7zXZ", "unxz"), (b"\x04\x22\x4d\x18", "unlz4"), (b"\x1f\x8b", "gunzip")];
/// Zeros take no room, but unpacking them takes time.
const MAX_UNPACKED_BYTES: u64 = 1 << 40;
const PIECE_BYTES: u64 = 1 << 20;
/// A stretch of this many zeros becomes a hole in the unpacked file.
const HOLE_BYTES: usize = 4096;

/// Returns the file itself if it is a plain core, or else an unpacked copy, which is deleted when it is closed.
pub fn plain_core(file: File) -> Result<File> {
    let mut start = [0; 8];
    file.read_at(&mut start, 0)?;
    if let Some((_, command)) = PACKED.iter().find(|(magic, _)| start.starts_with(magic)) {
        bail!("memrec unpacks only zstd; unpack it with {command} first");
    }
    ensure!(start != MAGIC, "it is a recording already; read it with memrec holders -i FILE");
    if start.starts_with(ZSTD) {
        return unpack(file);
    }
    ensure!(
        start.starts_with(ELF),
        "it is no core file; name one that the kernel or gcore wrote, or a process with -p"
    );
    Ok(file)
}

fn unpack(packed: File) -> Result<File> {
    let no_room = || {
        format!(
            "cannot unpack it in {}; name a folder with more room in TMPDIR",
            std::env::temp_dir().display()
        )
    };
    let plain = tempfile::tempfile().with_context(no_room)?;
    let mut decoder = zstd::Decoder::new(packed)?;
    let mut piece = Vec::new();
    let mut length = 0;
    loop {
        piece.clear();
        match decoder.by_ref().take(PIECE_BYTES).read_to_end(&mut piece) {
            // A compressed file that was cut short still yields the start of its core.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            Err(error) => return Err(error).context("its compression is damaged; dump the process again"),
            Ok(_) => {}
        }
        ensure!(length > 0 || piece.starts_with(ELF), "it holds no core file, or is cut before its start");
        write_sparsely(&plain, &piece, length).with_context(no_room)?;
        length += piece.len() as u64;
        ensure!(
            length <= MAX_UNPACKED_BYTES,
            "it unpacks to over 1 TiB; unpack it yourself with zstd -d --sparse"
        );
        if (piece.len() as u64) < PIECE_BYTES {
            plain.set_len(length).with_context(no_room)?;
            return Ok(plain);
        }
    }
}

fn write_sparsely(file: &File, bytes: &[u8], offset: u64) -> io::Result<()> {
    for (block, offset) in bytes.chunks(HOLE_BYTES).zip((offset..).step_by(HOLE_BYTES)) {
        if block != [0; HOLE_BYTES] {
            file.write_all_at(block, offset)?;
        }
    }
    Ok(())
}
