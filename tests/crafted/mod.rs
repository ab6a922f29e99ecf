//! Writes recordings event by event, for truths and oddities that no real program gives on demand. The
//! test's root must declare `src/format` as the module `format`.

#![allow(dead_code, reason = "each test binary uses a part")]

use std::path::Path;

use crate::format::chunk::{self, Packer};
use crate::format::*;

pub const EXACT: Origin = Origin { tid: 1, heap: Heap::Malloc, profile: 1, interval: 0 };

/// Begins a file that samples exactly, and whose stack N is one frame at address N of a missing module.
pub fn begin(header: &Header, stacks: u64) -> Encoder {
    let mut file = Encoder::new(header);
    file.note(&Note::Settings { sampling: true, profile: 1, interval: 0 });
    let module = file.module(&Module { path: b"/absent/app".into(), identity: Identity::Unknown });
    for address in 0..stacks {
        file.stack(StackNode { caller: None, frame: RawFrame::Return(ModuleAddress { module, address }) });
    }
    file
}

/// Its pid is 100 more than its id.
pub fn process(file: &mut Encoder, id: u32, name: &str, next_block: u64) -> ProcessId {
    let (comm, command, next_block) = (name.into(), vec![name.into()], BlockNumber(next_block));
    file.process(&Process { id: ProcessId(id), pid: 100 + id, comm, command, next_block });
    ProcessId(id)
}

pub fn finish(mut file: Encoder, path: &Path) {
    file.landmark(&Landmark::End { time: file.time(), rotated: false });
    let (mut packer, mut bytes) = (Packer::new().unwrap(), chunk::preamble());
    for chunk in file.take_closed_chunks() {
        bytes.extend(packer.pack(&chunk).unwrap());
    }
    std::fs::write(path, bytes).unwrap();
}
