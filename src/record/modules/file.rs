//! A module's file, which is held open while there are descriptors to spare.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::identity::identify;
use crate::format::Identity;
use crate::process::Pid;
use crate::process::maps::{Mapping, open_regular};
use crate::record::limits::can_stay_open;

/// Where a module's file was found.
pub enum FileLocation {
    Mapped { pid: Pid, mapping: Mapping },
    Path(PathBuf),
}

impl FileLocation {
    pub fn path(&self) -> &Path {
        match self {
            Self::Mapped { mapping, .. } => &mapping.name,
            Self::Path(path) => path,
        }
    }

    pub fn open(&self) -> io::Result<File> {
        match self {
            Self::Mapped { pid, mapping } => mapping.open(*pid),
            Self::Path(path) => open_regular(path),
        }
    }
}

/// Gives access to a module's contents.
pub enum ModuleFile {
    /// An open file stays readable even if it is deleted or replaced.
    Open(File),
    /// Descriptors were short, so the file is opened for each use, and must still have this identity.
    Closed(FileLocation, Identity),
}

impl ModuleFile {
    pub fn new(file: File, location: FileLocation, identity: Identity) -> Self {
        if can_stay_open(&file) { Self::Open(file) } else { Self::Closed(location, identity) }
    }

    /// Calls `read`, unless the file had to be closed and is no longer there.
    pub fn with<T>(&self, read: impl FnOnce(&File) -> T) -> Option<T> {
        match self {
            Self::Open(file) => Some(read(file)),
            Self::Closed(location, identity) => {
                let file = location.open().ok()?;
                let (found, _) = identify(&file)?;
                if found == *identity { Some(read(&file)) } else { None }
            }
        }
    }
}
