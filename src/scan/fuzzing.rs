//! A scan must end without a panic, however a program has damaged its heap or malloc's variables, and however a core
//! file is damaged.

use std::io::Read;
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use super::{Room, Types, scan_image, scan_unrecorded};
use crate::format::ScanStrength;
use crate::image::core_file::Core;
use crate::process::Pid;
use crate::process::maps;
use crate::process::memory::ProcessMemory;

/// The addresses and values of the words that are not zero, in the heaps and in libc's variables.
fn words_in_use(pid: Pid, memory: &ProcessMemory) -> Vec<(u64, u64)> {
    let is_wanted = |mapping: &maps::Mapping| {
        mapping.writable
            && (mapping.inode == 0 || mapping.file_name_starts_with("libc"))
            && !mapping.name_starts_with("[stack]")
    };
    let ranges = maps::read(pid).unwrap().into_iter().filter(is_wanted).map(|mapping| mapping.range);
    let words = |range: std::ops::Range<u64>| {
        let values = memory.words_up_to(range.start, (range.end - range.start) as usize / 8);
        range.step_by(8).zip(values)
    };
    ranges.flat_map(words).filter(|&(_, value)| value != 0).collect()
}

#[test]
fn fuzz_census() {
    let folder = tempfile::tempdir().unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/still_heap.c");
    let program = folder.path().join("heap");
    assert!(Command::new("gcc").args(["-pthread", source, "-o"]).arg(&program).status().unwrap().success());
    // Without rseq, the kernel neither reads nor writes the thread's descriptor, which is about to be damaged.
    let mut command = Command::new(program);
    command.env("GLIBC_TUNABLES", "glibc.pthread.rseq=0").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let pid = Pid(child.id());
    let memory = ProcessMemory::open(pid).unwrap();
    let strength = move || {
        scan_unrecorded(pid, Room::default(), &Types::default()).map(|scanned| scanned.outcome.strength)
    };
    assert_eq!(strength(), Ok(ScanStrength::Census));

    let words = words_in_use(pid, &memory);
    crate::fuzzing::run(&[vec![1; 5], vec![2; 20]], move |input| {
        let word = |place: [u8; 2]| words[usize::from(u16::from_le_bytes(place)) % words.len()];
        // Each five bytes of the input choose a word, a way to damage it, and two arguments for that way.
        let damage = Vec::from_iter(input.as_chunks().0.iter().map(|&[low, high, way, first, second]| {
            let (address, value) = word([low, high]);
            let damaged = match way % 5 {
                0 => value ^ (1 << (first % 64)),
                1 => value.wrapping_add_signed(16 * i64::from(i16::from_le_bytes([first, second]))),
                2 => word([first, second]).1,
                3 => word([first, second]).0,
                _ => (first.cast_signed() as u64) << (second % 64),
            };
            (address, value, damaged)
        }));
        for &(address, _, damaged) in &damage {
            memory.write(address, &damaged.to_le_bytes()).unwrap();
        }
        assert!(strength().is_ok());
        for &(address, value, _) in &damage {
            memory.write(address, &value.to_le_bytes()).unwrap();
        }
    });
    child.kill().unwrap();
    child.wait().unwrap();
}

#[test]
fn fuzz_core() {
    /// The program headers and the notes of the threads lie within this.
    const HEAD_BYTES: usize = 16 << 10;
    let core = zstd::decode_all(&include_bytes!("../../tests/cores/x86_64-glibc-2.36.zst")[..]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    for (page, offset) in core.chunks(4096).zip((0..).step_by(4096)).filter(|(page, _)| *page != [0; 4096]) {
        file.as_file().write_all_at(page, offset).unwrap();
    }
    file.as_file().set_len(core.len() as u64).unwrap();
    let words_in_use = (0..core.len()).step_by(8).filter(|&offset| core[offset..offset + 8] != [0; 8]);
    let words_in_use = Vec::from_iter(words_in_use);

    crate::fuzzing::run(&[vec![1; 8], vec![2; 24]], move |input| {
        // Each four bytes of the input overwrite one byte, either in a word that is in use or in the headers.
        let damage = Vec::from_iter(input.as_chunks().0.iter().map(|&[low, high, way, byte]| {
            let number = usize::from(u16::from_le_bytes([low, high]));
            let in_word = words_in_use[number % words_in_use.len()] + usize::from((way >> 1) & 7);
            let offset = if way & 1 == 0 { in_word } else { number % HEAD_BYTES };
            (offset, byte)
        }));
        for &(offset, byte) in &damage {
            file.as_file().write_all_at(&[byte], offset as u64).unwrap();
        }
        if let Ok(core) = Core::open(file.path(), Arc::new(|_, _| Vec::new())) {
            scan_image(core.image, Room::default(), &Types::default()).ok();
        }
        for &(offset, _) in &damage {
            file.as_file().write_all_at(&core[offset..=offset], offset as u64).unwrap();
        }
    });
}
