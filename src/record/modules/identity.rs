//! Reads an ELF file's identity, which is its build id or else a checksum, and the addresses that it spans.

use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::ops::Range;

use object::read::ReadCache;
use object::read::elf::{FileHeader, ProgramHeader};
use object::{LittleEndian, elf};

use crate::format::Identity;
use crate::process::status::page_bytes;

const CHECKSUM_BUFFER_BYTES: usize = 64 << 10;

/// The file's identity, and the pages that it spans when it is loaded at 0.
pub fn identify(file: &File) -> Option<(Identity, Range<u64>)> {
    let data = &ReadCache::new(file);
    let endian = LittleEndian;
    let file_header = elf::FileHeader64::<LittleEndian>::parse(data).ok()?;
    let headers = file_header.program_headers(endian, data).ok()?;
    let loads = headers.iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
    let spans = loads.map(|load| {
        let start = load.p_vaddr(endian);
        let first_page = start - start % page_bytes();
        first_page..start.saturating_add(load.p_memsz(endian))
    });
    let extent = spans.reduce(|all, next| all.start..next.end)?;
    let mut notes =
        headers.iter().filter_map(|header| header.notes(endian, data).ok()?).flatten().map_while(Result::ok);
    let build_id =
        notes.find(|note| note.name() == elf::ELF_NOTE_GNU && note.n_type(endian) == elf::NT_GNU_BUILD_ID);
    let identity = match build_id {
        Some(note) => Identity::BuildId(note.desc().to_vec()),
        None => checksum(file)?,
    };
    Some((identity, extent))
}

fn checksum(mut file: &File) -> Option<Identity> {
    file.rewind().ok()?;
    let mut reader = BufReader::with_capacity(CHECKSUM_BUFFER_BYTES, file);
    let mut hasher = crc32fast::Hasher::new();
    let mut length = 0;
    loop {
        let bytes = reader.fill_buf().ok()?;
        if bytes.is_empty() {
            break;
        }
        hasher.update(bytes);
        let read = bytes.len();
        length += read as u64;
        reader.consume(read);
    }
    Some(Identity::Content { length, crc: hasher.finalize() })
}
