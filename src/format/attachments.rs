//! The files that an archive carries after its recording.
//!
//! Each file is a series of `Attachment` chunks. The first holds a [`Heading`], and the others the file's
//! bytes, in parts.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Reader;
use super::chunk::{self, Chunk, Kind, Packer, Stored};

/// A part is half as large as a chunk may be, so that a part that does not compress still fits.
const PART_BYTES: usize = chunk::MAX_BYTES / 2;

#[derive(Serialize, Deserialize)]
struct Heading {
    name: String,
    parts: usize,
}

/// Appends a file with this name and content to an archive.
pub fn write(out: &mut impl Write, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut packer = Packer::new()?;
    let mut write_chunk = |raw| out.write_all(&packer.pack(&Chunk { kind: Kind::Attachment, raw })?);
    let heading = Heading { name: name.to_owned(), parts: bytes.len().div_ceil(PART_BYTES) };
    write_chunk(postcard::to_stdvec(&heading).map_err(io::Error::other)?)?;
    for part in bytes.chunks(PART_BYTES) {
        write_chunk(part.to_vec())?;
    }
    Ok(())
}

/// Where one attached file is stored.
struct Attachment {
    archive: Rc<File>,
    parts: Vec<Stored>,
}

/// The files that are attached to some recordings, by name.
#[derive(Default)]
pub struct Attachments(HashMap<String, Attachment>);

impl Attachments {
    /// Recordings that cannot be opened, and attachments that are cut, are left out.
    pub fn of(recordings: &[PathBuf]) -> Self {
        let mut found = HashMap::new();
        for reader in recordings.iter().filter_map(|path| Reader::open(path).ok()) {
            let archive = Rc::new(reader.file);
            let mut chunks = reader.chunks.into_iter().filter(|stored| stored.kind == Some(Kind::Attachment));
            while let Some(first) = chunks.next() {
                let Some(heading) = read_heading(&first, &archive) else { break };
                let parts: Vec<_> = chunks.by_ref().take(heading.parts).collect();
                if parts.len() == heading.parts {
                    found.insert(heading.name, Attachment { archive: archive.clone(), parts });
                }
            }
        }
        Self(found)
    }

    /// Returns a file's content, unless there is no such file or it is damaged.
    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let Attachment { archive, parts } = self.0.get(name)?;
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend(part.unpack(archive).ok()?);
        }
        Some(bytes)
    }
}

fn read_heading(stored: &Stored, archive: &File) -> Option<Heading> {
    let raw = stored.unpack(archive).ok()?;
    postcard::from_bytes(&raw).ok()
}
