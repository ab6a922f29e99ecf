//! What a core file says beside the memory: the threads, the mapped files, and the process.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gimli::Register;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64};
use object::read::elf::Note;

use crate::address::Address;
use crate::cfi::FrameState;
use crate::image::{Image, Thread};

// These are offsets in `struct elf_prstatus`.
const SIGNAL: usize = 12;
const REGISTERS: usize = 112;
// These are offsets in `struct elf_prpsinfo`.
const PID: usize = 24;
const NAME: Range<usize> = 40..56;
const COMMAND_LINE: Range<usize> = 56..136;
// The note of mapped files has a header of two words, and three words for each mapping.
const FILES_HEADER_BYTES: usize = 16;
const FILE_ENTRY_BYTES: usize = 24;

pub struct MappedFile {
    pub range: Range<Address>,
    pub offset: u64,
    pub path: PathBuf,
}

/// The notes of one thread.
#[derive(Default)]
pub struct DumpedThread {
    /// The general registers.
    general: Vec<u64>,
    /// The words in the vector registers that are not zero.
    vectors: Vec<u64>,
    /// This is set only on processors whose thread pointer is not among the general registers.
    thread_pointer: Option<u64>,
}

#[derive(Default)]
pub struct Notes {
    pub threads: Vec<DumpedThread>,
    pub files: Vec<MappedFile>,
    pub pid: u32,
    pub name: String,
    pub command_line: String,
    pub signal: Option<i32>,
    pub page_bytes: Option<u64>,
    /// An address in the executable.
    pub entry: Address,
    /// An address in the first thread's stack.
    pub in_main_stack: Address,
    pub vdso: Address,
}

impl Notes {
    /// Takes in one note. Returns `None` if the note is damaged. A thread's other notes follow its status note.
    pub fn add(&mut self, note: &Note<FileHeader64<LE>>) -> Option<()> {
        if ![elf::ELF_NOTE_CORE, elf::ELF_NOTE_LINUX].contains(&note.name()) {
            return Some(());
        }
        let body = note.desc();
        match note.n_type(LE) {
            elf::NT_PRSTATUS => {
                let signal = i32::from(*body.get(SIGNAL)?);
                // gcore names SIGSTOP, with which it has stopped the process. The process did not die of that.
                if self.threads.is_empty() && ![0, libc::SIGSTOP].contains(&signal) {
                    self.signal = Some(signal);
                }
                let general = words(body.get(REGISTERS..)?);
                self.threads.push(DumpedThread { general, ..DumpedThread::default() });
            }
            elf::NT_PRFPREG | elf::NT_X86_XSTATE | elf::NT_ARM_SVE => {
                self.threads.last_mut()?.vectors.extend(words(body).into_iter().filter(|&word| word != 0));
            }
            elf::NT_ARM_TLS => self.threads.last_mut()?.thread_pointer = words(body).first().copied(),
            elf::NT_PRPSINFO => {
                self.pid = u32::from_le_bytes(*body.get(PID..)?.first_chunk()?);
                self.name = text(body.get(NAME)?);
                self.command_line = text(body.get(COMMAND_LINE)?);
            }
            elf::NT_AUXV => self.add_auxiliary_vector(body),
            elf::NT_FILE => self.add_files(body)?,
            _ => {}
        }
        Some(())
    }

    fn add_auxiliary_vector(&mut self, body: &[u8]) {
        for &[key, value] in words(body).as_chunks().0 {
            match key {
                libc::AT_PAGESZ => self.page_bytes = Some(value),
                libc::AT_ENTRY => self.entry = Address(value),
                libc::AT_RANDOM => self.in_main_stack = Address(value),
                libc::AT_SYSINFO_EHDR => self.vdso = Address(value),
                _ => {}
            }
        }
    }

    /// Parses the note of mapped files. It has their count and the unit of their offsets, then the start, the end and
    /// the offset of each mapping, and then all the paths.
    fn add_files(&mut self, body: &[u8]) -> Option<()> {
        let (header, rest) = body.split_at_checked(FILES_HEADER_BYTES)?;
        let [count, unit] = words(header).try_into().ok()?;
        let entries_bytes = usize::try_from(count).ok()?.checked_mul(FILE_ENTRY_BYTES)?;
        let (entries, paths) = rest.split_at_checked(entries_bytes)?;
        let paths = paths.split(|&byte| byte == 0);
        for (&[start, end, offset], path) in words(entries).as_chunks().0.iter().zip(paths) {
            let path = path.strip_suffix(b" (deleted)").unwrap_or(path);
            self.files.push(MappedFile {
                range: Address::range(start..end),
                offset: offset.checked_mul(unit)?,
                path: OsStr::from_bytes(path).into(),
            });
        }
        Some(())
    }
}

impl DumpedThread {
    /// Describes the thread for an image. Returns `None` if its note has too few registers.
    pub fn describe(&self, image: &Image) -> Option<Thread> {
        let processor = image.processor;
        let instruction_at = |address: u64| {
            let mut bytes = [0; 4];
            image.read(Address(address), &mut bytes)?;
            Some(u32::from_le_bytes(bytes))
        };
        let dumped = (processor.dumped_registers)(&self.general, &instruction_at)?;
        let thread_pointer = dumped.thread_pointer.or(self.thread_pointer).unwrap_or(0);
        let innermost = FrameState::new(dumped.pc, (0..).map(Register).zip(dumped.general.iter().copied()));
        let stack_pointer = Address(innermost.get(processor.abi.stack_pointer)?);
        // A thread in a system call keeps nothing in its vector registers, and their old contents would hide leaks.
        let vectors = if dumped.system_call.is_some() { &[] } else { &self.vectors[..] };
        let futex_call = dumped.system_call.filter(|&(number, _)| number == processor.futex_call);
        Some(Thread {
            thread_pointer: Address(thread_pointer),
            lowest_in_use: (stack_pointer - processor.red_zone).align_down(8),
            is_on_own_stack: true,
            is_waiting: dumped
                .system_call
                .is_some_and(|(number, _)| !processor.memory_calls.contains(&number)),
            futex: futex_call.map(|(_, address)| Address(address)),
            registers: [&dumped.general[..], &[thread_pointer], vectors].concat(),
            innermost,
        })
    }
}

fn words(bytes: &[u8]) -> Vec<u64> {
    bytes.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
}

/// Decodes a field that ends at its first zero byte.
fn text(bytes: &[u8]) -> String {
    let before_zero = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(before_zero).trim_end().to_owned()
}
