//! A process's mappings as `/proc/PID/smaps` lists them, each with how much of it is in memory.

use std::io;

use super::maps::Mapping;
use super::{Tid, kernel_file};

/// A mapping and its sizes in bytes.
#[derive(Clone, Debug)]
pub struct MeasuredMapping {
    pub mapping: Mapping,
    pub resident: u64,
    /// The resident bytes that belong to no file. They include the written pages of a private file mapping.
    pub anonymous: u64,
    pub swapped: u64,
    /// The resident bytes that other processes have mapped too.
    pub shared_with_others: u64,
    /// The resident bytes in transparent huge pages.
    pub huge: u64,
    /// The kernel's two-letter flags, with spaces between them.
    flags: String,
}

/// Reads the process's mappings, in order of address.
pub fn read(thread: impl Into<Tid>) -> io::Result<Vec<MeasuredMapping>> {
    let tid = thread.into();
    let listing = kernel_file::read_bytes(format!("/proc/{tid}/smaps"))?;
    let mut mappings = Vec::<MeasuredMapping>::new();
    for line in listing.split(|&byte| byte == b'\n') {
        // Each mapping's line is followed by its fields. A field's name begins with a capital, and an address
        // does not.
        let is_field = line.first().is_some_and(u8::is_ascii_uppercase);
        if !is_field {
            mappings.extend(Mapping::parse(line).map(MeasuredMapping::new));
        } else if let Some(measured) = mappings.last_mut()
            && let Some(colon) = line.iter().position(|&byte| byte == b':')
        {
            measured.take_field(&line[..colon], &line[colon + 1..]);
        }
    }
    Ok(mappings)
}

impl MeasuredMapping {
    /// Wraps a mapping whose sizes are not known. They all count as 0.
    pub fn new(mapping: Mapping) -> Self {
        Self {
            mapping,
            resident: 0,
            anonymous: 0,
            swapped: 0,
            shared_with_others: 0,
            huge: 0,
            flags: String::new(),
        }
    }

    /// Guesses the sizes and flags of a mapping that has taken this one's place, by copying them.
    pub fn for_mapping(&self, mapping: Mapping) -> Self {
        let length = mapping.range.end - mapping.range.start;
        let resident = self.resident.min(length);
        let anonymous = self.anonymous.min(length);
        Self { mapping, resident, anonymous, flags: self.flags.clone(), ..*self }
    }

    pub fn with_resident(&self, resident: u64) -> Self {
        Self { resident, ..self.clone() }
    }

    fn take_field(&mut self, name: &[u8], value: &[u8]) {
        // Most fields are of no interest, so only the others are decoded.
        let text = || String::from_utf8_lossy(value);
        let bytes = || text().trim_end_matches("kB").trim().parse::<u64>().unwrap_or(0) * 1024;
        match name {
            b"Rss" => self.resident += bytes(),
            b"Anonymous" => self.anonymous += bytes(),
            b"Swap" => self.swapped = bytes(),
            b"Shared_Clean" | b"Shared_Dirty" => self.shared_with_others += bytes(),
            b"AnonHugePages" => self.huge = bytes(),
            b"VmFlags" => self.flags = text().into_owned(),
            // The kernel leaves reserved huge pages out of `Rss` and `Anonymous`.
            b"Private_Hugetlb" | b"Shared_Hugetlb" => {
                self.resident += bytes();
                if !self.mapping.shared {
                    self.anonymous += bytes();
                }
            }
            _ => {}
        }
    }

    /// Whether the mapping has one of the `VmFlags` that `proc_pid_smaps(5)` lists.
    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|own| own == flag)
    }
}
