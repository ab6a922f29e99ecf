//! The words that a program has attached to its `epoll` events. Often each is the only pointer to a connection.

use std::fs;
use std::path::Path;

use crate::process::Tid;

/// Returns the data of the events of all the process's `epoll` descriptors. `tid` is any of its threads.
pub fn event_data(tid: Tid) -> Vec<u64> {
    let mut words = Vec::new();
    let Ok(descriptors) = fs::read_dir(format!("/proc/{tid}/fd")) else { return words };
    for descriptor in descriptors.flatten() {
        if fs::read_link(descriptor.path()).is_ok_and(|file| file == Path::new("anon_inode:[eventpoll]")) {
            let info_path = Path::new(&format!("/proc/{tid}/fdinfo")).join(descriptor.file_name());
            let info = fs::read_to_string(info_path).unwrap_or_default();
            words.extend(info.lines().filter_map(data_in));
        }
    }
    words
}

/// Parses one line of a descriptor's `fdinfo`.
fn data_in(line: &str) -> Option<u64> {
    let (_, rest) = line.split_once(" data:")?;
    u64::from_str_radix(rest.split_whitespace().next()?, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_events_line_has_data() {
        let event = "tfd:        4 events:       19 data:     55d0c8a012a0  pos:0 ino:3f sdev:e";
        assert_eq!(data_in(event), Some(0x55d0_c8a0_12a0));
        assert_eq!(data_in("flags:\t02"), None);
    }
}
