//! Reads the small text files in which the kernel reports its state, under `/proc` and `/sys`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// Most of these files fit in this many bytes.
const USUAL_BYTES: usize = 8 << 10;

/// Such a file gives its size as 0, so `fs::read` would begin with reads of 32 bytes and take eight system calls
/// where two will do. A short process costs some forty of these files.
pub fn read_bytes(path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    // Through `take`, the file is not asked for its size.
    File::open(path)?.take(u64::MAX).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Returns a file's text. The text is empty if the file cannot be read, as when its process has ended.
pub fn read(path: impl AsRef<Path>) -> String {
    let bytes = read_bytes(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads a file that holds a single number.
pub fn read_number(path: impl AsRef<Path>) -> Option<u64> {
    read(path).trim().parse().ok()
}

/// Finds the line of `text` that begins with `name`, and returns the next word if that is a number.
pub fn number_after(text: &str, name: &str) -> Option<u64> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '))?;
    rest.split_whitespace().next()?.parse().ok()
}
