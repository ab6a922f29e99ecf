//! The files that a view reads, sorted into recordings.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::format::{Header, Reader, Time};

pub struct InputFile {
    pub path: PathBuf,
    pub reader: Reader,
}

/// The files rotated from one recording, in order. There is at least one.
pub struct Recording {
    pub files: Vec<InputFile>,
}

impl Recording {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { files: vec![InputFile { path: path.into(), reader: Reader::open(path)? }] })
    }

    pub fn header(&self) -> &Header {
        &self.files[0].reader.header
    }

    pub fn marks(&self) -> impl DoubleEndedIterator<Item = &(String, Time)> {
        self.files.iter().flat_map(|file| &file.reader.outline.marks)
    }

    /// The numbers of the profiles that were discarded, in ascending order.
    pub fn discarded_profiles(&self) -> Vec<u32> {
        let mut profiles: Vec<_> =
            self.files.iter().flat_map(|file| &file.reader.outline.discarded_profiles).copied().collect();
        profiles.sort_unstable();
        profiles
    }
}

/// All the recordings that a view reads. Every file is held open, so that a view that reads twice sees the same events.
pub struct Inputs {
    pub recordings: Vec<Recording>,
}

impl Inputs {
    pub fn open(paths: &[PathBuf]) -> Result<Self> {
        // There may be more files than the soft limit on descriptors allows.
        if paths.len() > 1
            && let Ok((_, hard_limit)) = getrlimit(Resource::RLIMIT_NOFILE)
        {
            setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).ok();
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
            // Of two copies of one file, the longer is kept, since the other was made while the file grew.
            files.sort_by_key(|file| (file.reader.header.sequence, Reverse(file.reader.length())));
            files.dedup_by_key(|file| file.reader.header.sequence);
        }
        Ok(Self { recordings })
    }

    /// How many bytes one replay reads.
    pub fn length(&self) -> u64 {
        self.recordings.iter().flat_map(|recording| &recording.files).map(|file| file.reader.length()).sum()
    }
}

/// The earlier files of the recording in `path`, which has this `header`. They are looked for in the same
/// folder, and the oldest is first.
pub fn rotated_before(path: &Path, header: &Header) -> Vec<PathBuf> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let Ok(entries) = fs::read_dir(folder) else { return Vec::new() };
    let mut found = Vec::new();
    for entry in entries.flatten() {
        let sibling = path.with_file_name(entry.file_name());
        // Rotation adds an extension to the file's name.
        if sibling.file_stem() == path.file_name()
            && let Ok(reader) = Reader::open(&sibling)
            && reader.header.recording == header.recording
            && reader.header.sequence < header.sequence
        {
            found.push(sibling);
        }
    }
    found.sort();
    found
}
