//! Finds the environment variables that set an allocator's options. Their names differ between releases, and
//! jemalloc's depends on the prefix that it was built with, so only the strings in the allocator's own module can
//! tell.

use object::{Object, ObjectSection};
use regex::bytes::Regex;

use crate::format::{Allocator, AllocatorUse};
use crate::image::Module;

/// No advice is given about an allocator that has less memory than this, so its module is not worth reading.
const MIN_BYTES: u64 = 4 << 20;

/// Lists the variables that the allocator in a module reads, among those that advice may name.
pub fn read_by(allocator: &AllocatorUse, module: &Module) -> Vec<String> {
    if allocator.total() < MIN_BYTES {
        return Vec::new();
    }
    let (pattern, prefix) = match allocator.allocator {
        Some(Allocator::Jemalloc) => (r"((?:_RJEM_|[A-Z]+_)*MALLOC_CONF)\x00", ""),
        Some(Allocator::Mimalloc) => (r"(purge_delay|decommit_delay|allow_thp)\x00", "MIMALLOC_"),
        _ => return Vec::new(),
    };
    let pattern = Regex::new(pattern).expect("both patterns are valid");
    let file = module.file().and_then(|bytes| object::File::parse(bytes).ok());
    let strings = file.and_then(|file| file.section_by_name(".rodata")?.data().ok()).unwrap_or_default();
    let names = pattern.captures_iter(strings).map(|found| String::from_utf8_lossy(&found[1]).to_uppercase());
    let mut variables = Vec::from_iter(names.map(|name| format!("{prefix}{name}")));
    variables.sort();
    variables.dedup();
    variables
}
