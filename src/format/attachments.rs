//! The files that an archive carries after its recording.
//!
//! Each is one `Attachment` chunk with a [`Heading`], then as many as the heading says with its bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::Reader;
use super::chunk::{self, Chunk, Kind, Packer, Stored};

/// Half the limit, so that a part that does not compress still fits.
const PART_BYTES: usize = chunk::MAX_BYTES / 2;

#[derive(Serialize, Deserialize)]
struct Heading {
    name: String,
    parts: usize,
}

pub fn write(out: &mut impl Write, name: &str, bytes: &[u8]) -> io::Result<()> {
    let heading = Heading { name: name.to_owned(), parts: bytes.len().div_ceil(PART_BYTES) };
    let heading = postcard::to_stdvec(&heading).map_err(io::Error::other)?;
    let mut packer = Packer::new()?;
    for raw in [heading].into_iter().chain(bytes.chunks(PART_BYTES).map(<[u8]>::to_vec)) {
        out.write_all(&packer.pack(&Chunk { kind: Kind::Attachment, raw })?)?;
    }
    Ok(())
}

/// Where each attached file's parts are, by its name.
#[derive(Default)]
pub struct Attachments(HashMap<String, (Rc<File>, Vec<Stored>)>);

impl Attachments {
    pub fn of(recordings: &[PathBuf]) -> Self {
        let mut found = HashMap::new();
        for reader in recordings.iter().filter_map(|path| Reader::open(path).ok()) {
            let file = Rc::new(reader.file);
            let mut attached =
                reader.chunks.into_iter().filter(|stored| stored.kind == Some(Kind::Attachment));
            let heading = |stored: Stored| postcard::from_bytes::<Heading>(&stored.unpack(&file).ok()?).ok();
            while let Some(Heading { name, parts }) = attached.next().and_then(heading) {
                let stored: Vec<_> = attached.by_ref().take(parts).collect();
                if stored.len() == parts {
                    found.insert(name, (file.clone(), stored));
                }
            }
        }
        Self(found)
    }

    pub fn read(&self, name: &str) -> Option<Vec<u8>> {
        let (file, parts) = self.0.get(name)?;
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend(part.unpack(file).ok()?);
        }
        Some(bytes)
    }
}
