//! The files that an archive carries after its recording.
//!
//! Each is one `Attachment` chunk with a [`Label`], then as many as the label says with its bytes.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::elf;
use crate::format::chunk::{self, Chunk, Kind, Packer, Stored};

/// Half the limit, so that a part that does not compress still fits.
const PART_BYTES: usize = chunk::MAX_BYTES / 2;

#[derive(Serialize, Deserialize)]
struct Label {
    name: String,
    parts: usize,
}

pub fn write(out: &mut impl Write, name: &str, bytes: &[u8]) -> io::Result<()> {
    let label = Label { name: name.to_owned(), parts: bytes.len().div_ceil(PART_BYTES) };
    let label = postcard::to_stdvec(&label).map_err(io::Error::other)?;
    let mut packer = Packer::new()?;
    for raw in [label].into_iter().chain(bytes.chunks(PART_BYTES).map(<[u8]>::to_vec)) {
        out.write_all(&packer.pack(&Chunk { kind: Kind::Attachment, raw })?)?;
    }
    Ok(())
}

/// Every whole chunk of a recording.
pub fn chunks(file: &File) -> impl Iterator<Item = Stored> {
    let length = file.metadata().map_or(0, |metadata| metadata.len());
    let at = move |offset| Stored::at(file, offset, length).ok();
    std::iter::successors(at(chunk::PREAMBLE_BYTES), move |stored| at(stored.end()))
}

/// Where each attached file's parts are, by its name.
#[derive(Default)]
pub struct Attachments(HashMap<String, (Rc<File>, Vec<Stored>)>);

impl Attachments {
    pub fn of(recordings: &[PathBuf]) -> Self {
        let mut found = HashMap::new();
        for file in recordings.iter().filter_map(|path| elf::open(path).ok()).map(Rc::new) {
            let mut attached = chunks(&file).filter(|stored| stored.kind == Kind::Attachment);
            let label = |stored: Stored| postcard::from_bytes::<Label>(&stored.unpack(&file).ok()?).ok();
            while let Some(Label { name, parts }) = attached.next().and_then(label) {
                let stored: Vec<_> = attached.by_ref().take(parts).collect();
                if stored.len() == parts {
                    found.insert(name, (file.clone(), stored));
                }
            }
        }
        Self(found)
    }

    pub fn read(&self, name: &str) -> Option<&'static [u8]> {
        let (file, parts) = self.0.get(name)?;
        let mut bytes = Vec::new();
        for part in parts {
            bytes.extend(part.unpack(file).ok()?);
        }
        Some(bytes.leak())
    }
}
