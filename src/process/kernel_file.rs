//! Reads the small text files in which the kernel reports its state, under `/proc` and `/sys`.

use std::fs;
use std::path::Path;

/// Returns a file's text. The text is empty if the file cannot be read, as when its process has ended.
pub fn read(path: impl AsRef<Path>) -> String {
    let bytes = fs::read(path).unwrap_or_default();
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
