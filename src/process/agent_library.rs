//! The agent's shared library, which the memrec binary carries inside itself.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

use nix::fcntl::{FcntlArg, SealFlag, fcntl};
use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::wire::LIBRARY_PREFIX;

pub static BYTES: &[u8] = include_bytes!(env!("MEMREC_AGENT"));
/// From Linux 6.3 on, a machine can be set to make memory files that cannot be run unless this flag is given.
/// Older kernels refuse the flag.
pub const MFD_EXEC: MFdFlags = MFdFlags::from_bits_retain(0x10);

/// The library's file name. It contains a checksum, so it differs from one build to another.
pub fn name() -> &'static str {
    static NAME: LazyLock<String> =
        LazyLock::new(|| format!("{LIBRARY_PREFIX}{:08x}.so", crc32fast::hash(BYTES)));
    &NAME
}

/// Whether a mapping with this path is of this build's library, loaded from a file or from memory.
pub fn is_at(path: &Path) -> bool {
    let file_name = path.file_name().unwrap_or_default().as_bytes();
    file_name.strip_prefix(b"memfd:").unwrap_or(file_name) == name().as_bytes()
}

/// Copies the library to a memory file, which is in no folder and which nobody can change.
pub fn in_memory() -> io::Result<File> {
    let flags = MFdFlags::MFD_CLOEXEC | MFdFlags::MFD_ALLOW_SEALING;
    let descriptor = memfd_create(name(), flags | MFD_EXEC).or_else(|_| memfd_create(name(), flags))?;
    let mut file = File::from(descriptor);
    file.write_all(BYTES)?;
    let seals = SealFlag::F_SEAL_WRITE | SealFlag::F_SEAL_SHRINK | SealFlag::F_SEAL_GROW;
    fcntl(&file, FcntlArg::F_ADD_SEALS(seals))?;
    Ok(file)
}
