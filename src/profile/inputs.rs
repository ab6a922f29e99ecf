//! The files that a view reads, sorted into recordings.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::format::{Header, Reader, Time};

pub struct File {
    pub path: PathBuf,
    pub reader: Reader,
}

/// The files rotated from one recording, in order. It has at least one.
pub struct Recording {
    pub files: Vec<File>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { files: vec![File { path: path.into(), reader: Reader::open(path)? }] })
    }

    pub fn header(&self) -> &Header {
        &self.files[0].reader.header
    }

    pub fn marks(&self) -> impl DoubleEndedIterator<Item = &(String, Time)> {
        self.files.iter().flat_map(|file| &file.reader.outline.marks)
    }

    pub fn discarded_profiles(&self) -> Vec<u32> {
        let mut profiles: Vec<_> =
            self.files.iter().flat_map(|file| &file.reader.outline.discarded_profiles).copied().collect();
        profiles.sort_unstable();
        profiles
    }
}

/// Every file is held open, so that a view that reads twice sees the same events.
pub struct Inputs {
    pub recordings: Vec<Recording>,
}

impl Inputs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        if let (2.., Ok((_, most))) = (paths.len(), getrlimit(Resource::RLIMIT_NOFILE)) {
            setrlimit(Resource::RLIMIT_NOFILE, most, most).ok();
        }
        let mut recordings: Vec<Recording> = Vec::new();
        for path in paths {
            let new = Recording::open(path)?;
            match recordings.iter_mut().find(|known| known.header().recording == new.header().recording) {
                Some(known) => known.files.extend(new.files),
                None => recordings.push(new),
            }
        }
        for Recording { files } in &mut recordings {
            // Of two copies of one file, the longer may have been taken later.
            files.sort_by_key(|file| (file.reader.header.sequence, Reverse(file.reader.length())));
            files.dedup_by_key(|file| file.reader.header.sequence);
        }
        Ok(Self { recordings })
    }

    /// The bytes that one pass goes through.
    pub fn length(&self) -> u64 {
        self.recordings.iter().flat_map(|recording| &recording.files).map(|file| file.reader.length()).sum()
    }
}

/// The files beside `path` that were rotated from the recording that `header` is of, the oldest first.
pub fn rotated_before(path: &Path, header: &Header) -> Vec<PathBuf> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty());
    let names = fs::read_dir(folder.unwrap_or(Path::new("."))).into_iter().flatten().flatten();
    let siblings = names.map(|entry| path.with_file_name(entry.file_name()));
    let is_earlier = |other: &Header| other.recording == header.recording && other.sequence < header.sequence;
    let mut found: Vec<_> = siblings
        .filter(|sibling| sibling.file_stem() == path.file_name())
        .filter(|sibling| Reader::open(sibling).is_ok_and(|reader| is_earlier(&reader.header)))
        .collect();
    found.sort();
    found
}
